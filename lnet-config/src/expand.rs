//! Expands lists of NIDs that use Lustre's bracket ranges.

use crate::brackets::{self, Stride};
use crate::diagnostic::{ConfigError, quoted};
use crate::files;
use crate::source::{Source, Text};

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
    let text = Text::tidied(&Source::new("", list));
    let mut templates = Vec::new();
    let mut total = 0u64;
    for item in brackets::split(&text, text.as_str(), |c| c == ',' || c.is_whitespace())? {
        let template = Template::parse(&text, item)?;
        total = total.saturating_add(template.count());
        if total > MOST_ENTRIES {
            return Err(ConfigError::new(
                text.span_of(item),
                format!("{} takes the list past a million entries", quoted(item)),
                "narrow the ranges",
            ));
        }
        templates.push(template);
    }
    if templates.is_empty() {
        let fix = "name at least one, as in `10.0.0.1@tcp` or `10.0.0.[1-8]@o2ib`";
        return Err(ConfigError::new(None, "the list of NIDs is empty", fix));
    }
    Ok(templates.iter().flat_map(Template::expand).collect())
}

struct Template<'a> {
    /// Each bracket list, with the text before it.
    parts: Vec<(&'a str, Vec<Stride>)>,
    tail: &'a str,
}

impl<'a> Template<'a> {
    fn parse(text: &Text, item: &'a str) -> Result<Self, ConfigError> {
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
            longest += before.len() + strides.iter().fold(1, |most, stride| stride.width.max(most));
            parts.push((before, strides));
            tail = after;
        }
        if longest + tail.len() > LONGEST_ENTRY {
            return Err(refuse("is too long for a NID", "put commas or spaces between NIDs"));
        }
        Ok(Self { parts, tail })
    }

    fn count(&self) -> u64 {
        (self.parts.iter())
            .map(|(_, strides)| strides.iter().map(|stride| stride.count()).sum())
            .fold(1, u64::saturating_mul)
    }

    fn expand(&self) -> Vec<String> {
        let mut entries = vec![String::new()];
        for (before, strides) in &self.parts {
            let mut longer = Vec::new();
            for entry in &entries {
                for stride in strides {
                    let width = stride.width;
                    longer.extend(stride.values().map(|n| format!("{entry}{before}{n:0width$}")));
                }
            }
            entries = longer;
        }
        for entry in &mut entries {
            entry.push_str(self.tail);
        }
        entries
    }
}
