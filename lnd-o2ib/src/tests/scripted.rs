//! One end of a connection, driven message by message.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;
use lnet_core::driver::Stamp;
use lnet_core::{Nid, Node, Pid, ProcessId};

use super::{PATIENCE, PORTAL, address, nid};
use crate::O2ibOptions;
use crate::background::Blocking;
use crate::device::Port;
use crate::proto::handshake::{Identity, Initiator};
use crate::proto::wire::{Body, Endpoint, LnetHeader, MESSAGE_SIZE, Message, Reason, Reject};
use crate::route::Route;
use crate::verbs::{
    Access, CmEvent, CmId, Completion, Completions, MemoryRegion, QueuePair, Retries, Shape,
    SharedQueues, SharedShape,
};

pub(super) struct Scripted {
    pub(super) id: ProcessId,
    pub(super) queue_pair: QueuePair,
    completions: Completions,
    port: Port,
    node: Pid,
    from: Endpoint,
    to: Endpoint,
    inbox: VecDeque<Result<Vec<u8>, String>>,
}

impl Scripted {
    /// Soft-RoCE counts timeouts even while the peer answers that it has no buffer, unless this is 7.
    pub(super) const RETRIES: Retries = Retries { timeout: 7, receiver_not_ready: 6 };

    pub(super) async fn connect(node: &Node) -> Self {
        let mut peer = Self::new(node, nid()).await;
        peer.establish().await;
        // The node hears of the connection a moment after we do. It returns half of our credits
        // unasked, which shows that it has.
        let header = peer.put_header(u64::MAX, 0);
        (0..4).for_each(|_| peer.send(Body::Immediate { header: &header, payload: &[] }));
        let returned = peer.receive().await.unwrap();
        assert_eq!(Message::decode(&returned).unwrap().credits, 4);
        peer
    }

    /// Has a route and a queue pair, and will claim to be `claimed`.
    pub(super) async fn new(node: &Node, claimed: Nid) -> Self {
        let (port, id) = routed(node).await;
        let (queue_pair, completions) = Self::queue_pair(&port, id.into_inner());

        let pid = Pid::user(fastrand::u32(1..1 << 30));
        let from = Endpoint { nid: claimed.to_short().unwrap(), stamp: Stamp::generate(pid).get() };
        let (id, node, inbox) = (ProcessId::new(claimed, pid), node.pid(), VecDeque::new());
        let to = Endpoint { nid: nid().to_short().unwrap(), stamp: 0 };
        Self { id, queue_pair, completions, port, node, from, to, inbox }
    }

    pub(super) fn queue_pair(port: &Port, id: CmId) -> (QueuePair, Completions) {
        // Room to send more, and longer, than is allowed.
        let shape = Shape { message_size: MESSAGE_SIZE + 1, receive_slots: 18, send_queue: 64 };
        let domain = &port.device.domain;
        let queues = Arc::new(SharedQueues::new(domain, SharedShape::alone(shape, 32), 0).unwrap());
        tokio::spawn(queues.task(false));
        let halves = QueuePair::new(id, queues.take_place(domain).unwrap(), shape);
        let (mut queue_pair, mut completions) = halves.map_err(|(.., error)| error).unwrap();
        queue_pair.post_receives(&mut completions).unwrap();
        (queue_pair, completions)
    }

    /// Another connection of the same process.
    pub(super) async fn sibling(&self, node: &Node) -> Self {
        Self { id: self.id, from: self.from, ..Self::new(node, self.id.nid).await }
    }

    pub(super) fn restart(&mut self) {
        self.from.stamp = Stamp::generate(self.id.pid).get();
    }

    pub(super) fn request(&mut self, instead: Option<&[u8]>) {
        let request = self.private_data();
        self.queue_pair.connect(instead.unwrap_or(&request), Self::RETRIES).unwrap();
    }

    /// Sends a request, and never finishes that handshake.
    pub(super) async fn silent(node: &Node) -> Blocking<CmId> {
        let (request, (_, mut id)) =
            (Self::new(node, nid()).await.private_data(), routed(node).await);
        id.connect_and_say_no_more(&request).unwrap();
        id
    }

    fn private_data(&self) -> [u8; 56] {
        let identity = Identity { endpoint: self.from, depth: 8, deepest: 8, checksum: false };
        Initiator::new(identity, self.to.nid, self.node).request()
    }

    pub(super) async fn establish(&mut self) {
        self.request(None);
        let CmEvent::Established(ack) = self.next_event().await else { panic!("not accepted") };
        self.to = Message::decode(&ack).unwrap().from;
    }

    pub(super) async fn rejection(&mut self) -> Reason {
        let CmEvent::Rejected { private_data, .. } = self.next_event().await else {
            panic!("no reject")
        };
        Reject::decode(&private_data).unwrap().reason
    }

    pub(super) async fn next_event(&mut self) -> CmEvent {
        let event = poll_fn(|cx| self.queue_pair.poll_event(cx));
        tokio::time::timeout(PATIENCE, event).await.expect("an event")
    }

    pub(super) fn register(&self, bytes: &[u8], access: Access) -> MemoryRegion {
        let domain = &self.port.device.domain;
        // SAFETY: each test keeps its bytes for as long as their region, and reads them only once the
        // node has said that it has written them.
        unsafe { MemoryRegion::register(domain, bytes.as_ptr() as usize, bytes.len(), access) }
            .unwrap()
    }

    /// Of a PUT that asks for no ACK.
    pub(super) fn put_header(&self, bits: u64, length: usize) -> LnetHeader {
        let mut header = [0; 72];
        let mut out = &mut header[..];
        out.put_u64_le(self.to.nid);
        out.put_u64_le(self.from.nid);
        [self.node.get(), self.id.pid.get(), 1, length as u32]
            .into_iter()
            .for_each(|word| out.put_u32_le(word));
        [u64::MAX, u64::MAX, bits, 0].into_iter().for_each(|word| out.put_u64_le(word));
        out.put_u32_le(PORTAL.get());
        header
    }

    pub(super) fn send(&mut self, body: Body<'_>) {
        self.send_edited(body, |_| ());
    }

    pub(super) fn send_edited(&mut self, body: Body<'_>, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = vec![0; MESSAGE_SIZE];
        let message = Message { credits: 0, from: self.from, to: self.to, body };
        let length = message.encode(&mut bytes, None);
        bytes.truncate(length);
        edit(&mut bytes);
        self.queue_pair.send(|slot| {
            slot[..bytes.len()].copy_from_slice(&bytes);
            bytes.len()
        });
        self.queue_pair.flush().unwrap();
    }

    /// Keeps the thread, and so the node, from running until the node's device has taken all that
    /// was sent, or has plainly stopped taking it. What arrives meanwhile is lost.
    pub(super) fn block_until_delivered(&mut self) {
        for _ in 0..100 {
            if self.has_delivered_all() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// What has arrived is lost.
    pub(super) fn has_delivered_all(&mut self) -> bool {
        self.completions.try_fill();
        for completion in self.completions.batch() {
            if let Completion::Sent(mark) = completion {
                self.queue_pair.handle_sent(mark);
            }
        }
        self.queue_pair.completed() == self.queue_pair.mark()
    }

    /// The next message, or how the queue pair failed.
    pub(super) async fn receive(&mut self) -> Result<Vec<u8>, String> {
        while self.inbox.is_empty() {
            let filled = poll_fn(|cx| self.completions.poll_fill(cx));
            tokio::time::timeout(PATIENCE, filled).await.expect("a completion");
            for completion in self.completions.batch() {
                match completion {
                    Completion::Received(bytes) => self.inbox.push_back(Ok(bytes.to_vec())),
                    Completion::Failed(error) => self.inbox.push_back(Err(error.to_string())),
                    Completion::Sent(mark) => self.queue_pair.handle_sent(mark),
                }
            }
            if self.inbox.iter().all(Result::is_ok) {
                self.queue_pair.post_receives(&mut self.completions).unwrap();
            }
        }
        self.inbox.pop_front().unwrap()
    }
}

async fn routed(node: &Node) -> (Port, Blocking<CmId>) {
    let options = O2ibOptions::default();
    let port = Port::open(&super::interface(), address().into(), &options).unwrap();
    let to = SocketAddrV4::new(address(), port.service_of(node.pid(), &options).unwrap());
    let route = Route { port, options, to, is_privileged: false, highest_mtu: None };
    let id = route.resolve().await.ok().expect("a route");
    (route.port, id)
}
