//! Connections that share a receive queue.

use std::time::Duration;

use lnet_core::{Buffer, Descriptor, EventQueue, MatchBits, MatchEntry};
use tokio::time::timeout;

use super::{PATIENCE, PORTAL, Scripted, builder, node, put, until};
use crate::memory::is_tight;
use crate::proto::wire::Body;
use crate::verbs::stand_in;

#[tokio::test]
#[ignore = "needs an InfiniBand or RoCE device"]
async fn peers_that_keep_to_their_credits_outlast_an_empty_receive_queue_which_grows_except_on_iwarp()
 {
    let (node, mut events) = (node().await, EventQueue::new());
    let sink = Descriptor::sink(Buffer::zeroed(8)).remote_offset().unlimited();
    node.attach(MatchEntry::new(PORTAL, MatchBits(1)), sink, events.handler(), 0).unwrap();
    let mut peers = Vec::new();
    for _ in 0..24 {
        peers.push(Scripted::connect(&node).await);
    }
    let (mut losses, before) = (node.peer_events(), registrations());

    for peer in &mut peers {
        let header = &peer.put_header(1, 8);
        for _ in 0..8 {
            peer.send(Body::Immediate { header, payload: &[1; 8] });
        }
    }
    // The node cannot run meanwhile. Six resends at the connection manager's pace would take 4 s.
    std::thread::sleep(Duration::from_secs(5));
    let delivered = peers.iter_mut().map(Scripted::has_delivered_all).filter(|&all| all).count();
    assert!(delivered < peers.len(), "the queue never ran empty");

    for _ in 0..8 * peers.len() {
        timeout(PATIENCE, events.next()).await.expect("every message").result.unwrap();
    }
    assert!(losses.try_recv().is_err());
    // Under a low limit on locked memory it keeps its size.
    until("the queue has grown", || is_tight() || registrations() > before).await;
    node.shutdown().await;
}

#[tokio::test]
#[ignore = "needs an InfiniBand or RoCE device"]
async fn a_connection_that_ends_leaves_its_buffers_to_the_others_except_on_iwarp() {
    let (node, bystander) = (node().await, builder().start().await.unwrap());
    put(&bystander, &node, 8).await;
    let mut losses = node.peer_events();
    // Together they leave several times as many messages unread as the queue has buffers.
    for _ in 0..16 {
        let mut peer = Scripted::connect(&node).await;
        for _ in 0..16 {
            peer.send_edited(Body::Noop, Vec::clear);
        }
        peer.block_until_delivered();
        losses.recv().await.unwrap();
    }
    put(&bystander, &node, 8192).await;
    tokio::join!(node.shutdown(), bystander.shutdown());
}

fn registrations() -> usize {
    stand_in::calls().into_iter().filter(|&call| call == "ibv_reg_mr").count()
}
