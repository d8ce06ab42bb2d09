use std::{
    alloc::{self, Layout},
    any::Any,
    ptr::NonNull,
    sync::{Arc, OnceLock, Weak},
};

use nix::libc;
use parking_lot::Mutex;

use super::pool::Shelf;

const PAGE: usize = 4096;

/// The allocation behind one or more buffers: the unit that a device registers.
///
/// It stays at one address for its whole life, however often a pool hands it out.
pub struct Region {
    pointer: NonNull<u8>,
    len: usize,
    layout: Layout,
    attachments: Mutex<Vec<(u64, Arc<dyn Attachment>)>>,
    numa_node: OnceLock<Option<u16>>,
    pub(super) pool: Option<Weak<Shelf>>,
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

    pub(super) fn zeroed(len: usize, pool: Option<Weak<Shelf>>) -> Self {
        // Whole pages, so that registering a large region pins no neighbour.
        let align = if len >= PAGE { PAGE } else { align_of::<u64>() };
        let layout = Layout::from_size_align(len.max(1), align)
            .expect("a buffer's length fits in isize")
            .pad_to_align();
        // SAFETY: the layout's size is not 0.
        let pointer = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Self {
            pointer,
            len,
            layout,
            attachments: Mutex::default(),
            numa_node: OnceLock::new(),
            pool,
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        for (_, attachment) in self.attachments.get_mut().drain(..) {
            attachment.release();
        }
        // SAFETY: it was allocated with this layout, and no buffer or device refers to it now.
        unsafe { alloc::dealloc(self.pointer.as_ptr(), self.layout) };
        if let Some(shelf) = self.pool.as_ref().and_then(Weak::upgrade) {
            shelf.forget_one();
        }
    }
}

// SAFETY: the region owns its allocation, and never reads or writes it.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}
