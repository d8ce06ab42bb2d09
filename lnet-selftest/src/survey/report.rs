//! What a survey found. It serialises as `lnet survey --json` prints it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Pattern,
    findings::{Side, ends, quantile},
    rounds::Survey,
};

/// It displays as a matrix with the findings below it, and with `{:#}` in colour.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub pattern: String,
    pub test: String,
    pub size: usize,
    pub concurrency: usize,
    pub seconds: f64,
    /// That of every rate.
    pub unit: String,
    pub typical: Option<f64>,
    pub threshold: f64,
    /// The sum of all flows, where they ran at once.
    pub total: Option<f64>,
    pub nodes: Vec<NodeReport>,
    pub flows: Vec<FlowReport>,
    pub notes: Vec<String>,
    pub interrupted: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub nid: Option<String>,
    pub status: Status,
    pub reason: Option<String>,
    /// These two are the medians of its flows.
    pub send: Option<f64>,
    pub receive: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowReport {
    pub from: String,
    pub to: String,
    pub rate: Option<f64>,
    pub status: Status,
    pub reason: Option<String>,
    /// It is slow or has failed, and neither end is to blame.
    pub unexplained: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Untested,
    Slow,
    Failed,
    Down,
}

impl Report {
    /// Whether nothing was found wrong.
    pub fn is_sound(&self) -> bool {
        let nodes = self.nodes.iter().map(|node| node.status);
        let mut all = nodes.chain(self.flows.iter().map(|flow| flow.status));
        all.all(|status| status <= Status::Untested) && (self.interrupted || !self.flows.is_empty())
    }

    pub(super) fn new(survey: &Survey<'_>, interrupted: bool) -> Self {
        let (Survey { plan, seats, outcomes, .. }, findings) = (survey, survey.findings());
        let scale = plan.size.map_or(1.0, |size| size as f64 / f64::from(1 << 20));
        let name = |index: usize| seats[index].member.name.clone();
        let (mut flows, mut rates, mut tested) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        let mut errors = BTreeMap::new();
        for (&pair, outcome) in outcomes {
            let status = match outcome {
                Err(_) => Status::Failed,
                _ if findings.is_bad(outcome) => Status::Slow,
                _ => Status::Ok,
            };
            let (rate, reason) =
                (outcome.clone().ok().map(|ops| ops * scale), outcome.clone().err());
            for end in ends(pair) {
                rates.entry(end).or_insert_with(Vec::new).extend(rate);
                errors.extend(reason.clone().map(|reason| (end, reason)));
                tested.insert(end.0);
            }
            let unexplained = status != Status::Ok && !findings.explains(pair);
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
            concurrency: plan.concurrency(seats.len()),
            seconds: plan.duration.as_secs_f64(),
            unit: if plan.size.is_some() { "MiB/s" } else { "ops/s" }.into(),
            typical: findings.typical.map(|ops| ops * scale),
            threshold: plan.threshold,
            total: flows.iter().filter_map(|flow| flow.rate).reduce(|sum, rate| sum + rate),
            nodes: Vec::new(),
            flows,
            notes: Vec::new(),
            interrupted,
        };
        this.total.take_if(|_| !plan.is_many_to_one());

        for (index, seat) in seats.iter().enumerate() {
            if seat.is_alias {
                this.notes.push(format!("{} is a node that was named before", name(index)));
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
            let reason = (!reasons.is_empty()).then(|| reasons.join(", and "));
            let nid = seat.found.as_ref().map(|found| found.peer.nid);
            let nid = nid.or(seat.member.target.as_ref().ok().map(|target| target.nid));
            this.nodes.push(NodeReport {
                name: name(index),
                nid: nid.map(|nid| nid.to_string()),
                status: if seat.down.is_some() { Status::Down } else { status },
                reason: seat.down.clone().or(reason),
                send: median(Side::Send),
                receive: median(Side::Receive),
            });
        }
        this
    }
}
