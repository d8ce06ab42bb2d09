//! What every command starts from: the config, the host, and the common options.

use std::{path::PathBuf, sync::Arc, time::Duration};

use lnd_o2ib::O2ibDriver;
use lnd_shm::ShmDriver;
use lnd_tcp::TcpDriver;
use lnet_config::{Config, ConfigError, Plan, Route};
use lnet_core::{
    Error, ErrorKind, NetType, Nid, Node, NodeBuilder, Pid, Target,
    driver::{Driver, Interface},
};

use crate::host::{self, Host};

/// A host needs cores left for its interrupts.
const WORKERS_PER_NI: usize = 4;

/// What the user has said about this process's node.
#[derive(Clone, Default)]
pub struct Options {
    /// The config files and folders, of which later ones win.
    pub files: Vec<PathBuf>,
    /// The value of `networks=`, which wins over the files.
    pub networks: Option<String>,
    /// Module parameters, as in `lnet.accept_port=7988`, which also win over the files.
    pub parameters: Vec<String>,
    /// How long to wait for interfaces that are not ready.
    pub wait: Option<Duration>,
    /// The node's PID.
    pub pid: Option<Pid>,
}

impl Options {
    /// Reads the config that they describe.
    pub fn config(&self) -> Result<Config, Error> {
        load(&self.files, &self.parameters, self.networks.as_deref())
    }
}

/// A config, and what it means on this host.
#[derive(Clone)]
pub struct Setup {
    /// The config.
    pub config: Config,
    /// Where it came from.
    pub options: Options,
    /// This host's interfaces.
    pub host: Host,
    /// The NIs, if the config or `--networks` names them.
    pub configured: Option<Vec<Interface>>,
    /// All that the config gives this host, in the same case.
    pub plan: Option<Plan>,
    /// For each of those NIs, a driver with that NI's tunables.
    drivers: Vec<Arc<dyn Driver>>,
    /// The PID that the options or the config ask for.
    pub pid: Option<Pid>,
    /// Whether the node's threads spin, whatever the config says.
    pub busy_poll: bool,
    /// Whether the node is a server.
    pub serving: bool,
    /// Whether the node also has an NI on the network `shm`, for a selftest on this host.
    pub tests_shm: bool,
}

impl Setup {
    /// Reads the config, and waits for its interfaces. Unless it is `quiet`, it prints the warnings.
    pub async fn new(options: Options, quiet: bool) -> Result<Self, Error> {
        Self::with_config(options.config()?, options, quiet).await
    }

    /// The same for a config that has been read.
    pub async fn with_config(config: Config, options: Options, quiet: bool) -> Result<Self, Error> {
        let warn = |warnings: &[_]| crate::output::warn(if quiet { &[] } else { warnings });
        warn(config.warnings());
        let wait = options.wait.or(config.lnet().wait).unwrap_or_default();
        let mut plan = None;
        if config.names_networks() {
            let planned = lnet_node::plan(&config, wait).await;
            warn(plan.insert(planned.map_err(|error| offer_to_wait(error, wait))?).warnings());
        } else if !wait.is_zero() && !quiet {
            // With no network named, any interface but loopback will do.
            lnet_node::plan(&Config::default(), wait).await?;
        }
        let nis = || plan.iter().flat_map(Plan::nis);
        let interfaces = nis().map(|ni| {
            Interface::new(ni.nid, &*ni.interface, ni.prefix_len)
                .with_numa_nodes(ni.numa_nodes.clone())
        });
        let drivers =
            nis().map(|ni| lnet_node::ni_driver(&config, ni)).collect::<Result<_, _>>()?;
        Ok(Self {
            configured: plan.is_some().then(|| interfaces.collect()),
            plan,
            drivers,
            host: Host::current()?,
            pid: options.pid.or(config.pid()),
            busy_poll: false,
            serving: false,
            tests_shm: false,
            config,
            options,
        })
    }

    /// The configured NIs, or else those that reach `targets` or their gateways.
    pub fn interfaces_for(&self, targets: &[Target]) -> Result<Vec<Interface>, Error> {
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
    pub fn gateways(&self, target: Nid) -> Vec<Nid> {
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
    pub async fn configure_client(&self, node: &Node, nis: &[Interface]) -> Result<(), Error> {
        if nis.is_empty() {
            return Ok(());
        }
        let links = lnet_node::this_host()?;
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
        lnet_node::configure(node, &plan.with(&no_router, &links).map_err(wrong_config)?).await
    }

    /// The `tos` that the config gives `ni`, and a setup that has only that NI and leaves it out.
    pub fn without_tos(&self, ni: &Interface) -> Option<(u8, Self)> {
        let planned = self.plan.iter().flat_map(Plan::nis).find(|it| it.nid == ni.nid());
        let (tos, driver): (_, Arc<dyn Driver>) = if ni.nid().net().net_type() == NetType::O2IB {
            let mut options =
                lnet_node::o2ib_options(planned.map_or(self.config.o2ib(), |it| it.o2ib()));
            (options.tos.take()?, Arc::new(O2ibDriver::new(options)))
        } else {
            let settings = planned.map_or(self.config.tcp(), |it| it.tcp());
            let mut options = lnet_node::tcp_options(&self.config, settings);
            (options.tos.take()?, Arc::new(TcpDriver::new(options)))
        };
        Some((
            tos,
            Self { configured: Some(vec![ni.clone()]), drivers: vec![driver], ..self.clone() },
        ))
    }

    /// The threads that connections run on, beside the main one.
    pub fn workers(&self) -> usize {
        let settings = self.config.lnet();
        let usual = std::thread::available_parallelism().map_or(0, |cpus| cpus.get() / 2);
        let nis = self.configured.as_ref().map_or(1, Vec::len);
        // A single worker would only add a thread to the one that is here already.
        let usual = if usual > 1 { usual.min(WORKERS_PER_NI * nis) } else { 0 };
        settings.workers.or(settings.worker_cpus.as_ref().map(Vec::len)).unwrap_or(usual)
    }

    /// A builder for a node on `nis`.
    pub fn builder(&self, nis: &[Interface]) -> NodeBuilder {
        let settings = self.config.lnet();
        let mut builder = lnet_node::builder(&self.config);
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

/// Reads a config. Each of `options` is as in `lnet.accept_port=7988`.
pub fn load(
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

/// A config's error as the node's kind of error.
pub fn wrong_config(error: ConfigError) -> Error {
    Error::new(ErrorKind::Config, error.to_string())
}

/// The value of `networks=` that gives these NIs.
pub fn networks_value(nis: &[Interface]) -> String {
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
