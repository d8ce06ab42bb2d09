//! Finds a parameter by its name, and suggests one for a name that is wrong.

use super::module::Module;
use super::param::Param;
use super::table::PARAMS;
use crate::diagnostic::{ConfigError, nearest, quoted};
use crate::format::Format;
use crate::source::Span;

/// Letter case does not matter, and `-` is `_`, as it is to the kernel.
pub(crate) fn find(module: Module, name: &str) -> Option<&'static Param> {
    let fold = |byte: u8| {
        if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() }
    };
    of_module(module).find(|param| name.bytes().map(fold).eq(param.name.bytes()))
}

/// Like [`find`], with an error that says what was probably meant.
pub(crate) fn require(
    module: Module,
    name: &str,
    span: &Span,
    format: Format,
) -> Result<&'static Param, ConfigError> {
    match find(module, name) {
        Some(param) if param.toml_only && format == Format::Modprobe => Err(ConfigError::new(
            span.clone(),
            format!("`{}` is not a kernel parameter, so a modprobe file cannot set it", param.name),
            format!("set it under {} in a TOML file", module.place(Format::Toml)),
        )),
        Some(param) => Ok(param),
        None => Err(ConfigError::new(
            span.clone(),
            format!("{} has no parameter {}", module.place(format), quoted(name)),
            suggest(module, name, format),
        )),
    }
}

/// Where `name` may be written, as in "`[tcp]` or `[o2ib]`".
pub(crate) fn owners(name: &str, format: Format) -> Option<String> {
    let owners = Module::ALL.into_iter().filter(|&module| find(module, name).is_some());
    let places: Vec<_> = owners.map(|module| module.place(format)).collect();
    (!places.is_empty()).then(|| places.join(" or "))
}

fn suggest(module: Module, name: &str, format: Format) -> String {
    let names = || {
        let allowed = of_module(module).filter(|param| !param.toml_only || format == Format::Toml);
        allowed.map(|param| param.name)
    };
    // lnetctl's names for the same things lack the prefix.
    let prefixed = find(module, &format!("lnet_{name}")).map(|param| param.name);
    if let (None, Some(owners)) = (prefixed, owners(name, format)) {
        return format!("move it to {owners}");
    }
    let longer = || names().find(|known| name.len() >= 4 && known.contains(name));
    match prefixed.or_else(|| nearest(name, names())).or_else(longer) {
        Some(known) => format!("did you mean `{known}`?"),
        None => "remove it; docs/configuration.md lists every parameter".to_owned(),
    }
}

fn of_module(module: Module) -> impl Iterator<Item = &'static Param> {
    PARAMS.iter().filter(move |param| param.module == module)
}
