//! Patterns that NIDs are matched against: `o2ib1`, `tcp*`, `10.0.0.[1-8]@tcp`, `10.1.0.0/16@o2ib`.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use lnet_core::{NetType, Nid};

use super::brackets::{self, Stride};
use super::net_name;
use super::pattern::Pattern;
use crate::diagnostic::{ConfigError, quoted};
use crate::source::{Source, Text};

/// Whole networks, or a range of NIDs on them, as a udsp rule names them. It is never expanded.
///
/// ```
/// let set: lnet_config::NidSet = "10.0.0.[1-8]@tcp".parse()?;
/// assert!(set.contains("10.0.0.5@tcp".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct NidSet {
    /// As written, in lower case and without spaces.
    text: String,
    net_type: NetType,
    net_numbers: Vec<Stride>,
    addresses: Option<Addresses>,
}

#[derive(Clone, Debug)]
enum Addresses {
    Any,
    Block(IpAddr, u32),
    Fields(Box<Pattern>),
    Numbers(Vec<Stride>),
}

impl NidSet {
    /// Whether `nid` is one of them.
    pub fn contains(&self, nid: Nid) -> bool {
        let within = |list: &[Stride], number| list.iter().any(|stride| stride.contains(number));
        nid.net().net_type() == self.net_type
            && within(&self.net_numbers, nid.net().number().into())
            && match (&self.addresses, nid.ip()) {
                (None | Some(Addresses::Any), _) => true,
                (Some(Addresses::Block(base, bits)), ip) => same_subnet(*base, ip, *bits),
                (Some(Addresses::Fields(pattern)), IpAddr::V4(ip)) => pattern.fits(ip.into()),
                (Some(Addresses::Numbers(list)), IpAddr::V4(ip)) => within(list, ip.to_bits()),
                (Some(_), IpAddr::V6(_)) => false,
            }
    }

    /// Whether it names networks, and not NIDs on them.
    pub fn is_network(&self) -> bool {
        self.addresses.is_none()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// Patterns with spaces or commas between them.
    pub(crate) fn parse_list(text: &Text) -> Result<Vec<Self>, ConfigError> {
        let words = brackets::split(text, text.as_str(), |c| c == ',' || c.is_whitespace())?;
        // The parts of a pattern have fixes that are meant for `networks=` and `ip2nets=`.
        let explain = |error: ConfigError, word: &str| {
            match word.split_once('@') {
            None if word.starts_with(|c: char| c == '*' || c.is_ascii_digit()) || word.contains(':') => {
                error.with_fix(format!("name the network too, as in {}", quoted(&format!("{word}@tcp"))))
            }
            Some((host, _)) if host.starts_with(char::is_alphabetic) && !host.contains(':') => {
                error.with_fix("write an address or a range, as in `10.0.0.[1-8]@tcp`; names are not looked up")
            }
            _ => error,
        }
        };
        let parse = |word| Self::parse(&text.slice(word)).map_err(|error| explain(error, word));
        words.into_iter().map(parse).collect()
    }

    pub(crate) fn parse(text: &Text) -> Result<Self, ConfigError> {
        let word = text.as_str().trim();
        let [_] = brackets::split(text, word, char::is_whitespace)?[..] else {
            let fix = "write one network or one range of NIDs, as in `o2ib1` or `10.0.0.[1-8]@tcp`";
            let cause = format!("{} is not a pattern", quoted(word));
            return Err(ConfigError::new(text.span(), cause, fix));
        };
        let (address, net) = word.split_once('@').map_or((None, word), |(a, net)| (Some(a), net));
        // lnetctl shows `o2ib*` as a range of every 32-bit number.
        let net_type = net_name::net_type(text, net.strip_suffix('*').unwrap_or(net), u32::MAX)?;
        let net_numbers = net_numbers(text, net)?;
        let addresses = address.map(|word| Addresses::parse(text, word, net_type)).transpose()?;
        let text = word.to_ascii_lowercase().split_whitespace().collect();
        Ok(Self { text, net_type, net_numbers, addresses })
    }
}

/// Digits before a range or a `*` begin each number, as they do where a range is expanded.
fn net_numbers(text: &Text, net: &str) -> Result<Vec<Stride>, ConfigError> {
    let (name, strides) = match net.strip_suffix(']').and_then(|net| net.split_once('[')) {
        Some((name, list)) => (name, Some(brackets::ranges(text, list, u32::MAX)?)),
        None => (net.strip_suffix('*').unwrap_or(net), None),
    };
    let first = u32::from(net_name::parse(text, name)?.number());
    let followed_by = |digits: u32, low: u32, high: u32| {
        let base = first.saturating_mul(10_u32.saturating_pow(digits));
        Stride::between(base.saturating_add(low), base.saturating_add(high))
    };
    Ok(match strides {
        None if name == net => vec![Stride::between(first, first)],
        None if first == 0 => vec![Stride::between(0, u32::MAX)],
        None => (0..5).map(|digits| followed_by(digits, 0, 10_u32.pow(digits) - 1)).collect(),
        Some(strides) if first == 0 => strides,
        Some(strides) => {
            // A network's number has five digits at most.
            let endings = strides.into_iter().flat_map(|stride| {
                let values = stride.values().take_while(|&value| value < 10_000);
                values.map(move |value| (stride.width.max(value.to_string().len()) as u32, value))
            });
            let endings: BTreeSet<_> = endings.filter(|&(digits, _)| digits < 5).collect();
            endings.into_iter().map(|(digits, value)| followed_by(digits, value, value)).collect()
        }
    })
}

impl FromStr for NidSet {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse(&Text::normalized(&Source::new("", text)))
    }
}

impl fmt::Display for NidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// Two are equal if they are written alike.
impl PartialEq for NidSet {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for NidSet {}

impl Addresses {
    fn parse(text: &Text, word: &str, net_type: NetType) -> Result<Self, ConfigError> {
        Ok(match Self::block(word) {
            Some(block) => block,
            None if word == "*" => Self::Any,
            None if matches!(net_type, NetType::TCP | NetType::O2IB) => {
                Self::Fields(Box::new(Pattern::parse(text, word)?))
            }
            None => {
                let list = brackets::inside(word).unwrap_or(word);
                Self::Numbers(brackets::ranges(text, list, u32::MAX)?)
            }
        })
    }

    /// One address, or one with a prefix length.
    fn block(word: &str) -> Option<Self> {
        let (ip, bits) = word.split_once('/').map_or((word, None), |(ip, bits)| (ip, Some(bits)));
        let ip: IpAddr = ip.parse().ok()?;
        let longest = if ip.is_ipv4() { 32 } else { 128 };
        let bits = bits.map_or(Ok(longest), str::parse).ok()?;
        (bits <= longest).then_some(Self::Block(ip, bits))
    }
}

/// Whether the two agree in their first `bits`.
pub(crate) fn same_subnet(a: IpAddr, b: IpAddr, bits: u32) -> bool {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        _ => false,
    }
}
