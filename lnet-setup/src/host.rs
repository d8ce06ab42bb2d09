//! Choosing this host's interfaces when no config names them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use lnet_core::{Error, ErrorKind, Net, NetType, Nid, driver::Interface};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The network `tcp`.
pub const TCP: Net = Net::new(NetType::TCP, 0);
/// The network `o2ib`.
pub const O2IB: Net = Net::new(NetType::O2IB, 0);

/// This host's interfaces.
#[derive(Clone)]
pub struct Host(lnet_config::Host);

impl Host {
    /// Reads them as they are now.
    pub fn current() -> Result<Self, Error> {
        lnet_node::this_host().map(Self)
    }

    /// A tcp NI for every usable interface, with loopback last.
    pub fn tcp(&self) -> Vec<Interface> {
        let mut usable: Vec<_> =
            self.0.interfaces().iter().filter(|link| link.is_usable()).collect();
        usable.sort_by_key(|link| (link.is_loopback(), !link.has_rdma()));
        let mut nis: Vec<Interface> = Vec::new();
        for ni in usable.into_iter().filter_map(|link| first_ni(link, TCP)) {
            // Unnumbered and bridged interfaces can repeat an address.
            if nis.iter().all(|earlier| earlier.nid() != ni.nid()) {
                nis.push(ni);
            }
        }
        nis
    }

    /// Whether a server may take `ni` without being told to: its address is private, or its
    /// interface has an RDMA device and so is on a fabric.
    pub fn is_private(&self, ni: &Interface) -> bool {
        let is_private = match ni.nid().ip() {
            // The second is 100.64.0.0/10, which clouds and overlay networks use.
            IpAddr::V4(ip) => ip.is_private() || ip.to_bits() >> 22 == 0x191 || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local(),
        };
        let has_rdma = |link: &lnet_config::Interface| link.name() == ni.name() && link.has_rdma();
        is_private || ni.nid().ip().is_loopback() || self.0.interfaces().iter().any(has_rdma)
    }

    /// An o2ib NI for every interface on which the driver can run, or why there is none.
    pub fn o2ib(&self) -> Result<Vec<Interface>, Error> {
        lnd_o2ib::probe(None)?;
        let mut problem = Error::new(
            ErrorKind::Device,
            "no interface with an RDMA device is up and has an IPv4 address",
        )
        .with_fix("see `rdma link`, then bring that interface up and give it an address");
        let mut nis = Vec::new();
        for link in self.0.interfaces().iter().filter(|link| link.is_usable() && link.has_rdma()) {
            match first_ni(link, O2IB).map(|ni| probe(&ni).map(|()| ni)) {
                Some(Ok(ni)) => nis.push(ni),
                Some(Err(error)) => problem = error,
                None => {}
            }
        }
        if nis.is_empty() { Err(problem) } else { Ok(nis) }
    }

    /// tcp on loopback.
    pub fn loopback(&self) -> Result<Interface, Error> {
        let link = self.0.interfaces().iter().find(|link| link.is_loopback() && link.is_usable());
        link.and_then(|link| first_ni(link, TCP)).ok_or_else(|| {
            Error::new(ErrorKind::Device, "the loopback interface is down")
                .with_fix("run `ip link set lo up`")
        })
    }

    /// The NI from which the routing table would reach `target`. It sends nothing.
    pub fn reaching(&self, target: Nid) -> Result<Interface, Error> {
        let ip = target.ip();
        let any: IpAddr =
            if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let unreachable = |reason: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unreachable, format!("no interface reaches {ip}: {reason}"))
                .with_fix("check the address, `ip link` and `ip route`, or name an interface with --networks; for a peer behind an LNet router, give the route in --config")
        };
        let source = UdpSocket::bind((any, 0))
            .and_then(|socket| socket.connect((ip, 9)).and_then(|()| socket.local_addr()))
            .map_err(|error| unreachable(&error))?
            .ip();
        let ni = self.addresses().find(|&(_, address, _)| address == source);
        let (link, _, prefix_len) =
            ni.ok_or_else(|| unreachable(&"its route has no source address"))?;
        if !link.is_usable() {
            return Err(unreachable(&format!("{} is down or has no carrier", link.name())));
        }
        Ok(Interface::new(Nid::new(source, target.net()), link.name(), prefix_len))
    }

    /// `first`, and an NI on every other interface in its subnet, if `target` is in it too and
    /// Linux is set to keep those interfaces apart.
    pub fn rails(&self, first: Interface, target: Nid) -> Vec<Interface> {
        if !target.ip().is_ipv4() || !first.shares_subnet(target) || self.has(target.ip()) {
            return vec![first];
        }
        let mut rails = vec![first.clone()];
        let mut is_safe = true;
        for (link, ip, prefix_len) in self.addresses() {
            let ni = Interface::new(Nid::new(ip, target.net()), link.name(), prefix_len);
            let is_new =
                |known: &Interface| known.nid() != ni.nid() && known.device() != ni.device();
            let is_rail = link.is_usable()
                && prefix_len == first.prefix_len()
                && ni.shares_subnet(target)
                && rails.iter().all(is_new)
                && probe(&ni).is_ok();
            is_safe &= link.can_share_subnet() || !(is_rail || ni == first);
            rails.extend(is_rail.then_some(ni));
        }
        if is_safe { rails } else { vec![first] }
    }

    /// Whether `ip` is in the subnet of one of this host's addresses.
    pub fn is_near(&self, ip: IpAddr) -> bool {
        self.addresses().any(|(link, own, prefix_len)| {
            Interface::new(Nid::new(own, TCP), link.name(), prefix_len)
                .shares_subnet(Nid::new(ip, TCP))
        })
    }

    /// Whether `ip` is this host's.
    pub fn has(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || self.addresses().any(|(_, address, _)| address == ip)
    }

    /// The interface that has `ip`.
    pub fn holder(&self, ip: IpAddr) -> Option<&str> {
        self.addresses().find(|&(_, address, _)| address == ip).map(|(link, ..)| link.name())
    }

    /// The sysctl assignments that the interfaces in the subnet of `ni` lack, if there are several.
    pub fn missing_arp_settings(&self, ni: &Interface) -> Vec<String> {
        let near = self
            .addresses()
            .filter(|&(link, ip, _)| link.is_usable() && ni.shares_subnet(Nid::new(ip, TCP)));
        let mut links: Vec<_> =
            near.map(|(link, ..)| link).filter(|link| !link.name().contains(':')).collect();
        links.dedup_by_key(|link| link.name());
        let settings = links.iter().flat_map(|link| link.settings_to_share_subnet());
        settings.filter(|_| links.len() > 1).cloned().collect()
    }

    /// The name of an interface with an RDMA device.
    pub fn rdma_interface(&self) -> Option<&str> {
        self.0.interfaces().iter().find(|link| link.has_rdma()).map(lnet_config::Interface::name)
    }

    fn addresses(&self) -> impl Iterator<Item = (&lnet_config::Interface, IpAddr, u8)> {
        let links = self.0.interfaces().iter();
        links.flat_map(|link| link.addresses().iter().map(move |&(ip, prefix)| (link, ip, prefix)))
    }
}

/// Whether the NI's driver can run on its interface.
pub fn probe(ni: &Interface) -> Result<(), Error> {
    match ni.nid().net().net_type() {
        NetType::O2IB => lnd_o2ib::probe(Some((ni.name(), ni.nid().ip()))),
        NetType::TCP => Ok(()),
        other => {
            Err(Error::new(ErrorKind::Config, format!("there is no driver for {other} networks"))
                .with_fix("use a NID on tcp or o2ib"))
        }
    }
}

/// Takes all the descriptors and locked memory that the hard limits allow.
pub fn raise_limits() {
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        if let Ok((_, hard)) = getrlimit(resource) {
            let _ = setrlimit(resource, hard, hard);
        }
    }
}

/// IPv4 first. Only tcp takes IPv6, and no NID is link-local.
fn first_ni(link: &lnet_config::Interface, net: Net) -> Option<Interface> {
    let fits = |ip: IpAddr| match ip {
        IpAddr::V4(_) => true,
        IpAddr::V6(ip) => net == TCP && !ip.is_unicast_link_local(),
    };
    let addresses = link.addresses().iter().filter(|&&(ip, _)| fits(ip));
    let &(ip, prefix_len) = addresses.min_by_key(|(ip, _)| ip.is_ipv6())?;
    Some(Interface::new(Nid::new(ip, net), link.name(), prefix_len))
}
