//! What earlier handshakes have shown about each peer.

use foldhash::HashMap;
use lnet_core::ProcessId;

use super::handshake::{Agreement, Identity, Initiator, KernelTerms};

/// Forgetting a peer costs one rejected attempt, so a full table is simply emptied.
const MOST_PEERS: usize = 1 << 17;

/// The peers that have been connected, and the terms of those that are kernels.
///
/// A kernel rejects an offer above its limits, and logs an error each time.
#[derive(Default)]
pub struct KnownPeers(HashMap<ProcessId, Option<KernelTerms>>);

impl KnownPeers {
    pub fn contains(&self, peer: ProcessId) -> bool {
        self.0.contains_key(&peer)
    }

    /// It offers the terms that `peer` took last. `nid` is the peer's, in its short form.
    pub fn initiator(&self, local: Identity, peer: ProcessId, nid: u64) -> Initiator {
        let mut initiator = Initiator::new(local, nid, peer.pid);
        if let Some(Some(terms)) = self.0.get(&peer) {
            initiator.start_from(terms);
        }
        initiator
    }

    pub fn handle_dialled(&mut self, peer: ProcessId, initiator: &Initiator, agreed: &Agreement) {
        // A kernel that has restarted may allow more now, so the next dial finds out afresh.
        let last = self.0.get(&peer).copied().flatten();
        let is_same_run = last.is_none_or(|last| last.stamp == agreed.peer.stamp);
        *self.entry(peer) = initiator.kernel_terms(agreed).filter(|_| is_same_run);
    }

    pub fn handle_accepted(&mut self, peer: ProcessId) {
        self.entry(peer);
    }

    /// The terms may have been the cause.
    pub fn handle_failed_dial(&mut self, peer: ProcessId) {
        self.0.entry(peer).and_modify(|terms| *terms = None);
    }

    fn entry(&mut self, peer: ProcessId) -> &mut Option<KernelTerms> {
        if self.0.len() == MOST_PEERS && !self.contains(peer) {
            self.0.clear();
        }
        self.0.entry(peer).or_default()
    }
}
