//! A session's latest call in each slot, and the replies that are kept for copies of them.

use std::{
    collections::hash_map::Entry,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    Incoming,
    share::{Allowance, Usage},
};
use crate::{
    post::Origin,
    wire::{CallId, Kind},
};

pub(super) struct Slot {
    pub(super) sequence: u64,
    /// Of the latest copy, which came by a path that works.
    pub(super) origin: Origin,
    pub(super) deadline: Instant,
    /// Its handler, or its offer of a large reply.
    pub(super) running: Option<Arc<Incoming>>,
    pub(super) reply: Option<(Kind, Vec<u8>)>,
}

#[derive(Default)]
pub(super) struct Slots {
    pub(super) by_number: HashMap<u16, Slot>,
    /// The highest sequence among the slots that were dropped. A call up to it may have run.
    dropped: Option<u64>,
}

/// The two accounts that a session is charged to.
#[derive(Clone, Copy)]
pub(super) struct Accounts<'a> {
    pub(super) all: &'a Usage,
    pub(super) own: &'a Usage,
}

impl Slots {
    /// Whether nothing can tell any more if this call has run.
    pub(super) fn has_forgotten(&self, id: CallId) -> bool {
        Some(id.sequence) <= self.dropped && !self.by_number.contains_key(&id.slot)
    }

    /// The slot of a call that is newer than the slot's last, which it ends. `None` without room.
    pub(super) fn occupy(
        &mut self,
        accounts: Accounts<'_>,
        most: usize,
        id: CallId,
        origin: Origin,
        deadline: Instant,
    ) -> Option<&mut Slot> {
        let fresh = Slot { sequence: id.sequence, origin, deadline, running: None, reply: None };
        let Accounts { all, own } = accounts;
        match self.by_number.entry(id.slot) {
            Entry::Occupied(mut slot) => {
                accounts.release(&mut slot.insert(fresh));
                Some(slot.into_mut())
            }
            Entry::Vacant(_) if all.slots.load(Relaxed) >= most => None,
            Entry::Vacant(_) if own.slots.load(Relaxed) >= most.div_ceil(16) => None,
            Entry::Vacant(slot) => {
                accounts.each().for_each(|usage| _ = usage.slots.fetch_add(1, Relaxed));
                Some(slot.insert(fresh))
            }
        }
    }

    pub(super) fn drop_if(&mut self, accounts: Accounts<'_>, is_due: impl Fn(&Slot) -> bool) {
        for (_, mut slot) in self.by_number.extract_if(|_, slot| is_due(slot)) {
            accounts.release(&mut slot);
            accounts.each().for_each(|usage| _ = usage.slots.fetch_sub(1, Relaxed));
            self.dropped = self.dropped.max(Some(slot.sequence));
        }
        if self.by_number.len() < self.by_number.capacity() / 4 {
            self.by_number.shrink_to_fit();
        }
    }
}

impl<'a> Accounts<'a> {
    pub(super) fn each(self) -> impl Iterator<Item = &'a Usage> {
        [self.all, self.own].into_iter()
    }

    pub(super) fn release(self, slot: &mut Slot) {
        slot.running.iter().for_each(|call| call.cancel());
        if let Some((_, body)) = slot.reply.take() {
            self.each().for_each(|usage| _ = usage.reply_bytes.fetch_sub(body.capacity(), Relaxed));
        }
    }

    pub(super) fn keep(self, slot: &mut Slot, kind: Kind, body: Vec<u8>, budget: Allowance) {
        let add = |usage: &Usage| usage.reply_bytes.fetch_add(body.capacity(), Relaxed);
        let [all, own] = [self.all, self.own].map(|usage| add(usage) + body.capacity());
        if all <= budget.total && own <= budget.each {
            slot.reply = Some((kind, body));
        } else {
            self.each().for_each(|usage| _ = usage.reply_bytes.fetch_sub(body.capacity(), Relaxed));
        }
    }
}
