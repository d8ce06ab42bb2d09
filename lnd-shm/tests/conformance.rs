//! The behaviour that every driver shares.

use lnd_shm::ShmDriver;
use lnet_core::{
    Node, NodeBuilder,
    testing::{conformance, free_pid},
};

async fn conforms(change: impl Fn(NodeBuilder) -> NodeBuilder) {
    let builder =
        || Node::builder().driver(ShmDriver::default()).interface(ShmDriver::interface().unwrap());
    conformance::run(|| change(builder()), [free_pid(), free_pid()]).await;
}

#[tokio::test]
async fn on_one_thread() {
    conforms(|builder| builder).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_the_callers_threads() {
    conforms(|builder| builder).await;
}

#[tokio::test]
async fn on_workers_that_spin() {
    conforms(|builder| builder.busy_poll(true)).await;
}
