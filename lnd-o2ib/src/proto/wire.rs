//! Messages and rejects as bytes. We write little-endian, and read either order.

use bytes::BufMut;

/// The largest message, and so the size of every buffer.
pub const MESSAGE_SIZE: usize = 4096;
/// The largest payload that travels inside a message.
pub const MAX_IMMEDIATE: usize = MESSAGE_SIZE - PREFIX_SIZE - size_of::<LnetHeader>();
/// One more than the pages of 1 MiB, for a buffer that starts inside a page.
pub const MAX_FRAGMENTS: u16 = 257;
pub const VERSION: u16 = 0x12;

const MAGIC: u32 = 0x0be9_1b91;
const PREFIX_SIZE: usize = 48;
const LENGTH_FIELD: std::ops::Range<usize> = 8..12;
const CHECKSUM_FIELD: std::ops::Range<usize> = 12..16;

const _: () = assert!(MAX_IMMEDIATE == 3976);

const CONNREQ: u8 = 0xc0;
const CONNACK: u8 = 0xc1;
const NOOP: u8 = 0xd0;
const IMMEDIATE: u8 = 0xd1;
const PUT_REQ: u8 = 0xd2;
const PUT_NAK: u8 = 0xd3;
const PUT_ACK: u8 = 0xd4;
const PUT_DONE: u8 = 0xd5;
const GET_REQ: u8 = 0xd6;
const GET_DONE: u8 = 0xd7;

/// An LNet header, which this layer carries but does not read.
pub type LnetHeader = [u8; 72];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// Send credits that this message returns.
    pub credits: u8,
    pub from: Endpoint,
    pub to: Endpoint,
    pub body: Body<'a>,
}

/// One run of one NI: a short NID and its stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub nid: u64,
    pub stamp: u64,
}

/// A `status` is a byte count, or a negated Linux `errno`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    ConnReq(Terms),
    ConnAck(Terms),
    Noop,
    Immediate { header: &'a LnetHeader, payload: &'a [u8] },
    PutReq { header: &'a LnetHeader, cookie: Cookie },
    PutNak { cookie: Cookie, status: i32 },
    PutAck { cookie: Cookie, sink_cookie: Cookie, sink: Descriptor },
    PutDone { cookie: Cookie, status: i32 },
    GetReq { header: &'a LnetHeader, cookie: Cookie, sink: Descriptor },
    GetDone { cookie: Cookie, status: i32 },
}

/// Names a transfer to the side that made it up. The other side echoes its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cookie(pub(crate) u64);

/// What a side offers, grants or can at most accept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub depth: u16,
    pub fragments: u16,
    pub message_size: u32,
}

/// Where a peer may write. Nearly all have one fragment, which needs no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub key: u32,
    pub first: Fragment,
    pub rest: Vec<Fragment>,
}

/// The address means something only to the peer's device, and may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub address: u64,
    pub length: u32,
}

/// The private data of a CM reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    pub version: u16,
    pub reason: Reason,
    pub detail: Detail,
    /// The rejecter's stamp, or 0 if it has no such NI.
    pub stamp: u64,
    pub limits: Terms,
}

/// What our acceptor adds to a reason. It travels in a byte that is padding to a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    /// These four name the limit that was reached.
    LockedMemory,
    Descriptors,
    Connections,
    Peers,
    /// The largest path MTU that its port carries: a power of two from 256 to 4096.
    Mtu(u32),
}

/// A kernel adds bytes as C's `char`, and accepts only its own sum. That type is signed on x86
/// before Linux 6.2, and unsigned since then and on ARM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    Signed,
    Unsigned,
}

/// Open-ended, since a later kernel may add reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub(crate) u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a message that is cut short")]
    Short,
    #[error("a message with magic {0:#010x}, which is not o2iblnd's")]
    Magic(u32),
    #[error("a message of o2iblnd version {0:#x}, where only 0x12 is supported")]
    Version(u16),
    #[error("a message of unknown type {0:#x}")]
    Type(u8),
    #[error("a message with a wrong checksum")]
    Checksum,
    #[error("an RDMA descriptor with {0} fragments")]
    Fragments(u32),
}

impl<'a> Message<'a> {
    /// `bytes` may run past the message, as padded private data does.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::decode_with_checksum(bytes).map(|(message, _)| message)
    }

    /// Also tells which kind of checksum the message had.
    pub fn decode_with_checksum(bytes: &'a [u8]) -> Result<(Self, Option<Checksum>), Malformed> {
        let mut reader = Reader::after_magic(bytes)?;
        match reader.u16()? {
            VERSION => {}
            other => return Err(Malformed::Version(other)),
        }
        let [kind, credits] = *reader.array()?;
        let bytes = bytes.get(..reader.u32()? as usize).ok_or(Malformed::Short)?;
        let sum = reader.u32()?;
        reader.rest = bytes.get(CHECKSUM_FIELD.end..).ok_or(Malformed::Short)?;
        let matching = || {
            [Checksum::Signed, Checksum::Unsigned].into_iter().find(|kind| kind.of(bytes) == sum)
        };
        let checksum = (sum != 0).then(|| matching().ok_or(Malformed::Checksum)).transpose()?;
        let (from, to) = (reader.endpoint()?, reader.endpoint()?);
        let body = match kind {
            CONNREQ => Body::ConnReq(reader.terms()?),
            CONNACK => Body::ConnAck(reader.terms()?),
            NOOP => Body::Noop,
            IMMEDIATE => Body::Immediate { header: reader.array()?, payload: reader.rest },
            PUT_REQ => Body::PutReq { header: reader.array()?, cookie: reader.cookie()? },
            PUT_NAK => Body::PutNak { cookie: reader.cookie()?, status: reader.u32()? as i32 },
            PUT_ACK => Body::PutAck {
                cookie: reader.cookie()?,
                sink_cookie: reader.cookie()?,
                sink: reader.descriptor()?,
            },
            PUT_DONE => Body::PutDone { cookie: reader.cookie()?, status: reader.u32()? as i32 },
            GET_REQ => Body::GetReq {
                header: reader.array()?,
                cookie: reader.cookie()?,
                sink: reader.descriptor()?,
            },
            GET_DONE => Body::GetDone { cookie: reader.cookie()?, status: reader.u32()? as i32 },
            other => return Err(Malformed::Type(other)),
        };
        Ok((Self { credits, from, to, body }, checksum))
    }

    /// Writes the message at the start of `buffer`, which must hold it, and returns its length.
    pub fn encode(&self, buffer: &mut [u8], checksum: Option<Checksum>) -> usize {
        let capacity = buffer.len();
        let mut out = &mut *buffer;
        out.put_u32_le(MAGIC);
        out.put_u16_le(VERSION);
        out.put_slice(&[self.body.kind(), self.credits]);
        out.put_u64_le(0);
        for endpoint in [self.from, self.to] {
            out.put_u64_le(endpoint.nid);
            out.put_u64_le(endpoint.stamp);
        }
        self.body.encode(&mut out);
        let length = capacity - out.len();
        buffer[LENGTH_FIELD].copy_from_slice(&(length as u32).to_le_bytes());
        if let Some(checksum) = checksum {
            let sum = checksum.of(&buffer[..length]);
            buffer[CHECKSUM_FIELD].copy_from_slice(&sum.to_le_bytes());
        }
        length
    }
}

impl Body<'_> {
    fn kind(&self) -> u8 {
        match self {
            Self::ConnReq(_) => CONNREQ,
            Self::ConnAck(_) => CONNACK,
            Self::Noop => NOOP,
            Self::Immediate { .. } => IMMEDIATE,
            Self::PutReq { .. } => PUT_REQ,
            Self::PutNak { .. } => PUT_NAK,
            Self::PutAck { .. } => PUT_ACK,
            Self::PutDone { .. } => PUT_DONE,
            Self::GetReq { .. } => GET_REQ,
            Self::GetDone { .. } => GET_DONE,
        }
    }

    fn encode(&self, out: &mut impl BufMut) {
        match self {
            Self::ConnReq(terms) | Self::ConnAck(terms) => terms.encode(out),
            Self::Noop => {}
            Self::Immediate { header, payload } => {
                out.put_slice(*header);
                out.put_slice(payload);
            }
            Self::PutReq { header, cookie } => {
                out.put_slice(*header);
                out.put_u64_le(cookie.0);
            }
            Self::PutAck { cookie, sink_cookie, sink } => {
                out.put_u64_le(cookie.0);
                out.put_u64_le(sink_cookie.0);
                sink.encode(out);
            }
            Self::GetReq { header, cookie, sink } => {
                out.put_slice(*header);
                out.put_u64_le(cookie.0);
                sink.encode(out);
            }
            Self::PutNak { cookie, status }
            | Self::PutDone { cookie, status }
            | Self::GetDone { cookie, status } => {
                out.put_u64_le(cookie.0);
                out.put_i32_le(*status);
            }
        }
    }
}

impl Terms {
    fn encode(&self, out: &mut impl BufMut) {
        out.put_u16_le(self.depth);
        out.put_u16_le(self.fragments);
        out.put_u32_le(self.message_size);
    }
}

impl Descriptor {
    pub fn contiguous(key: u32, address: u64, length: u32) -> Self {
        Self { key, first: Fragment { address, length }, rest: Vec::new() }
    }

    pub fn length(&self) -> u64 {
        self.fragments().map(|fragment| u64::from(fragment.length)).sum()
    }

    /// Cuts `data` into the pieces that fill the fragments in order, each with its address.
    pub fn scatter<'d>(&self, mut data: &'d [u8]) -> impl Iterator<Item = (u64, &'d [u8])> {
        self.fragments().filter_map(move |fragment| {
            let piece = data.split_off(..data.len().min(fragment.length as usize))?;
            (!piece.is_empty()).then_some((fragment.address, piece))
        })
    }

    fn fragments(&self) -> impl Iterator<Item = &Fragment> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    fn encode(&self, out: &mut impl BufMut) {
        out.put_u32_le(self.key);
        out.put_u32_le(1 + self.rest.len() as u32);
        for fragment in self.fragments() {
            out.put_u32_le(fragment.length);
            out.put_u64_le(fragment.address);
        }
    }
}

impl Reject {
    /// Version 0x11 peers stop after the reason; the rest then reads as zero.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::after_magic(bytes)?;
        let (version, [reason]) = (reader.u16()?, *reader.array()?);
        let mut details =
            || Ok::<_, Malformed>((reader.array::<1>()?, reader.u64()?, reader.terms()?));
        let (&[detail], stamp, limits) = details().unwrap_or((&[0], 0, Terms::default()));
        Ok(Self { version, reason: Reason(reason), detail: Detail::decode(detail), stamp, limits })
    }

    pub fn encode(&self) -> [u8; 24] {
        let mut bytes = [0; 24];
        let mut out = &mut bytes[..];
        out.put_u32_le(MAGIC);
        out.put_u16_le(self.version);
        out.put_slice(&[self.reason.0, self.detail.encode()]);
        out.put_u64_le(self.stamp);
        self.limits.encode(&mut out);
        bytes
    }
}

impl Detail {
    fn decode(byte: u8) -> Self {
        match byte {
            1 => Self::LockedMemory,
            2 => Self::Descriptors,
            3 => Self::Connections,
            4 => Self::Peers,
            8..=12 => Self::Mtu(1 << byte),
            _ => Self::None,
        }
    }

    fn encode(self) -> u8 {
        match self {
            Self::None => 0,
            Self::LockedMemory => 1,
            Self::Descriptors => 2,
            Self::Connections => 3,
            Self::Peers => 4,
            Self::Mtu(bytes) => bytes.ilog2() as u8,
        }
    }
}

impl Reason {
    pub const RACE: Self = Self(1);
    pub const NO_RESOURCES: Self = Self(2);
    pub const FATAL: Self = Self(3);
    pub const STALE: Self = Self(5);
    pub const FRAGMENTS: Self = Self(6);
    pub const DEPTH: Self = Self(7);
    pub const EARLY: Self = Self(9);
    /// Our own, and never sent to a kernel.
    pub const PATH_MTU: Self = Self(128);
}

impl Checksum {
    fn of(self, message: &[u8]) -> u32 {
        let widen = |byte: u8| if self == Self::Signed { byte as i8 as u32 } else { byte.into() };
        let bytes = message[..CHECKSUM_FIELD.start]
            .iter()
            .chain(&[0; 4])
            .chain(&message[CHECKSUM_FIELD.end..]);
        bytes.fold(0u32, |sum, &byte| sum.rotate_left(1).wrapping_add(widen(byte))).max(1)
    }
}

/// Reads fields in the sender's byte order.
struct Reader<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Reader<'a> {
    fn after_magic(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Self { rest: bytes, big_endian: false };
        match reader.u32()? {
            MAGIC => {}
            magic if magic == MAGIC.swap_bytes() => reader.big_endian = true,
            magic => return Err(Malformed::Magic(magic)),
        }
        Ok(reader)
    }

    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N], Malformed> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(Malformed::Short)?;
        self.rest = rest;
        Ok(array)
    }

    #[inline(always)]
    fn u16(&mut self) -> Result<u16, Malformed> {
        let bytes = *self.array()?;
        Ok(if self.big_endian { u16::from_be_bytes(bytes) } else { u16::from_le_bytes(bytes) })
    }

    #[inline(always)]
    fn u32(&mut self) -> Result<u32, Malformed> {
        let bytes = *self.array()?;
        Ok(if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    }

    #[inline(always)]
    fn u64(&mut self) -> Result<u64, Malformed> {
        let bytes = *self.array()?;
        Ok(if self.big_endian { u64::from_be_bytes(bytes) } else { u64::from_le_bytes(bytes) })
    }

    fn cookie(&mut self) -> Result<Cookie, Malformed> {
        Ok(Cookie(u64::from_le_bytes(*self.array()?)))
    }

    #[inline(always)]
    fn endpoint(&mut self) -> Result<Endpoint, Malformed> {
        Ok(Endpoint { nid: self.u64()?, stamp: self.u64()? })
    }

    fn terms(&mut self) -> Result<Terms, Malformed> {
        Ok(Terms { depth: self.u16()?, fragments: self.u16()?, message_size: self.u32()? })
    }

    #[inline(always)]
    fn fragment(&mut self) -> Result<Fragment, Malformed> {
        Ok(Fragment { length: self.u32()?, address: self.u64()? })
    }

    fn descriptor(&mut self) -> Result<Descriptor, Malformed> {
        let (key, count) = (self.u32()?, self.u32()?);
        if !(1..=MAX_FRAGMENTS.into()).contains(&count) {
            return Err(Malformed::Fragments(count));
        }
        let first = self.fragment()?;
        let mut rest = Vec::new();
        for _ in 1..count {
            rest.push(self.fragment()?);
        }
        Ok(Descriptor { key, first, rest })
    }
}
