//! Who gets in, and the limits on connections.

use std::time::Duration;

use lnet_core::*;
use tokio::io::AsyncWriteExt;

use crate::{common::free_pid, raw::*};

fn is(text: &str) -> impl Fn(Nid) -> bool + use<> {
    let wanted: Nid = text.parse().unwrap();
    move |nid| nid == wanted
}

fn limits(change: impl FnOnce(&mut Limits)) -> impl FnOnce(NodeBuilder) -> NodeBuilder {
    let mut limits = Limits::default();
    change(&mut limits);
    move |builder| builder.limits(limits)
}

async fn ping_from(builder: NodeBuilder) -> (Node, Result<PingReply, Error>) {
    let node = builder.start().await.unwrap();
    let answer = node.ping(server_id(), PATIENCE).await;
    (node, answer)
}

#[tokio::test]
async fn only_allowed_nids_get_in_and_the_list_can_change() {
    let only = |nid| Admission::default().allow(is(nid));
    let (node, port) = server_with(|_| {}, |node| node.admission(only("127.0.0.3@tcp"))).await;
    let (welcome, answer) = ping_from(client("127.0.0.3@tcp", port)).await;
    answer.unwrap();
    let (stranger, answer) = ping_from(client("127.0.0.4@tcp", port).pid(free_pid())).await;
    assert_eq!(answer.unwrap_err().fix(), Some("add 127.0.0.4@tcp to `allow` there"));
    assert_eq!(rest(&mut send(port, &frame(&[REQUEST, HELLO].concat())).await).await, []);
    refused(&node, Refusal::NotAllowed, 2).await;

    let mut losses = welcome.peer_events();
    node.set_admission(only("127.0.0.4@tcp"));
    tokio::time::timeout(PATIENCE, losses.recv()).await.unwrap().unwrap();
    welcome.ping(server_id(), PATIENCE).await.unwrap_err();
    stranger.ping(server_id(), PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_nid_at_another_address_needs_nat_and_displaces_nobody() {
    let (node, port) = server(|_| {}).await;
    let (owner, answer) = ping_from(client("127.0.0.3@tcp", port).pid(Pid::LUSTRE)).await;
    answer.unwrap();
    let mut losses = owner.peer_events();
    let claim = frame(&[REQUEST, &HELLO.replace("01000a", "03000a")].concat());
    assert_eq!(rest(&mut send(port, &claim).await).await, []);
    refused(&node, Refusal::WrongAddress, 1).await;
    owner.ping(server_id(), PATIENCE).await.unwrap();
    assert!(losses.try_recv().is_err());

    node.set_admission(Admission::default().nat(is("127.0.0.3@tcp")));
    assert_eq!(read(&mut send(port, &claim).await, 56).await[48], 1);
}

#[tokio::test]
async fn a_declared_peer_may_dial_from_any_of_its_addresses() {
    let (node, port) = server(|_| {}).await;
    let other_rail = "127.0.0.1@tcp1".parse().unwrap();
    node.add_peer("127.0.0.3@tcp".parse().unwrap(), [other_rail], true).unwrap();
    let claim = frame(&[REQUEST, &HELLO.replace("01000a", "03000a")].concat());
    assert_eq!(read(&mut send(port, &claim).await, 56).await[48], 1);
}

#[tokio::test]
async fn a_full_node_names_its_limit_and_has_room_again_when_a_peer_leaves() {
    for (limit, set) in [
        ("max_peers", (|limits| limits.peers = 1) as fn(&mut Limits)),
        ("max_connections", |limits| limits.connections = 1),
    ] {
        let (node, port) = server_with(|_| {}, limits(set)).await;
        let first = connect_as_kernel(port).await;
        let (second, answer) = ping_from(client("127.0.0.3@tcp", port)).await;
        assert_eq!(answer.unwrap_err().fix().unwrap(), format!("raise `{limit}` there"));
        let mut losses = node.peer_events();
        drop(first);
        tokio::time::timeout(PATIENCE, losses.recv()).await.unwrap().unwrap();
        second.ping(server_id(), PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn silent_connections_make_way_for_a_peer() {
    let for_ever =
        |options: &mut lnd_tcp::TcpOptions| options.accept_timeout = Duration::from_secs(3600);
    let (node, port) = server_with(for_ever, limits(|limits| limits.handshakes = 8)).await;
    let mut silent = Vec::new();
    for _ in 0..40 {
        silent.push(send(port, &[]).await);
    }
    refused(&node, Refusal::Handshakes, 32).await;
    assert_eq!(rest(&mut silent[0]).await, []);
    ping_from(client("127.0.0.3@tcp", port)).await.1.unwrap();
    // The newest has kept its place.
    silent[39].write_all(&frame(&[REQUEST, HELLO].concat())).await.unwrap();
    assert_eq!(read(&mut silent[39], 56).await[48], 1);
}
