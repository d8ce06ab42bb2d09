//! What follows when a peer's connections, a route or an operation's time has gone.

use std::sync::Arc;

use tokio::time::{Instant, sleep_until};

use super::{
    path::{Core, LocalNi, Path},
    send,
};
use crate::{
    Error, PeerEvent, ProcessId, Route,
    path::{Closing, Operation, Stage},
    peers::PeerRecord,
    routing::{Condition, RouteState},
};

/// Connections to `peer` that were established have closed.
pub(crate) fn peer_lost(core: &Core, ni: &LocalNi, peer: ProcessId, error: Error) {
    let fail = |path: Arc<Path>| {
        path.change_with_health(|state| state.handle_loss(&error, &core.health_options()))
    };
    let ended = ni.known_path(peer).map(fail).unwrap_or_default();
    report(core, ni, peer, ended, error);
}

/// Tells all who care of a loss that the path's state has taken in.
pub(crate) fn report(
    core: &Core,
    ni: &LocalNi,
    peer: ProcessId,
    ended: Vec<Operation>,
    error: Error,
) {
    tracing::debug!(%peer, %error, "lost a peer");
    ended.into_iter().for_each(Operation::end);
    ni.router.handle_loss(peer);
    core.routes.load().handle_loss(peer.nid);
    // A process that does not listen has gone for good with the last of its connections.
    let record = core.peers.find(peer).filter(|_| peer.pid.is_user());
    if record.is_some_and(|record| !is_connected_to(core, &record)) {
        core.handle_peers_changed(&core.peers.remove(peer));
    }
    let _ = core.peer_events.send(PeerEvent::Lost { peer, error });
}

pub(crate) fn is_connected_to(core: &Core, record: &PeerRecord) -> bool {
    let nis = core.nis();
    let mut paths = record.ids().flat_map(|id| nis.iter().filter_map(move |ni| ni.known_path(id)));
    paths.any(|path| path.gauges.is_connected())
}

/// Resets a path that is dead. What has not left goes another way, and the rest fails.
pub(crate) fn give_up(path: &Arc<Path>, reason: &Error) {
    peer_lost(&path.core, &path.ni, path.peer, reason.clone());
    reset(path, reason);
}

/// Resets the connections, so that nothing in them can arrive later, and fails the messages that
/// have none. A dial goes on.
pub(crate) fn reset(path: &Arc<Path>, reason: &Error) {
    let unsent = path.change(|state| {
        state.connections.close_all(&Closing::Abort(reason.clone()));
        state.take_unsent()
    });
    for message in unsent {
        send::fail(path, message, reason.clone());
    }
}

/// Fails the operations on `path` for which `is_lost` holds.
pub(crate) fn abandon(path: &Arc<Path>, error: &Error, is_lost: impl Fn(&Operation) -> bool) {
    let reason = |operation: &Operation| is_lost(operation).then(|| error.clone());
    path.change(|state| state.operations.abandon(reason)).into_iter().for_each(Operation::end);
}

/// Takes a route out of use, and fails what was sent on it.
pub(crate) fn route_failed(
    core: &Core,
    state: &Arc<RouteState>,
    condition: Condition,
    error: Error,
) {
    if core.is_closing() {
        return;
    }
    let Route { net, gateway, .. } = state.route;
    match state.set(condition, Some(error.clone()), Instant::now()) {
        Condition::Up => {
            tracing::warn!("the route to {net} through {gateway} is down: {}", error.cause())
        }
        Condition::Leaving => {}
        Condition::Doubtful | Condition::Down => return,
    }
    core.routes.load().check_others(state);
    let mut paths = core.all_paths();
    paths.sort_unstable_by_key(|path| path.order());
    for path in paths {
        abandon(&path, &error, |operation| {
            let is_routed = operation.route.as_ref().is_some_and(|route| Arc::ptr_eq(route, state));
            is_routed && operation.stage != Stage::Sending
        });
    }
    let peer = state.gateway.candidates()[0];
    let _ = core.peer_events.send(PeerEvent::Lost { peer, error });
}

/// Times operations out, for as long as it is polled. One timer serves all paths.
pub(crate) async fn expire_operations(core: &Core) -> ! {
    loop {
        let Some((due, order @ (.., number))) = core.timers.lock().first().copied() else {
            core.has_earlier_timer.notified().await;
            continue;
        };
        tokio::select! {
            biased;
            () = core.has_earlier_timer.notified() => continue,
            () = sleep_until(due) => {}
        }
        core.timers.lock().remove(&(due, order));
        if let Some(path) = core.numbered_path(number) {
            let now = Instant::now();
            let (ended, of_callers) =
                path.change(|state| state.operations.handle_timeout(now, path.peer));
            path.ni.counters.local().count_timeouts(of_callers);
            ended.into_iter().for_each(Operation::end);
        }
    }
}
