//! A selftest's runs as CSV.

use lnet_report::{CpuTime, Report, Run};

use crate::spreadsheet::{self, Cell};

/// One row for each of the report's runs.
pub fn csv(report: &Report) -> String {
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
