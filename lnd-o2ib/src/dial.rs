//! Opening a connection.

use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::time::Duration;

use lnet_core::{Error, ErrorKind, Pid, ProcessId};
use tokio::time::{sleep, timeout};

use crate::connection;
use crate::device::{Port, local_failure};
use crate::local_ni::{LocalNi, Shift, names_no_port};
use crate::memory::RAISE_THE_LIMIT;
use crate::proto::handshake::{Agreement, Failure, Initiator};
use crate::proto::wire::{Detail, Reason, Reject};
use crate::setup::{Endpoint, retries, warn_of_mismatch};
use crate::verbs::{CmEvent, CmId, Watch};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
/// The ports below are left to a kernel LNet on this host, which cannot do without one.
const PRIVILEGED_PORTS: Range<u16> = 512..1024;
const KERNEL_SERVICE: u16 = 987;

// Reject reasons of InfiniBand's CM.
const INVALID_SERVICE_ID: i32 = 8;
const STALE_CONNECTION: i32 = 10;

/// Opens `conns_per_peer` connections side by side.
pub(crate) fn start(local_ni: &Arc<LocalNi>, peer: ProcessId) {
    let unfinished = Arc::new(AtomicU32::new(local_ni.options.conns_per_peer));
    for _ in 0..local_ni.options.conns_per_peer {
        let shard = local_ni.ni.next_shard_index();
        local_ni.ni.shard(shard).spawn(run(
            local_ni.clone(),
            peer,
            shard,
            unfinished.clone(),
            local_ni.shift(),
        ));
    }
}

/// Connects to `peer` and runs the connection. The last dial to end tells the core.
async fn run(
    local_ni: Arc<LocalNi>,
    peer: ProcessId,
    shard: usize,
    unfinished: Arc<AtomicU32>,
    mut shift: Shift,
) {
    let end = |result| {
        if unfinished.fetch_sub(1, Relaxed) == 1 {
            local_ni.ni.dial_ended(peer, result);
        }
    };
    let connected = async { Dial::new(&local_ni, peer, shard)?.connect().await };
    match shift.unless_stopped(connected).await.unwrap_or_else(|| Err(Error::shut_down())) {
        Ok((endpoint, agreement)) => {
            endpoint.check_path(&local_ni, peer, true);
            connection::run(&local_ni, endpoint, peer, agreement, || end(Ok(()))).await;
        }
        Err(error) => {
            tracing::debug!(%peer, %error, "cannot connect");
            end(Err(error));
        }
    }
}

struct Dial<'a> {
    local_ni: &'a LocalNi,
    port: Port,
    shard: usize,
    peer: ProcessId,
    address: SocketAddrV4,
    initiator: Initiator,
    /// Whether the last attempt came from a port below 1024.
    privileged: bool,
    /// Whether the peer may need one: it may be a kernel, or has rejected another port.
    wants_privileged: bool,
}

enum Attempt {
    Connected(Box<Endpoint>, Agreement),
    RetryAfter(Duration),
}

impl<'a> Dial<'a> {
    fn new(local_ni: &'a LocalNi, peer: ProcessId, shard: usize) -> Result<Self, Error> {
        let (IpAddr::V4(ip), Some(nid)) = (peer.nid.ip(), peer.nid.to_short()) else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("o2ib cannot reach {peer}, which has an IPv6 address"),
            ));
        };
        let Some(service) = peer.pid.port(local_ni.options.service) else {
            if !peer.pid.is_user() {
                return Err(names_no_port(peer.pid));
            }
            return Err(Error::new(
                ErrorKind::Refused,
                format!("{peer} has no connection to us, and listens nowhere"),
            )
            .with_fix("that process must connect first"));
        };
        let initiator = Initiator::new(local_ni.identity, nid, peer.pid);
        Ok(Self {
            local_ni,
            port: local_ni.port()?,
            shard,
            peer,
            address: SocketAddrV4::new(ip, service),
            initiator,
            privileged: false,
            wants_privileged: [local_ni.ni.pid(), peer.pid] == [Pid::LUSTRE; 2],
        })
    }

    async fn connect(mut self) -> Result<(Endpoint, Agreement), Error> {
        let patience = self.local_ni.options.handshake_timeout();
        loop {
            self.port.check_active()?;
            match timeout(patience, self.attempt()).await.map_err(|_| self.no_answer())?? {
                Attempt::Connected(endpoint, agreement) => return Ok((*endpoint, agreement)),
                Attempt::RetryAfter(pause) => sleep(pause).await,
            }
        }
    }

    async fn attempt(&mut self) -> Result<Attempt, Error> {
        let (id, watch) = self.resolve().await?;
        let endpoint =
            Endpoint::new(self.local_ni, &self.port, self.shard, id, watch, self.initiator.depth());
        let mut endpoint = endpoint.await.map_err(|failure| failure.error)?;
        endpoint
            .queue_pair
            .connect(&self.initiator.request(), retries(self.local_ni))
            .map_err(|error| self.local(&error))?;
        let step = match endpoint.next_event().await.map_err(|error| self.local(&error))? {
            CmEvent::Established(private_data) => self
                .initiator
                .handle_accept(&private_data)
                .map(|agreement| Attempt::Connected(Box::new(endpoint), agreement)),
            CmEvent::Rejected { private_data, .. } if Reject::decode(&private_data).is_ok() => {
                self.initiator.handle_reject(&private_data).map(Attempt::RetryAfter)
            }
            CmEvent::Rejected { status: STALE_CONNECTION, .. } => {
                self.initiator.handle_stale_connection().map(Attempt::RetryAfter)
            }
            CmEvent::Rejected { status, .. } => return Err(self.rejected_by_cm(status)),
            CmEvent::Failed(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(self.no_answer());
            }
            event => return Err(self.unreachable(event)),
        };
        if matches!(step, Err(Failure::Rejected(Reason::FATAL)))
            && self.local_ni.options.use_privileged_port
            && !std::mem::replace(&mut self.wants_privileged, true)
            && self.bind_privileged(&mut CmId::new(self.port.rdma).map_err(|e| self.local(&e))?)
        {
            return Ok(Attempt::RetryAfter(Duration::ZERO));
        }
        step.map_err(|failure| self.explain(failure))
    }

    /// An id with a route to the peer.
    async fn resolve(&mut self) -> Result<(CmId, Watch), Error> {
        let (mut id, watch) = self.resolve_address().await?;
        id.resolve_route(RESOLVE_TIMEOUT)
            .map_err(|error| self.unreachable(CmEvent::Failed(error)))?;
        self.resolved(&mut id, &watch).await?;
        let most = self.local_ni.options.ib_mtu.into_iter().chain(self.initiator.mtu()).min();
        let Some((path, mtu)) = id.path().zip(most) else { return Ok((id, watch)) };
        if self.initiator.mtu().is_some() {
            let what = format_args!(
                "that end carries RDMA packets of only {mtu} bytes, so the connection uses those"
            );
            warn_of_mismatch(self.local_ni, self.peer, what);
        }
        // The request tells the peer the MTU from the kernel's copy of the path. That copy can be
        // set only on an id that has no route yet, so the first id serves just to find the path.
        let (mut id, watch) = self.resolve_address().await?;
        id.set_path(path.limit_mtu(mtu)).map_err(|error| {
            Error::new(
                ErrorKind::Config,
                format!(
                    "an MTU of {mtu} cannot take effect on {}: {error}",
                    self.port.device.domain.name()
                ),
            )
            .with_fix("remove any ib_mtu, and lower the interface's MTU instead")
        })?;
        self.resolved(&mut id, &watch).await?;
        Ok((id, watch))
    }

    async fn resolve_address(&mut self) -> Result<(CmId, Watch), Error> {
        let (mut id, watch) = self.bound_id().map_err(|error| self.local(&error))?;
        id.resolve_address(self.address, RESOLVE_TIMEOUT)
            .map_err(|error| self.unreachable(CmEvent::Failed(error)))?;
        self.resolved(&mut id, &watch).await?;
        Ok((id, watch))
    }

    async fn resolved(&self, id: &mut CmId, watch: &Watch) -> Result<(), Error> {
        match id.next_event(watch).await.map_err(|error| self.local(&error))? {
            CmEvent::AddressResolved | CmEvent::RouteResolved => Ok(()),
            event => Err(self.unreachable(event)),
        }
    }

    fn bound_id(&mut self) -> io::Result<(CmId, Watch)> {
        let mut id = CmId::new(self.port.rdma)?;
        self.privileged = self.wants_privileged
            && self.local_ni.options.use_privileged_port
            && self.bind_privileged(&mut id);
        if !self.privileged {
            id.bind(SocketAddrV4::new(self.port.address, 0))?;
        }
        if let Some(tos) = self.local_ni.options.tos {
            id.set_tos(tos)?;
        }
        let watch = id.watch()?;
        Ok((id, watch))
    }

    /// False if the process may not have such a port, or all are taken.
    fn bind_privileged(&self, id: &mut CmId) -> bool {
        static TURN: AtomicU16 = AtomicU16::new(0);
        for _ in PRIVILEGED_PORTS {
            let port = PRIVILEGED_PORTS.end
                - 1
                - TURN.fetch_add(1, Relaxed) % PRIVILEGED_PORTS.len() as u16;
            if port == KERNEL_SERVICE || port == self.local_ni.options.service {
                continue;
            }
            match id.bind(SocketAddrV4::new(self.port.address, port)) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable
                    ) => {}
                result => return result.is_ok(),
            }
        }
        false
    }
}

/// Causes and fixes.
impl Dial<'_> {
    fn local(&self, error: &io::Error) -> Error {
        local_failure(&format!("connect to {}", self.peer), error)
    }

    fn unreachable(&self, event: CmEvent) -> Error {
        let reason = match event {
            CmEvent::Failed(error) => error.to_string(),
            CmEvent::DeviceRemoved => "the device was removed".into(),
            _ => "the connection manager gave up".into(),
        };
        let (peer, interface) = (self.peer, self.local_ni.ni.interface().name());
        Error::new(
            ErrorKind::Unreachable,
            format!("cannot reach {peer} from {interface}: {reason}"),
        )
        .with_fix(format!("check that `ping -I {interface} {}` works", self.address.ip()))
    }

    fn no_answer(&self) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{} does not answer RDMA connection requests", self.peer))
            .with_fix("check that `rdma link` there shows a device on that interface, and on RoCE that UDP port 4791 is open")
    }

    fn rejected_by_cm(&self, status: i32) -> Error {
        let (peer, port) = (self.peer, self.address.port());
        if status == INVALID_SERVICE_ID || status == -libc::ECONNREFUSED {
            return Error::new(
                ErrorKind::Refused,
                format!("nobody listens at {peer} (RDMA port {port})"),
            )
            .with_fix(format!(
                "start `lnet serve` there on network {}, or check the PID and the service port",
                peer.nid.net()
            ));
        }
        Error::new(ErrorKind::Rejected, format!("{peer} rejected the connection with CM reason {status}"))
            .with_fix(format!("check that it is LNet that listens on RDMA port {port} there, and that both ends have the same MTU"))
    }

    fn explain(&self, failure: Failure) -> Error {
        let (peer, nid, port) = (self.peer, self.peer.nid, self.address.port());
        let (kind, cause, fix) = match failure {
            Failure::Kernel => (
                ErrorKind::Rejected,
                format!("{nid} is a kernel LNet, which on o2ib would mistake PID {} for this host's kernel", self.local_ni.ni.pid()),
                "run as PID 12345, or reach it over tcp".into(),
            ),
            Failure::OtherPid(pid) => (ErrorKind::Refused, format!("RDMA port {port} of {nid} belongs to PID {pid}"), format!("address it as {pid}-{nid}")),
            Failure::Rejected(Reason::FATAL) if self.privileged => (
                ErrorKind::Rejected,
                format!("the LNet at {} has no NI {nid}, or does not let this NID in", self.address),
                "check the network's number in networks= on both hosts, and that peer's log".into(),
            ),
            Failure::Rejected(Reason::FATAL) => (
                ErrorKind::Rejected,
                format!("the LNet at {} has no NI {nid}, does not let this NID in, or requires a privileged port", self.address),
                "check the network's number in networks= on both hosts and that peer's log, or connect with use_privileged_port and CAP_NET_BIND_SERVICE".into(),
            ),
            Failure::AtLimit(Detail::LockedMemory) => (ErrorKind::Rejected, format!("{peer} has reached its locked-memory limit, and has no room for another connection"), format!("on that host, {RAISE_THE_LIMIT}")),
            Failure::AtLimit(Detail::Descriptors) => (ErrorKind::Rejected, format!("{peer} has no descriptors left for another connection"), "raise `ulimit -n` for that process".into()),
            Failure::AtLimit(Detail::Connections) => (ErrorKind::Rejected, format!("{peer} has reached a limit on its connections"), "lower `conns_per_peer` here, or raise the limit that its log names".into()),
            Failure::AtLimit(Detail::Peers) => (ErrorKind::Rejected, format!("{peer} has reached a limit on its peers"), "raise the limit that its log names".into()),
            Failure::AtLimit(_) | Failure::Rejected(Reason::NO_RESOURCES) => (ErrorKind::Rejected, format!("{peer} has no resources for another connection"), "its log names the limit: locked memory, descriptors, connections or peers".into()),
            Failure::Rejected(Reason::EARLY) => (ErrorKind::Rejected, format!("{peer} is still starting"), "try again".into()),
            Failure::Rejected(Reason(reason)) => (ErrorKind::Rejected, format!("{peer} rejected the connection with o2iblnd reason {reason}"), "see that peer's log".into()),
            Failure::Malformed(what) => (ErrorKind::Protocol, format!("{peer} answered with {what}"), format!("check that it is LNet that listens on RDMA port {port} there")),
            Failure::Mismatch => (ErrorKind::Protocol, format!("{peer} accepted the connection on terms that we did not offer"), "see that peer's log".into()),
        };
        Error::new(kind, cause).with_fix(fix)
    }
}
