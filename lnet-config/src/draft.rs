//! Collects what each file says, lets later settings win, and builds the [`Config`].

use std::fmt::Display;

use lnet_core::Pid;

use crate::config::Config;
use crate::diagnostic::{ConfigError, Habits, Warning, quoted};
use crate::format::Format;
use crate::networks::{self, InterfaceName, NiSpec};
use crate::params::{Effect, Module, Param};
use crate::resolve::Selection;
use crate::source::{Span, Text};
use crate::{ip2nets, routes};

#[derive(Default)]
pub(crate) struct Draft {
    /// At most one for each parameter.
    assignments: Vec<Assignment>,
    pid: Option<(Pid, Span)>,
    warnings: Vec<Warning>,
    /// Whether anything has been set since the last [`Draft::end_of`].
    has_news: bool,
}

/// A parameter's value as a file gives it. Only the last one is checked, as only it is used.
pub(crate) enum Given {
    Text(Text),
    /// `networks`, from a format that spells it as a structure.
    Nis(Vec<NiSpec>),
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
            .position(|earlier| std::ptr::eq(earlier.param, param))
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

    pub(crate) fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning);
    }

    /// Ends a file or directory that the user named. One that sets nothing is the wrong one, or
    /// was cut short, and the node would otherwise start on its defaults without a word.
    pub(crate) fn end_of(&mut self, name: impl Display) {
        if !std::mem::take(&mut self.has_news) {
            self.warn(Warning::new(None, format!("{name} holds no LNet setting")));
        }
    }

    pub(crate) fn finish(mut self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        config.pid = self.pid.as_ref().map(|&(pid, _)| pid);
        for warning in self.warnings.drain(..) {
            config.warn(warning);
        }
        for assignment in &self.assignments {
            self.apply(assignment, &mut config)?;
        }
        self.fit_credits(&mut config);
        Ok(config)
    }

    fn apply(&self, assignment: &Assignment, config: &mut Config) -> Result<(), ConfigError> {
        let Assignment { param, name, .. } = assignment;
        if let Some(earlier) = &assignment.replaces {
            config.warn(replaced(param.name, name.clone(), earlier));
        }
        let text = match &assignment.given {
            Given::Text(text) => text,
            Given::Nis(nis) => {
                return self.select(
                    Selection::Networks(nis.clone()),
                    name,
                    Habits::default(),
                    config,
                );
            }
        };
        let is_empty = text.as_str().trim().is_empty();
        let mut habits = Habits::of(assignment.format);
        let no_effect = match param.effect {
            Effect::Networks | Effect::Ip2nets | Effect::DefaultInterface if is_empty => {
                "is empty, which is the same as not setting it".to_owned()
            }
            Effect::Networks => {
                let nis = networks::parse(text, text.as_str(), &mut habits)?;
                return self.select(Selection::Networks(nis), name, habits, config);
            }
            Effect::Ip2nets => {
                let rules = ip2nets::parse(text, &mut habits)?;
                return self.select(Selection::Ip2nets(rules), name, habits, config);
            }
            Effect::DefaultInterface => {
                config.ipif_name = Some(InterfaceName::parse(text, text.as_str().trim())?);
                return Ok(());
            }
            Effect::Sets(set) => {
                let value = param.check(text, assignment.format, &mut |w| config.warn(w))?;
                set(&mut config.settings, value);
                return Ok(());
            }
            Effect::Routes => {
                routes::check(text)?;
                "is not supported and has no effect: only peers on a local network are reached"
                    .to_owned()
            }
            Effect::Ignored(reason) => {
                param.check(text, assignment.format, &mut |w| config.warn(w))?;
                reason.to_string()
            }
        };
        config.warn(Warning::new(name.clone(), format!("`{}` {no_effect}", param.name)));
        Ok(())
    }

    fn select(
        &self,
        selection: Selection,
        name: &Span,
        habits: Habits,
        config: &mut Config,
    ) -> Result<(), ConfigError> {
        if config.names_networks() {
            let error = ConfigError::new(
                name.clone(),
                "`networks` and `ip2nets` are both set",
                "keep `networks` to name this host's networks, or `ip2nets` to choose them by address",
            );
            let first = (self.assignments.iter())
                .find(|other| matches!(other.param.effect, Effect::Networks | Effect::Ip2nets));
            return Err(match first {
                Some(first) => {
                    error.with_note(format!("`{}` is set at {}", first.param.name, first.name))
                }
                None => error,
            });
        }
        config.select(selection, habits.into_warnings());
        Ok(())
    }

    /// Sites run for years with credits that the kernel adjusts without a word. Refusing those
    /// files would help nobody, so the same adjustments are made, and reported.
    fn fit_credits(&self, config: &mut Config) {
        let mut warnings = Vec::new();
        let mut fit = |module, name: &str, value: &mut Option<u32>, low: u32, high: u32, rule| {
            let assignment = (self.assignments.iter())
                .find(|found| found.param.module == module && found.param.name == name);
            if let (Some(value), Some(assignment)) = (value, assignment) {
                let fitted = (*value).max(low).min(high);
                if fitted != *value {
                    let message = format!("{} is {fitted} and not {value}: {rule}", quoted(name));
                    warnings.push(Warning::new(assignment.name.clone(), message));
                    *value = fitted;
                }
            }
        };
        let within_credits = "it cannot exceed `credits`";
        let tcp = &mut config.settings.tcp;
        let most = tcp.credits.unwrap_or(u32::MAX);
        fit(Module::Tcp, "peer_credits", &mut tcp.peer_credits, 1, most, within_credits);

        let o2ib = &mut config.settings.o2ib;
        let most = o2ib.credits.unwrap_or(u32::MAX);
        let depth = "an o2ib queue is 8 to 255 deep";
        fit(Module::O2ib, "peer_credits", &mut o2ib.peer_credits, 8, 255, depth);
        fit(Module::O2ib, "peer_credits", &mut o2ib.peer_credits, 1, most, within_credits);
        if let Some(depth) = o2ib.peer_credits {
            let rule = "it is kept from half of `peer_credits` to one less than it";
            fit(
                Module::O2ib,
                "peer_credits_hiw",
                &mut o2ib.peer_credits_hiw,
                depth / 2,
                depth - 1,
                rule,
            );
        }
        for warning in warnings {
            config.warn(warning);
        }
    }
}

fn replaced(name: &str, later: Span, earlier: &Span) -> Warning {
    Warning::new(later, format!("`{name}` is set again, so its value at {earlier} is lost"))
}
