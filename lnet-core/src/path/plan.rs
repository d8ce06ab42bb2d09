//! What a caller asks of a PUT or a GET, and the events that report on it.

use std::{sync::Arc, time::Duration};

use crate::{
    Buffer, Error, Event, EventKind, MatchBits, Nid, Portal, ProcessId, Rails, SharedBuffer,
    buffer::Gather,
    rails::{Needs, PathView, Purpose},
};

/// What the caller asked for.
pub(crate) struct Plan {
    pub(crate) target: ProcessId,
    pub(crate) source: Option<Nid>,
    pub(crate) rails: Rails,
    pub(crate) purpose: Purpose,
    /// It may be sent again on another rail.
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
    pub(crate) parts: Option<Arc<Gather>>,
    pub(crate) buffer: Option<Buffer>,
}

impl Plan {
    #[inline]
    pub(crate) fn needs<P: PathView>(&self) -> Needs<'_, P> {
        let memory = self.payload.as_ref().map(SharedBuffer::region);
        Needs {
            source: self.source,
            memory: memory.or(self.buffer.as_ref().map(Buffer::region)).map(|region| &**region),
            ..Needs::new(self.target, self.rails, self.purpose)
        }
    }

    /// The payload or the buffer goes with the last event.
    #[inline(always)]
    pub(crate) fn last_event(
        &mut self,
        kind: EventKind,
        local: Nid,
        result: Result<usize, Error>,
    ) -> Event {
        self.parts = None;
        let (payload, buffer) = (self.payload.take(), self.buffer.take());
        Event { unlinked: true, payload, buffer, ..self.event(kind, local, result) }
    }

    #[inline(always)]
    pub(super) fn event(&self, kind: EventKind, local: Nid, result: Result<usize, Error>) -> Event {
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
