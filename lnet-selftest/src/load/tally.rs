//! What a client's operations have come to.

use std::time::Duration;

use foldhash::HashMap;
use hdrhistogram::Histogram;
use lnet_core::{Error, ErrorKind, Nid, Pid, Rail};
use tokio::time::Instant;

use super::gaps::{self, Gaps};
use crate::{
    Test,
    sample::{self, LoadHistory, RailCount},
};

/// What tells one rail from another: the local NID, the peer's, and the gateway.
pub(super) type RailKey = (Nid, Nid, Option<Nid>);

/// The operations of one kind, to one process, on one rail.
pub(super) type Stream = (RailKey, Pid, Test);

pub(super) fn key(rail: &Rail) -> RailKey {
    (rail.local(), rail.peer().nid, rail.gateway())
}

/// What has been done. Several loads may add to one.
pub struct Tally {
    /// The operations that succeeded.
    pub done: u64,
    /// The reads and writes that failed.
    pub bulk_errors: u64,
    /// The pings that failed.
    pub ping_errors: u64,
    pub(crate) expired: u64,
    /// Why the first of the failures happened.
    pub first_error: Option<Error>,
    /// When the last operation succeeded.
    pub last_done: Option<Instant>,
    latencies: Histogram<u64>,
    retries: u64,
    /// Each one's successes, and the time of the last.
    streams: HashMap<Stream, (u64, Duration)>,
    /// The latest successes, all of one stream, which `streams` does not hold yet.
    streak: Option<(Stream, u64)>,
    gaps: Gaps,
    began: Instant,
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
            streams: HashMap::default(),
            gaps: Gaps::default(),
            began: Instant::now(),
            streak: None,
            longest_stall: Duration::ZERO,
            progressed: Instant::now(),
        }
    }
}

impl Tally {
    /// Gives the rails, retries, stalls and latencies since the last call.
    pub fn take_journey(&mut self) -> (LoadHistory, Vec<(u64, u64)>) {
        let count =
            |(((local, peer, gateway), pid, test), (ops, last)): (Stream, (_, Duration))| {
                RailCount {
                    local: local.to_string(),
                    peer: peer.to_string(),
                    gateway: gateway.map(|gateway| gateway.to_string()),
                    pid: pid.get(),
                    reads: test == Test::Read,
                    ops,
                    busy_s: last.as_secs_f64(),
                }
            };
        self.end_streak();
        let mut streams: Vec<_> = self.streams.drain().collect();
        streams.sort_unstable_by_key(|&((rail, pid, test), _)| (rail, pid, test == Test::Read));
        let usual_latency = Duration::from_nanos(self.latencies.value_at_quantile(0.5));
        let history = LoadHistory {
            retries: std::mem::take(&mut self.retries),
            longest_stall_s: std::mem::take(&mut self.longest_stall).as_secs_f64(),
            stalls: std::mem::take(&mut self.gaps).stalls(usual_latency),
            busy_s: self.last_done.take().map(|last| (last - self.began).as_secs_f64()),
            rails: Some(streams.into_iter().map(count).collect()),
            missed_rails: Vec::new(),
        };
        let buckets = self.latencies.iter_recorded();
        let latencies =
            buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect();
        self.latencies.reset();
        (history, latencies)
    }

    /// Notes that operations are still awaited.
    pub(crate) fn waited_until(&mut self, now: Instant) {
        self.longest_stall = self.longest_stall.max(now - self.progressed);
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.end_streak();
        (self.began, self.progressed) = (now, now);
    }

    pub(super) fn succeed(&mut self, stream: Stream, latency: Duration, now: Instant, again: bool) {
        match &mut self.streak {
            Some((latest, count)) if *latest == stream => *count += 1,
            _ => {
                self.end_streak();
                self.streak = Some((stream, 1));
            }
        }
        let gap = now - self.progressed;
        self.longest_stall = self.longest_stall.max(gap);
        if gap >= gaps::LONG {
            self.gaps.record(self.progressed - self.began, gap);
        }
        self.progressed = self.progressed.max(now);
        self.last_done = Some(self.progressed);
        self.done += 1;
        self.retries += u64::from(again);
        self.latencies.saturating_record(latency.as_nanos() as u64);
    }

    pub(super) fn fail(&mut self, test: Test, error: Error, now: Instant) {
        self.waited_until(now);
        *if test == Test::Ping { &mut self.ping_errors } else { &mut self.bulk_errors } += 1;
        self.expired += u64::from(error.kind() == ErrorKind::TimedOut);
        self.first_error.get_or_insert(error);
    }

    fn end_streak(&mut self) {
        if let Some((stream, count)) = self.streak.take() {
            let (ops, last) = self.streams.entry(stream).or_default();
            (*ops, *last) = (*ops + count, self.progressed - self.began);
        }
    }
}
