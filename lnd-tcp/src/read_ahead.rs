//! How many small messages one read fetches.
//!
//! A node that reads all that is waiting answers it all at once, and then each end sleeps while the
//! other works. So a batch settles at about a quarter of what arrives together, and its answers
//! leave before the next read. Beside bulk traffic nobody sleeps, and each further batch would only
//! wait for a turn of that.

use crate::turn;

const FEWEST: f32 = 4.0;
const MOST: f32 = 96.0;
/// Four or five reads that fill their batch make up for one that does not.
const GROWTH: f32 = 17.0 / 16.0;
const DECLINE: f32 = 3.0 / 4.0;
/// About the length of a message's head.
const HEAD: usize = 96;

pub(crate) struct ReadAhead {
    messages: f32,
    /// The length of the last message. 0 after a large one.
    each: usize,
    is_full: bool,
}

impl ReadAhead {
    pub(crate) fn new() -> Self {
        Self { messages: FEWEST, each: 0, is_full: false }
    }

    /// How far the next read may look ahead.
    pub(crate) fn reach(&self) -> usize {
        self.messages as usize * self.each
    }

    /// Whether the last read probably left small messages in the socket.
    pub(crate) fn take_full(&mut self) -> bool {
        std::mem::take(&mut self.is_full)
    }

    /// A read has fetched `count` bytes ahead, into room for `most`.
    pub(crate) fn handle_read(&mut self, count: usize, most: usize) {
        if turn::is_beside_bulk() {
            self.messages = MOST;
        } else if self.each > 0 {
            self.is_full = count >= self.reach().min(most);
            let factor = if self.is_full { GROWTH } else { DECLINE };
            self.messages = (self.messages * factor).clamp(FEWEST, MOST);
        }
    }

    pub(crate) fn handle_small(&mut self, payload: usize) {
        self.each = (HEAD + payload).max(256);
    }

    pub(crate) fn handle_large(&mut self) {
        self.each = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reads that it takes for the last of many bursts of `messages`.
    fn reads(batch: &mut ReadAhead, messages: usize) -> usize {
        batch.handle_small(160);
        let burst = |_| {
            let (mut left, mut reads) = (256 * messages, 0);
            while left > 0 {
                let count = left.min(batch.reach());
                batch.handle_read(count, usize::MAX);
                (left, reads) = (left - count, reads + 1);
            }
            reads
        };
        (0..100).map(burst).fold(0, |_, last| last)
    }

    #[test]
    fn a_burst_is_read_in_a_few_parts_whatever_came_before() {
        let mut batch = ReadAhead::new();
        for messages in [16, 256, 50, 400, 20] {
            let reads = reads(&mut batch, messages);
            assert!((3..=8).contains(&reads), "{reads} reads for {messages}");
        }
        assert_eq!(reads(&mut batch, 1), 1);
        assert!((100..=102).contains(&reads(&mut batch, 9600)));
    }

    #[test]
    fn a_burst_is_read_whole_until_bulk_traffic_is_over() {
        let mut batch = ReadAhead::new();
        turn::count_large();
        assert_eq!(reads(&mut batch, 16), 1);
        (0..2000).for_each(|_| turn::count_small());
        assert!(reads(&mut batch, 16) > 1);
    }
}
