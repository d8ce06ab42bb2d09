//! How large an NI's queues are. There is no I/O here.

use crate::proto::credits::receive_buffers;
use crate::proto::wire::MESSAGE_SIZE;
use crate::verbs::{Shape, SharedShape};

/// The connections in the first, the second and each further set of shared queues, and the most
/// receive buffers there. The first is small for the sake of clients. Each of the others just fills
/// a completion queue of a power of two.
const SETS: [(usize, usize); 3] = [(2, 132), (111, 1024), (223, 2048)];
/// Where locked memory is tight, receive queues do not grow.
const TIGHT_SETS: [(usize, usize); 2] = [(2, 0), (61, 0)];
/// Send buffers that a set's connections can borrow.
const LENDABLE_SLOTS: usize = 48;
const SHORTEST_SEND_QUEUE: usize = 64;

/// What a device allows.
#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) queue_length: usize,
    pub(crate) completions: usize,
    /// 0 if connections cannot share a receive queue.
    pub(crate) shared_receives: usize,
}

impl Sizing {
    /// `wanted`, or as much of it as the device's queues hold.
    pub(crate) fn depth(self, wanted: u8) -> u8 {
        (1..=wanted).rev().find(|&depth| receive_buffers(depth) <= self.queue_length).unwrap_or(1)
    }

    /// Work waits for room in the send queue, so its size affects only speed: it holds a write and
    /// its message for every credit.
    pub(crate) fn shape(self, depth: u8) -> Shape {
        Shape {
            message_size: MESSAGE_SIZE,
            receive_slots: if self.shared_receives > 0 { 0 } else { receive_buffers(depth) },
            send_queue: (2 * usize::from(depth)).max(SHORTEST_SEND_QUEUE).min(self.queue_length),
        }
    }

    /// The set of shared queues that follows `earlier` others. It is smaller where locked memory
    /// `is_tight`.
    ///
    /// Receive buffers are posted again at once, so one peer's full credits are enough for many that are
    /// quiet. A peer that finds none sends again a millisecond later.
    pub(crate) fn shared_shape(self, depth: u8, earlier: usize, is_tight: bool) -> SharedShape {
        let (each, is_lean) = (self.shape(depth), is_tight && earlier == 0);
        let sets = if is_tight { &TIGHT_SETS[..] } else { &SETS };
        let (wanted, most_receives) = sets[earlier.min(sets.len() - 1)];
        let allowed = self.shared_receives.min(self.completions / 2);
        let for_one_peer = receive_buffers(if is_lean { depth.div_ceil(2) } else { depth });
        let receive_slots = for_one_peer.max(wanted).min(allowed);
        let growth = (most_receives.min(allowed) / receive_slots.max(1)).max(1);
        let for_queue_pairs = self.completions - receive_slots * growth;
        SharedShape {
            queue_pairs: (for_queue_pairs / each.requests()).clamp(1, wanted),
            each,
            receive_slots,
            growth,
            lendable_slots: if is_lean { LENDABLE_SLOTS / 3 } else { LENDABLE_SLOTS },
        }
    }

    /// The locked memory of a connection that needs a new set of shared queues.
    pub(crate) fn first_connection_bytes(self, depth: u8) -> usize {
        self.shared_shape(depth, 0, true).locked_bytes() + self.shape(depth).locked_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADAPTER: Sizing =
        Sizing { queue_length: 1 << 15, completions: (1 << 22) - 1, shared_receives: 1 << 15 };

    #[test]
    fn a_further_quiet_peer_locks_at_most_48_kib() {
        for (earlier, is_tight) in [(1, true), (9, true), (1, false), (9, false)] {
            let shape = ADAPTER.shared_shape(32, earlier, is_tight);
            let to_come = (shape.growth - 1) * shape.receive_slots * MESSAGE_SIZE;
            let bytes =
                (shape.locked_bytes() - to_come) / shape.queue_pairs + shape.each.locked_bytes();
            assert!(bytes <= 48 << 10 || crate::verbs::page_size() > 4096, "{bytes}: {shape:?}");
        }
    }

    #[test]
    fn no_queue_is_larger_than_its_device_allows() {
        for (completions, shared_receives) in [(256, 0), (256, 16), (256, 4096), (32_767, 1024)] {
            let device = Sizing { queue_length: completions / 2, completions, shared_receives };
            for (wanted, earlier) in [(8, 0), (32, 1), (255, 0), (255, 2)] {
                let shape = device.shared_shape(device.depth(wanted), earlier, false);
                assert!(shape.completions() <= completions, "{shape:?}");
                assert!(shape.receive_slots * shape.growth <= shared_receives, "{shape:?}");
            }
        }
    }
}
