//! Turns a session's steps into work requests, and holds each transfer until they are done.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::Instant;

use lnet_core::Error;

use crate::background::Job;
use crate::device::{Device, local_failure};
use crate::memory::{Holder, Lease, Range, Role};
use crate::proto::send_queue::{Outcome, SendQueue, Transfer as _};
use crate::proto::transfer;
use crate::proto::wire::{Body, Checksum, Descriptor, Message};
use crate::verbs::{QueuePair, QueuePosition, RawWindow, Window};

pub(crate) type Transfer = transfer::Transfer<Registration>;

/// What the device holds of a transfer's memory.
#[derive(Default)]
pub(crate) struct Registration {
    window: Option<Window>,
    lease: Option<Lease>,
}

/// Transfers that the device is done with, for the core to hear of.
pub(crate) type Finished = Vec<(Transfer, Outcome<Error>)>;

pub(crate) struct VerbsSendQueue {
    // Declared first, so that the device lets go of every buffer before any is dropped.
    pub(crate) queue_pair: QueuePair,
    /// Transfers that end when the send queue reaches their mark, in its order.
    draining: VecDeque<(QueuePosition, Transfer, Outcome<Error>)>,
    /// Transfers that end when their own registration has.
    releasing: Vec<(Job<()>, Transfer, Outcome<Error>)>,
    pub(crate) finished: Finished,
    new_windows: Option<Job<io::Result<Vec<RawWindow>>>>,
    noops: VecDeque<QueuePosition>,
    /// Since when the send queue has had work and completed none.
    busy_since: Option<Instant>,
    pub(crate) memory: Holder,
    checksum: Option<Checksum>,
    device: Arc<Device>,
    task: Waker,
}

impl VerbsSendQueue {
    pub(crate) fn new(
        queue_pair: QueuePair,
        device: Arc<Device>,
        checksum: Option<Checksum>,
        memory: Holder,
        task: Waker,
    ) -> Self {
        Self {
            queue_pair,
            draining: VecDeque::new(),
            releasing: Vec::new(),
            finished: Vec::new(),
            new_windows: None,
            noops: VecDeque::new(),
            busy_since: None,
            memory,
            checksum,
            device,
            task,
        }
    }

    /// Takes up what the background has done. It comes before the session transmits.
    pub(crate) fn begin_round(&mut self) {
        self.memory.begin_round();
        if !self.releasing.is_empty() {
            let task = &self.task;
            let released =
                self.releasing.extract_if(.., |(job, ..)| job.poll_output(task).is_ready());
            self.finished.extend(released.map(|(_, transfer, outcome)| (transfer, outcome)));
        }
    }

    /// Posts what the session has just transmitted.
    pub(crate) fn flush(&mut self, now: Instant) -> io::Result<()> {
        if self.queue_pair.completed() < self.queue_pair.mark() {
            self.busy_since.get_or_insert(now);
        }
        self.queue_pair.flush()
    }

    pub(crate) fn handle_sent(&mut self, mark: QueuePosition) {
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

    /// Whether every transfer that the session has finished is in `finished`, or beyond.
    pub(crate) fn is_idle(&self) -> bool {
        self.busy_since.is_none() && self.releasing.is_empty()
    }

    /// Destroys the queue pair and its windows, which frees every transfer. It blocks.
    pub(crate) fn close(mut self) -> Finished {
        drop(self.queue_pair);
        // These jobs were started earlier, so they do not wait for this one's thread.
        for (job, transfer, outcome) in self.releasing {
            job.wait();
            self.finished.push((transfer, outcome));
        }
        for (_, mut transfer, outcome) in self.draining {
            *transfer.held() = Registration::default();
            let was_queued = matches!(outcome, Outcome::Queued);
            self.finished.push((transfer, if was_queued { Outcome::Interrupted } else { outcome }));
        }
        self.finished
    }

    /// Ready once the queue pair has a window to bind. Their number doubles, by at most eight.
    fn poll_window(&mut self) -> Poll<io::Result<()>> {
        if self.queue_pair.has_spare_window() {
            return Poll::Ready(Ok(()));
        }
        let (domain, count) = (&self.device.domain, self.queue_pair.window_count().clamp(1, 8));
        let job = self.new_windows.get_or_insert_with(|| {
            let domain = domain.clone();
            Job::start(move || (0..count).map(|_| RawWindow::new(&domain)).collect())
        });
        let windows = ready!(job.poll_output(&self.task));
        self.new_windows = None;
        for window in windows? {
            self.queue_pair.add_window(window);
        }
        Poll::Ready(Ok(()))
    }

    fn retire(&mut self, mut transfer: Transfer, outcome: Outcome<Error>) {
        if let Some(lease) = &transfer.held().lease {
            self.memory.release(lease);
        }
        let Some(lease) = transfer.held().lease.take_if(|lease| lease.is_single_use()) else {
            return self.finished.push((transfer, outcome));
        };
        self.releasing.push((Job::start(move || drop(lease)), transfer, outcome));
        self.task.wake_by_ref();
    }
}

impl SendQueue for VerbsSendQueue {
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
        let has_windows = self.device.registry.has_windows();
        if has_windows {
            ready!(self.poll_window())
                .map_err(|error| local_failure("make a memory window", &error))?;
        }
        let range = Range { region: sink.region(), address, length, role: Role::Sink };
        let lease = ready!(self.memory.lease(range)).map_err(cannot_register)?;
        let key = if has_windows {
            // SAFETY: the transfer keeps the lease and the sink. It leaves the session only by
            // `finish`, which holds it until the window is invalid or the queue pair is gone.
            #[allow(unsafe_code)]
            let window = unsafe { self.queue_pair.bind(&lease, sink.as_mut_slice()) };
            transfer.held().window.insert(window).key
        } else {
            lease.remote_key()
        };
        transfer.held().lease = Some(lease);
        Poll::Ready(Ok(Descriptor::contiguous(key, address as u64, length as u32)))
    }

    fn is_preparing_sink(&self) -> bool {
        self.memory.is_registering(Role::Sink)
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
        let range = Range { region, address: data.as_ptr() as usize, length, role: Role::Source };
        let lease = ready!(self.memory.lease(range)).map_err(cannot_register)?;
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
