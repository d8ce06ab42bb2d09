//! A message on its way out.

use std::ops::{Deref, DerefMut};

use tokio::time::Instant;

use crate::{SharedBuffer, driver::Header, portals::Claim, routing::Forward};

/// The most empty envelopes that a busy path keeps, and an idle one.
const BUSY_SPARES: usize = 1024;
const IDLE_SPARES: usize = 8;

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

/// A message that stays in one place while it passes through the queues of the core and a driver.
pub(crate) struct Envelope(Box<Message>);

/// Empty envelopes, so that a message costs no allocation.
#[derive(Default)]
pub(super) struct Spares {
    empty: Vec<Envelope>,
    used: bool,
}

impl Message {
    pub(super) fn is_probe(&self) -> bool {
        matches!(self.origin, Origin::Operation { probe: true, .. })
    }
}

impl Envelope {
    /// Drops the payload, and leaves nothing else that needs dropping.
    #[inline(always)]
    pub(super) fn empty(&mut self) -> Origin {
        self.payload = None;
        std::mem::replace(&mut self.origin, Origin::Ack)
    }
}

impl Deref for Envelope {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.0
    }
}

impl DerefMut for Envelope {
    fn deref_mut(&mut self) -> &mut Message {
        &mut self.0
    }
}

impl Spares {
    #[inline(always)]
    pub(super) fn seal(&mut self, message: Message) -> Envelope {
        self.used = true;
        let Some(mut envelope) = self.empty.pop() else { return Envelope(Box::new(message)) };
        let Message { header, payload, deadline, origin } = &mut *envelope;
        (*header, *payload) = (message.header, message.payload);
        (*deadline, *origin) = (message.deadline, message.origin);
        envelope
    }

    /// Takes an envelope that has been emptied.
    #[inline]
    pub(super) fn keep(&mut self, envelope: Envelope) {
        if self.empty.len() < BUSY_SPARES {
            self.empty.push(envelope);
        }
    }

    /// Frees most of them, if none was needed since the last call.
    pub(super) fn trim(&mut self) {
        if !std::mem::take(&mut self.used) {
            self.empty.truncate(IDLE_SPARES);
            self.empty.shrink_to(IDLE_SPARES);
        }
    }
}
