//! Connecting from a port below 1024, which a kernel demands, or else from any.
//!
//! There are few such ports, and NFS needs them too. So one of our own acceptors that takes any port
//! says so in the first handshake, and the connections to it then come from high ones.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    ops::Range,
    sync::{Arc, LazyLock},
    time::Duration,
};

use lnet_core::{Error, Pid, ProcessId};
use nix::sys::socket::{setsockopt, sockopt::IpBindAddressNoPort};
use parking_lot::Mutex;
use tokio::{
    net::{TcpSocket, TcpStream},
    time::{Instant, timeout},
};

use crate::{
    endpoint::{Endpoint, Peer},
    failure,
    io::{Dialler, Source},
    socket,
};

const LOW_PORTS: Range<u16> = 512..1024;
/// How long after a vain search of all low ports a connection tries only a few.
const RESPITE: Duration = Duration::from_secs(2);
const FEW: usize = 2;

/// When all low ports were last found in use between two addresses. Each try costs a socket, and
/// the process's nodes all draw on the same ports.
static USED_UP: LazyLock<Mutex<HashMap<(IpAddr, SocketAddr), Instant>>> =
    LazyLock::new(Mutex::default);

/// Dials with the kernel's sockets.
pub(crate) struct KernelDialler(pub(crate) Arc<Endpoint>);

impl Dialler for KernelDialler {
    type Socket = TcpStream;

    async fn connect(
        &self,
        id: ProcessId,
        address: SocketAddr,
        wants_low_port: bool,
    ) -> Result<(TcpStream, Source), Error> {
        connect(&Peer { id, endpoint: self.0.clone() }, address, wants_low_port).await
    }
}

async fn connect(
    peer: &Peer,
    address: SocketAddr,
    wants_low_port: bool,
) -> Result<(TcpStream, Source), Error> {
    if !wants_low_port {
        return connect_from_any(peer, address, Source::High).await;
    }
    let (interface, options) = (peer.endpoint.ni.interface(), &peer.endpoint.options);
    // Holding a well-known port would keep a server from starting.
    let reserved = [address.port(), options.accept_port, options.accept_port_bulk.unwrap_or(0)];
    let ends = (interface.nid().ip(), address);
    let first = fastrand::usize(..LOW_PORTS.len());
    let ports = LOW_PORTS.cycle().skip(first).take(LOW_PORTS.len());
    let mut source = Source::Overflow;
    'search: {
        for (tried, port) in ports.filter(|port| !reserved.contains(port)).enumerate() {
            if tried >= FEW && USED_UP.lock().get(&ends).is_some_and(|at| at.elapsed() < RESPITE) {
                break 'search;
            }
            match connect_from(peer, port, address).await? {
                Ok(stream) => return Ok((stream, Source::Low)),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    source = Source::Unprivileged;
                    break 'search;
                }
                Err(_) => tokio::task::consume_budget().await,
            }
        }
        let mut used_up = USED_UP.lock();
        used_up.retain(|_, at| at.elapsed() < RESPITE);
        used_up.insert(ends, Instant::now());
    }
    if address.is_ipv6() && peer.id.pid == Pid::LUSTRE {
        return Err(failure::ipv6_needs_low_port(peer.id));
    }
    connect_from_any(peer, address, source).await
}

async fn connect_from_any(
    peer: &Peer,
    address: SocketAddr,
    source: Source,
) -> Result<(TcpStream, Source), Error> {
    match connect_from(peer, 0, address).await? {
        Ok(stream) => Ok((stream, source)),
        Err(_) => Err(failure::no_source_port(peer.id)),
    }
}

/// The inner error means that `port` cannot be had.
async fn connect_from(
    peer: &Peer,
    port: u16,
    address: SocketAddr,
) -> Result<io::Result<TcpStream>, Error> {
    let (interface, options) = (peer.endpoint.ni.interface(), &peer.endpoint.options);
    let socket = TcpSocket::from_std_stream(socket::open(interface, options)?.into());
    if port == 0 {
        // A port that `bind` picks serves no other peer, not even in TIME_WAIT.
        let _ = setsockopt(&socket, IpBindAddressNoPort, &true);
    }
    match socket.bind(SocketAddr::new(interface.nid().ip(), port)) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => {
            return Err(failure::unusable(interface, &error));
        }
        Err(error) => return Ok(Err(error)),
        Ok(()) => {}
    }
    let connected = timeout(options.accept_timeout, socket.connect(address)).await;
    match connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Err(error) if error.kind() != io::ErrorKind::AddrNotAvailable => {
            Err(failure::cannot_connect(peer.id, address, interface, &error))
        }
        result => Ok(result),
    }
}
