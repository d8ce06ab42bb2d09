//! Flows that run together: a warm-up that verifies the data, and then the measurement.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use lnet_core::{Error, PingReply, ProcessId};
use lnet_report::{PROBE_SIZE, patience_after};
use lnet_selftest::{
    TEST_TIMEOUT, Test,
    console::{Console, TestSpec, Work},
    flow::{Flow, Moved},
    sample::Sample,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Plan;

/// The batches that one round takes.
pub(crate) const BATCHES: u64 = 3;
/// In a crowd each client's queue is to turn over this often, unless that takes longer than this.
const TURNS: u32 = 6;
const LONGEST_CROWD: Duration = Duration::from_secs(15);

pub(crate) struct Round<'a> {
    pub(crate) console: &'a Console,
    pub(crate) plan: &'a Plan,
    pub(crate) concurrency: u32,
    /// The first of its batches.
    pub(crate) batch: u64,
    /// Each client with its server.
    pub(crate) flows: Vec<[&'a PingReply; 2]>,
}

/// What one flow did, and what its ends went through meanwhile.
#[derive(Clone, Copy, Default)]
pub(crate) struct Measurement {
    pub(crate) moved: Moved,
    pub(crate) concurrency: u32,
    pub(crate) verified_bytes: u64,
    /// These two are the client's and the server's. A kernel does not tell.
    pub(crate) resent_packets: [Option<u64>; 2],
    pub(crate) busiest_thread: [Option<f64>; 2],
    /// Whether both ends run under one kernel.
    pub(crate) is_on_one_host: bool,
}

/// A flow that has warmed up.
struct Ready {
    flow: Flow,
    each: Duration,
    verified_bytes: u64,
}

/// A node's clocks, and its count of packets that were sent again.
type Reading = (Sample, Option<u64>);

impl Round<'_> {
    pub(crate) async fn measure(&self) -> Vec<Result<Measurement, Error>> {
        let warm = self.warm_up().await;
        let slowest = warm.iter().flatten().map(|ready| ready.each).max().unwrap_or_default();
        let Plan { duration, timeout, .. } = *self.plan;
        let is_crowd = self.plan.is_many_to_one();
        // A queue that outlasts the timeout would pass for a flow that is stuck.
        let depth = |each| ((timeout / 2).div_duration_f64(each) as u32).clamp(1, self.concurrency);
        let time = match is_crowd {
            true => duration.max((slowest * depth(slowest) * TURNS).min(LONGEST_CROWD)),
            false => duration,
        };
        let (batch, work) = (self.batch + 2, self.plan.work());
        // Every flow is set up before any starts, so that they run together.
        let add = |console: Console, ready: Result<Ready, Error>| {
            let concurrency =
                ready.as_ref().map_or(1, |it| depth(if is_crowd { slowest } else { it.each }));
            async move {
                let ready = ready?;
                ready
                    .flow
                    .add(&console, TestSpec { batch, work, concurrency, loops: None })
                    .await?;
                Ok((ready, concurrency))
            }
        };
        let added: Vec<Result<_, Error>> = self.console.each(warm, add).await;
        let before = self.read(added.iter().map(Result::is_ok), time).await;
        let run = |console: Console, added: Result<(Ready, u32), Error>| async move {
            let (Ready { flow, verified_bytes, .. }, concurrency) = added?;
            let moved = flow.run(&console, batch, Some(time)).await?;
            Ok(Measurement { moved, concurrency, verified_bytes, ..Measurement::default() })
        };
        let mut results: Vec<Result<_, Error>> = self.console.each(added, run).await;
        let after = self.read(results.iter().map(Result::is_ok), time).await;
        for (ends, measurement) in self.flows.iter().zip(&mut results) {
            if let Ok(measurement) = measurement {
                let readings = ends.map(|end| before.get(&end.peer).zip(after.get(&end.peer)));
                measurement.complete(readings);
            }
        }
        results
    }

    async fn warm_up(&self) -> Vec<Result<Ready, Error>> {
        let (work, batch) = (self.plan.work(), self.batch);
        let mut servers = BTreeMap::new();
        for [_, server] in &self.flows {
            *servers.entry(server.peer).or_insert(0) += 1;
        }
        let spec = TestSpec { batch, work, concurrency: self.concurrency, loops: None };
        let expect = |console: Console, (server, clients)| async move {
            let added = console.add_server_test(server, spec, clients).await;
            (server, added.map(|()| Arc::new(Mutex::new(Instant::now()))))
        };
        let added: HashMap<_, _> = self.console.each(servers, expect).await.into_iter().collect();

        let patience = self.plan.timeout;
        let time = (self.plan.duration / 5).min(Duration::from_secs(1));
        let warm = |console: Console, [client, server]: &[&PingReply; 2]| {
            let (client, server) = (client.peer, server.peer);
            let moved = added[&server].clone();
            async move {
                let mut flow = Flow { client, server, patience, moved: moved? };
                let spec = TestSpec { work: work.verified(), concurrency: 1, ..spec };
                let mut verified_bytes = 0;
                // On a very slow path a single operation can take longer than the timeout.
                if work.size > PROBE_SIZE {
                    let probe = Work { size: PROBE_SIZE, ..spec.work };
                    flow.add(&console, TestSpec { work: probe, loops: Some(1), ..spec }).await?;
                    let time = flow.run(&console, batch, None).await?.time;
                    flow.patience = patience.max(patience_after(time, work.size));
                    verified_bytes = PROBE_SIZE as u64;
                }
                flow.add(&console, TestSpec { batch: batch + 1, ..spec }).await?;
                let moved = flow.run(&console, batch + 1, Some(time)).await?;
                verified_bytes += moved.ops * work.size as u64;
                Ok(Ready { flow, each: moved.each(), verified_bytes })
            }
        };
        self.console.each(&self.flows, warm).await
    }

    /// Asks the ends of the flows that are sound, other than kernels. One that is silent is left out.
    /// That also tells them the `run_time` after which they are to stop by themselves.
    async fn read(
        &self,
        sound: impl Iterator<Item = bool>,
        run_time: Duration,
    ) -> HashMap<ProcessId, Reading> {
        let mut console = self.console.clone();
        console.run_time = Some(run_time);
        let ends =
            self.flows.iter().zip(sound).filter(|&(_, sound)| sound).flat_map(|(ends, _)| ends);
        let mut ours: Vec<_> = ends.filter(|end| !end.kernel).map(|end| end.peer).collect();
        ours.sort_unstable();
        ours.dedup();
        let has_data = self.plan.test != Test::Ping;
        let read = |console: Console, peer| async move {
            let sample = console.sample(peer, TEST_TIMEOUT).await.ok()?;
            let mut counters = None;
            if has_data {
                counters = console.counters(peer).await.ok();
            }
            let resent =
                counters.iter().flatten().filter(|counter| counter.counts_resent_packets());
            Some((peer, (sample, resent.map(|counter| counter.value).reduce(u64::saturating_add))))
        };
        console.each(ours, read).await.into_iter().flatten().collect()
    }
}

impl Measurement {
    fn complete(&mut self, readings: [Option<(&Reading, &Reading)>; 2]) {
        // A client's own clock leaves out the time that the console took to start and ask it.
        let busy = readings[0].and_then(|(_, (sample, _))| sample.history.as_ref()?.busy_s);
        let busy = busy.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let busy = busy.filter(|busy| !busy.is_zero());
        self.moved.time = busy.map_or(self.moved.time, |busy| busy.min(self.moved.time));
        let [client, server] = readings.map(|pair| pair?.1.0.host.as_ref());
        self.is_on_one_host = client.is_some() && client == server;
        self.resent_packets = readings.map(|pair| {
            let ((_, before), (_, after)) = pair?;
            (*after)?.checked_sub((*before)?)
        });
        self.busiest_thread = readings.map(|pair| {
            let ((before, _), (after, _)) = pair?;
            let wall_s = after.clocks?.since(before.clocks?).wall_s;
            after.utilisation.since(&before.utilisation, wall_s.min(self.moved.time.as_secs_f64()))
                [0]
        });
    }
}
