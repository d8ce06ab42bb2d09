//! The test kit's own ways to break a cluster.

mod cluster;

use std::time::Duration;

use cluster::*;
use lnet_core::*;
use tokio::time::{Instant, sleep};

#[tokio::test(start_paused = true)]
async fn a_killed_node_drains_nothing_and_spares_its_neighbour() {
    let cluster = Cluster::new();
    let a = Server::new(cluster.node("10.0.0.1@tcp").await);
    let b = Server::new(cluster.node("10.0.0.2@tcp").await);
    let neighbour = cluster.start(Node::builder().pid(Pid::new(7001)), "10.0.0.2@tcp").await;
    for server in [&a, &b] {
        server.node.add_fault(FaultRule::delay(Duration::from_millis(500)).portals([PORTAL]));
    }
    let started = Instant::now();
    let kill = async {
        sleep(Duration::from_millis(10)).await;
        cluster.kill(&b.node).await;
    };
    let (to, from, ()) =
        tokio::join!(put(&a.node, &b, Rails::Best), put(&b.node, &a, Rails::Best), kill);
    assert!(to.unwrap_err().may_have_arrived() && from.is_err());
    assert!(started.elapsed() < Duration::from_millis(100));
    put(&neighbour, &a, Rails::Best).await.unwrap();

    let successor = Server::new(cluster.restart(&b.node).await);
    cluster.kill(&b.node).await;
    put(&a.node, &successor, Rails::Best).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn restarted_nodes_keep_their_routes_and_go_on_forwarding() {
    let cluster = Cluster::new();
    let router = cluster.router("10.0.0.9@tcp 10.0.1.9@o2ib").await;
    let (client, server) =
        (cluster.client("10.0.0.1@tcp").await, cluster.node("10.0.1.1@o2ib").await);
    cluster.add_route(&client, "o2ib", "10.0.0.9@tcp");
    cluster.add_route(&server, "tcp", "10.0.1.9@o2ib");
    let router = cluster.restart(&router).await;
    let (client, server) = (cluster.restart(&client).await, cluster.restart(&server).await);
    put(&client, &Server::new(server), Rails::Best).await.unwrap();
    assert!(router.statistics().forwarded_messages >= 2);
}

#[tokio::test(start_paused = true)]
async fn a_partition_is_silent_and_parts_only_those_it_names() {
    let cluster = Cluster::new();
    let (a, c) = (cluster.node("10.0.0.1@tcp").await, cluster.node("10.0.0.3@tcp").await);
    let b = Server::new(cluster.node("10.0.0.2@tcp").await);
    cluster.partition("10.0.0.2@tcp", "10.0.0.1@tcp");
    assert!(put(&a, &b, Rails::Best).await.unwrap_err().may_have_arrived());
    assert_eq!(b.arrivals(), []);
    put(&c, &b, Rails::Best).await.unwrap();
    cluster.heal();
    put(&a, &b, Rails::Best).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_link_stays_down_across_a_restart() {
    let cluster = Cluster::new();
    let node = cluster.node("10.0.0.1@tcp").await;
    cluster.set_link("10.0.0.1@tcp", false);
    let node = cluster.restart(&node).await;
    assert!(node.interfaces()[0].down.is_some());
    cluster.set_link("10.0.0.1@tcp", true);
    assert!(node.interfaces()[0].down.is_none());
}
