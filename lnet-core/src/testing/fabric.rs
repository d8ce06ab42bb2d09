//! The in-memory networks of a cluster, with links that can break.

use std::{
    collections::{HashMap, HashSet},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::MemoryNetwork;
use crate::{
    Error, ErrorKind, NetType, Nid, Node, ProcessId,
    driver::{Driver, Ni, Outgoing, Transport, TransportInfo},
};

#[derive(Clone, Default)]
pub(super) struct Fabric(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    networks: HashMap<NetType, MemoryNetwork>,
    links: HashMap<Nid, NidState>,
}

/// What the processes on one NID share.
#[derive(Default)]
pub(super) struct NidState {
    pub(super) unplugged: bool,
    pub(super) no_carrier: bool,
    pub(super) cut_from: HashSet<Nid>,
    pub(super) distance: Option<u32>,
    ports: Vec<Weak<Port>>,
}

/// One process's NI.
pub(super) struct Port {
    pub(super) ni: Ni,
    inner: Arc<dyn Transport>,
    fabric: Fabric,
    severed: Arc<AtomicBool>,
    closed: OnceCell<()>,
}

impl Fabric {
    pub(super) fn driver(&self, nid: Nid) -> Arc<dyn Driver> {
        let (net_type, networks) = (nid.net().net_type(), &mut self.0.lock().networks);
        let network = networks.entry(net_type).or_insert_with(|| MemoryNetwork::new(net_type));
        Arc::new(Breakable(network.clone(), self.clone()))
    }

    pub(super) fn change<T>(&self, nid: Nid, change: impl FnOnce(&mut NidState) -> T) -> T {
        change(self.0.lock().links.entry(nid).or_default())
    }

    pub(super) fn heal(&self) {
        self.0.lock().links.values_mut().for_each(|link| link.cut_from.clear());
    }

    /// Tells the NIs on `nid` whether they have a carrier.
    pub(super) fn report_link(&self, nid: Nid) {
        let down = self.change(nid, |link| link.no_carrier);
        for port in self.ports(nid) {
            port.ni.set_fault(down.then(|| Error::new(ErrorKind::Device, "the link is down")));
        }
    }

    /// Stops `node` from sending, on all of its NIs at once.
    pub(super) fn sever(&self, node: &Node) -> Vec<Arc<Port>> {
        let mut ports: Vec<_> = node.nids().into_iter().flat_map(|nid| self.ports(nid)).collect();
        ports.retain(|port| Arc::ptr_eq(&port.ni.core, node.core()));
        ports.iter().for_each(|port| port.severed.store(true, Relaxed));
        ports
    }

    /// Gives the message back, unless a broken link takes it.
    fn pass(&self, from: Nid, is_severed: bool, message: Outgoing) -> Option<Outgoing> {
        let to = message.next_hop().nid;
        let unplugged = |nid| self.change(nid, |link| link.unplugged);
        if is_severed {
            message.finish(Err(Error::shut_down()));
        } else if unplugged(from) || unplugged(to) {
            message.finish(Err(Error::new(ErrorKind::Unreachable, "a link is down")));
        } else if self.change(from, |link| link.cut_from.contains(&to)) {
            message.finish(Ok(()));
        } else {
            return Some(message);
        }
        None
    }

    fn ports(&self, nid: Nid) -> Vec<Arc<Port>> {
        self.change(nid, |link| link.ports.iter().filter_map(Weak::upgrade).collect())
    }
}

struct Breakable(MemoryNetwork, Fabric);

impl Driver for Breakable {
    fn net_type(&self) -> NetType {
        self.0.net_type()
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let (severed, closed): (Arc<AtomicBool>, _) = Default::default();
        let (fabric, from, is_severed) = (self.1.clone(), ni.nid(), severed.clone());
        let inner = self.0.join(ni.clone(), move |message| {
            fabric.pass(from, is_severed.load(Relaxed), message)
        })?;
        let port = Arc::new(Port { ni, inner, fabric: self.1.clone(), severed, closed });
        self.1.change(port.ni.nid(), |link| {
            link.ports.retain(|port| port.strong_count() > 0);
            link.ports.push(Arc::downgrade(&port));
        });
        Ok(port)
    }
}

impl Port {
    /// Leaves the network, once: a second time could remove the node's successor.
    pub(super) async fn close(&self) {
        self.closed.get_or_init(|| self.inner.shutdown()).await;
    }
}

impl Transport for Port {
    fn connect(&self, peer: ProcessId) {
        self.inner.connect(peer);
    }

    fn info(&self) -> TransportInfo {
        let nid = self.ni.nid();
        let distance = self.fabric.change(nid, |link| link.distance).unwrap_or(10);
        let rdma = nid.net().net_type() == NetType::O2IB;
        TransportInfo { rdma, numa_distances: vec![distance; 64], ..self.inner.info() }
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(self.close())
    }
}
