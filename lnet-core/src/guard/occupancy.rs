//! Counting the connections that peers have opened to one NI.

use std::{fmt, net::IpAddr, sync::Arc};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Refusal;
use crate::{Limits, ProcessId, sizing::is_sparse};

#[derive(Default)]
pub(crate) struct Occupancy {
    connections: usize,
    peers: HashMap<ProcessId, Occupant>,
}

struct Occupant {
    connections: usize,
    /// Where they come from. Of several addresses, one that is not its NID's.
    address: IpAddr,
}

/// One accepted connection's place within the [`Limits`]. Dropping it frees the place.
#[must_use]
pub struct ConnectionSlot {
    occupancy: Arc<Mutex<Occupancy>>,
    peer: ProcessId,
}

impl Occupancy {
    pub(crate) fn address_of(&self, peer: ProcessId) -> Option<IpAddr> {
        self.peers.get(&peer).map(|occupant| occupant.address)
    }

    pub(crate) fn peers(&self) -> Vec<ProcessId> {
        self.peers.keys().copied().collect()
    }

    fn enter(&mut self, peer: ProcessId, address: IpAddr, limits: &Limits) -> Result<(), Refusal> {
        if self.connections >= limits.connections {
            return Err(Refusal::Connections);
        }
        if self.peers.len() >= limits.peers && !self.peers.contains_key(&peer) {
            return Err(Refusal::Peers);
        }
        self.connections += 1;
        let occupant = self.peers.entry(peer).or_insert(Occupant { connections: 0, address });
        occupant.connections += 1;
        if address != peer.nid.ip() {
            occupant.address = address;
        }
        Ok(())
    }

    fn leave(&mut self, peer: ProcessId) {
        self.connections -= 1;
        if let Some(occupant) = self.peers.remove(&peer).filter(|left| left.connections > 1) {
            self.peers.insert(peer, Occupant { connections: occupant.connections - 1, ..occupant });
        } else if is_sparse(self.peers.len(), self.peers.capacity()) {
            self.peers.shrink_to_fit();
        }
    }
}

impl ConnectionSlot {
    pub(crate) fn take(
        occupancy: &Arc<Mutex<Occupancy>>,
        peer: ProcessId,
        address: IpAddr,
        limits: &Limits,
    ) -> Result<Self, Refusal> {
        occupancy.lock().enter(peer, address.to_canonical(), limits)?;
        Ok(Self { occupancy: occupancy.clone(), peer })
    }

    /// How many places its peer holds on this NI, with this one.
    pub fn of_its_peer(&self) -> usize {
        self.occupancy.lock().peers.get(&self.peer).map_or(0, |occupant| occupant.connections)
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
