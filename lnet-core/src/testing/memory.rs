use std::{collections::HashMap, future::Future, pin::Pin, sync::Arc};

use parking_lot::RwLock;

use crate::{
    Error, ErrorKind, NetType, ProcessId,
    driver::{
        Driver, Ni, Outgoing, Transport, TransportInfo,
        loopback::{Relay, deliver},
    },
};

/// A network inside one process. Give a clone to each node as its driver.
#[derive(Clone, Debug)]
pub struct MemoryNetwork {
    net_type: NetType,
    members: Arc<RwLock<HashMap<ProcessId, Ni>>>,
}

impl MemoryNetwork {
    /// An empty network that stands in for all networks of `net_type`.
    pub fn new(net_type: NetType) -> Self {
        Self { net_type, members: Arc::default() }
    }

    /// `link` gets each message first, and returns those that are to go on.
    pub(super) fn join(
        &self,
        ni: Ni,
        link: impl Fn(Outgoing) -> Option<Outgoing> + Send + 'static,
    ) -> Result<Arc<dyn Transport>, Error> {
        let id = ProcessId::new(ni.nid(), ni.pid());
        let mut members = self.members.write();
        if members.contains_key(&id) {
            return Err(Error::new(ErrorKind::PortInUse, format!("{id} is already running")));
        }
        members.insert(id, ni.clone());
        let network = self.clone();
        let relay = Relay::start(&ni, move |message| {
            let Some(message) = link(message) else { return };
            let peer = message.next_hop();
            let member = network.members.read().get(&peer).cloned();
            match member {
                Some(member) => deliver(&member, id, message),
                None => {
                    let cause = format!("nobody listens at {peer}");
                    message.finish(Err(Error::new(ErrorKind::Refused, cause)));
                }
            }
        });
        Ok(Arc::new(Member { id, relay, network: self.clone() }))
    }
}

impl Driver for MemoryNetwork {
    fn net_type(&self) -> NetType {
        self.net_type
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.join(ni, Some)
    }
}

struct Member {
    id: ProcessId,
    relay: Arc<Relay>,
    network: MemoryNetwork,
}

impl Transport for Member {
    fn connect(&self, peer: ProcessId) {
        self.relay.connect(peer);
    }

    fn info(&self) -> TransportInfo {
        TransportInfo { credits: Some(256), ..TransportInfo::default() }
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            self.relay.shutdown().await;
            self.network.members.write().remove(&self.id);
            let others: Vec<_> = self.network.members.read().values().cloned().collect();
            let error = Error::new(ErrorKind::ConnectionLost, format!("{} has left", self.id));
            for other in others {
                other.peer_lost(self.id, error.clone());
            }
        })
    }
}
