//! A message on its way out.

use std::sync::Arc;

use tokio::time::Instant;

use super::Key;
use crate::{
    MAX_SMALL_PAYLOAD, Nid, ProcessId, Rails, SharedBuffer,
    buffer::Gather,
    event::Listener,
    header::Header,
    portals::Claim,
    rails::{PathView, Reservation},
    routing::Share,
};

/// The most empty envelopes that a busy path keeps, and an idle one.
const BUSY_SPARES: usize = 1024;
const IDLE_SPARES: usize = 8;

/// A message stays in one place while it passes through the queues of the core and a driver.
pub(crate) type Envelope<P> = Box<Message<P>>;

pub(crate) struct Message<P: PathView> {
    pub(crate) header: Header,
    pub(crate) payload: Option<SharedBuffer>,
    /// The payload, if it lies in several buffers.
    pub(crate) parts: Option<Arc<Gather>>,
    /// The payload, if both of those are `None`. It keeps its capacity from one message to the next.
    pub(crate) copy: Vec<u8>,
    pub(crate) deadline: Instant,
    pub(crate) origin: Origin<P>,
    pub(super) holds: Holds,
    /// What it adds to its path's load. An operation or a reservation counts its own.
    pub(super) load: usize,
}

/// Which credits a message has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holds {
    Nothing,
    PeerCredit,
    BothCredits,
}

/// Who learns how a message fared.
pub(crate) enum Origin<P: PathView> {
    Nobody,
    Operation(Key),
    Copy(Copied),
    Reply(Claim),
    Forward(Forward<P>),
}

/// A PUT that has no operation, since only its failure is of interest.
pub(crate) struct Copied {
    pub(crate) target: ProcessId,
    pub(crate) source: Option<Nid>,
    /// `None` if it may take no other rail.
    pub(crate) rails: Option<Rails>,
    pub(crate) resends: u32,
    pub(crate) listener: Option<Listener>,
}

/// A message on its way through a router.
pub(crate) struct Forward<P: PathView> {
    /// As it came, but with its true author.
    pub(crate) header: Header,
    pub(crate) from: Arc<P>,
    pub(crate) next_hop: Reservation<P>,
    pub(crate) resends: u32,
    pub(crate) _share: Share,
}

impl<P: PathView> Message<P> {
    /// The message has none yet, so there is nothing to drop.
    #[inline(always)]
    pub(crate) fn set_origin(&mut self, origin: Origin<P>) {
        debug_assert!(matches!(self.origin, Origin::Nobody));
        std::mem::forget(std::mem::replace(&mut self.origin, origin));
    }

    /// Copies a small payload into the message, and a larger one into a new buffer.
    #[inline]
    pub(crate) fn copy_payload(&mut self, payload: &[u8]) {
        if payload.len() <= MAX_SMALL_PAYLOAD {
            self.copy.extend_from_slice(payload);
        } else {
            self.payload = Some(crate::Buffer::copy_of(payload).freeze());
        }
    }
}

/// Empty envelopes, so that a message costs no allocation.
pub(super) struct Spares<P: PathView> {
    empty: Vec<Envelope<P>>,
    used: bool,
}

impl<P: PathView> Spares<P> {
    pub(super) fn new() -> Self {
        Self { empty: Vec::new(), used: false }
    }

    /// An envelope with no payload, of which nobody is told.
    #[inline(always)]
    pub(super) fn take(&mut self, header: Header, deadline: Instant) -> Envelope<P> {
        self.used = true;
        let Some(mut envelope) = self.empty.pop() else { return Self::allocate(header, deadline) };
        (envelope.header, envelope.deadline) = (header, deadline);
        envelope.copy.clear();
        envelope
    }

    /// Takes an envelope whose payload and origin have been taken out.
    #[inline]
    pub(super) fn keep(&mut self, envelope: Envelope<P>) {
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

    #[cold]
    fn allocate(header: Header, deadline: Instant) -> Envelope<P> {
        let (payload, copy, origin, holds) = (None, Vec::new(), Origin::Nobody, Holds::Nothing);
        Box::new(Message { header, payload, parts: None, copy, deadline, origin, holds, load: 0 })
    }
}
