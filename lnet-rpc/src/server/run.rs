//! One request's task: its turn, its handler and its reply.

use std::{
    any::Any,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
};

use lnet_core::{Pool, ProcessId, Refusal};
use tokio::time::Instant;
use tracing::{Span, field};

use super::{Context, Incoming, Method, incoming::SERVING, session::Session, turns::Turns};
use crate::{
    Endpoint, Error, ErrorKind,
    bulk::Destination,
    encoding,
    endpoint::Shared,
    post::Body,
    wire::{self, Header, Kind, MOST_INLINE, MOST_TRAILER, Number, Trailer},
};

impl Shared {
    /// The method that is to serve a request, or why none will.
    pub(super) fn method_for(&self, header: &Header) -> Result<&Arc<Method>, Error> {
        let refusal = |kind, what| {
            Err(Error::of(kind, format!("{} {what}", Endpoint::address_of(&self.node))))
        };
        let Some(method) = self.methods.get(header.argument) else {
            return refusal(ErrorKind::UnknownRequest, "has no handler for the request");
        };
        if self.work.is_closed() && !method.is_built_in {
            return refusal(ErrorKind::ShutDown, "is shutting down");
        }
        if header.kind == Kind::LargeRequest && method.is_built_in {
            return refusal(ErrorKind::TooLarge, "takes no ping or chunk that has spilled");
        }
        Ok(method)
    }

    /// Counts and logs a failure that is the fault of the request, or a panic.
    pub(super) fn note(&self, caller: ProcessId, error: &Error) {
        match error.kind() {
            _ if error.is_returned() => {}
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
    pub(super) turns: Turns,
}

impl Job {
    pub(super) fn spawn(self, body: Body) {
        let shared = self.shared.clone();
        shared.work.spawn_on(self.run(body), &shared.runtime);
    }

    pub(super) fn call(&self) -> &Arc<Incoming> {
        &self.turns.call
    }

    async fn run(mut self, mut body: Body) {
        let (span, mut has_run) = (self.span(), false);
        let mut result = Ok(Vec::new());
        if !self.turns.has_started() {
            body.detach();
            span.in_scope(|| tracing::trace!("the request waits for its turn"));
            result = Box::pin(self.wait_for_turn()).await.map(|()| Vec::new());
        }
        let (shared, call) = (&self.shared, self.call());
        if result.is_ok() {
            let serving = pin!(SERVING.scope(call.clone(), self.serve(body, &span, &mut has_run)));
            result = tokio::select! {
                biased;
                result = self.watch(&span, serving) => result,
                () = shared.stop.cancelled() => Err(Error::shut_down()),
            };
        }
        call.end();
        let result = result.map_err(|error| match error.kind() {
            // Closing the endpoint also cancels its requests.
            ErrorKind::ShutDown | ErrorKind::Cancelled if shared.stop.is_cancelled() => {
                stopped(has_run)
            }
            _ => error,
        });
        let result = match result {
            Ok(reply) if reply.len() <= MOST_INLINE => {
                self.count(&span, None);
                return shared.reply(&self, Kind::Reply, reply);
            }
            Ok(reply) => Box::pin(self.offer(reply, &span)).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result {
            self.count(&span, Some(&error));
            shared.note(call.origin.peer, &error);
            shared.reply(&self, Kind::Failure, wire::encode_failure(&error));
        }
    }

    #[inline]
    fn span(&self) -> Span {
        let call = self.call();
        if call.method.is_built_in {
            return Span::none();
        }
        let (method, peer, request) =
            (call.method.name, &call.peer, Number(self.header.id.number()));
        tracing::info_span!(parent: None, "rpc.serve", method, %peer, %request, trace = field::Empty)
    }

    #[inline]
    fn count(&self, span: &Span, error: Option<&Error>) {
        let call = self.call();
        let time = Instant::now() - (call.deadline - self.header.timeout);
        call.method.counters.count(time, error.map(Error::kind));
        match error {
            _ if call.method.is_built_in => {}
            None => tracing::debug!(parent: span, ?time, "the request was served"),
            Some(error) => tracing::debug!(parent: span, ?time, ?error, "the request failed"),
        }
    }

    async fn wait_for_turn(&mut self) -> Result<(), Error> {
        let (destination, stop) = (self.destination(), &self.shared.stop);
        let turn = async {
            self.turns.start().await;
            Ok(())
        };
        let result = stop.run_until_cancelled(destination.bound(turn)).await;
        result.filter(|_| !stop.is_cancelled()).unwrap_or_else(|| Err(Error::shut_down()))
    }

    /// Polls `work` within its span, catches its panic, and notes a pool that it waits for.
    fn watch<T>(
        &self,
        span: &Span,
        mut work: Pin<&mut impl Future<Output = Result<T, Error>>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let (call, mut noted) = (self.call(), None);
        poll_fn(move |context| {
            let _entered = span.enter();
            if !call.method.is_built_in {
                self.shared.watchdog.arm();
            }
            let (poll, pool) =
                Pool::watch(|| catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(context))));
            if std::mem::replace(&mut noted, pool) != pool {
                call.note_pool(pool);
            }
            poll.unwrap_or_else(|panic| Poll::Ready(Err(panicked(call.method.name, &*panic))))
        })
    }

    async fn serve(
        &self,
        mut body: Body,
        span: &Span,
        has_run: &mut bool,
    ) -> Result<Vec<u8>, Error> {
        let call = self.call();
        let Method { name, run, interceptors, .. } = &*call.method;
        if self.header.kind == Kind::LargeRequest {
            let budgets = [&self.session.share.spill, &self.shared.spill];
            body = Box::pin(self.destination().fetch_spilled(body, name, &budgets)).await?;
        }
        let trailer_len = (self.header.trailer_len as usize).min(body.len());
        let mut trailer = self.read_trailer(&body[body.len() - trailer_len..])?;
        if !span.is_none() {
            span.record("trace", field::display(Number(call.trace())));
        }
        if !interceptors.is_empty() {
            body.detach();
            let metadata = &mut trailer.get_or_insert_default().metadata;
            let verdict = interceptors.run(name, call.peer, std::mem::take(metadata));
            *metadata = Box::pin(async { self.destination().bound(verdict).await }).await?;
        }
        call.check()?;

        let context = Context::new(self.shared.clone(), call.clone(), trailer);
        if call.takes_chunks() {
            let started = self.shared.echo(Kind::Started, &self.header);
            self.shared.post.answer(call.origin, &started, &[]);
        }
        let intake = context.intake();
        let running = run(&body[..body.len() - trailer_len], context)?;
        *has_run = true;
        drop(body);
        let reply = running.await.map_err(|error| error.ran(true))?;
        if call.has_unfinished_writer() {
            let message = format!("the handler of `{name}` replied before its writer had finished");
            return Err(Error::new(message).ran(true));
        }
        if let Some(intake) = intake.filter(|_| !encoding::is_err(&reply)) {
            Box::pin(intake.check(&self.destination(), name))
                .await
                .map_err(|error| error.ran(true))?;
        }
        Ok(reply)
    }

    #[inline]
    fn read_trailer(&self, bytes: &[u8]) -> Result<Option<Box<Trailer>>, Error> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let call = self.call();
        wire::check_trailer(bytes, call.method.name)?;
        let trailer: Box<Trailer> = encoding::decode(bytes, call.method.name, MOST_TRAILER)?;
        if let Some(trace) = trailer.trace {
            call.set_trace(trace);
        }
        Ok(Some(trailer))
    }

    /// The request keeps its turn until its caller has the reply, which bounds their memory.
    async fn offer(&self, reply: Vec<u8>, span: &Span) -> Result<(), Error> {
        let (call, ran) = (self.call(), |error: Error| error.ran(true));
        call.check_caller().map_err(ran)?;
        let (body, _offer) = self.shared.spill(&reply, call.method.name).map_err(ran)?;
        drop(reply);
        self.count(span, None);
        self.shared.reply(self, Kind::LargeReply, body);
        self.shared.stop.run_until_cancelled(call.released()).await;
        self.shared.withdraw_reply(self);
        Ok(())
    }

    fn destination(&self) -> Destination {
        self.call().destination(&self.shared)
    }
}

fn stopped(has_run: bool) -> Error {
    if !has_run {
        return Error::of(ErrorKind::ShutDown, "the server shut down before the request started");
    }
    Error::of(ErrorKind::ShutDown, "the server shut down before its handler ended")
        .unknown_outcome()
}

fn panicked(name: &str, panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::of(ErrorKind::Panicked, format!("the handler of `{name}` panicked: {text}")).ran(true)
}
