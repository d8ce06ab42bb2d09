//! Finding a link that two groups of nodes share.
//!
//! The flows of a round that cross it in one direction share its rate, and no other flow is slow. So
//! the slow flows say which nodes lie on opposite sides, and every round's rates test that guess.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, VecDeque},
};

use crate::{findings::quantile, schedule::Pair};

/// Fewer slow flows, or rounds with any, are no pattern.
const FEWEST_FLOWS: usize = 4;
const FEWEST_ROUNDS: usize = 2;
/// How far a round's total may be from the link's rate.
const TOLERANCE: f64 = 0.25;
/// The share of the totals that must be that close.
const AGREEMENT: f64 = 0.85;

type Rounds = [Vec<(Pair, f64)>];

#[derive(Clone, Debug)]
pub(crate) struct Split {
    /// The group of each node that could be placed. That of the first is `false`.
    pub(crate) sides: BTreeMap<usize, bool>,
    /// The link's operations a second, each way.
    pub(crate) rate: f64,
}

impl Split {
    pub(crate) fn is_crossed_by(&self, (from, to): Pair) -> bool {
        self.sides.get(&from).zip(self.sides.get(&to)).is_some_and(|(one, other)| one != other)
    }

    /// For each round and direction: the rate of all that crossed, and whether any of it was slow.
    fn loads(&self, rounds: &Rounds, floor: f64) -> Vec<(f64, bool)> {
        let mut loads = BTreeMap::<_, (f64, bool)>::new();
        for (index, round) in rounds.iter().enumerate() {
            for &(pair, rate) in round.iter().filter(|&&(pair, _)| self.is_crossed_by(pair)) {
                let load = loads.entry((index, self.sides[&pair.0])).or_default();
                *load = (load.0 + rate, load.1 || rate < floor);
            }
        }
        loads.into_values().collect()
    }

    fn sound_crossings(&self, rounds: &Rounds, floor: f64) -> usize {
        let all = rounds.iter().flatten();
        all.filter(|&&(pair, rate)| rate >= floor && self.is_crossed_by(pair)).count()
    }

    /// A node with no slow flow joins the side that most of its sound partners are on.
    fn place_the_rest(&mut self, rounds: &Rounds, floor: f64) {
        loop {
            let mut votes = BTreeMap::<usize, i64>::new();
            for &((from, to), _) in rounds.iter().flatten().filter(|&&(_, rate)| rate >= floor) {
                for (node, partner) in [(from, to), (to, from)] {
                    if let (None, Some(&side)) = (self.sides.get(&node), self.sides.get(&partner)) {
                        *votes.entry(node).or_default() += if side { 1 } else { -1 };
                    }
                }
            }
            votes.retain(|_, votes| *votes != 0);
            if votes.is_empty() {
                return;
            }
            self.sides.extend(votes.into_iter().map(|(node, votes)| (node, votes > 0)));
        }
    }

    /// How many loads contradict one link, and how many were limited by it. Sets its rate.
    fn test(&mut self, rounds: &Rounds, floor: f64) -> (usize, usize) {
        let loads = self.loads(rounds, floor);
        let full = || loads.iter().filter(|(_, is_slow)| *is_slow).map(|&(total, _)| total);
        self.rate = quantile(full(), 0.5).unwrap_or(0.0);
        let contradicts = |&&(total, is_slow): &&(f64, bool)| {
            let share = total / self.rate;
            share > 1.0 + TOLERANCE || (is_slow && share < 1.0 - TOLERANCE)
        };
        (loads.iter().filter(contradicts).count(), full().count())
    }
}

pub(crate) fn find(rounds: &Rounds, typical: f64, threshold: f64) -> Option<Split> {
    let floor = typical * threshold;
    fit(rounds, floor).or_else(|| {
        // A node that is slow by itself would hide the pattern.
        let mut sound = BTreeSet::new();
        for &((from, to), rate) in rounds.iter().flatten() {
            sound.extend([(from, true), (to, false)].into_iter().filter(|_| rate >= floor));
        }
        let is_sound = |&&((from, to), _): &&(Pair, f64)| {
            sound.contains(&(from, true)) && sound.contains(&(to, false))
        };
        let rest = rounds.iter().map(|round| round.iter().filter(is_sound).copied().collect());
        fit(&rest.collect::<Vec<_>>(), floor)
    })
}

fn fit(rounds: &Rounds, floor: f64) -> Option<Split> {
    let mut slow: Vec<_> =
        rounds.iter().flatten().filter(|&&(_, rate)| rate < floor).copied().collect();
    slow.sort_by(|one, other| one.1.total_cmp(&other.1));
    let mut split = Split { sides: BTreeMap::new(), rate: 0.0 };
    let mut parts = two_colour(&slow);
    parts.sort_by_key(|part| Reverse(part.len()));
    for part in parts {
        // Nothing ties this part to the others, so it goes the way round that fits better.
        let turned = |flip: bool| {
            let mut split = split.clone();
            split.sides.extend(part.iter().map(|&(node, side)| (node, side ^ flip)));
            ((split.test(rounds, floor).0, split.sound_crossings(rounds, floor)), split)
        };
        split = [false, true].map(turned).into_iter().min_by_key(|(misfits, _)| *misfits)?.1;
    }
    split.place_the_rest(rounds, floor);
    let (misfits, full) = split.test(rounds, floor);
    let crossing = slow.iter().filter(|&&(pair, _)| split.is_crossed_by(pair)).count();
    let larger = split.sides.values().filter(|&&side| side).count();
    let smaller = larger.min(split.sides.len() - larger);
    let holds = smaller >= 2
        && crossing >= FEWEST_FLOWS
        && full >= FEWEST_ROUNDS
        && crossing as f64 >= AGREEMENT * slow.len() as f64
        && misfits as f64 <= (1.0 - AGREEMENT) * full as f64
        && has_sound_flows_within(&split, rounds, floor);
    let first = *split.sides.values().next()?;
    split.sides.values_mut().for_each(|side| *side ^= first);
    holds.then_some(split)
}

/// Otherwise a group may just be nodes that are all slow.
fn has_sound_flows_within(split: &Split, rounds: &Rounds, floor: f64) -> bool {
    let sound = || rounds.iter().flatten().filter(|&&(_, rate)| rate >= floor);
    [false, true].iter().all(|side| {
        sound()
            .any(|((from, to), _)| [from, to].iter().all(|end| split.sides.get(end) == Some(side)))
    })
}

/// Puts the ends of each flow on opposite sides, as far as the slower flows before it allow. Gives
/// each connected part.
fn two_colour(flows: &[(Pair, f64)]) -> Vec<Vec<(usize, bool)>> {
    let mut neighbours = BTreeMap::<usize, Vec<usize>>::new();
    for &((from, to), _) in flows {
        neighbours.entry(from).or_default().push(to);
        neighbours.entry(to).or_default().push(from);
    }
    let (mut sides, mut parts) = (BTreeMap::new(), Vec::new());
    for &((start, _), _) in flows {
        let (mut queue, mut part) = (VecDeque::from([start]), Vec::new());
        while let Some(node) = queue.pop_front() {
            if sides.contains_key(&node) {
                continue;
            }
            // One flow that is slow by chance is outvoted.
            let votes = neighbours[&node].iter().filter_map(|other| sides.get(other));
            let side = votes.map(|&side: &bool| if side { -1 } else { 1 }).sum::<i32>() > 0;
            sides.insert(node, side);
            part.push((node, side));
            queue.extend(&neighbours[&node]);
        }
        parts.extend((!part.is_empty()).then_some(part));
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule;

    /// Every flow could do 100, and `limit` may hold it lower. Gives the smaller group that is found.
    fn survey(nodes: usize, limit: impl Fn(&[Pair], Pair) -> f64) -> Option<(Vec<usize>, f64)> {
        let mut random = fastrand::Rng::with_seed(nodes as u64);
        let rounds = schedule::pairs(&Vec::from_iter(0..nodes), 7);
        let mut rate =
            |round: &[Pair], pair| limit(round, pair).min(100.0) * (0.95 + random.f64() / 10.0);
        let rates: Vec<Vec<_>> = rounds
            .iter()
            .map(|round| round.iter().map(|&pair| (pair, rate(round, pair))).collect())
            .collect();
        let split = find(&rates, 100.0, 0.7)?;
        Some((
            split.sides.iter().filter(|(_, side)| **side).map(|(&node, _)| node).collect(),
            split.rate,
        ))
    }

    fn uplink(far: &[usize], rate: f64, round: &[Pair], pair: Pair) -> f64 {
        let way = |(from, to): Pair| (far.contains(&from), far.contains(&to));
        let sharing = round.iter().filter(|&&other| way(other) == way(pair)).count();
        if way(pair).0 == way(pair).1 { 100.0 } else { rate / sharing as f64 }
    }

    #[test]
    fn the_groups_are_found_in_any_order_of_the_nodes() {
        for seed in 0..40 {
            for (nodes, rate) in [(8, 50.0), (16, 100.0), (64, 300.0)] {
                let mut far = fastrand::Rng::with_seed(seed).choose_multiple(1..nodes, nodes / 2);
                far.sort_unstable();
                let (found, measured) =
                    survey(nodes, |round, pair| uplink(&far, rate, round, pair)).unwrap();
                assert_eq!(found, far, "seed {seed}");
                assert!((measured / rate - 1.0).abs() < 0.05);
            }
        }
    }

    #[test]
    fn slow_nodes_are_no_bottleneck_and_do_not_hide_one() {
        for slow in [&[1][..], &[1, 2], &[1, 4, 6]] {
            let own =
                |(from, to)| if slow.contains(&from) || slow.contains(&to) { 10.0 } else { 100.0 };
            assert_eq!(survey(8, |_, pair| own(pair)), None);
            assert_eq!(survey(64, |_, pair| own(pair)), None);
        }
        let far = Vec::from_iter(8..16);
        let both = |round: &[Pair], pair: Pair| {
            uplink(&far, 100.0, round, pair).min(if pair.0 == 3 || pair.1 == 3 {
                5.0
            } else {
                100.0
            })
        };
        assert_eq!(survey(16, both).unwrap().0, far);
    }
}
