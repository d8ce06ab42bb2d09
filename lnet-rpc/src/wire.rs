//! The messages of the protocol. `docs/rpc.md` describes them, and both are fixed for a version.

use std::{fmt, time::Duration};

use bytes::{Buf, BufMut};
use lnet_core::Portal;
use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Metadata,
    encoding::{decode, encode},
};

pub(crate) const VERSION: u8 = 2;
pub(crate) const MESSAGE_PORTAL: Portal = Portal::new(56).unwrap();
pub(crate) const BULK_PORTAL: Portal = Portal::new(57).unwrap();

pub(crate) const HEADER_LEN: usize = 56;
pub(crate) const MOST_MESSAGE: usize = 16 << 10;
/// A longer body spills into bulk.
pub(crate) const MOST_INLINE: usize = MOST_MESSAGE - HEADER_LEN;
/// Room for a million segments, which a server holds in eight times as many bytes at worst.
pub(crate) const MOST_TRAILER: usize = 5 << 20;
/// The depths of nested calls that have limits of their own. Deeper calls share those of the last.
pub(crate) const DEPTHS: usize = 8;
pub(crate) const PING: &str = "lnet.ping";
pub(crate) const CHUNK: &str = "lnet.chunk";
const MOST_ERROR_TEXT: usize = 4096;
/// Longer timeouts are cut to this, so that no deadline overflows.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// In every version: the sender speaks only the version in this header.
    WrongVersion,
    Request,
    /// The body is the [`Segments`] that hold the real one.
    LargeRequest,
    /// The caller needs nothing more of this call.
    Cancel,
    Reply,
    LargeReply,
    Failure,
    /// This copy of the request was not taken, because the queue is full.
    Busy,
    /// This copy was not taken, because the session is not the one in `argument`.
    NewSession,
    /// The request has been taken. The body says what it waits for, if that is known.
    Accepted,
    /// The handler runs, and takes the chunks of its stream.
    Started,
    /// This copy was not taken, because the node's endpoint has stopped.
    Stopped,
    /// The session takes no more requests, and has taken none after this sequence.
    Closing,
}

impl Kind {
    const ALL: [Self; 13] = [
        Self::WrongVersion,
        Self::Request,
        Self::LargeRequest,
        Self::Cancel,
        Self::Reply,
        Self::LargeReply,
        Self::Failure,
        Self::Busy,
        Self::NewSession,
        Self::Accepted,
        Self::Started,
        Self::Stopped,
        Self::Closing,
    ];
}

/// Names one call. A server remembers the latest call of each slot, so a caller that reuses a slot
/// acknowledges the reply before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallId {
    pub(crate) channel: u64,
    pub(crate) slot: u16,
    pub(crate) sequence: u64,
}

/// Shows the number of a request or a trace.
pub(crate) struct Number(pub(crate) u64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl CallId {
    /// What both ends call the request in their logs.
    pub(crate) fn number(&self) -> u64 {
        self.channel.wrapping_add(self.sequence)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) kind: Kind,
    pub(crate) id: CallId,
    /// The length of the [`Trailer`] that ends a request's body.
    pub(crate) trailer_len: u32,
    /// How many calls this one is nested in.
    pub(crate) depth: u8,
    /// The server's name for its memory of the channel, or 0. An answer repeats the request's.
    pub(crate) session: u64,
    /// Tells the runs of the sender apart.
    pub(crate) incarnation: u64,
    /// A request's method, or the new session.
    pub(crate) argument: u64,
    pub(crate) timeout: Duration,
}

/// A message of another version, of which only the call can be read.
#[derive(Debug, PartialEq)]
pub(crate) struct Foreign {
    pub(crate) version: u8,
    pub(crate) id: CallId,
    pub(crate) is_refusal: bool,
}

impl Header {
    pub(crate) fn new(kind: Kind, id: CallId, session: u64, incarnation: u64) -> Self {
        let (trailer_len, depth, argument, timeout) = Default::default();
        Self { kind, id, trailer_len, depth, session, incarnation, argument, timeout }
    }

    pub(crate) fn write(&self, mut out: &mut [u8]) {
        out.put_u8(VERSION);
        out.put_u8(self.kind as u8);
        out.put_u16_le(self.id.slot);
        out.put_u32_le(self.trailer_len | u32::from(self.depth) << 24);
        let CallId { channel, sequence, .. } = self.id;
        let micros = self.timeout.as_micros() as u64;
        for word in [channel, sequence, self.session, self.incarnation, self.argument, micros] {
            out.put_u64_le(word);
        }
    }

    /// `None` if it is no message of any version.
    pub(crate) fn read(mut bytes: &[u8]) -> Option<Result<Self, Foreign>> {
        let (version, kind) = (bytes.try_get_u8().ok()?, bytes.try_get_u8().ok()?);
        let (slot, sizes) = (bytes.try_get_u16_le().ok()?, bytes.try_get_u32_le().ok()?);
        let mut word = || bytes.try_get_u64_le().ok();
        let id = CallId { slot, channel: word()?, sequence: word()? };
        let is_refusal = kind == Kind::WrongVersion as u8;
        if version != VERSION || is_refusal {
            return Some(Err(Foreign { version, id, is_refusal }));
        }
        Some(Ok(Self {
            kind: *Kind::ALL.get(usize::from(kind))?,
            id,
            trailer_len: sizes & 0xff_ffff,
            depth: (sizes >> 24) as u8,
            session: word()?,
            incarnation: word()?,
            argument: word()?,
            timeout: Duration::from_micros(word()?).min(LONGEST_TIMEOUT),
        }))
    }
}

/// Memory on the bulk portal. Segment `i` has the match bits `key + i`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Segments {
    pub(crate) key: u64,
    pub(crate) lens: Vec<u32>,
    /// The CRC32C of each block of sources, if the call has checksums.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) checksums: Vec<u32>,
}

impl Segments {
    fn is_empty(&self) -> bool {
        self.lens.is_empty()
    }
}

/// What comes with a request: its bulk, its trace and its metadata.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Trailer {
    #[serde(skip_serializing_if = "Segments::is_empty")]
    pub(crate) sources: Segments,
    #[serde(skip_serializing_if = "Segments::is_empty")]
    pub(crate) sinks: Segments,
    /// The key of a stream to the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) upload: Option<u64>,
    /// The key of a stream from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) download: Option<u64>,
    /// Whether the server gives checksums for what it pushes or streams.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) checksums: bool,
    /// The number of the outermost request, if this one is nested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) trace: Option<u64>,
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    pub(crate) metadata: Metadata,
}

pub(crate) fn check_trailer(bytes: &[u8], name: &str) -> Result<(), Error> {
    if bytes.len() <= MOST_TRAILER {
        return Ok(());
    }
    let message = format!(
        "`{name}` comes with too many buffers or checksums, or too much metadata; use larger buffers, \
         or a stream"
    );
    Err(Error::of(ErrorKind::TooLarge, message))
}

#[derive(Serialize, Deserialize)]
struct Failure {
    kind: u8,
    ran: bool,
    code: Option<i32>,
    message: String,
}

/// The kinds of failure, by their numbers.
pub(crate) const FAILURES: [ErrorKind; 14] = [
    ErrorKind::Handler,
    ErrorKind::Panicked,
    ErrorKind::UnknownRequest,
    ErrorKind::Encoding,
    ErrorKind::TooLarge,
    ErrorKind::TimedOut,
    ErrorKind::Cancelled,
    ErrorKind::Forgotten,
    ErrorKind::ShutDown,
    ErrorKind::Network,
    ErrorKind::Busy,
    ErrorKind::InvalidInput,
    ErrorKind::Refused,
    ErrorKind::Corrupted,
];

pub(crate) fn failure_number(kind: ErrorKind) -> u8 {
    FAILURES.iter().position(|&listed| listed == kind).unwrap_or(0) as u8
}

pub(crate) fn encode_failure(error: &Error) -> Vec<u8> {
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(MOST_ERROR_TEXT));
    let kind = failure_number(error.kind());
    let failure = Failure { kind, ran: error.may_have_run(), code: error.code(), message };
    encode(&failure, "a failure").unwrap_or_default()
}

pub(crate) fn decode_failure(bytes: &[u8], name: &str) -> Error {
    match decode::<Failure>(bytes, name, MOST_MESSAGE) {
        Ok(Failure { kind, ran, code, mut message }) => {
            let kind = FAILURES.get(usize::from(kind)).copied().unwrap_or(ErrorKind::Handler);
            // The server knows only the hash of the name.
            if kind == ErrorKind::UnknownRequest && !ran {
                message = format!("{message} `{name}`");
            }
            code.into_iter().fold(Error::of(kind, message).ran(ran), Error::with_code)
        }
        Err(error) => error.unknown_outcome(),
    }
}

/// To the millisecond, for a message.
pub(crate) fn rounded(time: Duration) -> Duration {
    Duration::from_millis((time.as_secs_f64() * 1e3).round() as u64)
}

/// The depth whose limits a call of this depth has.
#[inline]
pub(crate) fn level(depth: u8) -> usize {
    usize::from(depth).min(DEPTHS - 1)
}

#[inline]
pub(crate) fn is_built_in(key: u64) -> bool {
    key == const { method(PING) } || key == const { method(CHUNK) }
}

/// The 64-bit FNV-1a hash of a request's name.
pub(crate) const fn method(name: &str) -> u64 {
    let (mut hash, mut index) = (0xcbf2_9ce4_8422_2325_u64, 0);
    while index < name.len() {
        hash = (hash ^ name.as_bytes()[index] as u64).wrapping_mul(0x100_0000_01b3);
        index += 1;
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_its_documented_bytes() {
        let id = CallId { channel: 3, slot: 0x102, sequence: 4 };
        let (timeout, base) = (Duration::from_micros(8), Header::new(Kind::Request, id, 5, 6));
        let header = Header { trailer_len: 9, depth: 3, argument: 7, timeout, ..base };
        let mut bytes = [0; HEADER_LEN];
        header.write(&mut bytes);
        assert_eq!(bytes[..8], [2, 1, 2, 1, 9, 0, 0, 3]);
        assert_eq!(bytes[8..], [3, 4, 5, 6, 7, 8].map(u64::to_le_bytes).concat());
        assert_eq!(Header::read(&bytes), Some(Ok(header)));
        assert!((0..HEADER_LEN).all(|len| Header::read(&bytes[..len]).is_none()));
    }

    #[test]
    fn kinds_are_listed_by_their_numbers() {
        assert!(Kind::ALL.iter().enumerate().all(|(number, &kind)| kind as usize == number));
    }

    #[test]
    fn methods_are_fnv_1a() {
        assert_eq!(method("foobar"), 0x8594_4171_f739_67e8);
    }

    #[test]
    fn bodies_have_their_documented_bytes() {
        let failure = Error::of(ErrorKind::Panicked, "no").with_code(2).ran(true);
        assert_eq!(
            encode_failure(&failure),
            b"\x84\xa4kind\x01\xa3ran\xc3\xa4code\x02\xa7message\xa2no"
        );
        let sources = Segments { key: 5, lens: vec![300], checksums: Vec::new() };
        let trailer = Trailer { sources, download: Some(7), ..Trailer::default() };
        let bytes = b"\x82\xa7sources\x82\xa3key\x05\xa4lens\x91\xcd\x01\x2c\xa8download\x07";
        assert_eq!(encode(&trailer, "").unwrap(), bytes);
    }
}
