//! The connection request and the hello.
//!
//! Each starts with a magic number and a version, which give the length of the rest.

use bytes::{Buf, BufMut};
use lnet_core::{Error, Nid, Pid, driver::Stamp};

use super::violation;

pub(crate) const PREFIX_LEN: usize = 8;

const REQUEST_MAGIC: u32 = 0xacce_7100;
const HELLO_MAGIC: u32 = 0x4572_6963;
const MOST_ADDRESSES: u32 = 16;

/// The protocol version, which decides the form of NIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Short = 3,
    Large = 4,
}

impl Version {
    pub(crate) fn for_nid(nid: Nid) -> Self {
        if nid.to_short().is_some() { Self::Short } else { Self::Large }
    }

    fn nid_len(self) -> usize {
        match self {
            Self::Short => 8,
            Self::Large => 20,
        }
    }

    fn put_nid(self, out: &mut Vec<u8>, nid: Nid) {
        match self {
            Self::Short => out.put_u64_le(nid.to_short().unwrap_or(u64::MAX)),
            Self::Large => out.put_slice(&nid.to_large()),
        }
    }

    fn get_nid(self, input: &mut &[u8]) -> Option<Nid> {
        match self {
            Self::Short => Nid::from_short(input.get_u64_le()),
            Self::Large => {
                let mut large = [0; 20];
                input.copy_to_slice(&mut large);
                Nid::from_large(large)
            }
        }
    }
}

/// What a connection is for, as its sender sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Any = 0,
    Control = 1,
    BulkIn = 2,
    BulkOut = 3,
}

impl Kind {
    /// The same connection as the other end sees it.
    pub(crate) fn mirror(self) -> Self {
        match self {
            Self::BulkIn => Self::BulkOut,
            Self::BulkOut => Self::BulkIn,
            other => other,
        }
    }
}

/// The first bytes on a connection, which name the NI that is wanted.
pub(crate) struct Request;

impl Request {
    /// Tells an initiator which version of request to use.
    pub(crate) const CORRECTION: [u8; 16] = *b"\x00\x71\xce\xac\x01\0\0\0\0\0\0\0\0\0\0\0";

    pub(crate) fn encode(target: Nid) -> Vec<u8> {
        let version = Version::for_nid(target);
        let mut out = Vec::new();
        out.put_u32_le(REQUEST_MAGIC);
        out.put_u32_le(version as u32 - 2);
        version.put_nid(&mut out, target);
        out
    }

    /// Whether the initiator speaks some socklnd, so that a correction could help it.
    pub(crate) fn is_correctable(prefix: [u8; PREFIX_LEN]) -> bool {
        matches!((&prefix[..]).get_u32_le(), REQUEST_MAGIC | HELLO_MAGIC)
    }

    /// The form of the NID that follows, and its length.
    pub(crate) fn decode_prefix(prefix: [u8; PREFIX_LEN]) -> Result<(Version, usize), Error> {
        let version = match version_after(REQUEST_MAGIC, prefix)? {
            1 => Version::Short,
            2 => Version::Large,
            other => return Err(violation(format!("a connection request of version {other}"))),
        };
        Ok((version, version.nid_len()))
    }

    pub(crate) fn decode_rest(version: Version, mut rest: &[u8]) -> Result<Nid, Error> {
        version.get_nid(&mut rest).ok_or_else(|| violation("a request for an invalid NID"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) version: Version,
    pub(crate) nid: Nid,
    pub(crate) pid: Pid,
    pub(crate) stamp: Stamp,
    /// `None` refuses the connection.
    pub(crate) kind: Option<Kind>,
    /// Its sender would rather give up its port below 1024. This takes the field for the receiver's
    /// stamp, which a kernel does not read.
    pub(crate) offers_high_port: bool,
}

impl Hello {
    pub(crate) fn encode(&self, receiver: Nid) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u32_le(HELLO_MAGIC);
        out.put_u32_le(self.version as u32);
        self.version.put_nid(&mut out, self.nid);
        self.version.put_nid(&mut out, receiver);
        out.put_u32_le(self.pid.get());
        out.put_u32_le(0);
        out.put_u64_le(self.stamp.get());
        out.put_u64_le(self.offers_high_port.into());
        out.put_u32_le(self.kind.map_or(u32::MAX, |kind| kind as u32));
        out.put_u32_le(0);
        out
    }

    /// The version, and the length of the rest.
    pub(crate) fn decode_prefix(prefix: [u8; PREFIX_LEN]) -> Result<(Version, usize), Error> {
        let version = match version_after(HELLO_MAGIC, prefix)? {
            3 => Version::Short,
            4 => Version::Large,
            other => {
                return Err(violation(format!("a hello of socklnd version {other}"))
                    .with_fix("only versions 3 and 4 are supported"));
            }
        };
        Ok((version, 2 * version.nid_len() + 32))
    }

    /// The hello, and how many bytes of obsolete addresses follow it.
    pub(crate) fn decode_rest(version: Version, mut rest: &[u8]) -> Result<(Self, usize), Error> {
        let nid = version.get_nid(&mut rest).ok_or_else(|| violation("a hello with no NID"))?;
        rest.advance(version.nid_len());
        let [pid, _receivers] = [(); 2].map(|()| Pid::new(rest.get_u32_le()));
        let stamp = Stamp::new(rest.get_u64_le());
        let offers_high_port = rest.get_u64_le() == 1 && stamp.pid().is_some();
        let kind = match rest.get_u32_le() {
            0 => Some(Kind::Any),
            1 => Some(Kind::Control),
            2 => Some(Kind::BulkIn),
            3 => Some(Kind::BulkOut),
            u32::MAX => None,
            other => return Err(violation(format!("the unknown connection type {other}"))),
        };
        let addresses = if version == Version::Short { rest.get_u32_le() } else { 0 };
        if addresses > MOST_ADDRESSES {
            return Err(violation(format!("a hello with {addresses} addresses")));
        }
        Ok((Self { version, nid, pid, stamp, kind, offers_high_port }, 4 * addresses as usize))
    }
}

fn version_after(magic: u32, prefix: [u8; PREFIX_LEN]) -> Result<u32, Error> {
    let mut input = &prefix[..];
    match input.get_u32_le() {
        found if found == magic => Ok(input.get_u32_le()),
        found if found == magic.swap_bytes() => Err(violation("a big-endian handshake")
            .with_fix("peers of the other byte order are not supported")),
        _ => Err(violation("something that is not an LNet handshake")
            .with_fix("check which program uses that port")),
    }
}
