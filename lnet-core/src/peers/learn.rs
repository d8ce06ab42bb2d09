//! Taking in what peers say about themselves, checking it, and forgetting it again.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::{Acquaintance, PeerInfo, Record};
use crate::{
    Event, Node, ProcessId, Refusal,
    guard::is_sparse,
    ping::{Advert, read_advert},
};

/// How often the table is swept.
pub(crate) const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// The sweeps after which a peer that is neither connected nor in use is forgotten. One that
/// listens does not tell its NIDs again unless they change, and so is kept for longer.
const CLIENT_SWEEPS: u32 = 10;
const SERVER_SWEEPS: u32 = 60;

impl Node {
    /// Takes in what `sender` says about itself.
    pub(crate) fn learn(&self, sender: ProcessId, advert: &Advert, acquaintance: Acquaintance) {
        let multi_rail = advert.multi_rail && advert.discovery && advert.nids.contains(&sender.nid);
        let claimed = if multi_rail { &advert.nids[..] } else { &[sender.nid] };
        let (limits, admission) = (self.limits(), self.core().admission.load());
        // Another host's loopback address is not a way to it.
        let usable = claimed.iter().copied().filter(|&nid| {
            let local = nid.ip().is_loopback() && !sender.nid.ip().is_loopback();
            nid == sender.nid || (!local && admission.allows(nid))
        });
        let claimed: Vec<_> = usable.collect();
        let mut refusal = None;
        self.change_peers(|change| {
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
            // A process that listens nowhere cannot be asked.
            let others = info.nids.iter().copied().filter(|&nid| nid != sender.nid);
            let hearsay = others.filter(|_| !pid.is_user()).collect();
            let record = Record::new(info, acquaintance, hearsay);
            record.ids().for_each(|id| _ = change.forget(id));
            if change.table.len() + record.info.nids.len() <= limits.known_nids {
                change.insert(record);
            } else {
                let detail = format!("{} NIDs are known; raise `max_nids`", change.table.len());
                refusal = Some((Refusal::Nids, detail));
            }
        });
        refusal.into_iter().for_each(|(cause, detail)| self.refuse(cause, sender, detail));
    }

    /// The peer has acknowledged our NIDs.
    pub(crate) fn mark_acquainted(&self, peer: ProcessId) {
        self.change_peers(|change| {
            if let Some(known) = change.table.get(&peer).filter(|known| known.awaits_push()) {
                let (info, hearsay) = (known.info.clone(), known.hearsay.lock().clone());
                change.insert(Record::new(info, Acquaintance::Mutual, hearsay));
            }
        });
    }

    /// A peer can claim a NID before its owner is known. So when that NID is first addressed it is
    /// asked itself, and its answer outranks the claim.
    pub(crate) fn verify_claim(&self, record: &Arc<Record>, target: ProcessId) {
        let was_hearsay =
            record.hearsay.lock().extract_if(.., |nid| *nid == target.nid).count() > 0;
        if !was_hearsay || !self.nids().iter().any(|own| own.net() == target.nid.net()) {
            return;
        }
        let (claim, asker, node) = (record.clone(), self.downgrade(), self.downgrade());
        let judge = move |event: Event| {
            let Some(node) = node.upgrade().filter(|_| event.unlinked) else { return };
            let Ok(advert) = read_advert(event) else { return node.doubt_later(target, &claim) };
            let stands = node.core().peers.find(target).is_some_and(|now| now.info == claim.info);
            if stands && let Some(liar) = claim.ids().find(|id| !advert.nids.contains(&id.nid)) {
                let detail = format_args!("{} says that they are not one peer", target.nid);
                node.refuse(Refusal::BadPush, liar, detail);
                node.learn(target, &advert, Acquaintance::Pending);
            }
        };
        // The caller may hold the locks that an operation takes.
        self.core().defer(move || {
            if let Some(node) = asker.upgrade() {
                node.advert_request(target).submit(Arc::new(judge), 0);
            }
        });
    }

    /// A NID that did not answer may have an owner that is only down, and so is asked again.
    fn doubt_later(&self, target: ProcessId, claim: &Record) {
        let (node, claimed) = (self.downgrade(), claim.info.clone());
        self.core().spawn(async move {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let Some(node) = node.upgrade() else { return };
            let record = node.core().peers.find(target).filter(|now| now.info == claimed);
            if let Some(record) = record.filter(|record| !record.is_hearsay(target.nid)) {
                record.hearsay.lock().push(target.nid);
                node.way_table().forget(&[target]);
            }
        });
    }

    /// A process that listens nowhere has gone for good with the last of its connections.
    pub(crate) fn forget_if_gone(&self, peer: ProcessId) {
        let record = self.core().peers.find(peer).filter(|_| peer.pid.is_user());
        if record.is_some_and(|record| !self.is_connected_to(&record)) {
            self.remove_peer(peer);
        }
    }

    /// Forgets discovered peers that have long been out of use, and sooner if the table is filling.
    /// Nothing else tells of a host that has gone, or of a client behind a router.
    pub(crate) fn sweep_peers(&self) {
        let table = self.core().peers.0.read();
        let filling = table.len() > self.limits().known_nids / 4 * 3;
        let primaries = table.iter().filter(|(id, record)| id.nid == record.info.nids[0]);
        let records: Vec<_> = primaries.map(|(&id, record)| (id, record.clone())).collect();
        drop(table);
        let is_due = |(id, record): &(ProcessId, Arc<Record>)| {
            let used = record.ids().any(|id| self.way_table().contains(id));
            if record.info.configured || used || self.is_connected_to(record) {
                record.mark_used();
                return false;
            }
            let patience = if id.pid.is_user() { CLIENT_SWEEPS } else { SERVER_SWEEPS };
            record.idle.fetch_add(1, Relaxed) >= if filling { 1 } else { patience }
        };
        let due: Vec<_> = records.into_iter().filter(is_due).collect();
        self.change_peers(|change| {
            for (id, record) in due {
                if change.table.get(&id).is_some_and(|now| Arc::ptr_eq(now, &record)) {
                    change.forget(id);
                }
            }
            if is_sparse(change.table.len(), change.table.capacity()) {
                change.table.shrink_to_fit();
            }
        });
    }

    fn is_connected_to(&self, record: &Record) -> bool {
        let nis = self.nis();
        let mut paths =
            record.ids().flat_map(|id| nis.iter().filter_map(move |ni| ni.known_path(id)));
        paths.any(|path| path.vitals.is_connected())
    }
}
