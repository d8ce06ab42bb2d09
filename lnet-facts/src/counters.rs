//! Counters of trouble: drops, errors, pauses, congestion notices and retries.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CounterKind {
    /// Packets that were discarded.
    Drop,
    /// Damaged packets, and losses of the link.
    Error,
    /// Pause frames, and waits for InfiniBand's credits.
    Pause,
    /// ECN marks, and the notices that answer them.
    Congestion,
    /// What RDMA or TCP sent again, or received out of order.
    Retry,
}

impl fmt::Display for CounterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// The interface whose traffic it counts, or `None` if it is the whole host's.
    #[serde(default)]
    pub interface: Option<String>,
    /// Its owner and the kernel's name for it, as in `ens2.rx_dropped` or `mlx5_0/1.np_cnp_sent`.
    /// Those of `tcp` are the whole network namespace's.
    pub name: String,
    /// What it counts.
    pub kind: CounterKind,
    /// Its value, or how far it rose.
    pub value: u64,
}

impl Counter {
    /// Whether it rises by one or more for each packet that this host has to send again.
    pub fn counts_resent_packets(&self) -> bool {
        self.kind == CounterKind::Retry
            && (self.interface.is_some() || self.name == "tcp.RetransSegs")
    }
}

/// Counters at one moment, or their rise between two, in order of name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters(Vec<Counter>);

impl Counters {
    /// Each counter.
    pub fn iter(&self) -> impl Iterator<Item = &Counter> {
        self.0.iter()
    }

    /// The counters that rose after `earlier`, each with its rise. One that was reset is left out.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let before: BTreeMap<_, _> = earlier.iter().map(|old| (&old.name, old.value)).collect();
        let rise = |now: &Counter| {
            let value = now.value.checked_sub(*before.get(&now.name)?)?;
            (value > 0).then(|| Counter { value, ..now.clone() })
        };
        self.iter().filter_map(rise).collect()
    }
}

impl IntoIterator for Counters {
    type Item = Counter;
    type IntoIter = std::vec::IntoIter<Counter>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Joins the counters of several interfaces. Of two with one name, the first is kept.
impl FromIterator<Counter> for Counters {
    fn from_iter<T: IntoIterator<Item = Counter>>(counters: T) -> Self {
        let mut counters: Vec<_> = counters.into_iter().collect();
        counters.sort_by(|one, other| one.name.cmp(&other.name));
        counters.dedup_by(|one, other| one.name == other.name);
        Self(counters)
    }
}
