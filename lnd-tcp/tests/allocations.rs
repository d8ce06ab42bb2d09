//! A steady stream of messages allocates nothing.

mod common;

use std::sync::Arc;

use common::*;
use lnd_tcp::TcpOptions;
use lnet_core::{testing::Counting, *};
use tokio::sync::Notify;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test]
async fn thousands_of_exchanges_allocate_almost_nothing() {
    let node = || builder("127.0.0.1@tcp", TcpOptions::default());
    let (client, server) =
        (node().start().await.unwrap(), node().pid(free_pid()).start().await.unwrap());
    let (target, portal) =
        (ProcessId::new(server.nids()[0], server.pid()), Portal::new(9).unwrap());
    let ended = Arc::new(Notify::new());
    let notify = ended.clone();
    let handler = Arc::new(move |event: Event| {
        if event.unlinked && event.result.is_ok() {
            notify.notify_one();
        }
    });
    let (ignore, pool) = (Arc::new(drop::<Event>), Pool::new(100_000, 2));
    let exchange = async |bits| {
        let sink = Descriptor::sink(pool.take().await);
        server.attach(MatchEntry::new(portal, bits), sink, ignore.clone(), 0).unwrap();
        client.put(target, portal, bits, pool.take().await).ack().submit(handler.clone(), 0);
        ended.notified().await;
    };
    let mut counts = Vec::new();
    for round in 0..4 {
        for index in 0..1000 {
            exchange(MatchBits(round * 1000 + index)).await;
        }
        counts.push(ALLOCATOR.allocations());
    }
    // What a new connection's timers do once falls into any round, by the machine's speed.
    assert!(counts[3] - counts[0] < 100, "{counts:?}");
}
