//! Memory on offer to a peer, and its way back.

use std::sync::Arc;

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, EventKind, Handler, MatchBits, MatchEntry, Node,
    ProcessId, SharedBuffer, Sinks, WeakNode,
};
use parking_lot::Mutex;
use rangemap::RangeSet;
use tokio::sync::Notify;

use super::checksum::{self, Pushes};
use crate::{
    Error, ErrorKind,
    endpoint::Shared,
    wire::{BULK_PORTAL, Segments},
};

/// An offset has 32 bits, so a longer source is offered in parts.
const LONGEST_SOURCE: usize = 1 << 30;
/// Buffers up to this size share a segment with their neighbours, and so share messages. RDMA has to
/// copy those, which is cheaper than a message for each.
const LONGEST_GROUPED: usize = 64 << 10;
/// The most buffers in one segment or message.
pub(super) const MOST_GROUPED: usize = 1024;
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

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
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
pub(crate) struct Loans {
    pub(crate) has_checksums: bool,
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
    pushes: Pushes,
}

struct Sink {
    start: usize,
    /// Where its one buffer, or its several, come back.
    buffer: Option<Buffer>,
    group: Option<Sinks>,
}

impl Loans {
    pub(crate) fn new(has_checksums: bool) -> Arc<Self> {
        Arc::new(Self { has_checksums, state: Mutex::default(), all_back: Notify::new() })
    }

    pub(crate) fn offer_sources(
        self: &Arc<Self>,
        shared: &Shared,
        buffers: Vec<SharedBuffer>,
    ) -> Result<(Segments, Offer), Error> {
        let mut checksums = Vec::new();
        if self.has_checksums {
            let block = checksum::block_len(total_len(&buffers) as u64);
            checksums = checksum::of_blocks(buffers.iter().map(|buffer| &buffer[..]), block);
        }
        let parts = buffers.into_iter().flat_map(|buffer| {
            let starts = (0..buffer.len()).step_by(LONGEST_SOURCE);
            starts.map(move |start| buffer.slice(start..buffer.len().min(start + LONGEST_SOURCE)))
        });
        let descriptors = groups(parts).map(|mut group| match group.len() {
            1 => (group[0].len(), Descriptor::source(group.remove(0)), SOURCE),
            _ => (total_len(&group), Descriptor::sources(group), SOURCE),
        });
        let (segments, offer) = self.offer(shared, descriptors)?;
        Ok((Segments { checksums, ..segments }, offer))
    }

    pub(crate) fn offer_sinks(
        self: &Arc<Self>,
        shared: &Shared,
        buffers: Vec<Buffer>,
    ) -> Result<(Segments, Offer), Error> {
        let mut start = 0;
        let descriptors = groups(buffers.into_iter()).zip(0..).map(|(mut buffers, index)| {
            let (len, mut sink) = (total_len(&buffers), Sink { start, buffer: None, group: None });
            let descriptor = if buffers.len() == 1 {
                Descriptor::sink(buffers.remove(0))
            } else {
                let (descriptor, group) = Descriptor::sinks(buffers);
                sink.group = Some(group);
                descriptor
            };
            self.state.lock().sinks.push(sink);
            start += len;
            (len, descriptor, index)
        });
        self.offer(shared, descriptors)
    }

    /// Waits until every entry has ended. Gives the sinks, and where their data ends. Before that,
    /// what the peer did not write is zeroed.
    pub(crate) async fn returned(&self, peer: ProcessId) -> Result<(Vec<Buffer>, usize), Error> {
        while self.state.lock().out > 0 {
            self.all_back.notified().await;
        }
        let State { sinks, written, is_too_scattered, pushes, .. } =
            std::mem::take(&mut *self.state.lock());
        if is_too_scattered {
            let message = "the handler pushed over a million separate parts; push larger ones";
            return Err(Error::of(ErrorKind::TooLarge, message));
        }
        let (len, mut buffers) = (written.last().map_or(0, |last| last.end), Vec::new());
        for Sink { buffer, group, .. } in sinks {
            let lost = || Error::of(ErrorKind::Network, "a driver did not give a buffer back");
            match group {
                Some(group) => buffers.extend(group.take().ok_or_else(lost)?),
                None => buffers.push(buffer.ok_or_else(lost)?),
            }
        }
        if written.gaps(&(0..len)).next().is_some() {
            let mut start = 0;
            for buffer in &mut buffers {
                for gap in written.gaps(&(start..len.clamp(start, start + buffer.len()))) {
                    buffer[gap.start - start..gap.end - start].fill(0);
                }
                start += buffer.len();
            }
        }
        pushes.verify(&buffers, peer)?;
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

/// The buffers of each segment: a large one alone, or a run of small ones.
fn groups<B: AsRef<[u8]>>(buffers: impl Iterator<Item = B>) -> impl Iterator<Item = Vec<B>> {
    let (mut buffers, is_small) =
        (buffers.peekable(), |it: &B| it.as_ref().len() <= LONGEST_GROUPED);
    std::iter::from_fn(move || {
        let mut group = vec![buffers.next()?];
        while is_small(&group[0])
            && group.len() < MOST_GROUPED
            && let Some(next) = buffers.next_if(is_small)
        {
            group.push(next);
        }
        Some(group)
    })
}

fn total_len(buffers: &[impl AsRef<[u8]>]) -> usize {
    buffers.iter().map(|buffer| buffer.as_ref().len()).sum()
}

impl Handler for Loans {
    fn handle(&self, mut event: Event) {
        drop(event.payload.take());
        let state = &mut *self.state.lock();
        if let Some(sink) = state.sinks.get_mut(event.token as usize) {
            if event.kind == EventKind::Put && event.accepted > 0 && !state.is_too_scattered {
                let start = sink.start + event.offset;
                state.written.insert(start..start + event.accepted);
                if self.has_checksums {
                    state.pushes.note(start..start + event.accepted, event.header_data);
                }
                state.is_too_scattered =
                    state.written.len().max(state.pushes.len()) > MOST_STRETCHES;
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
