//! An NI's hold on its address: it listens there, and notices when the device goes and returns.

use std::io;
use std::net::SocketAddrV4;
use std::sync::{Arc, Weak};
use std::time::Duration;

use lnet_core::driver::PendingHandshakes;
use lnet_core::{Error, ErrorKind, Refusal};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::accept::{PendingRequest, origin};
use crate::background::Job;
use crate::device::{Port, local_failure};
use crate::local_ni::{LocalNi, TaskGuard, names_no_port};
use crate::proto::handshake::{NO_SUCH_NI, Request};
use crate::proto::patience::MOST_HANDSHAKES;
use crate::sys::Rdma;
use crate::verbs::{CmEvent, CmId, DeviceEvent, Events, forget_removed_devices};

const BACKLOG: i32 = 1024;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Two networks on one address have one port between them, and a request names its NID.
static LISTENERS: Mutex<Vec<Weak<Listener>>> = Mutex::new(Vec::new());

/// An NI's share of a listener, and its use of the device. Dropping it gives up both.
pub(crate) struct Membership {
    local_ni: Arc<LocalNi>,
    listener: Arc<Listener>,
}

/// Its members take turns to read it, so it outlives whichever NI made it.
struct Listener {
    address: SocketAddrV4,
    id: tokio::sync::Mutex<CmId>,
    local_nis: Mutex<Vec<Arc<LocalNi>>>,
    pending: PendingHandshakes,
    /// The device no longer serves the address.
    lost: watch::Sender<bool>,
}

/// Serves the NI's address until the NI stops.
pub(crate) async fn run(membership: Membership, mut shift: TaskGuard) {
    let local_ni = membership.local_ni.clone();
    let mut held = Some(membership);
    let serve = async {
        while let Some(membership) = &held {
            let rdma = local_ni.port().map(|port| port.rdma).ok();
            let reason = membership.serve().await;
            let cause = format!("RDMA on {} has stopped: {reason}", local_ni.ni.interface().name());
            let fix = "the NI resumes once `rdma link` shows its device again";
            local_ni.ni.set_fault(Some(Error::new(ErrorKind::Device, cause).with_fix(fix)));
            local_ni.queues.retire();
            leave(held.take(), local_ni.shift()).await;
            held = Some(rejoin(&local_ni, rdma).await);
            local_ni.ni.set_fault(None);
        }
    };
    shift.unless_stopped(serve).await;
    local_ni.queues.retire();
    leave(held, shift).await;
}

/// A shutdown waits for it, since it frees the port.
fn leave(membership: Option<Membership>, shift: TaskGuard) -> Job<()> {
    Job::start(move || drop((membership, shift)))
}

async fn rejoin(local_ni: &Arc<LocalNi>, rdma: Option<&'static Rdma>) -> Membership {
    loop {
        sleep(RETRY_INTERVAL / 2).await;
        let (local_ni, shift) = (local_ni.clone(), local_ni.shift());
        let attempt = move || {
            if let Some(rdma) = rdma {
                forget_removed_devices(rdma);
            }
            let port = LocalNi::open_port(&local_ni.ni, &local_ni.options);
            (port.and_then(|port| Membership::join(&local_ni, port)), shift)
        };
        if let (Ok(membership), _) = Job::start(attempt).await {
            return membership;
        }
    }
}

impl Membership {
    /// A PID without a port only binds, which is enough to hear of the device's removal.
    pub(crate) fn join(local_ni: &Arc<LocalNi>, port: Port) -> Result<Self, Error> {
        let pid = local_ni.ni.pid();
        let service = port.service_of(pid, &local_ni.options).or(pid.is_user().then_some(0));
        let address = SocketAddrV4::new(port.address, service.ok_or_else(|| names_no_port(pid))?);
        let mut listeners = LISTENERS.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        let shared = listeners
            .iter()
            .filter_map(Weak::upgrade)
            .find(|listener| listener.admits(local_ni, address));
        let listener = match shared {
            Some(listener) => listener,
            None => {
                let listener = Arc::new(
                    Listener::new(&port, address, local_ni)
                        .map_err(|error| explain(local_ni, address, &error))?,
                );
                listeners.push(Arc::downgrade(&listener));
                listener
            }
        };
        local_ni.set_port(Some(port));
        listener.local_nis.lock().push(local_ni.clone());
        Ok(Self { local_ni: local_ni.clone(), listener })
    }

    /// Returns only when the address is lost, with the reason.
    async fn serve(&self) -> String {
        let mut lost = self.listener.lost.subscribe();
        tokio::select! {
            _ = lost.wait_for(|&lost| lost) => "its address is no longer served".into(),
            () = self.local_ni.replaced.notified() => {
                self.listener.lost.send_replace(true);
                "its interface was deleted and made again".into()
            }
            reason = self.take_requests() => reason.into(),
            reason = self.follow_device() => reason.unwrap_or_else(|error| error.to_string()),
        }
    }

    async fn take_requests(&self) -> &'static str {
        let mut listening = self.listener.id.lock().await;
        let reason = loop {
            match listening.next_event().await {
                CmEvent::ConnectRequest(id, private_data) => {
                    if let Some(applicant) = self.screen(id, &private_data).await {
                        applicant.accept(&self.listener.pending).await;
                    }
                }
                CmEvent::DeviceRemoved => break "the device was removed",
                CmEvent::AddressChanged => break "its address moved to another device",
                _ => {}
            }
        };
        self.listener.lost.send_replace(true);
        reason
    }

    /// Finds the NI that a request is for, and has it judged.
    fn screen(&self, mut id: CmId, private_data: &[u8]) -> Job<Option<PendingRequest>> {
        let found = Request::decode(private_data)
            .ok_or("its request is not o2iblnd's, version 0x12")
            .and_then(|request| match self.listener.ni_for(request.to.nid) {
                Some(local_ni) => Ok((local_ni, request)),
                None => Err("it asks for an NID that is not on this address"),
            });
        let ni = self.local_ni.ni.clone();
        Job::start(move || match found {
            Ok((local_ni, request)) => PendingRequest::screen(local_ni, id, &request),
            Err(what) => {
                ni.refuse(Refusal::Handshake, origin(&id), what);
                id.reject(&NO_SUCH_NI.encode());
                None
            }
        })
    }

    /// Takes the NI down and up with its port. An InfiniBand port can stop being active while its
    /// interface keeps the carrier. Returns when the device fails.
    async fn follow_device(&self) -> io::Result<String> {
        let port = self.local_ni.port().map_err(io::Error::other)?;
        let (events, mut failed) =
            (Events::new(&port.device.domain)?, port.device.failed.subscribe());
        // Connections that close wait for events, so reading those waits for nothing.
        let read_events = async {
            loop {
                let has_failed = matches!(events.next().await, DeviceEvent::Failed);
                port.device.failed.send_modify(|failed| *failed |= has_failed);
                if has_failed {
                    return;
                }
            }
        };
        let follow_port = async {
            while !*failed.borrow_and_update() {
                let asked = port.clone();
                let fault = Job::start(move || asked.check_active().err()).await;
                // Not every driver reports a port's return.
                let patience = if fault.is_some() { RETRY_INTERVAL } else { Duration::MAX };
                self.local_ni.ni.set_fault(fault);
                let _ = timeout(patience, failed.changed()).await;
            }
        };
        tokio::select! {
            () = read_events => {}
            () = follow_port => {}
        }
        self.listener.lost.send_replace(true);
        Ok(format!("{} reported a fatal error", port.device.domain.name()))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.listener.local_nis.lock().retain(|local_ni| !Arc::ptr_eq(local_ni, &self.local_ni));
        self.local_ni.set_port(None);
    }
}

impl Listener {
    fn new(port: &Port, address: SocketAddrV4, local_ni: &LocalNi) -> io::Result<Self> {
        let mut id = CmId::new(port.rdma)?;
        id.bind(address)?;
        if address.port() != 0 {
            // Accepted iWARP connections inherit it.
            local_ni.options.tos.map_or(Ok(()), |tos| id.set_tos(tos))?;
            id.listen(BACKLOG)?;
        }
        Ok(Self {
            address,
            id: tokio::sync::Mutex::new(id),
            local_nis: Mutex::default(),
            pending: PendingHandshakes::new(local_ni.ni.limits().handshakes.min(MOST_HANDSHAKES)),
            lost: watch::Sender::new(false),
        })
    }

    /// Only another NI of the same node may share the port.
    fn admits(&self, local_ni: &LocalNi, address: SocketAddrV4) -> bool {
        let sibling = |other: &Arc<LocalNi>| {
            other.ni.stamp() == local_ni.ni.stamp() && other.ni.nid() != local_ni.ni.nid()
        };
        self.address == address && !*self.lost.borrow() && self.local_nis.lock().iter().all(sibling)
    }

    fn ni_for(&self, nid: u64) -> Option<Arc<LocalNi>> {
        self.local_nis.lock().iter().find(|local_ni| local_ni.identity.endpoint.nid == nid).cloned()
    }
}

fn explain(local_ni: &LocalNi, address: SocketAddrV4, error: &io::Error) -> Error {
    let (port, nid) = (address.port(), local_ni.ni.nid());
    match error.kind() {
        // The kernel says "not available" when the holder has bound but does not listen.
        io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable => Error::new(
            ErrorKind::PortInUse,
            format!("RDMA port {port} of {nid} is in use"),
        )
        .with_fix(
            "choose another PID, or stop the LNet that `rdma resource show cm_id` lists there",
        ),
        io::ErrorKind::PermissionDenied => Error::new(
            ErrorKind::PortNotPermitted,
            format!("this process may not listen on RDMA port {port}"),
        )
        .with_fix("choose a PID from 1024 up other than 12345, or run with CAP_NET_BIND_SERVICE"),
        _ => local_failure(&format!("listen on RDMA port {port} of {nid}"), error),
    }
}
