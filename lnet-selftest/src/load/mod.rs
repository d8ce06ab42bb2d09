//! A test's client: units that each keep one operation in flight.
//!
//! A unit's next request is issued from the handler of its last reply, so the work stays on the
//! shard that owns the connection.

mod gaps;
mod once;
mod reply_ids;
mod tally;
mod verify;
mod watch;

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use lnet_core::{
    Descriptor, EntryHandle, Error, ErrorKind, Event, Handler, Incoming, Listening, Node, Pool,
    ProcessId, Rail, Rails, Receiver, SharedBuffer,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch::Sender},
    time::Instant,
};

pub use self::tally::Tally;
use self::{
    reply_ids::ReplyIds,
    tally::{RailKey, key},
    watch::{Leftovers, LossSigns},
};
use crate::{
    call::{data_entry, fresh_id},
    headroom, pattern,
    retry::{Failures, TICK},
    wire::{MESSAGE_LEN, Request, RequestBody, Service, Test, Work},
};

/// What a [`Load`] does.
#[derive(Clone)]
pub struct LoadSpec {
    /// What each operation does.
    pub work: Work,
    /// The session's feature bits, which each request repeats.
    pub features: u32,
    /// The nodes that answer.
    pub servers: Vec<ProcessId>,
    /// Which of their NIDs the operations may go to.
    pub rails: Rails,
    /// Units for each server.
    pub concurrency: usize,
    /// `None` runs until stopped.
    pub loops: Option<u32>,
    /// Whether the first failed operation ends the load.
    pub stop_on_error: bool,
    /// For an operation, with all its attempts.
    pub timeout: Duration,
}

impl LoadSpec {
    /// The operations in flight.
    pub(crate) fn operations(&self) -> usize {
        self.servers.len() * self.concurrency
    }

    /// The memory for their data. Writes share one source.
    pub(crate) fn data_bytes(&self) -> usize {
        self.work.size * if self.work.test == Test::Read { self.operations() } else { 1 }
    }

    /// Fails unless the process has the memory to run all of `specs` at once.
    pub fn check_memory<'a>(specs: impl IntoIterator<Item = &'a Self>) -> Result<(), Error> {
        // A buffer is aligned to a page, which can cost another.
        let need = |spec: &Self| spec.data_bytes() + spec.operations() * 2 * headroom::OPERATION;
        let bytes: usize = specs.into_iter().map(need).sum();
        if headroom::exists(bytes) {
            return Ok(());
        }
        let cause = format!(
            "this process cannot get {} MiB of memory for the test",
            bytes.div_ceil(1 << 20)
        );
        Err(Error::new(ErrorKind::Exhausted, cause)
            .with_fix("lower the concurrency or the size, or raise `ulimit -v`"))
    }
}

/// A test that can be run more than once with the same buffers. Dropping it aborts it.
pub struct Load {
    units: Arc<Units>,
    /// `None` if the node has shut down, which every request will then say.
    _replies: Option<Listening>,
}

struct Units {
    this: Weak<Self>,
    node: Node,
    spec: LoadSpec,
    tally: Arc<Mutex<Tally>>,
    units: Vec<Mutex<Unit>>,
    active: Sender<usize>,
    stopping: AtomicBool,
    /// Whether every byte is verified for now, whatever the test asks for.
    verifies_all: AtomicBool,
    /// When this process last woke from a pause, which must not count against a server.
    resumed_ns: AtomicU64,
    reply_ids: ReplyIds,
    bulk: Bulk,
    /// Wakes the watch for an attempt that has failed.
    troubled: Notify,
    suspicion: Mutex<LossSigns>,
    leftovers: Mutex<Leftovers>,
    created: Instant,
    /// The slowest attempt that has succeeded since the watch last looked.
    slowest_ns: AtomicU64,
    /// For each server, when the newest attempt that has succeeded was sent.
    newest_ns: Vec<AtomicU64>,
}

enum Bulk {
    None,
    Source(SharedBuffer),
    Sinks(Pool),
}

struct Unit {
    /// Its place in the list of servers.
    server: usize,
    /// Counts attempts, so that the events of an abandoned one are told apart.
    sequence: u32,
    loops_left: Option<u32>,
    operation: Option<Operation>,
}

struct Operation {
    started: Instant,
    state: State,
    attempts: u32,
    /// The attempts that were taken for lost, with no failure to say so.
    overdue: u32,
    failures: Failures,
}

enum State {
    Sent(Attempt),
    /// The watch has yet to decide what follows.
    Failed(Error, Option<RailKey>),
    Paused(Instant),
}

struct Attempt {
    rail: Rail,
    sent: Instant,
    awaits_reply: bool,
    /// The entry for its data, until the server has used it.
    bulk: Option<EntryHandle>,
}

#[derive(Clone, Copy)]
enum Part {
    Request,
    Reply,
    Bulk,
}

impl Load {
    /// A load from `node`, which counts its operations in `tally`.
    pub fn new(node: &Node, spec: LoadSpec, tally: Arc<Mutex<Tally>>) -> Self {
        let unit =
            |server| Mutex::new(Unit { server, sequence: 0, loops_left: None, operation: None });
        let units = (0..spec.concurrency).flat_map(|_| 0..spec.servers.len()).map(unit).collect();
        // Buffers are taken one for each operation, so the units bound the pool.
        let bulk = match spec.work.test {
            Test::Write => Bulk::Source(pattern::source(spec.work.size)),
            Test::Read => {
                Bulk::Sinks(Pool::new(spec.work.size, usize::MAX).holding_nothing_private())
            }
            Test::Ping => Bulk::None,
        };
        let reply_ids = ReplyIds::new(spec.operations());
        let units = Arc::new_cyclic(|this| Units {
            this: this.clone(),
            node: node.clone(),
            newest_ns: spec.servers.iter().map(|_| AtomicU64::new(0)).collect(),
            spec,
            tally,
            units,
            active: Sender::new(0),
            stopping: AtomicBool::new(false),
            verifies_all: AtomicBool::new(false),
            resumed_ns: AtomicU64::new(0),
            reply_ids,
            bulk,
            troubled: Notify::new(),
            suspicion: Mutex::default(),
            leftovers: Mutex::default(),
            created: Instant::now(),
            slowest_ns: AtomicU64::new(0),
        });
        Self { _replies: node.listen(units.reply_ids.entry(), units.clone()).ok(), units }
    }

    /// Does nothing while units are active.
    pub(crate) fn start(&self) {
        let LoadSpec { concurrency, loops, .. } = self.units.spec;
        self.start_part(concurrency, loops, false);
    }

    /// The same with no more than the test's own `concurrency`.
    pub fn start_part(&self, concurrency: usize, loops: Option<u32>, verifies_all: bool) {
        let units = &self.units;
        if self.active() > 0 {
            return;
        }
        units.stopping.store(false, Relaxed);
        units.verifies_all.store(verifies_all, Relaxed);
        let used = &units.units[..units.units.len().min(concurrency * units.spec.servers.len())];
        units.active.send_replace(used.len());
        units.tally.lock().begin(Instant::now());
        tokio::spawn(units.clone().watch(units.node.peer_events()));
        for (index, unit) in used.iter().enumerate() {
            let mut unit = unit.lock();
            unit.loops_left = loops;
            units.issue(index, &mut unit, Instant::now());
        }
    }

    /// Lets the operations in flight end, and starts no more.
    pub fn stop(&self) {
        self.units.stopping.store(true, Relaxed);
    }

    /// Gives up on the operations in flight, without counting them as errors.
    pub fn abort(&self) {
        self.stop();
        for unit in &self.units.units {
            if let Some(mut operation) = unit.lock().operation.take() {
                let now = Instant::now();
                self.units.abandon(&mut operation, State::Paused(now));
                self.units.tally.lock().waited_until(now);
                self.units.retire();
            }
        }
        self.units.leftovers.lock().withdraw(&self.units.node, |_| true);
    }

    pub(crate) fn active(&self) -> usize {
        *self.units.active.borrow()
    }

    /// Waits until no unit is active. Cancel-safe.
    pub async fn idle(&self) {
        self.units.idle().await;
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.abort();
    }
}

/// Hears of a request that has failed, and of bulk data that has moved.
impl Handler for Units {
    fn handle(&self, event: Event) {
        let (index, part, sequence) = split_token(event.token);
        let result = match part {
            Part::Bulk => verify::bulk(&event, self.work()),
            _ => event.result.clone(),
        };
        // The next operation takes the same buffer.
        drop(event);
        let unit = &mut *self.units[index].lock();
        self.handle_part(index, unit, unit.sequence == sequence, part, result);
    }
}

impl Receiver for Units {
    fn receive(&self, reply: &mut Incoming<'_>) {
        let (id, index) = (reply.match_bits().0, self.reply_ids.unit(reply.match_bits().0));
        let Some(unit) = self.units.get(index) else { return };
        let unit = &mut *unit.lock();
        if reply.is_from(self.spec.servers[unit.server]) {
            let is_current = id == self.reply_ids.of(index, unit.sequence);
            let sequence = is_current.then_some(unit.sequence);
            let result = verify::reply(reply.peer(), reply.payload(), self.spec.work, sequence);
            self.handle_part(index, unit, is_current, Part::Reply, result);
        }
    }
}

impl Operation {
    fn due(started: Instant) -> Self {
        let (state, failures) = (State::Paused(started), Failures::default());
        Self { started, state, attempts: 0, overdue: 0, failures }
    }
}

impl Units {
    #[inline]
    fn handle_part(
        &self,
        index: usize,
        unit: &mut Unit,
        is_current: bool,
        part: Part,
        result: Result<(), Error>,
    ) {
        // Wrong data counts even if its attempt was abandoned.
        let is_wrong = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Protocol);
        let operation = match (&mut unit.operation, &result) {
            (Some(_), _) if is_wrong => return self.conclude(index, unit, result),
            (None, Err(error)) if is_wrong => {
                return self.tally.lock().fail(self.spec.work.test, error.clone(), Instant::now());
            }
            (Some(operation), _) if is_current => operation,
            _ => return,
        };
        let State::Sent(attempt) = &mut operation.state else { return };
        match part {
            Part::Request => {}
            Part::Reply => attempt.awaits_reply = false,
            Part::Bulk => attempt.bulk = None,
        }
        if let Err(error) = result {
            let failed = State::Failed(error, Some(key(&attempt.rail)));
            self.abandon(operation, failed);
            self.troubled.notify_one();
        } else if !attempt.awaits_reply && attempt.bulk.is_none() {
            self.conclude(index, unit, Ok(()));
        }
    }

    fn issue(&self, index: usize, unit: &mut Unit, now: Instant) {
        // This also ends the last rail's load, which must be gone before the next is picked.
        unit.operation = Some(Operation::due(now));
        self.attempt(index, unit, now);
    }

    /// Sends the unit's operation on the best rail, with fresh ids and buffers.
    fn attempt(&self, index: usize, unit: &mut Unit, now: Instant) {
        let (Some(this), Some(operation)) = (self.this.upgrade(), &mut unit.operation) else {
            return;
        };
        let LoadSpec { features, timeout, rails, ref servers, .. } = self.spec;
        let work = self.work();
        operation.attempts += 1;
        let rail = match self.node.rail(servers[unit.server], rails, work.size + MESSAGE_LEN) {
            Ok(rail) => rail,
            Err(error) => {
                operation.state = State::Failed(error, None);
                return self.troubled.notify_one();
            }
        };
        unit.sequence = unit.sequence.wrapping_add(1);
        let (server, sequence) = (rail.peer(), unit.sequence);
        let descriptor = match &self.bulk {
            Bulk::None => None,
            Bulk::Source(data) => Some(Descriptor::source(data.clone())),
            Bulk::Sinks(pool) => {
                let Some(mut sink) = pool.try_take() else {
                    let error = Error::new(ErrorKind::Exhausted, "there is no memory for a read")
                        .with_fix("lower the concurrency or the size");
                    operation.state = State::Failed(error, None);
                    return self.troubled.notify_one();
                };
                pattern::poison(&mut sink, work.check);
                Some(Descriptor::sink(sink))
            }
        };
        let reply_id = self.reply_ids.of(index, sequence);
        let (service, message, bulk) = match descriptor {
            None => {
                let body = RequestBody::Ping { sequence, sent_at: [0; 2] };
                (Service::Ping, Request { features, reply_id, body }.encode(), None)
            }
            Some(descriptor) => {
                let (bulk_id, token) = (fresh_id(), token(index, Part::Bulk, sequence));
                // A failure to attach comes back as an event, like any other.
                let entry =
                    self.node.attach(data_entry(server, bulk_id), descriptor, this.clone(), token);
                let body = RequestBody::Bulk { bulk_id, work };
                (Service::Bulk, Request { features, reply_id, body }.encode(), entry.ok())
            }
        };
        let deadline =
            if now == operation.started { now + timeout } else { self.deadline(operation) };
        let request = self.node.put_copy(server, service.portal(), service.bits(), &message);
        request.on(&rail).deadline(deadline).submit(this, token(index, Part::Request, sequence));
        operation.state = State::Sent(Attempt { rail, sent: now, awaits_reply: true, bulk });
    }

    /// Counts the unit's operation, and issues its next or retires it.
    fn conclude(&self, index: usize, unit: &mut Unit, result: Result<(), Error>) {
        let Some(operation) = &mut unit.operation else { return };
        let now = Instant::now();
        let failed = result.is_err();
        let fatal = result
            .as_ref()
            .is_err_and(|error| self.spec.stop_on_error || error.kind() == ErrorKind::ShutDown);
        match (result, &operation.state) {
            (Err(error), _) => self.tally.lock().fail(self.spec.work.test, error, now),
            (Ok(()), State::Sent(Attempt { rail, sent, .. })) => {
                let (again, latency) = (operation.attempts > 1, now - operation.started);
                let nanos = if again { now - *sent } else { latency }.as_nanos() as u64;
                if nanos > self.slowest_ns.load(Relaxed) {
                    self.slowest_ns.fetch_max(nanos, Relaxed);
                }
                if rail.gateway().is_some() {
                    self.newest_ns[unit.server].fetch_max(self.nanos(*sent), Relaxed);
                }
                let stream = (key(rail), rail.peer().pid, self.spec.work.test);
                self.tally.lock().succeed(stream, latency, now, again);
            }
            (Ok(()), _) => {}
        }
        if let State::Sent(Attempt { bulk: Some(entry), .. }) = operation.state {
            self.withdraw(entry);
        }
        unit.loops_left = unit.loops_left.map(|left| left.saturating_sub(1));
        if fatal || unit.loops_left == Some(0) || self.stopping.load(Relaxed) {
            unit.operation = None;
            self.retire();
        } else if failed {
            // Without a route the next one fails on the spot, and the watch would never yield.
            unit.operation = Some(Operation::due(now + TICK));
        } else {
            self.issue(index, unit, now);
        }
    }

    /// Ends the operation's attempt, if it has one.
    fn abandon(&self, operation: &mut Operation, next: State) {
        let bulk = match operation.state {
            State::Sent(Attempt { bulk, .. }) => bulk,
            _ => None,
        };
        operation.state = next;
        if let Some(entry) = bulk {
            self.withdraw(entry);
        }
    }

    fn withdraw(&self, bulk: EntryHandle) {
        if self.spec.work.test == Test::Read {
            return self.node.unlink(bulk);
        }
        let until = Instant::now() + self.spec.timeout;
        self.leftovers.lock().keep(&self.node, bulk, until, self.units.len());
    }

    fn work(&self) -> Work {
        let work = self.spec.work;
        if self.verifies_all.load(Relaxed) { work.verified() } else { work }
    }

    fn deadline(&self, operation: &Operation) -> Instant {
        let resumed = self.created + Duration::from_nanos(self.resumed_ns.load(Relaxed));
        operation.started.max(resumed) + self.spec.timeout
    }

    fn retire(&self) {
        self.active.send_modify(|active| *active -= 1);
    }

    async fn idle(&self) {
        let _ = self.active.subscribe().wait_for(|&active| active == 0).await;
    }

    fn nanos(&self, time: Instant) -> u64 {
        (time - self.created).as_nanos() as u64
    }
}

fn token(index: usize, part: Part, sequence: u32) -> u64 {
    (index as u64) << 34 | (part as u64) << 32 | u64::from(sequence)
}

fn split_token(token: u64) -> (usize, Part, u32) {
    let part = match token >> 32 & 3 {
        0 => Part::Request,
        1 => Part::Reply,
        _ => Part::Bulk,
    };
    ((token >> 34) as usize, part, token as u32)
}
