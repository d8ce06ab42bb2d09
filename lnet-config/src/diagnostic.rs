//! Errors and warnings, and how they are shown.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::format::Format;
use crate::source::Span;

/// A config that cannot be used: where, why, and what to do about it.
///
/// It prints as several lines of plain text. The first is the cause, with no `error:` before it.
#[derive(Clone, Debug)]
pub struct ConfigError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    cause: String,
    span: Option<Span>,
    note: Option<String>,
    fix: String,
    host_fault: bool,
}

impl ConfigError {
    /// Whether the text is fine and the host is not ready: an interface is down, or lacks a
    /// carrier or an address. Trying again later may then succeed.
    ///
    /// An interface that does not exist counts as a mistake in the text.
    pub fn is_host_fault(&self) -> bool {
        self.0.host_fault
    }

    /// The cause, any note and the fix on one line, for text that the user did not write as a file.
    pub fn summary(&self) -> String {
        format!("{}; {}", self.cause(), self.fix())
    }

    /// What is wrong, with any note, on one line.
    pub fn cause(&self) -> String {
        let Details { cause, note, .. } = &*self.0;
        note.as_ref().map_or_else(|| cause.clone(), |note| format!("{cause} ({note})"))
    }

    /// What to do about it, on one line.
    pub fn fix(&self) -> String {
        self.0.fix.replace('\n', " ")
    }

    pub(crate) fn new(
        span: impl Into<Option<Span>>,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self(Box::new(Details {
            cause: cause.into(),
            span: span.into(),
            note: None,
            fix: fix.into(),
            host_fault: false,
        }))
    }

    pub(crate) fn with_fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = fix.into();
        self
    }

    pub(crate) fn with_note(mut self, note: impl Into<String>) -> Self {
        self.0.note = Some(note.into());
        self
    }

    pub(crate) fn too_deep(span: Span) -> Self {
        let cause = format!("this is nested more than {MAX_DEPTH} deep, the limit for a config");
        Self::new(span, cause, "check that this is the right file")
    }

    pub(crate) fn with_host_fault(mut self) -> Self {
        self.0.host_fault = true;
        self
    }
}

/// The most levels of lists and tables in a file.
pub(crate) const MAX_DEPTH: usize = 32;

/// A longer line is named by its number and not shown.
const LONGEST_SHOWN_LINE: usize = 4096;

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        let mut group = Group::with_title(Level::ERROR.no_name().primary_title(&details.cause));
        if let Some(span) = &details.span {
            let excerpt = span.excerpt();
            if excerpt.line.len() <= LONGEST_SHOWN_LINE {
                let snippet = Snippet::source(excerpt.line)
                    .path(span.file())
                    .line_start(excerpt.number)
                    .annotation(AnnotationKind::Primary.span(excerpt.marked));
                group = group.element(snippet);
            } else if let Some(file) = span.file() {
                group = group.element(Origin::path(file).line(excerpt.number));
            }
        }
        if let Some(note) = &details.note {
            group = group.element(Level::NOTE.message(note));
        }
        group = group.element(Level::HELP.with_name("fix").message(&details.fix));
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl std::error::Error for ConfigError {}

/// A setting that has no effect, or text that kernel LNet would refuse or read differently.
///
/// It prints as one line, `file:line: message`, with no `warning:` before it.
#[derive(Clone, Debug)]
pub struct Warning {
    span: Option<Span>,
    message: String,
}

impl Warning {
    pub(crate) fn new(span: impl Into<Option<Span>>, message: impl Into<String>) -> Self {
        Self { span: span.into(), message: message.into() }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(span) = self.span.as_ref().filter(|span| span.file().is_some()) {
            write!(f, "{span}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// Keeps each message once, since a mistake tends to repeat on every line of a file.
#[derive(Default)]
pub(crate) struct WarningSet {
    seen: Vec<Warning>,
    in_modprobe_file: bool,
}

impl WarningSet {
    pub(crate) fn of(format: Format) -> Self {
        Self { seen: Vec::new(), in_modprobe_file: format == Format::Modprobe }
    }

    /// For a mistake that does no harm in text that only we read.
    pub(crate) fn add_if_modprobe(&mut self, span: Span, message: &'static str) {
        if self.in_modprobe_file {
            self.add(span, message);
        }
    }

    /// For a mistake that does no harm in text from the command line.
    pub(crate) fn add_if_file(&mut self, span: Span, message: &'static str) {
        if span.file().is_some() {
            self.add(span, message);
        }
    }

    pub(crate) fn add(&mut self, span: Span, message: &'static str) {
        if !self.seen.iter().any(|warning| warning.message == message) {
            self.seen.push(Warning::new(span, message));
        }
    }

    pub(crate) fn into_sorted(mut self) -> Vec<Warning> {
        self.seen.sort_by_cached_key(|warning| warning.span.as_ref().map(Span::start));
        self.seen
    }
}

/// The user's text in backticks, cut short and made safe for a terminal.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 60;
    let mut shown = String::from('`');
    for (count, c) in text.chars().enumerate() {
        if count == LONGEST {
            shown.push_str("...");
            break;
        } else if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown + "`"
}

/// The candidate that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const LONGEST_NAME: usize = 64;
    if word.len() > LONGEST_NAME {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let tolerance = (word.len() / 3).max(1);
    (candidates.into_iter())
        .map(|name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, name)| name)
}
