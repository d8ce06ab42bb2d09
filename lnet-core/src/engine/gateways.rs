//! Gateway checks. Only a gateway's own answer decides its routes, never that of a peer behind it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    loss,
    path::{Core, Path},
    ping::{self, read_advert},
    select,
};
use crate::{
    Error, ErrorKind, Event, EventKind, Nid, ProcessId, Rails, Route,
    path::{Operation, Stage},
    peers::Advert,
    rails::{Purpose, Selector},
    routing::{Condition, Gateway, RouteState},
};

/// The pause between the checks of a gateway that is in use.
const PAUSE: Duration = Duration::from_secs(1);
/// The least pause between any two checks of a gateway.
const LEAST_PAUSE: Duration = Duration::from_millis(100);

type Answer = Result<(ProcessId, Advert), Error>;

pub(crate) fn set_routes(core: &Arc<Core>, routes: Vec<Route>) {
    let _changing = core.changing.lock();
    let new = core
        .routes
        .load()
        .changed_to(routes, |gateway| core.spawn(check(core.clone(), gateway.clone())));
    core.routes.store(Arc::new(new));
    core.destinations.forget_all();
}

pub(crate) async fn wait_for_checks(core: &Core) {
    let checks: Vec<_> = core.routes.load().gateways().map(|gateway| gateway.checked()).collect();
    for check in checks {
        check.await;
    }
}

/// A gateway that is in doubt and answers a probe must not wait for a check that was lost.
pub(super) fn handle_probe_answer(path: &Arc<Path>) {
    let (table, nid) = (path.core.routes.load(), path.peer.nid);
    if table.through(nid).iter().any(|state| state.condition() == Condition::Doubtful) {
        let error = Error::new(
            ErrorKind::ConnectionLost,
            format!("the gateway {nid} has not answered its check"),
        );
        loss::abandon(path, &error, |Operation { plan, route, stage, .. }| {
            let is_check = plan.purpose == Purpose::Service && plan.ends_with == EventKind::Reply;
            is_check && route.is_none() && *stage == Stage::Sent
        });
        table.check_at_once(nid);
    }
}

/// Checks one gateway for as long as it has routes.
async fn check(core: Arc<Core>, gateway: Arc<Gateway>) {
    while !core.is_closing() {
        let answer = ask(&core, &gateway).await;
        let (idle_pause, next) = (take_in(&core, &gateway, &answer), Instant::now() + PAUSE);
        if let Ok((id, advert)) = &answer {
            let _ = timeout_at(next, connect_for_answers(&core, *id, advert).recv()).await;
        }
        gateway.checked.send_replace(true);
        sleep_until(next - PAUSE + LEAST_PAUSE).await;
        tokio::select! {
            biased;
            () = gateway.hurry.notified() => {}
            () = pause(&core, &gateway, next, idle_pause) => {}
        }
    }
}

/// Waits until `next` if the gateway is in use, and for longer if it is idle.
async fn pause(core: &Core, gateway: &Gateway, next: Instant, idle_pause: Duration) {
    sleep_until(next).await;
    if !gateway.take_used() {
        let _ = timeout(idle_pause.saturating_sub(PAUSE), gateway.wake.notified()).await;
    } else if core.pid.is_user() {
        // Answers may come through the gateways that it does not use.
        for other in core.routes.load().gateways().filter(|other| other.nid != gateway.nid) {
            other.prompt();
        }
    }
}

async fn ask(core: &Arc<Core>, gateway: &Gateway) -> Answer {
    let ping = async |id: ProcessId| {
        let request =
            ping::advert_request(core, id).rails(Rails::Network).purpose(Purpose::Service);
        let event = request.timeout(core.routing_options().check_timeout).await;
        read_advert(event).map(|advert| (id, advert))
    };
    let [first, second] = gateway.candidates();
    let mut answer = ping(first).await;
    // A connection to a gateway that has restarted is found dead only by using it.
    if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionLost) {
        answer = ping(first).await;
    }
    match answer {
        Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::TimedOut) => {
            ping(second).await.or(Err(error))
        }
        answer => answer,
    }
}

/// A node that does not listen is reached only over connections of its own, and an answer may come
/// through any gateway, for any NID that it sends from. So it connects each of those NIs to the
/// gateway. The channel closes when that is done.
fn connect_for_answers(
    core: &Arc<Core>,
    gateway: ProcessId,
    advert: &Advert,
) -> mpsc::Receiver<()> {
    let (dialling, done) = mpsc::channel(1);
    let (nis, table) = (core.nis(), core.routes.load());
    for ni in nis.iter().filter(|ni| core.pid.is_user() && !ni.is_down()) {
        let local = ni.nid();
        let id = |nid| ProcessId::new(nid, gateway.pid);
        let far = || advert.nids.iter().copied().filter(|nid| nid.net() == local.net());
        let mut paths = far().filter_map(|nid| ni.known_path(id(nid)));
        if table.gateways().all(|other| other.nid.net() != local.net())
            || paths.any(|path| path.gauges.is_connected() || path.gauges.load() > 0)
        {
            continue;
        }
        let doubt = |&nid: &Nid| {
            let standing = ni.known_path(id(nid)).map(|path| path.gauges.standing());
            (advert.down.contains(&nid), !ni.interface.shares_subnet(nid), standing)
        };
        if let Some(nid) = far().min_by_key(doubt) {
            let (ping, dialling) =
                (ping::advert_request(core, id(nid)).source(local), dialling.clone());
            let handler = move |_: Event| _ = &dialling;
            ping.timeout(core.routing_options().check_timeout).submit(Arc::new(handler), 0);
        }
    }
    done
}

/// Returns how long the next check can wait if the gateway is idle.
fn take_in(core: &Arc<Core>, gateway: &Gateway, answer: &Answer) -> Duration {
    let (options, table) = (core.routing_options(), core.routes.load());
    if let Ok((id, _)) = answer {
        if gateway.found_as(id.pid) {
            core.destinations.forget_all();
        }
        core.mark_used(&select::destination(core, *id), true);
    }
    let routes = table.through(gateway.nid);
    for state in routes {
        match answer {
            Ok((_, advert)) => match state.objection(advert, &options) {
                Some(error) => loss::route_failed(core, state, Condition::Down, error),
                None if advert.handing_over => route_leaving(core, state),
                None => mend(state),
            },
            Err(error) => loss::route_failed(core, state, Condition::Doubtful, error.clone()),
        }
    }
    if routes.iter().all(|state| state.condition() == Condition::Up) {
        options.check_interval
    } else {
        options.check_interval.min(core.health_options().max_recovery_interval)
    }
}

/// Sends new messages on other routes, and lets those that were sent on this one finish.
fn route_leaving(core: &Core, state: &RouteState) {
    let Route { net, gateway, .. } = state.route;
    let cause = format!("the gateway {gateway} is shutting down");
    let error = Error::new(ErrorKind::Unreachable, cause).with_fix("start it again");
    if state.set(Condition::Leaving, Some(error), Instant::now()) == Condition::Up {
        tracing::info!("the route to {net} through {gateway} is down: it is shutting down");
        core.routes.load().check_others(state);
    }
}

fn mend(state: &RouteState) {
    if state.set(Condition::Up, None, Instant::now()) != state.condition() {
        let Route { net, gateway, .. } = state.route;
        tracing::info!(
            "the route to {net} through {gateway} is up: the gateway answers and forwards"
        );
    }
}
