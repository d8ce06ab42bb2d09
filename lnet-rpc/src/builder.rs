use std::{fmt, time::Duration};

use lnet_core::{Node, Rails};
use tokio::sync::Semaphore;

use crate::{
    Context, Endpoint, Error, ErrorKind, Head, Request, Service,
    bulk::{self, Chunk},
    endpoint::Options,
    metadata::Interceptors,
    peers::Ping,
    server::Allowance,
    wire::{self, LONGEST_TIMEOUT},
};

/// Leaves slots for the chunks of that many streams.
const WIDEST_WINDOW: usize = 4096;

/// Describes an [`Endpoint`]: its handlers and its limits.
#[must_use]
pub struct Builder {
    options: Options,
    own: Service,
    services: Vec<Service>,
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
            concurrency: Allowance::with_reserve(256),
            queue: Allowance::with_reserve(4096),
            per_caller: None,
            call_interceptors: Interceptors::default(),
            request_interceptors: Interceptors::default(),
        };
        Self { options, own: Service::new(), services: Vec::new() }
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
        self.own = self.own.handle(handler);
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

    /// Adds the handlers of a service.
    pub fn service(mut self, service: Service) -> Self {
        self.services.push(service);
        self
    }

    /// Adds an interceptor, which sees each request just before its handler does. It may change the
    /// metadata. If it fails the request does not run, and its caller gets [`ErrorKind::Refused`].
    ///
    /// ```
    /// # use lnet_rpc::{Context, Endpoint, Error, ErrorKind, Head, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct WhoAmI;
    /// # impl Request for WhoAmI { const NAME: &'static str = "WhoAmI"; type Reply = Option<String>; }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// # fn owner_of(token: &[u8]) -> Option<&'static str> { (token == b"secret").then_some("backup") }
    /// async fn authenticate(mut head: Head) -> Result<Head, Error> {
    ///     let user = head.metadata.get("token").and_then(owner_of);
    ///     head.metadata.insert("user", user.ok_or_else(|| Error::new("the token is not valid"))?);
    ///     Ok(head)
    /// }
    ///
    /// async fn who_am_i(_: WhoAmI, context: Context) -> Result<Option<String>, Error> {
    ///     Ok(context.metadata().text("user").map(String::from))
    /// }
    ///
    /// # let node = lnet_core::Node::builder().start().await?;
    /// let builder = Endpoint::builder().intercept_requests(authenticate).handle(who_am_i);
    /// # let client = builder.start(&node).await?;
    /// # let server = client.address();
    ///
    /// let user = client.call(server, &WhoAmI).metadata("token", "secret").await?;
    /// assert_eq!(user.as_deref(), Some("backup"));
    /// let error = client.call(server, &WhoAmI).await.unwrap_err();
    /// assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Refused, false));
    /// # Ok(()) }
    /// ```
    pub fn intercept_requests<F>(
        mut self,
        interceptor: impl Fn(Head) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Head, Error>> + Send + 'static,
    {
        self.options.request_interceptors.add(interceptor);
        self
    }

    /// Adds an interceptor, which sees each call of this endpoint before it is sent. It may change the
    /// metadata, as by adding a token. If it fails, the call gives [`ErrorKind::Refused`].
    pub fn intercept_calls<F>(
        mut self,
        interceptor: impl Fn(Head) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Head, Error>> + Send + 'static,
    {
        self.options.call_interceptors.add(interceptor);
        self
    }

    /// Sets how many requests of each type run at once. One caller may have them all, unless
    /// [`Self::per_caller`] is set. By default it has 256, and there are 32 more for the others.
    ///
    /// Types do not share the limit, so a request that releases a lock never queues behind those
    /// that wait for it. A handler that has made a [nested call](crate::Call#nested-calls) counts only
    /// against requests of its own depth, so servers that forward to each other cannot deadlock.
    pub fn concurrency(mut self, requests: usize) -> Self {
        self.options.concurrency = Allowance::whole(requests.min(Allowance::UNLIMITED));
        self
    }

    /// Sets that limit for one type.
    pub fn limit<R: Request>(mut self, requests: usize) -> Self {
        self.own = self.own.limit::<R>(requests);
        self
    }

    /// Sets how many more of each type wait their turn: unless set, 4,096 of one caller's and 512
    /// more. The callers of further ones are told to back off, and try again until their deadlines.
    pub fn queue(mut self, requests: usize) -> Self {
        self.options.queue = Allowance::whole(requests.min(Allowance::UNLIMITED));
        self
    }

    /// Sets how many requests of each type run at once for one calling process, so that one which
    /// stalls leaves turns for the others. It then also has at most seven eighths of the queue
    /// and of the reply cache.
    pub fn per_caller(mut self, requests: usize) -> Self {
        self.options.per_caller = Some(requests);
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
    /// ones wait. Each depth of [nested calls](crate::Call#nested-calls) has a window of its own.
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
        let options = &mut self.options;
        if options.per_caller.is_some() {
            (options.queue, options.reply_cache) =
                (options.queue.shared(), options.reply_cache.shared());
        }
        for service in &mut self.services {
            for (name, _) in &service.handlers {
                service.limits.extend(self.own.limits.remove_entry(name));
            }
        }
        self.services.insert(0, self.own);
        self.services.insert(0, built_in());
        Endpoint::start(node, self.options, self.services).await
    }
}

fn built_in() -> Service {
    let mut service = Service::new().handle(async |Ping, _| Ok(())).handle(bulk::take_chunk);
    service.limits.insert(Ping::NAME, Allowance::with_reserve(1024));
    // A chunk that queued behind later ones of its stream would wait for ever.
    service.limits.insert(Chunk::NAME, Allowance::whole(Allowance::UNLIMITED).shared());
    service
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { own, services, .. } = self;
        f.debug_struct("Builder")
            .field("own", own)
            .field("services", services)
            .finish_non_exhaustive()
    }
}
