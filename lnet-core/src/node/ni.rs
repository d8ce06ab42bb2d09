//! One local NI, and its paths to peers.

use std::{
    fmt::Display,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{Core, Envelope, Path, shared::is_sending};
use crate::{
    Error, NetType, PeerEvent, ProcessId, Refusal,
    credits::Credits,
    driver::{Driver, Interface, NearShards, Ni, Transport, TransportInfo},
    guard::{Occupancy, is_sparse},
    health,
    routing::RouterBuffers,
    statistics::Counters,
};

type Addressed = (Arc<Path>, Envelope);

pub(crate) struct NiState {
    pub(crate) core: Arc<Core>,
    pub(crate) interface: Interface,
    pub(crate) shards: NearShards,
    pub(crate) counters: Counters,
    pub(crate) router: RouterBuffers,
    pub(crate) occupancy: Arc<Mutex<Occupancy>>,
    /// Set only when the NI has a limit of its own, since all of its peers share this lock.
    pub(super) credits: OnceLock<Mutex<Credits<Addressed>>>,
    nature: OnceLock<Nature>,
    down: AtomicBool,
    faults: Mutex<[Option<Error>; 2]>,
    paths: DashMap<ProcessId, Arc<Path>, foldhash::fast::RandomState>,
    transport: Mutex<Option<Arc<dyn Transport>>>,
}

/// What is settled once the driver has started.
struct Nature {
    rdma: bool,
    numa_distances: Vec<u32>,
    carrier: Option<AbortHandle>,
}

/// Who can say that an NI is down.
#[derive(Clone, Copy)]
pub(crate) enum Watcher {
    Carrier,
    Driver,
}

impl NiState {
    pub(super) fn start(
        core: &Arc<Core>,
        interface: Interface,
        driver: &dyn Driver,
    ) -> Result<Arc<Self>, Error> {
        let ni = Arc::new(Self {
            core: core.clone(),
            shards: core.shards.near(&interface),
            interface,
            counters: Counters::default(),
            router: RouterBuffers::new(),
            occupancy: Arc::default(),
            credits: OnceLock::new(),
            nature: OnceLock::new(),
            down: AtomicBool::new(false),
            faults: Mutex::default(),
            paths: DashMap::default(),
            transport: Mutex::new(None),
        });
        // A message that arrives on another thread meanwhile waits here for its transport.
        let mut slot = ni.transport.lock();
        let transport = driver.start(Ni(ni.clone()))?;
        let TransportInfo { credits, rdma, host_interface, mut numa_distances, .. } =
            transport.info();
        if let Some(credits) = credits {
            ni.credits.get_or_init(|| Mutex::new(Credits::new(credits)));
        }
        let name = ni.interface.name();
        if host_interface && numa_distances.is_empty() {
            numa_distances = health::numa_distances(name);
        }
        let carrier = host_interface
            .then(|| core.spawn(health::follow_carrier(Arc::downgrade(&ni), name.into())));
        ni.nature.get_or_init(|| Nature { rdma, numa_distances, carrier });
        *slot = Some(transport);
        drop(slot);
        Ok(ni)
    }

    #[cold]
    pub(crate) fn refuse(&self, cause: Refusal, peer: &dyn Display, detail: &dyn Display) {
        self.counters.refusals.count(cause);
        self.core.refusal_log.record(cause, peer, detail);
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.interface.nid().net().net_type() == NetType::LO
    }

    pub(crate) fn is_rdma(&self) -> bool {
        self.nature.get().is_some_and(|nature| nature.rdma)
    }

    /// Its distance to each NUMA node.
    pub(crate) fn numa(&self) -> &[u32] {
        self.nature.get().map_or(&[], |nature| &nature.numa_distances)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.transport.lock().is_none()
    }

    /// Why it is down.
    pub(crate) fn fault(&self) -> Option<Error> {
        self.faults.lock().iter().flatten().next().cloned()
    }

    /// The monitor moves the traffic, and the peers hear of it by a push.
    pub(crate) fn set_fault(&self, watcher: Watcher, fault: Option<Error>) {
        let mut faults = self.faults.lock();
        faults[watcher as usize] = fault;
        let fault = faults.iter().flatten().next();
        if self.down.swap(fault.is_some(), Relaxed) == fault.is_some() {
            return;
        }
        let nid = self.interface.nid();
        match fault {
            Some(error) => tracing::warn!("{nid} is down: {error}"),
            None => tracing::info!("{nid} is up again"),
        }
        drop(faults);
        let core = self.core.clone();
        self.core.defer(move || {
            if let Some(node) = core.node() {
                node.advertise_again();
                node.route_table().gateways().for_each(|gateway| gateway.prompt());
            }
        });
    }

    /// `None` once the NI has stopped.
    pub(crate) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.transport.lock().clone()
    }

    pub(super) fn info(&self) -> TransportInfo {
        self.transport().map(|transport| transport.info()).unwrap_or_default()
    }

    /// `None` once the NI has stopped.
    pub(crate) fn path(self: &Arc<Self>, peer: ProcessId) -> Option<Arc<Path>> {
        if let Some(path) = self.known_path(peer) {
            return Some(path);
        }
        let transport = self.transport.lock().clone()?;
        let path = Arc::new(Path::new(self.clone(), peer, transport));
        let path = self.paths.entry(peer).or_insert(path).clone();
        // A change of the admission may have missed it.
        path.judge_again();
        Some(path)
    }

    pub(crate) fn known_path(&self, peer: ProcessId) -> Option<Arc<Path>> {
        self.paths.get(&peer).map(|path| path.clone())
    }

    /// In the order of their peers.
    pub(crate) fn paths(&self) -> Vec<Arc<Path>> {
        let mut paths: Vec<_> = self.paths.iter().map(|path| path.clone()).collect();
        paths.sort_unstable_by_key(|path| path.peer);
        paths
    }

    pub(crate) fn peer_lost(self: &Arc<Self>, peer: ProcessId, error: Error) {
        if is_sending() {
            let ni = self.clone();
            return self.core.defer(move || ni.peer_lost(peer, error));
        }
        tracing::debug!(%peer, %error, "lost a peer");
        if let Some(path) = self.known_path(peer) {
            path.vitals.mark_lost(&error, &self.core.health_options());
            self.core.operations.fail_sent(&path, &error);
        }
        self.router.handle_loss(peer);
        if let Some(node) = self.core.node() {
            node.route_table().handle_loss(peer.nid);
            node.forget_if_gone(peer);
        }
        let _ = self.core.peer_events.send(PeerEvent::Lost { peer, error });
    }

    /// Forgets the paths that are not connected, and that nothing uses.
    pub(super) fn prune(&self) {
        self.paths.retain(|_, path| {
            path.trim();
            Arc::strong_count(path) > 1 || path.vitals.is_connected()
        });
        if is_sparse(self.paths.len(), self.paths.capacity()) {
            self.paths.shrink_to_fit();
        }
        self.router.trim();
    }

    pub(super) async fn stop(&self) {
        let Some(transport) = self.transport.lock().take() else { return };
        let carrier = self.nature.get().and_then(|nature| nature.carrier.as_ref());
        carrier.into_iter().for_each(AbortHandle::abort);
        transport.shutdown().await;
        self.abandon();
    }

    /// Lets go of the driver without waiting for it, and fails what it has yet to be given.
    pub(super) fn abandon(&self) {
        let transport = self.transport.lock().take();
        let paths = self.paths();
        self.paths.clear();
        for path in paths {
            path.fail_waiting(&Error::shut_down());
            if let Some(transport) = &transport {
                transport.disconnect(path.peer, &Error::shut_down());
            }
            self.core.operations.fail_sent(&path, &Error::shut_down());
        }
        let waiting = self.credits.get().map(|credits| credits.lock().take_waiting());
        for (path, message) in waiting.into_iter().flatten() {
            path.fail(message, Error::shut_down());
        }
    }
}
