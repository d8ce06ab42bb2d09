//! What a run found.

use std::{fmt, ops::AddAssign, time::Duration};

use crate::{Simulation, Weather};

/// The outcome of one run. It prints any violations, with the command that replays them.
#[derive(Clone, Debug)]
pub struct Report {
    /// What was run.
    pub simulation: Simulation,
    /// How many nodes it had.
    pub nodes: usize,
    /// The faults that it drew from.
    pub weather: Weather,
    /// How long it took in virtual time.
    pub elapsed: Duration,
    /// A hash of every message, outcome and fault, with their times.
    pub digest: u64,
    /// How much happened.
    pub tally: Tally,
    /// Empty if the run passed.
    pub violations: Vec<Violation>,
}

/// One broken promise.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The checker that found it.
    pub check: Check,
    /// When it was found, in virtual time.
    pub at: Duration,
    /// What was wrong.
    pub detail: String,
}

/// The promises that every run is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Every operation has exactly one last event, and none after it.
    EndsOnce,
    /// That event comes by the operation's deadline.
    Deadline,
    /// A PUT or GET reaches its target at most once.
    AtMostOnce,
    /// It never does if its error says that it cannot have arrived.
    NotArrived,
    /// An acknowledged PUT has been stored.
    Acknowledged,
    /// Data, and the name of its sender, arrive as they were sent.
    Intact,
    /// A quiet node holds no credit, load, operation or router buffer.
    Conserved,
    /// Every buffer of the workload returns to its pool.
    Buffers,
    /// A driver never holds more messages than it has credits.
    Credits,
    /// Operations succeed again within 10 s of the last fault's end.
    Recovers,
    /// Nothing fails unless something is broken.
    NoFailure,
    /// No message goes round a routing loop without end.
    Loops,
    /// Healthy nodes with no work send nothing but gateway checks.
    Idle,
    /// No task or handler panics.
    NoPanic,
}

/// Counts that show what a run exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Operations started.
    pub operations: u64,
    /// Those that failed.
    pub failed: u64,
    /// Those of the failed that may have arrived.
    pub unknown: u64,
    /// Faults put in.
    pub faults: u64,
    /// Messages that the network delivered, the nodes' own included.
    pub messages: u64,
    /// Messages that nodes sent again on another path.
    pub resent: u64,
    /// Messages that routers passed on.
    pub forwarded: u64,
    /// Messages that had to wait for a router's buffer.
    pub held_back: u64,
    /// GETs that were answered with no REPLY.
    pub direct_gets: u64,
    /// RDMA connection requests, and answers to them, that a kernel dropped.
    pub dropped_handshakes: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.operations += other.operations;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.faults += other.faults;
        self.messages += other.messages;
        self.resent += other.resent;
        self.forwarded += other.forwarded;
        self.held_back += other.held_back;
        self.direct_gets += other.direct_gets;
        self.dropped_handshakes += other.dropped_handshakes;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operations, failed, unknown, direct_gets, faults, .. } = self;
        let Self { messages, resent, forwarded, held_back, .. } = self;
        write!(
            f,
            "{faults} faults; {operations} operations ({failed} failed, {unknown} of them with an \
             unknown outcome); {messages} messages ({resent} resent, {forwarded} forwarded, \
             {held_back} held back, {direct_gets} direct GETs)"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let Self { simulation, nodes, weather, elapsed, digest, violations, .. } = self;
        let verdict = if violations.is_empty() { "passed" } else { "FAILED" };
        let seed = simulation.seed;
        write!(f, "seed {seed} {verdict}: {nodes} nodes, {weather:?}, ")?;
        write!(f, "{elapsed:.1?} of virtual time, digest {digest:016x}")?;
        if violations.is_empty() {
            return Ok(());
        }
        for Violation { check, at, detail } in violations.iter().take(SHOWN) {
            write!(f, "\n  {check:?} at {at:.3?}: {detail}")?;
        }
        if violations.len() > SHOWN {
            write!(f, "\n  and {} more", violations.len() - SHOWN)?;
        }
        write!(f, "\n  replay: cargo run -p lnet-sim -- --trace --seed {seed}")?;
        simulation.nodes.map_or(Ok(()), |nodes| write!(f, " --nodes {nodes}"))
    }
}
