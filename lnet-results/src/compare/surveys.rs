//! Two surveys, node by node.

use std::{collections::HashMap, path::Path};

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::{Figure, columns, file_name, printable};
use lnet_survey::{Cause, NodeReport, Report, Status};
use serde::Serialize;

use super::{
    Source,
    layout::word,
    results::{BETWEEN_PINGS, Outcome, least_ratio},
};
use crate::spreadsheet;

/// A normal distribution's standard deviation, over its median deviation.
const SPREAD_PER_DEVIATION: f64 = 1.48;

/// It serialises as `--json` prints it.
#[derive(Serialize)]
pub(super) struct Comparison<'a> {
    version: u32,
    pub(super) regression: bool,
    tolerance: f64,
    /// The greatest loss that is put down to noise and tolerance.
    allowance: f64,
    unit: &'a str,
    a: Source<'a>,
    b: Source<'a>,
    /// The typical rates of A and B.
    typical: [Option<f64>; 2],
    nodes: Vec<Row<'a>>,
    /// Whether B has a bottleneck, where A had none.
    new_bottleneck: bool,
    /// The pairs that are slow or fail in B with neither end to blame, and were not so in A.
    new_bad_pairs: Vec<[&'a str; 2]>,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    outcome: Outcome,
    /// B's rate over A's, less 1, in the direction that did worse.
    change: Option<f64>,
    a: Option<&'a NodeReport>,
    b: Option<&'a NodeReport>,
}

impl<'a> Comparison<'a> {
    pub(super) fn new(
        [(a_file, a), (b_file, b)]: [(&Path, &'a Report); 2],
        tolerance: f64,
    ) -> Result<Self, Error> {
        let refusal = |what: &str, fix| {
            let cause = format!("{} and {} {what}", file_name(a_file), file_name(b_file));
            Err(Error::new(ErrorKind::InvalidInput, cause).with_fix(fix))
        };
        let work = |it: &'a Report| (&it.test, it.size, it.pattern == "many-to-one");
        if work(a) != work(b) {
            return refusal(
                "measured different things",
                "save both with the same --pattern, --test and --size",
            );
        }
        let between = if a.size == 0 { BETWEEN_PINGS } else { 0.0 };
        let least = (1.0 - tolerance) * least_ratio(spread(a).hypot(spread(b)).hypot(between));
        let mut later: HashMap<_, _> = b.nodes.iter().map(|node| (&node.name, node)).collect();
        let mut nodes = Vec::new();
        for node in &a.nodes {
            nodes.push(Row::new(&node.name, Some(node), later.remove(&node.name), least));
        }
        if nodes.iter().all(|row| row.b.is_none()) {
            return refusal("have no node in common", "name the nodes the same way in both");
        }
        let added = b.nodes.iter().filter(|node| later.contains_key(&node.name));
        nodes.extend(added.map(|node| Row::new(&node.name, None, Some(node), least)));

        let (known, mut new_bad_pairs) = (bad_pairs(a), bad_pairs(b));
        new_bad_pairs.retain(|pair| known.binary_search(pair).is_err());
        let new_bottleneck = a.bottlenecks.is_empty() && !b.bottlenecks.is_empty();
        let is_worse = |row: &Row<'_>| {
            matches!(row.outcome, Outcome::Worse | Outcome::Failed | Outcome::OnlyA)
        };
        let mut warnings = Vec::new();
        for (name, report) in [("A", a), ("B", b)] {
            warnings.extend(report.interrupted.then(|| format!("{name} was interrupted")));
            warnings
                .extend(report.notes.iter().map(|note| format!("in {name}: {}", printable(note))));
        }
        warnings.extend(
            (a.concurrency != b.concurrency)
                .then(|| format!("A kept {} in flight, and B {}", a.concurrency, b.concurrency)),
        );
        Ok(Self {
            version: 1,
            regression: nodes.iter().any(is_worse) || new_bottleneck || !new_bad_pairs.is_empty(),
            tolerance,
            allowance: 1.0 - least,
            unit: &a.unit,
            a: Source { file: file_name(a_file), started: a.started.as_deref() },
            b: Source { file: file_name(b_file), started: b.started.as_deref() },
            typical: [a.typical, b.typical],
            nodes,
            new_bottleneck,
            new_bad_pairs,
            warnings,
        })
    }

    /// Only the nodes that changed are listed.
    pub(super) fn text(&self) -> String {
        let mut lines = vec![self.a.line("A"), self.b.line("B"), String::new()];
        let changed: Vec<_> =
            self.nodes.iter().filter(|row| row.outcome != Outcome::Same).collect();
        if !changed.is_empty() {
            let headings = ["node", "sends", "receives", "change", "status", "", "why"];
            let mut rows = vec![headings.map(String::from)];
            rows.extend(changed.iter().map(|row| row.cells()));
            lines.extend(columns(&rows, &[0, 4, 5, 6]));
            lines.push(String::new());
        }
        let (typical, allowed) = (step(self.typical.map(figure)), 100.0 * self.allowance);
        lines.push(printable(&format!(
            "Typical: {typical} {}. A loss of up to {allowed:.1}% is put down to noise.",
            self.unit
        )));
        lines.extend(self.new_bottleneck.then(|| "B has a bottleneck that A did not.".into()));
        for [from, to] in &self.new_bad_pairs {
            lines.push(printable(&format!("The pair {from} to {to} has become slow, or fails.")));
        }
        let verdict = if self.regression { "Regression" } else { "No regression" };
        lines.push(format!("{verdict}: {} of {} nodes changed.", changed.len(), self.nodes.len()));
        lines.join("\n") + "\n"
    }

    pub(super) fn csv(&self) -> String {
        spreadsheet::csv(
            &self.nodes,
            &[
                ("node", |row| row.name.into()),
                ("outcome", |row| word(row.outcome).replace(' ', "_").to_lowercase().into()),
                ("change", |row| row.change.into()),
                ("a_status", |row| row.a.map(|node| node.status.to_string()).into()),
                ("b_status", |row| row.b.map(|node| node.status.to_string()).into()),
                ("a_send", |row| row.a.and_then(|node| node.send).into()),
                ("b_send", |row| row.b.and_then(|node| node.send).into()),
                ("a_receive", |row| row.a.and_then(|node| node.receive).into()),
                ("b_receive", |row| row.b.and_then(|node| node.receive).into()),
                ("b_reason", |row| row.b.and_then(|node| node.reason.as_deref()).into()),
            ],
        )
    }
}

impl<'a> Row<'a> {
    /// `least` is the lowest ratio of B's rate to A's that is no loss.
    fn new(
        name: &'a str,
        a: Option<&'a NodeReport>,
        b: Option<&'a NodeReport>,
        least: f64,
    ) -> Self {
        let (Some(old), Some(new)) = (a, b) else {
            let outcome = if b.is_none() { Outcome::OnlyA } else { Outcome::OnlyB };
            return Self { name, outcome, change: None, a, b };
        };
        let rates = [old.send.zip(new.send), old.receive.zip(new.receive)].into_iter().flatten();
        let ratios: Vec<_> =
            rates.filter(|&(old, _)| old > 0.0).map(|(old, new)| new / old).collect();
        let ratio = ratios.iter().copied().reduce(f64::min);
        let is_new = |cause: &Cause| !old.causes.contains(cause);
        let outcome = match (old.status >= Status::Failed, new.status >= Status::Failed) {
            (false, true) => Outcome::Failed,
            (true, false) if new.status != Status::Untested => Outcome::Better,
            (true, _) => Outcome::Same,
            _ if new.status == Status::Untested && old.status != new.status => Outcome::OnlyA,
            _ if ratio.is_some_and(|ratio| ratio < least) => Outcome::Worse,
            _ if new.causes.iter().any(is_new) => Outcome::Worse,
            _ if ratios.iter().any(|ratio| ratio * least > 1.0) => Outcome::Better,
            _ if new.causes.len() < old.causes.len() => Outcome::Better,
            _ => Outcome::Same,
        };
        Self { name, outcome, change: ratio.map(|ratio| ratio - 1.0), a, b }
    }

    fn cells(&self) -> [String; 7] {
        let both = [self.a, self.b];
        [
            self.name.into(),
            step(both.map(|node| figure(node.and_then(|node| node.send)))),
            step(both.map(|node| figure(node.and_then(|node| node.receive)))),
            self.change.map_or("-".into(), |change| format!("{:+.1}%", change * 100.0)),
            step(both.map(|node| node.map_or("-".into(), |node| node.status.to_string()))),
            word(self.outcome).into(),
            self.b.and_then(|node| node.reason.clone()).unwrap_or_default(),
        ]
    }
}

/// How far a survey's flows lie from their median, as a share of it. A few bad ones do not count.
fn spread(report: &Report) -> f64 {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or(0.0)
    };
    let sound = report.flows.iter().filter(|flow| flow.status == Status::Ok);
    let rates: Vec<_> = sound.filter_map(|flow| flow.rate).collect();
    let middle = median(rates.clone());
    let deviation = median(rates.iter().map(|rate| (rate - middle).abs()).collect());
    if middle > 0.0 { SPREAD_PER_DEVIATION * deviation / middle } else { 0.0 }
}

fn bad_pairs(report: &Report) -> Vec<[&str; 2]> {
    let bad = report.flows.iter().filter(|flow| flow.unexplained);
    let mut pairs: Vec<_> = bad.map(|flow| [&*flow.from, &*flow.to]).collect();
    pairs.sort_unstable();
    pairs
}

fn figure(rate: Option<f64>) -> String {
    rate.map_or("-".into(), |rate| Figure(rate).to_string())
}

fn step([a, b]: [String; 2]) -> String {
    if a == b { a } else { format!("{a} -> {b}") }
}
