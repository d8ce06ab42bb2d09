//! The initiator's side: every PUT and GET from its start to its last event.

mod plan;
mod unanswered;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tokio::{sync::Notify, time::Instant};

pub(crate) use self::plan::Plan;
use self::unanswered::{Counted, Unanswered};
use crate::{
    Buffer, Error, ErrorKind, Event, EventKind, Nid, Node, ProcessId, Refusal,
    event::Listener,
    guard::is_sparse,
    header::Handle,
    node::Path,
    rails::{Lane, Purpose},
    routing::RouteState,
    statistics::{STRIPES, thread_stripe},
};

const INDEX_BITS: u32 = 28;

/// A GET's buffer while its data arrives.
pub(crate) struct Loan {
    pub(crate) buffer: Buffer,
    pub(crate) deadline: Instant,
}

struct Operation {
    handle: Handle,
    plan: Plan,
    listener: Listener,
    lane: Lane,
    counted: Option<Counted>,
    resends: u32,
    deadline: Instant,
    stage: Stage,
    /// A driver holds the GET's buffer, so the operation cannot end.
    lent: bool,
    outcome: Option<(EventKind, Result<usize, Error>)>,
}

#[derive(PartialEq)]
enum Stage {
    /// Waiting for a credit, or with the driver.
    Sending,
    /// The SEND event is being delivered, and the last event must not overtake it.
    Announcing,
    Sent,
}

/// Each thread starts operations in a stripe of its own. A cookie holds a serial number, the
/// stripe and the index, so a response finds its operation at once and a stale one finds nothing.
pub(crate) struct Operations {
    stripes: [Stripe; STRIPES],
    unanswered: Unanswered,
    epoch: Instant,
    /// When the timer next looks, in nanoseconds after the epoch.
    armed: AtomicU64,
    rearm: Notify,
}

#[derive(Default)]
#[repr(align(64))]
struct Stripe(Mutex<Table>);

#[derive(Default)]
struct Table {
    operations: Slab<Operation>,
    serial: u64,
}

/// One operation, locked.
struct Found<'a> {
    table: MutexGuard<'a, Table>,
    index: usize,
}

impl Operations {
    pub(crate) fn new(most_unanswered: usize) -> Self {
        Self {
            stripes: Default::default(),
            unanswered: Unanswered::new(most_unanswered),
            epoch: Instant::now(),
            armed: AtomicU64::new(u64::MAX),
            rearm: Notify::new(),
        }
    }

    /// Returns `None` if the operation is refused, which its listener then hears.
    #[inline(always)]
    pub(crate) fn start(
        &self,
        plan: Plan,
        listener: Listener,
        lane: Lane,
        deadline: Instant,
    ) -> Option<Handle> {
        let awaits_answer = plan.ends_with != EventKind::Send;
        let secret = if awaits_answer { rand::random() } else { 0 };
        let stripe = thread_stripe();
        let mut table = self.stripes[stripe].0.lock();
        let mut counted = None;
        if awaits_answer && !plan.background {
            counted = match self.unanswered.count(plan.target, table.operations.len()) {
                Ok(counted) => counted,
                Err(error) => {
                    drop(table);
                    refuse(plan, listener, &lane, error);
                    return None;
                }
            };
        }
        table.serial += 1;
        let place = table.operations.vacant_key() * STRIPES + stripe;
        let cookie = table.serial << (INDEX_BITS + STRIPES.ilog2()) | place as u64;
        let handle = Handle { secret, cookie };
        table.operations.insert(Operation {
            handle,
            plan,
            listener,
            lane,
            counted,
            resends: 0,
            deadline,
            stage: Stage::Sending,
            lent: false,
            outcome: None,
        });
        drop(table);
        self.arm(deadline);
        Some(handle)
    }

    /// The driver has finished with the request.
    pub(crate) fn sent(&self, cookie: u64, result: Result<(), Error>) {
        let Some(mut found) = self.find(cookie) else { return };
        let operation = found.get();
        if result.is_err() || operation.plan.ends_with == EventKind::Send {
            let len = operation.plan.len;
            // A response that has already come outranks a late failure.
            operation.outcome.get_or_insert((EventKind::Send, result.map(|()| len)));
        } else {
            operation.stage = Stage::Announcing;
            let event = operation.plan.event(EventKind::Send, Ok(operation.plan.len));
            let event = Event { local: operation.lane.local(), ..event };
            let listener = operation.listener.clone();
            MutexGuard::unlocked(&mut found.table, || listener.raise(event));
        }
        found.get().stage = Stage::Sent;
        found.end_if_due();
    }

    /// Moves an operation whose request cannot have arrived to another lane. Returns that lane's
    /// path, source and destination.
    pub(crate) fn redirect(&self, cookie: u64, node: &Node) -> Option<(Arc<Path>, Nid, ProcessId)> {
        let mut found = self.find(cookie)?;
        let operation = found.get();
        // A direct GET's sink has come back with the same failure.
        let unanswered = operation.outcome.as_ref().is_none_or(|(_, result)| {
            result.as_ref().is_err_and(|error| !error.may_have_arrived())
        });
        if !operation.plan.movable || operation.lent || !unanswered {
            return None;
        }
        operation.lane =
            node.pick_again(operation.plan.wish(), &operation.lane, operation.resends)?;
        (operation.resends, operation.outcome) = (operation.resends + 1, None);
        Some((operation.lane.path.clone(), operation.lane.local(), operation.lane.peer))
    }

    /// Returns whether a PUT was waiting for this ACK. `may_answer` judges its sender.
    pub(crate) fn acked(
        &self,
        handle: Handle,
        may_answer: impl FnOnce(&Lane) -> bool,
        accepted: usize,
    ) -> bool {
        let Some(mut found) = self.find_answered(handle, EventKind::Ack, may_answer) else {
            return false;
        };
        let operation = found.get();
        operation.outcome = Some((EventKind::Ack, Ok(accepted.min(operation.plan.len))));
        found.end_if_due();
        true
    }

    /// Whether a GET to `target` with this handle awaits its REPLY.
    pub(crate) fn is_getting(&self, handle: Handle, target: ProcessId) -> bool {
        let found = self.find_answered(handle, EventKind::Reply, |_| true);
        found.is_some_and(|mut found| found.get().plan.target == target)
    }

    /// Takes a GET's buffer for a REPLY's data. `may_answer` judges its sender.
    pub(crate) fn lend_for_reply(
        &self,
        handle: Handle,
        may_answer: impl FnOnce(&Lane) -> bool,
    ) -> Option<Loan> {
        self.find_answered(handle, EventKind::Reply, may_answer)?.get().lend()
    }

    /// Takes a GET's buffer for the driver that sends it, whose peer writes into it directly.
    pub(crate) fn lend_to_driver(&self, cookie: u64) -> Option<Loan> {
        self.find_awaiting(cookie, EventKind::Reply)?.get().lend()
    }

    /// Gives a lent buffer back.
    pub(crate) fn replied(&self, cookie: u64, buffer: Buffer, result: Result<usize, Error>) {
        let Some(mut found) = self.find(cookie) else { return };
        let operation = found.get();
        operation.plan.buffer = Some(buffer);
        operation.lent = false;
        if result.is_ok() || operation.outcome.is_none() {
            operation.outcome = Some((EventKind::Reply, result));
        }
        // The timer passes over a lent buffer, and the request may still be with the driver.
        let recheck = (operation.stage != Stage::Sent).then_some(operation.deadline);
        found.end_if_due();
        recheck.into_iter().for_each(|deadline| self.arm(deadline));
    }

    /// Fails what was sent over `path` and can no longer be answered.
    pub(crate) fn fail_sent(&self, path: &Arc<Path>, error: &Error) {
        self.abandon(|operation| {
            let lost = operation.stage != Stage::Sending && Arc::ptr_eq(&operation.lane.path, path);
            lost.then(|| error.clone())
        });
    }

    /// Fails the node's own pings that were sent to the peer of `path`, other than its probes.
    pub(crate) fn fail_checks(&self, path: &Arc<Path>, error: &Error) {
        self.abandon(|Operation { plan, lane, stage, .. }| {
            let is_check = plan.purpose == Purpose::Service && plan.ends_with == EventKind::Reply;
            let is_direct = Arc::ptr_eq(&lane.path, path) && lane.route.is_none();
            (is_check && is_direct && !lane.is_probe() && *stage == Stage::Sent)
                .then(|| error.clone())
        });
    }

    /// Fails what was sent along a route that has gone down.
    pub(crate) fn fail_routed(&self, route: &Arc<RouteState>, error: &Error) {
        self.abandon(|operation| {
            let routed = operation.lane.route.as_ref().is_some_and(|own| Arc::ptr_eq(own, route));
            (routed && operation.stage != Stage::Sending).then(|| error.clone())
        });
    }

    pub(crate) fn fail_all(&self, error: &Error) {
        self.abandon(|_| Some(error.clone()));
    }

    /// Whether any operation is one that a caller waits for.
    pub(crate) fn has_callers(&self) -> bool {
        let waited_for = |(_, operation): (_, &Operation)| !operation.plan.background;
        self.stripes.iter().any(|stripe| stripe.0.lock().operations.iter().any(waited_for))
    }

    /// Gives back the room of a past peak.
    pub(crate) fn trim(&self) {
        for stripe in &self.stripes {
            let operations = &mut stripe.0.lock().operations;
            if is_sparse(operations.len(), operations.capacity()) {
                operations.shrink_to_fit();
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.stripes.iter().map(|stripe| stripe.0.lock().operations.len()).sum()
    }

    /// Times operations out, for as long as it is polled.
    ///
    /// One timer serves them all. It scans at the earliest deadline that it knows of, so under a
    /// steady load that is once in each timeout.
    pub(crate) async fn expire(&self) -> ! {
        const LEAST_PAUSE: Duration = Duration::from_millis(5);
        loop {
            let due = match self.armed.load(SeqCst) {
                u64::MAX => None,
                nanos => Some(self.epoch + Duration::from_nanos(nanos)),
            };
            tokio::select! {
                biased;
                () = self.rearm.notified() => continue,
                () = tokio::time::sleep_until(due.unwrap_or(self.epoch)), if due.is_some() => {}
            }
            self.armed.store(u64::MAX, SeqCst);
            let now = Instant::now();
            self.abandon(|operation| {
                if operation.deadline <= now {
                    return Some(operation.time_out());
                }
                self.arm(operation.deadline.max(now + LEAST_PAUSE));
                None
            });
        }
    }

    fn arm(&self, deadline: Instant) {
        let nanos = (deadline - self.epoch).as_nanos() as u64;
        if nanos < self.armed.load(SeqCst) && nanos < self.armed.fetch_min(nanos, SeqCst) {
            self.rearm.notify_one();
        }
    }

    /// Ends the operations for which `reason` gives one, without waiting for their drivers.
    ///
    /// That is safe for a PUT, whose payload is read-only. A lent buffer has to come back first.
    fn abandon(&self, mut reason: impl FnMut(&Operation) -> Option<Error>) {
        for stripe in &self.stripes {
            let mut table = stripe.0.lock();
            let mut due = Vec::new();
            for (index, operation) in table.operations.iter_mut().filter(|(_, op)| !op.lent) {
                let Some(error) = reason(operation) else { continue };
                let failure = (EventKind::Unlink, Err(error.with_unknown_outcome()));
                operation.outcome.get_or_insert(failure);
                if operation.stage != Stage::Announcing {
                    due.push(index);
                }
            }
            let due: Vec<_> = due.into_iter().map(|index| table.operations.remove(index)).collect();
            drop(table);
            due.into_iter().for_each(Operation::end);
        }
    }

    fn find(&self, cookie: u64) -> Option<Found<'_>> {
        let table = self.stripes[cookie as usize % STRIPES].0.lock();
        let index = cookie as usize / STRIPES % (1 << INDEX_BITS);
        (table.operations.get(index)?.handle.cookie == cookie).then_some(Found { table, index })
    }

    fn find_awaiting(&self, cookie: u64, response: EventKind) -> Option<Found<'_>> {
        let mut found = self.find(cookie)?;
        let operation = found.get();
        (operation.plan.ends_with == response && operation.outcome.is_none()).then_some(found)
    }

    /// The operation that a peer's answer is for.
    #[inline]
    fn find_answered(
        &self,
        handle: Handle,
        response: EventKind,
        may_answer: impl FnOnce(&Lane) -> bool,
    ) -> Option<Found<'_>> {
        let mut found = self.find_awaiting(handle.cookie, response)?;
        let operation = found.get();
        (operation.handle == handle && may_answer(&operation.lane)).then_some(found)
    }
}

#[cold]
fn refuse(plan: Plan, listener: Listener, lane: &Lane, error: Error) {
    let ni = &lane.path.ni;
    ni.refuse(Refusal::Unanswered, &format_args!("an operation on {}", plan.target), &error);
    let event = plan.into_last_event(EventKind::Send, Err(error));
    ni.core.defer(move || listener.raise(event));
}

impl Found<'_> {
    fn get(&mut self) -> &mut Operation {
        &mut self.table.operations[self.index]
    }

    fn end_if_due(mut self) {
        let operation = self.get();
        if operation.stage == Stage::Sent && !operation.lent && operation.outcome.is_some() {
            let operation = self.table.operations.remove(self.index);
            drop(self);
            operation.end();
        }
    }
}

impl Operation {
    fn lend(&mut self) -> Option<Loan> {
        let buffer = self.plan.buffer.take()?;
        self.lent = true;
        Some(Loan { buffer, deadline: self.deadline })
    }

    #[inline(always)]
    fn end(self) {
        let Self { plan, listener, lane, counted, outcome, .. } = self;
        let local = lane.local();
        // The handler may start the next operation, which must not see this one as load.
        drop((lane, counted));
        if let Some((kind, result)) = outcome {
            listener.raise_with(|| Event { local, ..plan.into_last_event(kind, result) });
        }
    }

    fn time_out(&self) -> Error {
        if !self.plan.background {
            self.lane.path.ni.counters.local().count_timeout();
        }
        let Plan { target, portal, timeout, .. } = self.plan;
        let hop = self.lane.path.peer;
        let (cause, fix) = if self.lane.route.is_some() && self.stage != Stage::Sending {
            (
                format!("{target} did not answer on {portal} through {hop} within {timeout:?}"),
                "check that the peer is running and has a route back, and see the router's log",
            )
        } else if self.stage == Stage::Sending {
            (
                format!("could not send to {hop} within {timeout:?}"),
                "check that the host is up, and that no firewall drops its LNet port",
            )
        } else {
            (
                format!("{target} did not answer on {portal} within {timeout:?}"),
                "check that the peer is running and serves that portal, or allow more time",
            )
        };
        Error::new(ErrorKind::TimedOut, cause).with_fix(fix)
    }
}
