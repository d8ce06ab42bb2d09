//! Taking turns for memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use super::{Budget, Role};

/// A connection's place in the queues for memory. Each queue is served in order, so the
/// connection that frees memory cannot keep it all to itself.
pub(crate) struct Waiter {
    budget: Arc<Budget>,
    waker: Waker,
    /// Its ticket in each role's queue.
    tickets: [Option<u64>; 2],
    /// Whether it was turned away since the last [`settle`](Self::settle).
    blocked: [bool; 2],
}

impl Waiter {
    /// `waker` is woken when it is worth trying again.
    pub(crate) fn new(budget: Arc<Budget>, waker: Waker) -> Self {
        Self { budget, waker, tickets: [None; 2], blocked: [false; 2] }
    }

    /// Whether it may try for memory. Follow with [`handle_success`](Self::handle_success),
    /// [`handle_shortage`](Self::handle_shortage) or [`keep_place`](Self::keep_place).
    pub(crate) fn has_turn(&self, role: Role) -> bool {
        let index = role as usize;
        let is_head = || {
            let ledger = self.budget.ledger.lock();
            ledger.queues[index].front().is_none_or(|&(head, _)| Some(head) == self.tickets[index])
        };
        // A later, smaller success would give up the place that the earlier attempt needs.
        !self.blocked[index] && (!self.budget.queued[index].load(SeqCst) || is_head())
    }

    pub(crate) fn handle_success(&mut self, role: Role) {
        self.leave(role as usize);
    }

    /// Queues, unless the role was closed to it already, and closes it for the rest of the round.
    pub(crate) fn handle_shortage(&mut self, role: Role) {
        let index = role as usize;
        if !std::mem::replace(&mut self.blocked[index], true) && self.tickets[index].is_none() {
            // Joining wakes the head, which covers memory freed since the attempt.
            self.tickets[index] = Some(self.budget.update(|ledger| {
                let ticket = ledger.next_serial();
                ledger.queues[index].push_back((ticket, self.waker.clone()));
                ticket
            }));
        }
    }

    /// The attempt goes on in the background. The role is closed for the rest of the round.
    pub(crate) fn keep_place(&mut self, role: Role) {
        self.blocked[role as usize] = true;
    }

    /// Whether a connection that already holds memory in this role may take `bytes` more. It must
    /// leave room for another's largest transfer, or its peer could stall them all. If not, it
    /// waits outside the queue, for a transfer of its own to end.
    pub(crate) fn may_add(&mut self, role: Role, bytes: usize) -> bool {
        let index = role as usize;
        if !self.blocked[index] && !self.budget.has_share(role, bytes + self.budget.largest) {
            self.blocked[index] = true;
            self.leave(index);
        }
        !self.blocked[index]
    }

    /// Whether another connection waits for memory.
    pub(crate) fn is_envied(&self) -> bool {
        let ledger = self.budget.ledger.lock();
        let mut queued = ledger.queues.iter().flatten();
        ledger.wanted > 0 || queued.any(|&(ticket, _)| !self.tickets.contains(&Some(ticket)))
    }

    /// Ends a round of attempts, and leaves each queue that the round had no use for.
    pub(crate) fn settle(&mut self) {
        for index in 0..2 {
            if !std::mem::take(&mut self.blocked[index]) {
                self.leave(index);
            }
        }
    }

    fn leave(&mut self, index: usize) {
        if let Some(ticket) = self.tickets[index].take() {
            self.budget.update(|ledger| ledger.queues[index].retain(|&(other, _)| other != ticket));
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        (0..2).for_each(|index| self.leave(index));
    }
}
