//! `pcie`: each card's link against the card's own, and against its ports.

use lnet_facts::text::{list, nominal_rate};

use super::{Case, or_unknown};
use crate::{
    Finding,
    facts::{
        link::Netdev,
        pci::{Lanes, Pci},
    },
};

/// What is left of a link after the headers of packets with the usual 256 bytes of data.
const PAYLOAD_SHARE: f64 = 256.0 / 280.0;

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let ports = case.ports();
    let mut findings = Vec::new();
    for port in &ports {
        let Some(pci) = port.pci() else {
            findings.push(Finding::unknown(format!("{} has no PCIe device to read", port.name())));
            continue;
        };
        let is_on_card = |other: &&Netdev| other.pci().is_some_and(|own| own.card() == pci.card());
        let on_card: Vec<_> = ports.iter().filter(is_on_card).collect();
        if on_card[0].name() == port.name() {
            findings.extend(card(case, &pci, &on_card));
        }
    }
    or_unknown(findings, "there is no interface to examine")
}

fn card(case: &Case<'_>, pci: &Pci, ports: &[&Netdev]) -> Vec<Finding> {
    let name = format!("{} ({})", list(ports.iter().map(|port| port.name())), pci.address());
    let (Some(current), Some(most), Some((place, narrowest))) =
        (pci.current(), pci.most(), pci.narrowest())
    else {
        return vec![Finding::unknown(format!("the PCIe link of {name} cannot be read"))];
    };
    let mut findings = vec![training(&name, pci, current, most)];
    let carried = (narrowest.bps() as f64 * PAYLOAD_SHARE) as u64;
    let needed: u64 = ports.iter().filter_map(|port| case.system.port_rate(port)).sum();
    if carried < needed {
        let link = match narrowest.bps() < current.bps() {
            true => format!("the PCIe link at {place}, above {name}, is {narrowest} and"),
            false => format!("the PCIe link of {name}"),
        };
        findings.push(Finding::warn(
            format!(
                "{link} carries about {}, less than the network's {}",
                nominal_rate(carried),
                nominal_rate(needed)
            ),
            "use a faster slot or card, or expect no more than that",
        ));
    }
    findings
}

fn training(name: &str, pci: &Pci, current: Lanes, most: Lanes) -> Finding {
    let loss = format!(
        "it runs {current}, and has {}% of its bandwidth",
        (100.0 * current.bps() as f64 / most.bps() as f64).round()
    );
    let slot = pci.slot().unwrap_or(most);
    let better = format!("move it to a slot that is {most}; `sudo dmidecode -t slot` lists them");
    if current.bps() >= most.bps() {
        Finding::ok(format!("{name} runs {current}, which is the card's most"))
    } else if slot.width < most.width {
        Finding::warn(
            format!("{name} is a x{} card in a x{} slot: {loss}", most.width, slot.width),
            better,
        )
    } else if slot.giga_transfers < most.giga_transfers && current.width == most.width {
        let (card, slot) = (most.giga_transfers, slot.giga_transfers);
        Finding::warn(format!("{name} is a {card} GT/s card in a {slot} GT/s slot: {loss}"), better)
    } else {
        Finding::warn(
            format!("{name} could run {most}, but {loss}"),
            format!(
                "check the slot's wiring and BIOS settings, and reseat the card; see `sudo lspci -vv -s {}`",
                pci.address()
            ),
        )
    }
}
