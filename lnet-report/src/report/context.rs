//! What gives a figure its meaning: the ceiling, the limit, the counters and the hosts.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// The payload that the slower end's links and PCIe slots could carry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ceiling {
    /// Over all the rails that were used, less framing.
    pub mib_per_s: f64,
    /// The part of it that the run reached, from 0 to about 1.
    pub share: f64,
    /// [`LimitKind::Link`] or [`LimitKind::Pcie`].
    pub bound: LimitKind,
    /// What sets it.
    pub reason: String,
}

/// What most likely held a run back.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limit {
    /// In a word.
    pub kind: LimitKind,
    /// The evidence, and what to try.
    pub reason: String,
}

/// A kind of [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LimitKind {
    /// The rate of a link.
    Link,
    /// An adapter's PCIe slot.
    Pcie,
    /// For a good part of the run, no operation completed.
    Stall,
    /// Packets or operations had to be sent again.
    Loss,
    /// One saturated core.
    Cpu,
    /// Too few operations in flight for the round trip.
    Concurrency,
    /// Too few credits for the round trip.
    Credits,
    /// Something between the two ends, which is slower than their links.
    Path,
    /// Nothing stands out.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for LimitKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A side of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// It issues the operations.
    Client,
    /// It answers them.
    Server,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A counter that rose during a run or its warm-up.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CounterRise {
    /// The side that counted.
    pub role: Role,
    /// Its host's name.
    pub host: String,
    /// The counter, such as `ens2.rx_dropped`.
    pub name: String,
    /// `drop`, `error`, `pause`, `congestion` or `retry`.
    pub kind: String,
    /// How far it rose.
    pub rise: u64,
}

/// One test node's host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// Its side.
    pub role: Role,
    /// Its name, or else its NID.
    pub name: String,
    /// Its NIDs that took part.
    #[serde(default)]
    pub nids: Vec<String>,
    /// Whether it is kernel LNet, which tells nothing of its host.
    #[serde(default)]
    pub kernel: bool,
    /// The settings that matter for speed, such as `ens2.mtu` and `tcp.peer_credits`.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// The doctor's, if they were asked for.
    #[serde(default)]
    pub findings: Vec<Finding>,
}

/// One of the doctor's findings on a host, as a saved report keeps it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Finding {
    /// The check, such as `memlock`.
    pub id: String,
    /// `ok`, `warn`, `fail` or `unknown`.
    pub status: String,
    /// What it found.
    pub found: String,
    /// What would fix it.
    pub fix: Option<String>,
}

impl Finding {
    pub(crate) fn of(check: &lnet_facts::Check) -> impl Iterator<Item = Self> {
        check.findings.iter().map(|finding| Self {
            id: check.id.clone(),
            status: finding.status.to_string(),
            found: finding.found.clone(),
            fix: Some(finding.fix.clone()).filter(|fix| !fix.is_empty()),
        })
    }
}
