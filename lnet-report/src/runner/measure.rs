//! One run: a warm-up that verifies the data and finds what the path can take, then the measurement.
//!
//! Each phase starts with nothing in flight and waits for its last operation. So its bytes, its time
//! and its CPU time cover the same work, however few and large the operations are.

use std::time::Duration;

use hdrhistogram::Histogram;
use lnet_core::Error;
use lnet_selftest::{
    console::{TestSpec, Work},
    meter::Meter,
    sample::{self, LoadHistory, RailCount},
};
use tokio::time::{Instant, timeout};

use super::{
    cost::{Samples, Usage},
    local::Local,
    network::{FAREWELL, Network},
    remote::Remote,
    timeline::Timeline,
};
use crate::Interval;

/// An operation of this size shows how long a larger one may take. Less in flight is never too much.
pub const PROBE_SIZE: usize = 64 << 10;

/// The time to allow one operation of `size` bytes, on a path on which the probe took `probe`.
pub fn patience_after(probe: Duration, size: usize) -> Duration {
    probe.mul_f64(3.0 * size as f64 / PROBE_SIZE as f64)
}

/// What one run did.
pub(super) struct Measured {
    pub(super) concurrency: u32,
    pub(super) seconds: f64,
    pub(super) ops: u64,
    pub(super) warm_up_bytes: u64,
    pub(super) errors: u64,
    pub(super) first_error: Option<Error>,
    pub(super) latencies: Histogram<u64>,
    pub(super) usage: Usage,
    /// The operations for each second, in each slice.
    pub(super) slices: Vec<f64>,
    pub(super) timeline: Timeline,
    /// The operations of each client.
    pub(super) by_client: Vec<u64>,
    /// Those of each client, without the warm-up. A kernel does not tell.
    pub(super) journeys: Vec<Option<LoadHistory>>,
    pub(super) warm_up_journeys: Vec<LoadHistory>,
    /// Those that this host's kernel took as the client, if it had a choice.
    pub(super) kernel_rails: Option<Vec<RailCount>>,
}

/// Reports the time measured so far, the operations in it, and the interval that has just ended.
pub(super) type Tick<'a> = &'a mut (dyn FnMut(Duration, u64, Option<Interval>) + Send);
/// Reports the time since a phase began, its operations, and when the last of them ended.
pub(super) type Watch<'a> = &'a mut (dyn FnMut(Duration, u64, Instant) + Send);

#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub(super) work: Work,
    pub(super) concurrency: u32,
    /// `None` is one operation for each place in flight.
    pub(super) time: Option<Duration>,
    pub(super) verifies_all: bool,
}

/// What one phase did.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) time: Duration,
    pub(super) by_client: Vec<u64>,
    pub(super) errors: u64,
    pub(super) first_error: Option<Error>,
}

enum Clients<'a> {
    Local(Local<'a>),
    Remote(Remote<'a>),
}

struct Measuring<'a> {
    network: &'a Network<'a>,
    clients: Clients<'a>,
    result: Measured,
}

impl Measured {
    pub(super) fn new(spec: TestSpec, interval: Duration) -> Self {
        Self {
            concurrency: spec.concurrency,
            seconds: 0.0,
            ops: 0,
            warm_up_bytes: 0,
            errors: 0,
            first_error: None,
            latencies: sample::histogram(),
            usage: Usage::default(),
            slices: Vec::new(),
            timeline: Timeline::new(interval, spec.work.size),
            by_client: Vec::new(),
            journeys: Vec::new(),
            warm_up_journeys: Vec::new(),
            kernel_rails: None,
        }
    }
}

pub(super) async fn run(
    network: &Network<'_>,
    spec: TestSpec,
    tick: Tick<'_>,
) -> Result<Measured, Error> {
    let clients = match network.clients.is_empty() {
        true => Clients::Local(Local::new(network, spec.concurrency)),
        false => Clients::Remote(Remote::new(network)),
    };
    let result = Measured::new(spec, network.plan.interval_time());
    let mut this = Measuring { network, clients, result };
    network.set_patience(network.plan.timeout).await?;
    if !network.plan.warm_up_time().is_zero() {
        this.warm_up(spec.work).await?;
    }
    let sent = network.kernel_sent().await;
    let before = if this.goes_on() { Some(network.sample().await?) } else { None };
    this.result.warm_up_journeys = this.journeys(before.as_ref()).into_iter().flatten().collect();
    this.result.latencies.reset();
    if let Some(before) = before {
        this.measure(spec.work, &before, tick).await?;
        this.result.kernel_rails = network.kernel_rails(sent, this.result.ops).await;
    }
    Ok(this.result)
}

impl Measuring<'_> {
    fn goes_on(&self) -> bool {
        self.result.first_error.is_none() && !self.network.stopped.is_cancelled()
    }

    async fn warm_up(&mut self, work: Work) -> Result<(), Error> {
        let mut left = self.network.plan.warm_up_time();
        let in_flight = self.result.concurrency as usize * self.network.pairs();
        if work.size * in_flight > PROBE_SIZE {
            let started = Instant::now();
            self.fit_the_path(work).await?;
            left = left.saturating_sub(started.elapsed());
        }
        if !left.is_zero() {
            self.verify(work, self.result.concurrency, Some(left)).await?;
        }
        Ok(())
    }

    /// On a slow path the test's own queue would outlast the timeout. So the queue is made short
    /// enough, and the timeout long enough for one operation.
    async fn fit_the_path(&mut self, work: Work) -> Result<(), Error> {
        let (timeout, wanted) = (self.network.plan.timeout, self.result.concurrency);
        if work.size > PROBE_SIZE {
            let probe = self.verify(Work { size: PROBE_SIZE, ..work }, 1, None).await?;
            let patience = patience_after(probe, work.size);
            if patience > timeout && self.goes_on() {
                self.network.set_patience(patience).await?;
            }
        }
        let mut depth = 1;
        // Latency does not grow with the depth, so a long path is told from a slow one by trying.
        loop {
            let each = self.verify(work, depth, None).await?.div_f64(depth.into());
            let fits = (timeout / 2).div_duration_f64(each).min(wanted.into()) as u32;
            if fits >= wanted || !self.goes_on() {
                return Ok(());
            }
            if fits < 2 * depth {
                self.result.concurrency = fits.max(1);
                return Ok(());
            }
            depth *= 2;
        }
    }

    /// Runs a part of the warm-up, and gives the time that it took.
    async fn verify(
        &mut self,
        work: Work,
        concurrency: u32,
        time: Option<Duration>,
    ) -> Result<Duration, Error> {
        if !self.goes_on() {
            return Ok(Duration::ZERO);
        }
        let phase = Phase { work, concurrency, time, verifies_all: true };
        let outcome = self.apply(phase, &mut |_, _, _| {}).await?;
        self.result.warm_up_bytes += outcome.by_client.iter().sum::<u64>() * work.size as u64;
        Ok(outcome.time)
    }

    async fn measure(&mut self, work: Work, before: &Samples, tick: Tick<'_>) -> Result<(), Error> {
        let Network { plan, stopped, .. } = self.network;
        let mut meter = Meter::new(plan.duration);
        let mut timeline = Timeline::new(plan.interval_time(), work.size);
        let mut watch = |elapsed, ops, last_done| {
            // The clock starts at a completion, since the first must wait for the pipeline to fill.
            if ops > 0 && elapsed <= plan.duration {
                meter.reach(ops, last_done);
            }
            tick(elapsed, ops, timeline.reach(elapsed, ops));
        };
        let (concurrency, time) = (self.result.concurrency, Some(plan.duration));
        let outcome =
            self.apply(Phase { work, concurrency, time, verifies_all: false }, &mut watch).await?;

        // What was measured is worth reporting, even if a node has gone.
        let mut after = None;
        if self.result.first_error.is_none() {
            let patience = if stopped.is_cancelled() { FAREWELL } else { plan.timeout * 2 };
            match timeout(patience, self.network.sample()).await {
                Ok(Ok(samples)) => after = Some(samples),
                Ok(Err(error)) => self.result.first_error = Some(error),
                Err(_) => {}
            }
        }
        let journeys = self.journeys(after.as_ref());
        // A client's own clock leaves out the time that the console took to start and ask it.
        let busy = journeys.iter().map(|history| history.as_ref()?.busy_s);
        let busy = busy.collect::<Option<Vec<_>>>().into_iter().flatten().reduce(f64::max);
        let busy = busy.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let time = busy.map_or(outcome.time, |busy| busy.min(outcome.time));
        let result = &mut self.result;
        (result.seconds, result.ops) = (time.as_secs_f64(), outcome.by_client.iter().sum());
        timeline.finish(time, result.ops);
        result.usage = after.map(|after| Usage::between(before, &after)).unwrap_or_default();
        (result.slices, result.timeline) = (meter.reading.rates, timeline);
        (result.by_client, result.journeys) = (outcome.by_client, journeys);
        Ok(())
    }

    async fn apply(&mut self, phase: Phase, watch: Watch<'_>) -> Result<Outcome, Error> {
        let mut outcome = match &mut self.clients {
            Clients::Local(local) => local.apply(phase, watch).await?,
            Clients::Remote(remote) => remote.apply(phase, watch).await?,
        };
        self.result.errors += outcome.errors;
        self.result.first_error = self.result.first_error.take().or(outcome.first_error.take());
        Ok(outcome)
    }

    /// What each client has met since the last call, whose latencies it records.
    fn journeys(&mut self, samples: Option<&Samples>) -> Vec<Option<LoadHistory>> {
        let each = match &self.clients {
            Clients::Local(local) => vec![Some(local.take_journey())],
            Clients::Remote(_) => (samples.iter().flat_map(|samples| &samples.clients))
                .map(|sample| sample.clone().and_then(|it| Some((it.history?, it.latencies))))
                .collect(),
        };
        if each.iter().all(Option::is_some) {
            for &(nanos, count) in each.iter().flatten().flat_map(|(_, latencies)| latencies) {
                self.result.latencies.saturating_record_n(nanos, count);
            }
        }
        each.into_iter().map(|told| Some(told?.0)).collect()
    }
}
