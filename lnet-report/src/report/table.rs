//! The report as text.

use std::fmt;

use lnet_facts::text::{Figure, Rate, Size, columns, printable};
use lnet_selftest::{Stall, Test};

use super::{CounterRise, CpuTime, NodeRate, RailShare, Report, Role, Run};

const COLUMNS: usize = 17;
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
    ["client's", "host"],
    ["", "errors"],
    ["likely", "limit"],
    ["", ""],
];
const IN_FLIGHT: usize = 3;
const SHARE: usize = 6;
const CLIENT_COST: usize = 13;
const LIMIT: usize = 15;
/// The columns that hold words, and are aligned to the left.
const WORDS: [usize; 4] = [0, 2, LIMIT, COLUMNS - 1];
/// The most rails, and the most counters of one side, that are listed under one row.
const MOST_RAILS: usize = 16;
const MOST_COUNTERS: usize = 4;
const MOST_NODES: usize = 32;
const MOST_STALLS: usize = 5;
/// A run of this many seconds is a burn-in, whose worst interval is worth a line.
const BURN_IN: f64 = 10.0;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.runs.is_empty() {
            self.table(f)?;
        }
        let notes = [self.conclusions(), self.explanations(), self.caveats()].concat();
        if !self.runs.is_empty() && !notes.is_empty() {
            writeln!(f)?;
        }
        notes.iter().try_for_each(|note| writeln!(f, "{}", printable(note)))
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
            (
                CLIENT_COST,
                runs.iter()
                    .any(|run| run.client_cpu_s_per_gib.is_some() && run.cpu.server.is_none()),
            ),
            (LIMIT, runs.iter().any(|run| run.limit.is_some())),
        ];
        for (column, _) in wanted.into_iter().filter(|&(_, wanted)| !wanted) {
            rows.iter_mut().for_each(|row| row[column].clear());
        }
        let details = [Vec::new(), Vec::new()].into_iter().chain(runs.into_iter().map(details));
        for (line, details) in columns(&rows, &WORDS).iter().zip(details) {
            writeln!(f, "{line}")?;
            details.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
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
    lines.extend(run.directions.map(|both| {
        let [write, read] = [both.write_mib_per_s, both.read_mib_per_s].map(Figure);
        format!("{write} MiB/s to the servers, and {read} MiB/s from them")
    }));
    lines.extend([Role::Client, Role::Server].into_iter().flat_map(|role| nodes(run, role)));
    lines.extend(run.stalls_in_words());
    lines.extend(run.worst_interval_in_words());
    if run.retries > 0 {
        let noun = if run.retries == 1 { "retry" } else { "retries" };
        let stall = run.longest_stall_s.map(|stall| format!(", longest stall {} s", Figure(stall)));
        lines.push(format!("{} {noun}{}", run.retries, stall.unwrap_or_default()));
    }
    lines.extend([Role::Client, Role::Server].into_iter().filter_map(|role| counters(run, role)));
    lines
}

/// A line for each node of a side that has several, the slowest first.
fn nodes(run: &Run, role: Role) -> Vec<String> {
    let mut nodes: Vec<_> = run.nodes.iter().filter(|node| node.role == role).collect();
    nodes.sort_by(|one, other| one.ops_per_s.total_cmp(&other.ops_per_s));
    let line = |node: &&NodeRate| {
        let mark = if node.slow { "  slow" } else { "" };
        format!("{role} {}: {}{mark}", node.nid, run.rate_in_words(node.ops_per_s))
    };
    let listed = if nodes.len() > 1 { MOST_NODES } else { 0 };
    let mut lines: Vec<_> = nodes.iter().take(listed).map(line).collect();
    if nodes.len() > MOST_NODES {
        lines.push(format!("and {} faster ones, which --json lists", nodes.len() - MOST_NODES));
    }
    lines
}

impl Run {
    /// As in `11.4 MiB/s`, or `300 ops/s` for pings.
    pub fn rate_in_words(&self, ops_per_s: f64) -> String {
        match self.size {
            0 => format!("{} ops/s", Figure(ops_per_s)),
            size => format!("{} MiB/s", Figure(ops_per_s * size as f64 / f64::from(1 << 20))),
        }
    }

    /// The slowest interval with its time, if the run is long enough to be a burn-in.
    pub fn worst_interval_in_words(&self) -> Option<String> {
        let worst = self.worst_interval.filter(|_| self.seconds >= BURN_IN)?;
        let (rate, start) = (self.rate_in_words(worst.ops_per_s), worst.start_s);
        Some(format!("worst interval: {rate}, from {start:.1} to {:.1} s", start + worst.seconds))
    }

    /// The longest stalls with their times, if there were any.
    pub fn stalls_in_words(&self) -> Option<String> {
        let mut longest = self.stalls.clone();
        longest.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        longest.truncate(MOST_STALLS);
        longest.sort_by(|one, other| one.start_s.total_cmp(&other.start_s));
        let item = |stall: &Stall| format!("for {:.1} s at {:.1} s", stall.seconds, stall.start_s);
        let mut items: Vec<_> = longest.iter().map(item).collect();
        if self.stalls.len() > items.len() {
            items.push(format!("and {} more times", self.stalls.len() - items.len()));
        }
        (!items.is_empty()).then(|| format!("stalled {}", items.join(", ")))
    }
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
        if run.is_bidirectional() { "both".into() } else { run.test.to_string() },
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
        figure(run.client_cpu_s_per_gib),
        run.errors.to_string(),
        run.limit.as_ref().map_or("-".into(), |limit| limit.kind.to_string()),
        run.labels.join(", "),
    ]
}
