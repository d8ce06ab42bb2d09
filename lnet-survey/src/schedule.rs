//! Rounds in which no node has two flows, so that a flow measures only its own two ends.

use std::collections::HashSet;

/// A sender and a receiver.
pub(crate) type Pair = (usize, usize);

/// Gives each of `nodes` at least `partners` others, or all of them, in both directions.
///
/// The rounds are those of a round-robin tournament, taken at even steps through it, so that a
/// node's partners lie all over the list and not in one rack. The steps differ a little, since equal
/// ones can split the nodes into sets that never meet.
pub(crate) fn pairs(nodes: &[usize], partners: usize) -> Vec<Vec<Pair>> {
    if nodes.len() < 2 {
        return Vec::new();
    }
    // All but one of an even number stand in a circle. With an odd number, one sits each round out.
    let circle = (nodes.len() - 1) | 1;
    let count = partners.saturating_add(nodes.len() % 2).min(circle);
    let mut rounds = Vec::new();
    let start = |step: usize| step * circle / count;
    for step in 0..count {
        let sum = start(step) + step * (step + 1) / 2 % (start(step + 1) - start(step));
        let meeting = |one: usize| {
            let other = Some((sum + circle - one) % circle).filter(|&other| other != one);
            let other = other.unwrap_or(circle);
            Some((nodes[one], *nodes.get(other).filter(|_| one < other)?))
        };
        let out: Vec<_> = (0..circle).filter_map(meeting).collect();
        let back = out.iter().map(|&(from, to)| (to, from)).collect();
        rounds.extend([out, back]);
    }
    rounds
}

/// Takes as many of `pairs` as fit into one round.
pub(crate) fn take_round(pairs: &mut Vec<Pair>) -> Vec<Pair> {
    let mut busy = HashSet::new();
    let fits = |&mut (from, to): &mut Pair| {
        !busy.contains(&from) && !busy.contains(&to) && busy.insert(from) && busy.insert(to)
    };
    pairs.extract_if(.., fits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_partners_connect_all_nodes() {
        for count in (2..130).chain([256, 512, 1000, 1024]) {
            let flows = pairs(&Vec::from_iter(0..count), 7).concat();
            let (mut reached, mut known) = (HashSet::from([0]), 0);
            while reached.len() > std::mem::replace(&mut known, reached.len()) {
                for (from, to) in &flows {
                    if reached.contains(from) {
                        reached.insert(*to);
                    }
                }
            }
            assert_eq!(reached.len(), count);
        }
    }

    #[test]
    fn every_node_gets_its_partners_and_never_two_at_once() {
        for count in (2..20).chain([64, 501]) {
            let nodes: Vec<_> = (0..count).map(|index| 3 * index).collect();
            for partners in [1, 2, 7, usize::MAX] {
                let rounds = pairs(&nodes, partners);
                assert!(rounds.len() / 2 <= partners.min(count - 1) + 1);
                for round in &rounds {
                    assert_eq!(take_round(&mut round.clone()), *round);
                }
                let all: HashSet<_> = rounds.iter().flatten().collect();
                assert_eq!(
                    all.len(),
                    rounds.iter().map(Vec::len).sum::<usize>(),
                    "a pair is repeated"
                );
                let mut met = vec![0; 3 * count];
                for &&(from, to) in &all {
                    assert!(from != to && all.contains(&(to, from)));
                    met[from] += 1;
                }
                assert!(nodes.iter().all(|&node| met[node] >= partners.min(count - 1)));
            }
        }
    }
}
