//! The crate's interface: [`Config`], and [`Plan`], which is a config on one host.
//!
//! Each of the two returns the other, so they share this file. Other modules do the work.

use std::path::Path;

use lnet_core::Pid;

use crate::diagnostic::{ConfigError, Warning, quoted};
use crate::format::Format;
use crate::host::Host;
use crate::model::Model;
use crate::network_choice::NetworkChoice;
use crate::params::{LnetSettings, Module, O2ibSettings, Param, Section, TcpSettings, lnetctl};
use crate::peers::Peer;
use crate::planner::Planner;
use crate::read;
use crate::resolve::{self, LocalNi};
use crate::routes::Route;
use crate::udsp::Rule;
use crate::write::{self, Conversion};

/// A checked configuration, not yet tied to a host.
///
/// The default sets nothing and names no network.
#[derive(Clone, Debug, Default)]
pub struct Config {
    model: Model,
}

impl Config {
    /// Reads files in order; for each setting, the last one wins.
    ///
    /// A directory stands for its `*.conf` files in order of name. Each file's format is told
    /// from its content.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, is larger than 16 MiB, or holds a mistake.
    pub fn load(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, ConfigError> {
        Self::load_with(paths, "")
    }

    /// Like [`Config::load`], and then reads `options`, which are lines as in a modprobe file.
    ///
    /// # Errors
    ///
    /// As for [`Config::load`], or if `options` holds a mistake.
    pub fn load_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &str,
    ) -> Result<Self, ConfigError> {
        Ok(Self { model: Model::new(read::paths(paths, options)?)? })
    }

    /// Reads the text of one file. `name` is used only in messages.
    ///
    /// # Errors
    ///
    /// If the text is larger than 16 MiB or holds a mistake.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        Ok(Self { model: Model::parse(name, text)? })
    }

    /// Like [`Config::parse`], for a file's bytes in any encoding that [`Config::load`] reads.
    ///
    /// # Errors
    ///
    /// If there are more than 16 MiB of them, or they hold a mistake.
    pub fn parse_bytes(name: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        Ok(Self { model: Model::new(read::bytes(name, bytes)?)? })
    }

    /// A config that only names networks, as in `o2ib(ens2),tcp(ens2)`.
    ///
    /// # Errors
    ///
    /// If the string is not a valid value for `networks=`.
    pub fn from_networks(networks: &str) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.set_networks(networks)?;
        Ok(config)
    }

    /// Replaces whatever `networks` or `ip2nets` said, and keeps the other settings.
    ///
    /// # Errors
    ///
    /// If the string is not a valid value for `networks=`. The config is then unchanged.
    pub fn set_networks(&mut self, networks: &str) -> Result<(), ConfigError> {
        self.model.set_networks(networks)
    }

    /// Whether the config says which networks to use, through `networks` or `ip2nets`.
    pub fn names_networks(&self) -> bool {
        self.model.names_networks()
    }

    /// Each network that `networks` gives an interface by name, with that name. Unlike
    /// [`Config::resolve`], it does not ask whether a host has them.
    pub fn named_interfaces(&self) -> impl Iterator<Item = (lnet_core::Net, &str)> {
        let specs = match &self.model.networks {
            NetworkChoice::Networks(specs) => &specs[..],
            _ => &[],
        };
        let certain = specs.iter().filter(|spec| spec.ranges.is_empty());
        certain.filter_map(|spec| Some((spec.net, spec.interface_name()?)))
    }

    /// The PID that this process is to take.
    pub fn pid(&self) -> Option<Pid> {
        self.model.pid
    }

    /// Replaces that PID, so that a host's processes can share one file. With `None` the process
    /// does not listen.
    pub fn set_pid(&mut self, pid: Option<Pid>) {
        self.model.pid = pid;
    }

    /// The settings that are not a driver's.
    pub fn lnet(&self) -> &LnetSettings {
        &self.model.settings.lnet
    }

    /// The settings of a tcp NI that has no tunables of its own.
    pub fn tcp(&self) -> &TcpSettings {
        &self.model.settings.tcp
    }

    /// The settings of an o2ib NI that has no tunables of its own.
    pub fn o2ib(&self) -> &O2ibSettings {
        &self.model.settings.o2ib
    }

    /// The peers whose NIDs the config gives.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Peer> {
        self.model.peers()
    }

    /// Every route that the config gives. [`Plan::routes`] has those that apply to one host.
    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Route> {
        self.model.routes()
    }

    /// The names of the files and directories that were read and hold no setting.
    pub fn empty_files(&self) -> &[String] {
        &self.model.empty_files
    }

    /// What the user should be told although the config can be used.
    pub fn warnings(&self) -> &[Warning] {
        self.model.warnings()
    }

    /// The NIs that this config gives `host`: at least one, the primary first, without `0@lo`.
    ///
    /// A config that names no network means `tcp`, as it does to the kernel.
    ///
    /// # Errors
    ///
    /// If an interface is missing or cannot be used, or no `ip2nets` entry fits the host.
    pub fn resolve(&self, host: &Host) -> Result<Vec<LocalNi>, ConfigError> {
        Ok(self.plan(host)?.nis().to_vec())
    }

    /// Everything that this config gives `host`: its NIs, and the routes and peers that apply.
    ///
    /// # Errors
    ///
    /// As for [`Config::resolve`].
    pub fn plan(&self, host: &Host) -> Result<Plan, ConfigError> {
        let mut planner = Planner::default();
        planner.add(&self.model, true, host)?;
        Ok(Plan::new(planner))
    }

    /// The `ip2nets` entries that fit `host`, each as its place and its text.
    pub fn applied_ip2nets(&self, host: &Host) -> Vec<String> {
        let entries = resolve::applied_entries(&self.model.networks, host);
        entries.iter().map(|span| format!("{span}: {}", quoted(span.written()))).collect()
    }

    /// The same config in another format, with whatever that format cannot hold.
    pub fn convert(&self, format: Format) -> Conversion {
        write::convert(&self.model, format)
    }
}

/// What a [`Config`] comes to on one host: no patterns or choices are left.
///
/// A change gives a new plan and leaves this one as it is, so that a caller can go back.
#[derive(Clone, Debug)]
pub struct Plan {
    /// It names exactly `nis`, in their order.
    config: Config,
    nis: Vec<LocalNi>,
    warnings: Vec<Warning>,
}

impl Plan {
    /// The local NIs, the primary first, without `0@lo`.
    pub fn nis(&self) -> &[LocalNi] {
        &self.nis
    }

    /// The routes to other networks through gateways on a local one.
    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Route> {
        self.config.routes()
    }

    /// Whether the host is set to forward, or is one of its own config's gateways.
    pub fn forwarding(&self) -> bool {
        self.config.model.forwarding == Some(true)
    }

    /// The peers that are configured, other than the host itself.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Peer> {
        self.config.peers()
    }

    /// The udsp rules, in order.
    pub fn rules(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.config.model.rules.iter().map(|spec| &spec.rule)
    }

    /// Those of lnetctl's `global` settings that are set, by its names, effective or not.
    pub fn globals(&self) -> impl Iterator<Item = (&'static str, i64)> {
        lnetctl::numbers(Section::Global, Module::Lnet, &self.config.model.parameters)
    }

    /// The names of those [`Plan::globals`] that have no effect.
    pub fn ignored_globals(&self) -> impl Iterator<Item = &'static str> {
        let is_ignored = |param: &Param| {
            param.field().is_none() && self.config.model.parameters.get(param).is_some()
        };
        lnetctl::names(Section::Global)
            .filter(move |name| name.param(Module::Lnet).is_some_and(is_ignored))
            .map(|name| name.key)
    }

    /// A config that names exactly this plan.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What was skipped or read differently for this host, when this plan was made. These come
    /// in addition to [`Config::warnings`].
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The plan as lnetctl YAML. With `nids`, each NI has its NID, which ties the text to this host.
    pub fn export(&self, nids: bool) -> Conversion {
        let mut config = self.config.clone();
        if let (NetworkChoice::Networks(specs), true) = (&mut config.model.networks, nids) {
            for (spec, ni) in specs.iter_mut().zip(&self.nis) {
                spec.address = Some((ni.nid.ip(), spec.span()));
            }
        }
        config.convert(Format::Yaml)
    }

    /// This plan with everything in `more` added, as by `lnetctl import`. Where both have an NI,
    /// a route, a peer or a setting, what `more` says wins. An NI whose interface has lost its
    /// address gives way to one with the new address.
    ///
    /// # Errors
    ///
    /// If a network of `more` does not fit the host, or a NID would belong to two peers.
    pub fn with(&self, more: &Config, host: &Host) -> Result<Self, ConfigError> {
        let mut planner = self.planner();
        planner.add(&more.model, more.names_networks(), host)?;
        Ok(Self::new(planner))
    }

    /// This plan without the NIs, routes, peers and rules of `less`, as by `lnetctl import --del`.
    ///
    /// A network that names no interface stands for all of its NIs. A peer that lists other NIDs
    /// but not its primary one loses only those.
    ///
    /// # Errors
    ///
    /// If one of them is not in this plan.
    pub fn without(&self, less: &Config) -> Result<Self, ConfigError> {
        let mut planner = self.planner();
        planner.remove(&less.model)?;
        Ok(Self::new(planner))
    }

    /// This plan with its settings, and no network, route, peer or rule.
    #[must_use]
    pub fn unconfigured(&self) -> Self {
        let mut planner = self.planner();
        planner.clear();
        Self::new(planner)
    }

    fn new(Planner { model, nis, warnings, .. }: Planner) -> Self {
        Self { config: Config { model }, nis, warnings }
    }

    fn planner(&self) -> Planner {
        Planner::resume(self.config.model.clone(), self.nis.clone())
    }
}
