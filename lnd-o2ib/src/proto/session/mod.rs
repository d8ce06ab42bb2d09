//! An established connection: which message goes next, and what each that arrives means.

mod transmit;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::cookies::Cookies;
use super::credits::{Credits, Overdrawn};
use super::send_queue::{Outcome, SendQueue, Transfer};
use super::wire::{Body, Cookie, Descriptor, Endpoint, LnetHeader, Message};

// Statuses are Linux's numbers on every architecture that Lustre runs on.
const ENOMEM: i32 = 12;
pub const ENODATA: i32 = 61;
const EMSGSIZE: i32 = 90;
const ETIMEDOUT: i32 = 110;

/// How late an exposed sink may be filled before it costs the connection.
pub(super) const GRACE: Duration = Duration::from_millis(250);

/// The protocol state of one connection.
///
/// The caller posts a receive buffer again between handling its message and the next
/// [`transmit`](Self::transmit), which may return its credit.
pub struct Session<T> {
    config: Config,
    pub(super) credits: Credits,
    // Each queue waits for something different, so none may hold up another.
    /// For a send credit.
    immediates: VecDeque<Timed<T>>,
    /// For a send credit and a reserved one; a GET also for memory for its sink.
    requests: VecDeque<Timed<T, Method>>,
    /// The peer's PUTs, for memory for their sinks.
    accepted: VecDeque<Timed<T, Cookie>>,
    /// For memory for their sources.
    writes: VecDeque<Timed<T, Write>>,
    /// Only for room on the link.
    refusals: VecDeque<Body<'static>>,
    /// For the peer.
    awaiting: Cookies<Timed<T, Awaiting>>,
    /// How many steps have been queued.
    steps: u64,
    last_sent: Instant,
    alarm: Instant,
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub local: Endpoint,
    pub peer: Endpoint,
    pub depth: u8,
    pub high_water: u8,
    pub timeout: Duration,
    /// Zero sends none.
    pub keepalive: Duration,
}

/// Which way the data of an RDMA exchange goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Put,
    Get,
}

/// A message for LNet to match.
#[derive(Debug)]
pub enum Delivery<'a> {
    Immediate(&'a LnetHeader, &'a [u8]),
    /// Answer with [`Session::answer_put`].
    Put(&'a LnetHeader, Cookie),
    /// Answer with [`Session::answer_get`].
    Get(&'a LnetHeader, Cookie, Descriptor),
}

/// Why the connection must close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a message whose NIDs or stamps are not those of the handshake")]
    Identity,
    #[error("a handshake message on an established connection")]
    Handshake,
    #[error("an answer to a transfer that is not waiting for it")]
    Cookie,
    #[error("a count of more bytes than the buffer holds")]
    Overrun,
    #[error(transparent)]
    Credits(#[from] Overdrawn),
}

/// The peer left a transfer waiting too long, and the connection must close.
#[derive(Debug, PartialEq, Eq)]
pub struct TimedOut;

struct Timed<T, S = ()> {
    transfer: T,
    step: S,
    /// Its place among the steps of all queues.
    place: u64,
    /// When the connection counts as stuck.
    stuck_at: Instant,
    /// That, or the earlier time at which this step must give its buffer back.
    due: Instant,
}

struct Write {
    method: Method,
    cookie: Cookie,
    sink: Descriptor,
}

enum Awaiting {
    PutAck,
    /// With the length of the exposed sink.
    PutDone(usize),
    GetDone(usize),
}

impl<T: Transfer> Session<T> {
    pub fn new(config: Config, now: Instant) -> Self {
        let mut session = Self {
            config,
            credits: Credits::new(config.depth, config.high_water),
            immediates: VecDeque::new(),
            requests: VecDeque::new(),
            accepted: VecDeque::new(),
            writes: VecDeque::new(),
            refusals: VecDeque::new(),
            awaiting: Cookies::default(),
            steps: 0,
            last_sent: now,
            alarm: now,
        };
        session.alarm = session.idle_alarm(now);
        session
    }

    /// Queues a message whose payload fits inside it.
    pub fn send_immediate(&mut self, transfer: T, now: Instant) {
        let timed = self.timed(None, transfer, (), now);
        self.immediates.push_back(timed);
    }

    /// Queues a message whose payload, or whose reply, travels by RDMA.
    pub fn send_request(&mut self, method: Method, transfer: T, now: Instant) {
        let timed = self.timed(transfer.deadline(), transfer, method, now);
        self.requests.push_back(timed);
    }

    pub fn handle_message<'a>(
        &mut self,
        message: Message<'a>,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> Result<Option<Delivery<'a>>, Violation> {
        if message.from != self.config.peer || message.to != self.config.local {
            return Err(Violation::Identity);
        }
        self.credits.handle_returned(message.credits)?;
        match message.body {
            Body::ConnReq(_) | Body::ConnAck(_) => return Err(Violation::Handshake),
            Body::Noop => {}
            Body::Immediate { header, payload } => {
                self.credits.handle_message()?;
                self.credits.owe();
                return Ok(Some(Delivery::Immediate(header, payload)));
            }
            Body::PutReq { header, cookie } => {
                self.credits.handle_request()?;
                return Ok(Some(Delivery::Put(header, cookie)));
            }
            Body::GetReq { header, cookie, sink } => {
                self.credits.handle_request()?;
                self.credits.owe();
                return Ok(Some(Delivery::Get(header, cookie, sink)));
            }
            Body::PutNak { cookie, status } => {
                let transfer = self.take_put(cookie)?;
                send_queue
                    .finish(transfer, if status < 0 { refused(status) } else { Outcome::Declined });
            }
            Body::PutAck { cookie, sink_cookie, sink } => {
                let transfer = self.take_put(cookie)?;
                let timed = self.timed(
                    None,
                    transfer,
                    Write { method: Method::Put, cookie: sink_cookie, sink },
                    now,
                );
                self.writes.push_back(timed);
            }
            Body::PutDone { cookie, status } => {
                self.handle_done(Method::Put, cookie, status, send_queue)?;
                // The credit of the PUT_REQ, which kept a buffer for this message.
                self.credits.owe();
            }
            Body::GetDone { cookie, status } => {
                self.handle_done(Method::Get, cookie, status, send_queue)?;
                self.credits.handle_response();
            }
        }
        Ok(None)
    }

    /// `None` declines the payload. A sink must not be empty.
    pub fn answer_put(&mut self, cookie: Cookie, sink: Option<T>, now: Instant) {
        match sink {
            Some(sink) => {
                let timed = self.timed(sink.deadline(), sink, cookie, now);
                self.accepted.push_back(timed);
            }
            None => self.refuse_put(cookie, 0),
        }
    }

    /// `None` says that nothing matched.
    pub fn answer_get(
        &mut self,
        cookie: Cookie,
        sink: Descriptor,
        source: Option<T>,
        now: Instant,
    ) {
        match source {
            Some(source) => {
                let timed =
                    self.timed(None, source, Write { method: Method::Get, cookie, sink }, now);
                self.writes.push_back(timed);
            }
            None => self.refusals.push_back(Body::GetDone { cookie, status: -ENODATA }),
        }
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It moves later only in that call,
    /// so a busy connection does not set a timer for each message.
    pub fn alarm(&self) -> Instant {
        self.alarm
    }

    /// Call [`transmit`](Self::transmit) next: a keepalive or a refusal may be due.
    pub fn handle_timeout(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> Result<(), TimedOut> {
        while let Some(timed) = take_expired(&mut self.requests, now) {
            send_queue.finish(timed.transfer, Outcome::Expired);
        }
        while let Some(timed) = take_expired(&mut self.accepted, now) {
            self.refuse_put(timed.step, -ETIMEDOUT);
            send_queue.finish(timed.transfer, Outcome::Expired);
        }
        let earliest = (self.awaiting.values().map(|timed| timed.due))
            .chain(self.requests.iter().map(|timed| timed.due))
            .chain(self.accepted.iter().map(|timed| timed.due))
            .chain(self.immediates.front().map(|timed| timed.stuck_at))
            .chain(self.writes.front().map(|timed| timed.stuck_at))
            .min();
        if earliest.is_some_and(|due| due <= now) {
            return Err(TimedOut);
        }
        let idle = self.idle_alarm(now);
        self.alarm = earliest.map_or(idle, |due| due.min(idle));
        Ok(())
    }

    /// Whether a small message waits for a credit.
    pub fn is_starved(&self) -> bool {
        !self.immediates.is_empty()
    }

    /// Whether no transfer is under way.
    pub fn is_idle(&self) -> bool {
        self.immediates.is_empty()
            && self.requests.is_empty()
            && self.accepted.is_empty()
            && self.writes.is_empty()
            && self.refusals.is_empty()
            && self.awaiting.is_empty()
    }

    /// Finishes every transfer.
    pub fn close(self, send_queue: &mut impl SendQueue<Transfer = T>) {
        let unsent = (self.immediates.into_iter().map(|timed| timed.transfer))
            .chain(self.requests.into_iter().map(|timed| timed.transfer));
        unsent.for_each(|transfer| send_queue.finish(transfer, Outcome::Unsent));
        let begun = (self.accepted.into_iter().map(|timed| timed.transfer))
            .chain(self.writes.into_iter().map(|timed| timed.transfer))
            .chain(self.awaiting.into_values().map(|timed| timed.transfer));
        begun.for_each(|transfer| send_queue.finish(transfer, Outcome::Interrupted));
    }

    fn take_put(&mut self, cookie: Cookie) -> Result<T, Violation> {
        let Some(Timed { step: Awaiting::PutAck, .. }) = self.awaiting.get(cookie) else {
            return Err(Violation::Cookie);
        };
        self.credits.handle_response();
        Ok(self.awaiting.remove(cookie).transfer)
    }

    fn handle_done(
        &mut self,
        method: Method,
        cookie: Cookie,
        status: i32,
        send_queue: &mut impl SendQueue<Transfer = T>,
    ) -> Result<(), Violation> {
        let room = match (method, self.awaiting.get(cookie).map(|timed| &timed.step)) {
            (Method::Put, Some(&Awaiting::PutDone(room)))
            | (Method::Get, Some(&Awaiting::GetDone(room))) => room,
            _ => return Err(Violation::Cookie),
        };
        let outcome = match usize::try_from(status) {
            Err(_) => refused(status),
            Ok(count) if count > room => return Err(Violation::Overrun),
            // Only a GET may bring less than was asked for.
            Ok(count) if count < room && method == Method::Put => Outcome::Mismatched,
            Ok(count) => Outcome::Filled(count),
        };
        send_queue.finish(self.awaiting.remove(cookie).transfer, outcome);
        Ok(())
    }

    fn refuse_put(&mut self, cookie: Cookie, status: i32) {
        self.credits.owe();
        self.refusals.push_back(Body::PutNak { cookie, status });
    }

    fn timed<S>(
        &mut self,
        deadline: Option<Instant>,
        transfer: T,
        step: S,
        now: Instant,
    ) -> Timed<T, S> {
        let stuck_at = now + self.config.timeout;
        let due = deadline.map_or(stuck_at, |deadline| deadline.min(stuck_at));
        self.alarm = self.alarm.min(due);
        self.steps += 1;
        Timed { transfer, step, place: self.steps, stuck_at, due }
    }

    fn keepalive_at(&self) -> Option<Instant> {
        (!self.config.keepalive.is_zero()).then(|| self.last_sent + self.config.keepalive)
    }

    fn idle_alarm(&self, now: Instant) -> Instant {
        match self.keepalive_at() {
            Some(due) if due > now => due,
            Some(_) => now + self.config.keepalive,
            None => now + Duration::from_secs(3600),
        }
    }
}

fn take_expired<T: Transfer, S>(
    queue: &mut VecDeque<Timed<T, S>>,
    now: Instant,
) -> Option<Timed<T, S>> {
    let expired = queue.iter().position(|timed| has_expired(&timed.transfer, now))?;
    queue.remove(expired)
}

fn has_expired(transfer: &impl Transfer, now: Instant) -> bool {
    transfer.deadline().is_some_and(|deadline| deadline <= now)
}

fn refused<E>(status: i32) -> Outcome<E> {
    Outcome::Refused(status.saturating_neg())
}
