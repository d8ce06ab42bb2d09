//! Finds config files and turns their bytes into text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};

use crate::diagnostic::ConfigError;
use crate::source::Source;

const LARGEST_FILE: usize = 16 << 20;

pub(crate) struct TextFile {
    pub(crate) source: Arc<Source>,
    pub(crate) is_utf16: bool,
}

pub(crate) fn read(path: &Path) -> Result<TextFile, ConfigError> {
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    read_from(&path.display().to_string(), file)
}

pub(crate) fn read_from(name: &str, input: impl Read) -> Result<TextFile, ConfigError> {
    let mut bytes = Vec::new();
    // A pipe or a device has no size to ask for, so the read itself is bounded.
    let read = input.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes);
    read.map_err(|error| unreadable(Path::new(name), &error))?;
    decode(name, &bytes)
}

pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<TextFile, ConfigError> {
    check_size(name, bytes.len())?;
    // The mark stays in the text, since modprobe would stumble over it and that earns a warning.
    let encoding = Encoding::for_bom(bytes).map_or(UTF_8, |(encoding, _)| encoding);
    let (text, _) = encoding.decode_without_bom_handling(bytes);
    Ok(TextFile { is_utf16: encoding != UTF_8, source: Source::new(name, text.into_owned()) })
}

/// The files that modprobe would read from `directory`, in its order.
pub(crate) fn conf_files(directory: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let mut paths = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
        .map_err(|error| unreadable(directory, &error))?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.ends_with(b".conf") && !name.starts_with(b".") && !path.is_dir()
    });
    if paths.is_empty() {
        return Err(ConfigError::new(
            None,
            format!("the directory {} holds no *.conf file", directory.display()),
            "name the file itself, or give it a name that ends in .conf",
        ));
    }
    paths.sort();
    Ok(paths)
}

pub(crate) fn check_size(name: &str, bytes: usize) -> Result<(), ConfigError> {
    if bytes <= LARGEST_FILE {
        return Ok(());
    }
    Err(ConfigError::new(
        None,
        format!("{name} is larger than 16 MiB, the limit for a config"),
        "check that this is the right file; `lnetctl export --backup` leaves the counters out",
    ))
}

fn unreadable(path: &Path, error: &io::Error) -> ConfigError {
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => "let this user read it, or use a copy",
        _ => "check the path",
    };
    ConfigError::new(None, format!("cannot read {}: {error}", path.display()), fix)
}
