//! `lnet compare`.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use lnet_core::Error;
use lnet_results::{Saved, compare::Comparison};

use crate::{arguments::Common, destination::Files, output};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The earlier results, from `lnet selftest --save` or `lnet survey --save`
    #[arg(value_name = "A")]
    a: PathBuf,
    /// The later results
    #[arg(value_name = "B")]
    b: PathBuf,
    /// How far a rate may drop, beyond the noise of the measurements, before it is a regression
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = lnet_setup::units::percentage)]
    tolerance: f64,
    /// Write the comparison as CSV. Without FILE, print the CSV instead of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    csv: Option<PathBuf>,
}

pub(crate) fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode, Error> {
    let Arguments { a, b, tolerance, csv } = arguments;
    let (earlier, later) = (Saved::read(a)?, Saved::read(b)?);
    let comparison = Comparison::new([(a, &earlier), (b, &later)], *tolerance)?;
    let files = Files::new(&[(csv, Comparison::csv)], common.json)?;
    files.check_spares(a).and(files.check_spares(b))?;
    files.write(&comparison, false).pop().map_or(Ok(()), Err)?;
    if common.json {
        output::print(output::json(&comparison))?;
    } else if !files.take_standard_output() {
        output::print(comparison.text())?;
    }
    output::warn(comparison.warnings());
    Ok(u8::from(comparison.is_regression()).into())
}
