//! Spells the values that several formats write alike.

use crate::ip2nets::Ip2netsTable;
use crate::networks::NiSpec;
use crate::params::{Setting, Value};

/// The value of `networks=`, less what that cannot say.
pub(super) fn networks_value(nis: &[NiSpec]) -> String {
    let cpts = |ni: &NiSpec| ni.cpts.as_ref().map(|list| format!("[{list}]")).unwrap_or_default();
    let item = |group: &[NiSpec]| {
        let named = |ni: &NiSpec| Some(format!("{}{}", ni.interface_name()?, cpts(ni)));
        match group.iter().map(named).collect::<Option<Vec<_>>>() {
            Some(names) => format!("{}({})", group[0].net, names.join(",")),
            None => format!("{}{}", group[0].net, cpts(&group[0])),
        }
    };
    let together =
        |a: &NiSpec, b: &NiSpec| a.net == b.net && a.interface.is_some() && b.interface.is_some();
    nis.chunk_by(together).map(item).collect::<Vec<_>>().join(",")
}

pub(super) fn ip2nets_entries(table: &Ip2netsTable) -> impl Iterator<Item = String> {
    table.entries.iter().map(|entry| {
        let patterns: Vec<_> = entry.patterns.iter().map(|pattern| &*pattern.text).collect();
        format!("{} {}", networks_value(&entry.nis), patterns.join(" "))
    })
}

/// In double quotes, as TOML and YAML both read them.
pub(super) fn string(value: &str) -> String {
    let escaped = value.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub(super) const IP2NETS_DIFFERS: &str = "`ip2nets` means something else in YAML than as a module option: \
    in YAML a pattern picks the interfaces, and as an option it only decides whether the entry \
    applies; check the result on each kind of host";

pub(super) fn toml_assignment(setting: &Setting) -> String {
    let value = match &setting.value {
        Value::Nids(sets) => list(sets),
        Value::Word(_) | Value::Time(_) => string(&setting.spelling()),
        _ if setting.param.takes_list() => format!("[{}]", setting.spelling()),
        _ => setting.spelling(),
    };
    format!("{} = {value}", setting.param.name)
}

pub(super) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| string(&item.to_string())).collect();
    format!("[{}]", items.join(", "))
}
