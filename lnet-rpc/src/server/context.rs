//! What a handler knows of its call.

use std::{fmt, sync::Arc, time::Duration};

use lnet_core::{Buffer, Pool, ProcessId, SharedBuffer};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Incoming;
use crate::{
    Call, Endpoint, Error, ErrorKind, Metadata, Reader, Relay, Request, Writer,
    bulk::{ChunkQueue, Destination, Intake, Remote, Transfer},
    endpoint::Shared,
    wire::Trailer,
};

/// A handler's view of its call: who made it, by when, and with what bulk.
///
/// Its transfers fail once the deadline has passed, the caller has left or the handler has
/// returned.
pub struct Context {
    endpoint: Endpoint,
    call: Arc<Incoming>,
    bulk: Option<Box<Bulk>>,
}

/// What the request's trailer has brought.
struct Bulk {
    metadata: Metadata,
    has_checksums: bool,
    sources: Remote,
    sinks: Remote,
    intake: Arc<Intake>,
    /// It is taken by the one writer of the stream.
    download: Option<Mutex<Option<u64>>>,
}

impl Context {
    pub(super) fn new(
        shared: Arc<Shared>,
        call: Arc<Incoming>,
        trailer: Option<Box<Trailer>>,
    ) -> Self {
        let bulk = trailer.map(|trailer| {
            let Trailer { sources, sinks, upload, download, checksums, metadata, .. } = *trailer;
            let upload = upload.map(|stream| ChunkQueue::open(&shared, stream));
            if upload.is_some() {
                call.expect_chunks();
            }
            let download = download.map(|stream| Mutex::new(Some(stream)));
            let sources = Remote::from(sources);
            let intake = Arc::new(Intake::new(sources.len(), upload));
            Box::new(Bulk {
                metadata,
                has_checksums: checksums,
                sources,
                sinks: sinks.into(),
                intake,
                download,
            })
        });
        Self { endpoint: Endpoint::for_handler(shared, call.clone()), call, bulk }
    }

    /// The caller, as [events](crate::PeerEvent) name it. It can be [called](Endpoint::call) at
    /// this address, now or later, even if it does not listen.
    pub fn peer(&self) -> ProcessId {
        self.call.peer
    }

    /// What [the caller](Call::metadata) and [the interceptors](crate::Builder::intercept_requests) have
    /// put beside the request.
    pub fn metadata(&self) -> &Metadata {
        self.bulk.as_ref().map_or(Metadata::EMPTY, |bulk| &bulk.metadata)
    }

    /// The number of the outermost request that this one is nested in, or its own. The spans of all of
    /// those requests show it as `trace`, in hexadecimal.
    pub fn trace(&self) -> u64 {
        self.call.trace()
    }

    /// The endpoint that serves the call. This handle and its clones do not keep it running. Until the
    /// handler returns, their calls are [nested](Call#nested-calls) in its request, in whichever task.
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Lock;
    /// # impl Request for Lock { const NAME: &'static str = "Lock"; type Reply = bool; }
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Recall;
    /// # impl Request for Recall { const NAME: &'static str = "Recall"; type Reply = bool; }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// async fn lock(_: Lock, context: Context) -> Result<bool, Error> {
    ///     let holder = context.peer();
    ///     context.endpoint().call(holder, &Recall).await
    /// }
    ///
    /// # let nodes = [Node::builder().start().await?];
    /// # let client = Endpoint::builder().handle(lock).handle(async |Recall, _| Ok(true));
    /// # let client = client.start(&nodes[0]).await?;
    /// # let server = client.address();
    /// assert!(client.call(server, &Lock).await?);
    /// # Ok(()) }
    /// ```
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// When the caller gives up. It is late by the time that the request took to arrive.
    pub fn deadline(&self) -> Instant {
        self.call.deadline
    }

    /// The time until then.
    pub fn remaining(&self) -> Duration {
        self.call.deadline - Instant::now()
    }

    /// Waits until nobody wants the reply: the deadline has passed, or the caller has dropped the
    /// call or is down. Returns which, as an error. Cancel-safe.
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Watch;
    /// # impl Request for Watch { const NAME: &'static str = "Watch"; type Reply = (); }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// # use std::{future::pending as next_change, time::Duration};
    /// async fn watch(_: Watch, context: Context) -> Result<(), Error> {
    ///     tokio::select! {
    ///         () = next_change() => Ok(()),
    ///         reason = context.cancelled() => Err(reason),
    ///     }
    /// }
    ///
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle(watch).start(&node).await?;
    /// # let server = client.address();
    /// let error = client.call(server, &Watch).timeout(Duration::from_millis(10)).await.unwrap_err();
    /// println!("{error}");
    /// // The handler has ended, so this does not wait.
    /// client.shutdown().await;
    /// # Ok(()) }
    /// ```
    pub async fn cancelled(&self) -> Error {
        self.call.interrupted().await
    }

    /// The bytes that the caller [offers](crate::Call::send). A stream does not count.
    pub fn bulk_len(&self) -> u64 {
        self.sources().len()
    }

    /// The bytes that the caller has [room for](crate::Call::receive). A stream does not count.
    pub fn bulk_room(&self) -> u64 {
        self.sinks().len()
    }

    /// Fills `buffer` from `offset` of what the caller [offers](crate::Call::send), without a copy.
    /// The buffer is cut short where that ends. Several may run at once. A handler must take all
    /// [of it](Self::bulk_len), or [decline the rest](Self::decline_rest).
    ///
    /// Cancel-safe. If it fails or is dropped, the buffer is freed once no transfer can write it.
    pub async fn pull(&self, offset: u64, buffer: Buffer) -> Result<Buffer, Error> {
        if self.call.takes_chunks() && self.bulk_len() == 0 {
            let message = "the caller sends a stream, which only a reader can take";
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        let buffer = self.destination().pull(self.sources(), offset, buffer).await?;
        if let Some(bulk) = &self.bulk {
            bulk.intake.note_taken(offset..offset + buffer.len() as u64);
        }
        Ok(buffer)
    }

    /// Lets the handler reply with success although it has not taken all of the caller's bulk or
    /// stream. Without this such a call fails, since its caller would believe that all had arrived.
    ///
    /// A handler that fails, or whose reply is a `Result::Err`, need not call it.
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct IsZip;
    /// # impl Request for IsZip { const NAME: &'static str = "IsZip"; type Reply = bool; }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// async fn is_zip(_: IsZip, context: Context) -> Result<bool, Error> {
    ///     let start = context.pull(0, Buffer::zeroed(2)).await?;
    ///     context.decline_rest();
    ///     Ok(start[..] == *b"PK")
    /// }
    ///
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle(is_zip).start(&node).await?;
    /// # let server = client.address();
    /// assert!(client.call(server, &IsZip).send([Buffer::copy_of(b"PK and more")]).await?);
    /// # Ok(()) }
    /// ```
    pub fn decline_rest(&self) {
        if let Some(bulk) = &self.bulk {
            bulk.intake.decline_rest();
        }
    }

    /// Stores `data` at `offset` of the caller's [buffers](crate::Call::receive), without a copy,
    /// and waits until it is there. Several may run at once.
    ///
    /// Cancel-safe, though a part of the data may be stored, even after the reply has left.
    pub async fn push(&self, offset: u64, data: impl Into<SharedBuffer>) -> Result<(), Error> {
        self.push_vectored(offset, [data.into()]).await
    }

    /// The same for several buffers, end to end. Small ones, such as pages, share full messages.
    pub async fn push_vectored(
        &self,
        offset: u64,
        data: impl IntoIterator<Item = impl Into<SharedBuffer>>,
    ) -> Result<(), Error> {
        let (destination, data) = (self.destination(), data.into_iter().map(Into::into).collect());
        let mut transfer = Transfer::push(&destination, self.sinks(), offset, data)?;
        destination.bound(transfer.finish(&destination)).await
    }

    /// Reads in order what the caller [offers](crate::Call::send) or
    /// [streams](crate::Call::upload), into buffers of `pool`. A stream can be read once.
    pub fn reader(&self, pool: &Pool) -> Reader {
        match self.intake() {
            Some(intake) if self.call.takes_chunks() => {
                Reader::of_upload(self.destination(), intake, pool)
            }
            intake => Reader::of_vector(self.destination(), self.sources(), intake, pool),
        }
    }

    /// Starts `calls` with [streams](Call::upload), and passes the caller's bulk or stream on to them
    /// while it arrives. Nothing is copied. With no calls it only reads, as the last of a chain does.
    ///
    /// Relays cannot deadlock, however their chains cross: each leaves some of `pool` to the requests
    /// that are further down a chain. So the pool needs two buffers for each server that forwards in the
    /// longest chain, and a chain has at most nine servers. Anything else is refused.
    ///
    /// The calls get [checksums](Call::checksums) if this request has them. As cancel-safe as a [`Call`].
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool, ProcessId};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Store { chain: Vec<ProcessId> }
    /// # impl Request for Store { const NAME: &'static str = "Store"; type Reply = usize; }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// async fn store(pool: Pool, mut request: Store, context: Context) -> Result<usize, Error> {
    ///     let next = request.chain.pop().map(|server| context.endpoint().call(server, &request));
    ///     let (mut relay, mut stored) = (context.relay(&pool, next).await?, 0);
    ///     while let Some(part) = relay.next().await? {
    ///         stored += part.len();
    ///     }
    ///     Ok(stored + relay.finish().await?.iter().sum::<usize>())
    /// }
    ///
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle_with(Pool::new(1 << 20, 16), store).start(&node).await?;
    /// # let [first, second, third] = [client.address(); 3];
    /// let call = client.call(first, &Store { chain: vec![third, second] });
    /// assert_eq!(call.send([Buffer::zeroed(5 << 20)]).await?, 15 << 20);
    /// # Ok(()) }
    /// ```
    pub async fn relay<R: Request>(
        &self,
        pool: &Pool,
        calls: impl IntoIterator<Item = Call<R>>,
    ) -> Result<Relay<R>, Error> {
        let has_checksums = self.destination().has_checksums;
        let calls = calls.into_iter().map(|call| call.relayed_by(&self.call, has_checksums));
        Relay::start(self.reader(pool), pool, self.call.depth, calls.collect()).await
    }

    /// Writes in order into the caller's [buffers](crate::Call::receive) or its
    /// [stream](crate::Call::download). A stream can be written once.
    pub fn writer(&self) -> Writer {
        match self.bulk.as_ref().and_then(|bulk| bulk.download.as_ref()) {
            Some(stream) => match stream.lock().take() {
                Some(stream) => Writer::to_stream(self.destination(), stream),
                None => Writer::spent(self.destination()),
            },
            None => Writer::to_vector(self.destination(), self.sinks()),
        }
    }

    pub(super) fn intake(&self) -> Option<Arc<Intake>> {
        self.bulk.as_ref().map(|bulk| bulk.intake.clone())
    }

    pub(crate) fn sources(&self) -> Remote {
        self.bulk.as_ref().map(|bulk| bulk.sources.clone()).unwrap_or_default()
    }

    fn sinks(&self) -> Remote {
        self.bulk.as_ref().map(|bulk| bulk.sinks.clone()).unwrap_or_default()
    }

    fn destination(&self) -> Destination {
        let has_checksums = self.bulk.as_ref().is_some_and(|bulk| bulk.has_checksums);
        self.call.destination(&self.endpoint.shared).with_checksums(has_checksums)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context(from {}, {:?} left)", self.peer(), self.remaining())
    }
}
