//! Managing a running node with lnetctl's verbs.
//!
//! Every change, from a flag, a file or SIGHUP, becomes a new plan, which is then applied whole or
//! not at all.

mod arguments;
mod change;
mod client;
mod discover;
mod explain;
mod fault;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod health;
mod kernel;
mod layout;
mod lctl;
pub(crate) mod reload;
mod show;
mod status;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use arguments::{Debug, Lnet, Net, Peer, Route, Stats, Udsp};
use layout::Listing;
use lnet_config::Plan;
use lnet_core::{Error, ErrorKind, Nid, Node, ProcessId};
use lnet_setup::{Setup, output};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::control::Printer;

pub use arguments::Command;
pub use client::Caller;
pub(crate) use reload::Origin;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    command: Command,
    verbose: bool,
    json: bool,
}

/// A running node and the plan that it follows. Clones share them.
#[derive(Clone)]
pub(crate) struct Manager {
    node: Node,
    /// Held through a change, so that changes take turns and nobody sees half of one.
    plan: Arc<Mutex<Arc<Plan>>>,
    origin: Arc<Mutex<Origin>>,
    faults: Arc<Mutex<fault::Faults>>,
    baseline: Arc<Mutex<status::Baseline>>,
}

/// What a request comes to, before the node is touched.
enum Outcome {
    /// Output, and warnings.
    Text(String, Vec<String>),
    Change(Box<Change>),
    Discover {
        nids: Vec<String>,
        timeout: Duration,
        only_ping: bool,
        source: Option<Nid>,
    },
    LctlPing {
        nid: String,
        timeout: Duration,
    },
    /// These two hold what to print.
    Configure(&'static str),
    Unconfigure(&'static str),
    Explain(explain::Question),
    Fault(fault::Command),
    Stats(Stats),
    Reload,
}

/// A new plan, and what its maker should be told.
struct Change {
    plan: Plan,
    warnings: Vec<String>,
}

impl Manager {
    /// Takes charge of a node that was started from `setup`.
    pub(crate) async fn start(node: &Node, origin: Origin, setup: &Setup) -> Result<Self, Error> {
        let Change { plan, warnings } = match &setup.plan {
            Some(plan) => Change { plan: plan.clone(), warnings: Vec::new() },
            None => origin.plan(&setup.config)?,
        };
        output::warn(&warnings);
        lnet_node::configure(node, &plan).await?;
        let (faults, baseline) = Default::default();
        Ok(Self {
            node: node.clone(),
            plan: Arc::new(Mutex::new(Arc::new(plan))),
            origin: Arc::new(Mutex::new(origin)),
            faults,
            baseline,
        })
    }

    /// The plan in force, unless a command is at work on it.
    pub(crate) fn plan_at_rest(&self) -> Option<Arc<Plan>> {
        self.plan.try_lock().ok().map(|plan| plan.clone())
    }

    /// Says in the server's log that it is a router, if it is.
    pub(crate) async fn report_forwarding(&self) {
        let plan = self.plan.lock().await;
        if plan.forwarding() {
            output::note(forwarding_note(&plan));
        }
    }

    pub(crate) async fn handle(&self, request: Request, printer: &Printer) -> Result<(), Error> {
        let json = request.json;
        let mut current = self.plan.lock().await;
        let outcome = self.aside(&current, |node, plan| request.evaluate(node, plan)).await?;
        let (text, warnings) = match outcome {
            Outcome::Text(text, warnings) => (text, warnings),
            Outcome::Change(change) => {
                self.adopt(&mut current, change.plan).await?;
                (done(json, &change.warnings), change.warnings)
            }
            Outcome::Discover { nids, timeout, only_ping, source } => {
                drop(current);
                let (listing, result) =
                    discover::run(&self.node, source, &nids, timeout, only_ping).await?;
                printer.out(listing.render(json)).await;
                return result;
            }
            Outcome::LctlPing { nid, timeout } => {
                drop(current);
                printer.out(lctl::ping(&self.node, nid, timeout).await?).await;
                return Ok(());
            }
            Outcome::Configure(text) => {
                // The origin is always locked before the plan.
                drop(current);
                let origin = self.origin.lock().await;
                current = self.plan.lock().await;
                if current.nis().is_empty() {
                    self.adopt(&mut current, origin.last_plan()?.plan).await?;
                }
                (if json { done(json, &[]) } else { text.into() }, Vec::new())
            }
            Outcome::Unconfigure(text) => {
                let plan = current.unconfigured();
                self.adopt(&mut current, plan).await?;
                for peer in self.node.peers() {
                    self.node.remove_peer(ProcessId::new(peer.nids[0], peer.pid));
                }
                (if json { done(json, &[]) } else { text.into() }, Vec::new())
            }
            Outcome::Explain(question) => {
                drop(current);
                let target = question.target().await?;
                printer.out(question.answer(&self.node, target, true, json)?).await;
                return Ok(());
            }
            Outcome::Reload => {
                drop(current);
                let warnings = self.reload().await?;
                current = self.plan.lock().await;
                (done(json, &warnings), warnings)
            }
            Outcome::Fault(command) => {
                let listing = self.faults.lock().await.obey(&self.node, command)?;
                (listing.map_or_else(|| done(json, &[]), |list| list.render(json)), Vec::new())
            }
            Outcome::Stats(Stats::Show) => (
                status::statistics(&self.node, &mut *self.baseline.lock().await).render(json),
                Vec::new(),
            ),
            Outcome::Stats(Stats::Reset) => {
                *self.baseline.lock().await = status::Baseline::now(&self.node);
                (done(json, &[]), Vec::new())
            }
        };
        // A client that is slow to read must not hold up the others.
        drop(current);
        for warning in warnings {
            printer.err(format!("warning: {warning}")).await;
        }
        printer.out(text).await;
        Ok(())
    }

    async fn adopt(&self, current: &mut Arc<Plan>, plan: Plan) -> Result<(), Error> {
        lnet_node::reconfigure(&self.node, current, &plan).await?;
        if plan.forwarding() != current.forwarding() {
            output::note(forwarding_note(&plan));
        }
        let (old, new) = (current.config().lnet(), plan.config().lnet());
        if (&old.allow, &old.nat) != (&new.allow, &new.nat) {
            crate::trust::report_admission(plan.config());
        }
        *current = Arc::new(plan);
        Ok(())
    }

    /// A site's config takes a while to read or print, and this thread may be carrying traffic.
    async fn aside<T: Send + 'static>(
        &self,
        plan: &Arc<Plan>,
        work: impl FnOnce(&Node, &Plan) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (node, plan) = (self.node.clone(), plan.clone());
        tokio::task::spawn_blocking(move || work(&node, &plan)).await.map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("the request did not finish: {error}"))
        })?
    }
}

impl Request {
    fn evaluate(self, node: &Node, plan: &Plan) -> Result<Outcome, Error> {
        let Self { command, verbose, json } = self;
        let shown =
            |listing: Listing| Outcome::Text(listing.render(json), Vec::from_iter(listing.caveat));
        let changed = |change| Outcome::Change(Box::new(change));
        let silent = || Outcome::Text(done(json, &[]), Vec::new());
        Ok(match command {
            Command::Net(Net::Show { net, .. }) => {
                shown(show::nets(node, plan, net.as_deref(), verbose)?)
            }
            Command::Net(Net::Add { nis, ip2net, tunables }) => {
                changed(change::add_nis(plan, &nis, ip2net.as_deref(), &tunables)?)
            }
            Command::Net(Net::Del(nis)) => changed(change::remove_nis(plan, &nis)?),
            Command::Net(Net::Set { which, health, conns_per_peer }) => {
                if let Some(nid) = which.nid.filter(|nid| !node.nids().contains(nid)) {
                    return Err(Error::new(ErrorKind::Config, format!("there is no NI {nid}"))
                        .with_fix("`lnet net show` lists the NIs"));
                }
                let change = conns_per_peer
                    .map(|count| change::set_connections(plan, which.nid, &count))
                    .transpose()?;
                if let Some(health) = health {
                    health::set_local(node, which.nid, health);
                }
                change.map_or_else(silent, changed)
            }
            Command::Peer(Peer::Set { which, health, .. }) => {
                health::set_peer(node, which.nid, health).map(|()| silent())?
            }
            Command::Debug(Debug::Recovery { local, .. }) => shown(health::recovering(node, local)),
            Command::Lctl(_) if json => {
                return Err(Error::new(
                    ErrorKind::InvalidInput,
                    "lctl prints only Lustre's layouts",
                )
                .with_fix("leave out --json, or use a verb such as `lnet net show --json`"));
            }
            Command::Lctl(command) => command.evaluate(node, plan)?,
            Command::Peer(Peer::Show { nid, .. }) => {
                shown(show::peers(node, plan, nid.as_deref(), verbose)?)
            }
            Command::Peer(Peer::List) => shown(show::primaries(node, plan)),
            Command::Peer(Peer::Add { nids, non_mr, .. }) => {
                changed(change::add_peer(plan, &nids, !non_mr)?)
            }
            Command::Peer(Peer::Del { nids, .. }) => {
                changed(change::remove_peer(node, plan, &nids)?)
            }
            Command::Route(Route::Show { filter, .. }) => {
                shown(show::routes(node, plan, &filter, verbose)?)
            }
            Command::Route(Route::Add { route, health_sensitivity }) => {
                changed(change::add_routes(plan, &route, health_sensitivity.as_deref())?)
            }
            Command::Route(Route::Del { net, gateway }) => {
                changed(change::remove_routes(plan, &net, gateway)?)
            }
            Command::Route(Route::Explain(question)) => Outcome::Explain(question),
            Command::Fault(command) => Outcome::Fault(command),
            Command::Udsp(Udsp::Show { idx }) => shown(show::rules(plan, idx)?),
            Command::Udsp(Udsp::Add(rule)) => changed(change::add_rule(plan, &rule)?),
            Command::Udsp(Udsp::Del { idx, .. }) => changed(change::remove_rules(plan, idx)?),
            Command::Stats(verb) => Outcome::Stats(verb),
            Command::Global(_) => shown(status::global(node, plan)),
            Command::Routing(_) => shown(status::routing(node)),
            Command::Set { key, value } => changed(change::set(plan, &key, &value)?),
            Command::Discover { nids, timeout, only_ping, source, .. } => {
                Outcome::Discover { nids, timeout, only_ping, source }
            }
            Command::Import(import) => changed(change::import(plan, &import)?),
            Command::Reload => Outcome::Reload,
            Command::Export { backup, .. } => export(plan, backup, json)?,
            Command::Lnet(Lnet::Configure { all: true, .. }) => Outcome::Configure(""),
            Command::Lnet(Lnet::Configure { .. }) => silent(),
            Command::Lnet(Lnet::Unconfigure) => Outcome::Unconfigure(""),
        })
    }
}

fn forwarding_note(plan: &Plan) -> String {
    let nets: BTreeSet<_> = plan.nis().iter().map(|ni| ni.nid.net()).collect();
    let nets: Vec<_> = nets.iter().map(ToString::to_string).collect();
    match plan.forwarding() {
        true => format!("note: forwarding is on, as a router for {}", nets.join(", ")),
        false => "note: forwarding is off".to_owned(),
    }
}

fn export(plan: &Plan, backup: bool, json: bool) -> Result<Outcome, Error> {
    if plan.nis().is_empty() {
        let cause =
            "the node has no network, and a server would take its export to mean all of them";
        return Err(Error::new(ErrorKind::Config, cause).with_fix("add one with `lnet net add`"));
    }
    let written = plan.export(!backup);
    let losses: Vec<_> = written.losses().iter().map(ToString::to_string).collect();
    let text = match json {
        true => format!("{}\n", serde_json::json!({ "text": written.text(), "losses": losses })),
        false => written.text().to_owned(),
    };
    Ok(Outcome::Text(text, losses))
}

/// Like lnetctl, a change that succeeds prints nothing, but `--json` promises a document.
fn done(json: bool, warnings: &[String]) -> String {
    if json { format!("{}\n", serde_json::json!({ "warnings": warnings })) } else { String::new() }
}
