//! Clients that come and go beyond a gateway. It counts the heap, so it has a process to itself.

use std::time::Duration;

use lnet_core::testing::{Cluster, Counting};
use lnet_rpc::{Endpoint, PeerEvent, Request};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(serde::Serialize, serde::Deserialize)]
struct Hello;

impl Request for Hello {
    const NAME: &'static str = "Hello";
    type Reply = ();
}

#[tokio::test(start_paused = true)]
async fn routed_clients_that_have_ended_are_down_and_leave_nothing_behind() {
    let cluster = Cluster::new();
    let _router = cluster.router("10.0.0.254@tcp 10.0.1.254@o2ib").await;
    let node = cluster.node("10.0.0.1@tcp").await;
    cluster.add_route(&node, "o2ib", "10.0.0.254@tcp");
    let server = Endpoint::builder().handle(async |Hello, _| Ok(())).start(&node).await.unwrap();
    let visit = async || {
        let node = cluster.client("10.0.1.1@o2ib").await;
        cluster.add_route(&node, "tcp", "10.0.1.254@o2ib");
        let client = Endpoint::builder().start(&node).await.unwrap();
        client.call(server.address(), &Hello).await.unwrap();
        client
    };
    let (_idle, mut events, mut heaps) = (visit().await, server.peer_events(), Vec::new());
    for _ in 0..12 {
        for _ in 0..100 {
            let client = visit().await;
            client.shutdown().await;
            client.node().shutdown().await;
        }
        tokio::time::sleep(Duration::from_secs(15 * 60)).await;
        let events = std::iter::from_fn(|| events.try_recv().ok());
        assert_eq!(events.filter(|event| matches!(event, PeerEvent::Down { .. })).count(), 100);
        heaps.push(ALLOCATOR.heap());
    }
    // The tables take four rounds to grow to their size. After that, one sample may still include
    // some 16 KB that is about to be freed, so the least of four stands for them.
    let [early, late] = [4, 8].map(|round| *heaps[round..round + 4].iter().min().unwrap());
    println!("{early}, then {late}");
    assert!(late < early + 400 * 50, "400 clients left 50 bytes each, or more: {heaps:?}");
}
