//! One type of request that an endpoint serves.

use std::pin::Pin;

use super::{Allowance, Context, quota::Quota, share::Share};
use crate::{Error, metadata::Interceptors, metrics::Counters, wire};

/// Decodes a request, and gives the future of its encoded reply.
pub(crate) type Run = Box<dyn Fn(&[u8], Context) -> Result<Running, Error> + Send + Sync>;
type Running = Pin<Box<dyn Future<Output = Result<Vec<u8>, Error>> + Send>>;

pub(crate) struct Method {
    pub(crate) name: &'static str,
    pub(crate) is_built_in: bool,
    pub(crate) counters: Counters,
    key: u64,
    pub(super) run: Run,
    pub(super) interceptors: Interceptors,
    pub(super) quota: Quota,
    /// How many of one caller's requests may run, and wait.
    each: (usize, usize),
}

impl Method {
    pub(crate) fn new(
        name: &'static str,
        run: Run,
        interceptors: Interceptors,
        [running, queue]: [Allowance; 2],
    ) -> Self {
        let key = wire::method(name);
        let is_built_in = wire::is_built_in(key);
        Self {
            name,
            is_built_in,
            counters: Counters::new(name),
            key,
            run,
            interceptors: if is_built_in { Interceptors::default() } else { interceptors },
            quota: Quota::new(running.total, queue.total),
            each: (running.each, queue.each),
        }
    }

    /// A caller has a quota for each depth, since a request keeps that while it waits for the other.
    pub(super) fn quota_of<'a>(&self, caller: &'a Share, depth: usize) -> &'a Quota {
        caller
            .quotas
            .get_or_insert_with(self.key ^ depth as u64, || Quota::new(self.each.0, self.each.1))
    }
}
