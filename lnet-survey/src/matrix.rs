//! The flows as a matrix: figures for a few nodes, and one character a cell for many.

use std::{collections::HashMap, fmt};

use lnet_facts::text::printable;

use crate::{FlowReport, Report, Status};

/// The most nodes whose figures fit across a terminal.
const MOST_FIGURES: usize = 12;
/// With more nodes than this, neighbours share a row and a column.
const MOST_CELLS: usize = 64;

pub(crate) fn draw(report: &Report, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let block = report.nodes.len().div_ceil(MOST_CELLS).max(1);
    let places: HashMap<_, _> =
        report.nodes.iter().enumerate().map(|(index, node)| (&*node.name, index / block)).collect();
    let cells = report.worst_flows(|name| places.get(name).copied());

    let has_figures = report.nodes.len() <= MOST_FIGURES;
    let text = |flow| if has_figures { figure(report, flow) } else { glyph(report, flow).into() };
    let widest = cells.values().map(|flow| text(flow).len()).max().unwrap_or(0);
    let width = if has_figures { widest.max(3) + 1 } else { 1 };
    let rows: Vec<_> = report.nodes.chunks(block).collect();
    let digits = report.nodes.len().to_string().len();
    let label = |row: usize| {
        let more =
            if rows[row].len() > 1 { format!(" +{}", rows[row].len() - 1) } else { String::new() };
        format!("{:>digits$} {}{more}", row * block + 1, printable(&rows[row][0].name))
    };
    let margin = (0..rows.len()).map(|row| label(row).chars().count()).max().unwrap_or(0) + 1;
    // The formatter panics on a great width, and another rank may send any name.
    let margin = margin.min(200);

    let heading = |column: usize| match column * block + 1 {
        number if has_figures => format!("{:>width$}", format!("{number} ")),
        number if column.is_multiple_of(8) => format!("{number:<8}"),
        _ => String::new(),
    };
    let headings: String = (0..rows.len()).map(heading).collect();
    writeln!(f, "{:margin$}{}", "", headings.trim_end())?;
    for (row, nodes) in rows.iter().enumerate() {
        let mut line = format!("{:margin$}", label(row));
        for column in 0..rows.len() {
            let flow = cells.get(&(row, column));
            let empty = if has_figures && row == column { "- " } else { "" };
            let cell = format!("{:>width$}", flow.map_or(empty.into(), |flow| text(flow)));
            line += &paint(cell, flow.map_or(Status::Ok, |flow| flow.status), f.alternate());
        }
        let worst = nodes.iter().map(|node| node.status).max().unwrap_or(Status::Ok);
        if worst != Status::Ok {
            line += &paint(format!("  {worst}"), worst, f.alternate());
        }
        writeln!(f, "{}", line.trim_end())?;
    }
    writeln!(f)?;
    if has_figures {
        return writeln!(f, "{}, from row to column: * slow, X failed", report.figure_unit());
    }
    writeln!(f, "From row to column: . sound, 0-9 slow (tenths of the typical rate), X failed")?;
    if block > 1 {
        writeln!(f, "A cell shows the worst flow between two groups of {block} nodes.")?;
    }
    Ok(())
}

fn figure(report: &Report, flow: &FlowReport) -> String {
    let mark = if flow.status == Status::Slow { '*' } else { ' ' };
    flow.rate.map_or("X ".into(), |rate| format!("{}{mark}", report.figure(rate)))
}

fn glyph(report: &Report, flow: &FlowReport) -> char {
    match flow.rate {
        None => 'X',
        Some(_) if flow.status == Status::Ok => '.',
        Some(rate) => char::from(b'0' + ((10.0 * report.share(rate)) as u8).min(9)),
    }
}

fn paint(text: String, status: Status, in_colour: bool) -> String {
    match status {
        Status::Slow | Status::Suspect if in_colour => format!("\x1b[33m{text}\x1b[0m"),
        Status::Failed | Status::Down if in_colour => format!("\x1b[1;31m{text}\x1b[0m"),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_of_any_length_is_drawn() {
        let name = "x".repeat(70_000);
        let report = json!({
            "version": 1, "pattern": "all", "test": "write", "size": 8, "concurrency": 1,
            "seconds": 1, "unit": "MiB/s", "threshold": 0.8, "notes": [], "interrupted": false,
            "nodes": [{ "name": name, "status": "ok" }],
            "flows": [{ "from": name, "to": name, "status": "ok", "unexplained": false }],
        });
        assert!(serde_json::from_value::<Report>(report).unwrap().to_string().contains(&name));
    }
}
