//! Links that stand in for Lustre's programs.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use lnet_core::{Error, ErrorKind};

use crate::{arguments::Common, output};

/// Lustre's `lst.sh` asks `lsmod` whether the selftest is there.
const NAMES: [&str; 4] = ["lnetctl", "lst", "lctl", "lsmod"];

#[derive(Args)]
#[command(after_help = "Example:\n  export PATH=$(lnet links ~/lnet-links):$PATH")]
pub(crate) struct Links {
    /// The directory for the links. It is created if it does not exist
    directory: PathBuf,
}

/// Makes the links, and prints their folder.
pub(crate) fn make(Links { directory }: Links) -> Result<ExitCode, Error> {
    let make = || {
        fs::create_dir_all(&directory)?;
        let program = std::env::current_exe()?;
        for link in NAMES.map(|name| directory.join(name)) {
            // A link to an earlier lnet is renewed, and anything else is kept.
            if fs::read_link(&link)
                .is_ok_and(|target| target == program || target.ends_with("lnet"))
            {
                fs::remove_file(&link)?;
            }
            std::os::unix::fs::symlink(&program, link)?;
        }
        directory.canonicalize()
    };
    let made = make().map_err(|error: io::Error| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("cannot make links in {}: {error}", lnet_facts::text::file_name(&directory)),
        )
        .with_fix("name a new folder that you may write")
    })?;
    output::print(format_args!("{}\n", made.display())).map(|()| ExitCode::SUCCESS)
}

/// Lists the kernel's modules, and `lnet_selftest` too while a server of ours stands in for it.
pub(crate) fn lsmod(common: &Common) -> Result<ExitCode, Error> {
    let mut modules = fs::read_to_string("/proc/modules").unwrap_or_default();
    if common.client().is_running() && !modules.contains("lnet_selftest") {
        modules += "lnet_selftest 0 0 -\n";
    }
    let row = |line: &str| {
        let [name, size, count, users, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(
            format!("{name:19} {size:>8}  {count} {}", users.trim_end_matches([',', '-']))
                .trim_end()
                .to_owned()
                + "\n",
        )
    };
    let rows: String = modules.lines().filter_map(row).collect();
    output::print(format_args!("Module                  Size  Used by\n{rows}"))
        .map(|()| ExitCode::SUCCESS)
}

/// Turns a command line that was meant for one of Lustre's programs into one of ours.
pub(crate) fn translate(mut words: Vec<OsString>) -> Vec<OsString> {
    let name =
        words.first().and_then(|path| Some(Path::new(path).file_name()?.to_str()?.to_owned()));
    let verb = words.get(1).and_then(|verb| Some(verb.to_str()?.to_owned()));
    match (name.as_deref(), verb.as_deref()) {
        (Some(name @ ("lst" | "lctl" | "lsmod")), _) => {
            drop(words.splice(..1, ["lnet".into(), OsString::from(name)]))
        }
        // The running node sends these pings.
        (Some("lnetctl"), Some("ping")) => {
            drop(words.splice(1..2, ["discover".into(), "--only-ping".into()]))
        }
        (_, Some("net" | "peer" | "route")) => {
            return words.into_iter().flat_map(split_level).collect();
        }
        _ => {}
    }
    words
}

/// `-v2` and `--verbose=2` mean `-v 2`.
fn split_level(word: OsString) -> Vec<OsString> {
    let level =
        word.to_str().and_then(|word| word.strip_prefix("--verbose=").or(word.strip_prefix("-v")));
    match level.filter(|level| level.parse::<u8>().is_ok()) {
        Some(level) => vec!["-v".into(), level.into()],
        None => vec![word],
    }
}
