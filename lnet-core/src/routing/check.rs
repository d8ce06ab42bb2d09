//! Gateway checks. Only a gateway's own answer decides its routes, never that of a peer behind it.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{Condition, Route, RouteState, RoutingOptions, table::Gateway};
use crate::{
    Error, ErrorKind, Event, Nid, Node, PeerEvent, ProcessId, Rails, WeakNode,
    node::Path,
    ping::{Advert, read_advert},
    rails::Purpose,
};

/// The pause between the checks of a gateway that is in use.
const PAUSE: Duration = Duration::from_secs(1);
/// The least pause between any two checks of a gateway.
const LEAST_PAUSE: Duration = Duration::from_millis(100);

/// Checks one gateway for as long as it has routes. It holds the node only between awaits.
pub(super) async fn run(node: WeakNode, gateway: Arc<Gateway>) {
    loop {
        let Some(answer) = ask(&node, &gateway).await else { return };
        let Some(idle_pause) = node.upgrade().map(|node| node.take_in(&gateway, &answer)) else {
            return;
        };
        let next = Instant::now() + PAUSE;
        let dialling = node.upgrade().zip(answer.ok());
        if let Some(mut dials) =
            dialling.map(|(node, (id, advert))| node.open_ways_back(id, &advert))
        {
            let _ = timeout_at(next, dials.recv()).await;
        }
        gateway.checked.send_replace(true);
        sleep_until(next - PAUSE + LEAST_PAUSE).await;
        tokio::select! {
            biased;
            () = gateway.hurry.notified() => {}
            () = pause(&node, &gateway, next, idle_pause) => {}
        }
    }
}

/// Waits until `next` if the gateway is in use, and for longer if it is idle.
async fn pause(node: &WeakNode, gateway: &Gateway, next: Instant, idle_pause: Duration) {
    sleep_until(next).await;
    if !gateway.take_used() {
        let _ = timeout(idle_pause.saturating_sub(PAUSE), gateway.wake.notified()).await;
    } else if let Some(node) = node.upgrade().filter(|node| node.pid().is_user()) {
        // Answers may come through the gateways that it does not use.
        for other in node.route_table().gateways().filter(|other| other.nid != gateway.nid) {
            other.prompt();
        }
    }
}

type Answer = Result<(ProcessId, Advert), Error>;

/// `None` once the node has gone.
async fn ask(node: &WeakNode, gateway: &Gateway) -> Option<Answer> {
    let ping = async |id: ProcessId| {
        let node = node.upgrade().filter(|node| !node.core().is_closing())?;
        let request = node.advert_request(id).rails(Rails::Network).purpose(Purpose::Service);
        let event = request.timeout(node.routing().check_timeout).into_future();
        drop(node);
        Some(read_advert(event.await).map(|advert| (id, advert)))
    };
    let [first, second] = gateway.candidates();
    let mut answer = ping(first).await?;
    // A connection to a gateway that has restarted is found dead only by using it.
    if answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionLost) {
        answer = ping(first).await?;
    }
    Some(match answer {
        Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::TimedOut) => {
            ping(second).await?.or(Err(error))
        }
        answer => answer,
    })
}

impl Node {
    /// A node that listens nowhere is reached only over connections of its own, and an answer may
    /// come through any gateway, for any NID that it sends from. So it connects each of those NIs to
    /// the gateway. The channel closes when that is done.
    fn open_ways_back(&self, gateway: ProcessId, advert: &Advert) -> mpsc::Receiver<()> {
        let (dialling, done) = mpsc::channel(1);
        let (nis, table) = (self.nis(), self.route_table());
        for ni in nis.iter().filter(|ni| self.pid().is_user() && !ni.is_down()) {
            let local = ni.interface.nid();
            let id = |nid| ProcessId::new(nid, gateway.pid);
            let far = || advert.nids.iter().copied().filter(|nid| nid.net() == local.net());
            let mut paths = far().filter_map(|nid| ni.known_path(id(nid)));
            if table.gateways().all(|other| other.nid.net() != local.net())
                || paths.any(|path| path.vitals.is_connected() || path.vitals.load() > 0)
            {
                continue;
            }
            let doubt = |&nid: &Nid| {
                let standing = ni.known_path(id(nid)).map(|path| path.vitals.standing());
                (advert.down.contains(&nid), !ni.interface.shares_subnet(nid), standing)
            };
            if let Some(nid) = far().min_by_key(doubt) {
                let (ping, dialling) =
                    (self.advert_request(id(nid)).source(local), dialling.clone());
                let handler = move |_: Event| _ = &dialling;
                ping.timeout(self.routing().check_timeout).submit(Arc::new(handler), 0);
            }
        }
        done
    }

    /// Returns how long the next check can wait if the gateway is idle.
    fn take_in(&self, gateway: &Gateway, answer: &Answer) -> Duration {
        let (options, table) = (self.routing(), self.route_table());
        if let Ok((id, _)) = answer {
            if gateway.found_as(id.pid) {
                self.way_table().forget_all();
            }
            self.be_curious_about(*id);
        }
        let routes = table.through(gateway.nid);
        for state in routes {
            match answer {
                Ok((_, advert)) => match objection(&state.route, advert, &options) {
                    Some(error) => self.route_failed(state, Condition::Down, error),
                    None if advert.handing_over => self.route_leaving(state),
                    None => mend(state),
                },
                Err(error) => self.route_failed(state, Condition::Doubtful, error.clone()),
            }
        }
        if routes.iter().all(|state| state.condition() == Condition::Up) {
            options.check_interval
        } else {
            options.check_interval.min(self.health().max_recovery_interval)
        }
    }

    /// Takes a route out of use, and fails what was sent on it.
    pub(super) fn route_failed(&self, state: &Arc<RouteState>, condition: Condition, error: Error) {
        if self.core().is_closing() {
            return;
        }
        let Route { net, gateway, .. } = state.route;
        match state.set(condition, Some(error.clone())) {
            Condition::Up => {
                tracing::warn!("the route to {net} through {gateway} is down: {}", error.cause());
            }
            Condition::Leaving => {}
            Condition::Doubtful | Condition::Down => return,
        }
        self.check_other_routes(state);
        self.core().operations.fail_routed(state, &error);
        let peer = state.gateway.candidates()[0];
        let _ = self.core().peer_events.send(PeerEvent::Lost { peer, error });
    }

    /// A gateway that is in doubt and answers a probe must not wait for a check that was lost.
    pub(crate) fn handle_probe_answer(&self, path: &Arc<Path>) {
        let (table, nid) = (self.route_table(), path.peer.nid);
        if table.through(nid).iter().any(|state| state.condition() == Condition::Doubtful) {
            let cause = format!("the gateway {nid} has not answered its check");
            self.core().operations.fail_checks(path, &Error::new(ErrorKind::ConnectionLost, cause));
            table.check_at_once(nid);
        }
    }

    /// Sends new messages on other routes, and lets those that were sent on this one finish.
    fn route_leaving(&self, state: &RouteState) {
        let Route { net, gateway, .. } = state.route;
        let cause = format!("the gateway {gateway} is shutting down");
        let error = Error::new(ErrorKind::Unreachable, cause).with_fix("start it again");
        if state.set(Condition::Leaving, Some(error)) == Condition::Up {
            tracing::info!("the route to {net} through {gateway} is down: it is shutting down");
            self.check_other_routes(state);
        }
    }

    /// A gateway that was down when it was last checked may be back, and is needed now.
    fn check_other_routes(&self, lost: &RouteState) {
        let table = self.route_table();
        for other in table.leading_to(lost.route.net) {
            if other.condition() != Condition::Up && other.route.gateway != lost.route.gateway {
                table.check_at_once(other.route.gateway);
            }
        }
    }
}

fn mend(state: &RouteState) {
    if state.set(Condition::Up, None) != state.condition() {
        let Route { net, gateway, .. } = state.route;
        tracing::info!(
            "the route to {net} through {gateway} is up: the gateway answers and forwards"
        );
    }
}

/// Why a gateway that says this of itself cannot serve the route.
fn objection(route: &Route, advert: &Advert, options: &RoutingOptions) -> Option<Error> {
    let Route { net, gateway, hops, .. } = *route;
    let objection =
        |cause, fix: String| Some(Error::new(ErrorKind::Unreachable, cause).with_fix(fix));
    if !advert.routing && !advert.handing_over {
        let fix = "set forwarding=enabled there, or run `lnet set routing 1`";
        return objection(format!("the gateway {gateway} does not forward"), fix.into());
    }
    let mut far = advert.nids.iter().filter(|nid| nid.net() == net).peekable();
    let listed = far.peek().is_some();
    if !options.avoid_asymmetric_failure || far.any(|nid| !advert.down.contains(nid)) {
        None
    } else if listed {
        let cause = format!("the gateway {gateway} has no NI up on {net}");
        objection(cause, "see `lnet net show` there".into())
    } else if hops == Some(1) {
        let fix = format!("add {net} there, or give the route its true hop count");
        objection(format!("the gateway {gateway} is not on {net}"), fix)
    } else {
        None
    }
}
