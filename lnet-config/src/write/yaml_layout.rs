//! Lays YAML out as lnetctl 2.17 does, down to the indentation, on which scripts depend.

use std::fmt::Display;

/// A value in a YAML document that is to be written.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum YamlNode {
    /// Text that is written as it is, so it must already have any quotes that it needs.
    Scalar(String),
    /// Keys with their values, in order. The keys are written as they are.
    Map(Vec<(String, YamlNode)>),
    /// A list of maps, which is the only kind of list that lnetctl writes.
    List(Vec<Vec<(String, YamlNode)>>),
}

impl YamlNode {
    /// The [`YamlNode::Scalar`] that `value` prints as.
    pub fn scalar(value: impl Display) -> Self {
        Self::Scalar(value.to_string())
    }
}

/// One of the ways in which lnetctl indents YAML. Each of its commands has a fixed one.
///
/// ```
/// use lnet_config::{YamlLayout, YamlNode};
///
/// let routes = YamlNode::List(vec![vec![("net".into(), YamlNode::scalar("tcp1"))]]);
/// assert_eq!(YamlLayout::WIDE.render("route", &routes), "route:\n-     net: tcp1\n");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YamlLayout {
    map_indent: usize,
    list_indent: usize,
    dash_width: usize,
}

impl YamlLayout {
    /// Six columns for each level, as for networks, routes and peers.
    pub const WIDE: Self = Self { map_indent: 6, list_indent: 0, dash_width: 6 };
    /// Four columns for each level, as for settings, statistics and udsp rules.
    pub const CLASSIC: Self = Self { map_indent: 4, list_indent: 4, dash_width: 2 };
    /// Two columns for each level, as for discovery and fault rules.
    pub const NARROW: Self = Self { map_indent: 2, list_indent: 0, dash_width: 2 };

    /// The lines of one top-level section.
    pub fn render(self, section: &str, content: &YamlNode) -> String {
        let mut text = String::new();
        self.write_entry("", section, content, &mut text);
        text
    }

    /// `lead` is the line's indent, which has the dash if the entry starts an item of a list.
    fn write_entry(self, lead: &str, key: &str, value: &YamlNode, out: &mut String) {
        match value {
            YamlNode::Scalar(text) => out.extend([lead, key, ": ", text, "\n"]),
            YamlNode::Map(entries) => {
                out.extend([lead, key, ":\n"]);
                self.write_map(&" ".repeat(lead.len() + self.map_indent), entries, out);
            }
            YamlNode::List(items) => {
                out.extend([lead, key, ":\n"]);
                let (margin, width) = (lead.len() + self.list_indent, self.dash_width);
                let dash = format!("{:margin$}{:width$}", "", "-");
                for entries in items {
                    if entries.is_empty() {
                        out.extend([&dash, "{}\n"]);
                    }
                    self.write_map(&dash, entries, out);
                }
            }
        }
    }

    /// `lead` takes the place of the first line's indent.
    fn write_map(self, lead: &str, entries: &[(String, YamlNode)], out: &mut String) {
        let indent = " ".repeat(lead.len());
        for (index, (key, value)) in entries.iter().enumerate() {
            self.write_entry(if index == 0 { lead } else { &indent }, key, value, out);
        }
    }
}
