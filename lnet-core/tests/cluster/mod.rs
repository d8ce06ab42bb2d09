//! Nodes with several NIs on the in-memory network, and ways to break them.

#![allow(dead_code)]

use std::{
    collections::{HashMap, HashSet},
    pin::Pin,
    sync::{Arc, Mutex},
};

use lnet_core::{driver::*, testing::MemoryNetwork, *};

pub(crate) const PORTAL: Portal = Portal::new(9).unwrap();
pub(crate) const BITS: MatchBits = MatchBits(1);

pub(crate) fn nid(text: &str) -> Nid {
    text.parse().unwrap()
}

pub(crate) fn is(text: &str) -> impl Fn(Nid) -> bool + use<> {
    let wanted = nid(text);
    move |nid| nid == wanted
}

pub(crate) async fn put(from: &Node, to: &Server, rails: Rails) -> Result<(), Error> {
    from.put(to.id(), PORTAL, BITS, Buffer::zeroed(8)).rails(rails).ack().await.result
}

pub(crate) struct Cluster {
    networks: [MemoryNetwork; 2],
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    nis: HashMap<Nid, Ni>,
    unplugged: HashSet<Nid>,
    distances: HashMap<Nid, u32>,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        Self {
            networks: [NetType::TCP, NetType::O2IB].map(MemoryNetwork::new),
            state: Arc::default(),
        }
    }

    pub(crate) async fn node(&self, nids: &str) -> Node {
        self.node_as(Some(Pid::LUSTRE), nids).await
    }

    pub(crate) async fn node_as(&self, pid: Option<Pid>, nids: &str) -> Node {
        let node = pid.into_iter().fold(Node::builder(), NodeBuilder::pid).start().await.unwrap();
        nids.split(' ').for_each(|text| self.add_ni(&node, text));
        node
    }

    pub(crate) fn add_ni(&self, node: &Node, text: &str) {
        let network = self.networks[usize::from(text.contains("o2ib"))].clone();
        let driver = Arc::new(Breakable(network, self.state.clone()));
        node.add_interface(Interface::new(nid(text), "eth0", 24), driver).unwrap();
    }

    /// Messages to or from it fail before they leave.
    pub(crate) fn unplug(&self, text: &str, unplugged: bool) {
        let set = &mut self.state.lock().unwrap().unplugged;
        _ = if unplugged { set.insert(nid(text)) } else { set.remove(&nid(text)) };
    }

    /// The same, and its node is told.
    pub(crate) fn set_link(&self, text: &str, up: bool) {
        self.unplug(text, !up);
        let ni = self.state.lock().unwrap().nis[&nid(text)].clone();
        ni.set_fault((!up).then(|| Error::new(ErrorKind::Device, "the link is down")));
    }

    /// Its distance to all memory, once it starts.
    pub(crate) fn set_distance(&self, text: &str, distance: u32) {
        self.state.lock().unwrap().distances.insert(nid(text), distance);
    }
}

struct Breakable(MemoryNetwork, Arc<Mutex<State>>);

struct Port(Nid, Arc<dyn Transport>, Arc<Mutex<State>>);

impl Driver for Breakable {
    fn net_type(&self) -> NetType {
        self.0.net_type()
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.1.lock().unwrap().nis.insert(ni.nid(), ni.clone());
        Ok(Arc::new(Port(ni.nid(), self.0.start(ni)?, self.1.clone())))
    }
}

impl Transport for Port {
    fn send(&self, message: Outgoing) {
        let ends = [self.0, message.next_hop().nid];
        if ends.iter().any(|end| self.2.lock().unwrap().unplugged.contains(end)) {
            return message.finish(Err(Error::new(ErrorKind::Unreachable, "a link is down")));
        }
        self.1.send(message);
    }

    fn info(&self) -> TransportInfo {
        let mut info = self.1.info();
        info.rdma = self.0.net().net_type() == NetType::O2IB;
        info.numa_distances =
            vec![self.2.lock().unwrap().distances.get(&self.0).copied().unwrap_or(10); 64];
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.1.shutdown()
    }
}

/// A node that takes every PUT, and notes by which NIDs it came.
pub(crate) struct Server {
    pub(crate) node: Node,
    arrivals: Arc<Mutex<Vec<(Nid, Nid)>>>,
}

impl Server {
    pub(crate) fn new(node: Node) -> Self {
        let arrivals = Arc::<Mutex<Vec<_>>>::default();
        let log = arrivals.clone();
        let handler = move |event: Event| log.lock().unwrap().push((event.peer.nid, event.local));
        let sink = Descriptor::sink(Buffer::zeroed(MAX_PAYLOAD)).unlimited().remote_offset();
        node.attach(MatchEntry::new(PORTAL, BITS), sink, Arc::new(handler), 0).unwrap();
        Self { node, arrivals }
    }

    pub(crate) fn id(&self) -> ProcessId {
        ProcessId::new(self.node.nids()[0], self.node.pid())
    }

    /// Those since the last call.
    pub(crate) fn arrivals(&self) -> Vec<(Nid, Nid)> {
        std::mem::take(&mut self.arrivals.lock().unwrap())
    }
}
