//! Send credits: a limit on messages in progress, and the queue of those that wait.

use std::collections::VecDeque;

pub(crate) struct Credits<T> {
    total: u32,
    available: u32,
    waiting: VecDeque<T>,
}

impl<T> Credits<T> {
    pub(crate) fn new(credits: u32) -> Self {
        Self { total: credits.max(1), available: credits.max(1), waiting: VecDeque::new() }
    }

    /// Returns `item` holding a credit, or keeps it until one is free.
    #[inline]
    pub(crate) fn acquire(&mut self, item: T) -> Option<T> {
        if self.available == 0 {
            self.waiting.push_back(item);
            return None;
        }
        self.available -= 1;
        Some(item)
    }

    /// Gives one credit back. Returns the item that now holds it, if any waited.
    #[inline]
    pub(crate) fn release(&mut self) -> Option<T> {
        let next = self.waiting.pop_front();
        self.available += u32::from(next.is_none());
        next
    }

    /// Adds one credit. Returns the item that now holds it, if any waited.
    pub(crate) fn add(&mut self) -> Option<T> {
        self.total += 1;
        self.release()
    }

    pub(crate) fn total(&self) -> u32 {
        self.total
    }

    pub(crate) fn held(&self) -> u32 {
        self.total - self.available
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Gives back the room that a burst took.
    pub(crate) fn trim(&mut self) {
        if self.waiting.is_empty() && self.waiting.capacity() > 1024 {
            self.waiting = VecDeque::new();
        }
    }

    /// Removes everything that waits. None of it holds a credit.
    pub(crate) fn take_waiting(&mut self) -> VecDeque<T> {
        std::mem::take(&mut self.waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credits_pass_on_in_order_and_are_conserved() {
        let mut credits = Credits::new(2);
        let granted: Vec<_> = (1..=4).map(|item| credits.acquire(item)).collect();
        assert_eq!(granted, [Some(1), Some(2), None, None]);
        let passed: Vec<_> = (0..4).map(|_| credits.release()).collect();
        assert_eq!(passed, [Some(3), Some(4), None, None]);
        assert_eq!(credits.available, 2);
    }
}
