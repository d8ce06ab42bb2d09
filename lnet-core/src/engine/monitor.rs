//! The task that steps the health of the paths in use, and acts on it. It sleeps while none is.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};

use super::{
    discovery, gateways, loss,
    path::{Core, Path},
    ping,
};
use crate::{
    Error, ErrorKind, Event, HealthOptions,
    health::{Action, HealthRank, Others, Seen, TICK},
    rails::{Candidate, Changes, Destination, PathView},
};

/// The least time between two discoveries of one peer.
const DISCOVERY_PAUSE: Duration = Duration::from_secs(10);
/// The least time between two dials of a shortcut to one peer.
const SHORTCUT_PAUSE: Duration = Duration::from_secs(2);

struct Watched {
    destination: Arc<Destination<Path>>,
    next_discovery: Duration,
    is_discovery_due: bool,
    next_shortcut: Duration,
}

/// One path as the others to the same peer see it.
#[derive(Clone, Copy)]
struct Sibling {
    worth: Others,
    troubled: bool,
    heard: Option<Duration>,
}

pub(crate) async fn run(core: Arc<Core>, mut to_watch: UnboundedReceiver<Arc<Destination<Path>>>) {
    let mut watched = Vec::new();
    for tick in 1.. {
        let first = if watched.is_empty() { to_watch.recv().await } else { None };
        if core.is_closing() {
            return;
        }
        let new: Vec<_> =
            first.into_iter().chain(std::iter::from_fn(|| to_watch.try_recv().ok())).collect();
        // The newest go first: after a change in the table they know most about a shared path.
        watched.splice(..0, new.into_iter().rev().map(Watched::new));
        let options = core.health_options();
        watched.retain_mut(|peer| peer.step(&core, &options, tick) || !peer.leave(&core));
        sleep(TICK).await;
    }
}

impl Watched {
    fn new(destination: Arc<Destination<Path>>) -> Self {
        Self {
            is_discovery_due: destination.is_undiscovered,
            destination,
            next_discovery: Duration::ZERO,
            next_shortcut: Duration::ZERO,
        }
    }

    /// Returns whether the peer needs another tick.
    fn step(&mut self, core: &Arc<Core>, options: &HealthOptions, tick: u64) -> bool {
        let destination = &self.destination;
        let mut is_busy = destination.usage.take_used();
        // The paths of a routed rail are stepped as its gateway's.
        let direct = || {
            destination
                .candidates
                .iter()
                .filter(|rail| rail.via.is_none() && !rail.path.ni.is_stopped())
        };
        let has_several = destination.candidates.len() > 1;
        let siblings: Vec<_> =
            direct().filter(|_| has_several).map(|rail| Sibling::of(rail, options)).collect();
        let replaceable = direct().any(|rail| core.routes.load().has_stand_in(rail.nid));
        let mut changes = Changes::new();

        for (index, rail) in direct().enumerate() {
            let path = &rail.path;
            path.keep();
            let loaded = path.gauges.load() > 0;
            if path.with_health(|record| std::mem::replace(&mut record.tick, tick)) == tick {
                // Should the other destination leave, this one still has to see the load out.
                is_busy |= loaded;
                continue;
            }
            let others = || siblings.iter().enumerate().filter(|(other, _)| *other != index);
            let (action, is_at_rest) = path.change_with_health(|state| {
                let seen = Seen {
                    loaded,
                    wanted: path.gauges.take_wanted(),
                    blocked: path.is_blocked(),
                    link_down: path.ni.is_down(),
                    others: others().map(|(_, other)| other.worth).max().unwrap_or_default(),
                    witness: !rail.spare && others().any(|(_, other)| other.troubled),
                    replaceable,
                    ..state.health.take_seen()
                };
                if seen.blocked {
                    state.health.forget_unanswered();
                }
                let health = &mut state.health.health;
                let action =
                    health.handle_tick(&seen, options, |within| state.connections.pulse(within));
                (action, health.is_at_rest(&seen))
            });
            is_busy |= !is_at_rest;
            if let Some(action) = action {
                act(path, action, options);
            }
            changes.handle_tick(rail, others().filter_map(|(_, other)| other.heard).min());
        }
        changes.log(destination);

        self.next_shortcut = self.next_shortcut.saturating_sub(TICK);
        // The network goes first, so that its errors and its refusals are what a caller sees.
        let working = direct().filter(|rail| rail.path.gauges.is_connected());
        let is_due = self.next_shortcut.is_zero();
        for shortcut in working.filter(|_| is_due).filter_map(|rail| rail.shortcut.as_ref()) {
            if shortcut.gauges.take_wanted() {
                shortcut.change(|state| state.connections.dial());
                self.next_shortcut = SHORTCUT_PAUSE;
            }
        }

        self.is_discovery_due |= changes.mended;
        self.next_discovery = self.next_discovery.saturating_sub(TICK);
        if self.is_discovery_due
            && self.next_discovery.is_zero()
            && destination.usage.take_wants_discovery()
        {
            (self.is_discovery_due, self.next_discovery) =
                (destination.is_undiscovered, DISCOVERY_PAUSE);
            discovery::discover_in_background(core, destination.peer);
        }
        // The pause holds only while the peer is on the list.
        let is_pausing = destination.is_undiscovered && !self.next_discovery.is_zero();
        is_busy || (is_pausing && core.destinations.is_current(destination))
    }

    /// Fails if a sender has come in between.
    fn leave(&self, core: &Core) -> bool {
        if !self.destination.usage.try_unwatch() {
            return false;
        }
        // Otherwise its successor may be counting on the same paths.
        if core.destinations.is_current(&self.destination) {
            for rail in self.destination.candidates.iter().filter(|rail| rail.via.is_none()) {
                rail.path.with_health(|record| record.health.handle_rest());
            }
        }
        true
    }
}

impl Sibling {
    fn of(rail: &Candidate<Path>, options: &HealthOptions) -> Self {
        let blocked = rail.path.is_blocked();
        rail.path.with_health(|record| {
            let standing = record.health.standing();
            let worth = match () {
                () if record.health.is_answering(options) && !blocked => Others::Answering,
                () if rail.spare => Others::None,
                () if blocked || standing.has_failed() => Others::Failed,
                () => Others::Usable,
            };
            Self {
                worth,
                troubled: standing == HealthRank::SUSPECT || record.note.needs_witness(),
                heard: (standing == HealthRank::GOOD).then(|| record.health.since_heard()),
            }
        })
    }
}

fn act(path: &Arc<Path>, action: Action, options: &HealthOptions) {
    let reason = match action {
        Action::Probe => return probe(path, *options),
        Action::Abandon => path.ni.fault(),
        Action::GiveUp(quiet) => {
            let (peer, name) = (path.peer, path.ni.interface.name());
            let cause = format!("{peer} has answered nothing through {name} for {quiet:.1?}");
            let fix = "check its host, and the cables, switches and firewalls on the way";
            Some(Error::new(ErrorKind::ConnectionLost, cause).with_fix(fix))
        }
    };
    if let Some(reason) = reason {
        loss::give_up(path, &reason);
    }
}

fn probe(path: &Arc<Path>, options: HealthOptions) {
    let probed = path.clone();
    let handler = move |event: Event| {
        if !event.unlinked {
            return;
        }
        probed.with_health(|record| {
            if let Err(error) = &event.result {
                record.forget_unanswered();
                // A path that has worked is judged by its silence, and not by one probe's patience.
                if error.kind() == ErrorKind::TimedOut && !record.is_connected {
                    record.handle_failure(error, &options);
                }
            }
            record.health.handle_probe(event.result.is_ok(), &options);
        });
        if event.result.is_ok() {
            gateways::handle_probe_answer(&probed);
        }
    };
    ping::probe(path).timeout(4 * options.silence).submit(Arc::new(handler), 0);
}
