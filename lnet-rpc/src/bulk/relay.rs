//! Passing bulk on to other servers while it arrives.

use std::fmt;

use lnet_core::{Pool, SharedBuffer};

use super::Reader;
use crate::{Call, Error, ErrorKind, Request, Upload, wire::DEPTHS};

/// A handler's bulk on its way to further servers, from [`Context::relay`](crate::Context::relay).
/// Dropping it cancels their calls.
#[must_use = "dropping a relay cancels its calls"]
pub struct Relay<R> {
    reader: Reader,
    uploads: Vec<Upload<R>>,
    /// A part that has arrived, and how many of the uploads have it.
    current: Option<(SharedBuffer, usize)>,
}

impl<R: Request> Relay<R> {
    pub(crate) async fn start(
        reader: Reader,
        pool: &Pool,
        depth: u8,
        calls: Vec<Call<R>>,
    ) -> Result<Self, Error> {
        if !calls.is_empty() && reserve(pool, depth) == 0 {
            let (position, capacity) = (usize::from(depth) + 1, pool.capacity());
            let message = if position > DEPTHS {
                format!("at most {DEPTHS} servers of a chain can relay; make it shorter")
            } else {
                format!(
                    "server {position} of a chain needs a pool of {} buffers to relay, and has \
                     {capacity}; make the pool larger",
                    2 * position
                )
            };
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        let mut uploads = Vec::new();
        for call in calls {
            uploads.push(call.upload().await?);
        }
        Ok(Self { reader, uploads, current: None })
    }

    /// The next part, which is already on its way to the further servers, or `None` at the end. It
    /// waits while the pool is short, so drop earlier parts.
    ///
    /// Cancel-safe: no data is lost.
    pub async fn next(&mut self) -> Result<Option<SharedBuffer>, Error> {
        if self.current.is_none() {
            self.current = self.reader.next().await?.map(|part| (part.freeze(), 0));
        }
        if let Some((part, written)) = &mut self.current {
            for upload in &mut self.uploads[*written..] {
                upload.write(part.clone()).await?;
                *written += 1;
            }
        }
        Ok(self.current.take().map(|(part, _)| part))
    }

    /// Waits for the replies, which are in the order of the calls. It fails if a part has not been
    /// taken with [`Self::next`]. If it is dropped, the calls are cancelled.
    pub async fn finish(mut self) -> Result<Vec<R::Reply>, Error> {
        if self.current.is_some() || self.reader.next().await?.is_some() {
            let message = "the bulk is longer than what its handler has read of it";
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        let mut replies = Vec::new();
        for upload in self.uploads {
            replies.push(upload.finish().await?);
        }
        Ok(replies)
    }
}

/// How many of a pool's buffers a relay at this depth leaves free.
///
/// A relay holds its buffers until the next server has buffers of its own. Each depth leaves one fewer,
/// so the deepest relay that waits can always get one, once those below it have moved on.
pub(super) fn reserve(pool: &Pool, depth: u8) -> usize {
    (pool.capacity() / 2).min(DEPTHS).saturating_sub(depth.into())
}

impl<R: Request> fmt::Debug for Relay<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relay({:?} to {:?})", self.reader, self.uploads)
    }
}
