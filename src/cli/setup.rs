//! What every command starts from: the config, the host, and the common options.

use std::{path::PathBuf, sync::Arc, time::Duration};

use lnet::{
    Config, Error, ErrorKind, NetType, Nid, Node, NodeBuilder, Pid, Target,
    config::{ConfigError, Plan, Route},
    driver::{Driver, Interface},
    o2ib::O2ibDriver,
    shm::ShmDriver,
    tcp::TcpDriver,
};

use crate::{
    arguments::Common,
    control::Address,
    host::{self, Host},
    output,
};

/// A host needs cores left for its interrupts.
const WORKERS_PER_NI: usize = 4;

#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) config: Config,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) networks: Option<String>,
    pub(crate) options: Vec<String>,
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
    /// Whether the node also has an NI on the network `shm`, for a selftest on this host.
    pub(crate) tests_shm: bool,
}

impl Setup {
    pub(crate) async fn new(common: Common, quiet: bool) -> Result<Self, Error> {
        let config = load(&common.config, &common.options, common.networks.as_deref())?;
        Self::with_config(config, common, quiet).await
    }

    pub(crate) async fn with_config(
        config: Config,
        common: Common,
        quiet: bool,
    ) -> Result<Self, Error> {
        let warn = |warnings: &[_]| output::warn(if quiet { &[] } else { warnings });
        warn(config.warnings());
        let wait = common.wait.or(config.lnet().wait).unwrap_or_default();
        let mut plan = None;
        if config.names_networks() {
            let planned = lnet::plan(&config, wait).await;
            warn(plan.insert(planned.map_err(|error| offer_to_wait(error, wait))?).warnings());
        } else if !wait.is_zero() && !quiet {
            // With no network named, any interface but loopback will do.
            lnet::plan(&Config::default(), wait).await?;
        }
        let nis = || plan.iter().flat_map(Plan::nis);
        let interfaces = nis().map(|ni| {
            Interface::new(ni.nid, &*ni.interface, ni.prefix_len)
                .with_numa_nodes(ni.numa_nodes.clone())
        });
        let drivers = nis().map(|ni| lnet::ni_driver(&config, ni)).collect::<Result<_, _>>()?;
        Ok(Self {
            configured: plan.is_some().then(|| interfaces.collect()),
            plan,
            drivers,
            networks: common.networks,
            options: common.options,
            host: Host::current()?,
            pid: common.pid.or(config.pid()),
            control: common.control,
            json: common.json,
            files: common.config,
            busy_poll: false,
            serving: false,
            tests_shm: false,
            config,
        })
    }

    /// The configured NIs, or else those that reach `targets` or their gateways.
    pub(crate) fn interfaces_for(&self, targets: &[Target]) -> Result<Vec<Interface>, Error> {
        if let Some(configured) = &self.configured {
            return Ok(configured.clone());
        }
        let mut nis = Vec::new();
        for target in targets.iter().filter(|target| target.nid != Nid::LOOPBACK) {
            let mut next_hops = self.gateways(target.nid);
            if next_hops.is_empty() {
                next_hops.push(target.nid);
            }
            for hop in next_hops {
                let first = self.host.reaching(hop)?;
                if !nis.contains(&first) {
                    host::probe(&first)?;
                    let mut rails = self.host.rails(first, hop);
                    rails.retain(|rail| !nis.contains(rail));
                    nis.extend(rails);
                }
            }
        }
        Ok(nis)
    }

    /// The gateways by which this host would reach `target`; none if it needs none.
    pub(crate) fn gateways(&self, target: Nid) -> Vec<Nid> {
        let routes = self.plan.as_ref().map_or(&self.config, Plan::config).routes();
        let mut gateways: Vec<_> =
            routes.filter(|route| route.net() == target.net()).map(Route::gateway).collect();
        // With no networks named, the host is taken to be on those in whose subnets it is.
        if self.plan.is_none() {
            let is_local = |nid: &Nid| {
                self.host.is_near(nid.ip())
                    && self.host.reaching(*nid).is_ok_and(|ni| host::probe(&ni).is_ok())
            };
            gateways.retain(is_local);
            if !gateways.is_empty() && is_local(&target) {
                gateways.clear();
            }
        }
        gateways
    }

    /// Gives the rest of the config to a node on `nis` that is not the host's server.
    pub(crate) async fn configure_client(
        &self,
        node: &Node,
        nis: &[Interface],
    ) -> Result<(), Error> {
        if nis.is_empty() {
            return Ok(());
        }
        let links = host::links()?;
        let plan = match &self.plan {
            Some(plan) => plan.clone(),
            None => {
                let mut named = self.config.clone();
                named.set_networks(&networks_value(nis)).map_err(wrong_config)?;
                named.plan(&links).map_err(wrong_config)?
            }
        };
        // The file may be a router's, and this process will soon be gone.
        let no_router = Config::parse("", "routing: {enable: 0}").map_err(wrong_config)?;
        lnet::configure(node, &plan.with(&no_router, &links).map_err(wrong_config)?).await
    }

    /// The `tos` that the config gives `ni`, and a setup that has only that NI and leaves it out.
    pub(crate) fn without_tos(&self, ni: &Interface) -> Option<(u8, Self)> {
        let planned = self.plan.iter().flat_map(Plan::nis).find(|it| it.nid == ni.nid());
        let (tos, driver): (_, Arc<dyn Driver>) = if ni.nid().net().net_type() == NetType::O2IB {
            let mut options =
                lnet::o2ib_options(planned.map_or(self.config.o2ib(), |it| it.o2ib()));
            (options.tos.take()?, Arc::new(O2ibDriver::new(options)))
        } else {
            let settings = planned.map_or(self.config.tcp(), |it| it.tcp());
            let mut options = lnet::tcp_options(&self.config, settings);
            (options.tos.take()?, Arc::new(TcpDriver::new(options)))
        };
        Some((
            tos,
            Self { configured: Some(vec![ni.clone()]), drivers: vec![driver], ..self.clone() },
        ))
    }

    /// The threads that connections run on, beside the main one.
    pub(crate) fn workers(&self) -> usize {
        let settings = self.config.lnet();
        let usual = std::thread::available_parallelism().map_or(0, |cpus| cpus.get() / 2);
        let nis = self.configured.as_ref().map_or(1, Vec::len);
        // A single worker would only add a thread to the one that is here already.
        let usual = if usual > 1 { usual.min(WORKERS_PER_NI * nis) } else { 0 };
        settings.workers.or(settings.worker_cpus.as_ref().map(Vec::len)).unwrap_or(usual)
    }

    pub(crate) fn builder(&self, nis: &[Interface]) -> NodeBuilder {
        let settings = self.config.lnet();
        let mut builder = lnet::builder(&self.config);
        // The other commands are there to look at a network.
        if !self.serving || self.tests_shm {
            builder = builder.shortcut(None);
        }
        for ni in nis {
            builder = match self.configured.iter().flatten().position(|known| known == ni) {
                Some(index) => {
                    builder.interface_with_driver(ni.clone(), self.drivers[index].clone())
                }
                None => builder.interface(ni.clone()),
            };
        }
        if let Some(ni) = self.tests_shm.then(ShmDriver::interface).and_then(Result::ok) {
            builder =
                builder.interface_with_driver(ni, Arc::new(ShmDriver::default())).discovery(false);
        }
        if settings.workers.is_none() && settings.worker_cpus.is_none() {
            builder = builder.workers(self.workers());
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

/// Each of `options` is as in `lnet.accept_port=7988`.
pub(crate) fn load(
    files: &[PathBuf],
    options: &[String],
    networks: Option<&str>,
) -> Result<Config, Error> {
    let line = |option: &String| format!("options {}\n", option.replacen('.', " ", 1));
    let options: String = options.iter().map(line).collect();
    let mut config = Config::load_with(files, &options).map_err(wrong_config)?;
    if let Some(networks) = networks {
        config.set_networks(networks).map_err(wrong_config)?;
    }
    Ok(config)
}

/// At boot an interface gets its carrier and its address a while after it appears.
fn offer_to_wait(error: Error, wait: Duration) -> Error {
    if error.kind() != ErrorKind::Device || !wait.is_zero() {
        return error;
    }
    Error::new(
        error.kind(),
        format!("{error}\n  note: if it is only late, as at boot, add --wait 30s"),
    )
}

pub(crate) fn wrong_config(error: ConfigError) -> Error {
    Error::new(ErrorKind::Config, error.to_string())
}

/// The value of `networks=` that gives these NIs.
pub(crate) fn networks_value(nis: &[Interface]) -> String {
    let mut nets = Vec::new();
    for net in nis.iter().map(|ni| ni.nid().net()) {
        let mut names = Vec::new();
        for ni in nis.iter().filter(|ni| ni.nid().net() == net) {
            if !names.contains(&ni.name()) {
                names.push(ni.name());
            }
        }
        let item = format!("{net}({})", names.join(","));
        if !nets.contains(&item) {
            nets.push(item);
        }
    }
    nets.join(",")
}
