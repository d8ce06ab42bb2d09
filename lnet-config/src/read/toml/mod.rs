//! Reads our TOML format.

mod keys;
mod lists;

use std::sync::Arc;

use lnet_core::Pid;
use toml::de::DeTable;

use crate::diagnostic::{ConfigError, WarningSet, nearest, quoted};
use crate::format::Format;
use crate::params::{self, Effect, Module, Param};
use crate::read::draft::{Draft, RawValue};
use crate::source::{Source, Span, Text};

use keys::{
    Item, Key, TOP_LEVEL_KEYS, Walker, integer, reject_misplaced, reject_repeats, set_twice,
};

const VERSION: i64 = 1;
const TABLES: [&str; 7] = ["net", "route", "peer", "udsp", "lnet", "tcp", "o2ib"];

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    let text = Text::normalized(source);
    let document = DeTable::parse(text.as_str()).map_err(|error| syntax_error(&text, &error))?;
    let mut reader = Reader { walker: Walker { text: &text }, draft, seen: Vec::new() };
    let entries = reader.walker.entries(document.get_ref());
    entries.iter().try_for_each(|(_, item)| reader.walker.check_depth(item, 1))?;
    // A newer file may hold anything, so its version has to be the first complaint.
    for (_, item) in entries.iter().filter(|(key, _)| key.name == "version") {
        reader.version(item)?;
    }
    reject_repeats(&entries)?;
    entries.iter().try_for_each(|(key, item)| reader.top_level(key, item))
}

struct Reader<'a> {
    walker: Walker<'a>,
    draft: &'a mut Draft,
    seen: Vec<(&'static Param, Span)>,
}

impl Reader<'_> {
    fn version(&self, item: &Item<'_>) -> Result<(), ConfigError> {
        let as_string = || item.get_ref().as_str()?.parse().ok();
        let (cause, fix) = match integer(item).or_else(as_string) {
            Some(VERSION) => return Ok(()),
            Some(newer) if newer > VERSION => (
                format!(
                    "this file is version {newer}, and this release reads only version {VERSION}"
                ),
                "upgrade lnet, or write the file for version 1",
            ),
            _ => (
                format!("{} is not a version", quoted(self.walker.span(item).written())),
                "write `version = 1`",
            ),
        };
        Err(ConfigError::new(self.walker.span(item), cause, fix))
    }

    fn top_level(&mut self, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        let table = Module::ALL.into_iter().find(|module| module.table_name() == key.name);
        match (key.name.as_str(), table) {
            (_, Some(module)) => self.module(module, key, item),
            ("version", _) => Ok(()),
            ("pid", _) => self.pid(key, item),
            ("networks" | "ip2nets" | "wait", _) => self.param(Module::Lnet, key, item),
            ("net", _) => self.nets(key, item),
            ("route", _) => self.routes(key, item),
            ("peer", _) => self.peers(key, item),
            ("udsp", _) => self.rules(key, item),
            _ => Err(unknown_top_level(key)),
        }
    }

    fn nets(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let mut warnings = WarningSet::default();
        let nis = lists::nets(&self.walker, key, list, &mut warnings)?;
        let param = params::require(Module::Lnet, "networks", &key.span, Format::Toml)?;
        self.set(param, key, RawValue::Nis(nis, warnings))
    }

    fn routes(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let routes = lists::routes(&self.walker, key, list)?;
        let param = params::require(Module::Lnet, "routes", &key.span, Format::Toml)?;
        self.set(param, key, RawValue::Routes(routes))
    }

    fn peers(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        self.draft.set_peers(lists::peers(&self.walker, key, list)?, key.span.clone());
        Ok(())
    }

    fn rules(&mut self, key: &Key, list: &Item<'_>) -> Result<(), ConfigError> {
        let mut warnings = WarningSet::default();
        let rules = lists::rules(&self.walker, key, list, &mut warnings)?;
        self.draft.warn_all(warnings);
        self.draft.set_rules(rules, key.span.clone());
        Ok(())
    }

    fn pid(&mut self, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        let Ok(pid @ 1..) = self.walker.scalar(key, item)?.as_str().parse::<u16>() else {
            return Err(ConfigError::new(
                self.walker.span(item),
                format!("`pid` cannot be {}", quoted(self.walker.span(item).written())),
                "write 12345 for the kernel's identity, or the port to listen on, from 1 to 65535",
            ));
        };
        self.draft.set_pid(Pid::new(pid.into()), key.span.clone());
        Ok(())
    }

    fn module(&mut self, module: Module, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        let Some(table) = item.get_ref().as_table() else {
            let fix = format!(
                "write `[{}]` on a line of its own, with its parameters below it",
                key.name
            );
            return Err(ConfigError::new(
                key.span.clone(),
                format!("`{}` must be a table", key.name),
                fix,
            ));
        };
        self.walker.entries(table).iter().try_for_each(|(key, item)| self.param(module, key, item))
    }

    fn param(&mut self, module: Module, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        if params::find(module, &key.name).is_none() {
            reject_misplaced(key)?;
        }
        let param = params::require(module, &key.name, &key.span, Format::Toml)?;
        let separator = match param.effect {
            Effect::Ip2nets | Effect::Routes => Some(";"),
            Effect::Networks => Some(","),
            _ => param.takes_list().then_some(","),
        };
        let text = match separator {
            Some(separator) => self.walker.joined(key, item, separator)?,
            None => self.walker.scalar(key, item)?,
        };
        self.set(param, key, RawValue::Text(text))
    }

    /// Order means nothing within a TOML file, so a second value cannot be said to win.
    fn set(&mut self, param: &'static Param, key: &Key, raw: RawValue) -> Result<(), ConfigError> {
        if let Some((_, first)) = self.seen.iter().find(|(seen, _)| *seen == param) {
            return Err(set_twice(param.name, first, &key.span));
        }
        self.seen.push((param, key.span.clone()));
        self.draft.set(param, key.span.clone(), raw, Format::Toml);
        Ok(())
    }
}

fn unknown_top_level(key: &Key) -> ConfigError {
    let name = key.name.as_str();
    let known = TOP_LEVEL_KEYS.into_iter().chain(TABLES);
    let fix = if let Some(module) =
        Module::ALL.into_iter().find(|module| module.kernel_name() == name)
    {
        format!("call the table `[{}]`", module.table_name())
    } else if let Some(owners) = params::owners(name, Format::Toml) {
        format!("move it under {owners}")
    } else if let Some(meant) = nearest(name, known) {
        format!("did you mean `{meant}`?")
    } else {
        format!("use `{}`, or the tables `{}`", TOP_LEVEL_KEYS.join("`, `"), TABLES.join("`, `"))
    };
    ConfigError::new(key.span.clone(), format!("{} is not a top-level key", quoted(name)), fix)
}

fn syntax_error(text: &Text, error: &toml::de::Error) -> ConfigError {
    let span = error.span().map_or_else(|| text.span(), |range| text.span_at(range));
    if error.message().contains("recurs") {
        return ConfigError::too_deep(span);
    }
    let fix = if error.message().contains("duplicate") {
        "set each key once, and give each table one header"
    } else {
        "write `key = value` with text in double quotes, as in `networks = \"tcp(eth0)\"`;\n\
         if this is a modprobe file, start the line with `options lnet`"
    };
    ConfigError::new(span, format!("this is not valid TOML: {}", error.message()), fix)
}
