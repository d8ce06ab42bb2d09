//! What a server remembers of each channel, so that a request runs once however often it comes.
//!
//! A request runs only under the session that its caller has been told. A server that has restarted
//! or dropped a session names a new one, and so never runs what its earlier self may have run.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use lnet_core::ProcessId;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Incoming,
    run::Job,
    share::{Share, Shares, Usage},
    slots::{Accounts, Slots},
    turns::Turns,
};
use crate::{
    Error, ErrorKind,
    endpoint::Shared,
    peers::Contact,
    post::{Body, Origin},
    wire::{self, CallId, Header, Kind},
};

/// A caller has a channel for each address at which it calls this endpoint.
const MOST_SESSIONS_EACH: usize = 256;
const IDLE: Duration = Duration::from_secs(120);
/// A caller repeats a request that is running every few seconds, so this much silence is a sign.
const SILENCE: Duration = Duration::from_secs(12);
/// How long a shutdown waits for its callers to confirm that they have heard of it.
const FAREWELL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Sessions {
    by_channel: DashMap<u64, Arc<Session>, RandomState>,
    shares: Shares,
    usage: Usage,
}

pub(super) struct Session {
    token: u64,
    pub(super) share: Arc<Share>,
    state: Mutex<State>,
}

struct State {
    slots: Slots,
    contact: Contact,
    heard: Instant,
    /// The highest sequence that was admitted, other than those of pings and chunks.
    last_admitted: u64,
    /// Whether a sweep could find a handler to cancel or a reply to drop.
    active: bool,
    closed: bool,
}

impl Sessions {
    pub(crate) fn clear(&self) {
        self.by_channel.retain(|_, session| {
            session.state.lock().close(self.accounts(session));
            false
        });
    }

    fn accounts<'a>(&'a self, session: &'a Session) -> Accounts<'a> {
        Accounts { all: &self.usage, own: &session.share.usage }
    }
}

impl State {
    fn close(&mut self, accounts: Accounts<'_>) {
        self.closed = true;
        accounts.each().for_each(|usage| _ = usage.sessions.fetch_sub(1, Relaxed));
        self.slots.drop_if(accounts, |_| true);
    }
}

impl Shared {
    pub(crate) fn receive_request(self: Arc<Self>, from: Origin, header: &Header, body: Body) {
        let (id, now) = (header.id, Instant::now());
        let answer = |kind, body: &[u8]| self.post.answer(from, &self.echo(kind, header), body);
        let Some(session) = self.session(id.channel, from.peer, now) else {
            self.refuse(from.peer, "it opens an RPC channel beyond the limit on callers");
            return answer(Kind::Busy, &[]);
        };
        let (mut state, accounts) = (session.state.lock(), self.sessions.accounts(&session));
        if state.closed {
            return answer(Kind::Busy, &[]);
        }
        state.heard = now;
        let peer = state.contact.heard(&self.peers, header.incarnation, from.peer);
        let is_built_in = wire::is_built_in(header.argument);
        if header.session != session.token {
            if self.work.is_closed() && !is_built_in {
                return answer(Kind::Stopped, &[]);
            }
            let header = Header { argument: session.token, ..self.echo(Kind::NewSession, header) };
            return self.post.answer(from, &header, &[]);
        }

        if state.slots.has_forgotten(id) {
            return answer(Kind::Failure, &wire::encode_failure(&self.forgotten()));
        }
        if let Some(slot) =
            state.slots.by_number.get_mut(&id.slot).filter(|slot| slot.sequence >= id.sequence)
        {
            if slot.sequence == id.sequence {
                slot.origin = from;
                match (&slot.reply, &slot.running) {
                    (Some((kind, body)), _) => answer(*kind, body),
                    (_, Some(call)) => {
                        let kind = if call.takes_chunks() { Kind::Started } else { Kind::Accepted };
                        answer(kind, call.wait().unwrap_or_default().as_bytes());
                    }
                    (None, None) => answer(Kind::Failure, &wire::encode_failure(&self.forgotten())),
                }
            }
            return;
        }

        let (deadline, most) = (now + header.timeout, self.options.remembered_calls);
        let admitted = self.method_for(header).map(|method| {
            let call = Incoming::new(method.clone(), header, (peer, from), deadline);
            Turns::enter(Arc::new(call), session.share.clone())
        });
        let Some(admitted) = admitted.transpose() else { return answer(Kind::Busy, &[]) };
        state.active = true;
        let Some(slot) = state.slots.occupy(accounts, most, id, from, deadline) else {
            self.refuse(from.peer, "its RPC request is beyond the limit on remembered calls");
            return answer(Kind::Busy, &[]);
        };
        match admitted {
            Ok(turns) => {
                slot.running = Some(turns.call.clone());
                if !is_built_in {
                    state.last_admitted = state.last_admitted.max(id.sequence);
                }
                drop(state);
                Job { shared: self, session, header: *header, turns }.spawn(body);
            }
            Err(error) => {
                self.note(from.peer, &error);
                let body = wire::encode_failure(&error);
                answer(Kind::Failure, &body);
                accounts.keep(slot, Kind::Failure, body, self.options.reply_cache);
            }
        }
    }

    pub(crate) fn receive_cancel(&self, from: Origin, header: &Header) {
        let (id, sessions) = (header.id, &self.sessions);
        let session = sessions.by_channel.get(&id.channel).map(|session| session.clone());
        let Some(session) = session.filter(|session| session.token == header.session) else {
            return;
        };
        let (state, accounts) = (&mut *session.state.lock(), sessions.accounts(&session));
        if state.closed || state.slots.has_forgotten(id) {
            return;
        }
        match state.slots.by_number.get_mut(&id.slot) {
            Some(slot) if slot.sequence == id.sequence => accounts.release(slot),
            Some(slot) if slot.sequence > id.sequence => {}
            // It has overtaken its request, which must not run when it comes.
            _ => {
                let most = self.options.remembered_calls;
                if state.slots.occupy(accounts, most, id, from, Instant::now()).is_some() {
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
        let (mut state, accounts) =
            (job.session.state.lock(), self.sessions.accounts(&job.session));
        let Some(slot) =
            state.slots.by_number.get_mut(&id.slot).filter(|slot| slot.sequence == id.sequence)
        else {
            // The caller has moved on, and learns from this that it can withdraw its memory.
            return self.post.answer(job.call().origin, &header, &body);
        };
        self.post.answer(slot.origin, &header, &body);
        if kind == Kind::LargeReply {
            accounts.keep(slot, kind, body, super::Allowance::whole(usize::MAX));
        } else {
            slot.running = None;
            accounts.keep(slot, kind, body, self.options.reply_cache);
        }
        state.active = true;
    }

    /// The offer of a large reply has ended.
    pub(super) fn withdraw_reply(&self, job: &Job) {
        let (id, mut state) = (job.header.id, job.session.state.lock());
        if let Some(slot) =
            state.slots.by_number.get_mut(&id.slot).filter(|slot| slot.sequence == id.sequence)
        {
            slot.running = None;
            self.sessions.accounts(&job.session).release(slot);
        }
    }

    /// Tells each caller which of its requests were taken. It then knows that the others have not run,
    /// even if they are lost with the connection. No more may be admitted.
    pub(crate) async fn announce_closing(&self) {
        let announce = |channel: u64, session: &Session| {
            let state = session.state.lock();
            let peer = state.contact.presence.as_ref().filter(|peer| !peer.is_down())?.name;
            let id = CallId { channel, slot: 0, sequence: state.last_admitted };
            Some((peer, Header::new(Kind::Closing, id, session.token, self.incarnation)))
        };
        let notices: Vec<_> = self
            .sessions
            .by_channel
            .iter()
            .filter_map(|it| announce(*it.key(), it.value()))
            .collect();
        let send = |(peer, header)| self.post.put(peer, &header, &[]).ack().into_future();
        let receipts: Vec<_> = notices.into_iter().map(send).collect();
        let all = async {
            for receipt in receipts {
                receipt.await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL, all).await;
    }

    /// Cancels the calls of peers that are down, and drops what nobody will ask for again.
    pub(crate) fn sweep_sessions(self: &Arc<Self>, now: Instant) {
        let (most, mut closed) = (self.options.remembered_calls, false);
        // It is judged once, so that no caller is passed over for coming late in the table.
        let is_crowded = self.sessions.usage.slots.load(Relaxed) > most / 2;
        self.sessions.by_channel.retain(|_, session| {
            let (state, accounts) = (&mut *session.state.lock(), self.sessions.accounts(session));
            let Some(peer) = &state.contact.presence else { return true };
            let mut running = false;
            if std::mem::take(&mut state.active) {
                for slot in state.slots.by_number.values_mut() {
                    match &slot.running {
                        Some(call) if peer.is_down() => call.cancel(),
                        None if slot.deadline <= now => accounts.release(slot),
                        _ => {}
                    }
                    running |= slot.running.is_some();
                    state.active |= running || slot.reply.is_some();
                }
            }
            // A caller that was once busy would otherwise keep its slots for as long as it calls.
            if is_crowded {
                state
                    .slots
                    .drop_if(accounts, |slot| slot.running.is_none() && slot.deadline <= now);
            }
            let silence = now - state.heard;
            if running && silence >= SILENCE {
                self.suspect(peer);
            }
            let keep = running || (silence < IDLE && !peer.has_left());
            if !keep {
                state.close(accounts);
                closed = true;
            }
            keep
        });
        if closed {
            self.sessions.shares.tidy();
        }
    }

    pub(super) fn echo(&self, kind: Kind, request: &Header) -> Header {
        Header::new(kind, request.id, request.session, self.incarnation)
    }

    /// `None` if the channel is new, and there is no room for it.
    fn session(&self, channel: u64, caller: ProcessId, now: Instant) -> Option<Arc<Session>> {
        let Sessions { by_channel, shares, usage } = &self.sessions;
        if let Some(session) = by_channel.get(&channel) {
            return Some(session.clone());
        }
        let has_room = usage.sessions.load(Relaxed) < self.options.callers;
        let share = has_room.then(|| shares.of(caller, self))?;
        if share.usage.sessions.load(Relaxed) >= MOST_SESSIONS_EACH {
            return None;
        }
        let open = || {
            [usage, &share.usage].iter().for_each(|usage| _ = usage.sessions.fetch_add(1, Relaxed));
            let (slots, contact) = Default::default();
            let state = State {
                slots,
                contact,
                heard: now,
                last_admitted: 0,
                active: false,
                closed: false,
            };
            Arc::new(Session { token: self.key(), share, state: Mutex::new(state) })
        };
        Some(by_channel.entry(channel).or_insert_with(open).clone())
    }

    fn forgotten(&self) -> Error {
        let message = "the reply was lost, and the server has not kept it; raise its reply cache";
        Error::of(ErrorKind::Forgotten, message).unknown_outcome()
    }
}
