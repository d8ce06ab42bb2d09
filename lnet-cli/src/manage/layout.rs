//! Prints a listing as lnetctl 2.17 does, down to the indentation, on which scripts depend.

use serde_json::{Map, Value, json};

pub(super) struct Listing {
    document: Value,
    layout: Layout,
    /// What a reader must know so as not to be misled.
    pub(super) caveat: Option<String>,
}

/// In columns.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    map_indent: usize,
    list_indent: usize,
    dash_width: usize,
}

impl Layout {
    pub(super) const WIDE: Self = Self { map_indent: 6, list_indent: 0, dash_width: 6 };
    pub(super) const CLASSIC: Self = Self { map_indent: 4, list_indent: 4, dash_width: 2 };
    pub(super) const NARROW: Self = Self { map_indent: 2, list_indent: 0, dash_width: 2 };

    /// `lead` takes the place of the first line's indent.
    fn write(self, map: &Map<String, Value>, lead: &str, out: &mut String) {
        let indent = " ".repeat(lead.len());
        for (index, (key, value)) in map.iter().enumerate() {
            *out += &format!("{}{key}:", if index == 0 { lead } else { &indent });
            match value {
                Value::Object(inner) => {
                    out.push('\n');
                    self.write(inner, &" ".repeat(lead.len() + self.map_indent), out);
                }
                Value::Array(items) => {
                    out.push('\n');
                    let (margin, width) = (lead.len() + self.list_indent, self.dash_width);
                    let dash = format!("{:margin$}{:width$}", "", "-");
                    for item in items.iter().filter_map(Value::as_object) {
                        self.write(item, &dash, out);
                    }
                }
                Value::String(text) if is_plain(text) => *out += &format!(" {text}\n"),
                other => *out += &format!(" {other}\n"),
            }
        }
    }
}

impl Listing {
    /// Nulls in `content` are left out.
    pub(super) fn new(section: &str, content: Value, layout: Layout) -> Self {
        Self { document: without_nulls(json!({ section: content })), layout, caveat: None }
    }

    pub(super) fn render(&self, json: bool) -> String {
        if json {
            return format!("{}\n", self.document);
        }
        let mut text = String::new();
        if let Some(map) = self.document.as_object().filter(|_| !self.is_empty()) {
            self.layout.write(map, "", &mut text);
        }
        text
    }

    fn is_empty(&self) -> bool {
        let mut sections = self.document.as_object().into_iter().flat_map(Map::values);
        sections.all(|content| content.as_array().is_some_and(Vec::is_empty))
    }
}

/// Drops each key whose value is null, or is a map with nothing else left in it.
pub(super) fn without_nulls(value: Value) -> Value {
    let is_void = |value: &Value| value.is_null() || value.as_object().is_some_and(Map::is_empty);
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(map) => (map.into_iter())
            .map(|(key, value)| (key, without_nulls(value)))
            .filter(|(_, value)| !is_void(value))
            .collect(),
        other => other,
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(':')
        && [": ", " #", "\n"].iter().all(|special| !text.contains(special))
}
