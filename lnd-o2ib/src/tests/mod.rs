//! A node against a scripted peer on a real queue pair, which can do what no node of ours does.

#![allow(unsafe_code)]

mod bad_peers;
mod routes;
mod scripted;
mod sharing;
mod shortage;
mod slow_device;

use std::future::IntoFuture;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use lnet_core::driver::Interface;
use lnet_core::{
    Buffer, EventQueue, MatchBits, MatchEntry, Net, NetType, Nid, Node, Pid, Portal, ProcessId,
    Refusal,
};

use self::scripted::Scripted;
use crate::O2ibDriver;
use crate::proto::wire::{Body, Cookie, Descriptor, Fragment, MAX_FRAGMENTS, Message};
use crate::verbs::Access;

const PORTAL: Portal = Portal::new(10).unwrap();
const PATIENCE: Duration = Duration::from_secs(30);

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
    // SAFETY: the data and its region outlive the GET.
    unsafe { peer.queue_pair.write(&regions[0], &first, sink.first.address, sink.key) };
    peer.send(Body::GetDone { cookie, status: 8192 });
    let buffer = get.await.buffer.unwrap();

    // SAFETY: they outlive the failure that is awaited here.
    unsafe { peer.queue_pair.write(&regions[1], &late, sink.first.address, sink.key) };
    peer.queue_pair.flush().unwrap();
    let refusal =
        if is_iwarp(&node) { "Work Request Flushed Error" } else { "remote access error" };
    assert_eq!(peer.receive().await.unwrap_err(), refusal);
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

/// The lab's first rail, unless `tests/adapter.sh` names another interface.
fn interface() -> String {
    std::env::var("LNET_TEST_INTERFACE").unwrap_or_else(|_| "ens2".into())
}

fn address() -> Ipv4Addr {
    if let Ok(address) = std::env::var("LNET_TEST_ADDRESS") {
        return address.parse().unwrap();
    }
    let node = std::env::var("NODE").expect("run this through tests/lab/o2ib.sh");
    Ipv4Addr::new(10, 10, 0, node.parse().unwrap())
}

fn nid() -> Nid {
    Nid::new(address().into(), Net::new(NetType::O2IB, 0))
}

fn builder() -> lnet_core::NodeBuilder {
    Node::builder()
        .driver(O2ibDriver::default())
        .interface(Interface::new(nid(), interface(), 24))
        .timeout(PATIENCE)
}

async fn node() -> Node {
    builder().pid(Pid::new(7001)).start().await.unwrap()
}

fn id(node: &Node) -> ProcessId {
    ProcessId::new(nid(), node.pid())
}

/// There a device ends the connection for a bad request, and tells neither end why.
fn is_iwarp(node: &Node) -> bool {
    node.interfaces()[0].transport.iwarp
}

fn refusals(node: &Node, cause: Refusal) -> u64 {
    node.statistics().refusals.get(cause)
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < give_up, "never true: {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn offer_sink(node: &Node, bits: u64, size: usize) -> EventQueue {
    let (entry, events) = (MatchEntry::new(PORTAL, MatchBits(bits)), EventQueue::new());
    let sink = lnet_core::Descriptor::sink(Buffer::zeroed(size));
    node.attach(entry, sink, events.handler(), 0).unwrap();
    events
}

/// A checked PUT between two nodes of ours.
async fn put(from: &Node, to: &Node, size: usize) {
    let (mut events, data) = (offer_sink(to, 0, size), vec![fastrand::u8(1..); size]);
    from.put(id(to), PORTAL, MatchBits(0), Buffer::copy_of(&data)).ack().await.result.unwrap();
    assert!(events.next().await.buffer.unwrap()[..] == data[..]);
}
