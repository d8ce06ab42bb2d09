//! A test's client: units that each keep one operation in flight.
//!
//! A unit's next request is issued from the handler of its last reply, so the work stays on the
//! shard that owns the connection.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hdrhistogram::Histogram;
use lnet_core::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, Event, EventKind, Handler, Node, Pool,
    ProcessId, SharedBuffer,
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{
    call::{data_entry, fresh_id, next_loss, no_reply},
    console::unreadable,
    pattern, sample,
    wire::{MESSAGE_LEN, Reply, ReplyBody, Request, RequestBody, Status, Test, Work},
};

#[derive(Clone)]
pub(crate) struct LoadSpec {
    pub(crate) work: Work,
    pub(crate) features: u32,
    pub(crate) servers: Vec<ProcessId>,
    /// Units for each server.
    pub(crate) concurrency: usize,
    /// `None` runs until stopped.
    pub(crate) loops: Option<u32>,
    pub(crate) stop_on_error: bool,
    pub(crate) timeout: Duration,
}

/// What has been done. Several loads may add to one.
pub(crate) struct Tally {
    pub(crate) done: u64,
    pub(crate) bulk_errors: u64,
    pub(crate) ping_errors: u64,
    pub(crate) expired: u64,
    pub(crate) first_error: Option<Error>,
    pub(crate) last_done: Option<Instant>,
    pub(crate) latencies: Histogram<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            done: 0,
            bulk_errors: 0,
            ping_errors: 0,
            expired: 0,
            first_error: None,
            last_done: None,
            latencies: sample::histogram(),
        }
    }
}

/// A test that can be run more than once with the same buffers. Dropping it aborts it.
pub(crate) struct Load(Arc<Units>);

struct Units {
    this: Weak<Self>,
    node: Node,
    spec: LoadSpec,
    tally: Arc<Mutex<Tally>>,
    units: Vec<Mutex<Unit>>,
    active: watch::Sender<usize>,
    stopping: AtomicBool,
    messages: Pool,
    bulk: Bulk,
}

enum Bulk {
    None,
    Source(SharedBuffer),
    Sinks(Pool),
}

struct Unit {
    server: ProcessId,
    /// Counts operations, so that the events of an abandoned one are ignored.
    sequence: u32,
    loops_left: Option<u32>,
    operation: Option<Operation>,
}

struct Operation {
    started: Instant,
    /// The entries that the server has yet to use.
    reply: Option<EntryHandle>,
    bulk: Option<EntryHandle>,
}

#[derive(Clone, Copy)]
enum Part {
    Request,
    Reply,
    Bulk,
}

impl Load {
    pub(crate) fn new(node: &Node, spec: LoadSpec, tally: Arc<Mutex<Tally>>) -> Self {
        let unit =
            |&server| Mutex::new(Unit { server, sequence: 0, loops_left: None, operation: None });
        let units = (0..spec.concurrency).flat_map(|_| &spec.servers).map(unit).collect();
        // Buffers are taken one for each operation, so the units bound both pools.
        let bulk = match spec.work.test {
            Test::Write => Bulk::Source(pattern::source(spec.work.size)),
            Test::Read => Bulk::Sinks(Pool::new(spec.work.size, usize::MAX)),
            Test::Ping => Bulk::None,
        };
        Self(Arc::new_cyclic(|this| Units {
            this: this.clone(),
            node: node.clone(),
            spec,
            tally,
            units,
            active: watch::Sender::new(0),
            stopping: AtomicBool::new(false),
            messages: Pool::new(MESSAGE_LEN, usize::MAX),
            bulk,
        }))
    }

    /// Does nothing while units are active.
    pub(crate) fn start(&self) {
        let units = &self.0;
        if self.active() > 0 {
            return;
        }
        units.stopping.store(false, Relaxed);
        units.active.send_replace(units.units.len());
        tokio::spawn(units.clone().watch(units.node.peer_events()));
        for (index, unit) in units.units.iter().enumerate() {
            let mut unit = unit.lock();
            unit.loops_left = units.spec.loops;
            units.issue(index, &mut unit, Instant::now());
        }
    }

    /// Lets the operations in flight end, and starts no more.
    pub(crate) fn stop(&self) {
        self.0.stopping.store(true, Relaxed);
    }

    /// Gives up on the operations in flight, without counting them as errors.
    pub(crate) fn abort(&self) {
        self.stop();
        for unit in &self.0.units {
            if self.0.withdraw(&mut unit.lock()).is_some() {
                self.0.retire();
            }
        }
    }

    pub(crate) fn active(&self) -> usize {
        *self.0.active.borrow()
    }

    /// Waits until no unit is active. Cancel-safe.
    pub(crate) async fn idle(&self) {
        self.0.idle().await;
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.abort();
    }
}

impl Handler for Units {
    fn handle(&self, event: Event) {
        let (index, part, sequence) = split_token(event.token);
        if matches!(part, Part::Request) && event.result.is_ok() {
            return;
        }
        let mut unit = self.units[index].lock();
        let current = unit.sequence == sequence;
        let Some(operation) = unit.operation.as_mut().filter(|_| current) else { return };
        let result = match part {
            Part::Request => event.result,
            Part::Reply => {
                operation.reply = None;
                self.check_reply(event, sequence)
            }
            Part::Bulk => {
                operation.bulk = None;
                self.check_bulk(event)
            }
        };
        if result.is_err() || (operation.reply.is_none() && operation.bulk.is_none()) {
            self.conclude(index, &mut unit, result);
        }
    }
}

impl Units {
    fn issue(&self, index: usize, unit: &mut Unit, now: Instant) {
        let Some(this) = self.this.upgrade() else { return };
        let (LoadSpec { work, features, timeout, .. }, server) = (&self.spec, unit.server);
        unit.sequence = unit.sequence.wrapping_add(1);
        let sequence = unit.sequence;
        // A failure to attach comes back as an event, like any other.
        let offer = |part, descriptor| {
            let (id, token) = (fresh_id(), token(index, part, sequence));
            (id, self.node.attach(data_entry(server, id), descriptor, this.clone(), token).ok())
        };
        let descriptor = match &self.bulk {
            Bulk::None => None,
            Bulk::Source(data) => Some(Descriptor::source(data.clone())),
            Bulk::Sinks(pool) => {
                let mut sink = take(pool);
                pattern::poison(&mut sink, work.check);
                Some(Descriptor::sink(sink))
            }
        };
        let (body, bulk) = match descriptor.map(|descriptor| offer(Part::Bulk, descriptor)) {
            Some((bulk_id, entry)) => (RequestBody::Bulk { bulk_id, work: *work }, entry),
            None => (RequestBody::Ping { sequence, sent_at: [0; 2] }, None),
        };
        let (reply_id, reply) = offer(Part::Reply, Descriptor::sink(take(&self.messages)));
        unit.operation = Some(Operation { started: now, reply, bulk });

        let mut message = take(&self.messages);
        message.copy_from_slice(&Request { features: *features, reply_id, body }.encode());
        let request =
            self.node.put(server, body.service().portal(), body.service().bits(), message);
        request.timeout(*timeout).submit(this, token(index, Part::Request, sequence));
    }

    fn check_reply(&self, event: Event, sequence: u32) -> Result<(), Error> {
        let (peer, work) = (event.peer, self.spec.work);
        let reply = received(&event)?.and_then(|bytes| Reply::decode(work.service(), bytes));
        match reply.ok_or_else(|| unreadable(peer))? {
            Reply { status: Status::OK, body, .. } => {
                let fits = work.test != Test::Ping || body == ReplyBody::Ping { sequence };
                if fits { Ok(()) } else { Err(unreadable(peer)) }
            }
            Reply { status, .. } => {
                let cause = format!("a {} failed at {peer}: {status}", work.test);
                Err(Error::new(ErrorKind::Rejected, cause))
            }
        }
    }

    fn check_bulk(&self, event: Event) -> Result<(), Error> {
        let Work { size, check, .. } = self.spec.work;
        let intact = received(&event)?.is_none_or(|data| pattern::is_intact(data, check));
        let cause = match event.accepted {
            moved if moved != size => format!("{} moved {moved} bytes of {size}", event.peer),
            _ if !intact => format!("the data from {} is damaged", event.peer),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Protocol, cause))
    }

    /// Counts the unit's operation, and issues its next or retires it.
    fn conclude(&self, index: usize, unit: &mut Unit, result: Result<(), Error>) {
        let Some(started) = self.withdraw(unit) else { return };
        let now = Instant::now();
        let fatal = result
            .as_ref()
            .is_err_and(|error| self.spec.stop_on_error || error.kind() == ErrorKind::ShutDown);
        let mut tally = self.tally.lock();
        match result {
            Ok(()) => {
                tally.done += 1;
                tally.last_done = Some(now);
                tally.latencies.saturating_record((now - started).as_nanos() as u64);
            }
            Err(error) => {
                let ping = self.spec.work.test == Test::Ping;
                *if ping { &mut tally.ping_errors } else { &mut tally.bulk_errors } += 1;
                tally.expired += u64::from(error.kind() == ErrorKind::TimedOut);
                tally.first_error.get_or_insert(error);
            }
        }
        drop(tally);
        unit.loops_left = unit.loops_left.map(|left| left.saturating_sub(1));
        if fatal || unit.loops_left == Some(0) || self.stopping.load(Relaxed) {
            self.retire();
        } else {
            self.issue(index, unit, now);
        }
    }

    /// Ends the unit's operation, and returns when it started.
    fn withdraw(&self, unit: &mut Unit) -> Option<Instant> {
        let Operation { started, reply, bulk } = unit.operation.take()?;
        reply.into_iter().chain(bulk).for_each(|entry| self.node.unlink(entry));
        Some(started)
    }

    fn retire(&self) {
        self.active.send_modify(|active| *active -= 1);
    }

    async fn idle(&self) {
        let _ = self.active.subscribe().wait_for(|&active| active == 0).await;
    }

    /// Fails the operations that are overdue, or whose server is lost, until all units retire.
    async fn watch(
        self: Arc<Self>,
        mut peers: tokio::sync::broadcast::Receiver<lnet_core::PeerEvent>,
    ) {
        let timeout = self.spec.timeout;
        let tick = (timeout / 10).clamp(Duration::from_millis(1), Duration::from_secs(1));
        loop {
            let loss = tokio::select! {
                () = self.idle() => return,
                loss = next_loss(&mut peers) => Some(loss),
                () = tokio::time::sleep(tick) => None,
            };
            for (index, unit) in self.units.iter().enumerate() {
                let mut unit = unit.lock();
                let overdue = |operation: &Operation| operation.started.elapsed() >= timeout;
                let error = match &loss {
                    Some((peer, error)) if *peer == unit.server => error.clone(),
                    _ if unit.operation.as_ref().is_some_and(overdue) => {
                        no_reply(unit.server, timeout)
                    }
                    _ => continue,
                };
                self.conclude(index, &mut unit, Err(error));
            }
        }
    }
}

pub(crate) fn take(pool: &Pool) -> Buffer {
    pool.try_take().unwrap_or_else(|| Buffer::zeroed(pool.buffer_size()))
}

/// The bytes that an entry's event brought, if it was a sink.
fn received(event: &Event) -> Result<Option<&[u8]>, Error> {
    event.result.clone()?;
    if event.kind == EventKind::Unlink {
        return Err(Error::shut_down());
    }
    Ok(event.buffer.as_ref().map(|buffer| &buffer[..event.accepted]))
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
