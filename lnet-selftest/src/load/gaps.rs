//! The long gaps between a client's completions, and which of them are stalls.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::Stall;

/// Shorter gaps are not worth recording.
pub(super) const LONG: Duration = Duration::from_millis(10);
const SHORTEST_STALL: Duration = Duration::from_millis(250);
/// Beyond this many, the shortest are forgotten.
const MOST: usize = 256;

pub(super) struct Gaps {
    /// In milliseconds.
    lengths: Histogram<u64>,
    /// Each with its start.
    longest: Vec<(Duration, Duration)>,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { lengths: Histogram::new(1).expect("the precision is valid"), longest: Vec::new() }
    }
}

impl Gaps {
    #[cold]
    pub(super) fn record(&mut self, start: Duration, length: Duration) {
        let _ = self.lengths.record(length.as_millis() as u64);
        if length >= SHORTEST_STALL {
            self.longest.push((start, length));
        }
        if self.longest.len() > 2 * MOST {
            self.keep_longest();
        }
    }

    /// On a slow link every gap is long. A stall is one that is far longer than an operation takes,
    /// or than the other gaps. The first also holds the time that the pipeline takes to fill.
    pub(super) fn stalls(mut self, usual_latency: Duration) -> Vec<Stall> {
        self.keep_longest();
        let usual_gap = Duration::from_millis(self.lengths.value_at_quantile(0.5));
        let has_usual_gap = self.lengths.len() >= 5;
        self.longest.retain(|&(start, length)| {
            length >= 3 * usual_latency
                || (has_usual_gap && !start.is_zero() && length >= 4 * usual_gap)
        });
        self.longest.sort_unstable();
        let stall = |&(start, length): &(Duration, Duration)| Stall {
            start_s: start.as_secs_f64(),
            seconds: length.as_secs_f64(),
        };
        self.longest.iter().map(stall).collect()
    }

    fn keep_longest(&mut self) {
        self.longest.sort_unstable_by_key(|&(_, length)| std::cmp::Reverse(length));
        self.longest.truncate(MOST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stalls(gaps_ms: &[u64], latency_ms: u64) -> Vec<(f64, f64)> {
        let (mut gaps, mut start) = (Gaps::default(), Duration::ZERO);
        for gap in gaps_ms.iter().copied().map(Duration::from_millis) {
            gaps.record(start, gap);
            start += gap;
        }
        let found = gaps.stalls(Duration::from_millis(latency_ms));
        found.iter().map(|stall| (stall.start_s, stall.seconds)).collect()
    }

    #[test]
    fn a_slow_link_has_no_stall_and_a_pause_on_it_is_one() {
        assert_eq!(stalls(&[3000, 500, 500, 600, 400, 500], 4000), []);
        assert_eq!(stalls(&[500, 500, 3500, 500, 500, 500], 4000), [(1.0, 3.5)]);
        assert_eq!(stalls(&[1000; 6], 1000), []);
        assert_eq!(stalls(&[1000; 6], 1).len(), 6);
    }

    #[test]
    fn a_long_run_keeps_its_longest_stalls() {
        let found = stalls(&Vec::from_iter(250..5250), 1);
        assert_eq!((found.len(), found[MOST - 1].1), (MOST, 5.249));
    }
}
