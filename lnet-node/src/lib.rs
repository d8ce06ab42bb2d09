//! Turns a config into a running node, and moves a running node to another config.
//!
//! Programs use these functions through the crate `lnet`.

#![forbid(unsafe_code)]

mod reconfigure;
mod settings;
mod steering;

use std::time::{Duration, Instant};

use lnet_config::{Config, ConfigError, Host, Plan};
use lnet_core::{Error, ErrorKind, Node, NodeBuilder};
pub use reconfigure::{add_peers, configure, reconfigure};
#[cfg(feature = "o2ib")]
pub use settings::o2ib_options;
pub use settings::{agent_options, ni_driver, tcp_options};

/// How often to look for an interface that is late.
const WAIT_STEP: Duration = Duration::from_millis(100);

/// Starts every network that `config` names, or none, on the caller's tokio runtime.
///
/// Unless the config sets `pid`, the node does not listen and is answered over the connections
/// that it opens. If it sets `wait`, interfaces have that long to become ready. The config's
/// warnings are logged. Cancel-safe.
pub async fn start(config: &Config) -> Result<Node, Error> {
    config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let plan = plan(config, config.lnet().wait.unwrap_or_default()).await?;
    plan.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    let mut builder = builder(config);
    for ni in plan.nis() {
        builder = builder.interface_with_driver(settings::interface(ni), ni_driver(config, ni)?);
    }
    let node = builder.start().await?;
    configure(&node, &plan).await?;
    Ok(node)
}

/// What `config` gives this host, as soon as it fits the host, or the reason why it still does
/// not after `wait`. Cancel-safe.
pub async fn plan(config: &Config, wait: Duration) -> Result<Plan, Error> {
    let started = Instant::now();
    let mut reported = false;
    loop {
        // Even a missing interface may only be late, so every failure is tried again.
        let error = match config.plan(&this_host()?) {
            Err(error) if started.elapsed() < wait => error,
            result => return result.map_err(|error| unfit(&error)),
        };
        if !std::mem::replace(&mut reported, true) {
            tracing::warn!("waiting up to {wait:?}: {}", error.summary());
        }
        tokio::time::sleep(WAIT_STEP).await;
    }
}

/// A builder with the drivers and settings of `config`, and no NIs, peers or routes yet.
///
/// An NI that has tunables of its own needs [`ni_driver`]. Once the node has started,
/// [`configure`] gives it the rest.
pub fn builder(config: &Config) -> NodeBuilder {
    settings::apply(config, Node::builder())
}

/// This host's interfaces, as they are now.
pub fn this_host() -> Result<Host, Error> {
    Host::current().map_err(|error| {
        Error::new(ErrorKind::Device, format!("cannot list this host's interfaces: {error}"))
    })
}

fn unfit(error: &ConfigError) -> Error {
    let kind = if error.is_host_fault() { ErrorKind::Device } else { ErrorKind::Config };
    Error::new(kind, error.to_string())
}
