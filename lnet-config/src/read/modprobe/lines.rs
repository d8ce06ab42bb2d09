//! Joins continued lines, and undoes what editors and web pages do to text.

use std::sync::Arc;

use super::command::{first_word, kernel_module, starts_with_command};
use crate::diagnostic::WarningSet;
use crate::source::{Source, Span, Text, normalize};

/// One command, which may have been written over several lines.
pub(super) struct Line {
    pub(super) text: Text,
    /// The offsets in `text` at which a continuation starts.
    pub(super) joins: Vec<usize>,
    /// A continuation that reads as a line of LNet options in its own right.
    pub(super) joined_options: Option<Span>,
    warnings: Vec<(Span, &'static str)>,
}

pub(super) fn read(source: &Arc<Source>) -> impl Iterator<Item = Line> {
    let mut rows = source.lines().peekable();
    std::iter::from_fn(move || {
        let (mut start, mut row) = rows.next()?;
        let mut line = Line {
            text: Text::new(source.span(start..start)),
            joins: Vec::new(),
            joined_options: None,
            warnings: Vec::new(),
        };
        loop {
            let end = start + row.len();
            let ending = &source.text[end..];
            if ending.starts_with('\r') && !ending.starts_with("\r\n") {
                line.warn(source.span(end..end), BARE_CR);
            }
            let next = rows.peek().map_or("", |&(_, next)| next);
            let Some(body) = continued(row, next) else {
                line.append(source, start, row);
                return Some(line);
            };
            line.append(source, start, body);
            let backslash = source.span(start + body.len()..end);
            if !row.ends_with('\\') {
                line.warn(backslash, SPACE_AFTER_BACKSLASH);
            } else if ending.starts_with("\r\n") {
                line.warn(backslash, CRLF_AFTER_BACKSLASH);
            }
            let Some(next) = rows.next() else {
                return Some(line);
            };
            (start, row) = next;
            line.joins.push(line.text.as_str().len());
            let (command, rest) = first_word(row);
            if command == "options" && kernel_module(first_word(rest).0).is_some() {
                line.joined_options.get_or_insert_with(|| source.span(start..start + row.len()));
            }
        }
    })
}

impl Line {
    /// Only for lines that set our parameters; how the others fare is not our concern.
    pub(super) fn report_warnings(&self, warnings: &mut WarningSet) {
        for (span, message) in &self.warnings {
            warnings.add(span.clone(), message);
        }
    }

    fn append(&mut self, source: &Arc<Source>, start: usize, row: &str) {
        // modprobe drops a backslash and keeps what follows it.
        let mut escaped = false;
        for (offset, written) in row.char_indices() {
            escaped = written == '\\' && !escaped;
            if escaped {
                continue;
            }
            let at = start + offset;
            let meant = normalize(written);
            if let Some(meant) = meant {
                self.text.push(meant, at);
            }
            let message = match meant {
                Some(meant) if meant == written => continue,
                Some(' ') => ODD_SPACE,
                Some('-') => ODD_DASH,
                Some(_) => CURLY_QUOTE,
                None if written == '\u{feff}' => BYTE_ORDER_MARK,
                None => INVISIBLE,
            };
            self.warn(source.span(at..at + 1), message);
        }
    }

    fn warn(&mut self, span: Span, message: &'static str) {
        if !self.warnings.iter().any(|&(_, known)| known == message) {
            self.warnings.push((span, message));
        }
    }
}

/// `row` without its final backslash, if it goes on to `next`.
fn continued<'a>(row: &'a str, next: &str) -> Option<&'a str> {
    let trimmed = row.trim_end();
    let backslashes = trimmed.len() - trimmed.trim_end_matches('\\').len();
    // To modprobe, a backslash with spaces after it continues nothing. It was surely meant to,
    // unless the next line stands on its own.
    let is_meant = trimmed.len() == row.len() || !starts_with_command(next);
    trimmed.strip_suffix('\\').filter(|_| backslashes % 2 == 1 && is_meant)
}

const BARE_CR: &str =
    "modprobe would not end a line at a bare CR; save the file with Unix line endings";
const CRLF_AFTER_BACKSLASH: &str =
    "modprobe would not continue a line that ends in CRLF; save the file with Unix line endings";
const SPACE_AFTER_BACKSLASH: &str =
    "modprobe would not continue a line with spaces after its `\\`; remove them";
const BYTE_ORDER_MARK: &str =
    "modprobe would skip a line that starts with a byte-order mark; save the file without one";
const INVISIBLE: &str =
    "the kernel would misread an invisible character on this line; type the line again";
const ODD_SPACE: &str =
    "the kernel would misread a non-breaking or other special space; use plain spaces";
const ODD_DASH: &str = "the kernel would misread a typographic dash; use `-`";
const CURLY_QUOTE: &str = "the kernel would misread curly quotes; use `\"`";
