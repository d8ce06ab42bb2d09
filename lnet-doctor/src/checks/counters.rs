//! `counters`: what has gone wrong since boot, and what is going wrong now.

use lnet_facts::text::list;

use super::Case;
use crate::{Counter, CounterKind, Counters, Finding};

/// A healthy interface drops a few frames, such as those of protocols that it does not speak.
const STRAY: u64 = 10;
/// Plugging a cable in damages a few.
const STRAY_ERRORS_SINCE_BOOT: u64 = 100;
const MOST_NAMED: usize = 6;

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let now = case.counters();
    if now.iter().all(is_tcp) {
        return vec![Finding::unknown("no interface's counters can be read")];
    }
    let risen = case.doctor.earlier.as_ref().map(|earlier| now.since(earlier)).unwrap_or_default();
    let kinds = [
        (
            CounterKind::Error,
            "errors",
            "reseat or replace the cable, and read the switch port's counters",
        ),
        (
            CounterKind::Drop,
            "drops",
            "see `ethtool -S INTERFACE`; enlarge the ring with `sudo ethtool -G INTERFACE rx SIZE`",
        ),
        (
            CounterKind::Retry,
            "retries",
            "packets are being lost: see the `lossless` and `mtu` checks, on both hosts",
        ),
        (CounterKind::Pause, "pauses", ""),
        (CounterKind::Congestion, "congestion notices", ""),
    ];
    let mut findings = Vec::new();
    for (kind, word, fix) in kinds {
        let (total, rise) = (largest(&now, kind), largest(&risen, kind));
        // Pauses and notices are a fabric's way to avoid loss, and TCP's retries may be on any path.
        let least = if kind == CounterKind::Error { 1 } else { STRAY };
        let is_rising = |rise: &&Counter| rise.value >= least && !is_tcp(rise) && !fix.is_empty();
        let is_grave = |total: &&Counter| {
            kind == CounterKind::Error && total.value >= STRAY_ERRORS_SINCE_BOOT
                || total.name.contains("_exceeded")
        };
        let mut found = format!("{word} since boot: {}", named(&total, ""));
        if !rise.is_empty() {
            found += &format!(", and rising now: {}", named(&rise, "+"));
        }
        if rise.iter().any(is_rising) || total.iter().any(is_grave) {
            findings.push(Finding::warn(found, fix));
        } else if !total.is_empty() {
            findings.push(Finding::ok(found));
        }
    }
    for device in case.o2ib_rails().flat_map(|rail| case.system.devices_that_hide_loss(rail.name()))
    {
        let found =
            format!("{device} has no counter of retries with a known name, so loss may not show");
        findings.push(
            Finding::unknown(found).with_fix(format!("read `rdma statistic show link {device}/1`")),
        );
    }
    if findings.is_empty() {
        let count = now.iter().count();
        findings.push(Finding::ok(format!(
            "all {count} counters of drops, errors, pauses and retries are zero"
        )));
    }
    findings
}

fn is_tcp(counter: &Counter) -> bool {
    counter.name.starts_with("tcp.")
}

fn largest(counters: &Counters, kind: CounterKind) -> Vec<&Counter> {
    let mut all: Vec<_> = counters.iter().filter(|one| one.kind == kind && one.value > 0).collect();
    all.sort_by_key(|one| std::cmp::Reverse(one.value));
    all
}

fn named(counters: &[&Counter], sign: &str) -> String {
    let named =
        counters.iter().take(MOST_NAMED).map(|one| format!("{} {sign}{}", one.name, one.value));
    let more = counters.len().checked_sub(MOST_NAMED).filter(|&more| more > 0);
    list(named.chain(more.map(|more| format!("and {more} more"))))
}
