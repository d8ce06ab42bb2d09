//! The nodes of this process that hold ports. One that is dropped frees them from its own task, a
//! moment later, so a node that starts in its place waits for that.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::path::Core;

/// The time for the tasks of a dropped owner, such as an RPC endpoint, to let go of their node.
const RELEASE: Duration = Duration::from_millis(100);
/// Longer than a shutdown takes, unless its runtime is not running.
const SHUTDOWN: Duration = Duration::from_secs(4);

/// Each channel closes when its node has stopped.
static LISTENING: Mutex<Vec<(Weak<Core>, watch::Receiver<()>)>> = Mutex::new(Vec::new());

pub(crate) fn register(core: &Arc<Core>, stopped: watch::Receiver<()>) {
    if !core.pid.is_user() {
        let mut nodes = LISTENING.lock();
        nodes.retain(|(_, stopped)| stopped.has_changed().is_ok());
        nodes.push((Arc::downgrade(core), stopped));
    }
}

/// The other nodes that run under the PID of `core`.
pub(crate) struct Predecessors(Vec<(Weak<Core>, watch::Receiver<()>)>);

impl Predecessors {
    pub(crate) fn of(core: &Arc<Core>) -> Self {
        let mut nodes = LISTENING.lock().clone();
        nodes.retain(|(other, stopped)| {
            let is_twin = |other: Arc<Core>| other.pid == core.pid && !Arc::ptr_eq(&other, core);
            stopped.has_changed().is_ok() && other.upgrade().is_some_and(is_twin)
        });
        Self(nodes)
    }

    /// Waits until one that is shutting down has stopped. Returns whether there was one.
    pub(crate) async fn wait_for_one(&mut self) -> bool {
        let give_up = Instant::now() + RELEASE;
        loop {
            let is_leaving =
                |core: &Weak<Core>| core.upgrade().is_none_or(|core| core.is_closing());
            if let Some(index) = self.0.iter().position(|(core, _)| is_leaving(core)) {
                let _ = timeout(SHUTDOWN, self.0.swap_remove(index).1.changed()).await;
                return true;
            }
            if self.0.is_empty() || Instant::now() >= give_up {
                return false;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }
}
