//! The payload that the hardware of a run could carry.

use std::collections::BTreeMap;

use lnet_facts::{Layer, text::Rate};
use lnet_selftest::inspect::NiFacts;

use crate::{Ceiling, LimitKind, Role, Run};

/// An Ethernet frame's preamble, header, checksum and gap.
const ETHERNET: f64 = 38.0;
/// An InfiniBand packet's local route header, transport header and two checksums.
const INFINIBAND: f64 = 26.0;
/// IPoIB's header and InfiniBand's datagram header.
const IPOIB: f64 = 12.0;
/// RoCE v2's IP, UDP and transport headers, and its checksum.
const ROCE: f64 = 44.0;
/// TCP's header with timestamps.
const TCP: f64 = 32.0;
/// The usual PCIe packet has 256 bytes of payload, and 24 of header and framing.
const PCIE_EFFICIENCY: f64 = 256.0 / 280.0;
/// A run that passes a ceiling by more than this shows that it is none.
const MOST_SHARE: f64 = 1.1;

/// One test node's part in a run.
pub(super) struct End<'a> {
    pub(super) role: Role,
    /// Those that the run used. None, if the node does not tell.
    pub(super) links: Vec<&'a NiFacts>,
    pub(super) busy_poll: bool,
}

/// What one side can carry.
struct Capacity {
    role: Role,
    payload_bits_per_s: f64,
    /// The links' own rate.
    bits_per_s: f64,
    links: usize,
    bound: LimitKind,
    /// It has too few connections for all the ports of a bond.
    is_part_of_bond: bool,
}

/// The ceiling, or why none is known.
pub(super) fn of(run: &Run, ends: &[End<'_>]) -> Result<Ceiling, String> {
    if run.driver == Run::SHM {
        return Err("shared memory crosses no link".into());
    }
    if run.has_label(Run::LOOPBACK) {
        return Err("loopback traffic crosses no link".into());
    }
    let [client, server] = [Role::Client, Role::Server].map(|role| capacity(role, ends));
    let (least, unknown) = match (client, server) {
        (Ok(a), Ok(b)) => (if b.payload_bits_per_s < a.payload_bits_per_s { b } else { a }, None),
        (Ok(known), Err(why)) | (Err(why), Ok(known)) => (known, Some(why)),
        (Err(why), Err(_)) => return Err(why),
    };
    let Capacity { role, payload_bits_per_s, bits_per_s, links, bound, is_part_of_bond } = least;
    let rate = Rate(bits_per_s);
    let own = match links {
        _ if is_part_of_bond => {
            format!("the {rate} of the {role}'s bond that its connections can use")
        }
        1 => format!("the {role}'s {rate} link"),
        _ => format!("the {links} links of the {role} side, {rate} in all"),
    };
    let mib_per_s = payload_bits_per_s / f64::from(8 << 20) * run.direction_count();
    let share = run.mib_per_s / mib_per_s;
    if share > MOST_SHARE {
        return Err(format!("the run was faster than the nominal rate of {own}"));
    }
    let mut reason = match bound {
        LimitKind::Pcie => format!("the PCIe slot behind {own}"),
        _ => format!("{own}, less framing"),
    };
    if run.is_bidirectional() {
        reason += ", in both directions";
    }
    if let Some(why) = unknown {
        reason += &format!("; {why}");
    }
    if run.rails.iter().flatten().any(|rail| rail.gateway.is_some()) {
        reason += "; the routers' links are not known";
    }
    Ok(Ceiling { mib_per_s, share, bound, reason })
}

fn capacity(role: Role, ends: &[End<'_>]) -> Result<Capacity, String> {
    let bound = LimitKind::Link;
    let mut sum = Capacity {
        role,
        payload_bits_per_s: 0.0,
        bits_per_s: 0.0,
        links: 0,
        bound,
        is_part_of_bond: false,
    };
    for end in ends.iter().filter(|end| end.role == role) {
        if end.links.is_empty() {
            return Err(format!("the {role} does not tell its link's rate"));
        }
        // Two networks on one interface share its rate, and the ports of one card its slot.
        let mut ports: BTreeMap<&str, (f64, f64, &NiFacts)> = BTreeMap::new();
        for &ni in &end.links {
            let rate = ni.link.rate_bps.ok_or_else(|| {
                format!("the {role}'s {} is virtual or reports no real speed", ni.interface)
            })? as f64;
            let peers = ends.iter().filter(|other| other.role != role).count() as f64;
            let reach =
                |(port_rate, ports): (u64, u32)| port_rate as f64 * f64::from(ports) * peers;
            let reach = ni.link.port_rate_bps.zip(ni.ports_per_peer).map(reach);
            let reach = reach.filter(|&reach| reach > 0.0 && reach < rate);
            sum.is_part_of_bond |= reach.is_some();
            let rate = reach.unwrap_or(rate);
            let name = ni.interface.split(':').next().unwrap_or_default();
            let port = ports.entry(name).or_insert((rate, 0.0, ni));
            port.1 = port.1.max(rate * efficiency(ni, ends));
        }
        let mut cards: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
        for (name, (rate, payload, NiFacts { link, .. })) in ports {
            let card =
                link.pcie_card.as_deref().filter(|_| link.pcie_bps.is_some()).unwrap_or(name);
            let slot = link.pcie_bps.map_or(f64::INFINITY, |rate| rate as f64);
            cards.entry(card).or_insert((0.0, slot * PCIE_EFFICIENCY)).0 += payload;
            sum.bits_per_s += rate;
            sum.links += 1;
        }
        for (payload, slot) in cards.into_values() {
            sum.payload_bits_per_s += payload.min(slot);
            if slot < payload {
                sum.bound = LimitKind::Pcie;
            }
        }
    }
    if sum.links == 0 { Err(format!("there is no {role}")) } else { Ok(sum) }
}

/// The payload of a full packet, where the smallest MTU on the link's network sets its size.
pub(super) fn packet_payload(ni: &NiFacts, ends: &[End<'_>]) -> f64 {
    let net = |ni: &NiFacts| ni.nid.rsplit('@').next().map(str::to_owned);
    let peers = ends.iter().flat_map(|end| &end.links).filter(|other| net(other) == net(ni));
    if ni.rdma {
        let usual = if is_infiniband(ni) { 4096 } else { 1024 };
        peers.filter_map(|ni| ni.link.rdma_mtu).min().unwrap_or(usual).max(256).into()
    } else {
        let mtu = peers.filter_map(|ni| ni.link.mtu).min().unwrap_or(1500).max(256);
        f64::from(mtu) - ip_header(ni) - TCP
    }
}

/// The part of a link's rate that is payload.
fn efficiency(ni: &NiFacts, ends: &[End<'_>]) -> f64 {
    let payload = packet_payload(ni, ends);
    let framing = match (ni.rdma, is_infiniband(ni)) {
        (true, true) => INFINIBAND,
        (true, false) => ROCE + ETHERNET,
        (false, true) => ip_header(ni) + TCP + IPOIB + INFINIBAND,
        (false, false) => ip_header(ni) + TCP + ETHERNET,
    };
    payload / (payload + framing)
}

fn ip_header(ni: &NiFacts) -> f64 {
    if ni.nid.contains(':') { 40.0 } else { 20.0 }
}

fn is_infiniband(ni: &NiFacts) -> bool {
    ni.link.layer == Some(Layer::InfiniBand)
}
