//! Why a message would take one way and not another.

use super::{
    Candidate, Destination, Needs, PathView, Purpose, Rails, Selector,
    destination::Rank,
    needs::Score,
    policy::UNSET,
    select::{no_rail, widen},
};
use crate::{
    Error, Nid, ProcessId,
    health::{FULL_HEALTH, HealthRank},
    routing::Condition,
};

/// One way to a peer, from [`Node::explain`](crate::Node::explain).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Choice {
    /// This node's NID.
    pub local: Nid,
    /// The peer's.
    pub peer: Nid,
    /// The first gateway, if the way is routed.
    pub gateway: Option<Nid>,
    /// The health of the path to the next hop, from 0 to 1000.
    pub health: u16,
    /// Whether it takes traffic now. Several may share it.
    pub chosen: bool,
    /// Whether it would take traffic if it worked: it has failed, or has never answered.
    pub is_missed: bool,
    /// Why it does or does not.
    pub reason: String,
}

impl Choice {
    pub(crate) fn own(peer: Nid) -> Self {
        let (local, health, reason) = (Nid::LOOPBACK, FULL_HEALTH, "it is this process".into());
        Self { local, peer, gateway: None, health, chosen: true, is_missed: false, reason }
    }
}

/// Every candidate, the best first.
pub(crate) fn explain<P: PathView>(
    node: &impl Selector<P>,
    destination: &Destination<P>,
    target: ProcessId,
    rails: Rails,
) -> Result<Vec<Choice>, Error> {
    let needs = widen(node, destination, &Needs::new(target, rails, Purpose::Ping));
    // A gateway whose PID is not known yet is one way, not two.
    let listed = destination.candidates.iter().filter(|rail| !rail.rank.second_pid);
    let mut scores: Vec<_> = listed.map(|rail| (rail, needs.score(rail, 0))).collect();
    scores.sort_by_key(|&(rail, score)| (!needs.allows(rail), score));
    let first = scores.first().filter(|(rail, _)| needs.allows(rail));
    let &(winner, best) = first.ok_or_else(|| no_rail(node, &needs))?;
    let equals = scores.iter().filter(|&&(rail, score)| needs.allows(rail) && score == best);
    let equals = equals.count();

    let describe = |&(rail, score): &(&Candidate<P>, Score)| {
        let chosen = needs.allows(rail) && score == best && best.condition != Condition::Down;
        let reason = if !needs.allows(rail) {
            format!("only {} was asked for", scope(&needs))
        } else if chosen
            && rails == Rails::Best
            && rail.shortcut.as_ref().is_some_and(|path| path.gauges().is_connected())
        {
            "the peer is on this host, and a shortcut stands in for the network".into()
        } else if chosen {
            victory(rail, score, scores.len(), equals)
        } else {
            defeat(rail, score, winner, best)
        };
        Choice {
            local: rail.local,
            peer: rail.nid,
            gateway: rail.via.as_ref().map(|_| rail.path.peer().nid),
            health: rail.path.with_health(|record| record.health.score()),
            chosen,
            is_missed: needs.allows(rail) && !chosen && !rail.spare && score.order <= best.order,
            reason,
        }
    };
    Ok(scores.iter().map(describe).collect())
}

fn scope<P>(needs: &Needs<'_, P>) -> String {
    match needs.rails {
        Rails::Network => format!("network {}", needs.target.nid.net()),
        _ => needs.target.nid.to_string(),
    }
}

fn victory<P: PathView>(rail: &Candidate<P>, score: Score, ways: usize, equals: usize) -> String {
    let place = match (ways, equals) {
        (1, _) => "the only way".into(),
        (_, 1) => "the best way".into(),
        _ => format!("one of {equals} equal ways, which share the load"),
    };
    match trouble(rail, score) {
        Some(trouble) => format!("{place}, although {trouble}"),
        None => place,
    }
}

fn defeat<P: PathView>(
    rail: &Candidate<P>,
    score: Score,
    winner: &Candidate<P>,
    best: Score,
) -> String {
    let trouble = trouble(rail, score);
    if score.condition == best.condition && score.spare && !best.spare {
        let (interface, hop) = (rail.path.interface().name(), rail.path.peer().nid);
        return format!("another interface than {interface} is in the subnet of {hop}");
    }
    match trouble {
        Some(trouble) => trouble,
        None if score.order > best.order => outranked(rail.rank, winner.rank, winner),
        None => "it is untried, and will be probed once there is traffic".into(),
    }
}

fn trouble<P: PathView>(rail: &Candidate<P>, score: Score) -> Option<String> {
    let path = &rail.path;
    if let Some(error) = path.fault().or_else(|| rail.via.as_ref()?.route.failure()) {
        return Some(error.cause().into());
    }
    if path.is_blocked() {
        return Some(format!(
            "{} does not listen for connections, and has opened none to this node",
            path.peer()
        ));
    }
    if score.standing == HealthRank::SUSPECT {
        return Some(format!("{} is slow to answer a probe", path.peer()));
    }
    let (health, failure) =
        path.with_health(|record| (record.health.score(), record.failure.clone()));
    let failure = failure.filter(|_| score.standing.has_failed())?;
    Some(format!("its health is {health}: {}", failure.cause()))
}

fn outranked<P>(own: Rank, best: Rank, winner: &Candidate<P>) -> String {
    let worse = |what: &str, own: u32, best: u32| {
        let own = if own == UNSET { "none".into() } else { own.to_string() };
        format!("the priority of {what} is {own}, against {best}")
    };
    if own.routed != best.routed {
        "it needs a gateway".into()
    } else if own.gateway_unnamed != best.gateway_unnamed {
        "a udsp rule prefers another gateway".into()
    } else if own.route_priority != best.route_priority {
        worse("its route", own.route_priority, best.route_priority)
    } else if own.hops != best.hops {
        format!("it has {} hops, against {}", own.hops, best.hops)
    } else if own.net.peer_priority != best.net.peer_priority {
        worse("the peer's network", own.net.peer_priority, best.net.peer_priority)
    } else if own.net.local_priority != best.net.local_priority {
        worse("the local network", own.net.local_priority, best.net.local_priority)
    } else if own.net.no_rdma != best.net.no_rdma {
        format!("it is the fallback for {}, which has RDMA", winner.local.net())
    } else if own.local_priority != best.local_priority {
        worse("the local NI", own.local_priority, best.local_priority)
    } else if own.peer_priority != best.peer_priority {
        worse("the peer's NID", own.peer_priority, best.peer_priority)
    } else if own.unpaired != best.unpaired {
        "a udsp rule pairs the local NI with another NID".into()
    } else {
        format!("the peer is not known to be multi-rail, so it sees only {}", winner.local)
    }
}
