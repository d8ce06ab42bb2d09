//! What a config says once it has been checked, whatever its format was.

use lnet_core::Pid;

use crate::diagnostic::{ConfigError, Warning, WarningSet};
use crate::network_choice::NetworkChoice;
use crate::networks::{self, InterfaceName};
use crate::params::{Effect, Param, Setting, Settings, Values};
use crate::peers::{Peer, Peers};
use crate::read::draft::{Assignment, Draft, RawValue, replaced};
use crate::routes::{self, Route, RouteSpec};
use crate::source::{Source, Span, Text};
use crate::udsp::RuleSpec;
use crate::{files, ip2nets, read};

#[derive(Clone, Debug, Default)]
pub(crate) struct Model {
    pub(crate) networks: NetworkChoice,
    /// The interface of an o2ib network that names none.
    pub(crate) ipif_name: Option<InterfaceName>,
    pub(crate) pid: Option<Pid>,
    /// Every parameter that takes a single value, whether or not it has an effect.
    pub(crate) parameters: Values,
    /// What `parameters` come to.
    pub(crate) settings: Settings,
    pub(crate) routes: Vec<RouteSpec>,
    /// Unset, a host forwards if it is one of the gateways.
    pub(crate) forwarding: Option<bool>,
    pub(crate) peers: Peers,
    pub(crate) rules: Vec<RuleSpec>,
    pub(crate) empty_files: Vec<String>,
    /// Those about `networks` come last, so that they can be replaced along with it.
    warnings: Vec<Warning>,
    network_warnings: usize,
}

/// Which of `networks` and `ip2nets` has been applied, and where it was set.
type NetworksSetBy = Option<(&'static str, Span)>;

impl Model {
    /// Checks the last value of each parameter.
    pub(crate) fn new(draft: Draft) -> Result<Self, ConfigError> {
        let mut model = Self {
            pid: draft.pid.map(|(pid, _)| pid),
            peers: draft.peers.map(|(peers, _)| peers).unwrap_or_default(),
            rules: draft.rules.map(|(rules, _)| rules).unwrap_or_default(),
            empty_files: draft.empty_files,
            warnings: draft.warnings,
            ..Self::default()
        };
        let mut networks_set_by = None;
        for assignment in draft.assignments {
            model.apply(assignment, &mut networks_set_by)?;
        }
        let (settings, adjustments) = model.parameters.settings();
        model.settings = settings;
        model.warn_all(adjustments.into_iter().map(|(_, warning)| warning));
        model.report_tunables();
        Ok(model)
    }

    pub(crate) fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        Self::new(read::text(name, text)?)
    }

    pub(crate) fn set_networks(&mut self, networks: &str) -> Result<(), ConfigError> {
        files::check_size("the list of networks", networks.len())?;
        let text = Text::normalized(&Source::new("", networks));
        let mut warnings = WarningSet::default();
        let nis = networks::parse(&text, text.as_str(), &mut warnings)?;
        self.choose_networks(NetworkChoice::Networks(nis), warnings.into_sorted());
        Ok(())
    }

    pub(crate) fn names_networks(&self) -> bool {
        !matches!(self.networks, NetworkChoice::Default)
    }

    pub(crate) fn peers(&self) -> impl ExactSizeIterator<Item = &Peer> {
        self.peers.iter().map(|spec| &spec.peer)
    }

    pub(crate) fn routes(&self) -> impl ExactSizeIterator<Item = &Route> {
        self.routes.iter().map(|spec| &spec.route)
    }

    pub(crate) fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn apply(
        &mut self,
        assignment: Assignment,
        networks_set_by: &mut NetworksSetBy,
    ) -> Result<(), ConfigError> {
        let Assignment { param, name, raw, format, replaces } = assignment;
        if let Some(earlier) = &replaces {
            self.warn(replaced(param.name, name.clone(), earlier));
        }
        let mut choose_networks = |networks, warnings: WarningSet, model: &mut Self| {
            if let Some((first, place)) = networks_set_by.replace((param.name, name.clone())) {
                return Err(both_set(&name).with_note(format!("`{first}` is set at {place}")));
            }
            model.choose_networks(networks, warnings.into_sorted());
            Ok(())
        };
        let text = match raw {
            RawValue::Text(text) => text,
            RawValue::Nis(nis, warnings) => {
                return choose_networks(NetworkChoice::Networks(nis), warnings, self);
            }
            RawValue::Routes(routes) => {
                self.set_routes(routes);
                return Ok(());
            }
        };
        let is_empty = text.as_str().trim().is_empty();
        let mut warnings = WarningSet::of(format);
        match param.effect {
            Effect::Networks | Effect::Ip2nets | Effect::DefaultInterface if is_empty => {
                let message =
                    format!("`{}` is empty, which is the same as not setting it", param.name);
                self.warn(Warning::new(name, message));
            }
            Effect::Networks => {
                let nis = networks::parse(&text, text.as_str(), &mut warnings)?;
                choose_networks(NetworkChoice::Networks(nis), warnings, self)?;
            }
            Effect::Ip2nets => {
                let table = ip2nets::parse(&text, &mut warnings)?;
                choose_networks(NetworkChoice::Ip2nets(table), warnings, self)?;
            }
            Effect::DefaultInterface => {
                self.ipif_name = Some(InterfaceName::parse(&text, text.as_str().trim())?);
            }
            Effect::Routes => {
                self.set_routes(routes::parse(&text, &mut warnings)?);
                self.warn_all(warnings.into_sorted());
            }
            Effect::Forwarding => {
                let word = param.check(&text, format, &mut |w| self.warn(w))?.word();
                self.forwarding = word.filter(|w| !w.is_empty()).map(|word| word == "enabled");
            }
            Effect::Sets(_) | Effect::Ignored(_) => {
                let value = param.check(&text, format, &mut |w| self.warn(w))?;
                let setting = Setting { param, value, name };
                self.warn_all(setting.no_effect_warning());
                self.parameters.set(setting);
            }
        }
        Ok(())
    }

    fn set_routes(&mut self, routes: Vec<RouteSpec>) {
        let is_tuned =
            |spec: &&RouteSpec| spec.route.health_sensitivity() != routes::DEFAULT_SENSITIVITY;
        if let Some(spec) = routes.iter().find(is_tuned) {
            let message = "a route's `health_sensitivity` has no effect; the global one applies";
            self.warn(Warning::new(spec.span.clone(), message));
        }
        self.routes = routes;
    }

    /// An export repeats every tunable for every NI, so each is reported once.
    fn report_tunables(&mut self) {
        let NetworkChoice::Networks(nis) = &self.networks else {
            return;
        };
        let mut warnings: Vec<(&Param, Warning)> = Vec::new();
        for ni in nis.iter().filter(|ni| !ni.tunables.is_empty()) {
            let (_, adjustments) = self.parameters.overlaid(&ni.tunables).settings();
            let own = adjustments.into_iter().filter(|(param, _)| ni.tunables.get(param).is_some());
            let ignored = ni
                .tunables
                .iter()
                .filter_map(|setting| Some((setting.param, setting.no_effect_warning()?)));
            for (param, warning) in ignored.chain(own) {
                if warnings.iter().all(|(known, _)| known.name != param.name) {
                    warnings.push((param, warning));
                }
            }
        }
        self.warn_all(warnings.into_iter().map(|(_, warning)| warning));
    }

    fn warn(&mut self, warning: Warning) {
        let before_networks = self.warnings.len() - self.network_warnings;
        self.warnings.insert(before_networks, warning);
    }

    fn warn_all(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        for warning in warnings {
            self.warn(warning);
        }
    }

    fn choose_networks(&mut self, networks: NetworkChoice, warnings: Vec<Warning>) {
        self.warnings.truncate(self.warnings.len() - self.network_warnings);
        self.network_warnings = warnings.len();
        self.warnings.extend(warnings);
        self.networks = networks;
    }
}

fn both_set(name: &Span) -> ConfigError {
    ConfigError::new(
        name.clone(),
        "`networks` and `ip2nets` are both set",
        "keep `networks` to name this host's networks, or `ip2nets` to choose them by address",
    )
}
