//! What the tasks of one NI share.

use std::future::Future;
use std::sync::{Arc, Once};

use lnet_core::driver::Ni;
use lnet_core::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::O2ibOptions;
use crate::device::Port;
use crate::proto::handshake::Identity;
use crate::proto::known_peers::KnownPeers;
use crate::proto::wire::Endpoint;
use crate::queues::Queues;

pub(crate) struct LocalNi {
    pub(crate) ni: Ni,
    pub(crate) options: O2ibOptions,
    pub(crate) identity: Identity,
    pub(crate) queues: Queues,
    pub(crate) known_peers: Mutex<KnownPeers>,
    pub(crate) warned_of_mismatch: Once,
    pub(crate) warned_of_mtu: Once,
    pub(crate) warned_of_tos: Once,
    /// Its interface has been deleted and made again.
    pub(crate) replaced: Notify,
    /// `None` while the device is away, and after a shutdown.
    port: Mutex<Option<Port>>,
    /// Every task holds a receiver, so this also tells when the last has ended.
    pub(crate) stopping: watch::Sender<bool>,
}

/// A task's part in the NI's life: a shutdown interrupts it, and waits until it is dropped.
pub(crate) struct TaskGuard(watch::Receiver<bool>);

impl LocalNi {
    pub(crate) fn new(ni: Ni, options: O2ibOptions, port: &Port) -> Arc<Self> {
        let endpoint = Endpoint {
            nid: ni.nid().to_short().expect("a port has an IPv4 address"),
            stamp: ni.stamp().get(),
        };
        let (depth, deepest) = port.depths(&options);
        Arc::new(Self {
            identity: Identity { endpoint, depth, deepest, checksum: options.cksum },
            queues: Queues::default(),
            known_peers: Mutex::default(),
            ni,
            options,
            warned_of_mismatch: Once::new(),
            warned_of_mtu: Once::new(),
            warned_of_tos: Once::new(),
            replaced: Notify::new(),
            port: Mutex::new(None),
            stopping: watch::Sender::new(false),
        })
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

    pub(crate) fn shift(&self) -> TaskGuard {
        TaskGuard(self.stopping.subscribe())
    }
}

impl TaskGuard {
    /// `None` if the NI stops first.
    pub(crate) async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.0.wait_for(|&stopping| stopping) => None,
            output = work => Some(output),
        }
    }
}

pub(crate) fn names_no_port(pid: lnet_core::Pid) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("PID {pid} names no port of its own"))
        .with_fix("the process on the service port is PID 12345")
}
