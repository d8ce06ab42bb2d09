//! One log line for each change in how a peer is reached.
//!
//! A failure is logged only once another path has answered. A peer that exits takes all of its
//! paths with it, and that is no failover.

use std::time::Duration;

use super::{Standing, state::TICK};
use crate::{
    Error,
    rails::{Way, Ways},
};

/// How long after a failure the other paths are asked whether the peer is still there.
const INQUIRY: Duration = Duration::from_secs(1);

/// What the log has said about a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Note {
    Up,
    /// It failed this long ago, and the log has said nothing.
    Failed(Duration),
    Down,
}

impl Note {
    /// Returns whether this is news, and not a failure that follows another at once.
    pub(super) fn handle_failure(&mut self) -> bool {
        match *self {
            Self::Up => *self = Self::Failed(Duration::ZERO),
            Self::Failed(age) => return age >= INQUIRY,
            Self::Down => {}
        }
        true
    }

    pub(super) fn needs_witness(self) -> bool {
        matches!(self, Self::Failed(age) if age < INQUIRY)
    }
}

/// What a tick has changed among one peer's ways.
#[derive(Default)]
pub(super) struct Changes<'a> {
    down: Vec<(&'a Way, Option<Error>)>,
    up: Vec<&'a Way>,
    /// A path is in full health again, logged or not. The peer may have restarted.
    pub(super) mended: bool,
}

impl<'a> Changes<'a> {
    /// `heard` is how long ago the best of the other paths last heard from the peer.
    pub(super) fn handle_tick(&mut self, way: &'a Way, heard: Option<Duration>) {
        let vitals = &way.path.vitals;
        let connected = vitals.is_connected();
        vitals.change(|record| {
            let failed = record.health.standing().has_failed();
            record.note = match record.note {
                Note::Up => Note::Up,
                note if !failed => {
                    self.mended = true;
                    self.up.extend((note == Note::Down).then_some(way));
                    Note::Up
                }
                Note::Failed(age)
                    if !connected && heard.is_some_and(|heard| heard + TICK < age) =>
                {
                    self.down.push((way, record.failure.clone()));
                    Note::Down
                }
                Note::Failed(age) => Note::Failed(age + TICK),
                Note::Down => Note::Down,
            };
        });
    }

    pub(super) fn log(&self, ways: &Ways) {
        if self.down.is_empty() && self.up.is_empty() {
            return;
        }
        let peer = ways.peer;
        let old = |way: &&Way| !self.up.iter().any(|up| std::ptr::eq(*up, *way));
        let working =
            |way: &&Way| way.path.vitals.standing() == Standing::GOOD && !way.path.is_blocked();
        let serving = ways.list.iter().filter(old).filter(working).min_by_key(|way| way.order);
        let instead_of = |way: &Way| {
            let other = serving.filter(|other| other.order > way.order)?.local().net();
            (other != way.local().net()).then_some(other)
        };
        let mut moved = false;
        for (way, failure) in &self.down {
            let (net, reason) = (way.local().net(), failure.as_ref().map_or("", Error::cause));
            match instead_of(way) {
                Some(_) if std::mem::replace(&mut moved, true) => {}
                Some(other) => {
                    tracing::warn!("traffic to {peer} moves from {net} to {other}: {reason}");
                }
                None => {
                    tracing::warn!(
                        "the rail from {} to {} is down: {reason}",
                        way.local(),
                        way.path.peer
                    );
                }
            }
        }
        let mut moved = false;
        for way in &self.up {
            let net = way.local().net();
            match instead_of(way) {
                Some(_) if std::mem::replace(&mut moved, true) => {}
                Some(other) => tracing::info!(
                    "traffic to {peer} returns from {other} to {net}: {} answers again",
                    way.nid
                ),
                None => tracing::info!(
                    "the rail from {} to {} is up: it answers again",
                    way.local(),
                    way.path.peer
                ),
            }
        }
    }
}
