//! A test node's one session, with its batches and tests.

use std::{sync::Arc, time::Duration};

use lnet_core::{Buffer, Net, Node, ProcessId, Rails, SharedBuffer};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::memory::Memory;
use crate::{
    console::known_peer,
    load::{Load, LoadSpec, Tally},
    pauses::Pauses,
    sample::{LONGEST_SAMPLE, Question, Sample, rails},
    wire::{AddTest, BatchAction, Counters, Name, SessionId, Status},
};

/// How long a session outlives its console's last request.
pub(super) const SESSION_TIMEOUT: Duration = Duration::from_secs(100);
/// How long a client waits for an operation, as a kernel does.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(64);

/// Once a run's time is up, its load outlives the console's last request by this long. The second
/// applies when the console's connection has broken.
const SILENCE: Duration = Duration::from_secs(5);
const ORPHANED_SILENCE: Duration = Duration::from_secs(1);

const MOST_TESTS: usize = 8192;

pub(super) struct Session {
    pub(super) id: SessionId,
    pub(super) name: Name,
    pub(super) features: u32,
    /// The console, by each of its NIDs.
    pub(super) console: Vec<ProcessId>,
    /// The console makes the session once for each of our NIDs that it knows.
    pub(super) references: u32,
    pub(super) last_heard: Instant,
    /// A connection of the console's broke, and it has said nothing since.
    pub(super) orphaned: bool,
    tally: Arc<Mutex<Tally>>,
    rails: Rails,
    /// The last sample, and the serial of the request for it.
    sampled: Option<(u64, SharedBuffer)>,
    started: Instant,
    pauses: Pauses,
    /// How long the console means to run each batch. Lustre's protocol does not say.
    run_time: Option<Duration>,
    /// When that time is up for the batch that was run last.
    run_ends: Option<Instant>,
    tests: Vec<Added>,
    memory: Memory,
}

struct Added {
    batch: u64,
    list_id: u64,
    /// A client's test.
    spec: Option<LoadSpec>,
    /// Made when the batch runs, and freed when it has ended.
    load: Option<Load>,
}

impl Session {
    pub(super) fn new(
        node: &Node,
        id: SessionId,
        name: Name,
        features: u32,
        console: ProcessId,
        memory: Memory,
    ) -> Self {
        let now = Instant::now();
        let nids = known_peer(node, console).map_or(vec![console.nid], |known| known.nids);
        let console = nids.into_iter().map(|nid| ProcessId::new(nid, console.pid)).collect();
        Self {
            id,
            name,
            features,
            console,
            references: 1,
            last_heard: now,
            orphaned: false,
            tally: Arc::default(),
            rails: Rails::Network,
            sampled: None,
            started: now,
            pauses: Pauses::watch(),
            run_time: None,
            run_ends: None,
            tests: Vec::new(),
            memory,
        }
    }

    /// Whether this is a request for a client's test that has been obeyed already.
    pub(super) fn has_added(&self, test: &AddTest) -> bool {
        let is_it = |added: &Added| added.spec.is_some() && added.list_id == test.list_id;
        test.is_client && self.batch(test.batch).any(is_it)
    }

    /// Checks that there is room for a test. A server's has no `servers`, and gives no load.
    pub(super) fn admit(
        &self,
        test: &AddTest,
        servers: Vec<ProcessId>,
    ) -> Result<Option<LoadSpec>, Status> {
        if self.batch(test.batch).any(Added::is_running) {
            return Err(Status::BUSY);
        }
        let lists = self.tests.iter().filter_map(|added| added.spec.as_ref());
        let listed = lists.map(|spec| spec.servers.len()).sum::<usize>() + servers.len();
        if self.tests.len() >= MOST_TESTS || !self.memory.holds(self.tests.len() + 1, listed) {
            return Err(Status::NO_MEMORY);
        }
        let spec = test.is_client.then(|| LoadSpec {
            work: test.work,
            features: self.features,
            servers,
            rails: self.rails,
            concurrency: test.concurrency as usize,
            loops: Some(test.loops).filter(|&loops| loops != u32::MAX),
            stop_on_error: test.stop_on_error,
            timeout: TEST_TIMEOUT,
        });
        let batch = self.batch(test.batch).filter_map(|added| added.spec.as_ref());
        if self.memory.fits(batch.chain(&spec)) { Ok(spec) } else { Err(Status::NO_MEMORY) }
    }

    pub(super) fn add(&mut self, test: &AddTest, spec: Option<LoadSpec>) {
        self.tests.push(Added { batch: test.batch, list_id: test.list_id, spec, load: None });
    }

    /// Returns the count of what is active.
    pub(super) fn control(
        &mut self,
        node: &Node,
        batch: u64,
        action: BatchAction,
    ) -> Result<u32, Status> {
        for added in &mut self.tests {
            added.load.take_if(|load| load.active() == 0);
        }
        if self.batch(batch).next().is_none() {
            return Err(Status::NOT_FOUND);
        }
        let running = self.batch(batch).filter(|added| added.is_running()).count();
        match action {
            BatchAction::Run if running == 0 => self.run(node, batch)?,
            BatchAction::Run => {}
            BatchAction::Stop { abort } => {
                let loads = self.batch(batch).filter_map(|added| added.load.as_ref());
                loads.for_each(if abort { Load::abort } else { Load::stop });
            }
            BatchAction::Query { test: 0 } => return Ok(running as u32),
            BatchAction::Query { test } => {
                let added = self.batch(batch).nth(test as usize - 1).ok_or(Status::NOT_FOUND)?;
                return Ok(added.load.as_ref().map_or(0, Load::active) as u32);
            }
        }
        Ok(0)
    }

    /// When to take the console for gone, and stop the load that it started.
    pub(super) fn load_ends(&self) -> Option<Instant> {
        let silence = if self.orphaned { ORPHANED_SILENCE } else { SILENCE };
        Some(self.run_ends?.max(self.last_heard + silence))
    }

    pub(super) fn end_load(&mut self) {
        self.run_ends = None;
        for added in &mut self.tests {
            added.load = None;
        }
    }

    /// Adds the session's counters to the node's.
    pub(super) fn counters(&self, node: Counters) -> Counters {
        let running = self.tests.iter().filter(|added| added.is_running());
        let mut batches: Vec<_> = running.map(|added| added.batch).collect();
        batches.sort_unstable();
        batches.dedup();
        let tally = self.tally.lock();
        let errors = tally.bulk_errors + tally.ping_errors;
        Counters {
            session_ms: self.started.elapsed().as_millis() as u32,
            running_batches: batches.len() as u32,
            bulk_errors: tally.bulk_errors as u32,
            ping_errors: tally.ping_errors as u32,
            rpc_errors: node.rpc_errors.wrapping_add(errors as u32),
            rpcs_sent: (tally.done + errors) as u32,
            rpcs_expired: tally.expired as u32,
            ..node
        }
    }

    /// The reply to a request for a sample. `net` is the network that it came by.
    pub(super) fn sample(
        &mut self,
        node: &Node,
        net: Net,
        question: Question,
    ) -> Option<SharedBuffer> {
        if let (Some(serial), Some((last, reply))) = (question.serial, &self.sampled)
            && serial <= *last
        {
            return Some(reply.clone());
        }
        self.rails = rails(question.all_rails, question.fallback);
        self.run_time = question.run_ms.map(|ms| Duration::from_millis(ms.into()));
        let mut sample = Sample::take(node, Some(net).filter(|_| !question.all_rails));
        let running = self.tests.iter().any(Added::is_running);
        let mut tally = self.tally.lock();
        if running {
            tally.waited_until(Instant::now());
        }
        let (mut history, latencies) = tally.take_journey();
        drop(tally);
        if let Some(latest) = self.tests.iter().rev().find_map(|added| added.spec.as_ref()) {
            history.find_missed_rails(node, &latest.servers, latest.rails);
        }
        (sample.history, sample.latencies) = (Some(history), latencies);
        sample.paused_s = self.pauses.seconds();

        let mut json = serde_json::to_vec(&sample).ok()?;
        if json.len() > LONGEST_SAMPLE {
            sample.history.as_mut()?.rails = None;
            json = serde_json::to_vec(&sample).ok()?;
        }
        let reply = Buffer::copy_of(&json).freeze();
        self.sampled = question.serial.map(|serial| (serial, reply.clone()));
        Some(reply)
    }

    fn run(&mut self, node: &Node, batch: u64) -> Result<(), Status> {
        let together = self.tests.iter().filter(|added| added.batch == batch || added.is_running());
        if !self.memory.fits(together.filter_map(|added| added.spec.as_ref())) {
            return Err(Status::NO_MEMORY);
        }
        let specs = self.batch(batch).filter_map(|added| added.spec.as_ref());
        LoadSpec::check_memory(specs).map_err(|_| Status::NO_MEMORY)?;
        self.run_ends = self.run_time.map(|time| Instant::now() + time);
        for added in self.tests.iter_mut().filter(|added| added.batch == batch) {
            added.load = added.spec.clone().map(|spec| Load::new(node, spec, self.tally.clone()));
            added.load.iter().for_each(Load::start);
        }
        Ok(())
    }

    fn batch(&self, batch: u64) -> impl Iterator<Item = &Added> {
        self.tests.iter().filter(move |added| added.batch == batch)
    }
}

impl Added {
    fn is_running(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.active() > 0)
    }
}
