//! Writes our TOML, which holds everything.

use super::{Conversion, ip2nets_entries, networks_value, string};
use crate::config::Config;
use crate::networks::NiSpec;
use crate::params::{Module, Setting, Value};
use crate::resolve::Selection;
use crate::routes::USUAL_SENSITIVITY;

pub(super) fn write(config: &Config, out: &mut Conversion) {
    out.line("version = 1");
    if let Some(pid) = config.pid {
        out.line(format_args!("pid = {pid}"));
    }
    let is_plain =
        |ni: &NiSpec| ni.address.is_none() && ni.ranges.is_empty() && ni.tunables.is_empty();
    match &config.selection {
        Selection::Default => {}
        Selection::Networks(nis) if nis.iter().all(is_plain) => {
            out.line(format_args!("networks = {}", string(&networks_value(nis))));
        }
        Selection::Networks(nis) => nis.iter().for_each(|ni| net(ni, out)),
        Selection::Ip2nets(rules) => {
            out.line("ip2nets = [");
            ip2nets_entries(rules)
                .for_each(|entry| out.line(format_args!("    {},", string(&entry))));
            out.line("]");
        }
    }
    Module::ALL.into_iter().for_each(|module| parameters(config, module, out));
    routes(config, out);
    peers(config, out);
    rules(config, out);
}

fn net(ni: &NiSpec, out: &mut Conversion) {
    out.line(format_args!("\n[[net]]\nname = \"{}\"", ni.net));
    if let Some(name) = ni.interface_name() {
        out.line(format_args!("interfaces = {}", list([name])));
    }
    if let Some(nid) = ni.nid() {
        out.line(format_args!("nid = \"{nid}\""));
    }
    if !ni.ranges.is_empty() {
        out.line(format_args!("ip_range = {}", list(ni.ranges.iter().map(|range| &range.text))));
    }
    if let Some(cpts) = &ni.cpts {
        out.line(format_args!("cpts = \"{cpts}\""));
    }
    ni.tunables.iter().for_each(|setting| out.line(assignment(setting)));
}

fn parameters(config: &Config, module: Module, out: &mut Conversion) {
    let own = config.parameters.iter().filter(|setting| setting.param.module == module);
    let mut lines: Vec<_> = own.map(assignment).collect();
    match (module, config.forwarding, &config.ipif_name) {
        (Module::Lnet, Some(true), _) => lines.push("forwarding = \"enabled\"".to_owned()),
        (Module::Lnet, Some(false), _) => lines.push("forwarding = \"disabled\"".to_owned()),
        (Module::O2ib, _, Some(ipif)) => lines.push(format!("ipif_name = {}", string(&ipif.name))),
        _ => {}
    }
    if !lines.is_empty() {
        out.line(format_args!("\n[{}]\n{}", module.table_name(), lines.join("\n")));
    }
}

fn routes(config: &Config, out: &mut Conversion) {
    for route in config.routes.iter().map(|spec| &spec.route) {
        let (net, gateway) = route.key();
        out.line(format_args!("\n[[route]]\nnet = \"{net}\"\ngateway = \"{gateway}\""));
        if let Some(hops) = route.hops() {
            out.line(format_args!("hops = {hops}"));
        }
        if route.priority() != 0 {
            out.line(format_args!("priority = {}", route.priority()));
        }
        if route.health_sensitivity() != USUAL_SENSITIVITY {
            out.line(format_args!("health_sensitivity = {}", route.health_sensitivity()));
        }
    }
}

fn peers(config: &Config, out: &mut Conversion) {
    for peer in config.peers.iter().map(|spec| &spec.peer) {
        out.line(format_args!("\n[[peer]]\nnids = {}", list(peer.nids())));
        if !peer.is_multi_rail() {
            out.line("multi_rail = false");
        }
    }
}

fn rules(config: &Config, out: &mut Conversion) {
    for rule in config.rules.iter().map(|spec| &spec.rule) {
        out.line("\n[[udsp]]");
        rule.patterns().for_each(|(key, text)| out.line(format_args!("{key} = {}", string(text))));
        if let Some(priority) = rule.priority() {
            out.line(format_args!("priority = {priority}"));
        }
    }
}

pub(super) fn assignment(setting: &Setting) -> String {
    let value = match &setting.value {
        Value::Nids(sets) => list(sets),
        Value::Word(_) => string(&setting.spelling()),
        _ if setting.param.takes_list() => format!("[{}]", setting.spelling()),
        _ => setting.spelling(),
    };
    format!("{} = {value}", setting.param.name)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| string(&item.to_string())).collect();
    format!("[{}]", items.join(", "))
}
