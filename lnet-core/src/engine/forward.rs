//! A router's work: receiving a message whole, and sending it on.

use std::{
    sync::Arc,
    task::{Poll, Waker, ready},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    loss, next_hop,
    path::{Core, Path},
    ping,
    receive::{Arrival, Expected},
    send,
};
use crate::{
    Buffer, Error, ErrorKind, Event, EventKind, ProcessId, Refusal,
    header::{Body, Handle, Header},
    path::{Forward, Origin},
    rails::{PathView, Pick, Reservation, load_of},
    routing::Condition,
};

/// The most load that waits for a next hop which does not answer. More would tie up its senders'
/// buffers, and with them their traffic to others.
const UNREACHABLE_LOAD: usize = 4 << 20;
/// The time that clients have to connect to a router that has started.
const RECONNECTION: Duration = Duration::from_secs(5);
const RECONNECTION_POLL: Duration = Duration::from_millis(25);

/// Takes a message for another node. With a waker, a large one can wait for a buffer.
pub(super) fn take(
    from: &Arc<Path>,
    header: &Header,
    waker: Option<&Waker>,
) -> Poll<Option<Expected>> {
    let (core, ni, len) = (&from.core, &from.ni, header.payload_len());
    let (header, options) =
        (Header { source: from.author(header), ..*header }, core.routing_options());
    let turn_down = |cause, why: &str| {
        ni.count_dropped(len);
        ni.refuse(
            cause,
            &from.peer,
            &format_args!("dropped a message for {}: {why}", header.destination),
        );
        Poll::Ready(None)
    };
    let Some(share) = ready!(ni.router.take_share(from.peer, len, &options, waker)) else {
        return turn_down(Refusal::RouterBuffers, "it has used up its share of the router buffers");
    };
    if !core.destinations.has_room_for(header.destination) {
        return turn_down(Refusal::Nids, "too many destinations are in use; see `max_nids`");
    }
    let next_hop = match choose_next_hop(from, &header) {
        Ok(pick) => Reservation::new(pick, len),
        Err(error) => {
            from.refuse_to_forward(&header, error.cause());
            return Poll::Ready(None);
        }
    };
    let forward = Forward { header, from: from.clone(), next_hop, resends: 0, _share: share };
    if len == 0 {
        send_on(forward, None);
        return Poll::Ready(None);
    }
    // Any other driver fills the whole buffer itself, or the message goes no further.
    match ni.router.buffer(len, ni.is_rdma() && options.clear_buffers) {
        Some(buffer) => Poll::Ready(Some(Expected::filling(buffer, Arrival::Forward(forward)))),
        None => turn_down(Refusal::RouterBuffers, "there is no memory for it"),
    }
}

pub(super) fn send_on(forward: Forward<Path>, payload: Option<Buffer>) {
    forward.from.count_received(1, forward.header.payload_len());
    let path = forward.next_hop.pick.path.clone();
    if !awaits_client(&path) {
        return send_now(&path, forward, payload);
    }
    path.core.clone().spawn(async move {
        while awaits_client(&path) {
            sleep(RECONNECTION_POLL).await;
        }
        send_now(&path, forward, payload);
    });
}

fn send_now(path: &Arc<Path>, forward: Forward<Path>, payload: Option<Buffer>) {
    let header = Header { destination: forward.next_hop.pick.destination, ..forward.header };
    send::post(path, header, Instant::now() + path.core.timeout(), |message| {
        (message.payload, message.origin) = (payload.map(Buffer::freeze), Origin::Forward(forward));
    });
}

/// Whether the path leads to a client that does not listen and may be about to connect. A server can
/// find a restarted router before its clients do, and the router cannot dial them.
fn awaits_client(path: &Path) -> bool {
    let has_just_started = || {
        path.core.router_life.started.lock().is_some_and(|started| started.elapsed() < RECONNECTION)
    };
    path.peer.pid.is_user() && !path.gauges.is_connected() && has_just_started()
}

fn choose_next_hop(from: &Path, header: &Header) -> Result<Pick<Path>, Error> {
    let (core, target) = (&from.core, header.destination);
    if core.is_self(header.source) {
        // Anyone can write our name in a header, so only a GET that is in flight is proof.
        let is_proof =
            matches!(header.body, Body::Get { handle, .. } if is_getting(core, handle, target));
        return Err(if is_proof { found_loop(core, target) } else { in_a_loop(target) });
    }
    let mut pick = next_hop::pick(from, header).map_err(|error| {
        let is_routed = !core.routes.load().leading_to(target.nid.net()).is_empty();
        if is_routed && error.kind() == ErrorKind::NoRoute { in_a_loop(target) } else { error }
    })?;
    let is_failing = pick.path.gauges.standing().has_failed() || pick.path.is_blocked();
    if is_failing && let Some(other) = next_hop::pick_again(from, header, &pick.path, 1) {
        pick = other;
    }
    let gauges = &pick.path.gauges;
    if !gauges.is_connected() && gauges.load() + load_of(header.payload_len()) > UNREACHABLE_LOAD {
        let is_slow =
            |error: &Error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Unreachable);
        pick.path
            .with_health(|record| record.failure.clone())
            .filter(is_slow)
            .map_or(Ok(()), Err)?;
    }
    // The header has no hop count. If this ping comes back to us, the route is a loop.
    if pick.route.as_ref().is_some_and(|route| route.take_loop_test(Instant::now())) {
        let test = ping::advert_request(core, target).on_pick(pick.clone());
        test.timeout(core.routing_options().check_timeout).submit(Arc::new(drop::<Event>), 0);
    }
    Ok(pick)
}

/// Whether a GET to `target` with this handle awaits its REPLY.
fn is_getting(core: &Core, handle: Handle, target: ProcessId) -> bool {
    let (number, index) = send::read_cookie(handle.cookie);
    core.numbered_path(number).is_some_and(|path| {
        path.change(|state| {
            let found = state.operations.answered(index, handle.secret, EventKind::Reply);
            found.is_some_and(|(_, operation)| operation.plan.target == target)
        })
    })
}

fn found_loop(core: &Core, target: ProcessId) -> Error {
    let error = in_a_loop(target);
    for route in core.routes.load().leading_to(target.nid.net()) {
        if route.condition() != Condition::Down {
            loss::route_failed(core, &route, Condition::Down, error.clone());
            route.mark_looping(Instant::now());
        }
    }
    error
}

fn in_a_loop(target: ProcessId) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the routes to {} form a loop", target.nid.net()))
        .with_fix("compare `lnet route show` on the routers along the way")
}
