//! The first decision about a message that arrives: to take, forward, delay or drop it.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use super::{Arrival, NiState, Path};
use crate::{
    Buffer, Error, ErrorKind, ProcessId, Refusal,
    driver::{Header, Landing, Sink, Source},
    faults::{Delay, Fate},
};

impl NiState {
    /// It is pending only if it is given a waker.
    pub(crate) fn receive(
        self: &Arc<Self>,
        from: ProcessId,
        header: &Header,
        whole: Option<&[u8]>,
        waker: Option<&Waker>,
    ) -> Poll<Result<Option<Sink>, Error>> {
        let (own, destination) = (self.interface.nid(), header.destination.nid);
        if destination != own && destination.net() == own.net() && !self.is_loopback() {
            let cause = format!("{from} sent {own} a message for {destination}");
            return Poll::Ready(Err(Error::new(ErrorKind::Protocol, cause)));
        }
        let Some(path) = self.path(from).filter(|path| path.may_send(header)) else {
            return Poll::Ready(Ok(None));
        };
        // The fault rules saw a message that has waited for a router's buffer when it first came.
        let has_waited = destination != own && self.router.awaits(from, header, waker);
        let fate = if has_waited { None } else { self.core.faults.judge(header, true) };
        let sink = match fate {
            None => return path.dispatch(header, whole, waker).map(Ok),
            Some(Fate::Drop) => self.drop_message(header, "a fault rule took it"),
            Some(Fate::Delay(delay)) => {
                let (len, arrival) = (header.payload_len(), Arrival::Delayed(*header, delay));
                Some(Sink::new(path, Landing::Owned(Buffer::zeroed(len)), len, None, arrival))
            }
        };
        Poll::Ready(Ok(sink))
    }

    pub(crate) fn receive_direct_get(
        self: &Arc<Self>,
        from: ProcessId,
        header: &Header,
    ) -> Result<Option<Source>, Error> {
        if header.requested_len().is_none() || header.destination.nid != self.interface.nid() {
            let cause = format!("{from} sent a direct GET that is no GET for this NI");
            return Err(Error::new(ErrorKind::Protocol, cause));
        }
        if self.core.faults.judge(header, false).is_some() {
            return Ok(self.drop_message(header, "a fault rule took it"));
        }
        let is_welcome =
            |path: &Arc<Path>| path.may_send(header) && path.may_speak_for_source(header);
        Ok(self.path(from).filter(is_welcome).and_then(|path| {
            path.vitals.mark_heard();
            let (claim, payload) = path.claim_get(header)?;
            Some(Source::new(path, payload, claim))
        }))
    }

    /// Drops an ACK or a REPLY that names no operation.
    pub(super) fn drop_stale<T>(
        &self,
        from: ProcessId,
        header: &Header,
        reason: &str,
    ) -> Option<T> {
        self.refuse(Refusal::StaleHandle, &from, &reason);
        self.drop_message(header, reason)
    }

    pub(super) fn drop_message<T>(&self, header: &Header, reason: &str) -> Option<T> {
        tracing::debug!(?header, reason, "dropped a message");
        self.counters.local().dropped.count(header.payload_len());
        None
    }
}

impl Path {
    /// The process that wrote a message. Only a gateway speaks for others, and a process that
    /// listens nowhere is no gateway.
    pub(crate) fn author(&self, header: &Header) -> ProcessId {
        let direct = self.peer.pid.is_user() || header.source.nid == self.peer.nid;
        if direct { self.peer } else { header.source }
    }

    pub(super) fn deliver_later(self: Arc<Self>, header: Header, payload: Buffer, delay: Delay) {
        self.ni.core.clone().spawn(async move {
            tokio::time::sleep(delay.latency).await;
            let dispatch = |waker: &Waker| self.clone().dispatch(&header, None, Some(waker));
            if let Some(sink) = std::future::poll_fn(|context| dispatch(context.waker())).await {
                sink.finish_with(&payload);
            }
            drop(delay);
        });
    }

    fn dispatch(
        self: Arc<Self>,
        header: &Header,
        whole: Option<&[u8]>,
        waker: Option<&Waker>,
    ) -> Poll<Option<Sink>> {
        self.vitals.mark_heard();
        let ni = &self.ni;
        let arrived = header.destination.nid == ni.interface.nid() || ni.is_loopback();
        if arrived && (ni.is_loopback() || self.author(header) == self.peer) {
            return Poll::Ready(self.accept(header, whole));
        }
        if !self.may_speak_for_source(header) {
            ni.router.handle_loss(self.peer);
            return Poll::Ready(None);
        }
        let options = **ni.core.routing();
        if arrived && !options.drop_asymmetric {
            return Poll::Ready(self.accept(header, whole));
        }
        let Some(node) = ni.core.node() else { return Poll::Ready(None) };
        if options.drop_asymmetric && self.is_asymmetric(&node, header) {
            ni.refuse_to_forward(
                header,
                "it came through a gateway that is not ours for its source",
            );
        } else if arrived || (options.forwarding && node.is_self(header.destination)) {
            return Poll::Ready(self.accept(header, whole));
        } else if options.forwarding {
            return node.forward(self, header, waker);
        } else {
            ni.refuse_to_forward(header, "this node does not forward");
        }
        // The settings may have changed while it waited, and a buffer is then set aside for it.
        ni.router.handle_loss(self.peer);
        Poll::Ready(None)
    }

    fn is_asymmetric(&self, node: &crate::Node, header: &Header) -> bool {
        let source = self.author(header);
        let ours = node.route_table().leading_to(source.nid.net()).into_iter().any(|state| {
            let mut ids = state.gateway.ids().filter(|id| id.pid == self.peer.pid);
            ids.any(|id| id == self.peer || self.ni.core.peers.is_rail_of(id.nid, self.peer))
        });
        source != self.peer && !ours && !node.is_self(source)
    }
}
