//! The connection manager: one peer's connections, the messages that wait for a dial, and what a
//! restart or a loss means for them. Every driver shares it, and it does no I/O.

use std::{fmt, task::Waker, time::Duration};

use crate::{Error, ErrorKind, ProcessId, address::Stamp, transport::Pulse};

/// What a driver says about a new connection.
#[non_exhaustive]
pub struct Terms {
    /// The run of the peer that it leads to. Connections to any other run are reset.
    pub stamp: Stamp,
    /// Which messages it is given.
    pub carries: Carries,
    /// A number of the driver's own, which it finds again in [`ConnectionInfo`].
    pub label: u32,
    /// Whether this end opened it.
    pub dialled: bool,
    /// Whether the peer's other connections close when this one does.
    pub closes_the_others: bool,
    /// How many messages its peer may have in flight from now on, if that is more than before. The
    /// driver must hold back what a later connection has no room for.
    pub peer_credits: u32,
    /// Tells what the connection has seen of the peer in the last stretch of time. Neither calling
    /// nor dropping it may block or call the core.
    pub pulse: Option<Box<dyn Fn(Duration) -> Pulse + Send>>,
}

impl Terms {
    /// A connection that carries everything, and closes alone.
    pub fn new(stamp: Stamp) -> Self {
        Self {
            stamp,
            carries: Carries::All,
            label: 0,
            dialled: false,
            closes_the_others: false,
            peer_credits: 0,
            pulse: None,
        }
    }
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terms")
            .field("stamp", &self.stamp)
            .field("carries", &self.carries)
            .finish_non_exhaustive()
    }
}

/// Which messages a connection is for. It gets the others too while no connection suits them better.
///
/// A payload of [`min_bulk`](crate::driver::TransportInfo::min_bulk) or more is bulk. Of the
/// connections that suit a message equally, the one with the fewest unsent bytes gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Carries {
    /// Messages that are not bulk.
    Small,
    /// Bulk messages.
    Bulk,
    /// Both kinds.
    All,
    /// Neither: it is for the peer to send on.
    Nothing,
}

/// A connection that is in use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// The run of the peer that it leads to.
    pub stamp: Stamp,
    /// Its [`Terms::label`].
    pub label: u32,
    /// Whether this end opened it.
    pub dialled: bool,
    /// Whether another connection from the peer has been refused since it opened.
    pub has_seen_refusal: bool,
}

/// What a new connection finds, for its driver to settle a race by.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Existing {
    /// Whether this end is dialling the peer.
    pub is_dialling: bool,
    /// The connections in use, the oldest first.
    pub connections: Vec<ConnectionInfo>,
}

/// What becomes of a new connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is added to the connections to the same run of the peer.
    Join,
    /// The others are reset, since the peer has lost them.
    Replace,
    /// It is not used.
    Refuse,
}

/// How a connection is to end.
#[derive(Clone, Debug)]
pub enum Closing {
    /// It sends what it was given and reads what is coming, for a moment at most.
    Drain(Error),
    /// It is reset, so that nothing in its buffers can arrive later.
    Abort(Error),
}

impl Closing {
    /// Why it ends.
    pub fn reason(&self) -> &Error {
        let (Self::Drain(reason) | Self::Abort(reason)) = self;
        reason
    }
}

/// A later one is greater.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct ConnectionId(u64);

/// A message, as far as the choice of a connection cares.
pub(crate) trait Queued {
    fn payload_len(&self) -> usize;
}

pub(crate) struct Connections<M> {
    peer: ProcessId,
    min_bulk: usize,
    /// Those that are closing too.
    all: Vec<Entry<M>>,
    /// Messages that have their credits, and no connection.
    waiting: Vec<M>,
    is_dialling: bool,
    /// Why the last connection in use closed, until that has been reported.
    loss: Option<Error>,
    /// The newest connection at the last loss that was reported, and that loss.
    reported: Option<(ConnectionId, Error)>,
    turn: usize,
    serial: u64,
    to_do: ToDo,
    pub(super) has_work: bool,
}

/// What the owner has to do once it has let go of the state.
#[derive(Default)]
pub(crate) struct ToDo {
    pub(crate) dial: bool,
    /// There is seldom a second, and the first needs no allocation.
    waker: Option<Waker>,
    more_wakers: Vec<Waker>,
}

struct Entry<M> {
    id: ConnectionId,
    terms: Terms,
    has_seen_refusal: bool,
    is_in_use: bool,
    /// Bounded by the peer's credits.
    queue: Vec<M>,
    /// Payload bytes that it has been given and has not finished.
    backlog: usize,
    order: Option<Closing>,
    /// Set only while its task sleeps, so that a handler which runs inside that task wakes nothing.
    waker: Option<Waker>,
}

impl<M: Queued> Connections<M> {
    pub(crate) fn new(peer: ProcessId, min_bulk: usize) -> Self {
        let (all, waiting, is_dialling, loss, turn, serial, to_do, has_work) = Default::default();
        let reported = None;
        Self {
            peer,
            min_bulk,
            all,
            waiting,
            is_dialling,
            loss,
            reported,
            turn,
            serial,
            to_do,
            has_work,
        }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, message: M) {
        let len = message.payload_len();
        let Some(index) = self.choose(len >= self.min_bulk) else {
            return self.wait_for_dial(message);
        };
        let entry = &mut self.all[index];
        entry.backlog += len;
        entry.queue.push(message);
        if entry.waker.is_some() {
            self.wake(index);
        }
    }

    /// Asks for a dial, unless there is one or a connection.
    pub(crate) fn dial(&mut self) {
        if !self.is_dialling && self.in_use().next().is_none() {
            (self.is_dialling, self.to_do.dial, self.has_work) = (true, true, true);
        }
    }

    /// Dials again if messages still wait. A connection may have come and gone meanwhile.
    pub(crate) fn handle_dial_ended(&mut self) {
        self.is_dialling = false;
        if !self.waiting.is_empty() {
            self.dial();
        }
    }

    /// Takes out the messages that wait for a dial, which goes on.
    pub(crate) fn take_waiting(&mut self) -> std::vec::Drain<'_, M> {
        self.waiting.drain(..)
    }

    pub(crate) fn existing(&self) -> Existing {
        let describe = |Entry { terms, has_seen_refusal, .. }: &Entry<M>| ConnectionInfo {
            stamp: terms.stamp,
            label: terms.label,
            dialled: terms.dialled,
            has_seen_refusal: *has_seen_refusal,
        };
        Existing {
            is_dialling: self.is_dialling,
            connections: self.in_use().map(describe).collect(),
        }
    }

    /// Messages that a driver takes without a connection get one too.
    pub(crate) fn new_id(&mut self) -> ConnectionId {
        self.serial += 1;
        ConnectionId(self.serial)
    }

    pub(super) fn handle_reported(&mut self, loss: &Error) {
        self.reported = Some((ConnectionId(self.serial), loss.clone()));
    }

    /// The loss that was reported while a driver held messages of `id`. No answer to those will come.
    #[inline]
    pub(crate) fn loss_of(&self, id: ConnectionId) -> Option<Error> {
        let (newest, loss) = self.reported.as_ref()?;
        (id <= *newest && !self.in_use().any(|entry| entry.id == id)).then(|| loss.clone())
    }

    pub(crate) fn handle_refusal(&mut self) {
        for entry in &mut self.all {
            entry.has_seen_refusal = true;
        }
    }

    /// Also returns a loss that must be reported before the connection is used, so that it cannot
    /// fail what the new connection carries.
    pub(crate) fn open(&mut self, terms: Terms, replaces: bool) -> (ConnectionId, Option<Error>) {
        let has_restarted = self.in_use().any(|entry| entry.terms.stamp != terms.stamp);
        if replaces || has_restarted {
            let what = if has_restarted { "restarted" } else { "reconnected" };
            let cause = format!("lost the connection to {}: it has {what}", self.peer);
            self.close_all(&Closing::Abort(Error::new(ErrorKind::ConnectionLost, cause)));
        }
        let (id, (queue, backlog, order, waker)) = (self.new_id(), Default::default());
        self.all.push(Entry {
            id,
            terms,
            has_seen_refusal: false,
            is_in_use: true,
            queue,
            backlog,
            order,
            waker,
        });
        for message in std::mem::take(&mut self.waiting) {
            self.push(message);
        }
        (id, self.loss.take())
    }

    /// Swaps the connection's new messages into `empty`, and takes any order to close.
    #[inline]
    pub(crate) fn take(&mut self, id: ConnectionId, empty: &mut Vec<M>) -> Option<Closing> {
        let entry = self.entry(id)?;
        entry.waker = None;
        std::mem::swap(&mut entry.queue, empty);
        entry.order.take()
    }

    /// Asks to be woken, unless there is something to take already.
    pub(crate) fn try_sleep(&mut self, id: ConnectionId, waker: &Waker) -> bool {
        let idle = self.entry(id).filter(|entry| entry.queue.is_empty() && entry.order.is_none());
        idle.map(|entry| entry.waker = Some(waker.clone())).is_some()
    }

    #[inline]
    pub(crate) fn handle_finished(&mut self, id: ConnectionId, bytes: usize) {
        if let Some(entry) = self.entry(id) {
            entry.backlog -= bytes;
        }
    }

    /// The driver takes a connection out of use.
    pub(crate) fn close(&mut self, id: ConnectionId, closing: &Closing) {
        let Some(entry) = self.entry(id).filter(|entry| entry.is_in_use) else { return };
        entry.is_in_use = false;
        if entry.terms.closes_the_others {
            self.close_all(closing);
        }
        if self.in_use().next().is_none() {
            self.loss = Some(closing.reason().clone());
        }
    }

    /// Tells every connection in use to close.
    pub(crate) fn close_all(&mut self, closing: &Closing) {
        for index in 0..self.all.len() {
            let entry = &mut self.all[index];
            if std::mem::take(&mut entry.is_in_use) {
                entry.order = Some(closing.clone());
                self.loss = Some(closing.reason().clone());
                self.wake(index);
            }
        }
    }

    /// A closed connection has gone. Returns the loss if it was the last: until then any of them may
    /// still hold a response.
    pub(crate) fn remove(&mut self, id: ConnectionId) -> Option<Error> {
        self.all.retain(|entry| entry.id != id);
        self.loss.take_if(|_| self.all.is_empty())
    }

    /// Life on any connection shows that the path works.
    pub(crate) fn pulse(&self, within: Duration) -> Pulse {
        let of = |entry: &Entry<M>| {
            entry.terms.pulse.as_ref().map_or(Pulse::Unknown, |pulse| pulse(within))
        };
        let pulses: Vec<_> = self.in_use().map(of).collect();
        let telling = [Pulse::Moving, Pulse::Silent, Pulse::Unknown, Pulse::Waiting];
        telling.into_iter().find(|pulse| pulses.contains(pulse)).unwrap_or(Pulse::Unknown)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.all.is_empty() && !self.is_dialling
    }

    pub(super) fn take_to_do(&mut self) -> ToDo {
        self.has_work = false;
        std::mem::take(&mut self.to_do)
    }

    #[inline(always)]
    fn choose(&mut self, is_bulk: bool) -> Option<usize> {
        // The oldest is nearly always the one for small messages, or the only one.
        match &self.all[..] {
            [only] if only.is_in_use => Some(0),
            [first, ..] if first.is_in_use && !is_bulk && first.terms.carries == Carries::Small => {
                Some(0)
            }
            _ => self.choose_among_many(is_bulk),
        }
    }

    fn choose_among_many(&mut self, is_bulk: bool) -> Option<usize> {
        let misfit = |entry: &Entry<M>| match (entry.terms.carries, is_bulk) {
            (Carries::Bulk, true) | (Carries::Small, false) => 0,
            (Carries::All, _) => 1,
            (Carries::Small | Carries::Bulk, _) => 2,
            (Carries::Nothing, _) => 3,
        };
        let next = (self.turn + 1).min(self.all.len());
        let in_turn =
            (next..self.all.len()).chain(0..next).filter(|&index| self.all[index].is_in_use);
        let index =
            in_turn.min_by_key(|&index| (misfit(&self.all[index]), self.all[index].backlog))?;
        if self.all[index].terms.carries != Carries::Small {
            self.turn = index;
        }
        Some(index)
    }

    #[cold]
    fn wait_for_dial(&mut self, message: M) {
        self.waiting.push(message);
        self.dial();
    }

    fn wake(&mut self, index: usize) {
        if let Some(waker) = self.all[index].waker.take() {
            self.to_do.more_wakers.extend(self.to_do.waker.replace(waker));
            self.has_work = true;
        }
    }

    #[inline]
    fn entry(&mut self, id: ConnectionId) -> Option<&mut Entry<M>> {
        self.all.iter_mut().find(|entry| entry.id == id)
    }

    fn in_use(&self) -> impl Iterator<Item = &Entry<M>> {
        self.all.iter().filter(|entry| entry.is_in_use)
    }
}

impl ToDo {
    pub(crate) fn wake(self) {
        for waker in self.waker.into_iter().chain(self.more_wakers) {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Queued for usize {
        fn payload_len(&self) -> usize {
            *self
        }
    }

    fn manager() -> Connections<usize> {
        Connections::new("10.0.0.2@tcp".parse().unwrap(), 100)
    }

    fn open(
        manager: &mut Connections<usize>,
        stamp: u64,
        carries: Carries,
        together: bool,
    ) -> (ConnectionId, Option<Error>) {
        let terms = Terms { carries, closes_the_others: together, ..Terms::new(Stamp::new(stamp)) };
        manager.open(terms, false)
    }

    fn take(manager: &mut Connections<usize>, id: ConnectionId) -> (Vec<usize>, Option<Closing>) {
        let mut messages = Vec::new();
        let order = manager.take(id, &mut messages);
        (messages, order)
    }

    fn drain() -> Closing {
        Closing::Drain(Error::shut_down())
    }

    #[test]
    fn messages_share_one_dial_and_take_whichever_connection_comes() {
        let mut manager = manager();
        manager.push(1);
        assert!(manager.take_to_do().dial);
        manager.push(2);
        assert!(!manager.take_to_do().dial && manager.existing().is_dialling);
        let (accepted, _) = open(&mut manager, 1, Carries::All, false);
        assert_eq!(take(&mut manager, accepted).0, [1, 2]);
        manager.handle_dial_ended();
        assert!(!manager.take_to_do().dial);
    }

    #[test]
    fn a_connection_that_comes_and_goes_during_a_dial_leaves_no_message_stranded() {
        let mut manager = manager();
        manager.dial();
        manager.take_to_do();
        let (id, _) = open(&mut manager, 1, Carries::All, false);
        manager.close(id, &drain());
        manager.push(1);
        assert!(!manager.take_to_do().dial);
        manager.handle_dial_ended();
        assert!(manager.take_to_do().dial);
    }

    #[test]
    fn small_messages_keep_to_their_connection_and_bulk_goes_where_least_waits() {
        let mut manager = manager();
        let kinds = [Carries::Nothing, Carries::Small, Carries::Bulk, Carries::Bulk];
        let ids = kinds.map(|carries| open(&mut manager, 1, carries, true).0);
        for len in [900, 1, 100, 2, 200] {
            manager.push(len);
        }
        let queues = ids.map(|id| take(&mut manager, id).0);
        assert_eq!(queues, [vec![], vec![1, 2], vec![900], vec![100, 200]]);
        manager.handle_finished(ids[2], 900);
        manager.push(300);
        assert_eq!(take(&mut manager, ids[2]).0, [300]);
    }

    #[test]
    fn a_loss_is_reported_once_and_after_the_last_connection() {
        for together in [false, true] {
            let mut manager = manager();
            let [first, second] = [(); 2].map(|()| open(&mut manager, 1, Carries::All, together).0);
            manager.close(first, &drain());
            assert!(manager.remove(first).is_none());
            assert_eq!(take(&mut manager, second).1.is_some(), together);
            manager.close(second, &drain());
            assert!(manager.remove(second).is_some() && manager.is_idle());
        }
    }

    #[test]
    fn a_restart_resets_the_old_run_and_is_reported_before_the_new_one_is_used() {
        let mut manager = manager();
        let (old, _) = open(&mut manager, 1, Carries::All, false);
        manager.push(1);
        let (new, loss) = open(&mut manager, 2, Carries::All, false);
        assert!(loss.unwrap().cause().ends_with("it has restarted"));
        manager.push(2);
        assert!(
            matches!(take(&mut manager, old), (messages, Some(Closing::Abort(_))) if messages == [1])
        );
        assert_eq!(take(&mut manager, new).0, [2]);
        assert!(manager.remove(old).is_none());
    }

    #[test]
    fn a_loss_covers_what_drivers_held_then_and_nothing_later() {
        let mut manager = manager();
        let (taken, (old, _)) = (manager.new_id(), open(&mut manager, 1, Carries::All, false));
        let (new, loss) = open(&mut manager, 2, Carries::All, false);
        manager.handle_reported(&loss.unwrap());
        let ids = [taken, old, new, manager.new_id()];
        assert_eq!(ids.map(|id| manager.loss_of(id).is_some()), [true, true, false, false]);
    }

    #[test]
    fn a_task_sleeps_only_on_an_empty_queue_and_is_woken_once() {
        let mut manager = manager();
        let (id, _) = open(&mut manager, 1, Carries::All, false);
        assert!(manager.try_sleep(id, Waker::noop()));
        manager.push(1);
        assert!(manager.take_to_do().waker.is_some());
        manager.push(2);
        assert!(!manager.has_work && !manager.try_sleep(id, Waker::noop()));
    }
}
