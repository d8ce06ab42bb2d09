//! The time for which this process did not run, as under SIGSTOP or in a frozen container.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{task::AbortHandle, time::Instant};

use crate::retry::TICK;

/// A busy host makes a timer this late at most.
const JITTER: Duration = Duration::from_millis(400);

/// For how long the process was paused, if a wait of up to one tick has lasted since `earlier`.
pub fn since(earlier: Instant) -> Duration {
    Some(earlier.elapsed().saturating_sub(TICK)).filter(|&late| late > JITTER).unwrap_or_default()
}

/// Adds the pauses up, until it is dropped.
pub struct Pauses {
    /// The last tick, and the total until then.
    state: Arc<Mutex<(Instant, Duration)>>,
    task: AbortHandle,
}

impl Pauses {
    /// Starts to watch this process.
    pub fn watch() -> Self {
        let state = Arc::new(Mutex::new((Instant::now(), Duration::ZERO)));
        let shared = state.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                let (last, total) = &mut *shared.lock();
                (*last, *total) = (Instant::now(), *total + since(*last));
            }
        });
        Self { state, task: task.abort_handle() }
    }

    /// For how long the process has been paused since then.
    pub fn seconds(&self) -> f64 {
        let (last, total) = *self.state.lock();
        (total + since(last)).as_secs_f64()
    }
}

impl Drop for Pauses {
    fn drop(&mut self) {
        self.task.abort();
    }
}
