//! A node's background task: timeouts, tidying, and shutting down.

use std::{
    os::unix::net::UnixDatagram,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{Core, NiState, predecessors};
use crate::{
    Error, Statistics, health::Watchlist, peers::SWEEP_INTERVAL, ping::Discovery, rails::WayTable,
    routing::RouteTable,
};

const DRAIN: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

/// What the clones of a node share. Dropping it shuts the node down.
pub(super) struct Running {
    pub(super) core: Arc<Core>,
    pub(super) loopback: Arc<NiState>,
    pub(super) discovery: Discovery,
    pub(super) nis: Arc<Nis>,
    pub(super) routes: ArcSwap<RouteTable>,
    pub(super) ways: WayTable,
    pub(super) watchlist: Watchlist,
    /// The traffic of NIs that have been removed.
    pub(super) retired: Mutex<Statistics>,
    stop: Arc<Notify>,
    /// Closes when the task has ended.
    stopped: watch::Receiver<()>,
}

/// The NIs other than loopback, the primary first. Senders read the list without a lock.
#[derive(Default)]
pub(super) struct Nis {
    pub(super) list: ArcSwap<Vec<Arc<NiState>>>,
    pub(super) changing: Mutex<()>,
}

impl Running {
    pub(super) fn start(
        loopback: Arc<NiState>,
        discovery: Discovery,
        pid_claim: Option<UnixDatagram>,
    ) -> Arc<Self> {
        let (alive, stopped) = watch::channel(());
        let (core, nis, stop) =
            (loopback.core.clone(), Arc::<Nis>::default(), Arc::<Notify>::default());
        let running = Self {
            core: core.clone(),
            loopback: loopback.clone(),
            discovery,
            nis: nis.clone(),
            routes: ArcSwap::default(),
            ways: WayTable::default(),
            watchlist: Watchlist::default(),
            retired: Mutex::default(),
            stop: stop.clone(),
            stopped,
        };
        predecessors::register(&core, running.stopped.clone());
        let parts = Parts { core, nis, loopback, _pid_claim: pid_claim, _alive: alive };
        tokio::spawn(async move {
            let life = async {
                stop.notified().await;
                shut_down(&parts.core, &parts.nis()).await;
            };
            tokio::select! {
                biased;
                () = life => {}
                never = parts.core.operations.expire() => never,
                never = tidy(&parts.core, || parts.nis()) => never,
            }
            drop(parts);
        });
        Arc::new(running)
    }

    pub(super) fn nis(&self) -> Guard<Arc<Vec<Arc<NiState>>>> {
        self.nis.list.load()
    }

    pub(super) async fn shutdown(&self) {
        self.request_stop();
        let _ = self.stopped.clone().changed().await;
    }

    fn request_stop(&self) {
        self.core.closing.store(true, SeqCst);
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
    nis: Arc<Nis>,
    loopback: Arc<NiState>,
    _pid_claim: Option<UnixDatagram>,
    _alive: watch::Sender<()>,
}

impl Parts {
    fn nis(&self) -> Vec<Arc<NiState>> {
        // An NI that is being added is in the list by the time that this lock is free.
        let _changing = self.nis.changing.lock();
        self.nis.list.load().iter().chain([&self.loopback]).cloned().collect()
    }
}

/// If the caller's runtime ends first, there is no shutdown. The workers still have to end, and the
/// node's parts to let go of each other.
impl Drop for Parts {
    fn drop(&mut self) {
        self.core.closing.store(true, SeqCst);
        self.core.shards.abandon();
        for ni in self.nis() {
            ni.abandon();
        }
        end_operations_and_entries(&self.core);
    }
}

async fn tidy(core: &Core, nis: impl Fn() -> Vec<Arc<NiState>>) -> ! {
    let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
    loop {
        sleep(TIDY_INTERVAL).await;
        core.refusal_log.summarise();
        let now = Instant::now();
        for portal in core.portals.portals() {
            core.drop_waiting(portal, |put| put.expires <= now);
        }
        core.node().into_iter().for_each(|node| node.way_table().prune());
        nis().iter().for_each(|ni| ni.prune());
        core.operations.trim();
        core.portals.trim();
        if now >= next_sweep {
            next_sweep = now + SWEEP_INTERVAL;
            core.node().into_iter().for_each(|node| node.sweep_peers());
        }
    }
}

async fn shut_down(core: &Core, nis: &[Arc<NiState>]) {
    let give_up = Instant::now() + DRAIN;
    while core.operations.has_callers() && Instant::now() < give_up {
        sleep(Duration::from_millis(2)).await;
    }
    core.stop_tasks().await;
    for ni in nis {
        ni.stop().await;
    }
    core.refusal_log.summarise();
    core.shards.stop().await;
    core.stop_tasks().await;
    end_operations_and_entries(core);
}

fn end_operations_and_entries(core: &Core) {
    core.operations.fail_all(&Error::shut_down());
    for portal in core.portals.portals() {
        core.drop_waiting(portal, |_| true);
    }
    for handle in core.portals.handles() {
        if let Some((listener, event)) = core.portals.unlink(handle) {
            listener.raise(event);
        }
    }
}
