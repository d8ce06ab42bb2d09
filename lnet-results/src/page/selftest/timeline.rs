//! Each run's rate over time, with its stalls.

use lnet_report::{Interval, Report, Run};
use lnet_selftest::Stall;

use super::{
    chart::{BOTTOM, HEIGHT, LEFT, TOP, WIDTH, even_ticks, grid, short, text},
    colour,
};
use crate::page::Text;

/// A sweep has more runs than anyone would look at. Those that stalled come first.
const MOST_CHARTS: usize = 12;
/// Room for the last label of the time axis.
const RIGHT: f64 = WIDTH - 14.0;

pub(super) fn section(report: &Report) -> String {
    let mut runs = report.side_by_side();
    runs.retain(|run| run.intervals.len() > 1 && run.seconds > 0.0);
    runs.sort_by_key(|run| run.stalls.is_empty());
    if runs.is_empty() {
        return String::new();
    }
    let note = match runs.len() > MOST_CHARTS {
        true => format!("{MOST_CHARTS} of {} runs", runs.len()),
        false => String::new(),
    };
    let key =
        if runs[0].stalls.is_empty() { "" } else { r#"<span class="key stall">stall</span>"# };
    let charts: String = runs.iter().take(MOST_CHARTS).map(|run| figure(report, run)).collect();
    format!(
        "<section><header><h2>Rate over time <small>{note}</small></h2>{key}</header>\
         <div class=charts>{charts}</div></section>\n"
    )
}

fn figure(report: &Report, run: &Run) -> String {
    let rate = |it: &Interval| if run.size == 0 { it.ops_per_s } else { it.mib_per_s };
    let ticks = even_ticks(run.intervals.iter().map(rate).fold(0.0, f64::max));
    let top = ticks[ticks.len() - 1];
    let y = |value: f64| BOTTOM - (value / top).clamp(0.0, 1.0) * (BOTTOM - TOP);
    let x = |time: f64| LEFT + (time / run.seconds).clamp(0.0, 1.0) * (RIGHT - LEFT);

    let mut svg = grid("Rate over time", &ticks, y);
    for time in even_ticks(run.seconds).into_iter().filter(|&time| time <= run.seconds * 1.001) {
        svg += &text("", x(time), HEIGHT - 6.0, "middle", &format!("{} s", short(time)));
    }
    for Stall { start_s, seconds, .. } in &run.stalls {
        let (left, height) = (x(*start_s), BOTTOM - TOP);
        let width = (x(start_s + seconds) - left).max(1.0);
        svg += &format!(
            r#"<rect class="stall" x="{left:.1}" y="{TOP}" width="{width:.1}" height="{height}"/>"#
        );
    }
    let step = |it: &Interval| {
        format!(
            "{:.1},{2:.1} {:.1},{2:.1} ",
            x(it.start_s),
            x(it.start_s + it.seconds),
            y(rate(it))
        )
    };
    let points: String = run.intervals.iter().map(step).collect();
    let notes = [run.stalls_in_words(), run.worst_interval_in_words()].into_iter().flatten();
    format!(
        r#"<figure class="{}"><figcaption>{}, {} <small>{}, {} in flight</small></figcaption>{svg}<polyline class="line" points="{points}"/></svg>{}</figure>"#,
        colour(report, &run.net),
        run.work(),
        Text(&run.net),
        if run.size == 0 { "operations a second" } else { "MiB/s" },
        run.concurrency,
        notes.map(|note| format!("<p class=soft>{note}</p>")).collect::<String>(),
    )
}
