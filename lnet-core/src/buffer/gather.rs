//! Several buffers that are sent as one payload.

use std::{ops::Range, sync::OnceLock};

use super::{Pool, SharedBuffer};

pub(crate) struct Gather {
    parts: Vec<SharedBuffer>,
    /// Where each part ends.
    ends: Vec<usize>,
    /// A copy, for a driver that needs the payload in one piece.
    joined: OnceLock<SharedBuffer>,
}

impl Gather {
    /// Parts that are neighbours in one allocation become one, which no driver has to copy.
    pub(crate) fn new(buffers: impl IntoIterator<Item = SharedBuffer>) -> Self {
        let mut parts = Vec::<SharedBuffer>::new();
        for buffer in buffers.into_iter().filter(|buffer| !buffer.is_empty()) {
            if !parts.last_mut().is_some_and(|last| last.0.absorb(&buffer.0)) {
                parts.push(buffer);
            }
        }
        Self { ends: super::ends(&parts), parts, joined: OnceLock::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(crate) fn parts(&self) -> &[SharedBuffer] {
        &self.parts
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        Self::new(
            super::cover(&self.ends, range).map(|(index, part)| self.parts[index].slice(part)),
        )
    }

    /// The bytes from `offset` to the end of their part.
    pub(crate) fn part_from(&self, offset: usize) -> &[u8] {
        let first = super::cover(&self.ends, offset..self.len()).next();
        first.map_or(&[], |(index, range)| &self.parts[index][range])
    }

    pub(crate) fn joined(&self, staging: &Pool) -> &SharedBuffer {
        if let [only] = &self.parts[..] {
            return only;
        }
        self.joined.get_or_init(|| {
            let mut joined = staging.take_or_make(self.len());
            for (part, &end) in self.parts.iter().zip(&self.ends) {
                joined[end - part.len()..end].copy_from_slice(part);
            }
            joined.freeze()
        })
    }
}
