//! Writes our TOML, which holds everything.

use super::Conversion;
use super::values::{ip2nets_entries, list, networks_value, string, toml_assignment};
use crate::model::Model;
use crate::network_choice::NetworkChoice;
use crate::networks::NiSpec;
use crate::params::Module;
use crate::routes::DEFAULT_SENSITIVITY;

pub(super) fn write(model: &Model, out: &mut Conversion) {
    out.line("version = 1");
    if let Some(pid) = model.pid {
        out.line(format_args!("pid = {pid}"));
    }
    let is_plain =
        |ni: &NiSpec| ni.address.is_none() && ni.ranges.is_empty() && ni.tunables.is_empty();
    match &model.networks {
        NetworkChoice::Default => {}
        NetworkChoice::Networks(nis) if nis.iter().all(is_plain) => {
            out.line(format_args!("networks = {}", string(&networks_value(nis))));
        }
        NetworkChoice::Networks(nis) => nis.iter().for_each(|ni| net(ni, out)),
        NetworkChoice::Ip2nets(table) => {
            out.line("ip2nets = [");
            ip2nets_entries(table)
                .for_each(|entry| out.line(format_args!("    {},", string(&entry))));
            out.line("]");
        }
    }
    Module::ALL.into_iter().for_each(|module| parameters(model, module, out));
    routes(model, out);
    peers(model, out);
    rules(model, out);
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
    ni.tunables.iter().for_each(|setting| out.line(toml_assignment(setting)));
}

fn parameters(model: &Model, module: Module, out: &mut Conversion) {
    let own = model.parameters.iter().filter(|setting| setting.param.module == module);
    let mut lines: Vec<_> = own.map(toml_assignment).collect();
    match (module, model.forwarding, &model.ipif_name) {
        (Module::Lnet, Some(true), _) => lines.push("forwarding = \"enabled\"".to_owned()),
        (Module::Lnet, Some(false), _) => lines.push("forwarding = \"disabled\"".to_owned()),
        (Module::O2ib, _, Some(ipif)) => lines.push(format!("ipif_name = {}", string(&ipif.name))),
        _ => {}
    }
    if !lines.is_empty() {
        out.line(format_args!("\n[{}]\n{}", module.table_name(), lines.join("\n")));
    }
}

fn routes(model: &Model, out: &mut Conversion) {
    for route in model.routes.iter().map(|spec| &spec.route) {
        let (net, gateway) = route.key();
        out.line(format_args!("\n[[route]]\nnet = \"{net}\"\ngateway = \"{gateway}\""));
        if let Some(hops) = route.hops() {
            out.line(format_args!("hops = {hops}"));
        }
        if route.priority() != 0 {
            out.line(format_args!("priority = {}", route.priority()));
        }
        if route.health_sensitivity() != DEFAULT_SENSITIVITY {
            out.line(format_args!("health_sensitivity = {}", route.health_sensitivity()));
        }
    }
}

fn peers(model: &Model, out: &mut Conversion) {
    for peer in model.peers.iter().map(|spec| &spec.peer) {
        out.line(format_args!("\n[[peer]]\nnids = {}", list(peer.nids())));
        if !peer.is_multi_rail() {
            out.line("multi_rail = false");
        }
    }
}

fn rules(model: &Model, out: &mut Conversion) {
    for rule in model.rules.iter().map(|spec| &spec.rule) {
        out.line("\n[[udsp]]");
        rule.patterns().for_each(|(key, text)| out.line(format_args!("{key} = {}", string(text))));
        if let Some(priority) = rule.priority() {
            out.line(format_args!("priority = {priority}"));
        }
    }
}
