//! Pairs the runs of two reports, and judges each pair.
//!
//! A run keeps a fixed number of operations in flight, so its mean latency follows from its rate.
//! Only the rate is judged.

use std::collections::{BTreeSet, HashMap};

use lnet_facts::text::printable;
use lnet_report::{Latency, Limit, Report, Run};
use lnet_selftest::Test;
use serde::Serialize;

/// Slices of one run are not independent, and two runs differ by more than their standard errors.
/// So the noise is this many standard deviations of the slices themselves.
const DEVIATIONS: f64 = 2.0;
/// A ping's round trip follows the cores that its threads wake on, which differ from one run to the
/// next and not within one. This is that spread.
pub(super) const BETWEEN_PINGS: f64 = 0.2;
/// Fewer say nothing of a spread.
const FEWEST_SLICES: usize = 3;
/// A comparison that would miss a loss of this share is called too noisy.
const BLIND: f64 = 0.3;

#[derive(Serialize)]
pub(super) struct Row<'a> {
    pub(super) net: &'a str,
    pub(super) raw: bool,
    pub(super) test: Test,
    pub(super) size: usize,
    pub(super) outcome: Outcome,
    /// B's rate over A's, less 1.
    pub(super) change: Option<f64>,
    /// The greatest loss that is put down to noise and tolerance.
    pub(super) allowance: Option<f64>,
    pub(super) a: Option<Figures<'a>>,
    pub(super) b: Option<Figures<'a>>,
    /// Either of the two.
    #[serde(skip)]
    pub(super) run: &'a Run,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Figures<'a> {
    pub(super) concurrency: usize,
    pub(super) mib_per_s: f64,
    pub(super) ops_per_s: f64,
    /// The slices' standard deviation, over their mean.
    pub(super) spread: Option<f64>,
    pub(super) errors: u64,
    pub(super) latency_us: Option<Latency>,
    pub(super) cpu_s_per_gib: Option<f64>,
    pub(super) limit: Option<&'a Limit>,
    #[serde(skip)]
    pub(super) run: &'a Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Same,
    Better,
    Worse,
    /// B has errors where A had none, or its network failed or was skipped.
    Failed,
    /// B lacks a run of the baseline, and so cannot show that it is no worse.
    OnlyA,
    OnlyB,
}

impl Row<'_> {
    /// A raw run is only there to explain LNet's, so B may lack it.
    pub(super) fn is_regression(&self) -> bool {
        matches!(self.outcome, Outcome::Worse | Outcome::Failed)
            || (self.outcome == Outcome::OnlyA && !self.raw)
    }
}

pub(super) fn compare<'a>(a: &'a Report, b: &'a Report, tolerance: f64) -> Vec<Row<'a>> {
    let work = |run: &'a Run| (&run.net, run.raw, run.test, run.size, run.is_bidirectional());
    let (earlier, later) = (a.side_by_side(), b.side_by_side());
    let mut sides: HashMap<_, [Vec<usize>; 2]> = HashMap::new();
    for (side, runs) in [&earlier, &later].into_iter().enumerate() {
        for (index, run) in runs.iter().enumerate() {
            sides.entry(work(run)).or_default()[side].push(index);
        }
    }
    let mut unpaired: Vec<_> = later.iter().copied().map(Some).collect();
    let mut rows = Vec::new();
    for &run in &earlier {
        let [own, candidates] = &sides[&work(run)];
        // Outside a sweep, another concurrency is a changed setting and not another run.
        let fits = |other: &mut &Run| {
            other.concurrency == run.concurrency || (own.len(), candidates.len()) == (1, 1)
        };
        rows.push(match candidates.iter().find_map(|&index| unpaired[index].take_if(fits)) {
            Some(other) => judge(run, other, tolerance),
            None if is_lost(run, b) => row(run, Some(run), None, Outcome::Failed),
            None => row(run, Some(run), None, Outcome::OnlyA),
        });
    }
    rows.extend(
        unpaired.into_iter().flatten().map(|run| row(run, None, Some(run), Outcome::OnlyB)),
    );
    rows
}

/// What weakens the comparison.
pub(super) fn doubts(a: &Report, b: &Report, rows: &[Row<'_>]) -> Vec<String> {
    let mut doubts = Vec::new();
    for (name, report) in [("A", a), ("B", b)] {
        doubts.extend(report.interrupted.then(|| format!("{name} was interrupted")));
        doubts.extend(
            report.warnings.iter().map(|warning| format!("in {name}: {}", printable(warning))),
        );
        let failures: BTreeSet<_> = report.failures.iter().map(|failure| &failure.reason).collect();
        doubts.extend(failures.iter().map(|reason| format!("in {name}: {}", printable(reason))));
    }
    let same = || rows.iter().filter(|row| row.outcome == Outcome::Same);
    let blind = same()
        .filter(|row| {
            row.a.zip(row.b).is_some_and(|(a, b)| least_ratio(noise(a.run, b.run)) < 1.0 - BLIND)
        })
        .count();
    doubts.extend((blind > 0).then(|| {
        format!(
            "{blind} of the runs varied too much to show a loss of {:.0}%; use a longer --duration, or quieter hosts",
            BLIND * 100.0
        )
    }));
    let unmeasured = |row: &&Row<'_>| row.a.iter().chain(&row.b).any(|side| side.spread.is_none());
    let mut unmeasured = rows.iter().filter(|row| row.change.is_some()).filter(unmeasured);
    if let Some(first) = unmeasured.next() {
        doubts.push(format!(
            "the noise of {} of the runs is not known, such as the {} on {}; use a longer --duration",
            1 + unmeasured.count(),
            first.run.work(),
            printable(first.net)
        ));
    }
    doubts
}

/// Whether B lacks `run` because its network no longer works.
fn is_lost(run: &Run, b: &Report) -> bool {
    let failed = b.failures.iter().any(|failure| run.net.split('+').any(|net| net == failure.net));
    let skipped = b.skipped.iter().any(|skipped| skipped.driver == run.driver);
    !run.raw && run.errors == 0 && (skipped || failed)
}

fn judge<'a>(a: &'a Run, b: &'a Run, tolerance: f64) -> Row<'a> {
    let between = if a.test == Test::Ping { BETWEEN_PINGS } else { 0.0 };
    let least = (1.0 - tolerance) * least_ratio(noise(a, b).hypot(between));
    let outcome = match (a.errors > 0, b.errors > 0) {
        (false, true) => Outcome::Failed,
        (true, false) => Outcome::Better,
        _ if b.ops_per_s < a.ops_per_s * least => Outcome::Worse,
        _ if a.ops_per_s < b.ops_per_s * least => Outcome::Better,
        _ => Outcome::Same,
    };
    let change = (a.ops_per_s > 0.0).then(|| b.ops_per_s / a.ops_per_s - 1.0);
    Row { change, allowance: Some(1.0 - least), ..row(a, Some(a), Some(b), outcome) }
}

fn row<'a>(run: &'a Run, a: Option<&'a Run>, b: Option<&'a Run>, outcome: Outcome) -> Row<'a> {
    let figures = |run: &'a Run| Figures {
        concurrency: run.concurrency,
        mib_per_s: run.mib_per_s,
        ops_per_s: run.ops_per_s,
        spread: spread(run),
        errors: run.errors,
        latency_us: run.latency_us,
        cpu_s_per_gib: run.cpu_s_per_gib,
        limit: run.limit.as_ref(),
        run,
    };
    let (Run { net, raw, test, size, .. }, a, b) = (run, a.map(figures), b.map(figures));
    Row {
        net,
        raw: *raw,
        test: *test,
        size: *size,
        outcome,
        change: None,
        allowance: None,
        a,
        b,
        run,
    }
}

/// It is a ratio, so that swapping A and B swaps worse and better.
pub(super) fn least_ratio(noise: f64) -> f64 {
    (-DEVIATIONS * noise).exp()
}

fn noise(a: &Run, b: &Run) -> f64 {
    spread(a).unwrap_or(0.0).hypot(spread(b).unwrap_or(0.0))
}

fn spread(run: &Run) -> Option<f64> {
    let (slices, count) = (&run.slices_ops_per_s, run.slices_ops_per_s.len() as f64);
    let mean = slices.iter().sum::<f64>() / count;
    let variance = slices.iter().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (slices.len() >= FEWEST_SLICES && mean > 0.0).then(|| variance.sqrt() / mean)
}
