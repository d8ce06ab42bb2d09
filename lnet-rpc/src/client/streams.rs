//! Calls whose bulk is a stream.

use std::{fmt, marker::PhantomData};

use lnet_core::{Buffer, Pool, SharedBuffer};

use super::{Call, record::Record, start::Started};
use crate::{
    Error, ErrorKind, Reader, Request, Writer,
    bulk::{self, ChunkQueue},
};

impl<R: Request> Call<R> {
    /// Starts the call with a stream for the handler to [read](crate::Context::reader), and waits
    /// until the handler runs. [The timeout](Self::timeout) covers the whole stream.
    ///
    /// As cancel-safe as a [`Call`].
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Store;
    /// # impl Request for Store { const NAME: &'static str = "Store"; type Reply = usize; }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// async fn store(_: Store, context: Context) -> Result<usize, Error> {
    ///     let (mut reader, mut total) = (context.reader(&Pool::new(1 << 20, 8)), 0);
    ///     while let Some(part) = reader.next().await? {
    ///         total += part.len();
    ///     }
    ///     Ok(total)
    /// }
    ///
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle(store).start(&node).await?;
    /// # let server = client.address();
    /// let mut upload = client.call(server, &Store).upload().await?;
    /// for _ in 0..20 {
    ///     upload.write(Buffer::zeroed(1 << 20)).await?;
    /// }
    /// assert_eq!(upload.finish().await?, 20 << 20);
    /// # Ok(()) }
    /// ```
    pub async fn upload(mut self) -> Result<Upload<R>, Error> {
        let stream = self.endpoint().shared.key();
        self.extras().trailer.upload = Some(stream);
        let (record, call) = self.start().await?;
        call.ticket.started().await;
        Ok(Upload {
            writer: Writer::to_stream(call.destination(), stream),
            call,
            record,
            request: PhantomData,
        })
    }

    /// Starts the call with a stream for the handler to [write](crate::Context::writer), which
    /// arrives in buffers of `pool`. [The timeout](Self::timeout) covers the whole stream.
    ///
    /// As cancel-safe as a [`Call`].
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Fetch;
    /// # impl Request for Fetch { const NAME: &'static str = "Fetch"; type Reply = (); }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// async fn fetch(_: Fetch, context: Context) -> Result<(), Error> {
    ///     let mut writer = context.writer();
    ///     writer.write(Buffer::copy_of(b"one, ")).await?;
    ///     writer.write(Buffer::copy_of(b"two")).await?;
    ///     writer.finish().await
    /// }
    ///
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle(fetch).start(&node).await?;
    /// # let server = client.address();
    /// let mut download = client.call(server, &Fetch).download(&Pool::new(1 << 20, 8)).await?;
    /// let mut text = Vec::new();
    /// while let Some(part) = download.next().await? {
    ///     text.extend_from_slice(&part);
    /// }
    /// download.finish().await?;
    /// assert_eq!(text, b"one, two");
    /// # Ok(()) }
    /// ```
    pub async fn download(mut self, pool: &Pool) -> Result<Download<R>, Error> {
        let shared = &self.endpoint().shared;
        let stream = shared.key();
        let inlet = ChunkQueue::open(shared, stream);
        self.extras().trailer.download = Some(stream);
        let (record, call) = self.start().await?;
        let reader = Reader::of_download(call.destination(), inlet, pool);
        Ok(Download { reader, call, record, request: PhantomData })
    }
}

/// A call that is sending a stream. Dropping it cancels the call, so the handler's reader fails
/// and cannot take a part for the whole.
#[must_use = "dropping an upload cancels it"]
pub struct Upload<R> {
    writer: Writer,
    call: Started,
    record: Record,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Upload<R> {
    /// Adds `data` to the stream, without a copy. It waits while the handler is 8 buffers or 8 MiB
    /// behind. If the call has failed, this gives its error. If the handler has replied with a
    /// `Result::Err`, the error quotes that, and [`Self::finish`] still gives the reply itself.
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
        let (ticket, data) =
            (&self.call.ticket, data.into_iter().map(Into::into).collect::<Vec<_>>());
        let ended = tokio::select! {
            biased;
            ended = ticket.ended() => ended,
            written = self.writer.write_vectored(data) => match written {
                Err(error) if follows_from_the_end(&error) => ticket.ended().await,
                written => return written.map_err(|error| error.ran(true)),
            },
        };
        self.record.end(ended)?;
        let error = match ticket.describe_err() {
            Some(error) => Error::new(format!("`{}` has replied with the error {error}", R::NAME)),
            None => {
                let message = format!("`{}` has replied before the end of its stream", R::NAME);
                Error::of(ErrorKind::Cancelled, message)
            }
        };
        Err(error.ran(true))
    }

    /// Ends the stream, and waits for the reply. If it is dropped, the call is cancelled.
    pub async fn finish(self) -> Result<R::Reply, Error> {
        let Self { writer, call, mut record, .. } = self;
        tokio::select! {
            biased;
            _ = call.ticket.ended() => {}
            written = writer.end() => if let Err(error) = written && !follows_from_the_end(&error) {
                return record.end(Err(error.ran(true)));
            },
        }
        Ok(record.end(call.finish::<R>().await)?.reply)
    }
}

/// Whether a stream has failed only because its call is ending, whose own outcome says why.
fn follows_from_the_end(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Handler | ErrorKind::Cancelled | ErrorKind::TimedOut)
}

/// A call that is receiving a stream. Dropping it cancels the call.
#[must_use = "dropping a download cancels it"]
pub struct Download<R> {
    reader: Reader,
    call: Started,
    record: Record,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Download<R> {
    /// The next part of the stream, or `None` once the handler has replied. If the call has failed,
    /// this gives its error.
    ///
    /// Cancel-safe: no data is lost.
    pub async fn next(&mut self) -> Result<Option<Buffer>, Error> {
        // A handler cannot reply before all that it wrote has been handed out here.
        let ticket = &self.call.ticket;
        let next = tokio::select! {
            biased;
            ended = ticket.ended() => ended.map(|()| None),
            part = self.reader.next() => match part {
                Err(error) if error.kind() == ErrorKind::TimedOut => ticket.ended().await.and(Err(error)),
                part => part,
            }.map_err(|error| error.ran(true)),
        };
        let next = next.map_err(|error| match self.reader.awaited_pool() {
            Some(pool) if error.kind() == ErrorKind::TimedOut => {
                let wait = bulk::describe_wait(pool.capacity(), pool.buffer_size());
                let message =
                    format!("the deadline of `{}` has passed: its caller {wait}", R::NAME);
                Error::of(ErrorKind::TimedOut, message).ran(true)
            }
            _ => error,
        });
        if matches!(next, Ok(Some(_))) { next } else { self.record.end(next) }
    }

    /// Waits for the reply. A handler that is still writing gets an error. If it is dropped, the
    /// call is cancelled.
    pub async fn finish(self) -> Result<R::Reply, Error> {
        let Self { reader, call, mut record, .. } = self;
        drop(reader);
        Ok(record.end(call.finish::<R>().await)?.reply)
    }
}

impl<R: Request> fmt::Debug for Upload<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upload({})", R::NAME)
    }
}

impl<R: Request> fmt::Debug for Download<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Download({})", R::NAME)
    }
}
