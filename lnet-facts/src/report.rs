//! What a doctor found. It serialises as `lnet doctor --json` prints it.

use std::cmp::Reverse;
use std::fmt;

use lnet_config::fold_names;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// How well something is, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It was read, and is fine.
    Ok,
    /// It could not be read or tried.
    Unknown,
    /// It costs speed, or fails for some uses.
    Warn,
    /// What was asked for does not work.
    Fail,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One observation. Its texts are safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How well it is.
    pub status: Status,
    /// What was seen.
    pub found: String,
    /// What to do about it, or nothing.
    pub fix: String,
    /// In a report on several hosts, those for which it holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
}

impl Finding {
    /// A finding with no fix yet.
    pub fn new(status: Status, found: impl AsRef<str>) -> Self {
        Self { status, found: printable(found.as_ref()), fix: String::new(), hosts: Vec::new() }
    }

    /// Something that is fine.
    pub fn ok(found: impl AsRef<str>) -> Self {
        Self::new(Status::Ok, found)
    }

    /// Something that could not be read or tried.
    pub fn unknown(found: impl AsRef<str>) -> Self {
        Self::new(Status::Unknown, found)
    }

    /// Something that costs speed, or fails for some uses.
    pub fn warn(found: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Status::Warn, found).with_fix(fix)
    }

    /// Something that does not work.
    pub fn fail(found: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Status::Fail, found).with_fix(fix)
    }

    /// Says what to do about it.
    #[must_use]
    pub fn with_fix(self, fix: impl AsRef<str>) -> Self {
        Self { fix: printable(fix.as_ref()), ..self }
    }

    /// What was seen, after the hosts on which it was.
    fn found_where(&self) -> String {
        match self.hosts.is_empty() {
            true => self.found.clone(),
            false => format!("{}: {}", printable(&fold_names(&self.hosts)), self.found),
        }
    }
}

/// The findings on one topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Check {
    /// The topic, such as `memlock`.
    pub id: String,
    /// That of its worst finding.
    pub status: Status,
    /// The findings that are not fine, worst first, or else all of them.
    pub found: String,
    /// Their fixes, or nothing.
    pub fix: String,
    /// Each finding, in the order in which it was made.
    pub findings: Vec<Finding>,
}

impl Check {
    fn new(id: &str, mut findings: Vec<Finding>) -> Self {
        keep_first(&mut findings);
        let status = findings.iter().map(|one| one.status).max().unwrap_or(Status::Unknown);
        let mut told: Vec<_> = findings
            .iter()
            .filter(|one| one.status != Status::Ok || status == Status::Ok)
            .collect();
        told.sort_by_key(|one| Reverse(one.status));
        let join = |text: fn(&Finding) -> String| {
            let mut texts =
                told.iter().map(|one| text(one)).filter(|text| !text.is_empty()).collect();
            keep_first(&mut texts);
            texts.join("; ")
        };
        let (found, fix) = (join(Finding::found_where), join(|one| one.fix.clone()));
        Self { id: id.into(), status, found, fix, findings }
    }
}

/// Two networks on one interface would say everything about it twice.
fn keep_first<T: PartialEq>(items: &mut Vec<T>) {
    for item in std::mem::take(items) {
        if !items.contains(&item) {
            items.push(item);
        }
    }
}

/// Every check, each id once. It displays as a table, with `{:#}` in colour.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The checks.
    pub checks: Vec<Check>,
}

impl Report {
    /// Adds to the check with this id, or makes it.
    pub fn add(&mut self, id: &str, findings: impl IntoIterator<Item = Finding>) {
        match self.checks.iter_mut().find(|check| check.id == id) {
            Some(check) => {
                *check = Check::new(id, check.findings.drain(..).chain(findings).collect());
            }
            None => self.checks.push(Check::new(id, findings.into_iter().collect())),
        }
    }

    /// The checks that have this status.
    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.status == status)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
        for check in &self.checks {
            for (index, finding @ Finding { status, fix, .. }) in check.findings.iter().enumerate()
            {
                let id = if index == 0 { &*check.id } else { "" };
                let mut word = format!("{:7}", status.to_string());
                if f.alternate() {
                    word = format!(
                        "\x1b[{}m{word}\x1b[0m",
                        ["32", "2", "33", "1;31"][*status as usize]
                    );
                }
                writeln!(f, "{id:width$}  {word}  {}", finding.found_where())?;
                if !fix.is_empty() {
                    writeln!(f, "{:width$}  {:>7}  {fix}", "", "fix:")?;
                }
            }
        }
        let count = |status| {
            let ids: Vec<_> = self.with_status(status).map(|check| &*check.id).collect();
            match status {
                Status::Fail | Status::Warn if !ids.is_empty() => {
                    format!("{} {status} ({})", ids.len(), ids.join(", "))
                }
                _ => format!("{} {status}", ids.len()),
            }
        };
        let counts = [Status::Fail, Status::Warn, Status::Unknown, Status::Ok].map(count);
        writeln!(f, "\n{}", counts.join(", "))
    }
}
