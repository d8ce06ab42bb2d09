//! Starts the driver of a link's type there.

use std::{any::Any, pin::Pin, sync::Arc};

use lnet_core::{
    Error, NetType, ProcessId,
    driver::{Driver, Ni, Transport, TransportInfo},
};
use tokio::sync::mpsc;

use super::{
    fabric::{Network, Port},
    o2ib::O2ib,
    tcp,
};
use crate::Sabotage;

pub(crate) struct SimulatedDriver {
    pub(crate) network: Arc<Network>,
    pub(crate) net_type: NetType,
}

impl Driver for SimulatedDriver {
    fn net_type(&self) -> NetType {
        self.net_type
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let (network, link) = (self.network.clone(), self.network.links[&ni.nid()].clone());
        let (backlog, arrivals) = mpsc::unbounded_channel();
        let (resets, unfinished) = Default::default();
        let port = Arc::new(Port { network, link, ni, backlog, resets, unfinished });
        *port.link.port.lock() = Some(port.clone());
        let (driver, listener): (Arc<dyn Transport>, _) = if port.link.fabric.is_rdma() {
            let driver = O2ib::new(port.clone());
            (
                Arc::new(driver.clone()),
                listen(arrivals, move |pipe| drop(tokio::spawn(driver.clone().accept(pipe)))),
            )
        } else {
            let (driver, accept) = tcp::start(&port);
            (driver, listen(arrivals, accept))
        };
        Ok(Arc::new(Running { port, driver, listener }))
    }
}

struct Running {
    port: Arc<Port>,
    driver: Arc<dyn Transport>,
    listener: tokio::task::AbortHandle,
}

impl Transport for Running {
    fn connect(&self, peer: ProcessId) {
        self.driver.connect(peer);
    }

    fn info(&self) -> TransportInfo {
        let (mut info, journal) = (self.driver.info(), self.port.journal());
        info.host_interface = false;
        if journal.sabotages(Sabotage::OverstateCredits) {
            info.credits = None;
        }
        if journal.sabotages(Sabotage::OverstatePeerCredits) {
            info.peer_credits += 1;
        }
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.port.stop_listening();
        self.listener.abort();
        self.driver.shutdown()
    }
}

fn listen<P: 'static>(
    mut arrivals: mpsc::UnboundedReceiver<Box<dyn Any + Send>>,
    accept: impl Fn(P) + Send + 'static,
) -> tokio::task::AbortHandle {
    let task = tokio::spawn(async move {
        while let Some(pipe) = arrivals.recv().await {
            accept(*pipe.downcast().expect("both ends have the same driver"));
        }
    });
    task.abort_handle()
}
