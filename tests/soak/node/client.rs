//! Paced load: a lane for each peer and kind of operation, with one operation in flight.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use lnet::{Buffer, Config, MAX_PAYLOAD, MatchBits, ProcessId};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    operations::{Caller, Failure, Kind, Outcome},
    seconds, server, vitals,
};

/// How long after its timeout an operation counts as hanging.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Load {
    /// A server for calls, PUTs and GETs
    #[arg(long, required = true)]
    peer: Vec<ProcessId>,
    /// A server for selftests
    #[arg(long)]
    selftest: Vec<ProcessId>,
    /// A server for calls from nodes that come and go
    #[arg(long)]
    visit: Vec<ProcessId>,
    #[arg(long, value_parser = seconds)]
    timeout: Duration,
    /// The mean time between a lane's operations
    #[arg(long, value_parser = seconds)]
    rest: Duration,
    #[arg(long)]
    seed: u64,
    /// Start an operation that outlasts the timeout, to show that the soak notices
    #[arg(long)]
    plant: bool,
}

#[derive(Clone, serde::Serialize)]
struct Lane {
    kind: Kind,
    peer: String,
    succeeded: u64,
    failed: u64,
    bytes: u64,
    slowest_s: f64,
    /// When the last operation began, if it succeeded, or else 0.
    works_since: f64,
    error: Option<String>,
}

pub(crate) async fn run(config: Config, load: Load) -> Result<()> {
    let first = Caller::start(config, load.peer[0], load.timeout).await?;
    let node = first.endpoint.node();
    let mut told_to_stop = signal(SignalKind::user_defined1())?;
    let (tasks, stop) = (TaskTracker::new(), CancellationToken::new());
    let mut random = fastrand::Rng::with_seed(load.seed);

    // Each kind, its servers, and its rests. A selftest runs flat out, and a node is costly to start.
    let work = [
        (Kind::Put, &load.peer, 1),
        (Kind::Get, &load.peer, 1),
        (Kind::Rpc, &load.peer, 1),
        (Kind::Rpc, &load.peer, 1),
        (Kind::Selftest, &load.selftest, 40),
        (Kind::Visit, &load.visit, 10),
    ];
    let work = work
        .into_iter()
        .flat_map(|(kind, peers, rests)| peers.iter().map(move |&peer| (kind, peer, rests)));
    let mut lanes = Vec::new();
    for (kind, peer, rests) in work {
        let (caller, rest) = (Caller { peer, ..first.clone() }, rests * load.rest);
        let lane = Arc::new(Mutex::new(Lane::new(kind, peer)));
        tasks.spawn(drive(caller, lane.clone(), rest, random.fork(), stop.clone()));
        lanes.push(lane);
    }
    if load.plant {
        let (node, peer, limit) = (node.clone(), load.peer[0], load.timeout);
        // Nothing answers this GET, but a fault can end it.
        let endless = async move {
            loop {
                let get = node.get(peer, server::SOURCE, MatchBits(0), Buffer::zeroed(8));
                let _ = get.timeout(1000 * limit).await;
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::spawn(watched(endless, limit, Kind::Get, peer));
    }
    tokio::spawn(async move { told_to_stop.recv().await.map(|()| stop.cancel()) });

    eprintln!("ready");
    vitals::report(node, || {
        let lanes: Vec<_> = lanes.iter().map(|lane| lane.lock().unwrap().clone()).collect();
        json!({ "lanes": lanes, "running": tasks.len() })
    })
    .await
}

async fn drive(
    caller: Caller,
    lane: Arc<Mutex<Lane>>,
    rest: Duration,
    mut random: fastrand::Rng,
    stop: CancellationToken,
) {
    let kind = lane.lock().unwrap().kind;
    // Small selftests would run at the CPU's speed, and large ones run at the link's.
    let smallest = if kind == Kind::Selftest { 16 } else { 0 };
    while stop.run_until_cancelled(sleep(rest.mul_f64(2.0 * random.f64()))).await.is_some() {
        let most = 1 << random.u32(smallest..=MAX_PAYLOAD.ilog2());
        let size = if random.bool() { most } else { random.usize(most / 2 + 1..=most) };
        let began = vitals::now();
        let operation = caller.operate(kind, size, random.u64(..));
        let (outcome, took) = watched(operation, caller.limit(kind), kind, caller.peer).await;
        lane.lock().unwrap().count(outcome, began, took);
    }
}

/// Also gives the time taken. That is counted in ticks, so that it leaves out a pause of this process
/// or of the whole machine.
async fn watched<F: Future>(
    work: F,
    limit: Duration,
    kind: Kind,
    peer: ProcessId,
) -> (F::Output, Duration) {
    let (mut work, mut took) = (std::pin::pin!(work), Duration::ZERO);
    loop {
        if let Ok(output) = timeout(TICK, &mut work).await {
            return (output, took);
        }
        if (took..took + TICK).contains(&(limit + GRACE)) {
            let what = format!("to {peer}, {GRACE:?} after its limit of {limit:?}");
            vitals::say([json!({ "hung": kind, "what": what })]);
        }
        took += TICK;
    }
}

impl Lane {
    fn new(kind: Kind, peer: ProcessId) -> Self {
        let (peer, error) = (peer.to_string(), None);
        Self {
            kind,
            peer,
            succeeded: 0,
            failed: 0,
            bytes: 0,
            slowest_s: 0.,
            works_since: 0.,
            error,
        }
    }

    fn count(&mut self, outcome: Outcome, began: f64, took: Duration) {
        self.slowest_s = self.slowest_s.max(took.as_secs_f64());
        (self.works_since, self.error) = match outcome {
            Ok(bytes) => {
                self.succeeded += 1;
                self.bytes += bytes;
                (began, None)
            }
            Err(Failure::Error(error)) => {
                self.failed += 1;
                (0., Some(error))
            }
            Err(Failure::WrongData(what)) => {
                let what = format!("with {}: {what}", self.peer);
                vitals::say([json!({ "wrong": self.kind, "what": what })]);
                (0., Some("wrong data".into()))
            }
        };
    }
}
