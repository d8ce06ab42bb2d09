//! Reading what `lnet selftest --save` wrote.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use lnet::{
    Error, ErrorKind,
    selftest::{Report, text::plain},
};
use serde::Deserialize;

use crate::destination::name;

const VERSION: u64 = 1;
/// A sweep between hundreds of nodes is smaller.
const LONGEST: u64 = 256 << 20;
const SAVE: &str = "name a file from `lnet selftest --save FILE`";

/// What every version has.
#[derive(Deserialize)]
struct Heading {
    version: u64,
}

pub(super) fn read(path: &Path) -> Result<Report, Error> {
    let bad = |cause: String, fix| refusal(path, &cause, fix);
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(LONGEST + 1)));
    let text = text.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            bad("is not UTF-8 text".into(), "name the file as `lnet selftest --save` wrote it")
        }
        _ => bad(format!("cannot be read: {error}"), SAVE),
    })?;
    if text.len() as u64 > LONGEST {
        return Err(bad("is longer than 256 MiB".into(), SAVE));
    }
    decode(path, &text)
}

pub(super) fn decode(path: &Path, text: &str) -> Result<Report, Error> {
    let bad = |cause: String, fix| refusal(path, &cause, fix);
    let text = text.trim_start_matches('\u{feff}');
    let unreadable = |error: serde_json::Error| match error.is_eof() {
        true => bad("is empty or cut short".into(), "save or copy it again"),
        false => bad(format!("is not a saved selftest: {error}"), SAVE),
    };
    match serde_json::from_str::<Heading>(text).map_err(unreadable)?.version {
        VERSION => {}
        other => {
            let cause = format!("has version {other} of the format, and this lnet reads {VERSION}");
            return Err(bad(cause, "compare it with the lnet that wrote it"));
        }
    }
    let report: Report = serde_json::from_str(text).map_err(unreadable)?;
    let is_rate = |rate: &f64| (0.0..1e15).contains(rate);
    let runs = report.runs.iter().chain(&report.raw);
    let rates = runs.flat_map(|run| run.slices_ops_per_s.iter().chain([&run.ops_per_s]));
    let impossible = rates.copied().find(|rate| !is_rate(rate));
    match impossible {
        Some(rate) => {
            Err(bad(format!("holds {rate:e} operations a second, which cannot be"), SAVE))
        }
        None => Ok(report),
    }
}

fn refusal(path: &Path, cause: &str, fix: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{} {}", name(path), plain(cause))).with_fix(fix)
}
