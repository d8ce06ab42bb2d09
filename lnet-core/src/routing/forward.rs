//! A router's work: receiving a message whole, and sending it on.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Condition, RoutingOptions,
    shares::{Limits, Shares},
};
use crate::{
    Buffer, Error, ErrorKind, Event, MAX_PAYLOAD, Node, Pool, ProcessId, Rails, Refusal,
    driver::{Header, Landing, Sink},
    header::Body,
    node::{Arrival, Message, NiState, Origin, Path},
    rails::{Lane, Purpose, Way, Wish},
};

const SIZES: [usize; 3] = [4 << 10, 64 << 10, MAX_PAYLOAD];
/// The most load that waits for a next hop which does not answer. More would tie up its senders'
/// buffers, and with them their traffic to others.
const UNREACHABLE_LOAD: usize = 4 << 20;

/// The buffers for what comes in by one NI. As each direction has its own, two routers that are
/// both full cannot wait for each other.
pub(crate) struct RouterBuffers {
    shares: [Mutex<Shares>; 3],
    /// For RDMA, where a sender can claim a write that it has not made.
    cleared: [Pool; SIZES.len()],
    uncleared: [Pool; SIZES.len()],
}

#[derive(Clone, Copy)]
enum Class {
    Tiny,
    Small,
    Large,
}

/// A message on its way through. It holds its sender's share of the buffers until it is dropped.
pub(crate) struct Forward {
    header: Header,
    lane: Lane,
    from: Arc<Path>,
    class: Class,
    resends: u32,
}

impl RouterBuffers {
    pub(crate) fn new() -> Self {
        let pools = || SIZES.map(|size| Pool::new(size, usize::MAX));
        let uncleared = pools().map(Pool::holding_nothing_private);
        Self { shares: Default::default(), cleared: pools(), uncleared }
    }

    pub(crate) fn handle_loss(&self, sender: ProcessId) {
        let wakers = self.shares[Class::Large as usize].lock().handle_loss(sender);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether a large message of this sender's is in line for a buffer, or has been promised one.
    pub(crate) fn awaits(&self, sender: ProcessId, header: &Header, waker: Option<&Waker>) -> bool {
        header.payload_len() > SIZES[0]
            && self.shares[Class::Large as usize].lock().awaits(sender, waker)
    }

    pub(crate) fn used(&self) -> u32 {
        self.shares.iter().map(|shares| shares.lock().used()).sum()
    }

    /// Frees the buffers of each kind that nobody has asked for since the last call.
    pub(crate) fn trim(&self) {
        for (class, sizes) in [(Class::Small, 0..1), (Class::Large, 1..SIZES.len())] {
            if !self.shares[class as usize].lock().take_demand() {
                self.cleared[sizes.clone()].iter().for_each(Pool::release_idle);
                self.uncleared[sizes].iter().for_each(Pool::release_idle);
            }
        }
    }

    /// `None` if there is no memory.
    fn buffer(&self, len: usize, cleared: bool) -> Option<Buffer> {
        let pools = if cleared { &self.cleared } else { &self.uncleared };
        let mut buffer = pools[SIZES.partition_point(|&size| size < len)].try_take()?;
        buffer.truncate(len);
        Some(buffer)
    }
}

impl Class {
    fn of(len: usize, options: &RoutingOptions) -> (Self, Limits) {
        let shared = |total| Limits { total, each: total };
        match len {
            0 => (Self::Tiny, shared(options.tiny_buffers)),
            _ if len <= SIZES[0] => (Self::Small, shared(options.small_buffers)),
            _ => (Self::Large, Limits { total: options.large_buffers, each: options.peer_buffers }),
        }
    }
}

impl Node {
    /// Takes a message for another node. With a waker, a large one can wait for a buffer.
    pub(crate) fn forward(
        &self,
        from: Arc<Path>,
        header: &Header,
        waker: Option<&Waker>,
    ) -> Poll<Option<Sink>> {
        let (ni, len) = (from.ni.clone(), header.payload_len());
        let header = Header { source: from.author(header), ..*header };
        let (class, limits) = Class::of(len, &self.core().routing());
        // Small messages share a connection with probes and answers, which must never wait.
        let waker = waker.filter(|_| matches!(class, Class::Large));
        if !ni.router.shares[class as usize].lock().take(from.peer, limits, waker) {
            if waker.is_some() {
                return Poll::Pending;
            }
            let why = "it has used up its share of the router buffers";
            ni.turn_down(Refusal::RouterBuffers, from.peer, &header, why);
            return Poll::Ready(None);
        }
        if !self.way_table().has_room_for(header.destination) {
            ni.give_back(class, from.peer);
            let why = "too many destinations are in use; see `max_nids`";
            ni.turn_down(Refusal::Nids, from.peer, &header, why);
            return Poll::Ready(None);
        }
        let lane = match self.next_hop(&from, &header) {
            Ok(lane) => lane,
            Err(error) => {
                ni.give_back(class, from.peer);
                ni.refuse_to_forward(&header, error.cause());
                return Poll::Ready(None);
            }
        };
        let forward = Forward { header, lane, from: from.clone(), class, resends: 0 };
        if len == 0 {
            forward.send(None);
            return Poll::Ready(None);
        }
        // Any other driver fills the whole buffer itself, or the message goes no further.
        let cleared = ni.is_rdma() && self.core().routing().clear_buffers;
        let Some(buffer) = ni.router.buffer(len, cleared) else {
            ni.turn_down(Refusal::RouterBuffers, from.peer, &header, "there is no memory for it");
            return Poll::Ready(None);
        };
        let landing = Landing::Owned(buffer);
        Poll::Ready(Some(Sink::new(from, landing, len, None, Arrival::Forward(forward))))
    }

    fn next_hop(&self, from: &Path, header: &Header) -> Result<Lane, Error> {
        let target = header.destination;
        if self.is_self(header.source) {
            // Anyone can write our name in a header, so only a GET that is in flight is proof.
            let core = self.core();
            let is_proof = matches!(header.body, Body::Get { handle, .. }
                if core.operations.is_getting(handle, target));
            return Err(if is_proof { self.found_loop(target) } else { in_a_loop(target) });
        }
        let backwards = |way: &Way| leads_back(way, from.peer);
        let wish = Wish {
            bytes: header.payload_len(),
            avoid: Some(&backwards),
            ..Wish::new(target, Rails::Named, Purpose::Service)
        };
        let mut lane = self.pick(&wish).map_err(|error| {
            let routed = !self.route_table().leading_to(target.nid.net()).is_empty();
            if routed && error.kind() == ErrorKind::NoRoute { in_a_loop(target) } else { error }
        })?;
        let failing = lane.path.vitals.standing().has_failed() || lane.path.is_blocked();
        if failing && let Some(other) = self.pick_again(self.last_hop(header, wish), &lane, 1) {
            lane = other;
        }
        let vitals = &lane.path.vitals;
        if vitals.load() > UNREACHABLE_LOAD && !vitals.is_connected() {
            let slow = |error: &Error| {
                matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Unreachable)
            };
            vitals.last_failure().filter(slow).map_or(Ok(()), Err)?;
        }
        // The header has no hop count. If this ping comes back to us, the route is a loop.
        if lane.route.as_ref().is_some_and(|route| route.take_loop_test()) {
            let test = self.advert_request(target).on_lane(lane.share(0));
            test.timeout(self.routing().check_timeout).submit(Arc::new(drop::<Event>), 0);
        }
        Ok(lane)
    }

    /// A source that knows its destination's other NIDs will take an answer from any of them.
    /// A client that listens nowhere can be reached only on the rails that it has connected.
    fn last_hop<'a>(&self, header: &Header, wish: Wish<'a>) -> Wish<'a> {
        let multi_rail = header.destination.pid.is_user()
            || self.core().peers.find(header.source).is_some_and(|peer| peer.is_multi_rail());
        Wish { rails: if multi_rail { Rails::Network } else { Rails::Named }, ..wish }
    }

    fn found_loop(&self, target: ProcessId) -> Error {
        let error = in_a_loop(target);
        for route in self.route_table().leading_to(target.nid.net()) {
            if route.condition() != Condition::Down {
                self.route_failed(&route, Condition::Down, error.clone());
                route.mark_looping();
            }
        }
        error
    }
}

impl Forward {
    pub(crate) fn send(self, payload: Option<Buffer>) {
        self.from.count_received(Ok(self.header.payload_len()));
        if self.lane.path.awaits_client() {
            return self.lane.path.clone().when_client_connects(move || self.send_now(payload));
        }
        self.send_now(payload);
    }

    fn send_now(self, payload: Option<Buffer>) {
        let (header, path) = (self.addressed(), self.lane.path.clone());
        let (payload, deadline) =
            (payload.map(Buffer::freeze), Instant::now() + path.ni.core.timeout());
        path.send(Message { header, payload, deadline, origin: Origin::Forward(self) });
    }

    /// Moves to another lane after a failure. Returns its path, and the header for it.
    pub(crate) fn turn_aside(&mut self, node: &Node) -> Option<(Arc<Path>, Header)> {
        let backwards = |way: &Way| leads_back(way, self.from.peer);
        let wish = Wish {
            bytes: self.header.payload_len(),
            avoid: Some(&backwards),
            ..Wish::new(self.header.destination, Rails::Named, Purpose::Service)
        };
        self.lane = node.pick_again(node.last_hop(&self.header, wish), &self.lane, self.resends)?;
        self.resends += 1;
        Some((self.lane.path.clone(), self.addressed()))
    }

    pub(crate) fn finish(self, result: Result<(), Error>) {
        match result {
            Ok(()) => self.lane.path.ni.counters.local().forwarded.count(self.header.payload_len()),
            Err(error) => self.from.ni.refuse_to_forward(&self.header, error.cause()),
        }
    }

    fn addressed(&self) -> Header {
        Header { destination: self.lane.peer, ..self.header }
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.from.ni.give_back(self.class, self.from.peer);
    }
}

impl NiState {
    fn give_back(&self, class: Class, sender: ProcessId) {
        let wakers = self.router.shares[class as usize].lock().give_back(sender);
        wakers.into_iter().for_each(Waker::wake);
    }

    fn turn_down(&self, cause: Refusal, sender: ProcessId, header: &Header, why: &str) {
        self.counters.local().dropped.count(header.payload_len());
        let detail = format_args!("dropped a message for {}: {why}", header.destination);
        self.refuse(cause, &sender, &detail);
    }

    /// The protocol has no way to tell the sender, so the router's log is the only witness.
    pub(crate) fn refuse_to_forward(&self, header: &Header, reason: &str) {
        self.counters.local().dropped.count(header.payload_len());
        let Header { source, destination, .. } = header;
        self.core.warn(format_args!("dropped a message from {source} for {destination}: {reason}"));
    }
}

fn leads_back(way: &Way, sender: ProcessId) -> bool {
    way.via.as_ref().is_some_and(|via| via.gateway.list.iter().any(|hop| hop.path.peer == sender))
}

fn in_a_loop(target: ProcessId) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the routes to {} form a loop", target.nid.net()))
        .with_fix("compare `lnet route show` on the routers along the way")
}
