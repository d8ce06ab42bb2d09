//! Receive buffers: one queue pair's own, or those of a shared receive queue.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};

use super::memory::Ring;
use super::{Domain, check_code, check_pointer, may_block, note_destroyed};
use crate::sys;
use crate::threads::DEVICE_THREADS;

/// Set in the id of a receive; the rest is its slot.
const RECEIVE: u64 = 1 << 63;
/// The low bits of a slot are its place in a ring, and the high ones say which ring.
const RING_SHIFT: u32 = 16;

pub(super) struct Receives {
    shared: Option<NonNull<sys::ibv_srq>>,
    /// The first `ring_count` are there.
    rings: Box<[OnceLock<Ring>]>,
    ring_count: AtomicUsize,
    /// Stays set once there can be no further ring.
    is_growing: AtomicBool,
    slots_per_ring: usize,
    slot_size: usize,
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
        let receives = Self::new(domain, slots, 1, size);
        receives.add_ring().map(|_| receives)
    }

    /// All of the slots are posted. There can come to be `growth` times as many.
    pub(super) fn shared(
        domain: &Arc<Domain>,
        slots: usize,
        growth: usize,
        size: usize,
    ) -> io::Result<Self> {
        let mut receives = Self::new(domain, slots, growth, size);
        let attr = sys::ibv_srq_attr { max_wr: (slots * growth) as u32, max_sge: 1, srq_limit: 0 };
        let mut attributes = sys::ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        may_block("ibv_create_srq");
        // SAFETY: the domain is live, and the structure is whole.
        let queue = unsafe { domain.rdma.ibv_create_srq(domain.raw.as_ptr(), &mut attributes) };
        receives.shared = Some(check_pointer(queue)?);
        receives.grow().map(|()| receives)
    }

    /// `count` slots of a shared queue have just come back together. If that is most of them, the next
    /// burst might find none, so the queue grows in the background.
    pub(super) fn handle_burst(self: &Arc<Self>, count: usize) {
        let is_close = 2 * count > self.ring_count.load(Acquire) * self.slots_per_ring;
        if is_close && !self.is_growing.swap(true, Acquire) {
            let receives = self.clone();
            DEVICE_THREADS
                .run(move || receives.is_growing.store(receives.grow().is_err(), Release));
        }
    }

    /// Whoever reads through this must know that the device does not own the slot.
    pub(super) fn slot(&self, slot: usize) -> *mut [u8] {
        let (ring, index) = self.locate(slot);
        ring.slot(index)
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
            let (ring, index) = self.locate(slot);
            (request, ring.element(index))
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

    fn new(domain: &Arc<Domain>, slots_per_ring: usize, rings: usize, slot_size: usize) -> Self {
        assert!(slots_per_ring <= 1 << RING_SHIFT);
        let (rings, domain) = ((0..rings).map(|_| OnceLock::new()).collect(), domain.clone());
        let (shared, ring_count, is_growing) = Default::default();
        Self { shared, rings, ring_count, is_growing, slots_per_ring, slot_size, domain }
    }

    fn grow(&self) -> io::Result<()> {
        let first = self.add_ring()? << RING_SHIFT;
        // SAFETY: the queue is shared, and nothing has used the slots.
        unsafe {
            self.post(first..first + self.slots_per_ring, &mut Chain::default(), ptr::null_mut())
        }
    }

    /// Returns its number. Only one thread at a time calls it.
    fn add_ring(&self) -> io::Result<usize> {
        let number = self.ring_count.load(Acquire);
        let place = self.rings.get(number).ok_or(io::ErrorKind::StorageFull)?;
        let ring = Ring::new(&self.domain, self.slots_per_ring, self.slot_size)?;
        place.get_or_init(|| ring);
        self.ring_count.store(number + 1, Release);
        Ok(number)
    }

    fn locate(&self, slot: usize) -> (&Ring, usize) {
        let ring = self.rings[slot >> RING_SHIFT].get().expect("only a ring's slots are posted");
        (ring, slot & ((1 << RING_SHIFT) - 1))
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
