//! This node as a run's client.

use std::{sync::Arc, time::Duration};

use lnet_core::Error;
use lnet_selftest::{
    BYTE_LENGTHS,
    console::{KEEPALIVE, Work},
    load::{Load, LoadSpec, Tally},
    meter::SLICES,
    sample::LoadHistory,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    measure::{Outcome, Phase, Watch},
    network::{FAREWELL, Network},
    timeline::Timeline,
};

const TICK: Duration = Duration::from_millis(250);

pub(super) struct Local<'a> {
    network: &'a Network<'a>,
    concurrency: u32,
    tally: Arc<Mutex<Tally>>,
    /// One for each direction. They are kept between phases, so the warm-up registers their buffers.
    loads: Vec<Load>,
    made_for: Option<Work>,
}

impl<'a> Local<'a> {
    pub(super) fn new(network: &'a Network<'a>, concurrency: u32) -> Self {
        Self { network, concurrency, tally: Arc::default(), loads: Vec::new(), made_for: None }
    }

    /// Runs a phase, and waits for its last operation.
    pub(super) async fn apply(&mut self, phase: Phase, watch: Watch<'_>) -> Result<Outcome, Error> {
        self.prepare(phase.work)?;
        let Self { network, tally, loads, .. } = &*self;
        let started = Instant::now();
        for load in loads {
            load.start_part(
                phase.concurrency as usize,
                phase.time.map_or(Some(1), |_| None),
                phase.verifies_all,
            );
        }
        let pace = async {
            let Some(time) = phase.time else { return std::future::pending().await };
            let step = (time / (4 * SLICES)).clamp(Duration::from_millis(1), TICK);
            loop {
                let elapsed = started.elapsed();
                let cut = Timeline::end_after(network.plan.interval_time(), elapsed);
                let end = if elapsed < time { time } else { cut };
                sleep_until(started + (elapsed + step).min(cut).min(end)).await;
                if started.elapsed() >= time {
                    loads.iter().for_each(Load::stop);
                }
                let Tally { done, last_done, .. } = *tally.lock();
                watch(started.elapsed(), done, last_done.unwrap_or(started));
            }
        };
        let keep_session = async {
            loop {
                sleep(KEEPALIVE).await;
                // A server that has gone fails the load too, which reports it.
                let _ = network.remind().await;
            }
        };
        let interrupt = async {
            network.stopped.cancelled().await;
            loads.iter().for_each(Load::stop);
            sleep(FAREWELL).await;
            loads.iter().for_each(Load::abort);
        };
        let idle = async {
            for load in loads {
                load.idle().await;
            }
        };
        tokio::select! {
            biased;
            () = idle => {}
            () = pace => {}
            () = keep_session => {}
            () = interrupt => {}
        }
        let tally = &mut *tally.lock();
        Ok(Outcome {
            time: started.elapsed(),
            by_client: vec![std::mem::take(&mut tally.done)],
            errors: std::mem::take(&mut tally.bulk_errors) + std::mem::take(&mut tally.ping_errors),
            first_error: tally.first_error.take(),
        })
    }

    pub(super) fn take_journey(&self) -> (LoadHistory, Vec<(u64, u64)>) {
        let Network { console, plan, .. } = self.network;
        let (mut history, latencies) = self.tally.lock().take_journey();
        history.find_missed_rails(&console.node, &self.network.server_ids(), plan.rails());
        (history, latencies)
    }

    fn prepare(&mut self, work: Work) -> Result<(), Error> {
        if self.made_for.replace(work) == Some(work) {
            return Ok(());
        }
        let Network { console, plan, .. } = self.network;
        let spec = |work| LoadSpec {
            work,
            features: BYTE_LENGTHS,
            servers: self.network.server_ids(),
            rails: plan.rails(),
            concurrency: self.concurrency as usize,
            loops: None,
            stop_on_error: true,
            timeout: self.network.patience(),
        };
        let specs: Vec<_> = plan.directions(work).into_iter().map(spec).collect();
        LoadSpec::check_memory(&specs)?;
        let load = |spec| Load::new(&console.node, spec, self.tally.clone());
        self.loads = specs.into_iter().map(load).collect();
        Ok(())
    }
}
