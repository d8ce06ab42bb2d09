//! Expands lists of NIDs that use Lustre's bracket ranges.

use lnet_core::Nid;

use super::brackets::{self, Stride};
use crate::diagnostic::{ConfigError, quoted};
use crate::files;
use crate::source::{Source, Span, Text};

const MOST_ENTRIES: u64 = 1_000_000;
/// Holds a PID, the longest host name and a network, and bounds the size of the result.
const LONGEST_ENTRY: usize = 300;

/// Splits a list at commas and spaces, and expands the bracket ranges in each item.
///
/// The expansion is textual, so an item may hold a host name or a PID; whether each result is a
/// valid NID is for the caller to check. Order, repeats and zero padding are kept.
///
/// ```
/// let nids = lnet_config::expand_nids("10.0.0.[1-5/2]@o2ib, node[09-10]@tcp")?;
/// assert_eq!(nids, ["10.0.0.1@o2ib", "10.0.0.3@o2ib", "10.0.0.5@o2ib", "node09@tcp", "node10@tcp"]);
/// # Ok::<(), lnet_config::ConfigError>(())
/// ```
///
/// # Errors
///
/// If the list is empty, holds a `*` or a malformed range, or would give more than a million
/// entries. Nothing is expanded until all of it has been checked.
pub fn expand_nids(list: &str) -> Result<Vec<String>, ConfigError> {
    files::check_size("the list of NIDs", list.len())?;
    let text = Text::normalized(&Source::new("", list));
    Ok(templates(&text, text.as_str(), 0)?.iter().flat_map(Template::expand).collect())
}

/// Like [`expand_nids`], for the lines of a file, or of standard input if `path` is `-`. A `#`
/// starts a comment.
///
/// # Errors
///
/// If the file cannot be read, is larger than 16 MiB, or holds a mistake.
pub fn read_nids(path: impl AsRef<std::path::Path>) -> Result<Vec<String>, ConfigError> {
    let file = match path.as_ref() {
        path if path == "-" => files::read_from("standard input", std::io::stdin()),
        path => files::read(path),
    };
    let text = Text::normalized(&file?.source);
    let mut items = Vec::new();
    for line in text.as_str().split(['\n', '\r']).filter_map(|line| line.split('#').next()) {
        if !line.trim().is_empty() {
            items.extend(templates(&text, line, items.len())?.iter().flat_map(Template::expand));
        }
    }
    Ok(items)
}

/// The NIDs of `list`, a part of `text`, which join `already` earlier entries under the limit.
pub(crate) fn nids(text: &Text, list: &str, already: usize) -> Result<Vec<Nid>, ConfigError> {
    if let Ok(nid) = list.parse() {
        check_count(already as u64 + 1, || text.span_of(list))?;
        return Ok(vec![nid]);
    }
    let mut nids = Vec::new();
    for template in templates(text, list, already)? {
        for entry in template.expand() {
            nids.push(nid(&entry, || text.span_of(template.item))?);
        }
    }
    Ok(nids)
}

pub(crate) fn nid(entry: &str, span: impl FnOnce() -> Span) -> Result<Nid, ConfigError> {
    entry.parse().map_err(|error: lnet_core::Error| {
        let fix = error.fix().unwrap_or("write an address and a network, as in `10.0.0.5@tcp`");
        ConfigError::new(span(), format!("{} is not a NID", quoted(entry)), fix)
    })
}

/// Refuses the entry at `span` if it brings a list to `total`.
pub(crate) fn check_count(total: u64, span: impl FnOnce() -> Span) -> Result<(), ConfigError> {
    if total <= MOST_ENTRIES {
        return Ok(());
    }
    let span = span();
    let cause = format!("{} takes the list past a million entries", quoted(span.written()));
    Err(ConfigError::new(span, cause, "narrow the ranges"))
}

fn templates<'a>(
    text: &Text,
    list: &'a str,
    already: usize,
) -> Result<Vec<Template<'a>>, ConfigError> {
    let mut templates = Vec::new();
    let mut total = already as u64;
    for item in brackets::split(text, list, |c| c == ',' || c.is_whitespace())? {
        let template = Template::parse(text, item)?;
        total = total.saturating_add(template.count());
        check_count(total, || text.span_of(item))?;
        templates.push(template);
    }
    if templates.is_empty() {
        let fix = "name at least one, as in `10.0.0.1@tcp` or `10.0.0.[1-8]@o2ib`";
        let span = Some(text.span_of(list)).filter(|span| span.file().is_some());
        return Err(ConfigError::new(span, "the list of NIDs is empty", fix));
    }
    Ok(templates)
}

/// One item of a list, checked and not yet expanded.
pub(crate) struct Template<'a> {
    pub(crate) item: &'a str,
    /// Each bracket list, with the text before it.
    parts: Vec<(&'a str, Vec<Stride>)>,
    tail: &'a str,
}

impl<'a> Template<'a> {
    pub(crate) fn parse(text: &Text, item: &'a str) -> Result<Self, ConfigError> {
        let refuse = |cause: &str, fix| {
            ConfigError::new(text.span_of(item), format!("{} {cause}", quoted(item)), fix)
        };
        if item.contains('*') {
            return Err(refuse(
                "has a `*`, which names no host",
                "write a range, as in `10.0.0.[1-8]@tcp`",
            ));
        }
        let mut parts = Vec::new();
        let mut tail = item;
        let mut longest = 0;
        while let Some((before, rest)) = tail.split_once('[')
            && let Some((list, after)) = rest.split_once(']')
        {
            if list.contains(':') {
                let fix = "write an IPv6 address without brackets, as in `fd00::1@tcp`";
                return Err(refuse("has brackets that hold no range", fix));
            }
            let strides = brackets::ranges(text, list, u32::MAX)?;
            longest +=
                before.len() + strides.iter().fold(1, |most, stride| stride.digits().max(most));
            parts.push((before, strides));
            tail = after;
        }
        if longest + tail.len() > LONGEST_ENTRY {
            return Err(refuse("is too long for a NID", "put commas or spaces between NIDs"));
        }
        Ok(Self { item, parts, tail })
    }

    pub(crate) fn has_uneven_step(&self) -> bool {
        self.parts.iter().flat_map(|(_, strides)| strides).any(|stride| !stride.ends_on_bound())
    }

    pub(crate) fn count(&self) -> u64 {
        (self.parts.iter())
            .map(|(_, strides)| strides.iter().map(|stride| stride.count()).sum())
            .fold(1, u64::saturating_mul)
    }

    pub(crate) fn expand(&self) -> Vec<String> {
        let mut entries = vec![String::new()];
        for (before, strides) in &self.parts {
            let mut longer = Vec::new();
            for entry in entries {
                for stride in strides {
                    let width = stride.width;
                    let joined = |n| [&entry, *before, &format!("{n:0width$}")].concat();
                    longer.extend(stride.values().map(joined));
                }
            }
            entries = longer;
        }
        for entry in &mut entries {
            entry.reserve_exact(self.tail.len());
            entry.push_str(self.tail);
        }
        entries
    }
}
