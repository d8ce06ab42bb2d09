//! A host's network interfaces, found or described.

mod arp;
mod rdma;

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

pub(crate) use arp::device_of;

/// The interfaces of one host at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    interfaces: Vec<Interface>,
}

impl Host {
    /// This host's interfaces, in the order of `ip link`. It only reads, and needs no privilege.
    ///
    /// An address with a label of its own, such as `eth0:1`, counts as an interface, as it does
    /// to kernel LNet.
    ///
    /// # Errors
    ///
    /// If the system cannot list its interfaces. Without sysfs, none is found to have RDMA.
    pub fn current() -> io::Result<Self> {
        let rdma = rdma::Devices::scan(Path::new("/sys/class"));
        let conf = Path::new("/proc/sys/net/ipv4/conf");
        let mut interfaces: Vec<Interface> = Vec::new();
        for entry in getifaddrs()? {
            let address = ip_address(&entry);
            match interfaces.iter_mut().find(|known| known.name == entry.interface_name) {
                Some(known) => known.addresses.extend(address),
                None => interfaces.push(Interface {
                    addresses: address.into_iter().collect(),
                    up: entry.flags.contains(InterfaceFlags::IFF_UP),
                    carrier: entry.flags.contains(InterfaceFlags::IFF_RUNNING),
                    loopback: entry.flags.contains(InterfaceFlags::IFF_LOOPBACK),
                    rdma: rdma.serves(&entry.interface_name),
                    rdma_devices: rdma.of(&entry.interface_name),
                    missing_settings: arp::missing_settings(conf, &entry.interface_name),
                    name: entry.interface_name,
                }),
            }
        }
        Ok(Self { interfaces })
    }

    /// A host with exactly these interfaces, in this order.
    pub fn new(interfaces: impl IntoIterator<Item = Interface>) -> Self {
        Self { interfaces: interfaces.into_iter().collect() }
    }

    /// Every interface, usable or not.
    pub fn interfaces(&self) -> &[Interface] {
        &self.interfaces
    }
}

/// One of a host's network interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    name: String,
    addresses: Vec<(IpAddr, u8)>,
    up: bool,
    carrier: bool,
    loopback: bool,
    rdma: bool,
    rdma_devices: Vec<String>,
    /// The sysctl assignments that it would need in order to share a subnet.
    missing_settings: Vec<String>,
}

impl Interface {
    /// Describes an interface that is up, with a carrier and no RDMA device.
    ///
    /// Each address comes with its prefix length. The interface named `lo` is the loopback.
    pub fn new(name: impl Into<String>, addresses: impl IntoIterator<Item = (IpAddr, u8)>) -> Self {
        let name = name.into();
        Self {
            addresses: addresses.into_iter().collect(),
            up: true,
            carrier: true,
            loopback: name == "lo",
            rdma: false,
            rdma_devices: Vec::new(),
            missing_settings: Vec::new(),
            name,
        }
    }

    /// Describes it as up or down.
    #[must_use]
    pub fn with_up(self, up: bool) -> Self {
        Self { up, ..self }
    }

    /// Describes it as having a carrier or not.
    #[must_use]
    pub fn with_carrier(self, carrier: bool) -> Self {
        Self { carrier, ..self }
    }

    /// Describes it as having an RDMA device or not.
    #[must_use]
    pub fn with_rdma(self, rdma: bool) -> Self {
        Self { rdma, ..self }
    }

    /// Its name, such as `eth0`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its addresses with their prefix lengths, link-local ones included.
    pub fn addresses(&self) -> &[(IpAddr, u8)] {
        &self.addresses
    }

    /// Whether it has been brought up, with or without a carrier.
    pub fn is_up(&self) -> bool {
        self.up
    }

    /// Whether it is up and its link is too.
    pub fn has_carrier(&self) -> bool {
        self.up && self.carrier
    }

    /// Whether it reaches only this host.
    pub fn is_loopback(&self) -> bool {
        self.loopback
    }

    /// Whether an RDMA device, hardware or software, serves it.
    pub fn has_rdma(&self) -> bool {
        self.rdma
    }

    /// Whether its ARP and reverse-path settings let it be one of several rails in an IPv4 subnet.
    pub fn can_share_subnet(&self) -> bool {
        self.missing_settings.is_empty()
    }

    /// The sysctl assignments that it lacks for that, such as `net.ipv4.conf.ib0.arp_ignore=1`.
    pub fn settings_to_share_subnet(&self) -> &[String] {
        &self.missing_settings
    }

    /// Whether it is up, with a carrier and an address other than a link-local IPv6 one.
    pub fn is_usable(&self) -> bool {
        self.has_carrier() && self.preferred_address().is_some()
    }

    /// The address that a NID on it takes, with its prefix length: IPv4 first, and never a
    /// link-local IPv6 one, which needs a scope for which a NID has no room.
    pub fn preferred_address(&self) -> Option<(IpAddr, u8)> {
        (self.addresses.iter().copied())
            .filter(|(ip, _)| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()))
            .min_by_key(|(ip, _)| ip.is_ipv6())
    }

    pub(crate) fn has_rdma_device(&self, name: &str) -> bool {
        self.rdma_devices.iter().any(|device| device == name)
    }

    pub(crate) fn has_ipv4(&self) -> bool {
        self.ipv4_addresses().next().is_some()
    }

    pub(crate) fn ipv4_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        self.addresses.iter().filter_map(|(ip, _)| match ip {
            IpAddr::V4(ip) => Some(*ip),
            IpAddr::V6(_) => None,
        })
    }
}

fn ip_address(entry: &InterfaceAddress) -> Option<(IpAddr, u8)> {
    let ip = |address: &SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|address| IpAddr::V4(address.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|address| IpAddr::V6(address.ip())))
    };
    let address = ip(entry.address.as_ref()?)?;
    let prefix_len = match entry.netmask.as_ref().and_then(ip) {
        Some(IpAddr::V4(mask)) => mask.to_bits().leading_ones() as u8,
        Some(IpAddr::V6(mask)) => mask.to_bits().leading_ones() as u8,
        None if address.is_ipv4() => 32,
        None => 128,
    };
    Some((address, prefix_len))
}
