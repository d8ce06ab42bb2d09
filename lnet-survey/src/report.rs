//! What a survey found. It serialises as `lnet survey --json` prints it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use lnet_facts::text::Figure;
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Pattern,
    findings::{Side, ends, quantile},
    rounds::Survey,
};

/// It displays as a matrix with the findings below it, and with `{:#}` in colour.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The version of this format.
    pub version: u32,
    /// Which nodes sent to which.
    pub pattern: String,
    /// The kind of operation.
    pub test: String,
    /// The bytes of each operation.
    pub size: usize,
    /// The operations in flight in each flow.
    pub concurrency: usize,
    /// How long each flow ran.
    pub seconds: f64,
    /// That of every rate.
    pub unit: String,
    /// The rate of a typical flow.
    pub typical: Option<f64>,
    /// The share of that rate below which a node or a flow is slow.
    pub threshold: f64,
    /// The sum of all flows, where they ran at once.
    pub total: Option<f64>,
    /// Each node.
    pub nodes: Vec<NodeReport>,
    /// Each flow from one node to another.
    pub flows: Vec<FlowReport>,
    /// The links that several flows share.
    #[serde(default)]
    pub bottlenecks: Vec<Bottleneck>,
    /// The least that each flow had to reach, or else their total.
    pub expected: Option<f64>,
    /// The payload of the warm-ups, of which every byte was verified.
    pub verified_bytes: Option<u64>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    /// Whether the survey was stopped before its end.
    pub interrupted: bool,
    /// When it began, in RFC 3339's form.
    pub started: Option<String>,
}

/// A link that all flows between two groups of nodes share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bottleneck {
    /// The NIDs on each side.
    pub groups: [Vec<String>; 2],
    /// Its rate each way.
    pub mib_per_s: f64,
}

/// The verdict on one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    /// Its name.
    pub name: String,
    /// The NID at which it was tested.
    pub nid: Option<String>,
    /// How well it is.
    pub status: Status,
    /// Why, unless it is fine.
    pub reason: Option<String>,
    /// The causes that were found.
    #[serde(default)]
    pub causes: Vec<Cause>,
    /// The median rate of the flows that it sends.
    pub send: Option<f64>,
    /// The median rate of those that it receives.
    pub receive: Option<f64>,
}

/// The verdict on one flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowReport {
    /// The sender's name.
    pub from: String,
    /// The receiver's name.
    pub to: String,
    /// Its rate, if it was measured.
    pub rate: Option<f64>,
    /// How well it is.
    pub status: Status,
    /// Why, unless it is fine.
    pub reason: Option<String>,
    /// It is slow or has failed, and neither end is to blame.
    pub unexplained: bool,
}

/// How well a node or a flow is, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Nothing is wrong.
    Ok,
    /// It was not measured.
    Untested,
    /// Its rate is normal, but it has a cause.
    Suspect,
    /// Its rate is below the threshold.
    Slow,
    /// Its test failed.
    Failed,
    /// It does not answer.
    Down,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Report {
    /// The worst flow in each cell of a matrix, in which `place` gives a node its row and column.
    pub fn worst_flows(
        &self,
        place: impl Fn(&str) -> Option<usize>,
    ) -> BTreeMap<(usize, usize), &FlowReport> {
        let mut cells = BTreeMap::new();
        for flow in &self.flows {
            let Some(cell) = place(&flow.from).zip(place(&flow.to)) else { continue };
            let worst = cells.entry(cell).or_insert(flow);
            if flow.rate < worst.rate {
                *worst = flow;
            }
        }
        cells
    }

    /// Whether nothing was found wrong.
    pub fn is_sound(&self) -> bool {
        let nodes = self.nodes.iter().map(|node| node.status);
        let mut all = nodes.chain(self.flows.iter().map(|flow| flow.status));
        all.all(|status| status <= Status::Untested)
            && (self.interrupted || !self.flows.is_empty())
            && self.shortfall().is_none()
    }

    /// What falls below the expected rate.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let expected = self.expected?;
        let wanted = format!("the expected {} MiB/s", Figure(expected));
        if let Some(total) = self.total {
            return (total < expected).then(|| format!("The total is below {wanted}."));
        }
        let below = self.flows.iter().filter(|flow| flow.rate.is_none_or(|rate| rate < expected));
        let (count, all) = (below.count(), self.flows.len());
        (count > 0 || all == 0).then(|| format!("{count} of {all} flows are below {wanted}."))
    }

    pub(crate) fn new(survey: &Survey<'_>, interrupted: bool) -> Self {
        let (Survey { plan, participants, outcomes, .. }, findings) = (survey, survey.findings());
        let scale = if plan.work().size == 0 { 1.0 } else { plan.size as f64 / f64::from(1 << 20) };
        let mut causes = survey.causes(&findings);
        let is_lossy =
            |index| causes.get(&index).into_iter().flatten().any(|it| it.0 == Cause::Loss);
        let name = |index: usize| participants[index].member.name.clone();
        let (mut flows, mut rates, mut tested) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        let mut errors = BTreeMap::new();
        for (&pair, outcome) in outcomes {
            let status = match outcome {
                Err(_) => Status::Failed,
                _ if findings.is_bad(outcome) && !survey.crowded_out.contains(&pair) => {
                    Status::Slow
                }
                _ => Status::Ok,
            };
            let (rate, reason) =
                (outcome.clone().ok().map(|ops| ops * scale), outcome.clone().err());
            for end in ends(pair) {
                rates.entry(end).or_insert_with(Vec::new).extend(rate);
                errors.extend(reason.clone().map(|reason| (end, reason)));
                tested.insert(end.0);
            }
            let is_held_back =
                findings.crosses_bottleneck(pair) || is_lossy(pair.0) || is_lossy(pair.1);
            let unexplained = status != Status::Ok
                && !findings.explains(pair)
                && !(status == Status::Slow && is_held_back);
            let (from, to) = (name(pair.0), name(pair.1));
            flows.push(FlowReport { from, to, rate, status, reason, unexplained });
        }
        let mut this = Self {
            version: 1,
            pattern: match plan.pattern {
                Pattern::Pairs(_) => "pairs",
                Pattern::AllToAll => "all-to-all",
                Pattern::ManyToOne(_) => "many-to-one",
            }
            .into(),
            test: plan.work().test.to_string(),
            size: plan.work().size,
            concurrency: plan.concurrency(participants.len()),
            seconds: plan.duration.as_secs_f64(),
            unit: if plan.work().size > 0 { "MiB/s" } else { "ops/s" }.into(),
            typical: findings.typical.map(|ops| ops * scale),
            threshold: plan.threshold,
            total: flows.iter().filter_map(|flow| flow.rate).reduce(|sum, rate| sum + rate),
            nodes: Vec::new(),
            flows,
            bottlenecks: Vec::from_iter(survey.split.as_ref().map(|split| {
                let group = |side: bool| {
                    let members = split.sides.iter().filter(|&(_, &own)| own == side);
                    let found =
                        members.filter_map(|(&index, _)| participants[index].found.as_ref());
                    found.map(|found| found.peer.nid.to_string()).collect()
                };
                Bottleneck { groups: [false, true].map(group), mib_per_s: split.rate * scale }
            })),
            expected: plan.expected,
            verified_bytes: Some(survey.verified_bytes),
            notes: notes(survey),
            interrupted,
            started: None,
        };
        this.total.take_if(|_| !plan.is_many_to_one());

        for (index, participant) in participants.iter().enumerate() {
            if participant.is_alias {
                this.notes.push(format!("{} repeats a node already listed", name(index)));
                continue;
            }
            let median = |side| quantile(rates.get(&(index, side))?.iter().copied(), 0.5);
            let mut status = if tested.contains(&index) { Status::Ok } else { Status::Untested };
            let mut reasons = Vec::new();
            for (side, verb) in [(Side::Send, "send"), (Side::Receive, "receive")] {
                let Some(&fails) = findings.culprits.get(&(index, side)) else { continue };
                status = status.max(if fails { Status::Failed } else { Status::Slow });
                reasons.extend(match errors.get(&(index, side)).filter(|_| fails) {
                    Some(error) => Some(format!("cannot {verb} ({error})")),
                    None => median(side).map(|rate| format!("{verb}s at {}", this.compare(rate))),
                });
            }
            let medians = [Side::Send, Side::Receive].into_iter().filter_map(median);
            let least =
                medians.reduce(f64::min).filter(|_| status == Status::Ok && this.total.is_none());
            if let Some(rate) = least.filter(|&rate| plan.expected.is_some_and(|it| rate < it)) {
                status = Status::Slow;
                reasons.push(format!("reaches only {} MiB/s", Figure(rate)));
            }
            let (mut causes, words): (Vec<_>, Vec<_>) =
                causes.remove(&index).into_iter().flatten().unzip();
            causes.dedup();
            if !causes.is_empty() {
                status = status.max(Status::Suspect);
            }
            reasons.extend(words);
            let reason = (!reasons.is_empty()).then(|| reasons.join(", and "));
            let nid = participant.found.as_ref().map(|found| found.peer.nid);
            let nid = nid.or(participant.member.target.as_ref().ok().map(|target| target.nid));
            this.nodes.push(NodeReport {
                name: name(index),
                nid: nid.map(|nid| nid.to_string()),
                status: if participant.down.is_some() { Status::Down } else { status },
                reason: participant.down.clone().or(reason),
                causes,
                send: median(Side::Send),
                receive: median(Side::Receive),
            });
        }
        this
    }
}

fn notes(survey: &Survey<'_>) -> Vec<String> {
    let mut notes = Vec::from_iter(survey.cpu_note());
    if survey.is_too_short() {
        notes.push(
            "the run was too short to judge each node's share; raise --duration, or lower --size"
                .into(),
        );
    }
    if !survey.crowded_out.is_empty() {
        notes.push(format!(
            "{} flows got a small share while all nodes sent at once. They are not reported as slow, \
             since the slowest of them reached the typical rate when they ran alone",
            survey.crowded_out.len()
        ));
    }
    let wanted = survey.plan.concurrency(survey.participants.len()) as u32;
    let depths = survey.measurements.values().map(|measurement| measurement.concurrency);
    if let Some(least) = depths.min().filter(|&least| least < wanted) {
        notes
            .push(format!("slow flows kept as few as {least} in flight, to stay within --timeout"));
    }
    if 5 * survey.cleared > survey.outcomes.len() {
        notes.push(format!(
            "{} flows were slow in their round and sound when they ran again, so flows may share a \
             link or a host's CPUs",
            survey.cleared
        ));
    }
    notes
}
