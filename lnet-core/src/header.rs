//! The LNet message header and its two wire forms.

use crate::{Error, ErrorKind, MAX_PAYLOAD, Nid, Pid, ProcessId};

/// The header of one LNet message. A driver carries it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub(crate) destination: ProcessId,
    pub(crate) source: ProcessId,
    pub(crate) payload_len: u32,
    pub(crate) body: Body,
}

/// The four kinds of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageType {
    /// Confirms a PUT.
    Ack,
    /// Carries data to a peer's portal.
    Put,
    /// Asks for data from a peer's portal.
    Get,
    /// Answers a GET.
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    Ack { handle: Handle, match_bits: u64, accepted: u32 },
    Put { handle: Handle, match_bits: u64, header_data: u64, portal: u32, offset: u32 },
    Get { handle: Handle, match_bits: u64, portal: u32, offset: u32, len: u32 },
    Reply { handle: Handle },
}

/// Names an operation to the node that started it. Others only echo it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle {
    /// Random for each operation, so that only those who have seen the request can answer it.
    pub(crate) secret: u64,
    pub(crate) cookie: u64,
}

impl Handle {
    /// In a PUT: no ACK is wanted.
    pub(crate) const NONE: Self = Self { secret: u64::MAX, cookie: u64::MAX };
}

impl Header {
    /// The length of the form with 64-bit NIDs.
    pub const SHORT_LEN: usize = 72;
    /// The length of the form with 20-byte NIDs.
    pub const LARGE_LEN: usize = 96;

    /// The kind of message.
    pub fn message_type(&self) -> MessageType {
        match self.body {
            Body::Ack { .. } => MessageType::Ack,
            Body::Put { .. } => MessageType::Put,
            Body::Get { .. } => MessageType::Get,
            Body::Reply { .. } => MessageType::Reply,
        }
    }

    /// The process that the message started from.
    pub fn source(&self) -> ProcessId {
        self.source
    }

    /// The process that the message is finally for.
    pub fn destination(&self) -> ProcessId {
        self.destination
    }

    /// How many bytes follow the header. At most [`MAX_PAYLOAD`].
    pub fn payload_len(&self) -> usize {
        self.payload_len as usize
    }

    /// How many bytes a GET asks for. `None` for other messages.
    pub fn requested_len(&self) -> Option<usize> {
        match self.body {
            Body::Get { len, .. } => Some(len as usize),
            _ => None,
        }
    }

    /// The short wire form. Fails if a NID has an IPv6 address.
    #[inline(always)]
    pub fn encode_short(&self) -> Result<[u8; Self::SHORT_LEN], Error> {
        let short = |nid: Nid| nid.to_short().map(u64::to_le_bytes).ok_or_else(|| too_large(nid));
        Ok(self.encode([short(self.destination.nid)?, short(self.source.nid)?]))
    }

    /// The large wire form.
    #[inline(always)]
    pub fn encode_large(&self) -> [u8; Self::LARGE_LEN] {
        self.encode([self.destination.nid.to_large(), self.source.nid.to_large()])
    }

    /// Reads the short wire form. After an error the connection must close.
    #[inline(always)]
    pub fn decode_short(bytes: &[u8; Self::SHORT_LEN]) -> Result<Self, Error> {
        Self::decode(bytes, |nid| Nid::from_short(u64::from_le_bytes(nid)))
    }

    /// Reads the large wire form. After an error the connection must close.
    #[inline(always)]
    pub fn decode_large(bytes: &[u8; Self::LARGE_LEN]) -> Result<Self, Error> {
        Self::decode(bytes, Nid::from_large)
    }

    /// Either form is two NIDs, then 14 little-endian words. The last four depend on the type.
    #[inline(always)]
    fn encode<const NID: usize, const LEN: usize>(&self, nids: [[u8; NID]; 2]) -> [u8; LEN] {
        let (type_number, handle, match_bits, [a, b, c, d]) = match self.body {
            Body::Ack { handle, match_bits, accepted } => {
                (0, handle, match_bits, [accepted, 0, 0, 0])
            }
            Body::Put { handle, match_bits, header_data: data, portal, offset } => {
                (1, handle, match_bits, [data as u32, (data >> 32) as u32, portal, offset])
            }
            Body::Get { handle, match_bits, portal, offset, len } => {
                (2, handle, match_bits, [portal, offset, len, 0])
            }
            Body::Reply { handle } => (3, handle, 0, [0; 4]),
        };
        let Handle { secret, cookie } = handle;
        let (to, from) = (self.destination.pid.get(), self.source.pid.get());
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let (pids, kind) = (pair(to, from), pair(type_number, self.payload_len));
        let pairs = [pids, kind, secret, cookie, match_bits, pair(a, b), pair(c, d)];
        let mut bytes = [0; LEN];
        let (front, rest) = bytes.split_at_mut(2 * NID);
        front.copy_from_slice(nids.as_flattened());
        for (place, pair) in rest.as_chunks_mut().0.iter_mut().zip(pairs) {
            *place = pair.to_le_bytes();
        }
        bytes
    }

    #[inline(always)]
    fn decode<const NID: usize, const LEN: usize>(
        bytes: &[u8; LEN],
        read_nid: impl Fn([u8; NID]) -> Option<Nid>,
    ) -> Result<Self, Error> {
        let (nids, words) = (bytes.as_chunks().0, bytes[2 * NID..].as_chunks().0);
        let (Some(destination), Some(source)) = (read_nid(nids[0]), read_nid(nids[1])) else {
            return Err(malformed("an invalid NID".into()));
        };
        let word = |index: usize| u32::from_le_bytes(words[index]);
        let pair = |index: usize| u64::from(word(index + 1)) << 32 | u64::from(word(index));
        let destination = ProcessId::new(destination, Pid::new(word(0)));
        let source = ProcessId::new(source, Pid::new(word(1)));
        let (type_number, payload_len) = (word(2), word(3));
        let (handle, match_bits) = (Handle { secret: pair(4), cookie: pair(6) }, pair(8));
        let (body, limit) = match type_number {
            0 => (Body::Ack { handle, match_bits, accepted: word(10) }, 0),
            1 => {
                let (header_data, portal, offset) = (pair(10), word(12), word(13));
                (Body::Put { handle, match_bits, header_data, portal, offset }, MAX_PAYLOAD)
            }
            2 => {
                let (portal, offset, len) = (word(10), word(11), word(12));
                (Body::Get { handle, match_bits, portal, offset, len }, 0)
            }
            3 => (Body::Reply { handle }, MAX_PAYLOAD),
            other => return Err(malformed(format!("the unknown type {other}"))),
        };
        if payload_len as usize > limit {
            return Err(malformed(format!(
                "a payload of {payload_len} bytes, where its type allows {limit}"
            )));
        }
        Ok(Self { destination, source, payload_len, body })
    }
}

fn malformed(what: String) -> Error {
    Error::new(ErrorKind::Protocol, format!("a message header has {what}"))
}

fn too_large(nid: Nid) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{nid} does not fit this connection's headers"))
        .with_fix("IPv6 NIDs travel only over tcp between IPv6 addresses")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(payload_len: u32, body: Body) -> Header {
        Header {
            destination: "7001-10.0.0.2@tcp".parse().unwrap(),
            source: "U9-10.0.0.1@tcp".parse().unwrap(),
            payload_len,
            body,
        }
    }

    const HANDLE: Handle = Handle { secret: 1, cookie: 2 };

    #[test]
    fn both_forms_keep_every_field() {
        let (handle, match_bits, portal, offset) = (HANDLE, 3, 4, 5);
        for header in [
            header(0, Body::Ack { handle, match_bits, accepted: 6 }),
            header(9, Body::Put { handle, match_bits, header_data: 6, portal, offset }),
            header(0, Body::Get { handle, match_bits, portal, offset, len: 6 }),
            header(1 << 20, Body::Reply { handle }),
        ] {
            assert_eq!(Header::decode_short(&header.encode_short().unwrap()).unwrap(), header);
            assert_eq!(Header::decode_large(&header.encode_large()).unwrap(), header);
        }
    }

    #[test]
    fn forbidden_lengths_and_types_are_protocol_errors() {
        let ack = header(1, Body::Ack { handle: HANDLE, match_bits: 0, accepted: 0 });
        let long = header((1 << 20) + 1, Body::Reply { handle: HANDLE });
        let mut hello = header(0, Body::Reply { handle: HANDLE }).encode_short().unwrap();
        hello[24] = 4;
        for bytes in [ack.encode_short().unwrap(), long.encode_short().unwrap(), hello] {
            assert_eq!(Header::decode_short(&bytes).unwrap_err().kind(), ErrorKind::Protocol);
        }
    }
}
