//! Finds config files and turns their bytes into text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::diagnostic::ConfigError;
use crate::source::Source;

const LARGEST_FILE: usize = 16 << 20;

pub(crate) struct TextFile {
    pub(crate) source: Arc<Source>,
    pub(crate) is_utf16: bool,
}

pub(crate) fn read(path: &Path) -> Result<TextFile, ConfigError> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    // A pipe or a device has no size to ask for, so the read itself is bounded.
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    decode(&name, &bytes)
}

pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<TextFile, ConfigError> {
    check_size(name, bytes.len())?;
    let utf16 = decode_utf16(bytes);
    Ok(TextFile {
        is_utf16: utf16.is_some(),
        source: Source::new(name, utf16.unwrap_or_else(|| decode_8_bit(bytes))),
    })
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

/// Without a byte-order mark, UTF-16 shows in the zero half of its first, ASCII, character.
fn decode_utf16(bytes: &[u8]) -> Option<String> {
    let (body, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, body @ ..] => (body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => (body, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => (bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => (bytes, u16::from_be_bytes),
        _ => return None,
    };
    let (pairs, odd_byte) = body.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    let mut text = String::from_utf16_lossy(&units);
    if !odd_byte.is_empty() {
        text.push(char::REPLACEMENT_CHARACTER);
    }
    Some(text)
}

/// Reads UTF-8, and takes any other byte as Windows-1252. Outside comments, only its quotes,
/// dashes and non-breaking space can matter.
fn decode_8_bit(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| match byte {
            0x91 => '\u{2018}',
            0x92 => '\u{2019}',
            0x93 => '\u{201c}',
            0x94 => '\u{201d}',
            0x96 => '\u{2013}',
            0x97 => '\u{2014}',
            0xa0.. => char::from(byte),
            _ => char::REPLACEMENT_CHARACTER,
        }));
    }
    text
}
