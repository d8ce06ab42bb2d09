//! From the clocks of many nodes to the cost of one run.

use std::collections::BTreeMap;

use lnet_selftest::{Test, cpu::Clocks, sample::Sample};

use crate::{Cpu, CpuTime};

/// Other load above this many cores makes a host's figure doubtful.
const QUIET_CORES: f64 = 0.25;

/// One reading of every node. A kernel gives none.
pub(super) struct Samples {
    pub(super) clients: Vec<Option<Sample>>,
    pub(super) servers: Vec<Option<Sample>>,
}

impl Samples {
    pub(super) fn all(&self) -> impl Iterator<Item = &Sample> {
        self.clients.iter().chain(&self.servers).flatten()
    }

    pub(super) fn share_a_host(&self) -> bool {
        let mut servers = self.servers.iter().flatten().filter(|server| server.host.is_some());
        servers.any(|server| self.clients.iter().flatten().any(|client| client.host == server.host))
    }
}

/// What each node spent between two readings. A side is known only if all of its nodes are.
#[derive(Default)]
pub(super) struct Usage {
    clients: Option<Vec<Spent>>,
    servers: Option<Vec<Spent>>,
}

struct Spent {
    process: u64,
    is_kernel: bool,
    host: String,
    clocks: Clocks,
    /// Of its busiest thread, and of the core with the most interrupts.
    utilisation: [Option<f64>; 2],
    paused_s: f64,
    zero_copy_bytes: Option<u64>,
}

/// How many cores each host keeps busy at rest.
pub(super) struct Baseline(BTreeMap<String, f64>);

impl Usage {
    pub(super) fn between(before: &Samples, after: &Samples) -> Self {
        let side = |before: &[Option<Sample>], after: &[Option<Sample>]| {
            let spent = |(before, after): (&Option<Sample>, &Option<Sample>)| {
                let (before, after) = (before.as_ref()?, after.as_ref()?);
                let clocks = after.clocks?.since(before.clocks?);
                Some(Spent {
                    process: after.process,
                    is_kernel: after.is_kernel,
                    host: after.host.clone().unwrap_or_else(|| after.process.to_string()),
                    clocks,
                    utilisation: after.utilisation.since(&before.utilisation, clocks.wall_s),
                    paused_s: after.paused_s - before.paused_s,
                    zero_copy_bytes: after
                        .zero_copy_bytes
                        .zip(before.zero_copy_bytes)
                        .map(|(after, before)| after.saturating_sub(before)),
                })
            };
            before.iter().zip(after).map(spent).collect()
        };
        Self {
            clients: side(&before.clients, &after.clients),
            servers: side(&before.servers, &after.servers),
        }
    }

    pub(super) fn by_role(&self) -> Cpu {
        let time = |side: &Vec<Spent>| CpuTime {
            user_s: processes(side).map(|clocks| clocks.user_s).sum(),
            system_s: processes(side).map(|clocks| clocks.system_s).sum(),
            host_s: hosts(side).map(|(_, clocks)| clocks.host_s).sum(),
            busiest_thread: side.iter().filter_map(|spent| spent.utilisation[0]).reduce(f64::max),
            busiest_interrupts: side
                .iter()
                .filter_map(|spent| spent.utilisation[1])
                .reduce(f64::max),
            paused_s: side.iter().map(|spent| spent.paused_s).reduce(f64::max),
        };
        Cpu { client: self.clients.as_ref().map(time), server: self.servers.as_ref().map(time) }
    }

    /// What the nodes that send in these tests sent without a copy, if all of them tell.
    pub(super) fn zero_copy_bytes(&self, tests: impl Iterator<Item = Test>) -> Option<u64> {
        let mut senders = BTreeMap::new();
        for test in tests {
            for spent in if test == Test::Read { &self.servers } else { &self.clients }.as_ref()? {
                senders.insert(spent.process, spent.zero_copy_bytes?);
            }
        }
        Some(senders.into_values().fold(0, u64::saturating_add))
    }

    pub(super) fn process_seconds(&self) -> Option<f64> {
        Some(process_seconds(self.both()?))
    }

    pub(super) fn host_seconds(&self, baseline: &Baseline) -> Option<f64> {
        baseline.seconds_above(self.both()?)
    }

    pub(super) fn client_host_seconds(&self, baseline: &Baseline) -> Option<f64> {
        baseline.seconds_above(self.clients.as_ref()?.iter())
    }

    fn both(&self) -> Option<impl Iterator<Item = &Spent> + Clone> {
        Some(self.clients.as_ref()?.iter().chain(self.servers.as_ref()?))
    }
}

impl Baseline {
    pub(super) fn new(at_rest: &Usage) -> Self {
        let known = at_rest.clients.iter().chain(&at_rest.servers).flatten();
        let cores = |(host, clocks): (&str, Clocks)| {
            let cores = clocks.host_s? / clocks.wall_s;
            cores.is_finite().then(|| (host.to_owned(), cores))
        };
        Self(hosts(known).filter_map(cores).collect())
    }

    /// The hosts' busy time above their baseline. It includes the processes' time, which is
    /// measured more finely, so it is never put below that. A kernel's own time is not.
    fn seconds_above<'a>(&self, spent: impl Iterator<Item = &'a Spent> + Clone) -> Option<f64> {
        let above = |(host, clocks): (&str, Clocks)| {
            Some(clocks.host_s? - self.0.get(host)? * clocks.wall_s)
        };
        let busy: f64 = hosts(spent.clone()).map(above).sum::<Option<f64>>()?;
        Some(busy.max(process_seconds(spent.filter(|spent| !spent.is_kernel))))
    }

    pub(super) fn warning(&self) -> Option<String> {
        self.0.values().any(|&cores| cores > QUIET_CORES).then(|| {
            "other work was keeping a host busy, so the hosts' CPU cost is unreliable".into()
        })
    }
}

fn process_seconds<'a>(spent: impl IntoIterator<Item = &'a Spent>) -> f64 {
    processes(spent).map(|clocks| clocks.user_s + clocks.system_s).sum()
}

fn processes<'a>(spent: impl IntoIterator<Item = &'a Spent>) -> impl Iterator<Item = Clocks> {
    let distinct: BTreeMap<_, _> =
        spent.into_iter().map(|spent| (spent.process, spent.clocks)).collect();
    distinct.into_values()
}

fn hosts<'a>(
    spent: impl IntoIterator<Item = &'a Spent>,
) -> impl Iterator<Item = (&'a str, Clocks)> {
    let distinct: BTreeMap<_, _> =
        spent.into_iter().map(|spent| (&*spent.host, spent.clocks)).collect();
    distinct.into_iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client and a server that each spend 1 s, in 2 s, on hosts that are busy for `host_s`.
    fn usage(hosts: [Option<&str>; 2], host_s: f64) -> Usage {
        let at = |clocks: Clocks| {
            let [clients, servers] = [0, 1].map(|process| {
                let host = hosts[process].map(String::from);
                let sample = Sample {
                    clocks: Some(clocks),
                    host,
                    process: process as u64,
                    ..Sample::default()
                };
                vec![hosts[process].map(|_| sample)]
            });
            Samples { clients, servers }
        };
        let end = Clocks { wall_s: 2.0, user_s: 0.25, system_s: 0.75, host_s: Some(host_s) };
        Usage::between(&at(Clocks { host_s: Some(0.0), ..Clocks::default() }), &at(end))
    }

    #[test]
    fn a_shared_host_counts_once_and_its_baseline_is_taken_off() {
        for (hosts, expected) in [([Some("a"), Some("b")], 5.0), ([Some("a"), Some("a")], 2.5)] {
            let baseline = Baseline::new(&usage(hosts, 0.5));
            assert_eq!(usage(hosts, 3.0).host_seconds(&baseline), Some(expected));
            assert_eq!(usage(hosts, 3.0).process_seconds(), Some(2.0));
            assert!(baseline.warning().is_none());
        }
        assert!(Baseline::new(&usage([Some("a"); 2], 1.0)).warning().is_some());
    }

    #[test]
    fn a_kernels_cost_is_unknown_and_so_is_the_total() {
        let usage = usage([Some("a"), None], 3.0);
        assert!(usage.by_role().client.is_some() && usage.by_role().server.is_none());
        assert_eq!(
            (usage.process_seconds(), usage.host_seconds(&Baseline::new(&usage))),
            (None, None)
        );
    }
}
