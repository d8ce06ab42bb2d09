//! From an interface and a peer's address to an id that is ready to connect.

use std::io;
use std::net::SocketAddrV4;
use std::ops::Range;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::O2ibOptions;
use crate::background::{Blocking, Job};
use crate::device::Port;
use crate::options::KERNEL_SERVICE;
use crate::verbs::{CmEvent, CmId};

/// For the kernel's part of each step.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
/// The ports below are left to a kernel LNet on this host, which cannot do without one.
const PRIVILEGED_PORTS: Range<u16> = 512..1024;

/// What a connection is to be like.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) port: Port,
    pub(crate) options: O2ibOptions,
    pub(crate) to: SocketAddrV4,
    /// Whether to take a port below 1024, if the process may.
    pub(crate) is_privileged: bool,
    pub(crate) highest_mtu: Option<u32>,
}

pub(crate) enum NoRoute {
    /// This host is short of something.
    Local(io::Error),
    Unreachable(CmEvent),
    Mtu(io::Error),
}

impl Route {
    /// Cancel-safe.
    pub(crate) async fn resolve(&self) -> Result<Blocking<CmId>, NoRoute> {
        let mut id = self.resolve_address().await?;
        let started = Job::start_dial(move || id.resolve_route(RESOLVE_TIMEOUT).map(|()| id));
        let id = resolved(started.await.map_err(unreachable)?).await?;
        let Some((path, mtu)) = id.path().zip(self.highest_mtu) else { return Ok(id) };
        // The request tells the peer the MTU from the kernel's copy of the path. That copy can be
        // set only on an id that has no route yet, so the first id serves just to find the path.
        let mut id = self.resolve_address().await?;
        id.run(move |id| id.set_path(path.limit_mtu(mtu))).await.map_err(NoRoute::Mtu)?;
        resolved(id).await
    }

    /// It can block.
    pub(crate) fn bound_id(&self) -> io::Result<CmId> {
        let mut id = match self.privileged_id()? {
            Some(id) => id,
            None => {
                let mut id = CmId::new(self.port.rdma)?;
                id.bind(SocketAddrV4::new(self.port.address, 0))?;
                id
            }
        };
        if let Some(tos) = self.options.tos {
            id.set_tos(tos)?;
        }
        self.port.set_ack_timeout(&mut id, &self.options);
        Ok(id)
    }

    async fn resolve_address(&self) -> Result<Blocking<CmId>, NoRoute> {
        let route = self.clone();
        let started = Job::start(move || {
            let mut id = Blocking::new(route.bound_id().map_err(NoRoute::Local)?);
            id.resolve_address(route.to, RESOLVE_TIMEOUT).map_err(unreachable)?;
            Ok(id)
        });
        resolved(started.await?).await
    }

    /// `None` if no such port is wanted, the process may not have one, or others listen on them all.
    fn privileged_id(&self) -> io::Result<Option<CmId>> {
        // Ids share these ports. They still take turns, since on iWARP a port is one of TCP's, and
        // serves only one connection to each peer.
        static TURN: AtomicU16 = AtomicU16::new(0);
        if !self.is_privileged {
            return Ok(None);
        }
        let mut id = CmId::new(self.port.rdma)?;
        id.share_port()?;
        for _ in PRIVILEGED_PORTS {
            let turn = TURN.fetch_add(1, Relaxed) % PRIVILEGED_PORTS.len() as u16;
            let port = PRIVILEGED_PORTS.end - 1 - turn;
            if port == KERNEL_SERVICE || port == self.options.service {
                continue;
            }
            match id.bind(SocketAddrV4::new(self.port.address, port)).map_err(|error| error.kind())
            {
                Ok(()) => return Ok(Some(id)),
                Err(io::ErrorKind::AddrInUse | io::ErrorKind::AddrNotAvailable) => {}
                Err(_) => break,
            }
        }
        Ok(None)
    }
}

async fn resolved(mut id: Blocking<CmId>) -> Result<Blocking<CmId>, NoRoute> {
    match id.next_event().await {
        CmEvent::AddressResolved | CmEvent::RouteResolved => Ok(id),
        event => Err(NoRoute::Unreachable(event)),
    }
}

fn unreachable(error: io::Error) -> NoRoute {
    NoRoute::Unreachable(CmEvent::Failed(error))
}
