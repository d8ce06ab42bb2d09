//! Figures and names as reports and findings print them.

use std::fmt;

/// A number of bytes, in the largest unit that divides it.
pub struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 20, "MiB"), (1 << 10, "KiB")];
        let (unit, name) =
            units.into_iter().find(|&(unit, _)| self.0.is_multiple_of(unit)).unwrap_or((1, "B"));
        write!(f, "{} {name}", self.0 / unit)
    }
}

/// A figure with three significant digits, or with all those before the point.
pub struct Figure(pub f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            0.0 | 99.95.. => 0,
            9.995.. => 1,
            0.0995.. => 2,
            0.000_995.. => 3,
            _ => 5,
        };
        write!(f, "{:.decimals$}", self.0)
    }
}

/// Bits a second.
pub struct Rate(pub f64);

impl Rate {
    /// The rate of this many MiB a second.
    pub fn of_mib(mib_per_s: f64) -> Self {
        Self(mib_per_s * f64::from(8 << 20))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, name) = if self.0 < 0.9995e9 { (1e6, "Mb/s") } else { (1e9, "Gb/s") };
        write!(f, "{} {name}", Figure(self.0 / unit))
    }
}

/// A link's or a slot's nominal rate, as in `100 Gb/s` or `31.5 Gb/s`.
pub fn nominal_rate(bits_per_s: u64) -> String {
    match bits_per_s {
        ..1_000_000_000 => format!("{} Mb/s", bits_per_s / 1_000_000),
        _ => format!("{} Gb/s", (bits_per_s as f64 / 1e8).round() / 10.0),
    }
}

/// An amount of memory, rounded as in `2.3 MiB`.
pub fn rounded_size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} bytes"),
        1024..1_048_576 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", (bytes as f64 / 104_857.6).round() / 10.0),
    }
}

/// The items, with commas between them.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Spells out the characters that would steer a terminal, break a line or reorder it.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// A path, made [`printable`].
pub fn file_name(path: &std::path::Path) -> String {
    printable(&path.to_string_lossy())
}

/// Lays out rows in columns. Those in `words` are aligned to the left, and empty ones are left out.
pub fn columns<const N: usize>(rows: &[[String; N]], words: &[usize]) -> Vec<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    // The formatter takes no greater width, and a file may hold any name.
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200)
    });
    let cell = |(column, text): (usize, &String)| match widths[column] {
        0 => None,
        width if words.contains(&column) => Some(format!("{text:<width$}")),
        width => Some(format!("{text:>width$}")),
    };
    let line = |row: &[String; N]| {
        row.iter().enumerate().filter_map(cell).collect::<Vec<_>>().join("  ").trim_end().into()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_steer_a_terminal_is_spelt_out() {
        assert_eq!(printable("nœud \"2\" µs"), "nœud \"2\" µs");
        assert_eq!(printable("a\x1b[2J\u{9b}\r\n\u{202e}b"), r"a\u{1b}[2J\u{9b}\r\n\u{202e}b");
    }
}
