//! The task that takes a connection's completions, events and timeouts, and closes it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use lnet_core::driver::{Closing, Connection, Stamp, Terms, Verdict};
use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep_until};

use super::failure::FailureSource;
use crate::background::{Blocking, Job};
use crate::device::{Device, local_failure};
use crate::local_ni::LocalNi;
use crate::memory::{self, Holder};
use crate::proto::exchange::{Activity, Exchange};
use crate::proto::handshake::Agreement;
use crate::proto::session::Config;
use crate::send_queue::{Finished, Registration, VerbsSendQueue};
use crate::setup::{Endpoint, Resources};
use crate::verbs::{CmEvent, Completion};

/// Runs a connection on its shard, from the end of its handshake until it has closed. What `on_ready`
/// returns is kept until then.
pub(crate) fn start<T: Send>(
    local_ni: Arc<LocalNi>,
    endpoint: Blocking<Endpoint>,
    peer: ProcessId,
    agreement: Agreement,
    on_ready: impl FnOnce() -> T + Send + 'static,
) {
    let (shard, shift) = (local_ni.ni.shard(endpoint.resources.shard).clone(), local_ni.shift());
    shard.spawn(async move {
        run(&local_ni, endpoint, peer, agreement, on_ready).await;
        drop(shift);
    });
}

async fn run<T>(
    local_ni: &LocalNi,
    endpoint: Blocking<Endpoint>,
    peer: ProcessId,
    agreement: Agreement,
    on_ready: impl FnOnce() -> T,
) {
    let (options, now) = (&local_ni.options, Instant::now());
    let config = Config {
        local: local_ni.identity.endpoint,
        peer: agreement.peer,
        depth: agreement.depth,
        high_water: options.high_water(agreement.depth),
        timeout: options.timeout,
        keepalive: options.keepalive,
    };
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let (stamp, activity) = (
        Stamp::new(agreement.peer.stamp),
        Arc::new(Mutex::new(Activity { last_completion: now, is_idle: true })),
    );
    let (mut terms, watched) = (Terms::new(stamp), activity.clone());
    terms.pulse = Some(Box::new(move |within| watched.lock().pulse(within, Instant::now())));
    terms.peer_credits = options.peer_credits_at(agreement.depth);
    let core = local_ni.ni.open_connection(peer, terms, |_| Verdict::Join);
    let _kept = on_ready();
    let Some(core) = core else { return };
    let Endpoint { queue_pair, resources } = endpoint.into_inner();
    let device = resources.device.clone();
    let memory = Holder::new(device.registry.clone(), waker.clone(), options.memory_patience());
    let send_queue =
        VerbsSendQueue::new(queue_pair, device.clone(), agreement.checksum, memory, waker.clone());
    let mut exchange = Exchange::new(peer, config, now);
    // A shutdown that began meanwhile has missed this connection.
    exchange.drain_until = local_ni.stopping.borrow().then_some(now);
    let state = State { send_queue, exchange, resources, timeout: options.timeout };
    let mut task = Task {
        local_ni,
        peer,
        state: Some(state),
        waker,
        activity,
        last_completion: now,
        alarm: now,
        flushed: false,
        reason: Error::shut_down(),
        closing: None,
        core,
        device,
    };
    tracing::debug!(%peer, depth = agreement.depth, "connected");

    let mut timer = pin!(sleep_until(now.into()));
    // An acceptor may hold a batch from before the handshake ended.
    task.reason = match poll_fn(|cx| Poll::Ready(task.handle_batch(cx))).await {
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
    let finished = task.close().await;
    task.closing = None;
    task.finish(finished);
}

struct State {
    // Declared first: it must stop the device before the session drops an exposed sink.
    send_queue: VerbsSendQueue,
    exchange: Exchange<Registration>,
    resources: Resources,
    timeout: Duration,
}

impl State {
    /// Posts all that can go.
    fn transmit(&mut self, now: Instant) -> Result<(), Error> {
        self.send_queue.begin_round();
        loop {
            self.exchange.session.transmit(&mut self.send_queue, now);
            let had_slots = self.send_queue.queue_pair.can_send();
            self.send_queue
                .flush(now)
                .map_err(|error| local_failure("post to a send queue", &error))?;
            // Posting frees the slots of inline messages.
            if had_slots || !self.send_queue.queue_pair.can_send() {
                self.send_queue.memory.end_round(now);
                return Ok(());
            }
        }
    }

    fn stalls_at(&self) -> Option<Instant> {
        self.send_queue.busy_since().map(|since| since + self.timeout)
    }

    fn alarm(&self) -> Instant {
        [self.stalls_at(), self.send_queue.memory.alarm(), self.exchange.drain_until]
            .into_iter()
            .flatten()
            .fold(self.exchange.session.alarm(), Instant::min)
    }
}

/// Dropping it closes the connection, so that also happens when the runtime goes first.
struct Task<'a> {
    local_ni: &'a LocalNi,
    peer: ProcessId,
    /// `None` once it closes.
    state: Option<State>,
    waker: Waker,
    activity: Arc<Mutex<Activity>>,
    last_completion: Instant,
    /// When the timer fires.
    alarm: Instant,
    /// The device has stopped the queue pair, and its event will say why.
    flushed: bool,
    reason: Error,
    /// Destroys the queue pair.
    closing: Option<Job<Finished>>,
    core: Connection,
    device: Arc<Device>,
}

fn open(state: &mut Option<State>) -> &mut State {
    state.as_mut().expect("a task that closes takes no more turns")
}

impl Task<'_> {
    /// Does a bounded amount of work and arranges to be woken. An error ends the connection.
    fn turn(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Error> {
        open(&mut self.state).resources.completions.fill(Some(cx.waker()));
        self.check_device()?;
        // It may also have been woken for a message to send, for memory, or for an order to close.
        self.handle_batch(cx)?;
        if let Poll::Ready(event) = open(&mut self.state).send_queue.queue_pair.poll_event(cx) {
            cx.waker().wake_by_ref();
            return self.handle_event(cx, event);
        }
        let fired = timer.as_mut().poll(cx).is_ready();
        if fired {
            self.handle_timeout()?;
        }
        let state = open(&mut self.state);
        let alarm = state.alarm();
        if fired || alarm < self.alarm {
            self.alarm = alarm;
            timer.reset(alarm.into());
            cx.waker().wake_by_ref();
        }
        let is_sending = state.send_queue.busy_since().is_some();
        let is_idle = !is_sending && !state.exchange.session.is_starved();
        *self.activity.lock() = Activity { last_completion: self.last_completion, is_idle };
        if !state.send_queue.finished.is_empty() || !self.core.try_sleep(cx.waker()) {
            cx.waker().wake_by_ref();
        } else if state.exchange.drain_until.is_some()
            && state.exchange.session.is_idle()
            && state.send_queue.is_idle()
        {
            return Err(Error::shut_down());
        }
        Ok(())
    }

    fn check_device(&mut self) -> Result<(), Error> {
        let breakdown = open(&mut self.state).resources.completions.breakdown(&self.waker);
        breakdown.map_or(Ok(()), |breakdown| Err(self.blame().breakdown(breakdown)))
    }

    /// Handles the completions that were fetched, and posts what that and the core have brought.
    fn handle_batch(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let (state, peer, now) = (open(&mut self.state), self.peer, Instant::now());
        // With this, what the handlers send does not wake the task again.
        state.exchange.take_outgoing(&mut self.core, now)?;
        let mut batch = self.core.batch(now.into());
        state.exchange.retry_held(cx, &mut batch, now)?;
        let mut has_news = !state.send_queue.finished.is_empty();
        for completion in state.resources.completions.batch() {
            (self.last_completion, has_news) = (now, true);
            match completion {
                Completion::Sent(mark) => state.send_queue.handle_sent(mark),
                Completion::Received(bytes) => {
                    state.exchange.receive(cx, &mut batch, &mut state.send_queue, bytes, now)?
                }
                Completion::Failed(error) => {
                    self.flushed = error.is_flush();
                    let device = self.device.domain.name();
                    return Err(FailureSource { ni: &self.local_ni.ni, peer, device }.work(error));
                }
            }
        }
        drop(batch);
        // A message must not return the credits of buffers that are not posted again.
        let posted = state.send_queue.queue_pair.post_receives(&mut state.resources.completions);
        posted.map_err(|error| local_failure("post receive buffers", &error))?;
        if has_news {
            let finished = state.send_queue.finished.drain(..);
            self.core.finish_sent(finished.filter_map(|(transfer, outcome)| {
                state.exchange.spares.finish_unless_sent(transfer, outcome, peer)
            }));
            state.exchange.take_outgoing(&mut self.core, now)?;
        }
        state.transmit(now)
    }

    fn handle_event(&mut self, cx: &mut Context<'_>, event: CmEvent) -> Result<(), Error> {
        let removed = matches!(event, CmEvent::DeviceRemoved);
        let Some(error) = self.blame().event(event) else { return Ok(()) };
        if removed {
            return Err(error);
        }
        // What the peer sent before it left still counts.
        if open(&mut self.state).resources.completions.try_fill() {
            let _ = self.handle_batch(cx);
        }
        Err(error)
    }

    fn handle_timeout(&mut self) -> Result<(), Error> {
        let (state, now) = (open(&mut self.state), Instant::now());
        if state.exchange.drain_until.is_some_and(|deadline| deadline <= now) {
            return Err(Error::shut_down());
        }
        if state.send_queue.memory.alarm().is_some() {
            memory::follow_limit();
        }
        if state.send_queue.memory.must_give_way(now) {
            return Err(self.blame().hoarding());
        }
        let stalled = state.stalls_at().is_some_and(|due| due <= now);
        if stalled || state.exchange.session.handle_timeout(&mut state.send_queue, now).is_err() {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("{} did not finish a transfer in time", self.peer),
            )
            .with_fix("check the peer and the fabric, or allow more time"));
        }
        state.transmit(now)
    }

    /// Takes the connection out of use, and has the device let go of every transfer.
    fn close(&mut self) -> &mut Job<Finished> {
        let State { mut send_queue, exchange, mut resources, .. } =
            self.state.take().expect("it closes once");
        self.blame().closing(&self.reason);
        self.core.close(Closing::Abort(self.reason.clone()));
        exchange.session.close(&mut send_queue);
        resources.completions.close();
        self.closing.insert(Job::start(move || {
            let finished = send_queue.close();
            drop(resources);
            finished
        }))
    }

    fn finish(&self, transfers: Finished) {
        for (transfer, outcome) in transfers {
            transfer.finish(outcome, self.peer, Some(&self.reason));
        }
    }

    fn blame(&self) -> FailureSource<'_> {
        FailureSource { ni: &self.local_ni.ni, peer: self.peer, device: self.device.domain.name() }
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        if self.state.is_some() {
            self.close();
        }
        // Only a runtime that is going drops a task early, so the wait holds nothing up.
        if let Some(closing) = self.closing.take() {
            self.finish(closing.wait());
        }
    }
}
