//! The metrics, read afresh from the node for each scrape.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use lnet_core::{NiInfo, Nid, Node, PathInfo, Refusals, RouteInfo, Statistics};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

/// The most paths, and the most routes, that get series of their own. The worst come first.
const MOST_SERIES: usize = 512;

type Labels = Vec<(&'static str, String)>;
type Count = fn(&Statistics) -> u64;

const COUNTERS: [(&str, &str, Count); 12] = [
    ("sent_messages", "Messages sent", |s| s.sent_messages),
    ("sent_bytes", "Payload sent", |s| s.sent_bytes),
    ("zero_copy_bytes", "Bytes that tcp sent without a copy", |s| s.zero_copy_bytes),
    ("received_messages", "Messages received and used", |s| s.received_messages),
    ("received_bytes", "Payload received and used", |s| s.received_bytes),
    ("dropped_messages", "Messages received and dropped", |s| s.dropped_messages),
    ("dropped_bytes", "Payload received and dropped", |s| s.dropped_bytes),
    ("forwarded_messages", "Messages passed on for other nodes", |s| s.forwarded_messages),
    ("forwarded_bytes", "Payload passed on for other nodes", |s| s.forwarded_bytes),
    ("resent_messages", "Messages sent again after another path failed", |s| s.resent_messages),
    ("errors", "Messages that failed on their way out or in", |s| s.errors),
    ("timeouts", "Operations that got no response in time", |s| s.timeouts),
];

/// In Prometheus's own text format, which every scraper and `promtool` read.
pub(super) fn page(node: &Node) -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Snapshot {
        pid: node.pid().get(),
        forwarding: node.routing().forwarding,
        nis: node.interfaces(),
        paths: node.paths(),
        routes: node.routes(),
        refusals: node.statistics().refusals,
    }));
    let mut open_metrics = String::new();
    text::encode_registry(&mut open_metrics, &registry).expect("a string takes any text");
    // OpenMetrics names a counter's family without the `_total` of its samples.
    let page = open_metrics.replace(" lnet_refusals ", " lnet_refusals_total ");
    COUNTERS.iter().fold(page, |page, (name, ..)| {
        page.replace(&format!(" lnet_ni_{name} "), &format!(" lnet_ni_{name}_total "))
    })
}

#[derive(Debug)]
struct Snapshot {
    pid: u32,
    forwarding: bool,
    nis: Vec<NiInfo>,
    paths: Vec<PathInfo>,
    routes: Vec<RouteInfo>,
    refusals: Refusals,
}

/// The paths from one NI to all processes at one NID. Clients' PIDs are new with every run.
#[derive(Clone, Copy, Default)]
struct Peer {
    lost_health: u16,
    load: usize,
    waiting: usize,
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut out;
        let info =
            vec![("version", env!("CARGO_PKG_VERSION").into()), ("pid", self.pid.to_string())];
        gauge(out, "info", "The running node", [(info, 1.0)])?;
        let forwarding = [(Vec::new(), f64::from(self.forwarding))];
        gauge(out, "forwarding", "Whether the node is a router", forwarding)?;
        let refusals = (self.refusals.iter())
            .map(|(cause, count)| (vec![("cause", cause.to_string())], ConstCounter::new(count)));
        family(out, "refusals", "Connections, messages and requests that were refused", refusals)?;
        self.encode_nis(out)?;
        self.encode_peers(out)?;
        self.encode_routes(out)
    }
}

impl Snapshot {
    fn encode_nis(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let labels = |ni: &NiInfo| -> Labels {
            let nid = ni.interface.nid();
            let name = ni.interface.name().into();
            vec![("nid", nid.to_string()), ("net", nid.net().to_string()), ("interface", name)]
        };
        let up = self.nis.iter().map(|ni| (labels(ni), f64::from(ni.down.is_none())));
        gauge(out, "ni_up", "Whether the NI's link and device work", up)?;
        for (name, help, count) in COUNTERS {
            let counter = |ni: &NiInfo| (labels(ni), ConstCounter::new(count(&ni.statistics)));
            family(out, &format!("ni_{name}"), help, self.nis.iter().map(counter))?;
        }
        Ok(())
    }

    fn encode_peers(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        // A client that has exited leaves a failed path behind, which is no fault.
        let is_gone = |path: &PathInfo| path.peer.pid.is_user() && path.failure.is_some();
        let peers = worst_first(self.paths.iter().filter(|path| !is_gone(path)).map(|path| {
            let lost_health = PathInfo::FULL_HEALTH.saturating_sub(path.health);
            (
                (path.peer.nid, path.local),
                Peer { lost_health, load: path.load, waiting: path.waiting },
            )
        }));
        let unhealthy = peers.iter().filter(|(_, peer)| peer.lost_health > 0).count();
        let nids: BTreeSet<_> = peers.iter().map(|((nid, _), _)| nid).collect();
        for (name, help, count) in [
            ("peers", "Peer NIDs that are connected or were lately in use", nids.len()),
            ("paths", "Pairs of a local NI and such a peer NID", peers.len()),
            ("paths_unhealthy", "Paths that are not in full health", unhealthy),
            (
                "paths_omitted",
                "Paths with no series of their own",
                peers.len().saturating_sub(MOST_SERIES),
            ),
        ] {
            gauge(out, name, help, [(Vec::new(), count as f64)])?;
        }
        let each = |value: fn(&Peer) -> f64| {
            peers.iter().take(MOST_SERIES).map(move |((nid, local), peer)| {
                (vec![("peer", nid.to_string()), ("nid", local.to_string())], value(peer))
            })
        };
        let health = |peer: &Peer| {
            f64::from(PathInfo::FULL_HEALTH - peer.lost_health) / f64::from(PathInfo::FULL_HEALTH)
        };
        gauge(out, "peer_health_ratio", "The path's health, from 0 to 1", each(health))?;
        let help = "Bytes in flight on the path, with 1 KiB added for each operation";
        gauge(out, "peer_load_bytes", help, each(|peer| peer.load as f64))?;
        let help = "Messages that wait for one of the peer's credits";
        gauge(out, "peer_waiting_messages", help, each(|peer| peer.waiting as f64))
    }

    fn encode_routes(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut routes = BTreeMap::new();
        for RouteInfo { route, down, .. } in &self.routes {
            *routes.entry((route.net(), route.gateway())).or_default() |= down.is_none();
        }
        let mut routes: Vec<(_, bool)> = routes.into_iter().collect();
        routes.sort_by_key(|&(_, up)| up);
        let down = routes.iter().filter(|(_, up)| !up).count();
        gauge(out, "routes", "Routes", [(Vec::new(), routes.len() as f64)])?;
        gauge(out, "routes_down", "Routes that are down", [(Vec::new(), down as f64)])?;
        let each = routes.iter().take(MOST_SERIES).map(|&((net, gateway), up)| {
            (vec![("net", net.to_string()), ("gateway", gateway.to_string())], f64::from(up))
        });
        gauge(out, "route_up", "Whether the gateway answers and can serve the route", each)
    }
}

fn worst_first(paths: impl Iterator<Item = ((Nid, Nid), Peer)>) -> Vec<((Nid, Nid), Peer)> {
    let mut peers = BTreeMap::<_, Peer>::new();
    for (key, path) in paths {
        // Any process that answers proves the path, and a search for a PID leaves failures behind.
        let peer = peers
            .entry(key)
            .or_insert(Peer { lost_health: PathInfo::FULL_HEALTH, ..Peer::default() });
        peer.lost_health = peer.lost_health.min(path.lost_health);
        peer.load += path.load;
        peer.waiting += path.waiting;
    }
    let mut peers: Vec<_> = peers.into_iter().collect();
    // Among the healthy the order is that of the NIDs, so the same ones stay from scrape to scrape.
    peers.sort_by_key(|(_, peer)| std::cmp::Reverse(peer.lost_health));
    peers
}

fn gauge(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels, f64)>,
) -> fmt::Result {
    family(
        out,
        name,
        help,
        series.into_iter().map(|(labels, value)| (labels, ConstGauge::new(value))),
    )
}

fn family<M: EncodeMetric>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (Labels, M)>,
) -> fmt::Result {
    let (name, mut series) = (format!("lnet_{name}"), series.peekable());
    let Some((_, first)) = series.peek() else { return Ok(()) };
    let mut family = out.encode_descriptor(&name, help, None, first.metric_type())?;
    for (labels, metric) in series {
        if labels.is_empty() {
            return metric.encode(family);
        }
        metric.encode(family.encode_family(&labels)?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lnet_core::testing::MemoryNetwork;
    use lnet_core::{Buffer, MatchBits, NetType, Pid, Portal, ProcessId, driver::Interface};

    use super::*;

    #[tokio::test]
    async fn the_series_are_bounded_and_keep_the_worst() {
        let network = MemoryNetwork::new(NetType::TCP);
        let nid = |number: usize| {
            Nid::new([10, 0, (number >> 8) as u8, number as u8].into(), lnet_setup::host::TCP)
        };
        let mut nodes = Vec::new();
        for number in 0..MOST_SERIES + 10 {
            let builder = Node::builder().driver(network.clone()).pid(Pid::LUSTRE);
            nodes.push(
                builder.interface(Interface::new(nid(number), "a\"b", 8)).start().await.unwrap(),
            );
        }
        let id = |number| ProcessId::new(nid(number), Pid::LUSTRE);
        for number in 1..nodes.len() {
            nodes[0].ping(id(number), Duration::from_secs(60)).await.unwrap();
        }
        let put = nodes[0].put(id(9999), Portal::new(9).unwrap(), MatchBits(0), Buffer::zeroed(1));
        put.await.result.unwrap_err();

        let page = page(&nodes[0]);
        let health = page.lines().filter(|line| line.starts_with("lnet_peer_health_ratio{"));
        assert_eq!(health.count(), MOST_SERIES);
        for line in [
            "lnet_peer_health_ratio{peer=\"10.0.39.15@tcp\",nid=\"10.0.0.0@tcp\"} 0.",
            "lnet_paths_omitted 10",
            "# TYPE lnet_refusals_total counter\n",
            "lnet_refusals_total{cause=\"bad_handshake\"} 0\n",
            "lnet_paths_unhealthy 1",
            "# TYPE lnet_ni_errors_total counter\n",
            "lnet_ni_errors_total{nid=\"10.0.0.0@tcp\",net=\"tcp\",interface=\"a\\\"b\"} ",
        ] {
            assert!(page.contains(line), "{line} is not in {page:.3000}");
        }
    }
}
