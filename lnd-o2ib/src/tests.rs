//! A node against a scripted peer on a real queue pair, which can do what no node of ours does.

use std::collections::VecDeque;
use std::future::{IntoFuture, poll_fn};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use lnet_core::driver::{Interface, Stamp};
use lnet_core::{
    Buffer, ErrorKind, MatchBits, Net, NetType, Nid, Node, PeerEvent, Pid, Portal, ProcessId,
};

use crate::device::Port;
use crate::proto::handshake::{Identity, Initiator};
use crate::proto::wire::{
    Body, Cookie, Descriptor, Endpoint, Fragment, MAX_FRAGMENTS, Message, Reason, Reject,
};
use crate::verbs::{
    Access, CmEvent, CmId, Completion, Completions, MemoryRegion, QueuePair, Retries, Watch,
};
use crate::{O2ibDriver, O2ibOptions};

const PORTAL: Portal = Portal::new(10).unwrap();
const PATIENCE: Duration = Duration::from_secs(10);

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_sink_cannot_be_written_once_it_is_handed_back() {
    let node = node().await;
    let mut peer = Scripted::connect(&node).await;
    let get = node.get(peer.id, PORTAL, MatchBits(1), Buffer::zeroed(8192)).into_future();
    let request = peer.receive().await.unwrap();
    let Body::GetReq { cookie, sink, .. } = Message::decode(&request).unwrap().body else {
        panic!("no GET_REQ")
    };

    let (first, late) = (vec![1; 8192], vec![2; 8192]);
    let regions = [&first, &late].map(|data| peer.register(data, Access::Local));
    peer.queue_pair.write(&regions[0], &first, sink.first.address, sink.key);
    peer.send(Body::GetDone { cookie, status: 8192 });
    let buffer = get.await.buffer.unwrap();

    peer.queue_pair.write(&regions[1], &late, sink.first.address, sink.key);
    peer.queue_pair.flush().unwrap();
    assert_eq!(peer.receive().await.unwrap_err(), "remote access error");
    assert!(buffer[..] == first[..]);
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn more_fragments_than_the_send_queue_holds_are_filled_in_order() {
    const PIECE: usize = 100;
    let node = node().await;
    let mut peer = Scripted::connect(&node).await;
    let mut data = vec![0; usize::from(MAX_FRAGMENTS) * PIECE];
    fastrand::fill(&mut data);
    let put = node.put(peer.id, PORTAL, MatchBits(1), Buffer::copy_of(&data)).into_future();
    let request = peer.receive().await.unwrap();
    let Body::PutReq { cookie, .. } = Message::decode(&request).unwrap().body else {
        panic!("no PUT_REQ")
    };

    let mut backwards = vec![0; data.len()];
    let region = peer.register(&backwards, Access::RemoteWrite);
    let mut fragments = backwards
        .rchunks_mut(PIECE)
        .map(|piece| Fragment { address: piece.as_mut_ptr() as u64, length: PIECE as u32 });
    let sink = Descriptor {
        key: region.remote_key(),
        first: fragments.next().unwrap(),
        rest: fragments.collect(),
    };
    peer.send(Body::PutAck { cookie, sink_cookie: Cookie(7), sink });

    let done = peer.receive().await.unwrap();
    assert_eq!(
        Message::decode(&done).unwrap().body,
        Body::PutDone { cookie: Cookie(7), status: data.len() as i32 }
    );
    assert!(backwards.rchunks(PIECE).eq(data.chunks(PIECE)));
    put.await.result.unwrap();
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_bad_message_closes_its_connection_and_no_other() {
    let node = node().await;
    let bystander = builder().start().await.unwrap();
    let target = ProcessId::new(nid(), node.pid());
    bystander.ping(target, PATIENCE).await.unwrap();
    let (mut lost, mut disturbed) = (node.peer_events(), bystander.peer_events());

    let (mut short_put, mut bad_type) = ([0; 72], [0; 72]);
    (short_put[24], short_put[28], bad_type[24]) = (1, 200, 9);
    let bodies = [
        Body::PutDone { cookie: Cookie(1), status: 0 },
        Body::Immediate { header: &short_put, payload: &[0; 100] },
        Body::Immediate { header: &bad_type, payload: &[] },
        Body::GetReq {
            header: &short_put,
            cookie: Cookie(1),
            sink: Descriptor::contiguous(0, 0, 1),
        },
    ];
    for body in bodies.into_iter().map(Some).chain([None]) {
        let mut peer = Scripted::connect(&node).await;
        match body {
            Some(body) => peer.send(body),
            None => peer.send_with(|_| 0),
        }
        let Ok(PeerEvent::Lost { peer: who, error, .. }) = lost.recv().await else {
            panic!("no loss")
        };
        assert_eq!((who, error.kind()), (peer.id, ErrorKind::Protocol), "{error}");
        assert!(matches!(peer.next_event().await, CmEvent::Disconnected));
    }
    bystander.ping(target, PATIENCE).await.unwrap();
    assert!(disturbed.try_recv().is_err());
    tokio::join!(node.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_request_that_is_not_o2iblnd_is_rejected() {
    let node = node().await;
    let mut peer = Scripted::request(&node, Some(b"hello")).await;
    let CmEvent::Rejected { private_data, .. } = peer.next_event().await else {
        panic!("no reject")
    };
    assert_eq!(Reject::decode(&private_data).unwrap().reason, Reason::FATAL);
    node.shutdown().await;
}

fn address() -> Ipv4Addr {
    let node = std::env::var("NODE").expect("run this through tests/lab/o2ib.sh");
    Ipv4Addr::new(10, 10, 0, node.parse().unwrap())
}

fn nid() -> Nid {
    Nid::new(address().into(), Net::new(NetType::O2IB, 0))
}

fn builder() -> lnet_core::NodeBuilder {
    Node::builder()
        .driver(O2ibDriver::default())
        .interface(Interface::new(nid(), "ens2", 24))
        .timeout(PATIENCE)
}

async fn node() -> Node {
    builder().pid(Pid::new(7001)).start().await.unwrap()
}

struct Scripted {
    id: ProcessId,
    queue_pair: QueuePair,
    completions: Completions,
    watch: Watch,
    port: Port,
    from: Endpoint,
    to: Endpoint,
    inbox: VecDeque<Result<Vec<u8>, String>>,
}

impl Scripted {
    async fn connect(node: &Node) -> Self {
        let mut peer = Self::request(node, None).await;
        let CmEvent::Established(ack) = peer.next_event().await else { panic!("not accepted") };
        peer.to = Message::decode(&ack).unwrap().from;
        // The node hears of the connection a moment after we do.
        tokio::time::sleep(Duration::from_millis(200)).await;
        peer
    }

    async fn request(node: &Node, private_data: Option<&[u8]>) -> Self {
        let port = Port::open("ens2", address().into(), &O2ibOptions::default()).unwrap();
        let mut id = CmId::new(port.rdma).unwrap();
        let watch = id.watch().unwrap();
        id.bind(SocketAddrV4::new(address(), 0)).unwrap();
        id.resolve_address(SocketAddrV4::new(address(), node.pid().get() as u16), PATIENCE)
            .unwrap();
        id.next_event(&watch).await.unwrap();
        id.resolve_route(PATIENCE).unwrap();
        id.next_event(&watch).await.unwrap();
        let halves = QueuePair::new(id, &port.device.domain, port.shape(8), 0);
        let (mut queue_pair, mut completions) = halves.map_err(|(_, error)| error).unwrap();
        queue_pair.post_receives(&mut completions).unwrap();

        let pid = Pid::user(fastrand::u32(1..1 << 16));
        let from = Endpoint { nid: nid().to_short().unwrap(), stamp: Stamp::generate(pid).get() };
        let request = Initiator::new(
            Identity { endpoint: from, depth: 8, checksum: false },
            from.nid,
            node.pid(),
        )
        .request();
        queue_pair
            .connect(
                private_data.unwrap_or(&request),
                Retries { timeout: 5, receiver_not_ready: 6 },
            )
            .unwrap();
        Self {
            id: ProcessId::new(nid(), pid),
            queue_pair,
            completions,
            watch,
            port,
            from,
            to: from,
            inbox: VecDeque::new(),
        }
    }

    async fn next_event(&mut self) -> CmEvent {
        poll_fn(|cx| self.queue_pair.poll_event(cx, &self.watch)).await.unwrap()
    }

    fn register(&self, bytes: &[u8], access: Access) -> MemoryRegion {
        MemoryRegion::register(
            &self.port.device.domain,
            bytes.as_ptr() as usize,
            bytes.len(),
            access,
        )
        .unwrap()
    }

    fn send(&mut self, body: Body<'_>) {
        let message = Message { credits: 0, from: self.from, to: self.to, body };
        self.send_with(|buffer| message.encode(buffer, None));
    }

    fn send_with(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) {
        self.queue_pair.send(fill);
        self.queue_pair.flush().unwrap();
    }

    /// The next message, or how the queue pair failed.
    async fn receive(&mut self) -> Result<Vec<u8>, String> {
        while self.inbox.is_empty() {
            let filled = poll_fn(|cx| self.completions.poll_fill(cx));
            tokio::time::timeout(PATIENCE, filled).await.expect("a completion").unwrap();
            self.inbox.extend(self.completions.batch().filter_map(|completion| match completion {
                Completion::Received(bytes) => Some(Ok(bytes.to_vec())),
                Completion::Failed(error) => Some(Err(error.to_string())),
                Completion::Sent(_) => None,
            }));
        }
        self.inbox.pop_front().unwrap()
    }
}
