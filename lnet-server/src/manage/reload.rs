//! Where a server's plan comes from, at the start and again at each reload.

use std::{path::PathBuf, sync::Arc};

use lnet_config::Config;
use lnet_core::{Error, ErrorKind, driver::Interface};
use lnet_setup::{Setup, output, wrong_config};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Change, Manager};

/// What the server was started with.
#[derive(Clone)]
pub(crate) struct Origin {
    files: Vec<PathBuf>,
    options: Vec<String>,
    networks: Option<String>,
    /// The networks for a config that names none.
    usual_networks: String,
    /// What the files said when they were last applied.
    last: Arc<Config>,
}

/// The SIGHUPs that ask for a reload.
pub struct Hangups(Signal);

impl Origin {
    pub(crate) fn new(setup: &Setup, nis: &[Interface]) -> Self {
        Self {
            files: setup.options.files.clone(),
            options: setup.options.parameters.clone(),
            networks: setup.options.networks.clone(),
            usual_networks: lnet_setup::networks_value(nis),
            last: Arc::new(setup.config.clone()),
        }
    }

    pub(super) fn plan(&self, config: &Config) -> Result<Change, Error> {
        let host = lnet_node::this_host()?;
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

    /// The plan that the files gave when they were last applied.
    pub(super) fn last_plan(&self) -> Result<Change, Error> {
        self.plan(&self.last)
    }

    fn read_again(&self) -> Result<(Config, Change), Error> {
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
        let config = lnet_setup::load(&self.files, &self.options, self.networks.as_deref())?;
        self.refuse_losses(&config)?;
        let mut change = self.plan(&config)?;
        change.warnings.splice(..0, config.warnings().iter().map(ToString::to_string));
        Ok((config, change))
    }

    /// A file that was emptied or cut short is still a valid config, but a more open one.
    fn refuse_losses(&self, new: &Config) -> Result<(), Error> {
        let old = &self.last;
        let emptied = new.empty_files().iter().find(|name| !old.empty_files().contains(name));
        let (cause, fix) = if let Some(name) = emptied {
            (format!("{name} no longer holds any setting"), "restore it")
        } else if old.names_networks() && !new.names_networks() {
            ("the config no longer names any network".into(), "name the networks again")
        } else if old.lnet().allow.is_some() && new.lnet().allow.is_none() {
            ("`allow` is gone from the config".into(), "restore it, or list whole networks in it")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, cause)
            .with_fix(format!("{fix}, or restart the server if that is meant")))
    }
}

impl Hangups {
    /// From now on SIGHUP does not end the process.
    pub fn catch() -> Result<Self, Error> {
        signal(SignalKind::hangup()).map(Self).map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("cannot catch signals: {error}"))
        })
    }
}

impl Manager {
    /// Reloads at each SIGHUP.
    pub(crate) async fn reload_on(&self, mut hangups: Hangups) -> ! {
        loop {
            hangups.0.recv().await;
            let _ = self.reload().await;
        }
    }

    /// Makes the node what its files now say, and logs how that went. Returns the warnings.
    pub(super) async fn reload(&self) -> Result<Vec<String>, Error> {
        let result = self.apply_files().await;
        match &result {
            Ok(warnings) => {
                output::warn(warnings);
                let nids: Vec<_> = self.node.nids().iter().map(ToString::to_string).collect();
                output::note(format_args!("note: reloaded; now on {}", nids.join(" ")));
            }
            Err(error) => output::error(format_args!("not reloaded: {error}")),
        }
        result
    }

    async fn apply_files(&self) -> Result<Vec<String>, Error> {
        let (mut origin, mut current) = (self.origin.lock().await, self.plan.lock().await);
        let files = origin.clone();
        let (config, change) = self.aside(&current, move |_, _| files.read_again()).await?;
        self.adopt(&mut current, change.plan).await?;
        origin.last = Arc::new(config);
        Ok(change.warnings)
    }
}
