//! The record of every operation, and the checks on it.

use std::{fmt, sync::LazyLock, time::Duration};

use lnet_core::{Error, Event, EventKind, MAX_PAYLOAD, ProcessId, Rails};
use tokio::time::Instant;

use crate::{Check, journal::Journal, topology::Topology};

/// How late a last event may be. The core's timer gathers deadlines that lie within 5 ms.
const GRACE: Duration = Duration::from_millis(10);
/// How much longer a driver may keep a GET's buffer, once data can arrive in it.
const LENT: Duration = Duration::from_millis(250);

/// Every payload is a stretch of this.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * MAX_PAYLOAD];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Put,
    AckedPut,
    Get,
}

/// What is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) kind: Kind,
    pub(crate) from: usize,
    /// `None` if the target is on a network that nobody is on.
    pub(crate) to: Option<usize>,
    pub(crate) target: ProcessId,
    pub(crate) rails: Rails,
    pub(crate) len: usize,
    /// Where its content starts in the noise.
    pub(crate) content: usize,
    pub(crate) timeout: Duration,
}

/// What became of it.
pub(crate) struct Operation {
    id: u64,
    pub(crate) request: Request,
    source: lnet_core::Pid,
    started: Instant,
    /// How often it reached its target, whole or not.
    arrivals: u32,
    stored: bool,
    pub(crate) outcome: Option<Result<(), Error>>,
}

impl Request {
    pub(crate) fn content(&self) -> &'static [u8] {
        &NOISE[self.content..][..self.len]
    }
}

impl Operation {
    pub(crate) fn new(id: u64, request: Request, source: lnet_core::Pid) -> Self {
        let started = Instant::now();
        Self { id, request, source, started, arrivals: 0, stored: false, outcome: None }
    }

    /// Takes an event at the initiator.
    pub(crate) fn initiator_saw(&mut self, event: &Event, journal: &Journal) {
        if self.outcome.is_some() {
            let detail = format!("{self} had a {:?} event after its last", event.kind);
            return journal.violate(Check::EndsOnce, detail);
        }
        if !event.unlinked {
            return;
        }
        self.outcome = Some(event.result.clone());
        let error = event.result.as_ref().err();
        journal
            .record("end", (self.id, error.map(|error| (error.cause(), error.may_have_arrived()))));
        let took = self.started.elapsed();
        let lent = if self.request.kind == Kind::Get { LENT } else { Duration::ZERO };
        if took > self.request.timeout + GRACE + lent {
            journal.violate(Check::Deadline, format!("{self} took {took:?}"));
        }
        match (error, self.request.kind) {
            (Some(error), _) => {
                journal.tally().failed += 1;
                journal.tally().unknown += u64::from(error.may_have_arrived());
            }
            (None, Kind::AckedPut) if !self.stored || event.accepted != self.request.len => {
                journal.violate(Check::Acknowledged, format!("{self} is not stored"));
            }
            (None, Kind::Get) => self.check_data(event, journal),
            (None, _) => {}
        }
        if event.buffer.is_none() && event.payload.is_none() {
            journal.violate(Check::Buffers, format!("{self} did not hand its buffer back"));
        }
    }

    /// Takes an event at the target.
    pub(crate) fn target_saw(&mut self, event: &Event, topology: &Topology, journal: &Journal) {
        journal.record("arrive", (self.id, event.result.is_ok()));
        self.arrivals += 1;
        if self.arrivals > 1 {
            return journal.violate(Check::AtMostOnce, format!("{self} arrived again"));
        }
        let nids = &topology.hosts[self.request.from].nids;
        if event.peer.pid != self.source || !nids.contains(&event.peer.nid) {
            journal.violate(Check::Intact, format!("{self} seems to come from {}", event.peer));
        }
        if event.kind == EventKind::Put && event.result.is_ok() {
            self.stored = true;
            self.check_data(event, journal);
        }
    }

    /// The checks that have to wait until nothing more can arrive.
    pub(crate) fn audit(&self, may_fail: bool, journal: &Journal) {
        let must_succeed = !may_fail && self.request.to.is_some();
        match &self.outcome {
            None => journal.violate(Check::EndsOnce, format!("{self} never ended")),
            Some(Err(error)) if self.arrivals > 0 && !error.may_have_arrived() => {
                journal.violate(Check::NotArrived, format!("{self} arrived, despite {error:?}"));
            }
            Some(Err(error)) if must_succeed => {
                journal.violate(Check::NoFailure, format!("{self} failed with {error:?}"));
            }
            Some(Ok(())) if must_succeed && self.arrivals == 0 => {
                journal.violate(Check::NoFailure, format!("{self} never arrived"));
            }
            Some(_) => {}
        }
    }

    fn check_data(&self, event: &Event, journal: &Journal) {
        let data = event.buffer.as_ref().and_then(|buffer| buffer.get(..event.accepted));
        if data != Some(self.request.content()) {
            journal.violate(Check::Intact, format!("{self} moved other data than it was given"));
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { kind, from, target, rails, len, timeout, .. } = self.request;
        write!(f, "operation {} ({kind:?} of {len} bytes from host {from} to {target}, ", self.id)?;
        write!(f, "{rails:?} rails, {timeout:?})")
    }
}
