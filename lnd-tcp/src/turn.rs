//! How much a connection moves before the others on its thread get their turn.
//!
//! Every transfer has a few small messages of its own. Long turns let those travel in batches,
//! which saves some percent of the bandwidth. But small messages wait out a whole turn, so turns
//! are short while there are more of them than the transfers account for.

use std::cell::Cell;

const LONG: usize = 4 << 20;
const SHORT: usize = 512 << 10;
/// The small messages that one end may receive for a transfer: a request, a GET and an ACK.
const SMALL_PER_LARGE: i32 = 3;
/// Bounds the surplus either way, and so how long a change of traffic takes to show.
const MEMORY: i32 = 96;
/// Small messages in a row after which bulk traffic counts as over.
const LULL: u32 = 1024;

thread_local! {
    static SINCE_LARGE: Cell<u32> = const { Cell::new(LULL) };
    static SURPLUS: Cell<i32> = const { Cell::new(-MEMORY) };
}

pub(crate) fn bytes() -> usize {
    if SURPLUS.get() > 0 { SHORT } else { LONG }
}

pub(crate) fn is_beside_bulk() -> bool {
    SINCE_LARGE.get() < LULL
}

/// A small message has arrived.
pub(crate) fn count_small() {
    SINCE_LARGE.set((SINCE_LARGE.get() + 1).min(LULL));
    SURPLUS.set((SURPLUS.get() + 1).min(MEMORY));
}

/// A large message has arrived or left.
pub(crate) fn count_large() {
    SINCE_LARGE.set(0);
    SURPLUS.set((SURPLUS.get() - SMALL_PER_LARGE).max(-MEMORY));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The turns during the later of many transfers that each come with `small` messages.
    fn turns(small: usize) -> Vec<usize> {
        let transfer = |_| {
            (0..small).for_each(|_| count_small());
            count_large();
            bytes()
        };
        let mut turns: Vec<_> = (0..400).map(transfer).collect::<Vec<_>>().split_off(200);
        turns.dedup();
        turns
    }

    #[test]
    fn turns_are_short_only_beside_other_traffic() {
        assert_eq!(turns(3), [LONG]);
        assert_eq!(turns(4), [SHORT]);
        assert_eq!(turns(2), [LONG]);
    }
}
