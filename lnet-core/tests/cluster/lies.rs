//! For tests in which a peer sends what no node would.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, OnceLock},
};

use lnet_core::{driver::*, *};

use super::{Cluster, PORTAL, nid};

pub(crate) const ACK: u64 = 0;
pub(crate) const PUT: u64 = 1;
pub(crate) const GET: u64 = 2;
pub(crate) const REPLY: u64 = 3;

pub(crate) fn id(text: &str) -> ProcessId {
    text.parse().unwrap()
}

pub(crate) fn refusals(node: &Node, cause: Refusal) -> u64 {
    node.statistics().refusals.get(cause)
}

/// As a PUT it is for a [`super::Server`], and wants no ACK.
pub(crate) fn header(kind: u64, from: ProcessId, to: ProcessId, len: u64) -> Header {
    let pids = u64::from(from.pid.get()) << 32 | u64::from(to.pid.get());
    let [to, from] = [to, from].map(|end| end.nid.to_short().unwrap());
    let words = [to, from, pids, len << 32 | kind, !0, !0, 1, 0, PORTAL.get().into()];
    Header::decode_short(words.map(u64::to_le_bytes).as_flattened().try_into().unwrap()).unwrap()
}

/// An RDMA NI on which a test plays the peers.
#[derive(Clone, Default)]
pub(crate) struct Played {
    ni: Arc<OnceLock<Ni>>,
    wanted: Arc<Mutex<Vec<ProcessId>>>,
    /// Without it, every send fails.
    sent: Option<Arc<Mutex<Vec<Header>>>>,
}

impl Played {
    /// One whose sends succeed, and can be [looked at](Self::sent).
    pub(crate) fn recording() -> Self {
        Self { sent: Some(Arc::default()), ..Self::default() }
    }

    /// The messages since the last call.
    pub(crate) fn sent(&self) -> Vec<Header> {
        self.carry();
        std::mem::take(&mut self.sent.as_ref().unwrap().lock().unwrap())
    }

    fn carry(&self) {
        while let Some(peer) = { self.wanted.lock().unwrap().pop() } {
            let mut messages = Vec::new();
            self.ni().take_waiting(peer, &mut messages);
            for (message, sent) in messages.into_iter().zip(self.sent.iter().cycle()) {
                sent.lock().unwrap().push(*message.header());
                message.finish(Ok(()));
            }
        }
    }

    /// A node with this NI at `own`, and `other` in the cluster.
    pub(crate) async fn start(
        &self,
        cluster: &Cluster,
        builder: NodeBuilder,
        own: &str,
        other: &str,
    ) -> Node {
        let builder = builder.pid(Pid::LUSTRE).driver(self.clone());
        cluster.start(builder.interface(Interface::new(nid(own), "ib0", 24)), other).await
    }

    pub(crate) fn ni(&self) -> &Ni {
        self.ni.get().unwrap()
    }

    pub(crate) fn receive(&self, hop: ProcessId, header: &Header) {
        self.ni().receive(hop, header).unwrap().into_iter().for_each(|sink| sink.finish_with(&[]));
    }
}

impl Driver for Played {
    fn net_type(&self) -> NetType {
        NetType::O2IB
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.ni.set(ni).unwrap();
        Ok(Arc::new(self.clone()))
    }
}

impl Transport for Played {
    fn connect(&self, peer: ProcessId) {
        self.wanted.lock().unwrap().push(peer);
        let this = self.clone();
        tokio::spawn(async move { this.carry() });
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        info.rdma = true;
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}
