//! RDMA devices, by the kernel's `sysfs-class-infiniband`.

use std::net::Ipv6Addr;

use super::link::Netdev;
use super::{Node, System};

/// One port of an RDMA device.
#[derive(Clone, PartialEq)]
pub(crate) struct RdmaPort {
    pub(crate) device: Node,
    pub(crate) port: Node,
}

/// An entry of a port's GID table that is in use.
pub(crate) struct Gid {
    pub(crate) index: String,
    pub(crate) value: Ipv6Addr,
    pub(crate) is_roce_v2: Option<bool>,
    pub(crate) interface: Option<String>,
}

impl RdmaPort {
    pub(crate) fn name(&self) -> String {
        self.device.name()
    }

    /// Only rxe names a parent interface, and siw describes itself.
    pub(crate) fn is_software(&self) -> bool {
        self.device.join("parent").exists()
            || self.device.text("node_desc").is_some_and(|text| text.starts_with("Software iWARP"))
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.device.text("node_type").is_some_and(|kind| kind.ends_with("RNIC"))
    }

    pub(crate) fn is_infiniband(&self) -> bool {
        self.port.text("link_layer").as_deref() == Some("InfiniBand")
    }

    /// The name in a file such as `state`, which reads `4: ACTIVE`.
    pub(crate) fn state(&self, file: &str) -> Option<String> {
        Some(self.port.text(file)?.split_once(": ")?.1.to_owned())
    }

    pub(crate) fn firmware(&self) -> Option<String> {
        self.device.text("fw_ver").filter(|_| !self.is_software())
    }

    /// Bits of data a second, from a text such as `100 Gb/sec (4X EDR)`.
    pub(crate) fn rate_bps(&self) -> Option<u64> {
        let text = self.port.text("rate")?;
        let gigabits: f64 = text.split(' ').next()?.parse().ok()?;
        // Up to FDR the figure includes line coding. Old kernels leave SDR unnamed.
        let coding = match text.trim_end_matches(')').rsplit(' ').next()? {
            "SDR" | "DDR" | "QDR" => 0.8,
            "FDR" => 64.0 / 66.0,
            width if width.ends_with('X') => 0.8,
            _ => 1.0,
        };
        (0.1..1e6).contains(&gigabits).then_some((gigabits * 1e9 * coding) as u64)
    }

    /// The traffic class that NVIDIA's driver forces on all RoCE packets, whatever `tos` they ask for.
    pub(crate) fn forced_tos(&self) -> Option<u8> {
        let file = format!("tc/{}/traffic_class", self.port.name());
        self.device.field(&file, "Global tclass=")?.parse().ok()
    }

    /// An iWARP port has one GID, which starts with its interface's MAC address.
    fn has_mac_of(&self, netdev: &Netdev) -> bool {
        let digits = |text: String| Some(text.replace(':', "").get(..12)?.to_owned());
        let gid = self.port.text("gids/0").and_then(digits).filter(|_| self.is_iwarp());
        gid.is_some() && gid == netdev.node.text("address").and_then(digits)
    }

    pub(crate) fn gids(&self) -> Vec<Gid> {
        let gid = |entry: Node| {
            let index = entry.name();
            let value: Ipv6Addr = self.port.parse(&format!("gids/{index}"))?;
            (value.to_bits() as u64 != 0).then(|| Gid {
                value,
                is_roce_v2: (self.port.text(&format!("gid_attrs/types/{index}")))
                    .map(|kind| kind == "RoCE v2"),
                interface: self.port.text(&format!("gid_attrs/ndevs/{index}")),
                index,
            })
        };
        self.port.join("gids").children().into_iter().filter_map(gid).collect()
    }
}

impl System {
    pub(crate) fn rdma_devices(&self) -> Vec<Node> {
        self.node("sys/class/infiniband").children()
    }

    /// The file under `/dev` through which a process uses a device, once `ib_uverbs` is loaded.
    pub(crate) fn verbs_file(&self, device: &str) -> Option<String> {
        let mut all = self.node("sys/class/infiniband_verbs").children().into_iter();
        let verbs = all.find(|verbs| verbs.text("ibdev").as_deref() == Some(device))?;
        Some(format!("dev/infiniband/{}", verbs.name()))
    }

    /// A default of the connection manager. It can be read only while someone keeps its
    /// directory, and holds without one too.
    pub(crate) fn cm_default(&self, rdma: &RdmaPort, name: &str) -> Option<String> {
        let ports = self.node("sys/kernel/config/rdma_cm").join(rdma.name()).join("ports");
        ports.join(rdma.port.name()).text(name)
    }

    /// The ports that carry an interface's RDMA traffic: one, unless it is a bond.
    pub(crate) fn rdma_ports(&self, interface: &Netdev) -> Vec<RdmaPort> {
        let ports_of = |device: Node| {
            let ports = device.join("ports").children().into_iter();
            ports.map(move |port| RdmaPort { device: device.clone(), port })
        };
        let all: Vec<_> = self.rdma_devices().into_iter().flat_map(ports_of).collect();
        let serves = |rdma: &RdmaPort, netdev: &Netdev| {
            // An adapter with one PCI function for all its ports numbers them in `dev_port`.
            let number = netdev.node.parse::<u32>("dev_port").unwrap_or(0).saturating_add(1);
            rdma.device.text("parent") == Some(netdev.name())
                || rdma.has_mac_of(netdev) && !netdev.is_bridge()
                || netdev.node.join("device/infiniband").join(rdma.name()).exists()
                    && (rdma.port.name() == number.to_string()
                        || rdma.device.join("ports").children().len() == 1)
        };
        let those = |test: &dyn Fn(&RdmaPort) -> bool| {
            let ports: Vec<_> = all.iter().filter(|rdma| test(rdma)).cloned().collect();
            (!ports.is_empty()).then_some(ports)
        };
        let lower = if interface.is_bridge() { Vec::new() } else { interface.ports() };
        those(&|rdma| serves(rdma, interface))
            .or_else(|| those(&|rdma| lower.iter().any(|netdev| serves(rdma, netdev))))
            .or_else(|| {
                let name = Some(interface.name());
                let is_named =
                    |rdma: &RdmaPort| rdma.gids().iter().any(|gid| gid.interface == name);
                those(&|rdma| !rdma.is_infiniband() && is_named(rdma))
            })
            .unwrap_or_default()
    }
}
