//! What a network driver implements, and what the core gives it.
//!
//! The core starts a [`Driver`] once for each local NI of its network type, and then passes every
//! message for that NI to the resulting [`Transport`]. The driver reports what arrives to its
//! [`Ni`], which answers with the memory that the payload belongs in.
//!
//! [`Outgoing`], [`Sink`] and [`Source`] each keep their memory alive and stand for one
//! operation. Finish each one once the socket or device no longer touches that memory; dropping
//! one counts as a failure. Finishing runs handlers, which may call [`Transport::send`], so
//! **hold no lock that `send` takes** while finishing or dropping one, or while calling the
//! [`Ni`]. Inside `send` itself, finishing and [`Ni::peer_lost`] are safe: the core then acts on
//! them later.

mod ni;
mod outgoing;
mod placement;
mod shard;
mod sink;
mod source;
mod stamp;

use std::{future::Future, pin::Pin, sync::Arc, time::Duration};

pub use ni::{Interface, Ni};
pub use outgoing::Outgoing;
pub(crate) use placement::Workers;
#[doc(hidden)]
pub use placement::worker_homes;
pub use shard::Shard;
pub(crate) use shard::{NearShards, Shards};
pub(crate) use sink::Landing;
pub use sink::Sink;
pub use source::Source;
pub use stamp::Stamp;

use crate::{Error, NetType, ProcessId};
pub use crate::{
    buffer::{Attachment, Region},
    guard::ConnectionSlot,
    header::{Header, MessageType},
};

/// Carries messages over one type of network.
pub trait Driver: Send + Sync + 'static {
    /// The type of network.
    fn net_type(&self) -> NetType;

    /// Brings up one NI. When this returns, the NI listens if its PID has a port.
    ///
    /// It is called inside a tokio runtime. Run tasks on the NI's [shards](Ni::shard).
    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error>;
}

/// One running NI.
pub trait Transport: Send + Sync + 'static {
    /// Queues a message for its [next hop](Outgoing::next_hop), connecting first if need be.
    ///
    /// It is called from any thread, and must not block.
    fn send(&self, message: Outgoing);

    /// The NI's limits and nature.
    fn info(&self) -> TransportInfo;

    /// What the layer below LNet has seen of `peer` in the last stretch of time.
    ///
    /// The core asks when an answer is overdue, to tell a slow peer from a dead path. It must not
    /// block or call the core.
    fn pulse(&self, peer: ProcessId, within: Duration) -> Pulse {
        let _ = (peer, within);
        Pulse::Unknown
    }

    /// Resets the connections to `peer`, so that nothing in them can arrive later, and fails the
    /// messages that wait for one. The core has given the path up.
    fn disconnect(&self, peer: ProcessId, reason: &Error) {
        let _ = (peer, reason);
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
    /// Later messages fail.
    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}

/// The signs of life on a path, from [`Transport::pulse`].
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
    /// The same for each peer.
    pub peer_credits: u32,
    /// The device, where it has a name of its own, such as `mlx5_0`.
    pub device: Option<String>,
    /// Whether the device is emulated on the CPU, as soft-RoCE is.
    pub software_device: bool,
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
            device: None,
            software_device: false,
            registered_limit: None,
            rdma: false,
            host_interface: false,
            numa_distances: Vec::new(),
        }
    }
}
