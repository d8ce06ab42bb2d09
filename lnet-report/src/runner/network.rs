//! One session, in which every run on one network is measured.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use lnet_core::{Error, ErrorKind, Net, Node, PingReply, ProcessId};
use lnet_facts::text::Size;
use lnet_selftest::{
    TEST_TIMEOUT, Test,
    console::{Console, TestSpec, Work},
    pauses::Pauses,
    sample::Sample,
    sink_size,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    Plan, Progress,
    cost::{Baseline, Samples, Usage},
    hosts::Hosts,
    measure::{self, Measured, Tick},
    raw,
};
use crate::{Report, Run};

/// How long the hosts are watched at rest. Their clocks tick 100 times a second.
const BASELINE: Duration = Duration::from_millis(400);
/// The longest that tidying up waits for a node, after a failure or an interruption.
pub(super) const FAREWELL: Duration = Duration::from_secs(2);

pub(super) struct Network<'a> {
    pub(super) net: Net,
    pub(super) plan: &'a Plan,
    pub(super) stopped: &'a CancellationToken,
    pub(super) console: Console,
    pub(super) servers: Vec<PingReply>,
    pub(super) clients: Vec<PingReply>,
    /// How long an operation may take: the plan's timeout, or longer on a very slow path.
    patience: Mutex<Duration>,
    batches: AtomicU64,
    pauses: Pauses,
}

impl<'a> Network<'a> {
    pub(super) fn new(
        node: &Node,
        plan: &'a Plan,
        stopped: &'a CancellationToken,
        net: Net,
        mut servers: Vec<PingReply>,
        mut clients: Vec<PingReply>,
    ) -> Result<Self, Error> {
        let has_clients = !clients.is_empty();
        clients.retain(|client| servers.iter().any(|server| !is_same_node(client, server)));
        if has_clients && clients.is_empty() {
            let cause = format!("{} would only test itself", servers[0].peer);
            return Err(Error::new(ErrorKind::InvalidInput, cause)
                .with_fix("name another node as a client or as a server"));
        }
        let has_client = |server: &PingReply| clients.iter().any(|it| !is_same_node(it, server));
        servers.retain(|server| !has_clients || has_client(server));
        let mut console =
            Console::new(node, "lnet-selftest", plan.timeout).through(plan.kernel.clone());
        console.rails = plan.rails();
        console.run_time = Some(plan.warm_up_time() + plan.duration);
        let (patience, batches, pauses) = (plan.timeout.into(), 0.into(), Pauses::watch());
        Ok(Self { net, plan, stopped, console, servers, clients, patience, batches, pauses })
    }

    /// Whether its runs are also those of the `servers` that are named on `net`.
    pub(super) fn covers(&self, net: Net, servers: &[PingReply]) -> bool {
        let is_among_choices =
            [self.net, net].iter().all(|net| self.kernel_networks().contains(net));
        let is_known =
            |server: &PingReply| self.servers.iter().any(|own| is_same_node(own, server));
        let has_same_servers = servers.iter().filter(|it| it.peer.nid.net() == net).all(is_known);
        self.net == net || self.plan.all_rails || (is_among_choices && has_same_servers)
    }

    /// The network whose NIs the tests use, or `None` if they may use several.
    pub(super) fn only_net(&self) -> Option<Net> {
        Some(self.net).filter(|_| !self.plan.all_rails && self.kernel_networks().len() < 2)
    }

    /// Adds its runs to `report`, up to the first that fails.
    pub(super) async fn measure(
        &self,
        report: &mut Report,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<(), Error> {
        if self.stopped.is_cancelled() {
            return Ok(());
        }
        let earlier = report.runs.len();
        let result = match self.stopped.run_until_cancelled(self.begin()).await {
            Some(Ok(rest)) => self.run_all(&rest, report, on_progress).await,
            Some(Err(error)) => Err(error),
            None => Ok(()),
        };
        // A node that is in another session, or in none, just declines.
        let orderly = result.is_ok() && !self.stopped.is_cancelled();
        let console = self.console.with_timeout(if orderly { self.plan.timeout } else { FAREWELL });
        let left = console
            .all(self.members(), async |console, peer| console.remove_session(peer).await)
            .await;
        if let Some(last) = report.runs[earlier..].last_mut() {
            last.retries = last.retries.saturating_add(self.console.take_retries());
        }
        if orderly { left.map(drop) } else { result }
    }

    pub(super) fn server_ids(&self) -> Vec<ProcessId> {
        self.servers.iter().map(|server| server.peer).collect()
    }

    pub(super) fn client_ids(&self) -> Vec<ProcessId> {
        self.clients.iter().map(|client| client.peer).collect()
    }

    /// No node tests itself, since that would measure no network.
    pub(super) fn servers_of(&self, client: &PingReply) -> Vec<ProcessId> {
        let others = self.servers.iter().filter(|server| !is_same_node(client, server));
        others.map(|server| server.peer).collect()
    }

    /// How many clients and servers meet, at most.
    pub(super) fn pairs(&self) -> usize {
        self.servers.len() * self.clients.len().max(1)
    }

    pub(super) fn next_batch(&self) -> u64 {
        self.batches.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn patience(&self) -> Duration {
        *self.patience.lock()
    }

    pub(super) async fn set_patience(&self, patience: Duration) -> Result<(), Error> {
        // A sample tells the servers.
        if std::mem::replace(&mut *self.patience.lock(), patience) != patience {
            self.sample().await?;
        }
        Ok(())
    }

    /// Every test node, once.
    pub(super) fn members(&self) -> Vec<ProcessId> {
        let mut members = [self.server_ids(), self.client_ids()].concat();
        members.sort_unstable();
        members.dedup();
        members
    }

    /// Keeps the session alive.
    pub(super) async fn remind(&self) -> Result<(), Error> {
        self.console
            .all(self.members(), async |console, peer| console.debug(peer).await)
            .await
            .map(drop)
    }

    /// Reads the clocks of every node but other hosts' kernels.
    pub(super) async fn sample(&self) -> Result<Samples, Error> {
        let ours = self.servers.iter().chain(&self.clients).filter(|node| !node.kernel);
        let mut ours: Vec<_> = ours.map(|node| node.peer).collect();
        ours.sort_unstable();
        ours.dedup();
        let patience = if self.clients.is_empty() { self.patience() } else { TEST_TIMEOUT };
        let sample = |console: Console, peer| async move { console.sample(peer, patience).await };
        let taken = self.console.all(ours.clone(), sample).await?;
        let net = self.only_net();
        let of = |nodes: &[PingReply]| -> Vec<_> {
            let one = |node: &PingReply| match self.console.own_kernel(node.peer) {
                Some(kernel) => Some(kernel.sample(net)),
                None => Some(taken[ours.binary_search(&node.peer).ok()?].clone()),
            };
            nodes.iter().map(one).collect()
        };
        let own = || {
            let paused_s = self.pauses.seconds();
            vec![Some(Sample { paused_s, ..Sample::take(&self.console.node, net) })]
        };
        let clients = if self.clients.is_empty() { own() } else { of(&self.clients) };
        Ok(Samples { clients, servers: of(&self.servers) })
    }

    /// Starts the session, and samples the hosts at rest.
    async fn begin(&self) -> Result<[Samples; 2], Error> {
        let force = self.plan.force;
        let mut nodes: Vec<_> = self.servers.iter().chain(&self.clients).cloned().collect();
        nodes.sort_by_key(|node| node.peer);
        nodes.dedup_by_key(|node| node.peer);
        let join = |console: Console, node| async move { console.make_session(&node, force).await };
        self.console.all(nodes, join).await?;
        let before = self.sample().await?;
        tokio::time::sleep(BASELINE).await;
        Ok([before, self.sample().await?])
    }

    async fn run_all(
        &self,
        [before, after]: &[Samples; 2],
        report: &mut Report,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<(), Error> {
        let baseline = Baseline::new(&Usage::between(before, after));
        report.warn(baseline.warning());
        report.warn(self.kernel_choice().or_else(|| self.other_rails()));
        report.warn(self.single_rail());
        let Some(hosts) = self.stopped.run_until_cancelled(Hosts::ask(self, after, report)).await
        else {
            return Ok(());
        };
        let earlier = report.runs.len();
        let result = self.run_steps(after, &baseline, &hosts, report, on_progress).await;
        hosts.record(report, earlier, result.is_ok()).await;
        result
    }

    async fn run_steps(
        &self,
        rest: &Samples,
        baseline: &Baseline,
        hosts: &Hosts<'_>,
        report: &mut Report,
        on_progress: &mut (dyn FnMut(Progress) + Send),
    ) -> Result<(), Error> {
        let (labels, steps, mut last) = (self.labels(rest), self.plan.steps(), None);
        let mut with_raw = self.plan.raw && self.net.to_string() != Run::SHM;
        for (run, &(work, wanted)) in steps.iter().enumerate() {
            if self.stopped.is_cancelled() {
                break;
            }
            let directions = self.plan.directions(work).into_iter();
            let concurrency = directions
                .fold(wanted, |most, work| self.concurrency(work, most, rest, report) as usize);
            let concurrency = concurrency as u32;
            let spec = TestSpec { batch: self.next_batch(), work, concurrency, loops: None };
            let Work { test, size, .. } = work;
            let mut progress = |raw, elapsed, ops, interval| {
                on_progress(Progress {
                    run,
                    runs: 0,
                    net: self.net,
                    test,
                    size,
                    raw,
                    elapsed,
                    ops,
                    interval,
                });
            };
            // A locked-memory limit can make several steps of a sweep the same.
            if last.replace((work, concurrency)) != Some((work, concurrency)) {
                progress(false, Duration::ZERO, 0, None);
                let counters = hosts.counters(true).await;
                let mut tick = |elapsed, ops, interval| progress(false, elapsed, ops, interval);
                let measured = self.run(spec, &mut tick).await?;
                if measured.ops + measured.errors > 0 || !self.stopped.is_cancelled() {
                    let mut row = self.describe(spec, &measured, baseline, labels.clone());
                    hosts.explain(&mut row, counters, measured.first_error.is_none()).await;
                    for warning in self.warnings(spec, &measured, &row) {
                        report.warn(Some(warning));
                    }
                    report.runs.push(row);
                }
                measured.first_error.map_or(Ok(()), Err)?;
            }
            if with_raw && size > 0 && steps.get(run + 1).is_none_or(|next| next.0 != work) {
                progress(true, Duration::ZERO, 0, None);
                let transfer = raw::measure(self, hosts, spec, baseline, report.runs.last());
                match self.stopped.run_until_cancelled(transfer).await {
                    Some(Ok(row)) => report.raw.push(row),
                    Some(Err(error)) => {
                        report.warn(Some(format!("no raw figure on {}: {error}", self.net)));
                        with_raw = false;
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    async fn run(&self, spec: TestSpec, tick: Tick<'_>) -> Result<Measured, Error> {
        let clients = self.clients.len().max(1);
        for work in self.plan.directions(spec.work) {
            let expect = |console: Console, peer| async move {
                console.add_server_test(peer, TestSpec { work, ..spec }, clients).await
            };
            self.console.all(self.server_ids(), expect).await?;
        }
        measure::run(self, spec, tick).await
    }

    /// No more operations are started than the side that receives can keep registered.
    fn concurrency(
        &self,
        work: Work,
        wanted: usize,
        samples: &Samples,
        report: &mut Report,
    ) -> u32 {
        let (side, receivers, senders, bytes) = match work.test {
            Test::Write => {
                ("server", &samples.servers, samples.clients.len(), sink_size(work.size))
            }
            Test::Read => ("client", &samples.clients, samples.servers.len(), work.size),
            _ => return wanted as u32,
        };
        let limit = receivers.iter().flatten().filter_map(|sample| sample.registered_limit).min();
        // Up to a page travels inside the message, and needs no registration.
        let limit = limit.filter(|_| work.size >= 4096);
        let allowed = limit.map_or(wanted, |limit| (limit / (bytes * senders)).clamp(1, wanted));
        let most = self.plan.concurrencies.iter().copied().max().unwrap_or(wanted);
        report.warn((allowed < wanted).then(|| {
            format!(
                "the {side}'s locked-memory limit holds {} {}s on {} to {allowed} in flight, not \
                 {most}; raise `ulimit -l` there",
                Size(work.size),
                work.test,
                self.net
            )
        }));
        allowed as u32
    }
}

fn is_same_node(one: &PingReply, other: &PingReply) -> bool {
    one.peer == other.peer || (one.peer.pid == other.peer.pid && one.nids == other.nids)
}
