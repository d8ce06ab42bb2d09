//! Whether to believe a message that names another source than its sender.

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
        let (net, own) = (source.nid.net(), ni.interface.nid());
        let unlikely = |node: Node| {
            let is_local = node.nis().iter().any(|ni| ni.interface.nid().net() == net);
            is_local && !node.has_gateway(self.peer)
        };
        let suspect = net == own.net() || (is_push && header.destination.nid == own);
        let (cause, why) =
            if net.net_type() == NetType::LO || (suspect && ni.core.node().is_some_and(unlikely)) {
                (Refusal::ForgedSource, "which needs no gateway to get here")
            } else if !ni.core.admission.load().allows(source.nid) {
                (Refusal::NotAllowed, "which is not in `allow`")
            } else {
                return true;
            };
        ni.refuse(cause, &self.peer, &format_args!("it sent a message from {source}, {why}"));
        ni.counters.local().dropped.count(header.payload_len());
        false
    }
}

impl Node {
    fn has_gateway(&self, peer: ProcessId) -> bool {
        let routes = self.route_table();
        let record = self.core().peers.find(peer);
        routes.is_gateway(peer.nid)
            || record.is_some_and(|record| record.ids().any(|id| routes.is_gateway(id.nid)))
    }
}
