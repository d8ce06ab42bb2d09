//! Routes and routers, on the in-memory network in virtual time.

mod cluster;

use std::time::Duration;

use cluster::*;
use lnet_core::*;
use tokio::time::{Instant, sleep};

fn route(net: &str, gateway: &str) -> Route {
    Route::new(net.parse().unwrap(), nid(gateway))
}

fn forward(node: Node) -> Node {
    let mut options = RoutingOptions::default();
    options.forwarding = true;
    node.set_routing(options);
    node
}

struct Site {
    cluster: Cluster,
    client: Node,
    routers: [Node; 2],
    server: Server,
}

/// A tcp client and an o2ib server, with two routers between. The second is no PID 12345.
async fn site() -> Site {
    let cluster = Cluster::new();
    let routers = [
        cluster.router("10.0.0.101@tcp 10.0.1.101@o2ib").await,
        forward(
            cluster
                .start(Node::builder().pid(Pid::FALLBACK), "10.0.0.102@tcp 10.0.1.102@o2ib")
                .await,
        ),
    ];
    let client = cluster.client("10.0.0.1@tcp").await;
    client.set_routes(vec![route("o2ib", "10.0.0.101@tcp"), route("o2ib", "10.0.0.102@tcp")]);
    let server = cluster.node("10.0.1.2@o2ib").await;
    server.set_routes(vec![route("tcp", "10.0.1.101@o2ib"), route("tcp", "10.0.1.102@o2ib")]);
    client.check_gateways(Duration::from_secs(1)).await;
    Site { cluster, client, routers, server: Server::new(server) }
}

impl Site {
    /// How many of 10 PUTs each router forwards.
    async fn shares(&self) -> [u64; 2] {
        let forwarded =
            || self.routers.each_ref().map(|router| router.statistics().forwarded_bytes);
        let before = forwarded();
        for _ in 0..10 {
            let put = self.client.put(self.server.id(), PORTAL, BITS, Buffer::zeroed(65536));
            put.ack().await.result.unwrap();
        }
        let after = forwarded();
        [0, 1].map(|index| (after[index] - before[index]) / 65536)
    }

    fn down(&self) -> Vec<String> {
        let routes = self.client.routes().into_iter();
        routes.filter_map(|route| Some(route.down?.cause().to_owned())).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn routers_share_the_load_unless_one_is_preferred() {
    let site = site().await;
    assert_eq!(site.shares().await, [5, 5]);
    let reply = site.client.ping(site.server.id(), Duration::from_secs(1)).await.unwrap();
    assert_eq!(reply.nids, site.server.node.nids());

    let (first, second) = (route("o2ib", "10.0.0.101@tcp"), route("o2ib", "10.0.0.102@tcp"));
    site.client.set_routes(vec![first.priority(1), second.hops(3)]);
    assert_eq!(site.shares().await, [0, 10]);
    site.client.set_routes(vec![first, second.hops(3)]);
    assert_eq!(site.shares().await, [10, 0]);
    let choices = site.client.explain(site.server.id(), Rails::Best).unwrap();
    assert_eq!(choices[1].reason, "it has 3 hops, against 1");
    site.client.set_policies(vec![Policy::gateway(|_| true, is("10.0.0.102@tcp"))]);
    assert_eq!(site.shares().await, [0, 10]);
    sleep(Duration::from_secs(5)).await;
    assert!(site.routers.iter().all(|router| router.leftovers().is_empty()));
}

#[tokio::test(start_paused = true)]
async fn a_route_is_down_while_its_gateway_cannot_serve_it() {
    let site = site().await;
    site.shares().await;
    site.cluster.set_link("10.0.1.101@o2ib", false);
    sleep(Duration::from_millis(1100)).await;
    assert_eq!(site.down(), ["the gateway 10.0.0.101@tcp has no NI up on o2ib"]);
    assert_eq!(site.shares().await, [0, 10]);

    site.routers[1].set_routing(RoutingOptions::default());
    sleep(Duration::from_millis(1100)).await;
    assert_eq!(site.down()[1], "the gateway 10.0.0.102@tcp does not forward");
    let error = put(&site.client, &site.server, Rails::Best).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Unreachable && !error.may_have_arrived(), "{error}");

    site.cluster.set_link("10.0.1.101@o2ib", true);
    sleep(Duration::from_secs(3)).await;
    assert_eq!(site.shares().await, [10, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_router_is_left_within_two_seconds() {
    let site = site().await;
    site.shares().await;
    let hole = site.routers[0].add_fault(FaultRule::drop());
    let (started, put) = (Instant::now(), || put(&site.client, &site.server, Rails::Best));
    let (one, other) = tokio::join!(put(), put());
    assert!(one.is_ok() != other.is_ok() && started.elapsed() < Duration::from_secs(2));
    assert_eq!(site.shares().await, [0, 10]);
    sleep(Duration::from_secs(20)).await;
    assert_eq!(site.down().len(), 1);
    hole.remove();
    for _ in 0..9 {
        site.shares().await;
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(site.shares().await, [5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_peer_does_not_count_against_its_gateway() {
    let site = site().await;
    let nobody = "10.0.1.9@o2ib".parse().unwrap();
    let error = site.client.put(nobody, PORTAL, BITS, Buffer::zeroed(8)).ack().await.result;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(site.down(), [""; 0]);
    let paths = site.client.paths();
    assert_eq!(paths.iter().filter(|path| path.health == 1000).count(), 2, "{paths:?}");
}

#[tokio::test(start_paused = true)]
async fn a_message_crosses_two_routers() {
    let cluster = Cluster::new();
    let client = cluster.node("10.0.0.1@tcp").await;
    let near = cluster.router("10.0.0.101@tcp 10.0.1.101@o2ib").await;
    let far = cluster.router("10.0.1.102@o2ib 10.0.2.102@tcp2").await;
    let server = Server::new(cluster.node("10.0.2.2@tcp2").await);
    client.set_routes(vec![route("tcp2", "10.0.0.101@tcp").hops(2)]);
    near.set_routes(vec![route("tcp2", "10.0.1.102@o2ib")]);
    far.set_routes(vec![route("tcp", "10.0.1.101@o2ib")]);
    put(&client, &server, Rails::Best).await.unwrap();
    assert_eq!(server.arrivals(), [(nid("10.0.0.1@tcp"), nid("10.0.2.2@tcp2"))]);

    let mut options = RoutingOptions::default();
    options.drop_asymmetric = true;
    server.node.set_routing(options);
    assert!(put(&client, &server, Rails::Best).await.is_err(), "it has no route back");
    server.node.set_routes(vec![route("tcp", "10.0.2.102@tcp2")]);
    put(&client, &server, Rails::Best).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_loop_is_found_and_its_messages_are_dropped() {
    for size in [2, 3] {
        let cluster = Cluster::new();
        let mut ring = Vec::new();
        for host in 1..=size {
            let router = cluster.router(&format!("10.0.0.{host}@tcp")).await;
            router.set_routes(vec![route("o2ib", &format!("10.0.0.{}@tcp", host % size + 1))]);
            ring.push(router);
        }
        let client = cluster.node("10.0.0.9@tcp").await;
        client.set_routes(vec![route("o2ib", "10.0.0.1@tcp")]);
        for _ in 0..30 {
            let lost =
                client.put("10.0.1.2@o2ib".parse().unwrap(), PORTAL, BITS, Buffer::zeroed(8));
            lost.await.result.unwrap();
            sleep(Duration::from_secs(1)).await;
        }
        let forwarded: u64 = ring.iter().map(|router| router.statistics().forwarded_messages).sum();
        assert!((1..200).contains(&forwarded), "{forwarded} messages in a ring of {size}");
    }
}
