//! How much of a caller's bulk its handler has taken, so that a part never passes for the whole.

use std::ops::Range;

use parking_lot::Mutex;
use rangemap::RangeSet;

use super::{ChunkQueue, Destination};
use crate::Error;

pub(crate) struct Intake {
    offered: u64,
    state: Mutex<State>,
}

struct State {
    taken: RangeSet<u64>,
    stream: Stream,
    is_declined: bool,
}

enum Stream {
    /// It has been read to its end, or there is none.
    Ended,
    Unread(ChunkQueue),
    /// A reader has it, or has dropped data of it.
    InUse,
    /// Its reader has handed out all that had come, and was dropped without waiting for more.
    Left(ChunkQueue),
}

impl Intake {
    pub(crate) fn new(offered: u64, upload: Option<ChunkQueue>) -> Self {
        let stream = upload.map_or(Stream::Ended, Stream::Unread);
        let state = State { taken: RangeSet::new(), stream, is_declined: false };
        Self { offered, state: Mutex::new(state) }
    }

    pub(crate) fn note_taken(&self, range: Range<u64>) {
        if !range.is_empty() {
            self.state.lock().taken.insert(range);
        }
    }

    pub(crate) fn decline_rest(&self) {
        self.state.lock().is_declined = true;
    }

    /// `None` if the stream has had a reader.
    pub(crate) fn lend_stream(&self) -> Option<ChunkQueue> {
        let stream = &mut self.state.lock().stream;
        match std::mem::replace(stream, Stream::InUse) {
            Stream::Unread(inlet) => return Some(inlet),
            other => *stream = other,
        }
        None
    }

    /// Takes the stream back from a reader that has lost none of it. `None` is its end.
    pub(super) fn return_stream(&self, rest: Option<ChunkQueue>) {
        self.state.lock().stream = rest.map_or(Stream::Ended, Stream::Left);
    }

    /// Fails if the handler of `name`, which has replied with success, has left any of the bulk.
    ///
    /// A handler that knows the length of its stream need not read the end, so this may wait for it.
    pub(crate) async fn check(&self, destination: &Destination, name: &str) -> Result<(), Error> {
        let refusal = |what: &str| {
            Err(Error::new(format!(
                "the handler of `{name}` replied with success after it had taken {what}; take all \
                 of it, or call `Context::decline_rest`"
            )))
        };
        let stream = {
            let mut state = self.state.lock();
            if state.is_declined {
                return Ok(());
            }
            let taken: u64 = state.taken.iter().map(|range| range.end - range.start).sum();
            if taken < self.offered {
                return refusal(&format!("{taken} of the {} bytes of its bulk", self.offered));
            }
            std::mem::replace(&mut state.stream, Stream::InUse)
        };
        let is_whole = match stream {
            Stream::Ended => true,
            Stream::InUse => false,
            Stream::Unread(mut inlet) | Stream::Left(mut inlet) => {
                destination.bound(inlet.next()).await?.confirm_if_end()
            }
        };
        if is_whole { Ok(()) } else { refusal("only a part of its stream") }
    }
}
