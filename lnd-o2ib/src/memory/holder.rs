//! What one connection holds of the budget, so that a peer that stalls holds up only itself.

use std::io;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::budget::Waiter;
use super::{BUDGET, Lease, Role, warn_of_shortage};

pub(crate) struct Holder {
    waiter: Waiter,
    /// In each role.
    leases: [usize; 2],
    patience: Duration,
    /// In each role, so that traffic one way does not excuse a stall the other way.
    review_at: [Option<Instant>; 2],
}

impl Holder {
    /// `waker` is woken when memory that the connection waits for may be free. If it ends none
    /// of its transfers in one role for `patience`, it must give way to those that wait.
    pub(crate) fn new(waker: Waker, patience: Duration) -> Self {
        let waiter = Waiter::new(BUDGET.clone(), waker);
        Self { waiter, leases: [0; 2], patience, review_at: [None; 2] }
    }

    /// Runs `attempt` if the connection may have what that costs. [Release](Self::release) the result.
    pub(crate) fn lease(
        &mut self,
        role: Role,
        cost: impl FnOnce() -> usize,
        attempt: impl FnOnce() -> io::Result<Option<Lease>>,
    ) -> Poll<io::Result<Lease>> {
        let is_rationed = self.leases[role as usize] > 0 && BUDGET.is_limited();
        if is_rationed && !self.waiter.may_add(role, cost()) {
            warn_of_shortage();
            return Poll::Pending;
        }
        let Some(lease) = self.waiter.in_turn(role, || attempt().transpose()) else {
            return Poll::Pending;
        };
        Poll::Ready(lease.inspect(|_| self.leases[role as usize] += 1))
    }

    /// Notes that a lease is about to be dropped.
    pub(crate) fn release(&mut self, lease: &Lease) {
        self.leases[lease.role() as usize] -= 1;
        self.review_at[lease.role() as usize] = None;
    }

    /// Ends a round of attempts.
    pub(crate) fn settle(&mut self, now: Instant) {
        self.waiter.settle();
        for (review_at, leases) in self.review_at.iter_mut().zip(self.leases) {
            if review_at.is_none() && leases > 0 && BUDGET.is_limited() {
                *review_at = Some(now + self.patience);
            }
        }
    }

    /// When to call [`must_give_way`](Self::must_give_way).
    pub(crate) fn alarm(&self) -> Option<Instant> {
        self.review_at.into_iter().flatten().min()
    }

    /// Whether the connection sits on memory that another waits for. Only closing it takes an
    /// exposed sink back.
    pub(crate) fn must_give_way(&mut self, now: Instant) -> bool {
        let due = self.review_at.iter_mut().flatten().filter(|due| **due <= now);
        let reviews = due.map(|due| *due = now + self.patience / 10).count();
        reviews > 0 && self.waiter.is_envied()
    }
}
