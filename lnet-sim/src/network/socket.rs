//! One end of a connection, from its dial to its reset.
//!
//! The two ends close apart: a reset that meets a dead link leaves the other end half open.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{Closing, Connection, Header, Pulse, Sink, Source, Terms, Verdict},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::{Link, Port, port::Held};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_secs(1);

/// Small messages have a lane of their own, as they have a connection of their own in socklnd.
pub(super) const CONTROL: usize = 0;
pub(super) const BULK: usize = 1;

pub(super) struct Socket {
    pub(super) port: Arc<Port>,
    pub(super) peer: ProcessId,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    remote: Option<Arc<Socket>>,
    pub(super) closed: Option<Error>,
    pub(super) lanes: [Lane; 2],
    /// RDMA messages that await the peer's completion, each direct GET with its sink.
    pub(super) posted: BTreeMap<u64, (Held, Option<Sink>)>,
    pub(super) serial: u64,
    /// When bulk data last moved, either way.
    pub(super) moved: Option<Instant>,
    /// The core waits to hear that its dial has ended.
    pub(super) is_awaited: bool,
    waker: Option<Waker>,
}

/// One ordered stream each way.
#[derive(Default)]
pub(super) struct Lane {
    /// Messages that have not begun to leave.
    pub(super) queued: VecDeque<Held>,
    /// Frames on their way, with the times at which they can arrive.
    pub(super) outbox: VecDeque<(Instant, Frame)>,
    pub(super) inbox: VecDeque<Frame>,
    /// Since when the peer's host has not answered.
    pub(super) stalled: Option<Instant>,
}

pub(super) enum Frame {
    Head {
        header: Header,
        serial: u64,
        direct: bool,
    },
    Payload(Vec<u8>),
    /// An RDMA completion, with a direct GET's data. `None` means that nothing matched.
    Done {
        serial: u64,
        data: Option<Vec<u8>>,
        source: Option<Source>,
    },
}

impl Frame {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Payload(data) | Self::Done { data: Some(data), .. } => data.len(),
            _ => 0,
        }
    }
}

pub(super) fn lane_for(len: usize) -> usize {
    if len < 1024 { CONTROL } else { BULK }
}

impl Socket {
    pub(super) fn spawn(port: Arc<Port>, peer: ProcessId) -> Arc<Self> {
        let socket = Arc::new(Self { port, peer, state: Mutex::default() });
        tokio::spawn(socket.clone().run());
        socket
    }

    pub(super) fn queue(&self, held: Held) {
        let lane = lane_for(held.message.header().payload_len());
        self.update(|state| state.lanes[lane].queued.push_back(held));
    }

    pub(super) fn close(&self, reason: Error) {
        if self.peek(|state| state.closed.is_none()) {
            self.port.journal().record("close", (self.port.id(), self.peer, reason.cause()));
            self.port.forget(self.peer);
            self.update(|state| state.closed = Some(reason));
        }
    }

    pub(super) fn pulse(&self, within: Duration) -> Pulse {
        // A stopped process would count no silence, but here its timers run on.
        let (link, thawed) = (&self.port.link, self.port.link.condition.lock().thawed);
        if link.is_frozen() || thawed.is_some_and(|thawed| thawed.elapsed() < within) {
            return Pulse::Moving;
        } else if !link.fabric.has_pulse {
            return Pulse::Unknown;
        }
        let state = self.state.lock();
        let stalled = state.lanes.iter().filter_map(|lane| lane.stalled).min();
        if state.moved.is_some_and(|moved| moved.elapsed() < within) {
            Pulse::Moving
        } else if let Some(since) = stalled {
            if since.elapsed() >= within { Pulse::Silent } else { Pulse::Unknown }
        } else {
            Pulse::Waiting
        }
    }

    pub(super) fn peek<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.lock())
    }

    /// Changes the state, and has the socket's task look at it again.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.waker.take().into_iter().for_each(Waker::wake);
        change(&mut state)
    }

    /// Waits until `ready` gives something. Only the socket's own task may.
    pub(super) async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        poll_fn(|context| {
            let mut state = self.state.lock();
            state.waker = Some(context.waker().clone());
            ready(&mut state).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(super) async fn thaw(&self) {
        while self.port.link.is_frozen() {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub(super) fn reaches(&self, far: &Link) -> bool {
        self.port.link.reaches(far, self.port.journal())
    }

    pub(super) fn error(&self, kind: ErrorKind, what: &str) -> Error {
        Error::new(kind, format!("{} {what}", self.peer))
    }

    async fn run(self: Arc<Self>) {
        let mut core = None;
        let life = async {
            let remote = tokio::select! {
                biased;
                remote = self.until(|state| state.remote.clone()) => remote,
                dialled = timeout(DIAL_TIMEOUT, self.dial()) => match dialled {
                    Ok(Ok(remote)) => remote,
                    Ok(Err(error)) => return error,
                    Err(_) => return self.error(ErrorKind::TimedOut, "did not answer a dial"),
                },
            };
            let (mut terms, this) = (Terms::new(remote.port.ni.stamp()), self.clone());
            terms.pulse = Some(Box::new(move |within| this.pulse(within)));
            core = self.port.ni.open_connection(self.peer, terms, |_| Verdict::Replace);
            let Some(core) = &mut core else { return Error::shut_down() };
            tokio::select! {
                biased;
                error = self.take_outgoing(core) => error,
                error = self.read(CONTROL, &remote) => error,
                error = self.read(BULK, &remote) => error,
                never = self.write(CONTROL, &remote) => never,
                never = self.write(BULK, &remote) => never,
                error = self.transmit(CONTROL, &remote) => error,
                error = self.transmit(BULK, &remote) => error,
                error = self.expire_posted() => error,
            }
        };
        let reason = tokio::select! {
            biased;
            reason = self.until(|state| state.closed.clone()) => reason,
            reason = life => reason,
        };
        self.close(reason.clone());
        self.tear_down(core, reason).await;
    }

    async fn take_outgoing(&self, core: &mut Connection) -> Error {
        loop {
            if self.update(|state| std::mem::take(&mut state.is_awaited)) {
                self.port.ni.dial_ended(self.peer, Ok(()));
            }
            if let Some(closing) = core.take_outgoing(|message| self.queue(self.port.hold(message)))
            {
                return closing.reason().clone();
            }
            tokio::select! {
                biased;
                () = core.ready() => {}
                () = self.until(|state| state.is_awaited.then_some(())) => {}
            }
        }
    }

    async fn dial(self: &Arc<Self>) -> Result<Arc<Self>, Error> {
        let (own, near) = (self.port.id(), &self.port.link);
        self.thaw().await;
        if near.condition.lock().down > 0 {
            return Err(self.port.no_carrier());
        }
        let far = self.port.network.links.get(&self.peer.nid);
        let Some(far) =
            far.filter(|far| far.fabric.net == near.fabric.net && self.peer.nid != own.nid)
        else {
            return Err(self.error(ErrorKind::Unreachable, "is no other host on this network"));
        };
        loop {
            let sent = Instant::now();
            sleep(3 * near.latency(far)).await;
            if !self.reaches(far) {
                self.update(|state| *state.lanes[CONTROL].stalled.get_or_insert(sent));
                sleep(REDIAL).await;
                continue;
            }
            self.update(|state| state.lanes[CONTROL].stalled = None);
            let Some(listener) = far.port().filter(|port| port.id() == self.peer) else {
                return Err(self.error(ErrorKind::Refused, "is not listening"));
            };
            if far.is_frozen() {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            if let Some(old) = listener.socket(own).filter(|old| old.is_joined()) {
                old.close(old.error(ErrorKind::ConnectionLost, "has connected anew"));
            }
            // If the listener is dialling too, the two dials become one connection.
            let remote = listener.open(own);
            remote.join(self);
            self.join(&remote);
            self.port.journal().record("connect", (own, self.peer));
            return Ok(remote);
        }
    }

    fn is_joined(&self) -> bool {
        self.peek(|state| state.remote.is_some())
    }

    fn join(&self, remote: &Arc<Self>) {
        self.update(|state| {
            state.remote = Some(remote.clone());
            state.lanes[CONTROL].stalled = None;
        });
    }

    async fn tear_down(&self, mut core: Option<Connection>, reason: Error) {
        if let Some(core) = &mut core {
            core.close(Closing::Abort(reason.clone()));
        }
        if self.peek(|state| state.is_awaited) {
            self.port.ni.dial_ended(self.peer, Err(reason.clone()));
        }
        let (remote, lanes, posted) = self.update(|state| {
            let posted = std::mem::take(&mut state.posted);
            (state.remote.take(), std::mem::take(&mut state.lanes), posted)
        });
        for (held, sink) in posted.into_values() {
            let unknown = reason.clone().with_unknown_outcome();
            sink.into_iter().for_each(|sink| sink.finish(Err(unknown.clone())));
            held.finish(Err(unknown));
        }
        for held in lanes.into_iter().flat_map(|lane| lane.queued) {
            held.finish(Err(reason.clone()));
        }
        drop(core);
        let Some(remote) = remote else { return };
        if self.reaches(&remote.port.link) {
            sleep(self.port.link.latency(&remote.port.link)).await;
            remote.thaw().await;
            remote.close(remote.error(ErrorKind::ConnectionLost, "reset the connection"));
        }
    }
}
