//! A run with other nodes as the clients.
//!
//! They run on while they are sampled, so it measures a window of their steady state, by their own
//! counters and clocks.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind};
use tokio::time::{Instant, sleep};

use super::{
    cost::Usage,
    network::{Measured, Network, Tick},
};
use crate::{
    console::{Console, KEEPALIVE, TestSpec},
    sample,
    wire::{BatchAction, Counters},
};

const TICK: Duration = Duration::from_secs(1);

pub(super) async fn measure(
    network: &Network<'_>,
    spec: TestSpec,
    tick: Tick<'_>,
) -> Result<Measured, Error> {
    let (plan, clients) = (network.plan, || network.client_ids());
    let servers: Arc<[_]> = network.server_ids().into();
    let stat = || network.console.all(clients(), async |console, peer| console.stat(peer).await);
    let batch = |action| {
        network.console.all(clients(), move |console: Console, peer| async move {
            console.batch(peer, spec.batch, action).await
        })
    };
    let pause = |time| network.stopped.run_until_cancelled(sleep(time));

    let add = |console: Console, peer| {
        let servers = servers.clone();
        async move { console.add_client_test(peer, spec, &servers).await }
    };
    network.console.all(clients(), add).await?;
    let initial = stat().await?;
    batch(BatchAction::Run).await?;
    wait(network, plan.warm_up_time(), async |_| Ok(true)).await?;

    let (before, first) = tokio::try_join!(network.sample(), stat())?;
    wait(network, plan.duration, async |elapsed| {
        let now = stat().await?;
        tick(elapsed, change(&first, &now, |counters| counters.rpcs_sent));
        Ok(change(&initial, &now, errors) == 0)
    })
    .await?;
    let (after, last) = tokio::try_join!(network.sample(), stat())?;

    // Ending the session aborts whatever an interruption leaves running.
    batch(BatchAction::Stop { abort: false }).await?;
    let give_up = Instant::now() + plan.timeout;
    while batch(BatchAction::Query { test: 0 }).await?.iter().any(|&active| active > 0) {
        if Instant::now() >= give_up {
            let cause = format!("operations on {} took more than {:?}", network.net, plan.timeout);
            return Err(Error::new(ErrorKind::TimedOut, cause)
                .with_fix("check that the clients can reach the servers, or raise --timeout"));
        }
        if pause(Duration::from_millis(20)).await.is_none() {
            break;
        }
    }
    let settled = stat().await?;

    let mut latencies = sample::histogram();
    if after.clients.iter().all(Option::is_some) {
        for &(nanos, count) in after.clients.iter().flatten().flat_map(|sample| &sample.latencies) {
            latencies.saturating_record_n(nanos, count.min(u64::from(u32::MAX)));
        }
    }
    let failed = clients().into_iter().zip(initial.iter().zip(&settled));
    let first_error = failed.into_iter().find(|(_, (then, now))| errors(then) != errors(now)).map(
        |(client, _)| {
            Error::new(
                ErrorKind::Rejected,
                format!("{client} counted errors in a {} test", spec.work.test),
            )
            .with_fix("check that it can reach the servers, and read its log")
        },
    );
    let sent = |then, now| change(then, now, |counters| counters.rpcs_sent);
    let milliseconds = change(&first, &last, |counters| counters.session_ms);
    Ok(Measured {
        seconds: milliseconds as f64 / 1000.0 / first.len() as f64,
        ops: sent(&first, &last).saturating_sub(change(&first, &last, errors)),
        warm_up_ops: sent(&initial, &first),
        errors: change(&initial, &settled, errors),
        first_error,
        latencies,
        usage: Usage::between(&before, &after),
    })
}

/// Waits for `duration`, and keeps the session alive. `on_tick` can end the wait early.
async fn wait(
    network: &Network<'_>,
    duration: Duration,
    mut on_tick: impl AsyncFnMut(Duration) -> Result<bool, Error>,
) -> Result<(), Error> {
    let (started, mut spoke) = (Instant::now(), Instant::now());
    loop {
        let left = duration.saturating_sub(started.elapsed());
        let slept = network.stopped.run_until_cancelled(sleep(left.min(TICK))).await;
        if slept.is_none() || left <= TICK || !on_tick(started.elapsed()).await? {
            return Ok(());
        }
        if spoke.elapsed() >= KEEPALIVE {
            spoke = Instant::now();
            network.remind().await?;
        }
    }
}

fn errors(counters: &Counters) -> u32 {
    counters.bulk_errors.wrapping_add(counters.ping_errors)
}

/// How much a counter has grown, over all clients.
fn change(then: &[Counters], now: &[Counters], counter: impl Fn(&Counters) -> u32) -> u64 {
    then.iter()
        .zip(now)
        .map(|(then, now)| u64::from(counter(now).wrapping_sub(counter(then))))
        .sum()
}
