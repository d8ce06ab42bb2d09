//! What peers can make a node believe and hold, and that it lets go again.

mod cluster;

use std::{sync::Arc, time::Duration};

use cluster::{lies::*, *};
use lnet_core::*;
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);

fn limited(change: impl FnOnce(&mut Limits)) -> NodeBuilder {
    let mut limits = Limits::default();
    change(&mut limits);
    Node::builder().pid(Pid::LUSTRE).limits(limits)
}

fn known(node: &Node) -> Vec<String> {
    let text = |peer: &PeerInfo| peer.nids.iter().map(Nid::to_string).collect::<Vec<_>>().join(" ");
    node.peers().iter().map(text).collect()
}

/// What a multi-rail node with these NIDs would say of itself.
fn advert(nids: &str) -> Vec<u8> {
    let nids: Vec<_> = ["0@lo"].into_iter().chain(nids.split(' ')).map(nid).collect();
    let head = [0x7069_6e67, 0x1e, 12345, nids.len() as u32].map(u32::to_le_bytes);
    let entry = |nid: &Nid| [nid.to_short().unwrap(), 0x15aa_c0de].map(u64::to_le_bytes);
    head.into_iter().flatten().chain(nids.iter().flat_map(entry).flatten()).collect()
}

async fn push(from: &Node, to: &Node, bytes: &[u8]) {
    let (to, portal) = (ProcessId::new(to.nids()[0], to.pid()), Portal::new(0).unwrap());
    from.put(to, portal, MatchBits(1 << 63), Buffer::copy_of(bytes)).ack().await.result.unwrap();
}

/// It tells nobody its NIDs unless a test pushes them.
async fn liar(cluster: &Cluster) -> Server {
    let builder = Node::builder().pid(Pid::LUSTRE).discovery(false);
    Server::new(cluster.start(builder, "10.0.0.9@tcp").await)
}

#[tokio::test(start_paused = true)]
async fn a_push_takes_no_known_peers_nid() {
    let cluster = Cluster::new();
    let (node, liar) = (cluster.node("10.0.0.1@tcp").await, liar(&cluster).await);
    let _owner = cluster.node("10.0.0.2@tcp").await;
    node.discover(id("10.0.0.2@tcp"), SECOND).await.unwrap();
    push(&liar.node, &node, b"no list at all").await;
    push(&liar.node, &node, &advert("10.0.0.2@tcp 10.0.0.9@tcp")).await;
    assert_eq!(known(&node), ["10.0.0.2@tcp", "10.0.0.9@tcp"]);
    assert_eq!(refusals(&node, Refusal::BadPush), 2);
}

#[tokio::test(start_paused = true)]
async fn a_nid_that_was_claimed_before_its_owner_was_known_goes_back_to_it() {
    let cluster = Cluster::new();
    let (node, liar) = (cluster.node("10.0.0.1@tcp").await, liar(&cluster).await);
    let owner = Server::new(cluster.node("10.0.0.2@tcp").await);
    push(&liar.node, &node, &advert("10.0.0.9@tcp 10.0.0.2@tcp")).await;
    put(&node, &liar, Rails::Named).await.unwrap();
    put(&node, &owner, Rails::Best).await.unwrap();
    sleep(SECOND).await;
    drop((liar.arrivals(), owner.arrivals()));
    for _ in 0..10 {
        put(&node, &owner, Rails::Best).await.unwrap();
    }
    assert_eq!((liar.arrivals().len(), owner.arrivals().len()), (0, 10));
    assert_eq!(refusals(&node, Refusal::BadPush), 1);
}

#[tokio::test(start_paused = true)]
async fn a_claimed_nid_is_asked_again_if_its_owner_was_down() {
    let cluster = Cluster::new();
    let node = cluster.node("10.0.0.1@tcp 10.0.1.1@o2ib").await;
    let liar =
        Played::default().start(&cluster, Node::builder(), "10.0.1.2@o2ib", "10.0.0.9@tcp").await;
    let _liar = Server::new(liar);
    // A probe that found the NID alive again would start a discovery too.
    let mut health = node.health();
    health.sensitivity = 0;
    node.set_health(health);
    node.discover(id("10.0.0.9@tcp"), SECOND).await.unwrap();
    drop(node.put(id("10.0.1.2@o2ib"), PORTAL, BITS, Buffer::zeroed(1)).await);
    sleep(SECOND).await;
    let owner = Server::new(cluster.node("10.0.1.2@o2ib").await);
    for _ in 0..70 {
        put(&node, &owner, Rails::Best).await.unwrap();
        sleep(SECOND).await;
    }
    assert!(known(&node).contains(&"10.0.1.2@o2ib".into()), "{:?}", known(&node));
}

#[tokio::test(start_paused = true)]
async fn a_routed_peer_that_is_seldom_addressed_is_not_forgotten() {
    let cluster = Cluster::new();
    let _router = cluster.router("10.0.0.254@tcp 10.0.1.254@o2ib").await;
    let (node, far) = (cluster.node("10.0.0.1@tcp").await, cluster.client("10.0.1.2@o2ib").await);
    cluster.add_route(&node, "o2ib", "10.0.0.254@tcp");
    cluster.add_route(&far, "tcp", "10.0.1.254@o2ib");
    far.discover(id("10.0.0.1@tcp"), SECOND).await.unwrap();
    let far = Server::new(far);
    // Each time just after a sweep.
    sleep(5 * SECOND).await;
    for _ in 0..15 {
        put(&node, &far, Rails::Best).await.unwrap();
        sleep(60 * SECOND).await;
    }
    assert!(known(&node).contains(&"10.0.1.2@o2ib".into()));
}

#[tokio::test(start_paused = true)]
async fn discovery_keeps_to_its_limits_and_to_the_allow_list() {
    let cluster = Cluster::new();
    let admission = Admission::default().allow(|other| other != nid("10.0.1.9@tcp"));
    let builder = limited(|limits| (limits.nids_per_peer, limits.known_nids) = (2, 2));
    let node = cluster.start(builder.admission(admission), "10.0.0.1@tcp").await;
    let many = advert("10.0.1.9@tcp 10.0.2.9@tcp 10.0.3.9@tcp 10.0.0.9@tcp");
    let liar = liar(&cluster).await;
    push(&liar.node, &node, &many).await;
    let other = cluster.node("10.0.0.2@tcp").await;
    other.discover(id("10.0.0.1@tcp"), SECOND).await.unwrap();
    assert_eq!(known(&node), ["10.0.2.9@tcp 10.0.0.9@tcp"]);
    assert_eq!(refusals(&node, Refusal::Nids), 2);

    // A full table gives up a peer that has gone within minutes.
    cluster.kill(&liar.node).await;
    sleep(200 * SECOND).await;
    other.discover(id("10.0.0.1@tcp"), SECOND).await.unwrap();
    assert_eq!(known(&node), ["10.0.0.2@tcp"]);
}

#[tokio::test(start_paused = true)]
async fn peers_that_come_and_go_leave_nothing_behind() {
    let cluster = Cluster::new();
    let router = cluster.router("10.0.0.254@tcp 10.0.1.254@o2ib").await;
    let server = Server::new(cluster.node("10.0.0.1@tcp").await);
    cluster.add_route(&server.node, "o2ib", "10.0.0.254@tcp");
    server.node.add_peer(id("10.0.0.200@tcp"), [], false).unwrap();
    for host in 2..12 {
        let far = cluster.client(&format!("10.0.1.{host}@o2ib")).await;
        cluster.add_route(&far, "tcp", "10.0.1.254@o2ib");
        let near = format!("10.0.0.{host}@tcp");
        for peer in [far, cluster.client(&near).await, cluster.node(&near).await] {
            put(&peer, &server, Rails::Best).await.unwrap();
            peer.discover(server.id(), SECOND).await.unwrap();
            let back = ProcessId::new(peer.nids()[0], peer.pid());
            server.node.put(back, PORTAL, BITS, Buffer::zeroed(1)).await.result.unwrap();
            cluster.kill(&peer).await;
        }
    }
    sleep(60 * SECOND).await;
    assert_eq!(server.node.peers().len(), 22);
    assert_eq!((server.node.paths().len(), router.paths().len()), (1, 1));
    sleep(12 * 60 * SECOND).await;
    assert_eq!(server.node.peers().len(), 12);
    sleep(50 * 60 * SECOND).await;
    assert_eq!(known(&server.node), ["10.0.0.200@tcp", "10.0.0.254@tcp 10.0.1.254@o2ib"]);
    assert_eq!(known(&router), ["10.0.0.1@tcp"]);
}

#[tokio::test(start_paused = true)]
async fn a_router_keeps_track_of_only_so_many_destinations() {
    let cluster = Cluster::new();
    let builder = limited(|limits| limits.known_nids = 20);
    let router = cluster.start(builder, "10.0.0.254@tcp 10.0.1.254@tcp1").await;
    let mut options = router.routing();
    options.forwarding = true;
    router.set_routing(options);
    let sender = cluster.start(Node::builder().discovery(false), "10.0.0.1@tcp").await;
    cluster.add_route(&sender, "tcp1", "10.0.0.254@tcp");
    let [early, late] = [cluster.node("10.0.1.1@tcp1").await, cluster.node("10.0.1.2@tcp1").await];
    let [early, late] = [early, late].map(Server::new);
    put(&sender, &early, Rails::Best).await.unwrap();
    for host in 100..200 {
        let nobody = id(&format!("10.0.1.{host}@tcp1"));
        sender.put(nobody, PORTAL, BITS, Buffer::zeroed(1)).await.result.unwrap();
    }
    put(&sender, &early, Rails::Best).await.unwrap();
    assert!(router.paths().len() <= 22 && refusals(&router, Refusal::Nids) >= 80);
    sleep(60 * SECOND).await;
    put(&sender, &late, Rails::Best).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn queues_overflow_at_their_limits() {
    let cluster = Cluster::new();
    let builder = limited(|limits| limits.queued_messages = 5).discovery(false);
    let sender = cluster.start(builder, "10.0.0.1@tcp").await;
    let lazy = limited(|limits| limits.unmatched_bytes_per_peer = 10_000);
    let receiver = cluster.start(lazy, "10.0.0.2@tcp").await;
    receiver.set_lazy(PORTAL, true);
    // Eight have a credit.
    for _ in 0..20 {
        let put = sender.put(id("10.0.0.2@tcp"), PORTAL, BITS, Buffer::zeroed(4000));
        put.submit(Arc::new(drop::<Event>), 0);
    }
    sleep(SECOND).await;
    assert_eq!(refusals(&sender, Refusal::Queue), 7);
    assert_eq!(refusals(&receiver, Refusal::Unmatched), 11);
}

#[tokio::test(start_paused = true)]
async fn a_router_lends_an_rdma_peer_nothing_of_an_earlier_message() {
    let (cluster, played) = (Cluster::new(), Played::default());
    let router = played.start(&cluster, Node::builder(), "10.0.0.254@o2ib", "10.0.1.254@tcp").await;
    let _target = cluster.node("10.0.1.1@tcp").await;
    let header = header(PUT, id("10.0.0.1@o2ib"), id("10.0.1.1@tcp"), 8192);
    let sink = || played.ni().receive(header.source(), &header).unwrap().unwrap();

    let mut options = router.routing();
    options.forwarding = true;
    for expected in [0, 7] {
        router.set_routing(options);
        sink().finish_with(&[7; 8192]);
        sleep(SECOND).await;
        assert_eq!(sink().as_mut_slice(), [expected; 8192]);
        options.clear_buffers = false;
    }
    // An idle router has freed its buffers.
    sleep(30 * SECOND).await;
    assert_eq!(sink().as_mut_slice(), [0; 8192]);
}
