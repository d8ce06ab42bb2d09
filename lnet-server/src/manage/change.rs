//! Turns each command that changes something into a new plan.
//!
//! Flags are spelt as the YAML that means the same, so that one reader checks both.

use lnet_config::{Config, ConfigError, Plan};
use lnet_core::{Error, ErrorKind, Nid, Node, ProcessId};
use lnet_setup::wrong_config;
use serde_json::{Value, json};

use super::{
    Change,
    arguments::{Import, Nis, PeerNids, RouteFields, RuleFields, Tunables},
    layout::without_nulls,
    show,
};

pub(super) fn import(
    plan: &Plan,
    Import { content: (name, bytes), del, .. }: &Import,
) -> Result<Change, Error> {
    let config = Config::parse_bytes(name, bytes).map_err(wrong_config)?;
    if *del {
        return Ok(Change::new(plan.without(&config).map_err(wrong_config)?, None));
    }
    let plan = plan
        .with(&config, &lnet_node::this_host()?)
        .map_err(|error| blame(&error, error.to_string()))?;
    Ok(Change::new(plan, Some(&config)))
}

pub(super) fn add_nis(
    plan: &Plan,
    nis: &Nis,
    ip2net: Option<&str>,
    tunables: &Tunables,
) -> Result<Change, Error> {
    let tuned = |mut item: Value| {
        item["tunables"] = json!({
            "peer_timeout": tunables.peer_timeout,
            "peer_credits": tunables.peer_credits,
            "peer_buffer_credits": tunables.peer_buffer_credits,
            "credits": tunables.credits,
        });
        item["lnd tunables"] =
            json!({ "conns_per_peer": tunables.conns_per_peer, "tos": tunables.tos });
        item["CPT"] = json!(tunables.cpt);
        item
    };
    let entry = |entry: &str| {
        let mut words = entry.split_whitespace();
        Some(tuned(json!({ "net-spec": words.next()?, "ip-range": numbered(words) })))
    };
    let more = networks(match ip2net {
        Some(entries) => {
            json!({ "ip2nets": entries.split(';').filter_map(entry).collect::<Value>() })
        }
        None => json!({ "net": [tuned(net_item(nis)?)] }),
    })?;
    let host = lnet_node::this_host()?;
    let added = more.resolve(&host).map_err(wrong_flag)?;
    if let Some(ni) = added.iter().find(|ni| plan.nis().iter().any(|known| known.nid == ni.nid)) {
        return Err(Error::new(ErrorKind::Config, format!("this node has {} already", ni.nid))
            .with_fix("to change its tunables, import a file that has them"));
    }
    Ok(Change::new(plan.with(&more, &host).map_err(wrong_flag)?, Some(&more)))
}

pub(super) fn remove_nis(plan: &Plan, nis: &Nis) -> Result<Change, Error> {
    if let (Some(nid), Some(names)) = (&nis.nid, &nis.interfaces) {
        let nid: Nid = nid.parse()?;
        if !plan.nis().iter().any(|ni| ni.nid == nid && ni.interface == *names) {
            return Err(Error::new(ErrorKind::Config, format!("there is no NI {nid} on {names}"))
                .with_fix("`lnet net show` lists the NIs"));
        }
    }
    remove(plan, &networks(json!({ "net": [net_item(nis)?] }))?)
}

/// `only` is the NID of one NI, or `None` for all.
pub(super) fn set_connections(
    plan: &Plan,
    only: Option<Nid>,
    count: &str,
) -> Result<Change, Error> {
    let item = |ni: &lnet_config::LocalNi| {
        json!({
            "net type": ni.nid.net(),
            "nid": ni.nid,
            "interfaces": { "0": ni.interface },
            "lnd tunables": { "conns_per_peer": count },
        })
    };
    let nis = plan.nis().iter().filter(|ni| only.is_none_or(|nid| nid == ni.nid));
    let more = networks(json!({ "net": nis.map(item).collect::<Value>() }))?;
    Ok(Change::new(plan.with(&more, &lnet_node::this_host()?).map_err(wrong_flag)?, None))
}

pub(super) fn add_peer(plan: &Plan, nids: &PeerNids, multi_rail: bool) -> Result<Change, Error> {
    add(plan, &peer(nids, (!multi_rail).then_some(false))?)
}

pub(super) fn remove_peer(node: &Node, plan: &Plan, nids: &PeerNids) -> Result<Change, Error> {
    let less = peer(nids, None)?;
    for named in less.peers().filter(|_| !nids.nid.is_empty()) {
        // The primary NID in the list means the whole peer, which must then be listed whole.
        let before = plan.peers().find(|peer| peer.primary() == named.primary());
        let after = plan.without(&less).map_err(wrong_flag)?;
        let remains = |nid: &Nid| after.peers().any(|peer| peer.nids().contains(nid));
        let others = before.iter().flat_map(|peer| peer.nids());
        if let Some(unnamed) =
            others.into_iter().find(|nid| !named.nids().contains(nid) && !remains(nid))
        {
            let cause =
                format!("deleting the primary NID {} would delete {unnamed} too", named.primary());
            return Err(Error::new(ErrorKind::InvalidInput, cause)
                .with_fix("leave it out of --nid, or leave out --nid to delete the whole peer"));
        }
    }
    let whole = less.peers().next().filter(|_| nids.nid.is_empty()).map(|peer| peer.primary());
    let mut discovered = node.peers();
    discovered.retain(|peer| !peer.configured && Some(peer.nids[0]) == whole);
    for peer in &discovered {
        node.remove_peer(ProcessId::new(peer.nids[0], peer.pid));
    }
    let is_configured = plan.peers().any(|peer| Some(peer.primary()) == whole);
    let nothing = Config::default();
    remove(plan, if discovered.is_empty() || is_configured { &less } else { &nothing })
}

pub(super) fn add_routes(
    plan: &Plan,
    route: &RouteFields,
    sensitivity: Option<&str>,
) -> Result<Change, Error> {
    let item = json!({
        "net": route.net,
        "gateway": route.gateway,
        "hop": route.hop,
        "priority": route.priority,
        "health_sensitivity": sensitivity,
    });
    let change = add(plan, &fragment(json!({ "route": [item] }))?)?;
    // Routes keep their order, so one that differs in its place has been overwritten.
    if let Some((known, _)) = plan.routes().zip(change.plan.routes()).find(|(old, new)| old != new)
    {
        let cause =
            format!("there is already a route to {} through {}", known.net(), known.gateway());
        return Err(Error::new(ErrorKind::Config, cause).with_fix("delete it first to change it"));
    }
    Ok(change)
}

pub(super) fn remove_routes(
    plan: &Plan,
    net: &str,
    gateways: Option<String>,
) -> Result<Change, Error> {
    let remote: lnet_core::Net = net.parse()?;
    let gateways = gateways.unwrap_or_else(|| {
        let routes = plan.routes().filter(|route| route.net() == remote);
        routes.map(|route| format!("{} ", route.gateway())).collect()
    });
    if gateways.is_empty() {
        return Err(Error::new(ErrorKind::Config, format!("there is no route to {remote}"))
            .with_fix("`lnet route show` lists the routes"));
    }
    remove(plan, &fragment(json!({ "route": [{ "net": net, "gateway": gateways }] }))?)
}

/// Removes the routes through `gateway`: all of them, or the one to `only`.
pub(super) fn remove_gateway(
    plan: &Plan,
    only: Option<lnet_core::Net>,
    gateway: Nid,
) -> Result<Change, Error> {
    let mut nets = Vec::from_iter(only);
    if nets.is_empty() {
        nets.extend(
            plan.routes().filter(|route| route.gateway() == gateway).map(|route| route.net()),
        );
    }
    if nets.is_empty() {
        return Err(Error::new(ErrorKind::Config, format!("there is no route through {gateway}"))
            .with_fix("`lnet route show` lists the routes"));
    }
    let items: Value = nets.iter().map(|net| json!({ "net": net, "gateway": gateway })).collect();
    remove(plan, &fragment(json!({ "route": items }))?)
}

pub(super) fn add_rule(plan: &Plan, rule: &RuleFields) -> Result<Change, Error> {
    add(plan, &fragment(json!({ "udsp": [rule] }))?)
}

pub(super) fn remove_rules(plan: &Plan, only: Option<usize>) -> Result<Change, Error> {
    remove(plan, &fragment(json!({ "udsp": show::rule_items(plan, only)? }))?)
}

pub(super) fn set(plan: &Plan, key: &str, value: &str) -> Result<Change, Error> {
    let setting = match key.strip_suffix("_buffers") {
        Some(size) => json!({ "buffers": { size: value } }),
        None if key == "lnd_timeout" => {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "`lnd_timeout` is worked out from other settings, and cannot be set",
            )
            .with_fix("set `transaction_timeout`, or an NI's `timeout` in a config"));
        }
        None if key == "routing" => json!({ "routing": { "enable": value } }),
        None => json!({ "global": { key: value } }),
    };
    add(plan, &fragment(setting)?)
}

impl Change {
    /// `given` is the config that the plan was made from, if its warnings are news.
    pub(super) fn new(plan: Plan, given: Option<&Config>) -> Self {
        let warnings = given.iter().flat_map(|config| config.warnings()).chain(plan.warnings());
        Self { warnings: warnings.map(ToString::to_string).collect(), plan }
    }
}

/// A file may serve a whole site and is skipped in parts, but a flag is meant for this node.
fn add(plan: &Plan, more: &Config) -> Result<Change, Error> {
    let plan = plan.with(more, &lnet_node::this_host()?).map_err(wrong_flag)?;
    match plan.warnings().first() {
        Some(reason) => Err(Error::new(ErrorKind::Config, reason.to_string())
            .with_fix("`lnet net show` lists this node's networks and NIDs")),
        None => Ok(Change::new(plan, Some(more))),
    }
}

fn remove(plan: &Plan, less: &Config) -> Result<Change, Error> {
    Ok(Change::new(plan.without(less).map_err(wrong_flag)?, None))
}

fn net_item(Nis { net, interfaces, nid }: &Nis) -> Result<Value, Error> {
    let of_nid =
        nid.as_deref().map(str::parse::<Nid>).transpose()?.map(|nid| nid.net().to_string());
    let interfaces = interfaces.as_ref().map(|names| numbered(names.split(',')));
    Ok(json!({ "net type": net.clone().or(of_nid), "nid": nid, "interfaces": interfaces }))
}

fn networks(document: Value) -> Result<Config, Error> {
    Some(fragment(document)?).filter(Config::names_networks).ok_or_else(|| {
        Error::new(
            ErrorKind::InvalidInput,
            "no network is named, other than `lo`, which is always there",
        )
        .with_fix("name one such as tcp1 or o2ib")
    })
}

fn peer(PeerNids { primary, nid }: &PeerNids, multi_rail: Option<bool>) -> Result<Config, Error> {
    let nis: Value = nid.iter().map(|nids| json!({ "nid": nids })).collect();
    let item = json!({ "primary nid": primary, "Multi-Rail": multi_rail, "peer ni": nis });
    let config = fragment(json!({ "peer": [item] }))?;
    Some(config).filter(|config| config.peers().len() > 0).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "0@lo is this node, and not a peer")
            .with_fix("name another node's NID")
    })
}

/// JSON is YAML too. Flags that were not given are null in it.
fn fragment(document: Value) -> Result<Config, Error> {
    Config::parse("", &without_nulls(document).to_string()).map_err(wrong_flag)
}

fn numbered<'a>(values: impl Iterator<Item = &'a str>) -> Value {
    values.enumerate().map(|(index, value)| (index.to_string(), value)).collect()
}

/// The user never saw the YAML, so the error must not point into it.
fn wrong_flag(error: ConfigError) -> Error {
    blame(&error, error.summary())
}

fn blame(error: &ConfigError, message: String) -> Error {
    Error::new(if error.is_host_fault() { ErrorKind::Device } else { ErrorKind::Config }, message)
}
