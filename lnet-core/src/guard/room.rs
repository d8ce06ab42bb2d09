//! Counting the bytes of PUTs that wait for an entry.
//!
//! They are read off the connection and kept, because responses share that connection: to stop
//! reading would deadlock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::Limits;

/// What a waiting PUT costs besides its payload.
const OVERHEAD: usize = 256;

/// The bytes that wait from one peer, or from all.
#[derive(Clone, Default)]
pub(crate) struct Account(Arc<AtomicUsize>);

impl Account {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Relaxed) == 0
    }
}

/// Room for one PUT, within the limits of its peer and of the node, until it is dropped.
pub(crate) struct Room {
    accounts: [Account; 2],
    cost: usize,
}

impl Room {
    /// The error says which limit was reached.
    pub(crate) fn take(
        peer: &Account,
        node: &Account,
        len: usize,
        limits: &Limits,
    ) -> Result<Self, String> {
        let room = Self { accounts: [peer.clone(), node.clone()], cost: len + OVERHEAD };
        let [peer, node] =
            [peer, node].map(|used| used.0.fetch_add(room.cost, Relaxed) + room.cost);
        let (most, setting) = if peer > limits.unmatched_bytes_per_peer {
            (limits.unmatched_bytes_per_peer, "max_unmatched_per_peer")
        } else if node > limits.unmatched_bytes {
            (limits.unmatched_bytes, "max_unmatched")
        } else {
            return Ok(room);
        };
        Err(format!("unmatched PUTs would exceed the {most} bytes of `{setting}`"))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        for used in &self.accounts {
            used.0.fetch_sub(self.cost, Relaxed);
        }
    }
}
