//! Writes YAML that `lnetctl import` takes, laid out as `lnetctl export` 2.17 lays it out.

use std::fmt::Display;

use super::values::{IP2NETS_DIFFERS, string};
use super::{Conversion, YamlLayout, YamlNode};
use crate::model::Model;
use crate::network_choice::NetworkChoice;
use crate::networks::{self, NiSpec};
use crate::params::{Module, Section, Setting, Values, lnetctl};
use crate::peers::Peer;
use crate::routes::{DEFAULT_SENSITIVITY, Route};
use crate::udsp::RuleSpec;

type Entry = (String, YamlNode);

pub(super) fn write(model: &Model, out: &mut Conversion) {
    let nis = nis_with_driver_parameters(model, out);
    let networks = if nis.iter().any(|ni| !ni.ranges.is_empty()) {
        list("ip2nets", nis.iter().map(|ni| ip2nets_item(ni, out)))
    } else {
        // Among others, an NI that names no interface would be taken for a misplaced `-`.
        let together = |a: &NiSpec, b: &NiSpec| {
            a.net == b.net && !a.is_interface_unspecified() && !b.is_interface_unspecified()
        };
        list("net", nis.chunk_by(together).map(net_item))
    };
    let global = |section| settings(section, Module::Lnet, &model.parameters);
    let sections = [
        (YamlLayout::WIDE, networks),
        (YamlLayout::WIDE, list("route", model.routes().map(route_item))),
        (YamlLayout::WIDE, list("peer", model.peers().map(peer_item))),
        (
            YamlLayout::CLASSIC,
            map("routing", model.forwarding.map(|on| entry("enable", u8::from(on)))),
        ),
        (YamlLayout::CLASSIC, global(Section::Buffers)),
        (YamlLayout::CLASSIC, global(Section::Global)),
        (YamlLayout::CLASSIC, list("udsp", model.rules.iter().enumerate().map(rule_item))),
    ];
    for (layout, section) in sections {
        if let Some((key, content)) = section {
            out.append(&layout.render(&key, &content));
        }
    }
    report_losses(model, &nis, out);
}

/// YAML has no place for a driver's parameters, so each NI is given them.
fn nis_with_driver_parameters(model: &Model, out: &mut Conversion) -> Vec<NiSpec> {
    let mut nis = match &model.networks {
        NetworkChoice::Default => Vec::new(),
        NetworkChoice::Networks(nis) => nis.clone(),
        NetworkChoice::Ip2nets(table) => {
            out.report_loss(table.span.clone(), IP2NETS_DIFFERS);
            let entries = table.entries.iter();
            let nis = entries.flat_map(|entry| entry.nis.iter().map(move |ni| (entry, ni)));
            nis.map(|(entry, ni)| NiSpec { ranges: entry.patterns.clone(), ..ni.clone() }).collect()
        }
    };
    for ni in &mut nis {
        let module = Module::of(ni.net);
        ni.tunables = model.parameters.overlaid(&ni.tunables);
        ni.tunables.retain(|param| Some(param.module) == module && param.is_tunable());
        if module == Some(Module::O2ib) && ni.is_interface_unspecified() {
            ni.interface = model.ipif_name.clone();
        }
    }
    nis
}

fn net_item(nis: &[NiSpec]) -> Vec<Entry> {
    let ni_item = |ni: &NiSpec| {
        let nid = ni.nid().map(|nid| entry("nid", scalar(nid)));
        nid.into_iter().chain(ni_entries(ni)).collect()
    };
    let mut item = vec![entry("net type", nis[0].net)];
    item.extend(list("local NI(s)", nis.iter().map(ni_item)));
    item
}

fn ip2nets_item(ni: &NiSpec, out: &mut Conversion) -> Vec<Entry> {
    if ni.address.is_some() {
        out.report_loss(ni.span(), cannot_hold("an NI's `nid` in `ip2nets`"));
    }
    let ranges = ni.ranges.iter().enumerate();
    let mut item = vec![entry("net-spec", ni.net)];
    item.extend(map("ip-range", ranges.map(|(index, range)| entry(index, string(&range.text)))));
    item.extend(ni_entries(ni));
    item
}

fn ni_entries(ni: &NiSpec) -> Vec<Entry> {
    let interface = ni.interface_name().map(|name| entry(0, scalar(name)));
    let mut entries = Vec::from_iter(map("interfaces", interface));
    if let Some(module) = Module::of(ni.net) {
        for section in [Section::Tunables, Section::LndTunables] {
            entries.extend(settings(section, module, &ni.tunables));
        }
    }
    entries.extend(ni.cpts.as_ref().map(|list| entry("CPT", format_args!("\"[{list}]\""))));
    entries
}

fn route_item(route: &Route) -> Vec<Entry> {
    let mut item = vec![
        entry("net", route.net()),
        entry("gateway", scalar(route.gateway())),
        entry("hop", route.hops().map_or(-1, i32::from)),
        entry("priority", route.priority()),
    ];
    if route.health_sensitivity() != DEFAULT_SENSITIVITY {
        item.push(entry("health_sensitivity", route.health_sensitivity()));
    }
    item
}

fn peer_item(peer: &Peer) -> Vec<Entry> {
    let mut item = vec![
        entry("primary nid", scalar(peer.primary())),
        entry("Multi-Rail", peer.is_multi_rail()),
    ];
    item.extend(list("peer ni", peer.nids().iter().map(|nid| vec![entry("nid", scalar(nid))])));
    item
}

fn rule_item((index, RuleSpec { rule, .. }): (usize, &RuleSpec)) -> Vec<Entry> {
    let mut item = vec![entry("idx", index)];
    item.extend(rule.patterns().map(|(key, text)| entry(key, scalar(text))));
    item.extend(map("action", rule.priority().map(|priority| entry("priority", priority))));
    item
}

fn report_losses(model: &Model, nis: &[NiSpec], out: &mut Conversion) {
    for setting @ Setting { param, name, .. } in model.parameters.iter() {
        let what = format!("`{}` of `{}`", param.name, param.module.kernel_name());
        if param.yaml.is_none() {
            out.write_in_comment(setting, &cannot_hold(&what));
        } else if param.module != Module::Lnet
            && nis.iter().all(|ni| ni.tunables.get(param).is_none())
        {
            out.report_loss(name.clone(), cannot_hold(&what) + " without a network of that driver");
        }
    }
    for Setting { param, name, .. } in nis.iter().flat_map(|ni| ni.tunables.iter()) {
        if let Some(key) = param.yaml.filter(|n| !n.is_imported()).map(|n| n.key) {
            let message = format!("`{key}` is written, but lnetctl 2.17 skips it on import");
            out.report_loss(name.clone(), message);
        }
    }
    if let Some(ni) = nis.iter().find(|ni| ni.address.is_some() && ni.interface.is_none()) {
        out.report_loss(ni.span(), networks::NID_ALONE);
    }
    if let Some(ni) = nis.iter().find(|ni| ni.interface_name() == Some("lo")) {
        out.report_loss(ni.span(), "the kernel would refuse an NI on the interface `lo`");
    }
    if let Some(ni) = networks::first_with_other_tunables(nis) {
        out.report_loss(
            ni.span(),
            "the kernel would give all NIs of a network the last one's `tunables`",
        );
    }
    for spec in &model.rules {
        if let Some(why) = spec.rule.import_problem() {
            out.report_loss(spec.span.clone(), why);
        }
    }
    if model.pid.is_some() {
        out.report_loss(None, cannot_hold("`pid`"));
    }
}

fn settings(section: Section, module: Module, values: &Values) -> Option<Entry> {
    let numbers = lnetctl::numbers(section, module, values);
    map(section.key(), numbers.map(|(key, number)| entry(key, number)))
}

fn entry(key: impl Display, value: impl Display) -> Entry {
    (key.to_string(), YamlNode::scalar(value))
}

/// `key` with `entries` below it, or nothing if there are none.
fn map(key: &str, entries: impl IntoIterator<Item = Entry>) -> Option<Entry> {
    let entries = Vec::from_iter(entries);
    (!entries.is_empty()).then(|| (key.to_owned(), YamlNode::Map(entries)))
}

/// `key` with `items` below it, or nothing if there are none.
fn list(key: &str, items: impl Iterator<Item = Vec<Entry>>) -> Option<Entry> {
    let items = Vec::from_iter(items);
    (!items.is_empty()).then(|| (key.to_owned(), YamlNode::List(items)))
}

/// Quoted only if YAML needs it.
fn scalar(value: impl ToString) -> String {
    let value = value.to_string();
    let is_plain = value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "@.:_-/*[],".contains(c))
        && !value.ends_with(':')
        && value != "null";
    if is_plain { value } else { string(&value) }
}

fn cannot_hold(what: &str) -> String {
    format!("lnetctl YAML cannot hold {what}")
}
