//! A run with this node as the client.
//!
//! Nothing is in flight when the clocks are read, so bytes, time and CPU cover the same work.

use std::{sync::Arc, time::Duration};

use lnet_core::Error;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    cost::Usage,
    network::{FAREWELL, Measured, Network, Tick},
};
use crate::{
    console::{KEEPALIVE, TestSpec},
    load::{Load, LoadSpec, Tally},
    meter::{Meter, SLICES},
    wire::BYTE_LENGTHS,
};

const TICK: Duration = Duration::from_millis(250);

pub(super) async fn measure(
    network: &Network<'_>,
    spec: TestSpec,
    tick: Tick<'_>,
) -> Result<Measured, Error> {
    let (plan, tally) = (network.plan, Arc::<Mutex<Tally>>::default());
    let spec = LoadSpec {
        work: spec.work,
        features: BYTE_LENGTHS,
        servers: network.server_ids(),
        rails: plan.rails(),
        concurrency: spec.concurrency as usize,
        loops: None,
        stop_on_error: true,
        timeout: plan.timeout,
    };
    LoadSpec::check_memory([&spec])?;
    let load = Load::new(&network.console.node, spec, tally.clone());
    if !plan.warm_up_time().is_zero() {
        apply(network, &load, plan.warm_up_time(), &mut |_| {}).await;
    }
    let mut result = std::mem::take(&mut *tally.lock());
    let warm_up_ops = std::mem::take(&mut result.done);
    result.latencies.reset();
    let warm_up = result.take_journey().without_operations();

    let (mut seconds, mut usage) = (0.0, Usage::default());
    let mut meter = Meter::new(plan.duration);
    if result.first_error.is_none() && !network.stopped.is_cancelled() {
        let before = network.sample().await?;
        let started = Instant::now();
        apply(network, &load, plan.duration, &mut |elapsed| {
            let Tally { done, last_done, .. } = *tally.lock();
            // The clock starts at a completion, since the first must wait for the pipeline to fill.
            last_done.into_iter().for_each(|at| meter.reach(done, at));
            tick(elapsed, done);
        })
        .await;
        result = std::mem::take(&mut *tally.lock());
        seconds = (result.last_done.unwrap_or_else(Instant::now) - started).as_secs_f64();
        // What was measured is worth reporting, even if a server has gone.
        if result.first_error.is_none() {
            let patience = if network.stopped.is_cancelled() { FAREWELL } else { plan.timeout * 2 };
            match timeout(patience, network.sample()).await {
                Ok(Ok(after)) => usage = Usage::between(&before, &after),
                Ok(Err(error)) => result.first_error = Some(error),
                Err(_) => {}
            }
        }
    }
    Ok(Measured {
        seconds,
        journey: Some(warm_up.and(result.take_journey())),
        ops: result.done,
        warm_up_ops,
        errors: result.bulk_errors + result.ping_errors,
        first_error: result.first_error,
        latencies: result.latencies,
        usage,
        slices: meter.reading.rates,
    })
}

/// Runs the load for `duration`, and waits for its last operation.
async fn apply(
    network: &Network<'_>,
    load: &Load,
    duration: Duration,
    tick: &mut (dyn FnMut(Duration) + Send),
) {
    let started = Instant::now();
    let step = (duration / (4 * SLICES)).clamp(Duration::from_millis(1), TICK);
    load.start();
    let pace = async {
        while started.elapsed() < duration {
            sleep_until((Instant::now() + step).min(started + duration)).await;
            tick(started.elapsed());
        }
        load.stop();
        std::future::pending().await
    };
    let keep_session = async {
        loop {
            tokio::time::sleep(KEEPALIVE).await;
            // A server that has gone fails the load too, which reports it.
            let _ = network.remind().await;
        }
    };
    let interrupt = async {
        network.stopped.cancelled().await;
        load.stop();
        tokio::time::sleep(FAREWELL).await;
        load.abort();
    };
    tokio::select! {
        () = load.idle() => {}
        () = pace => {}
        () = keep_session => {}
        () = interrupt => {}
    }
}
