//! The sizes that queue pairs ask of their device, and the locked memory that those take.
//!
//! Adapters pin their queues, at sizes that they do not tell. The estimates here are for mlx5.

use super::page_size;

/// A send entry holds a window's binding and the inline data.
const SEND_ENTRY: usize = 512;
const RECEIVE_ENTRY: usize = 32;
const COMPLETION_ENTRY: usize = 64;

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) message_size: usize,
    /// Its own receive buffers. It has none where it shares a receive queue.
    pub(crate) receive_slots: usize,
    /// More work than this waits in the backlog.
    pub(crate) send_queue: usize,
}

/// The sizes of what several queue pairs share.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SharedShape {
    pub(crate) queue_pairs: usize,
    /// The largest of them.
    pub(crate) each: Shape,
    /// With 0 there is no shared receive queue.
    pub(crate) receive_slots: usize,
    /// Under load the receive queue grows to this many times that size.
    pub(crate) growth: usize,
    /// Send buffers, beyond one for each queue pair.
    pub(crate) lendable_slots: usize,
}

impl Shape {
    pub(crate) fn locked_bytes(self) -> usize {
        buffers(self.receive_slots, self.message_size) + queue(self.send_queue, SEND_ENTRY)
    }

    /// How many requests it can hold.
    pub(crate) fn requests(self) -> usize {
        self.send_queue + self.receive_slots
    }
}

impl SharedShape {
    /// For a queue pair that shares nothing, and can have `sends` messages in flight.
    pub(crate) fn alone(each: Shape, sends: usize) -> Self {
        Self { queue_pairs: 1, each, receive_slots: 0, growth: 1, lendable_slots: 2 * (sends - 1) }
    }

    /// At its largest, and without that of the queue pairs themselves.
    pub(crate) fn locked_bytes(self) -> usize {
        let send_bytes = (self.queue_pairs + self.lendable_slots) * self.each.message_size;
        buffers(self.receive_slots * self.growth, self.each.message_size)
            + send_bytes.next_multiple_of(page_size())
            + queue(self.completions() + 1, COMPLETION_ENTRY)
    }

    /// Room for every request: in the error state, unsignalled ones complete too.
    pub(crate) fn completions(self) -> usize {
        self.queue_pairs * self.each.requests() + self.receive_slots * self.growth
    }
}

fn buffers(slots: usize, size: usize) -> usize {
    (slots * size).next_multiple_of(page_size()) + queue(slots, RECEIVE_ENTRY)
}

fn queue(entries: usize, size: usize) -> usize {
    if entries == 0 {
        return 0;
    }
    (entries.next_power_of_two() * size).next_multiple_of(page_size())
}
