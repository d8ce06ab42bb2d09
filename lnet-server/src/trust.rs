//! Saying whom a server trusts.

use std::collections::BTreeSet;

use lnet_config::{Config, NidSet};
use lnet_core::Node;
use lnet_selftest::Agent;
use lnet_setup::output;

pub(crate) fn report_admission(config: &Config) {
    let settings = config.lnet();
    let peers = settings.allow.as_deref().map_or("any host".into(), |sets| who(names(sets)));
    output::note(format_args!("note: {peers} may connect, and none is authenticated"));
    if let Some(nat) = settings.nat.as_deref().filter(|nat| !nat.is_empty()) {
        output::note(format_args!("note: any address may claim {}", names(nat).join(", ")));
    }
}

pub(crate) fn report_consoles(node: &Node, agent: &Agent, config: &Config) {
    let routed: BTreeSet<_> = node.routes().iter().map(|info| info.route.net()).collect();
    let routed = routed.iter().map(ToString::to_string).collect();
    let subnets = agent.consoles().into_iter().map(|(ip, bits)| format!("{ip}/{bits}"));
    let consoles = subnets.chain(config.lnet().consoles.as_deref().map_or(routed, names)).collect();
    output::note(format_args!("note: {} may run selftests here", who(consoles)));
}

fn names(sets: &[NidSet]) -> Vec<String> {
    sets.iter().map(NidSet::to_string).collect()
}

fn who(names: Vec<String>) -> String {
    match names.is_empty() {
        true => "no other host".to_owned(),
        false => format!("any host in {}", names.join(", ")),
    }
}
