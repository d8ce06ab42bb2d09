//! The way from one local NI to one directly connected process: credits in, outcomes out.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};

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
    /// Whether the peer is in `allow`, which would be slow to ask for each message.
    pub(crate) is_allowed: AtomicBool,
    /// Whether the peer has ever connected from another address than its NID's.
    pub(crate) is_behind_nat: AtomicBool,
    pub(crate) vitals: Vitals,
    pub(crate) traffic: Traffic,
    transport: Arc<dyn Transport>,
    outbox: Mutex<Outbox>,
}

/// Payload since the path was made, and messages that failed.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) sent_bytes: Total,
    pub(crate) received_bytes: Total,
    pub(crate) errors: Total,
}

#[derive(Default)]
pub(crate) struct Total(AtomicU64);

impl Total {
    pub(crate) fn add(&self, amount: usize) {
        if amount > 0 {
            self.0.fetch_add(amount as u64, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

struct Outbox {
    credits: Credits<Envelope>,
    spares: Spares,
}

impl Path {
    pub(super) fn new(ni: Arc<NiState>, peer: ProcessId, transport: Arc<dyn Transport>) -> Self {
        let credits = Credits::new(transport.info().peer_credits);
        let is_allowed = ni.is_loopback() || ni.core.admission.load().allows(peer.nid);
        Self {
            ni,
            peer,
            unmatched_bytes: AtomicUsize::new(0),
            is_allowed: AtomicBool::new(is_allowed),
            is_behind_nat: AtomicBool::new(false),
            vitals: Vitals::new(),
            traffic: Traffic::default(),
            transport,
            outbox: Mutex::new(Outbox { credits, spares: Spares::default() }),
        }
    }

    /// Takes a credit of the peer and one of the NI, waiting for each, and calls the driver.
    #[inline(always)]
    pub(crate) fn send(self: &Arc<Self>, message: Message) {
        let mut outbox = self.outbox.lock();
        let message = outbox.spares.seal(message);
        self.post(outbox, message);
    }

    fn post(self: &Arc<Self>, mut outbox: MutexGuard<'_, Outbox>, message: Envelope) {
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
            return self.ni.core.defer(move || path.fail(message, error));
        }
        let granted = outbox.credits.acquire(message);
        drop(outbox);
        if let Some(message) = granted {
            self.send_with_peer_credit(message);
        }
    }

    pub(crate) fn finish_send(self: Arc<Self>, mut message: Envelope, result: Result<(), Error>) {
        if is_sending() {
            return self.ni.core.clone().defer(move || self.finish_send(message, result));
        }
        let credited = !message.is_probe();
        if let Err(error) = result {
            self.blame(&message, &error);
            self.release(credited, None);
            return self.fail(message, error);
        }
        self.ni.counters.local().sent.count(message.header.payload_len());
        self.traffic.sent_bytes.add(message.header.payload_len());
        let origin = message.empty();
        self.release(credited, Some(message));
        self.tell(origin, Ok(()));
    }

    /// Counts a failure and tells the message's origin, unless it can go another way.
    pub(super) fn fail(&self, mut message: Envelope, error: Error) {
        if let Some(path) = self.redirect(&mut message, &error) {
            return path.post(path.outbox.lock(), message);
        }
        self.count_error();
        self.tell(message.empty(), Err(error));
    }

    pub(super) fn count_error(&self) {
        self.ni.counters.local().count_error();
        self.traffic.errors.add(1);
    }

    /// Passes a finished message's credits to those that wait.
    #[inline]
    fn release(self: &Arc<Self>, credited: bool, spare: Option<Envelope>) {
        let of_ni = self.ni.credits.get().filter(|_| credited);
        if let Some((path, message)) = of_ni.and_then(|credits| credits.lock().release()) {
            path.hand_over(message);
        }
        let mut outbox = self.outbox.lock();
        let next = credited.then(|| outbox.credits.release()).flatten();
        spare.into_iter().for_each(|envelope| outbox.spares.keep(envelope));
        drop(outbox);
        if let Some(message) = next {
            self.send_with_peer_credit(message);
        }
    }

    /// The message must be empty by now: a last event hands the payload back, and unshared.
    #[inline(always)]
    fn tell(&self, origin: Origin, result: Result<(), Error>) {
        match origin {
            Origin::Operation { cookie, .. } => self.ni.core.operations.sent(cookie, result),
            Origin::Reply(ref claim) => self.ni.core.portals.settle(claim, None, result),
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

    pub(crate) fn credits_held(&self) -> usize {
        self.outbox.lock().credits.held() as usize
    }

    pub(super) fn trim(&self) {
        let mut outbox = self.outbox.lock();
        outbox.spares.trim();
        outbox.credits.trim();
    }

    pub(super) fn fail_waiting(&self, reason: &Error) {
        let waiting = self.outbox.lock().credits.take_waiting();
        for message in waiting {
            self.fail(message, reason.clone());
        }
    }

    fn send_with_peer_credit(self: &Arc<Self>, message: Envelope) {
        let Some(credits) = self.ni.credits.get() else { return self.hand_over(message) };
        let granted = credits.lock().acquire((self.clone(), message));
        if let Some((path, message)) = granted {
            path.hand_over(message);
        }
    }

    fn hand_over(self: &Arc<Self>, message: Envelope) {
        while_sending(|| self.transport.send(Outgoing::new(self.clone(), message)));
    }
}
