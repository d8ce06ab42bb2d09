//! Takes the completions of several queue pairs from one queue, and hands each its own.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::completion_queue::CompletionQueue;
use super::events::{Alarm, Breakdown};
use super::receives::{Receives, slot_of};
use crate::sys;

/// The most completions taken in one call.
const BATCH: usize = 64;
/// After this many, the tasks that they are for get their turn.
const BATCHES_PER_TURN: usize = 32;
/// How long a busy-polling shard spins after the last completion.
const SPIN: Duration = Duration::from_millis(100);

pub(super) struct Poller {
    /// By the numbers of their queue pairs.
    pub(super) inboxes: HashMap<u32, Arc<Inbox>>,
    /// Why no more completions will come.
    pub(super) breakdown: Option<Breakdown>,
    /// Made by the task, so that it belongs to that task's runtime.
    readable: Option<AsyncFd<Arc<CompletionQueue>>>,
    task: Option<Waker>,
    is_armed: bool,
    spin_until: Option<Instant>,
    batch: Box<[sys::ibv_wc; BATCH]>,
    alarms: Vec<Alarm>,
    queue: Arc<CompletionQueue>,
    shared_receives: Option<Arc<Receives>>,
}

/// The completions that wait for one queue pair's task.
pub(super) struct Inbox {
    pub(super) contents: Mutex<Contents>,
    pub(super) receives: Arc<Receives>,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) completions: Vec<sys::ibv_wc>,
    pub(super) breakdown: Option<Breakdown>,
    pub(super) waker: Option<Waker>,
}

impl Poller {
    pub(super) fn new(queue: CompletionQueue, shared_receives: Option<Arc<Receives>>) -> Self {
        let mut alarms = vec![Alarm::new(&queue.domain, queue.raw.addr().get())];
        if let Some(receives) = &shared_receives {
            alarms.push(Alarm::new(&queue.domain, receives.shared_queue().addr()));
        }
        Self {
            inboxes: HashMap::default(),
            breakdown: None,
            readable: None,
            task: None,
            is_armed: false,
            spin_until: None,
            batch: Box::new([sys::ibv_wc::default(); BATCH]),
            alarms,
            queue: Arc::new(queue),
            shared_receives,
        }
    }

    /// Hands out some completions, or sleeps until there are any. It is ready once the queue has failed.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, busy_poll: bool) -> Poll<()> {
        self.task.get_or_insert_with(|| cx.waker().clone());
        let breakdown = match self.alarms.iter().find_map(|alarm| alarm.check(cx.waker())) {
            Some(breakdown) => breakdown,
            None => match ready!(self.poll_batch(cx, busy_poll)) {
                Ok(()) => {
                    // The tasks that were woken run first, and the queue is armed only after them.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Err(_) => Breakdown::COMPLETION_QUEUE,
            },
        };
        self.breakdown = Some(breakdown);
        for inbox in self.inboxes.values() {
            inbox.change(|contents| contents.breakdown = Some(breakdown));
        }
        Poll::Ready(())
    }

    /// Hands out everything that has completed so far.
    pub(super) fn drain(&mut self) {
        let _ = self.hand_out(self.queue.entries.div_ceil(BATCH));
    }

    fn poll_batch(&mut self, cx: &mut Context<'_>, busy_poll: bool) -> Poll<io::Result<()>> {
        // Arming reports only what completes afterwards, so the queue is polled again after it.
        while !self.hand_out(BATCHES_PER_TURN)? {
            if self.spin_until.is_some_and(|end| Instant::now() < end) {
                return Poll::Ready(Ok(()));
            }
            if !self.is_armed {
                self.queue.arm()?;
                self.is_armed = true;
                continue;
            }
            let readable = match &mut self.readable {
                Some(readable) => readable,
                // SAFETY: the queue keeps its channel's descriptor open for as long as it lives.
                none => none.insert(unsafe {
                    AsyncFd::register_with_interest(self.queue.clone(), Interest::READABLE)
                }?),
            };
            // One arming raises one event, so a single read empties the channel.
            ready!(readable.poll_read_ready(cx))?.clear_ready();
            match self.queue.take_event() {
                Ok(()) => self.is_armed = false,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        self.spin_until = busy_poll.then(|| Instant::now() + SPIN);
        Poll::Ready(Ok(()))
    }

    /// False if the queue is empty.
    fn hand_out(&mut self, most_batches: usize) -> io::Result<bool> {
        let (mut has_any, mut receives) = (false, 0);
        for _ in 0..most_batches {
            let count = self.queue.poll(&mut self.batch[..])?;
            has_any |= count > 0;
            receives += self.batch[..count].iter().filter_map(slot_of).count();
            self.deliver(count);
            if count < BATCH {
                break;
            }
        }
        if let Some(shared) = &self.shared_receives {
            shared.handle_burst(receives);
        }
        Ok(has_any)
    }

    fn deliver(&self, count: usize) {
        for run in self.batch[..count].chunk_by(|one, next| one.qp_num == next.qp_num) {
            if let Some(inbox) = self.inboxes.get(&run[0].qp_num) {
                inbox.change(|contents| contents.completions.extend_from_slice(run));
            } else if let Some(receives) = &self.shared_receives {
                // SAFETY: the device has just handed them back, and nobody reads their queue pair.
                unsafe { receives.pass_on(run.iter().filter_map(slot_of)) };
            }
        }
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}

impl Inbox {
    fn change(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        let waker = contents.waker.take();
        drop(contents);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let unread = self.contents.get_mut().completions.iter().filter_map(slot_of);
        // SAFETY: the device has handed them back, and nobody has seen them.
        unsafe { self.receives.pass_on(unread) };
    }
}
