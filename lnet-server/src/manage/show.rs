//! The `show` verbs. A key of lnetctl's that this node has no value for is left out.

use std::collections::HashMap;

use lnet_config::{LocalNi, Plan, expand_nids};
use lnet_core::{Error, ErrorKind, NiInfo, Nid, Node, PathInfo, Pid};
use lnet_setup::wrong_config;
use serde_json::{Value, json};

use super::{
    arguments::RouteFields,
    layout::{Layout, Listing},
};

pub(super) fn nets(
    node: &Node,
    plan: &Plan,
    only: Option<&str>,
    verbose: bool,
) -> Result<Listing, Error> {
    let only = only.map(str::parse).transpose()?;
    Ok(Listing::new("net", net_items(node, plan, only, verbose)?, Layout::WIDE))
}

pub(super) fn peers(
    node: &Node,
    plan: &Plan,
    only: Option<&str>,
    verbose: bool,
) -> Result<Listing, Error> {
    let only = only.map(str::parse).transpose()?;
    Ok(Listing::new("peer", peer_items(node, plan, only, verbose)?, Layout::WIDE))
}

pub(super) fn primaries(node: &Node, plan: &Plan) -> Listing {
    let items = known_peers(node, plan).map(|peer| json!({ "nid": peer.nids[0].to_string() }));
    Listing::new("peer list", items.collect(), Layout::WIDE)
}

pub(super) fn routes(
    node: &Node,
    plan: &Plan,
    filter: &RouteFields,
    verbose: bool,
) -> Result<Listing, Error> {
    Ok(Listing::new("route", route_items(node, plan, filter, verbose)?, Layout::WIDE))
}

pub(super) fn rules(plan: &Plan, only: Option<usize>) -> Result<Listing, Error> {
    Ok(Listing::new("udsp", rule_items(plan, only)?, Layout::CLASSIC))
}

/// The rule at `only`, or all of them.
pub(super) fn rule_items(plan: &Plan, only: Option<usize>) -> Result<Value, Error> {
    if let Some(index) = only.filter(|&index| index >= plan.rules().len()) {
        return Err(Error::new(ErrorKind::Config, format!("there is no rule at position {index}"))
            .with_fix("`lnet udsp show` lists the rules"));
    }
    let rules =
        plan.rules().enumerate().filter(|&(index, _)| only.is_none_or(|only| only == index));
    let item = |(index, rule): (usize, &lnet_config::Rule)| {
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
    only: Option<lnet_core::Net>,
    verbose: bool,
) -> Result<Value, Error> {
    let (host, running, paths) = (lnet_node::this_host()?, node.interfaces(), node.paths());
    let item = |ni: &LocalNi| {
        let link = host.interfaces().iter().find(|link| link.name() == ni.interface);
        let live = running.iter().find(|live| live.interface.nid() == ni.nid);
        let has_address = |link: &lnet_config::Interface| {
            link.addresses().iter().any(|&(ip, _)| ip == ni.nid.ip())
        };
        let down = match live {
            None => Some("it is not running".to_owned()),
            Some(NiInfo { down: Some(error), .. }) => Some(error.cause().to_owned()),
            Some(_) if !link.is_some_and(lnet_config::Interface::has_carrier) => {
                Some(format!("{} has no carrier", ni.interface))
            }
            Some(_) if !link.is_some_and(has_address) => {
                Some(format!("{} no longer has the address {}", ni.interface, ni.nid.ip()))
            }
            Some(_) => None,
        };
        let mut item = json!({
            "nid": ni.nid.to_string(),
            "status": state(down.is_none()),
            "reason": down,
            "interfaces": { "0": ni.interface },
        });
        if let Some(live) = live.filter(|_| verbose) {
            let (tcp, o2ib) = (ni.tcp(), ni.o2ib());
            item["statistics"] = json!({
                "send_count": live.statistics.sent_messages,
                "recv_count": live.statistics.received_messages,
                "drop_count": live.statistics.dropped_messages,
            });
            let best = best_health(paths.iter().filter(|path| path.local == ni.nid));
            let health = if down.is_some() { 0 } else { best.unwrap_or(PathInfo::FULL_HEALTH) };
            item["health stats"] =
                json!({ "fatal_error": u8::from(down.is_some()), "health value": health });
            for (key, count) in super::status::health_counts(&live.statistics) {
                item["health stats"][key] = count.into();
            }
            // To lnetctl, 0 means that there is no timeout or limit.
            item["tunables"] = json!({
                "peer_timeout": 0,
                "peer_credits": live.transport.peer_credits,
                "peer_buffer_credits": tcp.peer_buffer_credits.or(o2ib.peer_buffer_credits).unwrap_or(0),
                "credits": live.transport.credits.unwrap_or(0),
            });
            item["lnd tunables"] = ni.lnd_tunables().collect();
            if item["lnd tunables"].get("tos").is_none() {
                item["lnd tunables"]["tos"] = (-1).into();
            }
            let device = std::fs::read_to_string(format!(
                "/sys/class/net/{}/device/numa_node",
                ni.interface
            ));
            item["dev cpt"] =
                device.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(-1).into();
            item["CPT"] = cpts(&ni.numa_nodes).into();
        }
        item
    };
    let mut loopback = json!({ "nid": "0@lo", "status": "up" });
    if verbose {
        // The kernel does not count what it sends to itself either.
        loopback["statistics"] = json!({ "send_count": 0, "recv_count": 0, "drop_count": 0 });
        loopback["tunables"] =
            json!({ "peer_timeout": 0, "peer_credits": 0, "peer_buffer_credits": 0, "credits": 0 });
        (loopback["dev cpt"], loopback["CPT"]) = (0.into(), cpts(&[]).into());
    }
    let mut nets = vec![(Nid::LOOPBACK.net(), vec![loopback])];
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
    let net = |(net, items): (lnet_core::Net, _)| json!({ "net type": net.to_string(), "local NI(s)": items });
    Ok(nets.into_iter().map(net).collect())
}

/// A CPT is a NUMA node here. An NI that names none is served from all.
fn cpts(numa_nodes: &[usize]) -> String {
    let exists = |node: &usize| {
        std::path::Path::new(&format!("/sys/devices/system/node/node{node}")).exists()
    };
    let all = || [0].into_iter().chain((1..).take_while(exists)).collect();
    let nodes: Vec<usize> = if numa_nodes.is_empty() { all() } else { numa_nodes.into() };
    json!(nodes).to_string()
}

struct KnownPeer {
    nids: Vec<Nid>,
    multi_rail: bool,
    /// Unless it is the kernel's, or the peer was configured by its NIDs alone.
    pid: Option<Pid>,
    /// Those that it may have.
    pids: [Pid; 2],
}

/// The configured peers, then the discovered ones.
fn known_peers(node: &Node, plan: &Plan) -> impl Iterator<Item = KnownPeer> {
    let configured = plan.peers().map(|peer| KnownPeer {
        nids: peer.nids().to_vec(),
        multi_rail: peer.is_multi_rail(),
        pid: None,
        pids: [Pid::LUSTRE, Pid::FALLBACK],
    });
    let discovered = node.peers().into_iter().filter(|peer| !peer.configured);
    configured.chain(discovered.map(|peer| KnownPeer {
        pid: Some(peer.pid).filter(|&pid| pid != Pid::LUSTRE),
        pids: [peer.pid; 2],
        multi_rail: peer.multi_rail,
        nids: peer.nids,
    }))
}

fn peer_items(node: &Node, plan: &Plan, only: Option<Nid>, verbose: bool) -> Result<Value, Error> {
    let mut paths: HashMap<Nid, Vec<PathInfo>> = HashMap::new();
    let nis = node.interfaces();
    for mut path in node.paths() {
        // An idle path keeps its score while its own NI is down.
        let ni = nis.iter().find(|ni| ni.interface.nid() == path.local);
        if let Some(error) = ni.and_then(|ni| ni.down.clone()) {
            (path.health, path.failure) = (0, Some(error));
        }
        paths.entry(path.peer.nid).or_default().push(path);
    }
    let item = |peer: KnownPeer| {
        let ni = |nid: &Nid| {
            let paths = paths.get(nid).into_iter().flatten();
            let own: Vec<_> = paths.filter(|path| peer.pids.contains(&path.peer.pid)).collect();
            peer_ni_item(*nid, &own, verbose)
        };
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

/// A peer NI is up while some path to it works. One that was never used has no state.
fn peer_ni_item(nid: Nid, paths: &[&PathInfo], verbose: bool) -> Value {
    let is_up = paths.iter().any(|path| path.failure.is_none());
    let mut item = json!({ "nid": nid.to_string(), "state": if paths.is_empty() { "NA" } else { state(is_up) } });
    if verbose && !paths.is_empty() {
        let path = |path: &&PathInfo| {
            json!({
                "from": path.local.to_string(),
                "to": path.peer.to_string(),
                "health value": path.health,
                "load": path.load,
                "waiting": path.waiting,
                "reason": path.failure.as_ref().map(Error::cause),
            })
        };
        let credits = paths.iter().map(|path| i64::from(path.credits)).max();
        let free = paths
            .iter()
            .map(|path| i64::from(path.credits) - (path.credits_in_use + path.waiting) as i64)
            .min();
        (item["max_ni_tx_credits"], item["available_tx_credits"]) = (credits.into(), free.into());
        item["health stats"] = json!({ "health value": best_health(paths.iter().copied()) });
        item["paths"] = paths.iter().map(path).collect();
    }
    item
}

/// Health belongs to a path, and an NI is as good as its best one.
fn best_health<'a>(paths: impl Iterator<Item = &'a PathInfo>) -> Option<u16> {
    paths.map(|path| path.health).max()
}

fn state(is_up: bool) -> &'static str {
    if is_up { "up" } else { "down" }
}

fn route_items(
    node: &Node,
    plan: &Plan,
    filter: &RouteFields,
    verbose: bool,
) -> Result<Value, Error> {
    let net: Option<lnet_core::Net> = filter.net.as_deref().map(str::parse).transpose()?;
    let gateways = filter.gateway.as_deref().map(expand_nids).transpose().map_err(wrong_config)?;
    let gateways: Option<std::collections::HashSet<Nid>> =
        gateways.map(|list| list.iter().map(|nid| nid.parse()).collect()).transpose()?;
    let hops = |route: &lnet_config::Route| route.hops().map_or(-1, i32::from);
    let is_wanted = |route: &&lnet_config::Route| {
        net.is_none_or(|net| net == route.net())
            && gateways.as_ref().is_none_or(|gateways| gateways.contains(&route.gateway()))
            && filter.hop.is_none_or(|hop| hop == hops(route))
            && filter.priority.is_none_or(|priority| priority == route.priority())
    };
    let failures: HashMap<_, _> = (node.routes().into_iter())
        .filter_map(|info| Some(((info.route.net(), info.route.gateway()), info.down?)))
        .collect();
    let item = |route: &lnet_config::Route| {
        let down = failures.get(&(route.net(), route.gateway())).filter(|_| verbose);
        json!({
            "net": route.net().to_string(),
            "gateway": route.gateway().to_string(),
            "hop": verbose.then(|| hops(route)),
            "priority": verbose.then(|| route.priority()),
            "state": verbose.then(|| state(down.is_none())),
            "reason": down.map(Error::cause),
        })
    };
    Ok(plan.routes().filter(is_wanted).map(item).collect())
}
