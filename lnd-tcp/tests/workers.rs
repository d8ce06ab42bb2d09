//! Connections on different workers do not wait for each other.

mod common;

use std::{
    sync::{Arc, Barrier},
    time::Duration,
};

use common::*;
use lnd_tcp::TcpOptions;
use lnet_core::*;

#[tokio::test]
async fn a_worker_that_is_stuck_in_a_handler_holds_up_no_other() {
    let node = || builder("127.0.0.1@tcp", TcpOptions::default()).discovery(false);
    let server = node().pid(free_pid()).workers(2).start().await.unwrap();
    let (target, portal) =
        (ProcessId::new(server.nids()[0], server.pid()), Portal::new(9).unwrap());
    let (entered, release) = (Arc::new(tokio::sync::Notify::new()), Arc::new(Barrier::new(2)));
    let (inside, released) = (entered.clone(), release.clone());
    let handler = Arc::new(move |event: Event| {
        if event.header_data == 1 {
            inside.notify_one();
            released.wait();
        }
    });
    // Even the entry is the same.
    let sink = Descriptor::sink(Buffer::zeroed(1 << 20)).unlimited().remote_offset();
    server.attach(MatchEntry::new(portal, MatchBits(0)), sink, handler, 0).unwrap();
    let (stuck, other) = (node().start().await.unwrap(), node().start().await.unwrap());

    let put = stuck.put(target, portal, MatchBits(0), Buffer::zeroed(8)).header_data(1);
    let held = put.ack().into_future();
    entered.notified().await;
    let mut results = Vec::new();
    for len in [8, 1 << 20] {
        let put = other.put(target, portal, MatchBits(0), Buffer::zeroed(len)).ack();
        results.push(put.timeout(Duration::from_secs(20)).await.result);
    }
    release.wait();
    results.into_iter().chain([held.await.result]).for_each(Result::unwrap);
}
