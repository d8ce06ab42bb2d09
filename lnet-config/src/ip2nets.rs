//! The `ip2nets=` grammar: `o2ib(ib0) 10.1.*.*; tcp(eth0) 192.168.0.[2-40]`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::brackets::{self, Stride};
use crate::diagnostic::{ConfigError, Habits, quoted};
use crate::networks::{self, NiSpec};
use crate::source::{Span, Text};

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) entries: Vec<Entry>,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) nis: Vec<NiSpec>,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) span: Span,
}

impl Entry {
    pub(crate) fn fits(&self, address: IpAddr) -> bool {
        self.patterns.iter().any(|pattern| pattern.fits(address))
    }
}

const EXAMPLE: &str = "write entries such as `o2ib(ib0) 10.1.*.*; tcp(eth0) 192.168.0.[2-40]`";

pub(crate) fn parse(text: &Text, habits: &mut Habits) -> Result<Rules, ConfigError> {
    let mut entries = Vec::new();
    for (entry, comment) in split_entries(text.as_str()) {
        if !comment.is_empty() && text.span_of(comment).written().contains('\n') {
            let message = "this comment runs on to the next `;`, across the end of the line; \
                end it with `;` if the next line is an entry";
            habits.note_if_modprobe(text.span_of(comment), message);
        }
        let words = brackets::split(text, entry, char::is_whitespace)?;
        let Some((list, patterns)) = words.split_first() else {
            continue;
        };
        let nis = networks::parse(text, list, habits)?;
        if patterns.is_empty() {
            let cause = format!("{} has no address pattern after it", quoted(list));
            return Err(ConfigError::new(text.span_of(list), cause, EXAMPLE));
        }
        if let Some(word) = patterns.iter().find(|word| word.contains(':')) {
            habits.note_if_modprobe(
                text.span_of(word),
                "the kernel takes IPv6 only in the `ip-range` of lnetctl's YAML",
            );
        }
        let patterns =
            (patterns.iter()).map(|word| Pattern::parse(text, word)).collect::<Result<_, _>>()?;
        entries.push(Entry { nis, patterns, span: text.span_of(entry) });
    }
    if entries.is_empty() {
        return Err(ConfigError::new(text.span(), "`ip2nets` has no entry", EXAMPLE));
    }
    Ok(Rules { entries, span: text.span() })
}

/// Each entry with its comment; either may be empty. `routes=` is divided in the same way.
pub(crate) fn split_entries(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split([';', '\n']).map(|entry| {
        let (entry, comment) = entry.split_at(entry.find('#').unwrap_or(entry.len()));
        (entry.trim(), comment.trim())
    })
}

/// A set of addresses.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    addresses: Addresses,
    /// As written, less any spaces.
    pub(crate) text: String,
}

#[derive(Clone, Debug)]
enum Addresses {
    /// The values that each byte may have.
    V4([Vec<Stride>; 4]),
    /// An address, and how many of its first bits count.
    V6(Ipv6Addr, u32),
}

impl Pattern {
    /// Reads a value of `ip-range`, which may also be an IPv4 block such as `10.1.4.0/22`.
    pub(crate) fn parse_range(text: &Text, word: &str) -> Result<Self, ConfigError> {
        match Self::block_as_fields(word) {
            Some(fields) => {
                let text = Text::standing_for(text.span_of(word), fields);
                Self::parse(&text, text.as_str())
            }
            None => Self::parse(text, word),
        }
    }

    /// Reads `word`, a part of `text`.
    pub(crate) fn parse(text: &Text, word: &str) -> Result<Self, ConfigError> {
        if word.contains(':') {
            let (address, bits) = word.split_once('/').unwrap_or((word, "128"));
            let block = address.parse().ok().zip(bits.parse().ok().filter(|&bits| bits <= 128));
            let (address, bits) = block.ok_or_else(|| {
                let cause = format!("{} is not an IPv6 address or prefix", quoted(word));
                ConfigError::new(text.span_of(word), cause, "write it as in `fd12:3456::/48`")
            })?;
            return Ok(Self { addresses: Addresses::V6(address, bits), text: word.into() });
        }
        let malformed = |why: &str, fix: &str| {
            let cause = format!("{} is not an IPv4 address or pattern{why}", quoted(word));
            ConfigError::new(text.span_of(word), cause, fix)
        };
        let four_fields =
            "write four fields, each a number, `*` or a list such as `[1,4-6,10-20/2]`";
        if word.starts_with(|c: char| c.is_ascii_alphabetic()) && !word.contains('.') {
            return Err(malformed(
                "",
                "put `;` between entries, and no space within a list of networks",
            ));
        }
        if let Some(block) = Self::block_as_fields(word) {
            return Err(malformed("", &format!("write this block as `{block}`")));
        }
        let fields: Vec<_> = word.split('.').collect();
        let [a, b, c, d] = fields[..] else {
            return Err(malformed(&format!(": it has {} fields", fields.len()), four_fields));
        };
        let field = |field: &str| match brackets::inside(field) {
            Some(list) => brackets::ranges(text, list, 255),
            None if field == "*" => Ok(vec![Stride::between(0, 255)]),
            None if brackets::is_number(field) => brackets::ranges(text, field, 255),
            None => Err(malformed("", four_fields)),
        };
        let fields = [field(a)?, field(b)?, field(c)?, field(d)?];
        Ok(Self { addresses: Addresses::V4(fields), text: word.split_whitespace().collect() })
    }

    pub(crate) fn fits(&self, address: IpAddr) -> bool {
        match (&self.addresses, address) {
            (Addresses::V4(fields), IpAddr::V4(address)) => (fields.iter().zip(address.octets()))
                .all(|(field, byte)| field.iter().any(|stride| stride.contains(byte.into()))),
            (Addresses::V6(block, bits), IpAddr::V6(address)) => {
                !address.is_unicast_link_local()
                    && (block.to_bits() ^ address.to_bits()).leading_zeros() >= *bits
            }
            _ => false,
        }
    }

    /// `10.1.4.0/22` as `10.1.[4-7].*`.
    fn block_as_fields(word: &str) -> Option<String> {
        let (address, prefix_len) = word.split_once('/')?;
        let address = address.parse::<Ipv4Addr>().ok()?.to_bits();
        let prefix_len = prefix_len.parse().ok().filter(|&bits| bits <= 32)?;
        let host_bits = u32::MAX.checked_shr(prefix_len).unwrap_or(0);
        let bounds = (address & !host_bits)
            .to_be_bytes()
            .into_iter()
            .zip((address | host_bits).to_be_bytes());
        let fields: Vec<_> = bounds
            .map(|bounds| match bounds {
                (0, 255) => "*".to_owned(),
                (low, high) if low == high => low.to_string(),
                (low, high) => format!("[{low}-{high}]"),
            })
            .collect();
        Some(fields.join("."))
    }
}
