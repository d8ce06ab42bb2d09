//! The task that owns one established socket.

use std::{
    cell::RefCell,
    future::{Future, poll_fn},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lnet_core::{
    Error, ErrorKind, ProcessId, Refusal,
    driver::{self, Closing, ConnectionSlot, Pulse},
};
use tokio::time::{Instant, Sleep};

use crate::{
    endpoint::Endpoint,
    failure,
    io::{Moved, Stream},
    proto::{
        frame::KEEPALIVE_COOKIE,
        hello::{Kind, Version},
    },
    reader::Reader,
    turn,
    writer::Writer,
};

/// Reads and writes in one wake-up, after which other connections get their turn.
const ROUNDS: usize = 8;
/// How often a connection in the middle of a frame looks at its deadlines.
const TICK: Duration = Duration::from_millis(250);
const DRAIN: Duration = Duration::from_millis(500);
/// How long after its last traffic a busy-polling connection goes to sleep.
const SPIN: Duration = Duration::from_millis(50);
/// Credits bound messages, but not the acknowledgements owed to a peer that does not read.
const MOST_FRAMES: usize = 1 << 16;

thread_local! {
    /// Emptied by every read, so all of a thread's connections share it.
    static LOOK_AHEAD: RefCell<Box<[u8]>> = RefCell::new(vec![0; 256 << 10].into());
}

/// A connection whose handshake is over.
pub(crate) struct Established {
    pub(crate) endpoint: Arc<Endpoint>,
    /// It is there if the peer opened the connection.
    pub(crate) slot: Option<ConnectionSlot>,
    pub(crate) core: driver::Connection,
    pub(crate) kind: Kind,
    pub(crate) version: Version,
}

/// Serves the socket until it closes. `answer` is the acceptor's hello, or empty.
pub(crate) fn run(
    established: Established,
    stream: impl Stream,
    answer: Vec<u8>,
) -> impl Future<Output = ()> {
    let Established { endpoint, slot, core, kind, version } = established;
    let (peer, closing) = (core.peer(), Closing::Abort(Error::shut_down()));
    let (reader, writer) =
        (Reader::new(peer, version), Writer::new(version, endpoint.options.zc_min_payload));
    Ends { endpoint, peer, kind, reader, writer, closing, _slot: slot, core }.serve(stream, answer)
}

/// What a connection holds for others. Dropping it settles all of that, however the task ends.
struct Ends {
    endpoint: Arc<Endpoint>,
    peer: ProcessId,
    kind: Kind,
    reader: Reader,
    writer: Writer,
    closing: Closing,
    // Declared before the core's side, so that the place is free when the loss is reported.
    _slot: Option<ConnectionSlot>,
    core: driver::Connection,
}

impl Ends {
    async fn serve(mut self, mut stream: impl Stream, answer: Vec<u8>) {
        let Endpoint { ni, options, .. } = &*self.endpoint;
        if options.congestion_control.is_none() && !ni.interface().shares_subnet(self.peer.nid) {
            stream.restore_congestion_control();
        }
        let closing = match stream.write_hello(&answer) {
            Ok(()) => Connection::new(stream, &mut self).serve().await,
            Err(error) => Closing::Abort(failure::lost(self.peer, error)),
        };
        self.closing = closing;
        drop(self);
    }
}

impl Drop for Ends {
    fn drop(&mut self) {
        self.core.close(self.closing.clone());
        self.reader.fail(self.closing.reason());
        self.writer.fail(self.closing.reason());
    }
}

struct Connection<'a, S> {
    stream: S,
    ends: &'a mut Ends,
    busy_poll: bool,
    /// The bytes of this turn.
    moved: usize,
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

impl<'a, S: Stream> Connection<'a, S> {
    fn new(stream: S, ends: &'a mut Ends) -> Self {
        let now = Instant::now();
        Self {
            stream,
            busy_poll: ends.endpoint.ni.shard(0).busy_poll(),
            ends,
            moved: 0,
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
        self.finish_returned(None);
        if let Closing::Abort(reason) = &closing {
            self.stream.reset_when_dropped();
            if reason.kind() == ErrorKind::Protocol {
                self.ends.endpoint.ni.refuse(Refusal::Protocol, self.ends.peer, reason);
            }
        }
        closing
    }

    /// Does what can be done, and arranges to be woken for the rest.
    fn drive(&mut self, context: &mut Context<'_>) -> Result<(), Closing> {
        let now = Instant::now();
        let spinning = self.busy_poll && now < self.last_read.max(self.last_write) + SPIN;
        self.stream.set_spinning(spinning).map_err(|error| self.lost(error))?;
        if self.timer.as_mut().poll(context).is_ready() {
            self.handle_timeout(now)?;
        }
        // A notice that is left unread would keep waking a task that waits for room.
        self.finish_returned(Some(context));
        self.collect(now)?;
        if self.waits_for_answers() {
            context.waker().wake_by_ref();
            return Ok(());
        }
        self.moved = 0;
        for _ in 0..ROUNDS {
            let wrote = self.write(context, now)?;
            let read = self.read(context, now)?;
            self.finish_returned(Some(context));
            let writer = &self.ends.writer;
            let can_write =
                if writer.is_empty() { wrote && self.draining.is_some() } else { wrote };
            let is_idle = !read && !can_write && self.ends.reader.cookies.is_empty();
            if is_idle && (spinning || self.ends.core.try_sleep(context.waker())) {
                self.arm_timer(context, now);
                if spinning {
                    context.waker().wake_by_ref();
                }
                return Ok(());
            }
            self.collect(now)?;
            // The tasks that a batch has woken answer it before the next is read.
            if self.ends.reader.ahead.take_full() || self.moved >= turn::bytes() {
                break;
            }
        }
        self.arm_timer(context, now);
        yield_to_sockets(context);
        Ok(())
    }

    /// Whether the tasks that are ready should run before the next write. tokio's multi-thread
    /// runtime runs a woken task next, so each answer to a batch would otherwise be written alone.
    fn waits_for_answers(&mut self) -> bool {
        let Ends { reader, writer, .. } = &mut *self.ends;
        let waits = (1..reader.unanswered).contains(&writer.len());
        if waits {
            reader.unanswered = 0;
        }
        waits
    }

    /// Finishes the messages whose zero-copy writes have ended.
    fn finish_returned(&mut self, context: Option<&mut Context<'_>>) {
        let Ends { endpoint, writer, core, .. } = &mut *self.ends;
        if writer.has_loans() {
            let (returned, bytes) = self.stream.returned_loans(context);
            endpoint.ni.count_zero_copy(bytes);
            writer.handle_returned(returned, core);
        }
    }

    /// Moves new messages and owed acknowledgements to the writer.
    fn collect(&mut self, now: Instant) -> Result<(), Closing> {
        let Ends { core, reader, writer, .. } = &mut *self.ends;
        let closing = core.take_outgoing(|message| writer.push_message(message, now));
        if !reader.cookies.is_empty() {
            writer.push_noops(reader.cookies.drain(..));
        }
        if writer.len() > MOST_FRAMES {
            return Err(self.stalled("it does not read its acknowledgements"));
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
                self.stream.end_writing();
            }
            return Ok(false);
        }
        if !self.stream.poll_room(context) {
            return Ok(false);
        }
        if !self.stream.is_full() {
            self.last_write = now;
        }
        let moved = self.ends.writer.write(&mut self.stream, context, now);
        match moved.map_err(|error| self.lost(error))? {
            Moved::Bytes(count) => {
                (self.last_write, self.moved) = (now, self.moved + count);
                let Ends { reader, writer, core, .. } = &mut *self.ends;
                reader.unanswered = reader.unanswered.saturating_sub(writer.len());
                writer.handle_written(count, core);
                Ok(true)
            }
            Moved::Nothing => Ok(true),
            Moved::NotReady => Ok(false),
        }
    }

    /// Returns whether it should be called again before sleeping.
    fn read(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, Closing> {
        let (reader, core, peer) = (&mut self.ends.reader, &self.ends.core, self.ends.peer);
        let violation = |error| Closing::Abort(failure::about(peer, &error));
        if reader.is_paused() {
            // The wait is ours, so it does not count as the peer's stall.
            self.last_read = now;
            reader.resume(context, &mut core.batch(now)).map_err(violation)?;
            return Ok(!reader.is_paused());
        }
        LOOK_AHEAD.with_borrow_mut(|ahead| {
            let moved = reader.with_buffers(ahead, |buffers| self.stream.read(context, buffers));
            match moved.map_err(|error| Closing::Abort(failure::lost(peer, error)))? {
                Moved::Bytes(0) => {
                    Err(Closing::Drain(failure::lost(peer, "it closed the connection")))
                }
                Moved::Bytes(count) => {
                    (self.last_read, self.moved) = (now, self.moved + count);
                    reader
                        .handle_read(context, &mut core.batch(now), count, ahead)
                        .map(|()| true)
                        .map_err(violation)
                }
                Moved::Nothing => Ok(true),
                Moved::NotReady => Ok(false),
            }
        })
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), Closing> {
        if let Some(draining) = self.draining.take_if(|draining| draining.until <= now) {
            let clean = draining.half_closed;
            return Err(if clean { Closing::Drain } else { Closing::Abort }(draining.reason));
        }
        let Ends { endpoint, kind, reader, writer, .. } = &mut *self.ends;
        reader.handle_timeout(now);
        writer.handle_timeout(now);
        let options = &endpoint.options;
        let (limit, keepalive) = (options.sock_timeout, options.keepalive);
        if !reader.is_between_frames() && now - self.last_read >= limit {
            return Err(
                self.stalled(format_args!("it stopped in the middle of a message for {limit:?}"))
            );
        }
        // A slow peer can take longer than that over one zero-copy write, and is then seen to move.
        let is_stuck = || {
            (self.stream.is_full() && !writer.is_empty())
                || (writer.has_loans() && self.stream.pulse()(limit) != Pulse::Moving)
        };
        if now - self.last_write >= limit && is_stuck() {
            return Err(self.stalled(format_args!("it has read nothing for {limit:?}")));
        }
        let quiet = now - self.last_read.max(self.last_write);
        let due = !keepalive.is_zero() && quiet >= keepalive && self.draining.is_none();
        if due && *kind == Kind::Control && writer.is_empty() {
            writer.push_noops([KEEPALIVE_COOKIE]);
        }
        Ok(())
    }

    /// The timer is moved only when it has fired or is too far off, so not for each message.
    fn arm_timer(&mut self, context: &mut Context<'_>, now: Instant) {
        let Ends { endpoint, reader, writer, .. } = &*self.ends;
        let busy = self.stream.is_full()
            || writer.has_loans()
            || self.draining.is_some()
            || !reader.is_between_frames();
        let wait = match endpoint.options.keepalive {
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

    fn stalled(&self, reason: impl std::fmt::Display) -> Closing {
        self.ends.endpoint.ni.refuse(Refusal::Stalled, self.ends.peer, &reason);
        self.lost(reason)
    }

    fn lost(&self, reason: impl std::fmt::Display) -> Closing {
        Closing::Abort(failure::lost(self.ends.peer, reason))
    }
}

/// Asks to run again once the runtime has looked at its other sockets. After a plain wake-up it
/// would not look for dozens of turns, and small messages would wait behind all that bulk.
fn yield_to_sockets(context: &mut Context<'_>) {
    let _ = std::pin::pin!(tokio::task::yield_now()).poll(context);
}
