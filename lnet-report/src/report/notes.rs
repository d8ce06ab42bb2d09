//! The sentences under the table.

use std::cmp::Reverse;

use lnet_facts::text::{Figure, Rate};
use lnet_selftest::Check;

use super::{LimitKind, Report, Run};

impl Report {
    /// The verdict, and LNet against each network's raw figure.
    pub fn conclusions(&self) -> Vec<String> {
        let largest = self.raw.iter().map(|raw| raw.size).max();
        let against = |raw: &Run| {
            let same =
                |run: &&Run| (&run.net, run.test, run.size) == (&raw.net, raw.test, raw.size);
            let best =
                self.runs.iter().filter(same).max_by(|a, b| a.mib_per_s.total_cmp(&b.mib_per_s))?;
            let bare = if raw.driver == "tcp" { "a bare socket" } else { "bare RDMA WRITEs" };
            let rails = best.rails.as_ref().map_or(1, Vec::len);
            let on_one =
                if rails > 1 { format!(" on one of its {rails} rails") } else { String::new() };
            let ratio = Figure(best.mib_per_s / raw.mib_per_s);
            Some(format!(
                "For {}s on {}, LNet reaches {ratio} times the rate of {bare}{on_one}.",
                raw.work(),
                raw.net
            ))
        };
        let raw = self.raw.iter().filter(|raw| Some(raw.size) == largest && raw.bytes > 0);
        self.verdict.iter().cloned().chain(raw.filter_map(against)).collect()
    }

    /// Each network's ceiling, and each of its limits on the largest work that met it.
    pub fn explanations(&self) -> Vec<String> {
        let mut nets: Vec<_> = self.runs.iter().map(|run| &run.net).collect();
        nets.dedup();
        let mut lines = Vec::new();
        for net in nets {
            let mut runs: Vec<_> = self.runs.iter().filter(|run| run.net == *net).collect();
            runs.sort_by_key(|run| Reverse((run.size, run.concurrency)));
            lines.extend(match (&runs[0].ceiling, &runs[0].no_ceiling) {
                (Some(ceiling), _) => Some(format!(
                    "{net}: the ceiling is {} MiB/s ({}), set by {}.",
                    Figure(ceiling.mib_per_s),
                    Rate::of_mib(ceiling.mib_per_s),
                    ceiling.reason
                )),
                (None, why) => {
                    why.as_ref().map(|why| format!("{net}: no ceiling is known, because {why}."))
                }
            });
            let mut told = vec![LimitKind::Unknown];
            for run in runs {
                let Some(limit) = run.limit.as_ref().filter(|limit| !told.contains(&limit.kind))
                else {
                    continue;
                };
                told.push(limit.kind);
                let depth = if self.is_sweep() {
                    format!(", {} in flight", run.concurrency)
                } else {
                    String::new()
                };
                lines.push(format!("{net}, {}{depth}: {}.", run.work(), limit.reason));
            }
        }
        lines
    }

    /// What "no errors" says of the data.
    fn verification(&self) -> Option<String> {
        let bulk = || self.runs.iter().filter(|run| run.bytes > 0);
        let bytes = bulk().map(|run| run.verified_bytes).sum::<Option<u64>>()?;
        let mib = Figure(bytes as f64 / f64::from(1 << 20));
        let more = "--check full verifies the measured runs too";
        Some(match bulk().next()?.check {
            _ if bulk().any(|run| run.errors > 0) => return None,
            Check::Full => format!("data: every byte was verified, {mib} MiB in all."),
            _ if bytes > 0 => {
                format!("data: every byte of the warm-ups was verified, {mib} MiB in all; {more}.")
            }
            Check::None => "data: none was verified, since there was no warm-up.".into(),
            _ => "data: only the ends of each 4 KiB were verified.".into(),
        })
    }

    /// The labels' meanings, the warnings, and what was left out.
    pub fn caveats(&self) -> Vec<String> {
        let software =
            "the CPU does the NIC's work, so this cannot show a NIC's speed or its CPU saving";
        let labels = [
            (
                Run::KERNEL,
                "this host's kernel LNet did the work, and is charged with all of the host's time in the kernel",
            ),
            (Run::SOFT_ROCE, software),
            (Run::SOFT_IWARP, software),
            (Run::LOOPBACK, "both ends are on this host, so this measures its CPU and no network"),
            (Run::SAME_HOST, "both ends share one host's CPUs"),
            (
                Run::ZERO_COPY,
                "the sender lent its buffers to the kernel, which reported no copy for most of the data",
            ),
        ];
        let labels =
            labels.iter().filter(|(label, _)| self.runs.iter().any(|run| run.has_label(label)));
        let mut notes: Vec<_> =
            labels.map(|(label, meaning)| format!("{label}: {meaning}.")).collect();
        notes.extend(self.verification());
        notes.extend(self.warnings.iter().map(|warning| format!("warning: {warning}.")));
        notes.extend(
            self.skipped.iter().map(|skip| format!("skipped {}: {}.", skip.driver, skip.reason)),
        );
        notes.extend(
            self.interrupted.then(|| "Interrupted: this is what was measured until then.".into()),
        );
        notes
    }
}
