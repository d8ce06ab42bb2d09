//! The simulated network, and its driver.
//!
//! A [`Link`] is a host's cable, and outlives restarts. A [`Port`] is the NI that one run of a node
//! has on it. A socket is one end of a connection between two ports.

mod port;
mod receive;
mod send;
mod socket;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lnet_core::{
    Error, NetType, Nid, ProcessId,
    driver::{Driver, Header, Ni, Transport},
};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use port::Port;

use crate::{
    journal::Journal,
    topology::{Fabric, NOWHERE, Topology},
};

pub(crate) struct Network {
    journal: Arc<Journal>,
    links: BTreeMap<Nid, Arc<Link>>,
    /// When a message for [`NOWHERE`] last moved.
    looped: Mutex<Option<Instant>>,
}

pub(crate) struct Link {
    fabric: Fabric,
    pub(crate) condition: Mutex<Condition>,
    port: Mutex<Option<Arc<Port>>>,
    /// When it has sent the bulk data that it has been given.
    idle_at: Mutex<Instant>,
}

/// What is wrong with a link. Faults overlap, so each is counted.
#[derive(Default)]
pub(crate) struct Condition {
    /// It has no carrier, and its node knows.
    pub(crate) down: u32,
    /// It drops everything, and nobody is told.
    pub(crate) dark: u32,
    /// Its process neither reads nor writes, while its host still answers.
    pub(crate) frozen: u32,
    pub(crate) thawed: Option<Instant>,
    pub(crate) loss_percent: u32,
    pub(crate) delay: Duration,
    /// The partitions that it is inside.
    pub(crate) partitions: BTreeSet<u64>,
}

impl Network {
    pub(crate) fn new(journal: Arc<Journal>, topology: &Topology) -> Arc<Self> {
        let link = |&nid: &Nid| {
            let fabric = topology.fabrics.iter().find(|fabric| fabric.net == nid.net());
            let link = Link {
                fabric: *fabric.expect("every network has a fabric"),
                condition: Mutex::default(),
                port: Mutex::default(),
                idle_at: Mutex::new(Instant::now()),
            };
            (nid, Arc::new(link))
        };
        let links = topology.hosts.iter().flat_map(|host| &host.nids).map(link).collect();
        Arc::new(Self { journal, links, looped: Mutex::default() })
    }

    pub(crate) fn driver(self: &Arc<Self>, net_type: NetType) -> impl Driver {
        Adapter { network: self.clone(), net_type }
    }

    pub(crate) fn link(&self, nid: Nid) -> &Link {
        &self.links[&nid]
    }

    /// Whether a message has gone round the routing loop in the last `period`.
    pub(crate) fn has_looped(&self, period: Duration) -> bool {
        self.looped.lock().is_some_and(|last| last.elapsed() < period)
    }

    fn record(&self, from: ProcessId, to: Nid, header: &Header) {
        let (source, destination) = (header.source(), header.destination());
        if destination.nid.net() == NOWHERE {
            *self.looped.lock() = Some(Instant::now());
        }
        let kind = ["ACK", "PUT", "GET", "REPLY"][header.message_type() as usize];
        self.journal.record(kind, ((from, to), (source, destination), header.payload_len()));
        self.journal.tally().messages += 1;
    }
}

impl Link {
    pub(crate) fn port(&self) -> Option<Arc<Port>> {
        self.port.lock().clone()
    }

    fn is_frozen(&self) -> bool {
        self.condition.lock().frozen > 0
    }

    /// Rolls the dice for one packet to `other`.
    fn reaches(&self, other: &Self, journal: &Journal) -> bool {
        let (near, far) = (self.condition.lock(), other.condition.lock());
        let loss = near.loss_percent + far.loss_percent;
        near.down + near.dark + far.down + far.dark == 0
            && near.partitions == far.partitions
            && (loss == 0 || journal.rng().u32(..100) >= loss)
    }

    fn latency(&self, other: &Self) -> Duration {
        self.fabric.latency + self.condition.lock().delay + other.condition.lock().delay
    }

    /// Books the link for `len` bytes, and returns when the first and the last of them leave.
    fn book(&self, len: usize) -> (Instant, Instant) {
        let mut idle_at = self.idle_at.lock();
        let first = Instant::now().max(*idle_at);
        let nanos = len as u64 * 1_000_000_000 / self.fabric.bytes_per_second;
        *idle_at = first + Duration::from_nanos(nanos);
        (first, *idle_at)
    }
}

struct Adapter {
    network: Arc<Network>,
    net_type: NetType,
}

impl Driver for Adapter {
    fn net_type(&self) -> NetType {
        self.net_type
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let link = self.network.links[&ni.nid()].clone();
        let port = Port::new(self.network.clone(), link.clone(), ni);
        *link.port.lock() = Some(port.clone());
        Ok(port)
    }
}
