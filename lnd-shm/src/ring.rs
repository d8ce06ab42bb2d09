//! A ring of bytes with one writer and one reader, and the flag by which each wakes the other.
//!
//! The other end may write anything anywhere. So each end keeps its own count in private, checks the
//! other's before it uses it, and only ever copies bytes in or out. `tests/loom.rs` checks the orderings.

use super::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
    fence,
};

pub(crate) const LINE: usize = 64;

/// The shared parts of one ring.
pub(crate) trait Ring {
    /// A power of two.
    fn capacity(&self) -> usize;

    /// How many bytes have been written in all.
    fn written(&self) -> &AtomicU64;

    /// How many have been read.
    fn read(&self) -> &AtomicU64;

    fn copy_in(&self, offset: usize, bytes: &[u8]);

    fn copy_out(&self, offset: usize, bytes: &mut [u8]);

    /// Has the processor fetch these bytes from the other end's cache, all at once. `start` wraps round.
    fn prefetch(&self, _start: u64, _len: usize, _to_write: bool) {}
}

/// The other end's count is one that it cannot have reached.
#[derive(Debug, PartialEq)]
pub(crate) struct Corrupt;

pub(crate) struct Producer<R> {
    ring: R,
    written: u64,
    /// As it was when it was last needed. Looking again costs a cache miss.
    read: u64,
}

pub(crate) struct Consumer<R> {
    ring: R,
    read: u64,
    written: u64,
}

impl<R: Ring> Producer<R> {
    pub(crate) fn new(ring: R) -> Self {
        Self { ring, written: 0, read: 0 }
    }

    /// Moves on to the start of a cache line, so that no line is shared with the next frame.
    #[inline(always)]
    pub(crate) fn pad(&mut self) {
        self.written = self.written.next_multiple_of(LINE as u64);
    }

    /// The bytes that fit. It asks the reader only if fewer than `wanted` are known to.
    #[inline(always)]
    pub(crate) fn room(&mut self, wanted: usize) -> Result<usize, Corrupt> {
        if self.known_room() < wanted {
            let read = self.ring.read().load(Acquire);
            self.read =
                (self.read..=self.written).contains(&read).then_some(read).ok_or(Corrupt)?;
        }
        Ok(self.known_room())
    }

    /// Needs [`Self::room`]. The reader sees the bytes after [`Self::publish`].
    #[inline(always)]
    pub(crate) fn write(&mut self, bytes: &[u8]) {
        let offset = self.written as usize & (self.ring.capacity() - 1);
        match bytes.split_at_checked(self.ring.capacity() - offset) {
            None => self.ring.copy_in(offset, bytes),
            Some((first, second)) => {
                self.ring.copy_in(offset, first);
                self.ring.copy_in(0, second);
            }
        }
        self.written += bytes.len() as u64;
    }

    #[inline]
    pub(crate) fn publish(&self) {
        self.ring.written().store(self.written, Release);
    }

    /// Gets the cache lines of the next `len` bytes ready, as far as they are free.
    #[inline]
    pub(crate) fn prepare(&self, len: usize) {
        self.ring.prefetch(self.written, len.min(self.known_room()), true);
    }

    /// Whether the reader has moved on since [`Self::room`] last asked it.
    pub(crate) fn has_news(&self) -> bool {
        self.ring.read().load(Relaxed) != self.read
    }

    #[inline(always)]
    fn known_room(&self) -> usize {
        self.ring.capacity() - (self.written - self.read) as usize
    }
}

impl<R: Ring> Consumer<R> {
    pub(crate) fn new(ring: R) -> Self {
        Self { ring, read: 0, written: 0 }
    }

    /// Asks the writer how much it has published.
    #[inline]
    pub(crate) fn refresh(&mut self) -> Result<(), Corrupt> {
        let (written, most) = (self.ring.written().load(Acquire), self.ring.capacity() as u64);
        let is_possible = (self.written..=self.read + most).contains(&written);
        self.written = is_possible.then_some(written).ok_or(Corrupt)?;
        Ok(())
    }

    /// The bytes that were there at the last [`Self::refresh`], and are still unread.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        (self.written - self.read) as usize
    }

    /// Gets the cache lines of the next `len` bytes ready, as far as they are written.
    #[inline]
    pub(crate) fn prepare(&self, len: usize) {
        self.ring.prefetch(self.read, len.min(self.len()), false);
    }

    /// Needs that many bytes. The writer gets their room after [`Self::release`].
    #[inline(always)]
    pub(crate) fn read(&mut self, bytes: &mut [u8]) {
        let (offset, len) = (self.read as usize & (self.ring.capacity() - 1), bytes.len());
        match bytes.split_at_mut_checked(self.ring.capacity() - offset) {
            None => self.ring.copy_out(offset, bytes),
            Some((first, second)) => {
                self.ring.copy_out(offset, first);
                self.ring.copy_out(0, second);
            }
        }
        self.skip(len);
    }

    #[inline(always)]
    pub(crate) fn skip(&mut self, len: usize) {
        assert!(len <= self.len());
        self.read += len as u64;
    }

    #[inline]
    pub(crate) fn release(&self) {
        self.ring.read().store(self.read, Release);
    }

    /// Whether the writer has moved on since the last [`Self::refresh`].
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.ring.written().load(Relaxed) != self.written
    }
}

/// What an end is asleep for. Its flag is only ever swapped, since loom cannot order a plain store
/// against the other end's swap.
pub(crate) const DATA: u32 = 1;
pub(crate) const ROOM: u32 = 2;

/// Asks the other end for a wake-up. Look for news once more afterwards, and only then sleep.
pub(crate) fn ask_to_be_woken(own: &AtomicU32, wanted: u32) {
    own.swap(wanted, Relaxed);
    fence(SeqCst);
}

/// Spares the other end a wake-up that is no longer needed.
#[inline]
pub(crate) fn stay_awake(own: &AtomicU32) {
    if own.load(Relaxed) != 0 {
        own.swap(0, Relaxed);
    }
}

/// After publishing data or releasing room: whether the other end has to be woken for it.
#[inline]
pub(crate) fn must_wake(other: &AtomicU32, given: u32) -> bool {
    fence(SeqCst);
    other.load(Relaxed) & given != 0 && other.swap(0, Relaxed) != 0
}
