//! The acceptor's side: listening sockets, and the handshakes that arrive on them.

use std::{
    collections::HashMap,
    fmt::Display,
    net::SocketAddr,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use lnet_core::{
    Error, Nid, Refusal,
    driver::{Interface, PendingHandshakes, Stamp},
};
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, timeout},
};

use crate::{
    Accept, TcpOptions,
    endpoint::{Endpoint, Members},
    failure, greet, socket,
};

/// A handshake younger than this makes way for nobody. A real peer's follows its connection at once.
const GRACE: Duration = Duration::from_millis(20);
/// The same without descriptors, when `accept` fails whether or not anybody waits.
const SHORTAGE_GRACE: Duration = Duration::from_millis(500);
/// How often to try an interface that has been made again, until it has its address.
const REOPEN_INTERVAL: Duration = Duration::from_millis(200);

/// The process's listeners, by node and address. NIs on different networks can share an address,
/// and then share its socket, with the first one's options.
static LISTENERS: LazyLock<Mutex<Listeners>> = LazyLock::new(Mutex::default);

type Listeners = HashMap<(Stamp, SocketAddr), Weak<Listener>>;

struct Listener {
    members: Members,
    /// Its interface has been replaced.
    stale: Arc<Notify>,
    task: Mutex<Option<JoinHandle<()>>>,
}

/// One NI's share of a listener.
pub(crate) struct Membership {
    listener: Arc<Listener>,
    nid: Nid,
}

pub(crate) fn join(endpoint: &Arc<Endpoint>) -> Result<Vec<Membership>, Error> {
    let Endpoint { ni, options, .. } = &**endpoint;
    let mut ports = match options.ports(ni.pid()) {
        Some(ports) => ports.to_vec(),
        None if ni.pid().is_user() => Vec::new(),
        None => return Err(failure::well_known_port(ni.pid())),
    };
    ports.dedup();
    ports.retain(|_| options.accept != Accept::None);

    let mut listeners = LISTENERS.lock();
    listeners.retain(|_, listener| {
        listener.upgrade().is_some_and(|listener| listener.task.lock().is_some())
    });
    let join = |port| {
        let address = SocketAddr::new(ni.nid().ip(), port);
        let shared = listeners.entry((ni.stamp(), address)).or_default();
        let listener = shared.upgrade().map_or_else(|| Listener::start(endpoint, address), Ok)?;
        *shared = Arc::downgrade(&listener);
        listener.members.lock().push(endpoint.clone());
        Ok(Membership { listener, nid: ni.nid() })
    };
    ports.into_iter().map(join).collect()
}

impl Membership {
    /// The last NI to leave waits until the port is free.
    pub(crate) async fn leave(&self) {
        if let Some(task) = self.withdraw() {
            let _ = task.await;
        }
    }

    pub(crate) fn reopen(&self) {
        self.listener.stale.notify_one();
    }

    fn withdraw(&self) -> Option<JoinHandle<()>> {
        let mut members = self.listener.members.lock();
        members.retain(|member| member.ni.nid() != self.nid);
        let task = self.listener.task.lock().take_if(|_| members.is_empty());
        task.inspect(JoinHandle::abort)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Listener {
    fn start(endpoint: &Endpoint, address: SocketAddr) -> Result<Arc<Self>, Error> {
        let interface = endpoint.ni.interface().clone();
        let mut socket = open(&interface, &endpoint.options, address)?;
        let (members, stale) = (Members::default(), Arc::<Notify>::default());
        let (mut acceptor, replaced) = (Acceptor::new(endpoint, members.clone()), stale.clone());
        let task = endpoint.ni.shard(0).spawn(async move {
            loop {
                tokio::select! {
                    () = accept_all(socket, &mut acceptor) => return,
                    () = replaced.notified() => {}
                }
                socket = reopen(&interface, address, &acceptor).await;
            }
        });
        Ok(Arc::new(Self { members, stale, task: Mutex::new(Some(task)) }))
    }
}

fn open(
    interface: &Interface,
    options: &TcpOptions,
    address: SocketAddr,
) -> Result<std::net::TcpListener, Error> {
    let socket = socket::open(interface, options)?;
    socket
        .bind(&address.into())
        .and_then(|()| socket.listen(options.accept_backlog.try_into().unwrap_or(i32::MAX)))
        .map_err(|error| failure::cannot_listen(address, interface, &error))?;
    Ok(socket.into())
}

/// The NIs are down for as long as this fails.
async fn reopen(
    interface: &Interface,
    address: SocketAddr,
    acceptor: &Acceptor,
) -> std::net::TcpListener {
    loop {
        let opened = open(interface, &acceptor.options, address);
        let members = acceptor.members.lock().clone();
        for member in members {
            member.ni.set_fault(opened.as_ref().err().cloned());
        }
        match opened {
            Ok(socket) => return socket,
            Err(_) => sleep(REOPEN_INTERVAL).await,
        }
    }
}

async fn accept_all(listener: std::net::TcpListener, acceptor: &mut Acceptor) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot wait for connections: {error}"),
    };
    let mut last_shortage = None::<Instant>;
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = acceptor.tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted.map_err(|error| failure::shortage(&error)) {
            Ok((stream, from)) => acceptor.take(stream, from).await,
            Err(Some(error)) => {
                if last_shortage.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
                    last_shortage = Some(Instant::now());
                    refuse(&acceptor.members, Refusal::Resources, &"new connections", &error);
                }
                acceptor.pending.evict(SHORTAGE_GRACE, Refusal::Resources, &error);
                tokio::select! {
                    Some(_) = acceptor.tasks.join_next() => {}
                    () = sleep(GRACE) => {}
                }
            }
            // Linux reports here what has already happened to the new connection.
            Err(None) => sleep(Duration::from_millis(1)).await,
        }
    }
}

struct Acceptor {
    options: TcpOptions,
    members: Members,
    pending: PendingHandshakes,
    tasks: JoinSet<()>,
}

impl Acceptor {
    fn new(endpoint: &Endpoint, members: Members) -> Self {
        // Strangers must not take the descriptors of the program that we live in.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let share = usize::try_from(descriptors / 4).unwrap_or(usize::MAX);
        Self {
            options: endpoint.options.clone(),
            members,
            pending: PendingHandshakes::new(endpoint.ni.limits().handshakes.min(share)),
            tasks: JoinSet::new(),
        }
    }

    async fn take(&mut self, stream: TcpStream, from: SocketAddr) {
        if self.options.accept == Accept::Secure && from.port() > 1023 {
            let detail = "accept=secure takes only ports below 1024";
            return refuse(&self.members, Refusal::NotAllowed, &from, &detail);
        }
        let mut place = self.pending.enter(from.ip(), GRACE).await;
        let (members, patience) = (self.members.clone(), self.options.accept_timeout);
        self.tasks.spawn(async move {
            let handshake = timeout(patience, greet::run(stream, from, &members));
            let (cause, detail) = match place.unless_evicted(handshake).await {
                Ok(Ok(Ok(()))) => return,
                Ok(Ok(Err(error))) => (Refusal::Handshake, error.to_string()),
                Ok(Err(_)) => {
                    (Refusal::Silent, format!("it made no handshake within {patience:?}"))
                }
                Err(eviction) => eviction,
            };
            refuse(&members, cause, &from, &detail);
        });
    }
}

/// A stranger has named no NI, so it counts against the first.
fn refuse(members: &Members, cause: Refusal, from: &dyn Display, detail: &dyn Display) {
    let first = members.lock().first().cloned();
    first.into_iter().for_each(|endpoint| endpoint.ni.refuse(cause, from, detail));
}
