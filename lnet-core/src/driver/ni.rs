use std::{
    fmt,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use super::{Connection, Outgoing, Sink, Source};
use crate::{
    Error, Limits, NetType, Nid, Pid, ProcessId, Refusal,
    address::{Interface, Stamp},
    engine::{
        admit, interfaces, loss,
        ni::DownReporter,
        path::{Core, LocalNi, Path},
        trust,
    },
    guard::ConnectionSlot,
    header::Header,
    path::{Closing, Existing, Terms, Verdict},
    shards::Shard,
    transport::Transport,
};

/// Carries messages over one type of network.
pub trait Driver: Send + Sync + 'static {
    /// The type of network.
    fn net_type(&self) -> NetType;

    /// Brings up one NI. When this returns, the NI listens if its PID has a port.
    ///
    /// It is called inside a tokio runtime. Run tasks on the NI's [shards](Ni::shard).
    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error>;
}

/// A driver's handle to the core, for one local NI. Clones are cheap.
#[derive(Clone)]
pub struct Ni {
    pub(crate) core: Arc<Core>,
    pub(crate) local: Arc<LocalNi>,
}

impl Ni {
    /// The NI's NID.
    pub fn nid(&self) -> Nid {
        self.local.nid()
    }

    /// This process's PID, which also says [where it listens](Pid::port).
    pub fn pid(&self) -> Pid {
        self.core.pid
    }

    /// The stamp for this run's handshakes.
    pub fn stamp(&self) -> Stamp {
        self.core.stamp
    }

    /// The host interface.
    pub fn interface(&self) -> &Interface {
        &self.local.interface
    }

    /// This NI's shard at `index`, which wraps round.
    pub fn shard(&self, index: usize) -> &Shard {
        self.local.shards.get(index)
    }

    /// How many shards serve this NI. At least 1.
    pub fn shard_count(&self) -> usize {
        self.local.shards.len()
    }

    /// The index of the shard whose turn it is to take a new peer.
    pub fn next_shard_index(&self) -> usize {
        self.local.shards.next_index()
    }

    /// The node's limits. A driver keeps to [`Limits::handshakes`] with
    /// [`PendingHandshakes`](super::PendingHandshakes).
    pub fn limits(&self) -> &Limits {
        &self.core.limits
    }

    /// Decides on a connection that comes from `address` and claims to be `peer`'s, by the node's
    /// [`Admission`](crate::Admission) and its limits on connections and peers.
    ///
    /// Keep the slot for as long as the connection lasts. A refusal has been counted and logged.
    pub fn admit(&self, peer: ProcessId, address: IpAddr) -> Result<ConnectionSlot, Refusal> {
        trust::admit(&self.core, &self.local, peer, address)
    }

    /// Counts something that the driver has refused or closed, and logs it at a bounded rate as
    /// "refused `peer` (`cause`): `detail`". `peer` is a process, or an address if none is known.
    ///
    /// It takes no lock that outlasts the call, and runs no handler. The driver also reports the
    /// errors of [`Self::receive`] and its like here, as [`Refusal::Protocol`].
    pub fn refuse(&self, cause: Refusal, peer: impl fmt::Display, detail: impl fmt::Display) {
        self.local.refuse(cause, &peer, &detail);
    }

    /// Adds to [`Statistics::zero_copy_bytes`](crate::Statistics::zero_copy_bytes).
    pub fn count_zero_copy(&self, bytes: usize) {
        self.local.counters.local().count_zero_copy(bytes);
    }

    /// Puts a connection to `peer` to use, unless `judge` refuses it or the NI has stopped.
    ///
    /// `judge` settles races: nothing about the peer's connections changes between what it sees and
    /// its verdict. It must not call the core.
    pub fn open_connection(
        &self,
        peer: ProcessId,
        terms: Terms,
        judge: impl FnOnce(&Existing) -> Verdict,
    ) -> Option<Connection> {
        Connection::open(self.path(peer)?, terms, judge)
    }

    /// The connections to `peer` as they are now.
    pub fn existing(&self, peer: ProcessId) -> Existing {
        let of = |path: Arc<Path>| path.look(|state| state.connections.existing());
        self.local.known_path(peer).map(of).unwrap_or_default()
    }

    /// Has [`Transport::connect`] called although no message waits, unless there is a connection or
    /// a dial.
    pub fn dial(&self, peer: ProcessId) {
        if let Some(path) = self.path(peer) {
            path.change(|state| state.connections.dial());
        }
    }

    /// Ends what [`Transport::connect`] began. With an error, the messages that still have no
    /// connection fail with it. Otherwise the core asks again if there are any.
    pub fn dial_ended(&self, peer: ProcessId, result: Result<(), Error>) {
        let Some(path) = self.local.known_path(peer) else { return };
        let Err(error) = result else {
            return path.change(|state| state.connections.handle_dial_ended());
        };
        let mut waiting = Vec::new();
        self.take_waiting(peer, &mut waiting);
        for message in waiting {
            message.finish(Err(error.clone()));
        }
    }

    /// Ends what [`Transport::connect`] began, and adds the messages that wait to `messages`, for a
    /// driver that sends without a connection.
    pub fn take_waiting(&self, peer: ProcessId, messages: &mut Vec<Outgoing>) {
        let Some(path) = self.local.known_path(peer) else { return };
        path.change(|state| {
            let (id, waiting) = (state.connections.new_id(), state.connections.take_waiting());
            messages.extend(waiting.map(|message| Outgoing::new(path.clone(), id, message)));
            state.connections.handle_dial_ended();
        });
    }

    /// Tells all of the NI's connections to close.
    pub fn close_connections(&self, closing: &Closing) {
        for path in self.local.all_paths() {
            match closing {
                Closing::Abort(reason) => loss::reset(&path, reason),
                Closing::Drain(_) => path.change(|state| state.connections.close_all(closing)),
            }
        }
    }

    /// Reports a header that the directly connected process `from` sent. A [`Batch`](super::Batch)
    /// does the same for less, where there is a [`Connection`].
    ///
    /// With a sink, put the first [`Sink::len`] bytes of the payload in it, discard the rest and
    /// finish it; the length may be 0. With `None`, discard the whole payload. After an error,
    /// close the connection.
    pub fn receive(&self, from: ProcessId, header: &Header) -> Result<Option<Sink>, Error> {
        match self.receive_with(from, header, None) {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(None),
        }
    }

    /// The same, for a driver that can leave a payload with its sender for a while.
    ///
    /// It is pending only on a router, for a payload above 4 KiB, while `from` has used up its
    /// share of the buffers. [`Self::receive`] drops such a message.
    pub fn poll_receive(
        &self,
        context: &mut Context<'_>,
        from: ProcessId,
        header: &Header,
    ) -> Poll<Result<Option<Sink>, Error>> {
        self.receive_with(from, header, Some(context.waker()))
    }

    /// Reports a GET whose data the driver will write straight into the initiator's
    /// [sink](super::Outgoing::direct_sink), so that no REPLY is sent.
    ///
    /// `None` means that nothing matched. After an error, close the connection.
    pub fn receive_direct_get(
        &self,
        from: ProcessId,
        header: &Header,
    ) -> Result<Option<Source>, Error> {
        self.path(from).map_or(Ok(None), |path| Source::find(&path, header, &mut false))
    }

    /// Reports that `peer` has gone, for a driver that has no [`Connection`] to drop.
    ///
    /// Operations that were sent there and still await a response fail with `error`.
    pub fn peer_lost(&self, peer: ProcessId, error: Error) {
        loss::peer_lost(&self.core, &self.local, peer, error);
    }

    /// Reports that the device has failed or gone, or with `None` that it is back. Meanwhile
    /// messages take other NIs where they can.
    pub fn set_fault(&self, fault: Option<Error>) {
        interfaces::set_fault(&self.core, &self.local, DownReporter::Driver, fault);
    }

    fn path(&self, peer: ProcessId) -> Option<Arc<Path>> {
        Path::find(&self.core, &self.local, peer)
    }

    fn receive_with(
        &self,
        from: ProcessId,
        header: &Header,
        waker: Option<&Waker>,
    ) -> Poll<Result<Option<Sink>, Error>> {
        let Some(path) = self.path(from) else { return Poll::Ready(Ok(None)) };
        admit::receive(&path, header, None, waker, &mut false)
            .map_ok(|expected| Some(Sink::new(path, expected?)))
    }
}

impl fmt::Debug for Ni {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ni({}-{})", self.pid(), self.nid())
    }
}
