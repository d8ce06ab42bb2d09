//! The table of peers. Each change returns the names that it has touched.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashMap;
use parking_lot::RwLock;

use super::{Advert, PeerInfo, PeerRecord, PushState};
use crate::{Admission, Error, ErrorKind, Limits, Nid, ProcessId, Refusal, sizing::is_sparse};

/// How often the table is swept.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The sweeps after which a peer that is neither connected nor in use is forgotten. One that
/// listens does not tell its NIDs again unless they change, and so is kept for longer.
const CLIENT_SWEEPS: u32 = 10;
const SERVER_SWEEPS: u32 = 60;

/// Only a message from an unexpected NID, or the first to a peer, looks here. One lock will do.
#[derive(Default)]
pub(crate) struct Peers(RwLock<Table>);

type Table = HashMap<ProcessId, Arc<PeerRecord>>;

type Touched = Vec<ProcessId>;

impl Peers {
    /// Whether the peer known as `nid` also has `source`'s NID.
    pub(crate) fn is_rail_of(&self, nid: Nid, source: ProcessId) -> bool {
        let table = self.0.read();
        let record = table.get(&ProcessId::new(nid, source.pid));
        record
            .is_some_and(|record| record.info.multi_rail && record.info.nids.contains(&source.nid))
    }

    pub(crate) fn find(&self, peer: ProcessId) -> Option<Arc<PeerRecord>> {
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

    /// In the order of their primary NIDs.
    pub(crate) fn list(&self) -> Vec<PeerInfo> {
        let table = self.0.read();
        let mut records: Vec<_> = table.values().collect();
        records.sort_unstable_by_key(|record| {
            (record.info.nids[0], record.info.pid, Arc::as_ptr(record))
        });
        records.dedup_by_key(|record| Arc::as_ptr(record));
        records.into_iter().map(|record| record.info.clone()).collect()
    }

    pub(crate) fn add(
        &self,
        primary: ProcessId,
        others: impl IntoIterator<Item = Nid>,
        multi_rail: bool,
    ) -> Result<Touched, Error> {
        let mut nids = vec![primary.nid];
        let mut seen: foldhash::HashSet<_> = nids.iter().copied().collect();
        nids.extend(others.into_iter().filter(|&nid| seen.insert(nid)));
        let info = PeerInfo { pid: primary.pid, nids, multi_rail, configured: true, kernel: false };
        let record = PeerRecord::new(info, PushState::Mutual, Vec::new());
        let (result, touched) = self.change(|change| {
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
            record.ids().for_each(|id| change.forget(id));
            change.insert(record);
            Ok(())
        });
        result.map(|()| touched)
    }

    pub(crate) fn remove(&self, peer: ProcessId) -> Touched {
        self.change(|change| change.forget(peer)).1
    }

    /// Takes in what `sender` says about itself. Also returns what it was refused.
    pub(crate) fn learn(
        &self,
        sender: ProcessId,
        advert: &Advert,
        acquaintance: PushState,
        limits: &Limits,
        admission: &Admission,
    ) -> (Option<(Refusal, String)>, Touched) {
        let multi_rail = advert.multi_rail && advert.discovery && advert.nids.contains(&sender.nid);
        let claimed = if multi_rail { &advert.nids[..] } else { &[sender.nid] };
        // Another host's loopback address is not a way to it.
        let usable = claimed.iter().copied().filter(|&nid| {
            let local = nid.ip().is_loopback() && !sender.nid.ip().is_loopback();
            nid == sender.nid || (!local && admission.allows(nid))
        });
        let claimed: Vec<_> = usable.collect();
        let mut refusal = None;
        let ((), touched) = self.change(|change| {
            let known = change.table.get(&sender).cloned();
            if known.as_ref().is_some_and(|known| known.info.configured) {
                return;
            }
            let mut nids = Vec::new();
            for nid in claimed {
                let owner = change.table.get(&ProcessId::new(nid, sender.pid));
                let taken = nids.len() + usize::from(!nids.contains(&sender.nid));
                if let Some(owner) = owner.filter(|owner| !owner.yields_to(sender.nid)) {
                    let detail = format!("it claims {nid}, which is {}'s", owner.info.nids[0]);
                    refusal = Some((Refusal::BadPush, detail));
                } else if nid != sender.nid && taken >= limits.nids_per_peer {
                    let detail =
                        format!("it has more than {taken} NIDs; raise `max_nids_per_peer`");
                    refusal = Some((Refusal::Nids, detail));
                } else if !nids.contains(&nid) {
                    nids.push(nid);
                }
            }
            let (pid, kernel) = (sender.pid, advert.kernel);
            let info = PeerInfo { pid, nids, multi_rail, configured: false, kernel };
            let same = known.as_ref().filter(|known| known.info == info);
            if same.is_some_and(|known| known.acquaintance >= acquaintance) {
                return;
            }
            // A process that does not listen cannot be asked.
            let others = info.nids.iter().copied().filter(|&nid| nid != sender.nid);
            let unverified = others.filter(|_| !pid.is_user()).collect();
            let record = PeerRecord::new(info, acquaintance, unverified);
            record.ids().for_each(|id| change.forget(id));
            if change.table.len() + record.info.nids.len() <= limits.known_nids {
                change.insert(record);
            } else {
                let detail = format!("{} NIDs are known; raise `max_nids`", change.table.len());
                refusal = Some((Refusal::Nids, detail));
            }
        });
        (refusal, touched)
    }

    /// The peer has acknowledged our NIDs.
    pub(crate) fn mark_acquainted(&self, peer: ProcessId) -> Touched {
        let ((), touched) = self.change(|change| {
            if let Some(known) = change.table.get(&peer).filter(|known| known.awaits_push()) {
                let (info, unverified) = (known.info.clone(), known.unverified.lock().clone());
                change.insert(PeerRecord::new(info, PushState::Mutual, unverified));
            }
        });
        touched
    }

    /// Forgets discovered peers that have long been out of use, and sooner if the table is filling.
    /// Nothing else tells of a host that has gone, or of a client behind a router.
    pub(crate) fn sweep(
        &self,
        limits: &Limits,
        is_in_use: impl Fn(&PeerRecord) -> bool,
    ) -> Touched {
        let table = self.0.read();
        let filling = table.len() > limits.known_nids / 4 * 3;
        let primaries = table.iter().filter(|(id, record)| id.nid == record.info.nids[0]);
        let records: Vec<_> = primaries.map(|(&id, record)| (id, record.clone())).collect();
        drop(table);
        let is_due = |(id, record): &(ProcessId, Arc<PeerRecord>)| {
            if record.info.configured || is_in_use(record) {
                record.mark_used();
                return false;
            }
            let patience = if id.pid.is_user() { CLIENT_SWEEPS } else { SERVER_SWEEPS };
            record.idle.fetch_add(1, Relaxed) >= if filling { 1 } else { patience }
        };
        let due: Vec<_> = records.into_iter().filter(is_due).collect();
        let ((), touched) = self.change(|change| {
            for (id, record) in due {
                if change.table.get(&id).is_some_and(|now| Arc::ptr_eq(now, &record)) {
                    change.forget(id);
                }
            }
            if is_sparse(change.table.len(), change.table.capacity()) {
                change.table.shrink_to_fit();
            }
        });
        touched
    }

    fn change<T>(&self, work: impl FnOnce(&mut Change<'_>) -> T) -> (T, Touched) {
        let mut change = Change { table: &mut self.0.write(), touched: Vec::new() };
        (work(&mut change), change.touched)
    }
}

struct Change<'a> {
    table: &'a mut Table,
    touched: Vec<ProcessId>,
}

impl Change<'_> {
    fn insert(&mut self, record: PeerRecord) {
        let record = Arc::new(record);
        self.touched.extend(record.ids());
        self.table.extend(record.ids().map(|id| (id, record.clone())));
    }

    fn forget(&mut self, peer: ProcessId) {
        let Some(record) = self.table.get(&peer).cloned() else { return };
        for id in record.ids() {
            if self.table.get(&id).is_some_and(|other| Arc::ptr_eq(other, &record)) {
                self.table.remove(&id);
                self.touched.push(id);
            }
        }
    }
}
