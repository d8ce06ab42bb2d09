//! Picking a rail for one message. It takes no lock, and allocates nothing.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{Candidate, Destination, Needs, PathView, Pick, Purpose, Rails};
use crate::{
    Error, ErrorKind, Nid, ProcessId,
    buffer::Region,
    routing::{Condition, RouteTable},
};

/// Memory of up to this size is taken to hold a request or an answer, and not data.
const SMALL_MEMORY: usize = 16 << 10;

/// Picks rails. Its required methods say what that needs to know of a node.
pub(crate) trait Selector<P: PathView> {
    fn own_nids(&self) -> Vec<Nid>;

    fn route_table(&self) -> Arc<RouteTable>;

    /// NUMA distances up to this count as equal.
    fn numa_range(&self) -> u32;

    /// Puts a destination that has come into use on the monitor's list.
    fn start_watching(&self, destination: Arc<Destination<P>>);

    #[inline(always)]
    fn pick_among(
        &self,
        destination: &Arc<Destination<P>>,
        needs: &Needs<'_, P>,
    ) -> Result<Pick<P>, Error> {
        let chosen = match &destination.candidates[..] {
            [only] if only.via.is_none() && needs.allows(only) => {
                if needs.purpose != Purpose::Ping {
                    self.mark_used(destination, needs.purpose == Purpose::Traffic);
                    only.path.gauges().mark_wanted();
                }
                only
            }
            _ => choose(self, destination, needs)?,
        };
        Ok(Pick {
            path: needs.shortcut(chosen).unwrap_or(&chosen.path).clone(),
            source: chosen.local,
            destination: ProcessId::new(chosen.nid, needs.target.pid),
            route: chosen.via.as_ref().map(|via| via.route.clone()),
        })
    }

    #[inline]
    fn mark_used(&self, destination: &Arc<Destination<P>>, wants_discovery: bool) {
        if destination.usage.mark_used(wants_discovery) {
            self.start_watching(destination.clone());
        }
    }
}

#[inline(never)]
fn choose<'a, P: PathView>(
    node: &(impl Selector<P> + ?Sized),
    destination: &'a Arc<Destination<P>>,
    needs: &Needs<'_, P>,
) -> Result<&'a Candidate<P>, Error> {
    let needs = &widen(node, destination, needs);
    let chosen = best(destination, needs, node.numa_range()).ok_or_else(|| no_rail(node, needs))?;
    let score = needs.score(chosen, 0);
    if let Some(via) = &chosen.via {
        via.route.gateway.mark_used();
        if score.condition == Condition::Down {
            return Err(via.route.refusal(needs.target.nid));
        }
    }
    if needs.purpose == Purpose::Ping {
        return Ok(chosen);
    }
    // The monitor also probes those that would serve as well if they were known to work.
    node.mark_used(destination, needs.purpose == Purpose::Traffic);
    let is_rival = |rail: &Candidate<P>| {
        !rail.spare && (needs.score(rail, 0).order <= score.order || score.standing.has_failed())
    };
    for rail in &destination.candidates {
        if std::ptr::eq(rail, chosen) || (needs.allows(rail) && is_rival(rail)) {
            rail.path.gauges().mark_wanted();
            if let Some(via) = &rail.via {
                node.mark_used(&via.gateway, true);
            }
        }
    }
    Ok(chosen)
}

/// A gateway is not asked to forward to itself, so its far NIDs stand for its near ones.
pub(super) fn widen<'a, P: PathView>(
    node: &(impl Selector<P> + ?Sized),
    destination: &Destination<P>,
    needs: &Needs<'a, P>,
) -> Needs<'a, P> {
    let narrow = needs.source.is_none() && matches!(needs.rails, Rails::Named | Rails::Network);
    let nids = || destination.candidates.iter().map(|rail| rail.nid);
    let far = narrow
        && !nids().any(|nid| nid == needs.target.nid)
        && nids().any(|nid| node.route_table().is_gateway(nid));
    Needs { rails: if far { Rails::BestNetwork } else { needs.rails }, ..*needs }
}

/// Among equals the least loaded wins, and they take turns.
fn best<'a, P: PathView>(
    destination: &'a Destination<P>,
    needs: &Needs<'_, P>,
    numa_range: u32,
) -> Option<&'a Candidate<P>> {
    let Destination { candidates, turns, numa_matters, .. } = destination;
    // With one turn for both, data that alternates with small answers would keep to one of two rails.
    let turn = &turns[usize::from(needs.memory.is_some_and(|memory| memory.len() > SMALL_MEMORY))];
    let first = turn.load(Relaxed).checked_rem(candidates.len())?;
    let memory = needs.memory.filter(|_| *numa_matters).and_then(Region::numa_node);
    let distance = |rail: &Candidate<P>| {
        let distance = memory.and_then(|node| rail.path.numa_distances().get(node).copied());
        distance.map_or(0, |distance| distance.max(numa_range))
    };
    let in_turn =
        (first..candidates.len()).chain(0..first).map(|index| (index, &candidates[index]));
    let (index, rail) = in_turn
        .filter(|(_, rail)| needs.allows(rail))
        .min_by_key(|(_, rail)| (needs.score(rail, distance(rail)), rail.path.gauges().load()))?;
    if candidates.len() > 1 && needs.source.is_none_or(|_| rail.via.is_some()) {
        turn.store(index + 1, Relaxed);
    }
    Some(rail)
}

pub(super) fn no_rail<P: PathView>(
    node: &(impl Selector<P> + ?Sized),
    needs: &Needs<'_, P>,
) -> Error {
    let (nid, net, own) = (needs.target.nid, needs.target.nid.net(), node.own_nids());
    let routes = node.route_table().leading_to(net);
    let reachable = !routes.is_empty() || own.iter().any(|own| own.net() == net);
    if let Some(source) = needs.source.filter(|source| reachable || !own.contains(source)) {
        let cause = if routes.is_empty() {
            format!("{source} is not one of this node's NIDs on {net}")
        } else {
            format!("no route to {net} starts at {source}")
        };
        return Error::new(ErrorKind::InvalidInput, cause);
    }
    if let Some(route) = routes.first() {
        let gateway = route.route.gateway();
        let cause = format!("{nid} lies behind {gateway}, and this node is not on that network");
        return Error::new(ErrorKind::NoRoute, cause)
            .with_fix(format!("add {}(INTERFACE) to networks=", gateway.net()));
    }
    let own: Vec<_> = own.iter().map(Nid::to_string).collect();
    let own = if own.is_empty() { "only 0@lo".into() } else { own.join(", ") };
    Error::new(ErrorKind::NoRoute, format!("{nid} is on network {net}, and this node has {own}"))
        .with_fix(format!(
            "add {net}(INTERFACE) to networks=, add a route to {net}, or name a NID on a shared \
                 network"
        ))
}
