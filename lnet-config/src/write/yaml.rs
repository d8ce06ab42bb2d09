//! Writes YAML that `lnetctl import` takes, laid out as `lnetctl export` 2.17 lays it out.

use super::{Conversion, IP2NETS_DIFFERS, string};
use crate::config::Config;
use crate::networks::{self, NiSpec};
use crate::params::lnetctl::{self, Section};
use crate::params::{Module, Setting, Values};
use crate::resolve::Selection;
use crate::routes::USUAL_SENSITIVITY;

pub(super) fn write(config: &Config, out: &mut Conversion) {
    let nis = self_contained_nis(config, out);
    if nis.iter().any(|ni| !ni.ranges.is_empty()) {
        ip2nets(&nis, out);
    } else if !nis.is_empty() {
        nets(&nis, out);
    }
    routes(config, out);
    peers(config, out);
    if let Some(on) = config.forwarding {
        out.line(format_args!("routing:\n    enable: {}", u8::from(on)));
    }
    for section in [Section::Buffers, Section::Global] {
        let lines = settings(section, Module::Lnet, &config.parameters);
        if !lines.is_empty() {
            out.line(format_args!("{}:\n    {}", section.key(), lines.join("\n    ")));
        }
    }
    rules(config, out);
    report_losses(config, &nis, out);
}

/// YAML has no place for a driver's parameters, so each NI is given them.
fn self_contained_nis(config: &Config, out: &mut Conversion) -> Vec<NiSpec> {
    let mut nis = match &config.selection {
        Selection::Default => Vec::new(),
        Selection::Networks(nis) => nis.clone(),
        Selection::Ip2nets(rules) => {
            out.lose(rules.span.clone(), IP2NETS_DIFFERS);
            let entries = rules.entries.iter();
            let nis = entries.flat_map(|entry| entry.nis.iter().map(move |ni| (entry, ni)));
            nis.map(|(entry, ni)| NiSpec { ranges: entry.patterns.clone(), ..ni.clone() }).collect()
        }
    };
    for ni in &mut nis {
        let module = Module::of(ni.net);
        ni.tunables = config.parameters.overlaid(&ni.tunables);
        ni.tunables.retain(|param| Some(param.module) == module && lnetctl::is_tunable(param));
        if module == Some(Module::O2ib) && ni.is_unplaced() {
            ni.interface = config.ipif_name.clone();
        }
    }
    nis
}

fn nets(nis: &[NiSpec], out: &mut Conversion) {
    out.line("net:");
    // Among others, an NI that names no interface would be taken for a misplaced `-`.
    for group in nis.chunk_by(|a, b| a.net == b.net && !a.is_unplaced() && !b.is_unplaced()) {
        out.line(format_args!("-     net type: {}\n      local NI(s):", group[0].net));
        for ni in group {
            let mut lines = Vec::from_iter(ni.nid().map(|nid| format!("nid: {}", scalar(nid))));
            lines.extend(ni_lines(ni));
            if lines.is_empty() {
                lines.push("{}".to_owned());
            }
            item("      ", &lines, out);
        }
    }
}

fn ip2nets(nis: &[NiSpec], out: &mut Conversion) {
    out.line("ip2nets:");
    for ni in nis {
        let mut lines = vec![format!("net-spec: {}", ni.net)];
        let ranges = ni.ranges.iter().enumerate();
        let ranges = ranges.map(|(index, range)| format!("{index}: {}", string(&range.text)));
        lines.extend(nested("ip-range", ranges.collect()));
        lines.extend(ni_lines(ni));
        item("", &lines, out);
        if ni.address.is_some() {
            out.lose(ni.span(), cannot_hold("an NI's `nid` in `ip2nets`"));
        }
    }
}

fn ni_lines(ni: &NiSpec) -> Vec<String> {
    let interface = ni.interface_name().map(|name| format!("0: {}", scalar(name)));
    let mut lines = nested("interfaces", Vec::from_iter(interface));
    if let Some(module) = Module::of(ni.net) {
        for section in [Section::Tunables, Section::LndTunables] {
            lines.extend(nested(section.key(), settings(section, module, &ni.tunables)));
        }
    }
    lines.extend(ni.cpts.as_ref().map(|list| format!("CPT: \"[{list}]\"")));
    lines
}

fn routes(config: &Config, out: &mut Conversion) {
    if !config.routes.is_empty() {
        out.line("route:");
    }
    for route in config.routes.iter().map(|spec| &spec.route) {
        let mut lines = vec![
            format!("net: {}", route.net()),
            format!("gateway: {}", scalar(route.gateway())),
            format!("hop: {}", route.hops().map_or(-1, i32::from)),
            format!("priority: {}", route.priority()),
        ];
        if route.health_sensitivity() != USUAL_SENSITIVITY {
            lines.push(format!("health_sensitivity: {}", route.health_sensitivity()));
        }
        item("", &lines, out);
    }
}

fn peers(config: &Config, out: &mut Conversion) {
    if config.peers.iter().len() > 0 {
        out.line("peer:");
    }
    for peer in config.peers.iter().map(|spec| &spec.peer) {
        let mut lines = vec![
            format!("primary nid: {}", scalar(peer.primary())),
            format!("Multi-Rail: {}", peer.is_multi_rail()),
            "peer ni:".to_owned(),
        ];
        lines.extend(peer.nids().iter().map(|nid| format!("-     nid: {}", scalar(nid))));
        item("", &lines, out);
    }
}

fn rules(config: &Config, out: &mut Conversion) {
    if !config.rules.is_empty() {
        out.line("udsp:");
    }
    for (index, rule) in config.rules.iter().map(|spec| &spec.rule).enumerate() {
        out.line(format_args!("    - idx: {index}"));
        rule.patterns()
            .for_each(|(key, text)| out.line(format_args!("      {key}: {}", scalar(text))));
        if let Some(priority) = rule.priority() {
            out.line(format_args!("      action:\n          priority: {priority}"));
        }
    }
}

fn report_losses(config: &Config, nis: &[NiSpec], out: &mut Conversion) {
    for setting @ Setting { param, name, .. } in config.parameters.iter() {
        let what = format!("`{}` of `{}`", param.name, param.module.kernel_name());
        if lnetctl::name_of(param).is_none() {
            out.mark(setting, &cannot_hold(&what));
        } else if param.module != Module::Lnet
            && nis.iter().all(|ni| ni.tunables.get(param).is_none())
        {
            out.lose(name.clone(), cannot_hold(&what) + " without a network of that driver");
        }
    }
    for Setting { param, name, .. } in nis.iter().flat_map(|ni| ni.tunables.iter()) {
        if let Some(key) = lnetctl::name_of(param).filter(|n| !n.is_imported()).map(|n| n.key) {
            let message = format!("`{key}` is written, but lnetctl 2.17 skips it on import");
            out.lose(name.clone(), message);
        }
    }
    if let Some(ni) = nis.iter().find(|ni| ni.address.is_some() && ni.interface.is_none()) {
        out.lose(ni.span(), networks::NID_ALONE);
    }
    if let Some(ni) = nis.iter().find(|ni| ni.interface_name() == Some("lo")) {
        out.lose(ni.span(), "the kernel would refuse an NI on the interface `lo`");
    }
    if let Some(ni) = networks::odd_one_out(nis) {
        out.lose(ni.span(), "the kernel would give all NIs of a network the last one's `tunables`");
    }
    for spec in &config.rules {
        spec.rule.import_problem().into_iter().for_each(|why| out.lose(spec.span.clone(), why));
    }
    if config.pid.is_some() {
        out.lose(None, cannot_hold("`pid`"));
    }
}

fn settings(section: Section, module: Module, values: &Values) -> Vec<String> {
    section.numbers(module, values).map(|(key, number)| format!("{key}: {number}")).collect()
}

/// `key` with `lines` below it, or nothing if there are none.
fn nested(key: &str, lines: Vec<String>) -> Vec<String> {
    let header = (!lines.is_empty()).then(|| format!("{key}:"));
    header.into_iter().chain(lines.iter().map(|line| format!("      {line}"))).collect()
}

fn item(indent: &str, lines: &[String], out: &mut Conversion) {
    for (index, line) in lines.iter().enumerate() {
        out.line(format_args!("{indent}{}     {line}", if index == 0 { '-' } else { ' ' }));
    }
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
