//! What has changed between two saved results.

mod layout;
mod results;
mod selftests;
mod settings;
mod surveys;

use std::path::Path;

use lnet_core::{Error, ErrorKind};
use lnet_facts::text::{file_name, printable};
use serde::Serialize;

use crate::Saved;

/// Two selftests or two surveys, side by side. It serialises as `lnet compare --json` prints it.
#[derive(Serialize)]
pub struct Comparison<'a>(Kind<'a>);

#[derive(Serialize)]
#[serde(untagged)]
enum Kind<'a> {
    Selftests(selftests::Comparison<'a>),
    Surveys(surveys::Comparison<'a>),
}

impl<'a> Comparison<'a> {
    /// Compares an earlier result with a later one, each with its file's name.
    ///
    /// `tolerance` is the share by which a rate may drop, beyond the noise of the measurements.
    pub fn new(both: [(&Path, &'a Saved); 2], tolerance: f64) -> Result<Self, Error> {
        let [(a_file, a), (b_file, b)] = both;
        Ok(Self(match (a, b) {
            (Saved::Selftest(a), Saved::Selftest(b)) => {
                Kind::Selftests(selftests::Comparison::new([(a_file, a), (b_file, b)], tolerance)?)
            }
            (Saved::Survey(a), Saved::Survey(b)) => {
                Kind::Surveys(surveys::Comparison::new([(a_file, a), (b_file, b)], tolerance)?)
            }
            _ => {
                let (a, b) = (file_name(a_file), file_name(b_file));
                let cause = format!("one of {a} and {b} is a selftest, and the other a survey");
                return Err(
                    Error::new(ErrorKind::InvalidInput, cause).with_fix("name two of one kind")
                );
            }
        }))
    }

    /// Whether the later result is worse than the noise and the tolerance allow.
    pub fn is_regression(&self) -> bool {
        match &self.0 {
            Kind::Selftests(it) => it.regression,
            Kind::Surveys(it) => it.regression,
        }
    }

    /// The reasons to doubt the verdict.
    pub fn warnings(&self) -> &[String] {
        match &self.0 {
            Kind::Selftests(it) => &it.warnings,
            Kind::Surveys(it) => &it.warnings,
        }
    }

    /// As a table for a terminal.
    pub fn text(&self) -> String {
        match &self.0 {
            Kind::Selftests(it) => it.text(),
            Kind::Surveys(it) => it.text(),
        }
    }

    /// As CSV.
    pub fn csv(&self) -> String {
        match &self.0 {
            Kind::Selftests(it) => it.csv(),
            Kind::Surveys(it) => it.csv(),
        }
    }
}

#[derive(Serialize)]
struct Source<'a> {
    file: String,
    started: Option<&'a str>,
}

impl Source<'_> {
    /// As in `A: before.json, 2026-01-05T10:00:00Z`.
    fn line(&self, name: &str) -> String {
        let started = self.started.map_or(String::new(), |time| format!(", {time}"));
        printable(&format!("{name}: {}{started}", self.file))
    }
}
