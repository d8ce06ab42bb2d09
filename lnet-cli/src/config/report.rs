//! What `lnet config check` prints.

use lnet_config::{Config, LocalNi, Peer, Plan, Route, Rule};
use lnet_core::Nid;
use serde_json::json;

/// A site's list of routes or peers would bury the rest. `--json` has all of it.
const LONGEST_LIST: usize = 20;

pub(super) fn json(config: &Config, plan: &Plan, ip2nets: &[String]) -> String {
    let route = |route: &Route| {
        json!({
            "net": route.net().to_string(),
            "gateway": route.gateway().to_string(),
            "hops": route.hops().map_or(-1, i32::from),
            "priority": route.priority(),
        })
    };
    let peer =
        |peer: &Peer| json!({ "nids": names(peer.nids()), "multi_rail": peer.is_multi_rail() });
    let rule = |rule: &Rule| json!({ "src": rule.src(), "dst": rule.dst(), "rte": rule.rte(), "priority": rule.priority() });
    let warnings = config.warnings().iter().chain(plan.warnings());
    let document = json!({
        "nids": plan.nis().iter().map(|ni| ni.nid.to_string()).collect::<Vec<_>>(),
        "forwarding": plan.forwarding(),
        "warnings": warnings.map(ToString::to_string).collect::<Vec<_>>(),
        "routes": plan.routes().map(route).collect::<Vec<_>>(),
        "ip2nets": ip2nets,
        "peers": plan.peers().map(peer).collect::<Vec<_>>(),
        "udsp": plan.rules().map(rule).collect::<Vec<_>>(),
    });
    format!("{document}\n")
}

pub(super) fn text(config: &Config, plan: &Plan, ip2nets: &[String]) -> String {
    let heading = match config.names_networks() {
        true => "NIs",
        false => {
            "NIs (the kernel's default; with no network named, `lnet serve` uses every interface)"
        }
    };
    let forwarding = if plan.forwarding() { "on" } else { "off" };
    [
        list(heading, plan.nis().iter().enumerate().map(|(index, found)| ni(found, index == 0))),
        list("ip2nets entries that fit", ip2nets.iter().cloned()),
        list("routes", plan.routes().map(route)),
        list("peers", plan.peers().map(peer)),
        list("udsp rules", plan.rules().map(rule)),
        format!("forwarding: {forwarding}\n"),
    ]
    .concat()
}

fn list(heading: &str, lines: impl ExactSizeIterator<Item = String>) -> String {
    let count = lines.len();
    let more = (count > LONGEST_LIST).then(|| format!("and {} more", count - LONGEST_LIST));
    let body: String =
        lines.take(LONGEST_LIST).chain(more).map(|line| format!("  {line}\n")).collect();
    if count == 0 { body } else { format!("{heading}:\n{body}") }
}

fn ni(ni: &LocalNi, is_primary: bool) -> String {
    let (tcp, o2ib) = (ni.tcp(), ni.o2ib());
    let tunables = [
        ("credits", tcp.credits.or(o2ib.credits)),
        ("peer_credits", tcp.peer_credits.or(o2ib.peer_credits)),
        ("conns_per_peer", tcp.conns_per_peer.or(o2ib.conns_per_peer)),
        ("tos", tcp.tos.or(o2ib.tos).map(u32::from)),
    ];
    let set = tunables.iter().filter_map(|&(name, value)| Some(format!(", {name} {}", value?)));
    let primary = if is_primary { " (primary)" } else { "" };
    format!("{} on {}{primary}{}", ni.nid, ni.interface, set.collect::<String>())
}

fn route(route: &Route) -> String {
    let hops = route.hops().map(|hops| format!(", hops {hops}")).unwrap_or_default();
    format!("{} through {}{hops}, priority {}", route.net(), route.gateway(), route.priority())
}

fn peer(peer: &Peer) -> String {
    names(peer.nids()).join(" ") + if peer.is_multi_rail() { "" } else { " (single-rail)" }
}

fn rule(rule: &Rule) -> String {
    let priority = rule.priority().map(|priority| priority.to_string());
    let parts = [
        ("src", rule.src()),
        ("dst", rule.dst()),
        ("rte", rule.rte()),
        ("priority", priority.as_deref()),
    ];
    let set: Vec<_> =
        parts.iter().filter_map(|&(key, value)| Some(format!("{key} {}", value?))).collect();
    set.join(", ")
}

fn names(nids: &[Nid]) -> Vec<String> {
    nids.iter().map(Nid::to_string).collect()
}
