//! Writes a config in each format, and says what the format cannot hold.

mod conversion;
mod modprobe;
mod toml;
mod values;
mod yaml;
mod yaml_layout;

use crate::format::Format;
use crate::model::Model;

pub use conversion::Conversion;
pub use yaml_layout::{YamlLayout, YamlNode};

pub(crate) fn convert(model: &Model, format: Format) -> Conversion {
    let mut out = Conversion::default();
    match format {
        Format::Modprobe => modprobe::write(model, &mut out),
        Format::Toml => toml::write(model, &mut out),
        Format::Yaml => yaml::write(model, &mut out),
    }
    out
}
