//! Reads our TOML format.

mod lists;

use std::collections::HashMap;
use std::sync::Arc;

use lnet_core::Pid;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::diagnostic::{ConfigError, DEEPEST, nearest, quoted};
use crate::draft::{Draft, Given};
use crate::format::Format;
use crate::params::{Effect, Module, Param};
use crate::source::{Source, Span, Text};

const VERSION: i64 = 1;
const TOP_LEVEL_KEYS: [&str; 5] = ["version", "pid", "networks", "ip2nets", "wait"];
const TABLES: [&str; 7] = ["net", "route", "peer", "udsp", "lnet", "tcp", "o2ib"];

type Item<'i> = Spanned<DeValue<'i>>;

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    let text = Text::tidied(source);
    let document = DeTable::parse(text.as_str()).map_err(|error| syntax_error(&text, &error))?;
    let mut reader = Reader { text: &text, draft, seen: Vec::new() };
    let entries = reader.entries(document.get_ref());
    entries.iter().try_for_each(|(_, item)| reader.check_depth(item, 1))?;
    // A newer file may hold anything, so its version has to be the first complaint.
    for (_, item) in entries.iter().filter(|(key, _)| key.name == "version") {
        reader.version(item)?;
    }
    reject_repeats(&entries)?;
    entries.iter().try_for_each(|(key, item)| reader.top_level(key, item))
}

struct Reader<'a> {
    text: &'a Text,
    draft: &'a mut Draft,
    seen: Vec<(&'static Param, Span)>,
}

struct Key {
    /// In lower case.
    name: String,
    span: Span,
}

impl Reader<'_> {
    fn check_depth(&self, item: &Item<'_>, depth: usize) -> Result<(), ConfigError> {
        match item.get_ref() {
            DeValue::Array(_) | DeValue::Table(_) if depth == DEEPEST => {
                Err(ConfigError::too_deep(self.span(item)))
            }
            DeValue::Array(items) => {
                items.iter().try_for_each(|item| self.check_depth(item, depth + 1))
            }
            DeValue::Table(table) => {
                table.values().try_for_each(|item| self.check_depth(item, depth + 1))
            }
            _ => Ok(()),
        }
    }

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
                format!("{} is not a version", quoted(self.span(item).written())),
                "write `version = 1`",
            ),
        };
        Err(ConfigError::new(self.span(item), cause, fix))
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

    fn pid(&mut self, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        let Ok(pid @ 1..) = self.scalar(key, item)?.as_str().parse::<u16>() else {
            return Err(ConfigError::new(
                self.span(item),
                format!("`pid` cannot be {}", quoted(self.span(item).written())),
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
        self.entries(table).iter().try_for_each(|(key, item)| self.param(module, key, item))
    }

    fn param(&mut self, module: Module, key: &Key, item: &Item<'_>) -> Result<(), ConfigError> {
        if module.param(&key.name).is_none() {
            reject_misplaced(key)?;
        }
        let param = module.require(&key.name, &key.span, Format::Toml)?;
        let separator = match param.effect {
            Effect::Ip2nets | Effect::Routes => Some(";"),
            Effect::Networks => Some(","),
            _ => param.takes_list().then_some(","),
        };
        let text = match separator {
            Some(separator) => self.joined(key, item, separator)?,
            None => self.scalar(key, item)?,
        };
        self.set(param, key, Given::Text(text))
    }

    /// A single value, or a list of them as one text.
    fn joined(&self, key: &Key, item: &Item<'_>, separator: &str) -> Result<Text, ConfigError> {
        let Some(items) = item.get_ref().as_array() else {
            return self.scalar(key, item);
        };
        let items = items.iter().map(|item| Ok(self.scalar(key, item)?.as_str().to_owned()));
        let items = items.collect::<Result<Vec<_>, ConfigError>>()?;
        Ok(Text::standing_for(self.span(item), items.join(separator)))
    }

    /// Order means nothing within a TOML file, so a second value cannot be said to win.
    fn set(&mut self, param: &'static Param, key: &Key, given: Given) -> Result<(), ConfigError> {
        if let Some((_, first)) = self.seen.iter().find(|(seen, _)| *seen == param) {
            return Err(set_twice(param.name, first, &key.span));
        }
        self.seen.push((param, key.span.clone()));
        self.draft.set(param, key.span.clone(), given, Format::Toml);
        Ok(())
    }

    /// A single value as text, which is how every format hands values on.
    fn scalar(&self, key: &Key, item: &Item<'_>) -> Result<Text, ConfigError> {
        let span = self.span(item);
        let written = self.text.as_str().get(item.span()).unwrap_or_default();
        let value = match item.get_ref() {
            DeValue::String(string) => {
                let body = written.trim_start_matches(['"', '\'']);
                let body = [body, body.strip_prefix('\n').unwrap_or(body)];
                match body
                    .iter()
                    .find_map(|body| body.get(..string.len()).filter(|body| body == string))
                {
                    Some(verbatim) => return Ok(self.text.slice(verbatim)),
                    None => string.to_string(),
                }
            }
            DeValue::Array(_) | DeValue::Table(_) => {
                let cause = format!("{} takes a single value here", quoted(&key.name));
                return Err(ConfigError::new(
                    span,
                    cause,
                    "write a number, a string, `true` or `false`",
                ));
            }
            _ => integer(item).map_or_else(|| written.to_owned(), |number| number.to_string()),
        };
        Ok(Text::standing_for(span, value))
    }

    fn entries<'t, 'i>(&self, table: &'t DeTable<'i>) -> Vec<(Key, &'t Item<'i>)> {
        let key = |key: &Spanned<DeString<'_>>| Key {
            name: key.get_ref().to_ascii_lowercase(),
            span: self.text.span_at(key.span()),
        };
        table.iter().map(|(name, item)| (key(name), item)).collect()
    }

    fn span(&self, item: &Item<'_>) -> Span {
        self.text.span_at(item.span())
    }
}

fn integer(item: &Item<'_>) -> Option<i64> {
    let integer = item.get_ref().as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()
}

fn one_or_many<'t, 'i>(item: &'t Item<'i>) -> &'t [Item<'i>] {
    item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| items)
}

/// TOML allows keys that differ only in letter case, which are one key to us.
fn reject_repeats(entries: &[(Key, &Item<'_>)]) -> Result<(), ConfigError> {
    let mut seen = HashMap::new();
    entries.iter().try_for_each(|(key, _)| match seen.insert(&key.name, &key.span) {
        Some(first) => Err(set_twice(&key.name, first, &key.span)),
        None => Ok(()),
    })
}

fn set_twice(name: &str, first: &Span, second: &Span) -> ConfigError {
    ConfigError::new(
        second.clone(),
        format!("{} is set twice in this file", quoted(name)),
        "keep one of the two",
    )
    .with_note(format!("it is also set by {} at {first}", quoted(first.written())))
}

fn reject_misplaced(key: &Key) -> Result<(), ConfigError> {
    if !TOP_LEVEL_KEYS.contains(&key.name.as_str()) {
        return Ok(());
    }
    let cause =
        format!("`{}` is below a table's header, which makes it part of that table", key.name);
    Err(ConfigError::new(key.span.clone(), cause, "move it above the first `[...]` line"))
}

fn unknown_top_level(key: &Key) -> ConfigError {
    let name = key.name.as_str();
    let known = TOP_LEVEL_KEYS.into_iter().chain(TABLES);
    let fix = if let Some(module) =
        Module::ALL.into_iter().find(|module| module.kernel_name() == name)
    {
        format!("call the table `[{}]`", module.table_name())
    } else if let Some(owners) = Module::owners(name, Format::Toml) {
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
