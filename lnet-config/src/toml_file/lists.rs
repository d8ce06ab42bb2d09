//! The lists of tables: `[[net]]`, `[[route]]`, `[[peer]]` and `[[udsp]]`.

use super::{Item, Key, Reader, one_or_many, reject_misplaced, reject_repeats};
use crate::diagnostic::{ConfigError, Habits, nearest, quoted};
use crate::draft::Given;
use crate::format::Format;
use crate::ip2nets::Pattern;
use crate::networks::{self, InterfaceName, NiSpec};
use crate::params::{Module, Setting, lnetctl};
use crate::peers::Peers;
use crate::source::{Span, Text};
use crate::{routes, udsp};

const NET_KEYS: [&str; 5] = ["name", "interfaces", "nid", "ip_range", "cpts"];
const NET_EXAMPLE: &str = "write `[[net]]`, then `name = \"tcp\"` and `interfaces = [\"eth0\"]`";

type Entries<'t, 'i> = Vec<(Key, &'t Item<'i>)>;

impl Reader<'_> {
    pub(super) fn nets(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let (mut nis, mut habits) = (Vec::new(), Habits::default());
        for item in one_or_many(list) {
            nis.extend(self.net(&self.table(key, item)?, self.span(item), &mut habits)?);
        }
        let nis = networks::finish(nis, key.span.clone())?;
        let param = Module::Lnet.require("networks", &key.span, Format::Toml)?;
        self.set(param, key, Given::Nis(nis, habits))
    }

    pub(super) fn routes(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let keys = ["net", "gateway", "hops", "priority", "health_sensitivity"];
        let mut routes = Vec::new();
        for item in one_or_many(list) {
            routes::add_record(&mut routes, self.span(item), self.record(key, item, keys)?)?;
        }
        let param = Module::Lnet.require("routes", &key.span, Format::Toml)?;
        self.set(param, key, Given::Routes(routes))
    }

    pub(super) fn peers(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let mut peers = Peers::default();
        for item in one_or_many(list) {
            let [primary, nids, multi_rail] =
                self.record(key, item, ["primary_nid", "nids", "multi_rail"])?;
            peers.add_record(self.span(item), primary, nids.as_slice(), multi_rail)?;
        }
        self.draft.set_peers(peers, key.span.clone());
        Ok(())
    }

    pub(super) fn rules(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let (mut rules, mut habits) = (Vec::new(), Habits::default());
        for item in one_or_many(list) {
            let fields = self.record(key, item, ["idx", "src", "dst", "rte", "priority"])?;
            udsp::insert(&mut rules, udsp::record(self.span(item), fields, &mut habits)?)?;
        }
        habits.into_warnings().into_iter().for_each(|warning| self.draft.warn(warning));
        self.draft.set_rules(rules, key.span.clone());
        Ok(())
    }

    fn net(
        &self,
        entries: &Entries<'_, '_>,
        header: Span,
        habits: &mut Habits,
    ) -> Result<Vec<NiSpec>, ConfigError> {
        let Some((key, item)) = entries.iter().find(|(key, _)| key.name == "name") else {
            return Err(ConfigError::new(header, "this network has no `name`", NET_EXAMPLE));
        };
        let name = self.scalar(key, item)?;
        let mut ni = NiSpec::new(networks::net(&name, name.as_str().trim())?, name.span());
        let (mut interfaces, mut nid) = (Vec::new(), None);
        for (key, item) in entries {
            match key.name.as_str() {
                "name" => {}
                "interfaces" => interfaces = self.each(key, item, InterfaceName::parse)?,
                "ip_range" => ni.ranges = self.each(key, item, Pattern::parse_range)?,
                "nid" => nid = Some(self.scalar(key, item)?),
                "cpts" => {
                    let text = self.joined(key, item, ",")?;
                    ni.cpts = Some(networks::cpt_list(&text, text.as_str().trim(), habits)?);
                }
                name => {
                    let param = Module::of(ni.net).and_then(|module| module.param(name));
                    let Some(param) = param.filter(|param| lnetctl::is_tunable(param)) else {
                        reject_misplaced(key)?;
                        return Err(unknown_in_net(key));
                    };
                    let value = param.check(&self.scalar(key, item)?, Format::Toml, &mut drop)?;
                    ni.tunables.set(Setting { param, value, name: key.span.clone() });
                }
            }
        }
        let mut nis = ni.on_each(interfaces);
        match (&mut nis[..], nid) {
            (_, None) => {}
            ([only], Some(nid)) if only.ranges.is_empty() => only.set_nid(&nid)?,
            (_, Some(nid)) => {
                let cause = "`nid` names one NI, and this table may give several";
                return Err(ConfigError::new(
                    nid.span(),
                    cause,
                    "give that NI a `[[net]]` of its own",
                ));
            }
        }
        Ok(nis)
    }

    fn each<T>(
        &self,
        key: &Key,
        list: &Item<'_>,
        parse: fn(&Text, &str) -> Result<T, ConfigError>,
    ) -> Result<Vec<T>, ConfigError> {
        if one_or_many(list).is_empty() {
            let cause = format!("`{}` is empty", key.name);
            return Err(ConfigError::new(self.span(list), cause, "name one, or remove the key"));
        }
        let texts = one_or_many(list).iter().map(|item| self.scalar(key, item));
        texts.map(|text| text.and_then(|text| parse(&text, text.as_str().trim()))).collect()
    }

    /// The value for each of `keys` that a table has.
    fn record<const N: usize>(
        &self,
        list: &Key,
        item: &Item<'_>,
        keys: [&str; N],
    ) -> Result<[Option<Text>; N], ConfigError> {
        let mut found = [const { None }; N];
        for (key, item) in &self.table(list, item)? {
            let Some(index) = keys.iter().position(|known| *known == key.name) else {
                reject_misplaced(key)?;
                let fix = match nearest(&key.name, keys) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("use `{}`", keys.join("`, `")),
                };
                let cause = format!("`[[{}]]` has no key {}", list.name, quoted(&key.name));
                return Err(ConfigError::new(key.span.clone(), cause, fix));
            };
            found[index] = Some(match keys[index] {
                "gateway" | "nids" => self.joined(key, item, ",")?,
                _ => self.scalar(key, item)?,
            });
        }
        Ok(found)
    }

    fn table<'t, 'i>(
        &self,
        list: &Key,
        item: &'t Item<'i>,
    ) -> Result<Entries<'t, 'i>, ConfigError> {
        let Some(table) = item.get_ref().as_table() else {
            let cause = format!("`{}` must be a list of tables", list.name);
            let fix =
                format!("write `[[{}]]` on a line of its own, with its keys below it", list.name);
            return Err(ConfigError::new(self.span(item), cause, fix));
        };
        let entries = self.entries(table);
        reject_repeats(&entries)?;
        Ok(entries)
    }
}

fn unknown_in_net(key: &Key) -> ConfigError {
    let name = key.name.as_str();
    let tunables = lnetctl::NAMES.iter().filter_map(|name| name.param(Module::O2ib));
    let fix = if let Some(owners) = Module::owners(name, Format::Toml) {
        format!("move it under {owners}; it cannot be set for this network alone")
    } else if let Some(meant) = nearest(name, tunables.map(|param| param.name).chain(NET_KEYS)) {
        format!("did you mean `{meant}`?")
    } else {
        NET_EXAMPLE.to_owned()
    };
    ConfigError::new(key.span.clone(), format!("`[[net]]` has no key {}", quoted(name)), fix)
}
