//! The lists of tables: `[[net]]`, `[[route]]`, `[[peer]]` and `[[udsp]]`.

use super::keys::{Entries, Item, Key, Walker, one_or_many, reject_misplaced};
use crate::diagnostic::{ConfigError, WarningSet, nearest, quoted};
use crate::format::Format;
use crate::networks::{self, InterfaceName, NiSpec};
use crate::params::{self, Module, Setting, lnetctl};
use crate::peers::Peers;
use crate::routes::{self, RouteSpec};
use crate::source::Span;
use crate::syntax::net_name;
use crate::syntax::pattern::Pattern;
use crate::udsp::{self, RuleSpec};

const NET_KEYS: [&str; 5] = ["name", "interfaces", "nid", "ip_range", "cpts"];
const NET_EXAMPLE: &str = "write `[[net]]`, then `name = \"tcp\"` and `interfaces = [\"eth0\"]`";

pub(super) fn nets(
    walker: &Walker<'_>,
    key: &Key,
    list: &Item<'_>,
    warnings: &mut WarningSet,
) -> Result<Vec<NiSpec>, ConfigError> {
    let mut nis = Vec::new();
    for item in one_or_many(list) {
        nis.extend(net(walker, &walker.table(key, item)?, walker.span(item), warnings)?);
    }
    networks::finish(nis, key.span.clone())
}

pub(super) fn routes(
    walker: &Walker<'_>,
    key: &Key,
    list: &Item<'_>,
) -> Result<Vec<RouteSpec>, ConfigError> {
    let keys = ["net", "gateway", "hops", "priority", "health_sensitivity"];
    let mut routes = Vec::new();
    for item in one_or_many(list) {
        routes::add_record(&mut routes, walker.span(item), walker.record(key, item, keys)?)?;
    }
    Ok(routes)
}

pub(super) fn peers(walker: &Walker<'_>, key: &Key, list: &Item<'_>) -> Result<Peers, ConfigError> {
    let mut peers = Peers::default();
    for item in one_or_many(list) {
        let [primary, nids, multi_rail] =
            walker.record(key, item, ["primary_nid", "nids", "multi_rail"])?;
        peers.add_record(walker.span(item), primary, nids.as_slice(), multi_rail)?;
    }
    Ok(peers)
}

pub(super) fn rules(
    walker: &Walker<'_>,
    key: &Key,
    list: &Item<'_>,
    warnings: &mut WarningSet,
) -> Result<Vec<RuleSpec>, ConfigError> {
    let mut rules = Vec::new();
    for item in one_or_many(list) {
        let fields = walker.record(key, item, ["idx", "src", "dst", "rte", "priority"])?;
        udsp::insert(&mut rules, udsp::record(walker.span(item), fields, warnings)?)?;
    }
    Ok(rules)
}

fn net(
    walker: &Walker<'_>,
    entries: &Entries<'_, '_>,
    header: Span,
    warnings: &mut WarningSet,
) -> Result<Vec<NiSpec>, ConfigError> {
    let Some((key, item)) = entries.iter().find(|(key, _)| key.name == "name") else {
        return Err(ConfigError::new(header, "this network has no `name`", NET_EXAMPLE));
    };
    let name = walker.scalar(key, item)?;
    let mut ni = NiSpec::new(net_name::parse(&name, name.as_str().trim())?, name.span());
    let (mut interfaces, mut nid) = (Vec::new(), None);
    for (key, item) in entries {
        match key.name.as_str() {
            "name" => {}
            "interfaces" => interfaces = walker.each(key, item, InterfaceName::parse)?,
            "ip_range" => ni.ranges = walker.each(key, item, Pattern::parse_range)?,
            "nid" => nid = Some(walker.scalar(key, item)?),
            "cpts" => {
                let text = walker.joined(key, item, ",")?;
                ni.cpts = Some(networks::cpt_list(&text, text.as_str().trim(), warnings)?);
            }
            name => {
                let param = Module::of(ni.net).and_then(|module| params::find(module, name));
                let Some(param) = param.filter(|param| param.is_tunable()) else {
                    reject_misplaced(key)?;
                    return Err(unknown_in_net(key));
                };
                let value = param.check(&walker.scalar(key, item)?, Format::Toml, &mut drop)?;
                ni.tunables.set(Setting { param, value, name: key.span.clone() });
            }
        }
    }
    let mut nis = ni.on_each(interfaces);
    match (&mut nis[..], nid) {
        (_, None) => {}
        ([only], Some(nid)) if only.ranges.is_empty() => only.set_nid(&nid)?,
        (_, Some(nid)) => {
            let cause = "`nid` names one NI, and this table may give several";
            return Err(ConfigError::new(nid.span(), cause, "give that NI a `[[net]]` of its own"));
        }
    }
    Ok(nis)
}

fn unknown_in_net(key: &Key) -> ConfigError {
    let name = key.name.as_str();
    let tunables = lnetctl::NAMES.iter().filter_map(|name| name.param(Module::O2ib));
    let fix = if let Some(owners) = params::owners(name, Format::Toml) {
        format!("move it under {owners}; it cannot be set for this network alone")
    } else if let Some(meant) = nearest(name, tunables.map(|param| param.name).chain(NET_KEYS)) {
        format!("did you mean `{meant}`?")
    } else {
        NET_EXAMPLE.to_owned()
    };
    ConfigError::new(key.span.clone(), format!("`[[net]]` has no key {}", quoted(name)), fix)
}
