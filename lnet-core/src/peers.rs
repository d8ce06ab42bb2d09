//! Which NIDs belong to one peer.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::{Error, ErrorKind, Nid, Node, Pid, ProcessId, ping::Advert};

/// Discovery adds no more NIDs once the table holds this many.
const MOST_NIDS: usize = 1 << 18;

/// A peer whose NIDs are known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its PID.
    pub pid: Pid,
    /// Its NIDs, the primary first. There is at least one.
    pub nids: Vec<Nid>,
    /// Whether a message from any of them counts as one from all.
    pub multi_rail: bool,
    /// Whether it was [added](Node::add_peer), so that discovery leaves it as it is.
    pub configured: bool,
    /// Whether discovery found it to be Lustre's kernel LNet.
    pub kernel: bool,
}

impl Node {
    /// The peers that were added or discovered, in the order of their primary NIDs.
    pub fn peers(&self) -> Vec<PeerInfo> {
        let table = self.core().peers.0.read();
        let mut records: Vec<_> = table.values().collect();
        records.sort_unstable_by_key(|record| (record.nids[0], record.pid, Arc::as_ptr(record)));
        records.dedup_by_key(|record| Arc::as_ptr(record));
        records.into_iter().map(|record| PeerInfo::clone(record)).collect()
    }

    /// Declares a peer's NIDs, in place of what is known about `primary`.
    pub fn add_peer(
        &self,
        primary: ProcessId,
        others: impl IntoIterator<Item = Nid>,
        multi_rail: bool,
    ) -> Result<(), Error> {
        let mut nids = vec![primary.nid];
        let mut seen: foldhash::HashSet<_> = nids.iter().copied().collect();
        nids.extend(others.into_iter().filter(|&nid| seen.insert(nid)));
        let record =
            PeerInfo { pid: primary.pid, nids, multi_rail, configured: true, kernel: false };
        let mut table = self.core().peers.0.write();
        for id in record.ids() {
            if let Some(owner) =
                table.get(&id).filter(|other| other.configured && other.nids[0] != primary.nid)
            {
                let cause = format!("{} already belongs to the peer {}", id.nid, owner.nids[0]);
                return Err(
                    Error::new(ErrorKind::Config, cause).with_fix("delete it from that peer first")
                );
            }
        }
        for id in record.ids() {
            forget(&mut table, id);
        }
        insert(&mut table, record);
        Ok(())
    }

    /// Forgets the peer that has this NID. Returns whether there was one.
    pub fn remove_peer(&self, peer: ProcessId) -> bool {
        forget(&mut self.core().peers.0.write(), peer)
    }
}

/// Only a message from an unexpected NID looks here, so one lock will do.
#[derive(Default)]
pub(crate) struct Peers(RwLock<Table>);

type Table = HashMap<ProcessId, Arc<PeerInfo>>;

impl Peers {
    /// Whether the peer known as `nid` also has `source`'s NID.
    pub(crate) fn is_rail_of(&self, nid: Nid, source: ProcessId) -> bool {
        let table = self.0.read();
        let record = table.get(&ProcessId::new(nid, source.pid));
        record.is_some_and(|record| record.multi_rail && record.nids.contains(&source.nid))
    }

    /// Takes in what `sender` says about itself.
    pub(crate) fn learn(&self, sender: ProcessId, advert: &Advert) {
        let multi_rail = advert.multi_rail && advert.discovery && advert.nids.contains(&sender.nid);
        let mut nids = if multi_rail { advert.nids.clone() } else { vec![sender.nid] };
        let mut table = self.0.write();
        let is_configured =
            |nid| table.get(&ProcessId::new(nid, sender.pid)).is_some_and(|known| known.configured);
        if is_configured(sender.nid) {
            return;
        }
        // Another host's loopback address is not a way to it.
        nids.retain(|&nid| {
            !is_configured(nid) && (sender.nid.ip().is_loopback() || !nid.ip().is_loopback())
        });
        forget(&mut table, sender);
        if table.len() + nids.len() <= MOST_NIDS {
            let kernel = advert.kernel;
            insert(
                &mut table,
                PeerInfo { pid: sender.pid, nids, multi_rail, configured: false, kernel },
            );
        }
    }

    /// A process that listens nowhere has gone for good with its connections.
    pub(crate) fn handle_loss(&self, peer: ProcessId) {
        if peer.pid.is_user() {
            forget(&mut self.0.write(), peer);
        }
    }
}

impl PeerInfo {
    fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.nids.iter().map(|&nid| ProcessId::new(nid, self.pid))
    }
}

fn insert(table: &mut Table, record: PeerInfo) {
    let record = Arc::new(record);
    table.extend(record.ids().map(|id| (id, record.clone())));
}

fn forget(table: &mut Table, peer: ProcessId) -> bool {
    let Some(record) = table.remove(&peer) else { return false };
    for id in record.ids() {
        if table.get(&id).is_some_and(|other| Arc::ptr_eq(other, &record)) {
            table.remove(&id);
        }
    }
    true
}
