//! How senders tell the monitor that a destination is in use, without a lock.
//!
//! `tests/loom.rs` checks that a destination in use is always on the monitor's list, and only once.

use super::atomic::{
    AtomicU8,
    Ordering::{Relaxed, SeqCst},
};

/// Looked up since the table was last tidied.
const FRESH: u8 = 1;
/// Used since the monitor last looked.
const USED: u8 = 2;
/// On the monitor's list.
const WATCHED: u8 = 4;
/// Used by this node's own traffic, which is worth a discovery.
const WANTS_DISCOVERY: u8 = 8;

#[derive(Default)]
pub(crate) struct Usage(AtomicU8);

impl Usage {
    #[inline]
    pub(crate) fn mark_fresh(&self) {
        self.raise(FRESH);
    }

    /// Returns whether it has been looked up since the last call, or is being watched.
    pub(crate) fn take_fresh(&self) -> bool {
        self.0.fetch_and(!FRESH, SeqCst) & (FRESH | WATCHED) != 0
    }

    /// Returns whether the caller must put the destination on the monitor's list.
    #[inline]
    pub(crate) fn mark_used(&self, wants_discovery: bool) -> bool {
        let flags = if wants_discovery { USED | WANTS_DISCOVERY } else { USED };
        self.raise(flags) && self.raise(WATCHED)
    }

    pub(crate) fn take_used(&self) -> bool {
        self.lower(USED)
    }

    pub(crate) fn take_wants_discovery(&self) -> bool {
        self.lower(WANTS_DISCOVERY)
    }

    /// Returns whether the monitor may drop the destination. It may not if it has been used since
    /// [`Self::take_used`].
    pub(crate) fn try_unwatch(&self) -> bool {
        let unwatch = |flags| (flags & USED == 0).then_some(flags & !WATCHED);
        self.0.fetch_update(SeqCst, SeqCst, unwatch).is_ok()
    }

    /// Returns whether any of them was clear. It writes nothing otherwise, so that the senders to
    /// one peer do not fight for the cache line.
    #[inline]
    fn raise(&self, flags: u8) -> bool {
        self.0.load(Relaxed) & flags != flags && self.0.fetch_or(flags, SeqCst) & flags != flags
    }

    fn lower(&self, flags: u8) -> bool {
        self.0.fetch_and(!flags, SeqCst) & flags != 0
    }
}
