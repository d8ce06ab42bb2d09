//! An ordinary user's limits. Run it with `ulimit -l 8192` and no capabilities.

mod common;

use common::*;
use lnet_core::{Buffer, Descriptor, ErrorKind, Node, Pid, Pool};
use tokio::task::JoinSet;

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn the_well_known_port_is_not_permitted() {
    let started = builder(|_| ()).pid(Pid::LUSTRE).start().await;
    expect(started, ErrorKind::PortNotPermitted, "RDMA port 987");
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_limit_of_64_kib_is_named_and_raising_it_is_enough() {
    let set_limit =
        |bytes: usize| shell(&format!("prlimit --pid {} --memlock={bytes}:", std::process::id()));
    set_limit(64 << 10);
    let started = builder(|_| ()).pid(Pid::new(7001)).start().await;
    set_limit(8 * MIB);
    expect(started, ErrorKind::Exhausted, "the locked-memory limit is 64 KiB");

    // The same under running nodes, for a new connection and for a new buffer.
    let (a, b, c) =
        (start(7001, |_| ()).await, start(7002, |_| ()).await, start(7003, |_| ()).await);
    a.ping(id(&b), PATIENCE).await.unwrap();
    let (bits, _events) = offer(&b, Descriptor::source(Buffer::zeroed(8192)));
    set_limit(64 << 10);
    let dialled = c.ping(id(&a), PATIENCE).await;
    let fetched = a.get(id(&b), PORTAL, bits, Buffer::zeroed(8192)).await.result;
    set_limit(8 * MIB);
    expect(dialled, ErrorKind::Exhausted, "cannot create a completion queue");
    expect(fetched, ErrorKind::Exhausted, "cannot register a buffer");
    tokio::join!(get(&a, &b, 8192), put(&c, &a, 8192));
    assert!(a.interfaces()[0].transport.registered_limit.unwrap() > 6 * MIB);
    tokio::join!(a.shutdown(), b.shutdown(), c.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_buffer_is_registered_once_and_without_windows_no_sink_keeps_a_key() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    let (sink, _stored) =
        offer(&b, Descriptor::sink(Buffer::zeroed(8192)).remote_offset().unlimited());
    let (source, _served) =
        offer(&b, Descriptor::source(Buffer::zeroed(8192)).remote_offset().unlimited());
    let mut buffer = Buffer::zeroed(8192);
    for _ in 0..3 {
        let filled = a.get(id(&b), PORTAL, source, buffer).await.buffer.unwrap();
        let ack = a.put(id(&b), PORTAL, sink, filled).ack().await;
        ack.result.unwrap();
        buffer = ack.payload.unwrap().try_into_mut().unwrap();
    }
    let (rings, sources, only_a_sink) =
        (4, 2, usize::from(std::env::var_os("LNET_O2IB_WINDOWS").is_none()));
    assert_eq!(rdma_objects("mr"), rings + sources + only_a_sink);
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn far_more_buffers_than_the_limit_holds_are_in_flight_both_ways() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    let limit = a.interfaces()[0].transport.registered_limit.expect("a limit");
    assert!((7 * MIB..8 * MIB).contains(&limit), "{limit}");

    let mut transfers = JoinSet::new();
    for index in 0..32 {
        let (from, to) =
            if index % 2 == 0 { (a.clone(), b.clone()) } else { (b.clone(), a.clone()) };
        transfers.spawn(async move {
            if index % 4 < 2 { put(&from, &to, MIB).await } else { get(&from, &to, MIB).await }
        });
    }
    // A new connection's rings find room while the transfers hold all that they can.
    transfers.join_next().await.unwrap().unwrap();
    let late = start(7003, |_| ()).await;
    put(&late, &a, MIB).await;
    transfers.join_all().await;

    assert_eq!(warnings("locked-memory limit of 8192 KiB is holding"), 1);
    tokio::join!(a.shutdown(), b.shutdown(), late.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn an_allocation_larger_than_the_limit_is_registered_in_parts() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    let (data, offset) = (pattern(MIB), 9 * MIB + 1);
    let mut source = Buffer::zeroed(12 * MIB);
    source[offset..][..MIB].copy_from_slice(&data);
    let (bits, mut events) = offer(&b, Descriptor::sink(Buffer::zeroed(12 * MIB)).remote_offset());
    let payload = source.freeze().slice(offset..offset + MIB);
    a.put(id(&b), PORTAL, bits, payload).offset(offset as u32).ack().await.result.unwrap();
    assert!(events.next().await.buffer.unwrap()[offset..][..MIB] == data[..]);
    tokio::join!(a.shutdown(), b.shutdown());
}

/// Sends one buffer of `pool` into another, and fetches that into a third.
async fn round_trip(a: &Node, b: &Node, pool: &Pool) {
    let (mut source, data) = (pool.take().await, pattern(pool.buffer_size()));
    source.copy_from_slice(&data);
    let (bits, mut events) = offer(b, Descriptor::sink(pool.take().await));
    a.put(id(b), PORTAL, bits, source).ack().await.result.unwrap();
    let (bits, _events) = offer(b, Descriptor::source(events.next().await.buffer.unwrap()));
    let reply = a.get(id(b), PORTAL, bits, pool.take().await).await;
    reply.result.unwrap();
    assert!(reply.buffer.unwrap()[..] == data[..]);
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_pool_in_own_memory_is_registered_ahead_and_released_when_dropped() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    a.ping(id(&b), PATIENCE).await.unwrap();
    let (regions, pinned) = (rdma_objects("mr"), pinned_kib());
    let pool = Pool::from_memory(vec![0; MIB + 4095], MIB / 4).unwrap();
    a.register(&pool).unwrap();
    assert_eq!((rdma_objects("mr"), pinned_kib()), (regions + 4, pinned + 1024));
    round_trip(&a, &b, &pool).await;
    if std::env::var_os("LNET_O2IB_WINDOWS").is_none() {
        assert_eq!(rdma_objects("mr"), regions + 4, "a transfer registered a buffer again");
    }
    drop(pool);
    // The side that answered the GET may hold its source a moment longer.
    let released = async {
        while pinned_kib() > pinned {
            tokio::time::sleep(PATIENCE / 1000).await;
        }
    };
    tokio::time::timeout(PATIENCE, released).await.expect("the pool's pages are unpinned");
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn own_memory_may_be_unaligned_or_larger_than_the_limit() {
    let (a, b) = (start(7001, |_| ()).await, start(7002, |_| ()).await);
    let pool = Pool::from_memory(vec![0; 64 * MIB], MIB).unwrap();
    expect(a.register(&pool), ErrorKind::Exhausted, "the pool needs");
    round_trip(&a, &b, &pool).await;

    // Neighbours that share a page with the sink stay as they were.
    let mut parts = Buffer::carve(vec![1; 15_003], 5001);
    let (bits, mut events) = offer(&b, Descriptor::sink(parts.remove(1)));
    a.put(id(&b), PORTAL, bits, vec![2; 5001]).ack().await.result.unwrap();
    assert!(events.next().await.buffer.unwrap()[..] == [2; 5001]);
    assert!(parts.iter().all(|part| part[..] == [1; 5001]));
    tokio::join!(a.shutdown(), b.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn connections_stop_where_they_would_leave_no_room_for_a_transfer() {
    let server = start(7001, |_| ()).await;
    let mut clients = Vec::new();
    let refusal = loop {
        let client = builder(|options| options.peer_credits = 128).start().await.unwrap();
        let pinged = client.ping(id(&server), PATIENCE).await;
        clients.push(client);
        if pinged.is_err() {
            break pinged;
        }
    };
    expect(refusal, ErrorKind::Exhausted, "no room for another o2ib connection");
    put(&clients[0], &server, MIB).await;
    clients.remove(0).shutdown().await;
    let refused = clients.last().unwrap();
    once_reachable(refused, &server).await;
    put(refused, &server, 8192).await;
    for node in clients.iter().chain([&server]) {
        node.shutdown().await;
    }
}
