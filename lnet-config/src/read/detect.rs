//! Tells a file's format from its content.

use std::sync::Arc;

use super::modprobe;
use crate::diagnostic::ConfigError;
use crate::format::Format;
use crate::source::{Source, Text};

const WHAT_TO_WRITE: &str = "write modprobe options, as in `options lnet networks=o2ib(ib0),tcp(eth0)`,\n\
    TOML, as in `networks = \"o2ib(ib0),tcp(eth0)\"`, or YAML as `lnetctl export` does";

/// `fallback` is assumed for text that looks like no format.
pub(super) fn detect(
    source: &Arc<Source>,
    fallback: Option<Format>,
) -> Result<Format, ConfigError> {
    if source.text.contains('\0') {
        return Err(ConfigError::new(
            None,
            format!("{} is not a text file", source.name),
            "check that this is the right file, and save it as UTF-8",
        ));
    }
    let text = Text::normalized(source);
    let mut lines = (text.as_str().lines().map(str::trim))
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let Some(first) = lines.clone().next() else {
        return Ok(Format::Modprobe);
    };
    if lines.any(modprobe::starts_with_command) {
        Ok(Format::Modprobe)
    } else if first.starts_with('[') || starts_with_key(first, '=') {
        Ok(Format::Toml)
    } else if first.starts_with("```") && fallback.is_none() {
        let fix = "remove this line and the one that closes it";
        Err(ConfigError::new(text.span_of(first), "this is a Markdown code fence", fix))
    } else if is_yaml(first) {
        Ok(Format::Yaml)
    } else if modprobe::looks_like_options(first) {
        Ok(Format::Modprobe)
    } else {
        fallback.ok_or_else(|| {
            let cause = "this is not modprobe options, lnetctl YAML or TOML";
            ConfigError::new(text.span_of(first), cause, WHAT_TO_WRITE)
        })
    }
}

fn is_yaml(line: &str) -> bool {
    ["---", "%YAML", "- ", "{"].iter().any(|mark| line.starts_with(mark))
        || starts_with_key(line, ':')
}

fn starts_with_key(line: &str, separator: char) -> bool {
    let is_key_char = |c: char| c.is_ascii_alphanumeric() || "_-.\"'".contains(c);
    line.split_once(separator)
        .is_some_and(|(key, _)| !key.is_empty() && key.trim_end().chars().all(is_key_char))
}
