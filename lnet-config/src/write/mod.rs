//! Writes a config in each format, and says what the format cannot hold.

mod modprobe;
mod toml;
mod yaml;

use std::fmt::Display;

use crate::config::Config;
use crate::diagnostic::Warning;
use crate::format::Format;
use crate::ip2nets::Rules;
use crate::marked_lines::MARK;
use crate::networks::NiSpec;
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

    fn line(&mut self, line: impl Display) {
        self.text += &format!("{line}\n");
    }

    /// Keeps a setting that only we can read. It goes first, so a file that is cut short has it.
    fn mark(&mut self, setting: &Setting, cannot_hold: &str) {
        let (table, assignment) = (setting.param.module.table_name(), toml::assignment(setting));
        self.text.insert_str(0, &format!("{MARK} {table}.{assignment}\n"));
        let message = format!("{cannot_hold}, so it is in a comment that only lnet reads");
        self.lose(setting.name.clone(), message);
    }

    /// A loss that repeats for every NI or route is reported for the first.
    fn lose(&mut self, span: impl Into<Option<Span>>, message: impl Into<String>) {
        let message = message.into();
        if self.losses.iter().all(|known| known.message() != message) {
            self.losses.push(Warning::new(span, message));
        }
    }
}

pub(crate) fn convert(config: &Config, format: Format) -> Conversion {
    let mut out = Conversion::default();
    match format {
        Format::Modprobe => modprobe::write(config, &mut out),
        Format::Toml => toml::write(config, &mut out),
        Format::Yaml => yaml::write(config, &mut out),
    }
    out
}

/// The value of `networks=`, less what that cannot say.
fn networks_value(nis: &[NiSpec]) -> String {
    let cpts = |ni: &NiSpec| ni.cpts.as_ref().map(|list| format!("[{list}]")).unwrap_or_default();
    let item = |group: &[NiSpec]| {
        let named = |ni: &NiSpec| Some(format!("{}{}", ni.interface_name()?, cpts(ni)));
        match group.iter().map(named).collect::<Option<Vec<_>>>() {
            Some(names) => format!("{}({})", group[0].net, names.join(",")),
            None => format!("{}{}", group[0].net, cpts(&group[0])),
        }
    };
    let together =
        |a: &NiSpec, b: &NiSpec| a.net == b.net && a.interface.is_some() && b.interface.is_some();
    nis.chunk_by(together).map(item).collect::<Vec<_>>().join(",")
}

fn ip2nets_entries(rules: &Rules) -> impl Iterator<Item = String> {
    rules.entries.iter().map(|entry| {
        let patterns: Vec<_> = entry.patterns.iter().map(|pattern| &*pattern.text).collect();
        format!("{} {}", networks_value(&entry.nis), patterns.join(" "))
    })
}

/// In double quotes, as TOML and YAML both read them.
fn string(value: &str) -> String {
    let escaped = value.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

const IP2NETS_DIFFERS: &str = "`ip2nets` means something else in YAML than as a module option: \
    in YAML a pattern picks the interfaces, and as an option it only decides whether the entry \
    applies; check the result on each kind of host";
