//! The memory that the two ends of one connection share.
//!
//! It is a sealed file with no name, so it goes with the last process that maps it, and neither end can
//! shorten it under the other. It starts with a page of counters. Then come four rings: one for small
//! messages and one for large ones, from the acceptor, and the same from the dialler.

#![allow(unsafe_code)]

use std::{
    arch::asm,
    io,
    os::fd::{AsFd, OwnedFd},
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64},
    },
};

use rustix::{
    fs::{self, MemfdFlags, SealFlags},
    mm::{self, Advice, MapFlags, ProtFlags},
};

use crate::ring::Ring;

pub(crate) const SMALL_RING: usize = 128 << 10;
pub(crate) const LARGE_RING: usize = 512 << 10;
const COUNTERS: usize = 4096;
pub(crate) const LEN: usize = COUNTERS + 2 * (SMALL_RING + LARGE_RING);
/// Each counter has two cache lines to itself, since processors fetch them in pairs.
const SPACING: usize = 128;
const TMPFS_MAGIC: u64 = 0x0102_1994;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Acceptor,
    Dialler,
}

pub(crate) struct Segment(NonNull<u8>);

// SAFETY: it is plain memory, which is reached only through atomics and raw copies.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

/// One of the rings.
pub(crate) struct SharedRing<const CAPACITY: usize> {
    segment: Arc<Segment>,
    counters: usize,
    start: usize,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Acceptor { Self::Dialler } else { Self::Acceptor }
    }
}

impl Segment {
    /// A new segment of zeros, and the file for the other end.
    pub(crate) fn create() -> io::Result<(Arc<Self>, OwnedFd)> {
        let file = fs::memfd_create("lnet-shm", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, LEN as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, file))
    }

    /// Refuses a file in which an access could fault: one that is short, can shrink, or has huge pages.
    pub(crate) fn map(file: &impl AsFd) -> io::Result<Arc<Self>> {
        let is_sound = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            && fs::fstat(file)?.st_size == LEN as i64
            && fs::fstatfs(file)?.f_type as u64 == TMPFS_MAGIC;
        if !is_sound {
            return Err(io::Error::other("its memory is not a sealed file of the right length"));
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe { mm::mmap(ptr::null_mut(), LEN, access, MapFlags::SHARED, file, 0) }?;
        // SAFETY: the range is that mapping. A child of this process has no business with it.
        let _ = unsafe { mm::madvise(start, LEN, Advice::LinuxDontFork) };
        Ok(Arc::new(Self(NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?)))
    }

    /// The rings that `side` writes.
    pub(crate) fn rings(
        self: &Arc<Self>,
        side: Side,
    ) -> (SharedRing<SMALL_RING>, SharedRing<LARGE_RING>) {
        let (counters, start) =
            (4 * side as usize, COUNTERS + side as usize * (SMALL_RING + LARGE_RING));
        (
            SharedRing { segment: self.clone(), counters, start },
            SharedRing { segment: self.clone(), counters: counters + 2, start: start + SMALL_RING },
        )
    }

    /// What `side` is asleep for.
    #[inline]
    pub(crate) fn sleep_flag(&self, side: Side) -> &AtomicU32 {
        // SAFETY: the place is aligned, lies in the mapping, and is used here only as this atomic.
        unsafe { self.0.add((8 + side as usize) * SPACING).cast().as_ref() }
    }

    /// Not 0 once an end has reset the connection, so that nothing more is to be read.
    #[inline]
    pub(crate) fn reset_flag(&self) -> &AtomicU64 {
        self.counter(10)
    }

    /// Does what a faulty peer could.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn scribble(&self, offset: usize, byte: u8) {
        // SAFETY: it is in bounds, and the tests that call this have one thread.
        unsafe { self.0.add(offset % LEN).write(byte) }
    }

    #[inline(always)]
    fn counter(&self, index: usize) -> &AtomicU64 {
        debug_assert!(index < COUNTERS / SPACING);
        // SAFETY: as in `sleep_flag`. Every index comes from this file.
        unsafe { self.0.add(index * SPACING).cast().as_ref() }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows it any longer.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), LEN) };
    }
}

impl<const CAPACITY: usize> SharedRing<CAPACITY> {
    #[inline(always)]
    fn place(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= CAPACITY && len <= CAPACITY - offset);
        self.segment.0.as_ptr().wrapping_add(self.start + offset)
    }
}

impl<const CAPACITY: usize> Ring for SharedRing<CAPACITY> {
    #[inline(always)]
    fn capacity(&self) -> usize {
        CAPACITY
    }

    #[inline(always)]
    fn written(&self) -> &AtomicU64 {
        self.segment.counter(self.counters)
    }

    #[inline(always)]
    fn read(&self) -> &AtomicU64 {
        self.segment.counter(self.counters + 1)
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn prefetch(&self, start: u64, len: usize, to_write: bool) {
        for offset in (0..len).step_by(crate::ring::LINE) {
            let line = self.place((start as usize + offset) % CAPACITY, 0);
            // SAFETY: a prefetch changes nothing, and cannot fault.
            unsafe {
                if to_write {
                    asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
                } else {
                    asm!("prefetcht0 [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
                }
            }
        }
    }

    #[inline(always)]
    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the range is in the mapping, to which no reference exists.
        unsafe {
            self.place(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    #[inline(always)]
    fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: as above. A peer that writes meanwhile only changes which bytes are copied.
        unsafe {
            self.place(offset, bytes.len()).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
        }
        // The compiler must take the copy for what it is, and never read the ring again in its place.
        // SAFETY: it is no instruction.
        unsafe { asm!("/* {} */", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_end_can_make_the_other_fault() {
        let (_segment, file) = Segment::create().unwrap();
        assert!(fs::ftruncate(&file, 0).is_err() && Segment::map(&file).is_ok());
        for (len, seals) in [(LEN, SealFlags::GROW), (LEN - 4096, SealFlags::SHRINK)] {
            let file = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
            fs::ftruncate(&file, len as u64).unwrap();
            fs::fcntl_add_seals(&file, seals).unwrap();
            assert!(Segment::map(&file).is_err());
        }
    }
}
