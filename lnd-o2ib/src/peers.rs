//! An NI's connections, and the messages that wait for one.
//!
//! Peers are keyed by NID and PID, so two processes on one NID never evict each other. Messages
//! are handed out of here and never finished here, since that would run handlers under a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use lnet_core::ProcessId;
use lnet_core::driver::Outgoing;

use crate::connection::Connection;

#[derive(Default)]
pub(crate) struct Peers(DashMap<ProcessId, Peer, foldhash::fast::RandomState>);

/// What became of a message that found no connection.
#[allow(clippy::large_enum_variant)]
pub(crate) enum Routed {
    /// There is one after all.
    Connected(Outgoing),
    Waiting,
    /// It waits, and the caller must dial.
    Dial,
}

/// It exists only while it has a connection or a dial.
#[derive(Default)]
struct Peer {
    connections: Vec<Arc<Connection>>,
    turn: AtomicUsize,
    dials: u32,
    /// Bounded by the core's credits for the peer.
    waiting: Vec<Outgoing>,
}

impl Peers {
    pub(crate) fn next_connection(&self, peer: ProcessId) -> Option<Arc<Connection>> {
        let peer = self.0.get(&peer)?;
        let index = peer.turn.fetch_add(1, Relaxed).checked_rem(peer.connections.len())?;
        Some(peer.connections[index].clone())
    }

    /// After [`Routed::Dial`], each of the `dials` must end in [`dial_ended`](Self::dial_ended).
    pub(crate) fn wait_for_connection(
        &self,
        peer: ProcessId,
        message: Outgoing,
        dials: u32,
    ) -> Routed {
        let mut peer = self.0.entry(peer).or_default();
        if !peer.connections.is_empty() {
            return Routed::Connected(message);
        }
        peer.waiting.push(message);
        if peer.dials > 0 {
            return Routed::Waiting;
        }
        peer.dials = dials;
        Routed::Dial
    }

    /// Returns the messages that now have nothing to wait for.
    pub(crate) fn dial_ended(&self, peer: ProcessId) -> Vec<Outgoing> {
        self.change(peer, |peer| {
            peer.dials -= 1;
            if peer.dials == 0 { std::mem::take(&mut peer.waiting) } else { Vec::new() }
        })
    }

    /// Returns the messages that waited for it, whichever side opened it.
    pub(crate) fn insert(&self, peer: ProcessId, connection: Arc<Connection>) -> Vec<Outgoing> {
        self.change(peer, |peer| {
            peer.connections.push(connection);
            std::mem::take(&mut peer.waiting)
        })
    }

    /// Returns whether that was the peer's last connection.
    pub(crate) fn remove(&self, peer: ProcessId, connection: &Arc<Connection>) -> bool {
        self.change(peer, |peer| {
            let found =
                peer.connections.extract_if(.., |other| Arc::ptr_eq(other, connection)).count();
            found > 0 && peer.connections.is_empty()
        })
    }

    /// Takes out the connections to any run of the peer but `stamp`.
    pub(crate) fn remove_other_runs(&self, peer: ProcessId, stamp: u64) -> Vec<Arc<Connection>> {
        self.change(peer, |peer| {
            peer.connections.extract_if(.., |other| other.stamp != stamp).collect()
        })
    }

    pub(crate) fn connections_to(&self, peer: ProcessId) -> Vec<Arc<Connection>> {
        self.0.get(&peer).map(|peer| peer.connections.clone()).unwrap_or_default()
    }

    /// Takes out the messages that wait for a dial, which goes on.
    pub(crate) fn take_waiting(&self, peer: ProcessId) -> Vec<Outgoing> {
        self.change(peer, |peer| std::mem::take(&mut peer.waiting))
    }

    pub(crate) fn connections(&self) -> Vec<Arc<Connection>> {
        self.0.iter().flat_map(|peer| peer.connections.clone()).collect()
    }

    fn change<R>(&self, peer: ProcessId, change: impl FnOnce(&mut Peer) -> R) -> R {
        let result = change(&mut self.0.entry(peer).or_default());
        self.0.remove_if(&peer, |_, peer| peer.connections.is_empty() && peer.dials == 0);
        result
    }
}
