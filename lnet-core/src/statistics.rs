use std::{
    ops::Add,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use crate::ErrorKind;
use crate::{Refusals, guard::RefusalCounters, sizing::STRIPES};

/// Counts of traffic since the node started. Bytes are payload only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// PUTs, GETs, ACKs and REPLYs that a driver sent.
    pub sent_messages: u64,
    /// Their bytes, and those served to direct GETs.
    pub sent_bytes: u64,
    /// Bytes that tcp lent to the kernel, and for which that reported no copy. They include headers.
    pub zero_copy_bytes: u64,
    /// Messages that arrived and were used.
    pub received_messages: u64,
    /// Their bytes.
    pub received_bytes: u64,
    /// Messages that arrived and matched nothing.
    pub dropped_messages: u64,
    /// Their bytes.
    pub dropped_bytes: u64,
    /// Messages that failed on their way out or in.
    pub errors: u64,
    /// Those that failed on their way out, by cause.
    pub failed_sends: FailedSends,
    /// Operations that got no response in time.
    pub timeouts: u64,
    /// Messages that were sent again on another path.
    pub resent_messages: u64,
    /// Messages that were passed on for other nodes. They count as received and as sent too.
    pub forwarded_messages: u64,
    /// Their bytes.
    pub forwarded_bytes: u64,
    /// Connections, messages and requests that were refused, by cause.
    pub refusals: Refusals,
}

/// Counts of the messages that could not be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FailedSends([u64; KINDS]);

const KINDS: usize = ErrorKind::Exhausted as usize + 1;

impl FailedSends {
    /// Those that failed with an error of this kind.
    pub fn get(&self, kind: ErrorKind) -> u64 {
        self.0[kind as usize]
    }
}

impl Add for Statistics {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            sent_messages: self.sent_messages + other.sent_messages,
            sent_bytes: self.sent_bytes + other.sent_bytes,
            zero_copy_bytes: self.zero_copy_bytes + other.zero_copy_bytes,
            received_messages: self.received_messages + other.received_messages,
            received_bytes: self.received_bytes + other.received_bytes,
            dropped_messages: self.dropped_messages + other.dropped_messages,
            dropped_bytes: self.dropped_bytes + other.dropped_bytes,
            errors: self.errors + other.errors,
            failed_sends: FailedSends(std::array::from_fn(|kind| {
                self.failed_sends.0[kind] + other.failed_sends.0[kind]
            })),
            timeouts: self.timeouts + other.timeouts,
            resent_messages: self.resent_messages + other.resent_messages,
            forwarded_messages: self.forwarded_messages + other.forwarded_messages,
            forwarded_bytes: self.forwarded_bytes + other.forwarded_bytes,
            refusals: self.refusals + other.refusals,
        }
    }
}

/// The stripe that this thread uses.
fn thread_stripe() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = NEXT.fetch_add(1, Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}

#[derive(Default)]
pub(crate) struct Counters {
    stripes: [Stripe; STRIPES],
    pub(crate) refusals: RefusalCounters,
    failed_sends: [AtomicU64; KINDS],
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Stripe {
    pub(crate) sent: Traffic,
    pub(crate) received: Traffic,
    pub(crate) dropped: Traffic,
    pub(crate) forwarded: Traffic,
    zero_copy_bytes: AtomicU64,
    resends: AtomicU64,
    errors: AtomicU64,
    timeouts: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Traffic {
    messages: AtomicU64,
    bytes: AtomicU64,
}

impl Counters {
    pub(crate) fn local(&self) -> &Stripe {
        &self.stripes[thread_stripe()]
    }

    pub(crate) fn count_failed_send(&self, kind: ErrorKind) {
        self.failed_sends[kind as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn read(&self) -> Statistics {
        let failed_sends =
            FailedSends(self.failed_sends.each_ref().map(|count| count.load(Relaxed)));
        let rare =
            Statistics { refusals: self.refusals.read(), failed_sends, ..Statistics::default() };
        self.stripes.iter().map(Stripe::read).fold(rare, Add::add)
    }
}

impl Stripe {
    pub(crate) fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_timeouts(&self, count: usize) {
        self.timeouts.fetch_add(count as u64, Relaxed);
    }

    pub(crate) fn count_zero_copy(&self, bytes: usize) {
        self.zero_copy_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn count_resend(&self) {
        self.resends.fetch_add(1, Relaxed);
    }

    fn read(&self) -> Statistics {
        Statistics {
            sent_messages: self.sent.messages.load(Relaxed),
            sent_bytes: self.sent.bytes.load(Relaxed),
            zero_copy_bytes: self.zero_copy_bytes.load(Relaxed),
            received_messages: self.received.messages.load(Relaxed),
            received_bytes: self.received.bytes.load(Relaxed),
            dropped_messages: self.dropped.messages.load(Relaxed),
            dropped_bytes: self.dropped.bytes.load(Relaxed),
            errors: self.errors.load(Relaxed),
            timeouts: self.timeouts.load(Relaxed),
            resent_messages: self.resends.load(Relaxed),
            forwarded_messages: self.forwarded.messages.load(Relaxed),
            forwarded_bytes: self.forwarded.bytes.load(Relaxed),
            ..Statistics::default()
        }
    }
}

impl Traffic {
    #[inline]
    pub(crate) fn count(&self, bytes: usize) {
        self.count_many(1, bytes);
    }

    #[inline]
    pub(crate) fn count_many(&self, messages: usize, bytes: usize) {
        self.messages.fetch_add(messages as u64, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}
