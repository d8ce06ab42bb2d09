//! From what a run did to its row in the report.

use lnet_core::{Net, NetType, Nid, PingReply, ProcessId};
use lnet_facts::text::printable;
use lnet_selftest::{
    Check,
    console::{TestSpec, Work, known_peer},
    sample::RailCount,
};

use super::{
    cost::{Baseline, Samples},
    measure::Measured,
    network::Network,
};
use crate::{Directions, Latency, RailShare, Run};

impl Network<'_> {
    /// Says when there is only one rail to use, though all were asked for.
    pub(super) fn single_rail(&self) -> Option<String> {
        let lone = self.servers.iter().find(|server| {
            let known = known_peer(&self.console.node, server.peer);
            let is_multi_rail = known.is_some_and(|known| known.multi_rail)
                || (self.console.kernel.is_some() && server.multi_rail);
            self.plan.all_rails && server.nids.len() > 1 && !is_multi_rail
        })?;
        Some(format!(
            "only the named NID of {} is used, because discovery is off there or here; `lnet serve` \
             turns it on when its networks are named",
            lone.peer
        ))
    }

    /// A kernel client picks a rail for each request, whichever NID it was given.
    pub(super) fn other_rails(&self) -> Option<String> {
        let elsewhere = |node: &PingReply| {
            let nets = node.nids.iter().map(|nid| nid.net());
            nets.filter(|&net| node.multi_rail && net != self.net).collect::<Vec<_>>()
        };
        let offered: Vec<_> = self.servers.iter().flat_map(elsewhere).collect();
        let kernels = self.clients.iter().filter(|client| {
            client.kernel && !self.plan.all_rails && self.kernel_client().is_none()
        });
        let other = kernels.flat_map(elsewhere).find(|net| offered.contains(net))?;
        Some(format!(
            "multi-rail kernels also share {other}, and may send part of the {} runs there; \
             `lnetctl set discovery 0` on the clients prevents that",
            self.net
        ))
    }

    pub(super) fn labels(&self, samples: &Samples) -> Vec<String> {
        let stays_here = |client: Nid, servers: Vec<ProcessId>| {
            servers.iter().map(|it| it.nid.ip()).any(|ip| ip.is_loopback() || ip == client.ip())
        };
        let loopback = match &self.clients[..] {
            [] => {
                self.console.node.nids().into_iter().any(|own| stays_here(own, self.server_ids()))
            }
            clients => clients.iter().any(|it| stays_here(it.peer.nid, self.servers_of(it))),
        };
        let software = |iwarp| samples.all().any(|it| it.software_device && it.iwarp == iwarp);
        let labels = [
            (self.clients.iter().any(|it| self.console.own_kernel(it.peer).is_some()), Run::KERNEL),
            (software(false), Run::SOFT_ROCE),
            (software(true), Run::SOFT_IWARP),
            (loopback, Run::LOOPBACK),
            (!loopback && samples.share_a_host(), Run::SAME_HOST),
        ];
        labels.into_iter().filter(|&(applies, _)| applies).map(|(_, label)| label.into()).collect()
    }

    pub(super) fn describe(
        &self,
        spec: TestSpec,
        measured: &Measured,
        baseline: &Baseline,
        mut labels: Vec<String>,
    ) -> Run {
        let Measured { seconds, ops, errors, ref usage, .. } = *measured;
        let Work { test, size, check } = spec.work;
        let bytes = ops * size as u64;
        let rate = |count: f64| if seconds > 0.0 { count / seconds } else { 0.0 };
        let per_gib = |cost: Option<f64>| {
            Some(cost? / (bytes as f64 / f64::from(1 << 30))).filter(|_| bytes > 0)
        };
        let names = |ids: Vec<ProcessId>| ids.iter().map(ProcessId::to_string).collect();
        let counts = measured.rails();
        let rails = counts.as_deref().map(|counts| shares(counts, size));
        let mib = |ops: u64| rate(ops as f64 * size as f64 / f64::from(1 << 20));
        let is_bidirectional = self.plan.directions(spec.work).len() > 1;
        labels.extend(is_bidirectional.then(|| Run::BIDIRECTIONAL.into()));
        let directions =
            counts.filter(|_| is_bidirectional && measured.kernel_rails.is_none()).map(|counts| {
                let reads = counts.iter().filter(|count| count.reads).map(|count| count.ops);
                let reads = reads.fold(0, u64::saturating_add).min(ops);
                Directions { write_mib_per_s: mib(ops - reads), read_mib_per_s: mib(reads) }
            });
        let used = rails.iter().flatten().filter_map(|rail| rail.peer.parse().ok()).map(Nid::net);
        let mut nets: Vec<_> = used.filter(|_| self.only_net().is_none()).collect();
        if nets.is_empty() {
            nets.push(self.net);
        }
        // A warm-up's trouble counts, as its errors do.
        let journeys = || measured.journeys.iter().flatten().chain(&measured.warm_up_journeys);
        let retries = journeys().map(|history| history.retries).fold(0, u64::saturating_add);
        let longest_stall_s = journeys().map(|history| history.longest_stall_s).reduce(f64::max);
        let tests = self.plan.directions(spec.work).into_iter().map(|work| work.test);
        let is_tcp = nets.iter().any(|net| net.net_type() == NetType::TCP);
        let zero_copy_share = (usage.zero_copy_bytes(tests).filter(|_| is_tcp && bytes > 0))
            .map(|uncopied| (uncopied as f64 / bytes as f64).min(1.0));
        labels.extend(zero_copy_share.filter(|&share| share > 0.5).map(|_| Run::ZERO_COPY.into()));
        Run {
            driver: joined(&nets, |net| net.net_type().to_string()),
            net: joined(&nets, |net| net.to_string()),
            test,
            size,
            concurrency: measured.concurrency as usize,
            seconds,
            ops,
            bytes,
            errors,
            retries: retries.saturating_add(self.console.take_retries()),
            longest_stall_s: longest_stall_s
                .filter(|_| measured.journeys.iter().all(Option::is_some)),
            rails,
            mib_per_s: mib(ops),
            ops_per_s: rate(ops as f64),
            latency_us: Latency::of(&measured.latencies),
            cpu: usage.by_role(),
            cpu_s_per_gib: per_gib(usage.process_seconds()),
            host_cpu_s_per_gib: per_gib(usage.host_seconds(baseline)),
            client_cpu_s_per_gib: per_gib(usage.client_host_seconds(baseline)),
            check,
            warm_up_bytes: measured.warm_up_bytes,
            labels,
            to: names(self.server_ids()),
            from: names(self.client_ids()),
            raw: false,
            slices_ops_per_s: measured.slices.clone(),
            round_trip_us: None,
            ceiling: None,
            no_ceiling: None,
            limit: None,
            counters: None,
            verified_bytes: Some(
                measured.warm_up_bytes + if check == Check::Full { bytes } else { 0 },
            ),
            intervals: measured.timeline.intervals.clone(),
            worst_interval: measured.timeline.worst,
            stalls: measured.stalls(),
            nodes: self.node_rates(measured, size),
            directions,
            zero_copy_share,
        }
    }

    /// What the reader of a row must know.
    pub(super) fn warnings(&self, spec: TestSpec, measured: &Measured, run: &Run) -> Vec<String> {
        let (net, work, mut warnings) = (&run.net, run.work(), Vec::new());
        if measured.concurrency < spec.concurrency {
            warnings.push(format!(
                "{net} is too slow for {} {work}s in flight within the timeout, so there were {}; \
                 a longer timeout allows more",
                spec.concurrency, measured.concurrency
            ));
        }
        let missed = measured.journeys.iter().flatten().flat_map(|history| &history.missed_rails);
        for rail in missed.take(16) {
            warnings.push(format!(
                "the rail {} does not answer, and carried nothing; `lnet doctor` says why",
                printable(&rail[..rail.floor_char_boundary(200)])
            ));
        }
        for node in run.nodes.iter().filter(|node| node.slow) {
            let (role, nid) = (node.role, &node.nid);
            warnings.push(format!("the {role} {nid} got less than half of what the others did"));
        }
        warnings
    }
}

/// The names of the networks, or of their drivers, as `o2ib+tcp`.
fn joined(nets: &[Net], name: impl Fn(Net) -> String) -> String {
    let mut names: Vec<_> = nets.iter().copied().map(name).collect();
    names.sort();
    names.dedup();
    names.join("+")
}

fn shares(rails: &[RailCount], size: usize) -> Vec<RailShare> {
    let mut rails = rails.to_vec();
    rails.dedup_by(|next, kept| {
        let is_same =
            (&next.local, &next.peer, &next.gateway) == (&kept.local, &kept.peer, &kept.gateway);
        kept.ops = kept.ops.saturating_add(if is_same { next.ops } else { 0 });
        is_same
    });
    let total: f64 = rails.iter().map(|rail| rail.ops as f64).sum();
    // A peer chose these names, and they go to a terminal.
    let share = |rail: &RailCount| RailShare {
        local: rail.local.escape_debug().to_string(),
        peer: rail.peer.escape_debug().to_string(),
        gateway: rail.gateway.as_ref().map(|gateway| gateway.escape_debug().to_string()),
        ops: rail.ops,
        bytes: rail.ops.saturating_mul(size as u64),
        share: rail.ops as f64 / total.max(1.0),
    };
    rails.iter().map(share).collect()
}
