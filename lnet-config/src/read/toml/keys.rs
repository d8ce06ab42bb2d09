//! Takes values out of a parsed document, each with its place in the file.

use std::collections::HashMap;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use crate::diagnostic::{ConfigError, MAX_DEPTH, nearest, quoted};
use crate::source::{Span, Text};

pub(super) const TOP_LEVEL_KEYS: [&str; 5] = ["version", "pid", "networks", "ip2nets", "wait"];

pub(super) type Item<'i> = Spanned<DeValue<'i>>;
pub(super) type Entries<'t, 'i> = Vec<(Key, &'t Item<'i>)>;

pub(super) struct Key {
    /// In lower case.
    pub(super) name: String,
    pub(super) span: Span,
}

pub(super) struct Walker<'a> {
    pub(super) text: &'a Text,
}

impl Walker<'_> {
    pub(super) fn check_depth(&self, item: &Item<'_>, depth: usize) -> Result<(), ConfigError> {
        match item.get_ref() {
            DeValue::Array(_) | DeValue::Table(_) if depth == MAX_DEPTH => {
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

    /// A single value, or a list of them as one text.
    pub(super) fn joined(
        &self,
        key: &Key,
        item: &Item<'_>,
        separator: &str,
    ) -> Result<Text, ConfigError> {
        let Some(items) = item.get_ref().as_array() else {
            return self.scalar(key, item);
        };
        let items = items.iter().map(|item| Ok(self.scalar(key, item)?.as_str().to_owned()));
        let items = items.collect::<Result<Vec<_>, ConfigError>>()?;
        Ok(Text::substitute(self.span(item), items.join(separator)))
    }

    /// A single value as text, which is how every format hands values on.
    pub(super) fn scalar(&self, key: &Key, item: &Item<'_>) -> Result<Text, ConfigError> {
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
        Ok(Text::substitute(span, value))
    }

    pub(super) fn entries<'t, 'i>(&self, table: &'t DeTable<'i>) -> Vec<(Key, &'t Item<'i>)> {
        let key = |key: &Spanned<DeString<'_>>| Key {
            name: key.get_ref().to_ascii_lowercase(),
            span: self.text.span_at(key.span()),
        };
        table.iter().map(|(name, item)| (key(name), item)).collect()
    }

    pub(super) fn span(&self, item: &Item<'_>) -> Span {
        self.text.span_at(item.span())
    }

    pub(super) fn each<T>(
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
    pub(super) fn record<const N: usize>(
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

    pub(super) fn table<'t, 'i>(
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

pub(super) fn integer(item: &Item<'_>) -> Option<i64> {
    let integer = item.get_ref().as_integer()?;
    i64::from_str_radix(integer.as_str(), integer.radix()).ok()
}

pub(super) fn one_or_many<'t, 'i>(item: &'t Item<'i>) -> &'t [Item<'i>] {
    item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| items)
}

/// TOML allows keys that differ only in letter case, which are one key to us.
pub(super) fn reject_repeats(entries: &[(Key, &Item<'_>)]) -> Result<(), ConfigError> {
    let mut seen = HashMap::new();
    entries.iter().try_for_each(|(key, _)| match seen.insert(&key.name, &key.span) {
        Some(first) => Err(set_twice(&key.name, first, &key.span)),
        None => Ok(()),
    })
}

pub(super) fn set_twice(name: &str, first: &Span, second: &Span) -> ConfigError {
    ConfigError::new(
        second.clone(),
        format!("{} is set twice in this file", quoted(name)),
        "keep one of the two",
    )
    .with_note(format!("it is also set by {} at {first}", quoted(first.written())))
}

pub(super) fn reject_misplaced(key: &Key) -> Result<(), ConfigError> {
    if !TOP_LEVEL_KEYS.contains(&key.name.as_str()) {
        return Ok(());
    }
    let cause =
        format!("`{}` is below a table's header, which makes it part of that table", key.name);
    Err(ConfigError::new(key.span.clone(), cause, "move it above the first `[...]` line"))
}
