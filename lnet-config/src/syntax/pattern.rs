//! Patterns that IP addresses are matched against: `10.1.[0-3].*`, `fd12:3456::/48`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::brackets::{self, Stride};
use crate::diagnostic::{ConfigError, quoted};
use crate::source::Text;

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
                let text = Text::substitute(text.span_of(word), fields);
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
