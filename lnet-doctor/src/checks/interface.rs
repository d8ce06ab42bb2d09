//! `interface`: that each exists and has an address, and that rails in one subnet are kept apart.

use std::net::{IpAddr, Ipv4Addr};

use lnet_facts::text::list;

use super::{Case, Rail};
use crate::Finding;

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let links = case.doctor.host.interfaces();
    let mut findings = Vec::new();
    let cause = case.unfit.as_ref().map(|error| error.cause()).unwrap_or_default();
    if let Some(error) = &case.unfit {
        findings.push(Finding::fail(format!("the config cannot start: {cause}"), error.fix()));
    }
    // The config's error names only the first.
    for (_, name) in case.doctor.config.named_interfaces() {
        let missing = format!("this host has no interface `{name}`");
        if links.iter().all(|link| link.name() != name) && !cause.contains(&missing) {
            findings.push(Finding::fail(missing, "name one that `ip -brief address` lists"));
        }
    }
    for rail in &case.rails {
        let name = rail.name();
        match &rail.ni {
            Some(ni) => findings.push(Finding::ok(format!(
                "{name} has the address {}/{}",
                ni.nid().ip(),
                ni.prefix_len()
            ))),
            None if cause.contains(&format!(" {name} has no address")) => {}
            None => findings.push(Finding::fail(
                format!("{name} has no address"),
                format!("sudo ip address add ADDRESS/PREFIX dev {name}"),
            )),
        }
    }
    if findings.is_empty() {
        findings.push(Finding::warn(
            "no interface but loopback has an address, so only this host can be reached",
            "sudo ip address add ADDRESS/PREFIX dev INTERFACE",
        ));
    }
    for rail in case.rails.iter().filter(|rail| subnet(rail).is_some()) {
        let mut sharing: Vec<_> = case.rails.iter().filter(|other| overlap(rail, other)).collect();
        sharing.sort_by_key(|rail| rail.device());
        sharing.dedup_by_key(|rail| rail.device());
        if sharing.len() > 1 {
            findings.push(arp(case, &sharing));
            findings.extend(source_routes(case, &sharing));
        }
    }
    findings
}

fn subnet(rail: &Rail<'_>) -> Option<(Ipv4Addr, u8)> {
    let ni = rail.ni.as_ref()?;
    let IpAddr::V4(ip) = ni.nid().ip() else { return None };
    let mask = u32::MAX.checked_shl(32_u32.saturating_sub(ni.prefix_len().into())).unwrap_or(0);
    Some((Ipv4Addr::from_bits(ip.to_bits() & mask), ni.prefix_len()))
}

fn overlap(one: &Rail<'_>, other: &Rail<'_>) -> bool {
    let pair = one.ni.as_ref().zip(other.ni.as_ref());
    pair.is_some_and(|(one, other)| {
        one.shares_subnet(other.nid()) || other.shares_subnet(one.nid())
    })
}

fn arp(case: &Case<'_>, rails: &[&Rail<'_>]) -> Finding {
    let names: Vec<_> = rails.iter().map(|rail| rail.device()).collect();
    let widest = rails.iter().filter_map(|rail| subnet(rail)).min_by_key(|&(_, prefix)| prefix);
    let (network, prefix) = widest.unwrap_or((Ipv4Addr::UNSPECIFIED, 0));
    let sharing = format!("{} share the subnet {network}/{prefix}", names.join(" and "));
    let missing: Vec<_> =
        rails.iter().flat_map(|rail| rail.interface.settings_to_share_subnet()).cloned().collect();
    if !missing.is_empty() {
        Finding::warn(
            format!(
                "{sharing}, and by their ARP settings one may take the other's traffic, or drop it"
            ),
            format!("sudo sysctl -w {}", missing.join(" ")),
        )
    } else if case.system.sysctl("net.ipv4.conf.all.arp_ignore").is_some() {
        Finding::ok(format!("{sharing}, and their ARP settings keep them apart"))
    } else {
        Finding::unknown(format!("{sharing}, and their ARP settings cannot be read"))
    }
}

/// Our sockets are bound to their interface. The kernel's own are not, and need routing rules.
fn source_routes(case: &Case<'_>, rails: &[&Rail<'_>]) -> Option<Finding> {
    let (mut strays, mut commands) = (Vec::new(), Vec::new());
    let own: Vec<_> = rails.iter().filter_map(|rail| Some(rail.ni.as_ref()?.nid().ip())).collect();
    for (index, rail) in rails.iter().enumerate().filter(|(_, rail)| rail.interface.is_usable()) {
        let (ip, (network, prefix), name) =
            (rail.ni.as_ref()?.nid().ip(), subnet(rail)?, rail.device());
        let hosts = (1..).map(|host| IpAddr::from(Ipv4Addr::from_bits(network.to_bits() | host)));
        let neighbour = hosts.take(rails.len() + 1).find(|host| !own.contains(host))?;
        let Some(route) = case.system.route(neighbour, Some(ip), None) else {
            return Some(Finding::unknown(format!("the route from {ip} cannot be read")));
        };
        if route.interface != name {
            let table = 200 + index;
            strays.push(format!("from {ip} out of {} and not {name}", route.interface));
            commands.push(format!(
                "sudo ip route add {network}/{prefix} dev {name} src {ip} table {table} && \
                 sudo ip rule add from {ip} table {table}"
            ));
        }
    }
    let found = format!("the routing table sends traffic {}", list(&strays));
    let in_kernel = case.system.has_kernel_lnet()
        || case.o2ib_rails().any(|o2ib| rails.iter().any(|rail| rail.device() == o2ib.device()));
    (!strays.is_empty()).then(|| match in_kernel {
        true => Finding::warn(
            format!("{found}, which can mislead RDMA and kernel LNet"),
            commands.join(" && "),
        ),
        false => Finding::ok(format!("{found}, but our sockets are bound to their interface")),
    })
}
