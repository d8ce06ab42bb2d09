//! Progress on standard error: a bar on a terminal, and otherwise a line now and then.

use std::{
    io::IsTerminal,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lnet::selftest::{Plan, Progress};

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
}

impl Display {
    pub(crate) fn new(plan: &Plan) -> Self {
        Self { meter: Meter::new(), duration: plan.duration, all_rails: plan.all_rails }
    }

    pub(crate) fn show(&mut self, progress: &Progress) {
        let Progress { run, runs, net, test, size, raw, elapsed, ops, .. } = *progress;
        let rate = ops as f64 / elapsed.as_secs_f64();
        let (seconds, total) = (elapsed.as_secs(), self.duration.as_secs_f64());
        let work = match size {
            _ if raw => format!("raw {test}"),
            _ if ops == 0 => format!("{test}"),
            0 => format!("{test}: {rate:.0} ops/s"),
            _ => format!(
                "{test} of {size} bytes: {:.1} MiB/s",
                rate * size as f64 / f64::from(1 << 20)
            ),
        };
        let net = if self.all_rails { "all rails".into() } else { net.to_string() };
        let text = format!("run {} of {runs}, {seconds} of {total} s, {net} {work}", run + 1);
        let done = run as f64 + elapsed.div_duration_f64(self.duration).min(1.0);
        self.meter.show(done / runs as f64, text, ops > 0);
    }
}
