//! A run's rate over time, in bounded memory.

use std::time::Duration;

use crate::Interval;

const MOST_INTERVALS: usize = 1024;

pub(super) struct Timeline {
    length: Duration,
    mib_per_op: f64,
    /// The time and the total at the last cut.
    cut: (Duration, u64),
    /// How many intervals each of those below stands for, and how many the last has so far.
    joined: (usize, usize),
    pub(super) intervals: Vec<Interval>,
    pub(super) worst: Option<Interval>,
}

impl Timeline {
    pub(super) fn new(length: Duration, size: usize) -> Self {
        let (mib_per_op, cut) = (size as f64 / f64::from(1 << 20), (Duration::ZERO, 0));
        Self { length, mib_per_op, cut, joined: (1, 1), intervals: Vec::new(), worst: None }
    }

    /// When the interval that holds `elapsed` ends.
    pub(super) fn end_after(length: Duration, elapsed: Duration) -> Duration {
        let count = elapsed.as_nanos() / length.as_nanos() + 1;
        Duration::from_nanos((count * length.as_nanos()) as u64)
    }

    /// Notes that `ops` have completed by `elapsed`. Gives the interval that this ends.
    pub(super) fn reach(&mut self, elapsed: Duration, ops: u64) -> Option<Interval> {
        (elapsed >= Self::end_after(self.length, self.cut.0)).then(|| self.close(elapsed, ops))
    }

    /// Adds what came after the last whole interval. `elapsed` may be by a client's clock, which
    /// starts later. If that puts the end before the last cut, the last interval takes the rest.
    pub(super) fn finish(&mut self, elapsed: Duration, ops: u64) {
        let rest = ops.saturating_sub(self.cut.1);
        if rest > 0 && elapsed > self.cut.0 {
            let worst = self.worst;
            self.close(elapsed, ops);
            self.worst = worst;
        } else if let Some(last) = self.intervals.last_mut() {
            last.ops_per_s += rest as f64 / last.seconds;
            last.mib_per_s = last.ops_per_s * self.mib_per_op;
        }
    }

    fn close(&mut self, elapsed: Duration, ops: u64) -> Interval {
        let (start, before) = std::mem::replace(&mut self.cut, (elapsed, ops));
        let seconds = (elapsed - start).as_secs_f64();
        let ops_per_s = ops.saturating_sub(before) as f64 / seconds;
        let (start_s, mib_per_s) = (start.as_secs_f64(), ops_per_s * self.mib_per_op);
        let interval = Interval { start_s, seconds, mib_per_s, ops_per_s };
        let is_worst = self.worst.is_none_or(|worst| ops_per_s < worst.ops_per_s);
        // One that a late reading has cut short may hold no operation at all.
        if is_worst && elapsed - start >= self.length / 2 {
            self.worst = Some(interval);
        }
        self.keep(interval);
        interval
    }

    fn keep(&mut self, interval: Interval) {
        let (each, in_last) = &mut self.joined;
        if in_last >= each && self.intervals.len() == MOST_INTERVALS {
            self.intervals = self.intervals.chunks(2).map(|pair| join(pair[0], pair[1])).collect();
            (*each, *in_last) = (2 * *each, 2 * *each);
        }
        match self.intervals.last_mut().filter(|_| in_last < each) {
            Some(last) => (*last, *in_last) = (join(*last, interval), *in_last + 1),
            None => {
                self.intervals.push(interval);
                *in_last = 1;
            }
        }
    }
}

fn join(first: Interval, second: Interval) -> Interval {
    let seconds = first.seconds + second.seconds;
    let mean = |one: f64, other: f64| (one * first.seconds + other * second.seconds) / seconds;
    let mib_per_s = mean(first.mib_per_s, second.mib_per_s);
    Interval { seconds, mib_per_s, ops_per_s: mean(first.ops_per_s, second.ops_per_s), ..first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_takes_bounded_memory_and_keeps_its_worst_second() {
        let (mut timeline, mut ops) = (Timeline::new(Duration::from_secs(1), 1 << 20), 0);
        for second in 1..=3600 {
            ops += if second == 2001 { 7 } else { 100 };
            timeline.reach(Duration::from_secs(second), ops).unwrap();
        }
        let worst = timeline.worst.unwrap();
        assert_eq!((worst.start_s, worst.seconds, worst.mib_per_s), (2000.0, 1.0, 7.0));
        assert_eq!(timeline.intervals.len(), 900);
        let total: f64 = timeline.intervals.iter().map(|it| it.ops_per_s * it.seconds).sum();
        assert_eq!(total.round(), ops as f64);
    }

    #[test]
    fn an_end_before_the_last_cut_loses_no_operation() {
        let mut timeline = Timeline::new(Duration::from_millis(500), 1 << 20);
        timeline.reach(Duration::from_millis(500), 100).unwrap();
        timeline.finish(Duration::from_millis(499), 116);
        let [only] = timeline.intervals[..] else { panic!("{:?}", timeline.intervals) };
        assert_eq!((only.seconds, only.ops_per_s, only.mib_per_s), (0.5, 232.0, 232.0));
    }
}
