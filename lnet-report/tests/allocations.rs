//! A selftest's steady state allocates nothing for each operation.

use std::time::Duration;

use lnet_core::{
    driver::Interface,
    testing::{Counting, MemoryNetwork},
    *,
};
use lnet_report::*;
use lnet_selftest::*;
use tokio::sync::Notify;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test]
async fn operations_on_two_rails_allocate_almost_nothing() {
    let network = MemoryNetwork::new(NetType::TCP);
    let start = |host: u8| {
        let ni = |rail| {
            Interface::new(
                format!("10.0.{rail}.{host}@tcp").parse().unwrap(),
                format!("eth{rail}"),
                24,
            )
        };
        let builder = Node::builder().driver(network.clone()).pid(Pid::LUSTRE);
        builder.interface(ni(1)).interface(ni(2)).start()
    };
    let (client, server) = (start(1).await.unwrap(), start(2).await.unwrap());
    let _agent = Agent::start(&server, AgentOptions::default()).unwrap();
    for test in [Test::Write, Test::Read] {
        let mut plan = Plan::default();
        plan.servers = vec!["10.0.1.2@tcp".parse().unwrap()];
        (plan.tests, plan.sizes, plan.duration) = (vec![test], vec![64], Duration::from_secs(600));
        plan.warm_up = Some(Duration::from_millis(50));
        let (enough, mut readings) = (Notify::new(), Vec::with_capacity(4096));
        let read = |progress: Progress| {
            if progress.ops > 0 {
                readings.push((progress.ops as usize, ALLOCATOR.allocations()));
                if progress.ops as usize > readings[0].0 + 5000 {
                    enough.notify_one();
                }
            }
        };
        run(&client, &plan, read, enough.notified()).await.unwrap();
        let (first, last) = (readings[0], readings[readings.len() - 1]);
        let (ops, allocations) = (last.0 - first.0, last.1 - first.1);
        assert!(allocations * 4 < ops, "{allocations} allocations in {ops} {test}s");
    }
}
