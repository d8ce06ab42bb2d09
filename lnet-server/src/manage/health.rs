//! `net set --health`, `peer set` and `debug recovery`. Health belongs to the paths between NIs.

use std::collections::BTreeMap;

use lnet_core::{Error, ErrorKind, Nid, Node, PathInfo};
use serde_json::Value;

use super::layout::{Layout, Listing};

/// `only` is one of the node's own NIDs, or `None` for all.
pub(super) fn set_local(node: &Node, only: Option<Nid>, health: u16) {
    node.set_path_health(health, |local, _| only.is_none_or(|nid| nid == local));
}

pub(super) fn set_peer(node: &Node, only: Option<Nid>, health: Option<u16>) -> Result<(), Error> {
    let health = health.ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "setting --state is not supported")
            .with_fix("use --health, or `lnet peer del` to have it discovered anew")
    })?;
    let count = node.set_path_health(health, |_, peer| only.is_none_or(|nid| nid == peer.nid));
    // A path that was never used has full health already.
    match only.filter(|_| count == 0 && health < PathInfo::FULL_HEALTH) {
        Some(nid) => Err(Error::new(ErrorKind::NoMatch, format!("no path to {nid} is in use"))
            .with_fix("to keep traffic off it for good, add a rule with `lnet udsp add`")),
        None => Ok(()),
    }
}

/// The local NIs, or the peers', whose best path has less than full health.
pub(super) fn recovering(node: &Node, local: bool) -> Listing {
    let mut best = BTreeMap::new();
    for path in node.paths() {
        let health = best.entry(if local { path.local } else { path.peer.nid }).or_insert(0);
        *health = path.health.max(*health);
    }
    best.retain(|_, health| *health < PathInfo::FULL_HEALTH);
    let items =
        best.keys().enumerate().map(|(index, nid)| (format!("nid-{index}"), nid.to_string()));
    let section = if local { "Local NI recovery" } else { "Peer NI recovery" };
    Listing::new(section, items.collect::<Value>(), Layout::CLASSIC)
}
