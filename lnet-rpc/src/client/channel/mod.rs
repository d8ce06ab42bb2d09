//! The calls to one peer. They share one lock and one timer.

mod order;
mod ticket;
mod timer;

use std::{sync::Arc, task::Waker, time::Duration};

use lnet_core::{Event, Handler, ProcessId, PutCopy};
pub(crate) use order::Order;
use parking_lot::Mutex;
use slab::Slab;
pub(crate) use ticket::PendingCall;
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::attempts::Attempts;
use crate::{
    Error, ErrorKind, Request,
    bulk::Offer,
    encoding,
    endpoint::Shared,
    peers::{Contact, Ping},
    post::Body,
    wire::{self, CallId, DEPTHS, Foreign, Header, Kind, Number},
};

const IDLE: Duration = Duration::from_secs(300);
/// How long a call's memory stays on offer after it is given up, unless the server answers. A
/// transfer that found nothing there would hold the server's buffer until its own timeout.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Channel {
    pub(super) id: u64,
    pub(super) target: ProcessId,
    /// One for each depth, so that a call never waits for the calls that it is nested in.
    windows: [Arc<Semaphore>; DEPTHS],
    shared: Arc<Shared>,
    state: Mutex<State>,
    rearm: Notify,
}

struct State {
    /// By their slots.
    calls: Slab<Entry>,
    sequence: u64,
    session: u64,
    /// A session whose server is shutting down, and the last sequence that it took.
    closing: Option<(u64, u64)>,
    /// Whether it has had more than pings and chunks.
    has_calls: bool,
    contact: Contact,
    /// When the timer next looks.
    armed: Instant,
    lingering: Vec<(Instant, CallId, Vec<Offer>)>,
    closed: bool,
}

struct Entry {
    id: CallId,
    session: u64,
    order: Order,
    attempts: Attempts,
    started: bool,
    outcome: Option<Result<Answer, Error>>,
    waker: Option<Waker>,
    /// Holds up a shutdown.
    work: Option<TaskTrackerToken>,
}

pub(super) struct Answer {
    pub(super) is_large: bool,
    pub(super) body: Option<Body>,
}

impl Channel {
    pub(super) fn new(shared: Arc<Shared>, target: ProcessId) -> Arc<Self> {
        let state = Mutex::new(State {
            calls: Slab::new(),
            sequence: 0,
            session: 0,
            closing: None,
            has_calls: false,
            contact: Contact::default(),
            armed: Instant::now() + IDLE,
            lingering: Vec::new(),
            closed: false,
        });
        let windows = std::array::from_fn(|_| Arc::new(Semaphore::new(shared.options.window)));
        Arc::new(Self { id: shared.key(), target, windows, shared, state, rearm: Notify::new() })
    }

    pub(super) fn window(&self, depth: u8) -> Arc<Semaphore> {
        self.windows[wire::level(depth)].clone()
    }

    pub(crate) fn start(self: Arc<Self>, order: Order, now: Instant) -> PendingCall {
        let work = self.shared.work.token();
        self.start_with(order, now, Some(work))
    }

    pub(crate) fn ping(self: Arc<Self>, timeout: Duration) -> PendingCall {
        let body = encoding::encode(&Ping, Ping::NAME).unwrap_or_default();
        let now = Instant::now();
        self.start_with(Order::new::<Ping>(body, now + timeout), now, None)
    }

    fn start_with(
        self: Arc<Self>,
        order: Order,
        now: Instant,
        work: Option<TaskTrackerToken>,
    ) -> PendingCall {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.sequence += 1;
        state.has_calls |= !wire::is_built_in(order.method);
        let parent = order.parent.clone();
        let slot = state.calls.vacant_key();
        let id = CallId { channel: self.id, slot: slot as u16, sequence: state.sequence };
        let (session, attempts) = (state.session, Attempts::new(now, order.deadline));
        let (started, outcome, waker) = (false, None, None);
        state.calls.insert(Entry { id, session, order, attempts, started, outcome, waker, work });
        if state.closed {
            self.fail(state, slot, Error::shut_down());
        } else if slot > u16::MAX.into() {
            let message = format!("too many streams to {} are open", self.target);
            self.fail(state, slot, Error::of(ErrorKind::Busy, message));
        } else {
            self.send(state, slot, now);
        }
        drop(guard);
        PendingCall { channel: self, slot, number: id.number(), parent }
    }

    pub(super) fn receive(self: &Arc<Self>, from: ProcessId, header: &Header, body: Body) {
        let state = &mut *self.state.lock();
        if header.kind != Kind::Stopped {
            for address in [self.target, from] {
                state.contact.heard(&self.shared.peers, header.incarnation, address);
            }
            if let Some(peer) = state.contact.presence.as_ref().filter(|_| state.has_calls) {
                peer.note_call();
            }
        }
        if header.kind == Kind::Closing {
            state.closing = Some((header.session, header.id.sequence));
            for (_, entry) in &mut state.calls {
                entry.handle_closing(state.closing);
            }
            return;
        }
        let slot = usize::from(header.id.slot);
        let Some(entry) = pending(&mut state.calls, header.id) else {
            if !matches!(header.kind, Kind::Accepted | Kind::Started) {
                state.lingering.retain(|(_, id, _)| *id != header.id);
            }
            return;
        };
        match header.kind {
            _ if header.session != entry.session => {}
            Kind::Reply | Kind::LargeReply => {
                let is_large = header.kind == Kind::LargeReply;
                entry.end(Ok(Answer { is_large, body: Some(body) }));
            }
            Kind::Failure => {
                let error = wire::decode_failure(&body, entry.order.name);
                if error.kind() == ErrorKind::ShutDown && !error.may_have_run() {
                    entry.attempts.handle_refusal(entry.session);
                    if entry.attempts.handle_shutdown(Instant::now(), entry.order.patience) {
                        return self.arm(&mut state.armed, entry.attempts.due());
                    }
                }
                entry.end(Err(error));
            }
            Kind::Accepted | Kind::Started => {
                entry.attempts.handle_accepted(&body);
                entry.tell_parent(self.target);
                if header.kind == Kind::Started {
                    entry.started = true;
                    entry.waker.take().into_iter().for_each(Waker::wake);
                }
            }
            Kind::Busy => {
                entry.attempts.handle_busy(Instant::now());
                entry.tell_parent(self.target);
                self.arm(&mut state.armed, entry.attempts.due());
            }
            Kind::NewSession => {
                state.session = header.argument;
                entry.attempts.handle_unknown_session(Instant::now());
                if entry.attempts.may_have_run() {
                    return self.arm(&mut state.armed, entry.attempts.due());
                }
                entry.session = header.argument;
                self.send(state, slot, Instant::now());
            }
            Kind::Stopped => {
                entry.attempts.handle_declined();
                state.contact.presence.iter().for_each(|peer| self.shared.suspect(peer));
                if entry.attempts.handle_shutdown(Instant::now(), entry.order.patience) {
                    return self.arm(&mut state.armed, entry.attempts.due());
                }
                let message = format!("the RPC endpoint of {} has stopped", self.target);
                self.fail(state, slot, Error::of(ErrorKind::ShutDown, message));
            }
            Kind::WrongVersion
            | Kind::Request
            | Kind::LargeRequest
            | Kind::Cancel
            | Kind::Closing => {}
        }
    }

    pub(super) fn refused(&self, refusal: &Foreign) {
        let state = &mut *self.state.lock();
        let Some(entry) = pending(&mut state.calls, refusal.id) else { return };
        entry.attempts.handle_declined();
        let (peer, theirs, ours) = (self.target, refusal.version, wire::VERSION);
        let message = format!(
            "{peer} speaks version {theirs} of the RPC protocol, and this endpoint version {ours}; \
             upgrade the older one"
        );
        self.fail(state, refusal.id.slot.into(), Error::of(ErrorKind::Encoding, message));
    }

    /// Sends every unanswered request again soon.
    pub(super) fn resend(&self) {
        let (State { calls, armed, .. }, now) = (&mut *self.state.lock(), Instant::now());
        for (_, entry) in calls.iter_mut().filter(|(_, entry)| entry.outcome.is_none()) {
            entry.attempts.back_off(now);
            self.arm(armed, entry.attempts.due());
        }
    }

    fn send(self: &Arc<Self>, state: &mut State, slot: usize, now: Instant) {
        let entry = &mut state.calls[slot];
        entry.handle_closing(state.closing);
        let Entry { id, session, order, attempts, .. } = entry;
        let Shared { post, options, incarnation, .. } = &*self.shared;
        let header = Header {
            trailer_len: order.trailer_len,
            depth: order.depth,
            argument: order.method,
            timeout: order.deadline - now,
            ..Header::new(order.kind, *id, *session, *incarnation)
        };
        let (is_first, token) = (attempts.is_first(), id.sequence << 16 | u64::from(id.slot));
        attempts.handle_send(now, *session);
        if !is_first {
            let (method, peer, request) = (order.name, self.target, Number(id.number()));
            tracing::trace!(method, %peer, %request, "sending a request again");
        }
        // A shorter limit would race the call's own, whose error says more.
        let start = |put: PutCopy<'_>| {
            put.deadline(order.deadline + LINGER)
                .rails(options.rails)
                .header_data(*session)
                .submit(self.clone(), token);
        };
        // Only a request that has to be repeated needs to know when it has left.
        if is_first && post.put_short(self.target, &header, &order.body, start) {
            attempts.handle_sent();
        } else {
            let put = post.put(self.target, &header, &order.body).timeout(header.timeout + LINGER);
            put.rails(options.rails).header_data(*session).submit(self.clone(), token);
        }
        self.arm(&mut state.armed, attempts.due());
    }

    /// Ends a call that the server has not ended.
    fn fail(&self, state: &mut State, slot: usize, error: Error) {
        let entry = &mut state.calls[slot];
        if !entry.attempts.may_have_run() {
            return entry.end(Err(error));
        }
        if !entry.order.offers.is_empty() && !state.closed {
            let (until, offers) =
                (Instant::now() + LINGER, std::mem::take(&mut entry.order.offers));
            state.lingering.push((until, entry.id, offers));
            self.arm(&mut state.armed, until);
        }
        entry.end(Err(error.unknown_outcome()));
        self.cancel(entry);
    }

    fn cancel(&self, entry: &Entry) {
        let Shared { post, options, incarnation, .. } = &*self.shared;
        let header = Header::new(Kind::Cancel, entry.id, entry.session, *incarnation);
        post.put_short(self.target, &header, &[], |put| {
            put.rails(options.rails).deadline(Instant::now() + LINGER).send()
        });
    }

    fn arm(&self, armed: &mut Instant, due: Instant) {
        if due < *armed {
            *armed = due;
            self.rearm.notify_one();
        }
    }
}

/// Hears how each copy of a request left.
impl Handler for Channel {
    fn handle(&self, event: Event) {
        let state = &mut *self.state.lock();
        let id = CallId { channel: self.id, slot: event.token as u16, sequence: event.token >> 16 };
        let current = |entry: &&mut Entry| entry.session == event.header_data;
        let Some(entry) = pending(&mut state.calls, id).filter(current) else { return };
        let Err(error) = event.result else { return entry.attempts.handle_sent() };
        let presence = state.contact.presence.as_ref();
        let listens = !self.target.pid.is_user();
        let awaited = !listens && presence.is_some_and(|peer| !peer.is_down());
        let patience = entry.order.patience;
        if entry.attempts.handle_failure(Instant::now(), &error, awaited, patience)
            || !(listens || awaited)
        {
            presence.into_iter().for_each(|peer| self.shared.suspect(peer));
            return self.fail(state, id.slot.into(), error.into());
        }
        self.arm(&mut state.armed, entry.attempts.due());
    }
}

fn pending(calls: &mut Slab<Entry>, id: CallId) -> Option<&mut Entry> {
    calls.get_mut(id.slot.into()).filter(|entry| entry.id == id && entry.outcome.is_none())
}

impl Entry {
    /// A server that shuts down still takes pings and chunks.
    #[inline]
    fn handle_closing(&mut self, closing: Option<(u64, u64)>) {
        if closing.is_some_and(|(session, last)| session == self.session && last < self.id.sequence)
            && !wire::is_built_in(self.order.method)
        {
            self.attempts.handle_refusal(self.session);
        }
    }

    /// So that the caller of the request that this is nested in learns why that is late.
    fn tell_parent(&self, peer: ProcessId) {
        if let Some(parent) = &self.order.parent {
            let (name, why) = (self.order.name, self.attempts.explain());
            parent.note_nested_wait(Some(format!(
                "its handler waited for `{name}` at {peer}: {why}"
            )));
        }
    }

    fn end(&mut self, outcome: Result<Answer, Error>) {
        if let Some(parent) = self.order.parent.take() {
            parent.note_nested_wait(None);
        }
        self.order.offers.clear();
        // A large reply has yet to be fetched.
        if !outcome.as_ref().is_ok_and(|answer| answer.is_large) {
            self.work = None;
        }
        self.outcome = Some(outcome);
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}
