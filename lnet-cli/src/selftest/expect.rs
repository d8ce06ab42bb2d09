//! `--expect`: the acceptance test.

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::{Figure, Rate};
use lnet_report::{Failure, Plan, Report, Run};
use lnet_selftest::Test;

pub(super) fn check(plan: &Plan) -> Result<(), Error> {
    if plan.tests.iter().all(|&test| test == Test::Ping) {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            "a ping moves no data, so it has no rate to expect",
        )
        .with_fix("add write or read to --test"));
    }
    Ok(())
}

/// Each network's writes and reads of the largest size must reach `mib_per_s`, at one concurrency
/// at least. In a bidirectional run each direction must.
pub(super) fn shortfalls(plan: &Plan, report: &Report, mib_per_s: f64) -> Vec<Failure> {
    let rate = |run: &Run| {
        run.directions.map_or(run.mib_per_s, |both| both.write_mib_per_s.min(both.read_mib_per_s))
    };
    let words = |rate: f64| format!("{} MiB/s ({})", Figure(rate), Rate::of_mib(rate));
    let largest = plan.sizes.iter().copied().max();
    let runs: Vec<_> = report.runs.iter().filter(|run| Some(run.size) == largest).collect();
    let mut failures = Vec::new();
    for same in runs.chunk_by(|one, other| (&one.net, one.test) == (&other.net, other.test)) {
        let (run, best) = (same[0], same.iter().map(|run| rate(run)).fold(0.0, f64::max));
        if best < mib_per_s {
            let way = if run.is_bidirectional() { " in the slower direction" } else { "" };
            let reason = format!(
                "{}s on {} reach {}{way}, below the expected {}",
                run.work(),
                run.net,
                words(best),
                words(mib_per_s)
            );
            failures.push(Failure::new(&run.net, reason));
        }
    }
    if report.interrupted {
        failures.push(Failure::new(
            "all networks",
            "--expect cannot be confirmed, since the runs were interrupted",
        ));
    }
    failures
}
