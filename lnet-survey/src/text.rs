//! The report in words, around its matrix.

use std::fmt;

use lnet_facts::text::{Figure, Size, printable};

use crate::{Bottleneck, Report, Status, matrix};

/// The most findings of one kind that are spelt out.
const MOST_LINES: usize = 20;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&self.heading()))?;
        if !self.flows.is_empty() {
            writeln!(f)?;
            matrix::draw(self, f)?;
        }
        writeln!(f)?;
        self.lines().iter().try_for_each(|line| writeln!(f, "{}", printable(line)))
    }
}

impl Report {
    /// One line on what was measured.
    pub fn heading(&self) -> String {
        let Self { pattern, concurrency, seconds, test, .. } = self;
        let size = if self.size == 0 { String::new() } else { format!("{} ", Size(self.size)) };
        let nodes = self.nodes.len();
        format!(
            "{nodes} nodes, {pattern}: {size}{test}s, {concurrency} in flight, {seconds} s a flow"
        )
    }

    /// A rate as the matrix shows it: pings by their round trip.
    pub fn figure(&self, rate: f64) -> Figure {
        Figure(if self.size == 0 { self.concurrency as f64 * 1e6 / rate } else { rate })
    }

    /// The unit of the rates, as it is printed.
    pub fn figure_unit(&self) -> &'static str {
        if self.size == 0 { "µs a round trip" } else { "MiB/s" }
    }

    /// `rate` as a share of the typical rate.
    pub fn share(&self, rate: f64) -> f64 {
        rate / self.typical.unwrap_or(rate)
    }

    pub(crate) fn compare(&self, rate: f64) -> String {
        let (figure, unit) = (self.figure(rate), self.figure_unit());
        format!("{figure} {unit}, {:.0}% of the typical rate", 100.0 * self.share(rate))
    }

    /// The findings, as sentences.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(typical) = self.typical {
            let (figure, unit) = (self.figure(typical), self.figure_unit());
            let percent = 100.0 * self.threshold;
            lines.push(format!(
                "Typical: {figure} {unit}. Slow is below {percent:.0}% of that rate."
            ));
        }
        if let (Some(total), Some(flow)) = (self.total, self.flows.first()) {
            let (way, node) =
                if self.test == "read" { ("from", &flow.from) } else { ("into", &flow.to) };
            lines.push(format!("In all: {} {} {way} {node}.", Figure(total), self.unit));
        }
        if let Some(bytes) = self.verified_bytes.filter(|&bytes| bytes > 0) {
            let mib = Figure(bytes as f64 / f64::from(1 << 20));
            lines.push(format!("Every byte of the warm-ups was verified, {mib} MiB in all."));
        }
        for Bottleneck { groups, mib_per_s } in &self.bottlenecks {
            let rate = Figure(*mib_per_s);
            lines.push(format!(
                "bottleneck: these two groups share {rate} MiB/s each way, as over one uplink:"
            ));
            lines.extend(groups.iter().map(|group| format!("  {}", group.join(" "))));
        }
        for status in [Status::Down, Status::Failed, Status::Slow, Status::Suspect] {
            let nodes = self.nodes.iter().filter(|node| node.status == status).map(|node| {
                let nid = node.nid.as_ref().filter(|nid| !node.name.ends_with(*nid));
                let nid = nid.map(|nid| format!(" ({nid})")).unwrap_or_default();
                format!("{status}: {}{nid}: {}", node.name, node.reason.as_deref().unwrap_or("?"))
            });
            lines.extend(first_few(nodes.collect()));
        }
        let pairs = self.flows.iter().filter(|flow| flow.unexplained).map(|flow| {
            let (from, to) = (&flow.from, &flow.to);
            match flow.rate {
                Some(rate) => format!("slow pair: {from} to {to}: {}", self.compare(rate)),
                None => format!(
                    "failed pair: {from} to {to}: {}",
                    flow.reason.as_deref().unwrap_or("?")
                ),
            }
        });
        lines.extend(first_few(pairs.collect()));
        lines.extend(self.shortfall());
        lines.extend(self.notes.iter().map(|note| format!("note: {note}")));
        if self.interrupted {
            lines.push("Interrupted: this is what was measured until then.".into());
        } else if self.flows.is_empty() {
            lines.push("Nothing was measured: no two nodes could work together.".into());
        } else if self.is_sound() {
            lines.push("No node or pair stands out.".into());
        }
        lines
    }
}

fn first_few(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_LINES {
        let more = lines.split_off(MOST_LINES).len();
        lines.push(format!("  and {more} more, which --json lists"));
    }
    lines
}
