//! Lustre's LNet in user space: one API over RDMA and TCP.
//!
//! [`start`] turns a [`Config`] into a running [`Node`]. The node offers memory to its peers with
//! [`Node::attach`], and reaches theirs with [`Node::put`] and [`Node::get`].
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

#![forbid(unsafe_code)]

mod settings;

#[cfg(feature = "o2ib")]
pub use lnd_o2ib as o2ib;
pub use lnd_tcp as tcp;
pub use lnet_config::{self as config, Config};
pub use lnet_core::*;
pub use lnet_selftest as selftest;

use crate::driver::Interface;

/// Starts every network that `config` names, or none, on the caller's tokio runtime.
///
/// Unless the config sets `pid`, the node listens nowhere and is answered over the connections
/// that it opens. The config's warnings are logged. Cancel-safe.
pub async fn start(config: &Config) -> Result<Node, Error> {
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    interfaces(config)?.into_iter().fold(builder(config), NodeBuilder::interface).start().await
}

/// A builder with the drivers and settings of `config`, and no NIs yet.
pub fn builder(config: &Config) -> NodeBuilder {
    settings::apply(config, Node::builder())
}

/// The NIs that `config` gives this host.
pub fn interfaces(config: &Config) -> Result<Vec<Interface>, Error> {
    let host = config::Host::current().map_err(|error| {
        Error::new(ErrorKind::Device, format!("cannot list this host's interfaces: {error}"))
    })?;
    let nis = config.resolve(&host).map_err(|error| {
        let kind = if error.is_host_fault() { ErrorKind::Device } else { ErrorKind::Config };
        Error::new(kind, error.to_string())
    })?;
    Ok(nis.into_iter().map(|ni| Interface::new(ni.nid, ni.interface, ni.prefix_len)).collect())
}
