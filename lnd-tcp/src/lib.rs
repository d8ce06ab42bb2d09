//! LNet over TCP, with the wire protocol of Lustre's socklnd.
//!
//! ```
//! use lnd_tcp::{TcpDriver, TcpOptions};
//! use lnet_core::{Node, driver::Interface};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), lnet_core::Error> {
//! let node = Node::builder()
//!     .driver(TcpDriver::new(TcpOptions::default()))
//!     .interface(Interface::new("127.0.0.1@tcp".parse()?, "lo", 8))
//!     .start()
//!     .await?;
//! # node.shutdown().await; Ok(()) }
//! ```

pub mod bare;
mod congestion;
mod connection;
mod dial;
mod endpoint;
mod failure;
#[cfg(fuzzing)]
pub mod fuzzing;
mod greet;
mod io;
mod listen;
mod loans;
mod open;
mod options;
mod ports;
mod proto;
mod pulse;
mod read_ahead;
mod reader;
pub mod simulated;
mod socket;
mod stream;
mod transport;
mod turn;
mod writer;
mod zero_copy;

use std::sync::Arc;

use lnet_core::{
    Error, NetType,
    driver::{Driver, Ni, Transport},
};
pub use options::{Accept, TcpOptions};

/// The driver for `tcp` networks.
#[derive(Clone, Debug, Default)]
pub struct TcpDriver {
    options: TcpOptions,
}

impl TcpDriver {
    /// A driver with these settings for all of its NIs.
    pub fn new(options: TcpOptions) -> Self {
        Self { options }
    }
}

impl Driver for TcpDriver {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let transport = transport::TcpTransport::start(ni, self.options.clone())?;
        Ok(Arc::new(transport))
    }
}
