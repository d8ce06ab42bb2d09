//! A run with other nodes as the clients.
//!
//! They run on while they are sampled, so it measures a window of their steady state, by their own
//! counters and clocks.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, ProcessId};
use tokio::time::{Instant, sleep};

use super::{
    cost::{Samples, Usage},
    network::{Measured, Network, Tick},
};
use crate::{
    console::{Console, KEEPALIVE, TestSpec},
    meter::{Meter, SLICES},
    sample::{self, Journey},
    wire::{BatchAction, Counters},
};

const TICK: Duration = Duration::from_secs(1);

pub(super) async fn measure(
    network: &Network<'_>,
    spec: TestSpec,
    tick: Tick<'_>,
) -> Result<Measured, Error> {
    let servers: Arc<[_]> = network.server_ids().into();
    let add = |console: Console, peer| {
        let servers = servers.clone();
        async move { console.add_client_test(peer, spec, &servers).await }
    };
    network.console.all(network.client_ids(), add).await?;
    let mut clients =
        Clients { network, spec, last: Vec::new(), totals: Totals::default(), failed: None };
    clients.read().await?;
    clients.tell(BatchAction::Run).await?;
    clients.follow(network.plan.warm_up_time(), &mut |_, _| {}).await?;
    let before = network.sample().await?;
    clients.read().await?;
    let warm_up = std::mem::take(&mut clients.totals);

    // From here on, what was measured is worth reporting even if a node has gone.
    let mut meter = Meter::new(network.plan.duration);
    meter.reach(0, Instant::now());
    let mut tick = |elapsed, ops| {
        meter.reach(ops, Instant::now());
        tick(elapsed, ops);
    };
    let followed = clients.follow(network.plan.duration, &mut tick).await;
    let window = clients.totals;
    let ending = async {
        followed?;
        let after = network.sample().await?;
        clients.drain().await?;
        Ok((after, network.sample().await?))
    };
    let (mut latencies, mut usage, mut first_error) = (sample::histogram(), Usage::default(), None);
    let mut journey = None;
    match ending.await {
        Ok((after, drained)) => {
            journey = journeys([&before, &after, &drained]);
            let all: Option<Vec<_>> = after.clients.iter().map(Option::as_ref).collect();
            for &(nanos, count) in all.iter().flatten().flat_map(|sample| &sample.latencies) {
                latencies.saturating_record_n(nanos, count);
            }
            usage = Usage::between(&before, &after);
        }
        Err(error) => first_error = Some(error),
    }
    let counted = clients.failed.map(|client| {
        Error::new(
            ErrorKind::Rejected,
            format!("{client} counted errors in a {} test", spec.work.test),
        )
        .with_fix("check that it can reach the servers, and read its log")
    });
    Ok(Measured {
        seconds: window.milliseconds as f64 / 1000.0 / clients.last.len() as f64,
        ops: window.requests.saturating_sub(window.errors),
        warm_up_ops: warm_up.requests.saturating_sub(warm_up.errors),
        errors: warm_up.errors + clients.totals.errors,
        first_error: first_error.or(counted),
        latencies,
        usage,
        journey,
        slices: meter.reading.rates,
    })
}

/// Of all clients, in the warm-up, the window and what came after it.
fn journeys([warm_up, window, drain]: [&Samples; 3]) -> Option<Journey> {
    let of = |samples: &Samples| {
        let each = samples.clients.iter().map(|client| client.as_ref()?.journey.clone());
        each.collect::<Option<Vec<_>>>()?.into_iter().reduce(Journey::and)
    };
    Some(of(warm_up)?.and(of(drain)?).without_operations().and(of(window)?))
}

struct Clients<'a> {
    network: &'a Network<'a>,
    spec: TestSpec,
    last: Vec<Counters>,
    totals: Totals,
    /// The first that counted an error.
    failed: Option<ProcessId>,
}

/// Over all clients. Their 32-bit counters wrap within hours, so each step is added here.
#[derive(Clone, Copy, Default)]
struct Totals {
    requests: u64,
    errors: u64,
    milliseconds: u64,
}

impl Clients<'_> {
    async fn read(&mut self) -> Result<(), Error> {
        let ids = self.network.client_ids();
        let stat = async |console: Console, peer| console.stat(peer).await;
        let reading = self.network.console.all(ids.clone(), stat).await?;
        for ((then, now), id) in self.last.iter().zip(&reading).zip(ids) {
            let step =
                |counter: fn(&Counters) -> u32| u64::from(counter(now).wrapping_sub(counter(then)));
            let errors =
                step(|counters| counters.bulk_errors) + step(|counters| counters.ping_errors);
            self.totals.requests += step(|counters| counters.rpcs_sent);
            self.totals.milliseconds += step(|counters| counters.session_ms);
            self.totals.errors += errors;
            self.failed = self.failed.or((errors > 0).then_some(id));
        }
        self.last = reading;
        Ok(())
    }

    /// Reads the counters for `duration`, or until an error or an interruption.
    async fn follow(&mut self, duration: Duration, tick: Tick<'_>) -> Result<(), Error> {
        let (network, started, mut spoke) = (self.network, Instant::now(), Instant::now());
        while started.elapsed() < duration
            && self.failed.is_none()
            && !network.stopped.is_cancelled()
        {
            let left = duration.saturating_sub(started.elapsed());
            network.stopped.run_until_cancelled(sleep(left.min(TICK).min(duration / SLICES))).await;
            self.read().await?;
            tick(started.elapsed(), self.totals.requests);
            if spoke.elapsed() >= KEEPALIVE {
                spoke = Instant::now();
                network.remind().await?;
            }
        }
        Ok(())
    }

    /// Stops the load and waits for it. Ending the session aborts what an interruption leaves.
    async fn drain(&mut self) -> Result<(), Error> {
        let Network { net, plan, stopped, .. } = self.network;
        self.tell(BatchAction::Stop { abort: false }).await?;
        let give_up = Instant::now() + plan.timeout;
        while !stopped.is_cancelled()
            && self.tell(BatchAction::Query { test: 0 }).await?.iter().any(|&active| active > 0)
        {
            if Instant::now() >= give_up {
                let cause = format!("operations on {net} took more than {:?}", plan.timeout);
                return Err(Error::new(ErrorKind::TimedOut, cause)
                    .with_fix("check that the clients can reach the servers, or raise --timeout"));
            }
            sleep(Duration::from_millis(20)).await;
        }
        self.read().await
    }

    async fn tell(&self, action: BatchAction) -> Result<Vec<u32>, Error> {
        let batch = self.spec.batch;
        let ask = |console: Console, peer| async move { console.batch(peer, batch, action).await };
        self.network.console.all(self.network.client_ids(), ask).await
    }
}
