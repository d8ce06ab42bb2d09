//! What one calling process holds of a server, so that it cannot take everything from the others.

use std::sync::{Arc, Weak, atomic::AtomicUsize};

use foldhash::HashMap;
use lnet_core::ProcessId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::quota::Quota;
use crate::{endpoint::Shared, table::Table};

/// A limit, and the part of it that one caller may have.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) total: usize,
    pub(crate) each: usize,
}

impl Allowance {
    /// More than any host could run or queue.
    pub(crate) const UNLIMITED: usize = 1 << 20;

    /// As a program has set it: a lone caller may count on all of it.
    pub(crate) fn whole(total: usize) -> Self {
        Self { total, each: total }
    }

    /// With an eighth more, for the others while one caller has its part.
    pub(crate) fn with_reserve(each: usize) -> Self {
        Self { total: each + each / 8, each }
    }

    /// With an eighth kept back for them.
    pub(crate) fn shared(self) -> Self {
        Self { each: self.each.min(self.total - self.total / 8), ..self }
    }
}

/// What sessions hold: a caller's, or all of them.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) sessions: AtomicUsize,
    pub(super) slots: AtomicUsize,
    pub(super) reply_bytes: AtomicUsize,
}

pub(super) struct Share {
    pub(super) usage: Usage,
    /// For each type and depth that it has called.
    pub(super) quotas: Table<Quota, 4>,
    /// The bytes of its large requests that may be on their way.
    pub(super) spill: Semaphore,
}

/// A share lasts as long as the sessions and requests that refer to it.
#[derive(Default)]
pub(super) struct Shares(Mutex<HashMap<ProcessId, Weak<Share>>>);

impl Shares {
    pub(super) fn of(&self, caller: ProcessId, shared: &Shared) -> Arc<Share> {
        let mut shares = self.0.lock();
        let known = shares.entry(caller).or_default();
        known.upgrade().unwrap_or_else(|| {
            let quotas = Table::new();
            let spill = (shared.options.spill_memory / 4).max(shared.options.max_message);
            let spill = Semaphore::new(spill);
            let share = Arc::new(Share { usage: Usage::default(), quotas, spill });
            *known = Arc::downgrade(&share);
            share
        })
    }

    pub(super) fn tidy(&self) {
        self.0.lock().retain(|_, share| share.strong_count() > 0);
    }
}
