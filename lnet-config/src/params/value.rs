//! Checks a parameter's text against the values that it may take.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use super::Param;
use super::table::{MAX, MIN, TEBIBYTE};
use crate::brackets;
use crate::diagnostic::{ConfigError, Warning, nearest, quoted};
use crate::format::Format;
use crate::nid_set::NidSet;
use crate::settings::Accept;
use crate::source::Text;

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

#[derive(Clone, Copy)]
pub(super) struct Range {
    pub(super) min: i64,
    pub(super) max: i64,
    pub(super) unit: Unit,
    pub(super) automatic: Option<i64>,
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    None,
    Seconds,
    Bytes,
}

/// A value that its [`Kind`] allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value {
    Automatic,
    Number(i64),
    Word(String),
    Cpus(Vec<usize>),
    Nids(Vec<NidSet>),
}

impl Param {
    pub(crate) fn takes_list(&self) -> bool {
        matches!(self.kind, Kind::Cpus | Kind::Nids)
    }

    pub(crate) fn check(
        &self,
        text: &Text,
        format: Format,
        warn: &mut dyn FnMut(Warning),
    ) -> Result<Value, ConfigError> {
        let written = text.as_str().trim();
        let folded = written.to_ascii_lowercase();
        if matches!(self.kind, Kind::Number(_) | Kind::Mtu) && could_be_octal(written) {
            return Err(ConfigError::new(
                text.span(),
                format!("{} starts with 0, which makes it octal to the kernel", quoted(written)),
                "write the number in decimal, without the leading 0",
            ));
        }
        let value = match self.kind {
            Kind::Switch => switch(&folded),
            Kind::Number(range) => range.read(&folded),
            Kind::Mtu => mtu(&folded),
            Kind::Time => time(&folded).map(|time| Value::Word(format!("{}ms", time.as_millis()))),
            Kind::Word(words) => words.contains(&&*folded).then(|| Value::Word(folded.clone())),
            Kind::Algorithm => is_algorithm(&folded).then(|| Value::Word(folded.clone())),
            Kind::Cpus => Some(cpus(text)?),
            Kind::Nids => Some(Value::Nids(NidSet::parse_list(text)?)),
            Kind::Text => Some(Value::Word(written.to_owned())),
        };
        let value = value.ok_or_else(|| self.refuse(text))?;
        let kernel_spelling = match (&value, self.kind) {
            (Value::Number(number), _) if integer(&folded).is_none() => Some(number.to_string()),
            (Value::Automatic, _) if integer(&folded).is_none() => Some("0".to_owned()),
            (_, Kind::Word(_)) if folded != written => Some(folded),
            _ => None,
        };
        if let (Some(spelling), Format::Modprobe) = (kernel_spelling, format) {
            let (written, name) = (quoted(written), self.name);
            let message = format!("the kernel would refuse {written}; write `{name}={spelling}`");
            warn(Warning::new(text.span(), message));
        }
        Ok(value)
    }

    /// The text that [`Param::check`] reads as `value`.
    pub(crate) fn spell(&self, value: &Value) -> String {
        match (value, self.kind) {
            (Value::Automatic, Kind::Number(range)) => range.automatic.unwrap_or(0).to_string(),
            (Value::Automatic, Kind::Cpus) => String::new(),
            (Value::Automatic, _) => "0".to_owned(),
            (Value::Number(number), _) => number.to_string(),
            (Value::Word(word), _) => word.clone(),
            (Value::Nids(sets), _) => sets.iter().map(NidSet::as_str).collect::<Vec<_>>().join(" "),
            (Value::Cpus(cpus), _) => {
                cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
            }
        }
    }

    fn refuse(&self, text: &Text) -> ConfigError {
        let written = text.as_str().trim();
        let cause = match written {
            "" => format!("`{}` has no value", self.name),
            _ => format!("`{}` cannot be {}", self.name, quoted(written)),
        };
        let meant = match self.kind {
            Kind::Word(words) => nearest(written, words.iter().copied().filter(|w| !w.is_empty())),
            _ => None,
        };
        let fix = match meant {
            Some(word) => format!("did you mean `{word}`?"),
            None if matches!(self.kind, Kind::Number(Range { unit: Unit::Bytes, .. })) => {
                format!("write {}, as a whole number that may end in k, m or g", self.kind)
            }
            None => format!("write {}", self.kind),
        };
        ConfigError::new(text.span(), cause, fix)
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

impl Value {
    pub(super) fn number<T: TryFrom<i64>>(self) -> Option<T> {
        match self {
            Self::Number(number) => number.try_into().ok(),
            _ => None,
        }
    }

    pub(super) fn seconds(self) -> Option<Duration> {
        self.number().map(Duration::from_secs)
    }

    /// For a parameter that the kernel turns off at 0 and below.
    pub(super) fn seconds_or_zero(self) -> Option<Duration> {
        Some(self.seconds().unwrap_or_default())
    }

    pub(super) fn time(self) -> Option<Duration> {
        time(&self.word()?)
    }

    pub(super) fn switch(self) -> Option<bool> {
        self.number().map(|number: i64| number != 0)
    }

    pub(crate) fn word(self) -> Option<String> {
        match self {
            Self::Word(word) => Some(word),
            _ => None,
        }
    }

    pub(super) fn accept(self) -> Option<Accept> {
        match self.word()?.as_str() {
            "secure" => Some(Accept::Secure),
            "all" => Some(Accept::All),
            "none" => Some(Accept::None),
            _ => None,
        }
    }

    pub(super) fn nids(self) -> Option<Vec<NidSet>> {
        match self {
            Self::Nids(sets) => Some(sets),
            _ => None,
        }
    }

    pub(super) fn cpus(self) -> Option<Vec<usize>> {
        match self {
            Self::Cpus(cpus) => Some(cpus),
            _ => None,
        }
    }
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

impl Unit {
    fn scaled(self, text: &str) -> Option<i64> {
        let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let factor = match (self, suffix.trim_start()) {
            (Self::Seconds, "s") => 1,
            (Self::Seconds, "m" | "min") => 60,
            (Self::Bytes, "k" | "kib") => 1 << 10,
            (Self::Bytes, "m" | "mib") => 1 << 20,
            (Self::Bytes, "g" | "gib") => 1 << 30,
            _ => return None,
        };
        digits.parse::<i64>().ok()?.checked_mul(factor)
    }
}

fn integer(text: &str) -> Option<i64> {
    match text.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok().map(i64::from),
        None => text.parse().ok(),
    }
}

/// `010` is 8 to the kernel and 10 to most people. Below 8 the two agree.
fn could_be_octal(text: &str) -> bool {
    text.starts_with('0') && text.parse::<u64>().is_ok_and(|number| number >= 8)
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
