//! What to say about a host name whose address may not be the one that the user meant.

use std::time::Duration;

use lnet_core::{Node, Target};

use crate::{
    setup::Setup,
    targets::{Named, host_name},
};

const PATIENCE: Duration = Duration::from_secs(1);

/// Where a peer's name led, for the message of a failure. `None` if it was named by its address.
pub fn resolution(setup: &Setup, item: &str, named: Named) -> Option<String> {
    let (name, ip) = (host_name(item)?, named.ip());
    if ip.is_loopback() {
        return Some(format!(
            "`{name}` resolves to {ip}, a loopback address that no other host can reach; correct \
             /etc/hosts, or give the address"
        ));
    }
    let first = named.guesses(setup).first().and_then(|it| setup.host.reaching(it.nid).ok());
    let way = first.map(|ni| format!(", which this host reaches through {}", ni.name()));
    Some(format!(
        "`{name}` resolves to {ip}{}; if that is the management network, give the fabric's address",
        way.unwrap_or_default()
    ))
}

/// Warns if the first peer that was named by a host name also has a NID in another of this host's
/// subnets. Names often lead to the management network.
pub async fn other_subnet(setup: &Setup, node: &Node, peers: &[(String, Named)]) -> Option<String> {
    let (name, named) = peers.iter().find_map(|(item, named)| Some((host_name(item)?, *named)))?;
    let used: Target = *named.guesses(setup).first().filter(|_| !setup.host.has(named.ip()))?;
    let own = setup.host.reaching(used.nid).ok()?;
    let reply = node.locate(used, PATIENCE).await.ok()?;
    reply.nids.iter().filter(|nid| nid.net() == used.nid.net()).find_map(|&nid| {
        let other = setup.host.reaching(nid).ok().filter(|ni| ni.shares_subnet(nid))?;
        let is_unused = !setup.host.has(nid.ip()) && !node.nids().contains(&other.nid());
        is_unused.then(|| {
            format!(
                "`{name}` resolves to {}, so {} was measured; if that is the management network, \
                 name {nid}, which this host reaches through {}",
                named.ip(),
                own.name(),
                other.name()
            )
        })
    })
}
