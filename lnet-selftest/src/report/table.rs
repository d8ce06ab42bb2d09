//! The report as text.

use std::fmt;

use super::{CpuTime, Figure, RailShare, Report, Run, Size};
use crate::Test;

const COLUMNS: usize = 13;
const HEADINGS: [[&str; COLUMNS]; 2] = [
    ["", "", "", "", "", "", "p50", "p99", "cores busy", "CPU s/GiB", "", "", ""],
    [
        "test",
        "size",
        "net",
        "MiB/s",
        "Gb/s",
        "ops/s",
        "µs",
        "µs",
        "client+server",
        "process",
        "host",
        "errors",
        "",
    ],
];
/// The columns that hold words, and are aligned to the left.
const WORDS: [usize; 3] = [0, 2, COLUMNS - 1];
/// The most rails that are listed under one row.
const MOST_RAILS: usize = 16;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.runs.is_empty() {
            self.table(f)?;
        }
        let notes = self.notes();
        if !self.runs.is_empty() && !notes.is_empty() {
            writeln!(f)?;
        }
        notes.iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}

impl Report {
    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The same work on different networks goes side by side.
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_by_key(|run| {
            self.runs.iter().position(|first| (first.test, first.size) == (run.test, run.size))
        });
        let headings = HEADINGS.map(|line| line.map(String::from));
        let rows: Vec<_> = headings.into_iter().chain(runs.iter().copied().map(cells)).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let details = [Vec::new(), Vec::new()].into_iter().chain(runs.into_iter().map(details));
        for (row, details) in rows.iter().zip(details) {
            let cell = |(column, text): (usize, &String)| match width(column) {
                width if WORDS.contains(&column) => format!("{text:<width$}"),
                width => format!("{text:>width$}"),
            };
            let line: Vec<_> = row.iter().enumerate().map(cell).collect();
            writeln!(f, "{}", line.join("  ").trim_end())?;
            details.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }

    fn notes(&self) -> Vec<String> {
        let caveats = [
            (
                Run::SOFT_ROCE,
                "the CPU does the NIC's work, so this cannot show a NIC's speed or its CPU saving",
            ),
            (Run::LOOPBACK, "both ends are on this host, so this measures its CPU and no network"),
            (Run::SAME_HOST, "both ends share one host's CPUs"),
        ];
        let caveats =
            caveats.iter().filter(|(label, _)| self.runs.iter().any(|run| run.has_label(label)));
        let mut notes: Vec<_> = self.verdict.iter().cloned().collect();
        notes.extend(caveats.map(|(label, meaning)| format!("{label}: {meaning}.")));
        notes.extend(self.warnings.iter().map(|warning| format!("warning: {warning}.")));
        notes.extend(
            self.skipped.iter().map(|skip| format!("skipped {}: {}.", skip.driver, skip.reason)),
        );
        notes.extend(
            self.interrupted.then(|| "Interrupted: this is what was measured until then.".into()),
        );
        notes
    }
}

/// The lines under a row: its rails, unless each client had one direct way to each server, and its
/// retries.
fn details(run: &Run) -> Vec<String> {
    let rails = run.rails.as_deref().unwrap_or_default();
    let plain = rails.len() <= run.to.len() * run.from.len().max(1)
        && rails.iter().all(|rail| rail.gateway.is_none());
    let listed = if plain { &[] } else { &rails[..rails.len().min(MOST_RAILS)] };
    let line = |rail: &RailShare| {
        let RailShare { local, peer, gateway, share, .. } = rail;
        let via = gateway.as_ref().map_or(String::new(), |gateway| format!(" via {gateway}"));
        format!("{:5.1}%  {local} -> {peer}{via}", share * 100.0)
    };
    let mut lines: Vec<_> = listed.iter().map(line).collect();
    if !plain && rails.len() > listed.len() {
        lines.push(format!("and {} more rails, which --json lists", rails.len() - listed.len()));
    }
    if run.retries > 0 {
        let noun = if run.retries == 1 { "retry" } else { "retries" };
        let stall = run.longest_stall_s.map(|stall| format!(", longest stall {} s", Figure(stall)));
        lines.push(format!("{} {noun}{}", run.retries, stall.unwrap_or_default()));
    }
    lines
}

fn cells(run: &Run) -> [String; COLUMNS] {
    let figure = |value: Option<f64>| value.map_or("-".into(), |value| Figure(value).to_string());
    let bulk = run.test != Test::Ping;
    let cores = |time: Option<CpuTime>| match time {
        Some(time) if run.seconds > 0.0 => {
            format!("{:.2}", (time.user_s + time.system_s) / run.seconds)
        }
        _ => "-".into(),
    };
    [
        run.test.to_string(),
        if bulk { Size(run.size).to_string() } else { "-".into() },
        run.net.clone(),
        figure(bulk.then_some(run.mib_per_s)),
        figure(bulk.then_some(run.mib_per_s * f64::from(8 << 20) / 1e9)),
        figure(Some(run.ops_per_s)),
        figure(run.latency_us.map(|latency| latency.p50)),
        figure(run.latency_us.map(|latency| latency.p99)),
        format!("{} + {}", cores(run.cpu.client), cores(run.cpu.server)),
        figure(run.cpu_s_per_gib),
        figure(run.host_cpu_s_per_gib),
        run.errors.to_string(),
        run.labels.join(", "),
    ]
}
