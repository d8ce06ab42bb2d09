//! An ordinary user's limits. Run it with `ulimit -l 8192` and no capabilities.

mod common;

use common::*;
use lnet_core::{Buffer, Descriptor, ErrorKind, Pid};
use tokio::task::JoinSet;

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn the_well_known_port_is_not_permitted() {
    let started = builder(|_| ()).pid(Pid::LUSTRE).start().await;
    expect(started, ErrorKind::PortNotPermitted, "RDMA port 987");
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
    for node in clients.iter().chain([&server]) {
        node.shutdown().await;
    }
}
