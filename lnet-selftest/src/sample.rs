//! What our test nodes tell a console beyond Lustre's protocol.
//!
//! The request is an empty PUT to a portal that Lustre does not use, with the reply id as its
//! header data. The reply is JSON, so that fields can be added.

use std::sync::LazyLock;

use hdrhistogram::Histogram;
use lnet_core::{MatchBits, Nid, Node, Portal};
use serde::{Deserialize, Serialize};

use crate::cpu::{self, Clocks};

pub(crate) const SAMPLE_PORTAL: Portal = Portal::new(60).unwrap();
pub(crate) const SAMPLE_BITS: MatchBits = MatchBits(1);
/// Holds a histogram with every bucket in use.
pub(crate) const LONGEST_SAMPLE: usize = 128 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub(crate) clocks: Option<Clocks>,
    /// These two tell which samples count the same clock.
    pub(crate) host: Option<String>,
    pub(crate) process: u64,
    /// These two describe the NI that was asked.
    pub(crate) software_device: bool,
    pub(crate) registered_limit: Option<usize>,
    /// Nanoseconds and counts, of the node's operations as a client since its last sample.
    pub(crate) latencies: Vec<(u64, u64)>,
}

impl Sample {
    /// Describes this process, and those of its NIs that `concerns` picks.
    pub(crate) fn take(node: &Node, concerns: impl Fn(Nid) -> bool) -> Self {
        static PROCESS: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));
        let mut nis = node.interfaces();
        nis.retain(|ni| concerns(ni.interface.nid()));
        Self {
            clocks: Clocks::read(),
            host: cpu::host_id(),
            process: *PROCESS,
            software_device: nis.iter().any(|ni| ni.transport.software_device),
            registered_limit: nis.iter().filter_map(|ni| ni.transport.registered_limit).min(),
            latencies: Vec::new(),
        }
    }
}

/// Nanoseconds up to an hour, to within 1%.
pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid")
}
