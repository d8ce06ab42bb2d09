//! Collects what each file says, lets later settings win, and notes each value that is replaced.

use std::fmt::Display;

use lnet_core::Pid;

use crate::diagnostic::{Warning, WarningSet};
use crate::format::Format;
use crate::networks::NiSpec;
use crate::params::Param;
use crate::peers::Peers;
use crate::routes::RouteSpec;
use crate::source::{Span, Text};
use crate::udsp::RuleSpec;

#[derive(Default)]
pub(crate) struct Draft {
    /// At most one for each parameter.
    pub(crate) assignments: Vec<Assignment>,
    pub(crate) pid: Option<(Pid, Span)>,
    pub(crate) peers: Option<(Peers, Span)>,
    pub(crate) rules: Option<(Vec<RuleSpec>, Span)>,
    pub(crate) warnings: Vec<Warning>,
    /// Whether anything has been set since the last [`Draft::end_file`].
    has_settings: bool,
    pub(crate) empty_files: Vec<String>,
}

/// A parameter's value as a file gives it. Only the last one is checked, as only it is used.
pub(crate) enum RawValue {
    Text(Text),
    /// `networks`, from a format that spells it as a structure.
    Nis(Vec<NiSpec>, WarningSet),
    /// `routes`, likewise.
    Routes(Vec<RouteSpec>),
}

pub(crate) struct Assignment {
    pub(crate) param: &'static Param,
    pub(crate) name: Span,
    pub(crate) raw: RawValue,
    pub(crate) format: Format,
    /// Where a different value was last given.
    pub(crate) replaces: Option<Span>,
}

impl Draft {
    pub(crate) fn set(&mut self, param: &'static Param, name: Span, raw: RawValue, format: Format) {
        self.has_settings = true;
        let earlier = (self.assignments.iter())
            .position(|earlier| earlier.param == param)
            .map(|index| self.assignments.remove(index));
        let replaces = earlier.and_then(|earlier| match (&earlier.raw, &raw) {
            (RawValue::Text(old), RawValue::Text(new)) if old.as_str() == new.as_str() => {
                earlier.replaces
            }
            _ => Some(earlier.name),
        });
        self.assignments.push(Assignment { param, name, raw, format, replaces });
    }

    pub(crate) fn set_pid(&mut self, pid: Pid, name: Span) {
        self.has_settings = true;
        if let Some((old, earlier)) = self.pid.replace((pid, name.clone()))
            && old != pid
        {
            self.warn(replaced("pid", name, &earlier));
        }
    }

    pub(crate) fn set_peers(&mut self, peers: Peers, name: Span) {
        self.has_settings = true;
        if let Some((_, earlier)) = self.peers.replace((peers, name.clone())) {
            self.warn(replaced("peer", name, &earlier));
        }
    }

    pub(crate) fn set_rules(&mut self, rules: Vec<RuleSpec>, name: Span) {
        self.has_settings = true;
        if let Some((_, earlier)) = self.rules.replace((rules, name.clone())) {
            self.warn(replaced("udsp", name, &earlier));
        }
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        self.warnings.push(warning);
    }

    pub(crate) fn warn_all(&mut self, warnings: WarningSet) {
        self.warnings.extend(warnings.into_sorted());
    }

    /// Ends a file or directory that the user named. One that sets nothing is the wrong one, or
    /// was cut short, and the node would otherwise start on its defaults without a word.
    pub(crate) fn end_file(&mut self, name: impl Display) {
        if !std::mem::take(&mut self.has_settings) {
            self.warn(Warning::new(None, format!("{name} holds no LNet setting")));
            self.empty_files.push(name.to_string());
        }
    }
}

pub(crate) fn replaced(name: &str, later: Span, earlier: &Span) -> Warning {
    Warning::new(later, format!("`{name}` is set again, so its value at {earlier} is lost"))
}
