//! `lnet compare`.

#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod layout;
mod results;
mod settings;
mod surveys;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use lnet_core::{Error, ErrorKind};
use lnet_facts::text::printable;
use lnet_report::Report;
use serde::Serialize;

use self::{
    results::{Outcome, Row},
    settings::Change,
};
use crate::{
    arguments::Common,
    destination::{Files, name},
    output,
    saved::{self, Saved},
};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The earlier results, from `lnet selftest --save` or `lnet survey --save`
    #[arg(value_name = "A")]
    a: PathBuf,
    /// The later results
    #[arg(value_name = "B")]
    b: PathBuf,
    /// How far a rate may drop, beyond the noise of the measurements, before it is a regression
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = crate::units::percentage)]
    tolerance: f64,
    /// Write the comparison as CSV. Without FILE, print the CSV instead of the table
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
    match (saved::read(&arguments.a)?, saved::read(&arguments.b)?) {
        (Saved::Selftest(a), Saved::Selftest(b)) => of_selftests(common, arguments, &a, &b),
        (Saved::Survey(a), Saved::Survey(b)) => {
            let comparison = surveys::Comparison::new(
                [(&arguments.a, &a), (&arguments.b, &b)],
                arguments.tolerance,
            )?;
            present(
                common,
                arguments,
                &comparison,
                surveys::Comparison::text,
                surveys::Comparison::csv,
            )?;
            output::warn(&comparison.warnings);
            Ok(u8::from(comparison.regression).into())
        }
        _ => {
            let (a, b) = (name(&arguments.a), name(&arguments.b));
            let cause = format!("one of {a} and {b} is a selftest, and the other a survey");
            Err(Error::new(ErrorKind::InvalidInput, cause).with_fix("name two of one kind"))
        }
    }
}

fn of_selftests(
    common: &Common,
    arguments: &Arguments,
    a: &Report,
    b: &Report,
) -> Result<ExitCode, Error> {
    let comparison = Comparison::new([(&arguments.a, a), (&arguments.b, b)], arguments.tolerance);
    if comparison.runs.iter().all(|row| matches!(row.outcome, Outcome::OnlyA | Outcome::OnlyB)) {
        for (file, report) in [(&comparison.a.file, a), (&comparison.b.file, b)] {
            if let ([], [failure, ..]) = (&report.runs[..], &report.failures[..]) {
                let reason = lnet_facts::text::printable(&failure.reason);
                let cause = format!("{file} holds no run, since its selftest failed: {reason}");
                return Err(Error::new(ErrorKind::InvalidInput, cause).with_fix("save another"));
            }
        }
        let cause =
            format!("{} and {} have no run in common", comparison.a.file, comparison.b.file);
        return Err(Error::new(ErrorKind::InvalidInput, cause)
            .with_fix("save both with the same networks, --test and --size"));
    }
    present(common, arguments, &comparison, Comparison::text, Comparison::csv)?;
    output::warn(&comparison.warnings);
    Ok(u8::from(comparison.regression).into())
}

fn present<T: Serialize>(
    common: &Common,
    arguments: &Arguments,
    comparison: &T,
    text: fn(&T) -> String,
    csv: fn(&T) -> String,
) -> Result<(), Error> {
    let files = Files::new(&[(&arguments.csv, csv)], common.json)?;
    files.check_spares(&arguments.a).and(files.check_spares(&arguments.b))?;
    files.write(comparison, false).pop().map_or(Ok(()), Err)?;
    match common.json {
        true => output::print(output::json(comparison)),
        false if files.take_standard_output() => Ok(()),
        false => output::print(text(comparison)),
    }
}

impl Source<'_> {
    /// As in `A: before.json, 2026-01-05T10:00:00Z`.
    fn line(&self, name: &str) -> String {
        let started = self.started.map_or(String::new(), |time| format!(", {time}"));
        printable(&format!("{name}: {}{started}", self.file))
    }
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
