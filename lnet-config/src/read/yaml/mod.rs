//! Reads lnetctl's YAML, hand-written or exported, and notes where lnetctl would differ.

mod keys;
mod nets;
mod sections;
mod tree;

use std::sync::Arc;

use crate::diagnostic::{ConfigError, Warning};
use crate::read::draft::Draft;
use crate::source::{Source, Text, normalize};

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    let mut text = Text::normalized(source);
    let is_odd = |&(_, c): &(usize, char)| c != '\u{feff}' && normalize(c) != Some(c);
    let odd = (source.lines().filter(|(_, line)| !line.is_ascii())).find_map(|(start, line)| {
        let (offset, _) = before_comment(line).char_indices().find(is_odd)?;
        Some(start + offset)
    });
    if let Some(at) = odd {
        let message = "lnetctl would misread a curly quote, a special space or dash, or an \
            invisible character on this line; type it again";
        draft.warn(Warning::new(source.span(at..at + 1), message));
    }
    if source.text.contains('\t') {
        text = without_tabs(&text, draft)?;
    }
    let tree = tree::parse(&text)?;
    if let Some(alias) = tree.first_alias {
        draft.warn(Warning::new(alias, "lnetctl would refuse an alias; write its value out"));
    }
    sections::read(&text, &tree.documents, draft)
}

/// YAML forbids indenting with tabs, and nothing says how wide the author's were. So each usual
/// width is tried, and all those that give a valid config must agree.
fn without_tabs(text: &Text, draft: &mut Draft) -> Result<Text, ConfigError> {
    let indenting_tab = text.as_str().lines().find_map(|line| {
        let indent = line.len() - line.trim_start_matches([' ', '\t', '-']).len();
        let tab = line[..indent].find('\t').filter(|_| !before_comment(line).trim().is_empty())?;
        Some(text.span_of(&line[tab..=tab]))
    });
    let Some(tab) = indenting_tab else {
        return Ok(text.without_tabs(1));
    };
    let candidates = [8, 4, 2].map(|width| text.without_tabs(width));
    let mut valid = candidates.iter().filter_map(|text| {
        let documents = tree::parse(text).ok()?.documents;
        sections::read(text, &documents, &mut Draft::default()).ok()?;
        Some((text, documents))
    });
    let Some((chosen, documents)) = valid.next() else {
        // The width at which it is at least YAML gives the most telling error.
        let failure = candidates.iter().find_map(|text| {
            sections::read(text, &tree::parse(text).ok()?.documents, &mut Draft::default()).err()
        });
        return Err(match failure {
            Some(error) => error.with_note("a line is indented with a tab, which may be the cause"),
            None => {
                let cause = "this is not valid YAML, whether a tab is 2, 4 or 8 columns wide";
                ConfigError::new(tab, cause, "indent with spaces")
            }
        });
    };
    if valid.any(|(_, other)| other != documents) {
        let cause = "what this file means depends on how wide a tab is";
        return Err(ConfigError::new(tab, cause, "indent with spaces"));
    }
    draft.warn(Warning::new(tab, "lnetctl would refuse a line indented with tabs; use spaces"));
    Ok(chosen.clone())
}

fn before_comment(line: &str) -> &str {
    line.split('#').next().unwrap_or(line)
}
