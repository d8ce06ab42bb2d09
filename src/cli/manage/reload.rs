//! Where a server's plan comes from, at the start and again on SIGHUP.

use std::path::PathBuf;

use lnet::{Config, Error, ErrorKind, driver::Interface};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Change, Manager};
use crate::{
    host, output,
    setup::{self, Setup, wrong_config},
};

/// What the server was started with.
#[derive(Clone)]
pub(crate) struct Origin {
    files: Vec<PathBuf>,
    networks: Option<String>,
    /// The networks for a config that names none.
    usual_networks: String,
}

pub(crate) struct Hangups(Signal);

impl Origin {
    pub(crate) fn new(setup: &Setup, nis: &[Interface]) -> Self {
        Self {
            files: setup.files.clone(),
            networks: setup.networks.clone(),
            usual_networks: setup::networks_value(nis),
        }
    }

    pub(super) fn plan(&self, config: &Config) -> Result<Change, Error> {
        let host = host::links()?;
        let mut named = config.clone();
        if !config.names_networks() {
            named.set_networks(&self.usual_networks).map_err(wrong_config)?;
        }
        let mut change = Change::new(named.plan(&host).map_err(wrong_config)?, None);
        // As `Setup::builder` has it for a server on every interface.
        if !config.names_networks() && config.lnet().discovery_disabled.is_none() {
            let single_rail = Config::parse("", "global: {discovery: 0}").map_err(wrong_config)?;
            change.plan = change.plan.with(&single_rail, &host).map_err(wrong_config)?;
        }
        Ok(change)
    }

    fn read_again(&self) -> Result<Change, Error> {
        if self.files.is_empty() {
            return Err(Error::new(
                ErrorKind::Config,
                "this server was started with no config file",
            )
            .with_fix("use `lnet import`, or start it with --config"));
        }
        if let Some(pipe) =
            self.files.iter().find(|path| path.exists() && !path.is_file() && !path.is_dir())
        {
            return Err(Error::new(
                ErrorKind::Config,
                format!("{} can be read only once", pipe.display()),
            )
            .with_fix("use `lnet import`"));
        }
        let config = setup::load(&self.files, self.networks.as_deref())?;
        output::warn(config.warnings());
        self.plan(&config)
    }
}

impl Hangups {
    /// From now on SIGHUP does not end the process.
    pub(crate) fn catch() -> Result<Self, Error> {
        signal(SignalKind::hangup()).map(Self).map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("cannot catch signals: {error}"))
        })
    }
}

impl Manager {
    /// Makes the node what its files now say, at each SIGHUP.
    pub(crate) async fn reload(&self, origin: &Origin, mut hangups: Hangups) -> ! {
        loop {
            hangups.0.recv().await;
            match self.reload_once(origin.clone()).await {
                Ok(()) => {
                    let nids: Vec<_> = self.node.nids().iter().map(ToString::to_string).collect();
                    output::note(format_args!("note: reloaded; now on {}", nids.join(" ")));
                }
                Err(error) => output::error(format_args!("not reloaded: {error}")),
            }
        }
    }

    async fn reload_once(&self, origin: Origin) -> Result<(), Error> {
        let mut current = self.plan.lock().await;
        let change = self.aside(&current, move |_, _| origin.read_again()).await?;
        output::warn(&change.warnings);
        self.adopt(&mut current, change.plan).await
    }
}
