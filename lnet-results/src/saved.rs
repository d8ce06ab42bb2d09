//! Reading what `lnet selftest --save` or `lnet survey --save` wrote.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::{file_name, printable};
use serde::{Deserialize, de::IgnoredAny};

const VERSION: u64 = 1;
/// A sweep between hundreds of nodes is smaller.
const LONGEST: u64 = 256 << 20;
const SAVE: &str = "name a file from `lnet selftest --save FILE` or `lnet survey --save FILE`";

/// A report from a file.
pub enum Saved {
    /// That of `lnet selftest`.
    Selftest(lnet_report::Report),
    /// That of `lnet survey`.
    Survey(lnet_survey::Report),
}

/// What every version has.
#[derive(Deserialize)]
struct Heading {
    version: u64,
    /// Only a survey has them.
    flows: Option<IgnoredAny>,
}

impl Saved {
    /// Reads the file, and refuses one that is damaged or of another version.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bad = |cause: String, fix| refusal(path, &cause, fix);
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(LONGEST + 1)));
        let text = text.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                bad("is not UTF-8 text".into(), "name the file as `--save` wrote it")
            }
            _ => bad(format!("cannot be read: {error}"), SAVE),
        })?;
        if text.len() as u64 > LONGEST {
            return Err(bad("is longer than 256 MiB".into(), SAVE));
        }
        decode(path, &text)
    }
}

pub(crate) fn decode(path: &Path, text: &str) -> Result<Saved, Error> {
    let bad = |cause: String, fix| refusal(path, &cause, fix);
    let text = text.trim_start_matches('\u{feff}');
    let unreadable = |error: serde_json::Error| match error.is_eof() {
        true => bad("is empty or cut short".into(), "save or copy it again"),
        false => bad(format!("is not a saved selftest or survey: {error}"), SAVE),
    };
    let Heading { version, flows } = serde_json::from_str(text).map_err(unreadable)?;
    if version != VERSION {
        let cause = format!("has version {version} of the format, and this lnet reads {VERSION}");
        return Err(bad(cause, "open it with the lnet that wrote it"));
    }
    let saved = match flows {
        None => Saved::Selftest(serde_json::from_str(text).map_err(unreadable)?),
        Some(_) => Saved::Survey(serde_json::from_str(text).map_err(unreadable)?),
    };
    match rates(&saved).into_iter().find(|rate| !(0.0..1e15).contains(rate)) {
        Some(rate) => Err(bad(format!("is damaged: it holds the impossible rate {rate:e}"), SAVE)),
        None => Ok(saved),
    }
}

fn rates(saved: &Saved) -> Vec<f64> {
    match saved {
        Saved::Selftest(report) => (report.runs.iter().chain(&report.raw))
            .flat_map(|run| run.slices_ops_per_s.iter().chain([&run.ops_per_s]).copied())
            .collect(),
        Saved::Survey(report) => {
            let of_nodes = report.nodes.iter().flat_map(|node| [node.send, node.receive]);
            let of_flows = report.flows.iter().map(|flow| flow.rate);
            of_nodes.chain(of_flows).chain([report.typical, report.total]).flatten().collect()
        }
    }
}

fn refusal(path: &Path, cause: &str, fix: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{} {}", file_name(path), printable(cause)))
        .with_fix(fix)
}
