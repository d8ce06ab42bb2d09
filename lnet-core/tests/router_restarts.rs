//! Routers that stop and start again under load, in virtual time.

mod cluster;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use cluster::*;
use lnet_core::*;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

const ROUTERS: [&str; 2] = ["10.0.0.101@tcp 10.0.1.101@o2ib", "10.0.0.102@tcp 10.0.1.102@o2ib"];
const LATENCY: Duration = Duration::from_millis(20);

struct Site {
    cluster: Cluster,
    routers: Vec<Node>,
    /// It does not listen.
    client: Arc<Server>,
    server: Arc<Server>,
}

impl Site {
    async fn start(routers: usize, discovery: bool) -> Self {
        let cluster = Cluster::new();
        let builder = || Node::builder().discovery(discovery);
        let client = cluster.start(builder(), "10.0.0.1@tcp").await;
        let server = cluster.start(builder().pid(Pid::LUSTRE), "10.0.1.2@o2ib").await;
        let mut started = Vec::new();
        for nids in &ROUTERS[..routers] {
            started.push(cluster.router(nids).await);
            let (near, far) = nids.split_once(' ').unwrap();
            cluster.add_route(&client, "o2ib", near);
            cluster.add_route(&server, "tcp", far);
        }
        client.check_gateways(Duration::from_secs(1)).await;
        let [client, server] = [client, server].map(|node| Arc::new(Server::new(node)));
        Self { cluster, routers: started, client, server }
    }

    /// Keeps acknowledged PUTs in flight both ways while `work` runs. Returns their errors.
    async fn errors_during(&self, work: impl Future<Output = ()>) -> Vec<String> {
        let (done, mut senders) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        let mut delays = Vec::new();
        for (from, to) in [(&self.client, &self.server), (&self.server, &self.client)] {
            delays.push(to.node.add_fault(FaultRule::delay(LATENCY).portals([PORTAL])));
            for _ in 0..4 {
                let (from, to, done) = (from.clone(), to.clone(), done.clone());
                senders.spawn(async move {
                    while !done.load(Relaxed) {
                        put(&from.node, &to, Rails::Best).await?;
                    }
                    Ok::<_, Error>(())
                });
            }
        }
        sleep(Duration::from_millis(2310)).await;
        work.await;
        done.store(true, Relaxed);
        let results = senders.join_all().await;
        results.into_iter().filter_map(|result| Some(result.err()?.to_string())).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn routers_that_are_restarted_in_turn_lose_no_message() {
    for discovery in [true, false] {
        for pause_ms in [0, 50, 500, 1000, 3000] {
            let site = Site::start(2, discovery).await;
            let mut routers = site.routers.clone();
            let restarts = async {
                for index in [0, 1, 0, 1] {
                    routers[index].shutdown().await;
                    sleep(Duration::from_millis(pause_ms)).await;
                    routers[index] = site.cluster.router(ROUTERS[index]).await;
                    sleep(Duration::from_millis(pause_ms)).await;
                }
            };
            let errors = site.errors_during(restarts).await;
            assert_eq!(errors, [""; 0], "discovery {discovery}, pauses of {pause_ms} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_router_carries_traffic_until_it_stops_in_bounded_time() {
    let site = Site::start(1, true).await;
    let router = site.routers[0].clone();
    let (started, mut stop) = (Instant::now(), None);
    let errors = site.errors_during(async {
        stop = Some(tokio::spawn(async move { router.shutdown().await }));
        sleep(Duration::from_secs(4)).await;
        let down = site.client.node.routes().remove(0).down.unwrap();
        assert_eq!(down.cause(), "the gateway 10.0.0.101@tcp is shutting down");
    });
    assert_eq!(errors.await, [""; 0]);
    stop.unwrap().await.unwrap();
    assert!(started.elapsed() < Duration::from_secs(8));
}

#[tokio::test(start_paused = true)]
async fn a_router_that_has_just_started_keeps_a_message_until_its_client_connects() {
    let site = Site::start(1, true).await;
    let _router = site.cluster.restart(&site.routers[0]).await;
    site.cluster.unplug("10.0.0.1@tcp", true);
    let connect = async {
        sleep(Duration::from_millis(500)).await;
        site.cluster.unplug("10.0.0.1@tcp", false);
    };
    let (result, ()) = tokio::join!(put(&site.server.node, &site.client, Rails::Best), connect);
    result.unwrap();
}
