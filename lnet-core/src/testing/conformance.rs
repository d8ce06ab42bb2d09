//! The behaviour that the core expects of every driver.
//!
//! ```
//! # use lnet_core::{NetType, Node, Pid, driver::Interface, testing::*};
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let network = MemoryNetwork::new(NetType::TCP);
//! let interface = Interface::new("10.0.0.1@tcp".parse().unwrap(), "eth0", 24);
//! let builder = || Node::builder().driver(network.clone()).interface(interface.clone());
//! conformance::run(builder, [Pid::new(7001), Pid::new(7002)]).await;
//! # }
//! ```

use std::{future::IntoFuture, sync::Arc, time::Duration};

use crate::{
    Buffer, Descriptor, ErrorKind, Event, EventKind, EventQueue, Incoming, MAX_PAYLOAD,
    MAX_SMALL_PAYLOAD, MatchBits, MatchEntry, Node, NodeBuilder, PeerEvent, Pid, Portal, ProcessId,
};

/// Either side of each size at which a driver may change its method.
const SIZES: [usize; 6] = [0, 1, 3976, 3977, 65_537, MAX_PAYLOAD];
const PORTAL: Portal = Portal::new(10).unwrap();
const LAZY_PORTAL: Portal = Portal::new(11).unwrap();
const ECHO_PORTAL: Portal = Portal::new(12).unwrap();
/// Generous, so that an emulated host passes too.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs every check, and panics at the first that fails.
///
/// `builder` describes a node with the driver and one NI, and no PID. The suite starts several
/// such nodes in this process, and two of them listen as `pids`.
///
/// Cancel-safe: the nodes shut down.
pub async fn run(builder: impl Fn() -> NodeBuilder, pids: [Pid; 2]) {
    let start = async |pid: Option<Pid>| {
        let builder = builder().timeout(PATIENCE);
        let builder = match pid {
            Some(pid) => builder.pid(pid),
            None => builder,
        };
        builder.start().await.expect("a node starts")
    };
    let a = start(Some(pids[0])).await;
    let absent = ProcessId::new(id(&a).nid, pids[1]);
    let refused = a.ping(absent, PATIENCE).await.expect_err("nobody listens yet");
    assert_eq!((refused.kind(), refused.may_have_arrived()), (ErrorKind::Refused, false));
    let second = builder().pid(pids[0]).start().await.expect_err("the port is taken");
    assert_eq!(second.kind(), ErrorKind::PortInUse);

    // The first messages cross, so both ends connect at once.
    let b = start(Some(pids[1])).await;
    for size in SIZES {
        tokio::join!(put(&a, &b, size), put(&b, &a, size), get(&a, &b, size), get(&b, &a, size));
    }
    tokio::join!(flood(&a, &b), flood(&b, &a));
    for (count, each) in [(3, 100), (200, 4096), (1500, 7)] {
        in_parts(&a, &b, count, each).await;
    }
    truncation(&a, &b).await;
    unmatched(&a, &b).await;
    lazy(&a, &b).await;
    copies(&a, &b).await;

    // Two processes that do not listen share a NID, and each is answered on its own connections.
    let clients = [start(None).await, start(None).await];
    for client in &clients {
        assert_eq!(client.ping(id(&b), PATIENCE).await.expect("a ping").nids, b.nids());
    }
    for client in &clients {
        tokio::join!(put(&b, client, 65_537), get(&b, client, 65_537));
        copies(client, &b).await;
        client.shutdown().await;
    }

    departure(&a, &b).await;
    let b = start(Some(pids[1])).await;
    tokio::join!(put(&a, &b, 65_537), get(&a, &b, 1));
    tokio::join!(a.shutdown(), b.shutdown());
}

async fn put(from: &Node, to: &Node, size: usize) {
    let data = pattern(size);
    let (bits, mut events) = offer(to, Descriptor::sink(Buffer::zeroed(size)));
    let ack = from.put(id(to), PORTAL, bits, Buffer::copy_of(&data)).header_data(77).ack().await;
    expect(&ack, EventKind::Ack, size);
    assert!(ack.payload.expect("the payload").try_into_mut().is_ok(), "the driver kept it");

    let stored = next(&mut events).await;
    expect(&stored, EventKind::Put, size);
    assert_eq!((stored.peer, stored.header_data), (id(from), 77));
    assert!(stored.buffer.expect("the sink")[..] == data[..], "a PUT of {size} bytes is damaged");
}

async fn get(from: &Node, to: &Node, size: usize) {
    let data = pattern(size);
    let (bits, mut events) = offer(to, Descriptor::source(Buffer::copy_of(&data)));
    let reply = from.get(id(to), PORTAL, bits, Buffer::zeroed(size)).await;
    expect(&reply, EventKind::Reply, size);
    assert!(reply.buffer.expect("the buffer")[..] == data[..], "a GET of {size} bytes is damaged");
    expect(&next(&mut events).await, EventKind::Get, size);
}

/// One message that spans `count` buffers at each end.
async fn in_parts(from: &Node, to: &Node, count: usize, each: usize) {
    let data = pattern(count * each);
    let parts = || data.chunks(each).map(|part| Buffer::copy_of(part).freeze());
    let (sinks, home) = Descriptor::sinks((0..count).map(|_| Buffer::zeroed(each + 1)).collect());
    let (bits, mut events) = offer(to, sinks);
    let ack = from.put_parts(id(to), PORTAL, bits, parts()).offset(2).ack().await;
    expect(&ack, EventKind::Ack, data.len());
    expect(&next(&mut events).await, EventKind::Put, data.len());
    let stored: Vec<u8> =
        home.take().expect("the sinks").iter().flat_map(|it| it.to_vec()).collect();
    assert!(stored[2..][..data.len()] == data[..], "a PUT in {count} parts is damaged");

    let (bits, _events) = offer(to, Descriptor::sources(parts()).remote_offset());
    let reply = from.get(id(to), PORTAL, bits, Buffer::zeroed(data.len() - 2)).offset(1).await;
    expect(&reply, EventKind::Reply, data.len() - 2);
    let fetched = reply.buffer.expect("the buffer");
    assert!(fetched[..] == data[1..data.len() - 1], "a GET from {count} parts is damaged");
}

/// Far more messages at once than any credit limit, of mixed sizes.
async fn flood(from: &Node, to: &Node) {
    let mut transfers = tokio::task::JoinSet::new();
    for index in 0..400 {
        let size = if index % 40 < 2 { 300_000 } else { [0, 160, 1500, 5000, 20_000][index % 5] };
        let (from, to) = (from.clone(), to.clone());
        transfers.spawn(async move {
            if index % 2 == 0 { put(&from, &to, size).await } else { get(&from, &to, size).await }
        });
    }
    transfers.join_all().await;
}

async fn truncation(from: &Node, to: &Node) {
    for (offered, room) in [(100, 10), (100_000, 5000), (100_000, 10), (100_000, 0)] {
        let data = pattern(offered);
        let (bits, mut events) = offer(to, Descriptor::sink(Buffer::zeroed(room)).truncate());
        let ack = from.put(id(to), PORTAL, bits, Buffer::copy_of(&data)).ack().await;
        expect(&ack, EventKind::Ack, room);
        assert_eq!(next(&mut events).await.buffer.expect("the sink")[..], data[..room]);

        let source = Descriptor::source(Buffer::copy_of(&data[..room])).truncate();
        let (bits, _events) = offer(to, source);
        let reply = from.get(id(to), PORTAL, bits, Buffer::zeroed(offered)).await;
        expect(&reply, EventKind::Reply, room);
        let buffer = reply.buffer.expect("the buffer");
        assert_eq!(buffer[..room], data[..room]);
        assert!(buffer[room..].iter().all(|&byte| byte == 0), "a GET wrote past its data");
    }
}

/// Messages that match nothing fail or vanish, give their buffers back, and harm nothing.
async fn unmatched(from: &Node, to: &Node) {
    let (nowhere, brief) = (MatchBits(0), Duration::from_millis(500));
    for size in [8, 100_000] {
        let (sent, acked, fetched) = tokio::join!(
            from.put(id(to), PORTAL, nowhere, Buffer::zeroed(size)),
            from.put(id(to), PORTAL, nowhere, Buffer::zeroed(size)).ack().timeout(brief),
            from.get(id(to), PORTAL, nowhere, Buffer::zeroed(size)).timeout(brief * 4),
        );
        expect(&sent, EventKind::Send, size);
        assert_eq!(acked.result.expect_err("no ACK").kind(), ErrorKind::TimedOut);
        let kind = fetched.result.expect_err("no REPLY").kind();
        assert!(matches!(kind, ErrorKind::TimedOut | ErrorKind::NoMatch), "{kind:?}");
        assert_eq!(fetched.buffer.expect("the buffer").len(), size);
    }
    put(from, to, 5000).await;
}

/// PUTs that wait on a lazy portal hold up nothing behind them.
async fn lazy(from: &Node, to: &Node) {
    to.set_lazy(LAZY_PORTAL, true);
    let mut events = EventQueue::new();
    for size in [160, 20_000] {
        let (data, bits) = (pattern(size), MatchBits(size as u64));
        let early = from.put(id(to), LAZY_PORTAL, bits, Buffer::copy_of(&data)).ack().into_future();
        put(from, to, size).await;
        let sink = Descriptor::sink(Buffer::zeroed(size));
        to.attach(MatchEntry::new(LAZY_PORTAL, bits), sink, events.handler(), 0).expect("attach");
        expect(&early.await, EventKind::Ack, size);
        assert_eq!(next(&mut events).await.buffer.expect("the sink")[..], data[..]);
    }
}

/// A burst of small copies reaches a receiver, and its answers come back.
async fn copies(from: &Node, to: &Node) {
    let entry = || MatchEntry::new(ECHO_PORTAL, MatchBits(0)).ignore(MatchBits(u64::MAX));
    let echo = |put: &mut Incoming<'_>| put.answer(ECHO_PORTAL, put.match_bits(), put.payload());
    let _echoing = to.listen(entry(), Arc::new(echo)).expect("listen");
    let (sender, mut answers) = tokio::sync::mpsc::unbounded_channel();
    let collect =
        move |put: &mut Incoming<'_>| drop(sender.send((put.match_bits(), put.payload().to_vec())));
    let _collecting = from.listen(entry(), Arc::new(collect)).expect("listen");

    let sizes = [0, 1, 160, MAX_SMALL_PAYLOAD].repeat(50);
    let mut unanswered: Vec<_> = sizes.into_iter().map(|size| Some(pattern(size))).collect();
    for (bits, data) in (0..).zip(unanswered.iter().flatten()) {
        from.put_copy(id(to), ECHO_PORTAL, MatchBits(bits), data).send();
    }
    for _ in 0..unanswered.len() {
        let answer = tokio::time::timeout(PATIENCE, answers.recv()).await;
        let (MatchBits(index), data) = answer.ok().flatten().expect("an answer");
        assert_eq!(unanswered[index as usize].take(), Some(data), "copy {index}");
    }
}

/// When a peer goes, what waits for it fails at once.
async fn departure(stays: &Node, leaves: &Node) {
    let mut peers = stays.peer_events();
    let (bits, mut events) = offer(leaves, Descriptor::sink(Buffer::zeroed(8)).no_ack());
    let waiting = stays.put(id(leaves), PORTAL, bits, Buffer::zeroed(8)).ack().into_future();
    next(&mut events).await;
    leaves.shutdown().await;
    let error = waiting.await.result.expect_err("the peer has gone");
    assert_eq!((error.kind(), error.may_have_arrived()), (ErrorKind::ConnectionLost, true));
    let lost = async {
        while !matches!(peers.recv().await, Ok(PeerEvent::Lost { peer, .. }) if peer == id(leaves))
        {
        }
    };
    tokio::time::timeout(PATIENCE, lost).await.expect("the driver reports the loss");
}

fn offer(node: &Node, descriptor: Descriptor) -> (MatchBits, EventQueue) {
    let (bits, events) = (MatchBits(fastrand::u64(1..)), EventQueue::new());
    node.attach(MatchEntry::new(PORTAL, bits), descriptor, events.handler(), 0).expect("attach");
    (bits, events)
}

async fn next(events: &mut EventQueue) -> Event {
    tokio::time::timeout(PATIENCE, events.next()).await.expect("an event at the target")
}

#[track_caller]
fn expect(event: &Event, kind: EventKind, accepted: usize) {
    assert!(event.result.is_ok(), "{event:?}");
    assert_eq!((event.kind, event.accepted, event.unlinked), (kind, accepted, true), "{event:?}");
}

fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}

/// Different bytes for every transfer, so that a mixed-up buffer shows.
fn pattern(size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    fastrand::fill(&mut data);
    data
}
