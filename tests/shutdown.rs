//! A shutdown drains, and leaves no task, thread, descriptor or registered memory.

mod census;

use std::{sync::Arc, time::Duration};

use census::{Census, leaves_nothing, server_and_client};
use lnet::{
    Buffer, Pool,
    rpc::{Context, Endpoint, Error, Request},
};
use tokio::sync::Notify;

#[derive(serde::Serialize, serde::Deserialize)]
struct Slow;

impl Request for Slow {
    const NAME: &'static str = "slow";
    type Reply = usize;
}

async fn slow(started: Arc<Notify>, _: Slow, context: Context) -> Result<usize, Error> {
    started.notify_one();
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok(context.pull(0, Buffer::zeroed(1 << 20)).await?.len())
}

async fn shut_down_during_a_call(networks: &str, workers: usize) {
    let config = census::on(networks, &format!("workers = {workers}"));
    // It outlives the nodes, so its registration has to end with them.
    let pool = Pool::new(1 << 20, 1);
    drop(pool.take().await);
    let before = Census::take();

    let [server, client] = server_and_client(config).await;
    let started = Arc::new(Notify::new());
    let builder = Endpoint::builder().drain(census::PATIENCE).handle_with(started.clone(), slow);
    let server = builder.start(&server).await.unwrap();
    let client = Endpoint::builder().start(&client).await.unwrap();
    let call = client.call(server.address(), &Slow).send([pool.take().await]);
    let call = tokio::spawn(call.into_future());
    started.notified().await;

    let during = Census::take();
    assert!(during.tasks > before.tasks && during.descriptors > before.descriptors);
    // The o2ib driver has one thread for its events, and others while it waits for the device.
    let (is_rdma, others) =
        (networks.starts_with("o2ib"), during.threads - before.threads - 2 * workers);
    assert_eq!([others > 0, during.pinned_kib > 0], [is_rdma; 2]);

    server.shutdown().await;
    server.node().shutdown().await;
    assert_eq!(call.await.unwrap().unwrap(), 1 << 20);
    client.shutdown().await;
    client.node().shutdown().await;
    // The handles are still here, so it is not their drop that has freed everything.
    census::eventually(|| {
        let after = Census::take();
        (after != before).then(|| format!("{before:?} became {after:?}"))
    })
    .await;
}

async fn with_and_without_workers(networks: &str) {
    for workers in [0, 2] {
        leaves_nothing(async || shut_down_during_a_call(networks, workers).await).await;
    }
}

#[tokio::test]
async fn on_tcp() {
    with_and_without_workers("tcp(lo)").await;
}

#[tokio::test]
#[ignore = "needs an RDMA device: tests/lab/o2ib.sh runs it"]
async fn on_o2ib() {
    with_and_without_workers(census::lab_network().await).await;
}
