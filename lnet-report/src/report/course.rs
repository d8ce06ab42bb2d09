//! A run's parts: in time, by node and by direction.

use serde::{Deserialize, Serialize};

use super::Role;

/// The rate in one stretch of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interval {
    /// Its start, from that of the run.
    pub start_s: f64,
    /// Its length.
    pub seconds: f64,
    /// The payload of the operations that ended in it.
    pub mib_per_s: f64,
    /// Their number.
    pub ops_per_s: f64,
}

/// One test node's part in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeRate {
    /// Its NID, as it was named.
    pub nid: String,
    /// Its side.
    pub role: Role,
    /// Its payload, over the time until its last operation ended.
    pub mib_per_s: f64,
    /// Its operations, over the same time.
    pub ops_per_s: f64,
    /// Whether it got less than half of what is typical of its side.
    pub slow: bool,
}

/// The two halves of a bidirectional run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Directions {
    /// From the clients to the servers.
    pub write_mib_per_s: f64,
    /// From the servers to the clients.
    pub read_mib_per_s: f64,
}
