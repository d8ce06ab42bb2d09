//! Turns a session's steps into work requests, and holds each transfer until they are done.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Instant;

use lnet_core::Error;
use lnet_core::driver::Region;

use crate::device::{Device, local_failure};
use crate::memory::{Holder, Lease, Role};
use crate::proto::link::{Link, Outcome, Transfer as _};
use crate::proto::transfer;
use crate::proto::wire::{Body, Checksum, Descriptor, Message};
use crate::verbs::{Mark, QueuePair, Window};

pub(crate) type Transfer = transfer::Transfer<Registration>;

/// What the device holds of a transfer's memory.
#[derive(Default)]
pub(crate) struct Registration {
    window: Option<Window>,
    lease: Option<Lease>,
}

/// Transfers that the device is done with, for the core to hear of.
pub(crate) type Finished = Vec<(Transfer, Outcome<Error>)>;

pub(crate) struct VerbsLink {
    // Declared first, so that the device lets go of every buffer before any is dropped.
    pub(crate) queue_pair: QueuePair,
    /// Transfers that end when the send queue reaches their mark, in its order.
    draining: VecDeque<(Mark, Transfer, Outcome<Error>)>,
    pub(crate) finished: Finished,
    noops: VecDeque<Mark>,
    /// Since when the send queue has had work and completed none.
    busy_since: Option<Instant>,
    pub(crate) memory: Holder,
    checksum: Option<Checksum>,
    device: Arc<Device>,
}

impl VerbsLink {
    pub(crate) fn new(
        queue_pair: QueuePair,
        device: Arc<Device>,
        checksum: Option<Checksum>,
        memory: Holder,
    ) -> Self {
        Self {
            queue_pair,
            draining: VecDeque::new(),
            finished: Vec::new(),
            noops: VecDeque::new(),
            busy_since: None,
            memory,
            checksum,
            device,
        }
    }

    /// Posts what the session has just transmitted.
    pub(crate) fn flush(&mut self, now: Instant) -> io::Result<()> {
        self.memory.settle(now);
        if self.queue_pair.completed() < self.queue_pair.mark() {
            self.busy_since.get_or_insert(now);
        }
        self.queue_pair.flush()
    }

    pub(crate) fn handle_sent(&mut self, mark: Mark) {
        self.queue_pair.handle_sent(mark);
        self.busy_since = None;
        while self.noops.pop_front_if(|noop| *noop <= mark).is_some() {}
        while let Some((_, transfer, outcome)) =
            self.draining.pop_front_if(|(done_at, ..)| *done_at <= mark)
        {
            self.retire(transfer, outcome);
        }
    }

    /// `None` while the send queue is empty.
    pub(crate) fn busy_since(&self) -> Option<Instant> {
        self.busy_since
    }

    /// Destroys the queue pair and its windows, which frees every transfer.
    pub(crate) fn close(mut self) -> Finished {
        drop(self.queue_pair);
        self.finished.extend(self.draining.into_iter().map(
            |(_, transfer, outcome)| match outcome {
                Outcome::Queued => (transfer, Outcome::Interrupted),
                outcome => (transfer, outcome),
            },
        ));
        self.finished
    }

    fn lease(
        &mut self,
        region: &Region,
        address: usize,
        length: usize,
        role: Role,
    ) -> Poll<Result<Lease, Error>> {
        let registry = &self.device.registry;
        let cost = || registry.cost(region, length, role);
        self.memory
            .lease(role, cost, || registry.lease(region, address, length, role))
            .map_err(cannot_register)
    }

    fn retire(&mut self, mut transfer: Transfer, outcome: Outcome<Error>) {
        if let Some(lease) = &transfer.held().lease {
            self.memory.release(lease);
        }
        self.finished.push((transfer, outcome));
    }
}

impl Link for VerbsLink {
    type Transfer = Transfer;
    type Error = Error;

    fn can_send(&self) -> bool {
        self.queue_pair.can_send()
    }

    fn noops_in_flight(&self) -> usize {
        self.noops.len()
    }

    fn send(&mut self, message: &Message<'_>) {
        self.queue_pair.send(|buffer| message.encode(buffer, self.checksum));
        if matches!(message.body, Body::Noop) {
            self.noops.push_back(self.queue_pair.mark());
        }
    }

    fn expose(&mut self, transfer: &mut Transfer) -> Poll<Result<Descriptor, Error>> {
        let sink =
            transfer.sink().ok_or_else(|| cannot_register(io::ErrorKind::InvalidInput.into()))?;
        let (address, length) = (sink.as_mut_slice().as_mut_ptr() as usize, sink.len());
        let lease = ready!(self.lease(sink.region(), address, length, Role::Sink))?;
        let key = if self.device.registry.has_windows() {
            // SAFETY: the transfer keeps the lease and the sink. It leaves the session only by
            // `finish`, which holds it until the window is invalid or the queue pair is gone.
            #[allow(unsafe_code)]
            let window = unsafe { self.queue_pair.bind(&lease, sink.as_mut_slice()) };
            let window =
                window.inspect_err(|_| self.memory.release(&lease)).map_err(cannot_register)?;
            transfer.held().window.insert(window).key
        } else {
            lease.remote_key()
        };
        transfer.held().lease = Some(lease);
        Poll::Ready(Ok(Descriptor::contiguous(key, address as u64, length as u32)))
    }

    fn write(
        &mut self,
        transfer: &mut Transfer,
        length: usize,
        sink: &Descriptor,
    ) -> Poll<Result<(), Error>> {
        let Some(region) = transfer.source_region().filter(|_| length > 0) else {
            return Poll::Ready(Ok(()));
        };
        let data = &transfer.payload()[..length];
        let lease = ready!(self.lease(region, data.as_ptr() as usize, length, Role::Source))?;
        for (address, piece) in sink.scatter(data) {
            // SAFETY: the transfer keeps the lease and the payload, and `finish` holds it until the
            // write has completed or the queue pair is gone.
            #[allow(unsafe_code)]
            unsafe {
                self.queue_pair.write(&lease, piece, address, sink.key)
            };
        }
        transfer.held().lease = Some(lease);
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, mut transfer: Transfer, outcome: Outcome<Error>) {
        if let Some(window) = transfer.held().window.take() {
            self.queue_pair.invalidate(window);
        } else if !matches!(outcome, Outcome::Queued) {
            return self.retire(transfer, outcome);
        }
        // A bulk buffer goes back as soon as it can, not at the end of a long chain.
        if transfer.held().lease.is_some() {
            self.queue_pair.signal();
        }
        self.draining.push_back((self.queue_pair.mark(), transfer, outcome));
    }
}

fn cannot_register(error: io::Error) -> Error {
    local_failure("register a buffer for RDMA", &error)
}
