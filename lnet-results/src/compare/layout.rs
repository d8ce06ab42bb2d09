//! A comparison as text, and as CSV.

use lnet_facts::text::{Figure, Size, columns};

use super::{
    results::{Figures, Outcome, Row},
    selftests::Comparison,
    settings::Change,
};
use crate::spreadsheet::{self, Cell};

const HEADINGS: [&str; 13] = [
    "test",
    "size",
    "net",
    "in flight",
    "A",
    "B",
    "",
    "change",
    "allowed",
    "p99 µs",
    "CPU s/GiB",
    "limit",
    "",
];
const WORDS: [usize; 5] = [0, 2, 6, 11, 12];

/// A line of the CSV, which holds both kinds.
enum Line<'a> {
    Run(&'a Row<'a>),
    Setting(&'a Change),
}

impl Comparison<'_> {
    pub(super) fn text(&self) -> String {
        let mut lines = vec![self.a.line("A"), self.b.line("B"), String::new()];
        let rows = [HEADINGS.map(String::from)].into_iter().chain(self.runs.iter().map(cells));
        lines.extend(columns(&rows.collect::<Vec<_>>(), &WORDS));
        lines.push(String::new());
        if self.settings.is_empty() {
            lines.push("No known setting has changed.".into());
        } else {
            let known = |value: &Option<String>| value.clone().unwrap_or_else(|| "-".into());
            let row =
                |Change { of, name, a, b }: &Change| [of.clone(), name.clone(), known(a), known(b)];
            let rows = [["where", "setting", "A", "B"].map(String::from)].into_iter();
            let rows: Vec<_> = rows.chain(self.settings.iter().map(row)).collect();
            lines.extend(columns(&rows, &[0, 1, 2, 3]));
            lines.push(String::new());
        }
        lines.push(self.verdict());
        lines.join("\n") + "\n"
    }

    fn verdict(&self) -> String {
        let count = |wanted: &[Outcome]| {
            self.runs.iter().filter(|row| wanted.contains(&row.outcome)).count()
        };
        let parts = [
            (count(&[Outcome::Failed]), "failed"),
            (count(&[Outcome::Worse]), "worse"),
            (count(&[Outcome::Better]), "better"),
            (count(&[Outcome::Same]), "within noise"),
            (count(&[Outcome::OnlyA]), "missing from B"),
            (count(&[Outcome::OnlyB]), "only in B"),
        ];
        let parts = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"));
        let verdict = if self.regression { "Regression" } else { "No regression" };
        format!("{verdict}: {}.", parts.collect::<Vec<_>>().join(", "))
    }

    pub(super) fn csv(&self) -> String {
        let lines = self.runs.iter().map(Line::Run).chain(self.settings.iter().map(Line::Setting));
        spreadsheet::csv(
            &lines.collect::<Vec<_>>(),
            &[
                ("kind", |line| if line.row().is_some() { "run" } else { "setting" }.into()),
                ("net", |line| line.row().map(|row| row.net).into()),
                ("layer", |line| line.row().map(|row| if row.raw { "raw" } else { "lnet" }).into()),
                ("test", |line| line.row().map(|row| row.test.to_string()).into()),
                ("size", |line| line.row().map(|row| row.size).into()),
                ("concurrency", |line| line.row().map(|row| row.run.concurrency).into()),
                ("outcome", |line| {
                    line.row().map(|row| word(row.outcome).replace(' ', "_").to_lowercase()).into()
                }),
                ("change", |line| line.row().and_then(|row| row.change).into()),
                ("allowance", |line| line.row().and_then(|row| row.allowance).into()),
                ("a_mib_per_s", |line| line.figure(0, |side| Some(side.mib_per_s))),
                ("b_mib_per_s", |line| line.figure(1, |side| Some(side.mib_per_s))),
                ("a_ops_per_s", |line| line.figure(0, |side| Some(side.ops_per_s))),
                ("b_ops_per_s", |line| line.figure(1, |side| Some(side.ops_per_s))),
                ("a_p99_us", |line| line.figure(0, p99)),
                ("b_p99_us", |line| line.figure(1, p99)),
                ("a_cpu_s_per_gib", |line| line.figure(0, |side| side.cpu_s_per_gib)),
                ("b_cpu_s_per_gib", |line| line.figure(1, |side| side.cpu_s_per_gib)),
                ("of", |line| line.setting().map(|change| &*change.of).into()),
                ("setting", |line| line.setting().map(|change| &*change.name).into()),
                ("a_value", |line| line.setting().and_then(|change| change.a.as_deref()).into()),
                ("b_value", |line| line.setting().and_then(|change| change.b.as_deref()).into()),
            ],
        )
    }
}

impl Line<'_> {
    fn row(&self) -> Option<&Row<'_>> {
        if let Self::Run(row) = self { Some(row) } else { None }
    }

    fn setting(&self) -> Option<&Change> {
        if let Self::Setting(change) = self { Some(change) } else { None }
    }

    fn figure(&self, side: usize, of: fn(Figures<'_>) -> Option<f64>) -> Cell {
        self.row().and_then(|row| of([row.a, row.b][side]?)).into()
    }
}

fn p99(side: Figures<'_>) -> Option<f64> {
    side.latency_us.map(|latency| latency.p99)
}

pub(super) fn word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Same => "same",
        Outcome::Better => "better",
        Outcome::Worse => "WORSE",
        Outcome::Failed => "FAILED",
        Outcome::OnlyA => "only A",
        Outcome::OnlyB => "only B",
    }
}

fn cells(row: &Row<'_>) -> [String; 13] {
    let bulk = row.size > 0;
    let both = |of: &dyn Fn(Figures<'_>) -> Option<String>| {
        [row.a, row.b].map(|side| side.and_then(of).unwrap_or_else(|| "-".into()))
    };
    let figure = |value: f64| Figure(value).to_string();
    let step = |[a, b]: [String; 2]| {
        if a == b || row.a.is_none() {
            b
        } else if row.b.is_none() {
            a
        } else {
            format!("{a} -> {b}")
        }
    };
    let [a, b] = both(&|side| Some(figure(if bulk { side.mib_per_s } else { side.ops_per_s })));
    [
        if row.run.is_bidirectional() { "both".into() } else { row.test.to_string() },
        if bulk { Size(row.size).to_string() } else { "-".into() },
        row.run.series(),
        step(both(&|side| Some(side.concurrency.to_string()))),
        a,
        b,
        if bulk { "MiB/s" } else { "ops/s" }.into(),
        row.change.map_or("-".into(), |change| format!("{:+.1}%", change * 100.0)),
        row.allowance.map_or("-".into(), |loss| format!("-{:.1}%", loss * 100.0)),
        step(both(&|side| p99(side).map(figure))),
        step(both(&|side| side.cpu_s_per_gib.map(figure))),
        step(both(&|side| side.limit.map(|limit| limit.kind.to_string()))),
        word(row.outcome).into(),
    ]
}
