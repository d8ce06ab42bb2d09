//! What a peer gets wrong costs it the connection, and nobody else anything.

use std::future::IntoFuture;

use lnet_core::{Buffer, Limits, MatchBits, PeerEvent, Pid, Refusal};

use super::{PORTAL, Scripted, builder, is_iwarp, nid, node, put, refusals, until};
use crate::proto::wire::{Body, Cookie, Descriptor, MAX_IMMEDIATE, MESSAGE_SIZE, Message, Reason};
use crate::verbs::CmEvent;

/// Where a message's type, its returned credits and its length are.
const TYPE: usize = 6;
const CREDITS: usize = 7;
const LENGTH: usize = 8;

type Mistake = fn(&mut Scripted);

const MISTAKES: [(&str, Mistake); 12] = [
    ("cut short", |peer| peer.send_edited(Body::Noop, Vec::clear)),
    ("cut short", |peer| peer.send_edited(Body::Noop, |bytes| bytes[LENGTH] += 1)),
    ("failed: local", |peer| {
        peer.send_edited(Body::Noop, |bytes| bytes.resize(MESSAGE_SIZE + 1, 0))
    }),
    ("unknown type", |peer| peer.send_edited(Body::Noop, |bytes| bytes[TYPE] = 0xee)),
    ("stamps", |peer| peer.send_edited(Body::Noop, |bytes| *bytes.last_mut().unwrap() ^= 1)),
    ("more credits", |peer| peer.send_edited(Body::Noop, |bytes| bytes[CREDITS] = 1)),
    ("not waiting", |peer| peer.send(Body::PutDone { cookie: Cookie(1), status: 0 })),
    ("less payload", |peer| {
        peer.send(Body::Immediate { header: &peer.put_header(1, 200), payload: &[0; 100] })
    }),
    ("type", |peer| {
        let mut header = peer.put_header(1, 0);
        header[24] = 9;
        peer.send(Body::Immediate { header: &header, payload: &[] })
    }),
    ("GET", |peer| {
        let (header, sink) = (&peer.put_header(1, 200), Descriptor::contiguous(0, 0, 1));
        peer.send(Body::GetReq { header, cookie: Cookie(1), sink })
    }),
    ("0 fragments", |peer| {
        let (cookie, sink) = (Cookie(1), Descriptor::contiguous(0, 0, 1));
        peer.send_edited(Body::PutAck { cookie, sink_cookie: cookie, sink }, |bytes| bytes[68] = 0)
    }),
    // The node cannot run meanwhile, so this fills every receive buffer.
    ("no credit", |peer| {
        let header = &peer.put_header(1, 0);
        (0..18).for_each(|_| peer.send(Body::Immediate { header, payload: &[] }));
        peer.block_until_delivered();
    }),
];

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_bad_message_closes_its_connection_and_no_other() {
    let (node, bystander) = (node().await, builder().start().await.unwrap());
    put(&bystander, &node, 8).await;
    let (mut lost, mut disturbed) = (node.peer_events(), bystander.peer_events());
    let is_told = |(cause, _): &(&str, _)| !(is_iwarp(&node) && *cause == "failed: local");
    for (count, (cause, mistake)) in (1..).zip(MISTAKES.into_iter().filter(is_told)) {
        let mut peer = Scripted::connect(&node).await;
        mistake(&mut peer);
        let Ok(PeerEvent::Lost { peer: who, error, .. }) = lost.recv().await else {
            panic!("no loss")
        };
        assert!(who == peer.id && error.cause().contains(cause), "{cause}: {error}");
        assert!(matches!(peer.next_event().await, CmEvent::Disconnected));
        assert_eq!(refusals(&node, Refusal::Protocol), count, "{error}");
    }
    put(&bystander, &node, 8192).await;
    assert!(disturbed.try_recv().is_err());
    tokio::join!(node.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_descriptor_of_no_memory_fails_only_its_connection() {
    let (node, bystander) = (node().await, builder().start().await.unwrap());
    let mut peer = Scripted::connect(&node).await;
    let sent = node.put(peer.id, PORTAL, MatchBits(1), Buffer::zeroed(8192)).into_future();
    let request = peer.receive().await.unwrap();
    let Body::PutReq { cookie, .. } = Message::decode(&request).unwrap().body else {
        panic!("no PUT_REQ")
    };
    let sink = Descriptor::contiguous(0x00ab_cdef, u64::MAX - 100, 8192);
    peer.send(Body::PutAck { cookie, sink_cookie: cookie, sink });
    let error = sent.await.result.unwrap_err();
    let (cause, count) = if is_iwarp(&node) { ("closed", 0) } else { ("remote access error", 1) };
    assert!(error.cause().contains(cause), "{error}");
    assert_eq!(refusals(&node, Refusal::Protocol), count);
    put(&bystander, &node, 8192).await;
    tokio::join!(node.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_reused_slot_sends_nothing_of_its_last_message() {
    let node = node().await;
    let mut peer = Scripted::connect(&node).await;
    // Once round the ring with full messages, then with short ones, inline and not.
    for (byte, size) in [(0xa5, MAX_IMMEDIATE); 16].into_iter().chain([(0, 1), (0, 301)]) {
        let sent = node.put(peer.id, PORTAL, MatchBits(1), vec![byte; size]).into_future();
        let bytes = peer.receive().await.unwrap();
        assert_eq!(bytes[MESSAGE_SIZE - MAX_IMMEDIATE..], vec![byte; size]);
        peer.send_edited(Body::Noop, |bytes| bytes[CREDITS] = 1);
        sent.await.result.unwrap();
    }
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn a_peer_that_returns_no_credits_holds_up_only_itself() {
    let (node, bystander) = (node().await, builder().pid(Pid::new(7002)).start().await.unwrap());
    let peer = Scripted::connect(&node).await;
    let send = |_| node.put(peer.id, PORTAL, MatchBits(1), Buffer::zeroed(8)).into_future();
    let mut sent: Vec<_> = (0..100).map(send).collect();
    put(&node, &bystander, 8192).await;
    drop(peer);
    assert!(sent.pop().unwrap().await.result.is_err());
    tokio::join!(node.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn bad_requests_are_rejected_and_counted() {
    let node = node().await;
    for (claimed, private_data) in [
        (nid(), Some(&b"hello"[..])),
        (nid(), Some(&[])),
        (nid(), Some(&[0xff; 56])),
        ("10.10.0.77@o2ib3".parse().unwrap(), None),
        ("10.10.0.77@o2ib".parse().unwrap(), None),
    ] {
        let mut peer = Scripted::new(&node, claimed).await;
        peer.request(private_data);
        assert_eq!(peer.rejection().await, Reason::FATAL);
    }
    let counts = [Refusal::Handshake, Refusal::WrongAddress].map(|cause| refusals(&node, cause));
    assert_eq!(counts, [4, 1]);
    Scripted::connect(&node).await;
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn unfinished_handshakes_make_way_except_on_iwarp() {
    let mut limits = Limits::default();
    limits.handshakes = 2;
    let node = builder().limits(limits).pid(Pid::new(7001)).start().await.unwrap();
    let silent = [Scripted::silent(&node).await, Scripted::silent(&node).await];
    let bystander = builder().start().await.unwrap();
    put(&bystander, &node, 8192).await;
    assert!(refusals(&node, Refusal::Handshakes) > 0);
    drop(silent);
    until("both are counted once", || node.statistics().refusals.total() == 2).await;
    tokio::join!(node.shutdown(), bystander.shutdown());
}
