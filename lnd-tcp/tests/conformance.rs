//! The driver conformance suite, on loopback, in each way that the driver can run.

mod common;

use common::*;
use lnd_tcp::TcpOptions;
use lnet_core::testing::conformance;

#[tokio::test]
async fn on_the_callers_thread() {
    let node = || builder("127.0.0.1@tcp", TcpOptions::default());
    conformance::run(node, [free_pid(), free_pid()]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_workers_with_many_connections() {
    let mut options = TcpOptions::default();
    options.conns_per_peer = Some(3);
    let node = || builder("127.0.0.1@tcp3", options.clone()).workers(2);
    conformance::run(node, [free_pid(), free_pid()]).await;
}

#[tokio::test]
async fn busy_polling() {
    let node = || builder("127.0.0.1@tcp", TcpOptions::default()).busy_poll(true);
    conformance::run(node, [free_pid(), free_pid()]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_one_narrow_connection_with_few_credits() {
    let mut options = TcpOptions::default();
    (options.typed_conns, options.credits, options.peer_credits) = (false, Some(2), 1);
    options.tx_buffer_size = Some(70_000);
    let node = || builder("127.0.0.1@tcp", options.clone());
    conformance::run(node, [free_pid(), free_pid()]).await;
}
