//! Receivers, which are shown small PUTs where they lie.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::{MatchEntry, Request};
use crate::{MatchBits, Nid, Portal, ProcessId, Via, peers::Peers};

/// Takes small PUTs on the thread that read them: see [`Node::listen`](crate::Node::listen).
///
/// The rules of a [`Handler`](crate::Handler) hold for it too.
pub trait Receiver: Send + Sync + 'static {
    /// Takes one PUT.
    fn receive(&self, put: &mut Incoming<'_>);
}

impl<F: Fn(&mut Incoming<'_>) + Send + Sync + 'static> Receiver for F {
    fn receive(&self, put: &mut Incoming<'_>) {
        self(put);
    }
}

/// A small PUT, for as long as its [`Receiver`] runs.
pub struct Incoming<'a> {
    pub(crate) request: &'a Request,
    pub(crate) payload: &'a [u8],
    pub(crate) peers: &'a Peers,
    pub(crate) answer: &'a mut dyn FnMut(Portal, MatchBits, &[u8]),
}

impl<'a> Incoming<'a> {
    /// The payload.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// The sender.
    #[inline]
    pub fn peer(&self) -> ProcessId {
        self.request.source
    }

    /// Whether the sender is `peer`, by that NID or by another of a
    /// [known](crate::Node::peers) multi-rail peer.
    #[inline]
    pub fn is_from(&self, peer: ProcessId) -> bool {
        let source = self.request.source;
        source == peer || (source.pid == peer.pid && self.peers.is_rail_of(peer.nid, source))
    }

    /// How the PUT got here, which says whether its sender's NID can be believed.
    #[inline]
    pub fn via(&self) -> Via {
        self.request.via
    }

    /// The NID of this node that it was sent to.
    #[inline]
    pub fn local(&self) -> Nid {
        self.request.local
    }

    /// Its match bits.
    #[inline]
    pub fn match_bits(&self) -> MatchBits {
        MatchBits(self.request.bits)
    }

    /// Its [header data](crate::Put::header_data).
    #[inline]
    pub fn header_data(&self) -> u64 {
        self.request.header_data
    }

    /// Sends the sender a copy of `payload` as a PUT, from the NID that it addressed. Nobody hears
    /// how that fares.
    ///
    /// An answer to a directly connected peer takes no lock and looks nothing up. It leaves with the
    /// other answers to the same read, so it can follow a message that is started after it.
    #[inline]
    pub fn answer(&mut self, portal: Portal, bits: MatchBits, payload: &[u8]) {
        (self.answer)(portal, bits, payload);
    }

    #[inline(always)]
    pub(crate) fn show_to(mut self, receiver: &dyn Receiver) {
        if catch_unwind(AssertUnwindSafe(|| receiver.receive(&mut self))).is_err() {
            tracing::error!("a receiver panicked, and its message is lost");
        }
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Incoming({} bytes from {})", self.payload.len(), self.peer())
    }
}

/// Keeps a [`Receiver`] in place. After it is dropped, a thread that is in the middle of a read may
/// still show the receiver the PUTs of that read.
#[must_use = "the receiver is withdrawn when this is dropped"]
pub struct Listening {
    receivers: Weak<Receivers>,
    serial: u64,
}

impl Drop for Listening {
    fn drop(&mut self) {
        if let Some(receivers) = self.receivers.upgrade() {
            receivers.change(|list, _| list.retain(|listed| listed.serial != self.serial));
        }
    }
}

impl fmt::Debug for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listening").finish_non_exhaustive()
    }
}

/// A node's receivers. They seldom change, so readers share a snapshot.
#[derive(Default)]
pub(crate) struct Receivers {
    list: ArcSwap<Vec<Listed>>,
    /// One bit for each portal that has any.
    portals: AtomicU64,
    /// Held during a change.
    serial: Mutex<u64>,
}

#[derive(Clone)]
struct Listed {
    entry: MatchEntry,
    receiver: Arc<dyn Receiver>,
    serial: u64,
}

/// The receivers at one moment.
pub(crate) struct Snapshot(Guard<Arc<Vec<Listed>>>);

impl Receivers {
    pub(crate) fn add(
        self: &Arc<Self>,
        entry: MatchEntry,
        receiver: Arc<dyn Receiver>,
    ) -> Listening {
        let serial = self.change(|list, serial| {
            let place = if entry.at_head { 0 } else { list.len() };
            list.insert(place, Listed { entry, receiver, serial });
        });
        Listening { receivers: Arc::downgrade(self), serial }
    }

    pub(crate) fn clear(&self) {
        self.change(|list, _| list.clear());
    }

    #[inline]
    pub(crate) fn serves(&self, portal: Portal) -> bool {
        self.portals.load(Relaxed) >> portal.get() & 1 != 0
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot(self.list.load())
    }

    /// Returns the serial number that `change` was given.
    fn change(&self, change: impl FnOnce(&mut Vec<Listed>, u64)) -> u64 {
        let mut last = self.serial.lock();
        *last += 1;
        let (serial, old) = (*last, self.list.load_full());
        let mut list = old.to_vec();
        change(&mut list, serial);
        let portals = list.iter().fold(0, |bits, listed| bits | 1 << listed.entry.portal.get());
        self.list.store(Arc::new(list));
        self.portals.store(portals, Relaxed);
        // A receiver that goes with the old list may drop a `Listening` of its own.
        drop(last);
        drop(old);
        serial
    }
}

impl Snapshot {
    /// The first receiver that takes `request`.
    #[inline(always)]
    pub(crate) fn find(&self, request: &Request, peers: &Peers) -> Option<&dyn Receiver> {
        let takes = |Listed { entry, .. }: &&Listed| {
            entry.portal == request.portal && entry.fits(&request.source, request.bits, peers)
        };
        self.0.iter().find(takes).map(|listed| &*listed.receiver)
    }
}
