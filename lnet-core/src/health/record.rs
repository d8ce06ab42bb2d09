//! All that is known of one path's health.

use std::time::Duration;

use super::{
    HealthOptions,
    state::{Health, Seen},
};
use crate::Error;

pub(crate) struct Record {
    pub(crate) health: Health,
    pub(crate) failure: Option<Error>,
    pub(crate) note: Note,
    /// The monitor's tick that last stepped it.
    pub(crate) tick: u64,
    /// A message has come since the last loss.
    pub(crate) is_connected: bool,
    pub(crate) losses: u32,
    /// A message has come since the last tick.
    heard: bool,
    /// A request has left since the last message came.
    unanswered: bool,
}

impl Record {
    pub(crate) fn new() -> Self {
        let (health, note) = (Health::new(), Note::Up);
        let (failure, tick, is_connected, losses, heard, unanswered) = Default::default();
        Self { health, failure, note, tick, is_connected, losses, heard, unanswered }
    }

    #[inline]
    pub(crate) fn handle_request_sent(&mut self) {
        self.unanswered = true;
    }

    #[inline]
    pub(crate) fn handle_heard(&mut self) {
        (self.heard, self.unanswered) = (true, false);
        if !std::mem::replace(&mut self.is_connected, true) {
            self.health.handle_contact();
        }
    }

    /// A message has failed on the path.
    pub(crate) fn handle_failure(&mut self, error: &Error, options: &HealthOptions) {
        (self.heard, self.unanswered) = (false, false);
        self.health.handle_failure(options);
        // The first failure is the cause, and those that follow at once are its effects.
        if self.note.handle_failure() {
            self.failure = Some(error.clone());
        }
    }

    /// Its connections have gone, with whatever they carried.
    pub(crate) fn handle_loss(&mut self, error: &Error, options: &HealthOptions) {
        (self.is_connected, self.losses) = (false, self.losses.wrapping_add(1));
        self.handle_failure(error, options);
    }

    /// What has been sent and heard since the last call.
    pub(crate) fn take_seen(&mut self) -> Seen {
        Seen {
            heard: std::mem::take(&mut self.heard),
            unanswered: self.unanswered,
            ..Seen::default()
        }
    }

    /// Stops waiting for an answer that even a probe did not bring.
    pub(crate) fn forget_unanswered(&mut self) {
        self.unanswered = false;
    }
}

/// How long after a failure the other paths are asked whether the peer is still there.
const INQUIRY: Duration = Duration::from_secs(1);

/// What the log has said about a path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Note {
    Up,
    /// It failed this long ago, and the log has said nothing.
    Failed(Duration),
    Down,
}

impl Note {
    /// Returns whether this is news, and not a failure that follows another at once.
    pub(crate) fn handle_failure(&mut self) -> bool {
        match *self {
            Self::Up => *self = Self::Failed(Duration::ZERO),
            Self::Failed(age) => return age >= INQUIRY,
            Self::Down => {}
        }
        true
    }

    pub(crate) fn needs_witness(self) -> bool {
        matches!(self, Self::Failed(age) if age < INQUIRY)
    }
}
