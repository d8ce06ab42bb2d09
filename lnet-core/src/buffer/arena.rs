//! Memory that the embedder allocated.

use std::{ops::Range, ptr::NonNull, sync::Arc};

use bytes::{Bytes, BytesMut};

use super::{Buffer, Region, SharedBuffer, View, region::PAGE};

impl Buffer {
    /// Takes over the caller's own memory, such as a `Vec`, a `Box<[u8]>` or a mapping, without a
    /// copy and at the address that it has.
    ///
    /// `memory` is dropped once its last part is, and no device refers to it. A device registers
    /// all of it at once, so give anything above a few MiB to [`Self::carve`] or to
    /// [`Pool::from_memory`](super::Pool::from_memory).
    ///
    /// ```
    /// # use lnet_core::Buffer;
    /// let memory = vec![7; 8192];
    /// let address = memory.as_ptr();
    /// assert_eq!(Buffer::from_memory(memory).as_ptr(), address);
    /// ```
    ///
    /// Borrowed memory is refused, since `mem::forget` could end the borrow while a device still
    /// writes:
    ///
    /// ```compile_fail,E0597
    /// # use lnet_core::Buffer;
    /// let mut memory = [0; 64];
    /// std::mem::forget(Buffer::from_memory(&mut memory[..]));
    /// ```
    pub fn from_memory(memory: impl AsMut<[u8]> + Send + 'static) -> Self {
        Self::carve(memory, usize::MAX).pop().unwrap_or_else(|| Self::zeroed(0))
    }

    /// Like [`Self::from_memory`], but cuts `memory` into consecutive buffers of `size` bytes, the
    /// last perhaps shorter. A device registers each on its own, so the whole may be far larger
    /// than the locked-memory limit.
    ///
    /// # Panics
    ///
    /// If `size` is 0.
    pub fn carve(memory: impl AsMut<[u8]> + Send + 'static, size: usize) -> Vec<Self> {
        assert!(size > 0, "memory cannot be carved into buffers of 0 bytes");
        let arena = Arena::new(memory);
        let part = |start: usize| {
            let range = start..arena.len().min(start.saturating_add(size));
            // SAFETY: the ranges are disjoint, and nothing else has the arena.
            Self(View::whole(Arc::new(unsafe { Region::within(&arena, range) })))
        };
        (0..arena.len()).step_by(size).map(part).collect()
    }
}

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

/// An owner of memory, and its one mutable borrow, which lasts until the owner is dropped.
pub(super) struct Arena {
    bytes: NonNull<[u8]>,
    /// Not a `Box`, whose every move would claim the bytes of an owner that holds them inline.
    owner: NonNull<dyn Send>,
}

impl Arena {
    pub(super) fn new<M: AsMut<[u8]> + Send + 'static>(memory: M) -> Arc<Self> {
        let mut owner = NonNull::from(Box::leak(Box::new(memory)));
        // Made first, so that the owner is dropped if its `as_mut` panics.
        let mut arena = Self { bytes: NonNull::from(&mut [][..]), owner };
        // SAFETY: the owner is live, and is neither moved nor touched again before its drop.
        arena.bytes = NonNull::from(unsafe { owner.as_mut() }.as_mut());
        Arc::new(arena)
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The first byte of `range`, which must lie inside.
    pub(super) fn pointer(&self, range: &Range<usize>) -> NonNull<u8> {
        assert!(range.start <= range.end && range.end <= self.len());
        // SAFETY: the offset is in bounds.
        unsafe { self.bytes.cast().add(range.start) }
    }

    /// How many bytes come before the first page boundary.
    pub(super) fn before_first_page(&self) -> usize {
        self.bytes.addr().get().wrapping_neg() % PAGE
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and every region inside it has gone.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}

// SAFETY: the owner is `Send`, and the bytes are plain bytes.
unsafe impl Send for Arena {}
// SAFETY: a shared arena gives no access to the owner.
unsafe impl Sync for Arena {}
