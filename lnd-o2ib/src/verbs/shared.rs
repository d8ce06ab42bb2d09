//! What a fixed number of queue pairs share: a completion queue, send buffers, and where the device
//! allows it a receive queue.

use std::any::Any;
use std::future::poll_fn;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use parking_lot::Mutex;

use super::Domain;
use super::completion_queue::CompletionQueue;
use super::memory::Ring;
use super::poller::Poller;
use super::receives::Receives;
use super::send_slots::{FreeSlots, SendSlots};
use super::shape::SharedShape;
use crate::sys;

pub(crate) struct SharedQueues {
    /// Emptied on drop, so that the polling task never has to destroy anything.
    poller: Arc<Mutex<Option<Poller>>>,
    pub(super) completion_queue: NonNull<sys::ibv_cq>,
    pub(super) receives: Option<Arc<Receives>>,
    pub(super) send_ring: Ring,
    free_slots: Arc<FreeSlots>,
    /// Held while a queue pair comes or goes. A new one may get the number of the last, and must not
    /// get its completions.
    pub(super) membership: Mutex<()>,
    is_retired: AtomicBool,
    pub(super) shape: SharedShape,
    pub(super) domain: Arc<Domain>,
    _dropped_last: Box<dyn Any + Send + Sync>,
}

// SAFETY: verbs on a completion queue are thread-safe.
unsafe impl Send for SharedQueues {}
// SAFETY: as above.
unsafe impl Sync for SharedQueues {}

/// Room for one queue pair.
pub(crate) struct Place {
    pub(super) slots: SendSlots,
    pub(super) queues: Arc<SharedQueues>,
}

impl SharedQueues {
    /// `vector` picks an interrupt, and wraps around those that the device has.
    pub(crate) fn new(domain: &Arc<Domain>, shape: SharedShape, vector: usize) -> io::Result<Self> {
        let SharedShape { queue_pairs, receive_slots, growth, lendable_slots, each } = shape;
        let queue = CompletionQueue::new(domain, shape.completions(), vector)?;
        let receives = (receive_slots > 0)
            .then(|| {
                Receives::shared(domain, receive_slots, growth, each.message_size).map(Arc::new)
            })
            .transpose()?;
        Ok(Self {
            send_ring: Ring::new(domain, queue_pairs + lendable_slots, each.message_size)?,
            completion_queue: queue.raw,
            poller: Arc::new(Mutex::new(Some(Poller::new(queue, receives.clone())))),
            receives,
            free_slots: FreeSlots::new(queue_pairs, lendable_slots),
            membership: Mutex::new(()),
            is_retired: AtomicBool::new(false),
            shape,
            domain: domain.clone(),
            _dropped_last: Box::new(()),
        })
    }

    /// Keeps `value` until the queues have been destroyed.
    pub(crate) fn keep(&mut self, value: impl Any + Send + Sync) {
        self._dropped_last = Box::new(value);
    }

    /// The task that hands out completions. It ends when the queues are dropped or fail.
    pub(crate) fn task(&self, busy_poll: bool) -> impl Future<Output = ()> + Send + use<> {
        let poller = self.poller.clone();
        poll_fn(move |cx| match &mut *poller.lock() {
            Some(poller) => poller.poll(cx, busy_poll),
            None => Poll::Ready(()),
        })
    }

    /// `None` if the queues are full, retired or broken, or are another device's.
    pub(crate) fn take_place(self: &Arc<Self>, domain: &Arc<Domain>) -> Option<Place> {
        let slots = SendSlots::join(&self.free_slots)?;
        let is_usable = Arc::ptr_eq(domain, &self.domain)
            && !self.is_retired()
            && self.with_poller(|poller| poller.breakdown.is_none());
        is_usable.then(|| Place { slots, queues: self.clone() })
    }

    /// All of the queue pairs are about to go, and no more will come.
    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    pub(super) fn with_poller<R>(&self, work: impl FnOnce(&mut Poller) -> R) -> R {
        work(self.poller.lock().as_mut().expect("it goes only with `self`"))
    }
}

impl Drop for SharedQueues {
    fn drop(&mut self) {
        let poller = self.poller.lock().take();
        drop(poller);
    }
}
