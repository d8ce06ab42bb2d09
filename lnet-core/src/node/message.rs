//! A message on its way out.

use std::ops::Deref;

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
pub(crate) struct Envelope(Box<Option<Message>>);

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
    pub(super) fn open(mut self) -> Message {
        self.take()
    }

    #[inline]
    fn take(&mut self) -> Message {
        self.0.take().expect("only a spare envelope is empty")
    }
}

impl Deref for Envelope {
    type Target = Message;

    fn deref(&self) -> &Message {
        (*self.0).as_ref().expect("only a spare envelope is empty")
    }
}

impl Spares {
    #[inline]
    pub(super) fn seal(&mut self, message: Message) -> Envelope {
        let mut envelope = self.empty.pop().unwrap_or_else(|| Envelope(Box::new(None)));
        *envelope.0 = Some(message);
        self.used = true;
        envelope
    }

    #[inline]
    pub(super) fn open(&mut self, mut envelope: Envelope) -> Message {
        let message = envelope.take();
        if self.empty.len() < BUSY_SPARES {
            self.empty.push(envelope);
        }
        message
    }

    /// Frees most of them, if none was needed since the last call.
    pub(super) fn trim(&mut self) {
        if !std::mem::take(&mut self.used) {
            self.empty.truncate(IDLE_SPARES);
            self.empty.shrink_to(IDLE_SPARES);
        }
    }
}
