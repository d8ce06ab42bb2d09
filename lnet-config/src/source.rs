//! Text that remembers where it was written, so that any part of it can be pointed at.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The text of one file, or of one string from the command line.
pub(crate) struct Source {
    /// Empty when the text did not come from a file.
    pub(crate) name: String,
    pub(crate) text: String,
    /// Built for the first message, so that many messages about a large file stay cheap.
    line_starts: OnceLock<Vec<usize>>,
}

impl Source {
    pub(crate) fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into(), line_starts: OnceLock::new() })
    }

    pub(crate) fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end).max(start);
        Span { source: Arc::clone(self), range: start..end }
    }

    /// Each line without its ending, and the offset at which it starts.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let start = next?;
            let rest = &self.text[start..];
            let end = rest.bytes().position(|byte| matches!(byte, b'\r' | b'\n'));
            next = end.map(|end| start + end + if rest[end..].starts_with("\r\n") { 2 } else { 1 });
            Some((start, &rest[..end.unwrap_or(rest.len())]))
        })
    }
}

/// A place in a [`Source`].
#[derive(Clone)]
pub(crate) struct Span {
    source: Arc<Source>,
    range: Range<usize>,
}

/// The line on which a [`Span`] starts.
pub(crate) struct Excerpt<'a> {
    pub(crate) number: usize,
    pub(crate) line: &'a str,
    /// The part of `line` that the span covers.
    pub(crate) marked: Range<usize>,
}

impl Span {
    pub(crate) fn file(&self) -> Option<&str> {
        Some(self.source.name.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn start(&self) -> usize {
        self.range.start
    }

    /// The text as it stands in the source.
    pub(crate) fn written(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    pub(crate) fn excerpt(&self) -> Excerpt<'_> {
        let source = &*self.source;
        let starts =
            source.line_starts.get_or_init(|| source.lines().map(|(start, _)| start).collect());
        let index = starts.partition_point(|&start| start <= self.range.start) - 1;
        let start = starts[index];
        let end = starts.get(index + 1).copied().unwrap_or(source.text.len());
        let line = source.text[start..end].trim_end_matches(['\r', '\n']);
        let within = |offset: usize| (offset - start).min(line.len());
        Excerpt {
            number: index + 1,
            line,
            marked: within(self.range.start)..within(self.range.end),
        }
    }
}

/// Prints `file:line`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.file() {
            Some(file) => write!(f, "{file}:{}", self.excerpt().number),
            None => write!(f, "line {}", self.excerpt().number),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{:?}]", self.source.name, self.range)
    }
}

/// A string that was unquoted, joined or tidied, with a map back to its source.
#[derive(Clone)]
pub(crate) struct Text {
    value: String,
    /// Pairs of offsets, in `value` and in the source, from which the two advance together.
    runs: Vec<(usize, usize)>,
    /// Stands for every part when there are no runs.
    origin: Span,
}

impl Text {
    /// An empty text, to be filled by [`Text::push`].
    pub(crate) fn new(origin: Span) -> Self {
        Self::substitute(origin, "")
    }

    /// A value that is not spelt as its source is, so that only the whole can be pointed at.
    pub(crate) fn substitute(origin: Span, value: impl Into<String>) -> Self {
        Self { value: value.into(), runs: Vec::new(), origin }
    }

    /// The whole of `source`, passed through [`normalize`].
    pub(crate) fn normalized(source: &Arc<Source>) -> Self {
        let mut text = Self::new(source.span(0..0));
        if source.text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
            return Self { value: source.text.clone(), runs: vec![(0, 0)], ..text };
        }
        for (index, (start, line)) in source.lines().enumerate() {
            if index > 0 {
                text.push('\n', start - 1);
            }
            for (offset, written) in line.char_indices() {
                if let Some(c) = normalize(written) {
                    text.push(c, start + offset);
                }
            }
        }
        text
    }

    /// A copy in which each tab is spaces up to the next multiple of `width`.
    pub(crate) fn without_tabs(&self, width: usize) -> Self {
        let mut text = Self::new(self.origin.clone());
        let mut column = 0;
        for (offset, c) in self.value.char_indices() {
            let (c, count) = if c == '\t' { (' ', width - column % width) } else { (c, 1) };
            for _ in 0..count {
                text.push(c, self.source_offset(offset));
            }
            column = if c == '\n' { 0 } else { column + count };
        }
        text
    }

    /// Appends `c`, which stands for the character at `source_offset`.
    pub(crate) fn push(&mut self, c: char, source_offset: usize) {
        let here = self.value.len();
        let continues = |&(value, source): &(usize, usize)| source + here - value == source_offset;
        if !self.runs.last().is_some_and(continues) {
            self.runs.push((here, source_offset));
        }
        self.value.push(c);
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.value
    }

    pub(crate) fn span(&self) -> Span {
        self.span_at(0..self.value.len())
    }

    /// Where `part`, a slice of [`Text::as_str`], was written.
    pub(crate) fn span_of(&self, part: &str) -> Span {
        self.span_at(self.range_of(part))
    }

    pub(crate) fn span_at(&self, range: Range<usize>) -> Span {
        if self.runs.is_empty() {
            return self.origin.clone();
        }
        let start = self.source_offset(range.start);
        let end = match range.is_empty() {
            true => start,
            false => self.source_offset(range.end - 1) + 1,
        };
        self.origin.source.span(start..end)
    }

    /// A copy of `part`, a slice of [`Text::as_str`], that keeps its map.
    pub(crate) fn slice(&self, part: &str) -> Self {
        if self.runs.is_empty() {
            return Self::substitute(self.span(), part);
        }
        let start = self.range_of(part).start;
        let mut text = Self::new(self.span_of(part));
        for (offset, c) in part.char_indices() {
            text.push(c, self.source_offset(start + offset));
        }
        text
    }

    pub(crate) fn source_offset(&self, offset: usize) -> usize {
        let started = self.runs.partition_point(|&(value, _)| value <= offset);
        match self.runs[..started].last() {
            Some((value, source)) => source + offset - value,
            None => self.origin.range.start,
        }
    }

    /// A string that is no slice of ours, such as a literal `""`, stands for the whole.
    fn range_of(&self, part: &str) -> Range<usize> {
        (part.as_ptr().addr())
            .checked_sub(self.value.as_ptr().addr())
            .map(|start| start..start + part.len())
            .filter(|range| range.end <= self.value.len())
            .unwrap_or(0..self.value.len())
    }
}

/// What was meant by a character that an editor or a web page may have put in.
/// `None` for those that cannot be seen.
pub(crate) fn normalize(c: char) -> Option<char> {
    match c {
        '\u{201c}'..='\u{201f}' | '\u{2033}' | '«' | '»' => Some('"'),
        '\u{2018}'..='\u{201b}' | '\u{2032}' => Some('\''),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{feff}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{ad}' | '\u{1a}' => None,
        '\t' => Some(c),
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    }
}
