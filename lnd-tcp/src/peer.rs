//! Everything between one NI and one peer process: its connections live and die together.

use std::{net::TcpStream, sync::Arc, time::Duration};

use lnet_core::{
    Error, ProcessId,
    driver::{ConnectionSlot, Outgoing, Pulse, Stamp},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{
    connection, dial,
    endpoint::Endpoint,
    failure,
    link::{Closing, Link},
    proto::{
        handshake::{self, Existing, Verdict},
        hello::{Hello, Kind, Version},
    },
    pulse,
};

/// The length of a message's frame without its payload, as `min_bulk` counts it.
const HEAD_LEN: usize = 96;

pub(crate) struct Peer {
    pub(crate) id: ProcessId,
    pub(crate) endpoint: Arc<Endpoint>,
    /// The shard of its control connection and of its first bulk pair, so that a request and its
    /// data are handled on one thread.
    pub(crate) home: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    dialling: bool,
    /// Messages that wait for the first connection.
    pending: Vec<Outgoing>,
    /// Connections whose tasks still run, those of closed sessions included.
    running: usize,
    /// Why the last session closed, until the core has been told.
    loss: Option<Error>,
    /// It has left the endpoint's table.
    forgotten: bool,
}

/// The connections to one run of the peer.
struct Session {
    stamp: Stamp,
    version: Version,
    dialled: Option<Instant>,
    links: Vec<Arc<Link>>,
    /// One for each connection that the peer opened.
    slots: Vec<ConnectionSlot>,
    turn: usize,
}

impl Peer {
    pub(crate) fn new(endpoint: Arc<Endpoint>, id: ProcessId) -> Arc<Self> {
        let home = endpoint.ni.next_shard_index();
        Arc::new(Self { id, endpoint, home, state: Mutex::default() })
    }

    /// Hands the message back if this record has been forgotten.
    pub(crate) fn send(self: &Arc<Self>, message: Outgoing) -> Option<Outgoing> {
        let mut state = self.state.lock();
        if state.forgotten {
            return Some(message);
        }
        if let Some(session) = &mut state.session {
            session.send(message, self.endpoint.options.min_bulk);
        } else if self.endpoint.stopping.is_cancelled() {
            self.release(state);
            message.finish(Err(Error::shut_down()));
        } else {
            state.pending.push(message);
            self.dial_if_needed(&mut state);
        }
        None
    }

    /// The kinds of connection that are open.
    pub(crate) fn kinds(&self) -> Vec<Kind> {
        self.state.lock().session.as_ref().map(Session::kinds).unwrap_or_default()
    }

    /// Takes a connection that the peer opened, unless it is to be refused. `answer` goes out
    /// ahead of any frame.
    pub(crate) fn accept(
        self: &Arc<Self>,
        stream: TcpStream,
        slot: ConnectionSlot,
        hello: &Hello,
        answer: Vec<u8>,
    ) -> Result<(), TcpStream> {
        let state = self.state.lock();
        let kinds = state.session.as_ref().map(Session::kinds).unwrap_or_default();
        let existing = state.session.as_ref().map(|session| session.describe(&kinds));
        let verdict = handshake::judge(self.endpoint.id(), hello, state.dialling, existing);
        if verdict == Verdict::Refuse || state.forgotten || self.endpoint.stopping.is_cancelled() {
            self.release(state);
            return Err(stream);
        }
        self.install(state, verdict == Verdict::Replace, stream, Some(slot), hello, answer);
        Ok(())
    }

    /// Takes a connection that this end opened, and the peer accepted with `answer`.
    pub(crate) fn connected(self: &Arc<Self>, stream: TcpStream, answer: &Hello) {
        let state = self.state.lock();
        let same = |session: &Session| session.describe(&[]).is_same_run(answer);
        let replace = !state.session.as_ref().is_some_and(same);
        self.install(state, replace, stream, None, answer, Vec::new());
    }

    /// Connects with nothing to send, unless it is connected.
    pub(crate) fn call_back(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.session.is_none() && !state.forgotten && !self.endpoint.stopping.is_cancelled() {
            self.dial(&mut state);
        }
        self.release(state);
    }

    /// Ends a round of dialling. If it opened nothing, what waited for it fails.
    pub(crate) fn dialled(self: &Arc<Self>, result: Result<(), Error>) {
        let mut state = self.state.lock();
        state.dialling = false;
        let Err(error) = result else {
            // The session may have come and gone meanwhile.
            self.dial_if_needed(&mut state);
            return self.release(state);
        };
        tracing::debug!(peer = %self.id, %error, "could not connect");
        let pending = std::mem::take(&mut state.pending);
        self.release(state);
        pending.into_iter().for_each(|message| message.finish(Err(error.clone())));
    }

    /// Closes the session of a connection that is ending, as the peer will.
    pub(crate) fn link_closing(&self, link: &Arc<Link>, closing: &Closing) {
        let mut state = self.state.lock();
        let current =
            |session: &Session| session.links.iter().any(|other| Arc::ptr_eq(other, link));
        if state.session.as_ref().is_some_and(current) {
            state.close(closing);
        }
    }

    /// The core learns of a loss only after the last connection, which may still hold a response.
    pub(crate) fn link_ended(&self) {
        let mut state = self.state.lock();
        state.running -= 1;
        let loss = if state.running == 0 { state.loss.take() } else { None };
        self.release(state);
        self.report(loss);
    }

    /// Sends what is queued, and closes.
    pub(crate) fn close(&self, reason: Error) {
        self.state.lock().close(&Closing::Drain(reason));
    }

    /// Resets the connections, and fails what waits for one. A dial goes on.
    pub(crate) fn disconnect(&self, reason: &Error) {
        let mut state = self.state.lock();
        state.close(&Closing::Abort(reason.clone()));
        let pending = std::mem::take(&mut state.pending);
        drop(state);
        pending.into_iter().for_each(|message| message.finish(Err(reason.clone())));
    }

    pub(crate) fn pulse(&self, within: Duration) -> Pulse {
        let state = self.state.lock();
        let links = state.session.iter().flat_map(|session| &session.links);
        let sockets: Vec<_> = links.filter_map(|link| link.socket.get()?.upgrade()).collect();
        drop(state);
        pulse::of_all(sockets.iter().map(Arc::as_ref), within)
    }

    fn install(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        replace: bool,
        stream: TcpStream,
        slot: Option<ConnectionSlot>,
        hello: &Hello,
        answer: Vec<u8>,
    ) {
        state.running += 1;
        if replace {
            state.close(&Closing::Abort(failure::lost(self.id, "it has restarted or reconnected")));
            // Reported now, so that it cannot fail what the new session carries.
            let loss = state.loss.take();
            MutexGuard::unlocked(&mut state, || self.report(loss));
        }
        let State { session, pending, .. } = &mut *state;
        let session = session.get_or_insert_with(|| Session {
            stamp: hello.stamp,
            version: hello.version,
            dialled: answer.is_empty().then(Instant::now),
            links: Vec::new(),
            slots: Vec::new(),
            turn: 0,
        });
        let link = Arc::new(Link::new(hello.kind.map_or(Kind::Any, Kind::mirror), hello.version));
        let siblings = session.links.iter().filter(|other| other.kind == link.kind).count();
        session.links.push(link.clone());
        session.slots.extend(slot);
        for message in pending.drain(..) {
            session.send(message, self.endpoint.options.min_bulk);
        }
        if self.endpoint.stopping.is_cancelled() {
            state.close(&Closing::Drain(Error::shut_down()));
        }
        tracing::debug!(peer = %self.id, kind = ?link.kind, "connected");
        let task = connection::run(self.clone(), link, stream, answer);
        let shard = self.endpoint.ni.shard(self.home + siblings);
        let task = self.endpoint.connections.track_future(task);
        // A runtime that is shutting down drops the task at once, and that takes the lock.
        drop(state);
        shard.spawn(task);
    }

    fn dial_if_needed(self: &Arc<Self>, state: &mut State) {
        if !state.pending.is_empty() {
            self.dial(state);
        }
    }

    fn dial(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.dialling, true) {
            let task = self.endpoint.dials.track_future(dial::run(self.clone()));
            self.endpoint.ni.shard(self.home).spawn(task);
        }
    }

    fn report(&self, loss: Option<Error>) {
        if let Some(error) = loss {
            self.endpoint.ni.peer_lost(self.id, error);
        }
    }

    /// Unlocks, and leaves the endpoint's table if nothing is going on.
    fn release(&self, mut state: MutexGuard<'_, State>) {
        if state.running == 0 && !state.dialling && !state.forgotten {
            state.forgotten = true;
            self.endpoint.peers.remove(&self.id);
        }
    }
}

impl State {
    fn close(&mut self, closing: &Closing) {
        if let Some(session) = self.session.take() {
            session.links.iter().for_each(|link| link.close(closing.clone()));
            self.loss = Some(closing.reason().clone());
        }
    }
}

impl Session {
    /// Picks the least loaded of the connections that suit the message best, in turn.
    fn send(&mut self, message: Outgoing, min_bulk: usize) {
        let bulk = HEAD_LEN + message.payload().len() >= min_bulk;
        if !bulk && let Some(link) = self.links.iter().find(|link| link.kind == Kind::Control) {
            return link.push(message);
        }
        let suitability = |link: &Link| match (link.kind, bulk) {
            (Kind::BulkOut, true) | (Kind::Control, false) => 0,
            (Kind::Any, _) => 1,
            (Kind::Control | Kind::BulkOut, _) => 2,
            (Kind::BulkIn, _) => 3,
        };
        let count = self.links.len();
        let best = (1..=count)
            .map(|step| (self.turn + step) % count)
            .min_by_key(|&index| (suitability(&self.links[index]), self.links[index].backlog()));
        if let Some(index) = best {
            if bulk {
                self.turn = index;
            }
            self.links[index].push(message);
        }
    }

    fn kinds(&self) -> Vec<Kind> {
        self.links.iter().map(|link| link.kind).collect()
    }

    fn describe<'a>(&self, kinds: &'a [Kind]) -> Existing<'a> {
        let dialled_ago = self.dialled.map(|at| at.elapsed());
        Existing { stamp: self.stamp, version: self.version, kinds, dialled_ago }
    }
}
