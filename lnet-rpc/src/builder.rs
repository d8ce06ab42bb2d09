use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use lnet_core::{Node, Rails};
use tokio::sync::Semaphore;

use crate::{
    Context, Endpoint, Error, ErrorKind, Request,
    bulk::{self, Chunk},
    encoding,
    endpoint::Options,
    roster::Ping,
    server::{Allowance, Method, Run},
    wire::{self, LONGEST_TIMEOUT},
};

/// Leaves slots for the chunks of that many streams.
const WIDEST_WINDOW: usize = 4096;
/// More than any host could run or queue, and no more than a semaphore counts.
const UNLIMITED: usize = 1 << 20;

/// Describes an [`Endpoint`]: its handlers and its limits.
#[must_use]
pub struct Builder {
    options: Options,
    concurrency: Allowance,
    queue: Allowance,
    per_caller: Option<usize>,
    handlers: Vec<(&'static str, Run)>,
    limits: HashMap<&'static str, Allowance>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let options = Options {
            timeout: None,
            window: 1024,
            max_message: 64 << 20,
            reply_cache: Allowance::with_reserve(64 << 20),
            spill_memory: 1 << 30,
            callers: 1 << 17,
            remembered_calls: 1 << 21,
            drain: Duration::from_secs(10),
            rails: Rails::Best,
        };
        let builder = Self {
            options,
            concurrency: Allowance::with_reserve(256),
            queue: Allowance::with_reserve(4096),
            per_caller: None,
            handlers: Vec::new(),
            limits: HashMap::from([
                (Ping::NAME, Allowance::with_reserve(1024)),
                // A chunk that queued behind later ones of its stream would wait for ever.
                (Chunk::NAME, Allowance::whole(UNLIMITED).shared()),
            ]),
        };
        builder.handle(async |Ping, _| Ok(())).handle(bulk::take_chunk)
    }

    /// Serves the requests of one type.
    ///
    /// Each runs as a task on the runtime that starts the endpoint. It runs to its end even if its
    /// deadline passes or its caller leaves: see [`Context::cancelled`].
    pub fn handle<R, F>(mut self, handler: impl Fn(R, Context) -> F + Send + Sync + 'static) -> Self
    where
        R: Request,
        F: Future<Output = Result<R::Reply, Error>> + Send + 'static,
    {
        let run: Run = Box::new(move |body, context| {
            let request = context.endpoint().shared.decode(body, R::NAME)?;
            let reply = handler(request, context);
            Ok(Box::pin(async move {
                let reply = reply.await.map_err(|error| error.into_kind(ErrorKind::Handler))?;
                encoding::encode(&reply, R::NAME)
            }))
        });
        self.handlers.push((R::NAME, run));
        self
    }

    /// The same, with a clone of `state` for each request. That suits a method such as
    /// `async fn read(self: Arc<Self>, request: Read, context: Context)`.
    pub fn handle_with<S, R, F>(
        self,
        state: S,
        handler: impl Fn(S, R, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        S: Clone + Send + Sync + 'static,
        R: Request,
        F: Future<Output = Result<R::Reply, Error>> + Send + 'static,
    {
        self.handle(move |request, context| handler(state.clone(), request, context))
    }

    /// Sets how many requests of each type run at once. One caller may have them all, unless
    /// [`Self::per_caller`] is set. By default it has 256, and there are 32 more for the others.
    ///
    /// Types do not share the limit, so a request that releases a lock never queues behind those
    /// that wait for it.
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.concurrency = Allowance::whole(requests.min(UNLIMITED));
        self
    }

    /// Sets that limit for one type.
    pub fn limit<R: Request>(mut self, requests: usize) -> Self {
        self.limits.insert(R::NAME, Allowance::whole(requests.min(UNLIMITED)));
        self
    }

    /// Sets how many more of each type wait their turn: unless set, 4,096 of one caller's and 512
    /// more. The callers of further ones are told to back off, and try again until their deadlines.
    pub fn queue(mut self, requests: usize) -> Self {
        self.queue = Allowance::whole(requests.min(UNLIMITED));
        self
    }

    /// Sets how many requests of each type run at once for one calling process, so that one which
    /// stalls leaves turns for the others. It then also has at most seven eighths of the queue
    /// and of the reply cache.
    pub fn per_caller(mut self, requests: usize) -> Self {
        self.per_caller = Some(requests);
        self
    }

    /// Sets how many callers are remembered at once: 131,072 unless set. Further ones back off.
    pub fn callers(mut self, count: usize) -> Self {
        self.options.callers = count;
        self
    }

    /// Sets how many calls are remembered so that none runs twice: 2,097,152 unless set, and a
    /// sixteenth of them for one calling process. A caller needs one for each call in flight.
    pub fn remembered_calls(mut self, count: usize) -> Self {
        self.options.remembered_calls = count;
        self
    }

    /// Sets how many bytes of requests above 16 KiB are fetched at once: 1 GiB unless set, and a
    /// quarter of them for one calling process. Further ones wait. The largest message always fits.
    pub fn spill_memory(mut self, bytes: usize) -> Self {
        self.options.spill_memory = bytes.min(Semaphore::MAX_PERMITS);
        self
    }

    /// Sets how many calls to one peer are in flight, from 1 to 4,096: 1,024 unless set. Further
    /// ones wait.
    pub fn window(mut self, calls: usize) -> Self {
        self.options.window = calls;
        self
    }

    /// Sets how long a call may take, unless it has [a timeout of its own](crate::Call::timeout).
    /// By default it is [the node's](Node::timeout).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout.min(LONGEST_TIMEOUT));
        self
    }

    /// Sets the largest encoded request or reply that is sent or taken: 64 MiB unless set, and at
    /// least 16 KiB. Bulk does not count.
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.options.max_message = bytes.clamp(wire::MOST_MESSAGE, u32::MAX as usize);
        self
    }

    /// Sets how many bytes of replies are kept for callers that did not get them: unless set,
    /// 64 MiB for one caller and 8 more. Beyond that a lost reply gives [`ErrorKind::Forgotten`].
    pub fn reply_cache(mut self, bytes: usize) -> Self {
        self.options.reply_cache = Allowance::whole(bytes);
        self
    }

    /// Sets how long [`Endpoint::shutdown`] waits for handlers and calls: 10 s unless set.
    pub fn drain(mut self, limit: Duration) -> Self {
        self.options.drain = limit.min(LONGEST_TIMEOUT);
        self
    }

    /// Says which of a peer's NIDs this endpoint's requests and transfers may go to.
    pub fn rails(mut self, rails: Rails) -> Self {
        self.options.rails = rails;
        self
    }

    /// Starts the endpoint on the caller's runtime. A node has at most one at a time.
    ///
    /// Cancel-safe: whatever had started is stopped.
    pub async fn start(mut self, node: &Node) -> Result<Endpoint, Error> {
        let invalid = |message: String| Err(Error::of(ErrorKind::InvalidInput, message));
        let window = self.options.window;
        if !(1..=WIDEST_WINDOW).contains(&window) {
            return invalid(format!("a window holds 1 to {WIDEST_WINDOW} calls, not {window}"));
        }
        if self.options.callers.min(self.options.remembered_calls) == 0 {
            return invalid("no call could be taken; allow callers, and remembered calls".into());
        }
        let mut methods = foldhash::HashMap::default();
        let mut limits = self.limits;
        if self.per_caller.is_some() {
            (self.queue, self.options.reply_cache) =
                (self.queue.shared(), self.options.reply_cache.shared());
        }
        for (index, (name, run)) in self.handlers.into_iter().enumerate() {
            let mut running = limits.remove(name).unwrap_or(self.concurrency);
            let per_caller = self.per_caller.filter(|_| ![Chunk::NAME, Ping::NAME].contains(&name));
            running.each = per_caller.unwrap_or(running.each).min(running.total);
            if running.each == 0 {
                return invalid(format!("`{name}` could never run; allow at least 1 at once"));
            }
            let method = Method::new((index, name, run), running, self.queue);
            if let Some(other) = methods.insert(wire::method(name), Arc::new(method)) {
                let other = other.name;
                return invalid(format!(
                    "the handlers of `{other}` and `{name}` clash; give each request its own NAME"
                ));
            }
        }
        if let Some(name) = limits.keys().next() {
            return invalid(format!("`{name}` has a limit, and no handler"));
        }
        Endpoint::start(node, self.options, methods).await
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.handlers.iter().map(|(name, _)| name).collect();
        f.debug_struct("Builder").field("handlers", &names).finish_non_exhaustive()
    }
}
