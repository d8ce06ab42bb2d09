//! The components that all of a node's NIs share.

use std::{
    collections::BTreeSet,
    fmt,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, RwLock};
use slab::Slab;
use tokio::{
    runtime,
    sync::{Notify, broadcast, mpsc},
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use super::ni::LocalNi;
use crate::{
    Admission, EntryHandle, HealthOptions, Limits, MAX_SMALL_PAYLOAD, Nid, PeerEvent, Pid, Pool,
    ProcessId, RoutingOptions, Statistics,
    address::{Interface, Stamp},
    faults::Faults,
    guard::{Account, RefusalLog, Room},
    header::Handle,
    path::Unanswered,
    peers::{Advert, PeerRecord, Peers},
    portals::{Portals, Receivers},
    rails::{Destination, Destinations, PathView, Selector},
    routing::RouteTable,
    shards::Shards,
    sizing::is_sparse,
};

/// Longer timeouts are cut to this, so that no deadline overflows.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
/// The least time between two warnings that peers can cause.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// `P` is the [path](super::path::Path), which in turn refers to the core.
pub(crate) struct Core<P> {
    pub(crate) pid: Pid,
    pub(crate) stamp: Stamp,
    pub(crate) limits: Limits,
    pub(crate) shards: Shards,
    pub(crate) runtime: runtime::Handle,

    // Settings.
    timeout_ns: AtomicU64,
    pub(crate) admission: ArcSwap<Admission>,
    pub(crate) health: ArcSwap<HealthOptions>,
    pub(crate) routing: ArcSwap<RoutingOptions>,
    pub(crate) faults: Arc<Faults>,

    // Where messages can go.
    pub(crate) loopback: Arc<LocalNi<P>>,
    /// The others, the primary first.
    pub(crate) nis: ArcSwap<Vec<Arc<LocalNi<P>>>>,
    pub(crate) routes: ArcSwap<RouteTable>,
    /// Held while the NIs or the routes change.
    pub(crate) changing: Mutex<()>,
    pub(crate) peers: Peers,
    pub(crate) destinations: Destinations<P>,
    /// Every path by its number, which is how a timeout or an answer on another rail finds it.
    pub(crate) paths: RwLock<Slab<Weak<P>>>,
    pub(crate) unanswered: Unanswered,

    // Where they arrive.
    pub(crate) portals: Portals<Sender<P>>,
    pub(crate) receivers: Arc<Receivers>,
    /// For a receiver's PUT that arrives in parts.
    pub(crate) small_buffers: Pool,
    /// For payloads in several parts, where a driver needs them in one piece.
    pub(crate) staging: Pool,
    pub(crate) unmatched: Account,

    // What the background tasks work from.
    /// When each path's operations are next to be looked at.
    pub(crate) timers: Mutex<BTreeSet<(Instant, PathOrder)>>,
    pub(crate) has_earlier_timer: Notify,
    pub(crate) discovery: Discovery,
    pub(crate) router_life: RouterLife,
    pub(crate) unverified: mpsc::UnboundedSender<Unverified>,
    to_watch: mpsc::UnboundedSender<Arc<Destination<P>>>,
    tasks: Mutex<JoinSet<()>>,
    is_closing: AtomicBool,

    // What it reports.
    pub(crate) peer_events: broadcast::Sender<PeerEvent>,
    pub(crate) refusal_log: Arc<RefusalLog>,
    /// The traffic of NIs that have been removed.
    pub(crate) retired: Mutex<Statistics>,
    /// When a peer last caused a warning, and how many have been held back since.
    warnings: Mutex<(Option<Instant>, u64)>,
}

/// The other ends of the core's queues, for the tasks that serve them. The table of destinations
/// bounds both.
pub(crate) struct Queues<P> {
    pub(crate) to_watch: mpsc::UnboundedReceiver<Arc<Destination<P>>>,
    pub(crate) unverified: mpsc::UnboundedReceiver<Unverified>,
}

/// A peer's record, and the NID in it that has yet to confirm it.
pub(crate) type Unverified = (Arc<PeerRecord>, ProcessId);

/// Where a PUT that has to wait came from.
pub(crate) struct Sender<P> {
    pub(crate) path: Arc<P>,
    pub(crate) ack: Handle,
    pub(crate) _room: Room,
}

pub(crate) struct Discovery {
    pub(crate) is_enabled: AtomicBool,
    /// What pings are answered with, and the entry that offers it.
    pub(crate) answer: Mutex<(Advert, Option<EntryHandle>)>,
}

/// A router's first and last seconds, in which its peers move their traffic to it or away from it.
#[derive(Default)]
pub(crate) struct RouterLife {
    pub(crate) started: Mutex<Option<Instant>>,
    pub(crate) is_handing_over: AtomicBool,
}

impl<P> Core<P> {
    pub(crate) fn new(pid: Pid, limits: Limits, shards: Shards) -> (Arc<Self>, Queues<P>) {
        let (watch, verify) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (refusal_log, loopback) =
            (Arc::<RefusalLog>::default(), Interface::new(Nid::LOOPBACK, "", 0));
        let near = shards.near(&loopback);
        let core = Self {
            pid,
            stamp: Stamp::generate(pid),
            limits,
            shards,
            runtime: runtime::Handle::current(),
            timeout_ns: AtomicU64::new(0),
            admission: ArcSwap::default(),
            health: ArcSwap::default(),
            routing: ArcSwap::default(),
            faults: Arc::default(),
            loopback: LocalNi::new(loopback, near, refusal_log.clone()),
            nis: ArcSwap::default(),
            routes: ArcSwap::default(),
            changing: Mutex::default(),
            peers: Peers::default(),
            destinations: Destinations::new(limits.known_nids),
            paths: RwLock::default(),
            unanswered: Unanswered::new(limits.unanswered_operations),
            portals: Portals::new(),
            receivers: Arc::default(),
            small_buffers: Pool::new(MAX_SMALL_PAYLOAD, usize::MAX),
            staging: Pool::new(crate::MAX_PAYLOAD, 256),
            unmatched: Account::default(),
            timers: Mutex::default(),
            has_earlier_timer: Notify::new(),
            discovery: Discovery {
                is_enabled: true.into(),
                answer: Mutex::new((Advert::empty(pid), None)),
            },
            router_life: RouterLife::default(),
            unverified: verify.0,
            to_watch: watch.0,
            tasks: Mutex::default(),
            is_closing: AtomicBool::new(false),
            peer_events: broadcast::channel(1024).0,
            refusal_log,
            retired: Mutex::default(),
            warnings: Mutex::default(),
        };
        (Arc::new(core), Queues { to_watch: watch.1, unverified: verify.1 })
    }

    #[inline]
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    pub(crate) fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(timeout.min(LONGEST_TIMEOUT).as_nanos() as u64, Relaxed);
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.is_closing.load(SeqCst)
    }

    pub(crate) fn mark_closing(&self) {
        self.is_closing.store(true, SeqCst);
    }

    pub(crate) fn health_options(&self) -> HealthOptions {
        **self.health.load()
    }

    pub(crate) fn routing_options(&self) -> RoutingOptions {
        **self.routing.load()
    }

    pub(crate) fn has_discovery(&self) -> bool {
        self.discovery.is_enabled.load(Relaxed)
    }

    pub(crate) fn nis(&self) -> Guard<Arc<Vec<Arc<LocalNi<P>>>>> {
        self.nis.load()
    }

    pub(crate) fn nids(&self) -> Vec<Nid> {
        self.nis().iter().map(|ni| ni.nid()).collect()
    }

    /// Whether messages to `target` stay in this process.
    pub(crate) fn is_self(&self, target: ProcessId) -> bool {
        let is_own = || self.nis().iter().any(|ni| ni.nid() == target.nid);
        target.nid == Nid::LOOPBACK || (target.pid == self.pid && is_own())
    }

    /// Those of stopped NIs too, while anything holds them, in no fixed order.
    pub(crate) fn all_paths(&self) -> Vec<Arc<P>> {
        self.paths.read().iter().filter_map(|(_, path)| path.upgrade()).collect()
    }

    pub(crate) fn numbered_path(&self, number: u32) -> Option<Arc<P>> {
        self.paths.read().get(number as usize)?.upgrade()
    }

    /// Has the destinations that a change of the peers touches ranked again.
    pub(crate) fn handle_peers_changed(&self, touched: &[ProcessId]) {
        let routes = self.routes.load();
        if touched.iter().any(|id| routes.is_gateway(id.nid)) {
            self.destinations.forget_all();
        } else if !touched.is_empty() {
            self.destinations.forget(touched);
        }
    }

    /// Gives back the room of a past peak.
    pub(crate) fn trim(&self) {
        self.portals.trim();
        self.small_buffers.release_idle();
        self.staging.release_idle();
        let mut paths = self.paths.write();
        if is_sparse(paths.len(), paths.capacity()) {
            paths.shrink_to_fit();
        }
    }

    /// The traffic of all NIs, loopback and removed ones included.
    pub(crate) fn statistics(&self) -> Statistics {
        let own = self.loopback.counters.read() + *self.retired.lock();
        self.nis()
            .iter()
            .flat_map(LocalNi::with_shortcut)
            .fold(own, |sum, ni| sum + ni.counters.read())
    }

    /// Logs something that a peer has caused, at a bounded rate.
    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        let (last, held_back) = &mut *self.warnings.lock();
        if self.is_closing() || last.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
            *held_back += 1;
            return tracing::debug!("{message}");
        }
        *last = Some(Instant::now());
        match std::mem::take(held_back) {
            0 => tracing::warn!("{message}"),
            count => tracing::warn!("{message} ({count} earlier warnings were held back)"),
        }
    }

    /// Runs a task that a shutdown ends.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        // Boxed, so that tokio's task is compiled once, and not for each caller.
        let task: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(task);
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn_on(task, &self.runtime)
    }

    pub(crate) async fn stop_tasks(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
    }

    /// Runs `work` from a task. Calls of the public API use it for whatever may run a handler, since
    /// their caller may hold a lock that the handler takes.
    pub(crate) fn after_this_call(&self, work: impl FnOnce() + Send + 'static) {
        self.runtime.spawn(async move { work() });
    }
}

impl<P: PathView> Selector<P> for Core<P> {
    fn own_nids(&self) -> Vec<Nid> {
        self.nids()
    }

    fn route_table(&self) -> Arc<RouteTable> {
        self.routes.load_full()
    }

    fn numa_range(&self) -> u32 {
        self.destinations.numa_range()
    }

    fn start_watching(&self, destination: Arc<Destination<P>>) {
        // It fails only once the monitor has ended.
        let _ = self.to_watch.send(destination);
    }
}

/// A path's NI, peer and number. Numbers alone would not order paths alike in each replay of a run.
pub(crate) type PathOrder = (Nid, ProcessId, u32);
