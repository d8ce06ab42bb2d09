//! The task that steps the health of the paths in use, and acts on it. It sleeps while none is.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{
    HealthOptions, Standing,
    journal::Changes,
    state::{Action, Others, Seen, TICK},
};
use crate::{
    Error, ErrorKind, Event, Node, ProcessId, WeakNode,
    node::Path,
    rails::{Way, Ways},
};

/// The least time between two discoveries of one peer.
const DISCOVERY_PAUSE: Duration = Duration::from_secs(10);

/// The peers that have come into use since the monitor last looked.
#[derive(Default)]
pub(crate) struct Watchlist {
    new: Mutex<Vec<Arc<Ways>>>,
    wake: Arc<Notify>,
}

struct Watched {
    ways: Arc<Ways>,
    next_discovery: Duration,
    discovery_due: bool,
}

/// One path as its siblings see it.
#[derive(Clone, Copy)]
struct Sibling {
    worth: Others,
    troubled: bool,
    heard: Option<Duration>,
}

impl Node {
    /// Has a peer discovered, if it is a stranger.
    pub(crate) fn be_curious_about(&self, peer: ProcessId) {
        self.with_ways(peer, |ways| self.watch(ways, true));
    }

    /// Marks a peer as in use. `curious` asks for its discovery too.
    pub(crate) fn watch(&self, ways: &Arc<Ways>, curious: bool) {
        let flags = if curious { Ways::USED | Ways::CURIOUS } else { Ways::USED };
        if ways.raise(flags) && ways.raise(Ways::WATCHED) {
            self.watchlist().new.lock().push(ways.clone());
            self.watchlist().wake.notify_one();
        }
    }
}

/// It holds the node only during a tick.
pub(crate) async fn run(node: WeakNode) {
    let Some(wake) = node.upgrade().map(|node| node.watchlist().wake.clone()) else { return };
    let mut watched = Vec::new();
    for tick in 1.. {
        if watched.is_empty() {
            wake.notified().await;
        }
        let Some(node) = node.upgrade().filter(|node| !node.core().is_closing()) else { return };
        let new = std::mem::take(&mut *node.watchlist().new.lock());
        // The newest go first: after a change in the table they know most about a shared path.
        watched.splice(..0, new.into_iter().rev().map(Watched::new));
        let options = node.core().health_options();
        watched.retain_mut(|peer| peer.step(&node, &options, tick) || !peer.leave());
        drop(node);
        sleep(TICK).await;
    }
}

impl Watched {
    fn new(ways: Arc<Ways>) -> Self {
        Self { discovery_due: ways.stranger, ways, next_discovery: Duration::ZERO }
    }

    /// Returns whether the peer needs another tick.
    fn step(&mut self, node: &Node, options: &HealthOptions, tick: u64) -> bool {
        let ways = &self.ways;
        let mut busy = ways.lower(Ways::USED);
        // The paths of a routed way are stepped as its gateway's.
        let direct =
            || ways.list.iter().filter(|way| way.via.is_none() && !way.path.ni.is_stopped());
        let several = ways.list.len() > 1;
        let siblings: Vec<_> =
            direct().filter(|_| several).map(|way| Sibling::of(way, options)).collect();
        let replaceable = direct().any(|way| node.route_table().has_stand_in(way.nid));
        let mut changes = Changes::default();

        for (index, way) in direct().enumerate() {
            let path = &way.path;
            if path.vitals.change(|record| std::mem::replace(&mut record.tick, tick)) == tick {
                // Should the other list leave, this one still has to see the load out.
                busy |= path.vitals.load() > 0;
                continue;
            }
            let others = || siblings.iter().enumerate().filter(|(other, _)| *other != index);
            let seen = Seen {
                blocked: path.is_blocked(),
                link_down: path.ni.is_down(),
                others: others().map(|(_, other)| other.worth).max().unwrap_or_default(),
                witness: !way.spare && others().any(|(_, other)| other.troubled),
                replaceable,
                ..path.vitals.take_seen()
            };
            if seen.blocked {
                path.vitals.forget_unanswered();
            }
            let pulse = |within| path.pulse(within);
            let (action, at_rest) = path.vitals.change(|record| {
                let action = record.health.handle_tick(&seen, options, pulse);
                (action, record.health.is_at_rest(&seen))
            });
            busy |= !at_rest;
            action.into_iter().for_each(|action| act(node, path, action, options));
            changes.handle_tick(way, others().filter_map(|(_, other)| other.heard).min());
        }
        changes.log(ways);

        self.discovery_due |= changes.mended;
        self.next_discovery = self.next_discovery.saturating_sub(TICK);
        if self.discovery_due && self.next_discovery.is_zero() && ways.lower(Ways::CURIOUS) {
            (self.discovery_due, self.next_discovery) = (ways.stranger, DISCOVERY_PAUSE);
            node.discover_in_background(ways.peer);
        }
        // The pause holds only while the peer is on the list.
        busy || (ways.stranger && !self.next_discovery.is_zero() && Arc::strong_count(ways) > 1)
    }

    /// Fails if a sender has come in between.
    fn leave(&self) -> bool {
        self.ways.lower(Ways::WATCHED);
        if self.ways.has(Ways::USED) && self.ways.raise(Ways::WATCHED) {
            return false;
        }
        if Arc::strong_count(&self.ways) > 1 {
            for way in self.ways.list.iter().filter(|way| way.via.is_none()) {
                way.path.vitals.change(|record| record.health.handle_rest());
            }
        }
        true
    }
}

impl Sibling {
    fn of(way: &Way, options: &HealthOptions) -> Self {
        let blocked = way.path.is_blocked();
        way.path.vitals.change(|record| {
            let standing = record.health.standing();
            let worth = match () {
                () if record.health.is_answering(options) && !blocked => Others::Answering,
                () if way.spare => Others::None,
                () if blocked || standing.has_failed() => Others::Failed,
                () => Others::Usable,
            };
            Self {
                worth,
                troubled: standing == Standing::SUSPECT || record.note.needs_witness(),
                heard: (standing == Standing::GOOD).then(|| record.health.since_heard()),
            }
        })
    }
}

fn act(node: &Node, path: &Arc<Path>, action: Action, options: &HealthOptions) {
    match action {
        Action::Probe => probe(node, path.clone(), *options),
        Action::Abandon => path.ni.fault().into_iter().for_each(|error| path.give_up(&error)),
        Action::GiveUp(quiet) => {
            let (peer, name) = (path.peer, path.ni.interface.name());
            let cause = format!("{peer} has answered nothing through {name} for {quiet:.1?}");
            let fix = "check its host, and the cables, switches and firewalls on the way";
            path.give_up(&Error::new(ErrorKind::ConnectionLost, cause).with_fix(fix));
        }
    }
}

fn probe(node: &Node, path: Arc<Path>, options: HealthOptions) {
    let request = node.probe(path.clone()).timeout(4 * options.silence);
    let handler = move |event: Event| {
        if !event.unlinked {
            return;
        }
        let vitals = &path.vitals;
        if let Err(error) = &event.result {
            vitals.forget_unanswered();
            // A path that has worked is judged by its silence, and not by one probe's patience.
            if error.kind() == ErrorKind::TimedOut && !vitals.is_connected() {
                vitals.mark_failed(error, &options);
            }
        }
        vitals.change(|record| record.health.handle_probe(event.result.is_ok(), &options));
        if let Some(node) = path.ni.core.node().filter(|_| event.result.is_ok()) {
            node.handle_probe_answer(&path);
        }
    };
    request.submit(Arc::new(handler), 0);
}
