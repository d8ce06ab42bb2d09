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

    /// Runs `attempt` if it is this waiter's turn. If it is not, or `attempt` fails, the waiter
    /// queues and the role is closed to it for the rest of the round.
    pub(crate) fn in_turn<R>(
        &mut self,
        role: Role,
        attempt: impl FnOnce() -> Option<R>,
    ) -> Option<R> {
        let index = role as usize;
        // A later, smaller success would give up the place that the earlier attempt needs.
        if self.blocked[index] {
            return None;
        }
        let my_turn = !self.budget.queued[index].load(SeqCst)
            || self.budget.ledger.lock().queues[index]
                .front()
                .is_none_or(|&(head, _)| Some(head) == self.tickets[index]);
        let result = my_turn.then(attempt).flatten();
        self.blocked[index] = result.is_none();
        if result.is_some() {
            self.leave(index);
        } else if self.tickets[index].is_none() {
            // Joining wakes the head, which covers memory freed since the attempt.
            self.tickets[index] = Some(self.budget.update(|ledger| {
                let ticket = ledger.next_serial();
                ledger.queues[index].push_back((ticket, self.waker.clone()));
                ticket
            }));
        }
        result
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
