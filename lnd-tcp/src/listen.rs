//! The acceptor's side: listening sockets, and the handshakes that arrive on them.

use std::{
    collections::HashMap,
    io::{self, Write},
    net::SocketAddr,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use lnet_core::{Error, Nid, driver::Stamp};
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::{
    Accept, TcpOptions,
    endpoint::Endpoint,
    failure,
    proto::{
        handshake,
        hello::{Hello, Kind, Request},
    },
    socket,
};

/// Further connections wait in the listen queue.
const MOST_HANDSHAKES: usize = 4096;

/// The process's listeners, by node and address. NIs on different networks can share an address,
/// and then share its socket, with the first one's options.
static LISTENERS: LazyLock<Mutex<Listeners>> = LazyLock::new(Mutex::default);

type Listeners = HashMap<(Stamp, SocketAddr), Weak<Listener>>;

struct Listener {
    members: Members,
    task: Mutex<Option<JoinHandle<()>>>,
}

type Members = Arc<Mutex<Vec<Arc<Endpoint>>>>;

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
        let (interface, options) = (endpoint.ni.interface(), endpoint.options.clone());
        let socket = socket::open(interface, &options)?;
        socket
            .bind(&address.into())
            .and_then(|()| socket.listen(options.accept_backlog.try_into().unwrap_or(i32::MAX)))
            .map_err(|error| failure::cannot_listen(address, interface, &error))?;
        let members = Members::default();
        let task = endpoint.ni.shard(0).spawn(accept_all(socket.into(), options, members.clone()));
        Ok(Arc::new(Self { members, task: Mutex::new(Some(task)) }))
    }
}

async fn accept_all(listener: std::net::TcpListener, options: TcpOptions, members: Members) {
    let listener = match TcpListener::from_std(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot wait for connections: {error}"),
    };
    let mut handshakes = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            Some(_) = handshakes.join_next() => continue,
            accepted = listener.accept(), if handshakes.len() < MOST_HANDSHAKES => accepted,
        };
        match accepted {
            Ok((_, from)) if options.accept == Accept::Secure && from.port() > 1023 => {
                tracing::info!("refused {from}: accept=secure takes only ports below 1024");
            }
            Ok((stream, from)) => {
                let handshake = timeout(options.accept_timeout, greet(stream, members.clone()));
                handshakes.spawn(async move {
                    let result = handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
                    if let Err(error) = result {
                        tracing::info!("refused {from}: {error}");
                    }
                });
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}; check `ulimit -n`");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn greet(mut stream: TcpStream, members: Members) -> io::Result<()> {
    let prefix = socket::read_prefix(&mut stream).await?;
    let decoded = Request::decode_prefix(prefix);
    if decoded.is_err() && Request::is_correctable(prefix) {
        stream.write_all(&Request::CORRECTION).await?;
    }
    let (version, len) = decoded.map_err(io::Error::other)?;
    let target = Request::decode_rest(version, &socket::read(&mut stream, len).await?);
    let target = target.map_err(io::Error::other)?;
    let hello = socket::read_hello(&mut stream).await?.map_err(io::Error::other)?;
    let mut stream = stream.into_std()?;

    let endpoint = members.lock().iter().min_by_key(|member| member.ni.nid() != target).cloned();
    let endpoint = endpoint.ok_or_else(|| io::Error::other(Error::shut_down()))?;
    let (own, peer) = (endpoint.id(), handshake::sender(&hello));
    let answer = |kind| {
        let stamp = endpoint.ni.stamp();
        Hello { version: hello.version, nid: own.nid, pid: own.pid, stamp, kind }.encode(peer.nid)
    };
    if own.nid != target {
        // A kernel expects silence here. Our own initiator can say which network we are on.
        if hello.stamp.pid().is_some() {
            stream.write_all(&answer(None))?;
        }
        return Err(io::Error::other(format!("it wants {target}, and this is {}", own.nid)));
    }
    if hello.kind.is_none() || peer == own || peer.nid.net() != own.nid.net() {
        return Err(io::Error::other(format!("its hello, as {peer}, makes no sense to {own}")));
    }
    match endpoint.peer(peer).accept(stream, &hello, answer(hello.kind.map(Kind::mirror))) {
        Ok(()) => Ok(()),
        Err(mut stream) => stream.write_all(&answer(None)),
    }
}
