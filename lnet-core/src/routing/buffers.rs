//! The buffers in which a router holds messages, and each sender's share of them.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

use super::{
    RoutingOptions,
    shares::{Limits, Shares},
};
use crate::{Buffer, MAX_PAYLOAD, Pool, ProcessId};

const SIZES: [usize; 3] = [4 << 10, 64 << 10, MAX_PAYLOAD];

/// The buffers for what comes in by one NI. As each direction has its own, two routers that are
/// both full cannot wait for each other.
pub(crate) struct RouterBuffers {
    shares: [Mutex<Shares>; 3],
    /// For RDMA, where a sender can claim a write that it has not made.
    cleared: [Pool; SIZES.len()],
    uncleared: [Pool; SIZES.len()],
}

#[derive(Clone, Copy)]
enum Class {
    Tiny,
    Small,
    Large,
}

/// One buffer of a sender's share, until it is dropped.
pub(crate) struct Share {
    buffers: Arc<RouterBuffers>,
    class: Class,
    sender: ProcessId,
}

impl RouterBuffers {
    pub(crate) fn new() -> Self {
        let pools = || SIZES.map(|size| Pool::new(size, usize::MAX));
        let uncleared = pools().map(Pool::holding_nothing_private);
        Self { shares: Default::default(), cleared: pools(), uncleared }
    }

    /// `None` if the sender has used up its share. With a waker, a large message waits instead.
    pub(crate) fn take_share(
        self: &Arc<Self>,
        sender: ProcessId,
        len: usize,
        options: &RoutingOptions,
        waker: Option<&Waker>,
    ) -> Poll<Option<Share>> {
        let (class, limits) = Class::of(len, options);
        // Small messages share a connection with probes and answers, which must never wait.
        let waker = waker.filter(|_| matches!(class, Class::Large));
        if self.shares[class as usize].lock().take(sender, limits, waker) {
            return Poll::Ready(Some(Share { buffers: self.clone(), class, sender }));
        }
        if waker.is_some() { Poll::Pending } else { Poll::Ready(None) }
    }

    /// `None` if there is no memory.
    pub(crate) fn buffer(&self, len: usize, cleared: bool) -> Option<Buffer> {
        let pools = if cleared { &self.cleared } else { &self.uncleared };
        let mut buffer = pools[SIZES.partition_point(|&size| size < len)].try_take()?;
        buffer.truncate(len);
        Some(buffer)
    }

    pub(crate) fn handle_loss(&self, sender: ProcessId) {
        let wakers = self.shares[Class::Large as usize].lock().handle_loss(sender);
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether a large message of this sender's is in line for a buffer, or has been promised one.
    pub(crate) fn awaits(&self, sender: ProcessId, len: usize, waker: Option<&Waker>) -> bool {
        len > SIZES[0] && self.shares[Class::Large as usize].lock().awaits(sender, waker)
    }

    pub(crate) fn used(&self) -> u32 {
        self.shares.iter().map(|shares| shares.lock().used()).sum()
    }

    /// Frees the buffers of each kind that nobody has asked for since the last call.
    pub(crate) fn trim(&self) {
        for (class, sizes) in [(Class::Small, 0..1), (Class::Large, 1..SIZES.len())] {
            if !self.shares[class as usize].lock().take_demand() {
                self.cleared[sizes.clone()].iter().for_each(Pool::release_idle);
                self.uncleared[sizes].iter().for_each(Pool::release_idle);
            }
        }
    }
}

impl Class {
    fn of(len: usize, options: &RoutingOptions) -> (Self, Limits) {
        let shared = |total| Limits { total, each: total };
        match len {
            0 => (Self::Tiny, shared(options.tiny_buffers)),
            _ if len <= SIZES[0] => (Self::Small, shared(options.small_buffers)),
            _ => (Self::Large, Limits { total: options.large_buffers, each: options.peer_buffers }),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let wakers = self.buffers.shares[self.class as usize].lock().give_back(self.sender);
        wakers.into_iter().for_each(Waker::wake);
    }
}
