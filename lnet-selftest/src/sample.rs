//! What our test nodes tell a console beyond Lustre's protocol.
//!
//! The request is a PUT to a portal that Lustre does not use, with the reply id as its header data.
//! It is empty or JSON, and the reply is JSON, so that fields can be added.

use std::sync::LazyLock;

use hdrhistogram::Histogram;
use lnet_core::{MatchBits, Net, Node, Portal, ProcessId, Rails};
use serde::{Deserialize, Serialize};

use crate::{
    Stall,
    cpu::{self, Clocks, Strain},
    inspect::MOST_LINKS,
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
        (true, true) => Rails::BestNetwork,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub(crate) clocks: Option<Clocks>,
    pub(crate) strain: Strain,
    /// For how long the process has been paused during the session.
    pub(crate) paused_s: f64,
    /// These two tell which samples count the same clock.
    pub(crate) host: Option<String>,
    pub(crate) process: u64,
    /// Whether it describes this host's kernel, which no peer can claim to be.
    #[serde(skip)]
    pub(crate) is_kernel: bool,
    /// These three describe the NIs that the tests may use.
    pub(crate) software_device: bool,
    pub(crate) iwarp: bool,
    pub(crate) registered_limit: Option<usize>,
    /// What the NIs that the tests may use have sent without a copy.
    pub(crate) zero_copy_bytes: Option<u64>,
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
    pub(crate) stalls: Vec<Stall>,
    /// From the start of the load to its last success.
    pub(crate) busy_s: Option<f64>,
    /// Those that do not answer, and so carried nothing.
    pub(crate) missed_rails: Vec<String>,
    /// `None` if there are too many to send.
    pub(crate) rails: Option<Vec<RailCount>>,
}

/// The operations of one kind that succeeded on one rail, to one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RailCount {
    pub(crate) local: String,
    pub(crate) peer: String,
    pub(crate) gateway: Option<String>,
    pub(crate) pid: u32,
    pub(crate) reads: bool,
    pub(crate) ops: u64,
    /// From the start of the load to the last of them.
    pub(crate) busy_s: f64,
}

impl Journey {
    /// Notes the rails to `servers` that would have carried operations if they worked.
    pub(crate) fn find_missed_rails(&mut self, node: &Node, servers: &[ProcessId], rails: Rails) {
        // A rail that was never tried is probed within a few ticks of the first operation.
        if self.busy_s.is_none_or(|seconds| seconds < 0.3) {
            return;
        }
        let choices = servers.iter().flat_map(|&server| node.explain(server, rails)).flatten();
        for choice in choices.filter(|choice| choice.is_missed).take(MOST_LINKS) {
            let (local, peer) = (choice.local.to_string(), choice.peer.to_string());
            let gateway = choice.gateway.map(|gateway| gateway.to_string());
            let is_it = |used: &RailCount| {
                (&used.local, &used.peer, &used.gateway) == (&local, &peer, &gateway)
            };
            if !self.rails.iter().flatten().any(is_it) {
                let via = gateway.map_or(String::new(), |gateway| format!(" via {gateway}"));
                self.missed_rails.push(format!("{local} -> {peer}{via}"));
            }
        }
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
            paused_s: 0.0,
            host: cpu::host_id(),
            process: *PROCESS,
            is_kernel: false,
            software_device: nis.iter().any(|ni| ni.transport.software_device),
            iwarp: nis.iter().any(|ni| ni.transport.iwarp),
            registered_limit: nis.iter().filter_map(|ni| ni.transport.registered_limit).min(),
            zero_copy_bytes: Some(nis.iter().map(|ni| ni.statistics.zero_copy_bytes).sum()),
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
