//! The task that finds the operations which are stuck, and reissues or fails them.
//!
//! A rail that fails names its operations. But a server answers by a gateway of its own choice, and
//! a later hop can fail unseen, so an operation is also taken for lost when it is far slower than
//! recent ones and there is a reason to suspect the network. A link that is only slow gives none.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use foldhash::HashSet;
use lnet_core::{EntryHandle, Node, PeerEvent};
use tokio::{sync::broadcast, time::Instant};

use super::{
    Attempt, State, Unit, Units,
    tally::{RailKey, key},
};
use crate::{
    call::{next_loss, no_reply},
    pauses,
    retry::TICK,
};

/// An attempt is overdue at this many times the slowest of the recent ones, and never sooner than
/// `LEAST_PATIENCE`.
const OVERDUE: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_millis(400);
/// What is left of the slowest latency after a look that found successes.
const DECAY: f64 = 0.98;
/// The most entries of abandoned attempts that stay attached, for each unit.
const LEFTOVERS_PER_UNIT: usize = 8;

/// The reasons to think that messages are being lost.
#[derive(Default)]
pub(super) struct LossSigns {
    /// A while after the last loss.
    until: Option<Instant>,
    /// The two ends need not agree about when these have recovered.
    failed: HashSet<RailKey>,
    slowest: Option<Duration>,
}

/// The entries of abandoned attempts, oldest first.
///
/// A server may yet come for a write's data. If that had gone, its fetch would hold a sink until it
/// timed out.
#[derive(Default)]
pub(super) struct Leftovers(VecDeque<(Instant, EntryHandle)>);

impl Leftovers {
    pub(super) fn keep(&mut self, node: &Node, entry: EntryHandle, until: Instant, units: usize) {
        self.0.push_back((until, entry));
        if self.0.len() > units * LEFTOVERS_PER_UNIT {
            self.0.pop_front().into_iter().for_each(|(_, entry)| node.unlink(entry));
        }
    }

    pub(super) fn withdraw(&mut self, node: &Node, due: impl Fn(Instant) -> bool) {
        while let Some(&(_, entry)) = self.0.front().filter(|&&(until, _)| due(until)) {
            self.0.pop_front();
            node.unlink(entry);
        }
    }
}

impl Units {
    /// Runs until all units retire.
    pub(super) async fn watch(self: Arc<Self>, mut peers: broadcast::Receiver<PeerEvent>) {
        let tick = (self.spec.timeout / 10).clamp(Duration::from_millis(1), TICK);
        loop {
            let looked = Instant::now();
            let lost = tokio::select! {
                () = self.idle() => return,
                (peer, _) = next_loss(&mut peers) => Some(peer.nid),
                () = self.troubled.notified() => None,
                () = tokio::time::sleep(tick) => None,
            };
            if !pauses::since(looked).is_zero() {
                self.resumed_ns.store(self.nanos(Instant::now()), Relaxed);
            }
            let gateway = |nid| self.node.routes().iter().any(|known| known.route.gateway() == nid);
            self.look(lost.is_some_and(gateway));
        }
    }

    fn look(&self, gateway_lost: bool) {
        let (now, mut suspicion) = (Instant::now(), self.suspicion.lock());
        if gateway_lost {
            suspicion.until = Some(now + self.spec.timeout);
        }
        let slowest = Duration::from_nanos(self.slowest_ns.swap(0, Relaxed));
        if !slowest.is_zero() {
            let earlier = suspicion.slowest.unwrap_or_default().mul_f64(DECAY);
            suspicion.slowest = Some(earlier.max(slowest));
        }
        for (index, unit) in self.units.iter().enumerate() {
            self.tend(index, &mut unit.lock(), &mut suspicion, now);
        }
        self.leftovers.lock().withdraw(&self.node, |until| until <= now);
    }

    fn tend(&self, index: usize, unit: &mut Unit, suspicion: &mut LossSigns, now: Instant) {
        let (server, timeout) = (self.spec.servers[unit.server], self.spec.timeout);
        let Some(operation) = &mut unit.operation else { return };
        if now >= self.deadline(operation) {
            let error = match &operation.state {
                State::Failed(error, _) => error.clone(),
                _ => no_reply(server, timeout),
            };
            return self.conclude(index, unit, Err(error));
        }
        let (error, rail) = match &operation.state {
            State::Failed(error, rail) => (error.clone(), *rail),
            State::Paused(until) if now >= *until => return self.attempt(index, unit, now),
            State::Paused(_) => return,
            State::Sent(attempt) => match attempt.rail.failure() {
                Some(error) => (error, Some(key(&attempt.rail))),
                None if self.is_lost(attempt, unit.server, operation.overdue, suspicion, now) => {
                    operation.overdue += 1;
                    self.abandon(operation, State::Paused(now));
                    return self.attempt(index, unit, now);
                }
                None => return,
            },
        };
        suspicion.until = Some(now + timeout);
        suspicion.failed.extend(rail);
        match operation.failures.add(error, &self.node, server, self.spec.rails) {
            Ok(pause) => {
                self.abandon(operation, State::Paused(now + pause));
                if pause.is_zero() {
                    self.attempt(index, unit, now);
                }
            }
            Err(error) => self.conclude(index, unit, Err(error)),
        }
    }

    /// `overdue` counts the operation's attempts that were taken for lost before.
    fn is_lost(
        &self,
        attempt: &Attempt,
        server: usize,
        overdue: u32,
        suspicion: &LossSigns,
        now: Instant,
    ) -> bool {
        let (age, unexplained) = (now - attempt.sent, self.spec.timeout / 3);
        let usual = suspicion.slowest.map_or(unexplained, |slowest| slowest * OVERDUE);
        if age < usual.max(LEAST_PATIENCE) * (1 << overdue.min(16)) {
            return false;
        }
        let overtaken = self.newest_ns[server].load(Relaxed) > self.nanos(attempt.sent);
        suspicion.until.is_some_and(|until| now < until)
            || suspicion.failed.contains(&key(&attempt.rail))
            || (attempt.rail.gateway().is_some() && overtaken && age >= unexplained)
    }
}
