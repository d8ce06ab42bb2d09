//! `mtu` with a peer: both ends, and the largest packet that gets through.

use std::time::Duration;

use lnet_core::PingReply;
use lnet_selftest::console::Console;
use socket2::SockRef;

use super::{
    Hop, connect,
    probe::{Packets, SLACK, USUAL_MTUS},
};
use crate::{Finding, Layer, Status, System, roce_mtu};

/// A node with no selftest agent never answers.
const PATIENCE: Duration = Duration::from_secs(1);
const TCP_TIMESTAMPS: u32 = 12;

pub(super) struct Verdict {
    pub(super) finding: Finding,
    /// Whether this network's own packets are among those that vanish.
    pub(super) loses_packets: bool,
}

/// What is known of one path.
struct Path {
    interface: String,
    peer: String,
    own: u32,
    far: Option<u32>,
    packets: Option<Packets>,
    is_routed: bool,
    traffic: Traffic,
}

#[derive(Clone, Copy)]
enum Traffic {
    Tcp,
    /// With the highest path MTU that the config allows.
    Roce(u32),
    /// It does not travel in IP packets.
    InfiniBand,
}

pub(super) async fn check(
    hop: &Hop<'_>,
    reply: Option<&PingReply>,
    packets: Option<Packets>,
) -> Verdict {
    let (interface, peer) = (hop.ni.name().to_owned(), hop.to.nid.ip().to_string());
    let link = System::current().link(&interface);
    let Some(own) = link.mtu.or(packets.map(|packets| packets.allowed)) else {
        let finding = Finding::unknown(format!("no MTU on the way to {peer} can be read"));
        return Verdict { finding, loses_packets: false };
    };
    // A long answer would be lost too, and hold up the connection.
    let far = match reply {
        _ if packets.is_some_and(|it| it.largest < it.allowed) => by_tcp(hop, packets).await,
        Some(reply) if !reply.kernel => by_asking(hop, reply).await,
        _ => None,
    };
    let nis = hop.setup.plan.iter().flat_map(|plan| plan.nis());
    let settings =
        { nis }.find(|ni| ni.nid == hop.ni.nid()).map_or(hop.setup.config.o2ib(), |ni| ni.o2ib());
    let traffic = match link.layer {
        _ if !hop.is_o2ib() => Traffic::Tcp,
        Some(Layer::InfiniBand) => Traffic::InfiniBand,
        _ => Traffic::Roce(settings.ib_mtu.unwrap_or(u32::MAX)),
    };
    judge(&Path { interface, peer, own, far, packets, is_routed: hop.router.is_some(), traffic })
}

async fn by_asking(hop: &Hop<'_>, reply: &PingReply) -> Option<u32> {
    let console = Console::new(hop.node, "", PATIENCE.max(hop.timeout / 3));
    console.facts(reply.peer).await.ok()?.ni(reply.peer.nid)?.link.mtu
}

/// A TCP connection agrees on segments that fit the smaller of its ends' MTUs.
async fn by_tcp(hop: &Hop<'_>, packets: Option<Packets>) -> Option<u32> {
    let ip = hop.to.nid.ip();
    for port in connect::ports(hop) {
        let Ok(stream) = connect::connect(hop.ni, (ip, port).into()).await else { continue };
        let bare = SockRef::from(&stream).tcp_mss().ok()? + if ip.is_ipv4() { 40 } else { 60 };
        let is_whole = USUAL_MTUS.contains(&bare) || packets.is_some_and(|it| it.allowed == bare);
        return Some(if is_whole { bare } else { bare + TCP_TIMESTAMPS });
    }
    None
}

fn judge(path: &Path) -> Verdict {
    let Path { interface, peer, own, far, packets, is_routed, traffic } = path;
    let vanish = packets.is_some_and(|it| it.largest < it.allowed);
    let far_end = match far {
        None => format!("that of {peer} is not known"),
        // It comes from TCP then, which shows only the smaller of the two.
        Some(far) if vanish && far == own => format!("{peer} has at least as much"),
        Some(far) => format!("{peer} has {far}"),
    };
    let through = match packets {
        Some(it) => format!("the largest packet that gets through is {} bytes", it.largest),
        None => "no probe is answered, so the largest packet that gets through is not known".into(),
    };
    let facts = format!("{interface} has MTU {own}, {far_end}, and {through}");
    let carried = packets.map(|it| usual(it.largest, it.allowed));
    let least = [Some(*own), *far, carried].into_iter().flatten().min().unwrap_or(*own);
    let ends_differ = far.is_some_and(|far| far != *own);
    let loses_packets = match *traffic {
        // TCP fits its segments to both ends, and to what routers tell it.
        Traffic::Tcp => vanish && far.is_none_or(|far| far > least),
        Traffic::Roce(most) => roce_mtu(least) < roce_mtu(*own).min(Some(most)),
        Traffic::InfiniBand => false,
    };
    let lower = format!("sudo ip link set {interface} mtu {least}");
    let (cause, fix) = if far.is_some_and(|far| far > *own && least == *own) {
        (
            "the two ends differ",
            format!(
                "sudo ip link set {interface} mtu {}, or lower it on {peer}",
                far.unwrap_or(*own)
            ),
        )
    } else if ends_differ && *far == Some(least) {
        ("the two ends differ", format!("set MTU {own} on {peer} too, or here: {lower}"))
    } else if vanish && far.is_some() {
        (
            "a switch or router between them drops larger packets in silence",
            format!("raise its MTU to {own}, or on both hosts: {lower}"),
        )
    } else if vanish {
        (
            "the far end or a switch drops larger packets in silence",
            format!("raise its MTU to {own}, or on both hosts: {lower}"),
        )
    } else if least < *own {
        (
            "a route or a router allows less",
            format!("see `tracepath {peer}`, and raise the MTU there; or: {lower}"),
        )
    } else {
        let status = if packets.is_some() && far.is_some() { Status::Ok } else { Status::Unknown };
        return Verdict { finding: Finding::new(status, facts), loses_packets: false };
    };
    // One link has one MTU. Routers exist to join links that differ.
    let breaks_link =
        !is_routed && (ends_differ || vanish) && !matches!(traffic, Traffic::InfiniBand);
    let status = if loses_packets || breaks_link { Status::Fail } else { Status::Warn };
    let finding = Finding::new(status, format!("MTU mismatch: {facts}: {cause}")).with_fix(fix);
    Verdict { finding, loses_packets }
}

/// The MTU that lets packets of up to `largest` bytes through.
fn usual(largest: u32, allowed: u32) -> u32 {
    let fits = |mtu: &u32| largest < allowed && (*mtu..=mtu + SLACK).contains(&largest);
    USUAL_MTUS.into_iter().rfind(fits).unwrap_or(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_mismatch_is_told_apart() {
        use Status::{Fail, Ok, Unknown, Warn};
        let (tcp, roce) = (Traffic::Tcp, Traffic::Roce(u32::MAX));
        for (far, packets, is_routed, traffic, status, loses, words) in [
            (Some(9000), Some((9000, 9000)), false, tcp, Ok, false, "is 9000 bytes"),
            (Some(9000), None, false, tcp, Unknown, false, "no probe"),
            (Some(1500), Some((1504, 9000)), false, tcp, Fail, false, "two ends"),
            (Some(1500), Some((1504, 9000)), false, roce, Fail, true, "two ends"),
            (Some(9216), Some((9000, 9000)), false, tcp, Fail, false, "two ends"),
            (Some(9000), Some((1504, 9000)), false, tcp, Fail, true, "between them"),
            (None, Some((1500, 9000)), true, tcp, Fail, true, "far end or a switch"),
            (Some(9000), Some((1500, 1500)), true, tcp, Warn, false, "a router allows less"),
            (Some(9000), Some((1500, 1500)), true, roce, Fail, true, "a router allows less"),
            (Some(9000), Some((1500, 1500)), true, Traffic::Roce(1024), Warn, false, "a router"),
            (Some(2044), Some((2044, 9000)), false, Traffic::InfiniBand, Warn, false, "two ends"),
        ] {
            let packets = packets.map(|(largest, allowed)| Packets { largest, allowed });
            let (interface, peer) = ("ens2".into(), "10.0.0.2".into());
            let Verdict { finding, loses_packets } =
                judge(&Path { interface, peer, own: 9000, far, packets, is_routed, traffic });
            assert_eq!((finding.status, loses_packets), (status, loses), "{finding:?}");
            assert!(finding.found.contains(words), "{finding:?}");
        }
    }
}
