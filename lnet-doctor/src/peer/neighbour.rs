//! Whether frames for the next hop reach the right card.

use std::net::IpAddr;

use super::Hop;
use crate::{ArpAnswers, Finding, Mac, Status, System};

const APART: &str =
    "sudo sysctl -w net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2";

/// `None` where ARP does not apply, or this user may not ask.
pub(super) async fn ask(hop: &Hop<'_>) -> Option<ArpAnswers> {
    let (IpAddr::V4(own), IpAddr::V4(ip)) = (hop.ni.nid().ip(), next_ip(hop)) else { return None };
    let name = hop.ni.name().to_owned();
    tokio::task::spawn_blocking(move || System::current().ask_arp(&name, own, ip)).await.ok()?
}

/// What the answers show to be wrong. `is_silent` says that the peer could not be reached.
pub(super) fn judge(hop: &Hop<'_>, answers: &ArpAnswers, is_silent: bool) -> Option<Finding> {
    let (ip, own, name) = (next_ip(hop), hop.ni.nid().ip(), hop.ni.name());
    let list = |cards: &[Mac]| Vec::from_iter(cards.iter().map(Mac::to_string)).join(" and ");
    let flush = format!("sudo ip neighbour flush to {ip} dev {name} nud all");
    let cards = list(&answers.cards);
    let entry = System::current().neighbour(ip, name).and_then(|entry| entry.address);
    let stale = entry.filter(|entry| is_silent && !cards.contains(entry));
    let (status, found, fix) = match (&answers.cards[..], answers.one_host, stale) {
        _ if !answers.rivals.is_empty() => (
            Status::Fail,
            format!(
                "duplicate address: another host, with the card {}, also has this host's {own}",
                list(&answers.rivals)
            ),
            "give one of them another address".to_owned(),
        ),
        ([_, _, ..], Some(false), _) => (
            Status::Fail,
            format!("duplicate address: two hosts have {ip}, with the cards {cards}"),
            format!("give one of them another address, and then here: {flush}"),
        ),
        ([_, _, ..], Some(true), _) => (
            if is_silent { Status::Fail } else { Status::Warn },
            format!(
                "{ip} answers ARP from several of its interfaces ({cards}), so traffic can arrive on the wrong rail"
            ),
            format!("on both hosts: {APART}; and then here: {flush}"),
        ),
        ([_, _, ..], None, _) => (
            if is_silent { Status::Fail } else { Status::Warn },
            format!(
                "the cards {cards} all answer ARP for {ip}: either its host answers from the wrong rail, or it is a duplicate address"
            ),
            format!(
                "see `ip link` there; if they are its own, on both hosts: {APART}; and then here: {flush}"
            ),
        ),
        ([_], _, Some(entry)) => (
            Status::Fail,
            format!(
                "a stale neighbour entry sends {ip}'s traffic to {entry}, but ARP is answered by {cards}"
            ),
            flush,
        ),
        ([], _, Some(entry)) => (
            Status::Fail,
            format!(
                "{ip} does not answer ARP on {name}, though the neighbour table still has {entry} for it: it is down, or on another link or VLAN"
            ),
            format!("check the address, and run `lnet doctor {}` there", hop.ni.nid()),
        ),
        _ => return None,
    };
    Some(Finding::new(status, format!("connect: {found}")).with_fix(fix))
}

/// Adds the faults of the link that could look like `finding`, and that nothing has ruled out.
pub(super) fn with_candidates(hop: &Hop<'_>, finding: Finding, was_asked: bool) -> Finding {
    let (ip, name) = (next_ip(hop), hop.ni.name());
    let entry = System::current().neighbour(ip, name).filter(|entry| entry.address.is_some());
    let missing = hop.setup.host.missing_arp_settings(hop.ni);
    let (candidate, fix) = match entry {
        _ if !finding.found.starts_with("connect: ") => return finding,
        None => return finding,
        Some(_) if !missing.is_empty() => (
            format!("ARP is answered from the wrong rail, since this host has several interfaces in the subnet of {name} and Linux's default settings"),
            format!("here, and likewise there: sudo sysctl -w {}", missing.join(" ")),
        ),
        Some(_) if was_asked => return finding,
        Some(entry) if entry.permanent => (
            format!("the permanent neighbour entry for {ip} is stale"),
            format!("compare `ip neighbour show {ip}` with `ip link` there"),
        ),
        Some(_) => (
            "the frames go to the wrong card, through ARP from another rail, a stale neighbour entry or a duplicate address".into(),
            "as root, `lnet doctor` can tell those apart".into(),
        ),
    };
    Finding::fail(
        format!("{}; or else {candidate}", finding.found),
        format!("{}; {fix}", finding.fix),
    )
}

/// Linux drops what comes in over a cable from one of its own addresses.
pub(super) fn own_other_port(hop: &Hop<'_>) -> Option<Finding> {
    let (ip, name) = (hop.to.nid.ip(), hop.ni.name());
    let device = |name: &str| name.split(':').next().map(str::to_owned);
    let holder = hop.setup.host.holder(ip).filter(|holder| device(holder) != device(name))?;
    Some(Finding::fail(
        format!(
            "route: {ip} is this host's own address, on {holder}, and Linux carries no traffic between two ports of one host, here {name} and {holder}"
        ),
        format!(
            "to test the cable, move one port into a network namespace (sudo ip netns add test && sudo ip link set {holder} netns test); to reach that server, use {holder} here too"
        ),
    ))
}

fn next_ip(hop: &Hop<'_>) -> IpAddr {
    hop.router.unwrap_or(hop.to.nid.ip())
}
