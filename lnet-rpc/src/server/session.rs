//! What a server remembers of each channel, so that a request runs once however often it comes.
//!
//! A request runs only under the session that its caller has been told. A server that has restarted
//! or dropped a session names a new one, and so never runs what its earlier self may have run.

use std::{
    collections::hash_map::Entry,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use foldhash::{HashMap, fast::RandomState};
use lnet_core::Buffer;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Incoming, run::Job};
use crate::{
    Error, ErrorKind,
    endpoint::Shared,
    post::Origin,
    roster::Contact,
    wire::{self, CallId, Header, Kind},
};

const MOST_SESSIONS: usize = 1 << 17;
const MOST_SLOTS: usize = 1 << 21;
const IDLE: Duration = Duration::from_secs(120);
/// A caller repeats a request that is running every few seconds, so this much silence is a sign.
const SILENCE: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(crate) struct Sessions {
    by_channel: DashMap<u64, Arc<Session>, RandomState>,
    /// These three count all sessions.
    count: AtomicUsize,
    slots: AtomicUsize,
    reply_bytes: AtomicUsize,
}

pub(super) struct Session {
    token: u64,
    state: Mutex<State>,
}

struct State {
    slots: HashMap<u16, Slot>,
    contact: Contact,
    heard: Instant,
    /// Whether a sweep could find a handler to cancel or a reply to drop.
    active: bool,
    closed: bool,
}

struct Slot {
    sequence: u64,
    /// Of the latest copy, which came by a path that works.
    origin: Origin,
    deadline: Instant,
    /// Its handler, or its offer of a large reply.
    running: Option<Arc<Incoming>>,
    reply: Option<(Kind, Vec<u8>)>,
}

impl Sessions {
    pub(crate) fn clear(&self) {
        self.by_channel.retain(|_, session| {
            self.close(&mut session.state.lock());
            false
        });
    }

    fn close(&self, state: &mut State) {
        state.closed = true;
        self.count.fetch_sub(1, Relaxed);
        self.slots.fetch_sub(state.slots.len(), Relaxed);
        state.slots.drain().for_each(|(_, mut slot)| self.release(&mut slot));
    }

    /// The slot of a call that is newer than the slot's last, which it ends. `None` without room.
    fn occupy<'a>(
        &self,
        state: &'a mut State,
        id: CallId,
        origin: Origin,
        deadline: Instant,
    ) -> Option<&'a mut Slot> {
        let fresh = Slot { sequence: id.sequence, origin, deadline, running: None, reply: None };
        state.active = true;
        match state.slots.entry(id.slot) {
            Entry::Occupied(mut slot) => {
                self.release(&mut slot.insert(fresh));
                Some(slot.into_mut())
            }
            Entry::Vacant(_) if self.slots.load(Relaxed) >= MOST_SLOTS => None,
            Entry::Vacant(slot) => {
                self.slots.fetch_add(1, Relaxed);
                Some(slot.insert(fresh))
            }
        }
    }

    fn release(&self, slot: &mut Slot) {
        slot.running.iter().for_each(|call| call.cancel());
        if let Some((_, body)) = slot.reply.take() {
            self.reply_bytes.fetch_sub(body.capacity(), Relaxed);
        }
    }

    fn keep(&self, slot: &mut Slot, kind: Kind, body: Vec<u8>, budget: usize) {
        if self.reply_bytes.fetch_add(body.capacity(), Relaxed) + body.capacity() <= budget {
            slot.reply = Some((kind, body));
        } else {
            self.reply_bytes.fetch_sub(body.capacity(), Relaxed);
        }
    }
}

impl Shared {
    pub(crate) fn receive_request(self: Arc<Self>, from: Origin, header: &Header, body: Buffer) {
        let (id, now) = (header.id, Instant::now());
        let answer = |kind, body: &[u8]| self.post.answer(from, &self.echo(kind, header), body);
        let Some(session) = self.session(id.channel, now) else { return answer(Kind::Busy, &[]) };
        let mut state = session.state.lock();
        if state.closed {
            return answer(Kind::Busy, &[]);
        }
        state.heard = now;
        let peer = state.contact.heard(&self.roster, header.incarnation, from.peer);
        if header.session != session.token {
            let header = Header { argument: session.token, ..self.echo(Kind::NewSession, header) };
            return self.post.answer(from, &header, &[]);
        }

        if let Some(slot) =
            state.slots.get_mut(&id.slot).filter(|slot| slot.sequence >= id.sequence)
        {
            if slot.sequence == id.sequence {
                slot.origin = from;
                match (&slot.reply, &slot.running) {
                    (Some((kind, body)), _) => answer(*kind, body),
                    (_, Some(call)) if call.takes_chunks() => answer(Kind::Started, &[]),
                    (_, Some(_)) => answer(Kind::Accepted, &[]),
                    (None, None) => answer(Kind::Failure, &wire::encode_failure(&self.forgotten())),
                }
            }
            return;
        }

        let admitted = self.admit(header.argument);
        let deadline = now + header.timeout;
        let slot =
            admitted.as_ref().and_then(|_| self.sessions.occupy(&mut state, id, from, deadline));
        let (Some(slot), Some(admitted)) = (slot, admitted) else { return answer(Kind::Busy, &[]) };
        match admitted {
            Ok(place) => {
                let call = Arc::new(Incoming::new(peer, from, deadline));
                slot.running = Some(call.clone());
                drop(state);
                Job { shared: self, session, header: *header, call, place }.spawn(body);
            }
            Err(error) => {
                let body = wire::encode_failure(&error);
                answer(Kind::Failure, &body);
                self.sessions.keep(slot, Kind::Failure, body, self.options.reply_cache);
            }
        }
    }

    pub(crate) fn receive_cancel(&self, from: Origin, header: &Header) {
        let (id, sessions) = (header.id, &self.sessions);
        let session = sessions.by_channel.get(&id.channel).map(|session| session.clone());
        let Some(session) = session.filter(|session| session.token == header.session) else {
            return;
        };
        let state = &mut *session.state.lock();
        match state.slots.get_mut(&id.slot) {
            Some(slot) if slot.sequence == id.sequence => sessions.release(slot),
            Some(slot) if slot.sequence > id.sequence => {}
            _ if state.closed => {}
            // It has overtaken its request, which must not run when it comes.
            _ => {
                if sessions.occupy(state, id, from, Instant::now()).is_some() {
                    let failure = wire::encode_failure(&Incoming::cancellation());
                    self.post.answer(from, &self.echo(Kind::Failure, header), &failure);
                }
            }
        }
    }

    /// Sends a call's reply, and keeps it for a copy of the request. The slot lets go of the call
    /// unless that goes on to offer a large reply.
    pub(super) fn reply(&self, job: &Job, kind: Kind, body: Vec<u8>) {
        let (header, id) = (self.echo(kind, &job.header), job.header.id);
        let mut state = job.session.state.lock();
        let Some(slot) = state.slots.get_mut(&id.slot).filter(|slot| slot.sequence == id.sequence)
        else {
            // The caller has moved on, and learns from this that it can withdraw its memory.
            return self.post.answer(job.call.origin, &header, &body);
        };
        self.post.answer(slot.origin, &header, &body);
        if kind == Kind::LargeReply {
            self.sessions.keep(slot, kind, body, usize::MAX);
        } else {
            slot.running = None;
            self.sessions.keep(slot, kind, body, self.options.reply_cache);
        }
        state.active = true;
    }

    /// The offer of a large reply has ended.
    pub(super) fn withdraw_reply(&self, job: &Job) {
        let (id, mut state) = (job.header.id, job.session.state.lock());
        if let Some(slot) =
            state.slots.get_mut(&id.slot).filter(|slot| slot.sequence == id.sequence)
        {
            slot.running = None;
            self.sessions.release(slot);
        }
    }

    /// Cancels the calls of peers that are down, and drops what nobody will ask for again.
    pub(crate) fn sweep_sessions(self: &Arc<Self>, now: Instant) {
        self.sessions.by_channel.retain(|_, session| {
            let state = &mut *session.state.lock();
            let Some(peer) = &state.contact.presence else { return true };
            let mut running = false;
            if std::mem::take(&mut state.active) {
                for slot in state.slots.values_mut() {
                    match &slot.running {
                        Some(call) if peer.is_down() => call.cancel(),
                        None if slot.deadline <= now => self.sessions.release(slot),
                        _ => {}
                    }
                    running |= slot.running.is_some();
                    state.active |= running || slot.reply.is_some();
                }
            }
            let silence = now - state.heard;
            if running && silence >= SILENCE {
                self.suspect(peer);
            }
            let keep = running || (silence < IDLE && !peer.has_left());
            if !keep {
                self.sessions.close(state);
            }
            keep
        });
    }

    pub(super) fn echo(&self, kind: Kind, request: &Header) -> Header {
        Header::new(kind, request.id, request.session, self.incarnation)
    }

    fn session(&self, channel: u64, now: Instant) -> Option<Arc<Session>> {
        let Sessions { by_channel, count, .. } = &self.sessions;
        if let Some(session) = by_channel.get(&channel) {
            return Some(session.clone());
        }
        let open = || {
            count.fetch_add(1, Relaxed);
            let (slots, contact) = Default::default();
            let state = State { slots, contact, heard: now, active: false, closed: false };
            Arc::new(Session { token: self.key(), state: Mutex::new(state) })
        };
        let has_room = count.load(Relaxed) < MOST_SESSIONS;
        has_room.then(|| by_channel.entry(channel).or_insert_with(open).clone())
    }

    fn forgotten(&self) -> Error {
        let message = "the reply was lost, and the server has not kept it; raise its reply cache";
        Error::of(ErrorKind::Forgotten, message).unknown_outcome()
    }
}
