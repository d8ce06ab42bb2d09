//! LNet over InfiniBand and RoCE, on the same wire as Lustre's `ko2iblnd`.
//!
//! Small messages are sent inline, and the rest by RDMA WRITE from one caller's buffer into
//! another's. The system's libibverbs and librdmacm are opened when an NI starts, so a program
//! that includes this driver builds and runs without them.
//!
//! ```no_run
//! use lnd_o2ib::{O2ibDriver, O2ibOptions};
//! use lnet_core::{Node, driver::Interface};
//!
//! # async fn example() -> Result<(), lnet_core::Error> {
//! let mut options = O2ibOptions::default();
//! options.ib_mtu = Some(1024);
//! let node = Node::builder()
//!     .driver(O2ibDriver::new(options))
//!     .interface(Interface::new("10.10.0.1@o2ib".parse()?, "ens2", 24))
//!     .start()
//!     .await?;
//! # Ok(()) }
//! ```

mod accept;
mod background;
pub mod bare;
mod connection;
mod device;
mod dial;
mod listener;
mod local_ni;
mod memory;
mod options;
#[cfg(feature = "simulation")]
pub mod proto;
#[cfg(not(feature = "simulation"))]
#[allow(unreachable_pub)]
mod proto;
mod queues;
mod route;
mod send_queue;
mod setup;
mod sizing;
mod sys;
#[cfg(test)]
mod tests;
mod threads;
mod transport;
mod verbs;

use std::net::IpAddr;
use std::sync::Arc;

use lnet_core::driver::{Driver, Ni, Transport};
use lnet_core::{Error, NetType};

pub use options::O2ibOptions;
#[cfg(all(fuzzing, not(test)))]
pub use proto::fuzzing::fuzz;

/// The driver for `o2ib` networks.
#[derive(Clone, Debug, Default)]
pub struct O2ibDriver {
    options: O2ibOptions,
}

impl O2ibDriver {
    /// A driver with these options. They are checked when an NI starts.
    pub fn new(options: O2ibOptions) -> Self {
        Self { options }
    }
}

impl Driver for O2ibDriver {
    fn net_type(&self) -> NetType {
        NetType::O2IB
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        Ok(Arc::new(transport::O2ibTransport::start(ni, self.options.clone())?))
    }
}

/// The RDMA devices that this process can see and has a provider for.
///
/// It fails only if the RDMA libraries cannot be loaded.
pub fn devices() -> Result<Vec<String>, Error> {
    device::load().map(verbs::device_names)
}

/// Checks that the driver can run, and sends nothing.
///
/// With `None` it needs the RDMA libraries and any device. With an interface's name and address it
/// needs a device that serves that address, an active port, and enough locked memory.
pub fn probe(interface: Option<(&str, IpAddr)>) -> Result<(), Error> {
    match interface {
        None => device::libraries().map(drop),
        Some((name, address)) => {
            device::Port::open(name, address, &O2ibOptions::default()).map(drop)
        }
    }
}
