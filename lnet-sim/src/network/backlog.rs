//! The kernel's queue of RDMA connection requests, which drops what it has no room for.

use std::time::Duration;

use tokio::time::Instant;

/// Linux's `net.rdma_ucm.max_backlog`.
const MOST_REQUESTS: u32 = 1024;
/// What the driver's thread takes for one event.
const READING: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Backlog {
    empty_at: Option<Instant>,
}

impl Backlog {
    /// Returns whether a request that arrives `now` is kept.
    pub(super) fn push(&mut self, now: Instant) -> bool {
        let empty_at = self.empty_at.map_or(now, |then| then.max(now));
        let has_room = empty_at - now < READING * MOST_REQUESTS;
        self.empty_at = Some(if has_room { empty_at + READING } else { empty_at });
        has_room
    }
}
