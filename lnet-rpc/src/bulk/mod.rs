//! Bulk: one side offers memory, and the other moves it when it is ready.

mod checksum;
mod chunk;
mod intake;
mod offer;
mod pull;
mod reader;
mod relay;
mod spill_pools;
mod transfer;
mod writer;

use std::sync::Arc;

pub(crate) use chunk::{Chunk, ChunkQueue, Streams, take_chunk};
pub(crate) use intake::Intake;
use lnet_core::{Buffer, ProcessId};
pub(crate) use offer::{Loans, Offer};
use pull::Pull;
pub use reader::Reader;
pub use relay::Relay;
pub(crate) use spill_pools::SpillPools;
use tokio::{sync::Semaphore, time::Instant};
pub(crate) use transfer::{Remote, Transfer};
pub use writer::Writer;

use crate::{
    Error, ErrorKind, encoding,
    endpoint::Shared,
    post::Body,
    server::Incoming,
    wire::{MOST_MESSAGE, Segments},
};

/// The messages of one transfer, or the buffers of one stream, that are in flight at once.
const DEPTH: usize = 8;
/// A stream of larger buffers has fewer.
const DEPTH_BYTES: usize = DEPTH * lnet_core::MAX_PAYLOAD;

/// The peer that a call's transfers go to, and what ends them.
pub(crate) struct Destination {
    shared: Arc<Shared>,
    peer: ProcessId,
    deadline: Instant,
    /// On the serving side.
    call: Option<Arc<Incoming>>,
    pub(crate) has_checksums: bool,
}

impl Destination {
    pub(crate) fn new(
        shared: Arc<Shared>,
        peer: ProcessId,
        deadline: Instant,
        call: Option<Arc<Incoming>>,
    ) -> Self {
        Self { shared, peer, deadline, call, has_checksums: false }
    }

    pub(crate) fn with_checksums(self, has_checksums: bool) -> Self {
        Self { has_checksums, ..self }
    }

    pub(crate) fn overdue() -> Error {
        Error::of(ErrorKind::TimedOut, "the call's deadline has passed; allow it more time")
    }

    /// Gives `work` up when the call ends.
    pub(crate) async fn bound<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let interrupted = async {
            let Some(call) = &self.call else {
                let stopped = tokio::time::timeout_at(self.deadline, self.shared.stop.cancelled());
                return stopped.await.map_or_else(|_| Self::overdue(), |()| Error::shut_down());
            };
            call.interrupted().await
        };
        tokio::select! {
            biased;
            result = work => result,
            error = interrupted => Err(error),
        }
    }

    pub(crate) async fn pull(
        self,
        from: Remote,
        offset: u64,
        into: Buffer,
    ) -> Result<Buffer, Error> {
        let mut transfer = Pull::start(&self, from, offset, into)?;
        let filled = self.bound(transfer.finish(&self)).await?;
        Ok(filled.unwrap_or_else(|| Buffer::zeroed(0)))
    }

    /// Fetches the body that `notice` stands for. A notice costs its sender nothing, so the body's
    /// memory is charged to `budgets` until it has come.
    pub(crate) async fn fetch_spilled(
        self,
        notice: Body,
        name: &str,
        budgets: &[&Semaphore],
    ) -> Result<Body, Error> {
        let remote = Remote::from(encoding::decode::<Segments>(&notice, name, MOST_MESSAGE)?);
        drop(notice);
        self.shared.check_len(remote.len(), name)?;
        let mut held = Vec::new();
        if let Some(call) = &self.call {
            let wait = "it waited for memory for large requests; raise the server's `spill_memory`";
            call.note_wait(Some(wait.into()));
            for budget in budgets {
                let room = async { Ok(budget.acquire_many(remote.len() as u32).await) };
                held.push(self.bound(room).await?);
            }
            call.note_wait(None);
        }
        self.check()?;
        let buffer = self.shared.room_for(remote.len() as usize, name)?;
        self.pull(remote, 0, buffer).await.map(Body::Lent)
    }

    fn check(&self) -> Result<(), Error> {
        self.call.as_ref().map_or(Ok(()), |call| call.check())
    }
}

/// Completes a sentence about somebody who has waited for a pool.
pub(crate) fn describe_wait(capacity: usize, buffer_size: usize) -> String {
    format!(
        "waited for a pool of {capacity} buffers of {buffer_size} bytes; make the pool larger, or drop \
         its buffers sooner"
    )
}

impl Shared {
    /// Offers a body that is too long for a message, and gives the notice to send in its place.
    pub(crate) fn spill(&self, body: &[u8], name: &str) -> Result<(Vec<u8>, Offer), Error> {
        self.check_len(body.len() as u64, name)?;
        let mut copy = self.room_for(body.len(), name)?;
        copy.copy_from_slice(body);
        let (segments, offer) = Loans::new(false).offer_sources(self, vec![copy.freeze()])?;
        Ok((encoding::encode(&segments, name)?, offer))
    }

    fn check_len(&self, len: u64, name: &str) -> Result<(), Error> {
        let most = self.options.max_message;
        if len <= most as u64 {
            return Ok(());
        }
        let own = crate::Endpoint::address_of(&self.node);
        let message = format!(
            "a message of `{name}` has {len} bytes, and {own} allows {most}; send the data as bulk, \
             or raise max_message"
        );
        Err(Error::of(ErrorKind::TooLarge, message))
    }

    fn room_for(&self, len: usize, name: &str) -> Result<Buffer, Error> {
        self.spill_pools.take(len).map_err(|_| {
        let message = format!(
            "there is no memory for a message of `{name}` that has {len} bytes; send the data as bulk"
        );
        Error::of(ErrorKind::TooLarge, message)
    })
    }
}
