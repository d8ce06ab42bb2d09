//! Selection policies: Lustre's UDSP rules.

use std::{fmt, sync::Arc};

use crate::{Nid, address::NidSet};

/// The priority of whatever no policy names.
pub(super) const UNSET: u32 = u32::MAX;

/// One rule for [`Node::set_policies`](crate::Node::set_policies).
///
/// Each takes its NIDs as a test. Priority 0 is best, and none at all is worst. Health outranks
/// every policy, so a policy never keeps traffic on a rail that has failed.
#[derive(Clone)]
pub struct Policy(Rule);

#[derive(Clone)]
enum Rule {
    Priority(Subject, NidSet, u32),
    Prefer(Pairing, NidSet, NidSet),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    LocalNet,
    LocalNid,
    PeerNet,
    PeerNid,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pairing {
    /// From a local NID to a peer's.
    Peer,
    /// From a destination to a gateway.
    Gateway,
}

impl Policy {
    /// Gives the networks of these local NIDs a priority.
    pub fn local_net(nids: impl Fn(Nid) -> bool + Send + Sync + 'static, priority: u32) -> Self {
        Self(Rule::Priority(Subject::LocalNet, Arc::new(nids), priority))
    }

    /// Gives local NIs a priority within their network.
    pub fn local_nids(nids: impl Fn(Nid) -> bool + Send + Sync + 'static, priority: u32) -> Self {
        Self(Rule::Priority(Subject::LocalNid, Arc::new(nids), priority))
    }

    /// Gives the networks of these peer NIDs a priority. It outranks that of a local network.
    pub fn peer_net(nids: impl Fn(Nid) -> bool + Send + Sync + 'static, priority: u32) -> Self {
        Self(Rule::Priority(Subject::PeerNet, Arc::new(nids), priority))
    }

    /// Gives peer NIDs a priority within their network.
    pub fn peer_nids(nids: impl Fn(Nid) -> bool + Send + Sync + 'static, priority: u32) -> Self {
        Self(Rule::Priority(Subject::PeerNid, Arc::new(nids), priority))
    }

    /// Prefers these peer NIDs when sending from these local ones.
    pub fn pair(
        local: impl Fn(Nid) -> bool + Send + Sync + 'static,
        peer: impl Fn(Nid) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(Rule::Prefer(Pairing::Peer, Arc::new(local), Arc::new(peer)))
    }

    /// Prefers these gateways for these destinations. It outranks the routes' priorities.
    pub fn gateway(
        destination: impl Fn(Nid) -> bool + Send + Sync + 'static,
        gateways: impl Fn(Nid) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(Rule::Prefer(Pairing::Gateway, Arc::new(destination), Arc::new(gateways)))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Priority(subject, _, priority) => write!(f, "Policy({subject:?}: {priority})"),
            Rule::Prefer(pairing, ..) => write!(f, "Policy({pairing:?})"),
        }
    }
}

pub(super) fn priority(policies: &[Policy], of: Subject, nid: Nid) -> u32 {
    let applies = |policy: &Policy| match &policy.0 {
        Rule::Priority(subject, nids, priority) if *subject == of && nids(nid) => Some(*priority),
        _ => None,
    };
    policies.iter().find_map(applies).unwrap_or(UNSET)
}

pub(super) fn prefers(policies: &[Policy], kind: Pairing, from: Nid, to: Nid) -> bool {
    policies.iter().any(
        |policy| matches!(&policy.0, Rule::Prefer(pairing, a, b) if *pairing == kind && a(from) && b(to)),
    )
}
