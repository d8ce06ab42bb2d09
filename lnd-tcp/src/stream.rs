//! An established socket, which the runtime watches unless its task is spinning on it.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    net::Shutdown,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lnet_core::driver::Pulse;
use socket2::Socket;
use tokio::{
    io::{
        Interest,
        unix::{AsyncFd, AsyncFdReadyGuard},
    },
    time::Instant,
};
use tokio_util::sync::ReusableBoxFuture;

use crate::{
    congestion,
    io::{self as traits, Moved, Stream},
    loans::{Loan, Loans},
    pulse, zero_copy,
};

/// A connected TCP socket.
pub struct KernelStream {
    socket: Arc<Socket>,
    watch: Option<Watch>,
    /// Ends when the kernel has a notice about the loans. It shares the watch.
    notice: Option<ReusableBoxFuture<'static, ()>>,
    loans: Loans,
    /// `None` until the first large payload.
    can_lend: Option<bool>,
    is_full: bool,
    resets: bool,
}

type Watch = Arc<AsyncFd<Arc<Socket>>>;

impl KernelStream {
    #[allow(unsafe_code)]
    fn start_watching(&mut self) -> io::Result<()> {
        self.stop_watching();
        let (socket, both) = (self.socket.clone(), Interest::READABLE | Interest::WRITABLE);
        // SAFETY: the socket keeps its descriptor open for as long as it lives.
        self.watch = Some(Arc::new(unsafe { AsyncFd::register_with_interest(socket, both) }?));
        Ok(())
    }

    fn stop_watching(&mut self) {
        (self.notice, self.watch) = (None, None);
    }

    /// Returns whether there may be a notice. If not, the task is woken by the next.
    fn poll_notice(&mut self, context: &mut Context<'_>) -> bool {
        let Some(watch) = &self.watch else { return true };
        let next = || next_notice(watch.clone());
        let notice = self.notice.get_or_insert_with(|| ReusableBoxFuture::new(next()));
        let is_ready = notice.poll(context).is_ready();
        if is_ready {
            notice.set(next());
        }
        is_ready
    }

    fn send(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        flags: libc::c_int,
    ) -> io::Result<Moved> {
        let guard = match self.watch.as_ref().map(|watch| watch.poll_write_ready(context)) {
            Some(Poll::Ready(guard)) => Some(guard?),
            _ => None,
        };
        let seems_closed = guard.as_ref().is_some_and(|guard| guard.ready().is_write_closed());
        let result = match slices {
            [only] => self.socket.send_with_flags(only, libc::MSG_NOSIGNAL | flags),
            _ => self.socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL | flags),
        };
        let offered = slices.iter().map(|slice| slice.len()).sum();
        self.is_full = !result.as_ref().is_ok_and(|&count| count == offered);
        let moved = settle(guard, result, offered)?;
        // tokio takes a notice for the end of the socket, and would call it writable for ever.
        if self.is_full && seems_closed {
            // The count must not be lost. The task's next turn tries again, and reports a failure.
            let _ = self.start_watching();
        }
        Ok(match moved {
            Moved::NotReady if self.watch.is_some() => Moved::Nothing,
            moved => moved,
        })
    }
}

async fn next_notice(watch: Watch) {
    match watch.ready(Interest::ERROR).await {
        Ok(mut guard) => guard.clear_ready(),
        // The runtime is shutting down, and the next read says so.
        Err(_) => std::future::pending().await,
    }
}

impl Drop for KernelStream {
    fn drop(&mut self) {
        if self.loans.is_empty() {
            return;
        }
        self.stop_watching();
        if self.resets {
            zero_copy::disconnect(&self.socket)
        } else {
            self.end_writing()
        }
        zero_copy::keep_until_returned(self.socket.clone(), std::mem::take(&mut self.loans));
    }
}

impl traits::Socket for tokio::net::TcpStream {
    type Stream = KernelStream;

    fn into_stream(self) -> io::Result<KernelStream> {
        let socket = Arc::new(self.into_std()?.into());
        let (watch, notice, loans, can_lend, is_full, resets) = Default::default();
        Ok(KernelStream { socket, watch, notice, loans, can_lend, is_full, resets })
    }
}

impl Stream for KernelStream {
    fn write_hello(&mut self, hello: &[u8]) -> io::Result<()> {
        (&*self.socket).write_all(hello)
    }

    fn restore_congestion_control(&self) {
        congestion::restore_default(&self.socket);
    }

    fn pulse(&self) -> Box<dyn Fn(Duration) -> Pulse + Send> {
        let socket = Arc::downgrade(&self.socket);
        Box::new(move |within| pulse::of(&socket, within))
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn end_writing(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    fn reset_when_dropped(&mut self) {
        self.resets = true;
        let _ = self.socket.set_linger(Some(Duration::ZERO));
    }

    /// While nothing watches a socket, the kernel has nobody to notify of each packet.
    fn set_spinning(&mut self, spinning: bool) -> io::Result<()> {
        if spinning {
            self.stop_watching();
        } else if self.watch.is_none() {
            self.start_watching()?;
        }
        Ok(())
    }

    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> io::Result<Moved> {
        let guard = match self.watch.as_ref().map(|watch| watch.poll_read_ready(context)) {
            Some(Poll::Pending) => return Ok(Moved::NotReady),
            Some(Poll::Ready(guard)) => Some(guard?),
            None => None,
        };
        let room = buffers.iter().map(|buffer| buffer.len()).sum();
        let result = match buffers {
            [only] => (&*self.socket).read(only),
            several => (&*self.socket).read_vectored(several),
        };
        settle(guard, result, room)
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> bool {
        let is_ready = |watch: &Watch| watch.poll_write_ready(context).is_ready();
        !self.is_full || self.watch.as_ref().is_none_or(is_ready)
    }

    fn write(&mut self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> io::Result<Moved> {
        self.send(context, slices, 0)
    }

    fn begin_loan(&mut self, now: Instant) -> Option<Loan> {
        let can_lend = *self.can_lend.get_or_insert_with(|| zero_copy::enable(&self.socket));
        if can_lend { self.loans.begin(now) } else { None }
    }

    fn lend(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(Moved, bool)> {
        match self.send(context, slices, libc::MSG_ZEROCOPY) {
            // `optmem_max` or the locked-memory limit is used up, or these pages cannot be pinned.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOBUFS | libc::EFAULT)) => {
                self.loans.handle_refusal(Instant::now());
                Ok((self.send(context, slices, 0)?, false))
            }
            result => Ok((result?, true)),
        }
    }

    fn end_loan(&mut self, loan: Loan) {
        self.loans.end(loan);
    }

    fn returned_loans(&mut self, mut context: Option<&mut Context<'_>>) -> (u64, usize) {
        let mut bytes = 0;
        while !self.loans.is_empty() && context.as_mut().is_none_or(|it| self.poll_notice(it)) {
            bytes += zero_copy::read_notices(&self.socket, &mut self.loans, Instant::now());
            if context.is_none() || self.watch.is_none() {
                break;
            }
        }
        (self.loans.returned(), bytes)
    }
}

/// A short count shows that the next call would block, so it clears the readiness too and saves
/// that call.
fn settle(
    guard: Option<AsyncFdReadyGuard<'_, Arc<Socket>>>,
    result: io::Result<usize>,
    wanted: usize,
) -> io::Result<Moved> {
    let moved = match result {
        Ok(count) if count == wanted => return Ok(Moved::Bytes(count)),
        Ok(count) => Moved::Bytes(count),
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
        Err(_) if guard.is_some() => Moved::Nothing,
        Err(_) => Moved::NotReady,
    };
    guard.into_iter().for_each(|mut guard| guard.clear_ready());
    Ok(moved)
}
