//! One report for many hosts, in which equal findings stand once.

use crate::{Finding, Report, Status};

/// What was found on one host, or on the way to it.
pub struct HostReport {
    /// The host's name.
    pub name: String,
    /// Its addresses, and other words that stand for it in the findings.
    pub aliases: Vec<String>,
    /// Its checks.
    pub report: Report,
}

/// Findings that are equal but for their hosts' names.
struct Group {
    check: String,
    general: Finding,
    first: Finding,
    hosts: Vec<String>,
}

impl Report {
    /// Joins the findings that differ only in their host's name or addresses, for which `HOST`
    /// then stands. Those that are fine may also differ in the times that they took.
    pub fn fold(reports: Vec<HostReport>) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        for HostReport { name, mut aliases, report } in reports {
            aliases.push(name.clone());
            aliases.sort_by_key(|alias| std::cmp::Reverse(alias.len()));
            for check in report.checks {
                for first in check.findings {
                    let general = generalise(&first, &aliases);
                    match groups.iter_mut().find(|it| it.check == check.id && it.general == general)
                    {
                        Some(group) if group.hosts.last() == Some(&name) => {}
                        Some(group) => group.hosts.push(name.clone()),
                        None => groups.push(Group {
                            check: check.id.clone(),
                            general,
                            first,
                            hosts: vec![name.clone()],
                        }),
                    }
                }
            }
        }
        let mut folded = Self::default();
        for Group { check, general, first, hosts } in groups {
            let finding = if hosts.len() > 1 { general } else { first };
            // Another host's texts have yet to be made safe to print.
            let finding = Finding::new(finding.status, finding.found).with_fix(finding.fix);
            folded.add(&check, [Finding { hosts, ..finding }]);
        }
        folded
    }
}

fn generalise(finding: &Finding, aliases: &[String]) -> Finding {
    let [found, fix] = [&finding.found, &finding.fix].map(|text| {
        aliases.iter().fold(text.clone(), |text, alias| replace_word(&text, alias, "HOST"))
    });
    let found = if finding.status == Status::Ok { without_time(&found).into() } else { found };
    Finding { found, fix, ..finding.clone() }
}

fn replace_word(text: &str, word: &str, with: &str) -> String {
    let (mut replaced, mut end) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            replaced.extend([&text[end..start], with]);
            end = start + word.len();
        }
    }
    replaced + &text[end..]
}

/// Cuts off an ending such as ` in 52 µs` or `, in 1.2ms`.
fn without_time(text: &str) -> &str {
    let is_time = |time: &str| {
        let unit = time.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == ' ');
        unit.len() < time.len() && ["µs", "ms", "s"].contains(&unit)
    };
    let cut = text.rsplit_once(" in ").filter(|(_, time)| is_time(time));
    cut.map_or(text, |(rest, _)| rest.trim_end_matches(','))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odd_host_stands_out() {
        let host = |number: u32| {
            let mut report = Report::default();
            report.add(
                "mtu",
                [Finding::ok(format!("MTU {}", if number == 2 { 1500 } else { 9000 }))],
            );
            report.add(
                "peer",
                [Finding::ok(format!("10.0.0.{number} answered 10.0.0.100 in {number}7 µs"))],
            );
            HostReport {
                name: format!("n0{number}"),
                aliases: vec![format!("10.0.0.{number}")],
                report,
            }
        };
        let report = Report::fold((1..=4).map(host).collect());
        assert_eq!(report.checks[0].found, "n[01,03-04]: MTU 9000; n02: MTU 1500");
        assert_eq!(report.checks[1].found, "n[01-04]: HOST answered 10.0.0.100");
        assert_eq!(report.checks[0].findings[1].hosts, ["n02"]);
    }
}
