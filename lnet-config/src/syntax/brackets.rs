//! Lustre's bracket lists, such as `[1,4-6,10-20/2]`, and splitting that respects brackets.

use crate::diagnostic::{ConfigError, quoted};
use crate::source::Text;

/// One of `n`, `low-high` or `low-high/step`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stride {
    low: u32,
    high: u32,
    step: u32,
    /// The digits to pad to; 0 unless `low` was written with a leading zero.
    pub(crate) width: usize,
}

impl Stride {
    pub(crate) fn between(low: u32, high: u32) -> Self {
        Self { low, high, step: 1, width: 0 }
    }

    pub(crate) fn contains(self, value: u32) -> bool {
        (self.low..=self.high).contains(&value) && (value - self.low).is_multiple_of(self.step)
    }

    pub(crate) fn count(self) -> u64 {
        u64::from((self.high - self.low) / self.step) + 1
    }

    /// The length of its longest value.
    pub(crate) fn digits(self) -> usize {
        self.width.max(self.high.checked_ilog10().unwrap_or(0) as usize + 1)
    }

    /// Whether the last step lands on the upper bound.
    pub(crate) fn ends_on_bound(self) -> bool {
        self.contains(self.high)
    }

    pub(crate) fn values(self) -> impl Iterator<Item = u32> {
        (self.low..=self.high).step_by(self.step as usize)
    }
}

/// Reads `list`, the part of `text` between a pair of brackets.
pub(crate) fn ranges(text: &Text, list: &str, max: u32) -> Result<Vec<Stride>, ConfigError> {
    list.split(',').map(|item| stride(text, item.trim(), max)).collect()
}

fn stride(text: &Text, item: &str, max: u32) -> Result<Stride, ConfigError> {
    let malformed = || {
        let cause = match item {
            "" => "a number is missing".to_owned(),
            _ => format!("{} is not a number or a range", quoted(item)),
        };
        let fix = "write numbers and ranges with commas between, as in `1,4-6,10-20/2`";
        ConfigError::new(text.span_of(item), cause, fix)
    };
    let (bounds, step) = item.split_once('/').unwrap_or((item, "1"));
    let (low, high) = match bounds.split_once('-') {
        Some((low, high)) => (low.trim(), high.trim()),
        None if item.contains('/') => return Err(malformed()),
        None => (bounds, bounds),
    };
    if ![low, high, step.trim()].into_iter().all(is_number) {
        return Err(malformed());
    }
    let stride = Stride {
        low: number(text, low, max)?,
        high: number(text, high, max)?,
        step: number(text, step.trim(), u32::MAX)?,
        width: if low.starts_with('0') { low.len() } else { 0 },
    };
    let (cause, fix) = if stride.low > stride.high {
        ("runs backwards", "put the lower number first")
    } else if stride.step == 0 {
        ("has a step of 0", "use a step of 1 or more")
    } else {
        return Ok(stride);
    };
    Err(ConfigError::new(text.span_of(item), format!("the range {} {cause}", quoted(item)), fix))
}

pub(crate) fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Reads `digits`, a part of `text` for which [`is_number`] holds.
pub(crate) fn number(text: &Text, digits: &str, max: u32) -> Result<u32, ConfigError> {
    digits.parse().ok().filter(|&number| number <= max).ok_or_else(|| {
        let cause = format!("{} is too large", quoted(digits));
        ConfigError::new(text.span_of(digits), cause, format!("use a number up to {max}"))
    })
}

/// What lies between the brackets, if `part` is wrapped in them.
pub(crate) fn inside(part: &str) -> Option<&str> {
    part.strip_prefix('[')?.strip_suffix(']')
}

/// Splits `part` of `text` at separators outside `()` and `[]`, into trimmed, non-empty pieces.
///
/// Each piece is balanced, and nests no deeper than `[]` within `()`.
pub(crate) fn split<'a>(
    text: &Text,
    part: &'a str,
    is_separator: impl Fn(char) -> bool,
) -> Result<Vec<&'a str>, ConfigError> {
    let unclosed = |at: usize| {
        let open = &part[at..=at];
        let close = if open == "(" { ')' } else { ']' };
        let cause = format!("this `{open}` is not closed");
        ConfigError::new(text.span_of(open), cause, format!("add the missing `{close}`"))
    };
    let mut pieces = Vec::new();
    let mut start = 0;
    let (mut round, mut square) = (None, None);
    for (at, c) in part.char_indices() {
        match (c, round, square) {
            ('(' | '[' | ')', _, Some(open)) | ('(', Some(open), None) => {
                return Err(unclosed(open));
            }
            ('(', ..) => round = Some(at),
            ('[', ..) => square = Some(at),
            (')', Some(_), _) => round = None,
            (']', _, Some(_)) => square = None,
            (')' | ']', ..) => {
                return Err(ConfigError::new(
                    text.span_of(&part[at..=at]),
                    format!("this `{c}` closes nothing"),
                    "remove it, or add the bracket that it should close",
                ));
            }
            (_, None, None) if is_separator(c) => {
                pieces.push(part[start..at].trim());
                start = at + c.len_utf8();
            }
            _ => {}
        }
    }
    if let Some(open) = square.or(round) {
        return Err(unclosed(open));
    }
    pieces.push(part[start..].trim());
    pieces.retain(|piece| !piece.is_empty());
    Ok(pieces)
}
