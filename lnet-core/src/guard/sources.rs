//! Whether to take a message from its sender, and to believe the source that it names.

use std::sync::{
    Arc,
    atomic::Ordering::{Relaxed, SeqCst},
};

use crate::{
    NetType, Node, ProcessId, Refusal, driver::Header, header::Body, node::Path, ping::PING_PORTAL,
};

/// How a PUT or a GET reached this node. A service that trusts NIDs must look at this too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Via {
    /// Straight from its source, at an address of that peer.
    Direct,
    /// Straight from its source, but from another address than its NID's. The NID is only a claim,
    /// and [`Node::connected_from`] gives the address.
    Nat,
    /// Through one of this node's gateways, which names the source.
    Gateway,
    /// Through a peer that is none of this node's gateways. Routes may be asymmetric, but that
    /// peer can name any source.
    OtherPeer,
}

impl Path {
    #[inline(always)]
    pub(crate) fn via(&self, header: &Header) -> Via {
        if self.author(header) != self.peer {
            self.via_relay()
        } else if self.is_behind_nat.load(Relaxed) {
            Via::Nat
        } else {
            Via::Direct
        }
    }

    #[inline(never)]
    fn via_relay(&self) -> Via {
        if self.ni.is_loopback() {
            Via::Direct
        } else if self.ni.core.node().is_some_and(|node| node.has_gateway(self.peer)) {
            Via::Gateway
        } else {
            Via::OtherPeer
        }
    }

    /// A message that is turned down has been counted and logged.
    ///
    /// Routes may be asymmetric, so any listening peer can be a gateway for a network that we are
    /// not on. The source of an ACK or a REPLY is never used.
    pub(crate) fn may_speak_for_source(&self, header: &Header) -> bool {
        let (source, ni) = (self.author(header), &self.ni);
        let is_push = match header.body {
            _ if source == self.peer => return true,
            Body::Ack { .. } | Body::Reply { .. } => return true,
            Body::Put { portal, .. } => portal == PING_PORTAL.get(),
            Body::Get { .. } => false,
        };
        let Some(node) = ni.core.node() else { return false };
        let (net, own) = (source.nid.net(), ni.interface.nid());
        let is_for_us = header.destination.nid == own || node.is_self(header.destination);
        let is_unlikely = || {
            let is_local = node.nis().iter().any(|ni| ni.interface.nid().net() == net);
            is_local && !node.has_gateway(self.peer)
        };
        let suspect = net == own.net() || (is_push && is_for_us);
        let (cause, why) = if net.net_type() == NetType::LO
            || (is_for_us && node.is_self(source))
            || (suspect && is_unlikely())
        {
            (Refusal::ForgedSource, "which needs no gateway to get here")
        } else if !ni.core.admission.load().allows(source.nid) {
            (Refusal::NotAllowed, "which is not in `allow`")
        } else if is_for_us && !node.way_table().has_room_for(source) {
            // The answer would add a way to it.
            (Refusal::Nids, "and too many peers are in use; see `max_nids`")
        } else {
            return true;
        };
        ni.refuse(cause, &self.peer, &format_args!("it sent a message from {source}, {why}"));
        ni.counters.local().dropped.count(header.payload_len());
        false
    }

    /// Whether the peer may send this at all. One that is not in `allow` is connected only because
    /// this node has dialled it, and may just answer.
    #[inline]
    pub(crate) fn may_send(&self, header: &Header) -> bool {
        self.is_allowed.load(Relaxed) || self.is_answer_or_refused(header)
    }

    #[cold]
    fn is_answer_or_refused(&self, header: &Header) -> bool {
        let is_answer = matches!(header.body, Body::Ack { .. } | Body::Reply { .. })
            && header.destination.nid == self.ni.interface.nid();
        if !is_answer {
            let detail = "it sent a message, and is not in `allow`";
            self.ni.refuse(Refusal::NotAllowed, &self.peer, &detail);
            self.ni.counters.local().dropped.count(header.payload_len());
        }
        is_answer
    }

    /// Takes over what the node's admission says of the peer now.
    pub(crate) fn judge_again(&self) {
        if self.ni.foreign_address(self.peer).is_some() {
            self.is_behind_nat.store(true, SeqCst);
        }
        loop {
            let admission = self.ni.core.admission.load_full();
            self.is_allowed.store(self.ni.is_loopback() || admission.allows(self.peer.nid), SeqCst);
            if Arc::ptr_eq(&admission, &self.ni.core.admission.load()) {
                return;
            }
        }
    }
}

impl Node {
    fn has_gateway(&self, peer: ProcessId) -> bool {
        let routes = self.route_table();
        let record = self.core().peers.find(peer);
        routes.is_gateway_process(peer)
            || record.is_some_and(|record| record.ids().any(|id| routes.is_gateway_process(id)))
    }
}
