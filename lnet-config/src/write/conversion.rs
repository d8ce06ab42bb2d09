//! The text of a converted config, and the record of what it leaves out.

use std::fmt::Display;

use super::values::toml_assignment;
use crate::diagnostic::Warning;
use crate::format::MARK;
use crate::params::Setting;
use crate::source::Span;

/// A config written out in one format.
#[derive(Clone, Debug, Default)]
pub struct Conversion {
    text: String,
    losses: Vec<Warning>,
}

impl Conversion {
    /// The file's text. It has none of the original's comments.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the text leaves out or says differently. With none, it means the same as the original.
    pub fn losses(&self) -> &[Warning] {
        &self.losses
    }

    pub(super) fn line(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }

    pub(super) fn append(&mut self, lines: &str) {
        self.text += lines;
    }

    /// Keeps a setting that only we can read. It goes first, so a file that is cut short has it.
    pub(super) fn write_in_comment(&mut self, setting: &Setting, cannot_hold: &str) {
        let (table, assignment) = (setting.param.module.table_name(), toml_assignment(setting));
        self.text.insert_str(0, &format!("{MARK} {table}.{assignment}\n"));
        let message = format!("{cannot_hold}, so it is in a comment that only lnet reads");
        self.report_loss(setting.name.clone(), message);
    }

    /// A loss that repeats for every NI or route is reported for the first.
    pub(super) fn report_loss(
        &mut self,
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
    ) {
        let message = message.into();
        if self.losses.iter().all(|known| known.message() != message) {
            self.losses.push(Warning::new(span, message));
        }
    }
}
