//! The PUTs and GETs on one path, each from its start to its last event.

use std::{sync::Arc, time::Duration};

use slab::Slab;
use tokio::time::Instant;

use super::{Plan, unanswered::Counted};
use crate::{
    Buffer, Error, ErrorKind, Event, EventKind, Nid, ProcessId,
    event::Listener,
    rails::{Purpose, load_of},
    routing::RouteState,
    sizing::is_sparse,
};

/// So that operations with staggered deadlines are not scanned once for each.
const LEAST_PAUSE: Duration = Duration::from_millis(5);

/// Names an operation on its path. The serial number is never reused.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) index: u32,
    serial: u64,
}

pub(crate) struct Operation {
    pub(crate) plan: Plan,
    pub(crate) listener: Listener,
    pub(crate) local: Nid,
    /// The peer, by its NID on this rail.
    pub(crate) destination: ProcessId,
    pub(crate) route: Option<Arc<RouteState>>,
    /// What an answer must repeat.
    pub(crate) secret: u64,
    pub(crate) counted: Option<Counted>,
    pub(crate) resends: u32,
    pub(crate) deadline: Instant,
    pub(crate) stage: Stage,
    /// A driver holds the GET's buffer, so the operation cannot end.
    pub(crate) is_lent: bool,
    pub(crate) outcome: Option<(EventKind, Result<usize, Error>)>,
    pub(crate) serial: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// Waiting for a credit, or with the driver.
    Sending,
    /// The SEND event is being delivered, and the last event must not overtake it.
    Announcing,
    Sent,
}

#[derive(Default)]
pub(crate) struct Operations {
    table: Slab<Operation>,
    serial: u64,
    load: usize,
    /// No deadline is earlier.
    due: Option<Instant>,
    pub(super) has_new_due: bool,
}

impl Operations {
    #[inline(always)]
    pub(crate) fn insert(&mut self, mut operation: Operation) -> Key {
        self.serial += 1;
        operation.serial = self.serial;
        self.load += operation.load();
        self.look_again_by(operation.deadline);
        Key { index: self.table.insert(operation) as u32, serial: self.serial }
    }

    #[inline]
    pub(crate) fn get(&mut self, key: Key) -> Option<&mut Operation> {
        self.table.get_mut(key.index as usize).filter(|operation| operation.serial == key.serial)
    }

    /// The operation that an answer names, if it awaits that `response`.
    #[inline]
    pub(crate) fn answered(
        &mut self,
        index: u32,
        secret: u64,
        response: EventKind,
    ) -> Option<(Key, &mut Operation)> {
        let operation = self.table.get_mut(index as usize)?;
        (operation.secret == secret && operation.awaits(response))
            .then_some((Key { index, serial: operation.serial }, operation))
    }

    /// The driver has finished with the request. Returns a SEND event that is not the last. Once
    /// that is delivered, call [`Self::handle_announced`].
    #[inline(always)]
    pub(crate) fn handle_sent(
        &mut self,
        key: Key,
        result: Result<(), Error>,
    ) -> Option<(Listener, Event)> {
        let operation = self.get(key)?;
        let len = operation.plan.len;
        if result.is_ok() && operation.plan.ends_with != EventKind::Send {
            operation.stage = Stage::Announcing;
            let event = operation.plan.event(EventKind::Send, operation.local, Ok(len));
            return Some((operation.listener.clone(), event));
        }
        // A response that has already come outranks a late failure.
        operation.outcome.get_or_insert((EventKind::Send, result.map(|()| len)));
        operation.stage = Stage::Sent;
        None
    }

    /// `loss` is that of the connection on which the request left, if it has gone meanwhile.
    #[inline]
    pub(crate) fn handle_announced(&mut self, key: Key, loss: Option<&Error>) {
        let Some(operation) = self.get(key) else { return };
        operation.stage = Stage::Sent;
        if let Some(loss) = loss.filter(|_| !operation.is_lent) {
            let failure = || (EventKind::Unlink, Err(loss.clone().with_unknown_outcome()));
            operation.outcome.get_or_insert_with(failure);
        }
    }

    /// Takes a lent buffer back.
    #[inline]
    pub(crate) fn handle_reply(&mut self, key: Key, buffer: Buffer, result: Result<usize, Error>) {
        let Some(operation) = self.get(key) else { return };
        (operation.plan.buffer, operation.is_lent) = (Some(buffer), false);
        if result.is_ok() || operation.outcome.is_none() {
            operation.outcome = Some((EventKind::Reply, result));
        }
        // The timer passes over a lent buffer, and the request may still be with the driver.
        if operation.stage != Stage::Sent {
            let deadline = operation.deadline;
            self.look_again_by(deadline);
        }
    }

    /// Takes the operation out if nothing is left to wait for. The caller [ends](Operation::end) it.
    #[inline(always)]
    pub(crate) fn take_if_done(&mut self, key: Key) -> Option<Operation> {
        self.take_if(key, |operation| {
            operation.stage == Stage::Sent && !operation.is_lent && operation.outcome.is_some()
        })
    }

    #[inline(always)]
    pub(crate) fn take_if(
        &mut self,
        key: Key,
        is_due: impl FnOnce(&Operation) -> bool,
    ) -> Option<Operation> {
        let operation = self.get(key).filter(|operation| is_due(operation))?;
        self.load -= operation.load();
        self.table.try_remove(key.index as usize)
    }

    /// Fails the operations for which `reason` gives one, without waiting for their drivers, and
    /// returns those that the caller is to end.
    ///
    /// That is safe for a PUT, whose payload is read-only. A lent buffer has to come back first.
    pub(crate) fn abandon(
        &mut self,
        mut reason: impl FnMut(&Operation) -> Option<Error>,
    ) -> Vec<Operation> {
        let mut due = Vec::new();
        for (index, operation) in self.table.iter_mut().filter(|(_, operation)| !operation.is_lent)
        {
            let Some(error) = reason(operation) else { continue };
            operation.outcome.get_or_insert((EventKind::Unlink, Err(error.with_unknown_outcome())));
            if operation.stage != Stage::Announcing {
                self.load -= operation.load();
                due.push(index);
            }
        }
        due.into_iter().map(|index| self.table.remove(index)).collect()
    }

    /// Fails what is overdue on the path to `hop`. Also returns how many of those a caller started.
    pub(crate) fn handle_timeout(
        &mut self,
        now: Instant,
        hop: ProcessId,
    ) -> (Vec<Operation>, usize) {
        let (mut next, mut of_callers) = (None::<Instant>, 0);
        let ended = self.abandon(|operation| {
            if operation.deadline > now {
                next = Some(next.map_or(operation.deadline, |next| next.min(operation.deadline)));
                return None;
            }
            of_callers += usize::from(!operation.plan.background);
            Some(operation.time_out(hop))
        });
        (self.due, self.has_new_due) = (next.map(|next| next.max(now + LEAST_PAUSE)), true);
        (ended, of_callers)
    }

    /// When to call [`Self::handle_timeout`]. Under a steady load that is once in each timeout.
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Whether any operation is one that a caller waits for.
    pub(crate) fn has_callers(&self) -> bool {
        self.table.iter().any(|(_, operation)| !operation.plan.background)
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn load(&self) -> usize {
        self.load
    }

    /// Gives back the room of a past peak.
    pub(super) fn trim(&mut self) {
        if self.table.is_empty() || is_sparse(self.table.len(), self.table.capacity()) {
            self.table.shrink_to_fit();
        }
    }

    #[inline]
    fn look_again_by(&mut self, deadline: Instant) {
        if self.due.is_none_or(|due| deadline < due) {
            (self.due, self.has_new_due) = (Some(deadline), true);
        }
    }
}

impl Operation {
    pub(crate) fn awaits(&self, response: EventKind) -> bool {
        self.plan.ends_with == response && self.outcome.is_none()
    }

    /// Takes a GET's buffer, for its data to arrive in.
    pub(crate) fn lend(&mut self) -> Option<Buffer> {
        let buffer = self.plan.buffer.take()?;
        self.is_lent = true;
        Some(buffer)
    }

    /// Whether it may go on another rail, now that its request has failed before it left.
    pub(crate) fn can_move(&self) -> bool {
        // A direct GET's sink has come back with the same failure.
        let unanswered = self.outcome.as_ref().is_none_or(|(_, result)| {
            result.as_ref().is_err_and(|error| !error.may_have_arrived())
        });
        self.plan.movable && !self.is_lent && unanswered
    }

    /// Raises its last event, so no lock may be held.
    #[inline(always)]
    pub(crate) fn end(mut self) {
        // The handler may start the next operation, which must find room.
        self.counted = None;
        if let Some((kind, result)) = self.outcome.take() {
            self.listener.raise_with(|| self.plan.last_event(kind, self.local, result));
        }
    }

    fn load(&self) -> usize {
        if self.plan.purpose == Purpose::Probe { 0 } else { load_of(self.plan.len) }
    }

    fn time_out(&self, hop: ProcessId) -> Error {
        let Plan { target, portal, timeout, .. } = self.plan;
        let (cause, fix) = if self.route.is_some() && self.stage != Stage::Sending {
            (
                format!("{target} did not answer on {portal} through {hop} within {timeout:?}"),
                "check that the peer is running and has a route back, and see the router's log",
            )
        } else if self.stage == Stage::Sending {
            (
                format!("could not send to {hop} within {timeout:?}"),
                "check that the host is up, and that no firewall drops its LNet port",
            )
        } else {
            (
                format!("{target} did not answer on {portal} within {timeout:?}"),
                "check that the peer is running and serves that portal, or allow more time",
            )
        };
        Error::new(ErrorKind::TimedOut, cause).with_fix(fix)
    }
}
