//! Reads files of any format into a [`Draft`].

mod detect;
pub(crate) mod draft;
mod marked_lines;
mod modprobe;
mod routes_file;
mod toml;
mod yaml;

use std::path::Path;
use std::sync::Arc;

use crate::diagnostic::{ConfigError, Warning};
use crate::files::{self, TextFile};
use crate::format::Format;
use crate::source::Source;

use detect::detect;
use draft::Draft;

/// Reads files and directories in order, and then `options`, which are lines of a modprobe file.
pub(crate) fn paths(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    options: &str,
) -> Result<Draft, ConfigError> {
    let mut draft = Draft::default();
    for path in paths {
        let path = path.as_ref();
        if path.is_dir() {
            for member in files::conf_files(path)? {
                // Another package's broken file in modprobe.d must not stop us.
                read_file(&files::read(&member)?, Some(Format::Modprobe), &mut draft)?;
            }
        } else {
            read_file(&files::read(path)?, None, &mut draft)?;
        }
        draft.end_file(path.display());
    }
    read(&Source::new("the options", options), Format::Modprobe, &mut draft)?;
    Ok(draft)
}

pub(crate) fn text(name: &str, text: &str) -> Result<Draft, ConfigError> {
    files::check_size(name, text.len())?;
    let source = Source::new(name, text);
    let mut draft = Draft::default();
    read(&source, detect(&source, None)?, &mut draft)?;
    draft.end_file(name);
    Ok(draft)
}

pub(crate) fn bytes(name: &str, bytes: &[u8]) -> Result<Draft, ConfigError> {
    let mut draft = Draft::default();
    read_file(&files::decode(name, bytes)?, None, &mut draft)?;
    draft.end_file(name);
    Ok(draft)
}

fn read_file(
    file: &TextFile,
    fallback: Option<Format>,
    draft: &mut Draft,
) -> Result<(), ConfigError> {
    let format = detect(&file.source, fallback)?;
    let message = match format {
        Format::Modprobe => Some(
            "modprobe cannot read UTF-16, so the kernel would get none of this; save it as UTF-8",
        ),
        Format::Yaml => Some("lnetctl may not read UTF-16; save the file as UTF-8"),
        Format::Toml => None,
    };
    if let Some(message) = message.filter(|_| file.is_utf16) {
        draft.warn(Warning::new(file.source.span(0..0), message));
    }
    read(&file.source, format, draft)
}

fn read(source: &Arc<Source>, format: Format, draft: &mut Draft) -> Result<(), ConfigError> {
    match format {
        Format::Modprobe => modprobe::read(source, draft)?,
        Format::Toml => return toml::read(source, draft),
        Format::Yaml if routes_file::is_routes_file(source) => routes_file::read(source, draft)?,
        Format::Yaml => yaml::read(source, draft)?,
    }
    marked_lines::read(source, draft)
}
