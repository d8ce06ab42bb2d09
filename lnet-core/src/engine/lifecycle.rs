//! A node's background task: timeouts, tidying, and shutting down.

use std::{os::unix::net::UnixDatagram, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    entries, interfaces, loss,
    path::{Core, LocalNi, Path},
    predecessors,
};
use crate::{Error, path::PathState, peers::SWEEP_INTERVAL};

const DRAIN: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

/// What the clones of a node share. Dropping it shuts the node down.
pub(crate) struct Running {
    pub(crate) core: Arc<Core>,
    stop: Arc<Notify>,
    /// Closes when the task has ended.
    stopped: watch::Receiver<()>,
}

impl Running {
    pub(crate) fn start(core: Arc<Core>, pid_claim: Option<UnixDatagram>) -> Self {
        let ((alive, stopped), stop) = (watch::channel(()), Arc::<Notify>::default());
        predecessors::register(&core, stopped.clone());
        let running = Self { core: core.clone(), stop: stop.clone(), stopped };
        let parts = Parts { core, _pid_claim: pid_claim, _alive: alive };
        tokio::spawn(async move {
            let life = async {
                stop.notified().await;
                shut_down(&parts.core).await;
            };
            tokio::select! {
                biased;
                () = life => {}
                never = loss::expire_operations(&parts.core) => never,
                never = tidy(&parts.core) => never,
            }
            drop(parts);
        });
        running
    }

    pub(crate) async fn shutdown(&self) {
        self.request_stop();
        let _ = self.stopped.clone().changed().await;
    }

    fn request_stop(&self) {
        self.core.mark_closing();
        self.stop.notify_one();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.request_stop();
    }
}

/// What the background task holds.
struct Parts {
    core: Arc<Core>,
    _pid_claim: Option<UnixDatagram>,
    _alive: watch::Sender<()>,
}

/// If the caller's runtime ends first, there is no shutdown. The workers still have to end, and the
/// node's parts to let go of each other.
impl Drop for Parts {
    fn drop(&mut self) {
        let core = &self.core;
        core.mark_closing();
        core.shards.abandon();
        for ni in all_nis(core) {
            interfaces::abandon(&ni);
        }
        for path in core.all_paths() {
            loss::abandon(&path, &Error::shut_down(), |_| true);
        }
        for portal in core.portals.portals() {
            entries::drop_waiting(core, portal, None);
        }
        for handle in core.portals.handles() {
            if let Some((listener, event)) = core.portals.unlink(handle) {
                listener.raise(event);
            }
        }
        core.receivers.clear();
        core.destinations.forget_all();
    }
}

/// What is still held of credits, load, operations, entries and router buffers.
pub(crate) fn leftovers(core: &Core) -> Vec<String> {
    let operations =
        core.all_paths().iter().map(|path| path.look(|state| state.operations.len())).sum();
    let mut held = vec![
        ("operations".to_owned(), operations),
        ("transfers with entries".to_owned(), core.portals.busy()),
    ];
    for ni in core.nis().iter().flat_map(LocalNi::with_shortcut).chain([&core.loopback]) {
        let (nid, credits) = (ni.nid(), ni.credits().map_or(0, |credits| credits.lock().held()));
        held.push((format!("credits of {nid}"), credits as usize));
        held.push((format!("router buffers of {nid}"), ni.router.used() as usize));
        for path in ni.all_paths().iter().map(|path| path.info()) {
            held.push((format!("credits from {nid} to {}", path.peer), path.credits_in_use));
            held.push((format!("load from {nid} to {}", path.peer), path.load));
        }
    }
    held.iter()
        .filter(|(_, count)| *count > 0)
        .map(|(what, count)| format!("{what}: {count}"))
        .collect()
}

fn all_nis(core: &Core) -> Vec<Arc<LocalNi>> {
    // An NI that is being added is in the list by the time that this lock is free.
    let _changing = core.changing.lock();
    core.nis().iter().flat_map(LocalNi::with_shortcut).chain([&core.loopback]).cloned().collect()
}

async fn tidy(core: &Core) -> ! {
    let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
    loop {
        sleep(TIDY_INTERVAL).await;
        core.refusal_log.summarise();
        let now = Instant::now();
        for portal in core.portals.portals() {
            entries::drop_waiting(core, portal, Some(now));
        }
        for destination in core.destinations.prune() {
            for rail in &destination.candidates {
                rail.path.keep();
                if let Some(shortcut) = &rail.shortcut {
                    shortcut.keep();
                }
            }
        }
        for ni in all_nis(core) {
            Path::sweep(&ni);
            ni.router.trim();
        }
        core.trim();
        if now >= next_sweep {
            next_sweep = now + SWEEP_INTERVAL;
            core.handle_peers_changed(&core.peers.sweep(&core.limits, |record| {
                record.ids().any(|id| core.destinations.contains(id))
                    || loss::is_connected_to(core, record)
            }));
        }
    }
}

async fn shut_down(core: &Core) {
    let give_up = Instant::now() + DRAIN;
    let has_callers = |path: &Arc<Path>| path.look(PathState::has_callers);
    while core.all_paths().iter().any(has_callers) && Instant::now() < give_up {
        sleep(Duration::from_millis(2)).await;
    }
    core.stop_tasks().await;
    for ni in all_nis(core) {
        interfaces::stop(&ni).await;
    }
    core.refusal_log.summarise();
    core.shards.stop().await;
    core.stop_tasks().await;
}
