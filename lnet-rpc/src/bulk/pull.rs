//! A transfer from a peer's offer, which is verified if the offer has checksums.

use lnet_core::Buffer;

use super::{Destination, Remote, Transfer, checksum};
use crate::Error;

pub(super) struct Pull {
    data: Transfer,
    check: Option<Box<Check>>,
}

/// The rest of the first and the last block, which a range that begins or ends within one needs too.
struct Check {
    remote: Remote,
    start: u64,
    before: Transfer,
    after: Transfer,
}

impl Pull {
    pub(super) fn start(
        destination: &Destination,
        from: Remote,
        at: u64,
        into: Buffer,
    ) -> Result<Self, Error> {
        let data = Transfer::pull(destination, from.clone(), at, into)?;
        if from.checksums.is_none() || data.len == 0 {
            return Ok(Self { data, check: None });
        }
        let (block, end) = (checksum::block_len(from.len()), at + data.len as u64);
        let start = at - at % block;
        let edge = |at, len: u64| {
            Transfer::pull(destination, from.clone(), at, Buffer::zeroed(len as usize))
        };
        let (before, after) =
            (edge(start, at - start)?, edge(end, end.next_multiple_of(block) - end)?);
        Ok(Self { data, check: Some(Box::new(Check { remote: from, start, before, after })) })
    }

    pub(super) fn len(&self) -> usize {
        self.data.len
    }

    /// Gives the buffer back, unless it is empty. Cancel-safe.
    pub(super) async fn finish(
        &mut self,
        destination: &Destination,
    ) -> Result<Option<Buffer>, Error> {
        self.data.finish(destination).await?;
        if let Some(Check { remote, start, before, after }) = self.check.as_deref_mut() {
            before.finish(destination).await?;
            after.finish(destination).await?;
            let block = checksum::block_len(remote.len());
            let parts =
                [&*before, &self.data, after].map(|part| part.filled.as_deref().unwrap_or(&[]));
            let expected = remote.checksums.as_deref().unwrap_or_default();
            for (found, index) in checksum::of_blocks(parts, block).iter().zip(*start / block..) {
                if expected.get(index as usize) != Some(found) {
                    let range = index * block..remote.len().min((index + 1) * block);
                    return Err(checksum::mismatch(destination.peer, range));
                }
            }
        }
        Ok(self.data.filled.take())
    }
}
