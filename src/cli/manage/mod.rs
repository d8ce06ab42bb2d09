//! Managing a running node with lnetctl's verbs.
//!
//! Every change, from a flag, a file or SIGHUP, becomes a new plan, which is then applied whole or
//! not at all.

mod arguments;
mod change;
mod client;
mod discover;
mod layout;
mod reload;
mod show;

use std::sync::Arc;

pub(crate) use arguments::Command;
use arguments::{Lnet, Net, Peer, Route, Udsp};
pub(crate) use client::run;
use layout::Listing;
use lnet::{Error, ErrorKind, Node, config::Plan};
pub(crate) use reload::{Hangups, Origin};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::{control::Printer, output, setup::Setup};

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
}

/// A new plan, and what its maker should be told.
struct Change {
    plan: Plan,
    warnings: Vec<String>,
}

impl Manager {
    /// Takes charge of a node that was started from `setup`.
    pub(crate) fn start(node: &Node, origin: &Origin, setup: &Setup) -> Result<Self, Error> {
        let Change { plan, warnings } = match &setup.plan {
            Some(plan) => Change { plan: plan.clone(), warnings: Vec::new() },
            None => origin.plan(&setup.config)?,
        };
        output::warn(&warnings);
        lnet::add_peers(node, plan.config())?;
        Ok(Self { node: node.clone(), plan: Arc::new(Mutex::new(Arc::new(plan))) })
    }

    pub(crate) async fn handle(&self, request: Request, printer: &Printer) -> Result<(), Error> {
        let Request { command, verbose, json } = request;
        let (text, warnings) = match command {
            Command::Lnet(Lnet::Configure { .. }) => (done(json, &[]), Vec::new()),
            Command::Discover { nids, timeout, only_ping, .. } => {
                let (listing, result) =
                    discover::run(&self.node, &nids, timeout, only_ping).await?;
                printer.out(listing.render(json)).await;
                return result;
            }
            Command::Export { backup, .. } => {
                self.read(move |_, plan| Ok(export(plan, backup, json))).await?
            }
            Command::Net(Net::Add { .. } | Net::Del(_))
            | Command::Peer(Peer::Add { .. } | Peer::Del { .. })
            | Command::Route(Route::Add { .. } | Route::Del { .. })
            | Command::Udsp(Udsp::Add { .. } | Udsp::Del { .. })
            | Command::Set { .. }
            | Command::Import(_) => {
                let warnings = self.change(|node, plan| change::make(command, node, plan)).await?;
                (done(json, &warnings), warnings)
            }
            _ => {
                let show = move |node: &Node, plan: &Plan| {
                    let listing: Listing = show::list(command, verbose, node, plan)?;
                    Ok((listing.render(json), Vec::from_iter(listing.caveat.map(String::from))))
                };
                self.read(show).await?
            }
        };
        for warning in warnings {
            printer.err(format!("warning: {warning}")).await;
        }
        printer.out(text).await;
        Ok(())
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Node, &Plan) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.aside(&*self.plan.lock().await, work).await
    }

    /// Returns the warnings.
    async fn change(
        &self,
        make: impl FnOnce(&Node, &Plan) -> Result<Change, Error> + Send + 'static,
    ) -> Result<Vec<String>, Error> {
        let mut current = self.plan.lock().await;
        let Change { plan, warnings } = self.aside(&current, make).await?;
        lnet::reconfigure(&self.node, &current, &plan).await?;
        *current = Arc::new(plan);
        Ok(warnings)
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

fn export(plan: &Plan, backup: bool, json: bool) -> (String, Vec<String>) {
    let written = plan.export(!backup);
    let losses: Vec<_> = written.losses().iter().map(ToString::to_string).collect();
    let text = match json {
        true => format!("{}\n", serde_json::json!({ "text": written.text(), "losses": losses })),
        false => written.text().to_owned(),
    };
    (text, losses)
}

/// Like lnetctl, a change that succeeds prints nothing, but `--json` promises a document.
fn done(json: bool, warnings: &[String]) -> String {
    if json { format!("{}\n", serde_json::json!({ "warnings": warnings })) } else { String::new() }
}
