//! PUTs that wait on a lazy portal for an entry.
//!
//! They are read off the connection and kept here, because responses share that connection: to
//! stop reading would deadlock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::time::Instant;

use super::Request;
use crate::{Buffer, Refusal, header::Handle, node::Path};

/// One PUT, received whole.
pub(crate) struct Waiting {
    pub(crate) request: Request,
    pub(crate) ack: Handle,
    pub(crate) payload: Buffer,
    pub(crate) expires: Instant,
    pub(crate) reservation: Reservation,
}

/// Room for one PUT, within the limits of its peer and of the node.
pub(crate) struct Reservation {
    pub(crate) path: Arc<Path>,
    cost: usize,
}

impl Reservation {
    pub(crate) fn new(path: &Arc<Path>, len: usize) -> Option<Self> {
        let reservation = Self { path: path.clone(), cost: len + size_of::<Waiting>() };
        let cost = reservation.cost;
        let [peer, node] = reservation.accounts().map(|used| used.fetch_add(cost, Relaxed) + cost);
        let limits = &path.ni.core.limits;
        let (most, setting) = if peer > limits.unmatched_bytes_per_peer {
            (limits.unmatched_bytes_per_peer, "max_unmatched_per_peer")
        } else if node > limits.unmatched_bytes {
            (limits.unmatched_bytes, "max_unmatched")
        } else {
            return Some(reservation);
        };
        let detail = format!("its PUT matches nothing, and {most} bytes may wait; see `{setting}`");
        path.ni.refuse(Refusal::Unmatched, &path.peer, &detail);
        None
    }

    fn accounts(&self) -> [&AtomicUsize; 2] {
        [&self.path.unmatched_bytes, &self.path.ni.core.unmatched_bytes]
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for used in self.accounts() {
            used.fetch_sub(self.cost, Relaxed);
        }
    }
}
