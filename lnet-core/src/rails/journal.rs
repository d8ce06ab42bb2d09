//! One log line for each change in how a peer is reached.
//!
//! A failure is logged only once another path has answered. A peer that exits takes all of its
//! paths with it, and that is no failover.

use std::time::Duration;

use super::{Candidate, Destination, PathView};
use crate::{
    Error,
    health::{HealthRank, Note, TICK},
};

/// What a tick has changed among one peer's rails.
pub(crate) struct Changes<'a, P> {
    down: Vec<(&'a Candidate<P>, Option<Error>)>,
    up: Vec<&'a Candidate<P>>,
    /// A path is in full health again, logged or not. The peer may have restarted.
    pub(crate) mended: bool,
}

impl<'a, P: PathView> Changes<'a, P> {
    pub(crate) fn new() -> Self {
        Self { down: Vec::new(), up: Vec::new(), mended: false }
    }

    /// `heard` is how long ago the best of the other paths last heard from the peer.
    pub(crate) fn handle_tick(&mut self, rail: &'a Candidate<P>, heard: Option<Duration>) {
        rail.path.with_health(|record| {
            let failed = record.health.standing().has_failed();
            record.note = match record.note {
                Note::Up => Note::Up,
                note if !failed => {
                    self.mended = true;
                    self.up.extend((note == Note::Down).then_some(rail));
                    Note::Up
                }
                Note::Failed(age)
                    if !record.is_connected && heard.is_some_and(|heard| heard + TICK < age) =>
                {
                    self.down.push((rail, record.failure.clone()));
                    Note::Down
                }
                Note::Failed(age) => Note::Failed(age + TICK),
                Note::Down => Note::Down,
            };
        });
    }

    pub(crate) fn log(&self, destination: &Destination<P>) {
        if self.down.is_empty() && self.up.is_empty() {
            return;
        }
        let peer = destination.peer;
        let old = |rail: &&Candidate<P>| !self.up.iter().any(|up| std::ptr::eq(*up, *rail));
        let working = |rail: &&Candidate<P>| {
            rail.path.gauges().standing() == HealthRank::GOOD && !rail.path.is_blocked()
        };
        let serving =
            destination.candidates.iter().filter(old).filter(working).min_by_key(|rail| rail.order);
        let instead_of = |rail: &Candidate<P>| {
            let other = serving.filter(|other| other.order > rail.order)?.local.net();
            (other != rail.local.net()).then_some(other)
        };
        let mut moved = false;
        for (rail, failure) in &self.down {
            let (net, reason) = (rail.local.net(), failure.as_ref().map_or("", Error::cause));
            match instead_of(rail) {
                Some(_) if std::mem::replace(&mut moved, true) => {}
                Some(other) => {
                    tracing::warn!("traffic to {peer} moves from {net} to {other}: {reason}");
                }
                None => {
                    tracing::warn!(
                        "the rail from {} to {} is down: {reason}",
                        rail.local,
                        rail.path.peer()
                    );
                }
            }
        }
        let mut moved = false;
        for rail in &self.up {
            let net = rail.local.net();
            match instead_of(rail) {
                Some(_) if std::mem::replace(&mut moved, true) => {}
                Some(other) => tracing::info!(
                    "traffic to {peer} returns from {other} to {net}: {} answers again",
                    rail.nid
                ),
                None => tracing::info!(
                    "the rail from {} to {} is up: it answers again",
                    rail.local,
                    rail.path.peer()
                ),
            }
        }
    }
}
