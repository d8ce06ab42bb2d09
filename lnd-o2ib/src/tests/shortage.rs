//! The host runs short, says of what, and recovers.

use lnet_core::{ErrorKind, MAX_PAYLOAD, PeerEvent, Pid, Refusal};
use tokio::time::timeout;

use super::{PATIENCE, Scripted, builder, id, nid, node, offer_sink, put, refusals};
use crate::O2ibOptions;
use crate::device::Port;
use crate::proto::wire::{Body, Cookie, Message, Reason};
use crate::verbs::stand_in::NEXT_QUEUE_SIZE;
use crate::verbs::{DeviceEvent, Events};

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_completion_queue_that_overruns_closes_its_connection_on_roce() {
    let (node, bystander) = (node().await, builder().start().await.unwrap());
    let mut lost = node.peer_events();
    let mut peer = Scripted::new(&node, nid()).await;
    *NEXT_QUEUE_SIZE.lock() = Some(6);
    peer.establish().await;
    (0..16).for_each(|_| peer.send(Body::Noop));
    peer.block_until_delivered();
    let Ok(Ok(PeerEvent::Lost { error, .. })) = timeout(PATIENCE, lost.recv()).await else {
        panic!("no loss")
    };
    assert!(error.cause().contains("completion queue overran"), "{error}");
    assert_eq!(refusals(&node, Refusal::Resources), 1);
    put(&bystander, &node, 8192).await;
    tokio::join!(node.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_port_that_goes_down_and_up_is_heard_of_from_the_device() {
    let address = format!("10.11.0.{}", super::address().octets()[3]).parse().unwrap();
    let port = Port::open("ens3", address, &O2ibOptions::default()).unwrap();
    let events = Events::new(&port.device.domain).unwrap();
    for state in ["down", "up"] {
        let status = std::process::Command::new("ip").args(["link", "set", "ens3", state]).status();
        assert!(status.unwrap().success());
        assert!(matches!(timeout(PATIENCE, events.next()).await, Ok(DeviceEvent::PortChanged)));
    }
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn without_descriptors_only_a_node_with_room_in_its_queues_connects() {
    let (node, connected) = (node().await, builder().start().await.unwrap());
    let other = builder().pid(Pid::new(7002)).start().await.unwrap();
    put(&connected, &node, 8).await;
    let (mut second, mut third) =
        (Scripted::new(&node, nid()).await, Scripted::new(&node, nid()).await);

    let usual = limit_descriptors(0);
    second.establish().await;
    third.request(None);
    let rejection = third.rejection().await;
    let dialled = node.ping(id(&other), PATIENCE).await.err();
    let probed = crate::probe(Some((&super::interface(), nid().ip()))).err();
    put(&connected, &node, 8192).await;
    limit_descriptors(usual);

    assert_eq!((rejection, refusals(&node, Refusal::Resources)), (Reason::NO_RESOURCES, 1));
    for error in [dialled, probed].map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}");
        assert!(error.to_string().contains("ulimit -n"), "{error}");
    }
    put(&node, &other, 8192).await;
    Scripted::connect(&node).await;
    tokio::join!(node.shutdown(), connected.shutdown(), other.shutdown());
}

/// Run it with `ulimit -l 8192` and no capabilities.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn limited_memory_is_not_kept_by_peers_that_stall() {
    let (node, bystander) = (node().await, builder().start().await.unwrap());
    put(&bystander, &node, 8).await;
    let mut peers = [Scripted::connect(&node).await, Scripted::connect(&node).await];

    // One that asks for more sinks than fit, and writes none, delays nobody. A short message pins
    // its whole buffer too.
    stall(&node, &mut peers[0], 1, 8192).await;
    put(&bystander, &node, MAX_PAYLOAD).await;
    assert_eq!(refusals(&node, Refusal::Stalled), 0);

    // Two can take it all, until one has to give way.
    stall(&node, &mut peers[1], 9, MAX_PAYLOAD).await;
    put(&bystander, &node, MAX_PAYLOAD).await;
    assert!(refusals(&node, Refusal::Stalled) > 0);
    tokio::join!(node.shutdown(), bystander.shutdown());
}

/// Run it with `ulimit -l 8192` and no capabilities.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn limited_memory_rejects_one_peer_too_many_until_another_leaves() {
    let node = node().await;
    let mut others = Vec::new();
    while let Ok(rings) = crate::memory::reserve_rings(300 << 10).await {
        others.push(rings);
    }
    assert_eq!(others.len(), 20);
    let mut peer = Scripted::new(&node, nid()).await;
    peer.request(None);
    assert_eq!(
        (peer.rejection().await, refusals(&node, Refusal::Resources)),
        (Reason::NO_RESOURCES, 1)
    );
    others.pop();
    Scripted::connect(&node).await;
    node.shutdown().await;
}

/// Run it with `ulimit -l 8192` and no capabilities.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn limited_memory_is_not_taken_by_the_connections_of_one_peer() {
    let node = node().await;
    let mut others = Vec::new();
    while !crate::memory::is_crowded() {
        others.push(crate::memory::reserve_rings(180 << 10).await.unwrap());
    }
    let mut first = Scripted::connect(&node).await;
    let mut siblings = Vec::new();
    for _ in 1..4 {
        let mut sibling = first.sibling(&node).await;
        sibling.establish().await;
        siblings.push(sibling);
    }
    let mut fifth = first.sibling(&node).await;
    fifth.request(None);
    assert_eq!(
        (fifth.rejection().await, refusals(&node, Refusal::Resources)),
        (Reason::NO_RESOURCES, 1)
    );
    Scripted::connect(&node).await;
    first.restart();
    first.sibling(&node).await.establish().await;
    node.shutdown().await;
}

async fn stall(node: &lnet_core::Node, peer: &mut Scripted, first_bits: u64, length: usize) {
    for bits in first_bits..first_bits + 8 {
        offer_sink(node, bits, MAX_PAYLOAD);
        let header = &peer.put_header(bits, length);
        peer.send(Body::PutReq { header, cookie: Cookie(bits) });
    }
    let answer = peer.receive().await.unwrap();
    assert!(matches!(Message::decode(&answer).unwrap().body, Body::PutAck { .. }));
}

/// Returns the soft limit that it replaces.
#[allow(unsafe_code)]
fn limit_descriptors(most: libc::rlim_t) -> libc::rlim_t {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a whole `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        let changed = libc::rlimit { rlim_cur: most, ..limit };
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &changed), 0);
    }
    limit.rlim_cur
}
