//! What rail selection reads of a path without its lock.

use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::{HealthRank, Record};

/// Each value stands alone, and a reader that sees an old one only picks a worse rail. So none
/// needs an ordering.
pub(crate) struct Gauges {
    standing: AtomicU16,
    is_connected: AtomicBool,
    losses: AtomicU32,
    in_flight: AtomicUsize,
    reserved: AtomicUsize,
    is_wanted: AtomicBool,
}

impl Gauges {
    pub(crate) fn new() -> Self {
        let (is_connected, losses, in_flight, reserved, is_wanted) = Default::default();
        let standing = AtomicU16::new(HealthRank::UNTRIED.0);
        Self { standing, is_connected, losses, in_flight, reserved, is_wanted }
    }

    /// Only the holder of the path's lock calls this and [`Self::publish_load`].
    #[inline]
    pub(crate) fn publish_health(&self, record: &Record) {
        self.standing.store(record.health.standing().0, Relaxed);
        self.is_connected.store(record.is_connected, Relaxed);
        self.losses.store(record.losses, Relaxed);
    }

    #[inline]
    pub(crate) fn publish_load(&self, in_flight: usize) {
        self.in_flight.store(in_flight, Relaxed);
    }

    pub(crate) fn standing(&self) -> HealthRank {
        HealthRank(self.standing.load(Relaxed))
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.is_connected.load(Relaxed)
    }

    pub(crate) fn losses(&self) -> u32 {
        self.losses.load(Relaxed)
    }

    pub(crate) fn load(&self) -> usize {
        self.in_flight.load(Relaxed) + self.reserved.load(Relaxed)
    }

    /// Counts load that is not yet, or not only, a message on the path.
    pub(crate) fn reserve(&self, load: usize) {
        self.reserved.fetch_add(load, Relaxed);
    }

    pub(crate) fn release(&self, load: usize) {
        self.reserved.fetch_sub(load, Relaxed);
    }

    /// A message has taken the path, or would have if it were known to work.
    #[inline]
    pub(crate) fn mark_wanted(&self) {
        if !self.is_wanted.load(Relaxed) {
            self.is_wanted.store(true, Relaxed);
        }
    }

    pub(crate) fn take_wanted(&self) -> bool {
        self.is_wanted.swap(false, Relaxed)
    }
}
