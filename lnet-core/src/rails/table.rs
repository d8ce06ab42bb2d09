//! The ways to each peer in use, worked out once and kept until something changes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst},
};

use arc_swap::ArcSwap;
use dashmap::DashMap;

use super::{
    Policy, Ways,
    ways::{Survey, Via},
};
use crate::{Node, ProcessId, guard::is_sparse};

#[derive(Default)]
pub(crate) struct WayTable {
    /// A multi-rail peer is here under each of its NIDs.
    known: DashMap<ProcessId, Arc<Ways>, foldhash::fast::RandomState>,
    /// Counts changes, so that what was worked out during one is not kept.
    changes: AtomicU64,
    /// It holds as many as the limits allow. Counting them for each message would take every lock.
    full: AtomicBool,
    policies: ArcSwap<Vec<Policy>>,
    numa_range: AtomicU32,
}

impl WayTable {
    pub(crate) fn forget_all(&self) {
        self.changes.fetch_add(1, SeqCst);
        self.known.clear();
    }

    pub(crate) fn forget(&self, peers: &[ProcessId]) {
        self.changes.fetch_add(1, SeqCst);
        for peer in peers {
            self.known.remove(peer);
        }
    }

    /// Drops what nobody has looked up since the last call.
    pub(crate) fn prune(&self) {
        self.known.retain(|_, ways| ways.has(Ways::FRESH | Ways::WATCHED));
        for ways in &self.known {
            ways.lower(Ways::FRESH);
        }
        if is_sparse(self.known.len(), self.known.capacity()) {
            self.known.shrink_to_fit();
        }
        self.full.store(false, Relaxed);
    }

    pub(crate) fn contains(&self, peer: ProcessId) -> bool {
        self.known.contains_key(&peer)
    }

    /// Whether a destination that a peer has picked may be looked up.
    pub(crate) fn has_room_for(&self, target: ProcessId) -> bool {
        !self.full.load(Relaxed) || self.contains(target)
    }

    pub(super) fn set_policies(&self, policies: Vec<Policy>) {
        self.policies.store(Arc::new(policies));
        self.forget_all();
    }

    pub(super) fn set_numa_range(&self, range: u32) {
        self.numa_range.store(range, Relaxed);
    }

    pub(super) fn numa_range(&self) -> u32 {
        self.numa_range.load(Relaxed)
    }
}

impl Node {
    /// `look` may run under one of the table's locks.
    pub(crate) fn with_ways<T>(&self, target: ProcessId, look: impl FnOnce(&Arc<Ways>) -> T) -> T {
        let table = self.way_table();
        if let Some(ways) = table.known.get(&target) {
            ways.raise(Ways::FRESH);
            return look(&ways);
        }
        let changes = table.changes.load(SeqCst);
        let (ways, names) = self.survey(target);
        ways.raise(Ways::FRESH);
        for &name in &names {
            table.known.insert(name, ways.clone());
        }
        if table.changes.load(SeqCst) != changes {
            for name in &names {
                table.known.remove_if(name, |_, kept| Arc::ptr_eq(kept, &ways));
            }
        }
        table.full.store(table.known.len() >= self.limits().known_nids, Relaxed);
        look(&ways)
    }

    /// Also returns the names that the result holds for.
    fn survey(&self, target: ProcessId) -> (Arc<Ways>, Vec<ProcessId>) {
        let (nis, policies) = (self.nis(), self.way_table().policies.load());
        let record = self.core().peers.find(target);
        let rails = record.as_ref().filter(|record| record.takes_all_rails());
        let mut names = rails.map_or_else(|| vec![target], |record| record.ids().collect());
        // Hosts can have an address in common, such as that of a container bridge.
        names.retain(|&name| name == target || !self.is_self(name));

        let multi_rail = rails.is_some();
        let mut survey = Survey { nis: &nis, policies: &policies, multi_rail, list: Vec::new() };
        let routes = self.route_table();
        let is_gateway = names.iter().any(|name| routes.is_gateway(name.nid));
        for &name in &names {
            survey.add_direct(name);
            if is_gateway || nis.iter().any(|ni| ni.interface.nid().net() == name.nid.net()) {
                continue;
            }
            for route in routes.leading_to(name.nid.net()) {
                for (index, gateway) in route.gateway.ids().enumerate() {
                    let gateway = self.with_ways(gateway, Arc::clone);
                    survey.add_routed(name.nid, &Via { route: route.clone(), gateway }, index > 0);
                }
            }
        }
        let primary = names[0];
        if let Some(record) = &record {
            record.mark_used();
            self.verify_claim(record, target);
            // The first use of any other name comes here too.
            names.retain(|name| !record.is_hearsay(name.nid));
        }
        let stranger = record.is_none_or(|record| record.awaits_push());
        (Arc::new(survey.finish(primary, stranger)), names)
    }
}
