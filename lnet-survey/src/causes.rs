//! Why a node stands out: what it has that the others do not.

use std::collections::{BTreeMap, BTreeSet};

use lnet_facts::text::Rate;
use lnet_report::thresholds::{FEWEST_LOSSES, FULL, RDMA_LOSS, RELAXED, TCP_LOSS};
use lnet_selftest::{Test, inspect::NiFacts};
use serde::{Deserialize, Serialize};

use crate::{
    findings::{Findings, Side, quantile},
    rounds::Survey,
};

/// A lossy flow also sends this many times the usual share of its packets again.
const UNUSUAL: f64 = 4.0;

/// Why a node is slow or suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// Its MTU differs from the others'.
    Mtu,
    /// It loses packets.
    Loss,
    /// Its link is slower than the others'.
    LinkSpeed,
    /// Its CPU is saturated.
    Cpu,
    /// One of its settings differs from the others'.
    Settings,
}

/// Each node's causes, in words too.
pub(crate) type Causes = BTreeMap<usize, Vec<(Cause, String)>>;

impl Survey<'_> {
    pub(crate) fn causes(&self, findings: &Findings) -> Causes {
        let mut causes = Causes::new();
        let found = [
            (Cause::Mtu, self.odd_mtus()),
            (Cause::Loss, self.lossy_nodes()),
            (Cause::LinkSpeed, self.slow_links()),
            (Cause::Cpu, self.busy_nodes(findings)),
            (Cause::Settings, self.odd_settings()),
        ];
        for (cause, nodes) in found {
            for (index, words) in nodes {
                causes.entry(index).or_default().push((cause, words));
            }
        }
        causes
    }

    /// Says so if the CPU, and not the network, limits most flows.
    pub(crate) fn cpu_note(&self) -> Option<String> {
        // Two ends on one host can take turns on a CPU, so that neither alone is saturated.
        let busiest = self.measurements.values().filter_map(|flow| {
            let shares = flow.busiest_thread.into_iter().flatten();
            if flow.is_on_one_host { Some(shares.sum()) } else { shares.reduce(f64::max) }
        });
        quantile(busiest, 0.5).filter(|&share| share >= FULL && self.plan.test != Test::Ping)?;
        let cpus =
            self.participants.iter().filter_map(|participant| participant.facts.as_ref()?.cpus);
        let fix = match usual(cpus) {
            Some(1) => ". Most nodes may use only 1 CPU: under Slurm, add --cpus-per-task 4",
            _ => "",
        };
        Some(format!(
            "the CPU is the limit, and the network may be faster: most flows kept a CPU busy{fix}"
        ))
    }

    fn links(&self) -> impl Iterator<Item = (usize, &NiFacts)> + Clone {
        self.participants
            .iter()
            .enumerate()
            .filter(|(_, participant)| !participant.is_alias)
            .filter_map(|(index, participant)| {
                let facts = participant.facts.as_ref()?;
                Some((index, facts.ni(participant.found.as_ref()?.peer.nid).or(facts.nis.first())?))
            })
    }

    fn odd_mtus(&self) -> Vec<(usize, String)> {
        // Ties go to the larger, since jumbo frames are what someone chose.
        let mtus = self.links().filter_map(|(index, ni)| Some((index, ni.link.mtu?)));
        let Some(usual) = usual(mtus.clone().map(|(_, mtu)| mtu)) else { return Vec::new() };
        let odd = mtus.filter(|&(_, mtu)| mtu != usual);
        odd.map(|(index, mtu)| (index, format!("has MTU {mtu}, where the others have {usual}")))
            .collect()
    }

    fn slow_links(&self) -> Vec<(usize, String)> {
        let rates = self.links().filter_map(|(index, ni)| Some((index, ni.link.rate_bps?)));
        let Some(usual) = usual(rates.clone().map(|(_, rate)| rate)) else { return Vec::new() };
        let words = |(index, rate)| {
            let [own, usual] = [rate, usual].map(|rate| Rate(rate as f64));
            (index, format!("has a link of {own}, where the others have {usual}"))
        };
        rates.filter(|&(_, rate)| rate < usual).map(words).collect()
    }

    /// Those of the driver, which are named after its network.
    fn odd_settings(&self) -> Vec<(usize, String)> {
        let mut values = BTreeMap::<&str, Vec<(usize, &str)>>::new();
        for (index, link) in self.links() {
            let prefix = format!("{}.", link.nid.rsplit('@').next().unwrap_or_default());
            for (name, value) in link.settings.iter().filter(|(name, _)| name.starts_with(&prefix))
            {
                values.entry(name).or_default().push((index, value));
            }
        }
        let mut odd = Vec::new();
        for (name, values) in values {
            let Some(usual) = usual(values.iter().map(|&(_, value)| value)) else { continue };
            let others: Vec<_> = values.iter().filter(|&&(_, value)| value != usual).collect();
            for (index, value) in others.iter().filter(|_| 2 * others.len() < values.len()) {
                odd.push((*index, format!("has {name} = {value}, where the others have {usual}")));
            }
        }
        odd
    }

    /// A sender counts the packets that it sends again, whichever end loses them. So a node is lossy
    /// if its flows are, and its partners' other flows are not. A crowd loses packets by itself.
    fn lossy_nodes(&self) -> Vec<(usize, String)> {
        let (links, size) = (BTreeMap::from_iter(self.links()), self.plan.work().size as f64);
        let sender = usize::from(self.plan.test == Test::Read);
        let mut shares = BTreeMap::new();
        for (&(from, to), measurement) in
            self.measurements.iter().filter(|_| !self.plan.is_many_to_one())
        {
            let (Some(resent), Some(link)) = (measurement.resent_packets[sender], links.get(&from))
            else {
                continue;
            };
            let mtu = |ni: &&NiFacts| if ni.rdma { ni.link.rdma_mtu } else { ni.link.mtu };
            let mtu = [from, to].iter().filter_map(|end| links.get(end).and_then(mtu)).min();
            let packets =
                measurement.moved.ops as f64 * (size / f64::from(mtu.unwrap_or(1500))).max(1.0);
            let resent = resent as f64;
            let share = if resent < FEWEST_LOSSES { 0.0 } else { resent / packets.max(1.0) };
            shares.insert((from, to), (share, if link.rdma { RDMA_LOSS } else { TCP_LOSS }));
        }
        let usual = quantile(shares.values().map(|&(share, _)| share), 0.25).unwrap_or(0.0);
        let is_lossy = |&(share, least): &(f64, f64)| share >= least.max(UNUSUAL * usual);
        let verdict =
            |(&pair, share)| (pair, if is_lossy(share) { Err(String::new()) } else { Ok(1.0) });
        let mut verdicts: BTreeMap<_, _> = shares.iter().map(verdict).collect();
        // A shared link that is full drops packets too.
        verdicts
            .retain(|&pair, _| !self.split.as_ref().is_some_and(|split| split.is_crossed_by(pair)));
        let words = |&(index, side): &(usize, Side)| {
            let own = shares
                .iter()
                .filter(|&(&(from, to), _)| index == if side == Side::Send { from } else { to });
            let percent = 100.0 * quantile(own.map(|(_, &(share, _))| share), 0.5).unwrap_or(0.0);
            let way = if side == Side::Send { "that it sends" } else { "sent to it" };
            (index, format!("loses packets: {percent:.1}% of those {way} go out again"))
        };
        Findings::new(&verdicts, 0.0, false, None).culprits.keys().map(words).collect()
    }

    /// A saturated thread explains only a node that is slow, and only if the others' are at ease.
    fn busy_nodes(&self, findings: &Findings) -> Vec<(usize, String)> {
        let mut shares = BTreeMap::<usize, Vec<f64>>::new();
        for (&pair, measurement) in &self.measurements {
            for (index, share) in
                <[_; 2]>::from(self.turned(pair)).into_iter().zip(measurement.busiest_thread)
            {
                shares.entry(index).or_default().extend(share);
            }
        }
        let own = |index: &usize| quantile(shares.get(index)?.iter().copied(), 0.5);
        let typical = quantile(shares.keys().filter_map(own), 0.5).unwrap_or(1.0);
        let cpus = |index: usize| self.participants[index].facts.as_ref()?.cpus;
        let usual_cpus = usual((0..self.participants.len()).filter_map(cpus));
        let slow: BTreeSet<_> = findings.culprits.keys().map(|&(index, _)| index).collect();
        let words = |index: usize| {
            let is_odd = typical < RELAXED || cpus(index).is_some_and(|own| Some(own) < usual_cpus);
            let percent = 100.0 * own(&index).filter(|&share| share >= FULL && is_odd)?;
            Some((
                index,
                format!(
                    "is short of CPU: a thread ran or waited for one {percent:.0}% of the time"
                ),
            ))
        };
        slow.into_iter().filter_map(words).collect()
    }
}

/// The most common value, and of those the greatest.
fn usual<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}
