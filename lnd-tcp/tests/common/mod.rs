use std::net::TcpListener;

use lnd_tcp::{TcpDriver, TcpOptions};
use lnet_core::{NodeBuilder, Pid, driver::Interface};

pub(crate) fn builder(nid: &str, options: TcpOptions) -> NodeBuilder {
    let interface = Interface::new(nid.parse().unwrap(), "lo", 8);
    NodeBuilder::default().driver(TcpDriver::new(options)).interface(interface)
}

/// A free port below the ephemeral range, so that no other test's connection takes it meanwhile.
pub(crate) fn free_pid() -> Pid {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(13_000..32_000));
    Pid::new(ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap().into())
}
