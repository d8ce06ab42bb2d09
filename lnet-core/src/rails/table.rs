//! The destinations in use, ranked once and kept until something changes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use parking_lot::RwLock;

use super::{Destination, Policy};
use crate::{ProcessId, sizing::is_sparse};

pub(crate) struct Destinations<P> {
    /// A multi-rail peer is here under each of its NIDs.
    known: DashMap<ProcessId, Arc<Destination<P>>, foldhash::fast::RandomState>,
    /// Counts changes, so that what was ranked during one is not kept.
    changes: RwLock<u64>,
    /// It holds as many as the limits allow. Counting them for each message would take every lock.
    is_full: AtomicBool,
    most: usize,
    policies: ArcSwap<Vec<Policy>>,
    numa_range: AtomicU32,
}

impl<P> Destinations<P> {
    pub(crate) fn new(most: usize) -> Self {
        let (known, changes, is_full, policies, numa_range) = Default::default();
        Self { known, changes, is_full, most, policies, numa_range }
    }

    /// `look` runs under one of the table's locks.
    #[inline(always)]
    pub(crate) fn find<T>(
        &self,
        target: &ProcessId,
        look: impl FnOnce(&Arc<Destination<P>>) -> T,
    ) -> Option<T> {
        let destination = self.known.get(target)?;
        destination.usage.mark_fresh();
        Some(look(&destination))
    }

    /// `rank` gives a destination, and the names that it holds for.
    pub(crate) fn insert_with(
        &self,
        rank: impl FnOnce(&[Policy]) -> (Destination<P>, Vec<ProcessId>),
    ) -> Arc<Destination<P>> {
        let before = *self.changes.read();
        let (destination, names) = rank(&self.policies.load());
        let destination = Arc::new(destination);
        destination.usage.mark_fresh();
        let changes = self.changes.read();
        if *changes == before {
            for name in names {
                self.known.insert(name, destination.clone());
            }
        }
        drop(changes);
        self.is_full.store(self.known.len() >= self.most, Relaxed);
        destination
    }

    pub(crate) fn forget_all(&self) {
        *self.changes.write() += 1;
        self.known.clear();
    }

    pub(crate) fn forget(&self, peers: &[ProcessId]) {
        *self.changes.write() += 1;
        for peer in peers {
            self.known.remove(peer);
        }
    }

    /// Drops what nobody has looked up since the last call, and returns the rest.
    pub(crate) fn prune(&self) -> Vec<Arc<Destination<P>>> {
        let mut all: Vec<_> = self.known.iter().map(|destination| destination.clone()).collect();
        all.sort_unstable_by_key(Arc::as_ptr);
        all.dedup_by_key(|destination| Arc::as_ptr(destination));
        let (kept, stale): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|destination| destination.usage.take_fresh());
        self.known.retain(|_, destination| {
            stale.binary_search_by_key(&Arc::as_ptr(destination), Arc::as_ptr).is_err()
        });
        for via in
            kept.iter().flat_map(|destination| &destination.candidates).flat_map(|rail| &rail.via)
        {
            via.gateway.usage.mark_fresh();
        }
        if is_sparse(self.known.len(), self.known.capacity()) {
            self.known.shrink_to_fit();
        }
        self.is_full.store(false, Relaxed);
        kept
    }

    pub(crate) fn contains(&self, peer: ProcessId) -> bool {
        self.known.contains_key(&peer)
    }

    /// Whether this very ranking is still the one that senders find.
    pub(crate) fn is_current(&self, destination: &Arc<Destination<P>>) -> bool {
        let mut names = destination
            .candidates
            .iter()
            .map(|rail| ProcessId::new(rail.nid, destination.peer.pid));
        names.any(|name| self.known.get(&name).is_some_and(|kept| Arc::ptr_eq(&kept, destination)))
    }

    /// Whether a destination that a peer has picked may be looked up.
    pub(crate) fn has_room_for(&self, target: ProcessId) -> bool {
        !self.is_full.load(Relaxed) || self.contains(target)
    }

    pub(crate) fn set_policies(&self, policies: Vec<Policy>) {
        self.policies.store(Arc::new(policies));
        self.forget_all();
    }

    pub(crate) fn set_numa_range(&self, range: u32) {
        self.numa_range.store(range, Relaxed);
    }

    pub(crate) fn numa_range(&self) -> u32 {
        self.numa_range.load(Relaxed)
    }
}
