//! Completion queues, and waiting on them under tokio.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::events::Alarm;
use super::memory::Ring;
use super::{
    Breakdown, Domain, check_code, check_errno, check_pointer, note_destroyed, set_nonblocking,
};
use crate::sys;

/// The most completions taken in one call.
const BATCH: usize = 32;

/// Set in the id of a receive; the rest is its slot. The id of a send is its [`Mark`].
pub(super) const RECEIVE: u64 = 1 << 63;

#[cfg(test)]
thread_local! {
    /// Makes the thread's next completion queue too small, since no peer can fill a real one.
    pub(crate) static NEXT_QUEUE_SIZE: std::cell::Cell<Option<usize>> = Default::default();
}

/// The receiving half of a queue pair: its completions, and the messages that they announce.
pub(crate) struct Completions {
    // Declared first, since it goes by the queue's address.
    alarm: Alarm,
    queue: AsyncFd<Arc<CompletionQueue>>,
    pub(super) ring: Arc<Ring>,
    batch: Box<[sys::ibv_wc; BATCH]>,
    polled: usize,
    /// Slots that the device has handed back, to be posted again.
    pub(super) spent: Vec<usize>,
    armed: bool,
}

/// A place in the send queue, which completes in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mark(pub(super) u64);

pub(crate) enum Completion<'a> {
    Received(&'a [u8]),
    /// The send queue is done with everything up to this mark.
    Sent(Mark),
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
    pub(super) fn new(
        queue: Arc<CompletionQueue>,
        ring: Arc<Ring>,
        slots: usize,
    ) -> io::Result<Self> {
        // SAFETY: the queue keeps its channel's descriptor open for as long as it lives.
        let queue = unsafe { AsyncFd::register_with_interest(queue, Interest::READABLE) }?;
        Ok(Self {
            alarm: Alarm::new(&queue.get_ref().domain, queue.get_ref().raw.as_ptr()),
            queue,
            ring,
            batch: Box::new([sys::ibv_wc::default(); BATCH]),
            polled: 0,
            spent: (0..slots).collect(),
            armed: false,
        })
    }

    /// Takes the completions that are there now, without a system call. False if there are none.
    pub(crate) fn try_fill(&mut self) -> io::Result<bool> {
        self.polled = 0;
        self.polled = self.queue.get_ref().poll(&mut self.batch[..])?;
        let received = self.batch[..self.polled].iter().filter(|work| work.wr_id & RECEIVE != 0);
        self.spent.extend(received.map(|work| (work.wr_id & !RECEIVE) as usize));
        Ok(self.polled > 0)
    }

    /// Takes at least one completion, sleeping on the completion channel until there is one.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Arming reports only what completes afterwards, so the queue is polled again after it.
        while !self.try_fill()? {
            if !self.armed {
                self.queue.get_ref().arm()?;
                self.armed = true;
                continue;
            }
            let mut readable = ready!(self.queue.poll_read_ready(cx))?;
            // One arming raises one event, so a single read empties the channel.
            readable.clear_ready();
            match self.queue.get_ref().take_event() {
                Ok(()) => self.armed = false,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Whether the device has stopped the queue. If it does so later, the task is woken.
    pub(crate) fn breakdown(&self, task: &Waker) -> Option<Breakdown> {
        self.alarm.check(task)
    }

    /// What the last fill took, in order.
    pub(crate) fn batch(&self) -> impl Iterator<Item = Completion<'_>> {
        self.batch[..self.polled].iter().map(|work| {
            if work.status != sys::IBV_WC_SUCCESS {
                let rdma = self.queue.get_ref().domain.rdma;
                // SAFETY: the library returns a static string for every value.
                let text = unsafe { CStr::from_ptr(rdma.ibv_wc_status_str(work.status)) };
                // Only these, the id and the queue pair's number are defined after a failure.
                let (status, vendor_error) = (work.status, work.vendor_err);
                let of_receive = work.wr_id & RECEIVE != 0;
                return Completion::Failed(WorkError { status, vendor_error, of_receive, text });
            }
            if work.wr_id & RECEIVE == 0 {
                return Completion::Sent(Mark(work.wr_id));
            }
            // A WRITE with immediate data uses a slot up, and leaves an old message in it.
            if work.opcode != sys::IBV_WC_RECV {
                return Completion::Received(&[]);
            }
            // SAFETY: the device has finished with this slot, and posting it again takes
            // `&mut self` and forgets the batch.
            let slot = unsafe { &*self.ring.slot((work.wr_id & !RECEIVE) as usize) };
            Completion::Received(&slot[..slot.len().min(work.byte_len as usize)])
        })
    }

    /// How many fills take everything that can be in the queue at one time.
    pub(crate) fn capacity_in_batches(&self) -> usize {
        self.queue.get_ref().entries.div_ceil(BATCH)
    }

    pub(super) fn forget_batch(&mut self) {
        self.polled = 0;
        self.spent.clear();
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

/// A completion queue with a channel of its own.
pub(super) struct CompletionQueue {
    pub(super) raw: NonNull<sys::ibv_cq>,
    channel: NonNull<sys::ibv_comp_channel>,
    entries: usize,
    domain: Arc<Domain>,
}

// SAFETY: verbs on a completion queue and its channel are thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// `vector` picks an interrupt, and wraps around those that the device has.
    pub(super) fn new(domain: &Arc<Domain>, entries: usize, vector: usize) -> io::Result<Self> {
        let (rdma, context) = (domain.rdma, domain.context());
        #[cfg(test)]
        let entries = NEXT_QUEUE_SIZE.take().unwrap_or(entries);
        // SAFETY: the context is live, and the channel is destroyed here only if nothing uses it.
        let (raw, channel) = unsafe {
            let vector = vector % (*context).num_comp_vectors.max(1) as usize;
            let channel = check_pointer(rdma.ibv_create_comp_channel(context))?;
            let raw = rdma.ibv_create_cq(
                context,
                entries as i32,
                ptr::null_mut(),
                channel.as_ptr(),
                vector as i32,
            );
            let raw = check_pointer(raw).inspect_err(|_| {
                rdma.ibv_destroy_comp_channel(channel.as_ptr());
            })?;
            (raw, channel)
        };
        let queue = Self { raw, channel, entries, domain: domain.clone() };
        set_nonblocking(queue.as_raw_fd())?;
        Ok(queue)
    }

    fn poll(&self, batch: &mut [sys::ibv_wc]) -> io::Result<usize> {
        let poll = self.domain.ops().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live, and the provider writes at most `batch.len()` entries.
        let count = unsafe { poll(self.raw.as_ptr(), batch.len() as i32, batch.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| io::Error::other("the completion queue failed"))
    }

    fn arm(&self) -> io::Result<()> {
        let arm = self.domain.ops().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live.
        check_code(unsafe { arm(self.raw.as_ptr(), 0) })
    }

    /// Acknowledges at once: destroying the queue blocks until every event is acknowledged.
    fn take_event(&self) -> io::Result<()> {
        let (rdma, mut queue, mut context) = (self.domain.rdma, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and this queue is the only one that reports to it.
        unsafe {
            check_errno(rdma.ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context))?;
            rdma.ibv_ack_cq_events(queue, 1);
        }
        Ok(())
    }
}

impl AsRawFd for CompletionQueue {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.channel.as_ptr()).fd }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        let rdma = self.domain.rdma;
        // SAFETY: the queue pair held a reference and so is gone, and every event is acknowledged.
        // A channel that the library refuses to destroy is never used or closed again.
        unsafe {
            note_destroyed("completion queue", rdma.ibv_destroy_cq(self.raw.as_ptr()));
            // After an adapter is unplugged, the library keeps the queue and so its channel.
            if rdma.ibv_destroy_comp_channel(self.channel.as_ptr()) != 0 {
                libc::close(self.as_raw_fd());
            }
        }
    }
}
