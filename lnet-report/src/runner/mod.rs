//! Runs a plan: finds the nodes, then measures one network at a time.

mod ceiling;
mod cost;
mod describe;
mod hosts;
mod kernel_rails;
mod limit;
mod local;
mod measure;
mod network;
mod nodes;
mod plan;
mod raw;
mod remote;
#[cfg(test)]
mod tests;
mod timeline;

use std::{
    collections::{HashMap, HashSet},
    future::Future,
    time::Duration,
};

use lnet_core::{Error, Net, Node, PingReply, ProcessId, Target};
use lnet_selftest::{
    Test,
    console::{Console, check_kernels},
};
use tokio_util::sync::CancellationToken;

use self::network::Network;
use crate::{Failure, Interval, Report};

pub use measure::{PROBE_SIZE, patience_after};
pub use plan::Plan;

/// How far a selftest has come.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// The run under way, counted from 0.
    pub run: usize,
    /// How many runs there are in all.
    pub runs: usize,
    /// Its network. With all rails, that of the first server.
    pub net: Net,
    /// Its test.
    pub test: Test,
    /// Its size in bytes. 0 for a ping.
    pub size: usize,
    /// Whether this is the raw transfer that follows it, which counts no operations as it goes.
    pub raw: bool,
    /// How long it has been measuring.
    pub elapsed: Duration,
    /// The operations that it has completed.
    pub ops: u64,
    /// The interval that has just ended, if one has.
    pub interval: Option<Interval>,
}

/// Measures `plan`, with `node` as the console, and as the client unless the plan names others.
///
/// It fails only if the plan is wrong or a node cannot be found. Later failures are in the report.
/// When `stop` ends, so does the run under way, and the report holds what was measured.
///
/// It is not cancel-safe: dropping it leaves its session on the test nodes until that expires.
pub async fn run(
    node: &Node,
    plan: &Plan,
    mut on_progress: impl FnMut(Progress) + Send,
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    plan.check()?;
    plan.check_partners(plan.kernel.is_some() || !node.routes().is_empty())?;
    let stopped = CancellationToken::new();
    let mut measuring = std::pin::pin!(run_all(node, plan, &mut on_progress, &stopped));
    tokio::select! {
        report = &mut measuring => return report,
        () = stop => stopped.cancel(),
    }
    measuring.await
}

async fn run_all(
    node: &Node,
    plan: &Plan,
    on_progress: &mut (dyn FnMut(Progress) + Send),
    stopped: &CancellationToken,
) -> Result<Report, Error> {
    let mut report = Report::default();
    let networks = stopped.run_until_cancelled(find_networks(node, plan, stopped)).await;
    let networks = networks.transpose()?.unwrap_or_default();
    let runs = plan.steps().len();
    for (index, network) in networks.iter().enumerate() {
        let mut on_progress = |progress: Progress| {
            let (run, runs) = (index * runs + progress.run, networks.len() * runs);
            on_progress(Progress { run, runs, ..progress });
        };
        if let Err(error) = network.measure(&mut report, &mut on_progress).await {
            let failure = Failure::new(network.net, &error);
            report.failures.push(Failure { error: Some(error), ..failure });
        }
    }
    report.interrupted = stopped.is_cancelled();
    report.verdict = report.compare();
    Ok(report)
}

/// The networks to measure, in the order in which the plan first names them.
async fn find_networks<'a>(
    node: &Node,
    plan: &'a Plan,
    stopped: &'a CancellationToken,
) -> Result<Vec<Network<'a>>, Error> {
    let console = Console::new(node, "", plan.timeout).through(plan.kernel.clone());
    let (servers, clients) =
        tokio::try_join!(find_all(&console, &plan.servers), find_all(&console, &plan.clients))?;
    check_kernels(servers.iter().chain(&clients), plan.work())?;
    let mut networks: Vec<Network<'_>> = Vec::new();
    for net in servers.iter().map(|server| server.peer.nid.net()) {
        if networks.iter().all(|network| !network.covers(net, &servers)) {
            let pick = |found: &[PingReply], all: bool| {
                distinct(&console, found.iter().filter(|found| all || found.peer.nid.net() == net))
            };
            let servers = pick(&servers, plan.all_rails);
            let clients = match plan.kernel.as_ref().filter(|_| clients.is_empty()) {
                Some(kernel) => vec![kernel.own_node(net)],
                None => pick(&clients, plan.crosses_networks()),
            };
            networks.push(Network::new(node, plan, stopped, net, servers, clients)?);
        }
    }
    Ok(networks)
}

async fn find_all(console: &Console, targets: &[Target]) -> Result<Vec<PingReply>, Error> {
    console.all(targets.to_vec(), async |console, target| console.find(target).await).await
}

/// Keeps the first NID that is named of each peer. Its others are rails to the same test node.
fn distinct<'a>(
    console: &Console,
    found: impl Iterator<Item = &'a PingReply> + Clone,
) -> Vec<PingReply> {
    let mut primaries = HashMap::new();
    for known in console.node.peers().iter().filter(|known| known.multi_rail) {
        let id = |&nid| ProcessId::new(nid, known.pid);
        primaries.extend(known.nids.iter().map(|nid| (id(nid), id(&known.nids[0]))));
    }
    for one in found.clone().filter(|one| console.kernel.is_some() && one.multi_rail) {
        primaries.insert(one.peer, ProcessId::new(one.primary_nid(), one.peer.pid));
    }
    let mut seen = HashSet::new();
    found
        .filter(|one| seen.insert(*primaries.get(&one.peer).unwrap_or(&one.peer)))
        .cloned()
        .collect()
}
