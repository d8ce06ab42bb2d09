//! One queue pair's completions, and the messages that they announce.

use std::ffi::CStr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::events::{Alarm, Breakdown};
use super::poller::Inbox;
use super::receives::slot_of;
use super::shared::SharedQueues;
use crate::sys;

/// The receiving half of a queue pair.
pub(crate) struct Completions {
    /// That of its queue pair.
    number: u32,
    alarm: Alarm,
    batch: Vec<sys::ibv_wc>,
    /// Slots that the device has handed back, to be posted again.
    pub(super) spent: Vec<usize>,
    breakdown: Option<Breakdown>,
    pub(super) inbox: Arc<Inbox>,
    queues: Arc<SharedQueues>,
}

/// A place in the send queue, which completes in order. It is the id of the request there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueuePosition(pub(super) u64);

pub(crate) enum Completion<'a> {
    Received(&'a [u8]),
    /// The send queue is done with everything up to this mark.
    Sent(QueuePosition),
    /// The queue pair is now in the error state.
    Failed(WorkError),
}

/// Why a work request failed.
#[derive(Clone, Copy)]
pub(crate) struct WorkError {
    status: sys::ibv_wc_status,
    vendor_error: u32,
    of_receive: bool,
    text: &'static CStr,
}

impl Completions {
    /// `slots` of its own have yet to be posted.
    pub(super) fn new(
        queues: Arc<SharedQueues>,
        inbox: Arc<Inbox>,
        number: u32,
        alarm: Alarm,
        slots: usize,
    ) -> Self {
        Self {
            number,
            alarm,
            batch: Vec::new(),
            spent: (0..slots).collect(),
            breakdown: None,
            inbox,
            queues,
        }
    }

    /// Takes all that has completed, also if the polling task has not seen it. False if nothing has.
    pub(crate) fn try_fill(&mut self) -> bool {
        self.queues.with_poller(|poller| poller.drain());
        self.fill(None)
    }

    /// Takes at least one completion, or asks to be woken for one.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.fill(Some(cx.waker())) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Takes what the polling task has handed out. `task` is woken when there is more.
    pub(crate) fn fill(&mut self, task: Option<&Waker>) -> bool {
        self.batch.clear();
        let mut contents = self.inbox.contents.lock();
        std::mem::swap(&mut self.batch, &mut contents.completions);
        self.breakdown = contents.breakdown;
        if let Some(task) = task {
            contents.waker = Some(task.clone());
        }
        drop(contents);
        self.spent.extend(self.batch.iter().filter_map(slot_of));
        !self.batch.is_empty()
    }

    /// Whether the device has stopped the queue pair, or by the last fill a queue that it shares. If
    /// the device does so later, the task is woken.
    pub(crate) fn breakdown(&self, task: &Waker) -> Option<Breakdown> {
        self.alarm.check(task).or(self.breakdown)
    }

    /// What the last fill took, in order.
    pub(crate) fn batch(&self) -> impl Iterator<Item = Completion<'_>> {
        self.batch.iter().map(|work| {
            if work.status != sys::IBV_WC_SUCCESS {
                let rdma = self.queues.domain.rdma;
                // SAFETY: the library returns a static string for every value.
                let text = unsafe { CStr::from_ptr(rdma.ibv_wc_status_str(work.status)) };
                // Only these, the id and the queue pair's number are defined after a failure.
                let (status, vendor_error) = (work.status, work.vendor_err);
                let of_receive = slot_of(work).is_some();
                return Completion::Failed(WorkError { status, vendor_error, of_receive, text });
            }
            let Some(slot) = slot_of(work) else {
                return Completion::Sent(QueuePosition(work.wr_id));
            };
            // A WRITE with immediate data uses a slot up, and leaves an old message in it.
            if work.opcode != sys::IBV_WC_RECV {
                return Completion::Received(&[]);
            }
            // SAFETY: the device has finished with this slot, and posting it again takes
            // `&mut self` and forgets the batch.
            let slot = unsafe { &*self.inbox.receives.slot(slot) };
            Completion::Received(&slot[..slot.len().min(work.byte_len as usize)])
        })
    }

    /// Nothing more will be read. Call it before the queue pair is dropped.
    ///
    /// Shared buffers go back at once, now and when they complete later.
    pub(crate) fn close(&mut self) {
        self.queues.with_poller(|poller| poller.inboxes.remove(&self.number));
        self.fill(None);
        self.pass_on();
    }

    fn pass_on(&mut self) {
        // SAFETY: the device has handed them back, and a borrow of one is a borrow of `self`.
        unsafe { self.inbox.receives.pass_on(self.spent.iter().copied()) };
        self.forget_batch();
    }

    pub(super) fn forget_batch(&mut self) {
        self.batch.clear();
        self.spent.clear();
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        self.pass_on();
    }
}

impl WorkError {
    /// The peer's adapter acknowledged nothing, however often we resent.
    pub(crate) fn is_silence(self) -> bool {
        self.status == sys::IBV_WC_RETRY_EXC_ERR
    }

    /// The queue pair had already stopped, for a reason that this does not tell.
    pub(crate) fn is_flush(self) -> bool {
        self.status == sys::IBV_WC_WR_FLUSH_ERR
    }

    /// The peer's adapter had no receive buffer, however often we resent.
    pub(crate) fn is_unreceived(self) -> bool {
        self.status == sys::IBV_WC_RNR_RETRY_EXC_ERR
    }

    /// The peer offered memory that it does not have, or sent more than a buffer holds.
    pub(crate) fn is_violation(self) -> bool {
        match self.status {
            // Soft-RoCE has the second for a message that is too long.
            sys::IBV_WC_LOC_LEN_ERR | sys::IBV_WC_LOC_QP_OP_ERR => self.of_receive,
            status => status == sys::IBV_WC_REM_ACCESS_ERR,
        }
    }
}

impl std::fmt::Display for WorkError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text.to_string_lossy())?;
        match self.vendor_error {
            0 => Ok(()),
            code => write!(f, ", vendor error {code:#x}"),
        }
    }
}
