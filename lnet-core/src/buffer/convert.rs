//! Conversions between buffers and the usual owners of bytes.

use bytes::{Bytes, BytesMut};

use super::{Buffer, SharedBuffer};

/// Without a copy.
impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_memory(bytes)
    }
}

/// Without a copy.
impl From<BytesMut> for Buffer {
    fn from(bytes: BytesMut) -> Self {
        Self::from_memory(bytes)
    }
}

/// Without a copy if [`Bytes::is_unique`], and otherwise with one.
impl From<Bytes> for Buffer {
    fn from(bytes: Bytes) -> Self {
        bytes.try_into_mut().map_or_else(|shared| Self::copy_of(&shared), Self::from)
    }
}

/// Without a copy.
impl From<Vec<u8>> for SharedBuffer {
    fn from(bytes: Vec<u8>) -> Self {
        Buffer::from(bytes).freeze()
    }
}

/// Without a copy if [`Bytes::is_unique`]. Shared and static bytes are copied once, because a
/// device registers memory as writable, and those may lie in read-only pages.
impl From<Bytes> for SharedBuffer {
    fn from(bytes: Bytes) -> Self {
        Buffer::from(bytes).freeze()
    }
}

/// Without a copy. A pool's buffer returns to it when the last clone of the `Bytes` is dropped.
impl From<SharedBuffer> for Bytes {
    fn from(buffer: SharedBuffer) -> Self {
        Self::from_owner(buffer)
    }
}

/// Without a copy. A pool's buffer returns to it when the last clone of the `Bytes` is dropped.
impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        buffer.freeze().into()
    }
}
