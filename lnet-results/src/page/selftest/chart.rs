//! One chart, as inline SVG: groups along the bottom, and a mark for each series in each.

use lnet_facts::text::Figure;

use crate::page::Text;

pub(super) const WIDTH: f64 = 380.0;
pub(super) const HEIGHT: f64 = 190.0;
pub(super) const LEFT: f64 = 42.0;
pub(super) const TOP: f64 = 14.0;
pub(super) const BOTTOM: f64 = HEIGHT - 22.0;
const WIDEST_BAR: f64 = 44.0;
/// The width of a digit in a mark's label.
const DIGIT: f64 = 6.2;

pub(super) struct Series {
    pub(super) name: String,
    pub(super) class: String,
    /// One for each group.
    pub(super) points: Vec<Option<Point>>,
}

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) value: f64,
    /// A bar's ceiling, or the end of a dot's whisker.
    pub(super) above: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bars,
    /// On a logarithmic scale, which a bar would misrepresent.
    Dots,
}

pub(super) fn figure(
    title: &str,
    unit: &str,
    kind: Kind,
    groups: &[String],
    all: &[Series],
) -> String {
    let drawable =
        |point: &Point| point.value.is_finite() && (point.value > 0.0 || kind == Kind::Bars);
    let all: Vec<_> =
        all.iter().filter(|series| series.points.iter().flatten().any(drawable)).collect();
    let caption = format!("<figcaption>{title} <small>{unit}</small></figcaption>");
    let points = || {
        all.iter().flat_map(|series| series.points.iter().flatten().filter(|point| drawable(point)))
    };
    let Some(least) = points().map(|point| point.value).reduce(f64::min) else {
        return format!("<figure>{caption}<p class=soft>Not known for these runs.</p></figure>");
    };
    let most =
        points().map(|point| point.value.max(point.above.unwrap_or(0.0))).fold(0.0, f64::max);
    let ticks = if kind == Kind::Bars { even_ticks(most) } else { decades(least, most) };
    let scale = |value: f64| if kind == Kind::Bars { value } else { value.ln() };
    let (low, high) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]));
    let y = |value: f64| BOTTOM - (scale(value) - low) / (high - low) * (BOTTOM - TOP);

    let mut svg = grid(title, &ticks, y);
    let span = (WIDTH - LEFT) / groups.len() as f64;
    let slot = (span * 0.84 / all.len() as f64).min(WIDEST_BAR);
    let longest = groups.iter().map(String::len).fold(1, usize::max);
    for (index, group) in groups.iter().enumerate() {
        let middle = LEFT + span * (index as f64 + 0.5);
        // With many groups, only some have room for a name.
        if index % (DIGIT * longest as f64 / span).ceil() as usize == 0 {
            svg += &text("", middle, HEIGHT - 6.0, "middle", group);
        }
        for (place, series) in all.iter().enumerate() {
            let Some(point) = series.points[index].filter(drawable) else { continue };
            let x = middle + slot * (place as f64 + 0.5 - all.len() as f64 / 2.0);
            let (name, group, value) = (Text(&series.name), Text(group), Figure(point.value));
            let above = point.above.map_or(String::new(), |above| {
                format!(
                    ", {} {}",
                    if kind == Kind::Bars { "ceiling" } else { "p99" },
                    Figure(above)
                )
            });
            svg += &format!(
                r#"<g class="{}"><title>{name}, {group}: {value}{above}</title>"#,
                series.class
            );
            svg += &mark(kind, x, slot, y(point.value), point.above.map(y));
            let label = short(point.value);
            if label.len() as f64 * DIGIT <= slot + 2.0 {
                // A label stays clear of a ceiling that its bar nearly touches.
                let near = point.above.map(y).filter(|&top| y(point.value) - top < 16.0);
                let y = match kind {
                    Kind::Bars => near.into_iter().fold(y(point.value), f64::min) - 4.0,
                    Kind::Dots => y(point.value) + 15.0,
                };
                svg += &text("value", x, y.min(BOTTOM - 2.0), "middle", &label);
            }
            svg += "</g>";
        }
    }
    format!("<figure>{caption}{svg}</svg></figure>")
}

/// The start of a chart: its frame, and a labelled line for each tick.
pub(super) fn grid(title: &str, ticks: &[f64], y: impl Fn(f64) -> f64) -> String {
    let mut svg =
        format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">"#);
    for &tick in ticks {
        let (y, label) = (y(tick), short(tick));
        svg += &format!(r#"<line class="grid" x1="{LEFT}" x2="{WIDTH}" y1="{y:.1}" y2="{y:.1}"/>"#);
        svg += &text("", LEFT - 6.0, y + 4.0, "end", &label);
    }
    svg
}

fn mark(kind: Kind, x: f64, slot: f64, y: f64, above: Option<f64>) -> String {
    let (half, height) = (slot / 2.0, BOTTOM - y);
    let (left, width) = (x - half * 0.82, slot * 0.82);
    let (mark, line) = match kind {
        Kind::Bars => (
            format!(
                r#"<rect class="mark" x="{left:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="1.5"/>"#
            ),
            above.map(|top| {
                format!(r#"<path class="ceiling" d="M{:.1} {top:.1}h{slot:.1}"/>"#, x - half)
            }),
        ),
        Kind::Dots => (
            format!(r#"<circle class="mark" cx="{x:.1}" cy="{y:.1}" r="3.5"/>"#),
            above.map(|top| {
                format!(r#"<path class="whisker" d="M{x:.1} {y:.1}V{top:.1}m-4 0h8"/>"#)
            }),
        ),
    };
    mark + &line.unwrap_or_default()
}

pub(super) fn text(class: &str, x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(
        r#"<text class="{class}" x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#,
        Text(words)
    )
}

/// From 0 to at least `most`, in at most five round steps.
pub(super) fn even_ticks(most: f64) -> Vec<f64> {
    let most = most.clamp(1e-3, 1e15);
    let decade = 10f64.powf((most / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|step| step * decade);
    let step = steps.find(|step| most / step <= 5.0).unwrap_or(10.0 * decade);
    (0..=(most / step).ceil() as u32).map(|count| f64::from(count) * step).collect()
}

/// Powers of ten, with room under `least` for its label.
fn decades(least: f64, most: f64) -> Vec<f64> {
    let low = (least / 1.5).log10().floor().max(-3.0) as i32;
    let high = (most.log10().ceil().min(15.0) as i32).max(low + 1);
    (low..=high).map(|power| 10f64.powi(power)).collect()
}

/// As in `0.5`, `2400` or `37.5k`.
pub(super) fn short(value: f64) -> String {
    let (value, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let digits = Figure(value).to_string();
    let digits = if digits.contains('.') {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        &digits
    };
    format!("{digits}{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_is_round_and_holds_every_value() {
        let labels = |ticks: Vec<f64>| ticks.into_iter().map(short).collect::<Vec<_>>().join(" ");
        assert_eq!(labels(even_ticks(11_700.0)), "0 5000 10k 15k");
        assert_eq!(labels(even_ticks(0.42)), "0 0.1 0.2 0.3 0.4 0.5");
        assert_eq!(labels(decades(35.0, 2600.0)), "10 100 1000 10k");
        assert_eq!(labels(decades(100.0, 100.0)), "10 100");
    }
}
