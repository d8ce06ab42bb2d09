use std::{fmt, str::FromStr};

use crate::{Error, ErrorKind};

/// A kind of network, which selects the driver: the `o2ib` of `o2ib3`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NetType(u8);

impl NetType {
    /// TCP sockets.
    pub const TCP: Self = Self(2);
    /// RDMA over InfiniBand or RoCE.
    pub const O2IB: Self = Self(5);
    /// A process talking to itself.
    pub const LO: Self = Self(9);

    /// The type with this number on the wire.
    pub const fn new(number: u8) -> Self {
        Self(number)
    }

    /// The type's number on the wire.
    pub const fn get(self) -> u8 {
        self.0
    }

    /// Whether NIDs of this type are written with an IP address.
    pub(super) fn uses_ip(self) -> bool {
        matches!(self, Self::TCP | Self::O2IB | Self(14))
    }
}

const NAMES: [(&str, u8); 9] = [
    ("tcp", 2),
    ("o2ib", 5),
    ("lo", 9),
    ("gni", 13),
    ("gip", 14),
    ("ptlf", 15),
    ("kfi", 16),
    ("efa", 18),
    ("bxi3f", 19),
];

impl fmt::Display for NetType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.iter().find(|(_, number)| *number == self.0) {
            Some((name, _)) => f.pad(name),
            None => write!(f, "<type {}>", self.0),
        }
    }
}

impl fmt::Debug for NetType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One network, such as `tcp` or `o2ib3`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Net {
    net_type: NetType,
    number: u16,
}

impl Net {
    /// The network of this type and number.
    pub const fn new(net_type: NetType, number: u16) -> Self {
        Self { net_type, number }
    }

    /// The network's type.
    pub const fn net_type(self) -> NetType {
        self.net_type
    }

    /// The network's number, which is 0 when its name has none.
    pub const fn number(self) -> u16 {
        self.number
    }
}

impl FromStr for Net {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        NAMES
            .iter()
            .find_map(|&(name, net_type)| {
                let number = match lower.strip_prefix(name)? {
                    "" => 0,
                    digits if digits.bytes().all(|byte| byte.is_ascii_digit()) => {
                        digits.parse().ok()?
                    }
                    _ => return None,
                };
                let net_type = NetType(net_type);
                (net_type != NetType::LO || number == 0).then_some(Self { net_type, number })
            })
            .ok_or_else(|| {
                let fix = if lower.starts_with("02ib") {
                    "o2ib starts with the letter o, not a zero"
                } else {
                    "write tcp or o2ib, with an optional number up to 65535, as in o2ib1"
                };
                Error::new(ErrorKind::InvalidInput, format!("`{text}` is not a network"))
                    .with_fix(fix)
            })
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            0 => self.net_type.fmt(f),
            number => f.pad(&format!("{}{number}", self.net_type)),
        }
    }
}

impl fmt::Debug for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
