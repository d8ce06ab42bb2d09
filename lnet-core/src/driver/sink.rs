use std::{fmt, sync::Arc};

use tokio::time::Instant;

use crate::{
    Error, ErrorKind, ProcessId,
    buffer::Region,
    engine::{admit, path::Path, receive::Expected},
};

/// The matched memory that one incoming payload belongs in.
pub struct Sink {
    path: Arc<Path>,
    /// `None` once it is finished.
    expected: Option<Expected>,
}

impl Sink {
    #[inline]
    pub(super) fn new(path: Arc<Path>, expected: Expected) -> Self {
        Self { path, expected: Some(expected) }
    }

    /// How many bytes are wanted.
    pub fn len(&self) -> usize {
        self.expected().len
    }

    /// Whether no bytes are wanted. The sink must be finished all the same.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The memory to fill. It does not move when the sink does.
    ///
    /// If the payload belongs in [several buffers](Self::parts_from), this is memory of the core's,
    /// from which it is copied when the sink is finished.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        let Expected { sink_memory, len, .. } =
            self.expected.as_mut().expect("only finishing empties a sink");
        sink_memory.front_mut(*len, &self.path.core.staging)
    }

    /// The memory for the payload from `offset` on, in as many pieces as it has. A driver that can
    /// fill those saves a copy. It must not then use [`Self::as_mut_slice`] or [`Self::region`].
    #[inline]
    pub fn parts_from(&mut self, offset: usize) -> impl Iterator<Item = &mut [u8]> {
        let Expected { sink_memory, len, .. } =
            self.expected.as_mut().expect("only finishing empties a sink");
        sink_memory.parts(offset..*len)
    }

    /// The allocation that holds the memory of [`Self::as_mut_slice`].
    pub fn region(&self) -> &Arc<Region> {
        self.expected().sink_memory.region(&self.path.core.staging)
    }

    /// When the memory's owner wants it back. Soon after this, make sure that nothing more can
    /// be written, and finish the sink with an error.
    pub fn deadline(&self) -> Option<Instant> {
        self.expected().deadline
    }

    /// Hands the memory back, with the number of bytes that were stored from its start.
    pub fn finish(mut self, result: Result<usize, Error>) {
        let result = result.map(|stored| stored.min(self.len()));
        if let Some(expected) = self.expected.take() {
            admit::finish(&self.path, expected, result);
        }
    }

    /// Fills the sink from a payload that is already in memory, and finishes it.
    pub fn finish_with(mut self, payload: &[u8]) {
        if let Some(expected) = self.expected.take() {
            admit::finish_with(&self.path, expected, payload);
        }
    }

    fn expected(&self) -> &Expected {
        self.expected.as_ref().expect("only finishing empties a sink")
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Some(expected) = self.expected.take() {
            admit::finish(&self.path, expected, Err(abandoned(self.path.peer)));
        }
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sink({} bytes)", self.len())
    }
}

/// The failure of a transfer that its driver dropped without a reason.
pub(super) fn abandoned(peer: ProcessId) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("a transfer with {peer} was cut off"))
        .with_unknown_outcome()
}
