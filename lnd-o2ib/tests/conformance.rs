//! The core's conformance suite, between processes on one device.

mod common;

use lnet_core::Pid;
use lnet_core::testing::conformance;

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn with_defaults() {
    conformance::run(|| common::builder(|_| ()), [Pid::new(7001), Pid::new(7002)]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs an RDMA device"]
async fn with_workers_and_several_deep_connections() {
    let builder = || {
        common::builder(|options| {
            options.conns_per_peer = 2;
            options.peer_credits = 32;
            options.credits = Some(24);
            options.cksum = true;
        })
        .workers(2)
    };
    conformance::run(builder, [Pid::new(7003), Pid::new(7004)]).await;
}
