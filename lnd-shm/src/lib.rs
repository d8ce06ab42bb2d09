//! LNet through shared memory, between processes on one host.
//!
//! It is meant as a node's [shortcut](lnet_core::NodeBuilder::shortcut), which `lnet::start` sets up.
//! Peers then keep their NIDs, and fall back to their network.
//!
//! ```
//! use std::sync::Arc;
//!
//! use lnd_shm::ShmDriver;
//! use lnd_tcp::TcpDriver;
//! use lnet_core::{Node, driver::Interface};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), lnet_core::Error> {
//! let node = Node::builder()
//!     .driver(TcpDriver::default())
//!     .interface(Interface::new("127.0.0.1@tcp".parse()?, "lo", 8))
//!     .shortcut(Some(Arc::new(ShmDriver::default())))
//!     .start()
//!     .await?;
//! # node.shutdown().await; Ok(()) }
//! ```

mod connection;
mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod handshake;
mod options;
mod reader;
mod ring;
mod segment;
mod transport;
mod writer;

use std::{
    net::Ipv4Addr,
    sync::{Arc, atomic},
};

use lnet_core::{
    Error, ErrorKind, Net, NetType, Nid,
    driver::{Driver, Interface, Ni, Transport},
};
pub use options::ShmOptions;

/// The number of the network type `shm`.
const NET_TYPE: u8 = 254;

/// The shared-memory driver.
#[derive(Clone, Debug, Default)]
pub struct ShmDriver {
    options: ShmOptions,
}

impl ShmDriver {
    /// A driver with these settings for all of its NIs.
    pub fn new(options: ShmOptions) -> Self {
        Self { options }
    }

    /// Says why this host cannot share memory, as in a sandbox that forbids it.
    pub fn check_host() -> Result<(), Error> {
        let usable = segment::Segment::create().and_then(|_| handshake::can_listen());
        usable.map_err(|error| {
            Error::new(ErrorKind::Device, format!("cannot share memory here: {error}"))
        })
    }

    /// The NI `127.0.0.1@shm`, for a test that is to use this driver and no other. A node that has it
    /// tells its peers of it, so it should not talk to kernels.
    ///
    /// # Errors
    ///
    /// If the program has [registered](NetType::register) another network type as `shm`, or as 254.
    pub fn interface() -> Result<Interface, Error> {
        let net = Net::new(NetType::register_ip("shm", NET_TYPE)?, 0);
        Ok(Interface::new(Nid::new(Ipv4Addr::LOCALHOST.into(), net), "lo", 8))
    }
}

impl Driver for ShmDriver {
    fn net_type(&self) -> NetType {
        NetType::new(NET_TYPE)
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        Ok(Arc::new(transport::Port::start(ni, self.options.clone())?))
    }
}
