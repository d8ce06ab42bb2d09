//! One path's credits, send queues, operations and health.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::{
    Credits, Envelope, Operation, Origin, Stage,
    connections::{Connections, Queued, ToDo},
    message::{Holds, Spares},
    operations::Operations,
};
use crate::{
    Error, HealthOptions, ProcessId,
    header::Header,
    health::Record,
    rails::{PathView, load_of},
    transport::TransportInfo,
};

/// A message takes a credit of the peer, then one of the NI if that has a limit, and then joins the
/// queue of a connection.
pub(crate) struct PathState<P: PathView> {
    pub(crate) operations: Operations,
    pub(crate) connections: Connections<Envelope<P>>,
    pub(crate) health: Record,
    pub(crate) sent_bytes: u64,
    credits: Credits<Envelope<P>>,
    most_waiting: usize,
    /// Those that wait for the NI's credit. `None` if the NI has no limit.
    awaiting_ni: Option<VecDeque<Envelope<P>>>,
    ni_credits: NiCredits,
    spares: Spares<P>,
    /// That of the messages which have no operation.
    load: usize,
    /// When the timer has been told to look.
    armed: Option<Instant>,
    is_closed: bool,
}

/// What the owner is to do after a change.
pub(crate) struct Actions {
    pub(crate) connections: ToDo,
    pub(crate) ni_credits: NiCredits,
    /// The time that the timer has for this path, and the one that it should have.
    pub(crate) timer: Option<[Option<Instant>; 2]>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct NiCredits {
    pub(crate) wanted: u32,
    pub(crate) freed: u32,
}

/// Why a path does not take a message.
pub(crate) enum Refused {
    /// This many wait already.
    Full(usize),
    Closed,
}

impl<P: PathView> Queued for Envelope<P> {
    fn payload_len(&self) -> usize {
        self.header.payload_len()
    }
}

impl<P: PathView> PathState<P> {
    pub(crate) fn new(peer: ProcessId, info: &TransportInfo, most_waiting: usize) -> Self {
        Self {
            operations: Operations::default(),
            connections: Connections::new(peer, info.min_bulk),
            health: Record::new(),
            sent_bytes: 0,
            credits: Credits::new(info.peer_credits),
            most_waiting: most_waiting.max(1),
            awaiting_ni: info.credits.map(|_| VecDeque::new()),
            ni_credits: NiCredits::default(),
            spares: Spares::new(),
            load: 0,
            armed: None,
            is_closed: false,
        }
    }

    /// An envelope to fill and [post](Self::post).
    #[inline(always)]
    pub(crate) fn envelope(&mut self, header: Header, deadline: Instant) -> Envelope<P> {
        self.spares.take(header, deadline)
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, mut message: Envelope<P>) -> Result<(), (Envelope<P>, Refused)> {
        if self.is_closed {
            return Err((message, Refused::Closed));
        }
        if self.credits.waiting() >= self.most_waiting {
            return Err((message, Refused::Full(self.credits.waiting())));
        }
        match message.origin {
            Origin::Nobody | Origin::Reply(_) => {}
            Origin::Operation(_) | Origin::Forward(_) => self.health.handle_request_sent(),
            Origin::Copy(_) => {
                self.health.handle_request_sent();
                message.load = load_of(message.payload_len());
                self.load += message.load;
            }
        }
        if let Some(message) = self.credits.acquire(message) {
            self.handle_peer_credit(message);
        }
        Ok(())
    }

    /// The same ahead of whatever waits for a credit.
    pub(crate) fn post_probe(
        &mut self,
        message: Envelope<P>,
    ) -> Result<(), (Envelope<P>, Refused)> {
        if self.is_closed {
            return Err((message, Refused::Closed));
        }
        self.connections.push(message);
        Ok(())
    }

    pub(crate) fn raise_credits(&mut self, total: u32) {
        while self.credits.total() < total {
            if let Some(next) = self.credits.add() {
                self.handle_peer_credit(next);
            }
        }
    }

    /// Returns whether a message has taken the NI's credit. It may have failed meanwhile.
    pub(crate) fn handle_ni_credit(&mut self) -> bool {
        let Some(mut message) = self.awaiting_ni.as_mut().and_then(VecDeque::pop_front) else {
            return false;
        };
        message.holds = Holds::BothCredits;
        self.connections.push(message);
        true
    }

    /// The message has been sent, and its payload and origin are gone.
    #[inline(always)]
    pub(crate) fn handle_sent(&mut self, mut message: Envelope<P>) {
        self.sent_bytes += message.payload_len() as u64;
        self.release(&mut message);
        self.spares.keep(message);
    }

    /// Passes the credits of a message that leaves the path to those that wait.
    #[inline(always)]
    pub(crate) fn release(&mut self, message: &mut Envelope<P>) {
        self.load -= std::mem::take(&mut message.load);
        match std::mem::replace(&mut message.holds, Holds::Nothing) {
            Holds::Nothing => return,
            Holds::PeerCredit => {}
            Holds::BothCredits => self.ni_credits.freed += 1,
        }
        if let Some(next) = self.credits.release() {
            self.handle_peer_credit(next);
        }
    }

    /// Takes out every message that no connection has, the oldest first. Their credits are released.
    pub(crate) fn take_unsent(&mut self) -> Vec<Envelope<P>> {
        let mut unsent: Vec<_> = self.connections.take_waiting().collect();
        unsent.extend(self.awaiting_ni.iter_mut().flat_map(std::mem::take));
        unsent.extend(self.credits.take_waiting());
        for message in &mut unsent {
            self.release(message);
        }
        unsent
    }

    /// The connections have gone. Returns the operations that can no longer be answered.
    pub(crate) fn handle_loss(&mut self, error: &Error, options: &HealthOptions) -> Vec<Operation> {
        self.health.handle_loss(error, options);
        self.connections.handle_reported(error);
        self.operations
            .abandon(|operation| (operation.stage != Stage::Sending).then(|| error.clone()))
    }

    /// It takes no more messages.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether it has an operation or a copy that a caller has started.
    pub(crate) fn has_callers(&self) -> bool {
        self.load > 0 || self.operations.has_callers()
    }

    /// Whether it holds nothing for anyone.
    pub(crate) fn is_idle(&self) -> bool {
        let is_empty = self.operations.len() == 0 && self.credits.held() == 0;
        is_empty && self.connections.is_idle() && !self.health.is_connected
    }

    #[inline(always)]
    pub(crate) fn load(&self) -> usize {
        self.load + self.operations.load()
    }

    pub(crate) fn credits(&self) -> &Credits<Envelope<P>> {
        &self.credits
    }

    pub(crate) fn armed(&self) -> Option<Instant> {
        self.armed
    }

    /// Gives back the room of a past peak.
    pub(crate) fn trim(&mut self) {
        self.spares.trim();
        self.credits.trim();
        self.operations.trim();
    }

    #[inline(always)]
    pub(crate) fn has_actions(&self) -> bool {
        let NiCredits { wanted, freed } = self.ni_credits;
        self.connections.has_work | self.operations.has_new_due | (wanted | freed != 0)
    }

    pub(crate) fn take_actions(&mut self) -> Actions {
        let due = self.operations.due();
        let timer = std::mem::take(&mut self.operations.has_new_due)
            .then(|| [std::mem::replace(&mut self.armed, due), due]);
        Actions {
            connections: self.connections.take_to_do(),
            ni_credits: std::mem::take(&mut self.ni_credits),
            timer,
        }
    }

    #[inline(always)]
    fn handle_peer_credit(&mut self, mut message: Envelope<P>) {
        message.holds = Holds::PeerCredit;
        match &mut self.awaiting_ni {
            None => self.connections.push(message),
            Some(awaiting) => {
                awaiting.push_back(message);
                self.ni_credits.wanted += 1;
            }
        }
    }
}
