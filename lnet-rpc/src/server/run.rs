//! One request's task: its turn, its handler and its reply.

use std::{
    any::Any,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
};

use lnet_core::Buffer;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Context, Incoming, session::Session};
use crate::{
    Endpoint, Error, ErrorKind, Request,
    bulk::{Chunk, Link},
    endpoint::Shared,
    roster::Ping,
    wire::{self, Header, Kind, Layout, MOST_INLINE, MOST_LAYOUT},
};

pub(crate) type Methods = foldhash::HashMap<u64, Arc<Method>>;

/// Decodes a request, and gives the future of its encoded reply.
pub(crate) type Run = Box<dyn Fn(&[u8], Context) -> Result<Running, Error> + Send + Sync>;
type Running = Pin<Box<dyn Future<Output = Result<Vec<u8>, Error>> + Send>>;

pub(crate) struct Method {
    pub(crate) name: &'static str,
    run: Run,
    turns: Semaphore,
    /// Requests that run or wait.
    admitted: AtomicUsize,
    most_admitted: usize,
}

impl Method {
    pub(crate) fn new(name: &'static str, run: Run, concurrency: usize, queue: usize) -> Self {
        let (turns, admitted) = (Semaphore::new(concurrency), AtomicUsize::new(0));
        Self { name, run, turns, admitted, most_admitted: concurrency + queue }
    }
}

/// A place among the requests of one type.
pub(super) struct Place(Arc<Method>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.admitted.fetch_sub(1, Relaxed);
    }
}

impl Shared {
    /// `None` while the queue is full.
    pub(super) fn admit(&self, method: u64) -> Option<Result<Place, Error>> {
        let own = || Endpoint::address_of(&self.node);
        let Some(method) = self.methods.get(&method) else {
            let message = format!("{} has no handler for the request", own());
            return Some(Err(Error::of(ErrorKind::UnknownRequest, message)));
        };
        if self.work.is_closed() && ![Chunk::NAME, Ping::NAME].contains(&method.name) {
            let message = format!("{} is shutting down", own());
            return Some(Err(Error::of(ErrorKind::ShutDown, message)));
        }
        let (before, place) = (method.admitted.fetch_add(1, Relaxed), Place(method.clone()));
        (before < method.most_admitted).then_some(Ok(place))
    }
}

pub(super) struct Job {
    pub(super) shared: Arc<Shared>,
    pub(super) session: Arc<Session>,
    pub(super) header: Header,
    pub(super) call: Arc<Incoming>,
    pub(super) place: Place,
}

impl Job {
    pub(super) fn spawn(self, body: Buffer) {
        let shared = self.shared.clone();
        shared.work.spawn_on(self.run(body), &shared.runtime);
    }

    async fn run(self, body: Buffer) {
        let (shared, mut turn) = (&self.shared, None);
        let result = tokio::select! {
            biased;
            result = catch_panic(self.place.0.name, self.serve(body, &mut turn)) => result,
            () = shared.stop.cancelled() => {
                let message = "the server shut down before its handler ended";
                Err(Error::of(ErrorKind::ShutDown, message).unknown_outcome())
            }
        };
        self.call.end();
        let result = match result {
            Ok(reply) if reply.len() <= MOST_INLINE => {
                return shared.reply(&self, Kind::Reply, reply);
            }
            Ok(reply) => Box::pin(self.offer(reply)).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            shared.reply(&self, Kind::Failure, wire::encode_failure(&error));
        }
    }

    async fn serve<'a>(
        &'a self,
        mut body: Buffer,
        turn: &mut Option<SemaphorePermit<'a>>,
    ) -> Result<Vec<u8>, Error> {
        let Method { name, run, turns, .. } = &*self.place.0;
        *turn = turns.try_acquire().ok();
        if turn.is_none() {
            // A part of an inbox would hold all of it.
            body = Buffer::copy_of(&body);
            *turn = Box::pin(self.link().bound(async { Ok(turns.acquire().await.ok()) })).await?;
        }
        if self.header.kind == Kind::LargeRequest {
            body = Box::pin(self.link().fetch_spilled(body, name)).await?;
        }
        self.call.check()?;

        let layout_len = (self.header.layout_len as usize).min(body.len());
        if layout_len > MOST_LAYOUT {
            let message =
                format!("`{name}` comes with too many buffers; use larger ones, or a stream");
            return Err(Error::of(ErrorKind::TooLarge, message));
        }
        let (request, layout) = body.split_at(body.len() - layout_len);
        let layout = (layout_len > 0).then(|| wire::decode::<Layout>(layout, name)).transpose()?;
        let context = Context::new(self.shared.clone(), self.call.clone(), layout);
        if self.call.takes_chunks() {
            let started = self.shared.echo(Kind::Started, &self.header);
            self.shared.post.answer(self.call.origin, &started, &[]);
        }
        let running = run(request, context)?;
        drop(body);
        let reply = running.await.map_err(|error| error.ran(true))?;
        if self.call.has_unfinished_writer() {
            let message = format!("the handler of `{name}` replied before its writer had finished");
            return Err(Error::new(message).ran(true));
        }
        Ok(reply)
    }

    /// The request keeps its turn until its caller has the reply, which bounds their memory.
    async fn offer(&self, reply: Vec<u8>) -> Result<(), Error> {
        let ran = |error: Error| error.ran(true);
        self.call.check_caller().map_err(ran)?;
        let (body, _offer) = self.shared.spill(&reply, self.place.0.name).map_err(ran)?;
        drop(reply);
        self.shared.reply(self, Kind::LargeReply, body);
        self.shared.stop.run_until_cancelled(self.call.released()).await;
        self.shared.withdraw_reply(self);
        Ok(())
    }

    fn link(&self) -> Link {
        self.call.link(&self.shared)
    }
}

async fn catch_panic<T>(
    name: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let mut work = pin!(work);
    poll_fn(|context| {
        catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context)))
            .unwrap_or_else(|panic| Poll::Ready(Err(panicked(name, &*panic))))
    })
    .await
}

fn panicked(name: &str, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::of(ErrorKind::Panicked, format!("the handler of `{name}` panicked: {text}")).ran(true)
}
