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

use super::failure::Blame;
use crate::device::local_failure;
use crate::link::{Registration, VerbsLink};
use crate::local_ni::LocalNi;
use crate::memory::{self, Holder};
use crate::proto::exchange::{Activity, Exchange};
use crate::proto::handshake::Agreement;
use crate::proto::session::Config;
use crate::setup::{Endpoint, Resources};
use crate::verbs::{CmEvent, Completion};

/// Batches of completions that a task handles before it lets others run.
const BATCHES_PER_TURN: usize = 8;
/// How long a busy-polling shard spins after a connection's last completion.
const SPIN: Duration = Duration::from_millis(100);

/// Runs a connection from the end of its handshake until it has closed.
pub(crate) async fn run(
    local_ni: &Arc<LocalNi>,
    endpoint: Endpoint,
    peer: ProcessId,
    agreement: Agreement,
    on_ready: impl FnOnce(),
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
    let core = local_ni.ni.open_connection(peer, terms, |_| Verdict::Join);
    on_ready();
    let Some(core) = core else { return };
    let Endpoint { queue_pair, resources } = endpoint;
    let memory = Holder::new(waker.clone(), options.memory_patience());
    let link = VerbsLink::new(queue_pair, resources.device.clone(), agreement.checksum, memory);
    let mut exchange = Exchange::new(peer, config, now);
    // A shutdown that began meanwhile has missed this connection.
    exchange.drain_until = local_ni.stopping.borrow().then_some(now);
    let state = State { link, exchange, timeout: options.timeout };
    let mut task = Task {
        local_ni,
        peer,
        state: Some(state),
        waker,
        activity,
        last_completion: now,
        alarm: now,
        spin_until: now,
        flushed: false,
        reason: Error::shut_down(),
        core,
        resources,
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
}

struct State {
    // Declared first: it must stop the device before the session drops an exposed sink.
    link: VerbsLink,
    exchange: Exchange<Registration>,
    timeout: Duration,
}

impl State {
    /// Posts all that can go, in one chain.
    fn transmit(&mut self, now: Instant) -> Result<(), Error> {
        self.exchange.session.transmit(&mut self.link, now);
        self.link.flush(now).map_err(|error| local_failure("post to a send queue", &error))
    }

    fn stalls_at(&self) -> Option<Instant> {
        self.link.busy_since().map(|since| since + self.timeout)
    }

    fn alarm(&self) -> Instant {
        [self.stalls_at(), self.link.memory.alarm(), self.exchange.drain_until]
            .into_iter()
            .flatten()
            .fold(self.exchange.session.alarm(), Instant::min)
    }
}

/// Dropping it closes the connection, so that also happens when the runtime goes first.
struct Task<'a> {
    local_ni: &'a Arc<LocalNi>,
    peer: ProcessId,
    /// `None` only while the task is dropped.
    state: Option<State>,
    waker: Waker,
    activity: Arc<Mutex<Activity>>,
    last_completion: Instant,
    /// When the timer fires.
    alarm: Instant,
    spin_until: Instant,
    /// The device has stopped the queue pair, and its event will say why.
    flushed: bool,
    reason: Error,
    core: Connection,
    resources: Resources,
}

fn open(state: &mut Option<State>) -> &mut State {
    state.as_mut().expect("only dropping the task closes a connection")
}

impl Task<'_> {
    /// Does a bounded amount of work and arranges to be woken. An error ends the connection.
    fn turn(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Error> {
        self.check_device()?;
        let mut batches = 0;
        while batches < BATCHES_PER_TURN && self.fill(cx)? {
            self.handle_batch(cx)?;
            batches += 1;
        }
        if batches == 0 {
            // Woken for something else: a message to send, memory, or an order to close.
            self.handle_batch(cx)?;
        } else if batches == BATCHES_PER_TURN {
            cx.waker().wake_by_ref();
        }

        if let Poll::Ready(event) =
            open(&mut self.state).link.queue_pair.poll_event(cx, &self.resources.watch)
        {
            cx.waker().wake_by_ref();
            return self.handle_event(
                cx,
                event.map_err(|error| local_failure("read a connection event", &error))?,
            );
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
        let is_sending = state.link.busy_since().is_some();
        let is_idle = !is_sending && !state.exchange.session.is_starved();
        *self.activity.lock() = Activity { last_completion: self.last_completion, is_idle };
        if !state.link.finished.is_empty() || !self.core.try_sleep(cx.waker()) {
            cx.waker().wake_by_ref();
        } else if state.exchange.drain_until.is_some()
            && state.exchange.session.is_idle()
            && !is_sending
        {
            return Err(Error::shut_down());
        }
        Ok(())
    }

    fn check_device(&self) -> Result<(), Error> {
        let breakdown = self.resources.completions.breakdown(&self.waker);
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

    /// Handles the completions that were fetched, and posts what that and the core have brought.
    fn handle_batch(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let (state, peer, now) = (open(&mut self.state), self.peer, Instant::now());
        // With this, what the handlers send does not wake the task again.
        state.exchange.take_outgoing(&mut self.core, now)?;
        let mut batch = self.core.batch(now.into());
        state.exchange.retry_held(cx, &mut batch, now)?;
        let mut has_news = !state.link.finished.is_empty();
        for completion in self.resources.completions.batch() {
            (self.last_completion, has_news) = (now, true);
            match completion {
                Completion::Sent(mark) => state.link.handle_sent(mark),
                Completion::Received(bytes) => {
                    state.exchange.receive(cx, &mut batch, &mut state.link, bytes, now)?
                }
                Completion::Failed(error) => {
                    self.flushed = error.is_flush();
                    return Err(self.blame().work(error));
                }
            }
        }
        drop(batch);
        // A message must not return the credits of buffers that are not posted again.
        let posted = state.link.queue_pair.post_receives(&mut self.resources.completions);
        posted.map_err(|error| local_failure("post receive buffers", &error))?;
        if has_news {
            let finished = state.link.finished.drain(..);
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
        // What the peer sent before it left still counts. A full queue is this many batches.
        for _ in 0..self.resources.completions.capacity_in_batches() {
            if !self.resources.completions.try_fill().unwrap_or(false)
                || self.handle_batch(cx).is_err()
            {
                break;
            }
        }
        Err(error)
    }

    fn handle_timeout(&mut self) -> Result<(), Error> {
        let (state, now) = (open(&mut self.state), Instant::now());
        if state.exchange.drain_until.is_some_and(|deadline| deadline <= now) {
            return Err(Error::shut_down());
        }
        if state.link.memory.alarm().is_some() {
            memory::follow_limit();
        }
        if state.link.memory.must_give_way(now) {
            return Err(self.blame().hoarding());
        }
        let stalled = state.stalls_at().is_some_and(|due| due <= now);
        if stalled || state.exchange.session.handle_timeout(&mut state.link, now).is_err() {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("{} did not finish a transfer in time", self.peer),
            )
            .with_fix("check the peer and the fabric, or allow more time"));
        }
        state.transmit(now)
    }

    fn blame(&self) -> Blame<'_> {
        Blame {
            ni: &self.local_ni.ni,
            peer: self.peer,
            device: self.resources.device.domain.name(),
        }
    }
}

impl Drop for Task<'_> {
    fn drop(&mut self) {
        let (peer, reason) = (self.peer, &self.reason);
        self.blame().closing(reason);
        self.core.close(Closing::Abort(reason.clone()));
        let Some(State { mut link, exchange, .. }) = self.state.take() else { return };
        exchange.session.close(&mut link);
        for (transfer, outcome) in link.close() {
            transfer.finish(outcome, peer, Some(reason));
        }
    }
}
