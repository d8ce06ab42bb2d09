//! The `net` and `ip2nets` sections.

use lnet_core::{Net, NetType};

use super::keys::{Entry, MapKeys, Walker, items};
use super::tree::{Kind, Node};
use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::format::Format;
use crate::networks::{self, InterfaceName, NID_ALONE, NiSpec};
use crate::params::{Module, Section, Setting, Values, lnetctl};
use crate::source::Text;
use crate::syntax::pattern::Pattern;
use crate::syntax::{expand, net_name};

const NI_READ_ONLY: &[&str] = &[
    "status",
    "reason",
    "statistics",
    "sent_stats",
    "received_stats",
    "dropped_stats",
    "health stats",
    "udsp info",
    "dev cpt",
    "tcp bonding",
    "detail",
    "seq_no",
];

/// Before Multi-Rail an item was one NI, named by `net`, and people still write NIs' keys there.
const NET: MapKeys<8> = MapKeys {
    name: "an item of `net`",
    keys: [
        "net type",
        "net",
        "local NI(s)",
        "nid",
        "interfaces",
        "tunables",
        "lnd tunables",
        "CPT",
    ],
    read_only: NI_READ_ONLY,
};

const NI: MapKeys<5> = MapKeys {
    name: "an item of `local NI(s)`",
    keys: ["nid", "interfaces", "tunables", "lnd tunables", "CPT"],
    read_only: NI_READ_ONLY,
};

const IP2NETS: MapKeys<6> = MapKeys {
    name: "an item of `ip2nets`",
    keys: ["net-spec", "ip-range", "interfaces", "tunables", "lnd tunables", "CPT"],
    read_only: &["seq_no"],
};

type Field<'n, 't> = Option<&'n Entry<'t>>;

/// The NIs of a file so far.
#[derive(Default)]
pub(super) struct Nets {
    pub(super) nis: Vec<NiSpec>,
    /// Warnings that go when the networks are replaced.
    pub(super) warnings: WarningSet,
}

impl Nets {
    pub(super) fn net(
        &mut self,
        walker: &mut Walker<'_>,
        item: &Node<'_>,
    ) -> Result<(), ConfigError> {
        let [name, old_name, list, own @ ..] = walker.fields(item, &NET)?;
        if let Some((key, _)) = old_name {
            walker
                .warnings
                .add(walker.span(key), "lnetctl 2.17 would refuse this; write `net type`");
        }
        let name = match (name, old_name) {
            (Some(first), Some(second)) => return Err(walker.twice(&first.0, &second.0)),
            (Some(name), None) | (None, Some(name)) => walker.scalar(name)?,
            (None, None) => {
                let fix =
                    "start each item with `- net type: tcp`, and line its other keys up with that";
                return Err(ConfigError::new(
                    walker.span(item),
                    "this network has no `net type`",
                    fix,
                ));
            }
        };
        let net = net_name::parse(&name, name.as_str().trim())?;
        if net.net_type() == NetType::LO {
            let message = "lnetctl 2.17 would refuse the network `lo`, although it exports it; \
                remove it, or export with `--backup`";
            walker.warnings.add_if_file(name.span(), message);
            return Ok(());
        }
        if name.as_str().bytes().any(|byte| byte.is_ascii_uppercase()) {
            let message =
                "lnetctl would refuse a network name with capitals; write it in lower case";
            self.warnings.add_if_file(name.span(), message);
        }
        let base = NiSpec::new(net, name.span());
        let list = list.map_or(&[][..], |(_, list)| items(list));
        if list.is_empty() {
            return self.ni(walker, base, own);
        }
        let [nid, interfaces, tuning @ ..] = own;
        if let Some((key, _)) = nid.or(interfaces) {
            let cause =
                format!("{} is beside `local NI(s)`", quoted(key.as_str().unwrap_or_default()));
            let fix = "indent it to line up with the other keys of its NI";
            return Err(ConfigError::new(walker.span(key), cause, fix));
        }
        let base = self.tuned(walker, base, tuning)?;
        list.iter().try_for_each(|item| {
            let fields = walker.fields(item, &NI)?;
            if list.len() > 1 && matches!(fields, [None, None, ..]) {
                let cause = "this NI has neither `nid` nor `interfaces`";
                let fix = "if these keys belong to the NI above, remove the `-` before them";
                return Err(ConfigError::new(walker.span(item), cause, fix));
            }
            self.ni(walker, base.clone(), fields)
        })
    }

    pub(super) fn ip2nets(
        &mut self,
        walker: &mut Walker<'_>,
        item: &Node<'_>,
    ) -> Result<(), ConfigError> {
        let [spec, ranges, interfaces, tuning @ ..] = walker.fields(item, &IP2NETS)?;
        let Some(spec) = spec else {
            let fix =
                "start each item with `- net-spec: tcp`, and line its other keys up with that";
            return Err(ConfigError::new(walker.span(item), "this item has no `net-spec`", fix));
        };
        let spec = walker.scalar(spec)?;
        let ranges = ranges.map(|entry| walker.numbered(entry)).transpose()?.unwrap_or_default();
        let ranges = ranges.iter().map(|text| Pattern::parse_range(text, text.as_str().trim()));
        let ranges: Vec<_> = ranges.collect::<Result<_, _>>()?;
        for ni in networks::parse(&spec, spec.as_str(), &mut self.warnings)? {
            let interfaces = interface_names(walker, interfaces)?;
            if ni.interface.is_some() && !interfaces.is_empty() {
                let cause = "interfaces are named both in `net-spec` and under `interfaces`";
                return Err(ConfigError::new(ni.span(), cause, "keep one of the two"));
            }
            let copies = (self.nis.len() + interfaces.len().max(1)) as u64;
            expand::check_count(copies * ranges.len().max(1) as u64, || ni.span())?;
            let ni = self.tuned(walker, NiSpec { ranges: ranges.clone(), ..ni }, tuning)?;
            self.nis.extend(ni.on_each(interfaces));
        }
        Ok(())
    }

    fn ni(
        &mut self,
        walker: &mut Walker<'_>,
        base: NiSpec,
        [nid, interfaces, tuning @ ..]: [Field<'_, '_>; 5],
    ) -> Result<(), ConfigError> {
        let ni = self.tuned(walker, base, tuning)?;
        if nid.is_some() && interfaces.is_none() {
            self.warnings.add_if_file(ni.span(), NID_ALONE);
        }
        let mut nis = ni.on_each(interface_names(walker, interfaces)?);
        if let Some(entry) = nid {
            nis[0].set_nid(&walker.scalar(entry)?)?;
        }
        self.nis.extend(nis);
        Ok(())
    }

    fn tuned(
        &mut self,
        walker: &mut Walker<'_>,
        mut ni: NiSpec,
        [common, lnd, cpts]: [Field<'_, '_>; 3],
    ) -> Result<NiSpec, ConfigError> {
        for (section, field) in [(Section::Tunables, common), (Section::LndTunables, lnd)] {
            if let Some((key, map)) = field {
                if map.kind == Kind::Empty {
                    let message = "lnetctl 2.17 would refuse this key with nothing under it";
                    self.warnings.add(walker.span(key), message);
                }
                ni.tunables = ni.tunables.overlaid(&self.tunables(walker, ni.net, section, map)?);
            }
        }
        if let Some(entry @ (key, value)) = cpts {
            // Without its quotes, `[0,1]` is a list to YAML.
            let text = match &value.kind {
                Kind::List(list) => {
                    let items: Vec<_> = list.iter().map(|n| n.as_str().unwrap_or("")).collect();
                    Text::substitute(walker.span(key), items.join(","))
                }
                _ => walker.scalar(entry)?,
            };
            ni.cpts = Some(networks::cpt_list(&text, text.as_str().trim(), &mut self.warnings)?);
        }
        Ok(ni)
    }

    fn tunables(
        &mut self,
        walker: &mut Walker<'_>,
        net: Net,
        section: Section,
        map: &Node<'_>,
    ) -> Result<Values, ConfigError> {
        let mut values = Values::default();
        // A network without a driver is left out.
        let Some(module) = Module::of(net) else {
            return Ok(values);
        };
        let place = format!("`{}`", section.key());
        // Some builds of lnetctl print the driver's own keys under `tunables` too.
        let more = lnetctl::names(Section::LndTunables).filter(|_| section == Section::Tunables);
        let names: Vec<_> = lnetctl::names(section).chain(more).collect();
        let keys: Vec<_> = names.iter().map(|name| name.key).collect();
        let mut seen = vec![None; keys.len()];
        for entry in walker.entries(map, &place)? {
            let Some(index) = walker.key(entry, &place, &keys, &[])? else {
                continue;
            };
            if let Some(first) = seen[index].replace(&entry.0) {
                return Err(walker.twice(first, &entry.0));
            }
            let (name, text) = (walker.span(&entry.0), walker.scalar(entry)?);
            let Some(param) = names[index].param(module) else {
                self.warnings
                    .add(name, "this tunable is o2ib's, and has no effect on a tcp network");
                continue;
            };
            let text = match (&*text.as_str().to_ascii_lowercase(), param.name) {
                // lnetctl's ways to say "not set".
                ("-1", name) if name != "tos" => continue,
                ("0", _) if param.yaml.is_some_and(|yaml| yaml.zero_is_unset) => continue,
                (word @ ("true" | "false"), "map_on_demand") => {
                    let message = "lnetctl 2.17 would refuse this value, although it exports it; \
                        write 1 or 0";
                    self.warnings.add(text.span(), message);
                    Text::substitute(text.span(), if word == "true" { "1" } else { "0" })
                }
                _ => text,
            };
            if names[index].section != section {
                self.warnings.add(
                    name.clone(),
                    "lnetctl 2.17 would skip this here; move it under `lnd tunables`",
                );
            } else if param.yaml.is_some_and(|yaml| !yaml.is_imported()) {
                let message = "lnetctl 2.17 would skip all `lnd tunables` but `conns_per_peer` \
                    and `tos`; the kernel takes the others as module options";
                self.warnings.add(name.clone(), message);
            }
            values.set(Setting {
                param,
                value: param.check(&text, Format::Yaml, &mut drop)?,
                name,
            });
        }
        Ok(values)
    }
}

fn interface_names(
    walker: &mut Walker<'_>,
    field: Field<'_, '_>,
) -> Result<Vec<InterfaceName>, ConfigError> {
    let Some(entry) = field else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for text in walker.numbered(entry)? {
        for name in text.as_str().split(',') {
            names.push(InterfaceName::parse(&text, name.trim())?);
        }
    }
    if names.is_empty() {
        let fix = "name one below it and further in, as in `0: eth0`";
        return Err(ConfigError::new(walker.span(&entry.0), "`interfaces` is empty", fix));
    }
    Ok(names)
}
