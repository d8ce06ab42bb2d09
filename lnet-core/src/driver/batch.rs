use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::time::Instant;

use super::{Sink, Source};
use crate::{
    Error,
    engine::{admit, batch::Read, path::Path},
    header::Header,
};

/// Takes the messages that one [`Connection`](super::Connection) has read together.
///
/// What [receivers](crate::Receiver) answer is queued when it is dropped, so drop it before waiting
/// for anything. After an error from any method, close the connection.
pub struct Batch<'a>(Read<'a>);

impl<'a> Batch<'a> {
    #[inline]
    pub(super) fn new(path: &'a Arc<Path>, now: Instant) -> Self {
        Self(Read::new(path, now))
    }

    /// As [`Ni::poll_receive`](super::Ni::poll_receive).
    pub fn poll_receive(
        &mut self,
        context: &mut Context<'_>,
        header: &Header,
    ) -> Poll<Result<Option<Sink>, Error>> {
        let path = self.0.path;
        let expected =
            admit::receive(path, header, None, Some(context.waker()), &mut self.0.is_heard);
        expected.map_ok(|expected| expected.map(|expected| Sink::new(path.clone(), expected)))
    }

    /// [`Self::poll_receive`] and [`Sink::finish_with`] in one step, which is cheaper, for a
    /// message whose whole `payload` is in memory. Its handler runs inside the call.
    pub fn poll_deliver(
        &mut self,
        context: &mut Context<'_>,
        header: &Header,
        payload: &[u8],
    ) -> Poll<Result<(), Error>> {
        if self.0.show_to_receiver(header, payload) {
            return Poll::Ready(Ok(()));
        }
        let path = self.0.path;
        match admit::receive(
            path,
            header,
            Some(payload),
            Some(context.waker()),
            &mut self.0.is_heard,
        ) {
            Poll::Ready(Ok(Some(expected))) => admit::finish_with(path, expected, payload),
            Poll::Ready(Ok(None)) => {}
            Poll::Ready(Err(error)) => return Poll::Ready(Err(error)),
            Poll::Pending => return Poll::Pending,
        }
        Poll::Ready(Ok(()))
    }

    /// As [`Ni::receive_direct_get`](super::Ni::receive_direct_get).
    pub fn receive_direct_get(&mut self, header: &Header) -> Result<Option<Source>, Error> {
        Source::find(self.0.path, header, &mut self.0.is_heard)
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch(from {})", self.0.path.peer)
    }
}
