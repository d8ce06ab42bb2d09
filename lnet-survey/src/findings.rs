//! From flows to culprits: a slow node slows every flow that it is in, and its partners' other
//! flows clear them.

use std::collections::BTreeMap;

use crate::{bottleneck::Split, schedule::Pair};

/// Each flow's operations a second, or why it failed.
pub(crate) type Outcomes = BTreeMap<Pair, Result<f64, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Send,
    Receive,
}

pub(crate) struct Findings {
    /// What a sound flow achieves.
    pub(crate) typical: Option<f64>,
    floor: f64,
    split: Option<Split>,
    /// The sides of nodes that account for bad flows, each with whether most of those failed.
    pub(crate) culprits: BTreeMap<(usize, Side), bool>,
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: usize,
    bad: usize,
    failed: usize,
}

impl Findings {
    pub(crate) fn new(
        outcomes: &Outcomes,
        threshold: f64,
        many_to_one: bool,
        split: Option<Split>,
    ) -> Self {
        // One slow node of three is in two thirds of the flows, so their median would be its rate.
        let rates = outcomes.values().flatten().copied();
        let typical = quantile(rates, if many_to_one { 0.5 } else { 0.75 });
        let floor = typical.unwrap_or(0.0) * threshold;
        let mut this = Self { typical, floor, split, culprits: BTreeMap::new() };
        // In a crowd each sender has one flow, which must do as evidence.
        let fewest = if many_to_one { 1 } else { 2 };

        // What a shared link has slowed says nothing of its two ends.
        let mut outcomes = outcomes.clone();
        outcomes.retain(|&pair, outcome| outcome.is_err() || !this.crosses_bottleneck(pair));
        let mut counts = BTreeMap::<_, Count>::new();
        for (&pair, outcome) in &outcomes {
            for end in ends(pair) {
                let count = counts.entry(end).or_default();
                count.all += 1;
                count.bad += usize::from(this.is_bad(outcome));
                count.failed += usize::from(outcome.is_err());
            }
        }
        while let Some((culprit, Count { bad, failed, .. })) = worst(&counts, fewest) {
            this.culprits.insert(culprit, 2 * failed > bad);
            counts.remove(&culprit);
            for (&pair, outcome) in
                outcomes.iter().filter(|(pair, _)| ends(**pair).contains(&culprit))
            {
                for end in ends(pair) {
                    counts.entry(end).and_modify(|count| {
                        count.all -= 1;
                        count.bad -= usize::from(this.is_bad(outcome));
                        count.failed -= usize::from(outcome.is_err());
                    });
                }
            }
        }
        this
    }

    pub(crate) fn is_bad(&self, outcome: &Result<f64, String>) -> bool {
        !outcome.as_ref().is_ok_and(|&rate| rate >= self.floor)
    }

    pub(crate) fn crosses_bottleneck(&self, pair: Pair) -> bool {
        self.split.as_ref().is_some_and(|split| split.is_crossed_by(pair))
    }

    /// Whether one of its ends is a culprit.
    pub(crate) fn explains(&self, pair: Pair) -> bool {
        ends(pair).iter().any(|end| self.culprits.contains_key(end))
    }

    /// The slow flows: first those that no node accounts for, and of those the slowest.
    pub(crate) fn slow(&self, outcomes: &Outcomes) -> Vec<Pair> {
        let slow = |(&pair, outcome): (&Pair, &Result<f64, String>)| {
            let rate = *outcome.as_ref().ok()?;
            (rate < self.floor).then_some((pair, rate))
        };
        let mut slow: Vec<_> = outcomes.iter().filter_map(slow).collect();
        slow.sort_by(|one, other| one.1.total_cmp(&other.1));
        slow.sort_by_key(|&(pair, _)| self.explains(pair));
        slow.into_iter().map(|(pair, _)| pair).collect()
    }
}

pub(crate) fn ends((from, to): Pair) -> [(usize, Side); 2] {
    [(from, Side::Send), (to, Side::Receive)]
}

pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied()
}

/// The side with the largest share of bad flows, if that is three in four or more.
fn worst(counts: &BTreeMap<(usize, Side), Count>, fewest: usize) -> Option<((usize, Side), Count)> {
    let suspects =
        counts.iter().filter(|(_, count)| count.bad >= fewest && 4 * count.bad >= 3 * count.all);
    let order = |one: &Count, other: &Count| {
        (one.bad * other.all, one.bad).cmp(&(other.bad * one.all, other.bad))
    };
    suspects.max_by(|one, other| order(one.1, other.1)).map(|(&side, &count)| (side, count))
}

#[cfg(test)]
mod tests {
    use super::{Side::*, *};
    use crate::schedule;

    fn survey(nodes: usize, rate: impl Fn(usize, usize) -> f64) -> (Vec<(usize, Side)>, Vec<Pair>) {
        let pairs = schedule::pairs(&Vec::from_iter(0..nodes), 7).into_iter().flatten();
        let outcomes = pairs.map(|(from, to)| ((from, to), Ok(rate(from, to)))).collect();
        let findings = Findings::new(&outcomes, 0.7, false, None);
        let mut unexplained = findings.slow(&outcomes);
        unexplained.retain(|&pair| !findings.explains(pair));
        (findings.culprits.keys().copied().collect(), unexplained)
    }

    #[test]
    fn a_slow_node_is_named_and_its_partners_are_not() {
        for nodes in [3, 4, 8, 9, 64, 500] {
            let found = survey(nodes, |from, to| if from == 1 || to == 1 { 50.0 } else { 100.0 });
            assert_eq!(found, (vec![(1, Send), (1, Receive)], vec![]), "{nodes} nodes");
        }
    }

    #[test]
    fn several_are_named_each_with_its_direction() {
        let rate = |from, to| if from == 2 || from == 3 || to == 5 { 10.0 } else { 100.0 };
        assert_eq!(survey(8, rate), (vec![(2, Send), (3, Send), (5, Receive)], vec![]));
    }

    #[test]
    fn one_slow_pair_blames_no_node() {
        for nodes in [2, 3, 8] {
            let rate = |from, to| if (from, to) == (0, 1) { 10.0 } else { 100.0 };
            assert_eq!(survey(nodes, rate), (vec![], vec![(0, 1)]));
        }
    }

    #[test]
    fn scatter_above_the_threshold_is_no_finding() {
        assert_eq!(survey(64, |from, to| 80.0 + (from * to % 21) as f64), (vec![], vec![]));
    }
}
