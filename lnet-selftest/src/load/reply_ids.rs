//! The ids under which a load's replies come back. One receiver takes them all, so a request
//! attaches nothing for its reply.

use lnet_core::{MatchBits, MatchEntry};

use crate::{call::fresh_id, wire::DATA_PORTAL};

/// The bits of an id that name a unit and its attempt. The rest name the load.
const OWN_BITS: u32 = 44;
const OWN: u64 = (1 << OWN_BITS) - 1;

pub(super) struct ReplyIds {
    load: u64,
    unit_bits: u32,
}

impl ReplyIds {
    pub(super) fn new(units: usize) -> Self {
        // No id of an entry has the top bit.
        let load = 1 << 63 | fresh_id() << OWN_BITS;
        Self { load, unit_bits: units.next_power_of_two().ilog2() }
    }

    pub(super) fn entry(&self) -> MatchEntry {
        MatchEntry::new(DATA_PORTAL, MatchBits(self.load)).ignore(MatchBits(OWN)).at_head()
    }

    #[inline]
    pub(super) fn of(&self, unit: usize, sequence: u32) -> u64 {
        self.load | (u64::from(sequence) << self.unit_bits | unit as u64) & OWN
    }

    /// A peer chooses `id`, so the unit may not exist.
    #[inline]
    pub(super) fn unit(&self, id: u64) -> usize {
        (id & ((1 << self.unit_bits) - 1)) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_names_its_unit_and_tells_attempts_and_loads_apart() {
        for units in [1, 2, 256, 341 * 1024] {
            let (ids, other) = (ReplyIds::new(units), ReplyIds::new(units));
            let (last, id) = (units - 1, ids.of(units - 1, u32::MAX));
            assert_eq!((ids.unit(id), id & !OWN), (last, ids.load));
            assert_ne!(id, ids.of(last, 0));
            assert_ne!(id, other.of(last, u32::MAX));
        }
    }
}
