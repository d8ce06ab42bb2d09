//! The values that a parameter may take, and how they are read from text.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use super::value::Value;
use crate::diagnostic::{ConfigError, quoted};
use crate::source::Text;
use crate::syntax::brackets;
use crate::syntax::nid_set::NidSet;
use crate::units;

/// The kernel's parameters are C `int`s.
pub(super) const MAX: i64 = i32::MAX as i64;
pub(super) const MIN: i64 = i32::MIN as i64;
pub(super) const TEBIBYTE: i64 = 1 << 40;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Switch,
    Number(Range),
    Mtu,
    /// A time that may be less than a second.
    Time,
    Word(&'static [&'static str]),
    Algorithm,
    Cpus,
    Nids,
    /// Anything, or a grammar that is checked elsewhere.
    Text,
}

impl Kind {
    /// `None` if `text` is not one of the allowed values. A list has errors of its own.
    pub(super) fn read(self, text: &Text) -> Result<Option<Value>, ConfigError> {
        let written = text.as_str().trim();
        let folded = written.to_ascii_lowercase();
        Ok(match self {
            Self::Switch => switch(&folded),
            Self::Number(range) => range.read(&folded),
            Self::Mtu => mtu(&folded),
            Self::Time => time(&folded).map(Value::Time),
            Self::Word(words) => words.contains(&&*folded).then_some(Value::Word(folded)),
            Self::Algorithm => is_algorithm(&folded).then_some(Value::Word(folded)),
            Self::Cpus => Some(cpus(text)?),
            Self::Nids => Some(Value::Nids(NidSet::parse_list(text)?)),
            Self::Text => Some(Value::Word(written.to_owned())),
        })
    }
}

/// Names the allowed values, for messages and for the docs.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Switch => f.write_str("0 or 1"),
            Self::Mtu => f.write_str("256, 512, 1024, 2048 or 4096, or 0 for automatic"),
            Self::Time => f.write_str("a time from 300ms to 3600s"),
            Self::Algorithm => f.write_str("an algorithm's name, such as `cubic`"),
            Self::Cpus => f.write_str("a list of CPU numbers"),
            Self::Nids => f.write_str("a list of NID ranges"),
            Self::Text => f.write_str("text"),
            Self::Word(words) => {
                let words: Vec<_> =
                    words.iter().filter(|w| !w.is_empty()).map(|w| quoted(w)).collect();
                f.write_str(&words.join(" or "))
            }
            Self::Number(Range { min, max, unit, automatic }) => {
                f.write_str(match unit {
                    Unit::None => "a whole number",
                    Unit::Seconds => "whole seconds",
                    Unit::Bytes => "bytes",
                })?;
                match (min, max) {
                    (MIN, MAX) => {}
                    (_, TEBIBYTE) => write!(f, " from {}m to 1024g", min >> 20)?,
                    (_, MAX) => write!(f, " from {min} to 2^31-1")?,
                    _ => write!(f, " from {min} to {max}")?,
                }
                automatic.map_or(Ok(()), |value| write!(f, ", or {value} for automatic"))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    pub(super) min: i64,
    pub(super) max: i64,
    pub(super) unit: Unit,
    pub(super) automatic: Option<i64>,
}

impl Range {
    fn read(self, text: &str) -> Option<Value> {
        let number = integer(text).or_else(|| self.unit.scaled(text))?;
        if Some(number) == self.automatic {
            return Some(Value::Automatic);
        }
        (self.min..=self.max).contains(&number).then_some(Value::Number(number))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    None,
    Seconds,
    Bytes,
}

impl Unit {
    /// A whole number with a unit after it. `text` is in lower case.
    fn scaled(self, text: &str) -> Option<i64> {
        let (number, unit) = units::quantity(text).filter(|_| !text.contains('.'))?;
        match (self, unit.as_str()) {
            (Self::Seconds, "s") => Some(number as i64),
            (Self::Seconds, "m" | "min") => Some((number * 60.0) as i64),
            // To some of a file's readers, `kb` is 1000 bytes.
            (Self::Bytes, unit) if !unit.ends_with('b') || unit.ends_with("ib") => {
                units::size(text)?.try_into().ok()
            }
            _ => None,
        }
    }
}

pub(super) const fn count(min: i64, max: i64) -> Kind {
    number(min, max, Unit::None)
}

pub(super) const fn seconds(min: i64, max: i64) -> Kind {
    number(min, max, Unit::Seconds)
}

pub(super) const fn bytes(min: i64, max: i64) -> Kind {
    number(min, max, Unit::Bytes)
}

const fn number(min: i64, max: i64, unit: Unit) -> Kind {
    Kind::Number(Range { min, max, unit, automatic: None })
}

/// Adds the value that means the same as not setting the parameter.
pub(super) const fn auto(value: i64, mut kind: Kind) -> Kind {
    if let Kind::Number(range) = &mut kind {
        range.automatic = Some(value);
    }
    kind
}

pub(super) fn integer(text: &str) -> Option<i64> {
    match text.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok().map(i64::from),
        None => text.parse().ok(),
    }
}

fn switch(text: &str) -> Option<Value> {
    match text {
        "false" | "no" | "n" | "off" => Some(0),
        "true" | "yes" | "y" | "on" => Some(1),
        _ => integer(text).filter(|number| matches!(number, 0 | 1)),
    }
    .map(Value::Number)
}

fn mtu(text: &str) -> Option<Value> {
    match integer(text).or_else(|| Unit::Bytes.scaled(text))? {
        0 => Some(Value::Automatic),
        bytes @ (256 | 512 | 1024 | 2048 | 4096) => Some(Value::Number(bytes)),
        _ => None,
    }
}

/// `500ms`, `1.5s` or `2`, to the nearest millisecond.
fn time(text: &str) -> Option<Duration> {
    let (number, factor) = match text.strip_suffix("ms") {
        Some(number) => (number, 1.0),
        None => (text.strip_suffix('s').unwrap_or(text), 1e3),
    };
    let milliseconds = (number.trim_end().parse::<f64>().ok()? * factor).round();
    (300.0..=3.6e6).contains(&milliseconds).then(|| Duration::from_millis(milliseconds as u64))
}

fn is_algorithm(name: &str) -> bool {
    const LONGEST: usize = 15; // Linux's TCP_CA_NAME_MAX, less the NUL
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    (1..=LONGEST).contains(&name.len()) && name.bytes().all(is_name_byte)
}

fn cpus(text: &Text) -> Result<Value, ConfigError> {
    const LAST_CPU: u32 = 8191; // the most that Linux can be built for
    let list = text.as_str().trim();
    if list.is_empty() {
        return Ok(Value::Automatic);
    }
    let mut cpus = Vec::new();
    let mut seen = HashSet::new();
    for cpu in brackets::ranges(text, list, LAST_CPU)?.iter().flat_map(|range| range.values()) {
        if !seen.insert(cpu) {
            let cause = format!("CPU {cpu} is listed twice");
            return Err(ConfigError::new(text.span(), cause, "list each CPU once"));
        }
        cpus.push(cpu as usize);
    }
    Ok(Value::Cpus(cpus))
}
