//! The huge-page allocations that a large pool cuts its buffers from.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::region::{HUGE_PAGE, PAGE, Region};
use crate::Error;

/// A pool of small buffers has this much on the heap first, so that light use costs little.
const BEFORE_SLABS: usize = 256 << 10;

/// A slab is freed with the last of its buffers.
pub(super) struct Slabs {
    size: usize,
    count: usize,
    /// By the first slot in each.
    live: Mutex<BTreeMap<usize, Weak<Region>>>,
}

impl Slabs {
    pub(super) fn new(size: usize, count: usize) -> Self {
        Self { size, count, live: Mutex::default() }
    }

    /// The memory of the pool's slot `index`.
    ///
    /// # Safety
    ///
    /// The slot must have no live region.
    pub(super) unsafe fn region(&self, index: usize) -> Result<Region, Error> {
        if !(PAGE..=HUGE_PAGE).contains(&self.size) {
            return Region::zeroed(self.size);
        }
        let stride = self.size.next_multiple_of(PAGE);
        let (on_heap, per_slab) = (BEFORE_SLABS / stride, HUGE_PAGE.div_ceil(stride));
        let first = index.checked_sub(on_heap).map(|beyond| index - beyond % per_slab);
        // The last slots may be too few to fill a slab.
        let Some(first) = first.filter(|first| per_slab <= self.count - first) else {
            return Region::zeroed(self.size);
        };
        let mut live = self.live.lock();
        let slab = match live.get(&first).and_then(Weak::upgrade) {
            Some(slab) => slab,
            None => Arc::new(Region::new_slab(per_slab * stride)?),
        };
        live.insert(first, Arc::downgrade(&slab));
        let start = (index - first) * stride;
        // SAFETY: slots are disjoint, and only they are given to buffers.
        Ok(unsafe { Region::part_of(slab, start..start + self.size) })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Pool;

    #[test]
    #[cfg_attr(miri, ignore = "it fills megabytes")]
    fn a_large_pool_has_few_slabs_and_its_buffers_do_not_overlap() {
        for (size, count, slabs) in
            [(1 << 20, 5, 2), (4096, 1100, 2), (700_001, 7, 2), (4096, 100, 0)]
        {
            let pool = Pool::new(size, count);
            let mut buffers: Vec<_> = std::iter::from_fn(|| pool.try_take()).collect();
            for (buffer, byte) in buffers.iter_mut().zip((1..=251).cycle()) {
                assert!(**buffer == vec![0; size] && buffer.as_ptr().addr().is_multiple_of(PAGE));
                buffer.fill(byte);
            }
            assert!(
                buffers.iter().zip((1..=251).cycle()).all(|(all, byte)| **all == vec![byte; size])
            );
            let starts: BTreeSet<_> = buffers
                .iter()
                .filter_map(|buffer| Some(buffer.region().slab()?.as_ptr().addr()))
                .collect();
            assert_eq!((buffers.len(), starts.len()), (count, slabs));
            assert!(starts.iter().all(|start| start.is_multiple_of(HUGE_PAGE)));
        }
    }
}
