//! What differs in how two selftests were set up.

use std::collections::BTreeSet;

use lnet_facts::text::printable;
use lnet_report::{Host, Report, Role};
use serde::Serialize;

use super::results::Row;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Change {
    /// As in `server node02`, or `test` for the selftest's own options.
    pub(super) of: String,
    pub(super) name: String,
    pub(super) a: Option<String>,
    pub(super) b: Option<String>,
}

/// The changes, and warnings of what could not be compared.
pub(super) fn compare(a: &Report, b: &Report, rows: &[Row<'_>]) -> (Vec<Change>, Vec<String>) {
    let (mut changes, mut warnings) = (Vec::from_iter(of_the_test(rows)), Vec::new());
    for (name, report) in [("A", a), ("B", b)] {
        warnings.extend(report.hosts.is_empty().then(|| format!("{name} holds no settings")));
    }
    if !warnings.is_empty() {
        return (changes, warnings);
    }
    for (role, earlier, later) in
        [Role::Client, Role::Server].into_iter().flat_map(|role| pairs(a, b, role))
    {
        let name = &later.or(earlier).expect("a pair has a host").name;
        let of = format!("{role} {name}");
        let mut differ = |name: &str, [a, b]: [Option<String>; 2]| {
            changes.extend((a != b).then(|| Change { of: of.clone(), name: name.into(), a, b }));
        };
        differ("host", [earlier, later].map(|host| Some(host?.name.clone())));
        let (Some(earlier), Some(later)) = (earlier, later) else { continue };
        let both = [earlier, later];
        differ("nids", both.map(|host| Some(host.nids.join(" "))));
        differ(
            "lnet",
            both.map(|host| Some(if host.kernel { "kernel" } else { "user space" }.into())),
        );
        if both.iter().any(|host| host.settings.is_empty()) {
            warnings.push(printable(&format!("the settings of {of} are not known")));
            continue;
        }
        for key in BTreeSet::from_iter(both.iter().flat_map(|host| host.settings.keys())) {
            differ(key, both.map(|host| host.settings.get(key).cloned()));
        }
    }
    (changes, warnings)
}

/// Hosts of the same name belong together, and the rest go in their order.
fn pairs<'a>(
    a: &'a Report,
    b: &'a Report,
    role: Role,
) -> Vec<(Role, Option<&'a Host>, Option<&'a Host>)> {
    let side = |report: &'a Report| report.hosts.iter().filter(move |host| host.role == role);
    let mut later: Vec<_> = side(b).map(Some).collect();
    let mut pairs = Vec::new();
    for host in side(a) {
        let namesake =
            later.iter_mut().find_map(|other| other.take_if(|other| other.name == host.name));
        pairs.push((role, Some(host), namesake));
    }
    let mut rest = later.into_iter().flatten();
    pairs.iter_mut().filter(|pair| pair.2.is_none()).for_each(|pair| pair.2 = rest.next());
    pairs.extend(rest.map(|host| (role, None, Some(host))));
    pairs
}

fn of_the_test(rows: &[Row<'_>]) -> BTreeSet<Change> {
    let mut changes = BTreeSet::new();
    for (a, b) in rows.iter().filter_map(|row| row.a.zip(row.b)) {
        let both = [a.run, b.run];
        let options = [
            ("concurrency", both.map(|run| run.concurrency.to_string())),
            ("check", both.map(|run| format!("{:?}", run.check).to_lowercase())),
        ];
        for (name, [a, b]) in options.into_iter().filter(|(_, [a, b])| a != b) {
            changes.insert(Change { of: "test".into(), name: name.into(), a: Some(a), b: Some(b) });
        }
    }
    changes
}
