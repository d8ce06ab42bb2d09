//! Each test node's part in a run, and the stalls that all clients share.

use lnet_core::{Nid, PingReply};
use lnet_selftest::{Stall, sample::RailCount};

use super::{measure::Measured, network::Network};
use crate::{NodeRate, Role};

/// Operations are counted whole, so fewer than this for each one in flight say little of a share.
const FEWEST_ROUNDS: u64 = 4;

impl Network<'_> {
    pub(super) fn node_rates(&self, measured: &Measured, size: usize) -> Vec<NodeRate> {
        let client = |(index, &ops): (usize, &u64)| {
            let history = measured.journeys.get(index).and_then(Option::as_ref);
            let rail = history.and_then(|history| history.rails.as_ref()?.first());
            let nid = self.clients.get(index).map(|client| client.peer.nid);
            let nid = nid.or_else(|| rail?.local.parse().ok())?;
            Some((nid, ops, history.and_then(|history| history.busy_s)))
        };
        let clients = measured.by_client.iter().enumerate().filter_map(client).collect();
        let rails = measured.rails();
        let server = |server: &PingReply| match &rails {
            _ if self.servers.len() == 1 => Some((server.peer.nid, measured.ops, None)),
            Some(rails) => {
                let own = || rails.iter().filter(|rail| self.leads_to(rail, server));
                let ops = own().fold(0, |sum: u64, rail| sum.saturating_add(rail.ops));
                Some((server.peer.nid, ops, own().map(|rail| rail.busy_s).reduce(f64::max)))
            }
            None => None,
        };
        let servers = self.servers.iter().filter_map(server).collect();
        let sides = [(Role::Client, clients), (Role::Server, servers)];
        sides.into_iter().flat_map(|(role, parts)| rates(role, parts, measured, size)).collect()
    }

    /// Hosts can have an address in common, such as that of a container bridge.
    fn leads_to(&self, rail: &RailCount, server: &PingReply) -> bool {
        let Ok(nid) = rail.peer.parse::<Nid>() else { return false };
        let is_named = || self.servers.iter().any(|other| other.peer.nid == nid);
        rail.pid == server.peer.pid.get()
            && (server.peer.nid == nid || (server.nids.contains(&nid) && !is_named()))
    }
}

/// Each part is a node, its operations, and the time until the last of them.
fn rates(
    role: Role,
    parts: Vec<(Nid, u64, Option<f64>)>,
    measured: &Measured,
    size: usize,
) -> Vec<NodeRate> {
    let busy = |&(_, _, seconds): &(_, _, Option<f64>)| {
        seconds.filter(|&it| it > 0.0).unwrap_or(measured.seconds)
    };
    let window = lnet_selftest::meter::common_window(parts.iter().map(busy));
    let rate =
        |part: &(_, u64, _)| if part.1 > 0 { part.1 as f64 / busy(part).max(window) } else { 0.0 };
    let mut sorted: Vec<_> = parts.iter().map(|part| (rate(part), part.1)).collect();
    sorted.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (typical, typical_ops) = sorted.get(sorted.len() / 2).copied().unwrap_or_default();
    let is_fine = typical_ops >= FEWEST_ROUNDS * u64::from(measured.concurrency);
    let node = |part: &(Nid, _, _)| NodeRate {
        nid: part.0.to_string(),
        role,
        mib_per_s: rate(part) * size as f64 / f64::from(1 << 20),
        ops_per_s: rate(part),
        slow: rate(part) < typical * if is_fine { 0.5 } else { 0.25 },
    };
    parts.iter().map(node).collect()
}

impl Measured {
    /// Those of all clients, if all tell.
    pub(super) fn rails(&self) -> Option<Vec<RailCount>> {
        let each = self.journeys.iter().map(|history| history.as_ref()?.rails.clone());
        let each = each.collect::<Option<Vec<_>>>().filter(|each| !each.is_empty());
        each.map(|each| each.concat()).or_else(|| self.kernel_rails.clone())
    }

    /// The times in which every client had stalled.
    pub(super) fn stalls(&self) -> Vec<Stall> {
        let end = |stall: &Stall| stall.start_s + stall.seconds;
        let both = |ours: Vec<Stall>, theirs: Vec<Stall>| {
            let pairs = ours.iter().flat_map(|one| theirs.iter().map(move |other| (one, other)));
            let overlap = |(one, other): (&Stall, &Stall)| {
                let start_s = one.start_s.max(other.start_s);
                let seconds = end(one).min(end(other)) - start_s;
                (seconds > 0.0).then_some(Stall { start_s, seconds })
            };
            pairs.filter_map(overlap).take(256).collect()
        };
        let own = |history: &Option<lnet_selftest::sample::LoadHistory>| {
            let stalls = history.iter().flat_map(|history| &history.stalls).copied();
            stalls
                .filter(|stall| stall.start_s >= 0.0 && stall.seconds <= self.seconds)
                .take(256)
                .collect()
        };
        self.journeys.iter().map(own).reduce(both).unwrap_or_default()
    }
}
