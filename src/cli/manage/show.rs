//! The `show` verbs. A key of lnetctl's that this node has no value for is left out.

use lnet::{
    Error, ErrorKind, Nid, Node, Pid, Statistics,
    config::{self, LocalNi, Plan, expand_nids},
};
use serde_json::{Value, json};

use super::{
    arguments::RouteFields,
    layout::{Layout, Listing},
};
use crate::{host, setup::wrong_config};

pub(super) fn nets(
    node: &Node,
    plan: &Plan,
    only: Option<&str>,
    verbose: bool,
) -> Result<Listing, Error> {
    let only = only.map(str::parse).transpose()?;
    Ok(Listing::new("net", net_items(node, plan, only, verbose)?, Layout::WIDE))
}

pub(super) fn peers(node: &Node, plan: &Plan, only: Option<&str>) -> Result<Listing, Error> {
    let only = only.map(str::parse).transpose()?;
    Ok(Listing::new("peer", peer_items(node, plan, only)?, Layout::WIDE))
}

pub(super) fn primaries(node: &Node, plan: &Plan) -> Listing {
    let items = known_peers(node, plan).map(|peer| json!({ "nid": peer.nids[0].to_string() }));
    Listing::new("peer list", items.collect(), Layout::WIDE)
}

pub(super) fn routes(plan: &Plan, filter: &RouteFields, verbose: bool) -> Result<Listing, Error> {
    let listing = Listing::new("route", route_items(plan, filter, verbose)?, Layout::WIDE);
    Ok(listing.with_caveat("routes have no effect on traffic"))
}

pub(super) fn routing(plan: &Plan) -> Listing {
    let enabled = plan.forwarding().then(|| json!({ "enable": 1 }));
    Listing::new("routing", enabled.into_iter().collect(), Layout::CLASSIC)
        .with_caveat("forwarding has no effect on traffic")
}

pub(super) fn rules(plan: &Plan, only: Option<usize>) -> Result<Listing, Error> {
    let listing = Listing::new("udsp", rule_items(plan, only)?, Layout::CLASSIC);
    Ok(listing.with_caveat("udsp rules have no effect on traffic"))
}

pub(super) fn statistics(counts: Statistics) -> Listing {
    let counts = json!({
        "errors": counts.errors,
        "send_count": counts.sent_messages,
        "response_timeout_count": counts.timeouts,
        "recv_count": counts.received_messages,
        "route_count": 0,
        "drop_count": counts.dropped_messages,
        "send_length": counts.sent_bytes,
        "recv_length": counts.received_bytes,
        "route_length": 0,
        "drop_length": counts.dropped_bytes,
    });
    Listing::new("statistics", counts, Layout::CLASSIC)
}

pub(super) fn global(node: &Node, plan: &Plan) -> Listing {
    let mut settings: Value = plan.globals().collect();
    settings["discovery"] = u8::from(node.has_discovery()).into();
    settings["transaction_timeout"] = node.timeout().as_secs().into();
    Listing::new("global", settings, Layout::CLASSIC)
}

/// The rule at `only`, or all of them.
pub(super) fn rule_items(plan: &Plan, only: Option<usize>) -> Result<Value, Error> {
    if let Some(index) = only.filter(|&index| index >= plan.rules().len()) {
        return Err(Error::new(ErrorKind::Config, format!("there is no rule at position {index}"))
            .with_fix("`lnet udsp show` lists the rules"));
    }
    let rules =
        plan.rules().enumerate().filter(|&(index, _)| only.is_none_or(|only| only == index));
    let item = |(index, rule): (usize, &config::Rule)| {
        json!({
            "idx": index,
            "src": rule.src(),
            "dst": rule.dst(),
            "rte": rule.rte(),
            "action": { "priority": rule.priority() },
        })
    };
    Ok(rules.map(item).collect())
}

fn net_items(
    node: &Node,
    plan: &Plan,
    only: Option<lnet::Net>,
    verbose: bool,
) -> Result<Value, Error> {
    let (host, running) = (host::links()?, node.interfaces());
    let item = |ni: &LocalNi| {
        let link = host.interfaces().iter().find(|link| link.name() == ni.interface);
        let live = running.iter().find(|live| live.interface.nid() == ni.nid);
        let has_address =
            |link: &config::Interface| link.addresses().iter().any(|&(ip, _)| ip == ni.nid.ip());
        let is_up =
            live.is_some() && link.is_some_and(|link| link.has_carrier() && has_address(link));
        let mut item = json!({
            "nid": ni.nid.to_string(),
            "status": if is_up { "up" } else { "down" },
            "interfaces": { "0": ni.interface },
        });
        if let Some(live) = live.filter(|_| verbose) {
            let (tcp, o2ib) = (ni.tcp(), ni.o2ib());
            item["statistics"] = json!({
                "send_count": live.statistics.sent_messages,
                "recv_count": live.statistics.received_messages,
                "drop_count": live.statistics.dropped_messages,
            });
            item["tunables"] = json!({ "peer_credits": live.transport.peer_credits, "credits": live.transport.credits });
            item["lnd tunables"] = json!({
                "peercredits_hiw": o2ib.peer_credits_hiw,
                "conns_per_peer": tcp.conns_per_peer.or(o2ib.conns_per_peer),
                "timeout": tcp.sock_timeout.or(o2ib.timeout).map(|time| time.as_secs()),
                "tos": tcp.tos.or(o2ib.tos).map_or(-1, i32::from),
            });
        }
        item
    };
    let mut nets = vec![(Nid::LOOPBACK.net(), vec![json!({ "nid": "0@lo", "status": "up" })])];
    for ni in plan.nis() {
        match nets.iter_mut().find(|(net, _)| *net == ni.nid.net()) {
            Some((_, items)) => items.push(item(ni)),
            None => nets.push((ni.nid.net(), vec![item(ni)])),
        }
    }
    nets.retain(|&(net, _)| only.is_none_or(|only| only == net));
    if let Some(net) = only.filter(|_| nets.is_empty()) {
        return Err(Error::new(
            ErrorKind::NoRoute,
            format!("this node is not on the network {net}"),
        )
        .with_fix("`lnet net show` lists its networks"));
    }
    let net =
        |(net, items): (lnet::Net, _)| json!({ "net type": net.to_string(), "local NI(s)": items });
    Ok(nets.into_iter().map(net).collect())
}

struct KnownPeer {
    nids: Vec<Nid>,
    multi_rail: bool,
    /// Unless it is the kernel's, or the peer was configured by its NIDs alone.
    pid: Option<Pid>,
}

/// The configured peers, then the discovered ones.
fn known_peers(node: &Node, plan: &Plan) -> impl Iterator<Item = KnownPeer> {
    let configured = plan.peers().map(|peer| KnownPeer {
        nids: peer.nids().to_vec(),
        multi_rail: peer.is_multi_rail(),
        pid: None,
    });
    let discovered = node.peers().into_iter().filter(|peer| !peer.configured);
    configured.chain(discovered.map(|peer| KnownPeer {
        pid: Some(peer.pid).filter(|&pid| pid != Pid::LUSTRE),
        multi_rail: peer.multi_rail,
        nids: peer.nids,
    }))
}

fn peer_items(node: &Node, plan: &Plan, only: Option<Nid>) -> Result<Value, Error> {
    let item = |peer: KnownPeer| {
        let ni = |nid: &Nid| json!({ "nid": nid.to_string(), "state": "NA" });
        json!({
            "primary nid": peer.nids[0].to_string(),
            "Multi-Rail": peer.multi_rail,
            "pid": peer.pid.map(Pid::get),
            "peer ni": peer.nids.iter().map(ni).collect::<Value>(),
        })
    };
    let peers =
        known_peers(node, plan).filter(|peer| only.is_none_or(|nid| peer.nids.contains(&nid)));
    let items: Vec<_> = peers.map(item).collect();
    match only.filter(|_| items.is_empty()) {
        Some(nid) => {
            Err(Error::new(ErrorKind::NoMatch, format!("no known peer has the NID {nid}"))
                .with_fix(format!("`lnet discover {nid}` asks it")))
        }
        None => Ok(items.into()),
    }
}

fn route_items(plan: &Plan, filter: &RouteFields, verbose: bool) -> Result<Value, Error> {
    let net: Option<lnet::Net> = filter.net.as_deref().map(str::parse).transpose()?;
    let gateways = filter.gateway.as_deref().map(expand_nids).transpose().map_err(wrong_config)?;
    let gateways: Option<std::collections::HashSet<Nid>> =
        gateways.map(|list| list.iter().map(|nid| nid.parse()).collect()).transpose()?;
    let hops = |route: &config::Route| route.hops().map_or(-1, i32::from);
    let is_wanted = |route: &&config::Route| {
        net.is_none_or(|net| net == route.net())
            && gateways.as_ref().is_none_or(|gateways| gateways.contains(&route.gateway()))
            && filter.hop.is_none_or(|hop| hop == hops(route))
            && filter.priority.is_none_or(|priority| priority == route.priority())
    };
    let item = |route: &config::Route| {
        json!({
            "net": route.net().to_string(),
            "gateway": route.gateway().to_string(),
            "hop": verbose.then(|| hops(route)),
            "priority": verbose.then(|| route.priority()),
            // No message takes a route, so none is up.
            "state": verbose.then_some("down"),
        })
    };
    Ok(plan.routes().filter(is_wanted).map(item).collect())
}
