//! Calls whose bulk is a stream.

use std::{fmt, marker::PhantomData};

use lnet_core::{Buffer, Pool, SharedBuffer};

use super::{Call, call::Started};
use crate::{Error, ErrorKind, Reader, Request, Writer, bulk::Inlet, wire::Layout};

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
    pub async fn upload(self) -> Result<Upload<R>, Error> {
        let stream = self.endpoint().shared.key();
        let call = self.start(Some(Layout { upload: Some(stream), ..Layout::default() })).await?;
        call.ticket.started().await;
        Ok(Upload { writer: Writer::to_stream(call.link(), stream), call, request: PhantomData })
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
    pub async fn download(self, pool: &Pool) -> Result<Download<R>, Error> {
        let shared = &self.endpoint().shared;
        let stream = shared.key();
        let inlet = Inlet::open(shared, stream);
        let call = self.start(Some(Layout { download: Some(stream), ..Layout::default() })).await?;
        let reader = Reader::of_download(call.link(), inlet, pool);
        Ok(Download { reader, call, request: PhantomData })
    }
}

/// A call that is sending a stream. Dropping it cancels the call, so the handler's reader fails
/// and cannot take a part for the whole.
#[must_use = "dropping an upload cancels it"]
pub struct Upload<R> {
    writer: Writer,
    call: Started,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Upload<R> {
    /// Adds `data` to the stream, without a copy. It waits while the handler is 8 buffers or 8 MiB
    /// behind. If the call has failed, this gives its error.
    ///
    /// Cancel-safe: if it is dropped, none of `data` has been added.
    pub async fn write(&mut self, data: impl Into<SharedBuffer>) -> Result<(), Error> {
        let ticket = &self.call.ticket;
        let ended = tokio::select! {
            biased;
            ended = ticket.ended() => ended,
            written = self.writer.write(data.into()) => match written {
                Err(error) if error.kind() == ErrorKind::Handler => ticket.ended().await,
                written => return written.map_err(|error| error.ran(true)),
            },
        };
        ended?;
        let message = format!("`{}` has replied before the end of its stream", R::NAME);
        Err(Error::of(ErrorKind::Cancelled, message).ran(true))
    }

    /// Ends the stream, and waits for the reply. If it is dropped, the call is cancelled.
    pub async fn finish(self) -> Result<R::Reply, Error> {
        let Self { writer, call, .. } = self;
        tokio::select! {
            biased;
            _ = call.ticket.ended() => {}
            // A handler that has stopped reading says why in its reply.
            written = writer.end() => if let Err(error) = written && error.kind() != ErrorKind::Handler {
                return Err(error.ran(true));
            },
        }
        Ok(call.finish::<R>().await?.reply)
    }
}

/// A call that is receiving a stream. Dropping it cancels the call.
#[must_use = "dropping a download cancels it"]
pub struct Download<R> {
    reader: Reader,
    call: Started,
    request: PhantomData<fn(R)>,
}

impl<R: Request> Download<R> {
    /// The next part of the stream, or `None` once the handler has replied. If the call has failed,
    /// this gives its error.
    ///
    /// Cancel-safe: no data is lost.
    pub async fn next(&mut self) -> Result<Option<Buffer>, Error> {
        // A handler cannot reply before all that it wrote has been handed out here.
        tokio::select! {
            biased;
            ended = self.call.ticket.ended() => ended.map(|()| None),
            part = self.reader.next() => part.map_err(|error| error.ran(true)),
        }
    }

    /// Waits for the reply. A handler that is still writing gets an error. If it is dropped, the
    /// call is cancelled.
    pub async fn finish(self) -> Result<R::Reply, Error> {
        drop(self.reader);
        Ok(self.call.finish::<R>().await?.reply)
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
