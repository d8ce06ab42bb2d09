//! Discovery, and NIs that come and go.

use std::{sync::Arc, time::Duration};

use lnet_core::{driver::Interface, testing::MemoryNetwork, *};

const PORTAL: Portal = Portal::new(9).unwrap();
const TIMEOUT: Duration = Duration::from_secs(1);

fn id(text: &str) -> ProcessId {
    text.parse().unwrap()
}

fn interface(nid: &str) -> Interface {
    Interface::new(id(nid).nid, "eth0", 24)
}

/// Hosts 1 and 2, each with a rail on tcp and one on tcp1.
async fn pair(network: &MemoryNetwork, discovery: bool) -> [Node; 2] {
    let start = |host| {
        let builder = Node::builder().pid(Pid::LUSTRE).driver(network.clone()).discovery(discovery);
        let rail = |net| interface(&format!("10.0.{net}.{host}@tcp{net}"));
        builder.interface(rail(0)).interface(rail(1)).start()
    };
    [start(1).await.unwrap(), start(2).await.unwrap()]
}

/// Whether an entry for `a`'s first NID takes a PUT from its second.
async fn rails_are_one_peer(a: &Node, b: &Node) -> bool {
    let entry = MatchEntry::new(PORTAL, MatchBits(1)).from(id("10.0.0.1@tcp"));
    b.attach(entry, Descriptor::sink(Buffer::zeroed(0)), Arc::new(drop::<Event>), 0).unwrap();
    a.put(id("10.0.1.2@tcp1"), PORTAL, MatchBits(1), Buffer::zeroed(0)).ack().await.result.is_ok()
}

#[tokio::test(start_paused = true)]
async fn both_sides_learn_and_then_match_any_rail() {
    let [a, b] = pair(&MemoryNetwork::new(NetType::TCP), true).await;
    assert!(!rails_are_one_peer(&a, &b).await);
    // More pushes than one buffer holds.
    for _ in 0..200 {
        assert!(a.discover(id("10.0.1.2@tcp1"), TIMEOUT).await.unwrap().multi_rail);
    }
    for (node, other) in [(&a, &b), (&b, &a)] {
        assert_eq!(node.peers().iter().map(|peer| &peer.nids).collect::<Vec<_>>(), [&other.nids()]);
    }
    assert!(rails_are_one_peer(&a, &b).await);
}

#[tokio::test(start_paused = true)]
async fn without_discovery_only_declared_peers_have_rails() {
    let [a, b] = pair(&MemoryNetwork::new(NetType::TCP), false).await;
    assert!(!a.discover(id("10.0.0.2@tcp"), TIMEOUT).await.unwrap().multi_rail);
    assert!(a.peers().is_empty() && b.peers().is_empty());

    b.add_peer(id("10.0.0.1@tcp"), a.nids(), true).unwrap();
    assert!(rails_are_one_peer(&a, &b).await);
    assert!(b.add_peer(id("10.0.0.9@tcp"), a.nids(), true).is_err());
    assert!(b.remove_peer(id("10.0.1.1@tcp1")) && !rails_are_one_peer(&a, &b).await);
}

#[tokio::test(start_paused = true)]
async fn peers_hear_of_each_change() {
    let network = MemoryNetwork::new(NetType::TCP);
    let [a, b] = pair(&network, true).await;
    a.discover(id("10.0.0.2@tcp"), TIMEOUT).await.unwrap();
    let known = async || {
        tokio::time::sleep(TIMEOUT).await;
        b.peers().into_iter().flat_map(|peer| peer.nids).collect::<Vec<_>>()
    };
    a.add_interface(interface("10.0.2.1@tcp2"), Arc::new(network.clone())).unwrap();
    assert_eq!((known().await, a.nids().len()), (a.nids(), 3));

    let (usual, added) = (a.nids(), id("10.0.2.1@tcp2").nid);
    a.order_interfaces(&[added]).unwrap();
    assert_eq!(known().await, [added, usual[0], usual[1]]);
    a.order_interfaces(&usual).unwrap();

    let traffic = a.statistics().sent_messages;
    a.remove_interface(id("10.0.0.1@tcp").nid).await.unwrap();
    assert_eq!((known().await, a.nids().len()), (a.nids(), 2));
    assert!(a.statistics().sent_messages >= traffic);
    assert_eq!(b.ping(id("10.0.0.1@tcp"), TIMEOUT).await.unwrap_err().kind(), ErrorKind::Refused);

    a.set_discovery(false);
    assert_eq!(known().await, [id("10.0.1.1@tcp1").nid]);
}
