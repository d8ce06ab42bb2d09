//! Every rail to one peer, ranked by what seldom changes.

use std::sync::{Arc, atomic::AtomicUsize};

use super::{
    PathView, Policy, Usage,
    policy::{Pairing, Subject, prefers, priority},
};
use crate::{Nid, ProcessId, routing::RouteState};

pub(crate) struct Destination<P> {
    /// The peer, by its primary NID.
    pub(crate) peer: ProcessId,
    pub(crate) candidates: Vec<Candidate<P>>,
    /// Nothing is on record about the peer's other NIDs.
    pub(crate) is_undiscovered: bool,
    pub(crate) usage: Usage,
    /// The NIs differ in their distance to some memory.
    pub(super) numa_matters: bool,
    /// Whose turn it is among equal rails, for small messages and for data.
    pub(super) turns: [AtomicUsize; 2],
}

/// A rail that a message could take.
pub(crate) struct Candidate<P> {
    pub(crate) path: Arc<P>,
    /// It stands in for the path while it is connected.
    pub(crate) shortcut: Option<Arc<P>>,
    pub(crate) local: Nid,
    /// The peer's NID, which on a route is not the path's.
    pub(crate) nid: Nid,
    pub(crate) via: Option<ViaGateway<P>>,
    /// Another NI suits the next hop's address better, so this one may not reach it at all.
    pub(crate) spare: bool,
    pub(super) rank: Rank,
    /// The rank as one number, lowest first.
    pub(super) order: u32,
    /// The same without regard to the network.
    pub(super) order_within_net: u32,
}

pub(crate) struct ViaGateway<P> {
    pub(crate) route: Arc<RouteState>,
    pub(crate) gateway: Arc<Destination<P>>,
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

/// Collects the candidates for one peer.
pub(crate) struct Ranking<'a, P> {
    /// This node's NIDs, in their order.
    own: &'a [Nid],
    policies: &'a [Policy],
    /// The peer takes messages from all of our NIDs for those of one node.
    multi_rail: bool,
    list: Vec<Candidate<P>>,
}

impl<'a, P: PathView> Ranking<'a, P> {
    pub(crate) fn new(own: &'a [Nid], policies: &'a [Policy], multi_rail: bool) -> Self {
        Self { own, policies, multi_rail, list: Vec::new() }
    }

    /// `paths` lead to `nid` from each NI on its network.
    pub(crate) fn add_direct(&mut self, nid: Nid, paths: Vec<Arc<P>>) {
        let misfit = |path: &Arc<P>| {
            let other_family = path.interface().nid().ip().is_ipv4() != nid.ip().is_ipv4();
            (!path.interface().shares_subnet(nid), other_family)
        };
        let best = paths.iter().map(misfit).min();
        for path in paths {
            let spare = Some(misfit(&path)) != best;
            self.add(path, nid, None, spare);
        }
    }

    /// A gateway is used only on the network that its route names.
    pub(crate) fn add_routed(&mut self, nid: Nid, via: &ViaGateway<P>, second_pid: bool) {
        let route = &via.route.route;
        let named = prefers(self.policies, Pairing::Gateway, nid, route.gateway());
        for hop in
            via.gateway.candidates.iter().filter(|hop| hop.nid.net() == route.gateway().net())
        {
            let via = ViaGateway { route: via.route.clone(), gateway: via.gateway.clone() };
            let rank = self.add(hop.path.clone(), nid, Some(via), hop.spare);
            (rank.routed, rank.second_pid, rank.gateway_unnamed) = (true, second_pid, !named);
            (rank.route_priority, rank.hops) = (route.rank(), route.hop_count().unwrap_or(1));
        }
    }

    pub(crate) fn finish(self, peer: ProcessId, is_undiscovered: bool) -> Destination<P> {
        let Self { policies, mut list, .. } = self;
        let paired = |rail: &Candidate<P>| prefers(policies, Pairing::Peer, rail.local, rail.nid);
        let choosy: Vec<_> =
            list.iter().filter(|rail| paired(rail)).map(|rail| rail.local).collect();
        for rail in &mut list {
            rail.rank.unpaired = choosy.contains(&rail.local) && !paired(rail);
        }
        let orders = places(&list, |rank| rank);
        let within = places(&list, |rank| Rank { net: NetRank::default(), ..rank });
        for (index, rail) in list.iter_mut().enumerate() {
            (rail.order, rail.order_within_net) = (orders[index], within[index]);
        }
        let differ =
            |pair: &[Candidate<P>]| pair[0].path.numa_distances() != pair[1].path.numa_distances();
        Destination {
            peer,
            numa_matters: list.windows(2).any(differ),
            candidates: list,
            is_undiscovered,
            turns: [0; 2].map(AtomicUsize::new),
            usage: Usage::default(),
        }
    }

    fn add(
        &mut self,
        path: Arc<P>,
        nid: Nid,
        via: Option<ViaGateway<P>>,
        spare: bool,
    ) -> &mut Rank {
        let local = path.interface().nid();
        let place = self.own.iter().position(|&own| own == local);
        let rank = Rank {
            net: NetRank {
                peer_priority: priority(self.policies, Subject::PeerNet, nid),
                local_priority: priority(self.policies, Subject::LocalNet, local),
                no_rdma: !path.is_rdma(),
            },
            local_priority: priority(self.policies, Subject::LocalNid, local),
            peer_priority: priority(self.policies, Subject::PeerNid, nid),
            source: place.filter(|_| !self.multi_rail).unwrap_or(0),
            ..Rank::default()
        };
        let shortcut = via.is_none().then(|| path.shortcut()).flatten();
        let candidate = Candidate {
            path,
            shortcut,
            local,
            nid,
            via,
            spare,
            rank,
            order: 0,
            order_within_net: 0,
        };
        &mut self.list.push_mut(candidate).rank
    }
}

/// How many distinct ranks are better than each candidate's.
fn places<P>(list: &[Candidate<P>], view: impl Fn(Rank) -> Rank) -> Vec<u32> {
    let mut ranks: Vec<_> = list.iter().map(|rail| view(rail.rank)).collect();
    ranks.sort_unstable();
    ranks.dedup();
    list.iter().map(|rail| ranks.partition_point(|&rank| rank < view(rail.rank)) as u32).collect()
}
