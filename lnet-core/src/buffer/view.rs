//! Handles to ranges of a region.

use std::{
    alloc, fmt,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut, Range},
    slice,
    sync::Arc,
};

use super::{Region, arena::Arena, region};
use crate::Error;

/// Bytes that one owner may write.
///
/// An operation takes the buffer and hands it back when the socket or device has finished with
/// it. An RDMA device registers it on first use and not again, so reuse buffers, or take them from
/// a [`Pool`](super::Pool).
pub struct Buffer(pub(super) View);

impl Buffer {
    /// A new buffer of `len` zeros. From 4 KiB up it starts on a multiple of 4 KiB, as `O_DIRECT`
    /// needs.
    ///
    /// Like a `Vec`, it aborts the process if there is no memory. Where a peer chooses `len`, use
    /// [`Self::try_zeroed`].
    pub fn zeroed(len: usize) -> Self {
        Self::try_zeroed(len).unwrap_or_else(|_| {
            alloc::handle_alloc_error(region::layout(len).expect("a buffer's length fits in isize"))
        })
    }

    /// Like [`Self::zeroed`], but fails if there is no memory.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Exhausted`](crate::ErrorKind::Exhausted), if the allocator refuses `len` bytes.
    pub fn try_zeroed(len: usize) -> Result<Self, Error> {
        Ok(Self(View::whole(Arc::new(Region::zeroed(len)?))))
    }

    /// A new buffer that holds a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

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

    /// Shortens the buffer to at most `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.len = self.0.len.min(len);
    }

    /// Takes the first `len` bytes off as a buffer of their own, without a copy.
    ///
    /// # Panics
    ///
    /// If the buffer is shorter than `len`.
    #[must_use]
    pub fn split_to(&mut self, len: usize) -> Self {
        let front = self.0.slice(0..len);
        self.0.start += len;
        self.0.len -= len;
        Self(front)
    }

    /// Undoes [`Self::split_to`]: appends the buffer that directly follows this one, without a copy.
    ///
    /// # Panics
    ///
    /// If `rest` is of another allocation, or does not start where this buffer ends.
    pub fn unsplit(&mut self, rest: Self) {
        assert!(self.0.absorb(&rest.0), "the buffers are not neighbours");
    }

    /// Makes the buffer read-only, so that it can be sent.
    pub fn freeze(self) -> SharedBuffer {
        SharedBuffer(self.0)
    }

    /// The first `len` bytes. Every write starts here, so a pool knows how much to clear.
    #[inline]
    pub(crate) fn front_mut(&mut self, len: usize) -> &mut [u8] {
        assert!(len <= self.0.len);
        self.0.region.note_written(self.0.start + len);
        // SAFETY: the range is initialised and in bounds, and no other handle covers it.
        unsafe { slice::from_raw_parts_mut(self.0.pointer(), len) }
    }

    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.0.region
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.front_mut(self.0.len)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

/// Read-only bytes that any number of messages may send at once. Cloning copies nothing.
#[derive(Clone)]
pub struct SharedBuffer(pub(super) View);

impl SharedBuffer {
    /// A part of the buffer, without a copy.
    ///
    /// # Panics
    ///
    /// If `range` is out of bounds.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// Makes the buffer writable again, if nothing else refers to its allocation.
    pub fn try_into_mut(mut self) -> Result<Buffer, Self> {
        match Arc::get_mut(&mut self.0.region) {
            Some(_) => Ok(Buffer(self.0)),
            None => Err(self),
        }
    }

    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.0.region
    }
}

impl From<Buffer> for SharedBuffer {
    fn from(buffer: Buffer) -> Self {
        buffer.freeze()
    }
}

impl Deref for SharedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl AsRef<[u8]> for SharedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for SharedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBuffer({} bytes)", self.len())
    }
}

#[derive(Clone)]
pub(super) struct View {
    pub(super) region: ManuallyDrop<Arc<Region>>,
    start: usize,
    len: usize,
}

impl View {
    pub(super) fn whole(region: Arc<Region>) -> Self {
        Self { start: 0, len: region.len(), region: ManuallyDrop::new(region) }
    }

    /// Grows to cover `next` too, if that directly follows it in the same region.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let follows =
            Arc::ptr_eq(&self.region, &next.region) && self.start + self.len == next.start;
        if follows {
            self.len += next.len;
        }
        follows
    }

    pub(super) fn slice(&self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.len,
            "{range:?} is outside a buffer of {} bytes",
            self.len
        );
        Self { region: self.region.clone(), start: self.start + range.start, len: range.len() }
    }

    fn pointer(&self) -> *mut u8 {
        self.region.as_ptr().wrapping_add(self.start)
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the range is initialised and in bounds. Only a `Buffer` writes, through
        // `&mut self`, and no other handle covers its range.
        unsafe { slice::from_raw_parts(self.pointer(), self.len) }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        region::recycle(unsafe { ManuallyDrop::take(&mut self.region) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_buffers_start_on_a_page() {
        assert_eq!(Buffer::zeroed(4096).as_ptr().addr() % 4096, 0);
        assert!(Buffer::zeroed(0).is_empty());
    }

    #[test]
    fn a_shared_buffer_is_writable_only_when_alone() {
        let mut rest = Buffer::copy_of(b"abcdef");
        let front = rest.split_to(2).freeze();
        assert_eq!((&front[..], &rest[..]), (&b"ab"[..], &b"cdef"[..]));
        let front = front.try_into_mut().unwrap_err();
        drop(rest);
        assert_eq!(&front.try_into_mut().unwrap()[..], b"ab");
    }

    #[test]
    fn only_neighbours_join() {
        let mut back = Buffer::copy_of(b"abc");
        let (mut front, middle) = (back.split_to(1), back.split_to(1));
        front.unsplit(middle);
        assert_eq!(&front[..], b"ab");
        let backwards = std::panic::AssertUnwindSafe(move || back.unsplit(front));
        assert!(std::panic::catch_unwind(backwards).is_err());
    }
}
