//! The table's parameters by their keys in lnetctl's YAML, and in lnetctl's order.

use std::sync::LazyLock;

use super::module::Module;
use super::param::Param;
use super::table::{PARAMS, Settings};
use super::values::Values;
use super::yaml_name::Section;

/// One key of one section. Each driver may have a parameter for it.
pub(crate) struct Name {
    pub(crate) section: Section,
    pub(crate) key: &'static str,
    position: u8,
    params: Vec<&'static Param>,
}

impl Name {
    pub(crate) fn param(&self, module: Module) -> Option<&'static Param> {
        self.params.iter().copied().find(|param| param.module == module)
    }
}

pub(crate) static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let mut names: Vec<Name> = Vec::new();
    for param in PARAMS {
        let Some(yaml) = param.yaml else { continue };
        let (section, key, position) = (yaml.section, yaml.key, yaml.position);
        match names.iter_mut().find(|name| (name.section, name.key) == (section, key)) {
            Some(name) => name.params.push(param),
            None => names.push(Name { section, key, position, params: vec![param] }),
        }
    }
    names.sort_by_key(|name| (name.section, name.position));
    names
});

pub(crate) fn names(section: Section) -> impl Iterator<Item = &'static Name> + Clone {
    NAMES.iter().filter(move |name| name.section == section)
}

/// The keys of `section` that `values` sets, each with the number that YAML has for it.
pub(crate) fn numbers(
    section: Section,
    module: Module,
    values: &Values,
) -> impl Iterator<Item = (&'static str, i64)> {
    names(section).filter_map(move |name| {
        let param = name.param(module)?;
        Some((name.key, param.yaml_number(&values.get(param)?.value)?))
    })
}

/// Like [`numbers`], for the values that take effect.
pub(crate) fn effective_numbers(
    section: Section,
    module: Module,
    settings: &Settings,
) -> Vec<(&'static str, i64)> {
    let number = |name: &Name| {
        let param = name.param(module)?;
        Some((name.key, param.yaml_number(&settings.get(param)?)?))
    };
    names(section).filter_map(number).collect()
}
