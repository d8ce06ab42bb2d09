//! One attached entry: whether it takes a message, and which bytes it gives it.

use std::{ops::Range, sync::Arc};

use super::entry::{Descriptor, MatchEntry, Offered, Options};
use crate::{
    Buffer, Event, EventKind, MAX_PAYLOAD, MatchBits, Nid, Pid, Portal, ProcessId, SharedBuffer,
    buffer::{Gather, Lender, SinkMemory},
    event::Listener,
    peers::Peers,
};

/// An incoming PUT or GET, as far as matching cares.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) is_put: bool,
    pub(crate) source: ProcessId,
    pub(crate) via: crate::Via,
    pub(crate) local: Nid,
    pub(crate) portal: Portal,
    pub(crate) bits: u64,
    pub(crate) header_data: u64,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Request {
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }
}

/// The memory that an entry gives to one request.
pub(crate) enum Grant {
    Sink(SinkMemory),
    Source(SharedBuffer),
    Sources(Arc<Gather>),
}

pub(super) struct Posted {
    pub(super) entry: MatchEntry,
    pub(super) listener: Listener,
    pub(super) options: Options,
    memory: Memory,
    len: usize,
    /// Where the next operation starts, unless peers choose.
    offset: usize,
    /// Operations that have matched, and whose events are not yet delivered.
    pub(super) busy: u32,
    pub(super) unlinking: bool,
}

enum Memory {
    Source(SharedBuffer),
    Sources(Box<Gather>),
    /// What remains of a sink that gives each PUT its own part.
    Carved(Option<Buffer>),
    Overwritten(Box<Lender>),
}

impl Posted {
    #[inline]
    pub(super) fn new(entry: MatchEntry, descriptor: Descriptor, listener: Listener) -> Self {
        let Descriptor { memory, options } = descriptor;
        let (len, memory) = match memory {
            Offered::Source(buffer) => (buffer.len(), Memory::Source(buffer)),
            Offered::Sources(gather) => (gather.len(), Memory::Sources(gather)),
            Offered::Sinks(lender) => (lender.len(), Memory::Overwritten(lender)),
            Offered::Sink(buffer) if options.remote_offset => {
                let lender = Box::new(Lender::new(vec![buffer], None));
                (lender.len(), Memory::Overwritten(lender))
            }
            Offered::Sink(buffer) => (buffer.len(), Memory::Carved(Some(buffer))),
        };
        Self { entry, listener, options, memory, len, offset: 0, busy: 0, unlinking: false }
    }

    #[inline]
    pub(super) fn takes(&self, request: &Request, peers: &Peers) -> bool {
        self.is_open()
            && request.is_put != matches!(self.memory, Memory::Source(_) | Memory::Sources(_))
            && self.entry.fits(&request.source, request.bits, peers)
    }

    /// Gives `request` its bytes. `None` if it is too long.
    #[inline]
    pub(super) fn grant(&mut self, request: &Request) -> Option<(Range<usize>, Grant)> {
        let options = self.options;
        let start = if options.remote_offset { request.offset as usize } else { self.offset };
        let room = self.len.saturating_sub(start);
        let room = room.min(options.max_size.unwrap_or(MAX_PAYLOAD)).min(MAX_PAYLOAD);
        if request.len() > room && !options.truncate {
            return None;
        }
        let start = start.min(self.len);
        let range = start..start + request.len().min(room);
        if !options.remote_offset {
            self.offset = range.end;
        }
        self.options.threshold = options.threshold.map(|left| left - 1);
        self.busy += 1;
        let exhausted = self.is_exhausted();
        let grant = match &mut self.memory {
            Memory::Source(buffer) => Grant::Source(buffer.slice(range.clone())),
            Memory::Sources(gather) => Grant::Sources(Arc::new(gather.slice(range.clone()))),
            Memory::Carved(rest) if exhausted => Grant::Sink(SinkMemory::Owned(rest.take()?)),
            Memory::Carved(rest) => {
                Grant::Sink(SinkMemory::Owned(rest.as_mut()?.split_to(range.len())))
            }
            Memory::Overwritten(lender) => Grant::Sink(match lender.lend(range.clone()) {
                Some(loan) => loan,
                None => SinkMemory::Owned(Buffer::zeroed(range.len())),
            }),
        };
        Some((range, grant))
    }

    pub(super) fn lender(&mut self) -> Option<&mut Lender> {
        match &mut self.memory {
            Memory::Overwritten(lender) => Some(lender),
            _ => None,
        }
    }

    /// Whether it may still match.
    pub(super) fn is_open(&self) -> bool {
        !self.unlinking && !self.is_exhausted()
    }

    /// Whether it goes as soon as it is idle.
    pub(super) fn is_spent(&self) -> bool {
        self.unlinking || (self.is_exhausted() && !self.options.retain)
    }

    /// Whether an event that may carry a `buffer` has room for the memory that is still here.
    pub(super) fn can_end_with(&self, buffer: Option<&Buffer>) -> bool {
        buffer.is_none() || !matches!(self.memory, Memory::Carved(Some(_)))
    }

    /// Its last event, when no operation brings one.
    pub(super) fn end(self) -> (Listener, Event) {
        let MatchEntry { portal, bits, .. } = self.entry;
        let nobody = ProcessId::new(Nid::LOOPBACK, Pid::new(0));
        let event = Event::new(EventKind::Unlink, nobody, Nid::LOOPBACK, portal, MatchBits(bits));
        let (listener, buffer, payload) = self.into_parts();
        (listener, Event { unlinked: true, buffer, payload, ..event })
    }

    /// Gives up the memory that is still here: writable, or read-only.
    #[inline(always)]
    pub(super) fn into_parts(self) -> (Listener, Option<Buffer>, Option<SharedBuffer>) {
        match self.memory {
            Memory::Source(buffer) => (self.listener, None, Some(buffer)),
            Memory::Sources(_) => (self.listener, None, None),
            Memory::Carved(rest) => (self.listener, rest, None),
            Memory::Overwritten(lender) => (self.listener, lender.end(), None),
        }
    }

    fn is_exhausted(&self) -> bool {
        self.options.is_exhausted(self.len - self.offset)
    }
}
