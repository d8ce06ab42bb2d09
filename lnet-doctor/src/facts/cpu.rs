//! CPUs: their NUMA nodes, frequency governors and idle states.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use super::{Node, System};

/// Linux allows no more.
const MOST_CPUS: usize = 8192;

/// CPUs, written as in `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CpuSet(pub(crate) BTreeSet<usize>);

impl FromStr for CpuSet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let number =
            |text: &str| text.parse::<usize>().ok().filter(|&cpu| cpu < MOST_CPUS).ok_or(());
        let mut cpus = BTreeSet::new();
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(number(first)?..=number(last)?);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.0.iter().collect();
        let ranges = cpus.chunk_by(|&&one, &&next| one + 1 == next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

/// The CPUs under one frequency governor.
pub(crate) struct Governor {
    pub(crate) name: String,
    pub(crate) driver: Option<String>,
    pub(crate) cpus: CpuSet,
}

impl System {
    fn cpus(&self) -> impl Iterator<Item = (usize, Node)> {
        numbered(&self.node("sys/devices/system/cpu"), "cpu")
    }

    pub(crate) fn governors(&self) -> Vec<Governor> {
        let mut governors = BTreeMap::new();
        for (number, cpu) in self.cpus() {
            if let Some(name) = cpu.text("cpufreq/scaling_governor") {
                let governor = governors.entry(name.clone()).or_insert_with(|| Governor {
                    name,
                    driver: cpu.text("cpufreq/scaling_driver"),
                    cpus: CpuSet::default(),
                });
                governor.cpus.0.insert(number);
            }
        }
        governors.into_values().collect()
    }

    /// The enabled idle state that is slowest to leave, and its microseconds.
    pub(crate) fn deepest_idle_state(&self) -> Option<(String, u32)> {
        (self.cpus().flat_map(|(_, cpu)| cpu.join("cpuidle").children()))
            .filter(|state| state.parse::<u8>("disable").is_none_or(|disabled| disabled == 0))
            .filter_map(|state| Some((state.text("name")?, state.parse("latency")?)))
            .max_by_key(|&(_, latency)| latency)
    }

    pub(crate) fn smt(&self) -> Option<bool> {
        self.node("sys/devices/system/cpu").parse::<u8>("smt/active").map(|active| active != 0)
    }

    /// The threads of the core that `cpu` is one of.
    pub(crate) fn siblings(&self, cpu: usize) -> Option<CpuSet> {
        self.node("sys/devices/system/cpu")
            .parse(&format!("cpu{cpu}/topology/thread_siblings_list"))
    }

    /// The NUMA nodes that have CPUs.
    pub(crate) fn numa_nodes(&self) -> BTreeMap<u32, CpuSet> {
        numbered(&self.node("sys/devices/system/node"), "node")
            .filter_map(|(number, node)| Some((number.try_into().ok()?, node.parse("cpulist")?)))
            .collect()
    }
}

fn numbered(parent: &Node, prefix: &'static str) -> impl Iterator<Item = (usize, Node)> + use<> {
    let children = parent.children().into_iter();
    children
        .filter_map(move |child| Some((child.name().strip_prefix(prefix)?.parse().ok()?, child)))
}
