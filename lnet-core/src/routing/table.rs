//! The routes, and what is known of their gateways.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::AbortHandle,
    time::Instant,
};

use super::{Route, RoutingOptions};
use crate::{Error, ErrorKind, Net, Nid, Pid, ProcessId, peers::Advert};

/// How often a route that a router forwards on is tested for a loop.
const LOOP_TEST_INTERVAL: Duration = Duration::from_secs(1);
/// How long a route stays down once a loop is found.
const LOOP_PENALTY: Duration = Duration::from_secs(10);

/// It never changes: new routes make a new table.
#[derive(Default)]
pub(crate) struct RouteTable {
    routes: Vec<Arc<RouteState>>,
    by_net: BTreeMap<Net, Vec<Arc<RouteState>>>,
    gateways: BTreeMap<Nid, Served>,
}

struct Served {
    gateway: Arc<Gateway>,
    check: Arc<Check>,
    routes: Vec<Arc<RouteState>>,
}

/// Ends a gateway's checks when no table holds it any more.
struct Check(AbortHandle);

pub(crate) struct Gateway {
    pub(crate) nid: Nid,
    /// 0 until it has answered.
    pid: AtomicU32,
    used: AtomicBool,
    /// Asks for a check after the usual pause.
    pub(crate) wake: Notify,
    /// Asks for one without it.
    pub(crate) hurry: Notify,
    pub(crate) checked: watch::Sender<bool>,
}

pub(crate) struct RouteState {
    pub(crate) route: Route,
    pub(crate) gateway: Arc<Gateway>,
    condition: AtomicU8,
    losses: AtomicU32,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    failure: Option<Error>,
    loop_tested: Option<Instant>,
    loop_found: Option<Instant>,
}

/// Whether a way can be used. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Up,
    /// Its gateway still forwards, but is about to stop.
    Leaving,
    /// Its next hop seems out of reach. A message that has no other way tries it.
    Doubtful,
    /// Its gateway would drop the message without a word.
    Down,
}

impl RouteTable {
    /// `start` begins the checks of a new gateway.
    pub(crate) fn changed_to(
        &self,
        routes: Vec<Route>,
        start: impl Fn(&Arc<Gateway>) -> AbortHandle,
    ) -> Self {
        let mut new = Self::default();
        for route in routes {
            let old = self.gateways.get(&route.gateway);
            let served = new.gateways.entry(route.gateway).or_insert_with(|| {
                let gateway =
                    old.map_or_else(|| Gateway::new(route.gateway), |old| old.gateway.clone());
                let check =
                    old.map_or_else(|| Arc::new(Check(start(&gateway))), |old| old.check.clone());
                Served { gateway, check, routes: Vec::new() }
            });
            if served.routes.iter().any(|state| state.route == route) {
                continue;
            }
            let kept = old.and_then(|old| old.routes.iter().find(|state| state.route == route));
            let state = kept.cloned().unwrap_or_else(|| RouteState::new(route, &served.gateway));
            served.routes.push(state.clone());
            new.by_net.entry(route.net).or_default().push(state.clone());
            new.routes.push(state);
        }
        new
    }

    pub(crate) fn leading_to(&self, net: Net) -> Vec<Arc<RouteState>> {
        self.by_net.get(&net).cloned().unwrap_or_default()
    }

    pub(crate) fn is_gateway(&self, nid: Nid) -> bool {
        self.gateways.contains_key(&nid)
    }

    /// Whether `id` is the process that answers as the gateway at its NID.
    pub(crate) fn is_gateway_process(&self, id: ProcessId) -> bool {
        self.gateways.get(&id.nid).is_some_and(|served| served.gateway.ids().any(|own| own == id))
    }

    /// Whether `nid` is a gateway, and each of its networks has another that is up.
    pub(crate) fn has_stand_in(&self, nid: Nid) -> bool {
        let covered = |own: &Arc<RouteState>| {
            let mut rivals = self.by_net.get(&own.route.net).into_iter().flatten();
            rivals.any(|other| other.route.gateway != nid && other.condition() == Condition::Up)
        };
        self.gateways.get(&nid).is_some_and(|served| served.routes.iter().all(covered))
    }

    /// Has every gateway checked soon.
    pub(crate) fn prompt_all(&self) {
        for gateway in self.gateways() {
            gateway.prompt();
        }
    }

    /// Has the gateway at `nid` checked without the usual pause, since its state has probably changed.
    pub(crate) fn check_at_once(&self, nid: Nid) {
        if let Some(served) = self.gateways.get(&nid) {
            served.gateway.hurry.notify_one();
        }
    }

    /// A gateway that was down when it was last checked may be back, and is needed now that `lost`
    /// is not.
    pub(crate) fn check_others(&self, lost: &RouteState) {
        for other in self.leading_to(lost.route.net) {
            if other.condition() != Condition::Up && other.route.gateway != lost.route.gateway {
                self.check_at_once(other.route.gateway);
            }
        }
    }

    /// A connection to `nid` has been lost. That is news only of a gateway that worked.
    pub(crate) fn handle_loss(&self, nid: Nid) {
        if self.through(nid).iter().any(|state| state.condition() <= Condition::Leaving) {
            self.check_at_once(nid);
        } else if let Some(served) = self.gateways.get(&nid) {
            served.gateway.prompt();
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<RouteState>> {
        self.routes.iter()
    }

    pub(crate) fn gateways(&self) -> impl Iterator<Item = &Arc<Gateway>> {
        self.gateways.values().map(|served| &served.gateway)
    }

    pub(crate) fn through(&self, gateway: Nid) -> &[Arc<RouteState>] {
        self.gateways.get(&gateway).map_or(&[], |served| &served.routes)
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Gateway {
    fn new(nid: Nid) -> Arc<Self> {
        Arc::new(Self {
            nid,
            pid: AtomicU32::new(0),
            used: AtomicBool::new(false),
            wake: Notify::new(),
            hurry: Notify::new(),
            checked: watch::Sender::new(false),
        })
    }

    /// The processes that it may be, the likeliest first.
    pub(crate) fn ids(&self) -> impl Iterator<Item = ProcessId> {
        let count = if self.pid.load(Relaxed) == 0 { 2 } else { 1 };
        self.candidates().into_iter().take(count)
    }

    pub(crate) fn candidates(&self) -> [ProcessId; 2] {
        let mut pids = [Pid::LUSTRE, Pid::FALLBACK];
        pids.rotate_left(usize::from(self.pid.load(Relaxed) == Pid::FALLBACK.get()));
        pids.map(|pid| ProcessId::new(self.nid, pid))
    }

    /// Returns whether that is news.
    pub(crate) fn found_as(&self, pid: Pid) -> bool {
        self.pid.swap(pid.get(), Relaxed) != pid.get()
    }

    pub(crate) fn mark_used(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
            self.prompt();
        }
    }

    pub(crate) fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed)
    }

    pub(crate) fn prompt(&self) {
        self.wake.notify_one();
    }

    pub(crate) fn checked(&self) -> impl Future<Output = ()> + use<> {
        let mut checked = self.checked.subscribe();
        async move { drop(checked.wait_for(|&checked| checked).await) }
    }
}

impl RouteState {
    fn new(route: Route, gateway: &Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            route,
            gateway: gateway.clone(),
            condition: AtomicU8::new(Condition::Up as u8),
            losses: AtomicU32::new(0),
            details: Mutex::default(),
        })
    }

    pub(crate) fn condition(&self) -> Condition {
        [Condition::Up, Condition::Leaving, Condition::Doubtful, Condition::Down]
            [usize::from(self.condition.load(Relaxed))]
    }

    pub(crate) fn losses(&self) -> u32 {
        self.losses.load(Relaxed)
    }

    /// Why it is not up.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.last_failure().filter(|_| self.condition() != Condition::Up)
    }

    pub(crate) fn last_failure(&self) -> Option<Error> {
        self.details.lock().failure.clone()
    }

    /// The error of a message for `nid`, whose best route this is.
    pub(crate) fn refusal(&self, nid: Nid) -> Error {
        let reason = self.last_failure().unwrap_or_else(Error::shut_down);
        Error::new(ErrorKind::Unreachable, format!("no route to {nid} is up: {}", reason.cause()))
            .with_fix(reason.fix().unwrap_or("see `lnet route show`"))
    }

    /// Returns the condition that it had.
    pub(crate) fn set(
        &self,
        condition: Condition,
        failure: Option<Error>,
        now: Instant,
    ) -> Condition {
        let mut details = self.details.lock();
        let before = self.condition();
        if details.loop_found.is_some_and(|found| now - found < LOOP_PENALTY)
            && before == Condition::Down
        {
            return before;
        }
        details.failure = failure.or(details.failure.take());
        self.condition.store(condition as u8, Relaxed);
        self.losses.fetch_add(u32::from(condition > before.max(Condition::Leaving)), Relaxed);
        before
    }

    /// Why a gateway that says this of itself cannot serve the route.
    pub(crate) fn objection(&self, advert: &Advert, options: &RoutingOptions) -> Option<Error> {
        let Route { net, gateway, hops, .. } = self.route;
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

    pub(crate) fn mark_looping(&self, now: Instant) {
        self.details.lock().loop_found = Some(now);
    }

    pub(crate) fn take_loop_test(&self, now: Instant) -> bool {
        let mut details = self.details.lock();
        let due = details.loop_tested.is_none_or(|tested| now - tested >= LOOP_TEST_INTERVAL);
        details.loop_tested = if due { Some(now) } else { details.loop_tested };
        due
    }
}
