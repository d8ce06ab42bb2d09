//! The CRC32C of bulk, from the sender's memory to the receiver's.
//!
//! Whoever offers memory to be pulled sends the checksum of each block ahead, so the other end can
//! check any range before it hands that out. A push carries its own in the header of each message.

use std::{collections::BTreeMap, ops::Range};

use crc32c::crc32c_append;
use lnet_core::{Buffer, ProcessId, SharedBuffer};

use crate::{Error, ErrorKind};

/// Marks a message's header data as a checksum.
const IS_CHECKSUM: u64 = 1 << 32;

/// Small enough that a pull of a part of one wastes little, and large enough that there are few.
pub(super) fn block_len(total: u64) -> u64 {
    (total / 256).clamp(4 << 10, 64 << 10).next_power_of_two()
}

/// The checksum of each block of these parts, end to end.
pub(super) fn of_blocks<'a>(parts: impl IntoIterator<Item = &'a [u8]>, block: u64) -> Vec<u32> {
    let (mut checksums, mut sum, mut filled) = (Vec::new(), 0, 0);
    for mut part in parts {
        while !part.is_empty() {
            let (piece, rest) = part.split_at(part.len().min(block as usize - filled));
            (part, sum, filled) = (rest, crc32c_append(sum, piece), filled + piece.len());
            if filled == block as usize {
                checksums.push(sum);
                (sum, filled) = (0, 0);
            }
        }
    }
    checksums.extend((filled > 0).then_some(sum));
    checksums
}

/// The header data of a push. Starting from its offset also catches data in the wrong place.
pub(super) fn of_push<'a>(offset: u64, parts: impl IntoIterator<Item = &'a SharedBuffer>) -> u64 {
    seal(offset, parts.into_iter().map(|part| &part[..]))
}

fn seal<'a>(offset: u64, parts: impl Iterator<Item = &'a [u8]>) -> u64 {
    IS_CHECKSUM | u64::from(parts.fold(offset as u32, crc32c_append))
}

pub(super) fn mismatch(peer: ProcessId, range: Range<u64>) -> Error {
    let message = format!(
        "bytes {range:?} of the bulk from {peer} do not match their checksum; suspect the network or \
         the memory of either host"
    );
    Error::of(ErrorKind::Corrupted, message)
}

/// The pushes that a call's buffers hold.
#[derive(Default)]
pub(super) struct Pushes {
    /// The end and the header data of each, by its start.
    by_start: BTreeMap<usize, (usize, u64)>,
    has_overlap: bool,
}

impl Pushes {
    pub(super) fn len(&self) -> usize {
        self.by_start.len()
    }

    pub(super) fn note(&mut self, range: Range<usize>, header_data: u64) {
        while let Some((&start, &(end, _))) = self.by_start.range(..range.end).next_back()
            && end > range.start
        {
            self.has_overlap |= start < range.start || range.end < end;
            self.by_start.remove(&start);
        }
        self.by_start.insert(range.start, (range.end, header_data));
    }

    pub(super) fn verify(&self, buffers: &[Buffer], peer: ProcessId) -> Result<(), Error> {
        if self.has_overlap {
            let message = "the handler pushed over a part of an earlier push, whose checksum then \
                           cannot be verified; push each byte once";
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        // The pushes are in order, so the buffers before each are passed only once.
        let (mut rest, mut passed) = (buffers, 0);
        for (&start, &(end, expected)) in &self.by_start {
            while let [first, later @ ..] = rest
                && passed + first.len() <= start
            {
                (rest, passed) = (later, passed + first.len());
            }
            let parts = rest.iter().scan(passed, |next, buffer| {
                let at = std::mem::replace(next, *next + buffer.len());
                (at < end).then(|| &buffer[start.saturating_sub(at)..buffer.len().min(end - at)])
            });
            if seal(start as u64, parts) != expected {
                return Err(mismatch(peer, start as u64..end as u64));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_castagnolis_whatever_the_parts() {
        let parts: [&[u8]; 4] = [b"1234", b"", b"5678912", b"3456789x"];
        assert_eq!(of_blocks(parts, 9)[..2], [0xe306_9283; 2]);
        assert_eq!(of_blocks(parts, 9).len(), 3);
    }
}
