//! Choosing the network to survey, from what the ranks have.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use ipnet::IpNet;
use lnet_core::{Net, NetType, driver::Interface};
use serde::{Deserialize, Serialize};

/// An NI that a rank could start.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) fabric: Fabric,
    pub(crate) address: IpAddr,
    rdma: bool,
    /// 0 if it is not known.
    megabits: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Fabric {
    pub(crate) net: Net,
    /// A config's network is one fabric, whatever subnets it spans.
    pub(crate) subnet: Option<IpNet>,
}

impl Offer {
    pub(crate) fn new(ni: &Interface, configured: bool) -> Self {
        let (net, address) = (ni.nid().net(), ni.nid().ip());
        let subnet = IpNet::new(address, ni.prefix_len()).ok().filter(|_| !configured);
        let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", ni.device()));
        let megabits = speed.ok().and_then(|text| text.trim().parse().ok());
        Self {
            fabric: Fabric { net, subnet: subnet.map(|subnet| subnet.trunc()) },
            address,
            rdma: net.net_type() == NetType::O2IB,
            megabits: megabits.filter(|&megabits| megabits != u32::MAX).unwrap_or(0),
        }
    }
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.net.fmt(f)?;
        self.subnet.map_or(Ok(()), |subnet| write!(f, " in {subnet}"))
    }
}

/// Of the fabrics that half of the ranks have: the fastest, then one that holds none of the
/// `management` addresses, then RDMA. The others in its subnet follow it.
pub(crate) fn choose(ranks: &[Vec<Offer>], management: &[IpAddr]) -> Vec<Fabric> {
    let mut fabrics = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (rank, offers) in ranks.iter().enumerate() {
        for offer in offers {
            fabrics.entry(&offer.fabric).or_default().entry(rank).or_insert(offer);
        }
    }
    let management: BTreeSet<_> = management.iter().collect();
    let rank_of = |(fabric, offers): (&Fabric, BTreeMap<_, &Offer>)| {
        // A container bridge has the same address on every host.
        let addresses: BTreeSet<_> = offers.values().map(|offer| &offer.address).collect();
        let mut speeds: Vec<_> = offers.values().map(|offer| offer.megabits).collect();
        speeds.sort_unstable();
        let (apart, rdma) = (addresses.is_disjoint(&management), offers.values().any(|o| o.rdma));
        let rank = (speeds[speeds.len() / 2], apart, rdma, addresses.len());
        (addresses.len() >= ranks.len().div_ceil(2).max(2)).then(|| (rank, fabric.clone()))
    };
    let ranked: BTreeSet<_> = fabrics.into_iter().filter_map(rank_of).collect();
    let subnet = ranked.last().map(|(_, best)| best.subnet);
    ranked
        .into_iter()
        .rev()
        .map(|(_, fabric)| fabric)
        .filter(|it| Some(it.subnet) == subnet)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four hosts, each with the NIs whose count of hosts takes it in. `N` is the host's number.
    fn chosen(nis: &[(&str, u32, usize)]) -> Option<String> {
        let host = |number: usize| -> Vec<_> {
            let offer = |&(nid, megabits, _): &(&str, u32, usize)| {
                let nid = nid.replace('N', &number.to_string()).parse().unwrap();
                Offer { megabits, ..Offer::new(&Interface::new(nid, "none", 24), false) }
            };
            nis.iter().filter(|ni| number <= ni.2).map(offer).collect()
        };
        let hosts: Vec<_> = (1..=4).map(host).collect();
        choose(&hosts, &["10.0.0.2".parse().unwrap()]).first().map(|fabric| fabric.to_string())
    }

    #[test]
    fn the_fabric_is_told_from_the_other_networks() {
        let (management, bridge) = (("10.0.0.N@tcp", 1000, 4), ("172.17.0.1@tcp", 10_000, 4));
        let ib = [("10.1.0.N@tcp", 100_000, 3), ("10.1.0.N@o2ib", 100_000, 3)];
        for (nis, expected) in [
            (&[management, bridge, ib[0], ib[1]][..], Some("o2ib in 10.1.0.0/24")),
            (&[management, ("10.1.0.N@tcp", 1000, 4)], Some("tcp in 10.1.0.0/24")),
            (&[management, ("10.1.0.N@tcp", 100, 4)], Some("tcp in 10.0.0.0/24")),
            (&[management, bridge, ("10.1.0.N@tcp", 100_000, 1)], Some("tcp in 10.0.0.0/24")),
            (&[bridge], None),
        ] {
            assert_eq!(chosen(nis).as_deref(), expected);
        }
    }
}
