//! `lnet compare`.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod layout;
mod results;
mod saved;
mod settings;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use lnet::{Error, ErrorKind, selftest::Report};
use serde::Serialize;

use self::{
    results::{Outcome, Row},
    settings::Change,
};
use crate::{
    arguments::Common,
    destination::{self, Destination, name},
    output,
};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The earlier results, from `lnet selftest --save`
    #[arg(value_name = "A")]
    a: PathBuf,
    /// The later results
    #[arg(value_name = "B")]
    b: PathBuf,
    /// The change that is allowed beyond the runs' own noise
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percentage)]
    tolerance: f64,
    /// Write the comparison as CSV; with no FILE, in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    csv: Option<PathBuf>,
}

/// It serialises as `--json` prints it.
#[derive(Serialize)]
struct Comparison<'a> {
    version: u32,
    regression: bool,
    tolerance: f64,
    a: Source<'a>,
    b: Source<'a>,
    runs: Vec<Row<'a>>,
    settings: Vec<Change>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Source<'a> {
    file: String,
    started: Option<&'a str>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode, Error> {
    let (a, b) = (saved::read(&arguments.a)?, saved::read(&arguments.b)?);
    let csv = arguments.csv.as_deref().map(Destination::new).transpose()?;
    for input in [&arguments.a, &arguments.b] {
        let input = input.canonicalize().ok().map(Destination::File);
        destination::check_distinct(csv.iter().chain(&input), common.json)?;
    }
    let comparison = Comparison::new([(&arguments.a, &a), (&arguments.b, &b)], arguments.tolerance);
    if comparison.runs.iter().all(|row| matches!(row.outcome, Outcome::OnlyA | Outcome::OnlyB)) {
        for (file, report) in [(&comparison.a.file, &a), (&comparison.b.file, &b)] {
            if let ([], [failure, ..]) = (&report.runs[..], &report.failures[..]) {
                let reason = lnet_doctor::printable(&failure.reason);
                let cause = format!("{file} holds no run, since its selftest failed: {reason}");
                return Err(Error::new(ErrorKind::InvalidInput, cause).with_fix("save another"));
            }
        }
        let cause =
            format!("{} and {} have no run in common", comparison.a.file, comparison.b.file);
        return Err(Error::new(ErrorKind::InvalidInput, cause)
            .with_fix("save both with the same networks, --test and --size"));
    }
    csv.iter().try_for_each(|to| to.write(&comparison.csv()))?;
    if common.json {
        let json = serde_json::to_string_pretty(&comparison).expect("it has only string keys");
        output::print(format_args!("{json}\n"))?;
    } else if !csv.is_some_and(|to| to.is_standard_output()) {
        output::print(comparison.text())?;
    }
    output::warn(&comparison.warnings);
    Ok(if comparison.regression { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl<'a> Comparison<'a> {
    fn new([(a_file, a), (b_file, b)]: [(&Path, &'a Report); 2], tolerance: f64) -> Self {
        let runs = results::compare(a, b, tolerance);
        let (settings, mut warnings) = settings::compare(a, b, &runs);
        warnings.extend(results::doubts(a, b, &runs));
        Self {
            version: 1,
            regression: runs.iter().any(Row::is_regression),
            tolerance,
            a: Source { file: name(a_file), started: a.started.as_deref() },
            b: Source { file: name(b_file), started: b.started.as_deref() },
            runs,
            settings,
            warnings,
        }
    }
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    let number = number.filter(|number| (0.0..100.0).contains(number));
    number.map(|number: f64| number / 100.0).ok_or_else(|| "write a number from 0 to 99".into())
}
