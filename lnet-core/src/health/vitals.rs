//! The part of a path's health that every message touches.

use std::sync::atomic::{
    AtomicU8, AtomicU16, AtomicU32, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

use parking_lot::Mutex;

use super::{
    HealthOptions, Standing,
    journal::Note,
    state::{Health, Seen},
};
use crate::Error;

/// A message has come since the last loss.
const CONNECTED: u8 = 1;
/// One has come since the last tick.
const HEARD: u8 = 2;
const UNANSWERED: u8 = 4;
const WANTED: u8 = 8;

/// Messages use only the atomics, and write the flags only to change them.
pub(crate) struct Vitals {
    flags: AtomicU8,
    standing: AtomicU16,
    losses: AtomicU32,
    load: AtomicUsize,
    record: Mutex<Record>,
}

pub(super) struct Record {
    pub(super) health: Health,
    pub(super) failure: Option<Error>,
    pub(super) note: Note,
    /// The monitor's tick that last stepped it.
    pub(super) tick: u64,
}

impl Vitals {
    pub(crate) fn new() -> Self {
        let record = Record { health: Health::new(), failure: None, note: Note::Up, tick: 0 };
        Self {
            flags: AtomicU8::new(0),
            standing: AtomicU16::new(record.health.standing().0),
            losses: AtomicU32::new(0),
            load: AtomicUsize::new(0),
            record: Mutex::new(record),
        }
    }

    pub(crate) fn standing(&self) -> Standing {
        Standing(self.standing.load(Relaxed))
    }

    pub(crate) fn score(&self) -> u16 {
        self.record.lock().health.score()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.flags.load(Relaxed) & CONNECTED != 0
    }

    pub(crate) fn losses(&self) -> u32 {
        self.losses.load(Acquire)
    }

    pub(crate) fn last_failure(&self) -> Option<Error> {
        self.record.lock().failure.clone()
    }

    pub(crate) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    pub(crate) fn add_load(&self, load: usize) {
        self.load.fetch_add(load, Relaxed);
    }

    pub(crate) fn remove_load(&self, load: usize) {
        self.load.fetch_sub(load, Relaxed);
    }

    pub(crate) fn mark_wanted(&self) {
        self.raise(WANTED);
    }

    pub(crate) fn mark_sent(&self) {
        self.raise(UNANSWERED);
    }

    pub(crate) fn mark_heard(&self) {
        let flags = self.flags.load(Relaxed);
        if flags & UNANSWERED != 0 {
            self.flags.fetch_and(!UNANSWERED, Relaxed);
        }
        self.raise(CONNECTED | HEARD);
        if flags & CONNECTED == 0 {
            self.change(|record| record.health.handle_contact());
        }
    }

    /// A message has failed on the path.
    pub(crate) fn mark_failed(&self, error: &Error, options: &HealthOptions) {
        self.flags.fetch_and(!(HEARD | UNANSWERED), Relaxed);
        self.change(|record| {
            record.health.handle_failure(options);
            // The first failure is the cause, and those that follow at once are its effects.
            if record.note.handle_failure() {
                record.failure = Some(error.clone());
            }
        });
    }

    /// Its connections have gone, with whatever they carried.
    pub(crate) fn mark_lost(&self, error: &Error, options: &HealthOptions) {
        self.flags.fetch_and(!CONNECTED, Relaxed);
        self.mark_failed(error, options);
        self.losses.fetch_add(1, Release);
    }

    /// What the flags say, which starts them afresh.
    pub(super) fn take_seen(&self) -> Seen {
        let flags = self.flags.fetch_and(!(HEARD | WANTED), Relaxed);
        Seen {
            heard: flags & HEARD != 0,
            loaded: self.load() > 0,
            unanswered: flags & UNANSWERED != 0,
            wanted: flags & WANTED != 0,
            ..Seen::default()
        }
    }

    /// Stops waiting for an answer that even a probe did not bring.
    pub(super) fn forget_unanswered(&self) {
        self.flags.fetch_and(!UNANSWERED, Relaxed);
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut record = self.record.lock();
        let result = change(&mut record);
        self.standing.store(record.health.standing().0, Relaxed);
        result
    }

    fn raise(&self, flags: u8) {
        if self.flags.load(Relaxed) & flags != flags {
            self.flags.fetch_or(flags, Relaxed);
        }
    }
}
