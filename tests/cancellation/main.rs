//! Drops operations at random awaits, and looks for stray accesses and leaks.

#[path = "../census/mod.rs"]
mod census;
mod operations;
mod stock;

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use census::{eventually, leaves_nothing, on, server_and_client};
use lnet::{Config, Node, Statistics};
use operations::{Cluster, KINDS};
use tokio::task::JoinSet;

#[derive(Clone, Copy)]
struct Scale {
    drops: usize,
    at_once: usize,
    /// One operation in this many has a buffer of more than one message.
    large_one_in: u32,
    /// Of an operation that is meant to have a chance of timing out.
    short_timeout: Duration,
    /// The run goes on until this much has gone without a copy. On the lab's card the kernel copies
    /// some sends, and then the driver stops lending for a while.
    zero_copy_bytes: u64,
}

/// One test, since a census is of the whole process.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_tcp_and_on_shm() {
    let short_timeout = Duration::from_millis(20);
    let scale =
        Scale { drops: 10_000, at_once: 16, large_one_in: 25, short_timeout, zero_copy_bytes: 0 };
    for (config, is_shm) in
        [(on("tcp(lo)", ""), false), (Config::from_networks("tcp(lo)").unwrap(), true)]
    {
        leaves_nothing(async || {
            let (all, network) = run(server_and_client(config).await, scale).await;
            assert_eq!(network.sent_bytes < all.sent_bytes / 2, is_shm);
        })
        .await;
    }
}

/// The two nodes reach each other through a second host, since the kernel copies what stays on one.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a network card: tests/lab/rpc.sh runs it"]
async fn on_zero_copy_tcp() {
    let short_timeout = Duration::from_millis(500);
    let scale =
        Scale { drops: 400, at_once: 4, large_one_in: 10, short_timeout, zero_copy_bytes: 8 << 20 };
    leaves_nothing(async || {
        let nodes = census::server_and_client_of(on("tcp(ens2)", ""), &on("tcp(ens3)", "")).await;
        let (all, _) = run(nodes, scale).await;
        println!("{} of {} bytes went without a copy", all.zero_copy_bytes, all.sent_bytes);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs an RDMA device: tests/lab/o2ib.sh runs it"]
async fn on_o2ib() {
    let (networks, short_timeout) = (census::lab_network().await, Duration::from_millis(500));
    let scale =
        Scale { drops: 400, at_once: 4, large_one_in: 50, short_timeout, zero_copy_bytes: 0 };
    leaves_nothing(async || _ = run(server_and_client(on(networks, "")).await, scale).await).await;
}

/// For each kind of operation.
#[derive(Debug, Default)]
struct Tally {
    dropped: AtomicUsize,
    succeeded: AtomicUsize,
}

/// Gives the traffic of both nodes: all of it, and that on their network.
async fn run(nodes: [Node; 2], scale: Scale) -> (Statistics, Statistics) {
    let cluster = Arc::new(Cluster::start(&nodes, scale).await);
    let tallies = Arc::<[Tally; KINDS.len()]>::default();
    let mut callers = JoinSet::new();
    for seed in 0..scale.at_once {
        let (cluster, tallies, nodes) = (cluster.clone(), tallies.clone(), nodes.clone());
        callers.spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let dropped = || tallies.iter().map(|tally| tally.dropped.load(Relaxed));
            // A run that never let a kind of operation succeed would prove little about it.
            let unproven = || {
                let lent = (nodes[0].statistics() + nodes[1].statistics()).zero_copy_bytes;
                lent < scale.zero_copy_bytes
                    || tallies.iter().any(|tally| tally.succeeded.load(Relaxed) == 0)
            };
            while dropped().sum::<usize>() < scale.drops || dropped().min() == Some(0) || unproven()
            {
                let kind = random.usize(..KINDS.len());
                let operation = cluster.prepare(KINDS[kind], &mut random).await;
                match drop_at_random(operation, &mut random).await {
                    None => tallies[kind].dropped.fetch_add(1, Relaxed),
                    Some(success) => tallies[kind].succeeded.fetch_add(success.into(), Relaxed),
                };
                assert!(dropped().sum::<usize>() < 5 * scale.drops, "{tallies:?}");
            }
        });
    }
    callers.join_all().await;
    KINDS.iter().zip(&*tallies).for_each(|(kind, tally)| println!("{kind:?}: {tally:?}"));

    // Before the shutdown, which would free what had leaked.
    eventually(|| cluster.stock.missing()).await;
    eventually(|| nodes.iter().flat_map(|node| node.leftovers()).next()).await;
    let [first, second] = nodes.each_ref().map(|node| node.interfaces()[0].statistics);
    let traffic = (nodes[0].statistics() + nodes[1].statistics(), first + second);
    cluster.stop().await;
    cluster.stock.audit();
    traffic
}

/// Polls `work` a few times, lets it go on unpolled for a moment, and drops it. `None` if so.
async fn drop_at_random<T>(work: impl Future<Output = T>, random: &mut fastrand::Rng) -> Option<T> {
    let mut work = pin!(work);
    let most = 1 << random.u32(0..6);
    let mut awaits = random.u32(0..most);
    let outcome = poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
        Poll::Pending if awaits == 0 => Poll::Ready(None),
        Poll::Pending => {
            awaits -= 1;
            Poll::Pending
        }
    });
    let outcome = outcome.await;
    for _ in 0..if outcome.is_none() { random.u32(0..4) } else { 0 } {
        tokio::task::yield_now().await;
    }
    outcome
}
