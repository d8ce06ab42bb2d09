//! `lnet report`.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use lnet_core::Error;
use lnet_facts::text::printable;
use lnet_results::{Saved, page};
use serde::Serialize;

use crate::{arguments::Common, destination::Files, output};

#[derive(Args)]
pub(crate) struct Arguments {
    /// A file that `lnet selftest --save` or `lnet survey --save` wrote
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Also write the report as a self-contained web page
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
}

/// Showing a result succeeds, whatever the result says.
pub(crate) fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode, Error> {
    match Saved::read(&arguments.file)? {
        Saved::Selftest(report) => {
            if show(common, arguments, &report, page::selftest)? {
                for failure in &report.failures {
                    output::print(format_args!("failed: {}\n", printable(&failure.reason)))?;
                }
            }
        }
        Saved::Survey(report) => _ = show(common, arguments, &report, page::survey)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns whether standard output got the text.
fn show<T: Serialize + std::fmt::Display>(
    common: &Common,
    arguments: &Arguments,
    report: &T,
    page: fn(&T) -> String,
) -> Result<bool, Error> {
    let files = Files::new(&[(&arguments.html, page)], common.json)?;
    files.check_spares(&arguments.file)?;
    files.write(report, false).pop().map_or(Ok(()), Err)?;
    let is_text = !common.json && !files.take_standard_output();
    if common.json {
        output::print(output::json(report))?;
    } else if is_text {
        output::print_in_colour(report)?;
    }
    Ok(is_text)
}
