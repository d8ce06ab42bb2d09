//! The way from one local NI to one directly connected process: credits in, outcomes out.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    Envelope, Message, NiState, Origin,
    message::Spares,
    shared::{is_sending, while_sending},
};
use crate::{
    Error, ErrorKind, ProcessId, Refusal,
    credits::Credits,
    driver::{Outgoing, Pulse, Transport},
    health::Vitals,
};

pub(crate) struct Path {
    pub(crate) ni: Arc<NiState>,
    pub(crate) peer: ProcessId,
    pub(crate) unmatched_bytes: AtomicUsize,
    pub(crate) vitals: Vitals,
    transport: Arc<dyn Transport>,
    outbox: Mutex<Outbox>,
}

struct Outbox {
    credits: Credits<Envelope>,
    spares: Spares,
}

impl Path {
    pub(super) fn new(ni: Arc<NiState>, peer: ProcessId, transport: Arc<dyn Transport>) -> Self {
        let credits = Credits::new(transport.info().peer_credits);
        Self {
            ni,
            peer,
            unmatched_bytes: AtomicUsize::new(0),
            vitals: Vitals::new(),
            transport,
            outbox: Mutex::new(Outbox { credits, spares: Spares::default() }),
        }
    }

    /// Takes a credit of the peer and one of the NI, waiting for each, and calls the driver.
    pub(crate) fn send(self: Arc<Self>, message: Message) {
        let mut outbox = self.outbox.lock();
        let message = outbox.spares.seal(message);
        if message.is_probe() {
            drop(outbox);
            return self.hand_over(message);
        }
        if matches!(message.origin, Origin::Operation { .. } | Origin::Forward(_)) {
            self.vitals.mark_sent();
        }
        if outbox.credits.waiting() >= self.ni.core.limits.queued_messages.max(1) {
            let cause =
                format!("{} messages already wait for {}", outbox.credits.waiting(), self.peer);
            drop(outbox);
            let error = Error::new(ErrorKind::Exhausted, cause).with_fix(
                "check that the peer is reading, keep fewer operations in flight, or raise `max_queued`",
            );
            self.ni.refuse(Refusal::Queue, &format_args!("a message to {}", self.peer), &error);
            let path = self.clone();
            return self.ni.core.defer(move || path.conclude(message.open(), Err(error)));
        }
        let granted = outbox.credits.acquire(message);
        drop(outbox);
        if let Some(message) = granted {
            self.send_with_peer_credit(message);
        }
    }

    pub(crate) fn finish_send(self: Arc<Self>, message: Envelope, result: Result<(), Error>) {
        if is_sending() {
            return self.ni.core.clone().defer(move || self.finish_send(message, result));
        }
        if let Err(error) = &result {
            self.blame(&message, error);
        }
        let credited = !message.is_probe();
        let of_ni = self.ni.credits.get().filter(|_| credited);
        if let Some((path, message)) = of_ni.and_then(|credits| credits.lock().release()) {
            path.hand_over(message);
        }
        let mut outbox = self.outbox.lock();
        let next = credited.then(|| outbox.credits.release()).flatten();
        let message = outbox.spares.open(message);
        drop(outbox);
        if let Some(message) = next {
            self.clone().send_with_peer_credit(message);
        }
        self.conclude(message, result);
    }

    /// Counts a message and tells its origin, unless it has failed and can go another way.
    #[inline]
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
        self.outbox.lock().credits.waiting()
    }

    pub(super) fn credits_held(&self) -> usize {
        self.outbox.lock().credits.held() as usize
    }

    pub(super) fn trim(&self) {
        self.outbox.lock().spares.trim();
    }

    pub(super) fn fail_waiting(&self, reason: &Error) {
        let waiting = self.outbox.lock().credits.take_waiting();
        for message in waiting {
            self.conclude(message.open(), Err(reason.clone()));
        }
    }

    fn send_with_peer_credit(self: Arc<Self>, message: Envelope) {
        let Some(credits) = self.ni.credits.get() else { return self.hand_over(message) };
        let granted = credits.lock().acquire((self.clone(), message));
        if let Some((path, message)) = granted {
            path.hand_over(message);
        }
    }

    fn hand_over(self: Arc<Self>, message: Envelope) {
        while_sending(|| self.transport.send(Outgoing::new(self.clone(), message)));
    }
}
