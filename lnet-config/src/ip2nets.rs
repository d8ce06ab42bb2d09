//! The `ip2nets=` grammar: `o2ib(ib0) 10.1.*.*; tcp(eth0) 192.168.0.[2-40]`.

use std::net::IpAddr;

use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::networks::{self, NiSpec};
use crate::source::{Span, Text};
use crate::syntax::brackets;
use crate::syntax::pattern::Pattern;

#[derive(Clone, Debug)]
pub(crate) struct Ip2netsTable {
    pub(crate) entries: Vec<Entry>,
    pub(crate) span: Span,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) nis: Vec<NiSpec>,
    pub(crate) patterns: Vec<Pattern>,
    pub(crate) span: Span,
}

impl Entry {
    pub(crate) fn fits(&self, address: IpAddr) -> bool {
        self.patterns.iter().any(|pattern| pattern.fits(address))
    }
}

const EXAMPLE: &str = "write entries such as `o2ib(ib0) 10.1.*.*; tcp(eth0) 192.168.0.[2-40]`";

pub(crate) fn parse(text: &Text, warnings: &mut WarningSet) -> Result<Ip2netsTable, ConfigError> {
    let mut entries = Vec::new();
    for (entry, comment) in split_entries(text.as_str()) {
        if !comment.is_empty() && text.span_of(comment).written().contains('\n') {
            let message = "this comment runs on to the next `;`, across the end of the line; \
                end it with `;` if the next line is an entry";
            warnings.add_if_modprobe(text.span_of(comment), message);
        }
        let words = brackets::split(text, entry, char::is_whitespace)?;
        let Some((list, patterns)) = words.split_first() else {
            continue;
        };
        let nis = networks::parse(text, list, warnings)?;
        if patterns.is_empty() {
            let cause = format!("{} has no address pattern after it", quoted(list));
            return Err(ConfigError::new(text.span_of(list), cause, EXAMPLE));
        }
        if let Some(word) = patterns.iter().find(|word| word.contains(':')) {
            warnings.add_if_modprobe(
                text.span_of(word),
                "the kernel takes IPv6 only in the `ip-range` of lnetctl's YAML",
            );
        }
        let patterns =
            (patterns.iter()).map(|word| Pattern::parse(text, word)).collect::<Result<_, _>>()?;
        entries.push(Entry { nis, patterns, span: text.span_of(entry) });
    }
    if entries.is_empty() {
        return Err(ConfigError::new(text.span(), "`ip2nets` has no entry", EXAMPLE));
    }
    Ok(Ip2netsTable { entries, span: text.span() })
}

/// Each entry with its comment; either may be empty. `routes=` is divided in the same way.
pub(crate) fn split_entries(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.split([';', '\n']).map(|entry| {
        let (entry, comment) = entry.split_at(entry.find('#').unwrap_or(entry.len()));
        (entry.trim(), comment.trim())
    })
}
