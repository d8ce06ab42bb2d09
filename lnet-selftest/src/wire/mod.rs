//! The selftest's messages. Every one is 160 bytes: a common head, a body, and padding.

mod reply;
mod request;
#[cfg(test)]
mod tests;

use std::{fmt, str::FromStr};

use bytes::{Buf, BufMut};
use lnet_core::{Error, ErrorKind, MatchBits, Nid, Pid, Portal, ProcessId};
pub use reply::Counters;
pub(crate) use reply::{Reply, ReplyBody};
pub(crate) use request::{AddTest, Request, RequestBody};
pub use request::{BatchAction, Work};
use serde::{Deserialize, Serialize};

pub(crate) const MESSAGE_LEN: usize = 160;
pub(crate) type Message = [u8; MESSAGE_LEN];

pub(crate) const TEST_PORTAL: Portal = Portal::new(50).unwrap();
pub(crate) const CONTROL_PORTAL: Portal = Portal::new(51).unwrap();
/// Replies and bulk data.
pub(crate) const DATA_PORTAL: Portal = Portal::new(52).unwrap();

/// The only feature: bulk lengths are in bytes, and not in pages.
pub const BYTE_LENGTHS: u32 = 1;
pub(crate) const PAGE: usize = 4096;
/// The most operations that a test keeps in flight to one server.
pub const MOST_CONCURRENCY: u32 = 1024;
/// A longer list would straddle a kernel's pages, and lose its tail.
pub const MOST_DESTINATIONS: usize = 341;
pub(crate) const DESTINATION_LEN: usize = 12;

const MAGIC: u32 = 0xeeb0_f00d;
const VERSION: u32 = 1;
const PING_MAGIC: u32 = 0xbabe_face;

/// A kind of test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Test {
    /// The server fetches data from the client.
    Write,
    /// The server sends data to the client.
    Read,
    /// A request and its reply, with no data.
    Ping,
}

/// How much of the data its receiver verifies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Check {
    /// None of it.
    #[default]
    None,
    /// The first and last 8 bytes of each 4 KiB.
    Simple,
    /// All of it.
    Full,
}

impl FromStr for Test {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "write" => Ok(Self::Write),
            "read" => Ok(Self::Read),
            "ping" => Ok(Self::Ping),
            _ => Err(Error::new(ErrorKind::InvalidInput, format!("`{text}` is not a test"))
                .with_fix("use write, read or ping")),
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::Ping => "ping",
        })
    }
}

impl FromStr for Check {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "simple" => Ok(Self::Simple),
            "full" => Ok(Self::Full),
            _ => Err(Error::new(ErrorKind::InvalidInput, format!("`{text}` is not a check"))
                .with_fix("use none, simple or full")),
        }
    }
}

/// A service's id is also the match bits of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Debug = 0,
    MakeSession = 1,
    RemoveSession = 2,
    Batch = 3,
    AddTest = 4,
    Stat = 5,
    Bulk = 11,
    Ping = 12,
}

impl Service {
    pub(crate) const ALL: [Self; 8] = [
        Self::Debug,
        Self::MakeSession,
        Self::RemoveSession,
        Self::Batch,
        Self::AddTest,
        Self::Stat,
        Self::Bulk,
        Self::Ping,
    ];

    pub(crate) fn bits(self) -> MatchBits {
        MatchBits(self as u64)
    }

    pub(crate) fn portal(self) -> Portal {
        if matches!(self, Self::Bulk | Self::Ping) { TEST_PORTAL } else { CONTROL_PORTAL }
    }

    /// A reply's type is one more.
    fn request_type(self) -> u32 {
        match self {
            Self::MakeSession => 0,
            Self::RemoveSession => 2,
            Self::Batch => 4,
            Self::Stat => 6,
            Self::AddTest => 8,
            Self::Debug => 10,
            Self::Bulk => 12,
            Self::Ping => 14,
        }
    }
}

/// 0, or a Linux errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status(pub(crate) u32);

impl Status {
    pub(crate) const OK: Self = Self(0);
    pub(crate) const NOT_PERMITTED: Self = Self(1);
    pub(crate) const NOT_FOUND: Self = Self(2);
    pub(crate) const NO_SESSION: Self = Self(3);
    pub(crate) const IO: Self = Self(5);
    pub(crate) const NO_MEMORY: Self = Self(12);
    pub(crate) const BUSY: Self = Self(16);
    pub(crate) const INVALID: Self = Self(22);
    pub(crate) const PROTOCOL: Self = Self(71);
    pub(crate) const BAD_DATA: Self = Self(74);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NO_SESSION => f.write_str("it has no such session"),
            Self::BAD_DATA => f.write_str("it received damaged data"),
            Self(errno) => std::io::Error::from_raw_os_error(errno as i32).fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SessionId {
    /// The console's short NID.
    pub(crate) console: u64,
    pub(crate) stamp: u64,
}

impl SessionId {
    pub(crate) const NONE: Self = Self { console: u64::MAX, stamp: u64::MAX };

    pub(crate) fn console_nid(self) -> Nid {
        Nid::from_short(self.console).unwrap_or(Nid::LOOPBACK)
    }

    pub(crate) fn is_none(self) -> bool {
        self.console == u64::MAX
    }

    fn put(self, out: &mut &mut [u8]) {
        out.put_u64_le(self.console);
        out.put_u64_le(self.stamp);
    }

    fn get(input: &mut &[u8]) -> Self {
        Self { console: input.get_u64_le(), stamp: input.get_u64_le() }
    }
}

/// A session's name: up to 31 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Name([u8; 32]);

impl Name {
    pub(crate) fn new(text: &str) -> Self {
        Self::from_bytes(text.as_bytes())
    }

    fn from_bytes(bytes: &[u8]) -> Self {
        let mut name = Self::default();
        for (slot, &byte) in name.0[..31].iter_mut().zip(bytes).take_while(|&(_, &byte)| byte != 0)
        {
            *slot = byte;
        }
        name
    }

    fn get(input: &mut &[u8]) -> Self {
        Self::from_bytes(&input[..32])
    }
}

impl fmt::Display for Name {
    /// A peer chose these bytes, so control characters are escaped.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().fmt(f)
    }
}

/// The list of servers that a client fetches with its test.
pub(crate) fn encode_destinations(servers: &[ProcessId]) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    for server in servers {
        out.put_u64_le(server.nid.to_short().ok_or_else(|| {
            let cause = format!("the selftest protocol cannot tell a client about {}", server.nid);
            Error::new(ErrorKind::InvalidInput, cause).with_fix("run the test from that client")
        })?);
        out.put_u32_le(server.pid.get());
    }
    Ok(out)
}

pub(crate) fn decode_destinations(bytes: &[u8]) -> Option<Vec<ProcessId>> {
    let entry = |mut entry: &[u8]| {
        Some(ProcessId::new(Nid::from_short(entry.get_u64_le())?, Pid::new(entry.get_u32_le())))
    };
    bytes.chunks_exact(DESTINATION_LEN).map(entry).collect()
}

#[inline(always)]
fn encode(message_type: u32, features: u32, body: impl FnOnce(&mut &mut [u8])) -> Message {
    let mut message = [0; MESSAGE_LEN];
    let mut out = &mut message[..];
    for word in [MAGIC, VERSION, message_type, 0, 0, features] {
        out.put_u32_le(word);
    }
    body(&mut out);
    message
}

struct Head<'a> {
    known_version: bool,
    features: u32,
    body: &'a [u8],
}

/// `None` if `bytes` is not a message of that type.
#[inline(always)]
fn decode(message_type: u32, bytes: &[u8]) -> Option<Head<'_>> {
    let (head, body) = <&Message>::try_from(bytes).ok()?.split_at(24);
    let word = |index: usize| u32::from_le_bytes(head.as_chunks().0[index]);
    let (magic, version, found_type, features) = (word(0), word(1), word(2), word(5));
    (magic == MAGIC && found_type == message_type).then_some(Head {
        known_version: version == VERSION,
        features,
        body,
    })
}
