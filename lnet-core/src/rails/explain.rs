//! Why a message would take one way and not another.

use std::sync::Arc;

use super::{Purpose, Rails, Way, Wish, policy::UNSET, select::Merit, ways::Rank};
use crate::{
    Error, Nid, Node, ProcessId,
    health::{FULL_HEALTH, Standing},
    routing::Condition,
};

/// One way to a peer, from [`Node::explain`].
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

impl Node {
    /// Every way that a message to `target` could take, the best first. It sends nothing, so it
    /// knows a peer's other NIDs only once they are [discovered](Self::discover).
    pub fn explain(&self, target: ProcessId, rails: Rails) -> Result<Vec<Choice>, Error> {
        if self.is_self(target) {
            let (local, peer, reason) = (Nid::LOOPBACK, target.nid, "it is this process".into());
            let health = FULL_HEALTH;
            let (gateway, chosen, is_missed) = (None, true, false);
            return Ok(vec![Choice { local, peer, gateway, health, chosen, is_missed, reason }]);
        }
        let ways = self.with_ways(target, Arc::clone);
        let wish = self.widen(&ways, &Wish::new(target, rails, Purpose::Ping));
        // A gateway whose PID is not known yet is one way, not two.
        let listed = ways.list.iter().filter(|way| !way.rank.second_pid);
        let mut merits: Vec<_> = listed.map(|way| (way, wish.merit(way, 0))).collect();
        merits.sort_by_key(|&(way, merit)| (!wish.allows(way), merit));
        let first = merits.first().filter(|(way, _)| wish.allows(way));
        let &(winner, best) = first.ok_or_else(|| self.no_way(&wish))?;
        let equals = merits.iter().filter(|&&(way, merit)| wish.allows(way) && merit == best);
        let equals = equals.count();

        let describe = |&(way, merit): &(&Way, Merit)| {
            let chosen = wish.allows(way) && merit == best && best.condition != Condition::Down;
            let reason = if !wish.allows(way) {
                format!("only {} was asked for", scope(&wish))
            } else if chosen {
                victory(way, merit, merits.len(), equals)
            } else {
                defeat(way, merit, winner, best)
            };
            Choice {
                local: way.local(),
                peer: way.nid,
                gateway: way.via.as_ref().map(|_| way.path.peer.nid),
                health: way.path.vitals.score(),
                chosen,
                is_missed: wish.allows(way) && !chosen && !way.spare && merit.order <= best.order,
                reason,
            }
        };
        Ok(merits.iter().map(describe).collect())
    }
}

fn scope(wish: &Wish<'_>) -> String {
    match wish.rails {
        Rails::Network => format!("network {}", wish.target.nid.net()),
        _ => wish.target.nid.to_string(),
    }
}

fn victory(way: &Way, merit: Merit, ways: usize, equals: usize) -> String {
    let place = match (ways, equals) {
        (1, _) => "the only way".into(),
        (_, 1) => "the best way".into(),
        _ => format!("one of {equals} equal ways, which share the load"),
    };
    match trouble(way, merit) {
        Some(trouble) => format!("{place}, although {trouble}"),
        None => place,
    }
}

fn defeat(way: &Way, merit: Merit, winner: &Way, best: Merit) -> String {
    let trouble = trouble(way, merit);
    if merit.condition == best.condition && merit.spare && !best.spare {
        let (interface, hop) = (way.path.ni.interface.name(), way.path.peer.nid);
        return format!("another interface than {interface} is in the subnet of {hop}");
    }
    match trouble {
        Some(trouble) => trouble,
        None if merit.order > best.order => outranked(way.rank, winner.rank, winner),
        None => "it is untried, and will be probed once there is traffic".into(),
    }
}

fn trouble(way: &Way, merit: Merit) -> Option<String> {
    let (path, vitals) = (&way.path, &way.path.vitals);
    if let Some(error) = path.ni.fault().or_else(|| way.via.as_ref()?.route.failure()) {
        return Some(error.cause().into());
    }
    if path.is_blocked() {
        return Some(format!("{} listens nowhere, and has not connected here", path.peer));
    }
    if merit.standing == Standing::SUSPECT {
        return Some(format!("{} is slow to answer a probe", path.peer));
    }
    let failure = vitals.last_failure().filter(|_| merit.standing.has_failed())?;
    Some(format!("its health is {}: {}", vitals.score(), failure.cause()))
}

fn outranked(own: Rank, best: Rank, winner: &Way) -> String {
    let worse = |what: &str, own: u32, best: u32| {
        let own = if own == UNSET { "none".into() } else { own.to_string() };
        format!("the priority of {what} is {own}, against {best}")
    };
    if own.routed != best.routed {
        "it needs a gateway".into()
    } else if own.gateway_unnamed != best.gateway_unnamed {
        "a policy prefers another gateway".into()
    } else if own.route_priority != best.route_priority {
        worse("its route", own.route_priority, best.route_priority)
    } else if own.hops != best.hops {
        format!("it has {} hops, against {}", own.hops, best.hops)
    } else if own.net.peer_priority != best.net.peer_priority {
        worse("the peer's network", own.net.peer_priority, best.net.peer_priority)
    } else if own.net.local_priority != best.net.local_priority {
        worse("the local network", own.net.local_priority, best.net.local_priority)
    } else if own.net.no_rdma != best.net.no_rdma {
        format!("it is the fallback for {}, which has RDMA", winner.local().net())
    } else if own.local_priority != best.local_priority {
        worse("the local NI", own.local_priority, best.local_priority)
    } else if own.peer_priority != best.peer_priority {
        worse("the peer's NID", own.peer_priority, best.peer_priority)
    } else if own.unpaired != best.unpaired {
        "a policy pairs the local NI with another NID".into()
    } else {
        format!("the peer is not known to be multi-rail, so it sees only {}", winner.local())
    }
}
