//! What the core asks of a driver's running NI.

use std::{future::Future, pin::Pin};

use crate::{Error, ProcessId, buffer::Region};

/// One running NI.
pub trait Transport: Send + Sync + 'static {
    /// Messages wait for `peer`, which has no connection. The core asks once, and not again until
    /// the driver has called [`Ni::dial_ended`](crate::driver::Ni::dial_ended) or
    /// [`Ni::take_waiting`](crate::driver::Ni::take_waiting).
    ///
    /// It is called from any thread, and must neither block nor call the core: start a task.
    fn connect(&self, peer: ProcessId);

    /// The NI's limits and nature.
    fn info(&self) -> TransportInfo;

    /// For a [shortcut](crate::NodeBuilder::shortcut): whether it is worth dialling `peer`, as it is if
    /// that has an address of this host. The core asks once for each new destination.
    fn may_reach(&self, peer: ProcessId) -> bool {
        let _ = peer;
        true
    }

    /// The NI's interface has been deleted and made again under its name, so whatever was bound to
    /// the old one is of no use. It must not block.
    fn interface_replaced(&self) {}

    /// Makes `region` known to the device ahead of its first transfer, if the driver has such a
    /// step. It must give no peer access to the memory.
    fn register(&self, region: &Region) -> Result<(), Error> {
        let _ = region;
        Ok(())
    }

    /// Sends what is queued, for a moment at most, then closes everything.
    ///
    /// When the future ends the port is free, and every message, sink and source is finished.
    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}

/// What the layer below LNet has seen of a peer in the last stretch of time.
///
/// The core asks when an answer is overdue, to tell a slow peer from a dead path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pulse {
    /// The driver cannot tell.
    Unknown,
    /// Data is getting through, however slowly.
    Moving,
    /// The peer's host has taken all that it has room for, and its process says nothing.
    Waiting,
    /// The peer's host acknowledges nothing.
    Silent,
}

/// What a [`Transport`] says about itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TransportInfo {
    /// The most messages that the core lets the NI hold at once. `None` is no limit.
    pub credits: Option<u32>,
    /// The same for each peer, unless a connection [allows more](crate::driver::Terms::peer_credits).
    pub peer_credits: u32,
    /// What a connection between two of our nodes allows, if that is more.
    pub most_peer_credits: u32,
    /// The least payload that counts as [bulk](crate::driver::Carries).
    pub min_bulk: usize,
    /// The device, where it has a name of its own, such as `mlx5_0`.
    pub device: Option<String>,
    /// Whether the device is emulated on the CPU, as soft-RoCE is.
    pub software_device: bool,
    /// Whether the device does RDMA over TCP.
    pub iwarp: bool,
    /// How many bytes of buffers can stay registered at once. `None` is no limit.
    pub registered_limit: Option<usize>,
    /// Whether it moves data by RDMA, which makes its network the first choice.
    pub rdma: bool,
    /// Whether the NI's interface is one of this host's. The core then follows its carrier, and
    /// looks up its NUMA node.
    pub host_interface: bool,
    /// The device's distance to each NUMA node, where the driver knows better than that.
    pub numa_distances: Vec<u32>,
}

impl Default for TransportInfo {
    fn default() -> Self {
        Self {
            credits: None,
            peer_credits: 8,
            most_peer_credits: 0,
            min_bulk: 1024,
            device: None,
            software_device: false,
            iwarp: false,
            registered_limit: None,
            rdma: false,
            host_interface: false,
            numa_distances: Vec::new(),
        }
    }
}
