//! Settings that Lustre's formats cannot hold, such as `allow`. They travel as lines of TOML inside
//! comments, so that a converted or exported config is never more open than its original.

use std::sync::Arc;

use super::toml;
use crate::diagnostic::ConfigError;
use crate::format::MARK;
use crate::read::draft::Draft;
use crate::source::Source;

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    if !source.text.contains(MARK) {
        return Ok(());
    }
    // Each line keeps its number and its columns, for the messages.
    let mut lines = String::new();
    for (_, line) in source.lines() {
        let indented = line.trim_start_matches(['\u{feff}', ' ', '\t']);
        if let Some(setting) = indented.strip_prefix(MARK) {
            lines.extend(std::iter::repeat_n(' ', line.len() - setting.len()));
            lines.push_str(setting);
        }
        lines.push('\n');
    }
    toml::read(&Source::new(&source.name, lines), draft)
}
