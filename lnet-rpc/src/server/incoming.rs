//! Whether a request that is being served is still wanted.

use std::sync::{
    Arc,
    atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst},
};

use lnet_core::ProcessId;
use tokio::{sync::Notify, time::Instant};

use crate::{Error, ErrorKind, bulk::Link, endpoint::Shared, post::Origin};

const TAKES_CHUNKS: u8 = 1;
const CANCELLED: u8 = 2;
const ENDED: u8 = 4;

/// The state of a request that its session, its task and its transfers share.
pub(crate) struct Incoming {
    pub(super) peer: ProcessId,
    pub(super) origin: Origin,
    pub(super) deadline: Instant,
    flags: AtomicU8,
    changed: Notify,
    /// Writers with data that the caller has not confirmed.
    pub(crate) unfinished_writers: AtomicUsize,
}

impl Incoming {
    pub(super) fn new(peer: ProcessId, origin: Origin, deadline: Instant) -> Self {
        let (flags, changed, unfinished_writers) = Default::default();
        Self { peer, origin, deadline, flags, changed, unfinished_writers }
    }

    pub(super) fn link(self: &Arc<Self>, shared: &Arc<Shared>) -> Link {
        Link::new(shared.clone(), self.origin.peer, self.deadline, Some(self.clone()))
    }

    pub(super) fn expect_chunks(&self) {
        self.raise(TAKES_CHUNKS);
    }

    pub(super) fn takes_chunks(&self) -> bool {
        self.has(TAKES_CHUNKS)
    }

    pub(super) fn has_unfinished_writer(&self) -> bool {
        self.unfinished_writers.load(SeqCst) > 0
    }

    pub(super) fn cancel(&self) {
        self.raise(CANCELLED);
    }

    pub(super) fn end(self: &Arc<Self>) {
        self.flags.fetch_or(ENDED, SeqCst);
        // Besides the slot and the task, only a context or a transfer refers to it, and can wait.
        if Arc::strong_count(self) > 2 || self.has(CANCELLED) {
            self.changed.notify_waiters();
        }
    }

    /// Whether the handler may start, or go on moving data.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.has(ENDED) {
            return Err(Error::of(ErrorKind::Cancelled, "the call's handler has returned"));
        }
        self.check_caller()
    }

    pub(super) fn check_caller(&self) -> Result<(), Error> {
        if self.deadline <= Instant::now() {
            return Err(Link::overdue());
        }
        if self.has(CANCELLED) { Err(Self::cancellation()) } else { Ok(()) }
    }

    pub(super) fn cancellation() -> Error {
        Error::of(ErrorKind::Cancelled, "the caller has dropped the call, or was found to be down")
    }

    /// Waits until [`Self::check`] fails.
    pub(crate) async fn interrupted(&self) -> Error {
        self.wait_for(CANCELLED | ENDED).await;
        self.check().err().unwrap_or_else(Link::overdue)
    }

    /// Waits until the caller needs nothing more.
    pub(super) async fn released(&self) {
        self.wait_for(CANCELLED).await;
    }

    async fn wait_for(&self, flags: u8) {
        let raised = async {
            loop {
                let changed = self.changed.notified();
                if self.has(flags) {
                    return;
                }
                changed.await;
            }
        };
        let _ = tokio::time::timeout_at(self.deadline, raised).await;
    }

    fn has(&self, flags: u8) -> bool {
        self.flags.load(SeqCst) & flags != 0
    }

    fn raise(&self, flag: u8) {
        self.flags.fetch_or(flag, SeqCst);
        self.changed.notify_waiters();
    }
}
