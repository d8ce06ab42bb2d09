//! What every command starts from: the config, the host, and the common options.

use std::path::PathBuf;

use lnet::{
    Config, Error, ErrorKind, NodeBuilder, Pid, Target, config::ConfigError, driver::Interface,
};

use crate::{
    arguments::Common,
    control::Address,
    host::{self, Host},
    output,
};

/// One thread fills about 25 Gb/s of TCP, and a host needs cores left for its interrupts.
const MOST_WORKERS: usize = 4;

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) host: Host,
    /// The NIs, if the config or `--networks` names them.
    pub(crate) configured: Option<Vec<Interface>>,
    pub(crate) pid: Option<Pid>,
    pub(crate) control: Option<Address>,
    pub(crate) json: bool,
    pub(crate) busy_poll: bool,
    pub(crate) serving: bool,
}

impl Setup {
    pub(crate) fn new(common: Common, quiet: bool) -> Result<Self, Error> {
        let mut config = Config::load(&common.config).map_err(wrong_config)?;
        if let Some(networks) = &common.networks {
            config.set_networks(networks).map_err(wrong_config)?;
        }
        for warning in config.warnings().iter().filter(|_| !quiet) {
            output::note(format_args!("warning: {warning}"));
        }
        Ok(Self {
            configured: config.names_networks().then(|| lnet::interfaces(&config)).transpose()?,
            host: Host::current()?,
            pid: common.pid.or(config.pid()),
            control: common.control,
            json: common.json,
            files: common.config,
            busy_poll: false,
            serving: false,
            config,
        })
    }

    /// The configured NIs, or else those that reach `targets`.
    pub(crate) fn interfaces_for(&self, targets: &[Target]) -> Result<Vec<Interface>, Error> {
        if let Some(configured) = &self.configured {
            return Ok(configured.clone());
        }
        let mut nis = Vec::new();
        for target in targets.iter().filter(|target| target.nid != lnet::Nid::LOOPBACK) {
            let ni = self.host.reaching(target.nid)?;
            if !nis.contains(&ni) {
                host::probe(&ni)?;
                nis.push(ni);
            }
        }
        Ok(nis)
    }

    pub(crate) fn builder(&self, nis: &[Interface]) -> NodeBuilder {
        let settings = self.config.lnet();
        let mut builder =
            nis.iter().cloned().fold(lnet::builder(&self.config), NodeBuilder::interface);
        let workers = std::thread::available_parallelism().map_or(0, |cpus| cpus.get() / 2);
        // A single worker would only add a thread to the one that is here already.
        if settings.workers.is_none() && settings.worker_cpus.is_none() && workers > 1 {
            builder = builder.workers(workers.min(MOST_WORKERS));
        }
        // A server on every interface has no reason to think that they are rails of one fabric.
        if self.configured.is_none()
            && self.config.lnet().discovery_disabled.is_none()
            && self.serving
        {
            builder = builder.discovery(false);
        }
        if self.busy_poll { builder.busy_poll(true) } else { builder }
    }
}

pub(crate) fn wrong_config(error: ConfigError) -> Error {
    Error::new(ErrorKind::Config, error.to_string())
}

/// The value of `networks=` that gives these NIs.
pub(crate) fn networks_value(nis: &[Interface]) -> String {
    let mut nets = Vec::new();
    for net in nis.iter().map(|ni| ni.nid().net()) {
        let names: Vec<_> =
            nis.iter().filter(|ni| ni.nid().net() == net).map(Interface::name).collect();
        let item = format!("{net}({})", names.join(","));
        if !nets.contains(&item) {
            nets.push(item);
        }
    }
    nets.join(",")
}
