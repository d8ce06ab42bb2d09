//! The course of one run: work under faults, recovery, quiet, and the audit.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use lnet_core::Rails;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    Check, FEWEST_NODES, Report, Sabotage, Weather,
    cluster::Cluster,
    faults,
    journal::{Journal, pick, up_to},
    ledger::{Kind, Request},
    topology::{NOWHERE, Topology},
    workload::Workload,
};

const SECOND: Duration = Duration::from_secs(1);
/// How soon operations have to succeed again once every fault has healed.
const RECOVERY: Duration = Duration::from_secs(10);
/// The longest timeout in the workload.
const PATIENT: Duration = Duration::from_secs(30);
/// How long nodes get to fall quiet: the longest timeouts of a node and of its driver, and more.
const QUIET: Duration = Duration::from_secs(120);
/// How long the traffic of nodes that have no work is counted.
const IDLE: Duration = Duration::from_secs(10);
/// Up to this many nodes, every pair has to recover. Beyond it, those that have worked together.
const ALL_PAIRS: usize = 32;

/// One run, before it starts.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Simulation {
    pub(crate) seed: u64,
    pub(crate) nodes: Option<usize>,
    sabotage: Option<Sabotage>,
}

impl Simulation {
    /// The run that `seed` decides.
    pub fn new(seed: u64) -> Self {
        Self { seed, nodes: None, sabotage: None }
    }

    /// Sets the number of nodes, from [`FEWEST_NODES`] to 65,536. The seed's choice is 16 at most.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes: Some(nodes.clamp(FEWEST_NODES, 1 << 16)), ..self }
    }

    /// Puts a bug in on purpose.
    pub fn sabotage(self, sabotage: Sabotage) -> Self {
        Self { sabotage: Some(sabotage), ..self }
    }

    /// Plays the whole run, and audits it.
    pub fn run(self) -> Report {
        in_virtual_time(self.seed, move || self.play())
    }

    async fn play(self) -> Report {
        let mut rng = Rng::with_seed(self.seed).fork();
        let weather = match rng.u8(..8) {
            0 => Weather::Calm,
            1 => Weather::Slow,
            _ => Weather::Storm,
        };
        let stormy = weather == Weather::Storm;
        // A freeze has to be shorter than a dial's timeout for nothing to fail.
        let period = SECOND * if stormy { pick(&mut rng, &[2, 6, 15]) } else { 4 };
        let nodes = self.nodes.unwrap_or(rng.usize(FEWEST_NODES..=16));
        let topology = Topology::generate(&mut rng, nodes);
        tracing::debug!("{:?}", topology.fabrics);
        let journal = Arc::new(Journal::new(rng.fork(), self.sabotage));
        let cluster = Cluster::start(journal.clone(), topology).await;
        let workload = Workload::new(cluster.clone());
        let sweeper = tokio::spawn(sweep(workload.clone()));

        let mut pairs = Vec::new();
        for from in 0..nodes {
            let partners = partners(&mut rng, &cluster.topology, from);
            pairs.extend(partners.iter().flatten().map(|&to| (from, to)));
            tokio::spawn(work(workload.clone(), rng.fork(), from, partners, period, stormy));
        }
        faults::rage(&workload, weather, period).await;
        let healed = Instant::now();
        if journal.sabotages(Sabotage::NeverHeal) {
            cluster.crash(pairs[0].1);
        }
        if nodes <= ALL_PAIRS {
            let listeners = (0..nodes).filter(|&to| cluster.topology.hosts[to].pid.is_some());
            pairs = listeners.flat_map(|to| (0..nodes).map(move |from| (from, to))).collect();
        }
        for (from, to) in pairs {
            tokio::spawn(recover(workload.clone(), rng.fork(), from, to, stormy));
        }
        sleep_until(healed + RECOVERY + SECOND).await;
        while workload.is_busy() && healed.elapsed() < PATIENT + SECOND {
            sleep(SECOND).await;
        }
        check_idle(&cluster).await;
        fall_quiet(&cluster).await;
        sweeper.abort();
        workload.audit(stormy).await;

        for statistics in (0..nodes).filter_map(|host| Some(cluster.node(host)?.statistics())) {
            journal.tally().resent += statistics.resent_messages;
            journal.tally().forwarded += statistics.forwarded_messages;
        }
        cluster.shut_down().await;
        let ((digest, violations), tally) = (journal.close(), *journal.tally());
        let elapsed = journal.elapsed();
        Report { simulation: self, nodes, weather, elapsed, digest, tally, violations }
    }
}

/// Runs on a new thread, since the tcp driver keeps some history for each.
pub(crate) fn in_virtual_time<F: Future<Output: Send + 'static>>(
    seed: u64,
    play: impl FnOnce() -> F + Send + 'static,
) -> F::Output {
    let run = move || {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O needs nothing").block_on(play())
    };
    std::thread::spawn(run).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The hosts that `from` works with. `None` is the routing loop.
fn partners(rng: &mut Rng, topology: &Topology, from: usize) -> Vec<Option<usize>> {
    let hosts = &topology.hosts;
    let others = std::iter::repeat_with(|| rng.usize(..hosts.len()));
    let listeners = others.filter(|&to| to != from && hosts[to].pid.is_some());
    let mut partners: Vec<_> = listeners.map(Some).take(2).collect();
    let is_misled = hosts[from].routes.iter().any(|route| route.net() == NOWHERE);
    if is_misled && rng.usize(..hosts.len()) < 32 {
        partners.push(None);
    }
    partners
}

/// Starts one host's operations, in bursts, for `period`.
async fn work(
    workload: Arc<Workload>,
    mut rng: Rng,
    from: usize,
    partners: Vec<Option<usize>>,
    period: Duration,
    stormy: bool,
) {
    let start = Instant::now();
    let bursts = if workload.cluster.len() <= ALL_PAIRS { 12 } else { 4 };
    let mut times: Vec<_> = (0..bursts).map(|_| up_to(&mut rng, period)).collect();
    times.sort();
    // Until it has connected to its gateways, nothing can reach a client that does not listen.
    if let Some(node) = workload.cluster.node(from).filter(|node| node.pid().is_user()) {
        node.check_gateways(PATIENT).await;
    }
    for time in times {
        sleep_until(start + time).await;
        let to = pick(&mut rng, &partners);
        for _ in 0..pick(&mut rng, &[1, 1, 1, 2, 4, 8, 40]) {
            let timeouts = [SECOND / 50, SECOND, 5 * SECOND, 5 * SECOND, PATIENT];
            let timeout = if stormy { pick(&mut rng, &timeouts) } else { PATIENT };
            drop(workload.start(workload.request(&mut rng, from, to, timeout)));
        }
    }
}

/// Tries a PUT and then a GET until each has succeeded, or the time for recovery is over.
async fn recover(workload: Arc<Workload>, mut rng: Rng, from: usize, to: usize, stormy: bool) {
    let give_up = Instant::now() + RECOVERY;
    sleep(up_to(&mut rng, SECOND)).await;
    for kind in [Kind::AckedPut, Kind::Get] {
        loop {
            let left = give_up - Instant::now();
            let timeout = if stormy { left.min(2 * SECOND) } else { left };
            let request = workload.request(&mut rng, from, Some(to), timeout);
            let len = request.len.min(8192);
            let outcome = workload.start(Request { kind, len, rails: Rails::Best, ..request });
            let Ok(Err(error)) = outcome.await else { break };
            sleep(SECOND / 5).await;
            if Instant::now() >= give_up {
                let detail = format!("host {from} still fails to reach host {to}: {error:?}");
                return workload.cluster.journal.violate(Check::Recovers, detail);
            }
        }
    }
}

/// Nodes with no work and no fault only check their gateways, which takes two messages.
async fn check_idle(cluster: &Cluster) {
    let messages_before = cluster.journal.tally().messages;
    sleep(IDLE).await;
    let routes: usize = cluster.topology.hosts.iter().map(|host| host.routes.len()).sum();
    let sent = cluster.journal.tally().messages - messages_before;
    if sent > 2 * routes as u64 * IDLE.as_secs() {
        let detail = format!("idle nodes with {routes} routes sent {sent} messages in {IDLE:?}");
        cluster.journal.violate(Check::Idle, detail);
    }
}

/// Waits until each node has been seen to hold nothing. Nodes go on probing each other, so there
/// need be no moment at which all of them do.
async fn fall_quiet(cluster: &Cluster) {
    const LOOP_SILENCE: Duration = Duration::from_secs(2);
    let give_up = Instant::now() + QUIET;
    let leftovers = |host| cluster.node(host).map(|node| node.leftovers()).unwrap_or_default();
    let mut busy: Vec<_> = (0..cluster.len()).collect();
    loop {
        busy.retain(|&host| !leftovers(host).is_empty());
        let is_quiet = busy.is_empty() && !cluster.network.has_looped(LOOP_SILENCE);
        if is_quiet || Instant::now() >= give_up {
            break;
        }
        sleep(Duration::from_millis(137)).await;
    }
    for host in busy {
        let detail = format!("host {host} still holds {}", leftovers(host).join(", "));
        cluster.journal.violate(Check::Conserved, detail);
    }
    if cluster.network.has_looped(LOOP_SILENCE) {
        cluster.journal.violate(Check::Loops, format!("messages for {NOWHERE} still go round"));
    }
}

async fn sweep(workload: Arc<Workload>) {
    loop {
        sleep(SECOND / 4).await;
        workload.sweep();
    }
}
