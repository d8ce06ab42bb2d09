//! Prints a listing as JSON, or as the YAML that lnetctl 2.17 would print.

pub(super) use lnet_config::YamlLayout as Layout;
use lnet_config::YamlNode;
use serde_json::{Map, Value, json};

pub(super) struct Listing {
    document: Value,
    layout: Layout,
    /// What a reader must know so as not to be misled.
    pub(super) caveat: Option<String>,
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
        let sections = self.document.as_object().filter(|_| !self.is_empty()).into_iter().flatten();
        sections.map(|(section, content)| self.layout.render(section, &to_yaml(content))).collect()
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

fn to_yaml(value: &Value) -> YamlNode {
    let entries = |map: &Map<String, Value>| {
        map.iter().map(|(key, value)| (key.clone(), to_yaml(value))).collect()
    };
    match value {
        Value::Object(map) => YamlNode::Map(entries(map)),
        Value::Array(items) => {
            YamlNode::List(items.iter().filter_map(Value::as_object).map(entries).collect())
        }
        Value::String(text) if is_plain(text) => YamlNode::scalar(text),
        other => YamlNode::scalar(other),
    }
}

fn is_plain(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(':')
        && [": ", " #", "\n"].iter().all(|special| !text.contains(special))
}
