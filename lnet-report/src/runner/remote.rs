//! Other nodes as a run's clients, followed by their own counters.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind};
use lnet_facts::fixes::RAISE_TIMEOUT;
use lnet_selftest::{
    console::{BatchAction, Console, Counters, KEEPALIVE, TestSpec},
    meter::SLICES,
    pauses,
};
use tokio::time::{Instant, sleep};

use super::{
    measure::{Outcome, Phase, Watch},
    network::Network,
    timeline::Timeline,
};

const TICK: Duration = Duration::from_secs(1);
/// Only a kernel's time depends on how soon its end is seen.
const LONGEST_POLL: Duration = Duration::from_millis(20);

pub(super) struct Remote<'a> {
    network: &'a Network<'a>,
    batch: u64,
    last: Vec<Counters>,
    reminded: Instant,
}

impl<'a> Remote<'a> {
    pub(super) fn new(network: &'a Network<'a>) -> Self {
        Self { network, batch: 0, last: Vec::new(), reminded: Instant::now() }
    }

    /// Runs a phase, and waits for its last operation.
    pub(super) async fn apply(&mut self, phase: Phase, watch: Watch<'_>) -> Result<Outcome, Error> {
        self.batch = self.network.next_batch();
        self.add_tests(phase).await?;
        let by_client = vec![0; self.network.clients.len()];
        let mut outcome = Outcome { by_client, ..Outcome::default() };
        self.last.clear();
        self.read(phase, &mut outcome).await?;
        let started = Instant::now();
        self.tell(BatchAction::Run).await?;
        // From here on, what was measured is worth reporting even if a node has gone.
        let followed = self.follow(phase, started, &mut outcome, watch).await;
        outcome.first_error = followed.err().or(outcome.first_error);
        Ok(outcome)
    }

    async fn add_tests(&self, phase: Phase) -> Result<(), Error> {
        let Network { console, plan, clients, .. } = self.network;
        for work in plan.directions(phase.work) {
            let work = if phase.verifies_all { work.verified() } else { work };
            let loops = phase.time.map_or(Some(1), |_| None);
            let spec = TestSpec { batch: self.batch, work, concurrency: phase.concurrency, loops };
            let add = |console: Console, client: &lnet_core::PingReply| {
                let (peer, servers) =
                    (client.peer, Arc::<[_]>::from(self.network.servers_of(client)));
                async move { console.add_client_test(peer, spec, &servers).await }
            };
            console.all(clients, add).await?;
        }
        Ok(())
    }

    /// Ending the session aborts what an interruption leaves.
    async fn follow(
        &mut self,
        phase: Phase,
        started: Instant,
        outcome: &mut Outcome,
        watch: Watch<'_>,
    ) -> Result<(), Error> {
        let Network { net, plan, stopped, .. } = self.network;
        let time = phase.time.unwrap_or_default();
        while started.elapsed() < time && outcome.errors == 0 && !stopped.is_cancelled() {
            let elapsed = started.elapsed();
            let due = Timeline::end_after(plan.interval_time(), elapsed).min(time);
            let pause = due.saturating_sub(elapsed).min(TICK).min(time / SLICES);
            stopped.run_until_cancelled(sleep(pause)).await;
            outcome.time = started.elapsed();
            watch(outcome.time, self.read(phase, outcome).await?, Instant::now());
        }
        if phase.time.is_some() {
            self.tell(BatchAction::Stop { abort: false }).await?;
        }
        let (mut moved, mut ops, mut pause) = (Instant::now(), 0, Duration::from_millis(1));
        while !stopped.is_cancelled() {
            let active = self.tell(BatchAction::Query { test: 0 }).await?;
            outcome.time = started.elapsed();
            let now = self.read(phase, outcome).await?;
            if active.iter().all(|&count| count == 0) {
                break;
            }
            watch(outcome.time, now, Instant::now());
            let patience = self.network.patience();
            if std::mem::replace(&mut ops, now) != now {
                moved = Instant::now();
            } else if moved.elapsed() >= patience {
                let cause = format!("operations on {net} took more than {patience:.1?}");
                return Err(Error::new(ErrorKind::TimedOut, cause).with_fix(format!(
                    "check that the clients can reach the servers, or {RAISE_TIMEOUT}"
                )));
            }
            let looked = Instant::now();
            sleep(pause).await;
            (moved, pause) = (moved + pauses::since(looked), LONGEST_POLL.min(2 * pause));
        }
        Ok(())
    }

    /// Gives the operations so far. The counters have 32 bits and wrap, so each step is added.
    async fn read(&mut self, phase: Phase, outcome: &mut Outcome) -> Result<u64, Error> {
        let ids = self.network.client_ids();
        let stat = async |console: Console, peer| console.stat(peer).await;
        let reading = self.network.console.all(ids.clone(), stat).await?;
        for (index, (then, now)) in self.last.iter().zip(&reading).enumerate() {
            let step =
                |counter: fn(&Counters) -> u32| u64::from(counter(now).wrapping_sub(counter(then)));
            let errors =
                step(|counters| counters.bulk_errors) + step(|counters| counters.ping_errors);
            outcome.by_client[index] += step(|counters| counters.rpcs_sent).saturating_sub(errors);
            outcome.errors += errors;
            if errors > 0 && outcome.first_error.is_none() {
                let cause = format!("{} counted errors in a {} test", ids[index], phase.work.test);
                let fix = "check that it can reach the servers, and read its log";
                outcome.first_error = Some(Error::new(ErrorKind::Rejected, cause).with_fix(fix));
            }
        }
        self.last = reading;
        if self.reminded.elapsed() >= KEEPALIVE {
            self.reminded = Instant::now();
            self.network.remind().await?;
        }
        Ok(outcome.by_client.iter().sum())
    }

    async fn tell(&self, action: BatchAction) -> Result<Vec<u32>, Error> {
        let batch = self.batch;
        let ask = |console: Console, peer| async move { console.batch(peer, batch, action).await };
        self.network.console.all(self.network.client_ids(), ask).await
    }
}
