//! Applies a config to one host, and adds to the result or removes from it.

use std::collections::{HashMap, HashSet};

use crate::diagnostic::{ConfigError, Warning};
use crate::host::Host;
use crate::model::Model;
use crate::network_choice::NetworkChoice;
use crate::networks::{self, NiSpec};
use crate::resolve::{self, LocalNi};
use crate::routes::{Route, RouteSpec};
use crate::{shared_subnet, udsp};

/// A plan that is being made or changed.
#[derive(Default)]
pub(crate) struct Planner {
    /// After each change, its networks are `specs`.
    pub(crate) model: Model,
    pub(crate) nis: Vec<LocalNi>,
    /// One for each of `nis`.
    specs: Vec<NiSpec>,
    pub(crate) warnings: Vec<Warning>,
}

impl Planner {
    /// Goes on from what an earlier planner made.
    pub(crate) fn resume(model: Model, nis: Vec<LocalNi>) -> Self {
        let specs = match &model.networks {
            NetworkChoice::Networks(specs) => specs.clone(),
            _ => Vec::new(),
        };
        Self { model, nis, specs, warnings: Vec::new() }
    }

    pub(crate) fn add(
        &mut self,
        more: &Model,
        with_nis: bool,
        host: &Host,
    ) -> Result<(), ConfigError> {
        let model = &mut self.model;
        model.parameters = model.parameters.overlaid(&more.parameters);
        model.settings = model.parameters.settings().0;
        model.pid = more.pid.or(model.pid);
        model.forwarding = more.forwarding.or(model.forwarding);
        if with_nis {
            let ipif_name = more.ipif_name.as_ref();
            for (ni, spec) in
                resolve::local_nis(&more.networks, ipif_name, host, &mut self.warnings)?
            {
                self.add_ni(ni, spec, host)?;
            }
            self.warnings.extend(shared_subnet::warning(host, &self.nis));
        }
        self.add_routes(&more.routes);
        more.peers.iter().try_for_each(|spec| self.model.peers.add(spec))?;
        // In a file's own list each rule is in its place already, whatever its `idx` was.
        let is_first = self.model.rules.is_empty();
        for mut spec in more.rules.iter().cloned() {
            spec.index = spec.index.filter(|_| !is_first);
            udsp::insert(&mut self.model.rules, spec)?;
        }
        self.update_from_nis();
        Ok(())
    }

    pub(crate) fn remove(&mut self, less: &Model) -> Result<(), ConfigError> {
        match &less.networks {
            NetworkChoice::Default => {}
            NetworkChoice::Networks(specs) => {
                specs.iter().try_for_each(|spec| self.remove_nis(spec))?
            }
            NetworkChoice::Ip2nets(table) => {
                let cause = "`ip2nets` cannot say what to remove";
                return Err(ConfigError::new(table.span.clone(), cause, "name the networks"));
            }
        }
        self.remove_routes(&less.routes)?;
        let mut peers = less.peers.clone();
        peers.remove_with_nids(&self.nids());
        self.model.peers.remove(&peers)?;
        for spec in &less.rules {
            let Some(index) = udsp::position(&self.model.rules, &spec.rule) else {
                let fix = "`lnet udsp show` lists the rules";
                return Err(ConfigError::new(spec.span.clone(), "there is no such rule", fix));
            };
            self.model.rules.remove(index);
        }
        if !less.parameters.is_empty() || less.forwarding.is_some() || less.pid.is_some() {
            let message =
                "only networks, routes, peers and rules are deleted; settings stay as they are";
            self.warnings.push(Warning::new(None, message));
        }
        self.update_from_nis();
        Ok(())
    }

    /// Removes all but the settings.
    pub(crate) fn clear(&mut self) {
        (self.nis, self.specs) = Default::default();
        (self.model.routes, self.model.peers, self.model.rules) = Default::default();
        self.update_from_nis();
    }

    fn add_ni(&mut self, ni: LocalNi, spec: NiSpec, host: &Host) -> Result<(), ConfigError> {
        let interface = host.interfaces().iter().find(|found| found.name() == ni.interface);
        let is_readdressed = |known: &LocalNi| {
            let is_kept = interface
                .is_some_and(|found| found.addresses().iter().any(|&(ip, _)| ip == known.nid.ip()));
            (known.nid.net(), &known.interface) == (ni.nid.net(), &ni.interface) && !is_kept
        };
        let same = self.nis.iter().position(|known| known.nid == ni.nid);
        match same.or_else(|| self.nis.iter().position(is_readdressed)) {
            Some(index) if self.nis[index].interface != ni.interface => {
                return Err(resolve::duplicate_nid(&self.nis[index], &ni, spec.span()));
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
        let routes = &mut self.model.routes;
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
        let (known, unwanted) = (keys(&self.model.routes), keys(less));
        if let Some(spec) = less.iter().find(|spec| !known.contains(&spec.route.key())) {
            let (net, gateway) = spec.route.key();
            let cause = format!("there is no route to {net} through {gateway}");
            return Err(ConfigError::new(
                spec.span.clone(),
                cause,
                "`lnet route show` lists the routes",
            ));
        }
        self.model.routes.retain(|spec| !unwanted.contains(&spec.route.key()));
        Ok(())
    }

    /// Brings everything else in line with the NIs.
    fn update_from_nis(&mut self) {
        networks::share_tunables(&mut self.specs);
        for (ni, spec) in self.nis.iter_mut().zip(&self.specs) {
            ni.tune(&self.model.parameters, &spec.tunables);
            ni.numa_nodes = spec.cpts.as_deref().map(networks::numa_nodes).unwrap_or_default();
        }
        self.model.networks = NetworkChoice::Networks(self.specs.clone());

        let nids = self.nids();
        for spec in self.model.peers.remove_with_nids(&nids) {
            let message = format!("the peer {} is skipped: it is this host", spec.peer.primary());
            self.warnings.push(Warning::new(spec.span, message));
        }
        let is_local = |net| nids.iter().any(|nid| nid.net() == net);
        let own =
            self.skip_routes("this host is the gateway", |route| nids.contains(&route.gateway()));
        if own && self.model.forwarding.is_none() {
            self.model.forwarding = Some(true);
        }
        self.skip_routes("this host is on that network", |route| is_local(route.net()));
        self.skip_routes("the gateway is on no local network", |route| {
            !is_local(route.gateway().net())
        });
    }

    /// Returns whether there were any.
    fn skip_routes(&mut self, reason: &str, is_skipped: impl Fn(&Route) -> bool) -> bool {
        let skipped: Vec<_> =
            self.model.routes.extract_if(.., |spec| is_skipped(&spec.route)).collect();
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
