//! Entries in matching order, found by their bits and their sender in constant time.

use std::{collections::hash_map, hash::BuildHasher};

use foldhash::HashMap;
use slab::Slab;

use super::{
    entry::{Descriptor, Key, MatchEntry},
    posted::{Posted, Request},
};
use crate::{
    Nid,
    event::Listener,
    peers::Peers,
    sizing::{STRIPES, is_sparse},
};

/// Entries that ask the same of a message form a chain, linked through the slab so that attaching
/// allocates nothing. A message is looked up once for each shape of entry that the list holds.
#[derive(Default)]
pub(super) struct List {
    links: Slab<Element>,
    /// By a hash. Chains that collide are merged, which is harmless.
    chains: HashMap<u64, Ends>,
    /// With the number of entries of each.
    shapes: Vec<(Shape, usize)>,
    serial: u64,
}

/// Which parts of a message an entry looks at.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    ignore: u64,
    names_nid: bool,
}

struct Element {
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
    #[inline]
    pub(super) fn insert(
        &mut self,
        entry: MatchEntry,
        descriptor: Descriptor,
        listener: Listener,
    ) -> Key {
        self.serial += 1;
        let (serial, shape, at_head) = (self.serial, Shape::of(&entry), entry.at_head);
        let chain = self.chain(entry.bits, entry.ignore, entry.nid);
        match self.shapes.iter_mut().find(|(other, _)| *other == shape) {
            Some((_, count)) => *count += 1,
            None => self.shapes.push((shape, 1)),
        }
        let posted = Posted::new(entry, descriptor, listener);
        let index =
            self.links.insert(Element { posted, serial, chain, previous: None, next: None });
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
        Key { index: index as u32, serial }
    }

    /// The first entry that takes `request`.
    pub(super) fn find(&mut self, request: &Request, peers: &Peers) -> Option<(Key, &mut Posted)> {
        let order = |&index: &usize| self.links[index].order();
        let of_shape = |&(Shape { ignore, names_nid }, _): &(Shape, usize)| {
            let first = |nid| self.first_of(self.chain(request.bits, ignore, nid), request, peers);
            if !names_nid {
                return first(None);
            }
            first(Some(request.source.nid)).or_else(|| {
                let record = peers.find(request.source)?;
                record.ids().filter_map(|rail| first(Some(rail.nid))).min_by_key(order)
            })
        };
        let index = self.shapes.iter().filter_map(of_shape).min_by_key(order)?;
        let link = &mut self.links[index];
        Some((Key { index: index as u32, serial: link.serial }, &mut link.posted))
    }

    pub(super) fn get(&mut self, key: Key) -> Option<&mut Posted> {
        let link = self.links.get_mut(key.index as usize)?;
        (link.serial == key.serial).then_some(&mut link.posted)
    }

    /// Removes an entry that [`Self::get`] has just found.
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Posted {
        self.unchain(key.index as usize);
        self.links.remove(key.index as usize).posted
    }

    fn unchain(&mut self, index: usize) {
        let Element { ref posted, chain, previous, next, .. } = self.links[index];
        let shape = Shape::of(&posted.entry);
        self.shapes.retain_mut(|(other, count)| {
            *count -= usize::from(*other == shape);
            *count > 0
        });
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
    }

    pub(super) fn trim(&mut self) {
        // The other stripes of its portal are much the same.
        if is_sparse(STRIPES * self.links.len(), STRIPES * self.links.capacity()) {
            self.links.shrink_to_fit();
            self.chains.shrink_to_fit();
        }
    }

    /// How many operations are using its entries.
    pub(super) fn busy(&self) -> usize {
        self.links.iter().map(|(_, link)| link.posted.busy as usize).sum()
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.links
            .iter()
            .map(|(index, link)| Key { index: index as u32, serial: link.serial })
            .collect()
    }

    fn chain(&self, bits: u64, ignore: u64, nid: Option<Nid>) -> u64 {
        self.chains.hasher().hash_one((bits & !ignore, ignore, nid))
    }

    #[inline]
    fn first_of(&self, chain: u64, request: &Request, peers: &Peers) -> Option<usize> {
        let mut index = self.chains.get(&chain)?.first;
        while !self.links[index].posted.takes(request, peers) {
            index = self.links[index].next?;
        }
        Some(index)
    }
}

impl Shape {
    fn of(entry: &MatchEntry) -> Self {
        Self { ignore: entry.ignore, names_nid: entry.nid.is_some() }
    }
}

impl Element {
    /// Lower goes first.
    fn order(&self) -> i64 {
        if self.posted.entry.at_head { -(self.serial as i64) } else { self.serial as i64 }
    }
}
