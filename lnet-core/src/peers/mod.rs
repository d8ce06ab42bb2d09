//! Which NIDs belong to one peer.

mod learn;

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

pub(crate) use self::learn::SWEEP_INTERVAL;
use crate::{Error, ErrorKind, Nid, Node, Pid, ProcessId};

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
        records.sort_unstable_by_key(|record| {
            (record.info.nids[0], record.info.pid, Arc::as_ptr(record))
        });
        records.dedup_by_key(|record| Arc::as_ptr(record));
        records.into_iter().map(|record| record.info.clone()).collect()
    }

    /// Declares a peer's NIDs, in place of what is known about `primary`.
    ///
    /// Messages to a multi-rail peer leave from any of this node's NIDs, so it must know them too.
    pub fn add_peer(
        &self,
        primary: ProcessId,
        others: impl IntoIterator<Item = Nid>,
        multi_rail: bool,
    ) -> Result<(), Error> {
        let mut nids = vec![primary.nid];
        let mut seen: foldhash::HashSet<_> = nids.iter().copied().collect();
        nids.extend(others.into_iter().filter(|&nid| seen.insert(nid)));
        let info = PeerInfo { pid: primary.pid, nids, multi_rail, configured: true, kernel: false };
        let record = Record::new(info, Acquaintance::Mutual, Vec::new());
        self.change_peers(|change| {
            for id in record.ids() {
                let owner = change.table.get(&id).map(|other| &other.info);
                if let Some(owner) =
                    owner.filter(|other| other.configured && other.nids[0] != primary.nid)
                {
                    let cause = format!("{} already belongs to the peer {}", id.nid, owner.nids[0]);
                    return Err(Error::new(ErrorKind::Config, cause)
                        .with_fix("delete it from that peer first"));
                }
            }
            record.ids().for_each(|id| _ = change.forget(id));
            change.insert(record);
            Ok(())
        })
    }

    /// Forgets the peer that has this NID. Returns whether there was one.
    pub fn remove_peer(&self, peer: ProcessId) -> bool {
        self.change_peers(|change| change.forget(peer))
    }

    fn change_peers<T>(&self, work: impl FnOnce(&mut Change<'_>) -> T) -> T {
        let mut table = self.core().peers.0.write();
        let mut change = Change { table: &mut table, touched: Vec::new() };
        let result = work(&mut change);
        let touched = change.touched;
        drop(table);
        let routes = self.route_table();
        if touched.iter().any(|id| routes.is_gateway(id.nid)) {
            self.way_table().forget_all();
        } else if !touched.is_empty() {
            self.way_table().forget(&touched);
        }
        result
    }
}

/// Only a message from an unexpected NID, or the first to a peer, looks here. One lock will do.
#[derive(Default)]
pub(crate) struct Peers(RwLock<Table>);

type Table = HashMap<ProcessId, Arc<Record>>;

pub(crate) struct Record {
    info: PeerInfo,
    acquaintance: Acquaintance,
    /// The NIDs that are the peer's on its own word alone, and have not been asked.
    hearsay: Mutex<Vec<Nid>>,
    /// How many sweeps in a row have found it out of use.
    idle: AtomicU32,
}

/// Whether a peer knows this node's NIDs.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Acquaintance {
    /// It is not to be told.
    OneSided,
    Pending,
    Mutual,
}

struct Change<'a> {
    table: &'a mut Table,
    touched: Vec<ProcessId>,
}

impl Peers {
    /// Whether the peer known as `nid` also has `source`'s NID.
    pub(crate) fn is_rail_of(&self, nid: Nid, source: ProcessId) -> bool {
        let table = self.0.read();
        let record = table.get(&ProcessId::new(nid, source.pid));
        record
            .is_some_and(|record| record.info.multi_rail && record.info.nids.contains(&source.nid))
    }

    pub(crate) fn find(&self, peer: ProcessId) -> Option<Arc<Record>> {
        self.0.read().get(&peer).cloned()
    }

    /// Whether the operator has given `peer` a NID with this address.
    pub(crate) fn is_configured_with(&self, peer: ProcessId, address: IpAddr) -> bool {
        let record = self.find(peer).filter(|record| record.info.configured);
        record.is_some_and(|record| record.info.nids.iter().any(|nid| nid.ip() == address))
    }

    pub(crate) fn is_configured(&self, peer: ProcessId) -> bool {
        self.find(peer).is_some_and(|record| record.info.configured)
    }
}

impl Record {
    fn new(info: PeerInfo, acquaintance: Acquaintance, hearsay: Vec<Nid>) -> Self {
        Self { info, acquaintance, hearsay: Mutex::new(hearsay), idle: AtomicU32::new(0) }
    }

    pub(crate) fn mark_used(&self) {
        self.idle.store(0, Relaxed);
    }

    pub(crate) fn is_hearsay(&self, nid: Nid) -> bool {
        self.hearsay.lock().contains(&nid)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.info.nids.iter().map(|&nid| ProcessId::new(nid, self.info.pid))
    }

    pub(crate) fn is_multi_rail(&self) -> bool {
        self.info.multi_rail
    }

    /// Whether any of our NIDs may send to any of its own.
    pub(crate) fn takes_all_rails(&self) -> bool {
        self.info.multi_rail && self.acquaintance == Acquaintance::Mutual
    }

    pub(crate) fn awaits_push(&self) -> bool {
        self.acquaintance == Acquaintance::Pending
    }

    /// Whether `sender` may claim this record's NIDs. Only the peer itself may, so that nobody can
    /// draw another's traffic by naming them.
    fn yields_to(&self, sender: Nid) -> bool {
        !self.info.configured && self.info.nids.contains(&sender)
    }
}

impl Change<'_> {
    fn insert(&mut self, record: Record) {
        let record = Arc::new(record);
        self.touched.extend(record.ids());
        self.table.extend(record.ids().map(|id| (id, record.clone())));
    }

    fn forget(&mut self, peer: ProcessId) -> bool {
        let Some(record) = self.table.get(&peer).cloned() else { return false };
        for id in record.ids() {
            if self.table.get(&id).is_some_and(|other| Arc::ptr_eq(other, &record)) {
                self.table.remove(&id);
                self.touched.push(id);
            }
        }
        true
    }
}
