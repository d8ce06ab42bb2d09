//! Lustre's LNet in user space: one API over RDMA, TCP and shared memory.
//!
//! [`start`] turns a [`Config`] into a running [`Node`], on the caller's tokio runtime. Most
//! programs then make and serve typed calls with [`rpc`].
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = lnet::Config::from_networks("tcp(lo)")?; // or Config::load(["lnet.conf"])
//! let node = lnet::start(&config).await?;
//! let endpoint = lnet::rpc::Endpoint::builder().start(&node).await?;
//! # endpoint.shutdown().await;
//! # node.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! Beneath that lie LNet's portals. A node offers memory to its peers with [`Node::attach`], and
//! reaches theirs with [`Node::put`] and [`Node::get`].
//!
//! ```
//! use lnet::{Buffer, Config, Descriptor, EventQueue, MatchBits, MatchEntry, Portal, ProcessId};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let node = lnet::start(&Config::from_networks("tcp(lo)")?).await?;
//! let (portal, bits) = (Portal::new(10).unwrap(), MatchBits(42));
//!
//! let mut events = EventQueue::new();
//! let sink = Descriptor::sink(Buffer::zeroed(1024));
//! node.attach(MatchEntry::new(portal, bits), sink, events.handler(), 0)?;
//!
//! let peer = ProcessId::new(node.nids()[0], node.pid());
//! node.put(peer, portal, bits, Buffer::copy_of(b"hello")).ack().await.result?;
//!
//! let event = events.next().await;
//! assert_eq!(&event.buffer.unwrap()[..event.accepted], b"hello");
//! node.shutdown().await;
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! - `o2ib`, on by default: the RDMA driver.
//! - `cli`, on by default: the `lnet` command. Turn default features off to leave out its
//!   dependencies.
//! - `prometheus`, on with `cli`: RPC's metrics for `prometheus-client`.
//! - `report`, on with `cli`: `selftest::run`, which measures other nodes.
//! - `testing`: the module `testing`, with a cluster in one process and the driver conformance
//!   suite.

#![forbid(unsafe_code)]

#[cfg(feature = "o2ib")]
pub use lnd_o2ib as o2ib;
pub use lnd_shm as shm;
pub use lnd_tcp as tcp;
pub use lnet_config::{self as config, Config};
pub use lnet_core::*;
#[cfg(feature = "o2ib")]
pub use lnet_node::o2ib_options;
pub use lnet_node::{
    add_peers, agent_options, builder, configure, ni_driver, plan, reconfigure, start, tcp_options,
};
pub use lnet_rpc as rpc;

/// Lustre's LNet selftest.
///
/// An [`Agent`](selftest::Agent) makes a node a test node, which `lnet selftest` can measure. With the
/// feature `report`, `run` measures other test nodes and gives a report.
pub mod selftest {
    #[cfg(feature = "report")]
    pub use lnet_report::{
        Ceiling, CounterRise, Cpu, CpuTime, Directions, Failure, Finding, Host, Interval, Latency,
        Limit, LimitKind, NodeRate, Plan, Progress, RailShare, Report, Role, Run, Skipped, run,
    };
    pub use lnet_selftest::{
        Agent, AgentOptions, Check, Consoles, KernelConsole, Stall, Test, locate,
    };
}
