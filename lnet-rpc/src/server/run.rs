//! One request's task: its turn, its handler and its reply.

use std::{
    any::Any,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

use lnet_core::{ProcessId, Refusal};
use tokio::sync::SemaphorePermit;

use super::{
    Context, Incoming,
    session::Session,
    share::{Allowance, Quota, Share},
};
use crate::{
    Endpoint, Error, ErrorKind, Request,
    bulk::{Chunk, Link},
    encoding,
    endpoint::Shared,
    post::Body,
    roster::Ping,
    wire::{self, Header, Kind, Layout, MOST_INLINE, MOST_LAYOUT},
};

pub(crate) type Methods = foldhash::HashMap<u64, Arc<Method>>;

/// Decodes a request, and gives the future of its encoded reply.
pub(crate) type Run = Box<dyn Fn(&[u8], Context) -> Result<Running, Error> + Send + Sync>;
type Running = Pin<Box<dyn Future<Output = Result<Vec<u8>, Error>> + Send>>;

pub(crate) struct Method {
    pub(crate) name: &'static str,
    /// Its place among a caller's quotas.
    index: usize,
    run: Run,
    quota: Quota,
    /// How many of one caller's requests may run, and wait.
    each: (usize, usize),
}

impl Method {
    pub(crate) fn new(
        (index, name, run): (usize, &'static str, Run),
        running: Allowance,
        queue: Allowance,
    ) -> Self {
        let (quota, each) = (Quota::new(running.total, queue.total), (running.each, queue.each));
        Self { name, index, run, quota, each }
    }

    fn is_built_in(&self) -> bool {
        [Chunk::NAME, Ping::NAME].contains(&self.name)
    }
}

/// A place among the requests of one type, and among its caller's.
pub(super) struct Place(Arc<Method>, Arc<Share>);

impl Place {
    /// The caller's comes first, so that what waits for it holds nothing that others need.
    fn quotas(&self) -> [&Quota; 2] {
        let Method { index, ref quota, each: (running, waiting), .. } = *self.0;
        [self.1.quotas[index].get_or_init(|| Box::new(Quota::new(running, waiting))), quota]
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.quotas().into_iter().for_each(Quota::leave);
    }
}

impl Shared {
    /// `None` while the queue is full.
    pub(super) fn admit(
        &self,
        header: &Header,
        share: &Arc<Share>,
    ) -> Option<Result<Place, Error>> {
        let refusal = |kind, what| {
            Some(Err(Error::of(kind, format!("{} {what}", Endpoint::address_of(&self.node)))))
        };
        let Some(method) = self.methods.get(&header.argument) else {
            return refusal(ErrorKind::UnknownRequest, "has no handler for the request");
        };
        if self.work.is_closed() && !method.is_built_in() {
            return refusal(ErrorKind::ShutDown, "is shutting down");
        }
        if header.kind == Kind::LargeRequest && method.is_built_in() {
            return refusal(ErrorKind::TooLarge, "takes no ping or chunk that has spilled");
        }
        let place = Place(method.clone(), share.clone());
        (place.quotas().map(Quota::enter) == [true; 2]).then_some(Ok(place))
    }

    /// Counts and logs a failure that is the fault of the request, or a panic.
    pub(super) fn note(&self, caller: ProcessId, error: &Error) {
        match error.kind() {
            ErrorKind::Panicked => self.node.refuse(Refusal::Panic, caller, error),
            ErrorKind::UnknownRequest | ErrorKind::Encoding | ErrorKind::TooLarge => {
                self.refuse(caller, format_args!("its RPC request failed: {error}"));
            }
            _ => {}
        }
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
    pub(super) fn spawn(self, body: Body) {
        let shared = self.shared.clone();
        shared.work.spawn_on(self.run(body), &shared.runtime);
    }

    async fn run(self, body: Body) {
        let (shared, mut turns) = (&self.shared, [None, None]);
        let result = tokio::select! {
            biased;
            result = catch_panic(self.place.0.name, self.serve(body, &mut turns)) => result,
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
            shared.note(self.call.origin.peer, &error);
            shared.reply(&self, Kind::Failure, wire::encode_failure(&error));
        }
    }

    async fn serve<'a>(
        &'a self,
        mut body: Body,
        turns: &mut [Option<SemaphorePermit<'a>>; 2],
    ) -> Result<Vec<u8>, Error> {
        let Method { name, run, .. } = &*self.place.0;
        for (turn, Quota { turns, .. }) in turns.iter_mut().zip(self.place.quotas()) {
            *turn = turns.try_acquire().ok();
            if turn.is_none() {
                body.detach();
                let wait = async { Ok(turns.acquire().await.ok()) };
                *turn = Box::pin(async { self.link().bound(wait).await }).await?;
            }
        }
        if self.header.kind == Kind::LargeRequest {
            let budgets = [&self.place.1.spill, &self.shared.spill];
            body = Box::pin(self.link().fetch_spilled(body, name, &budgets)).await?;
        }
        self.call.check()?;

        let layout_len = (self.header.layout_len as usize).min(body.len());
        if layout_len > MOST_LAYOUT {
            let message =
                format!("`{name}` comes with too many buffers; use larger ones, or a stream");
            return Err(Error::of(ErrorKind::TooLarge, message));
        }
        let (request, layout) = body.split_at(body.len() - layout_len);
        let layout =
            (layout_len > 0).then(|| encoding::decode::<Layout>(layout, name, MOST_LAYOUT));
        let layout = layout.transpose()?;
        let context = Context::new(self.shared.clone(), self.call.clone(), layout);
        if self.call.takes_chunks() {
            let started = self.shared.echo(Kind::Started, &self.header);
            self.shared.post.answer(self.call.origin, &started, &[]);
        }
        let intake = context.intake();
        let running = run(request, context)?;
        drop(body);
        let reply = running.await.map_err(|error| error.ran(true))?;
        if self.call.has_unfinished_writer() {
            let message = format!("the handler of `{name}` replied before its writer had finished");
            return Err(Error::new(message).ran(true));
        }
        if let Some(intake) = intake.filter(|_| !encoding::is_err(&reply)) {
            Box::pin(intake.check(&self.link(), name)).await.map_err(|error| error.ran(true))?;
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
