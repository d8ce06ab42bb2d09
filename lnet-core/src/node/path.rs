//! The way from one local NI to one directly connected process: credits in, outcomes out.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    NiState,
    shared::{is_sending, while_sending},
};
use crate::{
    Error, ErrorKind, ProcessId, SharedBuffer,
    credits::Credits,
    driver::{Header, Outgoing, Pulse, Transport},
    health::Vitals,
    portals::Claim,
    routing::Forward,
};

/// The most messages that wait for one peer's credits.
const QUEUE_LIMIT: usize = 16_384;

pub(crate) struct Path {
    pub(crate) ni: Arc<NiState>,
    pub(crate) peer: ProcessId,
    pub(crate) unmatched_bytes: AtomicUsize,
    pub(crate) vitals: Vitals,
    transport: Arc<dyn Transport>,
    credits: Mutex<Credits<Message>>,
}

pub(crate) struct Message {
    pub(crate) header: Header,
    pub(crate) payload: Option<SharedBuffer>,
    pub(crate) deadline: Instant,
    pub(crate) origin: Origin,
}

/// Who learns how a message fared.
pub(crate) enum Origin {
    /// A probe takes no credit, since those may all be stuck on the path that it tests.
    Operation {
        cookie: u64,
        probe: bool,
    },
    Reply(Claim),
    Ack,
    Forward(Forward),
}

impl Message {
    fn is_probe(&self) -> bool {
        matches!(self.origin, Origin::Operation { probe: true, .. })
    }
}

impl Path {
    pub(super) fn new(ni: Arc<NiState>, peer: ProcessId, transport: Arc<dyn Transport>) -> Self {
        let credits = Mutex::new(Credits::new(transport.info().peer_credits));
        Self {
            ni,
            peer,
            unmatched_bytes: AtomicUsize::new(0),
            vitals: Vitals::new(),
            transport,
            credits,
        }
    }

    /// Takes a credit of the peer and one of the NI, waiting for each, and calls the driver.
    pub(crate) fn send(self: Arc<Self>, message: Message) {
        if message.is_probe() {
            return self.hand_over(message);
        }
        if matches!(message.origin, Origin::Operation { .. } | Origin::Forward(_)) {
            self.vitals.mark_sent();
        }
        let mut credits = self.credits.lock();
        if credits.waiting() >= QUEUE_LIMIT {
            drop(credits);
            let cause = format!("{QUEUE_LIMIT} messages already wait for {}", self.peer);
            let error = Error::new(ErrorKind::Exhausted, cause)
                .with_fix("keep fewer operations in flight, or check that the peer is reading");
            let path = self.clone();
            return self.ni.core.defer(move || path.conclude(message, Err(error)));
        }
        let granted = credits.acquire(message);
        drop(credits);
        if let Some(message) = granted {
            self.send_with_peer_credit(message);
        }
    }

    pub(crate) fn finish_send(self: Arc<Self>, message: Message, result: Result<(), Error>) {
        if is_sending() {
            return self.ni.core.clone().defer(move || self.finish_send(message, result));
        }
        if let Err(error) = &result {
            self.blame(&message, error);
        }
        if message.is_probe() {
            return self.conclude(message, result);
        }
        let next = self.ni.credits.get().and_then(|credits| credits.lock().release());
        if let Some((path, message)) = next {
            path.hand_over(message);
        }
        let next = self.credits.lock().release();
        if let Some(message) = next {
            self.clone().send_with_peer_credit(message);
        }
        self.conclude(message, result);
    }

    /// Counts a message and tells its origin, unless it has failed and can go another way.
    pub(super) fn conclude(&self, mut message: Message, result: Result<(), Error>) {
        if let Err(error) = &result
            && let Some(path) = self.redirect(&mut message, error)
        {
            return path.send(message);
        }
        let Message { header, payload, origin, .. } = message;
        // The last event hands the buffer back, and must find it unshared.
        drop(payload);
        let counters = self.ni.counters.local();
        match result {
            Ok(()) => counters.sent.count(header.payload_len()),
            Err(_) => counters.count_error(),
        }
        match origin {
            Origin::Operation { cookie, .. } => self.ni.core.operations.sent(cookie, result),
            Origin::Reply(claim) => self.ni.core.portals.settle(claim, None, result),
            Origin::Ack => {}
            Origin::Forward(forward) => forward.finish(result),
        }
    }

    /// Resets a path that is dead. What has not left goes another way, and the rest fails.
    pub(crate) fn give_up(&self, reason: &Error) {
        self.ni.peer_lost(self.peer, reason.clone());
        self.fail_waiting(reason);
        self.transport.disconnect(self.peer, reason);
    }

    /// Whether it is known that nothing can be sent on it now.
    pub(crate) fn is_blocked(&self) -> bool {
        self.ni.is_down() || (self.peer.pid.is_user() && !self.vitals.is_connected())
    }

    pub(crate) fn pulse(&self, within: Duration) -> Pulse {
        self.transport.pulse(self.peer, within)
    }

    pub(crate) fn waiting(&self) -> usize {
        self.credits.lock().waiting()
    }

    pub(super) fn credits_held(&self) -> usize {
        self.credits.lock().held() as usize
    }

    pub(super) fn fail_waiting(&self, reason: &Error) {
        let waiting = self.credits.lock().take_waiting();
        for message in waiting {
            self.conclude(message, Err(reason.clone()));
        }
    }

    fn send_with_peer_credit(self: Arc<Self>, message: Message) {
        let Some(credits) = self.ni.credits.get() else { return self.hand_over(message) };
        let granted = credits.lock().acquire((self.clone(), message));
        if let Some((path, message)) = granted {
            path.hand_over(message);
        }
    }

    fn hand_over(self: Arc<Self>, message: Message) {
        while_sending(|| self.transport.send(Outgoing::new(self.clone(), message)));
    }
}
