//! The links, what is wrong with them, and the ports that run on them.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lnet_core::{
    Error, ErrorKind, Nid, ProcessId,
    driver::{Header, Ni},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

use super::backlog::Backlog;
use crate::{
    journal::Journal,
    topology::{Fabric, NOWHERE, Topology},
};

pub(crate) struct Network {
    pub(super) journal: Arc<Journal>,
    pub(super) links: BTreeMap<Nid, Arc<Cable>>,
    /// When a message for [`NOWHERE`] last moved.
    looped: Mutex<Option<Instant>>,
}

pub(crate) struct Cable {
    pub(super) fabric: Fabric,
    pub(crate) condition: Mutex<Condition>,
    pub(super) port: Mutex<Option<Arc<Port>>>,
    pub(super) requests: Mutex<Backlog>,
    /// When it has sent the bulk data that it has been given.
    idle_at: Mutex<Instant>,
}

/// One running NI.
pub(crate) struct Port {
    pub(super) network: Arc<Network>,
    pub(super) link: Arc<Cable>,
    pub(super) ni: Ni,
    /// Takes the far ends of new pipes, whose type depends on the driver.
    pub(super) backlog: mpsc::UnboundedSender<Box<dyn Any + Send>>,
    /// A `watch` would wake its tasks in a random order, and no seed could be replayed.
    pub(super) resets: Arc<Notify>,
    /// The messages that its o2ib connections have taken and not finished, without pings.
    pub(super) unfinished: Mutex<BTreeMap<ProcessId, u32>>,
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
            let link = Cable {
                fabric: *fabric.expect("every network has a fabric"),
                condition: Mutex::default(),
                port: Mutex::default(),
                requests: Mutex::default(),
                idle_at: Mutex::new(Instant::now()),
            };
            (nid, Arc::new(link))
        };
        let links = topology.hosts.iter().flat_map(|host| &host.nids).map(link).collect();
        Arc::new(Self { journal, links, looped: Mutex::default() })
    }

    pub(crate) fn link(&self, nid: Nid) -> &Cable {
        &self.links[&nid]
    }

    /// Whether a message has gone round the routing loop in the last `period`.
    pub(crate) fn has_looped(&self, period: Duration) -> bool {
        self.looped.lock().is_some_and(|last| last.elapsed() < period)
    }

    pub(super) fn record(&self, from: ProcessId, to: Nid, header: &Header) {
        let (source, destination) = (header.source(), header.destination());
        if destination.nid.net() == NOWHERE {
            *self.looped.lock() = Some(Instant::now());
        }
        let kind = ["ACK", "PUT", "GET", "REPLY"][header.message_type() as usize];
        self.journal.record(kind, ((from, to), (source, destination), header.payload_len()));
        self.journal.tally().messages += 1;
    }
}

impl Cable {
    pub(crate) fn port(&self) -> Option<Arc<Port>> {
        self.port.lock().clone()
    }

    pub(super) fn is_frozen(&self) -> bool {
        self.condition.lock().frozen > 0
    }

    /// Rolls the dice for one packet to `other`.
    pub(super) fn reaches(&self, other: &Self, journal: &Journal) -> bool {
        let (near, far) = (self.condition.lock(), other.condition.lock());
        let loss = near.loss_percent + far.loss_percent;
        near.down + near.dark + far.down + far.dark == 0
            && near.partitions == far.partitions
            && (loss == 0 || journal.rng().u32(..100) >= loss)
    }

    pub(super) fn latency(&self, other: &Self) -> Duration {
        self.fabric.latency + self.condition.lock().delay + other.condition.lock().delay
    }

    /// Books the link for `len` bytes, and returns when the last of them leaves.
    pub(super) fn book(&self, len: usize) -> Instant {
        let mut idle_at = self.idle_at.lock();
        let first = Instant::now().max(*idle_at);
        let nanos = len as u64 * 1_000_000_000 / self.fabric.bytes_per_second;
        *idle_at = first + Duration::from_nanos(nanos);
        *idle_at
    }
}

impl Port {
    /// Tells the core whether the link has a carrier.
    pub(crate) fn report_carrier(&self) {
        let is_down = self.link.condition.lock().down > 0;
        self.ni.set_fault(is_down.then(|| self.no_carrier()));
    }

    /// Breaks every connection.
    pub(crate) fn reset(&self) {
        self.resets.notify_waiters();
    }

    /// Stops for good, without sending what is queued.
    pub(crate) fn stop(&self) {
        self.stop_listening();
        self.reset();
    }

    pub(super) fn stop_listening(&self) {
        self.link.port.lock().take_if(|port| std::ptr::eq(&**port, self));
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.link.port().is_none_or(|port| !std::ptr::eq(&*port, self))
    }

    pub(super) fn id(&self) -> ProcessId {
        ProcessId::new(self.ni.nid(), self.ni.pid())
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.network.journal
    }

    pub(super) fn no_carrier(&self) -> Error {
        Error::new(ErrorKind::Device, format!("{} has no carrier", self.ni.nid()))
    }

    /// Whether the process has lately been frozen. A real one would count no silence meanwhile, but
    /// here its timers run on.
    pub(super) fn was_frozen(&self, within: Duration) -> bool {
        let condition = self.link.condition.lock();
        condition.frozen > 0 || condition.thawed.is_some_and(|thawed| thawed.elapsed() < within)
    }
}
