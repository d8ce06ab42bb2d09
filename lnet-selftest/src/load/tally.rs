//! What a client's operations have come to.

use std::time::Duration;

use foldhash::HashMap;
use hdrhistogram::Histogram;
use lnet_core::{Error, ErrorKind, Nid, Rail};
use tokio::time::Instant;

use crate::{
    Test,
    sample::{self, Journey, RailCount},
};

/// What tells one rail from another: the local NID, the peer's, and the gateway.
pub(super) type RailKey = (Nid, Nid, Option<Nid>);

pub(super) fn key(rail: &Rail) -> RailKey {
    (rail.local(), rail.peer().nid, rail.gateway())
}

/// What has been done. Several loads may add to one.
pub(crate) struct Tally {
    pub(crate) done: u64,
    pub(crate) bulk_errors: u64,
    pub(crate) ping_errors: u64,
    pub(crate) expired: u64,
    pub(crate) first_error: Option<Error>,
    pub(crate) last_done: Option<Instant>,
    pub(crate) latencies: Histogram<u64>,
    retries: u64,
    rails: HashMap<RailKey, u64>,
    /// The latest successes, all on one rail, which `rails` does not hold yet.
    streak: Option<(RailKey, u64)>,
    longest_stall: Duration,
    /// The last success, or else the start of the load.
    progressed: Instant,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            done: 0,
            bulk_errors: 0,
            ping_errors: 0,
            expired: 0,
            first_error: None,
            last_done: None,
            latencies: sample::histogram(),
            retries: 0,
            rails: HashMap::default(),
            streak: None,
            longest_stall: Duration::ZERO,
            progressed: Instant::now(),
        }
    }
}

impl Tally {
    /// Gives the rails, retries and stalls since the last call.
    pub(crate) fn take_journey(&mut self) -> Journey {
        let count = |((local, peer, gateway), ops): (RailKey, u64)| RailCount {
            local: local.to_string(),
            peer: peer.to_string(),
            gateway: gateway.map(|gateway| gateway.to_string()),
            ops,
        };
        self.end_streak();
        let mut rails: Vec<_> = self.rails.drain().collect();
        rails.sort_unstable();
        Journey {
            retries: std::mem::take(&mut self.retries),
            longest_stall_s: std::mem::take(&mut self.longest_stall).as_secs_f64(),
            rails: Some(rails.into_iter().map(count).collect()),
        }
    }

    /// Notes that operations are still awaited.
    pub(crate) fn waited_until(&mut self, now: Instant) {
        self.longest_stall = self.longest_stall.max(now - self.progressed);
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.progressed = now;
    }

    pub(super) fn succeed(&mut self, rail: RailKey, latency: Duration, now: Instant, again: bool) {
        self.waited_until(now);
        self.progressed = self.progressed.max(now);
        self.last_done = Some(self.progressed);
        self.done += 1;
        self.retries += u64::from(again);
        match &mut self.streak {
            Some((latest, count)) if *latest == rail => *count += 1,
            _ => {
                self.end_streak();
                self.streak = Some((rail, 1));
            }
        }
        self.latencies.saturating_record(latency.as_nanos() as u64);
    }

    pub(super) fn fail(&mut self, test: Test, error: Error, now: Instant) {
        self.waited_until(now);
        *if test == Test::Ping { &mut self.ping_errors } else { &mut self.bulk_errors } += 1;
        self.expired += u64::from(error.kind() == ErrorKind::TimedOut);
        self.first_error.get_or_insert(error);
    }

    fn end_streak(&mut self) {
        if let Some((rail, count)) = self.streak.take() {
            *self.rails.entry(rail).or_default() += count;
        }
    }
}
