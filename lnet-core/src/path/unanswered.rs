//! The limit on operations that wait for one process's answer.

use std::sync::Arc;

use dashmap::DashMap;

use crate::{Error, ErrorKind, ProcessId};

type Counts = DashMap<ProcessId, usize, foldhash::fast::RandomState>;

pub(crate) struct Unanswered {
    counts: Arc<Counts>,
    limit: usize,
}

/// One operation's place in its target's count, until it is dropped.
pub(crate) struct Counted {
    counts: Arc<Counts>,
    target: ProcessId,
}

impl Unanswered {
    pub(crate) fn new(limit: usize) -> Self {
        Self { counts: Arc::default(), limit: limit.max(1) }
    }

    /// Counts an operation whose path already has `in_flight` others.
    ///
    /// Each path's first few are not counted, so that an ordinary load takes no shared lock.
    #[inline]
    pub(crate) fn count(
        &self,
        target: ProcessId,
        in_flight: usize,
    ) -> Result<Option<Counted>, Error> {
        if in_flight < self.limit / 256 { Ok(None) } else { self.add(target).map(Some) }
    }

    fn add(&self, target: ProcessId) -> Result<Counted, Error> {
        let mut count = self.counts.entry(target).or_default();
        if *count >= self.limit {
            let cause = format!("{target} has yet to answer {} operations", *count);
            return Err(Error::new(ErrorKind::Exhausted, cause).with_fix(
                "check that the peer serves that portal, keep fewer operations in flight, or raise \
                 `max_unanswered`",
            ));
        }
        *count += 1;
        Ok(Counted { counts: self.counts.clone(), target })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counts.remove_if_mut(&self.target, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}
