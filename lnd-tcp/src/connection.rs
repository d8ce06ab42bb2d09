//! The task that owns one established socket.

use std::{
    cell::RefCell,
    future::{Future, poll_fn},
    io::{self, IoSlice, Read, Write},
    net::Shutdown,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lnet_core::{Error, ErrorKind, driver::Outgoing};
use socket2::{SockRef, Socket};
use tokio::{
    io::Interest,
    net::TcpStream,
    time::{Instant, Sleep},
};

use crate::{
    congestion,
    endpoint::Endpoint,
    failure,
    link::{Closing, Link},
    peer::Peer,
    proto::{frame::Head, hello::Kind},
    reader::Reader,
    writer::Writer,
};

/// Reads and writes in one wake-up, after which other connections get their turn.
const ROUNDS: usize = 8;
const SLICES: usize = 128;
/// How often a connection in the middle of a frame looks at its deadlines.
const TICK: Duration = Duration::from_millis(250);
const DRAIN: Duration = Duration::from_millis(500);
/// How long after its last traffic a busy-polling connection goes to sleep.
const SPIN: Duration = Duration::from_millis(50);
/// Credits bound messages, but not the acknowledgements owed to a peer that does not read.
const MOST_FRAMES: usize = 1 << 16;

thread_local! {
    /// Emptied by every read, so all of a thread's connections share it.
    static LOOK_AHEAD: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

/// Serves the socket until it closes. `answer` is the acceptor's hello, or empty.
pub(crate) fn run(
    peer: Arc<Peer>,
    link: Arc<Link>,
    stream: std::net::TcpStream,
    answer: Vec<u8>,
) -> impl Future<Output = ()> {
    let ends = Ends {
        reader: Reader::new(peer.endpoint.ni.clone(), peer.id, link.version),
        writer: Writer::new(link.clone()),
        collected: Vec::new(),
        closing: Closing::Abort(Error::shut_down()),
        peer,
        link,
    };
    ends.serve(stream, answer)
}

/// What a connection holds for others. Dropping it settles all of that, however the task ends.
struct Ends {
    peer: Arc<Peer>,
    link: Arc<Link>,
    reader: Reader,
    writer: Writer,
    collected: Vec<Outgoing>,
    closing: Closing,
}

impl Ends {
    async fn serve(mut self, stream: std::net::TcpStream, answer: Vec<u8>) {
        let Endpoint { ni, options, .. } = &*self.peer.endpoint;
        if options.congestion_control.is_none() && !ni.interface().shares_subnet(self.peer.id.nid) {
            congestion::restore_default(&stream);
        }
        // A new socket's buffer always has room for a hello.
        let closing = match (&stream).write_all(&answer).and_then(|()| TcpStream::from_std(stream))
        {
            Ok(socket) => Connection::new(socket, &mut self).serve().await,
            Err(error) => Closing::Abort(failure::lost(self.peer.id, error)),
        };
        self.closing = closing;
        drop(self);
    }
}

impl Drop for Ends {
    fn drop(&mut self) {
        self.peer.link_closing(&self.link, &self.closing);
        let reason = self.closing.reason();
        self.reader.fail(reason);
        self.writer.fail(reason);
        self.link.collect(&mut self.collected);
        for message in self.collected.drain(..) {
            message.finish(Err(reason.clone()));
        }
        self.peer.link_ended();
    }
}

struct Connection<'a> {
    socket: Arc<TcpStream>,
    ends: &'a mut Ends,
    busy_poll: bool,
    write_blocked: bool,
    last_read: Instant,
    last_write: Instant,
    timer: Pin<Box<Sleep>>,
    draining: Option<Draining>,
}

struct Draining {
    reason: Error,
    until: Instant,
    half_closed: bool,
}

impl<'a> Connection<'a> {
    fn new(socket: TcpStream, ends: &'a mut Ends) -> Self {
        let (now, socket) = (Instant::now(), Arc::new(socket));
        ends.link.socket.get_or_init(|| Arc::downgrade(&socket));
        Self {
            socket,
            busy_poll: ends.peer.endpoint.ni.shard(0).busy_poll(),
            ends,
            write_blocked: false,
            last_read: now,
            last_write: now,
            timer: Box::pin(tokio::time::sleep_until(now + TICK)),
            draining: None,
        }
    }

    async fn serve(mut self) -> Closing {
        let closing = poll_fn(|context| match self.drive(context) {
            Ok(()) => Poll::Pending,
            Err(closing) => Poll::Ready(closing),
        })
        .await;
        if let Closing::Abort(reason) = &closing {
            let _ = SockRef::from(&*self.socket).set_linger(Some(Duration::ZERO));
            if reason.kind() == ErrorKind::Protocol {
                tracing::warn!("{reason}");
            }
        }
        closing
    }

    /// Does what can be done, and arranges to be woken for the rest.
    fn drive(&mut self, context: &mut Context<'_>) -> Result<(), Closing> {
        let now = Instant::now();
        let spinning = self.busy_poll && now < self.last_read.max(self.last_write) + SPIN;
        if self.timer.as_mut().poll(context).is_ready() {
            self.handle_timeout(now)?;
        }
        self.collect(now)?;
        for _ in 0..ROUNDS {
            let wrote = self.write(context, now)?;
            let read = self.read(context, now, spinning)?;
            self.collect(now)?;
            let writable = !self.ends.writer.is_empty() && !self.write_blocked;
            if !wrote && !read && !writable {
                self.arm_timer(context, now);
                if spinning || !self.ends.link.try_sleep(context.waker()) {
                    break;
                }
                return Ok(());
            }
        }
        self.arm_timer(context, now);
        context.waker().wake_by_ref();
        Ok(())
    }

    /// Moves new messages and owed acknowledgements to the writer.
    fn collect(&mut self, now: Instant) -> Result<(), Closing> {
        let Ends { link, reader, writer, collected, .. } = &mut *self.ends;
        let closing = link.collect(collected);
        collected.drain(..).for_each(|message| writer.push_message(message, now));
        reader.cookies.drain(..).for_each(|cookie| writer.push_noop(Head::acknowledgement(cookie)));
        if writer.len() > MOST_FRAMES {
            return Err(self.lost("it does not read its acknowledgements"));
        }
        match closing {
            Some(Closing::Drain(reason)) => {
                self.draining = Some(Draining { reason, until: now + DRAIN, half_closed: false });
            }
            Some(abort) => return Err(abort),
            None => {}
        }
        Ok(())
    }

    /// Returns whether it should be called again before sleeping.
    fn write(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, Closing> {
        if self.ends.writer.is_empty() {
            if let Some(draining) = self.draining.as_mut().filter(|state| !state.half_closed) {
                draining.half_closed = true;
                let _ = SockRef::from(&*self.socket).shutdown(Shutdown::Write);
            }
            return Ok(false);
        }
        let ready = self.socket.poll_write_ready(context).is_ready();
        if self.write_blocked && !ready {
            return Ok(false);
        }
        let mut slices = [IoSlice::new(&[]); SLICES];
        let slices = self.ends.writer.slices(&mut slices);
        let offered = slices.iter().map(|slice| slice.len()).sum();
        let count =
            transfer(&self.socket, ready.then_some(Interest::WRITABLE), offered, |socket| {
                socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
            });
        let count = count.map_err(|error| self.lost(error))?.unwrap_or(0);
        if count > 0 || !self.write_blocked {
            self.last_write = now;
        }
        self.write_blocked = count < offered;
        self.ends.writer.handle_written(count);
        Ok(true)
    }

    /// Returns whether it should be called again before sleeping.
    fn read(
        &mut self,
        context: &mut Context<'_>,
        now: Instant,
        spin: bool,
    ) -> Result<bool, Closing> {
        let (reader, peer) = (&mut self.ends.reader, self.ends.peer.id);
        let violation = |error| Closing::Abort(failure::about(peer, &error));
        if reader.is_paused() {
            // The wait is ours, so it does not count as the peer's stall.
            self.last_read = now;
            reader.resume(context).map_err(violation)?;
            return Ok(!reader.is_paused());
        }
        let ready = self.socket.poll_read_ready(context).is_ready();
        if !ready && !spin {
            return Ok(false);
        }
        LOOK_AHEAD.with_borrow_mut(|ahead| {
            let mut buffers = reader.buffers(ahead);
            let room = buffers.iter().map(|buffer| buffer.len()).sum();
            let count =
                transfer(&self.socket, ready.then_some(Interest::READABLE), room, |mut socket| {
                    socket.read_vectored(&mut buffers)
                });
            match count.map_err(|error| Closing::Abort(failure::lost(peer, error)))? {
                None => Ok(ready),
                Some(0) => Err(Closing::Drain(failure::lost(peer, "it closed the connection"))),
                Some(count) => {
                    self.last_read = now;
                    reader.handle_read(context, count, ahead).map(|()| true).map_err(violation)
                }
            }
        })
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Closing> {
        if let Some(draining) = self.draining.take_if(|draining| draining.until <= now) {
            let clean = draining.half_closed;
            return Err(if clean { Closing::Drain } else { Closing::Abort }(draining.reason));
        }
        let Ends { peer, link, reader, writer, .. } = &mut *self.ends;
        reader.handle_timeout(now);
        writer.handle_timeout(now);
        let options = &peer.endpoint.options;
        let (limit, keepalive) = (options.sock_timeout, options.keepalive);
        if !reader.is_between_frames() && now - self.last_read >= limit {
            return Err(
                self.lost(format_args!("it stopped in the middle of a message for {limit:?}"))
            );
        }
        if self.write_blocked && !writer.is_empty() && now - self.last_write >= limit {
            return Err(self.lost(format_args!("it has read nothing for {limit:?}")));
        }
        let quiet = now - self.last_read.max(self.last_write);
        let due = !keepalive.is_zero() && quiet >= keepalive && self.draining.is_none();
        if due && link.kind == Kind::Control && writer.is_empty() {
            writer.push_noop(Head::keepalive());
        }
        Ok(())
    }

    /// The timer is moved only when it has fired or is too far off, so not for each message.
    fn arm_timer(&mut self, context: &mut Context<'_>, now: Instant) {
        let Ends { peer, reader, .. } = &*self.ends;
        let busy = self.write_blocked || self.draining.is_some() || !reader.is_between_frames();
        let wait = match peer.endpoint.options.keepalive {
            _ if busy => TICK,
            Duration::ZERO => Duration::from_secs(3600),
            keepalive => (keepalive / 2).clamp(TICK, Duration::from_secs(3600)),
        };
        if self.timer.is_elapsed() || self.timer.deadline() > now + wait {
            self.timer.as_mut().reset(now + wait);
            if self.timer.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
    }

    fn lost(&self, reason: impl std::fmt::Display) -> Closing {
        Closing::Abort(failure::lost(self.ends.peer.id, reason))
    }
}

/// Makes one system call for up to `len` bytes. `None` if it would block.
///
/// A short count shows that the next call would block, so it clears the readiness too and saves
/// that call.
fn transfer(
    stream: &TcpStream,
    readiness: Option<Interest>,
    len: usize,
    call: impl FnOnce(&Socket) -> io::Result<usize>,
) -> io::Result<Option<usize>> {
    let mut moved = None;
    let attempt = || {
        let count = *moved.insert(call(&SockRef::from(stream))?);
        if count < len { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    };
    let result = match readiness {
        Some(interest) => stream.try_io(interest, attempt),
        None => attempt(),
    };
    match result {
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
        _ => Ok(moved),
    }
}
