//! Counts, errors and latencies for each type of request.

#[cfg(feature = "prometheus")]
mod prometheus;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::{ErrorKind, endpoint::Shared, wire::FAILURES};

/// Their bounds double from 1 µs to 67 s, and the last has none.
const BUCKETS: usize = 28;

/// What an endpoint has done since it started, from [`Endpoint::metrics`](crate::Endpoint::metrics).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// The calls that it has made, timed from their start to their end. They are ordered by name.
    pub calls: Vec<MethodMetrics>,
    /// The requests that it has served, timed from their arrival to their reply.
    pub requests: Vec<MethodMetrics>,
}

/// The calls or the requests of one type that have ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MethodMetrics {
    /// The type's [name](crate::Request::NAME).
    pub name: &'static str,
    /// How many there were, with those that failed.
    pub count: u64,
    /// How many failed in each way. A call that was dropped is [`ErrorKind::Cancelled`]. A reply that
    /// is itself a `Result::Err` is no failure.
    pub errors: Vec<(ErrorKind, u64)>,
    /// The sum of their times.
    pub total_time: Duration,
    /// How many took up to each time, and longer than the one before. The times double from 1 µs, and
    /// the last is [`Duration::MAX`].
    pub histogram: Vec<(Duration, u64)>,
}

impl MethodMetrics {
    /// The time of the histogram within which this fraction of them ended, such as 0.99.
    pub fn quantile(&self, fraction: f64) -> Option<Duration> {
        let (wanted, mut seen) = ((self.count as f64 * fraction).ceil().max(1.0) as u64, 0);
        self.histogram.iter().find_map(|&(bound, count)| {
            seen += count;
            (seen >= wanted).then_some(bound)
        })
    }
}

pub(crate) struct Counters {
    name: &'static str,
    buckets: [AtomicU64; BUCKETS],
    /// In nanoseconds, 100,000 calls that wait at once would overflow this in two days.
    micros: AtomicU64,
    errors: [AtomicU64; FAILURES.len()],
}

impl Counters {
    pub(crate) fn new(name: &'static str) -> Self {
        let (buckets, micros, errors) = Default::default();
        Self { name, buckets, micros, errors }
    }

    #[inline]
    pub(crate) fn count(&self, time: Duration, failure: Option<ErrorKind>) {
        let micros = time.as_secs() * 1_000_000 + u64::from(time.subsec_nanos() + 500) / 1000;
        let bucket = (u64::BITS - micros.saturating_sub(1).leading_zeros()) as usize;
        self.buckets[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
        if let Some(kind) = failure {
            self.errors[usize::from(crate::wire::failure_number(kind))].fetch_add(1, Relaxed);
        }
    }

    fn read(&self) -> MethodMetrics {
        let bounds = (0..BUCKETS - 1).map(|bucket| Duration::from_micros(1 << bucket));
        let counts = self.buckets.iter().map(|count| count.load(Relaxed));
        let histogram: Vec<_> = bounds.chain([Duration::MAX]).zip(counts).collect();
        let errors = FAILURES.into_iter().zip(self.errors.iter().map(|count| count.load(Relaxed)));
        MethodMetrics {
            name: self.name,
            count: histogram.iter().map(|(_, count)| count).sum(),
            errors: errors.filter(|&(_, count)| count > 0).collect(),
            total_time: Duration::from_micros(self.micros.load(Relaxed)),
            histogram,
        }
    }
}

impl Metrics {
    pub(crate) fn of(shared: &Shared) -> Self {
        let served = shared.methods.values().filter(|method| !method.is_built_in);
        let mut requests: Vec<_> = served.map(|method| method.counters.read()).collect();
        let mut calls: Vec<_> = shared.calls.values().map(Counters::read).collect();
        requests.sort_by_key(|method| method.name);
        calls.sort_by_key(|method| method.name);
        Self { calls, requests }
    }
}
