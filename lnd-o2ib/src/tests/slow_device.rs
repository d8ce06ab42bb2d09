//! A call that waits for the device holds up only the connection that needs it.

use lnet_core::{Buffer, MatchBits, Node, Pid};

use super::{PATIENCE, PORTAL, Scripted, builder, id, node, offer_sink, put, until};
use crate::proto::wire::{Body, Message};
use crate::verbs::stand_in::{self, Stopped};

const CALLS: [&str; 14] = [
    "ibv_query_port",
    "rdma_resolve_route",
    "ibv_create_cq",
    "ibv_create_srq",
    "rdma_create_qp",
    "rdma_connect",
    "rdma_accept",
    "ibv_modify_qp",
    "ibv_reg_mr",
    "ibv_alloc_mw",
    "rdma_destroy_qp",
    "rdma_destroy_id",
    "ibv_destroy_cq",
    "ibv_dereg_mr",
];

/// Every node has this thread as its only shard, so the test hangs if a shard makes the stuck call.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn other_connections_go_on_while_any_call_is_stuck() {
    let (server, bystander) = (node().await, builder().start().await.unwrap());
    put(&bystander, &server, 8).await;
    let is_iwarp = super::is_iwarp(&server);
    let unused = ["ibv_create_srq", "ibv_modify_qp", "ibv_alloc_mw"];
    for call in CALLS.into_iter().filter(|call| !(is_iwarp && unused.contains(call))) {
        let visitor = builder().pid(Pid::new(7002)).start().await.unwrap();
        // Freeing a buffer ends its registration on the thread that frees it, so these are kept.
        let (_events, source) = (offer_sink(&server, 1, 8192), Buffer::zeroed(8192).freeze());
        let stopped = Stopped::new(call);
        let visit = async {
            let sent = visitor.put(id(&server), PORTAL, MatchBits(1), source.clone());
            sent.ack().await.result.unwrap();
            visitor.shutdown().await;
        };
        let meanwhile = async {
            until(call, || stopped.is_waited_for()).await;
            ping_a_few_times(&bystander, &server).await;
            drop(stopped);
        };
        tokio::join!(visit, meanwhile);
    }
    tokio::join!(server.shutdown(), bystander.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn fork_safety_comes_before_the_first_registration() {
    let (server, client) = (node().await, builder().start().await.unwrap());
    put(&client, &server, 8192).await;
    let first = |wanted| stand_in::calls().iter().position(|&call| call == wanted).unwrap();
    assert!(first("ibv_fork_init") < first("ibv_reg_mr"));
    tokio::join!(server.shutdown(), client.shutdown());
}

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn small_messages_leave_a_credit_for_the_get_whose_sink_is_being_registered() {
    let node = node().await;
    let mut peer = Scripted::connect(&node).await;
    let stopped = Stopped::new("ibv_reg_mr");
    let _get = node.get(peer.id, PORTAL, MatchBits(1), Buffer::zeroed(8192)).into_future();
    until("the registration has begun", || stopped.is_waited_for()).await;
    let send = |_| node.put(peer.id, PORTAL, MatchBits(1), Buffer::zeroed(8)).into_future();
    let _puts: Vec<_> = (0..20).map(send).collect();
    for _ in 0..7 {
        peer.receive().await.unwrap();
    }
    drop(stopped);
    let last = peer.receive().await.unwrap();
    assert!(matches!(Message::decode(&last).unwrap().body, Body::GetReq { .. }));
    drop(peer);
    node.shutdown().await;
}

async fn ping_a_few_times(from: &Node, to: &Node) {
    for _ in 0..5 {
        from.ping(id(to), PATIENCE).await.unwrap();
    }
}
