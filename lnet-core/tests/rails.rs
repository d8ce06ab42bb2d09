//! Selection, health and fallback, on the in-memory network in virtual time.

mod cluster;

use std::{collections::BTreeMap, time::Duration};

use cluster::*;
use lnet_core::*;
use tokio::time::{Instant, sleep};

async fn pair(a: &str, b: &str) -> (Cluster, Node, Server) {
    let cluster = Cluster::new();
    let (a, b) = (cluster.node(a).await, Server::new(cluster.node(b).await));
    put(&a, &b, Rails::All).await.unwrap();
    for _ in 0..3 {
        sleep(Duration::from_millis(200)).await;
        put(&a, &b, Rails::All).await.unwrap();
    }
    (cluster, a, b)
}

async fn two_rails() -> (Cluster, Node, Server) {
    pair("10.0.0.1@tcp 10.0.1.1@tcp", "10.0.0.2@tcp 10.0.1.2@tcp").await
}

/// How 12 PUTs spread, as `source>destination:count`.
async fn spread(a: &Node, b: &Server, rails: Rails) -> String {
    b.arrivals();
    for _ in 0..12 {
        put(a, b, rails).await.unwrap();
    }
    let mut counts = BTreeMap::new();
    for (from, to) in b.arrivals() {
        *counts.entry(format!("{from}>{to}").replace("10.0.", "")).or_insert(0) += 1;
    }
    counts.iter().map(|(rail, count)| format!("{rail}:{count}")).collect::<Vec<_>>().join(" ")
}

const BOTH: &str = "0.1@tcp>0.2@tcp:6 1.1@tcp>1.2@tcp:6";

#[tokio::test(start_paused = true)]
async fn a_peer_is_discovered_and_its_rails_share_the_load_within_their_subnets() {
    let (_cluster, a, b) = two_rails().await;
    assert_eq!(spread(&a, &b, Rails::Best).await, BOTH);
    assert_eq!(spread(&a, &b, Rails::Named).await, "0.1@tcp>0.2@tcp:12");

    let busy = a.rail(b.id(), Rails::Named, MAX_PAYLOAD).unwrap();
    assert_eq!(spread(&a, &b, Rails::Best).await, "1.1@tcp>1.2@tcp:12");
    drop(busy);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(a.leftovers(), [""; 0]);
    let sent = a.statistics().sent_messages;
    sleep(Duration::from_secs(100)).await;
    assert_eq!(a.statistics().sent_messages, sent, "an idle node sends no probes");
}

#[tokio::test(start_paused = true)]
async fn a_single_rail_peer_sees_one_source() {
    let cluster = Cluster::new();
    let (a, b) =
        (cluster.node("10.0.0.1@tcp 10.0.0.3@tcp").await, cluster.node("10.0.0.2@tcp").await);
    b.set_discovery(false);
    let b = Server::new(b);
    for _ in 0..3 {
        assert_eq!(spread(&a, &b, Rails::Best).await, "0.1@tcp>0.2@tcp:12");
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn rdma_comes_first_and_tcp_takes_over_while_its_link_is_down() {
    let (cluster, a, b) = pair("10.0.0.1@tcp 10.0.0.1@o2ib", "10.0.0.2@tcp 10.0.0.2@o2ib").await;
    let (rdma, tcp) = ("0.1@o2ib>0.2@o2ib:12", "0.1@tcp>0.2@tcp:12");
    assert_eq!(spread(&a, &b, Rails::Best).await, rdma);
    assert_eq!(spread(&a, &b, Rails::Network).await, tcp);
    assert_eq!(spread(&a, &b, Rails::All).await, "0.1@o2ib>0.2@o2ib:6 0.1@tcp>0.2@tcp:6");
    let choices = a.explain(b.id(), Rails::Best).unwrap();
    assert_eq!(choices[1].reason, "it is the fallback for o2ib, which has RDMA");

    // The peer's own link is reported by its push.
    for nid in ["10.0.0.1@o2ib", "10.0.0.2@o2ib"] {
        cluster.set_link(nid, false);
        sleep(Duration::from_millis(1)).await;
        assert_eq!(spread(&a, &b, Rails::Best).await, tcp);
        let choices = a.explain(b.id(), Rails::Best).unwrap();
        assert!(choices[0].chosen && choices[1].reason.contains("is down"), "{choices:?}");
        cluster.set_link(nid, true);
        sleep(Duration::from_secs(4)).await;
        assert_eq!(spread(&a, &b, Rails::Best).await, rdma);
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_have_arrived_is_resent_unless_resending_is_off() {
    let (cluster, a, b) = two_rails().await;
    cluster.unplug("10.0.1.2@tcp", true);
    assert_eq!(spread(&a, &b, Rails::Best).await, "0.1@tcp>0.2@tcp:12");
    assert_eq!(a.statistics().resent_messages, 1);

    cluster.unplug("10.0.1.2@tcp", false);
    sleep(Duration::from_secs(4)).await;
    let mut options = HealthOptions::default();
    options.retry_count = 0;
    a.set_health(options);
    cluster.unplug("10.0.1.2@tcp", true);
    let errors = [put(&a, &b, Rails::Best).await, put(&a, &b, Rails::Best).await];
    let errors: Vec<_> = errors.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!(matches!(errors[..], [error] if !error.may_have_arrived()), "{errors:?}");
}

#[tokio::test(start_paused = true)]
async fn a_black_hole_is_left_within_two_seconds_and_used_again_once_it_is_mended() {
    let (_cluster, a, b) = two_rails().await;
    let hole = b.node.add_fault(FaultRule::drop().to(is("10.0.0.2@tcp")));
    let rail = a.rail(b.id(), Rails::Named, 0).unwrap();
    let started = Instant::now();
    let error = put(&a, &b, Rails::Named).await.unwrap_err();
    assert!(error.may_have_arrived() && error.cause().contains("answered nothing"), "{error}");
    assert!(started.elapsed() < Duration::from_secs(2));
    assert!(rail.failure().is_some());
    drop(rail);

    for _ in 0..60 {
        assert_eq!(spread(&a, &b, Rails::Best).await, "1.1@tcp>1.2@tcp:12");
        sleep(Duration::from_secs(1)).await;
    }
    hole.remove();
    sleep(Duration::from_secs(9)).await;
    assert_eq!(spread(&a, &b, Rails::Best).await, BOTH);
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_slow_on_every_rail_is_waited_for() {
    let (_cluster, a, b) = two_rails().await;
    let slow = b.node.add_fault(FaultRule::delay(Duration::from_secs(20)));
    let started = Instant::now();
    let results = tokio::join!(put(&a, &b, Rails::Best), put(&a, &b, Rails::Best));
    assert!(matches!(results, (Ok(()), Ok(()))), "{results:?}");
    assert!(started.elapsed() >= Duration::from_secs(20) && slow.applied() >= 2);
}

#[tokio::test(start_paused = true)]
async fn policies_rank_what_is_healthy() {
    let (cluster, a, b) = pair("10.0.0.1@tcp 10.0.0.3@tcp", "10.0.0.2@tcp 10.0.0.4@tcp").await;
    for (policies, expected) in [
        (vec![Policy::local_nids(is("10.0.0.3@tcp"), 0)], "0.3@tcp>0.2@tcp:6 0.3@tcp>0.4@tcp:6"),
        (
            vec![
                Policy::pair(is("10.0.0.1@tcp"), is("10.0.0.4@tcp")),
                Policy::pair(is("10.0.0.3@tcp"), is("10.0.0.2@tcp")),
            ],
            "0.1@tcp>0.4@tcp:6 0.3@tcp>0.2@tcp:6",
        ),
        (
            vec![Policy::peer_nids(is("10.0.0.4@tcp"), 1), Policy::peer_nids(|_| true, 2)],
            "0.1@tcp>0.4@tcp:6 0.3@tcp>0.4@tcp:6",
        ),
    ] {
        a.set_policies(policies);
        assert_eq!(spread(&a, &b, Rails::Best).await, expected);
    }
    let choices = a.explain(b.id(), Rails::Best).unwrap();
    assert_eq!(choices[3].reason, "the priority of the peer's NID is 2, against 1");
    cluster.unplug("10.0.0.4@tcp", true);
    assert_eq!(spread(&a, &b, Rails::Best).await, "0.1@tcp>0.2@tcp:6 0.3@tcp>0.2@tcp:6");
}

#[tokio::test(start_paused = true)]
async fn a_large_payload_takes_the_ni_nearest_its_memory() {
    let cluster = Cluster::new();
    cluster.set_distance("10.0.0.1@tcp", 21);
    cluster.set_distance("10.0.1.1@tcp", 10);
    let a = cluster.node("10.0.0.1@tcp 10.0.1.1@tcp").await;
    let b = Server::new(cluster.node("10.0.0.2@tcp 10.0.1.2@tcp").await);
    a.discover(b.id(), Duration::from_secs(1)).await.unwrap();
    spread(&a, &b, Rails::Best).await;
    sleep(Duration::from_secs(1)).await;
    let sources = async || {
        let mut sources = Vec::new();
        for _ in 0..4 {
            let event = a.put(b.id(), PORTAL, BITS, Buffer::zeroed(8192)).ack().await;
            sources.push(event.local);
        }
        sources.dedup();
        sources
    };
    // A container's system-call filter commonly hides it too.
    let filtered = !std::fs::read_to_string("/proc/self/status").unwrap().contains("Seccomp:\t0");
    if filtered || !std::path::Path::new("/proc/self/numa_maps").exists() {
        return eprintln!("skipped: this kernel may not say where memory lies");
    }
    assert_eq!(sources().await, [nid("10.0.1.1@tcp")]);
    a.set_numa_range(21);
    assert_eq!(sources().await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_push_cannot_take_another_peers_nid() {
    let (cluster, a, b) = two_rails().await;
    let elsewhere = Cluster::new();
    let thief = cluster.node("10.0.0.9@tcp").await;
    elsewhere.add_ni(&thief, "10.0.1.2@tcp");
    thief.discover(ProcessId::new(a.nids()[0], a.pid()), Duration::from_secs(1)).await.unwrap();
    let peers: Vec<_> = a.peers().into_iter().map(|peer| peer.nids).collect();
    assert_eq!(peers, [b.node.nids(), vec![nid("10.0.0.9@tcp")]]);
}

#[tokio::test(start_paused = true)]
async fn a_fault_rule_keeps_its_pace_and_its_scope() {
    let (_cluster, a, b) = pair("10.0.0.1@tcp", "10.0.0.2@tcp").await;
    let other = b.node.add_fault(FaultRule::drop().messages([driver::MessageType::Reply]));
    let rule =
        b.node.add_fault(FaultRule::drop().from(is("10.0.0.1@tcp")).portals([PORTAL]).one_in(4));
    b.arrivals();
    for _ in 0..20 {
        a.put(b.id(), PORTAL, BITS, Buffer::zeroed(8)).await.result.unwrap();
    }
    assert_eq!(
        (rule.matched(), rule.applied(), b.arrivals().len(), other.matched()),
        (20, 5, 15, 0)
    );
}
