//! Whether to take a message from its sender, and to believe the source that it names.

use std::sync::{
    Arc,
    atomic::Ordering::{Relaxed, SeqCst},
};

use crate::{
    NetType, Node, ProcessId, Refusal, driver::Header, header::Body, node::Path, ping::PING_PORTAL,
};

impl Path {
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
