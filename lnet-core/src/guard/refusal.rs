//! The causes for which a node refuses something, and their counts.

use std::{
    fmt,
    ops::Add,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

macro_rules! causes {
    ($($(#[$doc:meta])+ $cause:ident = $name:literal,)+) => {
        /// Why a connection was closed, or a message or a request turned down.
        ///
        /// It prints as the name that the log, the statistics and the metrics use.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Refusal {
            $($(#[$doc])+ $cause,)+
        }

        pub(super) const CAUSES: &[(Refusal, &str)] = &[$((Refusal::$cause, $name),)+];
    };
}

causes! {
    /// A connection began with something other than a handshake for this NI, or broke it off.
    Handshake = "bad_handshake",
    /// A connection did not finish its handshake in time.
    Silent = "silent",
    /// A connected peer sent what the protocol forbids.
    Protocol = "protocol",
    /// A connected peer stopped in the middle of a message, or stopped reading.
    Stalled = "stalled",
    /// An ACK or a REPLY named no operation that awaits its sender. A late answer does so too.
    StaleHandle = "stale_handle",
    /// A peer's list of NIDs was malformed, or named another peer's.
    BadPush = "bad_push",
    /// The peer is not on the allow list, or came from a port that is not taken.
    NotAllowed = "not_allowed",
    /// The peer claimed a NID that its address contradicts.
    WrongAddress = "wrong_address",
    /// A message named a source for which its sender cannot speak.
    ForgedSource = "forged_source",
    /// [`Limits::connections`](crate::Limits::connections) was reached.
    Connections = "max_connections",
    /// [`Limits::handshakes`](crate::Limits::handshakes) was reached.
    Handshakes = "max_handshakes",
    /// [`Limits::peers`](crate::Limits::peers) was reached.
    Peers = "max_peers",
    /// A limit on the NIDs that the node keeps track of was reached.
    Nids = "max_nids",
    /// [`Limits::queued_messages`](crate::Limits::queued_messages) was reached.
    Queue = "max_queued",
    /// A limit on what waits on lazy portals was reached.
    Unmatched = "max_unmatched",
    /// A sender had used up its share of the router buffers.
    RouterBuffers = "router_buffers",
    /// The host ran out of descriptors, of memory or of locked memory.
    Resources = "no_resources",
    /// A service on this node refused a request as malformed, too large or not trusted.
    Request = "bad_request",
    /// The handler of a request to a service on this node panicked.
    Panic = "handler_panic",
    /// [`Limits::unanswered_operations`](crate::Limits::unanswered_operations) was reached.
    Unanswered = "max_unanswered",
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(CAUSES[*self as usize].1)
    }
}

/// How often each [`Refusal`] has happened.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Refusals([u64; CAUSES.len()]);

impl Refusals {
    /// The count for one cause.
    pub fn get(&self, cause: Refusal) -> u64 {
        self.0[cause as usize]
    }

    /// Every cause with its count, which may be 0.
    pub fn iter(&self) -> impl Iterator<Item = (Refusal, u64)> + use<> {
        CAUSES.iter().map(|&(cause, _)| cause).zip(self.0)
    }

    /// The count for all causes.
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }
}

impl Add for Refusals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl fmt::Debug for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|&(_, count)| count > 0)).finish()
    }
}

#[derive(Default)]
pub(crate) struct RefusalCounters([AtomicU64; CAUSES.len()]);

impl RefusalCounters {
    pub(crate) fn count(&self, cause: Refusal) {
        self.0[cause as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn read(&self) -> Refusals {
        Refusals(self.0.each_ref().map(|count| count.load(Relaxed)))
    }
}
