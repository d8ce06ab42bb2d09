//! A config as it applies to one host, and changes to it.

use std::collections::{HashMap, HashSet};

use crate::config::Config;
use crate::diagnostic::{ConfigError, Warning};
use crate::format::Format;
use crate::host::Host;
use crate::networks::{self, NiSpec};
use crate::params::Module;
use crate::params::lnetctl::Section;
use crate::peers::Peer;
use crate::resolve::{self, LocalNi, Selection};
use crate::routes::{Route, RouteSpec};
use crate::udsp::{self, Rule};
use crate::write::Conversion;

/// What a [`Config`] comes to on one host: no patterns or choices are left.
///
/// A change gives a new plan and leaves this one as it is, so that a caller can go back.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its networks are `specs`.
    config: Config,
    nis: Vec<LocalNi>,
    /// One for each of `nis`.
    specs: Vec<NiSpec>,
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
        self.config.forwarding == Some(true)
    }

    /// The peers that are configured, other than the host itself.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Peer> {
        self.config.peers()
    }

    /// The udsp rules, in order.
    pub fn rules(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.config.rules.iter().map(|spec| &spec.rule)
    }

    /// Those of lnetctl's `global` settings that are set, by its names, effective or not.
    pub fn globals(&self) -> impl Iterator<Item = (&'static str, i64)> {
        Section::Global.numbers(Module::Lnet, &self.config.parameters)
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
        if let (Selection::Networks(specs), true) = (&mut config.selection, nids) {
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
        let mut plan = Self { warnings: Vec::new(), ..self.clone() };
        plan.add(more, more.names_networks(), host)?;
        Ok(plan)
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
        let mut plan = Self { warnings: Vec::new(), ..self.clone() };
        match &less.selection {
            Selection::Default => {}
            Selection::Networks(specs) => {
                specs.iter().try_for_each(|spec| plan.remove_nis(spec))?
            }
            Selection::Ip2nets(rules) => {
                let cause = "`ip2nets` cannot say what to remove";
                return Err(ConfigError::new(rules.span.clone(), cause, "name the networks"));
            }
        }
        plan.remove_routes(&less.routes)?;
        let mut peers = less.peers.clone();
        peers.take_owners(&self.nids());
        plan.config.peers.remove(&peers)?;
        for spec in &less.rules {
            let Some(index) = udsp::position(&plan.config.rules, &spec.rule) else {
                let fix = "`lnet udsp show` lists the rules";
                return Err(ConfigError::new(spec.span.clone(), "there is no such rule", fix));
            };
            plan.config.rules.remove(index);
        }
        if !less.parameters.is_empty() || less.forwarding.is_some() || less.pid.is_some() {
            let message =
                "only networks, routes, peers and rules are deleted; settings stay as they are";
            plan.warnings.push(Warning::new(None, message));
        }
        plan.settle();
        Ok(plan)
    }

    /// This plan with its settings, and no network, route, peer or rule.
    #[must_use]
    pub fn unconfigured(&self) -> Self {
        let mut plan = self.clone();
        (plan.nis, plan.specs, plan.warnings) = Default::default();
        (plan.config.routes, plan.config.peers, plan.config.rules) = Default::default();
        plan.settle();
        plan
    }

    pub(crate) fn new(config: &Config, host: &Host) -> Result<Self, ConfigError> {
        let (nis, specs, warnings) = Default::default();
        let mut plan = Self { config: Config::default(), nis, specs, warnings };
        plan.add(config, true, host)?;
        Ok(plan)
    }

    fn add(&mut self, more: &Config, with_nis: bool, host: &Host) -> Result<(), ConfigError> {
        let config = &mut self.config;
        config.parameters = config.parameters.overlaid(&more.parameters);
        config.settings = config.parameters.settings().0;
        config.pid = more.pid.or(config.pid);
        config.forwarding = more.forwarding.or(config.forwarding);
        if with_nis {
            let ipif_name = more.ipif_name.as_ref();
            for (ni, spec) in
                resolve::local_nis(&more.selection, ipif_name, host, &mut self.warnings)?
            {
                self.add_ni(ni, spec, host)?;
            }
            self.warnings.extend(host.crosstalk(&self.nis));
        }
        self.add_routes(&more.routes);
        more.peers.iter().try_for_each(|spec| self.config.peers.add(spec))?;
        // In a file's own list each rule is in its place already, whatever its `idx` was.
        let is_first = self.config.rules.is_empty();
        for mut spec in more.rules.iter().cloned() {
            spec.index = spec.index.filter(|_| !is_first);
            udsp::insert(&mut self.config.rules, spec)?;
        }
        self.settle();
        Ok(())
    }

    fn add_ni(&mut self, ni: LocalNi, spec: NiSpec, host: &Host) -> Result<(), ConfigError> {
        let link = host.interfaces().iter().find(|link| link.name() == ni.interface);
        let is_readdressed = |known: &LocalNi| {
            let is_kept = link
                .is_some_and(|link| link.addresses().iter().any(|&(ip, _)| ip == known.nid.ip()));
            (known.nid.net(), &known.interface) == (ni.nid.net(), &ni.interface) && !is_kept
        };
        let same = self.nis.iter().position(|known| known.nid == ni.nid);
        match same.or_else(|| self.nis.iter().position(is_readdressed)) {
            Some(index) if self.nis[index].interface != ni.interface => {
                return Err(resolve::same_nid(&self.nis[index], &ni, spec.span()));
            }
            Some(index) => {
                let known = &mut self.specs[index];
                known.tunables = known.tunables.overlaid(&spec.tunables);
                known.cpts = spec.cpts.or(known.cpts.take());
                if same.is_none() {
                    (known.address, self.nis[index]) = (spec.address, ni);
                }
            }
            None => {
                self.nis.push(ni);
                self.specs.push(spec);
            }
        }
        Ok(())
    }

    fn add_routes(&mut self, more: &[RouteSpec]) {
        let routes = &mut self.config.routes;
        let known: HashMap<_, _> = routes.iter().map(|spec| spec.route.key()).zip(0..).collect();
        let mut seen = HashSet::new();
        let mut repeats = Vec::new();
        for spec in more {
            match known.get(&spec.route.key()) {
                _ if !seen.insert(spec.route.key()) => repeats.push(spec.clone()),
                Some(&index) => routes[index] = spec.clone(),
                None => routes.push(spec.clone()),
            }
        }
        self.report_skipped(&repeats, "an earlier one has the same network and gateway");
    }

    fn remove_nis(&mut self, spec: &NiSpec) -> Result<(), ConfigError> {
        let is_meant = |ni: &LocalNi| {
            ni.nid.net() == spec.net
                && match (spec.interface_name(), &spec.address) {
                    (Some(name), _) => ni.interface == name,
                    (None, Some((address, _))) => ni.nid.ip() == *address,
                    (None, None) => true,
                }
        };
        if !self.nis.iter().any(is_meant) {
            let place = spec.interface_name().map(|name| format!(" on {name}")).unwrap_or_default();
            let cause = format!("there is no such NI of the network {}{place}", spec.net);
            return Err(ConfigError::new(spec.span(), cause, "`lnet net show` lists the NIs"));
        }
        (self.nis, self.specs) =
            self.nis.drain(..).zip(self.specs.drain(..)).filter(|(ni, _)| !is_meant(ni)).unzip();
        Ok(())
    }

    fn remove_routes(&mut self, less: &[RouteSpec]) -> Result<(), ConfigError> {
        let keys = |specs: &[RouteSpec]| -> HashSet<_> {
            specs.iter().map(|spec| spec.route.key()).collect()
        };
        let (known, unwanted) = (keys(&self.config.routes), keys(less));
        if let Some(spec) = less.iter().find(|spec| !known.contains(&spec.route.key())) {
            let (net, gateway) = spec.route.key();
            let cause = format!("there is no route to {net} through {gateway}");
            return Err(ConfigError::new(
                spec.span.clone(),
                cause,
                "`lnet route show` lists the routes",
            ));
        }
        self.config.routes.retain(|spec| !unwanted.contains(&spec.route.key()));
        Ok(())
    }

    /// Brings everything else in line with the NIs.
    fn settle(&mut self) {
        networks::share_tunables(&mut self.specs);
        for (ni, spec) in self.nis.iter_mut().zip(&self.specs) {
            ni.tune(&self.config.parameters, &spec.tunables);
            ni.numa_nodes = spec.cpts.as_deref().map(networks::numa_nodes).unwrap_or_default();
        }
        self.config.selection = Selection::Networks(self.specs.clone());

        let nids = self.nids();
        for spec in self.config.peers.take_owners(&nids) {
            let message = format!("the peer {} is skipped: it is this host", spec.peer.primary());
            self.warnings.push(Warning::new(spec.span, message));
        }
        let is_local = |net| nids.iter().any(|nid| nid.net() == net);
        let own =
            self.skip_routes("this host is the gateway", |route| nids.contains(&route.gateway()));
        if own && self.config.forwarding.is_none() {
            self.config.forwarding = Some(true);
        }
        self.skip_routes("this host is on that network", |route| is_local(route.net()));
        self.skip_routes("the gateway is on no local network", |route| {
            !is_local(route.gateway().net())
        });
    }

    /// Returns whether there were any.
    fn skip_routes(&mut self, reason: &str, is_skipped: impl Fn(&Route) -> bool) -> bool {
        let skipped: Vec<_> =
            self.config.routes.extract_if(.., |spec| is_skipped(&spec.route)).collect();
        self.report_skipped(&skipped, reason);
        !skipped.is_empty()
    }

    fn report_skipped(&mut self, skipped: &[RouteSpec], reason: &str) {
        let Some((first, others)) = skipped.split_first() else {
            return;
        };
        let (net, gateway) = first.route.key();
        let verb = match others.len() {
            0 => "is".to_owned(),
            count => format!("and {count} more are"),
        };
        let message = format!("the route to {net} through {gateway} {verb} skipped: {reason}");
        self.warnings.push(Warning::new(first.span.clone(), message));
    }

    fn nids(&self) -> Vec<lnet_core::Nid> {
        self.nis.iter().map(|ni| ni.nid).collect()
    }
}
