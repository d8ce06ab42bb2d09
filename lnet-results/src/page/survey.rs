//! A survey's report as one page, with a heat map of its flows.

use std::collections::HashMap;

use lnet_survey::{FlowReport, NodeReport, Report, Status};

use crate::page::{Text, frame, list, prose};

/// With more nodes than this, neighbours share a row and a column.
const MOST_CELLS: usize = 128;
/// The most nodes whose cells have room for their figures.
const MOST_FIGURES: usize = 20;
/// The width of a character in a label, and the most characters that one has.
const LETTER: f64 = 7.4;
const LONGEST_LABEL: usize = 40;

/// A survey's page, with a heat map of its flows.
pub fn page(report: &Report) -> String {
    let class = if report.is_sound() { "" } else { "failed" };
    let body = [list(class, "Findings", &report.lines()), heat_map(report), nodes(report)];
    frame("LNet survey", &report.heading(), report.started.as_deref(), &body)
}

fn heat_map(report: &Report) -> String {
    if report.flows.is_empty() || report.nodes.is_empty() {
        return String::new();
    }
    let nodes = in_groups(report);
    let rows: Vec<_> = nodes.chunks(nodes.len().div_ceil(MOST_CELLS)).collect();
    let mut places = HashMap::new();
    for (row, nodes) in rows.iter().enumerate() {
        places.extend(nodes.iter().map(|node| (&*node.name, row)));
    }
    let labels: Vec<_> = rows.iter().map(|nodes| label(nodes)).collect();
    let longest = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let margin = longest as f64 * LETTER + 10.0;
    let (width, height) = if rows.len() <= MOST_FIGURES { (48.0, 26.0) } else { (13.0, 13.0) };
    let corner =
        |row: usize, column: usize| (margin + column as f64 * width, margin + row as f64 * height);

    let (right, bottom) = corner(rows.len(), rows.len());
    let mut svg = format!(
        r#"<svg class="heat" width="{right}" height="{bottom}" viewBox="0 0 {right} {bottom}" role="img" aria-label="Heat map"><rect x="{margin}" y="{margin}" width="{}" height="{}" fill="var(--rule)"/>"#,
        right - margin,
        bottom - margin,
    );
    for (index, label) in labels.iter().enumerate() {
        let is_named = rows[index].iter().any(|node| node.status > Status::Untested);
        let (class, label) = (if is_named { "named" } else { "" }, Text(label));
        let (x, y) = corner(index, index);
        let (x, y, edge) = (x + width / 2.0 + 4.0, y + height / 2.0 + 4.0, margin - 6.0);
        svg += &format!(
            r#"<text class="{class}" x="{edge}" y="{y}" text-anchor="end">{label}</text><text class="{class}" transform="translate({x} {edge}) rotate(-90)">{label}</text>"#
        );
    }
    for ((row, column), flow) in report.worst_flows(|name| places.get(name).copied()) {
        let ((x, y), fill) = (corner(row, column), fill(report, flow));
        let figure = flow.rate.map(|rate| report.figure(rate).to_string());
        let outcome = match &figure {
            Some(figure) => format!("{figure} {}", report.figure_unit()),
            None => flow.reason.clone().unwrap_or_default(),
        };
        let words = format!("{} to {}: {outcome}", flow.from, flow.to);
        svg += &format!(
            r#"<g><title>{}</title><rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>"#,
            Text(&words)
        );
        if let Some(figure) = figure.filter(|_| rows.len() <= MOST_FIGURES) {
            let (x, y) = (x + width / 2.0, y + height / 2.0 + 4.0);
            svg += &format!(
                r#"<text class="value" x="{x}" y="{y}" text-anchor="middle">{figure}</text>"#
            );
        }
        svg += "</g>";
    }
    let keys = [
        ("sound", "typical"),
        ("half", "half of that"),
        ("tenth", "a tenth"),
        ("broken", "failed"),
        ("untested", "not tested"),
    ];
    let keys = keys.map(|(class, words)| format!(r#"<span class="key {class}">{words}</span>"#));
    let worst = if rows.len() < nodes.len() { "; a cell shows its worst flow" } else { "" };
    format!(
        "<section><header><h2>Flows <small>{}, from row to column{worst}</small></h2>{}</header>{svg}</svg></section>",
        report.figure_unit(),
        keys.concat(),
    )
}

/// The nodes in their order, but with each side of a bottleneck together.
fn in_groups(report: &Report) -> Vec<&NodeReport> {
    let mut nodes: Vec<_> = report.nodes.iter().collect();
    if let Some(bottleneck) = report.bottlenecks.first() {
        let second = &bottleneck.groups[1];
        nodes.sort_by_cached_key(|node| node.nid.as_ref().is_some_and(|nid| second.contains(nid)));
    }
    nodes
}

fn label(nodes: &[&NodeReport]) -> String {
    let name: String = nodes[0].name.chars().take(LONGEST_LABEL).collect();
    if nodes.len() > 1 { format!("{name} +{}", nodes.len() - 1) } else { name }
}

/// From green at the typical rate, through yellow at half of it, to red.
fn fill(report: &Report, flow: &FlowReport) -> String {
    let Some(rate) = flow.rate else { return "#7a1420".into() };
    match report.share(rate) {
        share @ 0.5.. => {
            let part = (share * 2.0 - 1.0).min(1.0);
            format!(
                "hsl({:.0} {:.0}% {:.0}%)",
                45.0 + 95.0 * part,
                90.0 - 45.0 * part,
                62.0 + 4.0 * part
            )
        }
        share => format!("hsl({:.0} 90% 63%)", 90.0 * share.max(0.0)),
    }
}

/// Those that stand out come first.
fn nodes(report: &Report) -> String {
    let mut nodes: Vec<_> = report.nodes.iter().collect();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.status));
    let figure =
        |rate: Option<f64>| rate.map_or("–".into(), |rate| report.figure(rate).to_string());
    let row = |node: &&NodeReport| {
        format!(
            r#"<tr><td>{}<td><span class="tag {status}">{status}</span><td>{}<td>{}<td>{}"#,
            Text(&node.name),
            figure(node.send),
            figure(node.receive),
            prose(node.reason.as_deref().unwrap_or_default()),
            status = node.status,
        )
    };
    format!(
        "<section><header><h2>Nodes <small>{}, the median of each one's flows</small></h2></header>\
         <table class=nodes><thead><tr><th>Node<th>Status<th>Sends<th>Receives<th>Why<tbody>{}</table></section>",
        report.figure_unit(),
        nodes.iter().map(row).collect::<String>(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/results/survey-version-1.json");

    #[test]
    fn every_flow_has_a_cell_and_no_name_becomes_markup() {
        let tainted = SAMPLE.replace("@tcp", r#"\"'><script>`<script>\u001b"#);
        let report: Report = serde_json::from_str(&tainted).unwrap();
        let page = page(&report);
        assert_eq!(page.matches("<g><title>").count(), report.flows.len());
        for word in ["<script", "\"'", "\u{1b}", "src=", "href=", "NaN"] {
            assert!(!page.contains(word), "{word}");
        }
    }
}
