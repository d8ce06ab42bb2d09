//! The first decision about a message that arrives: to take, forward, delay or drop it. And the
//! last: what follows once its payload is there.

use std::{
    sync::Arc,
    task::{Poll, Waker},
};

use super::{
    forward,
    path::Path,
    receive::{self, Arrival, Expected},
    trust,
};
use crate::{
    Buffer, Error, ErrorKind, SharedBuffer,
    buffer::SinkMemory,
    faults::{Delay, FaultAction},
    header::Header,
    portals::{Claim, Grant},
    rails::PathView,
};

/// It is pending only if it is given a waker. `is_heard` says that the path's health knows of an
/// earlier message in the same read.
pub(crate) fn receive(
    path: &Arc<Path>,
    header: &Header,
    whole: Option<&[u8]>,
    waker: Option<&Waker>,
    is_heard: &mut bool,
) -> Poll<Result<Option<Expected>, Error>> {
    let (ni, own, destination) = (&path.ni, path.ni.nid(), header.destination.nid);
    let is_for_ni = destination == own;
    if !is_for_ni && destination.net() == own.net() && !ni.is_loopback() {
        let cause = format!("{} sent {own} a message for {destination}", path.peer);
        return Poll::Ready(Err(Error::new(ErrorKind::Protocol, cause)));
    }
    if !trust::may_send(path, header) {
        return Poll::Ready(Ok(None));
    }
    // The fault rules saw a message that has waited for a router's buffer when it first came.
    let has_waited = || !is_for_ni && ni.router.awaits(path.peer, header.payload_len(), waker);
    let faults = &path.core.faults;
    let fate = if faults.is_empty() || has_waited() { None } else { faults.judge(header, true) };
    Poll::Ready(Ok(match fate {
        None => {
            mark_heard(path, is_heard);
            return dispatch(path, header, whole, waker).map(Ok);
        }
        Some(FaultAction::Drop) => ni.drop_message(header, "a fault rule dropped it"),
        Some(FaultAction::Delay(delay)) => Some(Expected::filling(
            Buffer::zeroed(header.payload_len()),
            Arrival::Delayed(*header, delay),
        )),
    }))
}

pub(crate) fn receive_direct_get(
    path: &Arc<Path>,
    header: &Header,
    is_heard: &mut bool,
) -> Result<Option<(Claim, SharedBuffer)>, Error> {
    if header.requested_len().is_none() || header.destination.nid != path.ni.nid() {
        let cause = format!("{} sent an invalid or misaddressed direct GET", path.peer);
        return Err(Error::new(ErrorKind::Protocol, cause));
    }
    if path.core.faults.judge(header, false).is_some() {
        return Ok(path.ni.drop_message(header, "a fault rule dropped it"));
    }
    if !trust::may_send(path, header) || !trust::may_speak_for_source(path, header) {
        return Ok(None);
    }
    mark_heard(path, is_heard);
    Ok(receive::claim_get(path, header).and_then(|(claim, grant)| match grant {
        Grant::Source(payload) => Some((claim, payload)),
        Grant::Sources(parts) => Some((claim, parts.joined(&path.core.staging).clone())),
        Grant::Sink(_) => None,
    }))
}

/// `result` is the number of bytes that were stored.
pub(crate) fn finish(path: &Arc<Path>, expected: Expected, result: Result<usize, Error>) {
    let Expected { sink_memory, len, arrival, .. } = expected;
    // Only a REPLY may stop short.
    let whole = |result| match result {
        Ok(stored) if stored == len => Ok(()),
        Ok(stored) => Err(Error::new(
            ErrorKind::Protocol,
            format!("{} sent {stored} bytes of {len}", path.peer),
        )),
        Err(error) => Err(error),
    };
    match (arrival, sink_memory) {
        (Arrival::Put { claim, ack }, sink_memory) => {
            receive::finish_put(path, &claim, ack, sink_memory, whole(result))
        }
        (Arrival::Reply { owner, key }, SinkMemory::Owned(buffer)) => {
            receive::finish_reply(path, &owner, key, buffer, result)
        }
        _ if !result.is_ok_and(|stored| stored == len) => path.count_error(),
        (Arrival::Unmatched { request, sender }, SinkMemory::Owned(payload)) => {
            receive::match_or_keep(&path.core, request, payload, sender);
        }
        (Arrival::ForReceiver { request, ack }, SinkMemory::Owned(payload)) => {
            if !receive::show_to_receiver(path, &request, ack, &payload) {
                path.ni.count_dropped(len);
            }
        }
        (Arrival::Forward(forward), SinkMemory::Owned(payload)) => {
            forward::send_on(forward, Some(payload))
        }
        (Arrival::Delayed(header, delay), SinkMemory::Owned(payload)) => {
            deliver_later(path.clone(), header, payload, delay)
        }
        // Only a PUT borrows its memory.
        (_, SinkMemory::Lent(_) | SinkMemory::Scattered(_)) => {}
    }
}

/// Fills the memory from a payload that is there already, and finishes it.
pub(crate) fn finish_with(path: &Arc<Path>, mut expected: Expected, payload: &[u8]) {
    let len = expected.len.min(payload.len());
    expected.sink_memory.store(&payload[..len]);
    finish(path, expected, Ok(len));
}

#[inline]
pub(super) fn mark_heard(path: &Path, is_heard: &mut bool) {
    if !std::mem::replace(is_heard, true) {
        path.with_health(|record| record.handle_heard());
    }
}

fn deliver_later(path: Arc<Path>, header: Header, payload: Buffer, delay: Delay) {
    path.core.clone().spawn(async move {
        tokio::time::sleep(delay.latency).await;
        mark_heard(&path, &mut false);
        let dispatched =
            std::future::poll_fn(|context| dispatch(&path, &header, None, Some(context.waker())));
        if let Some(expected) = dispatched.await {
            finish_with(&path, expected, &payload);
        }
        drop(delay);
    });
}

#[inline]
fn dispatch(
    path: &Arc<Path>,
    header: &Header,
    whole: Option<&[u8]>,
    waker: Option<&Waker>,
) -> Poll<Option<Expected>> {
    let has_arrived = header.destination.nid == path.ni.nid();
    if (has_arrived && path.is_author(header)) || path.ni.is_loopback() {
        return Poll::Ready(receive::accept(path, header, whole));
    }
    dispatch_routed(path, header, has_arrived, whole, waker)
}

#[inline(never)]
fn dispatch_routed(
    path: &Arc<Path>,
    header: &Header,
    has_arrived: bool,
    whole: Option<&[u8]>,
    waker: Option<&Waker>,
) -> Poll<Option<Expected>> {
    if trust::may_speak_for_source(path, header) {
        let options = path.core.routing_options();
        if options.drop_asymmetric && is_asymmetric(path, header) {
            path.refuse_to_forward(header, "our routes back to its sender do not use that gateway");
        } else if has_arrived || (options.forwarding && path.core.is_self(header.destination)) {
            return Poll::Ready(receive::accept(path, header, whole));
        } else if options.forwarding {
            return forward::take(path, header, waker);
        } else {
            path.refuse_to_forward(header, "this node does not forward");
        }
    }
    // The settings may have changed while it waited, and a buffer is then set aside for it.
    path.ni.router.handle_loss(path.peer);
    Poll::Ready(None)
}

fn is_asymmetric(path: &Path, header: &Header) -> bool {
    let (core, source) = (&path.core, path.author(header));
    let is_ours = core.routes.load().leading_to(source.nid.net()).into_iter().any(|state| {
        let mut ids = state.gateway.ids().filter(|id| id.pid == path.peer.pid);
        ids.any(|id| id == path.peer || core.peers.is_rail_of(id.nid, path.peer))
    });
    source != path.peer && !is_ours && !core.is_self(source)
}
