use lnd_tcp::{TcpDriver, TcpOptions};
pub(crate) use lnet_core::testing::free_pid;
use lnet_core::{NodeBuilder, driver::Interface};

pub(crate) fn builder(nid: &str, options: TcpOptions) -> NodeBuilder {
    let interface = Interface::new(nid.parse().unwrap(), "lo", 8);
    NodeBuilder::default().driver(TcpDriver::new(options)).interface(interface)
}
