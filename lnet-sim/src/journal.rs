//! What all parts of one run share: its dice, its trace and its findings.

use std::{
    cell::RefCell,
    fmt::Debug,
    hash::{DefaultHasher, Hash, Hasher},
    panic,
    sync::Once,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use crate::{Check, Sabotage, Tally, Violation};

pub(crate) struct Journal {
    start: Instant,
    state: Mutex<State>,
}

struct State {
    rng: Rng,
    digest: DefaultHasher,
    tally: Tally,
    sabotage: Option<Sabotage>,
    violations: Vec<Violation>,
}

thread_local! {
    /// The panics on this thread, which tokio and the core's handlers would otherwise swallow.
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

impl Journal {
    pub(crate) fn new(rng: Rng, sabotage: Option<Sabotage>) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let _ = PANICS.try_with(|panics| panics.borrow_mut().push(info.to_string()));
                previous(info);
            }));
        });
        PANICS.take();
        let (digest, tally, violations) = Default::default();
        Self {
            start: Instant::now(),
            state: Mutex::new(State { rng, digest, tally, sabotage, violations }),
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// A generator for one part of the run.
    pub(crate) fn rng(&self) -> Rng {
        self.state.lock().rng.fork()
    }

    pub(crate) fn tally(&self) -> MappedMutexGuard<'_, Tally> {
        MutexGuard::map(self.state.lock(), |state| &mut state.tally)
    }

    /// Adds to the trace and to its digest.
    pub(crate) fn record(&self, what: &str, detail: impl Debug + Hash) {
        tracing::debug!("{what} {detail:?}");
        (self.elapsed(), what, detail).hash(&mut self.state.lock().digest);
    }

    pub(crate) fn violate(&self, check: Check, detail: String) {
        tracing::error!("{check:?}: {detail}");
        self.state.lock().violations.push(Violation { check, at: self.elapsed(), detail });
    }

    pub(crate) fn sabotages(&self, sabotage: Sabotage) -> bool {
        self.state.lock().sabotage == Some(sabotage)
    }

    pub(crate) fn sabotages_once(&self, sabotage: Sabotage) -> bool {
        self.state.lock().sabotage.take_if(|planned| *planned == sabotage).is_some()
    }

    /// The digest, and the violations.
    pub(crate) fn close(&self) -> (u64, Vec<Violation>) {
        for panic in PANICS.take() {
            self.violate(Check::NoPanic, panic);
        }
        let mut state = self.state.lock();
        (state.digest.finish(), std::mem::take(&mut state.violations))
    }
}

/// One of `items`, of which there is at least one.
pub(crate) fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A time from zero up to `most`, in the whole milliseconds that tokio's timers count.
pub(crate) fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    Duration::from_millis(rng.u64(..=most.as_millis() as u64))
}
