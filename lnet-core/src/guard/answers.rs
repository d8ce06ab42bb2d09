//! Who may answer a PUT or a GET.

use std::sync::Arc;

use crate::{ProcessId, driver::Header, node::Path, rails::Lane};

impl Path {
    /// Whether an ACK or a REPLY that came by this path is from the peer that was asked on `lane`.
    #[inline]
    pub(crate) fn may_answer(self: &Arc<Self>, header: &Header, lane: &Lane) -> bool {
        match lane.route {
            // What a header says of its source does not count, since the peer needs no gateway.
            None => Arc::ptr_eq(self, &lane.path) || self.is_other_rail_of(lane),
            Some(_) => self.is_routed_from(self.author(header), lane.peer),
        }
    }

    #[cold]
    fn is_other_rail_of(&self, lane: &Lane) -> bool {
        if lane.path.ni.is_loopback() {
            return self.ni.is_loopback();
        }
        let is_rail = || self.ni.core.peers.is_rail_of(lane.peer.nid, self.peer);
        self.peer == lane.peer || (self.peer.pid == lane.peer.pid && is_rail())
    }

    /// The last router may have passed the request to another of the peer's NIDs, and that NID
    /// answers. Until discovery has told us the peer's NIDs, it may be any of them.
    fn is_routed_from(&self, author: ProcessId, asked: ProcessId) -> bool {
        if author == asked {
            return true;
        }
        match self.ni.core.peers.find(asked).filter(|record| record.is_multi_rail()) {
            Some(record) => record.ids().any(|id| id == author),
            None => author != self.peer && author.pid == asked.pid,
        }
    }
}
