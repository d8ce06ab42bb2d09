//! Where a pool keeps its idle regions, and who waits for one.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// `R` is the region, which in turn holds a [`Slot`].
pub(super) struct FreeList<R> {
    pub(super) stock: Mutex<Stock<R>>,
    pub(super) returned: Notify,
    /// Wakes all who leave some buffers to others, since each waits for another count.
    pub(super) grown: Notify,
    /// Those who wait. One counts itself before it locks the stock, so the lock orders the two.
    takers: AtomicUsize,
}

impl<R> FreeList<R> {
    pub(super) fn new() -> Self {
        let (idle, vacated) = (Vec::new(), Vec::new());
        let stock = Mutex::new(Stock { idle, untouched: 0, vacated, holds_nothing_private: false });
        Self { stock, returned: Notify::new(), grown: Notify::new(), takers: AtomicUsize::new(0) }
    }

    pub(super) fn restock(&self, change: impl FnOnce(&mut Stock<R>)) {
        change(&mut self.stock.lock());
        if self.takers.load(Relaxed) > 0 {
            self.returned.notify_one();
            self.grown.notify_waiters();
        }
    }

    pub(super) fn count_taker(&self) -> Taker<'_> {
        self.takers.fetch_add(1, Relaxed);
        Taker(&self.takers)
    }
}

pub(super) struct Taker<'a>(&'a AtomicUsize);

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Stock<R> {
    pub(super) idle: Vec<Arc<R>>,
    /// Slots from this one up have never had a region.
    untouched: usize,
    vacated: Vec<usize>,
    pub(super) holds_nothing_private: bool,
}

impl<R> Stock<R> {
    /// How many of a pool's `count` buffers are not in use.
    pub(super) fn free(&self, count: usize) -> usize {
        self.idle.len() + self.vacated.len() + (count - self.untouched)
    }

    pub(super) fn empty_slot(&mut self, count: usize) -> Option<usize> {
        if self.vacated.is_empty() && self.untouched < count {
            self.untouched += 1;
            return Some(self.untouched - 1);
        }
        self.vacated.pop()
    }
}

/// A region's place in its pool.
pub(super) struct Slot<R> {
    pub(super) shelf: Weak<FreeList<R>>,
    pub(super) index: usize,
    pub(super) is_private: bool,
}

impl<R> Drop for Slot<R> {
    /// Makes room for a new region in place of one that was freed, or never allocated.
    fn drop(&mut self) {
        if let Some(shelf) = self.shelf.upgrade() {
            shelf.restock(|stock| stock.vacated.push(self.index));
        }
    }
}
