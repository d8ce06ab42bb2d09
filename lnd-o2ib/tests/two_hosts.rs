//! Across the lab's wire. Both nodes run each test at the same time.

mod common;

use std::future::IntoFuture;
use std::time::{Duration, Instant};

use common::*;
use lnet_core::{
    Buffer, Descriptor, ErrorKind, EventQueue, MatchBits, MatchEntry, Node, PeerEvent, ProcessId,
};

const SIZES: [usize; 6] = [0, 1, 3976, 3977, 65_537, MIB];

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn data_crosses_both_ways_at_once() {
    let node = start(12345, |_| ()).await;
    exchange(&node, "plain").await;
    node.shutdown().await;
}

/// Each GET binds a window, often behind a request that has to be sent again.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn windows_outlast_lost_packets() {
    const SIZE: usize = 5000;
    let (node, served) = (start(12345, |_| ()).await, EventQueue::new());
    let source = Descriptor::source(Buffer::copy_of(&[7; SIZE])).remote_offset().unlimited();
    node.attach(MatchEntry::new(PORTAL, MatchBits(1)), source, served.handler(), 0).unwrap();
    connect_from_first(&node, "lossy").await;
    if host() == 1 {
        let _loss = Loss::of(3);
        for _ in 0..25 {
            let get =
                || node.get(other(), PORTAL, MatchBits(1), Buffer::zeroed(SIZE)).into_future();
            for get in [(); 8].map(|()| get()) {
                let event = get.await;
                event.result.unwrap();
                assert!(event.buffer.unwrap()[..] == [7; SIZE]);
            }
        }
    }
    barrier("lossy-done").await;
    node.shutdown().await;
}

/// `tests/lab/o2ib.sh` watches the wire during this one.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn the_initiator_sets_mtu_and_tos_and_the_acceptor_says_so() {
    let (ib_mtu, tos) = if host() == 1 { (1024, 104) } else { (512, 32) };
    let node =
        start(12345, |options| (options.ib_mtu, options.tos) = (Some(ib_mtu), Some(tos))).await;
    connect_from_first(&node, "path").await;
    exchange(&node, "path").await;
    let expected = usize::from(host() == 2);
    assert_eq!(warnings("has an MTU of 1024, not ib_mtu=512"), expected);
    assert_eq!(warnings("has traffic class 104, not tos=32"), expected);
    assert_eq!(warnings("the connection with"), 2 * expected);
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_keepalive_finds_a_silent_peer_and_the_next_send_reconnects() {
    let node = start(12345, |options| {
        options.keepalive = Duration::from_secs(1);
        options.timeout = Duration::from_secs(4);
    })
    .await;
    let mut peers = node.peer_events();
    connect_from_first(&node, "keepalive").await;
    let (cut, began) = (Loss::of(100), Instant::now());
    assert!(matches!(peers.recv().await, Ok(PeerEvent::Lost { peer, .. }) if peer == other()));
    assert!(began.elapsed() < Duration::from_secs(7));
    barrier("keepalive-lost").await;
    drop(cut);
    connect_from_first(&node, "keepalive-again").await;
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn an_exposed_sink_comes_back_soon_after_its_deadline() {
    let node = start(12345, |_| ()).await;
    connect_from_first(&node, "deadline").await;
    if host() == 1 {
        let began = Instant::now();
        let get = node.get(other(), PORTAL, MatchBits(1), Buffer::zeroed(MIB));
        // Long enough for the other node to have stopped, and its device still acknowledges.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let reply = get.timeout(Duration::from_millis(500)).await;
        assert_eq!(reply.buffer.unwrap().len(), MIB);
        expect(reply.result, ErrorKind::TimedOut, "did not finish a transfer");
        assert!(began.elapsed() < Duration::from_secs(4));
    } else {
        std::thread::sleep(Duration::from_secs(5));
    }
    barrier("deadline-passed").await;
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_peer_that_restarts_unseen_replaces_its_old_connections() {
    let mut node = start(12345, |_| ()).await;
    connect_from_first(&node, "restart").await;
    if host() == 1 {
        let waiting =
            node.put(other(), PORTAL, MatchBits(1), Buffer::zeroed(8)).ack().into_future();
        barrier("restart-sent").await;
        let error = waiting.await.result.unwrap_err();
        assert!(error.cause().contains("has restarted") && error.may_have_arrived(), "{error}");
    } else {
        barrier("restart-sent").await;
        let cut = Loss::of(100);
        node.shutdown().await;
        drop(cut);
        node = start(12345, |_| ()).await;
    }
    node.ping(other(), PATIENCE).await.unwrap();
    barrier("restart-done").await;
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_host_that_answers_ip_but_not_rdma_is_named() {
    let node = start(12345, |options| options.timeout = Duration::from_secs(20)).await;
    if host() == 1 {
        shell("ip address add 10.10.0.50/32 dev lo");
    }
    barrier("deaf-ready").await;
    if host() == 2 {
        let pinged = node.ping(process(12345, "10.10.0.50@o2ib"), PATIENCE).await;
        expect(pinged, ErrorKind::Unreachable, "does not answer RDMA");
    }
    barrier("deaf-done").await;
    if host() == 1 {
        shell("ip address delete 10.10.0.50/32 dev lo");
    }
    node.shutdown().await;
}

fn other() -> ProcessId {
    process(12345, &format!("10.10.0.{}@o2ib", 3 - host()))
}

async fn connect_from_first(node: &Node, name: &str) {
    barrier(&format!("{name}-listening")).await;
    if host() == 1 {
        node.ping(other(), PATIENCE).await.unwrap();
    }
    barrier(&format!("{name}-connected")).await;
}

/// Each node PUTs to the other and GETs from it, at every size, all at once.
async fn exchange(node: &Node, name: &str) {
    let data = |host: u8, size: usize| {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(size as u64 + u64::from(host)).fill(&mut bytes);
        bytes
    };
    let (mut stored, served) = (EventQueue::new(), EventQueue::new());
    for size in SIZES {
        let entry = MatchEntry::new(PORTAL, MatchBits(size as u64));
        node.attach(entry, Descriptor::sink(Buffer::zeroed(size)), stored.handler(), 0).unwrap();
        let source = Descriptor::source(Buffer::copy_of(&data(host(), size)));
        node.attach(entry, source, served.handler(), 0).unwrap();
    }
    barrier(&format!("{name}-attached")).await;
    let operations = SIZES.map(|size| {
        let (bits, payload) = (MatchBits(size as u64), Buffer::copy_of(&data(host(), size)));
        let put = node.put(other(), PORTAL, bits, payload).ack().into_future();
        (put, node.get(other(), PORTAL, bits, Buffer::zeroed(size)).into_future())
    });
    for (put, get) in operations {
        put.await.result.unwrap();
        for event in [get.await, stored.next().await] {
            event.result.unwrap();
            assert!(event.buffer.unwrap()[..] == data(3 - host(), event.match_bits.0 as usize));
        }
    }
    barrier(&format!("{name}-exchanged")).await;
}

/// Drops a share of what this node sends on its first rail.
struct Loss;

impl Loss {
    fn of(percent: u8) -> Self {
        shell(&format!("tc qdisc add dev ens2 root netem loss {percent}%"));
        Self
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        shell("tc qdisc delete dev ens2 root");
    }
}
