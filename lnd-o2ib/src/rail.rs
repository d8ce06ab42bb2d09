//! One running NI.

use std::future::Future;
use std::pin::Pin;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use lnet_core::driver::{Ni, Outgoing, Pulse, Region, Transport, TransportInfo};
use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::connection::Connection;
use crate::device::Port;
use crate::listener::{self, Membership};
use crate::peers::{Peers, Routed};
use crate::proto::handshake::Identity;
use crate::proto::wire::Endpoint;
use crate::{O2ibOptions, dial, memory};

/// How long a shutdown waits for transfers that are under way.
const DRAIN: Duration = Duration::from_secs(1);

pub(crate) struct Rail {
    pub(crate) ni: Ni,
    pub(crate) options: O2ibOptions,
    pub(crate) identity: Identity,
    pub(crate) warned_of_mismatch: Once,
    pub(crate) warned_of_mtu: Once,
    pub(crate) warned_of_tos: Once,
    /// Its interface has been deleted and made again.
    pub(crate) replaced: Notify,
    /// `None` while the device is away, and after a shutdown.
    port: Mutex<Option<Port>>,
    peers: Peers,
    /// Every task holds a receiver, so this also tells when the last has ended.
    stopping: watch::Sender<bool>,
    this: Weak<Self>,
}

/// A task's part in the rail's life: a shutdown interrupts it, and waits until it is dropped.
pub(crate) struct Shift(watch::Receiver<bool>);

impl Rail {
    pub(crate) fn start(ni: Ni, options: O2ibOptions) -> Result<Arc<Self>, Error> {
        options.check()?;
        let port = Self::open_port(&ni, &options)?;
        let endpoint = Endpoint {
            nid: ni.nid().to_short().expect("a port has an IPv4 address"),
            stamp: ni.stamp().get(),
        };
        let rail = Arc::new_cyclic(|this| Self {
            identity: Identity {
                endpoint,
                depth: port.max_depth(&options),
                checksum: options.cksum,
            },
            ni,
            options,
            warned_of_mismatch: Once::new(),
            warned_of_mtu: Once::new(),
            warned_of_tos: Once::new(),
            replaced: Notify::new(),
            port: Mutex::new(None),
            peers: Peers::default(),
            stopping: watch::Sender::new(false),
            this: this.clone(),
        });
        let membership = Membership::join(&rail, port)?;
        rail.ni.shard(0).spawn(listener::run(membership, rail.shift()));
        Ok(rail)
    }

    pub(crate) fn open_port(ni: &Ni, options: &O2ibOptions) -> Result<Port, Error> {
        Port::open(ni.interface().name(), ni.nid().ip(), options)
    }

    pub(crate) fn port(&self) -> Result<Port, Error> {
        self.port.lock().clone().ok_or_else(|| {
            Error::new(
                ErrorKind::Device,
                format!("the RDMA device of {} has gone", self.ni.interface().name()),
            )
            .with_fix("the NI resumes once `rdma link` shows it again")
        })
    }

    pub(crate) fn set_port(&self, port: Option<Port>) {
        *self.port.lock() = port;
    }

    /// Puts a new connection to use. If the peer has restarted, it replaces the earlier ones.
    pub(crate) fn adopt(&self, peer: ProcessId, connection: &Arc<Connection>) {
        let stale = self.peers.remove_other_runs(peer, connection.stamp);
        if !stale.is_empty() {
            let error = Error::new(ErrorKind::ConnectionLost, format!("{peer} has restarted"));
            stale.iter().for_each(|connection| connection.abort(error.clone()));
            self.ni.peer_lost(peer, error);
        }
        for message in self.peers.insert(peer, connection.clone()) {
            self.send(message);
        }
        // A shutdown that began meanwhile has missed this connection.
        if *self.stopping.borrow() {
            connection.drain(Instant::now());
        }
    }

    /// Takes a closing connection out of use.
    pub(crate) fn forget(&self, peer: ProcessId, connection: &Arc<Connection>, reason: &Error) {
        if self.peers.remove(peer, connection) {
            self.ni.peer_lost(peer, reason.clone());
        }
    }

    /// `error` is `None` if the connection has been adopted.
    pub(crate) fn dial_ended(&self, peer: ProcessId, error: Option<Error>) {
        for message in self.peers.dial_ended(peer) {
            match &error {
                Some(error) => message.finish(Err(error.clone())),
                None => self.send(message),
            }
        }
    }

    fn dial(&self, peer: ProcessId) {
        let rail = self.this.upgrade().expect("the caller holds the rail");
        for _ in 0..self.options.conns_per_peer {
            let index = self.ni.next_shard_index();
            self.ni.shard(index).spawn(dial::run(rail.clone(), peer, index, self.shift()));
        }
    }

    /// Whether a run of the peer other than `stamp` has a connection.
    pub(crate) fn knows_another_run(&self, peer: ProcessId, stamp: u64) -> bool {
        self.peers.connections_to(peer).iter().any(|connection| connection.stamp != stamp)
    }

    pub(crate) fn shift(&self) -> Shift {
        Shift(self.stopping.subscribe())
    }
}

impl Transport for Rail {
    fn send(&self, mut message: Outgoing) {
        if let Err(error) = message.header().encode_short() {
            return message.finish(Err(error));
        }
        let peer = message.next_hop();
        loop {
            if let Some(connection) = self.peers.next_connection(peer) {
                let Err(returned) = connection.send(message) else { return };
                message = returned;
                continue;
            }
            // Held from before the check, so that a shutdown waits for the dial that may follow.
            let shift = self.shift();
            if *shift.0.borrow() {
                return message.finish(Err(Error::shut_down()));
            }
            match self.peers.wait_for_connection(peer, message, self.options.conns_per_peer) {
                Routed::Connected(returned) => message = returned,
                Routed::Waiting => return,
                Routed::Dial => return self.dial(peer),
            }
        }
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        (info.rdma, info.host_interface) = (true, true);
        info.credits = self.options.credits;
        info.peer_credits = self.options.peer_credits;
        if let Ok(port) = self.port() {
            info.device = Some(port.device.domain.name().to_owned());
            info.software_device = port.device.domain.is_software();
            // Less the rings of one more peer, which may dial us as we dial it.
            let rings = 2
                * self.options.conns_per_peer as usize
                * port.shape(self.identity.depth).locked_bytes();
            info.registered_limit = memory::capacity().map(|bytes| bytes.saturating_sub(rings));
        }
        info
    }

    fn pulse(&self, peer: ProcessId, within: Duration) -> Pulse {
        let connections = self.peers.connections_to(peer);
        let pulses: Vec<_> =
            connections.iter().map(|connection| connection.pulse(within)).collect();
        let known = [Pulse::Moving, Pulse::Unknown, Pulse::Waiting];
        known.into_iter().find(|pulse| pulses.contains(pulse)).unwrap_or(Pulse::Unknown)
    }

    fn disconnect(&self, peer: ProcessId, reason: &Error) {
        for connection in self.peers.connections_to(peer) {
            connection.abort(reason.clone());
        }
        for message in self.peers.take_waiting(peer) {
            message.finish(Err(reason.clone()));
        }
    }

    fn interface_replaced(&self) {
        self.replaced.notify_waiters();
    }

    fn register(&self, region: &Region) -> Result<(), Error> {
        self.port()?.device.registry.register(region)
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            self.stopping.send_replace(true);
            let deadline = Instant::now() + DRAIN;
            self.peers.connections().iter().for_each(|connection| connection.drain(deadline));
            self.stopping.closed().await;
        })
    }
}

impl Shift {
    /// `None` if the rail stops first.
    pub(crate) async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.0.wait_for(|&stopping| stopping) => None,
            output = work => Some(output),
        }
    }
}
