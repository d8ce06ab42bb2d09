use std::{
    alloc::{self, Layout},
    any::Any,
    ops::Range,
    ptr::NonNull,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use nix::libc;
use parking_lot::Mutex;

use super::{arena::Arena, shelf::Slot};
use crate::{Error, ErrorKind};

pub(crate) const PAGE: usize = 4096;
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// The allocation behind one or more buffers: the unit that a device registers.
///
/// It stays at one address for its whole life, however often a pool hands it out.
pub struct Region {
    pointer: NonNull<u8>,
    len: usize,
    backing: Backing,
    attachments: Mutex<Vec<(u64, Arc<dyn Attachment>)>>,
    numa_node: OnceLock<Option<u16>>,
    /// The bytes from here on are zeros. Whoever reads this has the only reference to the region,
    /// and getting that ordered it after every writer.
    written: AtomicUsize,
    pub(super) slot: Option<Slot<Self>>,
}

enum Backing {
    Heap(Layout),
    Arena { _alive: Arc<Arena> },
    Slab(Arc<Region>),
}

/// What a driver keeps with a [`Region`], such as its registration with one device.
pub trait Attachment: Any + Send + Sync {
    /// Called just before the memory is freed. No device may refer to it afterwards.
    fn release(&self);

    /// Whether the attachment will never be used again, as when its device has closed. The
    /// region then lets go of it.
    fn is_obsolete(&self) -> bool {
        false
    }
}

impl Region {
    /// The first byte. Access through it is bound by the sink or source that led here.
    pub fn as_ptr(&self) -> *mut u8 {
        self.pointer.as_ptr()
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// False only for a buffer of a pool that
    /// [holds nothing private](super::Pool::holding_nothing_private). A peer may keep access to
    /// such a region after its transfer, and to no other.
    pub fn is_private(&self) -> bool {
        self.slot.as_ref().is_none_or(|slot| slot.is_private)
    }

    /// The larger allocation that a pool has cut this one from. It lies in huge pages where the system
    /// has them, and a driver may register it in place of its parts.
    pub fn slab(&self) -> Option<&Self> {
        if let Backing::Slab(slab) = &self.backing { Some(slab) } else { None }
    }

    /// The attachment of type `T` under `key`, made by `create` if there is none yet.
    ///
    /// A driver uses one key for each device that it has opened, and never reuses a key.
    pub fn attachment<T: Attachment>(&self, key: u64, create: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut attachments = self.attachments.lock();
        let found =
            attachments.iter().filter(|(other, _)| *other == key).find_map(|(_, attachment)| {
                (attachment.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
            });
        found.unwrap_or_else(|| {
            attachments.retain(|(_, attachment)| !attachment.is_obsolete());
            let attachment = create();
            attachments.push((key, attachment.clone()));
            attachment
        })
    }

    /// The NUMA node of its first page when that was first asked. A small region has none that
    /// matters.
    pub(crate) fn numa_node(&self) -> Option<usize> {
        /// `MPOL_F_NODE | MPOL_F_ADDR`
        const NODE_OF_ADDRESS: libc::c_ulong = 3;
        let ask = || {
            let (mut node, no_mask): (libc::c_int, usize) = (0, 0);
            // SAFETY: the call writes only `node`, and uses the address to find its page.
            let status = unsafe {
                libc::syscall(
                    libc::SYS_get_mempolicy,
                    &raw mut node,
                    no_mask,
                    no_mask,
                    self.as_ptr(),
                    NODE_OF_ADDRESS,
                )
            };
            u16::try_from(node).ok().filter(|_| status == 0)
        };
        (self.len >= PAGE).then(|| *self.numa_node.get_or_init(ask)).flatten().map(usize::from)
    }

    pub(super) fn zeroed(len: usize) -> Result<Self, Error> {
        let layout = layout(len).ok_or_else(|| no_memory(len))?;
        // SAFETY: the layout's size is not 0.
        let pointer = NonNull::new(unsafe { alloc::alloc_zeroed(layout) });
        Ok(Self::new(pointer.ok_or_else(|| no_memory(len))?, len, Backing::Heap(layout), 0))
    }

    /// Zeros that start on a huge page. `len` must be a multiple of the page size, and not 0.
    pub(super) fn new_slab(len: usize) -> Result<Self, Error> {
        assert!(len > 0 && len.is_multiple_of(PAGE));
        let layout = Layout::from_size_align(len, HUGE_PAGE).map_err(|_| no_memory(len))?;
        // SAFETY: the layout's size is not 0.
        let pointer =
            NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(|| no_memory(len))?;
        // SAFETY: both calls stay within the new allocation. The advice must come before its pages are
        // touched, and a system without huge pages only refuses it.
        unsafe {
            #[cfg(not(miri))]
            libc::madvise(pointer.as_ptr().cast(), len, libc::MADV_HUGEPAGE);
            pointer.write_bytes(0, len);
        }
        Ok(Self::new(pointer, len, Backing::Heap(layout), 0))
    }

    /// # Safety
    ///
    /// No other live region may overlap `range` of `slab`, and no buffer may refer to `slab` itself.
    pub(super) unsafe fn part_of(slab: Arc<Self>, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= slab.len);
        // SAFETY: the offset is in bounds.
        let pointer = unsafe { slab.pointer.add(range.start) };
        Self::new(pointer, range.len(), Backing::Slab(slab), range.len())
    }

    /// # Safety
    ///
    /// No other live region may overlap `range` of `arena`.
    pub(super) unsafe fn within(arena: &Arc<Arena>, range: Range<usize>) -> Self {
        let backing = Backing::Arena { _alive: arena.clone() };
        Self::new(arena.pointer(&range), range.len(), backing, range.len())
    }

    #[inline]
    pub(super) fn note_written(&self, end: usize) {
        if self.written.load(Relaxed) < end {
            self.written.fetch_max(end, Relaxed);
        }
    }

    /// Zeroes what may have been written.
    ///
    /// # Safety
    ///
    /// No buffer may refer to the region.
    pub(super) unsafe fn clear(&self) {
        // SAFETY: `written` is in bounds, and nobody else reads or writes the bytes.
        unsafe { self.pointer.write_bytes(0, self.written.load(Relaxed)) };
        self.written.store(0, Relaxed);
    }

    fn new(pointer: NonNull<u8>, len: usize, backing: Backing, written: usize) -> Self {
        let (attachments, numa_node, slot) = Default::default();
        Self { pointer, len, backing, attachments, numa_node, written: written.into(), slot }
    }
}

fn no_memory(len: usize) -> Error {
    Error::new(ErrorKind::Exhausted, format!("there is no memory for {len} bytes"))
        .with_fix("use smaller or fewer buffers, or raise the process's memory limit")
}

/// `None` if no allocation can be that long.
pub(super) fn layout(len: usize) -> Option<Layout> {
    // Whole pages, so that registering a large region pins no neighbour.
    let align = if len >= PAGE { PAGE } else { align_of::<u64>() };
    Some(Layout::from_size_align(len.max(1), align).ok()?.pad_to_align())
}

/// Drops one reference to a region, and shelves the region if that was the last.
///
/// When the last two go at once, each may see the other. The region is then freed, and the pool
/// makes another.
pub(super) fn recycle(mut region: Arc<Region>) {
    if region.slot.is_none() || Arc::get_mut(&mut region).is_none() {
        return;
    }
    if let Some(shelf) = region.slot.as_ref().and_then(|slot| slot.shelf.upgrade()) {
        shelf.restock(|stock| stock.idle.push(region));
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        for (_, attachment) in self.attachments.get_mut().drain(..) {
            attachment.release();
        }
        if let Backing::Heap(layout) = self.backing {
            // SAFETY: it was allocated with this layout, and no buffer or device refers to it now.
            unsafe { alloc::dealloc(self.pointer.as_ptr(), layout) };
        }
    }
}

// SAFETY: the region owns its bytes, and never reads or writes them.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pool;

    #[test]
    fn only_what_could_be_written_is_due_for_clearing() {
        let pool = Pool::new(1 << 20, 1);
        let mut buffer = pool.try_take().unwrap();
        buffer.truncate(100);
        buffer.fill(1);
        assert_eq!(buffer.region().written.load(Relaxed), 100);
        drop(buffer);
        assert_eq!(pool.try_take().unwrap().region().written.load(Relaxed), 0);
    }
}
