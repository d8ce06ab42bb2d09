//! `lnet serve --metrics`: the node's state, for Prometheus.

mod families;
pub(crate) mod http;

use std::{convert::Infallible, net::SocketAddr};

use lnet_core::{Error, ErrorKind, Node};
use tokio::net::TcpListener;

/// Takes the port, so that a mistake ends the server before it says that it is ready.
pub(crate) async fn bind(address: Option<SocketAddr>) -> Result<Option<TcpListener>, Error> {
    let Some(address) = address else { return Ok(None) };
    TcpListener::bind(address).await.map(Some).map_err(|error| {
        let (kind, fix) = match error.kind() {
            std::io::ErrorKind::AddrInUse => (ErrorKind::PortInUse, "give --metrics a free port"),
            std::io::ErrorKind::PermissionDenied => {
                (ErrorKind::PortNotPermitted, "give --metrics a port above 1023")
            }
            _ => (ErrorKind::Device, "give --metrics one of this host's addresses, or 0.0.0.0"),
        };
        Error::new(kind, format!("cannot serve metrics at {address}: {error}")).with_fix(fix)
    })
}

/// Answers scrapes for as long as it is polled.
pub(crate) async fn serve(listener: Option<TcpListener>, node: &Node) -> ! {
    let Some(listener) = listener else { match std::future::pending::<Infallible>().await {} };
    let node = node.clone();
    http::serve(listener, move || families::page(&node)).await
}

/// Reads the address and the port at which metrics are served. With no address, it is loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let local = text.parse().map(|port: u16| SocketAddr::from(([127, 0, 0, 1], port)));
    local.or_else(|_| text.parse()).map_err(|_| {
        "write an address and a port, as in 0.0.0.0:9988 or [::]:9988, or a port for loopback"
            .into()
    })
}
