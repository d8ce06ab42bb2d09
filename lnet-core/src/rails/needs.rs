//! What a message needs of its rail, and how well a candidate meets that.

use super::{Candidate, PathView};
use crate::{Nid, ProcessId, buffer::Region, health::Standing, routing::Condition};

/// Which of a multi-rail peer's NIDs a message may go to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rails {
    /// Those on the best network that works. RDMA networks come first, and the rest are a fallback.
    #[default]
    Best,
    /// Those on the network of the NID that was named.
    Network,
    /// Those on every network, by their load.
    All,
    /// Only the NID that was named.
    Named,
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
    pub(super) standing: Standing,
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
            (None, Rails::Best | Rails::All) => true,
        };
        in_scope && !self.avoid.is_some_and(|avoid| avoid(rail))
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
