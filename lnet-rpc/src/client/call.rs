//! A call, from its description to its reply.

use std::{fmt, marker::PhantomData, pin::Pin, sync::Arc, time::Duration};

use lnet_core::{Buffer, ProcessId, SharedBuffer};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Order, Ticket};
use crate::{
    Endpoint, Error, ErrorKind, Request,
    bulk::{Link, Loans},
    encoding,
    post::Body,
    wire::{self, Kind, LONGEST_TIMEOUT, Layout, MOST_INLINE},
};

type Boxed<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

/// A call that has not started. Awaiting it gives the reply.
///
/// # Cancel safety
///
/// The future can be dropped at any point. The server is told, and does not start a request that
/// is still queued; a handler that has started runs on. The call's buffers are freed once no
/// transfer uses them.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<R> {
    endpoint: Endpoint,
    peer: ProcessId,
    body: Result<Vec<u8>, Error>,
    timeout: Option<Duration>,
    sources: Vec<SharedBuffer>,
    sinks: Vec<Buffer>,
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
    pub(crate) fn new(endpoint: Endpoint, peer: ProcessId, request: &R) -> Self {
        let (body, sources, sinks) = (encoding::encode(request, R::NAME), Vec::new(), Vec::new());
        Self { endpoint, peer, body, timeout: None, sources, sinks, request: PhantomData }
    }

    /// Fails after this long, in place of [the endpoint's timeout](crate::Builder::timeout). It
    /// covers the whole call, with its bulk or its stream, and the handler sees what remains.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Offers these buffers, end to end, for the handler to [pull](crate::Context::pull) or
    /// [read](crate::Context::reader). They are not copied.
    ///
    /// The call succeeds only if the handler has taken all of them, or has
    /// [declined](crate::Context::decline_rest) the rest. By then it has dropped them.
    pub fn send(mut self, buffers: impl IntoIterator<Item = impl Into<SharedBuffer>>) -> Self {
        self.sources.extend(buffers.into_iter().map(Into::into));
        self
    }

    /// Offers these buffers, end to end, for the handler to [push](crate::Context::push) or
    /// [write](crate::Context::writer) into. Each is shorter than 4 GiB.
    ///
    /// They come back with the reply. If the call fails they are dropped, which returns them to
    /// their pool.
    pub fn receive(mut self, buffers: impl IntoIterator<Item = Buffer>) -> Receive<R> {
        self.sinks.extend(buffers);
        Receive(self)
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Waits for room in the window, and sends the request.
    pub(super) async fn start(self, streams: Option<Layout>) -> Result<Started, Error> {
        let Self { endpoint, peer, body, timeout, sources, sinks, .. } = self;
        let (shared, mut now) = (&endpoint.shared, Instant::now());
        let timeout = timeout.or(shared.options.timeout).unwrap_or_else(|| shared.node.timeout());
        let deadline = now + timeout.min(LONGEST_TIMEOUT);
        let mut order = Order {
            name: R::NAME,
            method: const { wire::method(R::NAME) },
            kind: Kind::Request,
            body: body?,
            layout_len: 0,
            offers: Vec::new(),
            deadline,
        };

        let channel = shared.channel(peer);
        let permit = match channel.window.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let turn =
                    tokio::time::timeout_at(deadline, channel.window.clone().acquire_owned());
                let turn = Box::pin(turn).await.map_err(|_| window_is_full(peer, timeout))?;
                now = Instant::now();
                turn.map_err(|_| Error::shut_down())?
            }
        };

        let mut loans = None;
        if streams.is_some() || !sources.is_empty() || !sinks.is_empty() {
            let loans = loans.insert(Loans::new());
            let (sources, sending) = loans.offer_sources(shared, sources)?;
            let (sinks, receiving) = loans.offer_sinks(shared, sinks)?;
            order.offers.extend([sending, receiving]);
            order.append(&Layout { sources, sinks, ..streams.unwrap_or_default() })?;
        }
        if order.body.len() > MOST_INLINE {
            let (body, offer) = shared.spill(&order.body, R::NAME)?;
            (order.kind, order.body) = (Kind::LargeRequest, body);
            order.offers.push(offer);
        }
        let ticket = channel.start(order, now);
        Ok(Started { ticket, loans, peer, deadline, _permit: permit, endpoint })
    }
}

impl Order {
    pub(crate) fn append(&mut self, layout: &Layout) -> Result<(), Error> {
        let layout = encoding::encode(layout, self.name)?;
        self.layout_len = layout.len() as u32;
        self.body.extend(layout);
        Ok(())
    }
}

fn window_is_full(peer: ProcessId, timeout: Duration) -> Error {
    let message = format!(
        "the window of calls to {peer} stayed full for {timeout:?}; make fewer at once, or widen it"
    );
    Error::of(ErrorKind::Busy, message)
}

/// A call in flight.
pub(super) struct Started {
    pub(super) ticket: Ticket,
    loans: Option<Arc<Loans>>,
    peer: ProcessId,
    deadline: Instant,
    _permit: OwnedSemaphorePermit,
    endpoint: Endpoint,
}

impl Started {
    pub(super) fn link(&self) -> Link {
        Link::new(self.endpoint.shared.clone(), self.peer, self.deadline, None)
    }

    pub(super) async fn finish<R: Request>(self) -> Result<Received<R::Reply>, Error> {
        let answer = self.ticket.answer().await?;
        let ran = |error: Error| error.ran(true);
        let mut body = answer.body.unwrap_or(Body::Copied(Vec::new()));
        if answer.is_large {
            body = Box::pin(self.link().fetch_spilled(body, R::NAME, &[])).await.map_err(ran)?;
        }
        let (buffers, len) = match &self.loans {
            Some(loans) => Box::pin(self.link().bound(loans.returned())).await.map_err(ran)?,
            None => (Vec::new(), 0),
        };
        let reply = self.endpoint.shared.decode(&body, R::NAME).map_err(ran)?;
        Ok(Received { reply, buffers, len })
    }
}

impl<R: Request> IntoFuture for Call<R> {
    type Output = Result<R::Reply, Error>;
    type IntoFuture = Boxed<R::Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let started = self.start(None).await?;
            Ok(started.finish::<R>().await?.reply)
        })
    }
}

impl<R: Request> IntoFuture for Receive<R> {
    type Output = Result<Received<R::Reply>, Error>;
    type IntoFuture = Boxed<Received<R::Reply>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.0.start(None).await?.finish::<R>().await })
    }
}

impl<R> fmt::Debug for Call<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({} to {})", std::any::type_name::<R>(), self.peer)
    }
}
