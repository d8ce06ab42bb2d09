//! A file that the command writes. A reader finds the old one or the whole new one.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use lnet::{Error, ErrorKind, selftest::text::plain};
use tempfile::NamedTempFile;

use crate::output;

#[derive(PartialEq)]
pub(crate) enum Destination {
    StandardOutput,
    /// A pipe or a device, which a rename would destroy.
    Stream(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// Checks that `path` can be written. `-` is standard output.
    pub(crate) fn new(path: &Path) -> Result<Self, Error> {
        if path == "-" || path == "/dev/stdout" {
            return Ok(Self::StandardOutput);
        }
        let resolve = || match fs::metadata(path) {
            Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => Ok(Self::Stream(path.into())),
            found => {
                // A link stays a link, and a file that may not be written is not replaced.
                let path = match found {
                    Ok(_) => fs::File::options().write(true).open(path).and(path.canonicalize())?,
                    Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                        return Err(io::ErrorKind::NotFound.into());
                    }
                    Err(_) => std::path::absolute(path)?,
                };
                beside(&path).map(|_| Self::File(path))
            }
        };
        resolve().map_err(|error| {
            cannot_write(ErrorKind::InvalidInput, path, &error)
                .with_fix("name a file that you may write, in a directory that you may write")
        })
    }

    pub(crate) fn is_standard_output(&self) -> bool {
        *self == Self::StandardOutput
    }

    pub(crate) fn write(&self, text: &str) -> Result<(), Error> {
        let (path, result) = match self {
            Self::StandardOutput => return output::print(text),
            Self::Stream(path) => (path, fs::write(path, text)),
            Self::File(path) => (path, replace(path, text)),
        };
        result.map_err(|error| cannot_write(ErrorKind::Exhausted, path, &error))
    }
}

/// Refuses two outputs to one place. `json` takes standard output.
pub(crate) fn check_distinct<'a>(
    all: impl IntoIterator<Item = &'a Destination>,
    json: bool,
) -> Result<(), Error> {
    let mut taken = Vec::from_iter(json.then_some(&Destination::StandardOutput));
    for destination in all {
        if taken.contains(&destination) {
            let place = match destination {
                Destination::StandardOutput => "standard output".into(),
                Destination::Stream(path) | Destination::File(path) => name(path),
            };
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{place} is named for two things"),
            )
            .with_fix("give each a file of its own"));
        }
        taken.push(destination);
    }
    Ok(())
}

pub(crate) fn name(path: &Path) -> String {
    plain(&path.to_string_lossy())
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = beside(path)?;
    if let Ok(old) = fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file_mut().write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".lnet-").permissions(Permissions::from_mode(0o666));
    // The library's own message would name the temporary file.
    builder.tempfile_in(path.parent().unwrap_or(path)).map_err(|error| error.kind().into())
}

fn cannot_write(kind: ErrorKind, path: &Path, error: &io::Error) -> Error {
    Error::new(kind, format!("cannot write {}: {error}", name(path)))
}
