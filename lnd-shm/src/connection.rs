//! The task that owns one connection. Its socket carries only wake-ups, and tells when the peer has gone.

use std::{
    future::poll_fn,
    io,
    os::unix::net::UnixStream,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use lnet_core::{
    Error, ErrorKind, Refusal,
    driver::{Closing, Ni},
};
use rustix::net::{SendFlags, Shutdown};
use tokio::{
    io::{AsyncRead, ReadBuf},
    time::{Instant, Sleep},
};

use crate::exchange::Exchange;

/// Reads and writes in one wake-up, after which other connections get their turn.
const ROUNDS: usize = 16;
/// How often a connection in the middle of a frame looks at its deadlines.
const TICK: Duration = Duration::from_millis(250);
const DRAIN: Duration = Duration::from_millis(500);
/// How long after its last traffic a busy-polling connection goes to sleep.
const SPIN: Duration = Duration::from_millis(50);
/// How often a spinning task looks at the rings before it lets the thread's other tasks run.
const LOOKS: usize = 64;
/// In the middle of a payload the next piece is about this near, and a wake-up takes longer.
const NEXT_PIECE: Duration = Duration::from_micros(20);

struct Task<'a> {
    // Declared before the socket, so that a reset is marked before the peer sees the end.
    exchange: Exchange,
    socket: tokio::net::UnixStream,
    ni: &'a Ni,
    timeout: Duration,
    busy_poll: bool,
    /// When bytes last came, and when some last left or none had to.
    last_read: Instant,
    last_write: Instant,
    last_traffic: Instant,
    timer: Pin<Box<Sleep>>,
    is_timer_set: bool,
    drain_until: Option<Instant>,
    is_half_closed: bool,
    has_peer_left: bool,
}

/// Serves a connection until it closes.
pub(crate) async fn run(ni: &Ni, mut exchange: Exchange, socket: UnixStream, timeout: Duration) {
    let socket = match tokio::net::UnixStream::from_std(socket) {
        Ok(socket) => socket,
        Err(error) => return exchange.closing = Some(Closing::Abort(exchange.lost(error))),
    };
    let now = Instant::now();
    let mut task = Task {
        exchange,
        socket,
        ni,
        timeout,
        busy_poll: ni.shard(0).busy_poll(),
        last_read: now,
        last_write: now,
        last_traffic: now,
        timer: Box::pin(tokio::time::sleep_until(now)),
        is_timer_set: false,
        drain_until: None,
        is_half_closed: false,
        has_peer_left: false,
    };
    let closing =
        poll_fn(|context| task.drive(context).err().map_or(Poll::Pending, Poll::Ready)).await;
    if closing.reason().kind() == ErrorKind::Protocol {
        ni.refuse(Refusal::Protocol, task.exchange.core.peer(), closing.reason());
    }
    task.exchange.closing = Some(closing);
}

impl Task<'_> {
    /// Does a bounded amount of work, and arranges to be woken for the rest.
    fn drive(&mut self, context: &mut Context<'_>) -> Result<(), Closing> {
        self.exchange.stay_awake();
        self.poll_socket(context).map_err(|error| Closing::Abort(self.exchange.lost(error)))?;
        let mut now = Instant::now();
        if self.is_timer_set && self.timer.as_mut().poll(context).is_ready() {
            self.handle_timeout(now)?;
        }
        for _ in 0..ROUNDS {
            if self.step(context, now).map_err(Closing::Abort)? {
                self.last_traffic = now;
                continue;
            }
            if self.has_peer_left {
                return Err(self.closed());
            }
            if self.busy_poll && now < self.last_traffic + SPIN {
                if !(0..LOOKS).any(|_| self.look()) {
                    self.arm_timer(context, now);
                    context.waker().wake_by_ref();
                    return Ok(());
                }
            } else if !self.awaits_next_piece(now) {
                if self.exchange.try_sleep() && self.exchange.core.try_sleep(context.waker()) {
                    self.arm_timer(context, now);
                    return Ok(());
                }
                self.exchange.stay_awake();
            }
            now = if self.busy_poll { now } else { Instant::now() };
        }
        self.arm_timer(context, now);
        // After a plain wake-up the runtime would not look at its sockets for dozens of turns.
        if self.busy_poll {
            context.waker().wake_by_ref();
        } else {
            let _ = std::pin::pin!(tokio::task::yield_now()).poll(context);
        }
        Ok(())
    }

    /// Reads, and then writes the answers. Returns whether anything moved.
    #[inline]
    fn step(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, Error> {
        let (was_waiting, read) =
            (!self.exchange.writer.is_empty(), self.exchange.read(context, now)?);
        // Nobody would read it. What the core still holds can go another way.
        let wrote = !self.has_peer_left && self.exchange.write(now)?;
        if read {
            self.last_read = now;
        }
        if wrote || !was_waiting {
            self.last_write = now;
        }
        if self.exchange.must_wake(wrote, read) {
            // A full socket holds a wake-up already, and a closed one is noticed by reading it.
            let _ = rustix::net::send(&self.socket, &[0], SendFlags::NOSIGNAL);
        }
        if self.exchange.closing.is_some() {
            self.drain_until.get_or_insert(now + DRAIN);
            if self.exchange.writer.is_empty() && !std::mem::replace(&mut self.is_half_closed, true)
            {
                let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
            }
        }
        Ok(read || wrote)
    }

    #[inline]
    fn look(&self) -> bool {
        self.exchange.has_news() || {
            std::hint::spin_loop();
            false
        }
    }

    /// Spins for a moment if the peer is copying. Returns whether it has got further.
    fn awaits_next_piece(&self, now: Instant) -> bool {
        let Exchange { reader, writer, .. } = &self.exchange;
        let is_copying = reader.is_in_a_payload() || !writer.is_empty();
        if !is_copying || self.last_traffic != now {
            return false;
        }
        let until = Instant::now() + NEXT_PIECE;
        while Instant::now() < until {
            if (0..8).any(|_| self.look()) {
                return true;
            }
        }
        false
    }

    /// Takes some wake-ups, and notes the end.
    fn poll_socket(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let mut bytes = [0; 64];
        for _ in 0..2 {
            let mut buffer = ReadBuf::new(&mut bytes);
            match Pin::new(&mut self.socket).poll_read(context, &mut buffer) {
                Poll::Pending => return Ok(()),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => {}
                Poll::Ready(Err(error)) if error.kind() != io::ErrorKind::ConnectionReset => {
                    return Err(error);
                }
                // A peer that dies with a wake-up unread resets the socket.
                Poll::Ready(_) => {
                    self.has_peer_left = true;
                    self.drain_until.get_or_insert_with(|| Instant::now() + DRAIN);
                    return Ok(());
                }
            }
        }
        context.waker().wake_by_ref();
        Ok(())
    }

    fn closed(&mut self) -> Closing {
        let own = self.exchange.closing.take();
        own.unwrap_or_else(|| Closing::Drain(self.exchange.lost("it closed the connection")))
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Closing> {
        self.is_timer_set = false;
        if self.drain_until.is_some_and(|until| until <= now) {
            let closing = self.closed();
            return Err(if self.is_half_closed {
                closing
            } else {
                Closing::Abort(closing.reason().clone())
            });
        }
        let Exchange { reader, writer, .. } = &mut self.exchange;
        reader.handle_timeout(now);
        writer.handle_timeout(now);
        // If this process was the one that stood still, the peer has moved on meanwhile.
        let reason = if reader.is_in_a_payload()
            && !reader.has_news()
            && now - self.last_read >= self.timeout
        {
            "it stopped in the middle of a message"
        } else if !writer.is_empty() && !writer.has_news() && now - self.last_write >= self.timeout
        {
            "it has read nothing"
        } else {
            return Ok(());
        };
        let reason = format!("{reason} for {:?}", self.timeout);
        self.ni.refuse(Refusal::Stalled, self.exchange.core.peer(), &reason);
        Err(Closing::Abort(self.exchange.lost(reason)))
    }

    /// An idle connection has no timer.
    #[inline]
    fn arm_timer(&mut self, context: &mut Context<'_>, now: Instant) {
        let Exchange { reader, writer, .. } = &self.exchange;
        let is_busy = reader.is_in_a_payload() || !writer.is_empty() || self.drain_until.is_some();
        if is_busy && !std::mem::replace(&mut self.is_timer_set, true) {
            self.timer.as_mut().reset(now + TICK);
            if self.timer.as_mut().poll(context).is_ready() {
                context.waker().wake_by_ref();
            }
        }
    }
}
