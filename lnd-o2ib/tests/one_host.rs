//! What the conformance suite does not cover, between processes on one device.

mod common;

use std::time::{Duration, Instant};

use common::*;
use lnet_core::driver::Interface;
use lnet_core::testing::Counting;
use lnet_core::{
    Admission, Buffer, Descriptor, ErrorKind, EventQueue, Limits, Node, Pid, ProcessId, Refusal,
};
use tokio::time::sleep;

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn the_device_is_found_and_described() {
    lnd_o2ib::probe(None).unwrap();
    lnd_o2ib::probe(Some(("ens3", format!("10.11.0.{}", host()).parse().unwrap()))).unwrap();
    let node = start(7001, |_| ()).await;
    let info = &node.interfaces()[0].transport;
    assert_eq!(
        (info.device.as_deref(), info.software_device, info.registered_limit),
        (Some("rxe0"), true, None)
    );
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn each_failure_has_its_cause_and_fix_within_seconds() {
    let began = Instant::now();
    let probe = |name, address: &str| lnd_o2ib::probe(Some((name, address.parse().unwrap())));
    expect(probe("lo", "127.0.0.1"), ErrorKind::Device, "no RDMA device serves lo");
    expect(probe("ens2", "fd00::1"), ErrorKind::Config, "IPv6");

    let node = start(7001, |_| ()).await;
    let again = builder(|_| ()).pid(node.pid()).start().await;
    expect(again, ErrorKind::PortInUse, "RDMA port 7001");
    let ping = async |peer| node.ping(peer, PATIENCE).await;
    let here = node.nids()[0];
    expect(ping(ProcessId::new(here, Pid::LUSTRE)).await, ErrorKind::Refused, "RDMA port 987");
    expect(
        ping(ProcessId::new(here, Pid::user(70_000))).await,
        ErrorKind::Refused,
        "does not listen",
    );
    expect(ping(process(7001, "10.10.0.99@o2ib")).await, ErrorKind::Unreachable, "10.10.0.99");

    let elsewhere =
        Node::builder().driver(lnd_o2ib::O2ibDriver::default()).interface(interface("o2ib1"));
    let elsewhere = elsewhere.pid(Pid::new(7002)).start().await.unwrap();
    expect(ping(ProcessId::new(here, elsewhere.pid())).await, ErrorKind::Rejected, "has no NI");
    assert!(began.elapsed() < Duration::from_secs(15));
    tokio::join!(node.shutdown(), elsewhere.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_privileged_port_can_be_required() {
    let server = start(12345, |options| options.require_privileged_port = true).await;
    let high = start(7001, |options| options.use_privileged_port = false).await;
    let low = start(7002, |_| ()).await;
    expect(high.ping(id(&server), PATIENCE).await, ErrorKind::Rejected, "privileged port");
    put(&low, &server, 5000).await;
    tokio::join!(server.shutdown(), high.shutdown(), low.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn our_nodes_give_each_other_32_credits_unless_told_otherwise() {
    for (peer_credits, most, expected) in [(8, 32, 32), (8, 16, 16), (64, 32, 64), (2, 32, 2)] {
        let change = |it: &mut lnd_o2ib::O2ibOptions| {
            (it.peer_credits, it.peer_credits_max) = (peer_credits, most)
        };
        let (a, b) = (start(7001, change).await, start(7002, |_| ()).await);
        put(&a, &b, 8).await;
        assert_eq!(a.paths().iter().map(|path| path.credits).max(), Some(expected));
        tokio::join!(a.shutdown(), b.shutdown());
    }
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_pool_takes_one_registration_for_each_slab() {
    let (node, pool) = (start(7001, |_| ()).await, lnet_core::Pool::new(MIB / 2, 16));
    node.register(&pool).unwrap();
    assert_eq!((rdma_objects("mr"), pinned_kib()), (4, 8192));
    drop(pool);
    assert_eq!(pinned_kib(), 0);
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn the_allow_list_and_the_limits_decide_who_connects() {
    let (first, second) = (start(7002, |_| ()).await, start(7003, |_| ()).await);
    let server = || builder(|_| ()).pid(Pid::new(7001));
    let closed = server().admission(Admission::default().allow(|_| false)).start().await.unwrap();
    expect(
        first.ping(id(&closed), PATIENCE).await,
        ErrorKind::Rejected,
        "does not let this NID in",
    );
    assert!(closed.statistics().refusals.get(Refusal::NotAllowed) > 0);
    closed.shutdown().await;

    let (mut one_peer, mut one_connection) = (Limits::default(), Limits::default());
    (one_peer.peers, one_connection.connections) = (1, 1);
    let mut holder = first;
    for (limits, cause, words) in [
        (one_peer, Refusal::Peers, "a limit on its peers"),
        (one_connection, Refusal::Connections, "a limit on its connections"),
    ] {
        let full = server().limits(limits).start().await.unwrap();
        once_reachable(&holder, &full).await;
        expect(second.ping(id(&full), PATIENCE).await, ErrorKind::Rejected, words);
        assert!(full.statistics().refusals.get(cause) > 0);
        holder.shutdown().await;
        once_reachable(&second, &full).await;
        full.shutdown().await;
        holder = start(7002, |_| ()).await;
    }
    tokio::join!(holder.shutdown(), second.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn one_node_has_two_networks_on_one_address_and_a_second_device() {
    let second_rail =
        Interface::new(format!("10.11.0.{}@o2ib2", host()).parse().unwrap(), "ens3", 24);
    let start = |pid| {
        // Once a peer's NIDs are known, a message may take any of them.
        builder(|_| ())
            .discovery(false)
            .interface(interface("o2ib1"))
            .interface(second_rail.clone())
            .pid(Pid::new(pid))
            .start()
    };
    let (a, b) = (start(7001).await.unwrap(), start(7002).await.unwrap());
    let data = pattern(50_000);
    let payload = Buffer::copy_of(&data).freeze();
    for nid in b.nids() {
        let (bits, mut events) = offer(&b, Descriptor::sink(Buffer::zeroed(data.len())));
        a.put(ProcessId::new(nid, b.pid()), PORTAL, bits, payload.clone())
            .ack()
            .await
            .result
            .unwrap();
        let stored = events.next().await;
        assert_eq!((stored.local, stored.peer.nid.net()), (nid, nid.net()));
        assert!(stored.buffer.unwrap()[..] == data[..]);
    }
    assert_eq!(
        rdma_objects("mr"),
        6 * 2 + 2,
        "two rings for each NI, and the payload once on each device"
    );
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn conns_per_peer_are_opened_and_a_shutdown_leaves_nothing() {
    // librdmacm keeps a device open once it has used it.
    start(7001, |_| ()).await.shutdown().await;
    let before = descriptors();

    let (a, b) =
        (start(7001, |options| options.conns_per_peer = 3).await, start(7002, |_| ()).await);
    let kept = Buffer::zeroed(MIB).freeze();
    let (bits, _events) =
        offer(&b, Descriptor::sink(Buffer::zeroed(MIB)).remote_offset().unlimited());
    for _ in 0..3 {
        a.put(id(&b), PORTAL, bits, kept.clone()).ack().await.result.unwrap();
    }
    assert_eq!(rdma_objects("qp"), 6);
    assert!(pinned_kib() > 2048);

    tokio::join!(a.shutdown(), b.shutdown());
    assert_eq!(["qp", "cq", "mr", "pd", "cm_id"].map(rdma_objects), [0; 5]);
    assert_eq!((pinned_kib(), descriptors()), (0, before));
    drop(kept);
}

#[test]
#[ignore = "needs an RDMA device"]
fn dropping_the_runtime_leaves_nothing_either() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let pool = lnet_core::Pool::new(MIB, 2);
    let nodes = runtime.block_on(async {
        let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
        put(&a, &b, 5000).await;
        let (bits, _events) = offer(&b, Descriptor::source(pool.take().await));
        a.get(id(&b), PORTAL, bits, pool.take().await).submit(EventQueue::new().handler(), 0);
        (a, b)
    });
    drop(runtime);
    assert_eq!((["qp", "mr", "cm_id"].map(rdma_objects), pinned_kib()), ([0; 3], 0));
    drop(nodes);
    assert!([pool.try_take(), pool.try_take()].iter().all(Option::is_some));
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_busy_polling_shard_moves_data_and_then_sleeps() {
    let a = builder(|_| ()).busy_poll(true).pid(Pid::new(7001)).start().await.unwrap();
    let b = start(7002, |_| ()).await;
    for size in [8, 65_537] {
        tokio::join!(put(&a, &b, size), get(&b, &a, size));
    }
    sleep(Duration::from_millis(300)).await;
    let before = cpu_ticks();
    sleep(Duration::from_secs(1)).await;
    assert!(cpu_ticks() - before < 10, "an idle node still spins");
    get(&a, &b, 65_537).await;
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_steady_stream_allocates_nothing() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    let (sink, mut stored) =
        offer(&b, Descriptor::sink(Buffer::zeroed(8192)).remote_offset().unlimited());
    let (source, mut served) =
        offer(&b, Descriptor::source(Buffer::zeroed(8192)).remote_offset().unlimited());
    let (payload, mut buffer) = (Buffer::zeroed(8192).freeze(), Some(Buffer::zeroed(8192)));
    let (peer, mut events) = (id(&b), EventQueue::new());
    let mut rounds = async |count| {
        for _ in 0..count {
            a.put(peer, PORTAL, sink, payload.slice(0..100)).ack().submit(events.handler(), 0);
            a.put(peer, PORTAL, sink, payload.clone()).ack().submit(events.handler(), 0);
            a.get(peer, PORTAL, source, buffer.take().unwrap()).submit(events.handler(), 0);
            for _ in 0..6 {
                let event = events.next().await;
                event.result.unwrap();
                buffer = buffer.take().or(event.buffer);
            }
            while stored.try_next().or_else(|| served.try_next()).is_some() {}
        }
    };
    rounds(50).await;
    let before = ALLOCATOR.allocations();
    rounds(100).await;
    let allocations = ALLOCATOR.allocations() - before;
    // A queue may still reach a new greatest length.
    assert!(allocations < 10, "{allocations} allocations for 300 operations");
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn an_ni_lets_its_device_be_removed_and_resumes_when_it_returns() {
    let interface = Interface::new(format!("10.11.0.{}@o2ib", host()).parse().unwrap(), "ens3", 24);
    let builder =
        || Node::builder().driver(lnd_o2ib::O2ibDriver::default()).interface(interface.clone());
    let (a, b) =
        (builder().start().await.unwrap(), builder().pid(Pid::new(7002)).start().await.unwrap());
    put(&a, &b, 65_537).await;

    // The command waits until every process has closed the device.
    tokio::task::spawn_blocking(|| shell("timeout 20 rdma link delete rxe1")).await.unwrap();
    expect(a.ping(id(&b), PATIENCE).await, ErrorKind::Device, "has gone");

    shell("rdma link add rxe1 type rxe netdev ens3");
    once_reachable(&a, &b).await;
    put(&a, &b, 65_537).await;
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_port_that_is_down_is_named() {
    let interface = Interface::new(format!("10.11.0.{}@o2ib", host()).parse().unwrap(), "ens3", 24);
    let node = Node::builder().driver(lnd_o2ib::O2ibDriver::default()).interface(interface.clone());
    let node = node.start().await.unwrap();
    shell("ip link set ens3 down");
    let pinged = node.ping(process(7001, "10.11.0.99@o2ib"), PATIENCE).await;
    let probed = lnd_o2ib::probe(Some(("ens3", interface.nid().ip())));
    shell("ip link set ens3 up");
    expect(pinged, ErrorKind::Device, "port 1 of rxe1 is down");
    expect(probed, ErrorKind::Device, "rxe1");
    node.shutdown().await;
}

fn cpu_ticks() -> u64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit(')').next().unwrap();
    after_name.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;
