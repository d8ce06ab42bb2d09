//! The way from one local NI to one directly connected process: credits in, outcomes out.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize},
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
    driver::{Header, Outgoing, Transport},
    portals::Claim,
};

/// The most messages that wait for one peer's credits.
const QUEUE_LIMIT: usize = 16_384;

pub(crate) struct Path {
    pub(crate) ni: Arc<NiState>,
    pub(crate) peer: ProcessId,
    pub(crate) unmatched_bytes: AtomicUsize,
    /// A message has come by it since its last loss.
    pub(super) heard: AtomicBool,
    transport: Arc<dyn Transport>,
    credits: Mutex<Credits<Message>>,
}

pub(crate) struct Message {
    pub(crate) header: Header,
    pub(crate) payload: Option<SharedBuffer>,
    pub(crate) deadline: Instant,
    pub(super) origin: Origin,
}

/// Who learns how a message fared.
pub(super) enum Origin {
    Operation { cookie: u64 },
    Reply(Claim),
    Ack,
}

impl Path {
    pub(super) fn new(ni: Arc<NiState>, peer: ProcessId, transport: Arc<dyn Transport>) -> Self {
        let credits = Mutex::new(Credits::new(transport.info().peer_credits));
        Self {
            ni,
            peer,
            unmatched_bytes: AtomicUsize::new(0),
            heard: AtomicBool::new(false),
            transport,
            credits,
        }
    }

    /// Takes a credit of the peer and one of the NI, waiting for each, and calls the driver.
    pub(super) fn send(self: Arc<Self>, message: Message) {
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

    /// Counts a message and tells its origin.
    pub(super) fn conclude(&self, message: Message, result: Result<(), Error>) {
        let Message { header, payload, origin, .. } = message;
        // The last event hands the buffer back, and must find it unshared.
        drop(payload);
        let counters = self.ni.counters.local();
        match result {
            Ok(()) => counters.sent.count(header.payload_len()),
            Err(_) => counters.count_error(),
        }
        match origin {
            Origin::Operation { cookie } => self.ni.core.operations.sent(cookie, result),
            Origin::Reply(claim) => self.ni.core.portals.settle(claim, None, result),
            Origin::Ack => {}
        }
    }

    pub(super) fn fail_waiting(&self) {
        let waiting = self.credits.lock().take_waiting();
        for message in waiting {
            self.conclude(message, Err(Error::shut_down()));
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
