//! What a message needs of its rail, and how well a candidate meets that.

use std::sync::Arc;

use super::{Candidate, PathView};
use crate::{Nid, ProcessId, buffer::Region, health::HealthRank, routing::Condition};

/// Which of a multi-rail peer's NIDs a message may go to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rails {
    /// Those on the best network that works. RDMA networks come first, and the rest are a fallback.
    /// A peer on this host is reached through the node's [shortcut](crate::NodeBuilder::shortcut), once
    /// that has connected.
    #[default]
    Best,
    /// Those on the network of the NID that was named.
    Network,
    /// Those on every network, by their load.
    All,
    /// Only the NID that was named.
    Named,
    /// As [`Self::Best`], but never through a shortcut.
    BestNetwork,
}

pub(crate) struct Needs<'a, P> {
    pub(crate) target: ProcessId,
    pub(crate) source: Option<Nid>,
    pub(crate) rails: Rails,
    pub(crate) purpose: Purpose,
    /// Where the payload lies.
    pub(crate) memory: Option<&'a Region>,
    pub(crate) avoid: Option<Filter<'a, P>>,
}

type Filter<'a, P> = &'a dyn Fn(&Candidate<P>) -> bool;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The caller's. Its peer is discovered, and its path watched.
    Traffic,
    /// The node's own business, or a message that it forwards. Its path is watched.
    Service,
    /// It leaves nothing behind.
    Ping,
    /// A ping that tests one path. It takes no credit, since those may all be stuck there, and it
    /// is no load.
    Probe,
}

/// How good a candidate is now. Lower is better, and each field only breaks ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    pub(super) condition: Condition,
    pub(super) spare: bool,
    pub(super) standing: HealthRank,
    pub(super) order: u32,
    pub(super) distance: u32,
}

impl<P: PathView> Needs<'_, P> {
    #[inline]
    pub(crate) fn new(target: ProcessId, rails: Rails, purpose: Purpose) -> Self {
        Self { target, source: None, rails, purpose, memory: None, avoid: None }
    }

    #[inline(always)]
    pub(super) fn allows(&self, rail: &Candidate<P>) -> bool {
        let named = &self.target.nid;
        let in_scope = match (&self.source, self.rails) {
            (Some(source), _) => rail.nid == *named && rail.local == *source,
            (None, Rails::Named) => rail.nid == *named,
            (None, Rails::Network) => rail.nid.net() == named.net(),
            (None, Rails::Best | Rails::BestNetwork | Rails::All) => true,
        };
        in_scope && !self.avoid.is_some_and(|avoid| avoid(rail))
    }

    /// The rail's shortcut, if the message is to take it. A message that is resent or forwarded does
    /// not, unless its peer does not listen and has no other connection.
    #[inline(always)]
    pub(super) fn shortcut<'r>(&self, rail: &'r Candidate<P>) -> Option<&'r Arc<P>> {
        let shortcut = rail.shortcut.as_ref()?;
        let is_wanted =
            self.rails == Rails::Best && self.purpose == Purpose::Traffic && self.avoid.is_none();
        if shortcut.gauges().is_connected() {
            let is_only_way = || self.target.pid.is_user() && !rail.path.gauges().is_connected();
            return (is_wanted || is_only_way()).then_some(shortcut);
        }
        if is_wanted && !self.target.pid.is_user() {
            shortcut.gauges().mark_wanted();
        }
        None
    }

    pub(super) fn score(&self, rail: &Candidate<P>, distance: u32) -> Score {
        let of_route = rail.via.as_ref().map_or(Condition::Up, |via| via.route.condition());
        let of_path = if rail.path.is_blocked() { Condition::Doubtful } else { Condition::Up };
        Score {
            condition: of_route.max(of_path),
            spare: rail.spare,
            standing: rail.path.gauges().standing(),
            order: if self.rails == Rails::All { rail.order_within_net } else { rail.order },
            distance,
        }
    }
}

impl<P> Clone for Needs<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Needs<'_, P> {}
