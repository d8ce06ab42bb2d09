//! The top level of a file, and the sections that are not about networks.

use super::keys::{Entry, MapKeys, SECTIONS, Walker, items, same_key};
use super::nets::Nets;
use super::tree::{Kind, Node};
use crate::diagnostic::{ConfigError, WarningSet};
use crate::format::Format;
use crate::networks;
use crate::params::{self, Module, Section, lnetctl};
use crate::peers::{self, Peers};
use crate::read::draft::{Draft, RawValue};
use crate::routes::{self, RouteSpec};
use crate::source::{Span, Text};
use crate::udsp::{self, RuleSpec};

const ROUTE: MapKeys<5> = MapKeys {
    name: "an item of `route`",
    keys: ["net", "gateway", "hop", "priority", "health_sensitivity"],
    read_only: &["state", "reason", "type", "detail", "seq_no"],
};

const PEER: MapKeys<3> = MapKeys {
    name: "an item of `peer`",
    keys: ["primary nid", "Multi-Rail", "peer ni"],
    read_only: &["peer state", "detail", "seq_no"],
};

const PEER_NI: MapKeys<1> = MapKeys {
    name: "an item of `peer ni`",
    keys: ["nid"],
    read_only: &[
        "state",
        "max_ni_tx_credits",
        "available_tx_credits",
        "min_tx_credits",
        "tx_q_num_of_buf",
        "available_rtr_credits",
        "min_rtr_credits",
        "refcount",
        "send_count",
        "recv_count",
        "drop_count",
        "statistics",
        "sent_stats",
        "received_stats",
        "dropped_stats",
        "health stats",
        "udsp info",
        "paths",
    ],
};

const RULE: MapKeys<6> = MapKeys {
    name: "an item of `udsp`",
    keys: ["idx", "src", "dst", "rte", "priority", "action"],
    read_only: &[],
};

const ACTION: MapKeys<1> = MapKeys { name: "`action`", keys: ["priority"], read_only: &[] };

pub(super) fn read(
    text: &Text,
    documents: &[Node<'_>],
    draft: &mut Draft,
) -> Result<(), ConfigError> {
    let mut reader = Reader {
        walker: Walker { text, warnings: WarningSet::of(Format::Yaml) },
        draft,
        seen: Default::default(),
        nets: Nets::default(),
        routes: Vec::new(),
        peers: Peers::default(),
        rules: Vec::new(),
    };
    for document in documents {
        if let Kind::List(_) = document.kind {
            let fix = "put the name of its section, such as `net:` or `route:`, on the line before";
            let cause = "this list belongs to no section";
            return Err(ConfigError::new(reader.walker.span(document), cause, fix));
        }
        for entry in reader.walker.entries(document, "lnetctl YAML")? {
            reader.section(entry)?;
        }
    }
    reader.finish()
}

struct Reader<'a> {
    walker: Walker<'a>,
    draft: &'a mut Draft,
    /// Where each of [`SECTIONS`] first stands.
    seen: [Option<Span>; SECTIONS.len()],
    nets: Nets,
    routes: Vec<RouteSpec>,
    peers: Peers,
    rules: Vec<RuleSpec>,
}

impl Reader<'_> {
    fn section(&mut self, entry: &Entry<'_>) -> Result<(), ConfigError> {
        let Some(index) = self.walker.key(entry, "lnetctl YAML", &SECTIONS, &["statistics"])?
        else {
            return Ok(());
        };
        let span = self.walker.span(&entry.0);
        if self.seen[index].is_some() {
            let message = "this section is repeated; its parts are joined here, \
                but lnetctl may read only one of them";
            self.walker.warnings.add(span.clone(), message);
        }
        self.seen[index].get_or_insert(span);
        items(&entry.1).iter().try_for_each(|item| match SECTIONS[index] {
            "net" => self.nets.net(&mut self.walker, item),
            "ip2nets" => self.nets.ip2nets(&mut self.walker, item),
            "route" => self.route(item),
            "peer" => self.peer(item),
            "udsp" => self.rule(item),
            "routing" => self.routing(item, matches!(entry.1.kind, Kind::List(_))),
            "buffers" => self.parameters(item, "`buffers`", Section::Buffers, &[]),
            "numa" => self.parameters(item, "`numa`", Section::Global, &[("range", "numa_range")]),
            _ => self.parameters(
                item,
                "`global`",
                Section::Global,
                // `silence` is ours: `lnet set` and `lnet global show` have it, but no export does.
                &[("max_intf", "max_interfaces"), ("silence", "silence")],
            ),
        })
    }

    fn route(&mut self, item: &Node<'_>) -> Result<(), ConfigError> {
        let fields = self.walker.fields(item, &ROUTE)?;
        routes::add_record(&mut self.routes, self.walker.span(item), self.walker.scalars(fields)?)
    }

    fn peer(&mut self, item: &Node<'_>) -> Result<(), ConfigError> {
        let [primary, multi_rail, nis] = self.walker.fields(item, &PEER)?;
        let [primary, multi_rail] = self.walker.scalars([primary, multi_rail])?;
        let mut lists = Vec::new();
        for ni in nis.map_or(&[][..], |(_, nis)| items(nis)) {
            let [Some(nid)] = self.walker.fields(ni, &PEER_NI)? else {
                let fix = "start each item with `- nid:`";
                return Err(ConfigError::new(
                    self.walker.span(ni),
                    "this peer NI has no `nid`",
                    fix,
                ));
            };
            lists.push(self.walker.scalar(nid)?);
        }
        self.peers.add_record(self.walker.span(item), primary, &lists, multi_rail)
    }

    fn rule(&mut self, item: &Node<'_>) -> Result<(), ConfigError> {
        let [index, src, dst, rte, mut priority, action] = self.walker.fields(item, &RULE)?;
        for action in action.map_or(&[][..], |(_, action)| items(action)) {
            if let [Some(inner)] = self.walker.fields(action, &ACTION)?
                && let Some(first) = priority.replace(inner)
            {
                return Err(self.walker.twice(&first.0, &inner.0));
            }
        }
        let fields = self.walker.scalars([index, src, dst, rte, priority])?;
        if let Some(unset) = fields.iter().flatten().find(|text| text.as_str() == "NA") {
            self.walker
                .warnings
                .add(unset.span(), "lnetctl 2.17 would refuse `NA`; remove the line");
        }
        let spec = udsp::record(self.walker.span(item), fields, &mut self.walker.warnings)?;
        let unnumbered =
            spec.index.is_none().then_some("lnetctl 2.17 would skip a rule with no `idx`");
        if let Some(problem) = unnumbered.or(spec.rule.import_problem()) {
            self.walker.warnings.add_if_file(spec.span.clone(), problem);
        }
        udsp::insert(&mut self.rules, spec)
    }

    /// Exports list the pools of each CPU partition here, and old files the pools' sizes.
    fn routing(&mut self, item: &Node<'_>, is_listed: bool) -> Result<(), ConfigError> {
        const KEYS: [&str; 4] = ["enable", "tiny", "small", "large"];
        for entry @ (key, value) in self.walker.entries(item, "`routing`")? {
            let written = key.as_str().unwrap_or_default();
            let is_pool = KEYS[1..].contains(&written) && matches!(value.kind, Kind::Map(_));
            if is_pool || written.to_ascii_lowercase().starts_with("cpt") {
                self.walker.check_read_only(written, value)?;
                continue;
            }
            match self.walker.key(entry, "`routing`", &KEYS, &["limits for each NI", "seq_no"])? {
                Some(0) => self.forwarding(entry, is_listed)?,
                Some(size) => self.parameter(entry, Section::Buffers, KEYS[size])?,
                None => {}
            }
        }
        Ok(())
    }

    fn forwarding(&mut self, entry: &Entry<'_>, is_listed: bool) -> Result<(), ConfigError> {
        let (name, text) = (self.walker.span(&entry.0), self.walker.scalar(entry)?);
        // An export shows 2 while a router is stopping, and 3 while it is starting.
        let is_on = match text.as_str() {
            "2" => false,
            "3" => true,
            _ => peers::switch(&text)?,
        };
        if is_on && is_listed {
            let message = "lnetctl 2.17 would leave routing off when `enable` is in a list, \
                although it exports it so; write `enable: 1` directly under `routing`";
            self.walker.warnings.add(name.clone(), message);
        }
        let word = if is_on { "enabled" } else { "disabled" };
        self.set("forwarding", name, RawValue::Text(Text::substitute(text.span(), word)))
    }

    /// `aliases` pairs other spellings with the keys of `section` that they stand for.
    fn parameters(
        &mut self,
        item: &Node<'_>,
        place: &str,
        section: Section,
        aliases: &[(&'static str, &'static str)],
    ) -> Result<(), ConfigError> {
        let names = lnetctl::names(section).map(|name| (name.key, name.key));
        let (keys, meanings): (Vec<_>, Vec<_>) = names.chain(aliases.iter().copied()).unzip();
        for entry in self.walker.entries(item, place)? {
            if let Some(index) = self.walker.key(entry, place, &keys, &["lnd_timeout", "seq_no"])? {
                self.parameter(entry, section, meanings[index])?;
            }
        }
        Ok(())
    }

    fn parameter(
        &mut self,
        entry: &Entry<'_>,
        section: Section,
        key: &str,
    ) -> Result<(), ConfigError> {
        let name = lnetctl::names(section).find(|name| same_key(key, name.key));
        let param = name.and_then(|name| name.param(Module::Lnet));
        let mut text = self.walker.scalar(entry)?;
        if param.and_then(|param| param.yaml).is_some_and(|yaml| yaml.is_inverted) {
            text = Text::substitute(text.span(), if peers::switch(&text)? { "0" } else { "1" });
        }
        self.set(
            param.map_or(key, |param| param.name),
            self.walker.span(&entry.0),
            RawValue::Text(text),
        )
    }

    fn set(&mut self, param: &str, name: Span, raw: RawValue) -> Result<(), ConfigError> {
        let param = params::require(Module::Lnet, param, &name, Format::Yaml)?;
        self.draft.set(param, name, raw, Format::Yaml);
        Ok(())
    }

    fn finish(mut self) -> Result<(), ConfigError> {
        let [net, ip2nets, route, peer, .., udsp] = std::mem::take(&mut self.seen);
        let Nets { nis, mut warnings } = std::mem::take(&mut self.nets);
        if let Some(name) = net.or(ip2nets).filter(|_| !nis.is_empty()) {
            let nis = networks::finish(nis, name.clone())?;
            if let Some(ni) = networks::first_with_other_tunables(&nis) {
                let message = "this NI's `tunables` differ from those of another on its network; \
                    the kernel would give them all the last one's";
                warnings.add(ni.span(), message);
            }
            self.set("networks", name, RawValue::Nis(nis, warnings))?;
        }
        if let Some(name) = route {
            let routes = std::mem::take(&mut self.routes);
            self.set("routes", name, RawValue::Routes(routes))?;
        }
        if let Some(name) = peer {
            self.draft.set_peers(self.peers, name);
        }
        if let Some(name) = udsp {
            self.draft.set_rules(self.rules, name);
        }
        self.draft.warn_all(self.walker.warnings);
        Ok(())
    }
}
