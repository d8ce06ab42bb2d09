//! What happens to a message for this node.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    copy::PutCopy,
    core::Sender,
    path::{Core, Path},
    ping::PING_PORTAL,
    send, trust,
};
use crate::{
    Buffer, Error, ErrorKind, EventKind, Incoming, MAX_SMALL_PAYLOAD, Portal, ProcessId, Refusal,
    SharedBuffer,
    buffer::SinkMemory,
    faults::Delay,
    guard::Room,
    header::{Body, Handle, Header},
    path::{Forward, Key, Message, Operation, Origin},
    portals::{Claim, Grant, Miss, Request, Waiting},
};

/// A payload that is still to come, and the memory that it belongs in.
pub(crate) struct Expected {
    pub(crate) sink_memory: SinkMemory,
    pub(crate) len: usize,
    pub(crate) deadline: Option<Instant>,
    pub(crate) arrival: Arrival,
}

/// What a payload is for.
pub(crate) enum Arrival {
    Put {
        claim: Claim,
        ack: Handle,
    },
    /// A PUT that is matched once it has arrived whole.
    Unmatched {
        request: Request,
        sender: Sender<Path>,
    },
    ForReceiver {
        request: Request,
        ack: Handle,
    },
    /// The GET may have left on another path than its REPLY comes by.
    Reply {
        owner: Arc<Path>,
        key: Key,
    },
    Forward(Forward<Path>),
    Delayed(Header, Delay),
}

impl Expected {
    pub(super) fn filling(buffer: Buffer, arrival: Arrival) -> Self {
        Self { len: buffer.len(), sink_memory: SinkMemory::Owned(buffer), deadline: None, arrival }
    }
}

/// `whole` is the payload, if it is in memory already. A matched PUT then ends here.
pub(super) fn accept(path: &Arc<Path>, header: &Header, whole: Option<&[u8]>) -> Option<Expected> {
    match header.body {
        Body::Put { handle, .. } => receive_put(path, header, handle, whole),
        Body::Reply { handle } => receive_reply(path, header, handle),
        Body::Get { handle, .. } => {
            let (claim, grant) = claim_get(path, header)?;
            respond(path, &claim.request, Body::Reply { handle }, claim.accepted(), |message| {
                message.origin = Origin::Reply(claim);
                match grant {
                    Grant::Source(payload) => message.payload = Some(payload),
                    Grant::Sources(parts) => message.parts = Some(parts),
                    Grant::Sink(_) => {}
                }
            });
            None
        }
        Body::Ack { handle, accepted, .. } => {
            let acked = |_, operation: &mut Operation| {
                operation.outcome =
                    Some((EventKind::Ack, Ok(operation.plan.len.min(accepted as usize))));
                Some(())
            };
            if with_answered(path, header, handle, EventKind::Ack, acked).is_none() {
                return drop_stale(path, header, "no PUT awaits an ACK from it");
            }
            path.count_received(1, 0);
            None
        }
    }
}

/// Lends a GET's buffer to the driver that sends it, whose peer writes into it directly.
pub(crate) fn direct_reply(path: &Arc<Path>, message: &Message<Path>) -> Option<Expected> {
    let Origin::Operation(key) = message.origin else { return None };
    let len = message
        .header
        .requested_len()
        .filter(|_| message.header.destination.nid == path.peer.nid)?;
    let buffer = path.change(|state| {
        state.operations.get(key).filter(|operation| operation.awaits(EventKind::Reply))?.lend()
    })?;
    let (sink_memory, arrival) =
        (SinkMemory::Owned(buffer), Arrival::Reply { owner: path.clone(), key });
    Some(Expected { sink_memory, len, deadline: Some(message.deadline), arrival })
}

pub(super) fn claim_get(path: &Path, header: &Header) -> Option<(Claim, Grant)> {
    match path.core.portals.claim(&request(path, header)?, &path.core.peers) {
        Ok(matched) => {
            path.count_received(1, 0);
            Some(matched)
        }
        Err(miss) => missed(path, header, Some(miss)),
    }
}

pub(crate) fn finish_direct_get(
    path: &Arc<Path>,
    payload: SharedBuffer,
    claim: &Claim,
    result: Result<(), Error>,
) {
    if result.is_ok() {
        path.ni.counters.local().sent.count_many(0, payload.len());
        path.change(|state| state.sent_bytes += payload.len() as u64);
    } else {
        path.count_error();
    }
    drop(payload);
    path.core.portals.settle(claim, None, result);
}

pub(super) fn finish_reply(
    path: &Arc<Path>,
    owner: &Arc<Path>,
    key: Key,
    buffer: Buffer,
    result: Result<usize, Error>,
) {
    match result {
        Ok(bytes) => path.count_received(1, bytes),
        Err(_) => path.count_error(),
    }
    // A direct GET's data comes with no header, so this is all that is heard of it.
    let is_heard = result.is_ok() && Arc::ptr_eq(path, owner);
    send::advance(owner, key, |state| {
        if is_heard {
            state.health.handle_heard();
            owner.gauges.publish_health(&state.health);
        }
        state.operations.handle_reply(key, buffer, result);
    });
}

#[inline]
pub(super) fn finish_put(
    path: &Arc<Path>,
    claim: &Claim,
    ack: Handle,
    sink_memory: SinkMemory,
    result: Result<(), Error>,
) {
    match result {
        Ok(()) => path.count_received(1, claim.accepted()),
        Err(_) => path.count_error(),
    }
    match sink_memory {
        SinkMemory::Owned(buffer) if !claim.lends => {
            settle_put(path, claim, ack, Some(buffer), result)
        }
        sink_memory => finish_overwrite(path, claim, ack, sink_memory, result),
    }
}

/// Shows a whole PUT to its receiver. Returns whether it has one.
pub(super) fn show_to_receiver(
    path: &Arc<Path>,
    request: &Request,
    ack: Handle,
    payload: &[u8],
) -> bool {
    let (core, receivers) = (&path.core, path.core.receivers.snapshot());
    let Some(receiver) = receivers.find(request, &core.peers) else { return false };
    path.count_received(1, payload.len());
    let answer = &mut |portal, bits, answer: &[u8]| {
        let put = PutCopy::new(core, request.source, portal, bits, answer);
        put.source(request.local).rails(path.rails_back()).send();
    };
    Incoming { request, payload, peers: &core.peers, answer }.show_to(receiver);
    acknowledge(path, request, ack, payload.len());
    true
}

/// An entry may have been attached while the payload was on its way.
pub(super) fn match_or_keep(core: &Core, request: Request, payload: Buffer, sender: Sender<Path>) {
    let put = Waiting { request, payload, expires: Instant::now() + core.timeout(), sender };
    let mut waiting = core.portals.waiting(request.portal).lock();
    match core.portals.claim(&request, &core.peers) {
        Err(Miss::NoEntry) if !core.is_closing() => waiting.push_back(put),
        outcome => {
            drop(waiting);
            deliver_waiting(put, outcome);
        }
    }
}

pub(super) fn deliver_waiting(put: Waiting<Sender<Path>>, outcome: Result<(Claim, Grant), Miss>) {
    let Sender { path, ack, .. } = &put.sender;
    let Ok((claim, Grant::Sink(mut sink_memory))) = outcome else {
        return path.ni.count_dropped(put.request.len());
    };
    sink_memory.store(&put.payload[..claim.accepted()]);
    finish_put(path, &claim, *ack, sink_memory, Ok(()));
}

/// `None`, and the message is dropped, if it names no portal.
#[inline(always)]
pub(super) fn request(path: &Path, header: &Header) -> Option<Request> {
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
        path.ni.refuse(Refusal::Protocol, &path.peer, &format_args!("there is no portal {portal}"));
        return missed(path, header, None);
    };
    let (source, via, local) =
        (path.author(header), trust::via(path, header), header.destination.nid);
    Some(Request { is_put, source, via, local, portal, bits, header_data, offset, len })
}

fn receive_put(
    path: &Arc<Path>,
    header: &Header,
    ack: Handle,
    whole: Option<&[u8]>,
) -> Option<Expected> {
    let (core, request) = (&path.core, request(path, header)?);
    let whole = whole.and_then(|whole| whole.get(..request.len()));
    if request.len() <= MAX_SMALL_PAYLOAD && core.receivers.serves(request.portal) {
        match whole {
            Some(payload) if show_to_receiver(path, &request, ack, payload) => return None,
            None if core.receivers.snapshot().find(&request, &core.peers).is_some() => {
                let Some(mut buffer) = core.small_buffers.try_take() else {
                    return path.ni.drop_message(header, "there is no memory for it");
                };
                buffer.truncate(request.len());
                return Some(Expected::filling(buffer, Arrival::ForReceiver { request, ack }));
            }
            _ => {}
        }
    }
    // All peers push into one entry, which a sender that stalls in it would keep from being renewed.
    if whole.is_none() && request.portal == PING_PORTAL {
        return receive_aside(path, header, &request, ack);
    }
    match core.portals.claim(&request, &core.peers) {
        Ok((ref claim, Grant::Sink(mut sink_memory))) => {
            let len = claim.accepted();
            let Some(payload) = whole else {
                return Some(Expected {
                    sink_memory,
                    len,
                    deadline: None,
                    arrival: Arrival::Put { claim: *claim, ack },
                });
            };
            sink_memory.store(&payload[..len]);
            finish_put(path, claim, ack, sink_memory, Ok(()));
            None
        }
        Err(Miss::NoEntry) if core.portals.is_lazy(request.portal) => {
            receive_aside(path, header, &request, ack)
        }
        other => missed(path, header, other.err()),
    }
}

#[cold]
fn receive_aside(
    path: &Arc<Path>,
    header: &Header,
    request: &Request,
    ack: Handle,
) -> Option<Expected> {
    let Some(sender) = make_room(path, ack, request.len()) else {
        return path.ni.drop_message(header, "too much already waits on lazy portals");
    };
    Some(Expected::filling(
        Buffer::zeroed(request.len()),
        Arrival::Unmatched { request: *request, sender },
    ))
}

fn make_room(path: &Arc<Path>, ack: Handle, len: usize) -> Option<Sender<Path>> {
    let room = Room::take(&path.unmatched, &path.core.unmatched, len, &path.core.limits);
    let room = room.inspect_err(|detail| path.ni.refuse(Refusal::Unmatched, &path.peer, detail));
    Some(Sender { path: path.clone(), ack, _room: room.ok()? })
}

/// Ends a PUT whose sender chose its offset, and any that waited for its range.
fn finish_overwrite(
    path: &Arc<Path>,
    claim: &Claim,
    ack: Handle,
    sink_memory: SinkMemory,
    result: Result<(), Error>,
) {
    let portals = &path.core.portals;
    let stored = match sink_memory {
        SinkMemory::Owned(payload) => {
            let no_room = || {
                Error::new(
                    ErrorKind::Exhausted,
                    "too many PUTs wait for another to finish with the same range",
                )
            };
            match result.and_then(|()| make_room(path, ack, payload.len()).ok_or_else(no_room)) {
                Ok(sender) => portals.store_when_free(*claim, payload, sender),
                Err(error) => return settle_put(path, claim, ack, None, Err(error)),
            }
        }
        mut lent => {
            if result.is_ok() {
                lent.unstage();
            }
            let stored = portals.take_back(claim, lent);
            settle_put(path, claim, ack, None, result);
            stored
        }
    };
    for (claim, sender) in stored {
        settle_put(&sender.path, &claim, sender.ack, None, Ok(()));
    }
}

#[inline]
fn settle_put(
    path: &Arc<Path>,
    claim: &Claim,
    ack: Handle,
    buffer: Option<Buffer>,
    result: Result<(), Error>,
) {
    let is_stored = result.is_ok();
    path.core.portals.settle(claim, buffer, result);
    if is_stored && claim.may_ack {
        acknowledge(path, &claim.request, ack, claim.accepted());
    }
}

#[inline]
fn acknowledge(path: &Arc<Path>, request: &Request, handle: Handle, accepted: usize) {
    if handle != Handle::NONE {
        let body = Body::Ack { handle, match_bits: request.bits, accepted: accepted as u32 };
        respond(path, request, body, 0, |_| {});
    }
}

/// Answers from the NID that was addressed, through the hop that the request came from.
fn respond(
    path: &Arc<Path>,
    request: &Request,
    body: Body,
    len: usize,
    fill: impl FnOnce(&mut Message<Path>),
) {
    let source = ProcessId::new(request.local, path.core.pid);
    let header = Header { destination: request.source, source, payload_len: len as u32, body };
    send::post(path, header, Instant::now() + path.core.timeout(), fill);
}

fn receive_reply(path: &Arc<Path>, header: &Header, handle: Handle) -> Option<Expected> {
    let lend = |key, operation: &mut Operation| Some((key, operation.deadline, operation.lend()?));
    let Some((owner, (key, deadline, buffer))) =
        with_answered(path, header, handle, EventKind::Reply, lend)
    else {
        return drop_stale(path, header, "no GET awaits a REPLY from it");
    };
    let (len, room, peer) = (header.payload_len(), buffer.len(), path.peer);
    if len > room {
        path.ni.refuse(Refusal::Protocol, &peer, &"its REPLY is longer than the GET asked for");
        let cause = format!("{peer} answered a GET for {room} bytes with {len}");
        let error = Error::new(ErrorKind::Protocol, cause).with_unknown_outcome();
        finish_reply(path, &owner, key, buffer, Err(error));
        return None;
    }
    let (sink_memory, arrival) = (SinkMemory::Owned(buffer), Arrival::Reply { owner, key });
    Some(Expected { sink_memory, len, deadline: Some(deadline), arrival })
}

/// Lets `work` change the operation that an ACK or a REPLY names, if its sender may answer that.
/// Also returns the path that holds the operation.
#[inline(always)]
fn with_answered<T>(
    path: &Arc<Path>,
    header: &Header,
    handle: Handle,
    response: EventKind,
    work: impl FnOnce(Key, &mut Operation) -> Option<T>,
) -> Option<(Arc<Path>, T)> {
    let (number, index) = send::read_cookie(handle.cookie);
    let owner =
        if number == path.number { path.clone() } else { path.core.numbered_path(number)? };
    let (result, done) = owner.change(|state| {
        let (key, operation) = state.operations.answered(index, handle.secret, response)?;
        let result =
            trust::may_answer(path, header, &owner, operation).then(|| work(key, operation))??;
        Some((result, state.operations.take_if_done(key)))
    })?;
    if let Some(operation) = done {
        operation.end();
    }
    Some((owner, result))
}

/// Drops an ACK or a REPLY that names no operation.
fn drop_stale<T>(path: &Path, header: &Header, reason: &str) -> Option<T> {
    path.ni.refuse(Refusal::StaleHandle, &path.peer, &reason);
    path.ni.drop_message(header, reason)
}

fn missed<T>(path: &Path, header: &Header, miss: Option<Miss>) -> Option<T> {
    let reason = match miss {
        Some(Miss::TooLong) => "it is too long for the entry that it matched",
        _ => "no entry matches it",
    };
    path.ni.drop_message(header, reason)
}
