//! One local NI, and its paths to peers.

use std::sync::{Arc, OnceLock, atomic::Ordering::Relaxed};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::{Core, Message, Path, shared::is_sending};
use crate::{
    Error, NetType, PeerEvent, ProcessId,
    credits::Credits,
    driver::{Driver, Interface, Ni, Transport, TransportInfo},
    statistics::Counters,
};

type Addressed = (Arc<Path>, Message);

pub(crate) struct NiState {
    pub(crate) core: Arc<Core>,
    pub(crate) interface: Interface,
    pub(crate) counters: Counters,
    /// Set only when the NI has a limit of its own, since all of its peers share this lock.
    pub(super) credits: OnceLock<Mutex<Credits<Addressed>>>,
    paths: DashMap<ProcessId, Arc<Path>, foldhash::fast::RandomState>,
    transport: Mutex<Option<Arc<dyn Transport>>>,
}

impl NiState {
    pub(super) fn start(
        core: &Arc<Core>,
        interface: Interface,
        driver: &dyn Driver,
    ) -> Result<Arc<Self>, Error> {
        let ni = Arc::new(Self {
            core: core.clone(),
            interface,
            counters: Counters::default(),
            credits: OnceLock::new(),
            paths: DashMap::default(),
            transport: Mutex::new(None),
        });
        // A message that arrives on another thread meanwhile waits here for its transport.
        let mut slot = ni.transport.lock();
        let transport = driver.start(Ni(ni.clone()))?;
        if let Some(credits) = transport.info().credits {
            ni.credits.get_or_init(|| Mutex::new(Credits::new(credits)));
        }
        *slot = Some(transport);
        drop(slot);
        Ok(ni)
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.interface.nid().net().net_type() == NetType::LO
    }

    pub(super) fn info(&self) -> TransportInfo {
        let transport = self.transport.lock().clone();
        transport.map(|transport| transport.info()).unwrap_or_default()
    }

    /// `None` once the NI has stopped.
    pub(super) fn path(self: &Arc<Self>, peer: ProcessId) -> Option<Arc<Path>> {
        if let Some(path) = self.paths.get(&peer) {
            return Some(path.clone());
        }
        let transport = self.transport.lock().clone()?;
        let path = Arc::new(Path::new(self.clone(), peer, transport));
        Some(self.paths.entry(peer).or_insert(path).clone())
    }

    pub(super) fn knows(&self, peer: ProcessId) -> bool {
        self.paths.get(&peer).is_some_and(|path| path.heard.load(Relaxed))
    }

    pub(crate) fn peer_lost(self: &Arc<Self>, peer: ProcessId, error: Error) {
        if is_sending() {
            let ni = self.clone();
            return self.core.defer(move || ni.peer_lost(peer, error));
        }
        tracing::debug!(%peer, %error, "lost a peer");
        let path = self.paths.get(&peer).map(|path| path.clone());
        if let Some(path) = path {
            path.heard.store(false, Relaxed);
            self.core.operations.fail_sent(&path, &error);
        }
        self.core.peers.handle_loss(peer);
        let _ = self.core.peer_events.send(PeerEvent::Lost { peer, error });
    }

    /// Forgets the paths that nothing uses. Only one to a process that listens nowhere holds any
    /// state: that it is connected here.
    pub(super) fn prune(&self) {
        self.paths.retain(|peer, path| {
            Arc::strong_count(path) > 1 || (peer.pid.is_user() && path.heard.load(Relaxed))
        });
    }

    pub(super) async fn stop(&self) {
        let Some(transport) = self.transport.lock().take() else { return };
        transport.shutdown().await;
        let paths: Vec<_> = self.paths.iter().map(|path| path.clone()).collect();
        self.paths.clear();
        for path in paths {
            path.fail_waiting();
            self.core.operations.fail_sent(&path, &Error::shut_down());
        }
        let waiting = self.credits.get().map(|credits| credits.lock().take_waiting());
        for (path, message) in waiting.into_iter().flatten() {
            path.conclude(message, Err(Error::shut_down()));
        }
    }
}
