//! What every command starts from: the config, the host, and the common options.

use std::{path::PathBuf, sync::Arc};

use lnet::{
    Config, Error, ErrorKind, NodeBuilder, Pid, Target,
    config::{ConfigError, Plan},
    driver::{Driver, Interface},
};

use crate::{
    arguments::Common,
    control::Address,
    host::{self, Host},
    output,
};

/// A host needs cores left for its interrupts.
const MOST_WORKERS: usize = 4;

pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) networks: Option<String>,
    pub(crate) host: Host,
    /// The NIs, if the config or `--networks` names them.
    pub(crate) configured: Option<Vec<Interface>>,
    /// All that the config gives this host, in the same case.
    pub(crate) plan: Option<Plan>,
    /// For each of those NIs, a driver with that NI's tunables.
    drivers: Vec<Arc<dyn Driver>>,
    pub(crate) pid: Option<Pid>,
    pub(crate) control: Option<Address>,
    pub(crate) json: bool,
    pub(crate) busy_poll: bool,
    pub(crate) serving: bool,
}

impl Setup {
    pub(crate) async fn new(common: Common, quiet: bool) -> Result<Self, Error> {
        let config = load(&common.config, common.networks.as_deref())?;
        let warn = |warnings: &[_]| output::warn(if quiet { &[] } else { warnings });
        warn(config.warnings());
        let wait = common.wait.or(config.lnet().wait).unwrap_or_default();
        let mut plan = None;
        if config.names_networks() {
            warn(plan.insert(lnet::plan(&config, wait).await?).warnings());
        } else if !wait.is_zero() && !quiet {
            // With no network named, any interface but loopback will do.
            lnet::plan(&Config::default(), wait).await?;
        }
        let nis = || plan.iter().flat_map(Plan::nis);
        let interfaces = nis().map(|ni| Interface::new(ni.nid, &*ni.interface, ni.prefix_len));
        let drivers = nis().map(|ni| lnet::ni_driver(&config, ni)).collect::<Result<_, _>>()?;
        Ok(Self {
            configured: plan.is_some().then(|| interfaces.collect()),
            plan,
            drivers,
            networks: common.networks,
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
        let mut builder = lnet::builder(&self.config);
        for ni in nis {
            builder = match self.configured.iter().flatten().position(|known| known == ni) {
                Some(index) => {
                    builder.interface_with_driver(ni.clone(), self.drivers[index].clone())
                }
                None => builder.interface(ni.clone()),
            };
        }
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

pub(crate) fn load(files: &[PathBuf], networks: Option<&str>) -> Result<Config, Error> {
    let mut config = Config::load(files).map_err(wrong_config)?;
    if let Some(networks) = networks {
        config.set_networks(networks).map_err(wrong_config)?;
    }
    Ok(config)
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
