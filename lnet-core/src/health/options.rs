//! The settings of health, and what callers see of a path.

use std::time::Duration;

use crate::{Error, Nid, ProcessId};

/// How a node judges its paths: see [`Node::set_health`](crate::Node::set_health).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HealthOptions {
    /// What a failure takes from a path's 1000 points, and an answered probe gives back. With 0,
    /// no path is avoided or given up.
    pub sensitivity: u16,
    /// How often a message that cannot have arrived is sent again on another path.
    pub retry_count: u32,
    /// How long a probe may go unanswered, while another path answers, before its path is given
    /// up. A path with no alternative gets 8 times as long.
    pub silence: Duration,
    /// The longest pause between the probes of a path that has failed.
    pub max_recovery_interval: Duration,
}

impl Default for HealthOptions {
    fn default() -> Self {
        Self {
            sensitivity: 100,
            retry_count: 3,
            silence: Duration::from_millis(1200),
            max_recovery_interval: Duration::from_secs(2),
        }
    }
}

/// The path from one local NI to one directly connected process.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathInfo {
    /// This node's NID.
    pub local: Nid,
    /// The peer or gateway.
    pub peer: ProcessId,
    /// From 0 to [`PathInfo::FULL_HEALTH`].
    pub health: u16,
    /// Its last failure, while it is not in full health.
    pub failure: Option<Error>,
    /// The bytes of the operations in flight, each with 1 KiB added.
    pub load: usize,
    /// Messages that wait for a credit.
    pub waiting: usize,
    /// The peer's credits that messages hold now.
    pub credits_in_use: usize,
    /// The credits that the peer has in all.
    pub credits: u32,
    /// Whether the peer has been heard from since the path was last lost.
    pub connected: bool,
    /// The payload sent. This count and the next two start again when an idle path is forgotten.
    pub sent_bytes: u64,
    /// The payload received and used.
    pub received_bytes: u64,
    /// Messages that failed on their way out or in.
    pub errors: u64,
}

impl PathInfo {
    /// The health of a sound path, which is 1000.
    pub const FULL_HEALTH: u16 = 1000;
}
