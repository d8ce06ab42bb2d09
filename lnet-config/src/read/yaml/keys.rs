//! Takes values out of the tree, and accounts for every key on the way.

use super::tree::{Kind, Node};
use crate::diagnostic::{ConfigError, WarningSet, nearest, quoted};
use crate::params::lnetctl;
use crate::source::{Span, Text};

pub(super) struct Walker<'a> {
    pub(super) text: &'a Text,
    pub(super) warnings: WarningSet,
}

/// A key and its value.
pub(super) type Entry<'a> = (Node<'a>, Node<'a>);

/// The keys of one kind of map.
pub(super) struct MapKeys<const N: usize> {
    /// Completes "... has no key".
    pub(super) name: &'static str,
    pub(super) keys: [&'static str; N],
    /// What `show` and `export` report, and `import` does not read.
    pub(super) read_only: &'static [&'static str],
}

pub(super) const SECTIONS: [&str; 9] =
    ["net", "ip2nets", "route", "peer", "routing", "buffers", "numa", "global", "udsp"];

/// Keys that are lost if they are indented wrongly, with where they belong.
const PARENTS: [(&str, &str); 9] = [
    ("net type", "an item of `net`"),
    ("local NI(s)", "an item of `net`"),
    ("interfaces", "an item of `local NI(s)`"),
    ("tunables", "an item of `local NI(s)`"),
    ("lnd tunables", "an item of `local NI(s)`"),
    ("CPT", "an item of `local NI(s)`"),
    ("gateway", "an item of `route`"),
    ("primary nid", "an item of `peer`"),
    ("peer ni", "an item of `peer`"),
];

impl Walker<'_> {
    /// The entry for each key of `known` that `node` has.
    pub(super) fn fields<'n, 't, const N: usize>(
        &mut self,
        node: &'n Node<'t>,
        known: &MapKeys<N>,
    ) -> Result<[Option<&'n Entry<'t>>; N], ConfigError> {
        let mut found = [None; N];
        for entry in self.entries(node, known.name)? {
            let Some(index) = self.key(entry, known.name, &known.keys, known.read_only)? else {
                continue;
            };
            if let Some((first, _)) = found[index].replace(entry) {
                return Err(self.twice(first, &entry.0));
            }
        }
        Ok(found)
    }

    /// Which of `keys` an entry has, or `None` if it is read-only.
    pub(super) fn key(
        &mut self,
        (key, value): &Entry<'_>,
        place: &str,
        keys: &[&'static str],
        read_only: &[&str],
    ) -> Result<Option<usize>, ConfigError> {
        let written = key.as_str().unwrap_or_default();
        if let Some(index) = keys.iter().position(|known| same_key(written, known)) {
            if keys[index] != written {
                let message = "lnetctl would refuse or skip a key whose capitals, spaces or \
                    underscores differ from those that `lnetctl export` writes";
                self.warnings.add(self.span(key), message);
            }
            return Ok(Some(index));
        }
        // Any request to lnetctl may carry a number, which comes back in its answer.
        if read_only.iter().chain(&["seq_no"]).any(|known| same_key(written, known)) {
            return self.check_read_only(written, value).map(|()| None);
        }
        let fix =
            match (nearest(written, keys.iter().chain(read_only).copied()), placement_fix(written))
            {
                (_, Some(fix)) => fix,
                (Some(meant), _) => format!("did you mean `{meant}`?"),
                _ => format!("use `{}`", keys.join("`, `")),
            };
        Err(ConfigError::new(
            self.span(key),
            format!("{place} has no key {}", quoted(written)),
            fix,
        ))
    }

    /// A setting that is indented too far lands among the counters, and must not be lost there.
    pub(super) fn check_read_only(&self, parent: &str, node: &Node<'_>) -> Result<(), ConfigError> {
        match &node.kind {
            Kind::List(items) => {
                items.iter().try_for_each(|item| self.check_read_only(parent, item))
            }
            Kind::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                let written = key.as_str().unwrap_or_default();
                let Some(fix) = indentation_fix(written) else {
                    return self.check_read_only(parent, value);
                };
                let cause = format!("{} is inside `{parent}`, which is not read", quoted(written));
                Err(ConfigError::new(self.span(key), cause, fix))
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn entries<'n, 't>(
        &self,
        node: &'n Node<'t>,
        place: &str,
    ) -> Result<&'n [Entry<'t>], ConfigError> {
        match &node.kind {
            Kind::Map(entries) => Ok(entries),
            Kind::Empty => Ok(&[]),
            _ => Err(ConfigError::new(
                self.span(node),
                format!("{place} must be keys with values"),
                "write each as `key: value` on a line of its own, with a space after the `:`",
            )),
        }
    }

    /// The single value of an entry.
    pub(super) fn scalar(&self, (key, value): &Entry<'_>) -> Result<Text, ConfigError> {
        let name = || quoted(key.as_str().unwrap_or_default());
        let (cause, fix) = match &value.kind {
            Kind::Scalar(string) => return Ok(self.text_of(value, string)),
            Kind::Empty => (format!("{} has no value", name()), "give it one, or remove it"),
            _ => (
                format!("{} takes a single value", name()),
                "write it after the `:`, in double quotes if it starts with `[`",
            ),
        };
        Err(ConfigError::new(self.span(key), cause, fix))
    }

    pub(super) fn scalars<const N: usize>(
        &self,
        entries: [Option<&Entry<'_>>; N],
    ) -> Result<[Option<Text>; N], ConfigError> {
        let mut texts = [const { None }; N];
        for (text, entry) in texts.iter_mut().zip(entries) {
            *text = entry.map(|entry| self.scalar(entry)).transpose()?;
        }
        Ok(texts)
    }

    /// The values of `0: eth0`, `1: eth1`, and of the plainer lists that people write instead.
    pub(super) fn numbered(&mut self, (key, value): &Entry<'_>) -> Result<Vec<Text>, ConfigError> {
        let mut texts = Vec::new();
        for item in items(value) {
            let Kind::Map(entries) = &item.kind else {
                let message = "lnetctl would refuse this; number the values, as in `0: eth0`";
                self.warnings.add(self.span(key), message);
                texts.push(self.scalar(&(key.clone(), item.clone()))?);
                continue;
            };
            for entry in entries.iter() {
                let written = entry.0.as_str().unwrap_or_default();
                if written.parse::<u32>().is_err() {
                    let cause = format!("expected a number, not {}", quoted(written));
                    let fix = placement_fix(written)
                        .unwrap_or("number the values, as in `0: eth0`".into());
                    return Err(ConfigError::new(self.span(&entry.0), cause, fix));
                }
                texts.push(self.scalar(entry)?);
            }
        }
        Ok(texts)
    }

    pub(super) fn twice(&self, first: &Node<'_>, second: &Node<'_>) -> ConfigError {
        ConfigError::new(
            self.span(second),
            format!("{} is set twice in one item", quoted(second.as_str().unwrap_or_default())),
            "keep one of the two, or start a new item with `-`",
        )
        .with_note(format!("it is also set at {}", self.span(first)))
    }

    /// For a map, its first key.
    pub(super) fn span(&self, node: &Node<'_>) -> Span {
        match &node.kind {
            Kind::Map(entries) if !entries.is_empty() => self.span(&entries[0].0),
            _ => self.text.span_at(node.range.clone()),
        }
    }

    fn text_of(&self, node: &Node<'_>, string: &str) -> Text {
        let written = self.text.as_str().get(node.range.clone()).unwrap_or_default();
        match written.trim_start_matches(['"', '\'']).get(..string.len()) {
            Some(verbatim) if verbatim == string => self.text.slice(verbatim),
            _ => Text::substitute(self.span(node), string),
        }
    }
}

/// The items of a list. One item may stand without its `-`.
pub(super) fn items<'n, 't>(node: &'n Node<'t>) -> &'n [Node<'t>] {
    match &node.kind {
        Kind::List(items) => items,
        Kind::Empty => &[],
        _ => std::slice::from_ref(node),
    }
}

pub(super) fn same_key(written: &str, known: &str) -> bool {
    let fold =
        |byte: u8| if matches!(byte, b'_' | b'-') { b' ' } else { byte.to_ascii_lowercase() };
    written.len() == known.len() && written.bytes().map(fold).eq(known.bytes().map(fold))
}

fn placement_fix(key: &str) -> Option<String> {
    indentation_fix(key).or_else(|| {
        let name = lnetctl::NAMES.iter().find(|name| same_key(key, name.key))?;
        Some(format!("move it under `{}`", name.section.key()))
    })
}

fn indentation_fix(key: &str) -> Option<String> {
    if let Some(section) = SECTIONS.iter().find(|section| same_key(key, section)) {
        return Some(format!("`{section}` is a section of its own: start it in the first column"));
    }
    let (_, parent) = PARENTS.iter().find(|(known, _)| same_key(key, known))?;
    Some(format!("line it up with the other keys of {parent}"))
}
