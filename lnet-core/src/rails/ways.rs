//! Every way to one peer, ranked by what seldom changes.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst},
};

use super::{
    Policy,
    policy::{Link, Subject, prefers, priority},
};
use crate::{
    Nid, ProcessId,
    node::{NiState, Path},
    routing::RouteState,
};

pub(crate) struct Ways {
    /// The peer, by its primary NID.
    pub(crate) peer: ProcessId,
    pub(crate) list: Vec<Way>,
    /// Nothing is on record about the peer's other NIDs.
    pub(crate) stranger: bool,
    /// The NIs differ in their distance to some memory.
    pub(super) numa_matters: bool,
    pub(super) turn: AtomicUsize,
    flags: AtomicU8,
}

pub(crate) struct Way {
    pub(crate) path: Arc<Path>,
    /// The peer's NID, which for a routed way is not the path's.
    pub(crate) nid: Nid,
    pub(crate) via: Option<Via>,
    /// Another NI suits the next hop's address better, so this one may not reach it at all.
    pub(crate) spare: bool,
    pub(super) rank: Rank,
    /// The rank as one number, lowest first.
    pub(crate) order: u32,
    /// The same without regard to the network.
    pub(super) order_within_net: u32,
}

#[derive(Clone)]
pub(crate) struct Via {
    pub(crate) route: Arc<RouteState>,
    pub(crate) gateway: Arc<Ways>,
}

/// Lower is better, and each field only breaks the ties of those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) routed: bool,
    /// The gateway has yet to say under which PID it runs, and this is the less usual one.
    pub(super) second_pid: bool,
    pub(super) gateway_unnamed: bool,
    pub(super) route_priority: u32,
    pub(super) hops: u8,
    pub(super) net: NetRank,
    pub(super) local_priority: u32,
    pub(super) peer_priority: u32,
    pub(super) unpaired: bool,
    /// The NI's place in the node's list, where the peer is to see only one source NID.
    pub(super) source: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NetRank {
    pub(super) peer_priority: u32,
    pub(super) local_priority: u32,
    pub(super) no_rdma: bool,
}

/// Collects the ways to one peer.
pub(super) struct Survey<'a> {
    pub(super) nis: &'a [Arc<NiState>],
    pub(super) policies: &'a [Policy],
    /// The peer takes messages from all of our NIDs for those of one node.
    pub(super) multi_rail: bool,
    pub(super) list: Vec<Way>,
}

impl Survey<'_> {
    pub(super) fn add_direct(&mut self, peer: ProcessId) {
        let on_net = || self.nis.iter().filter(|ni| ni.interface.nid().net() == peer.nid.net());
        let misfit = |ni: &Arc<NiState>| {
            let other_family = ni.interface.nid().ip().is_ipv4() != peer.nid.ip().is_ipv4();
            (!ni.interface.shares_subnet(peer.nid), other_family)
        };
        let best = on_net().map(misfit).min();
        for ni in on_net() {
            if let Some(path) = ni.path(peer) {
                self.add(path, peer.nid, None, Some(misfit(ni)) != best);
            }
        }
    }

    /// A gateway is used only on the network that its route names.
    pub(super) fn add_routed(&mut self, nid: Nid, via: &Via, second_pid: bool) {
        let route = &via.route.route;
        let named = prefers(self.policies, Link::Gateway, nid, route.gateway());
        for hop in via.gateway.list.iter().filter(|hop| hop.nid.net() == route.gateway().net()) {
            let rank = self.add(hop.path.clone(), nid, Some(via.clone()), hop.spare);
            (rank.routed, rank.second_pid, rank.gateway_unnamed) = (true, second_pid, !named);
            (rank.route_priority, rank.hops) = (route.rank(), route.hop_count().unwrap_or(1));
        }
    }

    pub(super) fn finish(mut self, peer: ProcessId, stranger: bool) -> Ways {
        let paired = |way: &Way| prefers(self.policies, Link::Pair, way.local(), way.nid);
        let choosy: Vec<_> = self.list.iter().filter(|way| paired(way)).map(Way::local).collect();
        for way in &mut self.list {
            way.rank.unpaired = choosy.contains(&way.local()) && !paired(way);
        }
        let orders = places(&self.list, |rank| rank);
        let within = places(&self.list, |rank| Rank { net: NetRank::default(), ..rank });
        for (index, way) in self.list.iter_mut().enumerate() {
            (way.order, way.order_within_net) = (orders[index], within[index]);
        }
        let differ = |pair: &[Way]| pair[0].path.ni.numa() != pair[1].path.ni.numa();
        Ways {
            peer,
            numa_matters: self.list.windows(2).any(differ),
            list: self.list,
            stranger,
            turn: AtomicUsize::new(0),
            flags: AtomicU8::new(0),
        }
    }

    fn add(&mut self, path: Arc<Path>, nid: Nid, via: Option<Via>, spare: bool) -> &mut Rank {
        let local = path.ni.interface.nid();
        let place = self.nis.iter().position(|ni| Arc::ptr_eq(ni, &path.ni));
        let rank = Rank {
            net: NetRank {
                peer_priority: priority(self.policies, Subject::PeerNet, nid),
                local_priority: priority(self.policies, Subject::LocalNet, local),
                no_rdma: !path.ni.is_rdma(),
            },
            local_priority: priority(self.policies, Subject::LocalNid, local),
            peer_priority: priority(self.policies, Subject::PeerNid, nid),
            source: place.filter(|_| !self.multi_rail).unwrap_or(0),
            ..Rank::default()
        };
        &mut self
            .list
            .push_mut(Way { path, nid, via, spare, rank, order: 0, order_within_net: 0 })
            .rank
    }
}

/// How many distinct ranks are better than each way's.
fn places(list: &[Way], view: impl Fn(Rank) -> Rank) -> Vec<u32> {
    let mut ranks: Vec<_> = list.iter().map(|way| view(way.rank)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    list.iter().map(|way| ranks.partition_point(|&rank| rank < view(way.rank)) as u32).collect()
}

impl Way {
    pub(crate) fn local(&self) -> Nid {
        self.path.ni.interface.nid()
    }
}

/// Flags, each set by senders and cleared by a background task.
impl Ways {
    /// Looked up since the table was last tidied.
    pub(super) const FRESH: u8 = 1;
    /// Used since the monitor last looked.
    pub(crate) const USED: u8 = 2;
    /// On the monitor's list.
    pub(crate) const WATCHED: u8 = 4;
    /// Used by this node's own traffic, which is worth a discovery.
    pub(crate) const CURIOUS: u8 = 8;

    /// Returns whether any of them was clear. It writes nothing otherwise, so that the senders to
    /// one peer do not fight for the cache line.
    pub(crate) fn raise(&self, flags: u8) -> bool {
        self.flags.load(Relaxed) & flags != flags
            && self.flags.fetch_or(flags, SeqCst) & flags != flags
    }

    /// Returns whether any of them was set.
    pub(crate) fn lower(&self, flags: u8) -> bool {
        self.flags.fetch_and(!flags, SeqCst) & flags != 0
    }

    pub(crate) fn has(&self, flags: u8) -> bool {
        self.flags.load(SeqCst) & flags != 0
    }
}
