use std::{fmt, sync::Arc};

use tokio::time::Instant;

use super::{Region, outgoing::abandoned};
use crate::{
    Buffer, Error,
    buffer::Loan,
    node::{Arrival, Path},
};

/// The matched memory that one incoming payload belongs in.
pub struct Sink {
    len: usize,
    deadline: Option<Instant>,
    parts: Option<(Arc<Path>, Landing, Arrival)>,
}

/// The memory itself, which starts with the bytes that the payload fills.
pub(crate) enum Landing {
    Owned(Buffer),
    Lent(Loan),
}

impl Landing {
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Lent(loan) => loan.bytes(),
        }
    }
}

impl Sink {
    pub(crate) fn new(
        path: Arc<Path>,
        landing: Landing,
        len: usize,
        deadline: Option<Instant>,
        arrival: Arrival,
    ) -> Self {
        Self { len, deadline, parts: Some((path, landing, arrival)) }
    }

    /// How many bytes are wanted.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no bytes are wanted. The sink must be finished all the same.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory to fill. It does not move when the sink does.
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        match &mut self.parts.as_mut().expect("only finishing empties a sink").1 {
            Landing::Owned(buffer) => buffer.front_mut(self.len),
            Landing::Lent(loan) => &mut loan.bytes()[..self.len],
        }
    }

    /// The allocation that holds that memory.
    pub fn region(&self) -> &Region {
        match &self.parts.as_ref().expect("only finishing empties a sink").1 {
            Landing::Owned(buffer) => buffer.region(),
            Landing::Lent(loan) => loan.region(),
        }
    }

    /// When the memory's owner wants it back. Soon after this, make sure that nothing more can
    /// be written, and finish the sink with an error.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Hands the memory back, with the number of bytes that were stored from its start.
    pub fn finish(mut self, result: Result<usize, Error>) {
        if let Some((path, landing, arrival)) = self.parts.take() {
            path.finish_receive(landing, arrival, result.map(|stored| stored.min(self.len)));
        }
    }

    /// Fills the sink from a payload that is already in memory, and finishes it.
    pub fn finish_with(mut self, payload: &[u8]) {
        let len = self.len.min(payload.len());
        self.as_mut_slice()[..len].copy_from_slice(&payload[..len]);
        self.finish(Ok(len));
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        if let Some((path, landing, arrival)) = self.parts.take() {
            let error = abandoned(path.peer);
            path.finish_receive(landing, arrival, Err(error));
        }
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sink({} bytes)", self.len)
    }
}
