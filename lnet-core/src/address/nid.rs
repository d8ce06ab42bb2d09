use std::{
    fmt,
    hash::{Hash, Hasher},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use super::{Net, NetType};
use crate::{Error, ErrorKind};

/// The name of one network interface: an address on a network, such as `10.0.0.5@o2ib`.
///
/// NIDs order as their large wire forms do, which is how socklnd settles connection races.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nid([u8; 20]);

/// Every message looks its peer up, and hashers take words much faster than slices.
impl Hash for Nid {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [a, b, c, d, address @ ..] = self.0;
        state.write_u128(u128::from_ne_bytes(address));
        state.write_u32(u32::from_ne_bytes([a, b, c, d]));
    }
}

/// A set of NIDs, as a test.
pub(crate) type NidSet = Arc<dyn Fn(Nid) -> bool + Send + Sync>;

/// The network type of "any NID".
const ANY_TYPE: u8 = 0xff;

impl Nid {
    /// `0@lo`, by which a process names itself.
    pub const LOOPBACK: Self = Self::numbered(0, Net::new(NetType::LO, 0));

    /// The NID of `address` on `net`.
    pub fn new(address: IpAddr, net: Net) -> Self {
        match address {
            IpAddr::V4(address) => Self::numbered(address.to_bits(), net),
            IpAddr::V6(address) => {
                let mut nid = Self::numbered(0, net);
                nid.0[0] = 12;
                nid.0[4..].copy_from_slice(&address.octets());
                nid
            }
        }
    }

    /// The NID with a 32-bit address, for networks that do not use IP.
    pub const fn numbered(address: u32, net: Net) -> Self {
        let mut bytes = [0; 20];
        bytes[1] = net.net_type().get();
        [bytes[2], bytes[3]] = net.number().to_be_bytes();
        [bytes[4], bytes[5], bytes[6], bytes[7]] = address.to_be_bytes();
        Self(bytes)
    }

    /// The network that the NID is on.
    pub const fn net(self) -> Net {
        let number = u16::from_be_bytes([self.0[2], self.0[3]]);
        Net::new(NetType::new(self.0[1]), number)
    }

    /// The address, read as an IP address.
    pub fn ip(self) -> IpAddr {
        let [size, _, _, _, address @ ..] = self.0;
        match size {
            0 => Ipv4Addr::new(address[0], address[1], address[2], address[3]).into(),
            _ => Ipv6Addr::from(address).into(),
        }
    }

    /// Reads the 64-bit wire form. `None` for "any NID" and for reserved bits.
    #[inline]
    pub fn from_short(short: u64) -> Option<Self> {
        let mut bytes = [0; 20];
        bytes[..8].copy_from_slice(&short.to_be_bytes());
        (bytes[0] == 0 && bytes[1] != ANY_TYPE).then_some(Self(bytes))
    }

    /// The 64-bit wire form. `None` for an address above 32 bits.
    #[inline]
    pub fn to_short(self) -> Option<u64> {
        let short = u64::from_be_bytes(*self.0.first_chunk()?);
        (self.0[0] == 0).then_some(short)
    }

    /// Reads the 20-byte wire form. `None` for "any NID" and for a malformed one.
    pub fn from_large(bytes: [u8; 20]) -> Option<Self> {
        let unused = bytes.get(8 + usize::from(bytes[0])..)?;
        (bytes[1] != ANY_TYPE && unused.iter().all(|&byte| byte == 0)).then_some(Self(bytes))
    }

    /// The 20-byte wire form.
    pub const fn to_large(self) -> [u8; 20] {
        self.0
    }
}

impl FromStr for Nid {
    type Err = Error;

    /// Reads `address@network`. Without `@`, the network is `tcp`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (address, net) = match text.rsplit_once('@') {
            Some((address, net)) => (address, net.parse()?),
            None => (text, Net::new(NetType::TCP, 0)),
        };
        let (nid, expected) = if net.net_type().uses_ip() {
            let nid = address.parse().ok().map(|ip| Self::new(ip, net));
            (nid, "an IP address, as in 10.0.0.5")
        } else {
            let number = match address.strip_prefix("0x") {
                Some(hex) => u32::from_str_radix(hex, 16),
                None => address.parse(),
            };
            let nid = number.ok().map(|number| Self::numbered(number, net));
            (nid, "a number, as in 0")
        };
        nid.ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("`{text}` is not a NID"))
                .with_fix(format!("an address on {net} is {expected}@{net}"))
        })
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let net = self.net();
        match self.ip() {
            IpAddr::V4(ip) if !net.net_type().uses_ip() => write!(f, "{}@{net}", ip.to_bits()),
            ip => write!(f, "{ip}@{net}"),
        }
    }
}

impl fmt::Debug for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nid(text: &str) -> Nid {
        text.parse().unwrap()
    }

    #[test]
    fn short_forms_are_the_kernels() {
        assert_eq!(nid("192.168.1.2@tcp1").to_short(), Some(0x0002_0001_c0a8_0102));
        assert_eq!(Nid::LOOPBACK.to_short(), Some(0x0009_0000_0000_0000));
        assert_eq!(nid("fd00::1@tcp").to_short(), None);
        assert_eq!(Nid::from_short(u64::MAX), None);
    }

    #[test]
    fn text_is_read_loosely_and_printed_in_one_way() {
        for (text, printed) in [
            ("10.0.0.5@o2ib0", "10.0.0.5@o2ib"),
            ("10.0.0.5@O2IB3", "10.0.0.5@o2ib3"),
            ("10.0.0.5", "10.0.0.5@tcp"),
            ("2001:db8::5@tcp7", "2001:db8::5@tcp7"),
            ("0x10@kfi", "16@kfi"),
            ("0@lo", "0@lo"),
        ] {
            assert_eq!(nid(text).to_string(), printed);
            assert_eq!(Nid::from_large(nid(text).to_large()), Some(nid(text)));
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, mention) in [
            ("10.0.0.5@02ib", "letter o"),
            ("10.0.0.5@tcp65536", "65535"),
            ("10.0.0.5@tcp+1", "not a network"),
            ("10.0.0@tcp", "IP address"),
            ("0@lo1", "not a network"),
        ] {
            let error = text.parse::<Nid>().unwrap_err().to_string();
            assert!(error.contains(mention), "{text}: {error}");
        }
    }

    #[test]
    fn both_forms_refuse_the_type_that_stands_for_any() {
        let any = Nid::numbered(1, Net::new(NetType::new(ANY_TYPE), 0));
        assert_eq!(any.to_short().and_then(Nid::from_short), None);
        assert_eq!(Nid::from_large(any.to_large()), None);
    }

    #[test]
    fn malformed_large_forms_are_refused() {
        let mut stray = nid("10.0.0.1@tcp").to_large();
        stray[19] = 1;
        let mut long = nid("fd00::1@tcp").to_large();
        long[0] = 13;
        for bytes in [stray, long, [0xff; 20]] {
            assert_eq!(Nid::from_large(bytes), None);
        }
    }
}
