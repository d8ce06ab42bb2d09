//! A router's first and last seconds, in which its peers move their traffic to it or away from it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Node, node::Path};

/// The longest that a router goes on forwarding after it was told to stop.
const HAND_OVER: Duration = Duration::from_secs(5);
/// A peer that gets no push checks a gateway in use once a second, so silence must last longer.
const QUIET: Duration = Duration::from_millis(1200);
/// The time that clients have to connect to a router that has started.
const RECONNECTION: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(crate) struct RouterLife {
    started: Mutex<Option<Instant>>,
    handing_over: AtomicBool,
}

impl RouterLife {
    pub(super) fn mark_started(&self) {
        *self.started.lock() = Some(Instant::now());
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.handing_over.load(SeqCst)
    }

    fn has_just_started(&self) -> bool {
        self.started.lock().is_some_and(|started| started.elapsed() < RECONNECTION)
    }
}

impl Node {
    /// Asks the peers to use their other routes, and waits until nothing comes to be forwarded.
    pub(crate) async fn hand_over_traffic(&self) {
        let has_peers = || {
            let nis = self.nis();
            nis.iter().flat_map(|ni| ni.paths()).any(|path| path.vitals.is_connected())
        };
        if self.core().is_closing() || !has_peers() {
            return;
        }
        if !self.core().router_life.handing_over.swap(true, SeqCst) {
            tracing::info!("handing the routed traffic over to other routers");
            self.advertise_again();
        }
        let started = Instant::now();
        let (mut forwarded, mut last_busy) = (self.statistics().forwarded_messages, started);
        while last_busy.elapsed() < QUIET {
            if started.elapsed() >= HAND_OVER {
                return tracing::warn!(
                    "peers still send through this router after {HAND_OVER:?}, and it stops now; \
                     they may have no other route that is up"
                );
            }
            sleep(POLL).await;
            let before = std::mem::replace(&mut forwarded, self.statistics().forwarded_messages);
            if forwarded != before || self.nis().iter().any(|ni| ni.router.used() > 0) {
                last_busy = Instant::now();
            }
        }
    }
}

impl Path {
    /// Whether it leads to a client that listens nowhere and may be about to connect. A server can
    /// find a restarted router before its clients do, and the router cannot dial them.
    #[inline]
    pub(super) fn awaits_client(&self) -> bool {
        self.peer.pid.is_user()
            && !self.vitals.is_connected()
            && self.ni.core.router_life.has_just_started()
    }

    /// Calls `send` once the client has connected, or its time is up.
    #[cold]
    pub(super) fn when_client_connects(self: Arc<Self>, send: impl FnOnce() + Send + 'static) {
        self.ni.core.clone().spawn(async move {
            while self.awaits_client() {
                sleep(POLL).await;
            }
            send();
        });
    }
}
