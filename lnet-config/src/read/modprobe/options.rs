//! Splits what follows `options MODULE` into names and unquoted values.

use super::lines::Line;
use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::format::Format;
use crate::params;
use crate::source::Text;

pub(super) struct Setting {
    pub(super) name: Text,
    pub(super) value: Text,
}

/// Reads `options`, the tail of `line`.
pub(super) fn read(
    line: &Line,
    options: &str,
    warnings: &mut WarningSet,
) -> Result<Vec<Setting>, ConfigError> {
    let mut words = words(line, options, warnings)?.into_iter().peekable();
    let mut settings = Vec::new();
    while let Some(mut word) = words.next() {
        let mut has_equals = word.as_str().contains('=');
        while let Some(next) = words.next_if(|next| belong_together(&word, has_equals, next)) {
            let message = "the kernel would end this setting at the space; remove the space";
            warnings.add(next.span(), message);
            has_equals = true;
            for (offset, c) in next.as_str().char_indices() {
                word.push(c, next.source_offset(offset));
            }
        }
        let Some((name, value)) = word.as_str().split_once('=') else {
            return Err(not_a_setting(&word, settings.last()));
        };
        let value = match value.strip_prefix('\'').and_then(|value| value.strip_suffix('\'')) {
            Some(inner) => {
                warnings.add(word.span_of(value), SINGLE_QUOTES);
                inner
            }
            None => value,
        };
        settings.push(Setting { name: word.slice(name.trim()), value: word.slice(value) });
    }
    Ok(settings)
}

const SINGLE_QUOTES: &str = "the kernel takes single quotes as ordinary characters, \
    and would refuse or ignore this setting; write name=\"value\"";

/// Whether the space between two words is a slip, as in `accept = all` or `networks=tcp, o2ib`.
fn belong_together(word: &Text, has_equals: bool, next: &Text) -> bool {
    let (word, next) = (word.as_str(), next.as_str());
    if !has_equals {
        return next.starts_with('=');
    }
    !next.contains('=') && (word.ends_with(['=', ',', '(']) || next.starts_with([',', '(', ')']))
}

fn not_a_setting(word: &Text, previous: Option<&Setting>) -> ConfigError {
    let written = word.as_str();
    let fix = if written.eq_ignore_ascii_case("options") {
        "start a new line here, and remove any `\\` from the end of the line before".to_owned()
    } else if params::owners(written, Format::Modprobe).is_some() {
        format!("give it a value: `{written}=VALUE`")
    } else {
        match previous.map(|setting| setting.name.as_str()) {
            Some("networks") => {
                "put commas and no spaces between networks, as in `o2ib(ib0),tcp(eth0)`"
            }
            Some(_) => {
                "put double quotes round a value that holds spaces, and `#` before a comment"
            }
            None => "write settings such as `networks=tcp(eth0)`",
        }
        .to_owned()
    };
    ConfigError::new(word.span(), format!("expected name=value, not {}", quoted(written)), fix)
}

/// Splits at spaces outside quotes, and drops the quotes and any comment.
fn words(line: &Line, options: &str, warnings: &mut WarningSet) -> Result<Vec<Text>, ConfigError> {
    let text = &line.text;
    let base = text.as_str().len() - options.len();
    let mut words = Vec::new();
    let mut word: Option<Text> = None;
    let (mut single, mut double) = (None, None);
    let mut comment_end = 0;
    for (offset, c) in options.char_indices() {
        let at = base + offset;
        if at < comment_end {
            continue;
        }
        let here = || text.span_at(at..at + c.len_utf8());
        let is_quoted = single.is_some() || double.is_some();
        if !is_quoted && (c == '#' || c.is_whitespace()) {
            words.extend(word.take());
            if c == '#' {
                let message = "modprobe passes a comment after options to the kernel as more \
                    parameters; move it to a line of its own";
                warnings.add(here(), message);
                let next_row = line.joins.get(line.joins.partition_point(|&join| join <= at));
                comment_end = next_row.copied().unwrap_or(usize::MAX);
            }
            continue;
        }
        let word = word.get_or_insert_with(|| Text::new(here()));
        match c {
            '"' => double = double.xor(Some(at)),
            // Within double quotes it may be an apostrophe in an `ip2nets` comment.
            '\'' if double.is_none() => {
                warnings.add(here(), SINGLE_QUOTES);
                single = single.xor(Some(at));
            }
            _ => word.push(c, text.source_offset(at)),
        }
    }
    if let Some(open) = double.or(single) {
        return Err(ConfigError::new(
            text.span_at(open..open + 1),
            "this quote is not closed",
            "add the closing quote, or end the line with `\\` if the value goes on",
        ));
    }
    words.extend(word);
    Ok(words)
}
