//! Entries in matching order, found by their bits in constant time.

use std::collections::hash_map;

use foldhash::HashMap;
use slab::Slab;

use super::{
    entry::Key,
    posted::{Posted, Request},
};
use crate::peers::Peers;

/// Entries with the same bits form a chain, linked through the slab so that attaching allocates
/// nothing. Entries that ignore bits all share one chain, in a list of their own.
#[derive(Default)]
pub(super) struct List {
    links: Slab<Link>,
    chains: HashMap<u64, Ends>,
    serial: u64,
}

struct Link {
    posted: Posted,
    serial: u64,
    chain: u64,
    previous: Option<usize>,
    next: Option<usize>,
}

struct Ends {
    first: usize,
    last: usize,
}

impl List {
    pub(super) fn insert(&mut self, chain: u64, posted: Posted) -> Key {
        self.serial += 1;
        let (serial, at_head) = (self.serial, posted.entry.at_head);
        let index = self.links.insert(Link { posted, serial, chain, previous: None, next: None });
        match self.chains.entry(chain) {
            hash_map::Entry::Vacant(vacant) => {
                vacant.insert(Ends { first: index, last: index });
            }
            hash_map::Entry::Occupied(mut ends) => {
                let ends = ends.get_mut();
                let (before, after) = if at_head {
                    (index, std::mem::replace(&mut ends.first, index))
                } else {
                    (std::mem::replace(&mut ends.last, index), index)
                };
                self.links[before].next = Some(after);
                self.links[after].previous = Some(before);
            }
        }
        Key { index, serial }
    }

    /// The first entry of `chain` that takes `request`.
    pub(super) fn find(
        &mut self,
        chain: u64,
        request: &Request,
        peers: &Peers,
    ) -> Option<(Key, &mut Posted)> {
        let mut index = self.chains.get(&chain)?.first;
        while !self.links[index].posted.takes(request, peers) {
            index = self.links[index].next?;
        }
        let link = &mut self.links[index];
        Some((Key { index, serial: link.serial }, &mut link.posted))
    }

    pub(super) fn get(&mut self, key: Key) -> Option<&mut Posted> {
        let link = self.links.get_mut(key.index)?;
        (link.serial == key.serial).then_some(&mut link.posted)
    }

    /// Removes an entry that [`Self::get`] has just found.
    pub(super) fn remove(&mut self, key: Key) -> Posted {
        let Link { posted, chain, previous, next, .. } = self.links.remove(key.index);
        if let Some(previous) = previous {
            self.links[previous].next = next;
        }
        if let Some(next) = next {
            self.links[next].previous = previous;
        }
        if let hash_map::Entry::Occupied(mut ends) = self.chains.entry(chain) {
            match (previous, next) {
                (None, None) => drop(ends.remove()),
                (None, Some(next)) => ends.get_mut().first = next,
                (Some(previous), None) => ends.get_mut().last = previous,
                (Some(_), Some(_)) => {}
            }
        }
        posted
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.links.iter().map(|(index, link)| Key { index, serial: link.serial }).collect()
    }
}
