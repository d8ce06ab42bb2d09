//! An adapter's PCI Express link, NUMA node and interrupts.

use std::fmt;

use super::cpu::CpuSet;
use super::{Node, System};

/// The speed and width of one link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lanes {
    pub(crate) giga_transfers: f64,
    pub(crate) width: u32,
}

impl Lanes {
    /// `which` is `current` or `max`. A speed reads `16.0 GT/s PCIe`, `8 GT/s` or `Unknown`.
    fn read(device: &Node, which: &str) -> Option<Self> {
        let speed = device.text(&format!("{which}_link_speed"))?;
        let giga_transfers = speed.split(' ').next()?.parse().ok()?;
        let width = device.parse(&format!("{which}_link_width"))?;
        let is_real = (1..=32).contains(&width) && (1.0..=1024.0).contains(&giga_transfers);
        is_real.then_some(Self { giga_transfers, width })
    }

    /// Bits a second each way, after line coding.
    pub(crate) fn bps(self) -> u64 {
        let coding = match self.giga_transfers {
            ..8.0 => 8.0 / 10.0,
            ..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        (self.giga_transfers * 1e9 * f64::from(self.width) * coding) as u64
    }
}

impl fmt::Display for Lanes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "x{} at {} GT/s", self.width, self.giga_transfers)
    }
}

/// A PCI function.
#[derive(Clone, PartialEq)]
pub(crate) struct Pci(Node);

impl Pci {
    /// The function that `device` is, or is part of, as a virtio device is.
    pub(super) fn of(device: &Node) -> Option<Self> {
        std::iter::successors(device.resolved(), Node::parent).find(is_function).map(Self)
    }

    /// Such as `0000:3b:00.0`.
    pub(crate) fn address(&self) -> String {
        self.0.name()
    }

    /// A virtual function has no link of its own.
    fn physical(&self) -> Node {
        self.0.join("physfn").resolved().unwrap_or_else(|| self.0.clone())
    }

    /// What the functions of one card have in common.
    pub(crate) fn card(&self) -> String {
        self.physical().name().split('.').next().unwrap_or_default().into()
    }

    pub(crate) fn current(&self) -> Option<Lanes> {
        Lanes::read(&self.physical(), "current")
    }

    pub(crate) fn most(&self) -> Option<Lanes> {
        Lanes::read(&self.physical(), "max")
    }

    /// The most that the port above it offers.
    pub(crate) fn slot(&self) -> Option<Lanes> {
        Lanes::read(&self.physical().parent()?, "max")
    }

    /// The slowest link between the card and the CPU, and the address at which it is.
    pub(crate) fn narrowest(&self) -> Option<(String, Lanes)> {
        self.current()?;
        let chain = std::iter::successors(Some(self.physical()), Node::parent);
        (chain.take_while(is_function))
            .filter_map(|device| Some((device.name(), Lanes::read(&device, "current")?)))
            .min_by_key(|(_, lanes)| lanes.bps())
    }

    /// It is -1 in sysfs when the firmware does not say.
    pub(crate) fn numa_node(&self) -> Option<u32> {
        self.0.parse("numa_node")
    }

    /// Each interrupt's number and the CPUs that take it.
    pub(crate) fn interrupts(&self, system: &System) -> Vec<(String, CpuSet)> {
        let cpus = |irq: &Node| {
            let irq = system.node("proc/irq").join(irq.name());
            irq.parse("effective_affinity_list").or_else(|| irq.parse("smp_affinity_list"))
        };
        let irqs = self.0.join("msi_irqs").children();
        irqs.iter().filter_map(|irq| Some((irq.name(), cpus(irq)?))).collect()
    }
}

fn is_function(device: &Node) -> bool {
    let name = device.name();
    let is_address = |c: char| c.is_ascii_hexdigit() || c == ':' || c == '.';
    name.matches(':').count() == 2 && name.contains('.') && name.chars().all(is_address)
}
