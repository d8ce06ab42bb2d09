//! What our test nodes tell a console beyond Lustre's protocol.
//!
//! The request is a PUT to a portal that Lustre does not use, with the reply id as its header data.
//! It is empty or JSON, and the reply is JSON, so that fields can be added.

use std::sync::LazyLock;

use hdrhistogram::Histogram;
use lnet_core::{MatchBits, Net, Node, Portal, Rails};
use serde::{Deserialize, Serialize};

use crate::{
    cpu::{self, Clocks, Strain},
    query::{QUERY_VERSION, interfaces_on},
};

pub(crate) const SAMPLE_PORTAL: Portal = Portal::new(60).unwrap();
pub(crate) const SAMPLE_BITS: MatchBits = MatchBits(1);
/// Holds a histogram with every bucket in use.
pub(crate) const LONGEST_SAMPLE: usize = 128 << 10;

/// A request. Each also tells the node how the session's tests are run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Question {
    /// It rises with each new request. One that is reissued gets the same answer again.
    pub(crate) serial: Option<u64>,
    pub(crate) all_rails: bool,
    pub(crate) fallback: bool,
    /// How long the clients wait for an operation.
    pub(crate) patience_ms: Option<u64>,
    /// How long each batch is to run. A node whose console has gone stops it then.
    pub(crate) run_ms: Option<u32>,
}

pub(crate) fn rails(all_rails: bool, fallback: bool) -> Rails {
    match (all_rails, fallback) {
        (false, _) => Rails::Network,
        (true, false) => Rails::All,
        (true, true) => Rails::Best,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub(crate) clocks: Option<Clocks>,
    pub(crate) strain: Strain,
    /// These two tell which samples count the same clock.
    pub(crate) host: Option<String>,
    pub(crate) process: u64,
    /// These two describe the NIs that the tests may use.
    pub(crate) software_device: bool,
    pub(crate) registered_limit: Option<usize>,
    /// Nanoseconds and counts, of the node's operations as a client since its last sample.
    pub(crate) latencies: Vec<(u64, u64)>,
    pub(crate) journey: Option<Journey>,
    /// The version of the queries that the node answers, or 0.
    pub(crate) queries: u32,
}

/// The rails that a client's operations took, and the trouble that they met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Journey {
    pub(crate) retries: u64,
    pub(crate) longest_stall_s: f64,
    /// `None` if there are too many to send.
    pub(crate) rails: Option<Vec<RailCount>>,
}

/// The operations that succeeded on one rail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RailCount {
    pub(crate) local: String,
    pub(crate) peer: String,
    pub(crate) gateway: Option<String>,
    pub(crate) ops: u64,
}

impl Journey {
    /// Adds that of another client, or of another part of the run.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            retries: self.retries.saturating_add(other.retries),
            longest_stall_s: self.longest_stall_s.max(other.longest_stall_s),
            rails: self.rails.zip(other.rails).map(|(own, other)| [own, other].concat()),
        }
    }

    /// A warm-up's trouble counts, as its errors do, but its operations do not.
    pub(crate) fn without_operations(self) -> Self {
        Self { rails: Some(Vec::new()), ..self }
    }
}

impl Sample {
    /// Describes this process, and its NIs on `net`: all of them with `None`, or if it routes there.
    pub(crate) fn take(node: &Node, net: Option<Net>) -> Self {
        static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        let nis = interfaces_on(node, net);
        Self {
            clocks: Clocks::read(),
            strain: Strain::read(),
            host: cpu::host_id(),
            process: *PROCESS,
            software_device: nis.iter().any(|ni| ni.transport.software_device),
            registered_limit: nis.iter().filter_map(|ni| ni.transport.registered_limit).min(),
            latencies: Vec::new(),
            journey: None,
            queries: QUERY_VERSION,
        }
    }
}

/// Nanoseconds up to an hour, to within 1%.
pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid")
}
