//! `numa` and `cpu-power`.

use std::collections::{BTreeMap, BTreeSet};

use lnet_core::driver::worker_homes;
use lnet_facts::text::list;

use super::{Case, or_unknown};
use crate::{
    Finding,
    facts::{
        cpu::{CpuSet, Governor},
        link::Netdev,
        pci::Pci,
    },
};

/// A wake-up that takes longer is several round trips of an RDMA fabric.
const SLOW_WAKE_US: u32 = 50;

pub(super) fn numa(case: &Case<'_>) -> Vec<Finding> {
    let nodes = case.system.numa_nodes();
    match nodes.len() {
        0 => return vec![Finding::unknown("the kernel lists no NUMA nodes")],
        1 => return vec![Finding::ok("this host has one NUMA node")],
        _ => {}
    }
    let mut findings = Vec::new();
    let mut homes = BTreeMap::new();
    for port in case.ports() {
        let name = port.name();
        let home = |pci: Pci| Some((nodes.get_key_value(&pci.numa_node()?)?, pci));
        match port.pci().and_then(home) {
            Some(((&node, cpus), pci)) => {
                findings.push(interrupts(case, &name, &pci, node, cpus));
                homes.insert(node, cpus);
            }
            None => {
                findings.push(Finding::unknown(format!("the NUMA node of {name} cannot be read")))
            }
        }
    }
    if !homes.is_empty() {
        findings.push(workers(case, &nodes, &homes));
    }
    or_unknown(findings, "there is no interface to examine")
}

fn interrupts(case: &Case<'_>, name: &str, pci: &Pci, node: u32, cpus: &CpuSet) -> Finding {
    let place = format!("{name} is on NUMA node {node} (CPUs {cpus})");
    let all = pci.interrupts(case.system);
    let near = all.iter().filter(|(_, taken)| !taken.0.is_disjoint(&cpus.0)).count();
    let found = format!("{place}, and {near} of its {} interrupts go there", all.len());
    // A driver with a queue for every CPU rightly spreads them over all nodes.
    if all.is_empty() {
        Finding::unknown(format!("{place}, and its interrupts cannot be read"))
    } else if 2 * near < all.len().min(cpus.0.len()) {
        let irqs = format!("/sys/bus/pci/devices/{}/msi_irqs", pci.address());
        let fix = format!(
            "stop irqbalance, then: for irq in $(ls {irqs}); do echo {cpus} | sudo tee /proc/irq/$irq/smp_affinity_list; done"
        );
        Finding::warn(found, fix)
    } else {
        Finding::ok(found)
    }
}

fn workers(
    case: &Case<'_>,
    nodes: &BTreeMap<u32, CpuSet>,
    homes: &BTreeMap<u32, &CpuSet>,
) -> Finding {
    let near = CpuSet(homes.values().flat_map(|cpus| &cpus.0).copied().collect());
    let placed = |allowed| placed(case, nodes, allowed);
    let Some(workers) = pinned(case).or_else(|| case.system.allowed_cpus().map(placed)) else {
        return Finding::unknown("the CPUs that this process may use cannot be read");
    };
    let far = CpuSet(&workers.0 - &near.0);
    if far.0.is_empty() {
        return Finding::ok(format!("workers run on CPUs {workers}, beside the adapters"));
    }
    let some = homes.values().flat_map(|cpus| cpus.0.iter().take(4_usize.div_ceil(homes.len())));
    Finding::warn(
        format!(
            "workers may run on CPUs {far}, away from the adapters on NUMA node {}",
            list(homes.keys())
        ),
        format!(
            "set worker_cpus = [{}] under [lnet] in a TOML config, or run under taskset -c {near}",
            list(some)
        ),
    )
}

/// Where a node would seat its workers.
fn placed(case: &Case<'_>, nodes: &BTreeMap<u32, CpuSet>, allowed: CpuSet) -> CpuSet {
    let cpus = |node: usize| nodes.get(&(node as u32)).map(|cpus| &cpus.0 & &allowed.0);
    let homes = case.rails.iter().flat_map(|rail| {
        let ports = rail.netdev.iter().flat_map(Netdev::ports);
        let of_device = ports.filter_map(|port| Some(port.pci()?.numa_node()? as usize)).collect();
        worker_homes(&rail.numa_nodes, of_device, |node| {
            cpus(node).is_some_and(|set| !set.is_empty())
        })
    });
    let seats: BTreeSet<_> = homes.filter_map(cpus).flatten().collect();
    let has_threads = case.doctor.config.lnet().workers != Some(0);
    if has_threads && !seats.is_empty() { CpuSet(seats) } else { allowed }
}

fn pinned(case: &Case<'_>) -> Option<CpuSet> {
    Some(CpuSet(case.doctor.config.lnet().worker_cpus.as_ref()?.iter().copied().collect()))
}

pub(super) fn power(case: &Case<'_>) -> Vec<Finding> {
    let governors = case.system.governors();
    let mut findings = or_unknown(
        governors.iter().map(governor),
        "no frequency governor can be read, as in a virtual machine",
    );
    findings.push(match case.system.deepest_idle_state() {
        None => Finding::unknown("no C-state can be read"),
        Some((name, latency)) => {
            let found =
                format!("the deepest C-state that is enabled, {name}, takes {latency} µs to leave");
            if latency > SLOW_WAKE_US && case.doctor.config.lnet().busy_poll != Some(true) {
                Finding::warn(
                    found,
                    "for low latency, sudo cpupower idle-set -D 10, or use --busy-poll",
                )
            } else {
                Finding::ok(found)
            }
        }
    });
    findings.push(smt(case));
    findings
}

fn governor(Governor { name, driver, cpus }: &Governor) -> Finding {
    let found = format!("CPUs {cpus} have the {name} governor");
    // These drivers have a governor of their own under that name.
    let scales = matches!(driver.as_deref(), Some("intel_pstate" | "amd-pstate-epp"));
    let effect = match &**name {
        "performance" => return Finding::ok(found),
        "powersave" if !scales => "holds them at their lowest frequency",
        "userspace" => "leaves their frequency to some program",
        _ => "slows them down between bursts",
    };
    Finding::warn(format!("{found}, which {effect}"), "sudo cpupower frequency-set -g performance")
}

fn smt(case: &Case<'_>) -> Finding {
    let workers = pinned(case).unwrap_or_default().0;
    let crowded = |&cpu: &usize| {
        let together: BTreeSet<_> = &case.system.siblings(cpu)?.0 & &workers;
        (together.len() > 1).then_some(CpuSet(together))
    };
    match (case.system.smt(), workers.iter().find_map(crowded)) {
        (_, Some(cpus)) => Finding::warn(
            format!("SMT is on, and the workers on CPUs {cpus} share one core"),
            "give worker_cpus one CPU of each core that `lscpu -e` lists",
        ),
        (Some(true), None) => Finding::ok("SMT is on, so a worker may share its core"),
        (Some(false), None) => Finding::ok("SMT is off"),
        (None, None) => Finding::unknown("whether SMT is on cannot be read"),
    }
}
