//! Handlers that belong together, and their way into an endpoint.

use std::{collections::HashMap, fmt, sync::Arc};

use crate::{
    Context, Error, ErrorKind, Head, Request, encoding,
    endpoint::Shared,
    metadata::Interceptors,
    server::{Allowance, Method, Run},
    wire,
};

/// Handlers that belong together, with their limits and interceptors.
///
/// A node has one endpoint, so each part of a program describes itself as a service. It joins the
/// endpoint [at the start](crate::Builder::service) or [later](crate::Endpoint::add_service).
///
/// ```
/// # use lnet_rpc::{Endpoint, Error, Request, Service};
/// # #[derive(serde::Serialize, serde::Deserialize)] struct Quota;
/// # impl Request for Quota { const NAME: &'static str = "quota.left"; type Reply = u64; }
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
/// fn quotas() -> Service {
///     Service::new().handle(async |Quota, _| Ok(42)).limit::<Quota>(4)
/// }
///
/// # let node = lnet_core::Node::builder().start().await?;
/// let endpoint = Endpoint::builder().start(&node).await?;
/// endpoint.add_service(quotas())?;
/// assert_eq!(endpoint.call(endpoint.address(), &Quota).await?, 42);
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use]
pub struct Service {
    pub(crate) handlers: Vec<(&'static str, Run)>,
    pub(crate) limits: HashMap<&'static str, Allowance>,
    interceptors: Interceptors,
}

impl Service {
    /// A service with no handlers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves the requests of one type, as [`Builder::handle`](crate::Builder::handle) does.
    pub fn handle<R, F>(mut self, handler: impl Fn(R, Context) -> F + Send + Sync + 'static) -> Self
    where
        R: Request,
        F: Future<Output = Result<R::Reply, Error>> + Send + 'static,
    {
        let run: Run = Box::new(move |body, context| {
            let request = context.endpoint().shared.decode(body, R::NAME)?;
            let reply = handler(request, context);
            Ok(Box::pin(async move {
                encoding::encode(&reply.await.map_err(Error::returned)?, R::NAME)
            }))
        });
        self.handlers.push((R::NAME, run));
        self
    }

    /// The same, with a clone of `state` for each request.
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

    /// Sets how many requests of one type run at once, in place of
    /// [the endpoint's limit](crate::Builder::concurrency).
    pub fn limit<R: Request>(mut self, requests: usize) -> Self {
        self.limits.insert(R::NAME, Allowance::whole(requests.min(Allowance::UNLIMITED)));
        self
    }

    /// Adds an interceptor for this service's requests. It runs after
    /// [the endpoint's](crate::Builder::intercept_requests).
    pub fn intercept<F>(mut self, interceptor: impl Fn(Head) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Head, Error>> + Send + 'static,
    {
        self.interceptors.add(interceptor);
        self
    }

    /// Adds all of the handlers, or none.
    pub(crate) fn add_to(mut self, shared: &Shared) -> Result<(), Error> {
        let invalid = |message: String| Err(Error::of(ErrorKind::InvalidInput, message));
        let (options, _one_at_a_time) = (&shared.options, shared.adding.lock());
        let interceptors = options.request_interceptors.followed_by(&self.interceptors);
        let mut methods = HashMap::new();
        for (name, run) in self.handlers {
            let mut running = self.limits.remove(name).unwrap_or(options.concurrency);
            let per_caller = options.per_caller.filter(|_| !wire::is_built_in(wire::method(name)));
            running.each = per_caller.unwrap_or(running.each).min(running.total);
            if running.each == 0 {
                return invalid(format!("`{name}` could never run; allow at least 1 at once"));
            }
            let key = wire::method(name);
            if let Some(other) = methods.get(&key).or(shared.methods.get(key)) {
                let other = other.name;
                return invalid(format!(
                    "the handlers of `{other}` and `{name}` clash; give each request its own NAME"
                ));
            }
            let method = Method::new(name, run, interceptors.clone(), [running, options.queue]);
            methods.insert(key, Arc::new(method));
        }
        if let Some(name) = self.limits.keys().next() {
            return invalid(format!("`{name}` has a limit, and no handler"));
        }
        for (key, method) in methods {
            shared.methods.get_or_insert_with(key, || method.clone());
        }
        Ok(())
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.handlers.iter().map(|(name, _)| name).collect();
        f.debug_tuple("Service").field(&names).finish()
    }
}
