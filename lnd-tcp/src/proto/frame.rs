//! The heads of frames: 24 bytes, then an LNet header unless the frame is a NOOP.

use bytes::Buf;
use lnet_core::{Error, driver::Header};

use super::{hello::Version, violation};

pub(crate) const PREFIX_LEN: usize = 24;
const LONGEST: usize = PREFIX_LEN + Header::LARGE_LEN;

const NOOP: u32 = 0xc0;
const MESSAGE: u32 = 0xc1;
pub(crate) const KEEPALIVE_COOKIE: u64 = 1;

/// Fails if the header does not fit the version's form.
#[inline(always)]
pub(crate) fn put_message(
    out: &mut Vec<u8>,
    header: &Header,
    version: Version,
) -> Result<(), Error> {
    match version {
        Version::Short => put(out, MESSAGE, 0, &header.encode_short()?),
        Version::Large => put(out, MESSAGE, 0, &header.encode_large()),
    }
    Ok(())
}

/// Tells a kernel that it may reuse the pages of the payload that carried `cookie`.
pub(crate) fn put_noop(out: &mut Vec<u8>, cookie: u64) {
    put(out, NOOP, cookie, &[]);
}

/// The length of a message's head.
pub(crate) fn head_len(version: Version) -> usize {
    match version {
        Version::Short => PREFIX_LEN + Header::SHORT_LEN,
        Version::Large => LONGEST,
    }
}

#[inline(always)]
fn put<const N: usize>(out: &mut Vec<u8>, frame_type: u32, acknowledged: u64, header: &[u8; N]) {
    // No checksum, and no cookie: a payload is in the socket once it is written.
    let mut head = [0; LONGEST];
    head[..4].copy_from_slice(&frame_type.to_le_bytes());
    head[16..PREFIX_LEN].copy_from_slice(&acknowledged.to_le_bytes());
    head[PREFIX_LEN..][..N].copy_from_slice(header);
    out.extend_from_slice(&head[..PREFIX_LEN + N]);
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
        head_len(self.version) - self.filled
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.filled == 0
    }

    /// Consumes `input` up to the end of the next message's head, or all of it.
    #[inline(always)]
    pub(crate) fn decode(&mut self, input: &mut &[u8]) -> Result<Option<Announced>, Error> {
        let len = head_len(self.version);
        if self.filled == 0 && input.len() >= len && frame_type(input) == MESSAGE {
            let head;
            (head, *input) = input.split_at(len);
            return announced(head, self.version).map(Some);
        }
        while self.fill(PREFIX_LEN, input) {
            match frame_type(&self.bytes) {
                NOOP => self.filled = 0,
                MESSAGE if !self.fill(len, input) => break,
                MESSAGE => {
                    self.filled = 0;
                    return announced(&self.bytes, self.version).map(Some);
                }
                other => return Err(violation(format!("a frame of unknown type {other:#x}"))),
            }
        }
        Ok(None)
    }

    /// Returns whether `len` bytes are now there.
    fn fill(&mut self, len: usize, input: &mut &[u8]) -> bool {
        let count = len.saturating_sub(self.filled).min(input.len());
        input.copy_to_slice(&mut self.bytes[self.filled..self.filled + count]);
        self.filled += count;
        self.filled >= len
    }
}

fn frame_type(mut head: &[u8]) -> u32 {
    head.get_u32_le()
}

#[inline(always)]
fn announced(head: &[u8], version: Version) -> Result<Announced, Error> {
    const WHOLE: &str = "the head has been gathered";
    // Kernels compute the checksum before this only in version 2, which the handshake refuses.
    let cookie = (&head[8..]).get_u64_le();
    let header = match version {
        Version::Short => Header::decode_short(head[PREFIX_LEN..].first_chunk().expect(WHOLE)),
        Version::Large => Header::decode_large(head[PREFIX_LEN..].first_chunk().expect(WHOLE)),
    };
    Ok(Announced { header: header?, cookie })
}
