//! The state that all of a node's NIs share.

use std::{
    cell::Cell,
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::broadcast,
    task::{AbortHandle, JoinSet},
    time::Instant,
};

use crate::{
    Admission, Descriptor, EntryHandle, Error, HealthOptions, Limits, MatchEntry, Node, PeerEvent,
    Pid, RoutingOptions, WeakNode,
    driver::{Shards, Stamp},
    event::Listener,
    faults::Faults,
    guard::RefusalLog,
    operations::Operations,
    peers::Peers,
    portals::{Claim, Grant, Miss, Portals, Request},
    routing::RouterLife,
};

/// The least time between two warnings that peers can cause.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Core {
    pub(crate) pid: Pid,
    pub(crate) stamp: Stamp,
    timeout_ns: AtomicU64,
    pub(crate) shards: Shards,
    pub(crate) peers: Peers,
    pub(crate) portals: Portals,
    pub(crate) operations: Operations,
    pub(crate) unmatched_bytes: AtomicUsize,
    pub(crate) peer_events: broadcast::Sender<PeerEvent>,
    pub(super) closing: AtomicBool,
    pub(crate) faults: Arc<Faults>,
    pub(crate) limits: Limits,
    pub(crate) admission: ArcSwap<Admission>,
    pub(crate) refusal_log: RefusalLog,
    pub(crate) router_life: RouterLife,
    health: ArcSwap<HealthOptions>,
    routing: ArcSwap<RoutingOptions>,
    node: OnceLock<WeakNode>,
    tasks: Mutex<JoinSet<()>>,
    /// When a peer last caused a warning, and how many have been held back since.
    warnings: Mutex<(Option<Instant>, u64)>,
    pub(super) runtime: runtime::Handle,
}

thread_local! {
    /// Set while this thread is inside `Transport::send`.
    static SENDING: Cell<bool> = const { Cell::new(false) };
}

impl Core {
    pub(super) fn new(pid: Pid, timeout: Duration, limits: Limits, shards: Shards) -> Self {
        Self {
            pid,
            stamp: Stamp::generate(pid),
            timeout_ns: AtomicU64::new(timeout.as_nanos() as u64),
            peers: Peers::default(),
            shards,
            portals: Portals::new(),
            operations: Operations::new(limits.unanswered_operations),
            unmatched_bytes: AtomicUsize::new(0),
            peer_events: broadcast::channel(1024).0,
            closing: AtomicBool::new(false),
            faults: Arc::default(),
            limits,
            admission: ArcSwap::default(),
            refusal_log: RefusalLog::default(),
            router_life: RouterLife::default(),
            health: ArcSwap::default(),
            routing: ArcSwap::default(),
            node: OnceLock::new(),
            tasks: Mutex::default(),
            warnings: Mutex::default(),
            runtime: runtime::Handle::current(),
        }
    }

    #[inline]
    pub(crate) fn attach(
        self: &Arc<Self>,
        entry: MatchEntry,
        descriptor: Descriptor,
        listener: Listener,
        refusal: Option<Error>,
    ) -> Result<EntryHandle, Error> {
        let refusal = refusal.or_else(|| self.is_closing().then(Error::shut_down));
        let attached = self.portals.attach(entry, descriptor, listener, refusal);
        let handle = attached.map_err(|(error, last)| {
            self.defer(move || last.0.raise(last.1));
            error
        })?;
        let portal = entry.portal();
        if self.portals.is_lazy(portal) && !self.portals.waiting(portal).lock().is_empty() {
            let core = self.clone();
            self.defer(move || core.match_waiting(portal));
        }
        Ok(handle)
    }

    #[inline(always)]
    pub(super) fn claim(&self, request: &Request) -> Result<(Claim, Grant), Miss> {
        self.portals.claim(request, &self.peers)
    }

    pub(crate) fn unlink(&self, handle: EntryHandle) {
        if let Some((listener, event)) = self.portals.unlink(handle) {
            self.defer(move || listener.raise(event));
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(timeout.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(SeqCst)
    }

    pub(crate) fn health_options(&self) -> HealthOptions {
        **self.health.load()
    }

    pub(crate) fn set_health_options(&self, options: HealthOptions) {
        self.health.store(Arc::new(options));
    }

    pub(crate) fn routing(&self) -> Guard<Arc<RoutingOptions>> {
        self.routing.load()
    }

    pub(crate) fn replace_routing(&self, options: RoutingOptions) -> RoutingOptions {
        *self.routing.swap(Arc::new(options))
    }

    pub(super) fn belong_to(&self, node: &Node) {
        self.node.get_or_init(|| node.downgrade());
    }

    /// `None` once the caller has dropped its last handle.
    pub(crate) fn node(&self) -> Option<Node> {
        self.node.get()?.upgrade()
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
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn_on(task, &self.runtime)
    }

    pub(super) async fn stop_tasks(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
    }

    /// Runs `work` from a task, so that a handler never runs inside its owner's call to the node.
    pub(crate) fn defer(&self, work: impl FnOnce() + Send + 'static) {
        self.runtime.spawn(async move { work() });
    }
}

/// Runs a driver's `send`. Whatever the driver finishes meanwhile has to be deferred: the caller
/// or the driver may hold locks, and a queue of failing messages would recurse.
pub(super) fn while_sending(send: impl FnOnce()) {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            SENDING.set(self.0);
        }
    }
    let _restore = Restore(SENDING.replace(true));
    send();
}

pub(super) fn is_sending() -> bool {
    SENDING.get()
}
