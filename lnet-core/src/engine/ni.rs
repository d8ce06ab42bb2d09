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

use crate::{
    Error, NetType, Nid, ProcessId, Refusal,
    address::Interface,
    guard::{Occupancy, RefusalLog},
    header::Header,
    path::Credits,
    routing::RouterBuffers,
    shards::NearShards,
    statistics::Counters,
    transport::{Transport, TransportInfo},
};

/// `P` is the [path](super::path::Path), which in turn refers to its NI.
pub(crate) struct LocalNi<P> {
    pub(crate) interface: Interface,
    pub(crate) shards: NearShards,
    pub(crate) counters: Counters,
    pub(crate) router: Arc<RouterBuffers>,
    pub(crate) occupancy: Arc<Mutex<Occupancy>>,
    pub(crate) paths: DashMap<ProcessId, Arc<P>, foldhash::fast::RandomState>,
    /// `None` once the NI has stopped. It is locked while the driver starts.
    pub(crate) transport: Mutex<Option<Arc<dyn Transport>>>,
    pub(crate) carrier_task: OnceLock<AbortHandle>,
    /// An NI with the same NID and another driver, for peers on this host.
    pub(crate) shortcut: OnceLock<Arc<Self>>,
    pub(crate) is_shortcut: bool,
    nature: OnceLock<DriverFacts<P>>,
    is_down: AtomicBool,
    faults: Mutex<[Option<Error>; 2]>,
    log: Arc<RefusalLog>,
}

/// What is settled once the driver has started.
struct DriverFacts<P> {
    info: TransportInfo,
    /// A path waits here once for each of its messages. All peers share this lock, so there is none
    /// unless the NI has a limit of its own.
    credits: Option<Mutex<Credits<Arc<P>>>>,
}

/// Who can say that an NI is down.
#[derive(Clone, Copy)]
pub(crate) enum DownReporter {
    Carrier,
    Driver,
}

impl<P> LocalNi<P> {
    pub(crate) fn new(interface: Interface, shards: NearShards, log: Arc<RefusalLog>) -> Arc<Self> {
        Self::of_kind(interface, shards, log, false)
    }

    pub(crate) fn new_shortcut(&self) -> Arc<Self> {
        Self::of_kind(self.interface.clone(), self.shards.again(), self.log.clone(), true)
    }

    /// Its shortcut, if it has one, and then the NI itself.
    pub(crate) fn with_shortcut(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        self.shortcut.get().into_iter().chain([self])
    }

    fn of_kind(
        interface: Interface,
        shards: NearShards,
        log: Arc<RefusalLog>,
        is_shortcut: bool,
    ) -> Arc<Self> {
        let (counters, occupancy, paths, transport, carrier_task, nature, is_down, faults) =
            Default::default();
        let router = Arc::new(RouterBuffers::new());
        Arc::new(Self {
            interface,
            shards,
            counters,
            router,
            occupancy,
            paths,
            transport,
            carrier_task,
            shortcut: OnceLock::new(),
            is_shortcut,
            nature,
            is_down,
            faults,
            log,
        })
    }

    pub(crate) fn handle_started(&self, info: TransportInfo) {
        let credits = info.credits.map(|credits| Mutex::new(Credits::new(credits)));
        self.nature.get_or_init(|| DriverFacts { info, credits });
    }

    #[inline]
    pub(crate) fn nid(&self) -> Nid {
        self.interface.nid()
    }

    /// What the driver said when it started.
    pub(crate) fn first_info(&self) -> Option<&TransportInfo> {
        self.nature.get().map(|nature| &nature.info)
    }

    pub(crate) fn credits(&self) -> Option<&Mutex<Credits<Arc<P>>>> {
        self.nature.get()?.credits.as_ref()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.nid().net().net_type() == NetType::LO
    }

    pub(crate) fn is_rdma(&self) -> bool {
        self.first_info().is_some_and(|info| info.rdma)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.transport.lock().is_none()
    }

    /// Why it is down.
    pub(crate) fn fault(&self) -> Option<Error> {
        self.faults.lock().iter().flatten().next().cloned()
    }

    /// Returns whether the NI has gone down or come up.
    pub(crate) fn set_fault(&self, watcher: DownReporter, fault: Option<Error>) -> bool {
        let mut faults = self.faults.lock();
        faults[watcher as usize] = fault;
        let (nid, fault) = (self.nid(), faults.iter().flatten().next());
        if self.is_down.swap(fault.is_some(), Relaxed) == fault.is_some() {
            return false;
        }
        match fault {
            Some(error) => tracing::warn!("{nid} is down: {error}"),
            None => tracing::info!("{nid} is up again"),
        }
        true
    }

    /// `None` once the NI has stopped.
    pub(crate) fn transport(&self) -> Option<Arc<dyn Transport>> {
        self.transport.lock().clone()
    }

    pub(crate) fn known_path(&self, peer: ProcessId) -> Option<Arc<P>> {
        self.paths.get(&peer).map(|path| path.clone())
    }

    /// In the order of their peers.
    pub(crate) fn all_paths(&self) -> Vec<Arc<P>> {
        let mut paths: Vec<_> = self.paths.iter().map(|path| (*path.key(), path.clone())).collect();
        paths.sort_unstable_by_key(|&(peer, _)| peer);
        paths.into_iter().map(|(_, path)| path).collect()
    }

    #[cold]
    pub(crate) fn refuse(&self, cause: Refusal, peer: &dyn Display, detail: &dyn Display) {
        self.counters.refusals.count(cause);
        self.log.record(cause, peer, detail);
    }

    pub(crate) fn count_dropped(&self, len: usize) {
        self.counters.local().dropped.count(len);
    }

    #[cold]
    pub(crate) fn drop_message<T>(&self, header: &Header, reason: &str) -> Option<T> {
        tracing::debug!(?header, reason, "dropped a message");
        self.count_dropped(header.payload_len());
        None
    }
}
