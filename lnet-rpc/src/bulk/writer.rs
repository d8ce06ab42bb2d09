use std::{collections::VecDeque, fmt, sync::atomic::Ordering::SeqCst};

use lnet_core::SharedBuffer;

use super::{DEPTH, DEPTH_BYTES, Destination, Remote, Transfer, chunk};
use crate::{Error, ErrorKind, client::PendingCall};

/// Gives a call's bulk in order, from [`Context::writer`](crate::Context::writer).
///
/// If a handler that has written anything replies without [finishing](Self::finish), its caller
/// gets an error, and cannot take a part for the whole.
#[must_use = "a writer must be finished"]
pub struct Writer {
    destination: Destination,
    outlet: Outlet,
    /// The offset in a vector, or the index in a stream.
    position: u64,
    flying: VecDeque<(Write, usize)>,
    failure: Option<Error>,
}

enum Outlet {
    Vector(Remote),
    Stream(u64),
}

enum Write {
    Push(Transfer),
    Chunk(PendingCall),
}

impl Writer {
    pub(crate) fn to_vector(destination: Destination, remote: Remote) -> Self {
        Self::new(destination, Outlet::Vector(remote))
    }

    pub(crate) fn to_stream(destination: Destination, stream: u64) -> Self {
        Self::new(destination, Outlet::Stream(stream))
    }

    pub(crate) fn spent(destination: Destination) -> Self {
        let failure = Error::of(ErrorKind::InvalidInput, "the call's stream already has a writer");
        Self { failure: Some(failure), ..Self::to_vector(destination, Remote::default()) }
    }

    fn new(destination: Destination, outlet: Outlet) -> Self {
        Self { destination, outlet, position: 0, flying: VecDeque::new(), failure: None }
    }

    /// Adds `data`, without a copy, and does not wait for it to arrive. It waits while 8 buffers
    /// or 8 MiB are on their way.
    ///
    /// Cancel-safe: if it is dropped, none of `data` has been added.
    pub async fn write(&mut self, data: impl Into<SharedBuffer>) -> Result<(), Error> {
        self.write_vectored([data.into()]).await
    }

    /// The same for several buffers, which count as one. Small ones, such as pages, share full messages.
    pub async fn write_vectored(
        &mut self,
        data: impl IntoIterator<Item = impl Into<SharedBuffer>>,
    ) -> Result<(), Error> {
        let data: Vec<SharedBuffer> = data.into_iter().map(Into::into).collect();
        let len: usize = data.iter().map(|part| part.len()).sum();
        self.drain_to(DEPTH - 1).await?;
        if len == 0 {
            return Ok(());
        }
        let (destination, at) = (&self.destination, self.position);
        let (write, step) = match &self.outlet {
            Outlet::Vector(to) => {
                (Write::Push(Transfer::push(destination, to.clone(), at, data)?), len)
            }
            Outlet::Stream(stream) => {
                (Write::Chunk(chunk::send(destination, *stream, at, data)?), 1)
            }
        };
        if let Some(call) = destination.call.as_ref().filter(|_| at == 0) {
            call.unfinished_writers.fetch_add(1, SeqCst);
        }
        self.position += step as u64;
        self.flying.push_back((write, len));
        Ok(())
    }

    /// Waits until the caller has all that was written. If it is dropped, the writer is unfinished.
    pub async fn finish(mut self) -> Result<(), Error> {
        self.drain_to(0).await?;
        if let Some(call) = self.destination.call.as_ref().filter(|_| self.position > 0) {
            call.unfinished_writers.fetch_sub(1, SeqCst);
        }
        Ok(())
    }

    /// Finishes a caller's stream, whose end no reply marks.
    pub(crate) async fn end(mut self) -> Result<(), Error> {
        self.drain_to(DEPTH - 1).await?;
        if let Outlet::Stream(stream) = self.outlet {
            let end = chunk::send(&self.destination, stream, self.position, Vec::new())?;
            self.flying.push_back((Write::Chunk(end), 0));
        }
        self.finish().await
    }

    async fn drain_to(&mut self, most: usize) -> Result<(), Error> {
        let Self { destination, flying, failure, .. } = self;
        loop {
            failure.clone().map_or(Ok(()), Err)?;
            let bytes: usize = flying.iter().map(|(_, len)| len).sum();
            let is_full = flying.len() > most || bytes >= DEPTH_BYTES;
            let Some((oldest, _)) = flying.front_mut().filter(|_| is_full) else { return Ok(()) };
            *failure = destination.bound(oldest.finish(destination)).await.err();
            flying.pop_front();
        }
    }
}

impl Write {
    async fn finish(&mut self, destination: &Destination) -> Result<(), Error> {
        match self {
            Self::Push(transfer) => transfer.finish(destination).await,
            Self::Chunk(ticket) => ticket.ended().await,
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Writer(to {})", self.destination.peer)
    }
}
