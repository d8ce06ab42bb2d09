//! The LNet message header and its two wire forms.

use bytes::{Buf, BufMut};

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
    pub(crate) run: u64,
    pub(crate) cookie: u64,
}

impl Handle {
    /// In a PUT: no ACK is wanted.
    pub(crate) const NONE: Self = Self { run: u64::MAX, cookie: u64::MAX };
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
    pub fn encode_short(&self) -> Result<[u8; Self::SHORT_LEN], Error> {
        let mut bytes = [0; Self::SHORT_LEN];
        let mut out = &mut bytes[..];
        for nid in [self.destination.nid, self.source.nid] {
            out.put_u64_le(nid.to_short().ok_or_else(|| too_large(nid))?);
        }
        self.encode_rest(out);
        Ok(bytes)
    }

    /// The large wire form.
    pub fn encode_large(&self) -> [u8; Self::LARGE_LEN] {
        let mut bytes = [0; Self::LARGE_LEN];
        let mut out = &mut bytes[..];
        out.put_slice(&self.destination.nid.to_large());
        out.put_slice(&self.source.nid.to_large());
        self.encode_rest(out);
        bytes
    }

    /// Reads the short wire form. After an error the connection must close.
    pub fn decode_short(bytes: &[u8; Self::SHORT_LEN]) -> Result<Self, Error> {
        let mut input = &bytes[..];
        let nids = [(); 2].map(|()| Nid::from_short(input.get_u64_le()));
        Self::decode_rest(nids, input)
    }

    /// Reads the large wire form. After an error the connection must close.
    pub fn decode_large(bytes: &[u8; Self::LARGE_LEN]) -> Result<Self, Error> {
        let mut input = &bytes[..];
        let nids = [(); 2].map(|()| {
            let mut large = [0; 20];
            input.copy_to_slice(&mut large);
            Nid::from_large(large)
        });
        Self::decode_rest(nids, input)
    }

    fn encode_rest(&self, mut out: &mut [u8]) {
        let (type_number, handle) = match self.body {
            Body::Ack { handle, .. } => (0, handle),
            Body::Put { handle, .. } => (1, handle),
            Body::Get { handle, .. } => (2, handle),
            Body::Reply { handle } => (3, handle),
        };
        out.put_u32_le(self.destination.pid.get());
        out.put_u32_le(self.source.pid.get());
        out.put_u32_le(type_number);
        out.put_u32_le(self.payload_len);
        out.put_u64_le(handle.run);
        out.put_u64_le(handle.cookie);
        match self.body {
            Body::Ack { match_bits, accepted, .. } => {
                out.put_u64_le(match_bits);
                out.put_u32_le(accepted);
            }
            Body::Put { match_bits, header_data, portal, offset, .. } => {
                out.put_u64_le(match_bits);
                out.put_u64_le(header_data);
                out.put_u32_le(portal);
                out.put_u32_le(offset);
            }
            Body::Get { match_bits, portal, offset, len, .. } => {
                out.put_u64_le(match_bits);
                out.put_u32_le(portal);
                out.put_u32_le(offset);
                out.put_u32_le(len);
            }
            Body::Reply { .. } => {}
        }
    }

    fn decode_rest(nids: [Option<Nid>; 2], mut input: &[u8]) -> Result<Self, Error> {
        let [Some(destination), Some(source)] = nids else {
            return Err(malformed("an invalid NID".into()));
        };
        let destination = ProcessId::new(destination, Pid::new(input.get_u32_le()));
        let source = ProcessId::new(source, Pid::new(input.get_u32_le()));
        let type_number = input.get_u32_le();
        let payload_len = input.get_u32_le();
        let handle = Handle { run: input.get_u64_le(), cookie: input.get_u64_le() };
        let match_bits = input.get_u64_le();
        let (body, limit) = match type_number {
            0 => (Body::Ack { handle, match_bits, accepted: input.get_u32_le() }, 0),
            1 => {
                let header_data = input.get_u64_le();
                let (portal, offset) = (input.get_u32_le(), input.get_u32_le());
                (Body::Put { handle, match_bits, header_data, portal, offset }, MAX_PAYLOAD)
            }
            2 => {
                let [portal, offset, len] = [(); 3].map(|()| input.get_u32_le());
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

    const HANDLE: Handle = Handle { run: 1, cookie: 2 };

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
