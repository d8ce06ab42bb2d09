//! Memory that the embedder allocated.

use std::{ops::Range, ptr::NonNull, sync::Arc};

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

    /// How many bytes come before the first multiple of `alignment`.
    pub(super) fn before_alignment(&self, alignment: usize) -> usize {
        self.bytes.addr().get().wrapping_neg() % alignment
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
