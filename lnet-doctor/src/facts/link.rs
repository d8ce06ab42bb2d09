//! Interfaces, and the ports beneath them.

use lnet_facts::{Layer, Link};

use super::pci::Pci;
use super::rdma::RdmaPort;
use super::{Node, System};

/// Linux stacks interfaces no deeper.
const DEEPEST_STACK: usize = 8;
/// What Linux sets aside in a frame for RoCE's headers.
pub(crate) const ROCE_HEADERS: u32 = 96;
const IPOIB_HEADER: u32 = 4;

/// An interface's directory in sysfs.
#[derive(Clone)]
pub(crate) struct Netdev {
    pub(crate) node: Node,
}

impl System {
    /// What `interface` can carry, through any VLAN and bond.
    pub fn link(&self, interface: &str) -> Link {
        let Some(netdev) = self.netdev(interface) else { return Link::default() };
        let (ports, rdma) = (netdev.ports(), self.rdma_ports(&netdev));
        let rates: Option<Vec<_>> = ports.iter().map(|port| self.port_rate(port)).collect();
        let rates = rates.filter(|rates| !rates.is_empty());
        let mut cards: Vec<_> = ports.iter().map(Netdev::pci).collect();
        cards.sort_by_key(|pci| pci.as_ref().map(Pci::card));
        cards.dedup_by_key(|pci| pci.as_ref().map(Pci::card));
        let pcie = cards.iter().map(|pci| Some(pci.as_ref()?.narrowest()?.1.bps()));
        Link {
            layer: netdev.layer(),
            rate_bps: rates.as_ref().map(|rates| rates.iter().sum()),
            port_rate_bps: rates.and_then(|rates| rates.into_iter().max()),
            pcie_bps: pcie.sum::<Option<u64>>().filter(|&bps| bps > 0),
            pcie_card: cards.iter().flatten().map(Pci::card).next().filter(|_| cards.len() == 1),
            mtu: netdev.mtu(),
            rdma_mtu: rdma.first().and_then(|rdma| netdev.rdma_mtu(rdma)),
            rdma_device: rdma.first().map(RdmaPort::name),
            software_rdma: rdma.iter().any(RdmaPort::is_software),
        }
    }

    /// How many ports of the bond beneath `interface` the traffic to one peer can take, over this
    /// many connections. `None` if it has no bond, or the bond deals its packets out in turn.
    pub fn bond_ports_per_peer(&self, interface: &str, connections: u32) -> Option<u32> {
        let stack = self.netdev(interface)?.stack();
        let (bond, mode) =
            stack.iter().find_map(|netdev| Some((netdev, netdev.bonding("mode")?)))?;
        let hashes_ports = bond.bonding("xmit_hash_policy").is_some_and(|it| it.ends_with("3+4"));
        (mode != "balance-rr").then_some(if hashes_ports { connections.max(1) } else { 1 })
    }

    /// Whether `interface` is a bridge with no way off this host, as `docker0` and `virbr0` are.
    pub fn is_local_bridge(&self, interface: &str) -> bool {
        self.netdev(interface).is_some_and(|it| it.is_bridge() && it.carrying().is_empty())
    }

    /// `eth0:1` is an address of `eth0`.
    pub(crate) fn netdev(&self, interface: &str) -> Option<Netdev> {
        let name = interface.split(':').next().filter(|name| !name.contains('/'))?;
        let node = self.node("sys/class/net").join(name);
        // After `unshare -n`, sysfs still shows the namespace that mounted it.
        let is_ours = match self.live {
            true => node.parse("ifindex") == Some(nix::net::if_::if_nametoindex(name).ok()?),
            false => node.join("type").exists(),
        };
        is_ours.then_some(Netdev { node })
    }

    pub(crate) fn port_rate(&self, port: &Netdev) -> Option<u64> {
        let rdma = self.rdma_ports(port).into_iter().find(RdmaPort::is_infiniband);
        let megabits =
            port.node.parse::<u32>("speed").filter(|speed| (1..u32::MAX).contains(speed));
        rdma.and_then(|rdma| rdma.rate_bps())
            .or(megabits.filter(|_| port.is_hardware()).map(|speed| u64::from(speed) * 1_000_000))
    }
}

impl Netdev {
    pub(crate) fn name(&self) -> String {
        self.node.name()
    }

    pub(crate) fn mtu(&self) -> Option<u32> {
        self.node.parse("mtu")
    }

    /// By the `ARPHRD_` numbers of `linux/if_arp.h`.
    pub(crate) fn layer(&self) -> Option<Layer> {
        match self.node.parse::<u32>("type")? {
            1 => Some(Layer::Ethernet),
            32 => Some(Layer::InfiniBand),
            772 => Some(Layer::Loopback),
            _ => None,
        }
    }

    pub(crate) fn is_hardware(&self) -> bool {
        self.node.join("device").exists()
    }

    pub(crate) fn is_bridge(&self) -> bool {
        self.node.join("bridge").exists()
    }

    pub(crate) fn has_carrier(&self) -> bool {
        self.node.parse("carrier") == Some(1)
    }

    pub(crate) fn driver(&self) -> Option<String> {
        self.node.join("device/driver").resolved().map(|driver| driver.name())
    }

    pub(crate) fn pci(&self) -> Option<Pci> {
        Pci::of(&self.node.join("device"))
    }

    /// The first word of a bonding option, whose file reads like `active-backup 1`.
    pub(crate) fn bonding(&self, option: &str) -> Option<String> {
        Some(self.node.text(&format!("bonding/{option}"))?.split(' ').next()?.to_owned())
    }

    /// The interfaces directly beneath it.
    pub(crate) fn lowers(&self) -> Vec<Self> {
        let lower = |entry: Node| {
            Some(Self { node: self.node.parent()?.join(entry.name().strip_prefix("lower_")?) })
        };
        self.node.children().into_iter().filter_map(lower).chain(self.ipoib_parent()).collect()
    }

    /// An IPoIB partition such as `ib0.8001` has no `lower_` link, and names its port in `iflink`.
    fn ipoib_parent(&self) -> Option<Self> {
        let index = |netdev: &Node| netdev.parse::<u32>("ifindex");
        let parent =
            self.node.parse("iflink").filter(|_| self.layer() == Some(Layer::InfiniBand))?;
        let others = self.node.parent().filter(|_| index(&self.node) != Some(parent))?.children();
        let parent = others.into_iter().find(|other| index(other) == Some(parent));
        parent.map(|node| Self { node }).filter(|parent| parent.layer() == self.layer())
    }

    /// Those of them that carry its traffic now.
    pub(crate) fn carrying(&self) -> Vec<Self> {
        let mut lowers = self.lowers();
        if let Some(mode) = self.bonding("mode") {
            lowers.retain(|port| {
                port.has_carrier()
                    && port.node.text("bonding_slave/state").as_deref() != Some("backup")
            });
            if matches!(&*mode, "active-backup" | "broadcast") {
                lowers.truncate(1);
            }
        } else if self.is_bridge() {
            lowers.retain(|port| port.is_hardware() || !port.lowers().is_empty());
        }
        lowers
    }

    /// The interface, and every one beneath it that carries its traffic.
    pub(crate) fn stack(&self) -> Vec<Self> {
        let levels = std::iter::successors(Some(vec![self.clone()]), |level| {
            Some(level.iter().flat_map(Self::carrying).collect())
        });
        levels.take(DEEPEST_STACK).flatten().collect()
    }

    /// The bottom of its stack.
    pub(crate) fn ports(&self) -> Vec<Self> {
        self.stack().into_iter().filter(|netdev| netdev.lowers().is_empty()).collect()
    }

    fn rdma_mtu(&self, rdma: &RdmaPort) -> Option<u32> {
        let mtu = self.mtu().filter(|_| !rdma.is_iwarp())?;
        match rdma.is_infiniband() {
            // In connected mode the MTU says nothing of the fabric's.
            true => mtu.checked_add(IPOIB_HEADER).filter(|mtu| matches!(mtu, 1024 | 2048 | 4096)),
            false => roce_mtu(mtu),
        }
    }
}

/// The largest RDMA path MTU that fits in an Ethernet MTU.
pub fn roce_mtu(mtu: u32) -> Option<u32> {
    [4096, 2048, 1024, 512, 256].into_iter().find(|payload| payload + ROCE_HEADERS <= mtu)
}
