//! Shares the locked-memory limit between rings, sinks and sources.
//!
//! A sink stays registered until the peer has written it, and the peer needs a source for that.
//! If sinks could fill the budget on both sides, neither could ever write; if sources could,
//! they would starve sinks. So each role leaves the other room for its largest transfer, and
//! rings leave room for both.

mod waiter;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::Mutex;

pub(crate) use self::waiter::Waiter;

/// An account of registered bytes. A transfer from a buffer that is already registered takes no
/// lock here unless others are waiting.
pub(crate) struct Budget {
    /// What the largest transfer pins.
    largest: usize,
    /// The most that one role may keep busy.
    share: AtomicUsize,
    busy: [AtomicUsize; 2],
    queued: [AtomicBool; 2],
    changes: AtomicUsize,
    ledger: Mutex<Ledger>,
}

/// What a transfer does with its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Sink,
    Source,
}

/// A registration that can be given up while no transfer uses it.
pub(crate) trait Evict: Send + Sync {
    /// Drops the registration and its [`Charge`] if it is idle, and says whether it did.
    fn evict(&self) -> bool;
}

/// Registered bytes of one buffer, returned on drop.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    serial: u64,
}

/// The bytes of some queues and their buffers, returned on drop.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    granted: bool,
}

#[derive(Default)]
struct Ledger {
    limit: usize,
    rings: usize,
    /// Rings that wait for transfers to make room.
    wanted: usize,
    buffers: usize,
    /// Oldest first.
    registrations: BTreeMap<u64, Weak<dyn Evict>>,
    queues: [VecDeque<(u64, Waker)>; 2],
    serial: u64,
}

impl Budget {
    /// A `limit` of `usize::MAX` is none.
    pub(crate) fn new(limit: usize, largest: usize) -> Arc<Self> {
        let budget = Self {
            largest,
            share: AtomicUsize::new(0),
            busy: Default::default(),
            queued: Default::default(),
            changes: AtomicUsize::new(0),
            ledger: Mutex::default(),
        };
        budget.set_limit(limit);
        Arc::new(budget)
    }

    pub(crate) fn set_limit(&self, limit: usize) {
        self.update(|ledger| ledger.limit = limit);
    }

    pub(crate) fn raise_limit(&self, limit: usize) {
        self.update(|ledger| ledger.limit = ledger.limit.max(limit));
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.share.load(SeqCst) < usize::MAX / 2
    }

    /// Whether the limit is so low that speed must give way to thrift.
    pub(crate) fn is_tight(&self) -> bool {
        self.share.load(SeqCst) < 64 << 20
    }

    /// It changes whenever a waiter would be woken.
    pub(crate) fn changes(&self) -> usize {
        self.changes.load(SeqCst)
    }

    /// Whether rings have half of what they may have.
    pub(crate) fn is_crowded(&self) -> bool {
        let ledger = self.ledger.lock();
        ledger.rings + ledger.wanted >= ledger.limit.saturating_sub(2 * self.largest) / 2
    }

    /// Takes the kernel's word that no more fits: something else in the process pins memory too.
    /// Lowers the limit, or failing that evicts. False if trying again would be no different.
    pub(crate) fn back_off(&self) -> bool {
        let lowered = self.update(|ledger| {
            let fitting = ledger.rings + ledger.wanted + ledger.buffers.max(2 * self.largest);
            let lower = fitting < ledger.limit && ledger.limit != usize::MAX;
            if lower {
                ledger.limit = fitting;
            }
            lower
        });
        lowered || self.evict_one()
    }

    /// The bytes that buffers may keep registered beside today's rings, if there is a limit.
    pub(crate) fn capacity(&self) -> Option<usize> {
        let ledger = self.ledger.lock();
        (ledger.limit != usize::MAX)
            .then(|| ledger.limit.saturating_sub(ledger.rings + ledger.wanted))
    }

    /// Up to this size, a registration that waits is sure to get its turn.
    pub(crate) fn largest(&self) -> usize {
        self.largest
    }

    /// Whether rings would leave room for a sink and a source.
    pub(crate) fn has_room_for_rings(&self, bytes: usize) -> bool {
        self.ledger.lock().has_room(bytes + 2 * self.largest)
    }

    /// Sets rings aside, if there is room for them.
    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        self.update(|ledger| {
            ledger.has_room(bytes + 2 * self.largest).then(|| {
                ledger.wanted += bytes;
                Reservation { budget: self.clone(), bytes, granted: false }
            })
        })
    }

    /// Accounts for a new registration, if it fits without evicting anything.
    pub(crate) fn charge(
        self: &Arc<Self>,
        bytes: usize,
        role: Role,
        owner: Weak<dyn Evict>,
    ) -> Option<Charge> {
        let mut ledger = self.ledger.lock();
        // Waiting rings must not take a role's last transfer: they may be waiting for it.
        let wanted = if self.busy[role as usize].load(SeqCst) == 0 { 0 } else { ledger.wanted };
        if ledger.rings + wanted + ledger.buffers + bytes > ledger.limit {
            return None;
        }
        ledger.buffers += bytes;
        let serial = ledger.next_serial();
        ledger.registrations.insert(serial, owner);
        Some(Charge { budget: self.clone(), bytes, serial })
    }

    /// Evicts the oldest idle registration. False if there is none.
    pub(crate) fn evict_one(&self) -> bool {
        let mut from = 0;
        loop {
            // Eviction takes the lock again, so it is not held meanwhile.
            let next = self
                .ledger
                .lock()
                .registrations
                .range(from..)
                .next()
                .map(|(&serial, owner)| (serial, owner.clone()));
            let Some((serial, owner)) = next else { return false };
            if owner.upgrade().is_some_and(|owner| owner.evict()) {
                return true;
            }
            from = serial + 1;
        }
    }

    /// Whether [`occupy`](Self::occupy) would succeed now.
    pub(crate) fn has_share(&self, role: Role, bytes: usize) -> bool {
        self.busy[role as usize].load(SeqCst) + bytes <= self.share.load(SeqCst)
    }

    /// Counts registered bytes as busy, unless the role has had its share.
    pub(crate) fn occupy(&self, role: Role, bytes: usize) -> bool {
        let within_share =
            |busy: usize| Some(busy + bytes).filter(|&sum| sum <= self.share.load(SeqCst));
        self.busy[role as usize].fetch_update(SeqCst, SeqCst, within_share).is_ok()
    }

    /// Undoes [`occupy`](Self::occupy).
    pub(crate) fn vacate(&self, role: Role, bytes: usize) {
        self.busy[role as usize].fetch_sub(bytes, SeqCst);
        if self.queued.iter().any(|queued| queued.load(SeqCst)) {
            self.update(|_| ());
        }
    }

    /// Changes the ledger, and lets the head of each queue try again.
    fn update<R>(&self, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger);
        self.changes.fetch_add(1, SeqCst);
        self.share.store(
            ledger.limit.saturating_sub(ledger.rings + ledger.wanted + self.largest),
            SeqCst,
        );
        for (queue, queued) in ledger.queues.iter().zip(&self.queued) {
            queued.store(!queue.is_empty(), SeqCst);
            if let Some((_, waker)) = queue.front() {
                waker.wake_by_ref();
            }
        }
        result
    }
}

impl Ledger {
    fn has_room(&self, bytes: usize) -> bool {
        self.rings + self.wanted + bytes <= self.limit
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.update(|ledger| {
            ledger.buffers -= self.bytes;
            ledger.registrations.remove(&self.serial);
        });
    }
}

impl Reservation {
    /// Evicts what it can, and says whether the rings may be registered now. If not, transfers
    /// are held to a smaller share, so it becomes true as they finish.
    pub(crate) fn try_grant(&mut self) -> bool {
        let budget = &self.budget;
        while !self.granted {
            if !(budget.has_share(Role::Sink, 0) && budget.has_share(Role::Source, 0)) {
                return false;
            }
            let mut ledger = budget.ledger.lock();
            if ledger.rings + ledger.buffers + self.bytes <= ledger.limit {
                ledger.wanted -= self.bytes;
                ledger.rings += self.bytes;
                self.granted = true;
            } else {
                drop(ledger);
                if !budget.evict_one() {
                    return false;
                }
            }
        }
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.update(|ledger| match self.granted {
            true => ledger.rings -= self.bytes,
            false => ledger.wanted -= self.bytes,
        });
    }
}
