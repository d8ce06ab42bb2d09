//! What a caller asks of a PUT or a GET, and the events that report on it.

use std::time::Duration;

use crate::{
    Buffer, Error, Event, EventKind, MatchBits, Nid, Portal, ProcessId, Rails, SharedBuffer,
    rails::{Purpose, Wish},
};

/// What the caller asked for.
pub(crate) struct Plan {
    pub(crate) target: ProcessId,
    pub(crate) source: Option<Nid>,
    pub(crate) rails: Rails,
    pub(crate) purpose: Purpose,
    /// It may be sent again on another lane.
    pub(crate) movable: bool,
    pub(crate) background: bool,
    pub(crate) portal: Portal,
    pub(crate) bits: MatchBits,
    pub(crate) header_data: u64,
    pub(crate) offset: u32,
    pub(crate) len: usize,
    pub(crate) timeout: Duration,
    /// The event that ends it: `Send`, `Ack` or `Reply`.
    pub(crate) ends_with: EventKind,
    pub(crate) payload: Option<SharedBuffer>,
    pub(crate) buffer: Option<Buffer>,
}

impl Plan {
    #[inline]
    pub(crate) fn wish(&self) -> Wish<'_> {
        let memory = self.payload.as_ref().map(SharedBuffer::region);
        Wish {
            source: self.source,
            bytes: self.len,
            memory: memory.or(self.buffer.as_ref().map(Buffer::region)),
            ..Wish::new(self.target, self.rails, self.purpose)
        }
    }

    #[inline(always)]
    pub(crate) fn into_last_event(self, kind: EventKind, result: Result<usize, Error>) -> Event {
        let event = self.event(kind, result);
        Event { unlinked: true, payload: self.payload, buffer: self.buffer, ..event }
    }

    #[inline(always)]
    pub(super) fn event(&self, kind: EventKind, result: Result<usize, Error>) -> Event {
        let local = self.source.unwrap_or(Nid::LOOPBACK);
        Event {
            header_data: self.header_data,
            requested: self.len,
            accepted: *result.as_ref().unwrap_or(&0),
            offset: self.offset as usize,
            result: result.map(drop),
            ..Event::new(kind, self.target, local, self.portal, self.bits)
        }
    }
}
