//! The results of a selftest. They serialise as `lnet selftest --json` prints them.
//!
//! Stored reports are read back, so a new field needs a default.

mod context;
mod course;
mod notes;
mod table;
mod verdict;

use std::{collections::HashMap, fmt};

use hdrhistogram::Histogram;
use lnet_core::Error;
use lnet_facts::text::Size;
use lnet_selftest::{Check, Stall, Test};
use serde::{Deserialize, Serialize};

pub use self::{
    context::{Ceiling, CounterRise, Finding, Host, Limit, LimitKind, Role},
    course::{Directions, Interval, NodeRate},
};

/// Everything that a selftest found. It displays as a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the serialised form.
    pub version: u32,
    /// One for each network, test and size.
    pub runs: Vec<Run>,
    /// Drivers that were not measured.
    pub skipped: Vec<Skipped>,
    /// Networks whose runs ended early, or fell short of what was expected.
    pub failures: Vec<Failure>,
    /// What limits the figures, or casts doubt on them.
    pub warnings: Vec<String>,
    /// One sentence that compares the networks, if there are several.
    pub verdict: Option<String>,
    /// Whether it was stopped before its end.
    pub interrupted: bool,
    /// Runs that bypassed LNet: a bare socket, or bare RDMA WRITEs.
    #[serde(default)]
    pub raw: Vec<Run>,
    /// The hosts and their settings, which the `lnet` command gathers.
    #[serde(default)]
    pub hosts: Vec<Host>,
    /// When it began, in RFC 3339's form, which the `lnet` command records.
    #[serde(default)]
    pub started: Option<String>,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            version: 1,
            runs: Vec::new(),
            skipped: Vec::new(),
            failures: Vec::new(),
            warnings: Vec::new(),
            verdict: None,
            interrupted: false,
            raw: Vec::new(),
            hosts: Vec::new(),
            started: None,
        }
    }
}

impl Report {
    /// Every run, LNet's and raw, with the same work on different networks side by side.
    pub fn side_by_side(&self) -> Vec<&Run> {
        let (mut firsts, mut runs) = (HashMap::new(), Vec::new());
        for run in self.runs.iter().chain(&self.raw) {
            let next = firsts.len();
            runs.push((*firsts.entry((run.test, run.size)).or_insert(next), run));
        }
        runs.sort_by_key(|&(first, _)| first);
        runs.into_iter().map(|(_, run)| run).collect()
    }

    pub(crate) fn warn(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
    }
}

/// One test at one size on one network. What cannot be known is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Run {
    /// The type of network, such as `o2ib`. With all rails, those that were used: `o2ib+tcp`.
    pub driver: String,
    /// The network, such as `o2ib1`. With all rails, those that were used: `o2ib1+tcp`.
    pub net: String,
    /// The test.
    pub test: Test,
    /// The bytes in one operation. 0 for a ping.
    pub size: usize,
    /// The operations that were in flight from each client to each server.
    pub concurrency: usize,
    /// The time measured.
    pub seconds: f64,
    /// The operations that succeeded in it.
    pub ops: u64,
    /// Their payload, which the far side confirmed.
    pub bytes: u64,
    /// The operations that failed.
    pub errors: u64,
    /// The operations and control requests that were reissued and then succeeded.
    pub retries: u64,
    /// The longest time in which a client completed no operation.
    pub longest_stall_s: Option<f64>,
    /// Throughput.
    pub mib_per_s: f64,
    /// The rate of operations.
    pub ops_per_s: f64,
    /// The time from a request to its reply, queueing included.
    pub latency_us: Option<Latency>,
    /// The CPU time of each side.
    pub cpu: Cpu,
    /// Both sides' process time for each GiB.
    pub cpu_s_per_gib: Option<f64>,
    /// Both sides' host time for each GiB, less what the hosts spend at rest.
    pub host_cpu_s_per_gib: Option<f64>,
    /// The same for the clients' hosts alone, which is known even if a server is a kernel.
    pub client_cpu_s_per_gib: Option<f64>,
    /// How much of the data was verified.
    pub check: Check,
    /// The payload that moved before the measurement began.
    pub warm_up_bytes: u64,
    /// Why the figures are not a NIC's: `soft-RoCE`, `soft-iWARP`, `loopback` or `same host`. Also `bidirectional`
    /// and `zero-copy`, and `kernel` if this host's kernel LNet was a client.
    pub labels: Vec<String>,
    /// The servers.
    pub to: Vec<String>,
    /// The clients. Empty if the console was the client.
    pub from: Vec<String>,
    /// The rails on which operations succeeded.
    pub rails: Option<Vec<RailShare>>,
    /// Whether it bypassed LNet.
    #[serde(default)]
    pub raw: bool,
    /// The rate in each of up to ten slices of the run. Their spread is its noise.
    #[serde(default)]
    pub slices_ops_per_s: Vec<f64>,
    /// The quickest round trip to the first server, before any load.
    pub round_trip_us: Option<f64>,
    /// The most that the hardware could carry.
    pub ceiling: Option<Ceiling>,
    /// Otherwise why that is not known.
    pub no_ceiling: Option<String>,
    /// What most likely held it back.
    pub limit: Option<Limit>,
    /// The counters of trouble that rose, on the hosts that tell.
    pub counters: Option<Vec<CounterRise>>,
    /// The payload of which every byte was verified, in the warm-up or in the run.
    pub verified_bytes: Option<u64>,
    /// The rate over time. A long run's intervals are joined, so that there are at most 1,024.
    #[serde(default)]
    pub intervals: Vec<Interval>,
    /// The slowest interval, before any were joined.
    pub worst_interval: Option<Interval>,
    /// The longest 256 stalls, in their order.
    #[serde(default)]
    pub stalls: Vec<Stall>,
    /// The part of each test node, where that is known.
    #[serde(default)]
    pub nodes: Vec<NodeRate>,
    /// In a bidirectional run, whose other figures cover both directions.
    pub directions: Option<Directions>,
    /// On tcp, the part of the payload that its senders did not copy, from 0 to 1.
    pub zero_copy_share: Option<f64>,
}

/// One rail's part in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RailShare {
    /// The client's NID.
    pub local: String,
    /// The server's NID.
    pub peer: String,
    /// The gateway that the requests took. A server chooses its own for the data and the replies.
    pub gateway: Option<String>,
    /// The operations that succeeded on it.
    pub ops: u64,
    /// Their payload.
    pub bytes: u64,
    /// Its part of the run's operations, from 0 to 1.
    pub share: f64,
}

impl Run {
    /// The driver, and the network, of a run through shared memory.
    pub(crate) const SHM: &str = "shm";
    pub(crate) const KERNEL: &str = "kernel";
    pub(crate) const SOFT_ROCE: &str = "soft-RoCE";
    pub(crate) const SOFT_IWARP: &str = "soft-iWARP";
    pub(crate) const LOOPBACK: &str = "loopback";
    pub(crate) const SAME_HOST: &str = "same host";
    pub(crate) const ZERO_COPY: &str = "zero-copy";
    pub(crate) const BIDIRECTIONAL: &str = "bidirectional";

    /// Whether writes and reads ran at once.
    pub fn is_bidirectional(&self) -> bool {
        self.has_label(Self::BIDIRECTIONAL)
    }

    pub(crate) fn direction_count(&self) -> f64 {
        if self.is_bidirectional() { 2.0 } else { 1.0 }
    }

    /// The network, and whether LNet was bypassed: `tcp`, or `tcp raw`.
    pub fn series(&self) -> String {
        if self.raw { format!("{} raw", self.net) } else { self.net.clone() }
    }

    /// As in `1 MiB write`.
    pub fn work(&self) -> String {
        if self.size == 0 {
            self.test.to_string()
        } else if self.is_bidirectional() {
            format!("{} bidirectional transfer", Size(self.size))
        } else {
            format!("{} {}", Size(self.size), self.test)
        }
    }

    pub(crate) fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own == label)
    }
}

/// Percentiles in microseconds, to within 1%.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The slowest.
    pub max: f64,
}

impl Latency {
    pub(crate) fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|share| nanoseconds.value_at_quantile(share) as f64 / 1e3);
        (!nanoseconds.is_empty()).then_some(Self { p50, p99, p999, max })
    }
}

/// The CPU time of each side of a run. That of another host's kernel is unknown.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cpu {
    /// Of all clients.
    pub client: Option<CpuTime>,
    /// Of all servers.
    pub server: Option<CpuTime>,
}

/// CPU seconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CpuTime {
    /// Of the process, in user mode.
    pub user_s: f64,
    /// Of the process, in the kernel.
    pub system_s: f64,
    /// Of the whole host, which includes interrupt work and other programs.
    pub host_s: Option<f64>,
    /// The share of the time in which its busiest thread ran or waited for a CPU.
    pub busiest_thread: Option<f64>,
    /// The greatest share of one core's time that went to interrupts.
    pub busiest_interrupts: Option<f64>,
    /// The longest time for which one of its processes was stopped or frozen.
    pub paused_s: Option<f64>,
}

/// A driver that was not measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    /// The driver.
    pub driver: String,
    /// Why, and what would change that.
    pub reason: String,
}

impl Skipped {
    /// Records that `driver` was left out.
    pub fn new(driver: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self { driver: driver.to_string(), reason: reason.to_string() }
    }
}

/// What went wrong on a network.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The network.
    pub net: String,
    /// The cause, and the fix.
    pub reason: String,
    /// The error that ended its runs. It is not stored.
    #[serde(skip)]
    pub error: Option<Error>,
}

impl Failure {
    /// Records that something fell short on `net`.
    pub fn new(net: impl fmt::Display, reason: impl fmt::Display) -> Self {
        Self { net: net.to_string(), reason: reason.to_string(), error: None }
    }
}
