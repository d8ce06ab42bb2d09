//! Picking a way for one message. It takes no lock that other peers share, and allocates nothing.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Lane, Rails, Way, Ways};
use crate::{
    Error, ErrorKind, Nid, Node, ProcessId, driver::Region, health::Standing, routing::Condition,
};

/// What a message needs of its way.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub(crate) target: ProcessId,
    pub(crate) source: Option<Nid>,
    pub(crate) rails: Rails,
    pub(crate) purpose: Purpose,
    pub(crate) bytes: usize,
    /// Where the payload lies.
    pub(crate) memory: Option<&'a Region>,
    pub(crate) avoid: Option<&'a dyn Fn(&Way) -> bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The caller's. Its peer is discovered, and its path watched.
    Traffic,
    /// The node's own business, or a message that it forwards. Its path is watched.
    Service,
    /// It leaves nothing behind.
    Ping,
}

/// How good a way is now. Lower is better, and each field only breaks ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merit {
    pub(super) condition: Condition,
    pub(super) spare: bool,
    pub(super) standing: Standing,
    pub(super) order: u32,
    pub(super) distance: u32,
}

impl Wish<'_> {
    pub(crate) fn new(target: ProcessId, rails: Rails, purpose: Purpose) -> Self {
        Self { target, source: None, rails, purpose, bytes: 0, memory: None, avoid: None }
    }

    #[inline]
    pub(super) fn allows(&self, way: &Way) -> bool {
        let named = self.target.nid;
        let in_scope = match (self.source, self.rails) {
            (Some(source), _) => way.nid == named && way.local() == source,
            (None, Rails::Named) => way.nid == named,
            (None, Rails::Network) => way.nid.net() == named.net(),
            (None, Rails::Best | Rails::All) => true,
        };
        in_scope && !self.avoid.is_some_and(|avoid| avoid(way))
    }

    pub(super) fn merit(&self, way: &Way, distance: u32) -> Merit {
        let of_route = way.via.as_ref().map_or(Condition::Up, |via| via.route.condition());
        let of_path = if way.path.is_blocked() { Condition::Doubtful } else { Condition::Up };
        Merit {
            condition: of_route.max(of_path),
            spare: way.spare,
            standing: way.path.vitals.standing(),
            order: if self.rails == Rails::All { way.order_within_net } else { way.order },
            distance,
        }
    }
}

impl Node {
    pub(crate) fn pick(&self, wish: &Wish<'_>) -> Result<Lane, Error> {
        let Wish { target, bytes, .. } = *wish;
        if self.is_self(target) {
            let own = ProcessId::new(target.nid, self.pid());
            let path = self.loopback().path(own).ok_or_else(Error::shut_down)?;
            return Ok(Lane::new(path, target, None, bytes));
        }
        self.with_ways(target, |ways| {
            let widened;
            let (wish, way) = match &ways.list[..] {
                [only] if wish.allows(only) => (wish, only),
                _ => {
                    widened = self.widen(ways, wish);
                    (&widened, self.best(ways, &widened).ok_or_else(|| self.no_way(&widened))?)
                }
            };
            let route = way.via.as_ref().map(|via| via.route.clone());
            if let Some(route) = &route {
                route.gateway.mark_used();
                if wish.merit(way, 0).condition == Condition::Down {
                    return Err(route.refusal(target.nid));
                }
            }
            let lane =
                Lane::new(way.path.clone(), ProcessId::new(way.nid, target.pid), route, bytes);
            if wish.purpose != Purpose::Ping {
                self.note_use(ways, way, wish);
            }
            Ok(lane)
        })
    }

    /// Another lane for a message that has failed on `failed`, if there is one worth the try.
    pub(crate) fn pick_again(&self, wish: Wish<'_>, failed: &Lane, resends: u32) -> Option<Lane> {
        if resends >= self.core().health_options().retry_count || self.core().is_closing() {
            return None;
        }
        let avoid = |way: &Way| {
            Arc::ptr_eq(&way.path, &failed.path)
                || way.path.is_blocked()
                || (way.spare && !failed.path.is_blocked())
                || (resends > 0 && way.path.vitals.standing().has_failed())
                || wish.avoid.is_some_and(|avoid| avoid(way))
        };
        let lane = self.pick(&Wish { avoid: Some(&avoid), ..wish }).ok()?;
        lane.path.ni.counters.local().count_resend();
        Some(lane)
    }

    /// A gateway is not asked to forward to itself, so its far NIDs stand for its near ones.
    pub(super) fn widen<'a>(&self, ways: &Ways, wish: &Wish<'a>) -> Wish<'a> {
        let narrow = wish.source.is_none() && matches!(wish.rails, Rails::Named | Rails::Network);
        let far = narrow
            && !ways.list.iter().any(|way| way.nid == wish.target.nid)
            && ways.list.iter().any(|way| self.route_table().is_gateway(way.nid));
        Wish { rails: if far { Rails::Best } else { wish.rails }, ..*wish }
    }

    /// Among equals the least loaded wins, and they take turns.
    fn best<'a>(&self, ways: &'a Ways, wish: &Wish<'_>) -> Option<&'a Way> {
        let turn = match ways.list.len() {
            0 | 1 => 0,
            count => ways.turn.load(Relaxed) % count,
        };
        let memory = wish.memory.filter(|_| ways.numa_matters).and_then(Region::numa_node);
        let distance = |way: &Way| {
            let distance = memory.and_then(|node| way.path.ni.numa().get(node).copied());
            distance.map_or(0, |distance| distance.max(self.way_table().numa_range()))
        };
        let in_turn =
            (turn..ways.list.len()).chain(0..turn).map(|index| (index, &ways.list[index]));
        let (index, way, _) = in_turn
            .filter(|(_, way)| wish.allows(way))
            .map(|(index, way)| (index, way, wish.merit(way, distance(way))))
            .min_by_key(|(_, way, merit)| (*merit, way.path.vitals.load()))?;
        if ways.list.len() > 1 && wish.source.is_none_or(|_| way.via.is_some()) {
            ways.turn.store(index + 1, Relaxed);
        }
        Some(way)
    }

    /// Has the monitor watch the chosen way, and probe those that would serve as well if they
    /// were known to work.
    fn note_use(&self, ways: &Arc<Ways>, chosen: &Way, wish: &Wish<'_>) {
        self.watch(ways, wish.purpose == Purpose::Traffic);
        let is_rival = |way: &Way| {
            let (merit, best) = (wish.merit(way, 0), wish.merit(chosen, 0));
            !way.spare && (merit.order <= best.order || best.standing.has_failed())
        };
        for way in &ways.list {
            if std::ptr::eq(way, chosen) || (wish.allows(way) && is_rival(way)) {
                way.path.vitals.mark_wanted();
                if let Some(via) = &way.via {
                    self.watch(&via.gateway, true);
                }
            }
        }
    }

    pub(super) fn no_way(&self, wish: &Wish<'_>) -> Error {
        let (nid, net, own) = (wish.target.nid, wish.target.nid.net(), self.nids());
        let routes = self.route_table().leading_to(net);
        let reachable = !routes.is_empty() || own.iter().any(|own| own.net() == net);
        if let Some(source) = wish.source.filter(|source| reachable || !own.contains(source)) {
            let cause = if routes.is_empty() {
                format!("{source} is not one of this node's NIDs on {net}")
            } else {
                format!("no route to {net} starts at {source}")
            };
            return Error::new(ErrorKind::InvalidInput, cause);
        }
        if let Some(route) = routes.first() {
            let gateway = route.route.gateway();
            let cause =
                format!("{nid} lies behind {gateway}, and this node is not on that network");
            return Error::new(ErrorKind::NoRoute, cause)
                .with_fix(format!("add {}(INTERFACE) to networks=", gateway.net()));
        }
        let own: Vec<_> = own.iter().map(Nid::to_string).collect();
        let own = if own.is_empty() { "only 0@lo".into() } else { own.join(", ") };
        Error::new(
            ErrorKind::NoRoute,
            format!("{nid} is on network {net}, and this node has {own}"),
        )
        .with_fix(format!(
            "add {net}(INTERFACE) to networks=, add a route to {net}, or name a NID on a shared \
                 network"
        ))
    }
}
