//! From what a user calls a peer to its NIDs.

use std::net::IpAddr;

use lnet_config::{expand_nids, read_nids};
use lnet_core::{
    Address, Error, ErrorKind, Net, NetType, Nid, Pid, PingReply, Target, driver::Interface,
};
use lnet_report::Skipped;

use crate::{
    host::{self, O2IB, TCP},
    setup::{Setup, wrong_config},
};

/// Each name that has no answer takes the whole timeout.
const LOOKUPS_AT_ONCE: usize = 64;
/// A longer list is a mistake, and would take long to look up.
const MOST_TARGETS: usize = 4096;

/// One item of a list.
#[derive(Clone, Copy)]
pub enum Named {
    /// A NID, with or without a PID.
    Nid(Target),
    /// It stands for every network that is shared with the host.
    Host {
        /// The host's address.
        ip: IpAddr,
        /// The process, if one is named.
        pid: Option<Pid>,
    },
}

/// What the items of `lists` stand for.
pub async fn parse(lists: &[String]) -> Result<Vec<Named>, Error> {
    Ok(parse_with_names(lists).await?.into_iter().map(|(_, named)| named).collect())
}

/// Each item as it is written, and what it stands for.
pub async fn parse_with_names(lists: &[String]) -> Result<Vec<(String, Named)>, Error> {
    parse_each(lists).await?.into_iter().map(|(name, named)| Ok((name, named?))).collect()
}

/// The inner error is that of a host name with no address.
pub async fn parse_each(lists: &[String]) -> Result<Vec<(String, Result<Named, Error>)>, Error> {
    let all = expand(lists)?;
    let mut parsed = Vec::new();
    for items in all.chunks(LOOKUPS_AT_ONCE) {
        let start = |item: &String| {
            let item = item.clone();
            tokio::spawn(async move { parse_one(&item).await })
        };
        for (item, lookup) in items.iter().zip(items.iter().map(start).collect::<Vec<_>>()) {
            match lookup.await.map_err(|_| Error::shut_down())? {
                Err(error) if host_name(item).is_none() => return Err(error),
                named => parsed.push((item.clone(), named)),
            }
        }
    }
    Ok(parsed)
}

/// The items of `lists`. As with pdsh, `^FILE` stands for the lines of a file, and `^-` for standard input.
pub fn expand(lists: &[String]) -> Result<Vec<String>, Error> {
    let mut all = Vec::new();
    for list in lists {
        let items = list
            .strip_prefix('^')
            .map_or_else(|| expand_nids(list), read_nids)
            .map_err(wrong_config)?;
        if items.is_empty() || items.len() > MOST_TARGETS {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("`{list}` names {} peers", items.len()),
            )
            .with_fix(format!("name from 1 to {MOST_TARGETS}, as in 10.0.0.[1-8]@o2ib")));
        }
        all.extend(items);
    }
    Ok(all)
}

/// The host name in an item, if it has one in place of an address.
pub fn host_name(item: &str) -> Option<String> {
    let Address { host, net, .. } = item.parse().ok()?;
    let has_addresses =
        net.is_none_or(|net| [NetType::TCP, NetType::O2IB].contains(&net.net_type()));
    (has_addresses && host.parse::<IpAddr>().is_err()).then_some(host)
}

impl Named {
    /// The peer's address.
    pub fn ip(self) -> IpAddr {
        match self {
            Self::Nid(target) => target.nid.ip(),
            Self::Host { ip, .. } => ip,
        }
    }

    /// Its PID, if one is named.
    pub fn pid(self) -> Option<Pid> {
        match self {
            Self::Nid(Target { pid, .. }) | Self::Host { pid, .. } => pid,
        }
    }

    /// The NIDs at which to look for it.
    pub fn guesses(self, setup: &Setup) -> Vec<Target> {
        let (ip, pid) = match self {
            Self::Nid(target) => return vec![target],
            Self::Host { ip, pid } => (ip, pid),
        };
        let mut nets: Vec<Net> = match &setup.configured {
            Some(nis) => nis.iter().map(|ni| ni.nid().net()).collect(),
            None => {
                let rdma = setup.host.reaching(Nid::new(ip, O2IB)).and_then(|ni| host::probe(&ni));
                [TCP].into_iter().chain(rdma.is_ok().then_some(O2IB)).collect()
            }
        };
        // TCP gives the quickest and clearest refusals.
        nets.sort();
        nets.dedup();
        if !setup.host.is_near(ip) {
            let mut remote: Vec<_> = setup.config.routes().map(|route| route.net()).collect();
            remote.sort();
            remote.dedup();
            remote.retain(|&net| !setup.gateways(Nid::new(ip, net)).is_empty());
            // With no networks named, a guess of a local one could only get in the routes' way.
            if setup.configured.is_none() && !remote.is_empty() {
                nets.clear();
            }
            nets.extend(remote);
        }
        nets.into_iter().map(|net| Target { nid: Nid::new(ip, net), pid }).collect()
    }
}

/// The first answer among `guesses`, or the first error.
pub async fn first_answer<F: Future<Output = Result<PingReply, Error>>>(
    guesses: &[Target],
    ask: impl Fn(Target) -> F,
) -> Result<PingReply, Error> {
    let mut first_error = None;
    for &guess in guesses {
        match ask(guess).await {
            Ok(reply) => return Ok(reply),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| Error::new(ErrorKind::InvalidInput, "no peer was named")))
}

/// One of a peer's NIDs on each network that this host can share with it.
pub fn shared(setup: &Setup, peer: &PingReply, skipped: &mut Vec<Skipped>) -> Vec<Target> {
    let named = peer.peer.nid.ip();
    let is_routed = |nid| !setup.gateways(nid).is_empty();
    let mut nids = peer.nids.clone();
    nids.sort_by_key(|nid| nid.ip() != named);
    let mut targets: Vec<Target> = Vec::new();
    let mut problems: Vec<(NetType, String)> = Vec::new();
    for nid in nids {
        if targets.iter().all(|target| target.nid.net() != nid.net()) {
            let behind_a_router = is_routed(peer.peer.nid) && is_routed(nid);
            match if behind_a_router { Ok(()) } else { can_reach(setup, nid, named) } {
                Ok(()) => targets.push(Target { nid, pid: Some(peer.peer.pid) }),
                Err(reason) => problems.push((nid.net().net_type(), reason)),
            }
        }
    }
    for driver in [NetType::O2IB, NetType::TCP] {
        if targets.iter().all(|target| target.nid.net().net_type() != driver) {
            let problem = problems.iter().find(|(other, _)| *other == driver);
            let absent = format!("{named} has no {driver} NID");
            skipped.push(Skipped::new(driver, problem.map_or(&absent, |(_, reason)| reason)));
        }
    }
    targets
}

/// An address other than the one that the user named must be in a subnet of ours.
fn can_reach(setup: &Setup, nid: Nid, named: IpAddr) -> Result<(), String> {
    let fits = |ni: &Interface| {
        let near = nid.ip() == named || (ni.shares_subnet(nid) && !nid.ip().is_loopback());
        near && ni.nid().net() == nid.net()
    };
    let apart = || format!("this node has no NI in the subnet and network of {nid}");
    match &setup.configured {
        Some(nis) => nis.iter().any(fits).then_some(()).ok_or_else(apart),
        None => {
            let ni = setup.host.reaching(nid).ok().filter(fits).ok_or_else(apart)?;
            host::probe(&ni).map_err(|error| error.to_string())
        }
    }
}

/// The first NID on each network.
pub fn one_per_network(nids: impl IntoIterator<Item = Nid>, pid: Option<Pid>) -> Vec<Target> {
    let mut targets: Vec<Target> = Vec::new();
    for nid in nids {
        if targets.iter().all(|target| target.nid.net() != nid.net()) {
            targets.push(Target { nid, pid });
        }
    }
    targets
}

async fn parse_one(item: &str) -> Result<Named, Error> {
    let address: Address = item.parse()?;
    let look_up = async || {
        let ips = address.look_up().await?;
        Ok::<_, Error>(*ips.iter().find(|ip| ip.is_ipv4()).unwrap_or(&ips[0]))
    };
    let nid = match address.net {
        None => return Ok(Named::Host { ip: look_up().await?, pid: address.pid }),
        Some(net) if [NetType::TCP, NetType::O2IB].contains(&net.net_type()) => {
            Nid::new(look_up().await?, net)
        }
        Some(net) => format!("{}@{net}", address.host).parse()?,
    };
    Ok(Named::Nid(Target { nid, pid: address.pid }))
}

/// What the library reads as a target, this must read the same.
#[cfg(fuzzing)]
pub fn fuzz(item: &str) {
    let Ok(Address { pid, host, net, .. }) = item.parse() else { return };
    if let (Ok(ip), Some(net), Ok(target)) = (host.parse(), net, item.parse::<Target>()) {
        assert_eq!((target.pid, target.nid), (pid, Nid::new(ip, net)));
    }
}
