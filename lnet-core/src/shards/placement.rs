//! Which CPUs each worker may run on, and which workers serve an NI.
//!
//! Memory follows by itself: Linux takes a page from the node of the thread that first writes it,
//! and a worker fills the rings and pool buffers that it allocates.

use std::{fs, path::PathBuf};

use nix::{
    sched::{CpuSet, sched_getaffinity},
    unistd::Pid as OsPid,
};

use crate::address::Interface;

/// How a node wants its shards.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workers {
    pub(crate) count: usize,
    pub(crate) cpus: Vec<usize>,
    pub(crate) busy_poll: bool,
}

impl Workers {
    pub(super) fn threads(&self) -> usize {
        // Spinning would starve the caller's own tasks, so it always gets a thread.
        if self.count > 0 { self.count } else { self.cpus.len().max(self.busy_poll.into()) }
    }
}

/// Where one worker runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Placement {
    /// Empty for anywhere.
    pub(super) cpus: Vec<usize>,
    pub(super) numa_node: Option<usize>,
}

/// The NUMA nodes on which this process may run.
#[derive(Default)]
pub(super) struct Topology {
    sysfs: PathBuf,
    /// Each node's number, and its allowed CPUs.
    nodes: Vec<(usize, Vec<usize>)>,
}

impl Topology {
    pub(super) fn of_this_process() -> Self {
        let allowed = sched_getaffinity(OsPid::from_raw(0));
        Self::read("/sys".into(), |cpu| allowed.is_ok_and(|set| set.is_set(cpu) == Ok(true)))
    }

    /// Workers go to the listed CPUs, or else to the nodes of the NIs in turn.
    pub(super) fn places<'a>(
        &self,
        workers: &Workers,
        nis: impl Iterator<Item = &'a Interface>,
    ) -> Vec<Placement> {
        let mut places: Vec<_> = workers.cpus.iter().map(|&cpu| self.seat_on(cpu)).collect();
        if places.is_empty() && self.nodes.len() > 1 {
            let homes: Vec<_> = nis.flat_map(|ni| self.homes(ni)).collect();
            let used = self.nodes.iter().filter(|(node, _)| homes.contains(node));
            places.extend(
                used.map(|(node, cpus)| Placement { cpus: cpus.clone(), numa_node: Some(*node) }),
            );
        }
        let count = workers.threads();
        places
            .into_iter()
            .cycle()
            .chain(std::iter::repeat(Placement::default()))
            .take(count)
            .collect()
    }

    /// The indices of the seats on an NI's nodes, or of all if none is there.
    pub(super) fn near(&self, places: &[Placement], ni: &Interface) -> Vec<usize> {
        let is_placed = places.iter().any(|place| place.numa_node.is_some());
        let homes = if is_placed { self.homes(ni) } else { Vec::new() };
        let is_near = |&index: &usize| places[index].numa_node.is_some_and(|n| homes.contains(&n));
        let near: Vec<_> = (0..places.len()).filter(is_near).collect();
        if near.is_empty() { (0..places.len()).collect() } else { near }
    }

    fn read(sysfs: PathBuf, is_allowed: impl Fn(usize) -> bool) -> Self {
        let list = |name: &str| {
            let text = fs::read_to_string(sysfs.join("devices/system/node").join(name));
            numbers(&text.unwrap_or_default())
        };
        let cpus =
            |node| list(&format!("node{node}/cpulist")).into_iter().filter(|&c| is_allowed(c));
        let mut nodes: Vec<(_, Vec<_>)> =
            list("online").into_iter().map(|node| (node, cpus(node).collect())).collect();
        nodes.retain(|(_, cpus)| !cpus.is_empty());
        Self { sysfs, nodes }
    }

    fn homes(&self, ni: &Interface) -> Vec<usize> {
        let is_usable = |home| self.nodes.iter().any(|&(node, _)| node == home);
        worker_homes(&ni.numa_nodes, self.of_device(ni.name()), is_usable)
    }

    /// A bond or a VLAN is where its ports are. Linux bounds how deeply those nest.
    fn of_device(&self, name: &str) -> Vec<usize> {
        let directory = self.sysfs.join("class/net").join(name);
        if let Ok(node) = fs::read_to_string(directory.join("device/numa_node")) {
            return node.trim().parse().into_iter().collect();
        }
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names
            .flat_map(|name| name.strip_prefix("lower_").map(|n| self.of_device(n)))
            .flatten()
            .collect()
    }

    fn seat_on(&self, cpu: usize) -> Placement {
        let home = self.nodes.iter().find(|(_, cpus)| cpus.contains(&cpu));
        Placement { cpus: vec![cpu], numa_node: home.map(|(node, _)| *node) }
    }
}

/// The NUMA nodes of an NI's workers: those that it names, or else those of its device. A node is
/// usable if the process may run there. The doctor predicts placement with this.
pub fn worker_homes(
    named: &[usize],
    of_device: Vec<usize>,
    is_usable: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let named: Vec<_> = named.iter().copied().filter(|&node| is_usable(node)).collect();
    if named.is_empty() {
        of_device.into_iter().filter(|&node| is_usable(node)).collect()
    } else {
        named
    }
}

/// Reads a list such as `0-3,8`.
fn numbers(list: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        Some(low.parse().ok()?..=high.parse::<usize>().ok()?.min(CpuSet::count()))
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::Nid;

    /// Two sockets, and a node of memory alone.
    fn host(is_allowed: impl Fn(usize) -> bool) -> (Topology, TempDir) {
        let root = TempDir::new().unwrap();
        for (path, text) in [
            ("devices/system/node/online", "0-2"),
            ("devices/system/node/node0/cpulist", "0-1,4"),
            ("devices/system/node/node1/cpulist", "2-3"),
            ("devices/system/node/node2/cpulist", ""),
            ("class/net/ib0/device/numa_node", "0"),
            ("class/net/ib1/device/numa_node", "1"),
            ("class/net/bond0/lower_ib1", ""),
            ("class/net/virtio/device/numa_node", "-1"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        (Topology::read(root.path().into(), is_allowed), root)
    }

    fn ni(name: &str) -> Interface {
        Interface::new(Nid::LOOPBACK, name, 24)
    }

    fn cpus(topology: &Topology, count: usize, nis: &[Interface]) -> Vec<Vec<usize>> {
        let places = topology.places(&Workers { count, ..Workers::default() }, nis.iter());
        places.into_iter().map(|place| place.cpus).collect()
    }

    #[test]
    fn workers_sit_with_the_devices_and_serve_their_own() {
        let (topology, _root) = host(|_| true);
        assert_eq!(cpus(&topology, 2, &[ni("bond0")]), [[2, 3], [2, 3]]);
        assert_eq!(cpus(&topology, 1, &[ni("virtio")]), [[0; 0]]);
        assert!(cpus(&topology, 0, &[ni("ib0")]).is_empty());
        let nis = [ni("ib1"), ni("ib0"), ni("virtio")];
        let places = topology.places(&Workers { count: 3, ..Workers::default() }, nis.iter());
        assert_eq!(nis.map(|ni| topology.near(&places, &ni)), [vec![1], vec![0, 2], vec![0, 1, 2]]);
    }

    #[test]
    fn named_nodes_outrank_the_device_and_named_cpus_both() {
        let (topology, _root) = host(|_| true);
        assert_eq!(cpus(&topology, 1, &[ni("ib1").with_numa_nodes([0])]), [[0, 1, 4]]);
        assert_eq!(cpus(&topology, 1, &[ni("ib1").with_numa_nodes([2, 7])]), [[2, 3]]);
        let pinned = Workers { cpus: vec![4, 3], ..Workers::default() };
        let places = topology.places(&pinned, [ni("ib1")].iter());
        assert_eq!((&places[0].cpus[..], topology.near(&places, &ni("ib1"))), (&[4][..], vec![1]));
    }

    #[test]
    fn a_job_stays_within_its_own_cpus() {
        assert_eq!(cpus(&host(|cpu| cpu != 2).0, 1, &[ni("ib1")]), [[3]]);
        assert_eq!(cpus(&host(|cpu| cpu < 2).0, 1, &[ni("ib1")]), [[0; 0]]);
    }
}
