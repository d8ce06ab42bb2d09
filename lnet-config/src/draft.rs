//! Collects what each file says, lets later settings win, and builds the [`Config`].

use std::fmt::Display;

use lnet_core::Pid;

use crate::config::Config;
use crate::diagnostic::{ConfigError, Habits, Warning};
use crate::format::Format;
use crate::networks::{self, InterfaceName, NiSpec};
use crate::params::{Effect, Param, Setting};
use crate::peers::Peers;
use crate::resolve::Selection;
use crate::routes::RouteSpec;
use crate::source::{Span, Text};
use crate::udsp::RuleSpec;
use crate::{ip2nets, routes};

#[derive(Default)]
pub(crate) struct Draft {
    /// At most one for each parameter.
    assignments: Vec<Assignment>,
    pid: Option<(Pid, Span)>,
    peers: Option<(Peers, Span)>,
    rules: Option<(Vec<RuleSpec>, Span)>,
    warnings: Vec<Warning>,
    /// Whether anything has been set since the last [`Draft::end_of`].
    has_news: bool,
    empty_files: Vec<String>,
}

/// A parameter's value as a file gives it. Only the last one is checked, as only it is used.
pub(crate) enum Given {
    Text(Text),
    /// `networks`, from a format that spells it as a structure.
    Nis(Vec<NiSpec>, Habits),
    /// `routes`, likewise.
    Routes(Vec<RouteSpec>),
}

struct Assignment {
    param: &'static Param,
    name: Span,
    given: Given,
    format: Format,
    /// Where a different value was last given.
    replaces: Option<Span>,
}

impl Draft {
    pub(crate) fn set(&mut self, param: &'static Param, name: Span, given: Given, format: Format) {
        self.has_news = true;
        let earlier = (self.assignments.iter())
            .position(|earlier| earlier.param == param)
            .map(|index| self.assignments.remove(index));
        let replaces = earlier.and_then(|earlier| match (&earlier.given, &given) {
            (Given::Text(old), Given::Text(new)) if old.as_str() == new.as_str() => {
                earlier.replaces
            }
            _ => Some(earlier.name),
        });
        self.assignments.push(Assignment { param, name, given, format, replaces });
    }

    pub(crate) fn set_pid(&mut self, pid: Pid, name: Span) {
        self.has_news = true;
        if let Some((old, earlier)) = self.pid.replace((pid, name.clone()))
            && old != pid
        {
            self.warn(replaced("pid", name, &earlier));
        }
    }

    pub(crate) fn set_peers(&mut self, peers: Peers, name: Span) {
        self.has_news = true;
        if let Some((_, earlier)) = self.peers.replace((peers, name.clone())) {
            self.warn(replaced("peer", name, &earlier));
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Vec<RuleSpec>, name: Span) {
        self.has_news = true;
        if let Some((_, earlier)) = self.rules.replace((rules, name.clone())) {
            self.warn(replaced("udsp", name, &earlier));
        }
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning);
    }

    /// Ends a file or directory that the user named. One that sets nothing is the wrong one, or
    /// was cut short, and the node would otherwise start on its defaults without a word.
    pub(crate) fn end_of(&mut self, name: impl Display) {
        if !std::mem::take(&mut self.has_news) {
            self.warn(Warning::new(None, format!("{name} holds no LNet setting")));
            self.empty_files.push(name.to_string());
        }
    }

    pub(crate) fn finish(mut self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        config.pid = self.pid.as_ref().map(|&(pid, _)| pid);
        config.empty_files = std::mem::take(&mut self.empty_files);
        for warning in self.warnings.drain(..) {
            config.warn(warning);
        }
        let mut selected = None;
        for assignment in self.assignments {
            assignment.apply(&mut config, &mut selected)?;
        }
        let (settings, adjustments) = config.parameters.settings();
        config.settings = settings;
        adjustments.into_iter().for_each(|(_, warning)| config.warn(warning));
        report_tunables(&mut config);

        config.peers = self.peers.map(|(peers, _)| peers).unwrap_or_default();
        config.rules = self.rules.map(|(rules, _)| rules).unwrap_or_default();
        Ok(config)
    }
}

/// Which of `networks` and `ip2nets` has been applied, and where it was set.
type Selected = Option<(&'static str, Span)>;

impl Assignment {
    fn apply(self, config: &mut Config, selected: &mut Selected) -> Result<(), ConfigError> {
        let Self { param, name, given, format, replaces } = self;
        if let Some(earlier) = &replaces {
            config.warn(replaced(param.name, name.clone(), earlier));
        }
        let mut select = |selection, habits: Habits, config: &mut Config| {
            if let Some((first, place)) = selected.replace((param.name, name.clone())) {
                return Err(both_set(&name).with_note(format!("`{first}` is set at {place}")));
            }
            config.select(selection, habits.into_warnings());
            Ok(())
        };
        let text = match given {
            Given::Text(text) => text,
            Given::Nis(nis, habits) => return select(Selection::Networks(nis), habits, config),
            Given::Routes(routes) => {
                set_routes(routes, config);
                return Ok(());
            }
        };
        let is_empty = text.as_str().trim().is_empty();
        let mut habits = Habits::of(format);
        match param.effect {
            Effect::Networks | Effect::Ip2nets | Effect::DefaultInterface if is_empty => {
                let message =
                    format!("`{}` is empty, which is the same as not setting it", param.name);
                config.warn(Warning::new(name, message));
            }
            Effect::Networks => {
                let nis = networks::parse(&text, text.as_str(), &mut habits)?;
                select(Selection::Networks(nis), habits, config)?;
            }
            Effect::Ip2nets => {
                let rules = ip2nets::parse(&text, &mut habits)?;
                select(Selection::Ip2nets(rules), habits, config)?;
            }
            Effect::DefaultInterface => {
                config.ipif_name = Some(InterfaceName::parse(&text, text.as_str().trim())?);
            }
            Effect::Routes => {
                set_routes(routes::parse(&text, &mut habits)?, config);
                habits.into_warnings().into_iter().for_each(|warning| config.warn(warning));
            }
            Effect::Forwarding => {
                let word = param.check(&text, format, &mut |w| config.warn(w))?.word();
                config.forwarding = word.filter(|w| !w.is_empty()).map(|word| word == "enabled");
            }
            Effect::Sets(_) | Effect::Ignored(_) => {
                let value = param.check(&text, format, &mut |w| config.warn(w))?;
                let setting = Setting { param, value, name };
                setting.idle().into_iter().for_each(|warning| config.warn(warning));
                config.parameters.set(setting);
            }
        }
        Ok(())
    }
}

fn set_routes(routes: Vec<RouteSpec>, config: &mut Config) {
    let is_tuned = |spec: &&RouteSpec| spec.route.health_sensitivity() != routes::USUAL_SENSITIVITY;
    if let Some(spec) = routes.iter().find(is_tuned) {
        let message = "a route's `health_sensitivity` has no effect; the global one applies";
        config.warn(Warning::new(spec.span.clone(), message));
    }
    config.routes = routes;
}

/// An export repeats every tunable for every NI, so each is reported once.
fn report_tunables(config: &mut Config) {
    let Selection::Networks(nis) = &config.selection else {
        return;
    };
    let mut warnings: Vec<(&Param, Warning)> = Vec::new();
    for ni in nis.iter().filter(|ni| !ni.tunables.is_empty()) {
        let (_, adjustments) = config.parameters.overlaid(&ni.tunables).settings();
        let own = adjustments.into_iter().filter(|(param, _)| ni.tunables.get(param).is_some());
        let idle = ni.tunables.iter().filter_map(|setting| Some((setting.param, setting.idle()?)));
        for (param, warning) in idle.chain(own) {
            if warnings.iter().all(|(known, _)| known.name != param.name) {
                warnings.push((param, warning));
            }
        }
    }
    warnings.into_iter().for_each(|(_, warning)| config.warn(warning));
}

fn both_set(name: &Span) -> ConfigError {
    ConfigError::new(
        name.clone(),
        "`networks` and `ip2nets` are both set",
        "keep `networks` to name this host's networks, or `ip2nets` to choose them by address",
    )
}

fn replaced(name: &str, later: Span, earlier: &Span) -> Warning {
    Warning::new(later, format!("`{name}` is set again, so its value at {earlier} is lost"))
}
