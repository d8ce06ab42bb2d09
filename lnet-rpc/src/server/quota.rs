//! How many requests may run and wait, in a way that cannot deadlock nested calls.
//!
//! A request needs two things to start: a place among those of its depth, and a place among those
//! that are working. It keeps the first to its end. It gives up the second when it makes a nested
//! call. So a request only ever waits for handlers that wait for nobody, or for deeper ones.

use std::{
    collections::BTreeMap,
    task::{Poll, Waker},
};

use parking_lot::Mutex;

use crate::wire::DEPTHS;

pub(super) struct Quota {
    pub(super) most_running: usize,
    most_admitted: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    admitted: usize,
    started: usize,
    working: usize,
    admitted_at: [u32; DEPTHS],
    started_at: [u32; DEPTHS],
    /// By depth, and then by when they came. One that is given its turn is taken out.
    waiting: BTreeMap<(usize, u64), Waker>,
    serial: u64,
}

/// How far a request has come in one quota.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Outside,
    Admitted,
    Waiting(u64),
    Started,
}

impl Quota {
    pub(super) fn new(running: usize, waiting: usize) -> Self {
        Self { most_running: running, most_admitted: running + waiting, state: Mutex::default() }
    }

    /// Admits a request if there is room, and starts it if it `may_start` and has a turn.
    #[inline]
    pub(super) fn enter(&self, depth: usize, may_start: bool) -> Stage {
        let state = &mut *self.state.lock();
        // Those that wait for nested calls must not keep those calls out of the queue.
        let is_nesting = state.started > state.working;
        let admitted = if is_nesting { state.admitted_at[depth] as usize } else { state.admitted };
        if admitted >= self.most_admitted {
            return Stage::Outside;
        }
        state.admitted += 1;
        state.admitted_at[depth] += 1;
        if may_start && self.start(state, depth) { Stage::Started } else { Stage::Admitted }
    }

    pub(super) fn poll_start(&self, depth: usize, stage: &mut Stage, waker: &Waker) -> Poll<()> {
        let state = &mut *self.state.lock();
        match *stage {
            Stage::Admitted if !self.start(state, depth) => {
                state.serial += 1;
                state.waiting.insert((depth, state.serial), waker.clone());
                *stage = Stage::Waiting(state.serial);
                return Poll::Pending;
            }
            Stage::Waiting(serial) => {
                if let Some(known) = state.waiting.get_mut(&(depth, serial)) {
                    known.clone_from(waker);
                    return Poll::Pending;
                }
            }
            _ => {}
        }
        *stage = Stage::Started;
        Poll::Ready(())
    }

    /// A request that has started makes its first nested call.
    pub(super) fn stop_working(&self) {
        let state = &mut *self.state.lock();
        state.working -= 1;
        self.start_waiting(state);
    }

    #[inline]
    pub(super) fn leave(&self, depth: usize, stage: Stage, is_working: bool) {
        let state = &mut *self.state.lock();
        let has_started = match stage {
            Stage::Outside => return,
            Stage::Admitted => false,
            Stage::Waiting(serial) => state.waiting.remove(&(depth, serial)).is_none(),
            Stage::Started => true,
        };
        state.admitted -= 1;
        state.admitted_at[depth] -= 1;
        if has_started {
            state.started -= 1;
            state.started_at[depth] -= 1;
            state.working -= usize::from(is_working);
            if !state.waiting.is_empty() {
                self.start_waiting(state);
            }
        }
    }

    fn has_turn(&self, state: &State, depth: usize) -> bool {
        state.working.max(state.started_at[depth] as usize) < self.most_running
    }

    fn start(&self, state: &mut State, depth: usize) -> bool {
        let has_turn = self.has_turn(state, depth);
        if has_turn {
            state.started += 1;
            state.started_at[depth] += 1;
            state.working += 1;
        }
        has_turn
    }

    /// Of those that could start, the one that came first does.
    fn start_waiting(&self, state: &mut State) {
        loop {
            let open = (0..DEPTHS).filter(|&depth| self.has_turn(state, depth));
            let firsts =
                open.filter_map(|depth| state.waiting.range((depth, 0)..(depth + 1, 0)).next());
            let Some((&key, _)) = firsts.min_by_key(|((_, serial), _)| serial) else { return };
            self.start(state, key.0);
            if let Some(waker) = state.waiting.remove(&key) {
                waker.wake();
            }
        }
    }
}
