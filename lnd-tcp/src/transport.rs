//! One running NI, as the core sees it.

use std::{future::Future, pin::Pin, sync::Arc, time::Duration};

use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{Closing, Ni, Transport, TransportInfo},
};

use crate::{
    TcpOptions, dial,
    endpoint::{Endpoint, Peer},
    io::Dialler,
    listen::{self, Membership},
    ports::KernelDialler,
    socket,
};

/// The length of a message's frame without its payload, as `min_bulk` counts it.
const HEAD_LEN: usize = 96;
/// How long a shutdown lets a handshake finish. A kernel logs an error for each that is cut off.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(200);

pub(crate) struct TcpTransport<D> {
    endpoint: Arc<Endpoint>,
    dialler: Arc<D>,
    listeners: Vec<Membership>,
}

impl TcpTransport<KernelDialler> {
    pub(crate) fn start(ni: Ni, options: TcpOptions) -> Result<Self, Error> {
        options.check()?;
        socket::check(ni.interface(), &options)?;
        let endpoint = Endpoint::new(ni, options);
        let dialler = Arc::new(KernelDialler(endpoint.clone()));
        Ok(Self { listeners: listen::join(&endpoint)?, endpoint, dialler })
    }
}

impl<D> TcpTransport<D> {
    /// It leaves listening to the caller.
    pub(crate) fn dialling_with(endpoint: Arc<Endpoint>, dialler: D) -> Self {
        Self { endpoint, dialler: Arc::new(dialler), listeners: Vec::new() }
    }
}

impl<D: Dialler> Transport for TcpTransport<D> {
    fn connect(&self, id: ProcessId) {
        let Endpoint { ni, dials, .. } = &*self.endpoint;
        let (peer, home) = (Peer { id, endpoint: self.endpoint.clone() }, ni.next_shard_index());
        ni.shard(home).spawn(dials.track_future(dial::run(peer, self.dialler.clone(), home)));
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        info.credits = self.endpoint.options.credits;
        info.peer_credits =
            self.endpoint.options.peer_credits.min(info.credits.unwrap_or(u32::MAX));
        info.min_bulk = self.endpoint.options.min_bulk.saturating_sub(HEAD_LEN);
        info.host_interface = true;
        info
    }

    fn interface_replaced(&self) {
        for listener in &self.listeners {
            listener.reopen();
        }
        let name = self.endpoint.ni.interface().name();
        let reason = Error::new(ErrorKind::ConnectionLost, format!("{name} was deleted"));
        self.endpoint.ni.close_connections(&Closing::Abort(reason));
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            let Endpoint { dials, connections, stopping, .. } = &*self.endpoint;
            for listener in &self.listeners {
                listener.leave().await;
            }
            dials.close();
            let _ = tokio::time::timeout(HANDSHAKE_GRACE, dials.wait()).await;
            stopping.cancel();
            dials.wait().await;
            self.endpoint.ni.close_connections(&Closing::Drain(Error::shut_down()));
            connections.close();
            connections.wait().await;
        })
    }
}

/// The core can let go without a shutdown.
impl<D> Drop for TcpTransport<D> {
    fn drop(&mut self) {
        self.endpoint.stopping.cancel();
    }
}
