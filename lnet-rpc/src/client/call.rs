//! The description of a call.

use std::{fmt, marker::PhantomData, pin::Pin, sync::Arc, time::Duration};

use lnet_core::{Buffer, ProcessId, SharedBuffer};
use tokio::time::Instant;
use tracing::{Span, field};

use super::{
    Order,
    record::Record,
    start::{Extras, Started},
};
use crate::{
    Endpoint, Error, Request, encoding,
    server::Incoming,
    wire::{self, LONGEST_TIMEOUT},
};

type Boxed<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

/// A call that has not started. Awaiting it gives the reply.
///
/// # Cancel safety
///
/// The future can be dropped at any point. The server is told, and does not start a request that
/// is still queued; a handler that has started runs on. The call's buffers are freed once no
/// transfer uses them.
///
/// # Nested calls
///
/// A call is nested in a request if that request's handler makes it, or if it is made through
/// [`Context::endpoint`](crate::Context::endpoint) before the handler returns. It has the request's
/// deadline, unless its own [timeout](Self::timeout) is shorter. It is cancelled with the request,
/// and shares its [trace](crate::Context::trace). [`Self::detached`] makes one that outlasts its request.
///
/// Each depth of nesting has limits of its own, so chains of up to eight calls cannot deadlock on
/// them. Deeper calls share those of the eighth.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<R> {
    endpoint: Endpoint,
    peer: ProcessId,
    body: Result<Vec<u8>, Error>,
    timeout: Option<Duration>,
    extras: Option<Box<Extras>>,
    span: Span,
    request: PhantomData<fn(R)>,
}

/// A call with buffers for the server to fill, from [`Call::receive`]. Awaiting it gives
/// [`Received`], and is as cancel-safe as a [`Call`].
#[must_use = "a call does nothing until it is awaited"]
#[derive(Debug)]
pub struct Receive<R>(Call<R>);

/// A reply, and the buffers that came back with it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Received<T> {
    /// The handler's reply.
    pub reply: T,
    /// The buffers, whole and in their order.
    pub buffers: Vec<Buffer>,
    /// Where the server's data ends, counted through all the buffers. Before that, bytes that it
    /// did not push are zeros. After it, they are as they were.
    pub len: usize,
}

impl<R: Request> Call<R> {
    #[inline]
    pub(crate) fn new(mut endpoint: Endpoint, peer: ProcessId, request: &R) -> Self {
        let outer = Incoming::around_call(endpoint.serving.take());
        let extras =
            outer.map(|outer| Box::new(Extras { outer: Some(outer), ..Extras::default() }));
        let (body, method) = (encoding::encode(request, R::NAME), R::NAME);
        let span = tracing::info_span!("rpc.call", method, %peer, request = field::Empty, trace = field::Empty);
        Self { endpoint, peer, body, timeout: None, extras, span, request: PhantomData }
    }

    /// Fails after this long, in place of [the endpoint's timeout](crate::Builder::timeout). It
    /// covers the whole call, with its bulk or its stream, and the handler sees what remains.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Waits up to this long for a server that is not up yet, or is restarting. Otherwise a call fails
    /// at once if nobody listens, or if the server is shutting down. The timeout still applies.
    pub fn wait_for_server(mut self, patience: Duration) -> Self {
        self.extras().patience = patience.min(LONGEST_TIMEOUT);
        self
    }

    /// Frees a [nested call](Self#nested-calls) from its request's deadline and cancellation, as a
    /// clean-up or work in the background needs.
    pub fn detached(mut self) -> Self {
        if let Some(extras) = &mut self.extras {
            extras.is_detached = true;
        }
        self
    }

    /// Adds a named value, for the server's [interceptors](crate::Builder::intercept_requests) and its
    /// [handler](crate::Context::metadata).
    pub fn metadata(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.extras().trailer.metadata.insert(name, value);
        self
    }

    /// Checks the call's bulk and streams with CRC32C, from the sender's memory to the receiver's. Data
    /// that does not match is never handed out, and gives [`Corrupted`](crate::ErrorKind::Corrupted).
    ///
    /// The handler must not push over a part of what it has pushed before.
    pub fn checksums(mut self) -> Self {
        self.extras().trailer.checksums = true;
        self
    }

    /// Offers these buffers, end to end, for the handler to [pull](crate::Context::pull) or
    /// [read](crate::Context::reader). Small ones, such as pages, share full messages.
    ///
    /// The call succeeds only if the handler has taken all of them, or has
    /// [declined](crate::Context::decline_rest) the rest. By then it has dropped them.
    pub fn send(mut self, buffers: impl IntoIterator<Item = impl Into<SharedBuffer>>) -> Self {
        self.extras().sources.extend(buffers.into_iter().map(Into::into));
        self
    }

    /// Offers these buffers, end to end, for the handler to [push](crate::Context::push) or
    /// [write](crate::Context::writer) into. Each is shorter than 4 GiB. Small ones, such as pages, share
    /// full messages.
    ///
    /// They come back with the reply. If the call fails they are dropped, which returns them to
    /// their pool.
    pub fn receive(mut self, buffers: impl IntoIterator<Item = Buffer>) -> Receive<R> {
        self.extras().sinks.extend(buffers);
        Receive(self)
    }

    /// Makes the call from a thread that is not async, such as one of FUSE's, and waits for the reply.
    /// The endpoint's runtime must be running on other threads.
    ///
    /// ```
    /// # use lnet_rpc::{Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Size;
    /// # impl Request for Size { const NAME: &'static str = "Size"; type Reply = u64; }
    /// # fn main() -> Result<(), Error> {
    /// # let runtime = tokio::runtime::Runtime::new()?;
    /// # let node = runtime.block_on(lnet_core::Node::builder().start())?;
    /// # let client = runtime.block_on(Endpoint::builder().handle(async |Size, _| Ok(7)).start(&node))?;
    /// # let server = client.address();
    /// let size = client.call(server, &Size).blocking_wait()?;
    /// # assert_eq!(size, 7);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// In async code, which has to await the call.
    pub fn blocking_wait(self) -> Result<R::Reply, Error> {
        self.endpoint.shared.runtime.clone().block_on(self.into_future())
    }

    /// Nests it in `request`, wherever it was made.
    pub(crate) fn relayed_by(mut self, request: &Arc<Incoming>, has_checksums: bool) -> Self {
        let extras = self.extras();
        extras.outer = Some(request.clone());
        extras.trailer.checksums |= has_checksums;
        self
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Gives the call's record, and what is needed to send its request.
    #[inline]
    fn begin(self) -> (Record, Result<Order, Error>, Option<Box<Extras>>) {
        let Self { endpoint, body, timeout, extras, span, .. } = self;
        let (shared, began) = (&endpoint.shared, Instant::now());
        let after = |timeout: Duration| began + timeout.min(LONGEST_TIMEOUT);
        let deadline = match extras.as_ref().and_then(|extras| extras.parent()) {
            Some(parent) => timeout.map_or(parent.deadline, after).min(parent.deadline),
            None => {
                after(timeout.or(shared.options.timeout).unwrap_or_else(|| shared.node.timeout()))
            }
        };
        let (name, method) = (R::NAME, const { wire::method(R::NAME) });
        let record = Record { endpoint, span, name, method, began, outcome: None };
        (record, body.map(|body| Order::new::<R>(body, deadline)), extras)
    }

    /// Sends the request of a call that goes on with a stream.
    pub(super) async fn start(self) -> Result<(Record, Started), Error> {
        let (peer, (mut record, order, extras)) = (self.peer, self.begin());
        match async { Started::new(&record, peer, order?, extras).await }.await {
            Ok(started) => Ok((record, started)),
            Err(error) => record.end(Err(error)),
        }
    }

    #[inline]
    fn run<T>(self, pick: impl FnOnce(Received<R::Reply>) -> T + Send + 'static) -> Boxed<T> {
        Box::pin(async move {
            let (peer, (mut record, order, extras)) = (self.peer, self.begin());
            let order = order.or_else(|error| record.end(Err(error)))?;
            let started = Started::new(&record, peer, order, extras).await;
            let started = started.or_else(|error| record.end(Err(error)))?;
            record.end(started.finish::<R>().await.map(pick))
        })
    }
}

impl<R: Request> Receive<R> {
    /// Makes the call from a thread that is not async, as [`Call::blocking_wait`] does.
    pub fn blocking_wait(self) -> Result<Received<R::Reply>, Error> {
        self.0.endpoint.shared.runtime.clone().block_on(self.into_future())
    }
}

impl<R: Request> IntoFuture for Call<R> {
    type Output = Result<R::Reply, Error>;
    type IntoFuture = Boxed<R::Reply>;

    fn into_future(self) -> Self::IntoFuture {
        self.run(|received| received.reply)
    }
}

impl<R: Request> IntoFuture for Receive<R> {
    type Output = Result<Received<R::Reply>, Error>;
    type IntoFuture = Boxed<Received<R::Reply>>;

    fn into_future(self) -> Self::IntoFuture {
        self.0.run(|received| received)
    }
}

impl<R> fmt::Debug for Call<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({} to {})", std::any::type_name::<R>(), self.peer)
    }
}
