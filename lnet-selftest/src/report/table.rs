//! The report as text.

use std::fmt;

use super::{CounterRise, CpuTime, RailShare, Report, Role, Run};
use crate::{
    Test,
    text::{Figure, Rate, Size, columns, plain},
};

const COLUMNS: usize = 16;
const HEADINGS: [[&str; 2]; COLUMNS] = [
    ["", "test"],
    ["", "size"],
    ["", "net"],
    ["in", "flight"],
    ["", "MiB/s"],
    ["", "Gb/s"],
    ["of", "ceiling"],
    ["", "ops/s"],
    ["p50", "µs"],
    ["p99", "µs"],
    ["cores busy", "client+server"],
    ["CPU s/GiB", "process"],
    ["", "host"],
    ["", "errors"],
    ["likely", "limit"],
    ["", ""],
];
const IN_FLIGHT: usize = 3;
const SHARE: usize = 6;
const LIMIT: usize = 14;
/// The columns that hold words, and are aligned to the left.
const WORDS: [usize; 4] = [0, 2, LIMIT, COLUMNS - 1];
/// The most rails, and the most counters of one side, that are listed under one row.
const MOST_RAILS: usize = 16;
const MOST_COUNTERS: usize = 4;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.runs.is_empty() {
            self.table(f)?;
        }
        let notes = [self.conclusions(), self.explanations(), self.caveats()].concat();
        if !self.runs.is_empty() && !notes.is_empty() {
            writeln!(f)?;
        }
        notes.iter().try_for_each(|note| writeln!(f, "{}", plain(note)))
    }
}

impl Report {
    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.side_by_side();
        let headings = [0, 1].map(|line| HEADINGS.map(|heading| heading[line].to_owned()));
        let mut rows: Vec<_> =
            headings.into_iter().chain(runs.iter().copied().map(cells)).collect();
        let wanted = [
            (IN_FLIGHT, self.is_sweep()),
            (SHARE, runs.iter().any(|run| run.ceiling.is_some())),
            (LIMIT, runs.iter().any(|run| run.limit.is_some())),
        ];
        for (column, _) in wanted.into_iter().filter(|&(_, wanted)| !wanted) {
            rows.iter_mut().for_each(|row| row[column].clear());
        }
        let details = [Vec::new(), Vec::new()].into_iter().chain(runs.into_iter().map(details));
        for (line, details) in columns(&rows, &WORDS).iter().zip(details) {
            writeln!(f, "{line}")?;
            details.iter().try_for_each(|line| writeln!(f, "  {}", plain(line)))?;
        }
        Ok(())
    }

    /// Whether some work was run at several concurrencies.
    pub(super) fn is_sweep(&self) -> bool {
        let work = |run: &Run| (run.net.clone(), run.test, run.size);
        self.runs.windows(2).any(|pair| work(&pair[0]) == work(&pair[1]))
    }
}

/// The lines under a row: its rails, unless each client had one direct way to each server, its
/// retries, and the counters that rose.
fn details(run: &Run) -> Vec<String> {
    let rails = run.rails.as_deref().unwrap_or_default();
    let simple = rails.len() <= run.to.len() * run.from.len().max(1)
        && rails.iter().all(|rail| rail.gateway.is_none());
    let listed = if simple { &[] } else { &rails[..rails.len().min(MOST_RAILS)] };
    let line = |rail: &RailShare| {
        let RailShare { local, peer, gateway, share, .. } = rail;
        let via = gateway.as_ref().map_or(String::new(), |gateway| format!(" via {gateway}"));
        format!("{:5.1}%  {local} -> {peer}{via}", share * 100.0)
    };
    let mut lines: Vec<_> = listed.iter().map(line).collect();
    if !simple && rails.len() > listed.len() {
        lines.push(format!("and {} more rails, which --json lists", rails.len() - listed.len()));
    }
    if run.retries > 0 {
        let noun = if run.retries == 1 { "retry" } else { "retries" };
        let stall = run.longest_stall_s.map(|stall| format!(", longest stall {} s", Figure(stall)));
        lines.push(format!("{} {noun}{}", run.retries, stall.unwrap_or_default()));
    }
    lines.extend([Role::Client, Role::Server].into_iter().filter_map(|role| counters(run, role)));
    lines
}

fn counters(run: &Run, role: Role) -> Option<String> {
    let risen: Vec<_> = run.counters.iter().flatten().filter(|rise| rise.role == role).collect();
    let several = if role == Role::Client { run.from.len() > 1 } else { run.to.len() > 1 };
    let item = |CounterRise { host, name, rise, .. }: &CounterRise| {
        if several { format!("{name} +{rise} on {host}") } else { format!("{name} +{rise}") }
    };
    let mut items: Vec<_> = risen.iter().copied().take(MOST_COUNTERS).map(item).collect();
    if risen.len() > items.len() {
        items.push(format!("and {} more, which --json lists", risen.len() - items.len()));
    }
    (!items.is_empty()).then(|| format!("{role}: {}", items.join(", ")))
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
        run.series(),
        run.concurrency.to_string(),
        figure(bulk.then_some(run.mib_per_s)),
        figure(bulk.then_some(Rate::of_mib(run.mib_per_s).0 / 1e9)),
        run.ceiling.as_ref().map_or("-".into(), |ceiling| format!("{:.0}%", ceiling.share * 100.0)),
        figure(Some(run.ops_per_s)),
        figure(run.latency_us.map(|latency| latency.p50)),
        figure(run.latency_us.map(|latency| latency.p99)),
        format!("{} + {}", cores(run.cpu.client), cores(run.cpu.server)),
        figure(run.cpu_s_per_gib),
        figure(run.host_cpu_s_per_gib),
        run.errors.to_string(),
        run.limit.as_ref().map_or("-".into(), |limit| limit.kind.to_string()),
        run.labels.join(", "),
    ]
}
