//! What parameters exist, and what becomes of each.

pub(crate) mod lnetctl;
mod table;
mod value;
mod values;

#[cfg(test)]
mod docs_test;

use std::fmt;

use lnet_core::{Net, NetType};

use crate::diagnostic::{ConfigError, nearest, quoted};
use crate::format::Format;
use crate::settings::Settings;
use crate::source::Span;

use value::Kind;
pub(crate) use value::Value;
pub(crate) use values::{Setting, Values};

pub(crate) struct Param {
    pub(crate) module: Module,
    pub(crate) name: &'static str,
    pub(crate) effect: Effect,
    kind: Kind,
    /// Ours and not the kernel's, so it has no place in a modprobe file.
    pub(crate) toml_only: bool,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Module {
    Lnet,
    Tcp,
    O2ib,
}

#[derive(Clone, Copy)]
pub(crate) enum Effect {
    Sets(fn(&mut Settings, Value)),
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

impl Module {
    pub(crate) const ALL: [Self; 3] = [Self::Lnet, Self::Tcp, Self::O2ib];

    /// The driver of `net`, if we have one.
    pub(crate) fn of(net: Net) -> Option<Self> {
        match net.net_type() {
            NetType::TCP => Some(Self::Tcp),
            NetType::O2IB => Some(Self::O2ib),
            _ => None,
        }
    }

    pub(crate) fn kernel_name(self) -> &'static str {
        match self {
            Self::Lnet => "lnet",
            Self::Tcp => "ksocklnd",
            Self::O2ib => "ko2iblnd",
        }
    }

    pub(crate) fn table_name(self) -> &'static str {
        match self {
            Self::Lnet => "lnet",
            Self::Tcp => "tcp",
            Self::O2ib => "o2ib",
        }
    }

    /// Letter case does not matter, and `-` is `_`, as it is to the kernel.
    pub(crate) fn param(self, name: &str) -> Option<&'static Param> {
        let fold = |byte: u8| {
            if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }
        };
        self.params().find(|param| name.bytes().map(fold).eq(param.name.bytes()))
    }

    /// Like [`Module::param`], with an error that says what was probably meant.
    pub(crate) fn require(
        self,
        name: &str,
        span: &Span,
        format: Format,
    ) -> Result<&'static Param, ConfigError> {
        match self.param(name) {
            Some(param) if param.toml_only && format == Format::Modprobe => Err(ConfigError::new(
                span.clone(),
                format!(
                    "`{}` is not a kernel parameter, so a modprobe file cannot set it",
                    param.name
                ),
                format!("set it under {} in a TOML file", self.place(Format::Toml)),
            )),
            Some(param) => Ok(param),
            None => Err(ConfigError::new(
                span.clone(),
                format!("{} has no parameter {}", self.place(format), quoted(name)),
                self.suggest(name, format),
            )),
        }
    }

    /// Where `name` may be written, as in "`[tcp]` or `[o2ib]`".
    pub(crate) fn owners(name: &str, format: Format) -> Option<String> {
        let owners = Self::ALL.into_iter().filter(|module| module.param(name).is_some());
        let places: Vec<_> = owners.map(|module| module.place(format)).collect();
        (!places.is_empty()).then(|| places.join(" or "))
    }

    fn suggest(self, name: &str, format: Format) -> String {
        let names = || {
            let allowed = self.params().filter(|param| !param.toml_only || format == Format::Toml);
            allowed.map(|param| param.name)
        };
        // lnetctl's names for the same things lack the prefix.
        let prefixed = self.param(&format!("lnet_{name}")).map(|param| param.name);
        if let (None, Some(owners)) = (prefixed, Self::owners(name, format)) {
            return format!("move it to {owners}");
        }
        let longer = || names().find(|known| name.len() >= 4 && known.contains(name));
        match prefixed.or_else(|| nearest(name, names())).or_else(longer) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "remove it; docs/configuration.md lists every parameter".to_owned(),
        }
    }

    fn place(self, format: Format) -> String {
        match format {
            Format::Modprobe => format!("`options {}`", self.kernel_name()),
            Format::Toml | Format::Yaml => format!("`[{}]`", self.table_name()),
        }
    }

    fn params(self) -> impl Iterator<Item = &'static Param> {
        table::PARAMS.iter().filter(move |param| param.module == self)
    }
}
