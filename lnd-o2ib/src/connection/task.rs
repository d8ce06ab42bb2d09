//! The task that takes a connection's completions, events and timeouts, and closes it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use lnet_core::driver::Header;
use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Sleep, sleep_until};

use super::failure::Blame;
use super::{Connection, State};
use crate::device::local_failure;
use crate::link::{Finished, VerbsLink};
use crate::memory::{self, Holder};
use crate::proto::handshake::Agreement;
use crate::proto::session::{Config, Delivery, Session};
use crate::proto::wire::{Cookie, Message};
use crate::rail::Rail;
use crate::setup::{Endpoint, Resources};
use crate::transfer::{Operation, Transfer};
use crate::verbs::{CmEvent, Completion};

/// Batches of completions that a task handles before it lets others run.
const BATCHES_PER_TURN: usize = 8;
/// How long a busy-polling shard spins after a connection's last completion.
const SPIN: Duration = Duration::from_millis(100);

/// Runs a connection from the end of its handshake until it has closed.
pub(crate) async fn run(
    rail: &Arc<Rail>,
    endpoint: Endpoint,
    peer: ProcessId,
    agreement: Agreement,
    on_ready: impl FnOnce(),
) {
    let (options, now) = (&rail.options, Instant::now());
    let config = Config {
        local: rail.identity.endpoint,
        peer: agreement.peer,
        depth: agreement.depth,
        high_water: options.high_water(agreement.depth),
        timeout: options.timeout,
        keepalive: options.keepalive,
    };
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let Endpoint { queue_pair, resources } = endpoint;
    let state = State {
        link: VerbsLink::new(
            queue_pair,
            resources.device.clone(),
            agreement.checksum,
            Holder::new(waker.clone(), options.memory_patience()),
        ),
        session: Session::new(config, now),
        corked: true,
        last_completion: now,
        timer: now,
        drain_until: None,
        failure: None,
    };
    let connection = Arc::new(Connection {
        stamp: agreement.peer.stamp,
        state: Mutex::new(Some(state)),
        task: waker,
        timeout: options.timeout,
    });
    let mut task = Task {
        rail,
        peer,
        connection,
        finished: Vec::new(),
        held: VecDeque::new(),
        spin_until: now,
        flushed: false,
        reason: Error::shut_down(),
        resources,
    };
    tracing::debug!(%peer, depth = agreement.depth, "connected");
    rail.adopt(peer, &task.connection);
    on_ready();

    let mut timer = pin!(sleep_until(now.into()));
    // An acceptor may hold a batch from before the handshake ended.
    task.reason = match task.handle_batch() {
        Ok(()) => {
            poll_fn(|cx| task.turn(cx, timer.as_mut()).err().map_or(Poll::Pending, Poll::Ready))
                .await
        }
        Err(error) => error,
    };
    if task.flushed {
        tokio::task::yield_now().await;
        if let Err(error) = task.check_device() {
            task.reason = error;
        }
    }
}

/// The part of a connection that its task owns. Dropping it closes the connection, so that also
/// happens when the runtime goes first.
struct Task<'a> {
    rail: &'a Arc<Rail>,
    peer: ProcessId,
    connection: Arc<Connection>,
    /// Swapped with the link's list, so that neither is allocated again.
    finished: Finished,
    /// PUTs for which a router has no buffer yet. Each holds one of the peer's credits.
    held: VecDeque<(Header, Cookie)>,
    spin_until: Instant,
    /// The device has stopped the queue pair, and its event will say why.
    flushed: bool,
    reason: Error,
    resources: Resources,
}

type Locked<'a> = MutexGuard<'a, Option<State>>;

fn open<'a>(locked: &'a mut Locked<'_>) -> &'a mut State {
    locked.as_mut().expect("only dropping the task closes a connection")
}

impl Task<'_> {
    /// Does a bounded amount of work and arranges to be woken. An error ends the connection.
    fn turn(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Error> {
        self.check_device()?;
        let mut batches = 0;
        while batches < BATCHES_PER_TURN && self.fill(cx)? {
            self.handle_batch()?;
            batches += 1;
        }
        if batches == 0 {
            // Woken for something else: memory, a finished transfer or an instruction.
            self.handle_batch()?;
        } else if batches == BATCHES_PER_TURN {
            cx.waker().wake_by_ref();
        }

        let mut locked = self.connection.state.lock();
        let state = open(&mut locked);
        if let Poll::Ready(event) = state.link.queue_pair.poll_event(cx, &self.resources.watch) {
            drop(locked);
            cx.waker().wake_by_ref();
            return self.handle_event(
                event.map_err(|error| local_failure("read a connection event", &error))?,
            );
        }
        let fired = timer.as_mut().poll(cx).is_ready();
        if fired {
            self.handle_timeout(state)?;
        }
        let alarm = state.alarm(self.connection.timeout);
        if fired || alarm < state.timer {
            state.timer = alarm;
            timer.reset(alarm.into());
            cx.waker().wake_by_ref();
        }
        if !state.link.finished.is_empty() {
            cx.waker().wake_by_ref();
        } else if state.drain_until.is_some()
            && state.session.is_idle()
            && state.link.busy_since().is_none()
        {
            return Err(Error::shut_down());
        }
        state.failure.clone().map_or(Ok(()), Err)
    }

    fn check_device(&self) -> Result<(), Error> {
        let breakdown = self.resources.completions.breakdown(&self.connection.task);
        breakdown.map_or(Ok(()), |breakdown| Err(self.blame().breakdown(breakdown)))
    }

    fn fill(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        let (completions, busy_poll) = (&mut self.resources.completions, self.resources.busy_poll);
        let spin_from = busy_poll.then(Instant::now);
        let filled = if spin_from.is_some_and(|now| now < self.spin_until) {
            completions.try_fill().inspect(|&filled| {
                if !filled {
                    cx.waker().wake_by_ref();
                }
            })
        } else {
            match completions.poll_fill(cx) {
                Poll::Ready(result) => result.map(|()| true),
                Poll::Pending => Ok(false),
            }
        };
        if let (Some(now), Ok(true)) = (spin_from, &filled) {
            self.spin_until = now + SPIN;
        }
        filled.map_err(|error| local_failure("poll a completion queue", &error))
    }

    fn handle_batch(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let mut locked = self.connection.state.lock();
        open(&mut locked).corked = true;
        while let Some(&(header, cookie)) = self.held.front()
            && self.take_put(&mut locked, &header, cookie, now)?
        {
            self.held.pop_front();
        }
        for completion in self.resources.completions.batch() {
            open(&mut locked).last_completion = now;
            match completion {
                Completion::Sent(mark) => open(&mut locked).link.handle_sent(mark),
                Completion::Received(bytes) => {
                    let held = self.receive(&mut locked, bytes, now)?;
                    self.held.extend(held);
                }
                Completion::Failed(error) => {
                    self.flushed = error.is_flush();
                    return Err(self.blame().work(error));
                }
            }
        }
        let link = &mut open(&mut locked).link;
        link.queue_pair
            .post_receives(&mut self.resources.completions)
            .map_err(|error| local_failure("post receive buffers", &error))?;
        if !link.finished.is_empty() {
            std::mem::swap(&mut link.finished, &mut self.finished);
            MutexGuard::unlocked(&mut locked, || {
                self.finished
                    .drain(..)
                    .for_each(|(transfer, outcome)| transfer.finish(outcome, self.peer, None));
            });
        }
        let state = open(&mut locked);
        state.corked = false;
        state.transmit(now);
        Ok(())
    }

    /// Returns a PUT that has to wait.
    fn receive(
        &self,
        locked: &mut Locked<'_>,
        bytes: &[u8],
        now: Instant,
    ) -> Result<Option<(Header, Cookie)>, Error> {
        let (ni, peer) = (&self.rail.ni, self.peer);
        let message = Message::decode(bytes).map_err(|error| self.violation(error))?;
        let State { session, link, .. } = open(locked);
        match session.handle_message(message, link, now).map_err(|error| self.violation(error))? {
            None => {}
            Some(Delivery::Immediate(header, payload)) => {
                let header = Header::decode_short(header)?;
                if payload.len() < header.payload_len() {
                    return Err(self.violation("less payload than its header announces"));
                }
                MutexGuard::unlocked(locked, || {
                    ni.receive(peer, &header).map(|sink| sink.map(|sink| sink.finish_with(payload)))
                })?;
            }
            Some(Delivery::Put(header, cookie)) => {
                let header = Header::decode_short(header)?;
                if !self.take_put(locked, &header, cookie, now)? {
                    return Ok(Some((header, cookie)));
                }
            }
            Some(Delivery::Get(header, cookie, sink)) => {
                let header = Header::decode_short(header)?;
                let source = MutexGuard::unlocked(locked, || ni.receive_direct_get(peer, &header))?;
                open(locked).session.answer_get(
                    cookie,
                    sink,
                    source.map(Operation::Serve).map(Transfer::new),
                    now,
                );
            }
        }
        Ok(None)
    }

    /// Returns whether the PUT has been answered.
    fn take_put(
        &self,
        locked: &mut Locked<'_>,
        header: &Header,
        cookie: Cookie,
        now: Instant,
    ) -> Result<bool, Error> {
        let matched = MutexGuard::unlocked(locked, || {
            let mut context = Context::from_waker(&self.connection.task);
            self.rail.ni.poll_receive(&mut context, self.peer, header).map_ok(|mut sink| {
                if let Some(empty) = sink.take_if(|sink| sink.is_empty()) {
                    empty.finish(Ok(0));
                }
                sink
            })
        });
        let Poll::Ready(sink) = matched? else { return Ok(false) };
        open(locked).session.answer_put(
            cookie,
            sink.map(Operation::Receive).map(Transfer::new),
            now,
        );
        Ok(true)
    }

    fn handle_event(&mut self, event: CmEvent) -> Result<(), Error> {
        let removed = matches!(event, CmEvent::DeviceRemoved);
        let Some(error) = self.blame().event(event) else { return Ok(()) };
        if removed {
            return Err(error);
        }
        // What the peer sent before it left still counts. A full queue is this many batches.
        for _ in 0..self.resources.completions.capacity_in_batches() {
            if !self.resources.completions.try_fill().unwrap_or(false)
                || self.handle_batch().is_err()
            {
                break;
            }
        }
        Err(error)
    }

    fn handle_timeout(&self, state: &mut State) -> Result<(), Error> {
        let now = Instant::now();
        if state.drain_until.is_some_and(|deadline| deadline <= now) {
            return Err(Error::shut_down());
        }
        if state.link.memory.alarm().is_some() {
            memory::follow_limit();
        }
        if state.link.memory.must_give_way(now) {
            return Err(self.blame().hoarding());
        }
        let stalled = state.stalls_at(self.connection.timeout).is_some_and(|due| due <= now);
        if stalled || state.session.handle_timeout(&mut state.link, now).is_err() {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("{} did not finish a transfer in time", self.peer),
            )
            .with_fix("check the peer and the fabric, or allow more time"));
        }
        state.transmit(now);
        Ok(())
    }

    fn violation(&self, what: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Protocol, format!("{} sent {what}", self.peer))
    }

    fn blame(&self) -> Blame<'_> {
        Blame { ni: &self.rail.ni, peer: self.peer, device: self.resources.device.domain.name() }
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        let (peer, reason) = (self.peer, &self.reason);
        self.blame().closing(reason);
        // What has been sent must count as sent before the loss is reported, or it would go on
        // waiting for an answer.
        let mut locked = self.connection.state.lock();
        let sent = locked.as_mut().map(|state| std::mem::take(&mut state.link.finished));
        drop(locked);
        for (transfer, outcome) in sent.into_iter().flatten() {
            transfer.finish(outcome, peer, Some(reason));
        }
        // Senders that lose the race with this find another connection, or dial.
        self.rail.forget(peer, &self.connection, reason);
        let Some(State { mut link, session, .. }) = self.connection.state.lock().take() else {
            return;
        };
        session.close(&mut link);
        for (transfer, outcome) in link.close() {
            transfer.finish(outcome, peer, Some(reason));
        }
    }
}
