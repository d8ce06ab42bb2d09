//! Which runs are charted against each other.

use std::collections::BTreeSet;

use lnet_facts::text::Size;
use lnet_report::{Report, Run};
use lnet_selftest::Test;

use super::{
    chart::{self, Kind, Point, Series},
    colour,
};
use crate::page::Text;

/// For each test, a row of charts by size. A sweep adds one by concurrency.
pub(super) fn sections(report: &Report) -> String {
    let mut html = String::new();
    for test in [Test::Write, Test::Read, Test::Ping] {
        let runs: Vec<_> =
            report.runs.iter().chain(&report.raw).filter(|run| run.test == test).collect();
        let Some(largest) = runs.iter().map(|run| run.size).max() else { continue };
        let lnet = runs.iter().copied().filter(|run| !run.raw && run.size == largest);
        let by_depth: Vec<_> = lnet.collect();
        let is_sweep = by_depth.windows(2).any(|pair| pair[0].net == pair[1].net);
        let name = match test {
            _ if by_depth.iter().any(|run| run.is_bidirectional()) => "Bidirectional transfers",
            Test::Write => "Writes",
            _ => "Reads",
        };
        if test != Test::Ping {
            let note = if is_sweep { "by size, at the highest concurrency" } else { "by size" };
            html +=
                &section(report, name, note, &runs, |run| run.size, |size| Size(size).to_string());
        }
        if test == Test::Ping || is_sweep {
            let name = if test == Test::Ping {
                "Pings".into()
            } else {
                format!("{name} of {}", Size(largest))
            };
            let label = |count| format!("{count} in flight");
            html +=
                &section(report, &name, "by concurrency", &by_depth, |run| run.concurrency, label);
        }
    }
    html
}

fn section(
    report: &Report,
    title: &str,
    note: &str,
    runs: &[&Run],
    group: fn(&Run) -> usize,
    label: fn(usize) -> String,
) -> String {
    let groups = BTreeSet::from_iter(runs.iter().map(|run| group(run)));
    let labels: Vec<_> = groups.iter().copied().map(label).collect();
    let lines = BTreeSet::from_iter(
        runs.iter().map(|run| (colour(report, &run.net), run.raw, run.series())),
    );
    let class = |colour: &str, raw: bool| format!("{colour}{}", if raw { " raw" } else { "" });
    let chart = |title, unit, kind, point: fn(&Run) -> Option<Point>| {
        let series = lines.iter().map(|(colour, raw, name)| {
            let at = |&wanted: &usize| {
                let here = runs.iter().filter(|run| group(run) == wanted && run.series() == *name);
                point(here.max_by_key(|run| run.concurrency)?)
            };
            Series {
                name: name.clone(),
                class: class(colour, *raw),
                points: groups.iter().map(at).collect(),
            }
        });
        chart::figure(title, unit, kind, &labels, &series.collect::<Vec<_>>())
    };
    let latency =
        match runs.iter().filter_map(|run| run.latency_us).any(|latency| latency.p99 > 1e4) {
            true => chart("Latency", "ms, median and p99", Kind::Dots, |run| latency(run, 1e3)),
            false => chart("Latency", "µs, median and p99", Kind::Dots, |run| latency(run, 1.0)),
        };
    let (rate, cpu) = if runs.iter().all(|run| run.size == 0) {
        (
            chart("Rate", "operations a second", Kind::Bars, |run| alone(run.ops_per_s)),
            chart("CPU", "µs for each ping, both processes", Kind::Bars, |run| {
                let seconds =
                    [run.cpu.client?, run.cpu.server?].map(|time| time.user_s + time.system_s);
                alone((seconds[0] + seconds[1]) * 1e6 / run.ops as f64)
            }),
        )
    } else {
        (
            chart("Throughput", "MiB/s", Kind::Bars, |run| {
                Some(Point {
                    value: run.mib_per_s,
                    above: run.ceiling.as_ref().map(|most| most.mib_per_s),
                })
            }),
            match runs.iter().any(|run| run.host_cpu_s_per_gib.is_some()) {
                true => chart("CPU", "seconds per GiB, both hosts", Kind::Bars, |run| {
                    alone(run.host_cpu_s_per_gib?)
                }),
                false => chart("CPU", "seconds per GiB, both processes", Kind::Bars, |run| {
                    alone(run.cpu_s_per_gib?)
                }),
            },
        )
    };
    let key = |(colour, raw, name): &(String, bool, String)| {
        format!(r#"<span class="key {}">{}</span>"#, class(colour, *raw), Text(name))
    };
    let mut keys: String = lines.iter().map(key).collect();
    if runs.iter().any(|run| run.ceiling.is_some()) {
        keys += r#"<span class="key ceiling">ceiling</span>"#;
    }
    format!(
        "<section><header><h2>{title} <small>{note}</small></h2>{keys}</header>\
         <div class=charts>{rate}{latency}{cpu}</div></section>\n"
    )
}

fn latency(run: &Run, unit_us: f64) -> Option<Point> {
    run.latency_us.map(|time| Point { value: time.p50 / unit_us, above: Some(time.p99 / unit_us) })
}

fn alone(value: f64) -> Option<Point> {
    Some(Point { value, above: None })
}
