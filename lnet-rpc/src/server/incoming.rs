//! A request that is being served: whether it is still wanted, and what it waits for.

use std::sync::{
    Arc,
    atomic::{
        AtomicU8, AtomicU64, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
};

use lnet_core::{EmptyPool, ProcessId};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::Method;
use crate::{Error, ErrorKind, bulk::Destination, endpoint::Shared, post::Origin, wire::Header};

const TAKES_CHUNKS: u8 = 1;
const CANCELLED: u8 = 2;
const ENDED: u8 = 4;
/// It was cancelled before its handler had returned.
const ABANDONED: u8 = 8;
/// It no longer counts among the working requests of its quota.
const NOT_WORKING: u8 = 16;
const RELAYS: u8 = 32;

/// What a request waits for is cut to this many bytes.
const LONGEST_WAIT: usize = 900;

tokio::task_local! {
    /// The request whose handler this task runs.
    pub(super) static SERVING: Arc<Incoming>;
}

/// The state of a request that its session, its task and its transfers share.
pub(crate) struct Incoming {
    pub(super) peer: ProcessId,
    pub(super) origin: Origin,
    pub(super) method: Arc<Method>,
    pub(crate) deadline: Instant,
    pub(crate) depth: u8,
    /// The number of the outermost request that it is nested in, or its own.
    trace: AtomicU64,
    /// What it waits for itself, and what a nested call of its handler does.
    waits: Mutex<Option<Box<[Option<String>; 2]>>>,
    flags: AtomicU8,
    changed: Notify,
    /// Writers with data that the caller has not confirmed.
    pub(crate) unfinished_writers: AtomicUsize,
}

impl Incoming {
    pub(super) fn new(
        method: Arc<Method>,
        header: &Header,
        (peer, origin): (ProcessId, Origin),
        deadline: Instant,
    ) -> Self {
        let (waits, flags, changed, unfinished_writers) = Default::default();
        let (depth, trace) = (header.depth, AtomicU64::new(header.id.number()));
        Self {
            peer,
            origin,
            method,
            deadline,
            depth,
            trace,
            waits,
            flags,
            changed,
            unfinished_writers,
        }
    }

    /// The request that a new call is nested in: this task's, or else the one whose `handle` makes it.
    #[inline]
    pub(crate) fn around_call(handle: Option<Arc<Self>>) -> Option<Arc<Self>> {
        SERVING.try_with(Arc::clone).ok().or(handle).filter(|call| !call.has(ENDED))
    }

    pub(crate) fn trace(&self) -> u64 {
        self.trace.load(Relaxed)
    }

    pub(super) fn set_trace(&self, trace: u64) {
        self.trace.store(trace, Relaxed);
    }

    /// Its handler starts a nested call, for which another request may need its turn.
    pub(crate) fn note_nested_call(&self) {
        if self.take_working() {
            self.method.quota.stop_working();
        }
    }

    /// True for the first who asks, who then takes it off its quota's count.
    pub(super) fn take_working(&self) -> bool {
        self.flags.fetch_or(NOT_WORKING, SeqCst) & NOT_WORKING == 0
    }

    /// Its handler streams to another server.
    pub(crate) fn note_relay(&self) {
        self.flags.fetch_or(RELAYS, SeqCst);
    }

    pub(crate) fn is_relay(&self) -> bool {
        self.has(RELAYS)
    }

    pub(crate) fn note_wait(&self, wait: Option<String>) {
        self.waits.lock().get_or_insert_default()[0] = wait;
    }

    pub(super) fn note_pool(&self, pool: Option<EmptyPool>) {
        self.note_wait(pool.map(|pool| {
            format!("its handler {}", crate::bulk::describe_wait(pool.capacity, pool.buffer_size))
        }));
    }

    pub(crate) fn note_nested_wait(&self, wait: Option<String>) {
        self.waits.lock().get_or_insert_default()[1] = wait;
    }

    /// What it waits for, if that is known.
    pub(super) fn wait(&self) -> Option<String> {
        let waits = self.waits.lock();
        let wait = waits.as_deref()?.iter().flatten().next()?;
        Some(wait[..wait.floor_char_boundary(LONGEST_WAIT)].into())
    }

    pub(super) fn destination(self: &Arc<Self>, shared: &Arc<Shared>) -> Destination {
        Destination::new(shared.clone(), self.origin.peer, self.deadline, Some(self.clone()))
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
        self.raise(if self.has(ENDED) { CANCELLED } else { CANCELLED | ABANDONED });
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
            return Err(self.overdue());
        }
        if self.has(CANCELLED) { Err(Self::cancellation()) } else { Ok(()) }
    }

    pub(super) fn cancellation() -> Error {
        Error::of(ErrorKind::Cancelled, "the caller has dropped the call, or was found to be down")
    }

    /// Waits until [`Self::check`] fails.
    pub(crate) async fn interrupted(&self) -> Error {
        self.wait_for(CANCELLED | ENDED).await;
        self.check().err().unwrap_or_else(|| self.overdue())
    }

    /// Whether the caller has left while the handler ran.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.has(ABANDONED)
    }

    /// Waits until it has.
    pub(crate) async fn abandoned(&self) {
        self.raised(ABANDONED).await;
    }

    /// Waits until the caller needs nothing more.
    pub(super) async fn released(&self) {
        self.wait_for(CANCELLED).await;
    }

    fn overdue(&self) -> Error {
        let Some(wait) = self.wait() else { return Destination::overdue() };
        let message = format!("the deadline of `{}` has passed: {wait}", self.method.name);
        Error::of(ErrorKind::TimedOut, message)
    }

    async fn wait_for(&self, flags: u8) {
        let _ = tokio::time::timeout_at(self.deadline, self.raised(flags)).await;
    }

    async fn raised(&self, flags: u8) {
        loop {
            let changed = self.changed.notified();
            if self.has(flags) {
                return;
            }
            changed.await;
        }
    }

    fn has(&self, flags: u8) -> bool {
        self.flags.load(SeqCst) & flags != 0
    }

    fn raise(&self, flag: u8) {
        self.flags.fetch_or(flag, SeqCst);
        self.changed.notify_waiters();
    }
}
