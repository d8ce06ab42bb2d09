//! A node's background task: timeouts, tidying, and shutting down.

use std::{
    os::unix::net::UnixDatagram,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{Core, NiState};
use crate::Error;

const DRAIN: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

/// What the clones of a node share. Dropping it shuts the node down.
pub(super) struct Running {
    pub(super) core: Arc<Core>,
    /// Loopback first.
    pub(super) nis: Vec<Arc<NiState>>,
    stop: Arc<Notify>,
    /// Closes when the task has ended.
    stopped: watch::Receiver<()>,
}

impl Running {
    pub(super) fn start(
        core: Arc<Core>,
        nis: Vec<Arc<NiState>>,
        pid_claim: Option<UnixDatagram>,
    ) -> Arc<Self> {
        let (alive, stopped) = watch::channel(());
        let running = Self { core, nis, stop: Arc::default(), stopped };
        let (core, nis, stop) = (running.core.clone(), running.nis.clone(), running.stop.clone());
        tokio::spawn(async move {
            let life = async {
                stop.notified().await;
                shut_down(&core, &nis).await;
            };
            tokio::select! {
                () = life => {}
                never = core.operations.expire() => never,
                never = tidy(&core, &nis) => never,
            }
            drop((pid_claim, alive));
        });
        Arc::new(running)
    }

    pub(super) fn loopback(&self) -> &Arc<NiState> {
        &self.nis[0]
    }

    pub(super) fn networked(&self) -> impl Iterator<Item = &Arc<NiState>> {
        self.nis[1..].iter()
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

async fn tidy(core: &Core, nis: &[Arc<NiState>]) -> ! {
    loop {
        sleep(TIDY_INTERVAL).await;
        let now = Instant::now();
        for portal in core.portals.portals() {
            core.drop_waiting(portal, |put| put.expires <= now);
        }
        nis.iter().for_each(|ni| ni.prune());
    }
}

async fn shut_down(core: &Core, nis: &[Arc<NiState>]) {
    let give_up = Instant::now() + DRAIN;
    while !core.operations.is_empty() && Instant::now() < give_up {
        sleep(Duration::from_millis(2)).await;
    }
    for ni in nis.iter().rev() {
        ni.stop().await;
    }
    core.shards.stop().await;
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
