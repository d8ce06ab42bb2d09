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
use tokio::io::{
    Interest,
    unix::{AsyncFd, AsyncFdReadyGuard},
};

use crate::{
    congestion,
    io::{self as traits, Moved, Stream},
    pulse,
};

/// A connected TCP socket.
pub struct KernelStream {
    socket: Arc<Socket>,
    watch: Option<AsyncFd<Arc<Socket>>>,
    is_full: bool,
}

impl traits::Socket for tokio::net::TcpStream {
    type Stream = KernelStream;

    fn into_stream(self) -> io::Result<KernelStream> {
        Ok(KernelStream { socket: Arc::new(self.into_std()?.into()), watch: None, is_full: false })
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
        let _ = self.socket.set_linger(Some(Duration::ZERO));
    }

    /// While nothing watches a socket, the kernel has nobody to notify of each packet.
    #[allow(unsafe_code)]
    fn set_spinning(&mut self, spinning: bool) -> io::Result<()> {
        if spinning {
            self.watch = None;
        } else if self.watch.is_none() {
            let (socket, both) = (self.socket.clone(), Interest::READABLE | Interest::WRITABLE);
            // SAFETY: the socket keeps its descriptor open for as long as it lives.
            self.watch = Some(unsafe { AsyncFd::register_with_interest(socket, both) }?);
        }
        Ok(())
    }

    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>; 2],
    ) -> io::Result<Moved> {
        let guard = match self.watch.as_ref().map(|watch| watch.poll_read_ready(context)) {
            Some(Poll::Pending) => return Ok(Moved::NotReady),
            Some(Poll::Ready(guard)) => Some(guard?),
            None => None,
        };
        let room = buffers[0].len() + buffers[1].len();
        let result = match buffers {
            [first, second] if first.is_empty() => (&*self.socket).read(second),
            both => (&*self.socket).read_vectored(both),
        };
        settle(guard, result, room)
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> bool {
        let is_ready = |watch: &AsyncFd<_>| watch.poll_write_ready(context).is_ready();
        !self.is_full || self.watch.as_ref().is_none_or(is_ready)
    }

    fn write(&mut self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> io::Result<Moved> {
        let guard = match self.watch.as_ref().map(|watch| watch.poll_write_ready(context)) {
            Some(Poll::Ready(guard)) => Some(guard?),
            _ => None,
        };
        let result = match slices {
            [only] => self.socket.send_with_flags(only, libc::MSG_NOSIGNAL),
            _ => self.socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
        };
        let offered = slices.iter().map(|slice| slice.len()).sum();
        self.is_full = !result.as_ref().is_ok_and(|&count| count == offered);
        let is_watched = self.watch.is_some();
        settle(guard, result, offered).map(|moved| match moved {
            Moved::NotReady if is_watched => Moved::Nothing,
            moved => moved,
        })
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
