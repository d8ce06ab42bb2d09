//! Starting and stopping as a router, so that peers can move their traffic.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{core::LONGEST_TIMEOUT, discovery, path::Core};
use crate::RoutingOptions;

/// The longest that a router goes on forwarding after it was told to stop.
const HAND_OVER: Duration = Duration::from_secs(5);
/// A peer that gets no push checks a gateway in use once a second, so silence must last longer.
const QUIET: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(25);

pub(crate) fn set_routing(core: &Arc<Core>, mut options: RoutingOptions) {
    options.check_interval = options.check_interval.min(LONGEST_TIMEOUT);
    options.check_timeout = options.check_timeout.min(LONGEST_TIMEOUT);
    if core.routing.swap(Arc::new(options)).forwarding != options.forwarding {
        *core.router_life.started.lock() = Some(Instant::now());
        discovery::advertise(core, None);
    }
    core.routes.load().prompt_all();
}

/// Asks the peers to use their other routes, and waits until nothing comes to be forwarded.
pub(crate) async fn hand_over_traffic(core: &Arc<Core>) {
    let has_peers =
        || core.nis().iter().flat_map(|ni| ni.all_paths()).any(|path| path.gauges.is_connected());
    if core.is_closing() || !has_peers() {
        return;
    }
    if !core.router_life.is_handing_over.swap(true, SeqCst) {
        tracing::info!("handing the routed traffic over to other routers");
        discovery::advertise(core, None);
    }
    let started = Instant::now();
    let (mut forwarded, mut last_busy) = (core.statistics().forwarded_messages, started);
    while last_busy.elapsed() < QUIET {
        if started.elapsed() >= HAND_OVER {
            return tracing::warn!(
                "peers still send through this router after {HAND_OVER:?}, and it stops now; \
                     they may have no other route that is up"
            );
        }
        sleep(POLL).await;
        let before = std::mem::replace(&mut forwarded, core.statistics().forwarded_messages);
        if forwarded != before || core.nis().iter().any(|ni| ni.router.used() > 0) {
            last_busy = Instant::now();
        }
    }
}
