//! An endpoint's life, and the state that its parts share.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task,
    time::Duration,
};

use lnet_core::{Buffer, Descriptor, MatchBits, MatchEntry, Nid, Node, ProcessId, Rails, Refusal};
use serde::de::DeserializeOwned;
use tokio::{
    runtime,
    sync::{
        Semaphore,
        broadcast::{self, error::RecvError},
    },
    time::{Instant, MissedTickBehavior},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Builder, Call, Error, ErrorKind, Metrics, PeerEvent, Request, Service,
    bulk::{Offer, SpillPools, Streams},
    client::Channels,
    encoding,
    metadata::Interceptors,
    metrics::Counters,
    peers::PeerTable,
    post::{Body, Origin, Post},
    refuser::Refuser,
    server::{Allowance, Incoming, Method, Sessions, Watchdog},
    table::Table,
    wire::{BULK_PORTAL, Foreign, Header, Kind},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A node's RPC: it makes calls, and serves those that it has handlers for.
///
/// Clones share it, and it keeps its node running. When the last is dropped it stops at once;
/// [`Self::shutdown`] drains first. If the node goes on, it then refuses calls with
/// [`ErrorKind::ShutDown`] until it has another endpoint.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    /// `None` in the handle that handlers get.
    _owner: Option<Arc<CloseOnDrop>>,
    /// The request whose handler got this handle.
    pub(crate) serving: Option<Arc<Incoming>>,
}

pub(crate) struct Options {
    pub(crate) timeout: Option<Duration>,
    pub(crate) window: usize,
    pub(crate) max_message: usize,
    pub(crate) reply_cache: Allowance,
    pub(crate) spill_memory: usize,
    pub(crate) callers: usize,
    pub(crate) remembered_calls: usize,
    pub(crate) drain: Duration,
    pub(crate) rails: Rails,
    pub(crate) concurrency: Allowance,
    pub(crate) queue: Allowance,
    pub(crate) per_caller: Option<usize>,
    pub(crate) call_interceptors: Interceptors,
    pub(crate) request_interceptors: Interceptors,
}

pub(crate) struct Shared {
    pub(crate) node: Node,
    pub(crate) options: Options,
    pub(crate) incarnation: u64,
    pub(crate) post: Post,
    pub(crate) methods: Table<Arc<Method>, 64>,
    /// Held while a service is added.
    pub(crate) adding: parking_lot::Mutex<()>,
    /// For each type that it has called.
    pub(crate) calls: Table<Counters, 64>,
    pub(crate) watchdog: Watchdog,
    pub(crate) channels: Channels,
    pub(crate) sessions: Sessions,
    /// The bytes of large requests that may be on their way.
    pub(crate) spill: Semaphore,
    pub(crate) spill_pools: SpillPools,
    pub(crate) streams: Streams,
    pub(crate) peers: PeerTable,
    /// Handlers and calls, which a shutdown waits for. It closes when that begins.
    pub(crate) work: TaskTracker,
    pub(crate) stop: CancellationToken,
    pub(crate) runtime: runtime::Handle,
    background: TaskTracker,
    /// Held while this is the node's endpoint.
    claim: parking_lot::Mutex<Option<Offer>>,
    secret: RandomState,
    keys: AtomicU64,
}

struct CloseOnDrop(Arc<Shared>);

impl Endpoint {
    /// Begins to describe an endpoint. One that only makes calls needs no handlers.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// Prepares a call to `peer`. Await it for the reply.
    ///
    /// The peer may be one that does not listen, while it is connected: a handler finds its
    /// address in [`Context::peer`](crate::Context::peer).
    pub fn call<R: Request>(&self, peer: ProcessId, request: &R) -> Call<R> {
        Call::new(self.clone(), peer, request)
    }

    /// Adds a service's handlers to the running endpoint. If one of them clashes with a handler that
    /// it has, none is added.
    pub fn add_service(&self, service: Service) -> Result<(), Error> {
        service.add_to(&self.shared)
    }

    /// The counts, errors and latencies of each type of request so far.
    pub fn metrics(&self) -> Metrics {
        Metrics::of(&self.shared)
    }

    /// The address at which peers call this endpoint: the node's PID and its primary NID.
    pub fn address(&self) -> ProcessId {
        Self::address_of(self.node())
    }

    pub(crate) fn address_of(node: &Node) -> ProcessId {
        ProcessId::new(node.nids().first().copied().unwrap_or(Nid::LOOPBACK), node.pid())
    }

    /// The node that it runs on.
    pub fn node(&self) -> &Node {
        &self.shared.node
    }

    /// Subscribes to changes in the peers that this endpoint calls or serves. A subscriber that
    /// falls 1,024 events behind loses the oldest, and is told.
    ///
    /// ```
    /// # use lnet_core::{Buffer, Node, Pool};
    /// # use lnet_rpc::{Context, Endpoint, Error, Request};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Hello;
    /// # impl Request for Hello { const NAME: &'static str = "Hello"; type Reply = (); }
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
    /// # let node = Node::builder().start().await?;
    /// # let client = Endpoint::builder().handle(async |Hello, _| Ok(())).start(&node).await?;
    /// # let server = client.address();
    /// let mut events = client.peer_events();
    /// client.call(server, &Hello).await?;
    /// let Ok(lnet_rpc::PeerEvent::Up { peer, .. }) = events.recv().await else { panic!() };
    /// assert_eq!(peer, server);
    /// # Ok(()) }
    /// ```
    pub fn peer_events(&self) -> broadcast::Receiver<PeerEvent> {
        self.shared.peers.subscribe()
    }

    /// Refuses new requests, gives handlers and calls [some time](Builder::drain) to end, then
    /// drops the handlers and fails the calls that are left. It affects all clones.
    ///
    /// The node goes on; shut that down next. A handler must not wait for this.
    ///
    /// Cancel-safe: the shutdown goes on without the caller.
    pub async fn shutdown(&self) {
        let shared = self.shared.clone();
        if shared.work.close() {
            self.shared.spawn(async move {
                let drained = async { tokio::join!(shared.announce_closing(), shared.work.wait()) };
                let _ = tokio::time::timeout(shared.options.drain, drained).await;
                shared.close();
            });
        }
        self.shared.background.wait().await;
        self.shared.work.wait().await;
    }

    pub(crate) fn for_handler(shared: Arc<Shared>, call: Arc<Incoming>) -> Self {
        Self { shared, _owner: None, serving: Some(call) }
    }

    pub(crate) async fn start(
        node: &Node,
        options: Options,
        services: Vec<Service>,
    ) -> Result<Self, Error> {
        let secret = RandomState::new();
        let shared = Arc::new_cyclic(|this| Shared {
            node: node.clone(),
            spill: Semaphore::new(options.spill_memory.max(options.max_message)),
            spill_pools: SpillPools::default(),
            options,
            incarnation: secret.hash_one(0u64),
            post: Post::new(node.clone(), this.clone()),
            methods: Table::new(),
            adding: parking_lot::Mutex::new(()),
            calls: Table::new(),
            watchdog: Watchdog::new(runtime::Handle::current()),
            channels: Channels::default(),
            sessions: Sessions::default(),
            streams: Streams::default(),
            peers: PeerTable::new(),
            work: TaskTracker::new(),
            stop: CancellationToken::new(),
            runtime: runtime::Handle::current(),
            background: TaskTracker::new(),
            claim: None.into(),
            secret,
            keys: AtomicU64::new(1),
        });
        for service in services {
            service.add_to(&shared)?;
        }
        let owner = Arc::new(CloseOnDrop(shared.clone()));
        shared.claim_node().await?;
        shared.spawn(CloseOnDrop(shared.clone()).watch(node.peer_events()));
        Refuser::stop(node);
        shared.post.open()?;
        Ok(Self { shared, _owner: Some(owner), serving: None })
    }
}

/// Lets tower's layers, such as retries and rate limits, wrap an endpoint's calls. It is always ready,
/// since a call waits for room in its window by itself.
impl<R: Request> tower_service::Service<(ProcessId, R)> for Endpoint {
    type Response = R::Reply;
    type Error = Error;
    type Future = <Call<R> as IntoFuture>::IntoFuture;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> task::Poll<Result<(), Error>> {
        task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, (peer, request): (ProcessId, R)) -> Self::Future {
        Call::new(self.clone(), peer, &request).into_future()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.address())
    }
}

impl Shared {
    /// A number other than 0 that nobody can foresee.
    pub(crate) fn key(&self) -> u64 {
        self.secret.hash_one(self.keys.fetch_add(1, Relaxed)).max(1)
    }

    /// Runs a task that ends when the endpoint closes.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.background.spawn_on(task, &self.runtime);
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self, body: &[u8], name: &str) -> Result<T, Error> {
        encoding::decode(body, name, self.options.max_message)
    }

    pub(crate) fn close(&self) {
        self.stop.cancel();
        self.work.close();
        self.background.close();
        // The next endpoint can start once the claim has gone, and must find the refuser there.
        let mut claim = self.claim.lock();
        if self.post.close() {
            Refuser::start(&self.node);
        }
        *claim = None;
        drop(claim);
        self.sessions.clear();
        self.watchdog.stop();
    }

    /// A message that has none of this version has been dealt with.
    #[inline]
    pub(crate) fn read_header(&self, from: Origin, message: &[u8]) -> Option<Header> {
        match Header::read(message) {
            Some(Ok(header)) => return Some(header),
            Some(Err(foreign)) => self.receive_foreign(from, &foreign),
            None => self.refuse(from.peer, "an RPC message is malformed"),
        }
        None
    }

    pub(crate) fn receive(self: Arc<Self>, from: Origin, header: &Header, body: Body) {
        match header.kind {
            Kind::Request | Kind::LargeRequest => self.receive_request(from, header, body),
            Kind::Cancel => self.receive_cancel(from, header),
            _ => self.channels.receive(from.peer, header, body),
        }
    }

    pub(crate) fn refuse(&self, peer: ProcessId, why: impl fmt::Display) {
        self.node.refuse(Refusal::Request, peer, why);
    }

    fn receive_foreign(&self, from: Origin, foreign: &Foreign) {
        if foreign.is_refusal {
            return self.channels.refused(foreign);
        }
        self.refuse(from.peer, format_args!("it speaks version {} of RPC", foreign.version));
        self.post.answer(from, &Header::new(Kind::WrongVersion, foreign.id, 0, 0), &[]);
    }

    /// Two endpoints on a node would take each other's messages. Each offers its incarnation under
    /// the same bits, and the first entry is the one that a GET finds.
    async fn claim_node(&self) -> Result<(), Error> {
        let (mark, bits) = (self.incarnation.to_le_bytes(), MatchBits(0));
        let source = Descriptor::source(Buffer::copy_of(&mark)).unlimited().remote_offset();
        let entry = MatchEntry::new(BULK_PORTAL, bits);
        let handle = self.node.attach(entry, source, self.post.ignore.clone(), 0)?;
        *self.claim.lock() = Some(Offer::of(&self.node, vec![handle]));

        let own = ProcessId::new(Nid::LOOPBACK, self.node.pid());
        let first = self.node.get(own, BULK_PORTAL, bits, Buffer::zeroed(mark.len())).await;
        first.result?;
        if first.buffer.as_deref() != Some(&mark) {
            let message = "this node already has an RPC endpoint; clone that, or shut it down";
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}

impl CloseOnDrop {
    async fn watch(self, mut losses: broadcast::Receiver<lnet_core::PeerEvent>) {
        let shared = &self.0;
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut sweep = 0;
        loop {
            tokio::select! {
                _ = sweeps.tick() => {
                    sweep += 1;
                    shared.look_for_routed_clients(sweep);
                    shared.look_for_lost_servers(Instant::now());
                    shared.sweep_sessions(Instant::now());
                    shared.post.renew();
                    for idle in shared.spill_pools.sweep() {
                        tokio::task::spawn_blocking(move || drop(idle));
                    }
                }
                loss = losses.recv() => match loss {
                    Ok(lnet_core::PeerEvent::Lost { peer, .. }) => shared.handle_loss(peer),
                    Ok(_) => {}
                    Err(RecvError::Lagged(_)) => shared.suspect_all(),
                    Err(RecvError::Closed) => return,
                },
            }
        }
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}
