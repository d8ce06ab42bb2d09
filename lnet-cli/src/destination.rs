//! A file that the command writes. A reader finds the old one or the whole new one.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::file_name;
use tempfile::NamedTempFile;

use crate::output;

/// Linux follows no more.
const MOST_LINKS: usize = 40;

#[derive(PartialEq)]
pub(crate) enum Destination {
    StandardOutput,
    /// A pipe, a device or an open descriptor, which a rename would destroy or miss.
    Stream(PathBuf),
    File(PathBuf),
}

impl Destination {
    /// Checks that `path` can be written. `-` is standard output.
    pub(crate) fn new(path: &Path) -> Result<Self, Error> {
        if path == "-" || path == "/dev/stdout" {
            return Ok(Self::StandardOutput);
        }
        Self::resolve(path).map_err(|error| {
            use io::ErrorKind::{QuotaExceeded, StorageFull};
            if matches!(error.kind(), StorageFull | QuotaExceeded) {
                return cannot_write(ErrorKind::Exhausted, path, &error);
            }
            cannot_write(ErrorKind::InvalidInput, path, &error)
                .with_fix("name a file that you may write, in a directory that you may write")
        })
    }

    fn resolve(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => return Ok(Self::Stream(path.into())),
            // A file that may not be written is not replaced.
            Ok(_) => drop(fs::File::options().write(true).open(path)?),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Err(error) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => return Err(error),
            Err(_) => {}
        }
        // A link stays a link, even one whose target does not exist yet.
        let mut target = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let directory = target.parent().unwrap_or(&target).canonicalize()?;
            match fs::read_link(&target) {
                Ok(_) if directory.starts_with("/proc") => return Ok(Self::Stream(path.into())),
                Ok(next) => target = directory.join(next),
                Err(_) => {
                    target = directory.join(target.file_name().ok_or(io::ErrorKind::NotFound)?);
                    break;
                }
            }
        }
        beside(&target).map(|_| Self::File(target))
    }

    fn is_standard_output(&self) -> bool {
        *self == Self::StandardOutput
    }

    pub(crate) fn write(&self, text: &str) -> Result<(), Error> {
        let (path, result) = match self {
            Self::StandardOutput => return output::print(text),
            Self::Stream(path) => (path, append(path, text)),
            Self::File(path) => (path, replace(path, text)),
        };
        result.map_err(|error| cannot_write(ErrorKind::Exhausted, path, &error))
    }
}

/// The files into which a result goes, each with the function that lays it out.
pub(crate) struct Files<T>(Vec<(Destination, Layout<T>)>);

type Layout<T> = fn(&T) -> String;

impl<T> Files<T> {
    /// Fails now, and not after the measurement, if one cannot be written. `json` takes standard output.
    pub(crate) fn new(asked: &[(&Option<PathBuf>, Layout<T>)], json: bool) -> Result<Self, Error> {
        let mut files = Vec::new();
        for &(path, layout) in asked {
            files.extend(path.as_deref().map(Destination::new).transpose()?.map(|to| (to, layout)));
        }
        check_distinct(files.iter().map(|(to, _)| to), json)?;
        Ok(Self(files))
    }

    /// Refuses to replace the file that is being read.
    pub(crate) fn check_spares(&self, input: &Path) -> Result<(), Error> {
        let input = input.canonicalize().ok().map(Destination::File);
        check_distinct(self.0.iter().map(|(to, _)| to).chain(&input), false)
    }

    pub(crate) fn take_standard_output(&self) -> bool {
        self.0.iter().any(|(to, _)| to.is_standard_output())
    }

    /// Writes all that it can, and gives the errors of the rest. A result that `is_empty` replaces
    /// no file.
    pub(crate) fn write(&self, result: &T, is_empty: bool) -> Vec<Error> {
        let write = |(to, layout): &(Destination, Layout<T>)| match to {
            Destination::File(path) if is_empty && path.exists() => {
                let name = file_name(path);
                output::note(format_args!("note: nothing was measured, so {name} stays as it was"));
                Ok(())
            }
            _ => to.write(&layout(result)),
        };
        self.0.iter().map(write).filter_map(Result::err).collect()
    }
}

/// Refuses two outputs to one place. `json` takes standard output.
fn check_distinct<'a>(
    all: impl IntoIterator<Item = &'a Destination>,
    json: bool,
) -> Result<(), Error> {
    let mut taken = Vec::from_iter(json.then_some(&Destination::StandardOutput));
    for destination in all {
        if taken.contains(&destination) {
            let place = match destination {
                Destination::StandardOutput => "standard output".into(),
                Destination::Stream(path) | Destination::File(path) => file_name(path),
            };
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("the command would use {place} twice"),
            )
            .with_fix("give each input and each output a file of its own"));
        }
        taken.push(destination);
    }
    Ok(())
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    fs::File::options().append(true).open(path)?.write_all(text.as_bytes())
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut file = beside(path)?;
    if let Ok(old) = fs::metadata(path) {
        // Only root may give a file away, and only a member may give it to a group.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&file, None, Some(old.gid())));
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
    Error::new(kind, format!("cannot write {}: {error}", file_name(path)))
}
