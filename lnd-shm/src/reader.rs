//! Copies messages out of the rings. Nothing is looked at before it has been copied.

use std::task::{Context, Poll};

use lnet_core::{
    Error, ErrorKind,
    driver::{Batch, Header, Sink},
};
use tokio::time::Instant;

use crate::{
    ring::{Consumer, Corrupt, LINE},
    segment::{LARGE_RING, SMALL_RING, SharedRing},
    writer::{MOST_PREPARED, PIECE, SMALL},
};

/// The small messages of one batch. Their answers leave before the next, so that both ends work at once.
const BATCH: usize = 32;

pub(crate) struct Reader {
    small_ring: Consumer<SharedRing<SMALL_RING>>,
    large_ring: Consumer<SharedRing<LARGE_RING>>,
    small_payload: Box<[u8; SMALL]>,
    large: Large,
}

/// Where the ring of large messages stands.
// Boxing the sink would cost an allocation for each message.
#[allow(clippy::large_enum_variant)]
enum Large {
    BetweenFrames,
    /// A router has no buffer for it yet.
    Paused(Header),
    /// Without a sink, the payload is discarded.
    Payload {
        sink: Option<Sink>,
        read: usize,
        len: usize,
    },
}

impl Reader {
    pub(crate) fn new((small, large): (SharedRing<SMALL_RING>, SharedRing<LARGE_RING>)) -> Self {
        let (small_ring, large_ring) = (Consumer::new(small), Consumer::new(large));
        Self {
            small_ring,
            large_ring,
            small_payload: Box::new([0; SMALL]),
            large: Large::BetweenFrames,
        }
    }

    /// Whether there is more to [read](Self::read), without the core's doing.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        let has_large = || self.large_ring.len() > 0 || self.large_ring.has_news();
        self.small_ring.len() > 0
            || self.small_ring.has_news()
            || (!self.is_paused() && has_large())
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        matches!(self.large, Large::Paused(_))
    }

    #[inline]
    pub(crate) fn is_in_a_payload(&self) -> bool {
        matches!(self.large, Large::Payload { .. })
    }

    /// Delivers a batch of small messages, and a piece of the large ones. Returns whether there were any.
    #[inline]
    pub(crate) fn read(
        &mut self,
        context: &mut Context<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<bool, Error> {
        self.small_ring.refresh()?;
        self.large_ring.refresh()?;
        let has_small = self.small_ring.len() > 0;
        self.small_ring.prepare(MOST_PREPARED);
        for _ in 0..BATCH {
            if self.small_ring.len() == 0 {
                break;
            }
            let header = read_header(&mut self.small_ring)?;
            let payload = self.small_payload.get_mut(..header.payload_len());
            let padded = (Header::LARGE_LEN + header.payload_len()).next_multiple_of(LINE)
                - Header::LARGE_LEN;
            let payload = payload.filter(|_| padded <= self.small_ring.len()).ok_or(Corrupt)?;
            self.small_ring.read(payload);
            self.small_ring.skip(padded - payload.len());
            // Only a payload above 4 KiB ever has to wait.
            let _ = batch.poll_deliver(context, &header, payload)?;
        }
        if has_small {
            self.small_ring.release();
        }
        let has_large = self.large_ring.len() > 0 || self.is_paused();
        Ok((has_large && self.read_large(context, batch)?) | has_small)
    }

    /// Gives an overdue buffer back. The rest of its payload is discarded as it comes.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if let Large::Payload { sink: Some(sink), .. } = &self.large
            && sink.deadline().is_some_and(|deadline| deadline <= now)
        {
            self.fail(&Error::new(ErrorKind::TimedOut, "the peer's data did not arrive in time"));
        }
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        if let Large::Payload { sink, .. } = &mut self.large
            && let Some(sink) = sink.take()
        {
            sink.finish(Err(error.clone().with_unknown_outcome()));
        }
    }

    fn read_large(
        &mut self,
        context: &mut Context<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<bool, Error> {
        let (before, ring) = (self.large_ring.len(), &mut self.large_ring);
        let end = before.saturating_sub(PIECE);
        loop {
            match &mut self.large {
                Large::BetweenFrames if ring.len() <= end => break,
                Large::BetweenFrames => self.large = Large::Paused(read_header(ring)?),
                Large::Paused(header) => {
                    let Poll::Ready(sink) = batch.poll_receive(context, header)? else { break };
                    self.large = Large::Payload { sink, read: 0, len: header.payload_len() };
                }
                Large::Payload { sink, read, len } => {
                    let count = ring.len().saturating_sub(end).min(*len - *read);
                    let mut left = count;
                    for part in sink.iter_mut().flat_map(|sink| sink.parts_from(*read)) {
                        let wanted = part.len().min(left);
                        ring.read(&mut part[..wanted]);
                        left -= wanted;
                        if left == 0 {
                            break;
                        }
                    }
                    ring.skip(left);
                    *read += count;
                    if *read < *len {
                        break;
                    }
                    if let Some(sink) = sink.take() {
                        sink.finish(Ok(*len));
                    }
                    self.large = Large::BetweenFrames;
                }
            }
        }
        ring.release();
        Ok(ring.len() < before)
    }
}

/// A header is never published in parts.
#[inline(always)]
fn read_header<const N: usize>(ring: &mut Consumer<SharedRing<N>>) -> Result<Header, Error> {
    let mut bytes = [0; Header::LARGE_LEN];
    if ring.len() < bytes.len() {
        return Err(Corrupt.into());
    }
    ring.read(&mut bytes);
    Header::decode_large(&bytes)
}

impl From<Corrupt> for Error {
    #[cold]
    fn from(Corrupt: Corrupt) -> Self {
        Self::new(ErrorKind::Protocol, "the shared memory is corrupt")
    }
}
