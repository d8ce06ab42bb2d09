//! One row of the table, and the check of a value against it.

use std::fmt;

use super::kind::{Kind, Range, Unit, integer};
use super::module::Module;
use super::value::Value;
use super::yaml_name::{Section, YamlName};
use crate::diagnostic::{ConfigError, Warning, nearest, quoted};
use crate::format::Format;
use crate::source::Text;
use crate::syntax::nid_set::NidSet;

pub(crate) struct Param {
    pub(crate) module: Module,
    /// Its name in modprobe files and in TOML.
    pub(crate) name: &'static str,
    pub(crate) yaml: Option<YamlName>,
    pub(crate) effect: Effect,
    pub(crate) toml_only: bool,
    pub(super) kind: Kind,
    pub(super) needs_restart: bool,
    pub(super) unset_below: i64,
}

impl Param {
    /// A parameter that kernel LNet has too.
    pub(super) const fn kernel(module: Module, name: &'static str, kind: Kind) -> Self {
        Self {
            module,
            name,
            kind,
            yaml: None,
            effect: Effect::Ignored(Reason::KernelOnly),
            toml_only: false,
            needs_restart: false,
            unset_below: i64::MIN,
        }
    }

    /// A parameter that kernel LNet lacks, so that it has no place in a modprobe file.
    pub(super) const fn toml_only(module: Module, name: &'static str, kind: Kind) -> Self {
        Self { toml_only: true, ..Self::kernel(module, name, kind) }
    }

    /// Gives it a key in lnetctl's YAML, which holds only numbers, and only the kernel's parameters.
    pub(super) const fn yaml(self, name: YamlName) -> Self {
        assert!(matches!(self.kind, Kind::Switch | Kind::Number(_) | Kind::Mtu) && !self.toml_only);
        let is_for_the_node = matches!(name.section, Section::Global | Section::Buffers);
        assert!(is_for_the_node == matches!(self.module, Module::Lnet));
        Self { yaml: Some(name), ..self }
    }

    pub(super) const fn effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Says that a running node cannot change it. A change to a driver's parameter restarts only
    /// that driver's NIs, so this is for those of `lnet`.
    pub(super) const fn needs_restart(self) -> Self {
        assert!(matches!(self.module, Module::Lnet));
        Self { needs_restart: true, ..self }
    }

    /// Says that a number below `least` is allowed, but leaves the field unset.
    pub(super) const fn unset_below(self, least: i64) -> Self {
        Self { unset_below: least, ..self }
    }

    pub(crate) fn field(&self) -> Option<&'static str> {
        match self.effect {
            Effect::Sets(field) => Some(field),
            _ => None,
        }
    }

    /// Whether one NI may have a value of its own.
    pub(crate) fn is_tunable(&self) -> bool {
        self.module != Module::Lnet && self.yaml.is_some()
    }

    pub(crate) fn takes_list(&self) -> bool {
        matches!(self.kind, Kind::Cpus | Kind::Nids)
    }

    pub(crate) fn check(
        &self,
        text: &Text,
        format: Format,
        warn: &mut dyn FnMut(Warning),
    ) -> Result<Value, ConfigError> {
        let written = text.as_str().trim();
        let folded = written.to_ascii_lowercase();
        if matches!(self.kind, Kind::Number(_) | Kind::Mtu) && could_be_octal(written) {
            return Err(ConfigError::new(
                text.span(),
                format!("{} starts with 0, which makes it octal to the kernel", quoted(written)),
                "write the number in decimal, without the leading 0",
            ));
        }
        let value = self.kind.read(text)?.ok_or_else(|| self.refuse(text))?;
        let kernel_spelling = match (&value, self.kind) {
            (Value::Number(number), _) if integer(&folded).is_none() => Some(number.to_string()),
            (Value::Automatic, _) if integer(&folded).is_none() => Some("0".to_owned()),
            (_, Kind::Word(_)) if folded != written => Some(folded),
            _ => None,
        };
        if let (Some(spelling), Format::Modprobe) = (kernel_spelling, format) {
            let (written, name) = (quoted(written), self.name);
            let message = format!("the kernel would refuse {written}; write `{name}={spelling}`");
            warn(Warning::new(text.span(), message));
        }
        Ok(value)
    }

    /// The text that [`Param::check`] reads as `value`.
    pub(crate) fn spell(&self, value: &Value) -> String {
        match (value, self.kind) {
            (Value::Automatic, Kind::Number(range)) => range.automatic.unwrap_or(0).to_string(),
            (Value::Automatic, Kind::Cpus) => String::new(),
            (Value::Automatic, _) => "0".to_owned(),
            (Value::Number(number), _) => number.to_string(),
            (Value::Time(time), _) => format!("{}ms", time.as_millis()),
            (Value::Word(word), _) => word.clone(),
            (Value::Nids(sets), _) => sets.iter().map(NidSet::as_str).collect::<Vec<_>>().join(" "),
            (Value::Cpus(cpus), _) => {
                cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
            }
        }
    }

    /// The number that lnetctl's YAML has for `value`.
    pub(super) fn yaml_number(&self, value: &Value) -> Option<i64> {
        let number: i64 = self.spell(value).parse().ok()?;
        Some(if self.yaml?.is_inverted { 1 - number } else { number })
    }

    fn refuse(&self, text: &Text) -> ConfigError {
        let written = text.as_str().trim();
        let cause = match written {
            "" => format!("`{}` has no value", self.name),
            _ => format!("`{}` cannot be {}", self.name, quoted(written)),
        };
        let meant = match self.kind {
            Kind::Word(words) => nearest(written, words.iter().copied().filter(|w| !w.is_empty())),
            _ => None,
        };
        let fix = match meant {
            Some(word) => format!("did you mean `{word}`?"),
            None if matches!(self.kind, Kind::Number(Range { unit: Unit::Bytes, .. })) => {
                format!("write {}, as a whole number that may end in k, m or g", self.kind)
            }
            None => format!("write {}", self.kind),
        };
        ConfigError::new(text.span(), cause, fix)
    }
}

impl PartialEq for Param {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.module.kernel_name(), self.name)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Effect {
    /// Sets the field of this name in its module's settings.
    Sets(&'static str),
    Networks,
    Ip2nets,
    DefaultInterface,
    Routes,
    Forwarding,
    Ignored(Reason),
}

/// Why a parameter has no effect.
#[derive(Clone, Copy)]
pub(crate) enum Reason {
    KernelOnly,
    /// Belongs to the named feature.
    Unsupported(&'static str),
    /// Dropped by Lustre too, in favour of what is named.
    Obsolete(&'static str),
}

/// Completes a sentence that starts with the parameter's name.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KernelOnly => f.write_str("has no meaning outside the kernel"),
            Self::Unsupported(feature) => write!(f, "has no effect: {feature} is not supported"),
            Self::Obsolete(successor) => {
                write!(f, "has no effect, and Lustre has replaced it with {successor}")
            }
        }
    }
}

/// `010` is 8 to the kernel and 10 to most people. Below 8 the two agree.
fn could_be_octal(text: &str) -> bool {
    text.starts_with('0') && text.parse::<u64>().is_ok_and(|number| number >= 8)
}
