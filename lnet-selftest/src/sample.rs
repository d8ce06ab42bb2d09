//! What our test nodes tell a console beyond Lustre's protocol.
//!
//! The request is a PUT to a portal that Lustre does not use, with the reply id as its header data.
//! It is empty or JSON, and the reply is JSON, so that fields can be added.

use std::sync::LazyLock;

use hdrhistogram::Histogram;
use lnet_core::{MatchBits, Net, Node, Portal, ProcessId, Rails};
use serde::{Deserialize, Serialize};

use crate::{
    cpu::{self, Clocks, Utilisation},
    inspect::MOST_LINKS,
    query::interfaces_on,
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

/// The rails that a test with these two options may use.
pub fn rails(all_rails: bool, fallback: bool) -> Rails {
    match (all_rails, fallback) {
        (false, _) => Rails::Network,
        (true, false) => Rails::All,
        (true, true) => Rails::BestNetwork,
    }
}

/// What a test node has measured of itself at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Its CPU clocks, if it can read them.
    pub clocks: Option<Clocks>,
    /// How busy its threads and cores have been.
    #[serde(rename = "strain")]
    pub utilisation: Utilisation,
    /// For how long the process has been paused during the session.
    pub paused_s: f64,
    /// The host's identity.
    pub host: Option<String>,
    /// A random number for the process, which with `host` tells which samples count the same clock.
    pub process: u64,
    /// Whether it describes this host's kernel, which no peer can claim to be.
    #[serde(skip)]
    pub is_kernel: bool,
    /// Whether any NI that the tests may use has a software RDMA device.
    pub software_device: bool,
    /// Whether any of those NIs is on iWARP.
    pub iwarp: bool,
    /// The least memory that any of them may register.
    pub registered_limit: Option<usize>,
    /// What the NIs that the tests may use have sent without a copy.
    pub zero_copy_bytes: Option<u64>,
    /// Nanoseconds and counts, of the node's operations as a client since its last sample.
    pub latencies: Vec<(u64, u64)>,
    /// What its operations as a client have met.
    #[serde(rename = "journey")]
    pub history: Option<LoadHistory>,
}

/// The rails that a client's operations took, and the trouble that they met.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadHistory {
    /// The operations that were sent again.
    pub retries: u64,
    /// The longest time in which no operation completed.
    pub longest_stall_s: f64,
    /// The stalls.
    pub stalls: Vec<Stall>,
    /// From the start of the load to its last success.
    pub busy_s: Option<f64>,
    /// Those that do not answer, and so carried nothing.
    pub missed_rails: Vec<String>,
    /// `None` if there are too many to send.
    pub rails: Option<Vec<RailCount>>,
}

/// A stretch in which no operation completed, and which is far longer than the run's other gaps.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// Its start, in seconds from that of the run.
    pub start_s: f64,
    /// Its length.
    pub seconds: f64,
}

/// The operations of one kind that succeeded on one rail, to one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RailCount {
    /// The client's NID.
    pub local: String,
    /// The server's NID.
    pub peer: String,
    /// The gateway between them, if there is one.
    pub gateway: Option<String>,
    /// The server's PID.
    pub pid: u32,
    /// Whether the operations were reads.
    pub reads: bool,
    /// How many there were.
    pub ops: u64,
    /// From the start of the load to the last of them.
    pub busy_s: f64,
}

impl LoadHistory {
    /// Notes the rails to `servers` that would have carried operations if they worked.
    pub fn find_missed_rails(&mut self, node: &Node, servers: &[ProcessId], rails: Rails) {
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
    pub fn take(node: &Node, net: Option<Net>) -> Self {
        static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        let nis = interfaces_on(node, net);
        Self {
            clocks: Clocks::read(),
            utilisation: Utilisation::read(),
            paused_s: 0.0,
            host: cpu::host_id(),
            process: *PROCESS,
            is_kernel: false,
            software_device: nis.iter().any(|ni| ni.transport.software_device),
            iwarp: nis.iter().any(|ni| ni.transport.iwarp),
            registered_limit: nis.iter().filter_map(|ni| ni.transport.registered_limit).min(),
            zero_copy_bytes: Some(nis.iter().map(|ni| ni.statistics.zero_copy_bytes).sum()),
            latencies: Vec::new(),
            history: None,
        }
    }
}

/// Nanoseconds up to an hour, to within 1%.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid")
}
