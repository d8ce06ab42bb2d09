//! Multi-rail: which local NI, peer NID and gateway each message takes.

mod explain;
mod lane;
mod policy;
mod select;
mod table;
mod ways;

use std::{fmt, sync::Arc};

pub use explain::Choice;
pub(crate) use lane::Lane;
pub use policy::Policy;
pub(crate) use select::{Purpose, Wish};
pub(crate) use table::WayTable;
pub(crate) use ways::{Way, Ways};

use crate::{Error, Nid, Node, ProcessId};

/// A set of NIDs, as a test.
pub(crate) type NidSet = Arc<dyn Fn(Nid) -> bool + Send + Sync>;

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

/// One way to a peer, held for an exchange of several messages: see [`Node::rail`].
pub struct Rail {
    pub(crate) lane: Lane,
    losses: u32,
}

impl Rail {
    /// This node's NID.
    pub fn local(&self) -> Nid {
        self.lane.local()
    }

    /// The peer, by its NID on this rail.
    pub fn peer(&self) -> ProcessId {
        self.lane.peer
    }

    /// The first gateway, if the rail is routed.
    pub fn gateway(&self) -> Option<Nid> {
        self.lane.route.as_ref().map(|_| self.lane.path.peer.nid)
    }

    /// Why messages may have been lost on the rail since it was picked. `None` if nothing says so.
    ///
    /// A [`PeerEvent::Lost`](crate::PeerEvent::Lost) tells when to look.
    pub fn failure(&self) -> Option<Error> {
        (self.lane.losses() != self.losses).then(|| self.lane.last_failure()).flatten()
    }
}

impl fmt::Debug for Rail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rail({} to {})", self.local(), self.peer())
    }
}

impl Node {
    /// Picks a rail as a message would, for operations to be sent [on](crate::Put::on).
    ///
    /// Until it is dropped it counts as `bytes` of load, and its path is watched for silence. That
    /// suits a small request which makes the peer move a lot of data.
    pub fn rail(&self, target: ProcessId, rails: Rails, bytes: usize) -> Result<Rail, Error> {
        let lane = self.pick(&Wish { bytes, ..Wish::new(target, rails, Purpose::Traffic) })?;
        Ok(Rail { losses: lane.losses(), lane })
    }

    /// Replaces the selection policies. Of those that set the same thing, the first that matches
    /// wins.
    pub fn set_policies(&self, policies: Vec<Policy>) {
        self.way_table().set_policies(policies);
    }

    /// Makes NUMA distances up to `range` count as equal: `lnet_numa_range`.
    pub fn set_numa_range(&self, range: u32) {
        self.way_table().set_numa_range(range);
    }
}
