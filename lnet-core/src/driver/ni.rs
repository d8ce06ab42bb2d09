use std::{
    fmt,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use ipnet::IpNet;

use super::{ConnectionSlot, Header, Shard, Sink, Source, Stamp};
use crate::{
    Error, Limits, Nid, Pid, ProcessId, Refusal,
    node::{NiState, Watcher},
};

/// The host interface behind an NI.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    nid: Nid,
    name: String,
    prefix_len: u8,
    pub(super) numa_nodes: Vec<usize>,
}

impl Interface {
    /// The interface `name`, which has `nid`'s address in a subnet of `prefix_len` bits.
    pub fn new(nid: Nid, name: impl Into<String>, prefix_len: u8) -> Self {
        Self { nid, name: name.into(), prefix_len, numa_nodes: Vec::new() }
    }

    /// Has [workers](crate::NodeBuilder::workers) on these NUMA nodes serve the NI, in place of
    /// those on its device's node. Nodes on which this process may not run are passed over.
    #[must_use]
    pub fn with_numa_nodes(self, nodes: impl IntoIterator<Item = usize>) -> Self {
        Self { numa_nodes: nodes.into_iter().collect(), ..self }
    }

    /// The NI's NID.
    pub fn nid(&self) -> Nid {
        self.nid
    }

    /// The interface's name, such as `ens2`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The length of its subnet's prefix, in bits.
    pub fn prefix_len(&self) -> u8 {
        self.prefix_len
    }

    /// Whether `other`'s address is in the interface's subnet.
    pub fn shares_subnet(&self, other: Nid) -> bool {
        IpNet::new(self.nid.ip(), self.prefix_len).is_ok_and(|subnet| subnet.contains(&other.ip()))
    }
}

/// A driver's handle to the core, for one local NI. Clones are cheap.
#[derive(Clone)]
pub struct Ni(pub(crate) Arc<NiState>);

impl Ni {
    /// The NI's NID.
    pub fn nid(&self) -> Nid {
        self.0.interface.nid
    }

    /// This process's PID, which also says [where it listens](Pid::port).
    pub fn pid(&self) -> Pid {
        self.0.core.pid
    }

    /// The stamp for this run's handshakes.
    pub fn stamp(&self) -> Stamp {
        self.0.core.stamp
    }

    /// The host interface.
    pub fn interface(&self) -> &Interface {
        &self.0.interface
    }

    /// This NI's shard at `index`, which wraps round.
    pub fn shard(&self, index: usize) -> &Shard {
        self.0.shards.get(index)
    }

    /// How many shards serve this NI. At least 1.
    pub fn shard_count(&self) -> usize {
        self.0.shards.len()
    }

    /// The index of the shard whose turn it is to take a new peer.
    pub fn next_shard_index(&self) -> usize {
        self.0.shards.next_index()
    }

    /// The node's limits. A driver keeps to [`Limits::handshakes`] itself.
    pub fn limits(&self) -> &Limits {
        &self.0.core.limits
    }

    /// Decides on a connection that comes from `address` and claims to be `peer`'s, by the node's
    /// [`Admission`](crate::Admission) and its limits on connections and peers.
    ///
    /// Keep the slot for as long as the connection lasts. A refusal has been counted and logged.
    pub fn admit(&self, peer: ProcessId, address: IpAddr) -> Result<ConnectionSlot, Refusal> {
        self.0.admit(peer, address)?;
        self.0.take_slot(peer, address)
    }

    /// Counts something that the driver has refused or closed, and logs it at a bounded rate as
    /// "refused `peer` (`cause`): `detail`". `peer` is a process, or an address if none is known.
    ///
    /// It takes no lock that outlasts the call, and runs no handler. The driver also reports the
    /// errors of [`Self::receive`] and its like here, as [`Refusal::Protocol`].
    pub fn refuse(&self, cause: Refusal, peer: impl fmt::Display, detail: impl fmt::Display) {
        self.0.refuse(cause, &peer, &detail);
    }

    /// Reports a header that the directly connected process `from` sent.
    ///
    /// With a sink, put the first [`Sink::len`] bytes of the payload in it, discard the rest and
    /// finish it; the length may be 0. With `None`, discard the whole payload. After an error,
    /// close the connection.
    pub fn receive(&self, from: ProcessId, header: &Header) -> Result<Option<Sink>, Error> {
        match self.0.receive(from, header, None, None) {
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
        self.0.receive(from, header, None, Some(context.waker()))
    }

    /// [`Self::poll_receive`] and [`Sink::finish_with`] in one step, which is cheaper, for a
    /// message whose whole `payload` is in memory. Its handler runs inside the call.
    pub fn poll_deliver(
        &self,
        context: &mut Context<'_>,
        from: ProcessId,
        header: &Header,
        payload: &[u8],
    ) -> Poll<Result<(), Error>> {
        match self.0.receive(from, header, Some(payload), Some(context.waker())) {
            Poll::Ready(Ok(Some(sink))) => sink.finish_with(payload),
            Poll::Ready(Ok(None)) => {}
            Poll::Ready(Err(error)) => return Poll::Ready(Err(error)),
            Poll::Pending => return Poll::Pending,
        }
        Poll::Ready(Ok(()))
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
        self.0.receive_direct_get(from, header)
    }

    /// Reports that established connections to `peer` have closed, for whatever reason.
    ///
    /// Operations that were sent there and still await a response fail with `error`.
    pub fn peer_lost(&self, peer: ProcessId, error: Error) {
        self.0.peer_lost(peer, error);
    }

    /// Reports that the device has failed or gone, or with `None` that it is back. Meanwhile
    /// messages take other NIs where they can.
    pub fn set_fault(&self, fault: Option<Error>) {
        self.0.set_fault(Watcher::Driver, fault);
    }
}

impl fmt::Debug for Ni {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ni({}-{})", self.pid(), self.nid())
    }
}
