//! The rate of a run in each of its slices, which shows how steady it was.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// The number of equal parts into which a run is cut.
pub const SLICES: u32 = 10;

/// Measures a rate, and how it varies during a run.
pub struct Meter {
    slice: Duration,
    /// When the clock started, and the time and the total at the last cut.
    marks: Option<(Instant, Instant, u64)>,
    /// What it has measured so far.
    pub reading: Reading,
}

/// What a [`Meter`] has measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// For how long it has run.
    pub seconds: f64,
    /// All that it has counted.
    pub total: u64,
    /// For each second.
    pub rates: Vec<f64>,
}

impl Meter {
    /// One slice is to spare, since the clock may start late.
    pub fn new(duration: Duration) -> Self {
        Self { slice: duration / (SLICES + 1), marks: None, reading: Reading::default() }
    }

    /// Notes that `total` had been reached `at` that moment. The first call starts the clock.
    ///
    /// A slice ends at a completion, so that a few large operations do not look like noise.
    pub fn reach(&mut self, total: u64, at: Instant) {
        let (start, cut, earlier) = self.marks.get_or_insert((at, at, total));
        let Reading { seconds, total: reached, rates } = &mut self.reading;
        (*seconds, *reached) = ((at - *start).as_secs_f64(), total);
        let due = at - *start >= self.slice * (rates.len() as u32 + 1);
        let long_enough = at > *cut && at - *cut >= self.slice / 2;
        if due && long_enough && total > *earlier && rates.len() < SLICES as usize {
            rates.push((total - *earlier) as f64 / (at - *cut).as_secs_f64());
            (*cut, *earlier) = (at, total);
        }
    }

    /// Counts `more`, now.
    pub fn add(&mut self, more: u64) {
        self.reach(self.reading.total.saturating_add(more), Instant::now());
    }
}

/// The time over which to count loads that ran together, each of which was busy for its own time.
///
/// When they share a link, those that end early leave it to the others, so rates over their own times
/// would add up to more than the link. A straggler is slow by itself, and does not count.
pub fn common_window(busy_s: impl IntoIterator<Item = f64>) -> f64 {
    let mut times: Vec<_> = busy_s.into_iter().collect();
    times.sort_by(f64::total_cmp);
    let median = times.get(times.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    times.into_iter().rfind(|&time| time <= 1.5 * median).unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(completions_ms: impl Iterator<Item = u64>) -> Vec<f64> {
        let (mut meter, start) = (Meter::new(Duration::from_millis(1100)), Instant::now());
        for (total, ms) in completions_ms.enumerate() {
            meter.reach(total as u64, start + Duration::from_millis(ms));
        }
        meter.reading.rates.iter().map(|rate| rate.round()).collect()
    }

    #[test]
    fn a_steady_run_of_few_operations_has_equal_slices() {
        assert_eq!(rates((0..=1000).step_by(40)), [25.0; 10]);
    }

    #[test]
    fn a_stall_shows_in_one_slice() {
        let rates = rates((0..=300).chain(600..=1000));
        assert_eq!(rates[..5], [1000.0, 1000.0, 1000.0, 3.0, 1000.0]);
    }
}
