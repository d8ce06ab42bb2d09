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
//! - `testing`: the module `testing`, with a cluster in one process and the driver conformance
//!   suite.

#![forbid(unsafe_code)]

mod reconfigure;
mod settings;
mod steering;

use std::time::{Duration, Instant};

#[cfg(feature = "o2ib")]
pub use lnd_o2ib as o2ib;
pub use lnd_shm as shm;
pub use lnd_tcp as tcp;
pub use lnet_config::{self as config, Config};
pub use lnet_core::*;
pub use lnet_rpc as rpc;
pub use lnet_selftest as selftest;
pub use reconfigure::{add_peers, configure, reconfigure};
#[cfg(feature = "o2ib")]
pub use settings::o2ib_options;
pub use settings::{agent_options, ni_driver, tcp_options};

use crate::config::{ConfigError, Host, Plan};

/// How often to look for an interface that is late.
const WAIT_STEP: Duration = Duration::from_millis(100);

/// Starts every network that `config` names, or none, on the caller's tokio runtime.
///
/// Unless the config sets `pid`, the node listens nowhere and is answered over the connections
/// that it opens. If it sets `wait`, interfaces have that long to become ready. The config's
/// warnings are logged. Cancel-safe.
pub async fn start(config: &Config) -> Result<Node, Error> {
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let plan = plan(config, config.lnet().wait.unwrap_or_default()).await?;
    plan.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut builder = builder(config);
    for ni in plan.nis() {
        builder = builder.interface_with_driver(settings::interface(ni), ni_driver(config, ni)?);
    }
    let node = builder.start().await?;
    configure(&node, &plan).await?;
    Ok(node)
}

/// What `config` gives this host, as soon as it fits the host, or the reason why it still does
/// not after `wait`. Cancel-safe.
pub async fn plan(config: &Config, wait: Duration) -> Result<Plan, Error> {
    let started = Instant::now();
    let mut reported = false;
    loop {
        // Even a missing interface may only be late, so every failure is tried again.
        let error = match config.plan(&this_host()?) {
            Err(error) if started.elapsed() < wait => error,
            result => return result.map_err(|error| unfit(&error)),
        };
        if !std::mem::replace(&mut reported, true) {
            tracing::warn!("waiting up to {wait:?}: {}", error.summary());
        }
        tokio::time::sleep(WAIT_STEP).await;
    }
}

/// A builder with the drivers and settings of `config`, and no NIs, peers or routes yet.
///
/// An NI that has tunables of its own needs [`ni_driver`]. Once the node has started,
/// [`configure`] gives it the rest.
pub fn builder(config: &Config) -> NodeBuilder {
    settings::apply(config, Node::builder())
}

fn this_host() -> Result<Host, Error> {
    Host::current().map_err(|error| {
        Error::new(ErrorKind::Device, format!("cannot list this host's interfaces: {error}"))
    })
}

fn unfit(error: &ConfigError) -> Error {
    let kind = if error.is_host_fault() { ErrorKind::Device } else { ErrorKind::Config };
    Error::new(kind, error.to_string())
}
