//! The heads of frames: 24 bytes, then an LNet header unless the frame is a NOOP.

use bytes::{Buf, BufMut};
use lnet_core::{Error, driver::Header};

use super::{hello::Version, violation};

const PREFIX_LEN: usize = 24;
const LONGEST: usize = PREFIX_LEN + Header::LARGE_LEN;

const NOOP: u32 = 0xc0;
const MESSAGE: u32 = 0xc1;
const KEEPALIVE_COOKIE: u64 = 1;

/// An encoded head.
pub(crate) struct Head {
    bytes: [u8; LONGEST],
    len: usize,
}

impl Head {
    pub(crate) fn message(header: &Header, version: Version) -> Result<Self, Error> {
        Ok(match version {
            Version::Short => Self::new(MESSAGE, 0, &header.encode_short()?),
            Version::Large => Self::new(MESSAGE, 0, &header.encode_large()),
        })
    }

    /// Tells a kernel that it may reuse the pages of the payload that carried `cookie`.
    pub(crate) fn acknowledgement(cookie: u64) -> Self {
        Self::new(NOOP, cookie, &[])
    }

    pub(crate) fn keepalive() -> Self {
        Self::new(NOOP, KEEPALIVE_COOKIE, &[])
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn new(frame_type: u32, acknowledged: u64, header: &[u8]) -> Self {
        let mut bytes = [0; LONGEST];
        let mut out = &mut bytes[..];
        out.put_u32_le(frame_type);
        // No checksum, and no cookie: a payload is in the socket once it is written.
        out.put_bytes(0, 12);
        out.put_u64_le(acknowledged);
        out.put_slice(header);
        Self { bytes, len: PREFIX_LEN + header.len() }
    }
}

/// The head of a frame that carries a message.
#[derive(Debug, PartialEq)]
pub(crate) struct Announced {
    pub(crate) header: Header,
    /// To be acknowledged once the payload has been read, unless it is 0.
    pub(crate) cookie: u64,
}

/// Gathers heads from bytes that arrive in any pieces, and passes over NOOPs.
pub(crate) struct HeadDecoder {
    version: Version,
    bytes: [u8; LONGEST],
    filled: usize,
}

impl HeadDecoder {
    pub(crate) fn new(version: Version) -> Self {
        Self { version, bytes: [0; LONGEST], filled: 0 }
    }

    /// The bytes that are missing from a message's head. Reading no more than this takes none of
    /// any payload.
    pub(crate) fn missing(&self) -> usize {
        self.message_len() - self.filled
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.filled == 0
    }

    /// Consumes `input` up to the end of the next message's head, or all of it.
    pub(crate) fn decode(&mut self, input: &mut &[u8]) -> Result<Option<Announced>, Error> {
        while self.fill(PREFIX_LEN, input) {
            let mut prefix = &self.bytes[..];
            // Kernels compute the checksum only in version 2, which the handshake refuses.
            let [frame_type, _checksum] = [(); 2].map(|()| prefix.get_u32_le());
            let cookie = prefix.get_u64_le();
            match frame_type {
                NOOP => self.filled = 0,
                MESSAGE if !self.fill(self.message_len(), input) => break,
                MESSAGE => {
                    self.filled = 0;
                    return Ok(Some(Announced { header: self.header()?, cookie }));
                }
                other => return Err(violation(format!("a frame of unknown type {other:#x}"))),
            }
        }
        Ok(None)
    }

    fn header(&self) -> Result<Header, Error> {
        let bytes = &self.bytes[PREFIX_LEN..];
        match self.version {
            Version::Short => Header::decode_short(&std::array::from_fn(|index| bytes[index])),
            Version::Large => Header::decode_large(&std::array::from_fn(|index| bytes[index])),
        }
    }

    /// Returns whether `len` bytes are now there.
    fn fill(&mut self, len: usize, input: &mut &[u8]) -> bool {
        let count = len.saturating_sub(self.filled).min(input.len());
        input.copy_to_slice(&mut self.bytes[self.filled..self.filled + count]);
        self.filled += count;
        self.filled >= len
    }

    fn message_len(&self) -> usize {
        match self.version {
            Version::Short => PREFIX_LEN + Header::SHORT_LEN,
            Version::Large => LONGEST,
        }
    }
}
