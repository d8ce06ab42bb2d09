//! What a node believes of a peer that speaks for others, or is no longer allowed.

mod cluster;

use std::time::Duration;

use cluster::{lies::*, *};
use lnet_core::*;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
const OWN: &str = "10.0.0.1@o2ib";
const PEER: &str = "10.0.0.9@o2ib";
const GATEWAY: &str = "10.0.0.254@o2ib";

fn change_routing(node: &Node, change: impl FnOnce(&mut RoutingOptions)) {
    let mut options = node.routing();
    change(&mut options);
    node.set_routing(options);
}

#[tokio::test(start_paused = true)]
async fn a_message_in_a_routers_name_takes_no_route_down() {
    let played = Played::default();
    let router = played.start(&Cluster::new(), Node::builder(), OWN, "10.0.1.1@tcp").await;
    change_routing(&router, |options| options.forwarding = true);
    router.set_routes(vec![Route::new("tcp5".parse().unwrap(), nid(GATEWAY))]);
    for kind in [ACK, PUT, GET] {
        played.receive(id(PEER), &header(kind, id("10.0.1.1@tcp"), id("10.0.5.1@tcp5"), 0));
        assert!(router.routes()[0].down.is_none());
    }
    assert_eq!(router.statistics().dropped_messages, 3);
}

#[tokio::test(start_paused = true)]
async fn nobody_speaks_to_a_node_in_its_own_name() {
    let played = Played::default();
    let node = played.start(&Cluster::new(), Node::builder(), OWN, "10.0.1.1@tcp").await;
    let server = Server::new(node);
    for source in ["10.0.1.1@tcp", "10.0.5.1@tcp5"] {
        played.receive(id(PEER), &header(PUT, id(source), id(OWN), 0));
    }
    assert_eq!(server.arrivals(), [(nid("10.0.5.1@tcp5"), nid(OWN))]);
    assert_eq!(refusals(&server.node, Refusal::ForgedSource), 1);
}

#[tokio::test(start_paused = true)]
async fn another_process_does_not_become_a_gateway_by_having_its_nid() {
    let played = Played::default();
    let node = played.start(&Cluster::new(), Node::builder(), OWN, "10.0.1.1@tcp").await;
    node.set_routes(vec![Route::new("tcp5".parse().unwrap(), nid(GATEWAY))]);
    change_routing(&node, |options| options.drop_asymmetric = true);
    let (server, liar) = (Server::new(node), id("7001-10.0.0.9@o2ib"));
    // What its push would have left.
    server.node.add_peer(liar, [nid(GATEWAY)], true).unwrap();
    for source in ["10.0.0.5@o2ib", "10.0.5.1@tcp5"] {
        played.receive(liar, &header(PUT, id(source), id(OWN), 0));
    }
    assert_eq!(server.arrivals(), []);
    played.receive(id(GATEWAY), &header(PUT, id("10.0.5.1@tcp5"), id(OWN), 0));
    assert_eq!(server.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn answers_to_made_up_sources_keep_to_the_limit_on_nids() {
    let (played, mut limits) = (Played::default(), Limits::default());
    limits.known_nids = 20;
    let builder = Node::builder().limits(limits);
    let server = Server::new(played.start(&Cluster::new(), builder, OWN, "10.0.1.1@tcp").await);
    for host in 0..100 {
        let source = id(&format!("10.0.5.{host}@tcp5"));
        played.receive(id(PEER), &header(PUT, source, id(OWN), 0));
        for _ in server.arrivals() {
            server.node.put(source, PORTAL, BITS, Buffer::zeroed(1)).await.result.unwrap_err();
        }
    }
    assert_eq!(refusals(&server.node, Refusal::Nids), 80);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_not_allowed_can_answer_but_not_ask() {
    let cluster = Cluster::new();
    let [one, other] = [cluster.node("10.0.0.1@tcp").await, cluster.node("10.0.0.2@tcp").await];
    let [one, other] = [one, other].map(Server::new);
    let ask = || other.node.put(one.id(), PORTAL, BITS, Buffer::zeroed(1)).ack().timeout(SECOND);
    ask().await.result.unwrap();
    one.node.set_admission(Admission::default().allow(is("10.0.0.3@tcp")));
    sleep(SECOND).await;
    put(&one.node, &other, Rails::Best).await.unwrap();
    put(&one.node, &one, Rails::Best).await.unwrap();
    ask().await.result.unwrap_err();
    one.node.set_admission(Admission::default());
    ask().await.result.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_nat_no_longer_covers_is_reset() {
    let (played, nat) = (Played::default(), Admission::default().nat(is(PEER)));
    let builder = Node::builder().admission(nat.clone());
    let node = played.start(&Cluster::new(), builder, OWN, "10.0.1.1@tcp").await;
    let _slot = played.ni().admit(id(PEER), "10.0.0.77".parse().unwrap()).unwrap();
    let mut losses = node.peer_events();
    for (admission, is_reset) in [(nat, false), (Admission::default(), true)] {
        node.set_admission(admission);
        sleep(SECOND).await;
        assert_eq!(losses.try_recv().is_ok(), is_reset);
    }
}
