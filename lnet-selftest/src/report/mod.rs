//! The results of a selftest. They serialise as `lnet selftest --json` prints them.

mod table;
mod verdict;

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{Check, Test};

/// Everything that a selftest found. It displays as a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The version of the serialised form.
    pub version: u32,
    /// One for each network, test and size.
    pub runs: Vec<Run>,
    /// Drivers that were not measured.
    pub skipped: Vec<Skipped>,
    /// Networks whose runs ended early.
    pub failures: Vec<Failure>,
    /// What limits the figures, or casts doubt on them.
    pub warnings: Vec<String>,
    /// One sentence that compares the networks, if there are several.
    pub verdict: Option<String>,
    /// Whether it was stopped before its end.
    pub interrupted: bool,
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
        }
    }
}

impl Report {
    pub(crate) fn warn(&mut self, warning: Option<String>) {
        self.warnings.extend(warning.filter(|warning| !self.warnings.contains(warning)));
    }
}

/// One test at one size on one network. What cannot be known is `None`.
#[derive(Clone, Debug, Serialize)]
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
    /// How much of the data was verified.
    pub check: Check,
    /// The payload that moved before the measurement began.
    pub warm_up_bytes: u64,
    /// Why the figures are not a NIC's: `soft-RoCE`, `loopback` or `same host`.
    pub labels: Vec<String>,
    /// The servers.
    pub to: Vec<String>,
    /// The clients. Empty if the console was the client.
    pub from: Vec<String>,
    /// The rails on which operations succeeded.
    pub rails: Option<Vec<RailShare>>,
}

/// One rail's part in a run.
#[derive(Clone, Debug, Serialize)]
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
    pub(crate) const SOFT_ROCE: &str = "soft-RoCE";
    pub(crate) const LOOPBACK: &str = "loopback";
    pub(crate) const SAME_HOST: &str = "same host";

    fn has_label(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own == label)
    }
}

/// Percentiles in microseconds, to within 1%.
#[derive(Clone, Copy, Debug, Serialize)]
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

/// The CPU time of each side of a run. A kernel's is unknown.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Cpu {
    /// Of all clients.
    pub client: Option<CpuTime>,
    /// Of all servers.
    pub server: Option<CpuTime>,
}

/// CPU seconds.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct CpuTime {
    /// Of the process, in user mode.
    pub user_s: f64,
    /// Of the process, in the kernel.
    pub system_s: f64,
    /// Of the whole host, which includes interrupt work and other programs.
    pub host_s: Option<f64>,
}

/// A driver that was not measured.
#[derive(Clone, Debug, Serialize)]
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

/// The first thing that went wrong on a network.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The network.
    pub net: String,
    /// The cause, and the fix.
    pub reason: String,
}

/// A number of bytes, in the largest unit that divides it.
pub(crate) struct Size(pub(crate) usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1 << 20, "MiB"), (1 << 10, "KiB")];
        let (unit, name) =
            units.into_iter().find(|&(unit, _)| self.0.is_multiple_of(unit)).unwrap_or((1, "B"));
        write!(f, "{} {name}", self.0 / unit)
    }
}

/// A figure with three significant digits, or with all those before the point.
struct Figure(f64);

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            0.0 | 99.95.. => 0,
            9.995.. => 1,
            0.0995.. => 2,
            0.000_995.. => 3,
            _ => 5,
        };
        write!(f, "{:.decimals$}", self.0)
    }
}
