//! The driver on sockets that are not the kernel's, for the simulator.

use std::{io, net::SocketAddr, sync::Arc};

use lnet_core::driver::{Ni, Transport};
use parking_lot::Mutex;

pub use crate::io::{Dialler, Moved, Socket, Source, Stream};
use crate::{
    TcpOptions,
    endpoint::{Endpoint, Members},
    greet,
    transport::TcpTransport,
};

/// Starts an NI that dials with `dialler`, and takes connections from the acceptor's caller.
pub fn start(ni: Ni, options: TcpOptions, dialler: impl Dialler) -> (Arc<dyn Transport>, Acceptor) {
    let endpoint = Endpoint::new(ni, options);
    let acceptor = Acceptor(Arc::new(Mutex::new(vec![endpoint.clone()])));
    (Arc::new(TcpTransport::dialling_with(endpoint, dialler)), acceptor)
}

/// Stands in for an NI's listener.
#[derive(Clone)]
pub struct Acceptor(Members);

impl Acceptor {
    /// Answers one handshake, however long it takes. An error says what was wrong with it.
    pub async fn accept(&self, socket: impl Socket, from: SocketAddr) -> io::Result<()> {
        greet::run(socket, from, &self.0).await
    }
}
