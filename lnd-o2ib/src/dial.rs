//! Opening a connection.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lnet_core::{Error, ErrorKind, Pid, ProcessId};
use tokio::time::{sleep, timeout};

use crate::background::{Blocking, Job};
use crate::connection;
use crate::device::local_failure;
use crate::local_ni::{LocalNi, TaskGuard, names_no_port};
use crate::memory::RAISE_THE_LIMIT;
use crate::proto::handshake::{Agreement, Failure, Initiator};
use crate::proto::wire::{Detail, Reason, Reject};
use crate::route::{NoRoute, Route};
use crate::setup::{Endpoint, retries, warn_of_mismatch};
use crate::verbs::{CmEvent, CmId};

// Reject reasons of InfiniBand's CM.
const INVALID_SERVICE_ID: i32 = 8;
const STALE_CONNECTION: i32 = 10;

/// Opens `conns_per_peer` connections side by side.
pub(crate) fn start(local_ni: &Arc<LocalNi>, peer: ProcessId) {
    let unfinished = Arc::new(AtomicU32::new(local_ni.options.conns_per_peer));
    for _ in 0..local_ni.options.conns_per_peer {
        let dial = run(local_ni.clone(), peer, unfinished.clone(), local_ni.shift());
        local_ni.ni.shard(0).spawn(dial);
    }
}

/// Connects to `peer` and starts the connection. The last dial to end tells the core.
async fn run(
    local_ni: Arc<LocalNi>,
    peer: ProcessId,
    unfinished: Arc<AtomicU32>,
    mut shift: TaskGuard,
) {
    let ni = local_ni.ni.clone();
    let end = move |result| {
        if unfinished.fetch_sub(1, Relaxed) == 1 {
            ni.dial_ended(peer, result);
        }
    };
    let connected = async { Dial::new(&local_ni, peer)?.connect().await };
    match shift.unless_stopped(connected).await.unwrap_or_else(|| Err(Error::shut_down())) {
        Ok((endpoint, agreement)) => {
            connection::start(local_ni, endpoint, peer, agreement, move || end(Ok(())));
        }
        Err(error) => {
            tracing::debug!(%peer, %error, "cannot connect");
            local_ni.known_peers.lock().handle_failed_dial(peer);
            end(Err(error));
        }
    }
}

struct Dial<'a> {
    local_ni: &'a Arc<LocalNi>,
    peer: ProcessId,
    route: Route,
    initiator: Initiator,
    /// How long an answer may take.
    patience: Duration,
    /// Whether the last attempt came from a port below 1024.
    privileged: bool,
}

enum Attempt {
    Connected(Box<Blocking<Endpoint>>, Agreement),
    RetryAfter(Duration),
}

impl<'a> Dial<'a> {
    fn new(local_ni: &'a Arc<LocalNi>, peer: ProcessId) -> Result<Self, Error> {
        let (IpAddr::V4(ip), Some(nid)) = (peer.nid.ip(), peer.nid.to_short()) else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("o2ib cannot reach {peer}, which has an IPv6 address"),
            ));
        };
        let (port, options) = (local_ni.port()?, local_ni.options.clone());
        let Some(service) = port.service_of(peer.pid, &options) else {
            if !peer.pid.is_user() {
                return Err(names_no_port(peer.pid));
            }
            return Err(Error::new(
                ErrorKind::Refused,
                format!("{peer} does not listen for connections, and has opened none to this node"),
            )
            .with_fix("that process must connect first"));
        };
        let (known, patience) = (local_ni.known_peers.lock(), options.patience());
        let may_be_kernel = [local_ni.ni.pid(), peer.pid] == [Pid::LUSTRE; 2];
        let route = Route {
            port,
            to: SocketAddrV4::new(ip, service),
            is_privileged: may_be_kernel && options.use_privileged_port,
            highest_mtu: options.ib_mtu,
            options,
        };
        Ok(Self {
            local_ni,
            peer,
            route,
            initiator: known.initiator(local_ni.identity, peer, nid),
            patience: if known.contains(peer) { patience.redial } else { patience.first_dial },
            privileged: false,
        })
    }

    async fn connect(mut self) -> Result<(Blocking<Endpoint>, Agreement), Error> {
        let (mut endpoint, agreement) = loop {
            let port = self.route.port.clone();
            Job::start(move || port.check_active()).await?;
            match self.attempt().await? {
                Attempt::Connected(endpoint, agreement) => break (*endpoint, agreement),
                Attempt::RetryAfter(pause) => sleep(pause).await,
            }
        };
        let (local_ni, peer) = (self.local_ni.clone(), self.peer);
        local_ni.known_peers.lock().handle_dialled(peer, &self.initiator, &agreement);
        let finish = move |endpoint: &mut Endpoint| {
            endpoint.queue_pair.shorten_peer_pause();
            endpoint.check_path(&local_ni, peer, true);
        };
        endpoint.run(finish).await;
        Ok((endpoint, agreement))
    }

    async fn attempt(&mut self) -> Result<Attempt, Error> {
        let (id, depth) = (self.resolve().await?, self.local_ni.identity.deepest);
        self.privileged = id.local_port() < 1024;
        let endpoint = Endpoint::new(self.local_ni, &self.route.port, id, depth).await;
        let mut endpoint = endpoint.map_err(|failure| failure.shortage.error)?;
        let (request, retries) = (self.initiator.request(), retries(self.local_ni));
        let answered = async {
            // Soft-iWARP makes its TCP connection within the call.
            let connect = move || endpoint.queue_pair.connect(&request, retries).map(|()| endpoint);
            let mut endpoint = Job::start_dial(connect).await?;
            let answer = poll_fn(|cx| endpoint.poll_event(cx)).await;
            Ok((endpoint, answer))
        };
        let answered = timeout(self.patience, answered).await.map_err(|_| self.no_answer())?;
        let (endpoint, answer) = answered.map_err(|error| self.unsent(error))?;
        let step = match answer {
            CmEvent::Established(private_data) => match self.initiator.handle_accept(&private_data)
            {
                Ok(agreement) => return Ok(Attempt::Connected(Box::new(endpoint), agreement)),
                Err(failure) => Err(failure),
            },
            CmEvent::Rejected { private_data, .. } if Reject::decode(&private_data).is_ok() => {
                self.initiator.handle_reject(&private_data)
            }
            CmEvent::Rejected { status: STALE_CONNECTION, .. } => {
                self.initiator.handle_stale_connection()
            }
            CmEvent::Rejected { status, .. } => return Err(self.rejected_by_cm(status)),
            CmEvent::Failed(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(self.no_answer());
            }
            event => return Err(self.unreachable(event)),
        };
        // The next attempt can have this one's place and memory.
        Job::start(move || drop(endpoint)).await;
        if step == Err(Failure::Rejected(Reason::FATAL)) && self.turn_privileged().await {
            return Ok(Attempt::RetryAfter(Duration::ZERO));
        }
        step.map(Attempt::RetryAfter).map_err(|failure| self.explain(failure))
    }

    /// An id with a route to the peer.
    async fn resolve(&mut self) -> Result<Blocking<CmId>, Error> {
        if let Some(mtu) = self.initiator.mtu() {
            let mtu = self.route.highest_mtu.map_or(mtu, |own| own.min(mtu));
            self.route.highest_mtu = Some(mtu);
            let what = format_args!(
                "that end carries RDMA packets of only {mtu} bytes, so the connection uses those"
            );
            warn_of_mismatch(self.local_ni, self.peer, what);
        }
        let patience = self.route.options.patience().redial;
        match timeout(patience, self.route.resolve()).await {
            Ok(Ok(id)) => Ok(id),
            Ok(Err(NoRoute::Local(error))) => Err(self.local(&error)),
            Ok(Err(NoRoute::Unreachable(event))) => Err(self.unreachable(event)),
            Ok(Err(NoRoute::Mtu(error))) => {
                let (mtu, device) = (self.route.highest_mtu, self.route.port.device.domain.name());
                let mtu = mtu.unwrap_or_default();
                let cause = format!("an MTU of {mtu} cannot take effect on {device}: {error}");
                Err(Error::new(ErrorKind::Config, cause)
                    .with_fix("remove any ib_mtu, and lower the interface's MTU instead"))
            }
            Err(_) => {
                let cause =
                    format!("librdmacm found no route to {} within {patience:.0?}", self.peer);
                Err(Error::new(ErrorKind::Unreachable, cause).with_fix(
                    "if `ibacm` runs on this host and not on its peers, stop it with \
                     `systemctl disable --now ibacm.socket ibacm`",
                ))
            }
        }
    }

    /// Returns whether the next attempt will be the first from a port below 1024.
    async fn turn_privileged(&mut self) -> bool {
        if !self.route.options.use_privileged_port || self.route.is_privileged {
            return false;
        }
        self.route.is_privileged = true;
        let route = self.route.clone();
        Job::start(move || route.bound_id().is_ok_and(|id| id.local_port() < 1024)).await
    }
}

/// Causes and fixes.
impl Dial<'_> {
    fn local(&self, error: &io::Error) -> Error {
        local_failure(&format!("connect to {}", self.peer), error)
    }

    fn unsent(&self, error: io::Error) -> Error {
        match error.raw_os_error() {
            Some(libc::ECONNREFUSED) => self.rejected_by_cm(-libc::ECONNREFUSED),
            Some(libc::ETIMEDOUT) => self.no_answer(),
            Some(libc::EHOSTUNREACH | libc::ENETUNREACH) => {
                self.unreachable(CmEvent::Failed(error))
            }
            _ => self.local(&error),
        }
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
        .with_fix(format!("check that `ping -I {interface} {}` works", self.route.to.ip()))
    }

    fn no_answer(&self) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{} does not answer RDMA connection requests", self.peer))
            .with_fix("check that `rdma link` there shows a device on that interface, and on RoCE that UDP port 4791 is open")
    }

    fn rejected_by_cm(&self, status: i32) -> Error {
        let (peer, port) = (self.peer, self.route.to.port());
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
        let (peer, nid, port) = (self.peer, self.peer.nid, self.route.to.port());
        let (kind, cause, fix) = match failure {
            Failure::Kernel => (
                ErrorKind::Rejected,
                format!("{nid} is a kernel LNet, which on o2ib would mistake PID {} for this host's kernel", self.local_ni.ni.pid()),
                "run as root, so that this process can be PID 12345 or use this host's kernel LNet".into(),
            ),
            Failure::OtherPid(pid) => (ErrorKind::Refused, format!("RDMA port {port} of {nid} belongs to PID {pid}"), format!("address it as {pid}-{nid}")),
            Failure::Rejected(Reason::FATAL) if self.privileged => (
                ErrorKind::Rejected,
                format!("the LNet at {} has no NI {nid}, or does not let this NID in", self.route.to),
                "check the network's number in networks= on both hosts, and that peer's log".into(),
            ),
            Failure::Rejected(Reason::FATAL) => (
                ErrorKind::Rejected,
                format!("the LNet at {} has no NI {nid}, does not let this NID in, or requires a privileged port", self.route.to),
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
