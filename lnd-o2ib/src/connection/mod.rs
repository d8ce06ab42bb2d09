//! An established connection.
//!
//! Any thread posts its own sends, under the connection's lock. One task on the connection's shard
//! takes the completions, and releases that lock whenever it calls the core.

mod failure;
mod task;

use std::task::Waker;
use std::time::{Duration, Instant};

use lnet_core::Error;
use lnet_core::driver::{Outgoing, Pulse, Stamp};
use parking_lot::Mutex;

pub(crate) use self::task::run;
use crate::device::local_failure;
use crate::link::VerbsLink;
use crate::proto::session::{Method, Session};
use crate::proto::wire::MAX_IMMEDIATE;
use crate::transfer::{Operation, Transfer};

/// The part of a connection that senders share.
pub(crate) struct Connection {
    /// The run of the peer that it leads to.
    pub(crate) stamp: u64,
    /// `None` once it has closed.
    state: Mutex<Option<State>>,
    task: Waker,
    timeout: Duration,
}

struct State {
    // Declared first: it must stop the device before the session drops an exposed sink.
    link: VerbsLink,
    session: Session<Transfer>,
    /// The task is handling a batch, and will post whatever is queued meanwhile in one chain.
    /// Until then it has not reposted the buffers whose credits a message would return.
    corked: bool,
    last_completion: Instant,
    /// When the task's timer fires.
    timer: Instant,
    /// Close at this time, or as soon as nothing is under way.
    drain_until: Option<Instant>,
    /// Close now.
    failure: Option<Error>,
}

impl Connection {
    /// Gives the message back if the connection has closed. It never calls a handler.
    #[allow(clippy::result_large_err)]
    pub(crate) fn send(&self, message: Outgoing) -> Result<(), Outgoing> {
        let now = Instant::now();
        let mut state = self.state.lock();
        let Some(state) = state.as_mut() else { return Err(message) };
        // When a direct GET matches less than it asks for, Lustre 2.17 can leave out its last RDMA
        // WRITE and still report every byte. Its REPLY to a plain GET has a sink of the exact size.
        let wants_rdma = Stamp::new(self.stamp).pid().is_some()
            && message.header().requested_len().is_some_and(|length| length > MAX_IMMEDIATE);
        if let Some(sink) = wants_rdma.then(|| message.direct_sink()).flatten() {
            state.session.send_request(
                Method::Get,
                Transfer::new(Operation::Get(message, sink)),
                now,
            );
        } else if message.payload().len() > MAX_IMMEDIATE {
            state.session.send_request(Method::Put, Transfer::new(Operation::Send(message)), now);
        } else {
            state.session.send_immediate(Transfer::new(Operation::Send(message)), now);
        }
        if !state.corked {
            state.transmit(now);
            if state.failure.is_some()
                || !state.link.finished.is_empty()
                || state.alarm(self.timeout) < state.timer
            {
                self.task.wake_by_ref();
            }
        }
        Ok(())
    }

    /// The device acknowledges for its process, so an empty send queue shows a live host. A send
    /// that has not completed shows nothing: it may be long, and the device gives up by itself.
    pub(crate) fn pulse(&self, within: Duration) -> Pulse {
        match &*self.state.lock() {
            Some(state) if state.last_completion.elapsed() < within => Pulse::Moving,
            Some(state) if state.link.busy_since().is_none() && !state.session.is_starved() => {
                Pulse::Waiting
            }
            _ => Pulse::Unknown,
        }
    }

    /// Closes without waiting for what is under way.
    pub(crate) fn abort(&self, reason: Error) {
        self.instruct(|state| state.failure = Some(reason));
    }

    /// Closes once nothing is under way, or at `deadline`.
    pub(crate) fn drain(&self, deadline: Instant) {
        self.instruct(|state| state.drain_until = Some(deadline));
    }

    fn instruct(&self, change: impl FnOnce(&mut State)) {
        self.state.lock().as_mut().map(change);
        self.task.wake_by_ref();
    }
}

impl State {
    fn transmit(&mut self, now: Instant) {
        if self.failure.is_none() {
            self.session.transmit(&mut self.link, now);
            self.failure = self
                .link
                .flush(now)
                .err()
                .map(|error| local_failure("post to a send queue", &error));
        }
    }

    fn stalls_at(&self, timeout: Duration) -> Option<Instant> {
        self.link.busy_since().map(|since| since + timeout)
    }

    fn alarm(&self, timeout: Duration) -> Instant {
        [self.stalls_at(timeout), self.link.memory.alarm(), self.drain_until]
            .into_iter()
            .flatten()
            .fold(self.session.alarm(), Instant::min)
    }
}
