//! Receive buffers: one queue pair's own, or those of a shared receive queue.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::memory::Ring;
use super::{Domain, check_code, check_pointer, may_block, note_destroyed};
use crate::sys;

/// Set in the id of a receive; the rest is its slot.
const RECEIVE: u64 = 1 << 63;

pub(super) struct Receives {
    shared: Option<NonNull<sys::ibv_srq>>,
    pub(super) ring: Ring,
    domain: Arc<Domain>,
}

// SAFETY: verbs on a shared receive queue are thread-safe.
unsafe impl Send for Receives {}
// SAFETY: as above.
unsafe impl Sync for Receives {}

/// Scratch space for one chain of requests.
#[derive(Default)]
pub(super) struct Chain(Vec<(sys::ibv_recv_wr, sys::ibv_sge)>);

// SAFETY: its pointers are followed only within the call that sets them.
unsafe impl Send for Chain {}

/// The slot that a completion gives back, if it is of a receive.
pub(super) fn slot_of(work: &sys::ibv_wc) -> Option<usize> {
    (work.wr_id & RECEIVE != 0).then_some((work.wr_id & !RECEIVE) as usize)
}

impl Receives {
    /// None of the slots is posted yet.
    pub(super) fn own(domain: &Arc<Domain>, slots: usize, size: usize) -> io::Result<Self> {
        Ok(Self { shared: None, ring: Ring::new(domain, slots, size)?, domain: domain.clone() })
    }

    /// All of the slots are posted.
    pub(super) fn shared(domain: &Arc<Domain>, slots: usize, size: usize) -> io::Result<Self> {
        let mut receives = Self::own(domain, slots, size)?;
        let attr = sys::ibv_srq_attr { max_wr: slots as u32, max_sge: 1, srq_limit: 0 };
        let mut attributes = sys::ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        may_block("ibv_create_srq");
        // SAFETY: the domain is live, and the structure is whole.
        let queue = unsafe { domain.rdma.ibv_create_srq(domain.raw.as_ptr(), &mut attributes) };
        receives.shared = Some(check_pointer(queue)?);
        // SAFETY: nothing has used the slots.
        unsafe { receives.post(0..slots, &mut Chain::default(), ptr::null_mut()) }?;
        Ok(receives)
    }

    /// Null if the buffers are one queue pair's own.
    pub(super) fn shared_queue(&self) -> *mut sys::ibv_srq {
        self.shared.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    /// Gives `slots` to the shared queue, or if there is none to `queue_pair`.
    ///
    /// # Safety
    ///
    /// The device must have handed the slots back, and nothing may borrow them. Without a shared
    /// queue, `queue_pair` must be live and be destroyed before this is.
    pub(super) unsafe fn post(
        &self,
        slots: impl Iterator<Item = usize>,
        chain: &mut Chain,
        queue_pair: *mut sys::ibv_qp,
    ) -> io::Result<()> {
        chain.0.clear();
        chain.0.extend(slots.map(|slot| {
            let request =
                sys::ibv_recv_wr { wr_id: RECEIVE | slot as u64, num_sge: 1, ..Default::default() };
            (request, self.ring.element(slot))
        }));
        let mut first = ptr::null_mut();
        for (request, element) in chain.0.iter_mut().rev() {
            (request.sg_list, request.next) = (element, first);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        let (ops, refused) = (self.domain.ops(), &mut ptr::null_mut());
        // SAFETY: the chain outlives the call, and the caller vouches for the rest.
        let code = unsafe {
            match self.shared {
                Some(queue) => ops.post_srq_recv.map(|post| post(queue.as_ptr(), first, refused)),
                None => ops.post_recv.map(|post| post(queue_pair, first, refused)),
            }
        };
        check_code(code.ok_or(io::ErrorKind::Unsupported)?)
    }

    /// Gives the slots of a queue pair that is going back to the others.
    ///
    /// # Safety
    ///
    /// The device must have handed the slots back, and nothing may borrow them.
    pub(super) unsafe fn pass_on(&self, slots: impl Iterator<Item = usize>) {
        if self.shared.is_some() {
            // SAFETY: the queue is shared. Posting fails only on a device that has failed.
            let _ = unsafe { self.post(slots, &mut Chain::default(), ptr::null_mut()) };
        }
    }
}

impl Drop for Receives {
    fn drop(&mut self) {
        if let Some(queue) = self.shared {
            // SAFETY: every queue pair on it held a reference, so none is left.
            let result = unsafe { self.domain.rdma.ibv_destroy_srq(queue.as_ptr()) };
            note_destroyed("shared receive queue", result);
        }
    }
}
