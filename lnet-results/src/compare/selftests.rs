//! Two selftests, run by run.

use std::path::Path;

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::{file_name, printable};
use lnet_report::Report;
use serde::Serialize;

use super::{
    Source,
    results::{self, Outcome, Row},
    settings::{self, Change},
};

/// It serialises as `--json` prints it.
#[derive(Serialize)]
pub(super) struct Comparison<'a> {
    version: u32,
    pub(super) regression: bool,
    pub(super) tolerance: f64,
    pub(super) a: Source<'a>,
    pub(super) b: Source<'a>,
    pub(super) runs: Vec<Row<'a>>,
    pub(super) settings: Vec<Change>,
    pub(super) warnings: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(
        [(a_file, a), (b_file, b)]: [(&Path, &'a Report); 2],
        tolerance: f64,
    ) -> Result<Self, Error> {
        let (a_file, b_file) = (file_name(a_file), file_name(b_file));
        let runs = results::compare(a, b, tolerance);
        if runs.iter().all(|row| matches!(row.outcome, Outcome::OnlyA | Outcome::OnlyB)) {
            return Err(nothing_in_common([(&a_file, a), (&b_file, b)]));
        }
        let (settings, mut warnings) = settings::compare(a, b, &runs);
        warnings.extend(results::doubts(a, b, &runs));
        Ok(Self {
            version: 1,
            regression: runs.iter().any(Row::is_regression),
            tolerance,
            a: Source { file: a_file, started: a.started.as_deref() },
            b: Source { file: b_file, started: b.started.as_deref() },
            runs,
            settings,
            warnings,
        })
    }
}

fn nothing_in_common(both: [(&str, &Report); 2]) -> Error {
    for (file, report) in both {
        if let ([], [failure, ..]) = (&report.runs[..], &report.failures[..]) {
            let reason = printable(&failure.reason);
            let cause = format!("{file} holds no run, since its selftest failed: {reason}");
            return Error::new(ErrorKind::InvalidInput, cause).with_fix("save another");
        }
    }
    let cause = format!("{} and {} have no run in common", both[0].0, both[1].0);
    Error::new(ErrorKind::InvalidInput, cause)
        .with_fix("save both with the same networks, --test and --size")
}
