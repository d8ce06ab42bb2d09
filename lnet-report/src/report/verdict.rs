//! The sentence that compares networks.

use std::collections::HashSet;

use lnet_facts::text::{Figure, Size};
use lnet_selftest::Test;

use super::{Report, Run};

impl Report {
    /// Compares the fastest network with the slowest, or with the fastest of another driver, on
    /// the largest work that both completed.
    pub(crate) fn compare(&self) -> Option<String> {
        let sound = || self.runs.iter().filter(|run| run.errors == 0 && run.ops > 0);
        let mut candidates: Vec<_> = sound().collect();
        candidates.sort_by_key(|run| std::cmp::Reverse(run.size));
        candidates.into_iter().find_map(|work| {
            let mut same: Vec<_> =
                sound().filter(|run| (run.test, run.size) == (work.test, work.size)).collect();
            same.sort_by(|a, b| b.ops_per_s.total_cmp(&a.ops_per_s));
            // In a sweep, each network stands for its best.
            let mut seen = HashSet::new();
            same.retain(|run| seen.insert(&run.net));
            // Shared memory is no network, so it counts only where there are not two of those.
            if same.len() > 2 {
                same.retain(|run| run.driver != Run::SHM);
            }
            let (fastest, rest) = same.split_first()?;
            let other = rest.iter().find(|run| run.driver != fastest.driver).or(rest.last())?;
            Some(sentence(fastest, other))
        })
    }
}

fn sentence(fast: &Run, slow: &Run) -> String {
    let (speed, name, other) = (Figure(fast.ops_per_s / slow.ops_per_s), &fast.net, &slow.net);
    if fast.test == Test::Ping {
        return format!("{name} completes {speed} times as many pings as {other}.");
    }
    let ratio = |cost: fn(&Run) -> Option<f64>| {
        Some(cost(fast)? / cost(slow)?).filter(|ratio| ratio.is_finite())
    };
    let costs = [
        (ratio(|run| run.host_cpu_s_per_gib), "host"),
        (ratio(|run| run.cpu_s_per_gib), "process"),
        (ratio(|run| run.client_cpu_s_per_gib), "client's host"),
    ];
    let phrase = |(ratio, whose): (Option<f64>, _)| {
        Some(format!(", at {} times the {whose} CPU per GiB", Figure(ratio?)))
    };
    let cost = costs.into_iter().find_map(phrase).unwrap_or_default();
    format!(
        "For {} {}s, {name} is {speed} times as fast as {other}{cost}.",
        Size(fast.size),
        fast.test
    )
}
