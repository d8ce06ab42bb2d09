//! A reliable, ordered connection between two ports, as TCP or an RDMA device gives it.
//!
//! Its ends close apart: a reset that meets a dead link leaves the other end half open.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};

use super::fabric::Port;

/// The size of a socket's buffer at each end.
pub(super) const WINDOW: usize = 512 << 10;
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const REDIAL: Duration = Duration::from_secs(1);
const FIRST_RETRANSMISSION: Duration = Duration::from_millis(200);
const SLOWEST_RETRANSMISSION: Duration = Duration::from_millis(3200);
const THAW_POLL: Duration = Duration::from_millis(20);
/// Shorter packets do not queue behind the link's bulk data.
const SMALL: usize = 1024;

pub(super) trait Packet: Send + 'static {
    fn len(&self) -> usize;
}

/// One end, for the driver that owns it. Dropping it resets the connection, unless it
/// [lingers](State::lingers).
pub(super) struct Pipe<T: Packet> {
    pub(super) end: Arc<End<T>>,
    /// A frozen process still ends its own handshakes. Its timers run on here, and only a connection
    /// can tell the core that the silence is its own.
    pub(super) is_dialling: bool,
    thaw: Pin<Box<Sleep>>,
}

pub(super) struct End<T> {
    pub(super) port: Arc<Port>,
    pub(super) peer: ProcessId,
    state: Mutex<State<T>>,
}

pub(super) struct State<T> {
    /// Packets on their way, with the times at which they can arrive.
    outbox: VecDeque<(Instant, T)>,
    pub(super) unsent_bytes: usize,
    pub(super) inbox: VecDeque<T>,
    /// How many packets the peer's host has acknowledged, and when the last.
    pub(super) acknowledged: (u64, Option<Instant>),
    pub(super) received_at: Option<Instant>,
    /// Since when the peer's host has not answered.
    pub(super) stalled: Option<Instant>,
    pub(super) broken: Option<io::ErrorKind>,
    /// What is queued still leaves after the owner has gone.
    pub(super) lingers: bool,
    is_dropped: bool,
    /// The owner's, and that of the task which carries the packets.
    wakers: [Option<Waker>; 2],
    latency: Box<dyn Fn() -> Duration + Send>,
}

impl<T: Packet> Pipe<T> {
    /// Dials `peer`, whose port gets the other end.
    pub(super) async fn connect(port: &Arc<Port>, peer: ProcessId) -> Result<Self, Error> {
        let error = |kind, what| Error::new(kind, format!("{peer} {what}"));
        let listener = timeout(DIAL_TIMEOUT, find_listener(port, peer)).await;
        let listener = listener
            .unwrap_or_else(|_| Err(error(ErrorKind::TimedOut, "did not answer a dial")))?;
        let [near, far] =
            [(port, &listener), (&listener, port)].map(|(own, other)| End::new(own, other));
        for (end, remote) in [(&near, &far), (&far, &near)] {
            let resets = end.port.resets.clone().notified_owned();
            tokio::spawn(end.clone().carry(remote.clone(), resets));
        }
        port.journal().record("connect", (port.id(), peer));
        let [near, far] = [(near, true), (far, false)].map(|(end, is_dialling)| Self {
            end,
            is_dialling,
            thaw: Box::pin(sleep(Duration::ZERO)),
        });
        let _ = listener.backlog.send(Box::new(far));
        Ok(near)
    }

    /// The state, unless the process is frozen. Either way the task is woken by the next change.
    pub(super) fn poll_state(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<MutexGuard<'_, State<T>>> {
        if self.end.port.link.is_frozen() && !self.is_dialling {
            self.thaw.as_mut().reset(Instant::now() + THAW_POLL);
            let _ = self.thaw.as_mut().poll(context);
            return Poll::Pending;
        }
        let mut state = self.end.state();
        state.wakers[0] = Some(context.waker().clone());
        Poll::Ready(state)
    }

    pub(super) fn send(&self, packet: T) {
        let (mut state, len) = (self.end.state(), packet.len());
        let leaves = if len < SMALL { Instant::now() } else { self.end.port.link.book(len) };
        let due = leaves + (state.latency)();
        state.unsent_bytes += len;
        state.outbox.push_back((due, packet));
        state.wake(1);
    }
}

impl<T: Packet> Drop for Pipe<T> {
    fn drop(&mut self) {
        let mut state = self.end.state();
        state.is_dropped = true;
        if !state.lingers {
            state.fail(io::ErrorKind::ConnectionAborted);
        }
        state.wake(1);
    }
}

impl<T> State<T> {
    pub(super) fn fail(&mut self, kind: io::ErrorKind) {
        self.broken.get_or_insert(kind);
        self.outbox.clear();
        self.wake(0);
        self.wake(1);
    }

    fn wake(&mut self, who: usize) {
        if let Some(waker) = self.wakers[who].take() {
            waker.wake();
        }
    }
}

impl<T: Packet> End<T> {
    fn new(port: &Arc<Port>, other: &Port) -> Arc<Self> {
        let (near, far) = (port.link.clone(), other.link.clone());
        let (
            outbox,
            unsent_bytes,
            inbox,
            acknowledged,
            received_at,
            stalled,
            broken,
            lingers,
            is_dropped,
            wakers,
        ) = Default::default();
        let latency = Box::new(move || near.latency(&far));
        let state = State {
            outbox,
            unsent_bytes,
            inbox,
            acknowledged,
            received_at,
            stalled,
            broken,
            lingers,
            is_dropped,
            wakers,
            latency,
        };
        Arc::new(Self { port: port.clone(), peer: other.id(), state: Mutex::new(state) })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock()
    }

    /// Takes this end's packets to the other, and then its reset.
    async fn carry(
        self: Arc<Self>,
        remote: Arc<Self>,
        resets: tokio::sync::futures::OwnedNotified,
    ) {
        let failure = tokio::select! {
            biased;
            () = resets => Some(io::ErrorKind::ConnectionReset),
            broken = self.until(|state| state.broken) => Some(broken),
            failure = self.transmit(&remote) => failure,
        };
        let Some(failure) = failure else { return };
        self.port.journal().record("close", (self.port.id(), self.peer, failure));
        self.state().fail(failure);
        if self.reaches(&remote) {
            sleep(self.port.link.latency(&remote.port.link)).await;
            remote.state().fail(io::ErrorKind::ConnectionReset);
        }
    }

    /// Ends with `None` once the owner has gone and all that it left has arrived.
    async fn transmit(&self, remote: &Self) -> Option<io::ErrorKind> {
        let is_rdma = self.port.link.fabric.is_rdma();
        loop {
            let next = |state: &mut State<T>| match state.outbox.front() {
                Some(&(due, _)) => Some(Some(due)),
                None => state.is_dropped.then_some(None),
            };
            let due = self.until(next).await?;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            // A device takes packets whether or not its process reads. A shut window is probed.
            let has_room =
                || is_rdma || remote.state().inbox.iter().map(T::len).sum::<usize>() < WINDOW;
            loop {
                if !self.get_through(remote).await {
                    return Some(io::ErrorKind::TimedOut);
                }
                let is_gone =
                    |state: MutexGuard<'_, State<T>>| state.broken.is_some() || state.is_dropped;
                if is_gone(remote.state()) {
                    return Some(io::ErrorKind::ConnectionReset);
                } else if has_room() {
                    break;
                }
                sleep(THAW_POLL).await;
            }
            let (_, packet) = self.state().outbox.pop_front()?;
            self.state().unsent_bytes -= packet.len();
            {
                let mut far = remote.state();
                far.inbox.push_back(packet);
                far.received_at = Some(Instant::now());
                far.wake(0);
            }
            // A device reports a packet as sent only on its acknowledgement, which can be lost too.
            if is_rdma && !self.get_through(remote).await {
                return Some(io::ErrorKind::TimedOut);
            }
            let mut state = self.state();
            state.acknowledged = (state.acknowledged.0 + 1, Some(Instant::now()));
            state.wake(0);
        }
    }

    /// Retransmits until a packet gets through. Returns `false` if the host gives up first.
    async fn get_through(&self, remote: &Self) -> bool {
        let patience = Duration::from_secs(if self.port.link.fabric.is_rdma() { 15 } else { 49 });
        let mut pause = FIRST_RETRANSMISSION;
        while !self.reaches(remote) {
            if self.state().stalled.get_or_insert_with(Instant::now).elapsed() >= patience {
                return false;
            }
            sleep(pause).await;
            pause = SLOWEST_RETRANSMISSION.min(2 * pause);
        }
        self.state().stalled = None;
        true
    }

    fn reaches(&self, remote: &Self) -> bool {
        self.port.link.reaches(&remote.port.link, self.port.journal())
    }

    async fn until<U>(&self, mut ready: impl FnMut(&mut State<T>) -> Option<U>) -> U {
        poll_fn(|context| {
            let mut state = self.state();
            state.wakers[1] = Some(context.waker().clone());
            ready(&mut state).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

async fn find_listener(port: &Port, peer: ProcessId) -> Result<Arc<Port>, Error> {
    let (near, error) = (&port.link, |kind, what| Err(Error::new(kind, format!("{peer} {what}"))));
    if near.condition.lock().down > 0 {
        return Err(port.no_carrier());
    }
    let far = port.network.links.get(&peer.nid);
    let Some(far) =
        far.filter(|far| far.fabric.net == near.fabric.net && peer.nid != port.ni.nid())
    else {
        return error(ErrorKind::Unreachable, "is no other host on this network");
    };
    loop {
        sleep(2 * near.latency(far)).await;
        if port.is_stopped() {
            return Err(Error::shut_down());
        } else if near.reaches(far, port.journal()) {
            let listener = far.port().filter(|listener| listener.id() == peer);
            return listener.map_or_else(|| error(ErrorKind::Refused, "is not listening"), Ok);
        }
        sleep(REDIAL).await;
    }
}
