//! One running NI, as the core sees it.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;

use lnet_core::driver::{Closing, Ni, Region, Transport, TransportInfo};
use lnet_core::{Error, ProcessId};

use crate::listener::{self, Membership};
use crate::local_ni::LocalNi;
use crate::{O2ibOptions, dial, memory};

pub(crate) struct O2ibTransport(Arc<LocalNi>);

impl O2ibTransport {
    pub(crate) fn start(ni: Ni, options: O2ibOptions) -> Result<Self, Error> {
        options.check()?;
        let port = LocalNi::open_port(&ni, &options)?;
        let local_ni = LocalNi::new(ni, options, &port);
        let membership = Membership::join(&local_ni, port)?;
        local_ni.ni.shard(0).spawn(listener::run(membership, local_ni.shift()));
        Ok(Self(local_ni))
    }
}

impl Transport for O2ibTransport {
    fn connect(&self, peer: ProcessId) {
        dial::start(&self.0, peer);
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        (info.rdma, info.host_interface) = (true, true);
        info.credits = self.0.options.credits;
        info.peer_credits = self.0.options.peer_credits;
        info.most_peer_credits = self.0.options.peer_credits_at(self.0.identity.deepest);
        if let Ok(port) = self.0.port() {
            info.device = Some(port.device.domain.name().to_owned());
            info.software_device = port.device.domain.is_software();
            info.iwarp = port.device.domain.is_iwarp();
            // Less the queues of one more peer, which may dial us as we dial it.
            let (sizing, depth) = (port.sizing(), self.0.identity.deepest);
            let connections = 2 * self.0.options.conns_per_peer as usize;
            let rings = connections * sizing.shape(depth).locked_bytes()
                + connections.div_ceil(2) * sizing.shared_shape(depth, 0, true).locked_bytes();
            info.registered_limit = memory::capacity().map(|bytes| bytes.saturating_sub(rings));
        }
        info
    }

    fn interface_replaced(&self) {
        self.0.replaced.notify_waiters();
    }

    fn register(&self, region: &Region) -> Result<(), Error> {
        self.0.port()?.device.registry.register(region)
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            self.0.stopping.send_replace(true);
            self.0.ni.close_connections(&Closing::Drain(Error::shut_down()));
            self.0.stopping.closed().await;
        })
    }
}
