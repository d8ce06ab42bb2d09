//! One running NI: its listener, its dials, and the start of each connection.

use std::{io, pin::Pin, sync::Arc, time::Duration};

use lnet_core::{
    Error, ErrorKind, ProcessId, Refusal,
    driver::{
        Closing, ConnectionSlot, Ni, PendingHandshake, PendingHandshakes, Terms, Transport,
        TransportInfo, Verdict,
    },
};
use tokio::{
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    ShmOptions, connection,
    exchange::Exchange,
    handshake::{self, Hello},
    segment::{Segment, Side},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// They all come from this host, where each takes microseconds.
const MOST_HANDSHAKES: usize = 64;
const HANDSHAKE_GRACE: Duration = Duration::from_millis(200);
/// Both ends may dial at once. More would only cost memory.
const MOST_CONNECTIONS: usize = 4;

/// Dropping it ends its listener and its dials.
pub(crate) struct Port(Arc<Shared>);

struct Shared {
    ni: Ni,
    options: ShmOptions,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Port {
    pub(crate) fn start(ni: Ni, options: ShmOptions) -> Result<Self, Error> {
        let (tasks, stopping) = Default::default();
        let shared = Arc::new(Shared { ni, options, tasks, stopping });
        let id = shared.hello().id;
        if shared.options.listens && !id.pid.is_user() {
            let listener = UnixListener::bind(handshake::address(id)).map_err(|error| {
                let is_taken = error.kind() == io::ErrorKind::AddrInUse;
                let kind = if is_taken { ErrorKind::PortInUse } else { ErrorKind::Device };
                Error::new(kind, format!("cannot listen as {id} for shared memory: {error}"))
            })?;
            let listen =
                shared.stopping.clone().run_until_cancelled_owned(shared.clone().listen(listener));
            shared.tasks.spawn(listen);
        }
        Ok(Self(shared))
    }
}

impl Transport for Port {
    fn connect(&self, peer: ProcessId) {
        let shared = self.0.clone();
        self.0.ni.shard(0).spawn(self.0.tasks.track_future(async move {
            let result = shared.stopping.run_until_cancelled(shared.dial(peer)).await;
            if let Some(Err(error)) = &result {
                tracing::debug!(%peer, %error, "no shared memory");
            }
            shared.ni.dial_ended(peer, result.unwrap_or_else(|| Err(Error::shut_down())));
        }));
    }

    fn may_reach(&self, peer: ProcessId) -> bool {
        handshake::is_on_this_host(peer.nid.ip())
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        info.peer_credits = 256;
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.0.stopping.cancel();
        self.0.ni.close_connections(&Closing::Drain(Error::shut_down()));
        self.0.tasks.close();
        Box::pin(self.0.tasks.wait())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.0.stopping.cancel();
    }
}

impl Shared {
    fn hello(&self) -> Hello {
        Hello { id: ProcessId::new(self.ni.nid(), self.ni.pid()), stamp: self.ni.stamp() }
    }

    fn may_share_with(&self, socket: &UnixStream) -> bool {
        self.options.other_users || handshake::is_same_user(socket)
    }

    async fn dial(self: &Arc<Self>, peer: ProcessId) -> Result<(), Error> {
        let failure = |kind, why: &dyn std::fmt::Display| {
            Error::new(kind, format!("cannot share memory with {peer}: {why}"))
        };
        let socket = UnixStream::connect(handshake::address(peer)).await;
        let socket = socket.map_err(|error| failure(ErrorKind::Refused, &error))?;
        if !self.may_share_with(&socket) {
            return Err(failure(ErrorKind::Rejected, &"it belongs to another user")
                .with_fix("set `shm_other_users` for both processes"));
        }
        let exchange = async {
            handshake::send(&socket, self.hello(), None)?;
            match timeout(HANDSHAKE_TIMEOUT, handshake::receive(&socket)).await?? {
                Some((hello, Some(file))) if hello.id == peer => Ok((hello, Segment::map(&file)?)),
                _ => Err(io::Error::other("it has declined")),
            }
        };
        let (hello, segment) =
            exchange.await.map_err(|error| failure(ErrorKind::Rejected, &error))?;
        self.open(hello, socket, segment, None)
            .map_err(|error| failure(ErrorKind::Rejected, &error))
    }

    async fn listen(self: Arc<Self>, listener: UnixListener) {
        let pending = PendingHandshakes::new(self.ni.limits().handshakes.min(MOST_HANDSHAKES));
        loop {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                // Descriptors have run out, and some may come back.
                Err(_) => {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if self.may_share_with(&socket) {
                let place = pending.enter(self.ni.nid().ip(), HANDSHAKE_GRACE).await;
                let greet = self.clone().greet(socket, place);
                self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(greet));
            }
        }
    }

    async fn greet(self: Arc<Self>, socket: UnixStream, mut place: PendingHandshake) {
        let refuse = |cause, why: &dyn std::fmt::Display| {
            self.ni.refuse(cause, "a process on this host", why)
        };
        let hello = match place
            .unless_evicted(timeout(HANDSHAKE_TIMEOUT, handshake::receive(&socket)))
            .await
        {
            Ok(Ok(Ok(Some((hello, _))))) => hello,
            Ok(Ok(Ok(None))) => return,
            Ok(Ok(Err(error))) => return refuse(Refusal::Handshake, &error),
            Ok(Err(_)) => return refuse(Refusal::Silent, &"it sent no hello for shared memory"),
            Err((cause, detail)) => return refuse(cause, &detail),
        };
        let (peer, own) = (hello.id, self.hello().id);
        if peer == own
            || peer.nid.net() != own.nid.net()
            || !handshake::is_on_this_host(peer.nid.ip())
        {
            return refuse(Refusal::WrongAddress, &format_args!("it claims to be {peer}"));
        }
        let Ok(slot) = self.ni.admit(peer, peer.nid.ip()) else { return };
        let accept = || {
            let (segment, file) = Segment::create()?;
            handshake::send(&socket, self.hello(), Some(&file))?;
            self.open(hello, socket, segment, Some(slot))
        };
        if let Err(error) = accept() {
            tracing::debug!(%peer, %error, "no shared memory");
        }
    }

    /// An acceptor has a `slot`.
    fn open(
        self: &Arc<Self>,
        peer: Hello,
        socket: UnixStream,
        segment: Arc<Segment>,
        slot: Option<ConnectionSlot>,
    ) -> io::Result<()> {
        let (socket, mut terms) = (socket.into_std()?, Terms::new(peer.stamp));
        (terms.dialled, terms.closes_the_others) = (slot.is_none(), true);
        let core = self.ni.open_connection(peer.id, terms, |existing| {
            let same_run = existing.connections.iter().filter(|other| other.stamp == peer.stamp);
            let has_room = same_run.count() < MOST_CONNECTIONS && !self.stopping.is_cancelled();
            if has_room { Verdict::Join } else { Verdict::Refuse }
        });
        let core = core.ok_or_else(|| io::Error::other("this end takes no more connections"))?;
        tracing::debug!(peer = %peer.id, "connected through shared memory");
        let side = if slot.is_some() { Side::Acceptor } else { Side::Dialler };
        let (exchange, shared) = (Exchange::new(core, segment, side), self.clone());
        self.ni.shard(self.ni.next_shard_index()).spawn(self.tasks.track_future(async move {
            connection::run(&shared.ni, exchange, socket, shared.options.timeout).await;
            drop(slot);
        }));
        // A shutdown that began meanwhile may have missed this connection.
        if self.stopping.is_cancelled() {
            self.ni.close_connections(&Closing::Drain(Error::shut_down()));
        }
        Ok(())
    }
}
