//! The hosts of one run, and how they are wired.
//!
//! Sites lie in a chain. Each has a tcp network, an o2ib network or both, and gateways join it to
//! the next.

use std::time::Duration;

use fastrand::Rng;
use lnet_core::{Net, NetType, Nid, Pid, Route};

use crate::journal::pick;

/// The smallest cluster.
pub const FEWEST_NODES: usize = 2;

/// A network that nobody is on. Routes to it run in a circle.
pub(crate) const NOWHERE: Net = Net::new(NetType::TCP, 99);

pub(crate) struct Topology {
    pub(crate) hosts: Vec<Host>,
    pub(crate) fabrics: Vec<Fabric>,
}

#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) nids: Vec<Nid>,
    /// `None` for a client that does not listen.
    pub(crate) pid: Option<Pid>,
    pub(crate) routes: Vec<Route>,
    pub(crate) is_router: bool,
    pub(crate) discovery: bool,
    site: usize,
}

/// The nature of one network.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fabric {
    pub(crate) net: Net,
    pub(crate) latency: Duration,
    pub(crate) bytes_per_second: u64,
    pub(crate) credits: Option<u32>,
    pub(crate) peer_credits: u32,
    /// On tcp, the pairs of bulk connections to each peer.
    pub(crate) connections: u32,
    /// On o2ib, how long an adapter takes to make a queue pair and connect it.
    pub(crate) set_up: Duration,
    /// On o2ib, the share of the answers to connection requests that is lost.
    pub(crate) lost_answers_percent: u32,
}

impl Topology {
    pub(crate) fn generate(rng: &mut Rng, nodes: usize) -> Self {
        let site_count = if nodes > 100 { 3 } else { rng.usize(1..=3).min(nodes.div_ceil(3)) };
        let sites: Vec<_> = (0..site_count as u16).map(|site| networks(rng, site)).collect();
        let fabrics = sites.iter().flatten().map(|&net| Fabric::generate(rng, net)).collect();
        let mut this = Self { hosts: Vec::new(), fabrics };

        for (site, pair) in sites.windows(2).enumerate() {
            let room = (nodes - site_count) / (site_count - 1);
            for _ in 0..(rng.usize(1..=3) + (nodes / 2000).min(5)).min(room) {
                let pid = pick(rng, &[Pid::LUSTRE, Pid::LUSTRE, Pid::FALLBACK]);
                this.add(rng, site, &pair.concat(), Some(pid), true);
            }
        }
        for index in 0..nodes - this.hosts.len() {
            let site = index % site_count;
            // Where a site has both networks, some hosts lack the RDMA one.
            let nets = &sites[site][..if rng.u8(..5) == 0 { 1 } else { sites[site].len() }];
            let listens = index < site_count.max(2) || rng.u8(..5) > 0;
            let pid = listens.then(|| pick(rng, &[Pid::LUSTRE, Pid::new(7001)]));
            this.add(rng, site, nets, pid, false);
        }
        this.add_routes(rng, &sites);
        if site_count > 1 && rng.u8(..4) == 0 {
            this.add_loop(&sites);
        }
        this
    }

    /// Hosts with one o2ib NI each, slow adapters, and a fabric that loses a few handshake packets.
    pub(crate) fn of_one_fabric(nodes: usize) -> Self {
        let fabric = Fabric {
            net: Net::new(NetType::O2IB, 0),
            latency: Duration::from_millis(1),
            bytes_per_second: 1000 << 20,
            credits: None,
            peer_credits: 8,
            connections: 1,
            set_up: Duration::from_millis(2),
            lost_answers_percent: 1,
        };
        let host = |index: u32| Host {
            nids: vec![Nid::numbered(10 << 24 | index << 8 | 1, fabric.net)],
            pid: Some(Pid::LUSTRE),
            routes: Vec::new(),
            is_router: false,
            discovery: true,
            site: 0,
        };
        Self { hosts: (0..nodes as u32).map(host).collect(), fabrics: vec![fabric] }
    }

    /// The NIDs of `to` that `from` has a network or a route for. There is at least one.
    pub(crate) fn names(&self, from: usize, to: usize) -> Vec<Nid> {
        let from = &self.hosts[from];
        let reaches = |nid: &Nid| {
            from.nid_on(nid.net()).is_some()
                || from.routes.iter().any(|route| route.net() == nid.net())
        };
        self.hosts[to].nids.iter().copied().filter(reaches).collect()
    }

    fn add(&mut self, rng: &mut Rng, site: usize, nets: &[Net], pid: Option<Pid>, is_router: bool) {
        let mut nids = Vec::new();
        for &net in nets {
            for _ in 0..pick(rng, &[1, 1, 2, 2, 3]) {
                // The address reads 10.HOST.HOST.RAIL.
                let address = 10 << 24 | (self.hosts.len() as u32) << 8 | (nids.len() as u32 + 1);
                nids.push(Nid::numbered(address, net));
            }
        }
        rng.shuffle(&mut nids);
        let discovery = is_router || rng.u8(..10) > 0;
        self.hosts.push(Host { nids, pid, routes: Vec::new(), is_router, discovery, site });
    }

    fn add_routes(&mut self, rng: &mut Rng, sites: &[Vec<Net>]) {
        let routers = self.hosts.iter().take_while(|host| host.is_router).count();
        let ranks = pick(rng, &[1, 1, 2]);
        for index in 0..self.hosts.len() {
            let host = &self.hosts[index];
            let (first, last) = (host.site, host.site + usize::from(host.is_router));
            let mut routes = Vec::new();
            for far in (0..first).chain(last + 1..sites.len()) {
                let (near, border) = if far < first { (first, first - 1) } else { (last, last) };
                let own: Vec<_> = sites[near].iter().filter_map(|&net| host.nid_on(net)).collect();
                for gateway in self.hosts[..routers].iter().filter(|router| router.site == border) {
                    let nid = gateway.nid_on(pick(rng, &own).net()).expect("it is on both sites");
                    let (hops, priority) = (near.abs_diff(far) as u8, rng.u32(..ranks));
                    let route = |&net| Route::new(net, nid).hops(hops).priority(priority);
                    routes.extend(sites[far].iter().map(route));
                }
            }
            self.hosts[index].routes = routes;
        }
    }

    /// Makes the first two routers each take the other for the way to [`NOWHERE`].
    fn add_loop(&mut self, sites: &[Vec<Net>]) {
        if !self.hosts[1].is_router {
            return;
        }
        let via = |host: &Host, site: usize| {
            Route::new(NOWHERE, host.nid_on(sites[site][0]).expect("it is on that site")).hops(2)
        };
        let [out, back] = [1, 0].map(|router| via(&self.hosts[router], 1));
        let entry = via(&self.hosts[0], 0);
        self.hosts[0].routes.push(out);
        self.hosts[1].routes.push(back);
        for host in self.hosts.iter_mut().filter(|host| host.site == 0 && !host.is_router) {
            host.routes.push(entry);
        }
    }
}

impl Host {
    fn nid_on(&self, net: Net) -> Option<Nid> {
        self.nids.iter().copied().find(|nid| nid.net() == net)
    }
}

impl Fabric {
    fn generate(rng: &mut Rng, net: Net) -> Self {
        Self {
            net,
            latency: Duration::from_millis(pick(rng, &[1, 1, 2, 10])),
            bytes_per_second: pick(rng, &[20, 100, 1000]) << 20,
            credits: pick(rng, &[None, Some(32), Some(256)]),
            peer_credits: pick(rng, &[2, 8, 8, 128]),
            connections: pick(rng, &[1, 1, 2]),
            set_up: Duration::ZERO,
            lost_answers_percent: 0,
        }
    }

    pub(crate) fn is_rdma(&self) -> bool {
        self.net.net_type() == NetType::O2IB
    }
}

/// A site's networks. Every host of the site is on the first.
fn networks(rng: &mut Rng, site: u16) -> Vec<Net> {
    let [tcp, o2ib] = [NetType::TCP, NetType::O2IB].map(|kind| Net::new(kind, site));
    pick(rng, &[&[tcp][..], &[o2ib], &[tcp, o2ib]]).to_vec()
}
