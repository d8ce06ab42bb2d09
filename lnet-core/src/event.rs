use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tokio::sync::mpsc;

use crate::{Buffer, Error, MatchBits, Nid, Portal, ProcessId, SharedBuffer};

/// Something that happened to an operation or to an attached entry.
#[derive(Debug)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The value given with the handler.
    pub token: u64,
    /// Whether it succeeded.
    pub result: Result<(), Error>,
    /// Set on the last event of an operation or entry, and only on that one.
    pub unlinked: bool,
    /// The other process. For the [`EventKind::Unlink`] of an entry, this node's loopback.
    pub peer: ProcessId,
    /// How a PUT or GET from `peer` got here, which says whether its NID can be believed.
    pub via: Via,
    /// This node's NID in the exchange. Answer [from it](crate::Put::source).
    pub local: Nid,
    /// The portal addressed.
    pub portal: Portal,
    /// The message's match bits.
    pub match_bits: MatchBits,
    /// A PUT's [header data](crate::Put::header_data).
    pub header_data: u64,
    /// The bytes that the initiator offered or asked for.
    pub requested: usize,
    /// The bytes that moved.
    pub accepted: usize,
    /// Where in the target's descriptor they lie.
    pub offset: usize,
    /// Writable memory handed back: a GET's buffer with its last event, and a sink's as
    /// [`Descriptor::sink`](crate::Descriptor::sink) describes.
    pub buffer: Option<Buffer>,
    /// Read-only memory handed back with the last event of a PUT or of a source.
    pub payload: Option<SharedBuffer>,
}

impl Event {
    #[inline(always)]
    pub(crate) fn new(
        kind: EventKind,
        peer: ProcessId,
        local: Nid,
        portal: Portal,
        match_bits: MatchBits,
    ) -> Self {
        Self {
            kind,
            token: 0,
            result: Ok(()),
            unlinked: false,
            peer,
            via: Via::Direct,
            local,
            portal,
            match_bits,
            header_data: 0,
            requested: 0,
            accepted: 0,
            offset: 0,
            buffer: None,
            payload: None,
        }
    }
}

/// How a PUT or a GET reached this node. A service that trusts NIDs must look at this too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// Straight from its source, at an address of that peer.
    Direct,
    /// Straight from its source, but from another address than its NID's. The NID is only a claim,
    /// and [`Node::connected_from`](crate::Node::connected_from) gives the address.
    Nat,
    /// Through one of this node's gateways, which names the source.
    Gateway,
    /// Through a peer that is none of this node's gateways. Routes may be asymmetric, but that
    /// peer can name any source.
    OtherPeer,
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// At the target: the data for a peer's GET has been sent.
    Get,
    /// At the target: a peer's PUT is stored.
    Put,
    /// At the initiator: a GET's data has arrived.
    Reply,
    /// At the initiator: the target has stored a PUT.
    Ack,
    /// At the initiator: the driver has finished with the PUT or GET. It proves no delivery.
    Send,
    /// An entry was unlinked, or an operation ended without its response.
    Unlink,
}

/// Receives events on the thread that moved the data, with no task in between.
///
/// A handler must not block. It may call the node, and it never runs inside such a call, so a
/// caller may hold a lock that the handler takes. Several threads may run it at once. A panic in
/// it loses only that event.
pub trait Handler: Send + Sync + 'static {
    /// Takes one event.
    fn handle(&self, event: Event);
}

impl<F: Fn(Event) + Send + Sync + 'static> Handler for F {
    fn handle(&self, event: Event) {
        self(event);
    }
}

/// Collects events for an async task.
///
/// It holds one event for each operation that its owner's descriptors and requests allow, so
/// their thresholds are its bound.
pub struct EventQueue {
    handler: Arc<dyn Handler>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl EventQueue {
    /// An empty queue.
    pub fn new() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let handler = Arc::new(move |event| drop(sender.send(event)));
        Self { handler, events }
    }

    /// The handler that fills this queue.
    pub fn handler(&self) -> Arc<dyn Handler> {
        self.handler.clone()
    }

    /// Waits for the next event. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        self.events.recv().await.expect("the queue holds a sender")
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }
}

impl Default for EventQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for EventQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventQueue({} waiting)", self.events.len())
    }
}

/// A change in a peer's state, from [`Node::peer_events`](crate::Node::peer_events).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// The connections to a peer broke or were given up, or a route through it went down. Whatever
    /// was in flight there is gone. The peer may still be reachable on another rail.
    #[non_exhaustive]
    Lost {
        /// The next hop: a gateway, or a peer by its NID on that rail.
        peer: ProcessId,
        /// Why.
        error: Error,
    },
}

/// Where the events of one operation or entry go.
#[derive(Clone)]
pub(crate) struct Listener {
    pub(crate) handler: Arc<dyn Handler>,
    pub(crate) token: u64,
}

impl Listener {
    pub(crate) fn raise(&self, event: Event) {
        self.raise_with(|| event);
    }

    /// Builds the event where the handler takes it from, which saves copying it.
    #[inline(always)]
    pub(crate) fn raise_with(&self, event: impl FnOnce() -> Event) {
        let handle = || self.handler.handle(Event { token: self.token, ..event() });
        // The thread serves other operations too, and the panic has printed its own message.
        if catch_unwind(AssertUnwindSafe(handle)).is_err() {
            tracing::error!("a handler panicked, and its event is lost");
        }
    }
}
