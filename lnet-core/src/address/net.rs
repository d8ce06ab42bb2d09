use std::{fmt, ops::RangeInclusive, str::FromStr};

use parking_lot::RwLock;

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

    /// Names a type of the caller's own, so that its networks and NIDs parse and print in this
    /// process. Its addresses are 32-bit numbers. Registering the same again does no harm.
    ///
    /// ```
    /// # use lnet_core::{NetType, Nid};
    /// let pigeon = NetType::register("pigeon", 200)?;
    /// let nid: Nid = "7@pigeon2".parse()?;
    /// assert_eq!((nid.net().net_type(), &*nid.to_string()), (pigeon, "7@pigeon2"));
    /// # Ok::<(), lnet_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Unless `number` is from 128 to 254, well clear of Lustre's, and `name` is lower-case letters
    /// and digits that start and end with a letter; or if another type has either.
    pub fn register(name: &'static str, number: u8) -> Result<Self, Error> {
        Registered { name, number, uses_ip: false }.add()
    }

    /// Like [`Self::register`], for a type whose addresses are IP addresses.
    pub fn register_ip(name: &'static str, number: u8) -> Result<Self, Error> {
        Registered { name, number, uses_ip: true }.add()
    }

    /// Whether NIDs of this type are written with an IP address.
    pub(super) fn uses_ip(self) -> bool {
        matches!(self, Self::TCP | Self::O2IB | Self(14 | 18))
            || REGISTERED.read().iter().any(|other| other.number == self.0 && other.uses_ip)
    }
}

const OWN_NUMBERS: RangeInclusive<u8> = 128..=254;

static REGISTERED: RwLock<Vec<Registered>> = RwLock::new(Vec::new());

#[derive(PartialEq)]
struct Registered {
    name: &'static str,
    number: u8,
    uses_ip: bool,
}

impl Registered {
    fn add(self) -> Result<NetType, Error> {
        let Self { name, number, .. } = self;
        let refuse = |fix: String| {
            let cause = format!("cannot register network type {number} as `{name}`");
            Err(Error::new(ErrorKind::InvalidInput, cause).with_fix(fix))
        };
        let letter = |c: char| c.is_ascii_lowercase();
        // A digit at the end would read as the network's number.
        let plain = name.chars().all(|c| letter(c) || c.is_ascii_digit());
        if !(plain && name.starts_with(letter) && name.ends_with(letter)) {
            return refuse("use a to z and digits, with a letter first and last".into());
        }
        if !OWN_NUMBERS.contains(&number) {
            return refuse("use a number from 128 to 254".into());
        }
        let mut registered = REGISTERED.write();
        if !registered.contains(&self) {
            if let Some((name, number)) = names(&registered).find(|x| x.0 == name || x.1 == number)
            {
                return refuse(format!("type {number} is already `{name}`, so choose another"));
            }
            registered.push(self);
        }
        Ok(NetType(number))
    }
}

fn names(registered: &[Registered]) -> impl Iterator<Item = (&'static str, u8)> {
    NAMES.into_iter().chain(registered.iter().map(|other| (other.name, other.number)))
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
        let found = names(&REGISTERED.read()).find(|(_, number)| *number == self.0);
        match found {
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
        names(&REGISTERED.read())
            .find_map(|(name, net_type)| {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Nid;

    #[test]
    fn a_registered_type_takes_no_name_or_number_of_another() {
        let quic = NetType::register_ip("quic", 130).unwrap();
        assert_eq!(NetType::register_ip("quic", 130).unwrap(), quic);
        assert_eq!("10.0.0.1@quic3".parse::<Nid>().unwrap().to_string(), "10.0.0.1@quic3");
        let taken = [("quic", 130), ("quic", 131), ("other", 130), ("tcp", 131)];
        let malformed = [("", 131), ("a1", 131), ("A", 131), ("a@b", 131), ("a", 5), ("a", 255)];
        for (name, number) in taken.into_iter().chain(malformed) {
            assert!(NetType::register(name, number).is_err(), "{name} as {number}");
        }
    }
}
