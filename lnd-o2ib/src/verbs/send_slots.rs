//! Send buffers that several queue pairs share. There is no I/O here.
//!
//! Each queue pair is sure of one slot, so a peer that stalls cannot stop another. It borrows more
//! while it has borrowed fewer than are left.

use std::sync::Arc;

use parking_lot::Mutex;

/// The slots that nobody holds.
pub(super) struct FreeSlots(Mutex<Free>);

struct Free {
    slots: Vec<usize>,
    /// How many of them are kept for holders that have yet to come.
    kept: usize,
}

/// The slots of one queue pair.
pub(super) struct SendSlots {
    free: Arc<FreeSlots>,
    idle: Vec<usize>,
    busy: usize,
}

impl FreeSlots {
    /// The slots are numbered from 0, and there are `holders + lendable` of them.
    pub(super) fn new(holders: usize, lendable: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Free { slots: (0..holders + lendable).collect(), kept: holders })))
    }
}

impl SendSlots {
    /// `None` if all holders are there.
    pub(super) fn join(shared: &Arc<FreeSlots>) -> Option<Self> {
        let mut free = shared.0.lock();
        free.kept = free.kept.checked_sub(1)?;
        Some(Self { free: shared.clone(), idle: Vec::from_iter(free.slots.pop()), busy: 0 })
    }

    pub(super) fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    /// Every slot must be [put back](Self::put_back) before this is dropped.
    pub(super) fn take(&mut self) -> Option<usize> {
        let slot = self.idle.pop()?;
        self.busy += 1;
        if self.idle.is_empty() {
            let mut free = self.free.0.lock();
            if self.busy <= free.slots.len() - free.kept {
                self.idle.extend(free.slots.pop());
            }
        }
        Some(slot)
    }

    pub(super) fn put_back(&mut self, slot: usize) {
        self.busy -= 1;
        self.idle.push(slot);
    }

    /// Keeps one idle slot, and lets others have the rest.
    pub(super) fn trim(&mut self) {
        if self.idle.len() > 1 {
            self.free.0.lock().slots.extend(self.idle.drain(1..));
        }
    }
}

impl Drop for SendSlots {
    fn drop(&mut self) {
        let mut free = self.free.0.lock();
        free.slots.append(&mut self.idle);
        free.kept += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_that_stall_leave_every_other_a_slot_and_no_slot_has_two_holders() {
        let free = FreeSlots::new(8, 48);
        let mut holders = Vec::new();
        while let Some(mut holder) = SendSlots::join(&free) {
            let taken: Vec<_> = std::iter::from_fn(|| holder.take()).collect();
            holders.push((holder, taken));
        }
        let counts: Vec<_> = holders.iter().map(|(_, taken)| taken.len()).collect();
        assert_eq!(counts, [25, 13, 7, 4, 3, 2, 1, 1]);
        let mut all: Vec<_> = holders.iter().flat_map(|(_, taken)| taken.clone()).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..56));

        let (mut first, taken) = holders.remove(0);
        for slot in taken {
            first.put_back(slot);
        }
        first.trim();
        assert_eq!(free.0.lock().slots.len(), 24);
        drop(first);
        assert!(SendSlots::join(&free).is_some());
    }
}
