//! Where a report goes, and in which layouts.

use std::process::ExitCode;

use lnet_core::Error;
use lnet_facts::text::printable;
use lnet_report::{CpuTime, Report, Run};

use super::{Arguments, html};
use crate::{
    destination::Files,
    output::{self, json},
    signals,
    spreadsheet::{self, Cell},
};

pub(super) struct Outputs {
    json: bool,
    files: Files<Report>,
}

impl Outputs {
    pub(super) fn new(arguments: &Arguments, as_json: bool) -> Result<Self, Error> {
        let Arguments { save, csv: table, html: page, .. } = arguments;
        let files = Files::new(&[(save, json), (table, csv), (page, html::page)], as_json)?;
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

fn csv(report: &Report) -> String {
    fn cores(run: &Run, time: Option<CpuTime>) -> Cell {
        time.map(|time| (time.user_s + time.system_s) / run.seconds).into()
    }
    spreadsheet::csv(
        report.runs.iter().chain(&report.raw),
        &[
            ("driver", |run| run.driver.as_str().into()),
            ("net", |run| run.net.as_str().into()),
            ("layer", |run| if run.raw { "raw" } else { "lnet" }.into()),
            ("test", |run| run.test.to_string().into()),
            ("size", |run| run.size.into()),
            ("concurrency", |run| run.concurrency.into()),
            ("seconds", |run| run.seconds.into()),
            ("ops", |run| run.ops.into()),
            ("bytes", |run| run.bytes.into()),
            ("errors", |run| run.errors.into()),
            ("retries", |run| run.retries.into()),
            ("mib_per_s", |run| run.mib_per_s.into()),
            ("ops_per_s", |run| run.ops_per_s.into()),
            ("p50_us", |run| run.latency_us.map(|latency| latency.p50).into()),
            ("p99_us", |run| run.latency_us.map(|latency| latency.p99).into()),
            ("p999_us", |run| run.latency_us.map(|latency| latency.p999).into()),
            ("max_us", |run| run.latency_us.map(|latency| latency.max).into()),
            ("client_cores", |run| cores(run, run.cpu.client)),
            ("server_cores", |run| cores(run, run.cpu.server)),
            ("cpu_s_per_gib", |run| run.cpu_s_per_gib.into()),
            ("host_cpu_s_per_gib", |run| run.host_cpu_s_per_gib.into()),
            ("ceiling_mib_per_s", |run| {
                run.ceiling.as_ref().map(|ceiling| ceiling.mib_per_s).into()
            }),
            ("ceiling_share", |run| run.ceiling.as_ref().map(|ceiling| ceiling.share).into()),
            ("limit", |run| run.limit.as_ref().map(|limit| limit.kind.to_string()).into()),
            ("labels", |run| run.labels.join(", ").into()),
            ("from", |run| run.from.join(" ").into()),
            ("to", |run| run.to.join(" ").into()),
        ],
    )
}
