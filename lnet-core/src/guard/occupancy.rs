//! Counting the connections that peers have opened to one NI.

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Refusal;
use crate::{Limits, ProcessId, node::NiState};

#[derive(Default)]
pub(crate) struct Occupancy {
    connections: usize,
    peers: HashMap<ProcessId, usize>,
}

/// One accepted connection's place within the [`Limits`]. Dropping it frees the place.
#[must_use]
pub struct ConnectionSlot {
    occupancy: Arc<Mutex<Occupancy>>,
    peer: ProcessId,
}

impl Occupancy {
    pub(super) fn peers(&self) -> Vec<ProcessId> {
        self.peers.keys().copied().collect()
    }

    fn enter(&mut self, peer: ProcessId, limits: &Limits) -> Result<(), Refusal> {
        if self.connections >= limits.connections {
            return Err(Refusal::Connections);
        }
        if self.peers.len() >= limits.peers && !self.peers.contains_key(&peer) {
            return Err(Refusal::Peers);
        }
        self.connections += 1;
        *self.peers.entry(peer).or_default() += 1;
        Ok(())
    }

    fn leave(&mut self, peer: ProcessId) {
        self.connections -= 1;
        if let Some(count) = self.peers.remove(&peer).filter(|&count| count > 1) {
            self.peers.insert(peer, count - 1);
        } else if super::is_sparse(self.peers.len(), self.peers.capacity()) {
            self.peers.shrink_to_fit();
        }
    }
}

impl NiState {
    pub(crate) fn take_slot(&self, peer: ProcessId) -> Result<ConnectionSlot, Refusal> {
        let limits = &self.core.limits;
        let entered = self.occupancy.lock().enter(peer, limits);
        entered.inspect_err(|&cause| {
            let (count, what) = match cause {
                Refusal::Peers => (limits.peers, "peers"),
                _ => (limits.connections, "connections"),
            };
            let nid = self.interface.nid();
            self.refuse(cause, &peer, &format_args!("{nid} has {count} {what}; raise `{cause}`"));
        })?;
        Ok(ConnectionSlot { occupancy: self.occupancy.clone(), peer })
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.occupancy.lock().leave(self.peer);
    }
}

impl fmt::Debug for ConnectionSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ConnectionSlot({})", self.peer)
    }
}
