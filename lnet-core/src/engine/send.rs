//! A message from its path's queue to its end: sent, moved to another rail, or failed.

use std::sync::Arc;

use tokio::time::Instant;

use super::{next_hop, path::Path, select};
use crate::{
    Error, ErrorKind, Event, EventKind, MatchBits, Portal, ProcessId, Refusal,
    header::{Body, Handle, Header},
    path::{
        ConnectionId, Copied, Envelope, Key, Message, Operation, Origin, PathState, Plan, Refused,
        Stage,
    },
    rails::{Needs, Purpose, Reservation},
};

/// Queues a message that has no operation. `fill` gives it its payload and origin.
#[inline(always)]
pub(crate) fn post(
    path: &Arc<Path>,
    header: Header,
    deadline: Instant,
    fill: impl FnOnce(&mut Message<Path>),
) {
    let posted = path.change(|state| {
        let mut message = state.envelope(header, deadline);
        fill(&mut message);
        state.post(message)
    });
    if let Err((message, why)) = posted {
        refuse(path, message, why);
    }
}

/// Records an operation on its path, and queues its request.
#[inline(always)]
pub(crate) fn launch(path: &Arc<Path>, mut operation: Operation) {
    let (core, plan) = (&path.core, &operation.plan);
    let Plan { bits: MatchBits(match_bits), header_data, offset, ends_with, purpose, .. } = *plan;
    let (portal, len, payload) = (plan.portal.get(), plan.len as u32, plan.payload.clone());
    let parts = plan.parts.clone();
    let (source, destination) = (ProcessId::new(operation.local, core.pid), operation.destination);
    let awaits_answer = ends_with != EventKind::Send;
    let is_limited = awaits_answer && !plan.background && operation.counted.is_none();
    let (secret, deadline) = (if awaits_answer { rand::random() } else { 0 }, operation.deadline);
    operation.secret = secret;

    let posted = path.change(|state| {
        if is_limited {
            match core.unanswered.count(operation.plan.target, state.operations.len()) {
                Ok(counted) => operation.counted = counted,
                Err(error) => return Err((Box::new(operation), error)),
            }
        }
        let key = state.operations.insert(operation);
        let cookie = u64::from(path.number) << 32 | u64::from(key.index);
        let handle = if awaits_answer { Handle { secret, cookie } } else { Handle::NONE };
        let (payload_len, body) = match ends_with {
            EventKind::Reply => (0, Body::Get { handle, match_bits, portal, offset, len }),
            _ => (len, Body::Put { handle, match_bits, header_data, portal, offset }),
        };
        let mut message =
            state.envelope(Header { destination, source, payload_len, body }, deadline);
        (message.payload, message.parts, message.origin) = (payload, parts, Origin::Operation(key));
        Ok(if purpose == Purpose::Probe { state.post_probe(message) } else { state.post(message) })
    });
    match posted {
        Ok(Ok(())) => {}
        Ok(Err((message, why))) => refuse(path, message, why),
        Err((operation, error)) => refuse_operation(path, operation, error),
    }
}

/// The path and the place there that [`launch`] has put in a cookie.
#[inline]
pub(crate) fn read_cookie(cookie: u64) -> (u32, u32) {
    ((cookie >> 32) as u32, cookie as u32)
}

/// Changes an operation, and ends it if nothing is left to wait for.
#[inline(always)]
pub(crate) fn advance<T>(
    path: &Arc<Path>,
    key: Key,
    work: impl FnOnce(&mut PathState<Path>) -> T,
) -> T {
    let (result, done) = path.change(|state| (work(state), state.operations.take_if_done(key)));
    if let Some(operation) = done {
        operation.end();
    }
    result
}

/// A driver has finished with one message, which it had from `connection`.
pub(crate) fn finish(
    path: &Arc<Path>,
    connection: ConnectionId,
    mut message: Envelope<Path>,
    result: Result<(), Error>,
) {
    let len = message.header.payload_len();
    if let Err(error) = result {
        let is_to_blame = is_about_the_path(&message, &error)
            && error.kind() != ErrorKind::ShutDown
            && !(error.kind() == ErrorKind::Rejected && error.may_have_arrived());
        path.change_with_health(|state| {
            if is_to_blame {
                state.health.handle_failure(&error, &path.core.health_options());
            }
            state.connections.handle_finished(connection, len);
            state.release(&mut message);
        });
        return fail(path, message, error);
    }
    path.ni.counters.local().sent.count(len);
    let origin = empty(&mut message);
    let loss = path.change(|state| {
        state.connections.handle_finished(connection, len);
        state.handle_sent(message);
        state.connections.loss_of(connection)
    });
    if let Some(origin) = origin {
        report_sent(path, origin, loss.as_ref());
    }
}

/// Messages that one connection has sent, collected so that their credits go back together.
#[derive(Default)]
pub(crate) struct Sent {
    messages: Vec<Envelope<Path>>,
    origins: Vec<Origin<Path>>,
    bytes: usize,
}

impl Sent {
    #[inline]
    pub(crate) fn push(&mut self, mut message: Envelope<Path>) {
        self.bytes += message.header.payload_len();
        if let Some(origin) = empty(&mut message) {
            self.origins.push(origin);
        }
        self.messages.push(message);
    }

    pub(crate) fn finish(&mut self, path: &Arc<Path>, connection: ConnectionId) {
        if self.messages.is_empty() {
            return;
        }
        let bytes = std::mem::take(&mut self.bytes);
        path.ni.counters.local().sent.count_many(self.messages.len(), bytes);
        let loss = path.change(|state| {
            state.connections.handle_finished(connection, bytes);
            for message in self.messages.drain(..) {
                state.handle_sent(message);
            }
            state.connections.loss_of(connection)
        });
        for origin in self.origins.drain(..) {
            report_sent(path, origin, loss.as_ref());
        }
    }
}

/// Counts a failure and tells the message's origin, unless it can go another way. The message holds
/// no credit.
#[cold]
pub(crate) fn fail(path: &Arc<Path>, mut message: Envelope<Path>, error: Error) {
    if !error.may_have_arrived() && is_about_the_path(&message, &error) {
        let Some(returned) = resend(path, message) else { return };
        message = returned;
    }
    path.count_error();
    path.ni.counters.count_failed_send(error.kind());
    // A last event hands the payload back, and unshared.
    let Message { header, payload, origin, .. } = *message;
    drop(payload);
    match origin {
        Origin::Nobody | Origin::Copy(Copied { listener: None, .. }) => {}
        Origin::Copy(Copied { listener: Some(listener), target, .. }) => {
            listener.raise(failure_of_copy(&header, target, error))
        }
        Origin::Operation(key) => {
            drop(advance(path, key, |state| state.operations.handle_sent(key, Err(error))))
        }
        Origin::Reply(claim) => path.core.portals.settle(&claim, None, Err(error)),
        Origin::Forward(forward) => forward.from.refuse_to_forward(&forward.header, error.cause()),
    }
}

pub(crate) fn failure_of_copy(header: &Header, target: ProcessId, error: Error) -> Event {
    let Body::Put { portal, match_bits, header_data, .. } = header.body else {
        unreachable!("a copy is a PUT")
    };
    let portal = Portal::new(portal).expect("the caller named a portal");
    let event =
        Event::new(EventKind::Send, target, header.source.nid, portal, MatchBits(match_bits));
    Event {
        result: Err(error),
        unlinked: true,
        header_data,
        requested: header.payload_len(),
        ..event
    }
}

/// Drops the payload and a copy's listener. Returns the origin, if that is to hear of a success.
#[inline(always)]
fn empty(message: &mut Message<Path>) -> Option<Origin<Path>> {
    (message.payload, message.parts) = (None, None);
    match &mut message.origin {
        Origin::Nobody => None,
        Origin::Copy(_) => {
            message.origin = Origin::Nobody;
            None
        }
        origin => Some(std::mem::replace(origin, Origin::Nobody)),
    }
}

#[inline]
fn report_sent(path: &Arc<Path>, origin: Origin<Path>, loss: Option<&Error>) {
    match origin {
        Origin::Nobody | Origin::Copy(_) => {}
        Origin::Operation(key) => {
            if let Some((listener, event)) =
                advance(path, key, |state| state.operations.handle_sent(key, Ok(())))
            {
                listener.raise(event);
                advance(path, key, |state| state.operations.handle_announced(key, loss));
            }
        }
        Origin::Reply(ref claim) => path.core.portals.settle(claim, None, Ok(())),
        Origin::Forward(forward) => {
            path.ni.counters.local().forwarded.count(forward.header.payload_len())
        }
    }
}

/// Sends a message that cannot have arrived on another rail, or gives it back.
///
/// An ACK or a REPLY has only one way: back through the hop that its request came from.
fn resend(failed: &Arc<Path>, mut message: Envelope<Path>) -> Option<Envelope<Path>> {
    let Message { header, origin, payload, .. } = &mut *message;
    let path = match origin {
        Origin::Operation(key) => {
            let memory = payload.as_ref().map(|payload| &**payload.region());
            let Some((path, operation)) = move_operation(failed, *key, memory) else {
                return Some(message);
            };
            drop(message);
            launch(&path, operation);
            return None;
        }
        Origin::Copy(Copied { target, source, rails: Some(rails), resends, .. }) => {
            let needs = Needs { source: *source, ..Needs::new(*target, *rails, Purpose::Traffic) };
            let Some(pick) = select::pick_again(needs, failed, *resends) else {
                return Some(message);
            };
            (header.source.nid, header.destination, *resends) =
                (pick.source, pick.destination, *resends + 1);
            pick.path
        }
        Origin::Forward(forward) => {
            let again =
                next_hop::pick_again(&forward.from, &forward.header, failed, forward.resends);
            let Some(pick) = again else { return Some(message) };
            (header.destination, forward.resends) = (pick.destination, forward.resends + 1);
            forward.next_hop = Reservation::new(pick, header.payload_len());
            forward.next_hop.pick.path.clone()
        }
        Origin::Copy(_) | Origin::Reply(_) | Origin::Nobody => return Some(message),
    };
    if let Err((message, why)) = path.change(|state| state.post(message)) {
        refuse(&path, message, why);
    }
    None
}

/// Takes an operation off the path on which its request has failed, and readdresses it.
fn move_operation(
    failed: &Arc<Path>,
    key: Key,
    memory: Option<&crate::buffer::Region>,
) -> Option<(Arc<Path>, Operation)> {
    let (needs, resends) = failed.change(|state| {
        let Operation { plan, resends, .. } =
            state.operations.get(key).filter(|operation| operation.can_move())?;
        Some((
            Needs {
                source: plan.source,
                memory,
                ..Needs::new(plan.target, plan.rails, plan.purpose)
            },
            *resends,
        ))
    })?;
    let pick = select::pick_again(needs, failed, resends)?;
    let operation = failed.change(|state| state.operations.take_if(key, Operation::can_move))?;
    let (local, destination, route) = (pick.source, pick.destination, pick.route);
    let (resends, outcome, stage) = (resends + 1, None, Stage::Sending);
    Some((pick.path, Operation { local, destination, route, resends, outcome, stage, ..operation }))
}

fn is_about_the_path(message: &Message<Path>, error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NoMatch)
        && Instant::now() < message.deadline
}

#[cold]
pub(crate) fn refuse(path: &Arc<Path>, message: Envelope<Path>, why: Refused) {
    let error = match why {
        Refused::Closed => Error::shut_down(),
        Refused::Full(waiting) => {
            let cause = format!("{waiting} messages already wait for {}", path.peer);
            let error = Error::new(ErrorKind::Exhausted, cause).with_fix(
                "check that the peer is reading, keep fewer operations in flight, or raise `max_queued`",
            );
            path.ni.refuse(Refusal::Queue, &format_args!("a message to {}", path.peer), &error);
            error
        }
    };
    let failed = path.clone();
    path.core.after_this_call(move || fail(&failed, message, error));
}

#[cold]
fn refuse_operation(path: &Path, mut operation: Box<Operation>, error: Error) {
    path.ni.refuse(
        Refusal::Unanswered,
        &format_args!("an operation on {}", operation.plan.target),
        &error,
    );
    operation.outcome = Some((EventKind::Send, Err(error)));
    path.core.after_this_call(move || operation.end());
}
