//! Writes modprobe options that kernel LNet reads as we do.

use super::Conversion;
use super::values::{IP2NETS_DIFFERS, ip2nets_entries, networks_value};
use crate::model::Model;
use crate::network_choice::NetworkChoice;
use crate::networks::NiSpec;
use crate::params::{Module, Value, Values};
use crate::routes::{DEFAULT_SENSITIVITY, RouteSpec};

/// Linux refuses a longer string as a module's parameter.
const LONGEST_VALUE: usize = 1024;

pub(super) fn write(model: &Model, out: &mut Conversion) {
    let mut parameters = model.parameters.clone();
    match &model.networks {
        NetworkChoice::Default => {}
        NetworkChoice::Networks(nis) => {
            networks(nis, out);
            move_tunables_to_parameters(nis, &mut parameters, out);
        }
        NetworkChoice::Ip2nets(table) => entries("ip2nets", ip2nets_entries(table), out),
    }
    routes(&model.routes, out);
    if let Some(on) = model.forwarding {
        text(Module::Lnet, "forwarding", if on { "enabled" } else { "disabled" }, out);
    }
    for setting in parameters.iter() {
        let (module, name) = (setting.param.module, setting.param.name);
        match &setting.value {
            _ if setting.param.toml_only => {
                out.write_in_comment(setting, &cannot_hold(&format!("`{name}`")))
            }
            Value::Word(word) => text(module, name, word, out),
            _ => out.line(format_args!(
                "options {} {name}={}",
                module.kernel_name(),
                setting.spelling()
            )),
        }
    }
    if let Some(ipif) = &model.ipif_name {
        text(Module::O2ib, "ipif_name", &ipif.name, out);
    }
    if model.pid.is_some() {
        out.report_loss(None, cannot_hold("`pid`"));
    }
    if let Some(first) = model.peers.iter().next() {
        out.report_loss(first.span.clone(), cannot_hold("peers"));
    }
    if let Some(first) = model.rules.first() {
        out.report_loss(first.span.clone(), cannot_hold("udsp rules"));
    }
}

fn networks(nis: &[NiSpec], out: &mut Conversion) {
    if let Some(ni) = nis.iter().find(|ni| ni.address.is_some()) {
        out.report_loss(
            ni.span(),
            cannot_hold("an NI's `nid`") + ": it takes its interface's first address",
        );
    }
    let Some(by_address) = nis.iter().find(|ni| !ni.ranges.is_empty()) else {
        return text(Module::Lnet, "networks", &networks_value(nis), out);
    };
    out.report_loss(by_address.net_span.clone(), IP2NETS_DIFFERS);
    let entry = |ni: &NiSpec| {
        let ranges: Vec<_> = ni.ranges.iter().map(|range| &*range.text).collect();
        let ranges = if ranges.is_empty() { "*.*.*.*".to_owned() } else { ranges.join(" ") };
        format!("{} {ranges}", networks_value(std::slice::from_ref(ni)))
    };
    entries("ip2nets", nis.iter().map(entry), out);
}

/// A tunable becomes its driver's parameter where all of the driver's NIs agree on it.
fn move_tunables_to_parameters(nis: &[NiSpec], parameters: &mut Values, out: &mut Conversion) {
    let mut tunables = Values::default();
    nis.iter().flat_map(|ni| ni.tunables.iter()).for_each(|setting| tunables.set(setting.clone()));
    for setting in tunables.iter() {
        let param = setting.param;
        let mut same_driver = nis.iter().filter(|ni| Module::of(ni.net) == Some(param.module));
        if same_driver.all(|ni| ni.tunables.get(param).or(parameters.get(param)) == Some(setting)) {
            parameters.set(setting.clone());
        } else {
            let what = format!("a `{}` that differs between the NIs of one driver", param.name);
            out.report_loss(setting.name.clone(), cannot_hold(&what));
        }
    }
}

fn routes(routes: &[RouteSpec], out: &mut Conversion) {
    if let Some(spec) =
        routes.iter().find(|spec| spec.route.health_sensitivity() != DEFAULT_SENSITIVITY)
    {
        out.report_loss(spec.span.clone(), cannot_hold("a route's `health_sensitivity`"));
    }
    let shared = |spec: &RouteSpec| (spec.route.net(), spec.route.hops(), spec.route.priority());
    let entry = |group: &[RouteSpec]| {
        let (net, hops, priority) = shared(&group[0]);
        let hops = hops.map(|hops| format!(" {hops}")).unwrap_or_default();
        let priority = if priority == 0 { String::new() } else { format!(":{priority}") };
        let gateways = group.iter().map(|spec| format!(" {}{priority}", spec.route.gateway()));
        format!("{net}{hops}{}", gateways.collect::<String>())
    };
    if !routes.is_empty() {
        entries("routes", routes.chunk_by(|a, b| shared(a) == shared(b)).map(entry), out);
    }
}

fn entries(name: &str, entries: impl Iterator<Item = String>, out: &mut Conversion) {
    text(Module::Lnet, name, &entries.collect::<Vec<_>>().join("; "), out);
}

fn text(module: Module, name: &str, value: &str, out: &mut Conversion) {
    if value.contains(|c: char| c == '"' || c.is_control()) {
        return out.report_loss(
            None,
            cannot_hold(&format!("a `{name}` with quotes or line breaks in it")),
        );
    }
    if value.len() > LONGEST_VALUE {
        let message = format!(
            "the kernel would refuse `{name}`, which comes to more than {LONGEST_VALUE} \
             characters; shorten it with ranges, or use YAML"
        );
        out.report_loss(None, message);
    }
    let value = value.replace('\\', "\\\\");
    out.line(format_args!("options {} {name}=\"{value}\"", module.kernel_name()));
}

fn cannot_hold(what: &str) -> String {
    format!("modprobe options cannot hold {what}")
}
