use ipnet::IpNet;

use crate::Nid;

/// The host interface behind an NI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    nid: Nid,
    name: String,
    prefix_len: u8,
    pub(crate) numa_nodes: Vec<usize>,
}

impl Interface {
    /// The interface `name`, which has `nid`'s address in a subnet of `prefix_len` bits.
    pub fn new(nid: Nid, name: impl Into<String>, prefix_len: u8) -> Self {
        Self { nid, name: name.into(), prefix_len, numa_nodes: Vec::new() }
    }

    /// Has [workers](crate::NodeBuilder::workers) on these NUMA nodes serve the NI, in place of
    /// those on its device's node. Nodes on which this process may not run are passed over.
    #[must_use]
    pub fn with_numa_nodes(self, nodes: impl IntoIterator<Item = usize>) -> Self {
        Self { numa_nodes: nodes.into_iter().collect(), ..self }
    }

    /// The NI's NID.
    pub fn nid(&self) -> Nid {
        self.nid
    }

    /// The interface's name, such as `ens2`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of its device: `eth0` for the address label `eth0:1`.
    pub fn device(&self) -> &str {
        self.name().split_once(':').map_or(self.name(), |(device, _)| device)
    }

    /// The length of its subnet's prefix, in bits.
    pub fn prefix_len(&self) -> u8 {
        self.prefix_len
    }

    /// Whether `other`'s address is in the interface's subnet.
    pub fn shares_subnet(&self, other: Nid) -> bool {
        IpNet::new(self.nid.ip(), self.prefix_len).is_ok_and(|subnet| subnet.contains(&other.ip()))
    }
}
