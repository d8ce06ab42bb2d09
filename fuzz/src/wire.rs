//! A node whose only driver is the fuzzer, which plays all of its peers.

use std::{pin::Pin, sync::Arc, time::Duration};

use lnet::{
    Error, ErrorKind, NetType, Nid, Node, Pid, ProcessId,
    driver::{Driver, Header, Interface, Ni, Outgoing, Sink, Transport, TransportInfo},
};
use parking_lot::Mutex;

/// Runs `work` in virtual time, and fails if it hangs.
pub fn run<T>(work: impl Future<Output = T>) -> T {
    fastrand::seed(1);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let bounded = async { tokio::time::timeout(Duration::from_secs(20_000), work).await };
    runtime.block_on(bounded).expect("it hangs")
}

/// Lets the node's tasks do all that they can.
pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// The node has the NIDs 10.10.0.2@tcp, as the captures' receiver does, and 10.11.0.2@tcp1.
pub struct Wire {
    pub node: Node,
    nis: [Ni; 2],
    queue: Queue,
}

/// The peers for which messages wait. `None` once the network is dead.
type Queue = Arc<Mutex<Option<Vec<(Ni, ProcessId)>>>>;

impl Wire {
    pub async fn start() -> Self {
        let queue = Arc::new(Mutex::new(Some(Vec::new())));
        let nis = Arc::new(Mutex::new(Vec::new()));
        let mut builder = Node::builder().pid(Pid::LUSTRE).timeout(Duration::from_secs(10));
        for nid in ["10.10.0.2@tcp", "10.11.0.2@tcp1"] {
            let interface = Interface::new(nid.parse().unwrap(), "eth0", 24);
            builder = builder
                .interface_with_driver(interface, Arc::new(Plug(nis.clone(), queue.clone())));
        }
        let node = builder.start().await.unwrap();
        let nis = std::mem::take(&mut *nis.lock()).try_into().unwrap();
        Self { node, nis, queue }
    }

    /// The NI that `peer` reaches.
    pub fn ni(&self, peer: ProcessId) -> &Ni {
        &self.nis[usize::from(peer.nid.net().number() == 1)]
    }

    /// A PUT that wants no ACK.
    pub fn message(&self, from: ProcessId, portal: u32, bits: u64, len: usize) -> Message {
        let to = ProcessId::new(self.ni(from).nid(), Pid::LUSTRE);
        let (kind, len, handle) = (Kind::Put, len as u32, [u64::MAX; 2]);
        Message { kind, from, to, len, handle, bits, data: 0, portal, offset: 0 }
    }

    /// Shows the node a header that came through `hop`.
    pub fn announce(&self, hop: ProcessId, message: &Message) -> Option<Sink> {
        self.ni(hop).receive(hop, &message.header()?).ok()?
    }

    pub fn deliver(&self, message: &Message, payload: &[u8]) {
        if let Some(sink) = self.announce(message.from, message) {
            sink.finish_with(payload);
        }
    }

    pub fn put(&self, from: ProcessId, portal: u32, bits: u64, payload: &[u8]) {
        self.deliver(&self.message(from, portal, bits, payload.len()), payload);
    }

    /// Finishes `sent`. A GET then gets `payload`, and a PUT its ACK.
    pub fn complete(&self, sent: Outgoing, payload: &[u8]) {
        let (message, hop) = (Message::of(sent.header()), sent.next_hop());
        sent.finish(Ok(()));
        let answer = message.answer(payload.len());
        if let Some(sink) = answer.and_then(|answer| self.announce(hop, &answer)) {
            sink.finish_with(payload);
        }
    }

    pub fn take_sent(&self) -> Vec<Outgoing> {
        let (wanted, mut sent) = (self.queue.lock().as_mut().map(std::mem::take), Vec::new());
        for (ni, peer) in wanted.unwrap_or_default() {
            ni.take_waiting(peer, &mut sent);
        }
        sent
    }

    fn kill_network(&self) {
        let wanted = self.queue.lock().take();
        for (ni, peer) in wanted.unwrap_or_default() {
            refuse(&ni, peer);
        }
    }

    pub fn lose(&self, peer: ProcessId) {
        self.ni(peer).peer_lost(peer, Error::new(ErrorKind::ConnectionLost, "it has left"));
    }

    /// Refuses every message for `time`, and checks that the node then holds nothing for a peer.
    pub async fn fall_silent(&self, time: Duration) {
        self.kill_network();
        tokio::time::sleep(time).await;
        // The node's own pings come and go.
        for _ in 0..20 {
            if self.node.leftovers().is_empty() {
                return *self.queue.lock() = Some(Vec::new());
            }
            tokio::time::sleep(Duration::from_millis(137)).await;
        }
        panic!("a quiet node holds {:?}", self.node.leftovers());
    }

    pub async fn shutdown(self) {
        self.kill_network();
        self.node.shutdown().await;
    }

    /// What a peer with these NIDs answers a ping with, or pushes.
    pub fn advert(pid: Pid, features: u32, sequence: u32, nids: &[Nid]) -> Vec<u8> {
        let head = [0x7069_6e67, features, pid.get(), nids.len() as u32 + 1];
        let mut bytes = head.map(u32::to_le_bytes).concat();
        let up = nids.iter().map(|&nid| (nid, 0x15aa_c0de));
        for (nid, status) in [(Nid::LOOPBACK, sequence)].into_iter().chain(up) {
            bytes.extend(nid.to_short().unwrap_or(0).to_le_bytes());
            bytes.extend(u64::from(status).to_le_bytes());
        }
        bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Ack,
    Put,
    Get,
    Reply,
}

/// A header whose fields can be read and set.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub kind: Kind,
    pub from: ProcessId,
    pub to: ProcessId,
    /// Of the payload; or what a GET asks for, or an ACK confirms.
    pub len: u32,
    pub handle: [u64; 2],
    pub bits: u64,
    pub data: u64,
    pub portal: u32,
    pub offset: u32,
}

impl Message {
    pub fn of(header: &Header) -> Self {
        let bytes = header.encode_large();
        let word = |index: usize| u32::from_le_bytes(bytes[40..].as_chunks().0[index]);
        let pair = |index| u64::from(word(index + 1)) << 32 | u64::from(word(index));
        let (kind, len, portal, offset) = match word(2) {
            0 => (Kind::Ack, word(10), 0, 0),
            1 => (Kind::Put, word(3), word(12), word(13)),
            2 => (Kind::Get, word(12), word(10), word(11)),
            _ => (Kind::Reply, word(3), 0, 0),
        };
        let (from, to, handle) = (header.source(), header.destination(), [pair(4), pair(6)]);
        Self { kind, from, to, len, handle, bits: pair(8), data: pair(10), portal, offset }
    }

    pub fn header(&self) -> Option<Header> {
        let Self { kind, from, to, len, handle: [run, cookie], bits, data, portal, offset } = *self;
        let (payload, last) = match kind {
            Kind::Ack => (0, [len, 0, 0, 0]),
            Kind::Put => (len, [data as u32, (data >> 32) as u32, portal, offset]),
            Kind::Get => (0, [portal, offset, len, 0]),
            Kind::Reply => (len, [0; 4]),
        };
        let parts = [
            [to.nid, from.nid].map(Nid::to_large).concat(),
            [to.pid.get(), from.pid.get(), kind as u32, payload].map(u32::to_le_bytes).concat(),
            [run, cookie, bits].map(u64::to_le_bytes).concat(),
            last.map(u32::to_le_bytes).concat(),
        ];
        Header::decode_large(&parts.concat().try_into().unwrap()).ok()
    }

    /// The ACK, or a REPLY of `len` bytes, if it wants one.
    pub fn answer(&self, len: usize) -> Option<Self> {
        let (kind, len) = match self.kind {
            Kind::Put if self.handle != [u64::MAX; 2] => (Kind::Ack, self.len),
            Kind::Get => (Kind::Reply, len as u32),
            _ => return None,
        };
        Some(Self { kind, len, from: self.to, to: self.from, ..*self })
    }
}

struct Plug(Arc<Mutex<Vec<Ni>>>, Queue);

impl Driver for Plug {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.0.lock().push(ni.clone());
        Ok(Arc::new(Outlet(ni, self.1.clone())))
    }
}

struct Outlet(Ni, Queue);

fn refuse(ni: &Ni, peer: ProcessId) {
    ni.dial_ended(peer, Err(Error::new(ErrorKind::Refused, "nobody listens")));
}

impl Transport for Outlet {
    fn connect(&self, peer: ProcessId) {
        let ni = self.0.clone();
        match &mut *self.1.lock() {
            Some(queue) => queue.push((ni, peer)),
            None => drop(tokio::spawn(async move { refuse(&ni, peer) })),
        }
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        (info.credits, info.peer_credits) = (Some(16), 4);
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}
