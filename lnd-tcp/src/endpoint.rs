//! What the tasks of one NI share.

use std::sync::Arc;

use lnet_core::{ProcessId, driver::Ni};
use parking_lot::Mutex;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::TcpOptions;

pub(crate) struct Endpoint {
    pub(crate) ni: Ni,
    pub(crate) options: TcpOptions,
    pub(crate) bulk_pairs: usize,
    pub(crate) dials: TaskTracker,
    pub(crate) connections: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

/// The NIs that share a listener.
pub(crate) type Members = Arc<Mutex<Vec<Arc<Endpoint>>>>;

/// A process that an NI is connecting to.
pub(crate) struct Peer {
    pub(crate) id: ProcessId,
    pub(crate) endpoint: Arc<Endpoint>,
}

impl Endpoint {
    pub(crate) fn new(ni: Ni, options: TcpOptions) -> Arc<Self> {
        let (dials, connections, stopping) = Default::default();
        Arc::new(Self {
            bulk_pairs: bulk_pairs(&ni, &options),
            ni,
            options,
            dials,
            connections,
            stopping,
        })
    }

    pub(crate) fn id(&self) -> ProcessId {
        ProcessId::new(self.ni.nid(), self.ni.pid())
    }
}

fn bulk_pairs(ni: &Ni, options: &TcpOptions) -> usize {
    let speed =
        std::fs::read_to_string(format!("/sys/class/net/{}/speed", ni.interface().device()));
    let megabits: usize = speed.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0);
    let threads = ni.shard_count().max(tokio::runtime::Handle::current().metrics().num_workers());
    options.bulk_connections(megabits, threads)
}
