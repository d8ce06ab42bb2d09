//! What is on record about one peer.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Nid, Pid, ProcessId};

/// A peer whose NIDs are known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its PID.
    pub pid: Pid,
    /// Its NIDs, the primary first. There is at least one.
    pub nids: Vec<Nid>,
    /// Whether a message from any of them counts as one from all.
    pub multi_rail: bool,
    /// Whether it was [added](crate::Node::add_peer), so that discovery leaves it as it is.
    pub configured: bool,
    /// Whether discovery found it to be Lustre's kernel LNet.
    pub kernel: bool,
}

pub(crate) struct PeerRecord {
    pub(crate) info: PeerInfo,
    pub(super) acquaintance: PushState,
    /// The NIDs that are the peer's on its own word alone, and have not been asked.
    pub(super) unverified: Mutex<Vec<Nid>>,
    /// How many sweeps in a row have found it out of use.
    pub(super) idle: AtomicU32,
}

/// Whether a peer knows this node's NIDs.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum PushState {
    /// It is not to be told.
    OneSided,
    Pending,
    Mutual,
}

impl PeerRecord {
    pub(super) fn new(info: PeerInfo, acquaintance: PushState, unverified: Vec<Nid>) -> Self {
        Self { info, acquaintance, unverified: Mutex::new(unverified), idle: AtomicU32::new(0) }
    }

    pub(crate) fn mark_used(&self) {
        self.idle.store(0, Relaxed);
    }

    pub(crate) fn is_unverified(&self, nid: Nid) -> bool {
        self.unverified.lock().contains(&nid)
    }

    /// Returns whether `nid` was unverified. The caller is then to ask it.
    pub(crate) fn start_verifying(&self, nid: Nid) -> bool {
        self.unverified.lock().extract_if(.., |other| *other == nid).count() > 0
    }

    /// The NID did not answer when it was asked.
    pub(crate) fn mark_unverified(&self, nid: Nid) {
        self.unverified.lock().push(nid);
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.info.nids.iter().map(|&nid| ProcessId::new(nid, self.info.pid))
    }

    pub(crate) fn is_multi_rail(&self) -> bool {
        self.info.multi_rail
    }

    /// Whether any of our NIDs may send to any of its own.
    pub(crate) fn takes_all_rails(&self) -> bool {
        self.info.multi_rail && self.acquaintance == PushState::Mutual
    }

    pub(crate) fn awaits_push(&self) -> bool {
        self.acquaintance == PushState::Pending
    }

    /// Whether `sender` may claim this record's NIDs. Only the peer itself may, so that nobody can
    /// draw another's traffic by naming them.
    pub(super) fn yields_to(&self, sender: Nid) -> bool {
        !self.info.configured && self.info.nids.contains(&sender)
    }
}
