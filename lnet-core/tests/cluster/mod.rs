//! What the tests on a [`Cluster`] share.

#![allow(dead_code)]

pub(crate) mod lies;

use std::sync::{Arc, Mutex};

pub(crate) use lnet_core::testing::Cluster;
use lnet_core::*;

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
