//! `link`: carrier, speed and bonds. And this end's part of `mtu`.

use lnet_facts::text::{list, nominal_rate};

use super::{Case, Rail, or_unknown};
use crate::{Finding, Layer, Status, facts::link::Netdev};

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rail in &case.rails {
        let rails = case.rails.iter().filter(|other| other.device() == rail.device());
        findings.push(carrier(case, rail, rails.map(Rail::gravity).max().unwrap_or(Status::Warn)));
        for netdev in rail.netdev.iter().flat_map(Netdev::stack) {
            findings.extend(bond(case, &netdev));
            if netdev.node.text("duplex").as_deref() == Some("half") {
                let name = netdev.name();
                let fix =
                    format!("sudo ethtool -s {name} autoneg on, and the same on the switch port");
                findings.push(Finding::warn(format!("{name} is at half duplex"), fix));
            }
        }
    }
    let speeds = uneven(case, |rail| case.system.link(rail.name()).rate_bps.map(nominal_rate));
    findings.extend(speeds.into_iter().map(|rails| {
        Finding::warn(
            format!("{rails} differ in speed"),
            "check the slower one's cable and switch port",
        )
    }));
    or_unknown(findings, "there is no interface to examine")
}

fn carrier(case: &Case<'_>, rail: &Rail<'_>, gravity: Status) -> Finding {
    let name = rail.device();
    let link = case.system.link(name);
    let is_virtual = |netdev: &Netdev| !netdev.ports().iter().any(Netdev::is_hardware);
    match link.rate_bps {
        _ if !rail.interface.is_up() => Finding::new(gravity, format!("{name} is down"))
            .with_fix(format!("sudo ip link set {name} up")),
        _ if !rail.interface.has_carrier() => {
            Finding::new(gravity, format!("the link of {name} is down: it has no carrier"))
                .with_fix(match link.layer {
                Some(Layer::InfiniBand) => {
                    "check its cable with `ibstat`, and with `sminfo` that a subnet manager runs"
                        .into()
                }
                _ => format!(
                    "check its cable and the port at the other end; `ethtool {name}` may say more"
                ),
            })
        }
        Some(bps) => Finding::ok(format!("{name} is up at {}", nominal_rate(bps))),
        None if rail.netdev.as_ref().is_some_and(is_virtual) => {
            Finding::ok(format!("{name} is up; it is virtual, and has no line rate"))
        }
        None => Finding::unknown(format!("{name} is up, but its speed cannot be read")),
    }
}

fn bond(case: &Case<'_>, bond: &Netdev) -> Vec<Finding> {
    let Some(mode) = bond.bonding("mode") else { return Vec::new() };
    let (name, ports, carrying) = (bond.name(), bond.lowers(), bond.carrying());
    let mut findings = Vec::new();
    for port in &ports {
        let own = port.name();
        if !port.has_carrier() {
            let fix = format!("check its cable and switch port; `ethtool {own}` may say more");
            findings.push(Finding::warn(format!("{own}, a port of {name}, is down"), fix));
        } else if mode == "802.3ad" && carrying.iter().all(|other| other.name() != own) {
            findings.push(Finding::warn(
                format!("{own} is up, but LACP has left it out of {name}"),
                format!("put its switch port in the same group; see /proc/net/bonding/{name}"),
            ));
        }
    }
    let Some(first) = carrying.first() else { return findings };
    let speed = case
        .system
        .port_rate(first)
        .map(|bps| format!(" ({})", nominal_rate(bps)))
        .unwrap_or_default();
    let hash =
        bond.bonding("xmit_hash_policy").filter(|_| matches!(&*mode, "802.3ad" | "balance-xor"));
    findings.push(match (&*mode, hash) {
        ("active-backup" | "broadcast", _) if ports.len() > 1 => Finding::warn(
            format!("{name} bonds {} ports in mode {mode}, which gives one port's bandwidth{speed}", ports.len()),
            format!(
                "for all of it, undo the bond and name its ports as rails, as in networks=tcp({}), or use mode 802.3ad",
                ports.iter().map(Netdev::name).collect::<Vec<_>>().join(",")
            ),
        ),
        (_, Some(hash)) if !hash.ends_with("3+4") => Finding::warn(
            format!("{name} hashes by {hash}, so all traffic to one peer takes one port{speed}"),
            format!("sudo ip link set {name} type bond xmit_hash_policy layer3+4"),
        ),
        ("balance-rr", _) => Finding::warn(
            format!("{name} is a balance-rr bond, which reorders packets"),
            "use mode 802.3ad, or name its ports as rails",
        ),
        _ => Finding::ok(format!(
            "{name} bonds {} in mode {mode}; one connection takes one port{speed}",
            list(carrying.iter().map(Netdev::name))
        )),
    });
    findings
}

pub(super) fn mtu(case: &Case<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rail in &case.rails {
        let (name, link) = (rail.device(), case.system.link(rail.name()));
        let Some(mtu) = link.mtu else {
            findings.push(Finding::unknown(format!("the MTU of {name} cannot be read")));
            continue;
        };
        let found = match link.rdma_mtu {
            Some(path) => format!("{name} has MTU {mtu}, and an RDMA path MTU of {path}"),
            None => format!("{name} has MTU {mtu}"),
        };
        findings.push(Finding::ok(&found));
        let Some(path) = link.rdma_mtu.filter(|_| rail.is_o2ib()) else { continue };
        let wanted = rail.o2ib.ib_mtu;
        if path < wanted.unwrap_or(4096) && link.layer == Some(Layer::Ethernet) {
            findings.push(Finding::warn(
                match wanted {
                    Some(wanted) => format!("ib_mtu={wanted} does not fit in the MTU of {name}"),
                    None => {
                        format!("RoCE on {name} sends packets of {path} bytes, and could send 4096")
                    }
                },
                format!(
                    "sudo ip link set {name} mtu 9000, on every host and switch port of the network"
                ),
            ));
        }
    }
    let mtus = uneven(case, |rail| rail.netdev.as_ref()?.mtu().map(|mtu| mtu.to_string()));
    findings.extend(mtus.into_iter().map(|rails| {
        Finding::warn(format!("{rails} differ in MTU"), "sudo ip link set INTERFACE mtu MTU")
    }));
    or_unknown(findings, "there is no interface to examine")
}

/// Describes the rails of each network whose rails differ in `property`.
fn uneven(case: &Case<'_>, property: impl Fn(&Rail<'_>) -> Option<String>) -> Vec<String> {
    // Interfaces that nobody asked for need not be one fabric, and loopback is part of none.
    let required = || case.rails.iter().filter(|rail| rail.required && rail.name() != "lo");
    let describe = |rail: &Rail<'_>| {
        let fellows = required().filter(|other| other.net == rail.net);
        let values: Vec<_> =
            fellows.filter_map(|rail| Some((rail.name(), property(rail)?))).collect();
        let named = values.iter().map(|(name, value)| format!("{name} ({value})"));
        (values.iter().any(|(_, value)| *value != values[0].1))
            .then(|| format!("the rails of {}, {},", rail.net, list(named)))
    };
    required().filter_map(describe).collect()
}
