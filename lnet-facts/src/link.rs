//! What an interface's hardware can carry.

use serde::{Deserialize, Serialize};

/// What an interface's hardware can carry. Whatever is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    /// The kind of link.
    pub layer: Option<Layer>,
    /// Bits a second each way, after line coding and before framing, of all the ports that carry
    /// traffic at once. A virtual interface such as a veth has none, whatever it claims.
    pub rate_bps: Option<u64>,
    /// The same for one port, which is all that one connection gets from most bonds.
    pub port_rate_bps: Option<u64>,
    /// Bits a second each way between those ports and the CPU, after line coding and before
    /// packet headers.
    pub pcie_bps: Option<u64>,
    /// The card that has that link, if there is only one. Interfaces on one card share it.
    pub pcie_card: Option<String>,
    /// The interface's MTU.
    pub mtu: Option<u32>,
    /// The payload of an RDMA packet at this end, worked out from the MTU.
    pub rdma_mtu: Option<u32>,
    /// The RDMA device that serves it.
    pub rdma_device: Option<String>,
    /// Whether that device is software, such as soft-RoCE.
    pub software_rdma: bool,
}

/// The kind of a link, which decides its framing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    /// Ethernet, real or virtual.
    Ethernet,
    /// InfiniBand, with IP over it.
    InfiniBand,
    /// The loopback interface.
    Loopback,
}
