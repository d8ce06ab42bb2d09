//! A node that runs until it is stopped, and is managed meanwhile.

use std::{net::SocketAddr, sync::Arc};

use lnet_config::{Config, Plan};
use lnet_core::{Error, Node, driver::Interface};
use lnet_selftest::Agent;
use lnet_setup::{Setup, output};
use tokio::net::TcpListener;

use crate::{
    Address, Hangups,
    control::{Listener, Request},
    lst::Lst,
    manage::{Manager, Origin},
    metrics, systemd, top, trust,
};

/// Manages a running node.
pub struct Server {
    node: Node,
    manager: Manager,
    control: Listener,
    scrapes: Option<TcpListener>,
}

impl Server {
    /// Takes charge of a node that was started from `setup` on `nis`, and opens its sockets.
    pub async fn start(
        node: &Node,
        setup: &Setup,
        nis: &[Interface],
        control: Option<Address>,
        metrics: Option<SocketAddr>,
    ) -> Result<Self, Error> {
        Ok(Self {
            node: node.clone(),
            manager: Manager::start(node, Origin::new(setup, nis), setup).await?,
            control: Listener::bind(control, node.pid())?,
            scrapes: metrics::bind(metrics).await?,
        })
    }

    /// A function that gives the plan in force, unless a command is at work on it.
    pub fn latest_plan(&self) -> impl Fn() -> Option<Arc<Plan>> + Send + Sync + use<> {
        let manager = self.manager.clone();
        move || manager.plan_at_rest()
    }

    /// Tells systemd that it is ready, logs whom it trusts, and serves until `stop`.
    pub async fn run(
        self,
        agent: &Agent,
        config: &Config,
        hangups: Hangups,
        stop: impl Future<Output = ()>,
    ) {
        let Self { node, manager, control, scrapes } = self;
        systemd::notify("READY=1");
        if let Some(address) = scrapes.as_ref().and_then(|listener| listener.local_addr().ok()) {
            output::note(format_args!("note: metrics are at http://{address}/metrics"));
        }
        manager.report_forwarding().await;
        trust::report_admission(config);
        trust::report_consoles(&node, agent, config);
        if let Some(address) = control.needs_naming() {
            output::note(format_args!(
                "note: another server runs here; reach this one with --control {address}"
            ));
        }
        let stop = async {
            tokio::select! {
                () = stop => systemd::notify("STOPPING=1"),
                never = manager.reload_on(hangups) => never,
                never = metrics::serve(scrapes, &node) => never,
            }
        };
        obey(&node, &manager, &control, stop).await;
    }
}

/// Carries out commands until `stop`.
async fn obey(node: &Node, manager: &Manager, control: &Listener, stop: impl Future<Output = ()>) {
    let lst = Lst::new(node);
    let (console, manager, node) = (lst.clone(), manager.clone(), node.clone());
    let handle = move |request, printer| {
        let (lst, manager, node) = (console.clone(), manager.clone(), node.clone());
        async move {
            match request {
                Request::Lst(request) => lst.handle(request, &printer).await,
                Request::Manage(request) => manager.handle(request, &printer).await,
                Request::Reading => {
                    printer.out(top::Reading::take(&node).await.to_json()).await;
                    Ok(())
                }
            }
        }
    };
    tokio::select! {
        () = stop => {}
        never = control.serve(handle) => never,
        never = lst.maintain() => never,
    }
    lst.end().await;
}
