//! Takes a running node from one plan to another.

use std::collections::HashMap;

use lnet_config::{Config, LocalNi, Peer, Plan};
use lnet_core::{Error, ErrorKind, Node, NodeBuilder, Pid, ProcessId};

use crate::{settings, steering};

/// A config names a peer by its NIDs alone, and those stand for either well-known PID.
const PEER_PIDS: [Pid; 2] = [Pid::LUSTRE, Pid::FALLBACK];

/// Gives a node that has just started all of `plan` that a [builder](crate::builder) does not hold:
/// peers, routes, forwarding, udsp rules, and the settings for health and routing.
///
/// With `check_routers_before_use` it waits until every gateway has been checked. Cancel-safe.
pub async fn configure(node: &Node, plan: &Plan) -> Result<(), Error> {
    add_peers(node, plan.config())?;
    steering::steer(node, None, plan);
    if plan.config().lnet().check_routers_before_use == Some(true) {
        // One check may ping twice at one PID, and once at the other.
        node.check_gateways(node.routing().check_timeout.saturating_mul(4)).await;
    }
    Ok(())
}

/// Changes `node`, which follows `old`, to follow `new`: wholly, or on an error not at all.
///
/// An NI that is the same in both keeps its connections, and one whose settings differ is
/// restarted. A route that is the same keeps its state. Not cancel-safe: a dropped call
/// leaves the node between the two plans.
pub async fn reconfigure(node: &Node, old: &Plan, new: &Plan) -> Result<(), Error> {
    refuse_fixed_settings(node, old.config(), new.config())?;
    let mut steps = Vec::new();
    let changed = async {
        change_nis(node, old, new, &mut steps).await?;
        change_peers(node, old, new)
    };
    if let Err(error) = changed.await {
        let peers = change_peers(node, new, old);
        return match undo(node, old, steps).await.and(peers) {
            Ok(()) => Err(error),
            Err(second) => Err(Error::new(
                second.kind(),
                format!("{}, and going back failed too: {}", error.cause(), second.cause()),
            )
            .with_fix("see which NIs are down, then remove them and add them again")),
        };
    }
    // Nothing from here on can fail.
    steering::steer(node, Some(old), new);
    let (before, after) = (old.config().lnet(), new.config().lnet());
    if before.transaction_timeout != after.transaction_timeout {
        node.set_timeout(after.transaction_timeout.unwrap_or(NodeBuilder::DEFAULT_TIMEOUT));
    }
    if (&before.allow, &before.nat) != (&after.allow, &after.nat) {
        node.set_admission(settings::admission(new.config()));
    }
    if before.discovery_disabled != after.discovery_disabled {
        node.set_discovery(after.discovery_disabled != Some(true));
    }
    Ok(())
}

/// Declares the peers of `config` to `node`, other than the node itself. [`configure`] does this
/// and more.
pub fn add_peers(node: &Node, config: &Config) -> Result<(), Error> {
    let own = node.nids();
    let mut others = config.peers().filter(|peer| !peer.nids().iter().any(|nid| own.contains(nid)));
    others.try_for_each(|peer| add_peer(node, peer))
}

fn refuse_fixed_settings(node: &Node, old: &Config, new: &Config) -> Result<(), Error> {
    let [before, after] = [old, new].map(|config| settings::StartOptions::new(config).settings);
    let name = match lnet_config::needs_restart(&before, &after) {
        _ if new.pid() != old.pid() && new.pid() != Some(node.pid()) => "pid",
        // A user who is refused one limit learns that the others are fixed too.
        Some(name) if name.starts_with("max_") => "max_*",
        Some(name) => name,
        None => return Ok(()),
    };
    Err(Error::new(ErrorKind::Config, format!("`{name}` cannot change while the node runs"))
        .with_fix("leave it as it was, or restart the node"))
}

/// Something done to the node's NIs, which may have to be undone.
enum Step<'a> {
    Started(&'a LocalNi),
    Stopped(&'a LocalNi),
}

/// New NIs go first: they are the likeliest to fail, and until then no traffic has been touched.
async fn change_nis<'a>(
    node: &Node,
    old: &'a Plan,
    new: &'a Plan,
    steps: &mut Vec<Step<'a>>,
) -> Result<(), Error> {
    let with_same_nid =
        |plan: &'a Plan, ni: &LocalNi| plan.nis().iter().find(|other| other.nid == ni.nid);
    let mut changed: Vec<_> = new.nis().iter().filter(|ni| !old.nis().contains(ni)).collect();
    changed.sort_by_key(|ni| with_same_nid(old, ni).is_some());
    for ni in changed {
        if let Some(before) = with_same_nid(old, ni) {
            stop(node, before).await?;
            steps.push(Step::Stopped(before));
        }
        start(node, new, ni)?;
        steps.push(Step::Started(ni));
    }
    for ni in old.nis().iter().filter(|ni| with_same_nid(new, ni).is_none()) {
        stop(node, ni).await?;
        steps.push(Step::Stopped(ni));
    }
    put_in_order(node, new)
}

/// Restores as much as it can, and returns the first failure.
async fn undo(node: &Node, old: &Plan, steps: Vec<Step<'_>>) -> Result<(), Error> {
    let mut result = Ok(());
    for step in steps.into_iter().rev() {
        result = result.and(match step {
            Step::Started(ni) => stop(node, ni).await,
            Step::Stopped(ni) => start(node, old, ni),
        });
    }
    result.and(put_in_order(node, old))
}

fn start(node: &Node, plan: &Plan, ni: &LocalNi) -> Result<(), Error> {
    node.add_interface(settings::interface(ni), settings::ni_driver(plan.config(), ni)?)
}

/// An NI that a failed roll-back left stopped can still be removed from the plan.
async fn stop(node: &Node, ni: &LocalNi) -> Result<(), Error> {
    if node.nids().contains(&ni.nid) { node.remove_interface(ni.nid).await } else { Ok(()) }
}

/// A restarted NI comes back last, which must not give the node another primary NID.
fn put_in_order(node: &Node, plan: &Plan) -> Result<(), Error> {
    node.order_interfaces(&plan.nis().iter().map(|ni| ni.nid).collect::<Vec<_>>())
}

fn change_peers(node: &Node, old: &Plan, new: &Plan) -> Result<(), Error> {
    // All removals come first, since a NID may move from one peer to another.
    for peer in only_in(old, new) {
        for pid in PEER_PIDS {
            node.remove_peer(ProcessId::new(peer.primary(), pid));
        }
    }
    only_in(new, old).try_for_each(|peer| add_peer(node, peer))
}

fn only_in<'a>(plan: &'a Plan, other: &'a Plan) -> impl Iterator<Item = &'a Peer> {
    let others: HashMap<_, _> = other.peers().map(|peer| (peer.primary(), peer)).collect();
    plan.peers().filter(move |peer| others.get(&peer.primary()) != Some(peer))
}

fn add_peer(node: &Node, peer: &Peer) -> Result<(), Error> {
    PEER_PIDS.into_iter().try_for_each(|pid| {
        let nids = peer.nids().iter().copied();
        node.add_peer(ProcessId::new(peer.primary(), pid), nids, peer.is_multi_rail())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_fixed_setting_may_state_its_default_but_not_change() {
        let old = Config::from_networks("tcp(lo)").unwrap();
        let node = crate::start(&old).await.unwrap();
        let refusal = |line: &str| {
            let new = Config::parse("test", &format!("[lnet]\n{line}")).unwrap();
            refuse_fixed_settings(&node, &old, &new).err().map(|error| error.cause().to_owned())
        };
        for (name, same, other) in [
            ("accept", "'all'", "'secure'"),
            ("accept_port", "988", "7988"),
            ("accept_port_bulk", "988", "7988"),
            ("accept_backlog", "1024", "5"),
            ("accept_timeout", "5", "6"),
            ("workers", "0", "2"),
            ("worker_cpus", "[]", "[0]"),
            ("busy_poll", "false", "true"),
            ("shm", "true", "false"),
            ("shm_other_users", "false", "true"),
        ] {
            assert_eq!(refusal(&format!("{name} = {same}")), None, "{name}");
            let expected = format!("`{name}` cannot change while the node runs");
            assert_eq!(refusal(&format!("{name} = {other}")), Some(expected));
        }
        assert_eq!(refusal("max_handshakes = 4096\nlnet_retry_count = 9\nallow = 'tcp'"), None);
        assert!(refusal("max_handshakes = 9").unwrap().starts_with("`max_*`"));
        assert!(
            refusal("consoles = 'tcp'").is_some() && refusal("selftest_memory = '9m'").is_some()
        );
    }
}
