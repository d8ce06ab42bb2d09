//! Words and figures for people.

/// `text` with whatever could steer a terminal written as an escape, such as `\u{1b}`.
pub fn printable(text: &str) -> String {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

pub(crate) fn rate(bps: u64) -> String {
    match bps {
        ..1_000_000_000 => format!("{} Mb/s", bps / 1_000_000),
        _ => format!("{} Gb/s", (bps as f64 / 1e8).round() / 10.0),
    }
}

pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => format!("{bytes} bytes"),
        1024..1_048_576 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", (bytes as f64 / 104_857.6).round() / 10.0),
    }
}
