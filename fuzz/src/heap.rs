//! Counts the heap, since without a sanitizer libFuzzer sees neither leaks nor untouched memory.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that are allocated.
pub fn live() -> usize {
    LIVE.load(Relaxed)
}

/// Fails if `work` ever holds more than `most` bytes, or leaves more behind each time that it runs.
pub fn audit(most: usize, work: impl Fn()) {
    let leaks = || {
        let before = live();
        PEAK.store(before, Relaxed);
        work();
        let held = PEAK.load(Relaxed) - before;
        assert!(held <= most, "it held {held} bytes, and may hold {most}");
        live() > before
    };
    // The first runs may fill statics.
    assert!(!(0..6).all(|_| leaks()), "it leaks");
}

struct Counting;

fn add(bytes: usize) {
    PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
}

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add(layout.size());
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        add(layout.size());
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}
