//! One running NI.

use std::{future::Future, pin::Pin, sync::Arc, time::Duration};

use dashmap::DashMap;
use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{Ni, Outgoing, Pulse, Transport, TransportInfo},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    TcpOptions,
    listen::{self, Membership},
    peer::Peer,
    socket,
};

/// How long a shutdown lets a handshake finish. A kernel logs an error for each that is cut off.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(200);

pub(crate) struct TcpTransport {
    endpoint: Arc<Endpoint>,
    listeners: Vec<Membership>,
}

pub(crate) struct Endpoint {
    pub(crate) ni: Ni,
    pub(crate) options: TcpOptions,
    pub(crate) bulk_pairs: usize,
    pub(crate) peers: DashMap<ProcessId, Arc<Peer>, foldhash::fast::RandomState>,
    pub(crate) dials: TaskTracker,
    pub(crate) connections: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl TcpTransport {
    pub(crate) fn start(ni: Ni, options: TcpOptions) -> Result<Self, Error> {
        options.check()?;
        socket::check(ni.interface(), &options)?;
        let endpoint = Arc::new(Endpoint {
            bulk_pairs: bulk_pairs(&ni, &options),
            ni,
            options,
            peers: DashMap::default(),
            dials: TaskTracker::new(),
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        Ok(Self { listeners: listen::join(&endpoint)?, endpoint })
    }
}

impl Transport for TcpTransport {
    fn send(&self, mut message: Outgoing) {
        // A peer that is being forgotten hands the message back.
        while let Some(returned) = self.endpoint.peer(message.next_hop()).send(message) {
            message = returned;
        }
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        info.credits = self.endpoint.options.credits;
        info.peer_credits =
            self.endpoint.options.peer_credits.min(info.credits.unwrap_or(u32::MAX));
        info.host_interface = true;
        info
    }

    fn pulse(&self, peer: ProcessId, within: Duration) -> Pulse {
        self.endpoint.known_peer(peer).map_or(Pulse::Unknown, |peer| peer.pulse(within))
    }

    fn disconnect(&self, peer: ProcessId, reason: &Error) {
        self.endpoint.known_peer(peer).into_iter().for_each(|peer| peer.disconnect(reason));
    }

    fn interface_replaced(&self) {
        for listener in &self.listeners {
            listener.reopen();
        }
        let name = self.endpoint.ni.interface().name();
        let reason = Error::new(ErrorKind::ConnectionLost, format!("{name} was deleted"));
        for peer in self.endpoint.known_peers() {
            peer.disconnect(&reason);
        }
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            let Endpoint { dials, connections, stopping, .. } = &*self.endpoint;
            for listener in &self.listeners {
                listener.leave().await;
            }
            dials.close();
            let _ = tokio::time::timeout(HANDSHAKE_GRACE, dials.wait()).await;
            stopping.cancel();
            dials.wait().await;
            for peer in self.endpoint.known_peers() {
                peer.close(Error::shut_down());
            }
            connections.close();
            connections.wait().await;
        })
    }
}

/// A runtime that ends without a shutdown drops the dials, whose peers would then never leave.
impl Drop for TcpTransport {
    fn drop(&mut self) {
        self.endpoint.stopping.cancel();
        for peer in self.endpoint.known_peers() {
            peer.disconnect(&Error::shut_down());
        }
        self.endpoint.peers.clear();
    }
}

impl Endpoint {
    pub(crate) fn id(&self) -> ProcessId {
        ProcessId::new(self.ni.nid(), self.ni.pid())
    }

    pub(crate) fn peer(self: &Arc<Self>, id: ProcessId) -> Arc<Peer> {
        let new = || self.peers.entry(id).or_insert_with(|| Peer::new(self.clone(), id)).clone();
        self.known_peer(id).unwrap_or_else(new)
    }

    fn known_peers(&self) -> Vec<Arc<Peer>> {
        self.peers.iter().map(|peer| peer.clone()).collect()
    }

    fn known_peer(&self, id: ProcessId) -> Option<Arc<Peer>> {
        self.peers.get(&id).map(|peer| peer.clone())
    }
}

fn bulk_pairs(ni: &Ni, options: &TcpOptions) -> usize {
    let speed = std::fs::read_to_string(format!("/sys/class/net/{}/speed", ni.interface().name()));
    let megabits: usize = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let threads = ni.shard_count().max(tokio::runtime::Handle::current().metrics().num_workers());
    options.bulk_connections(megabits, threads)
}
