//! A completion queue with a channel of its own.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::{
    Domain, check_code, check_errno, check_pointer, may_block, note_destroyed, set_nonblocking,
};
use crate::sys;

pub(super) struct CompletionQueue {
    pub(super) raw: NonNull<sys::ibv_cq>,
    channel: NonNull<sys::ibv_comp_channel>,
    pub(super) entries: usize,
    pub(super) domain: Arc<Domain>,
}

// SAFETY: verbs on a completion queue and its channel are thread-safe.
unsafe impl Send for CompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for CompletionQueue {}

impl CompletionQueue {
    /// `vector` picks an interrupt, and wraps around those that the device has.
    pub(super) fn new(domain: &Arc<Domain>, entries: usize, vector: usize) -> io::Result<Self> {
        let (rdma, context) = (domain.rdma, domain.context());
        may_block("ibv_create_cq");
        #[cfg(test)]
        let entries = super::stand_in::NEXT_QUEUE_SIZE.lock().take().unwrap_or(entries);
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

    pub(super) fn poll(&self, batch: &mut [sys::ibv_wc]) -> io::Result<usize> {
        let poll = self.domain.ops().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live, and the provider writes at most `batch.len()` entries.
        let count = unsafe { poll(self.raw.as_ptr(), batch.len() as i32, batch.as_mut_ptr()) };
        usize::try_from(count).map_err(|_| io::Error::other("the completion queue failed"))
    }

    pub(super) fn arm(&self) -> io::Result<()> {
        let arm = self.domain.ops().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live.
        check_code(unsafe { arm(self.raw.as_ptr(), 0) })
    }

    /// Acknowledges at once: destroying the queue blocks until every event is acknowledged.
    pub(super) fn take_event(&self) -> io::Result<()> {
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
        may_block("ibv_destroy_cq");
        let rdma = self.domain.rdma;
        // SAFETY: the queue pairs are gone, and every event is acknowledged.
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
