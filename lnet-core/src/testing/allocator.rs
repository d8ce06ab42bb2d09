//! For this project's own tests of what is allocated.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static HEAP: AtomicUsize = AtomicUsize::new(0);
static BUFFERS: AtomicUsize = AtomicUsize::new(0);

/// Counts for the whole process, once it is the `#[global_allocator]`.
pub struct Counting;

impl Counting {
    /// The allocations so far.
    pub fn allocations(&self) -> usize {
        ALLOCATIONS.load(Relaxed)
    }

    /// The bytes held now, other than [`Self::buffers`].
    pub fn heap(&self) -> usize {
        HEAP.load(Relaxed)
    }

    /// The bytes held now in whole pages, as buffers of 4 KiB and more are.
    pub fn buffers(&self) -> usize {
        BUFFERS.load(Relaxed)
    }
}

fn held(layout: Layout) -> &'static AtomicUsize {
    if layout.align() >= 4096 { &BUFFERS } else { &HEAP }
}

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        held(layout).fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        held(layout).fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
