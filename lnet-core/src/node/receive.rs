//! What happens to a message for this node.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Core, Message, Origin, Path, shared::is_sending};
use crate::{
    Buffer, Error, ErrorKind, Portal, ProcessId, Refusal, SharedBuffer,
    driver::{Header, Landing, Sink},
    faults::Delay,
    header::{Body, Handle},
    operations::Loan,
    ping::PING_PORTAL,
    portals::{Claim, Grant, Miss, Request, Reservation, Waiting},
    rails::Lane,
    routing::Forward,
};

/// What a sink's payload is for.
pub(crate) enum Arrival {
    Put { claim: Claim, ack: Handle },
    Unmatched { request: Request, ack: Handle, reservation: Reservation },
    Reply { cookie: u64 },
    Forward(Forward),
    Delayed(Header, Delay),
}

/// The ACK that a PUT gets once it is stored.
pub(crate) struct Ack {
    path: Arc<Path>,
    handle: Handle,
}

impl Ack {
    pub(crate) fn send(self, request: &Request, accepted: usize) {
        let body =
            Body::Ack { handle: self.handle, match_bits: request.bits, accepted: accepted as u32 };
        self.path.respond(request, body, None, Origin::Ack);
    }
}

impl Path {
    /// `whole` is the payload, if it is in memory already. A matched PUT then needs no sink.
    pub(super) fn accept(self: Arc<Self>, header: &Header, whole: Option<&[u8]>) -> Option<Sink> {
        match header.body {
            Body::Put { handle, .. } => self.receive_put(header, handle, whole),
            Body::Reply { handle } => self.receive_reply(header, handle),
            Body::Get { handle, .. } => {
                let (claim, payload) = self.claim_get(header)?;
                let request = claim.request;
                self.respond(&request, Body::Reply { handle }, Some(payload), Origin::Reply(claim));
                None
            }
            Body::Ack { handle, accepted, .. } => {
                let may_answer = |lane: &Lane| self.may_answer(header, lane);
                if !self.ni.core.operations.acked(handle, may_answer, accepted as usize) {
                    return self.ni.drop_stale(self.peer, header, "no PUT awaits an ACK from it");
                }
                self.count_received(Ok(0));
                None
            }
        }
    }

    pub(crate) fn direct_sink(self: &Arc<Self>, message: &Message) -> Option<Sink> {
        let Origin::Operation { cookie, .. } = message.origin else { return None };
        let len = message.header.requested_len()?;
        if message.header.destination.nid != self.peer.nid {
            return None;
        }
        let loan = self.ni.core.operations.lend_to_driver(cookie)?;
        self.clone().reply_sink(cookie, loan, len)
    }

    pub(crate) fn finish_receive(
        self: Arc<Self>,
        landing: Landing,
        arrival: Arrival,
        result: Result<usize, Error>,
    ) {
        if is_sending() {
            let core = self.ni.core.clone();
            return core.defer(move || self.finish_receive(landing, arrival, result));
        }
        let core = &self.ni.core;
        match (arrival, landing) {
            (Arrival::Put { claim, ack }, landing) => {
                let result = self.whole(result, claim.accepted());
                self.finish_put(&claim, ack, landing, result);
            }
            (Arrival::Reply { cookie }, Landing::Owned(buffer)) => {
                // A direct GET's data comes with no header, so this is all that is heard of it.
                if result.is_ok() {
                    self.vitals.mark_heard();
                }
                self.count_received(result.as_ref().copied());
                core.operations.replied(cookie, buffer, result);
            }
            (Arrival::Unmatched { request, ack, reservation }, Landing::Owned(payload)) => {
                if let Err(error) = self.whole(result, request.len()) {
                    return self.count_received(Err(&error));
                }
                let expires = Instant::now() + core.timeout();
                core.match_or_keep(Waiting { request, ack, payload, expires, reservation });
            }
            (Arrival::Forward(forward), Landing::Owned(payload)) => {
                match self.whole(result, payload.len()) {
                    Ok(()) => forward.send(Some(payload)),
                    Err(error) => self.count_received(Err(&error)),
                }
            }
            (Arrival::Delayed(header, delay), Landing::Owned(payload)) => {
                match self.whole(result, payload.len()) {
                    Ok(()) => self.deliver_later(header, payload, delay),
                    Err(error) => self.count_received(Err(&error)),
                }
            }
            // Only a PUT borrows its memory.
            (_, Landing::Lent(_)) => {}
        }
    }

    pub(crate) fn finish_direct_get(
        self: Arc<Self>,
        payload: SharedBuffer,
        claim: Claim,
        result: Result<(), Error>,
    ) {
        if is_sending() {
            let core = self.ni.core.clone();
            return core.defer(move || self.finish_direct_get(payload, claim, result));
        }
        if result.is_ok() {
            self.ni.counters.local().sent.count_bytes(payload.len());
            self.traffic.sent_bytes.add(payload.len());
        } else {
            self.count_error();
        }
        drop(payload);
        self.ni.core.portals.settle(&claim, None, result);
    }

    fn receive_put(
        self: Arc<Self>,
        header: &Header,
        ack: Handle,
        whole: Option<&[u8]>,
    ) -> Option<Sink> {
        let request = self.request(header)?;
        // All peers push into one entry, which a sender that stalls in it would keep from being renewed.
        if whole.is_none() && request.portal == PING_PORTAL {
            return self.receive_aside(header, &request, ack);
        }
        let portals = &self.ni.core.portals;
        let (landing, len, arrival) = match self.ni.core.claim(&request) {
            Ok((ref claim, Grant::Sink(mut landing))) => {
                let len = claim.accepted();
                if let Some(payload) = whole.and_then(|whole| whole.get(..len))
                    && !is_sending()
                {
                    landing.bytes()[..len].copy_from_slice(payload);
                    self.finish_put(claim, ack, landing, Ok(()));
                    return None;
                }
                (landing, len, Arrival::Put { claim: *claim, ack })
            }
            Err(Miss::NoEntry) if portals.is_lazy(request.portal) => {
                return self.receive_aside(header, &request, ack);
            }
            other => return self.missed(header, other.err()),
        };
        Some(Sink::new(self, landing, len, None, arrival))
    }

    /// The PUT is matched once it has arrived whole.
    #[cold]
    fn receive_aside(
        self: Arc<Self>,
        header: &Header,
        request: &Request,
        ack: Handle,
    ) -> Option<Sink> {
        let Some(reservation) = Reservation::new(&self, request.len()) else {
            return self.ni.drop_message(header, "too much already waits on lazy portals");
        };
        let landing = Landing::Owned(Buffer::zeroed(request.len()));
        let arrival = Arrival::Unmatched { request: *request, ack, reservation };
        Some(Sink::new(self, landing, request.len(), None, arrival))
    }

    #[inline]
    fn finish_put(
        self: &Arc<Self>,
        claim: &Claim,
        ack: Handle,
        landing: Landing,
        result: Result<(), Error>,
    ) {
        self.count_received(result.as_ref().map(|()| claim.accepted()));
        let wanted = claim.may_ack && ack != Handle::NONE;
        let ack = wanted.then(|| Ack { path: self.clone(), handle: ack });
        self.ni.core.portals.settle_put(self, claim, ack, landing, result);
    }

    pub(super) fn claim_get(&self, header: &Header) -> Option<(Claim, SharedBuffer)> {
        match self.ni.core.claim(&self.request(header)?) {
            Ok((claim, Grant::Source(payload))) => {
                self.count_received(Ok(0));
                Some((claim, payload))
            }
            other => self.missed(header, other.err()),
        }
    }

    fn receive_reply(self: Arc<Self>, header: &Header, handle: Handle) -> Option<Sink> {
        let operations = &self.ni.core.operations;
        operations
            .lend_for_reply(handle, |lane| self.may_answer(header, lane))
            .and_then(|loan| self.clone().reply_sink(handle.cookie, loan, header.payload_len()))
            .or_else(|| self.ni.drop_stale(self.peer, header, "no GET awaits a REPLY from it"))
    }

    fn reply_sink(self: Arc<Self>, cookie: u64, loan: Loan, len: usize) -> Option<Sink> {
        let Loan { buffer, deadline } = loan;
        let (room, peer) = (buffer.len(), self.peer);
        if len > room {
            self.ni.refuse(Refusal::Protocol, &peer, &"its REPLY is longer than the GET asked for");
        }
        let (landing, arrival) = (Landing::Owned(buffer), Arrival::Reply { cookie });
        let sink = Sink::new(self, landing, len.min(room), Some(deadline), arrival);
        if len > room {
            let cause = format!("{peer} answered a GET for {room} bytes with {len}");
            sink.finish(Err(Error::new(ErrorKind::Protocol, cause).with_unknown_outcome()));
            return None;
        }
        Some(sink)
    }

    /// Answers from the NID that was addressed, through the hop that the request came from.
    #[inline]
    fn respond(
        self: &Arc<Self>,
        request: &Request,
        body: Body,
        payload: Option<SharedBuffer>,
        origin: Origin,
    ) {
        let header = Header {
            destination: request.source,
            source: ProcessId::new(request.local, self.ni.core.pid),
            payload_len: payload.as_ref().map_or(0, |payload| payload.len() as u32),
            body,
        };
        let deadline = Instant::now() + self.ni.core.timeout();
        self.send(Message { header, payload, deadline, origin });
    }

    /// `None`, and the message is dropped, if it names no portal.
    #[inline(always)]
    fn request(&self, header: &Header) -> Option<Request> {
        let (is_put, portal, bits, header_data, offset, len) = match header.body {
            Body::Put { portal, match_bits, header_data, offset, .. } => {
                (true, portal, match_bits, header_data, offset, header.payload_len)
            }
            Body::Get { portal, match_bits, offset, len, .. } => {
                (false, portal, match_bits, 0, offset, len)
            }
            Body::Ack { .. } | Body::Reply { .. } => return None,
        };
        let Some(portal) = Portal::new(portal) else {
            self.ni.refuse(
                Refusal::Protocol,
                &self.peer,
                &format_args!("there is no portal {portal}"),
            );
            return self.missed(header, None);
        };
        Some(Request {
            is_put,
            source: self.author(header),
            via: self.via(header),
            local: header.destination.nid,
            portal,
            bits,
            header_data,
            offset,
            len,
        })
    }

    fn missed<T>(&self, header: &Header, miss: Option<Miss>) -> Option<T> {
        let reason = match miss {
            Some(Miss::TooLong) => "it is too long for the entry that it matched",
            _ => "no entry matches it",
        };
        self.ni.drop_message(header, reason)
    }

    /// A PUT that stops short has failed.
    fn whole(&self, result: Result<usize, Error>, expected: usize) -> Result<(), Error> {
        match result? {
            stored if stored == expected => Ok(()),
            stored => {
                let cause = format!("{} sent {stored} bytes of {expected}", self.peer);
                Err(Error::new(ErrorKind::Protocol, cause))
            }
        }
    }

    pub(crate) fn count_received(&self, result: Result<usize, &Error>) {
        let Ok(bytes) = result else { return self.count_error() };
        self.ni.counters.local().received.count(bytes);
        self.traffic.received_bytes.add(bytes);
    }
}

/// Lazy portals.
impl Core {
    pub(super) fn match_waiting(&self, portal: Portal) {
        let mut waiting = self.portals.waiting(portal).lock();
        let (mut matched, now) = (Vec::new(), Instant::now());
        for put in std::mem::take(&mut *waiting) {
            if put.expires <= now {
                put.count_dropped();
                continue;
            }
            match self.claim(&put.request) {
                Err(Miss::NoEntry) => waiting.push_back(put),
                outcome => matched.push((put, outcome)),
            }
        }
        drop(waiting);
        for (put, outcome) in matched {
            put.deliver(outcome);
        }
    }

    pub(super) fn drop_waiting(&self, portal: Portal, due: impl Fn(&Waiting) -> bool) {
        self.portals.waiting(portal).lock().retain(|put| {
            let due = due(put);
            if due {
                put.count_dropped();
            }
            !due
        });
    }

    /// An entry may have been attached while the payload was on its way.
    fn match_or_keep(&self, put: Waiting) {
        let mut waiting = self.portals.waiting(put.request.portal).lock();
        match self.claim(&put.request) {
            Err(Miss::NoEntry) if !self.is_closing() => waiting.push_back(put),
            outcome => {
                drop(waiting);
                put.deliver(outcome);
            }
        }
    }
}

impl Waiting {
    fn deliver(self, outcome: Result<(Claim, Grant), Miss>) {
        let Ok((claim, Grant::Sink(landing))) = outcome else { return self.count_dropped() };
        let (path, len) = (self.reservation.path.clone(), claim.accepted());
        let arrival = Arrival::Put { claim, ack: self.ack };
        Sink::new(path, landing, len, None, arrival).finish_with(&self.payload);
    }

    fn count_dropped(&self) {
        self.reservation.path.ni.counters.local().dropped.count(self.request.len());
    }
}
