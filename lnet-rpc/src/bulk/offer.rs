//! Memory on offer to a peer, and its way back.

use std::sync::Arc;

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, EventKind, Handler, MatchBits, MatchEntry, Node,
    SharedBuffer, WeakNode,
};
use parking_lot::Mutex;
use rangemap::RangeSet;
use tokio::sync::Notify;

use crate::{
    Error, ErrorKind,
    endpoint::Shared,
    wire::{BULK_PORTAL, Segments},
};

/// An offset has 32 bits, so a longer source is offered in parts.
const LONGEST_SOURCE: usize = 1 << 30;
/// The token of every source. A sink's is its index.
const SOURCE: u64 = u64::MAX;
/// The most separate stretches that a peer may write, since each takes memory to remember.
const MOST_STRETCHES: usize = 1 << 20;

/// Attached entries. Dropping it withdraws them.
pub(crate) struct Offer {
    node: WeakNode,
    entries: Vec<EntryHandle>,
}

impl Offer {
    pub(crate) fn of(node: &Node, entries: Vec<EntryHandle>) -> Self {
        Self { node: node.downgrade(), entries }
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        if let Some(node) = self.node.upgrade() {
            self.entries.iter().for_each(|&entry| node.unlink(entry));
        }
    }
}

/// Collects a call's memory as its entries end.
#[derive(Default)]
pub(crate) struct Loans {
    state: Mutex<State>,
    all_back: Notify,
}

#[derive(Default)]
struct State {
    out: usize,
    sinks: Vec<Sink>,
    /// What the peer has written, counted through all the sinks.
    written: RangeSet<usize>,
    is_too_scattered: bool,
}

struct Sink {
    start: usize,
    buffer: Option<Buffer>,
}

impl Loans {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn offer_sources(
        self: &Arc<Self>,
        shared: &Shared,
        buffers: impl IntoIterator<Item = SharedBuffer>,
    ) -> Result<(Segments, Offer), Error> {
        let parts = buffers.into_iter().flat_map(|buffer| {
            (0..buffer.len()).step_by(LONGEST_SOURCE).map(move |start| {
                let part = buffer.slice(start..buffer.len().min(start + LONGEST_SOURCE));
                (part.len(), Descriptor::source(part), SOURCE)
            })
        });
        self.offer(shared, parts)
    }

    pub(crate) fn offer_sinks(
        self: &Arc<Self>,
        shared: &Shared,
        buffers: Vec<Buffer>,
    ) -> Result<(Segments, Offer), Error> {
        let mut end = 0;
        let places = buffers.iter().map(|buffer| {
            end += buffer.len();
            Sink { start: end - buffer.len(), buffer: None }
        });
        self.state.lock().sinks = places.collect();
        let sinks = buffers.into_iter().zip(0..);
        self.offer(shared, sinks.map(|(sink, index)| (sink.len(), Descriptor::sink(sink), index)))
    }

    /// Waits until every entry has ended. Gives the sinks, and where their data ends. Before that,
    /// what the peer did not write is zeroed.
    pub(crate) async fn returned(&self) -> Result<(Vec<Buffer>, usize), Error> {
        while self.state.lock().out > 0 {
            self.all_back.notified().await;
        }
        let State { sinks, written, is_too_scattered, .. } =
            std::mem::take(&mut *self.state.lock());
        if is_too_scattered {
            let message = "the handler pushed over a million separate parts; push larger ones";
            return Err(Error::of(ErrorKind::TooLarge, message));
        }
        let (len, mut buffers) = (written.last().map_or(0, |last| last.end), Vec::new());
        for Sink { start, buffer } in sinks {
            let lost = || Error::of(ErrorKind::Network, "a driver did not give a buffer back");
            let mut buffer = buffer.ok_or_else(lost)?;
            for gap in written.gaps(&(start..len.clamp(start, start + buffer.len()))) {
                buffer[gap.start - start..gap.end - start].fill(0);
            }
            buffers.push(buffer);
        }
        Ok((buffers, len))
    }

    fn offer(
        self: &Arc<Self>,
        shared: &Shared,
        parts: impl Iterator<Item = (usize, Descriptor, u64)>,
    ) -> Result<(Segments, Offer), Error> {
        let (mut segments, mut offer) = (Segments::default(), Offer::of(&shared.node, Vec::new()));
        for (index, (len, descriptor, token)) in (0..).zip(parts) {
            if index == 0 {
                segments.key = shared.key();
            }
            segments.lens.push(len.try_into().map_err(|_| {
                let message = format!("a buffer of {len} bytes is 4 GiB or more; split it");
                Error::of(ErrorKind::InvalidInput, message)
            })?);
            let entry = MatchEntry::new(BULK_PORTAL, MatchBits(segments.key.wrapping_add(index)));
            // A part whose transfer failed is moved again.
            let descriptor = descriptor.unlimited().remote_offset();
            self.state.lock().out += 1;
            offer.entries.push(shared.node.attach(entry, descriptor, self.clone(), token)?);
        }
        Ok((segments, offer))
    }
}

impl Handler for Loans {
    fn handle(&self, mut event: Event) {
        drop(event.payload.take());
        let state = &mut *self.state.lock();
        if let Some(sink) = state.sinks.get_mut(event.token as usize) {
            if event.kind == EventKind::Put && event.accepted > 0 && !state.is_too_scattered {
                let start = sink.start + event.offset;
                state.written.insert(start..start + event.accepted);
                state.is_too_scattered = state.written.len() > MOST_STRETCHES;
            }
            sink.buffer = event.buffer;
        }
        if event.unlinked {
            state.out -= 1;
            if state.out == 0 {
                self.all_back.notify_one();
            }
        }
    }
}
