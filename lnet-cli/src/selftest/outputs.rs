//! Where a report goes, and in which layouts.

use std::process::ExitCode;

use lnet_core::Error;
use lnet_facts::text::printable;
use lnet_report::Report;
use lnet_results::{csv, page};

use super::Arguments;
use crate::{
    destination::Files,
    output::{self, json},
    signals,
};

pub(super) struct Outputs {
    json: bool,
    files: Files<Report>,
}

impl Outputs {
    pub(super) fn new(arguments: &Arguments, as_json: bool) -> Result<Self, Error> {
        let Arguments { save, csv: table, html, .. } = arguments;
        let files = Files::new(&[(save, json), (table, csv), (html, page::selftest)], as_json)?;
        Ok(Self { json: as_json, files })
    }

    pub(super) fn present(
        &self,
        report: &Report,
        advice: Option<String>,
    ) -> Result<ExitCode, Error> {
        let is_empty = report.runs.iter().all(|run| run.ops == 0);
        let problems = self.files.write(report, is_empty);
        if self.json || self.files.take_standard_output() {
            if self.json {
                output::print(json(report))?;
            } else {
                for skip in &report.skipped {
                    output::note(printable(&format!("skipped {}: {}.", skip.driver, skip.reason)));
                }
            }
            output::warn(&report.warnings.iter().map(|text| printable(text)).collect::<Vec<_>>());
            advice.into_iter().for_each(output::note);
        } else {
            output::print(report)?;
            advice.map_or(Ok(()), |advice| output::print(format_args!("{advice}\n")))?;
        }
        report.failures.iter().for_each(|failure| output::error(printable(&failure.reason)));
        problems.iter().for_each(output::error);
        let is_cut_short = report.interrupted && (is_empty || signals::was_terminated());
        if is_cut_short {
            let when = if is_empty { "anything was measured" } else { "the last run had ended" };
            output::error(format_args!("interrupted before {when}"));
        }
        let sound = report.failures.is_empty() && problems.is_empty() && !is_cut_short;
        Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
