//! YAML as a tree that keeps repeated keys and places. Only this file knows the parser.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use crate::diagnostic::{ConfigError, MAX_DEPTH};
use crate::source::{Span, Text};
use crate::syntax::expand;

#[derive(Clone)]
pub(super) struct Node<'a> {
    pub(super) kind: Kind<'a>,
    /// In bytes. For a list or a map, only its start.
    pub(super) range: Range<usize>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind<'a> {
    Empty,
    Scalar(Cow<'a, str>),
    List(Rc<[Node<'a>]>),
    Map(Rc<[(Node<'a>, Node<'a>)]>),
}

/// Nodes are equal if they say the same, wherever they stand.
impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl Node<'_> {
    pub(super) fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar(value) => Some(value),
            _ => None,
        }
    }
}

pub(super) struct Tree<'a> {
    /// The root of each document.
    pub(super) documents: Vec<Node<'a>>,
    pub(super) first_alias: Option<Span>,
}

pub(super) fn parse(text: &Text) -> Result<Tree<'_>, ConfigError> {
    let mut builder = Builder {
        text,
        parser: Parser::new_from_str(text.as_str()),
        wide_characters: wide_characters(text.as_str()),
        anchors: HashMap::new(),
        nodes: 0,
        copied: 0,
        first_alias: None,
    };
    let mut documents = Vec::new();
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => {
                return Ok(Tree { documents, first_alias: builder.first_alias });
            }
            (Event::DocumentStart(_), _) => {
                documents.extend(builder.node(0)?.map(|(root, _)| root))
            }
            _ => {}
        }
    }
}

struct Builder<'a> {
    text: &'a Text,
    parser: Parser<'a, StrInput<'a>>,
    wide_characters: Vec<(usize, usize)>,
    anchors: HashMap<usize, Anchored<'a>>,
    /// The nodes so far, as if aliases were written out, and how many of those aliases stand for.
    nodes: u64,
    copied: u64,
    first_alias: Option<Span>,
}

#[derive(Clone)]
struct Anchored<'a> {
    node: Node<'a>,
    height: usize,
    size: u64,
}

impl<'a> Builder<'a> {
    /// The next node with its levels of nesting, or `None` at the end of a list or a map.
    fn node(&mut self, depth: usize) -> Result<Option<(Node<'a>, usize)>, ConfigError> {
        let (event, range) = self.next()?;
        let before = self.nodes;
        let (kind, anchor, height) = match event {
            Event::Scalar(value, ScalarStyle::Plain, anchor, _)
                if matches!(&*value, "" | "~" | "null") =>
            {
                (Kind::Empty, anchor, 0)
            }
            Event::Scalar(value, _, anchor, _) => (Kind::Scalar(value), anchor, 0),
            Event::SequenceStart(anchor, _) => {
                let (items, height) = self.children(depth, &range)?;
                (Kind::List(items.into()), anchor, height)
            }
            Event::MappingStart(anchor, _) => {
                let (items, height) = self.children(depth, &range)?;
                (Kind::Map(entries(items).into()), anchor, height)
            }
            Event::Alias(anchor) => return self.alias(anchor, depth, range).map(Some),
            _ => return Ok(None),
        };
        self.nodes += 1;
        let node = Node { kind, range };
        if anchor != 0 {
            let size = self.nodes - before;
            self.anchors.insert(anchor, Anchored { node: node.clone(), height, size });
        }
        Ok(Some((node, height)))
    }

    fn children(
        &mut self,
        depth: usize,
        start: &Range<usize>,
    ) -> Result<(Vec<Node<'a>>, usize), ConfigError> {
        if depth == MAX_DEPTH {
            return Err(ConfigError::too_deep(self.text.span_at(start.clone())));
        }
        let (mut items, mut tallest) = (Vec::new(), 0);
        while let Some((item, height)) = self.node(depth + 1)? {
            items.push(item);
            tallest = tallest.max(height);
        }
        Ok((items, tallest + 1))
    }

    /// Aliases of aliases multiply, so they count against the same limits as what is written out.
    fn alias(
        &mut self,
        anchor: usize,
        depth: usize,
        range: Range<usize>,
    ) -> Result<(Node<'a>, usize), ConfigError> {
        let span = self.text.span_at(range);
        self.first_alias.get_or_insert_with(|| span.clone());
        let anchored = self.anchors.get(&anchor).filter(|found| depth + found.height <= MAX_DEPTH);
        let Some(Anchored { node, height, size }) = anchored.cloned() else {
            return Err(ConfigError::too_deep(span));
        };
        self.nodes += size;
        self.copied += size + node.as_str().map_or(0, str::len) as u64;
        expand::check_count(self.copied, || span)?;
        Ok((node, height))
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), ConfigError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                Ok((event, self.offset(&span.start)..self.offset(&span.end)))
            }
            Some(Err(error)) => Err(self.syntax_error(&error)),
            None => Ok((Event::StreamEnd, 0..0)),
        }
    }

    /// The parser counts characters, and places are in bytes.
    fn offset(&self, marker: &Marker) -> usize {
        let passed = self.wide_characters.partition_point(|&(index, _)| index < marker.index());
        let extra = self.wide_characters[..passed].last().map_or(0, |&(_, extra)| extra);
        self.text.as_str().floor_char_boundary(marker.index() + extra)
    }

    fn syntax_error(&self, error: &ScanError) -> ConfigError {
        let at = self.offset(error.marker());
        let span = self.text.span_at(at..at + 1);
        let fix = match error.info() {
            info if info.contains("recursion") => return ConfigError::too_deep(span),
            info if info.contains("anchor") || info.contains("alias") => {
                "put double quotes round a value that starts with `*`"
            }
            info if info.contains("quoted") => "add the closing quote",
            _ => {
                "line up the keys of each item, put a space after each `:` and `-`,\n\
                and put double quotes round a value that starts with `[`"
            }
        };
        ConfigError::new(span, format!("this is not valid YAML: {}", error.info()), fix)
    }
}

/// Pairs keys with values. `<<: *other` brings in the entries of `other` that are not given here.
fn entries(items: Vec<Node<'_>>) -> Vec<(Node<'_>, Node<'_>)> {
    let mut entries = Vec::with_capacity(items.len() / 2);
    let mut merged = Vec::new();
    let mut items = items.into_iter();
    while let (Some(key), Some(value)) = (items.next(), items.next()) {
        match (key.as_str(), &value.kind) {
            (Some("<<"), Kind::Map(other)) => merged.extend(other.iter().cloned()),
            _ => entries.push((key, value)),
        }
    }
    if !merged.is_empty() {
        let given: std::collections::HashSet<_> =
            entries.iter().map(|(key, _)| key.as_str()).collect();
        merged.retain(|(key, _)| !given.contains(&key.as_str()));
        entries.extend(merged);
    }
    entries
}

/// The index of each character above one byte, with the extra bytes up to and including it.
fn wide_characters(text: &str) -> Vec<(usize, usize)> {
    if text.is_ascii() {
        return Vec::new();
    }
    let wide = text.char_indices().enumerate().filter(|(_, (_, c))| !c.is_ascii());
    wide.map(|(index, (offset, c))| (index, offset + c.len_utf8() - 1 - index)).collect()
}
