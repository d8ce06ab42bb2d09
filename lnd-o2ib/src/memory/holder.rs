//! What one connection holds of the budget, so that a peer that stalls holds up only itself.

use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use lnet_core::driver::Region;

use super::budget::{Role, Waiter};
use super::limit::{BUDGET, warn_of_shortage};
use super::registry::{Lease, Range, Registry};
use crate::background::{Blocking, Job};

pub(crate) struct Holder {
    waiter: Waiter,
    /// In each role.
    leases: [usize; 2],
    /// At most one in each role.
    registering: [Option<Job<Attempt>>; 2],
    /// Those that had ended when this round began. What the round does not claim is given up, since
    /// a transfer that holds memory while it waits for credits could deadlock.
    ended: [Option<Blocking<Attempt>>; 2],
    patience: Duration,
    /// In each role, so that traffic one way does not excuse a stall the other way.
    review_at: [Option<Instant>; 2],
    registry: Arc<Registry>,
    task: Waker,
}

/// The background's try at a lease.
struct Attempt {
    result: io::Result<Option<Lease>>,
    /// The budget's count of changes when it began.
    changes: usize,
    bytes: (usize, usize),
    /// Declared after the lease. It keeps the memory, even if the transfer ends meanwhile.
    _region: Arc<Region>,
}

impl Holder {
    /// `task` is woken when memory that the connection waits for may be ready. If it ends none
    /// of its transfers in one role for `patience`, it must give way to those that wait.
    pub(crate) fn new(registry: Arc<Registry>, task: Waker, patience: Duration) -> Self {
        let (leases, registering, ended, review_at) = Default::default();
        let waiter = Waiter::new(BUDGET.clone(), task.clone());
        Self { waiter, leases, registering, ended, patience, review_at, registry, task }
    }

    /// Begins a round of attempts.
    pub(crate) fn begin_round(&mut self) {
        for (job, ended) in self.registering.iter_mut().zip(&mut self.ended) {
            if let Some(Poll::Ready(attempt)) = job.as_mut().map(|job| job.poll_output(&self.task))
            {
                (*job, *ended) = (None, Some(Blocking::new(attempt)));
            }
        }
    }

    /// Pending while memory is short, or is being registered. [Release](Self::release) the result.
    pub(crate) fn lease(&mut self, range: Range<'_>) -> Poll<io::Result<Lease>> {
        let (role, index) = (range.role, range.role as usize);
        let is_for_it =
            |ended: &mut Blocking<Attempt>| ended.bytes == (range.address, range.length);
        let lease = match self.ended[index].take_if(is_for_it).map(Blocking::into_inner) {
            Some(Attempt { result: Ok(Some(lease)), .. }) => Some(lease),
            Some(Attempt { result: Err(error), .. }) => return Poll::Ready(Err(error)),
            Some(Attempt { changes, .. }) if changes == BUDGET.changes() => {
                self.waiter.handle_shortage(role);
                None
            }
            _ => self.attempt(range),
        };
        let Some(lease) = lease else { return Poll::Pending };
        self.waiter.handle_success(role);
        self.leases[index] += 1;
        Poll::Ready(Ok(lease))
    }

    pub(crate) fn is_registering(&self, role: Role) -> bool {
        self.registering[role as usize].is_some()
    }

    /// Notes that a lease is about to be dropped.
    pub(crate) fn release(&mut self, lease: &Lease) {
        self.leases[lease.role() as usize] -= 1;
        self.review_at[lease.role() as usize] = None;
    }

    /// Ends a round of attempts.
    pub(crate) fn end_round(&mut self, now: Instant) {
        for ended in &mut self.ended {
            ended.take();
        }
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

    fn attempt(&mut self, range: Range<'_>) -> Option<Lease> {
        let (role, index) = (range.role, range.role as usize);
        if self.registering[index].is_some() {
            self.waiter.keep_place(role);
            return None;
        }
        let is_rationed = self.leases[index] > 0 && BUDGET.is_limited();
        if is_rationed && !self.waiter.may_add(role, self.registry.cost(range)) {
            warn_of_shortage();
            return None;
        }
        if self.waiter.has_turn(role) {
            if let Some(lease) = self.registry.lease_if_registered(range) {
                return Some(lease);
            }
            if BUDGET.has_share(role, self.registry.cost(range)) {
                self.register(range);
                return None;
            }
            warn_of_shortage();
        }
        self.waiter.handle_shortage(role);
        None
    }

    fn register(&mut self, range: Range<'_>) {
        let Range { address, length, role, .. } = range;
        let (registry, region) = (self.registry.clone(), range.region.clone());
        self.registering[role as usize] = Some(Job::start(move || {
            let changes = BUDGET.changes();
            let result = registry.lease(Range { region: &region, address, length, role });
            Attempt { result, changes, bytes: (address, length), _region: region }
        }));
        self.waiter.keep_place(role);
        // The next round asks the job to wake the task.
        self.task.wake_by_ref();
    }
}
