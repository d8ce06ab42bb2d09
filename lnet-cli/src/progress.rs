//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lnet_facts::text::{Figure, Rate, Size};
use lnet_report::{Interval, Plan, Progress};

use crate::output;

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Meter {
    bar: Option<ProgressBar>,
    last_line: Instant,
}

impl Meter {
    pub(crate) fn new() -> Self {
        let bar = std::io::stderr().is_terminal().then(|| {
            let style =
                ProgressStyle::with_template("{bar:24} {wide_msg}").expect("a valid template");
            ProgressBar::new(1000).with_style(style).with_finish(ProgressFinish::AndClear)
        });
        Self { bar, last_line: Instant::now() }
    }

    /// Prints a line that stays, above the bar.
    fn print(&self, line: String) {
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(line)),
            None => output::note(line),
        }
    }

    /// `done` is from 0 to 1. Text that holds no `news` is not worth a line.
    pub(crate) fn show(&mut self, done: f64, text: String, news: bool) {
        if let Some(bar) = &self.bar {
            bar.set_position((1000.0 * done) as u64);
            bar.set_message(text);
        } else if news && self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            output::note(text);
        }
    }
}

/// A selftest's progress.
pub(crate) struct Display {
    meter: Meter,
    duration: Duration,
    all_rails: bool,
    bidirectional: bool,
    prints_intervals: bool,
    /// The run under way, and the rate of operations in its last interval.
    latest: Option<(usize, f64)>,
}

impl Display {
    pub(crate) fn new(plan: &Plan) -> Self {
        let Plan { duration, all_rails, bidirectional, .. } = *plan;
        let prints_intervals = plan.interval.is_some();
        Self {
            meter: Meter::new(),
            duration,
            all_rails,
            bidirectional,
            prints_intervals,
            latest: None,
        }
    }

    pub(crate) fn show(&mut self, progress: &Progress) {
        let Progress { run, runs, net, test, size, raw, elapsed, interval, .. } = *progress;
        let net = if self.all_rails { "all rails".into() } else { net.to_string() };
        let work = match size {
            _ if raw => format!("{net} raw {test}"),
            0 => format!("{net} {test}"),
            _ if self.bidirectional => format!("{net} write and read of {}", Size(size)),
            _ => format!("{net} {test} of {}", Size(size)),
        };
        let rate = |ops_per_s: f64| match size {
            0 => format!("{} ops/s", Figure(ops_per_s)),
            _ => {
                let mib_per_s = ops_per_s * size as f64 / f64::from(1 << 20);
                format!("{} MiB/s, {}", Figure(mib_per_s), Rate::of_mib(mib_per_s))
            }
        };
        if let Some(Interval { start_s, seconds, ops_per_s, .. }) = interval {
            self.latest = Some((run, ops_per_s));
            if self.prints_intervals {
                let (end, rate) = (start_s + seconds, rate(ops_per_s));
                self.meter.print(format!("{work}, {start_s:.2}-{end:.2} s: {rate}"));
            }
        }
        let latest = self.latest.filter(|&(of, _)| of == run && !raw);
        let now = latest.map(|(_, ops_per_s)| format!(": {}", rate(ops_per_s))).unwrap_or_default();
        let (seconds, total) = (elapsed.as_secs(), self.duration.as_secs_f64());
        let text = format!("run {} of {runs}, {seconds} of {total} s, {work}{now}", run + 1);
        let done = run as f64 + elapsed.div_duration_f64(self.duration).min(1.0);
        self.meter.show(done / runs as f64, text, latest.is_some() && !self.prints_intervals);
    }
}
