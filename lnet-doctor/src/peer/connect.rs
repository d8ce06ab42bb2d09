//! Why a neighbour did not answer a ping. Only now are bare connections tried, since a kernel
//! logs each of them.

use std::{io, net::SocketAddr, time::Duration};

use lnd_tcp::TcpOptions;
use lnet_core::{Error, ErrorKind, Pid, driver::Interface};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpSocket, TcpStream};

use super::{Hop, failed};
use crate::{Finding, System};

/// Linux sends a second SYN after a second.
const PATIENCE: Duration = Duration::from_millis(1500);

/// `is_up` says that the host has answered some packet.
pub(super) async fn explain(
    hop: &Hop<'_>,
    error: &Error,
    is_up: bool,
    black_hole: Option<String>,
) -> Finding {
    if hop.is_o2ib() { rdma(hop, error, is_up, black_hole) } else { tcp(hop, error, is_up).await }
}

async fn tcp(hop: &Hop<'_>, error: &Error, is_up: bool) -> Finding {
    if matches!(error.kind(), ErrorKind::Rejected | ErrorKind::Protocol) {
        return failed("handshake", error);
    }
    let (ip, ports) = (hop.to.nid.ip(), ports(hop));
    let attempt = async |index: usize| match ports.get(index) {
        Some(&port) => Some((port, connect(hop.ni, (ip, port).into()).await.map(drop))),
        None => None,
    };
    let (first, second) = tokio::join!(attempt(0), attempt(1));
    let attempts: Vec<_> = first.into_iter().chain(second).collect();
    if let Some((port, _)) = attempts.iter().find(|(_, result)| result.is_ok()) {
        return after_connecting(hop, error, *port);
    }
    let is_refusal = |result: &io::Result<()>| {
        result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    let silent: Vec<_> = attempts.iter().filter(|(_, result)| !is_refusal(result)).collect();
    let Some((port, result)) = silent.first() else { return failed("connect", error) };
    let is_up = is_up || silent.len() < attempts.len();
    if let Some(absent) = absent(hop, is_up) {
        return absent;
    }
    let how = match result {
        Err(error) if error.kind() != io::ErrorKind::TimedOut => {
            format!("a firewall rejects it ({error})")
        }
        _ => "a firewall drops it".into(),
    };
    let ports: Vec<_> = silent.iter().map(|(port, _)| port.to_string()).collect();
    let fix = format!(
        "open TCP port {} on both hosts and between them, as with sudo firewall-cmd --add-port={port}/tcp; see `sudo nft list ruleset`",
        ports.join(" or ")
    );
    let state = if is_up { "is up" } else { "answers ARP, or lately did" };
    Finding::fail(format!("connect: {ip} {state}, but TCP port {port} is filtered: {how}"), fix)
}

fn after_connecting(hop: &Hop<'_>, error: &Error, port: u16) -> Finding {
    let to = hop.to;
    match error.kind() {
        _ if hop.has_sent() => Finding::fail(
            format!("ping: {to} completed the handshake, but did not answer ({})", error.cause()),
            "see its log, and `lnet fault drop show` there",
        ),
        ErrorKind::Refused => Finding::fail(
            format!(
                "connect: TCP port {port} of {to} refused one connection and took the next, so its server has just started"
            ),
            "try again",
        ),
        ErrorKind::TimedOut => Finding::fail(
            format!(
                "handshake: TCP port {port} of {to} takes the connection, and then says nothing"
            ),
            format!(
                "see with `sudo ss -ltnp sport = {port}` there that the program is LNet, and is not stopped"
            ),
        ),
        _ => failed("handshake", error),
    }
}

fn rdma(hop: &Hop<'_>, error: &Error, is_up: bool, black_hole: Option<String>) -> Finding {
    let finding = match error.kind() {
        ErrorKind::Refused => return failed("connect", error),
        ErrorKind::Rejected | ErrorKind::Protocol => failed("handshake", error),
        _ if hop.has_sent() => failed("ping", error),
        ErrorKind::Unreachable | ErrorKind::TimedOut => absent(hop, is_up).unwrap_or_else(|| {
            Finding::fail(
                format!("connect: {} is there, but does not answer RDMA connection requests", hop.to.nid.ip()),
                "see that `rdma link` there shows a device on that interface; on RoCE, that both use \
                 the same version, that UDP port 4791 is open, and that the fabric carries its `tos`; on InfiniBand, that both are in one partition",
            )
        }),
        _ => return failed("connect", error),
    };
    match black_hole {
        Some(fix) => {
            Finding::fail(format!("{}; the MTU mismatch is the likely cause", finding.found), fix)
        }
        None => finding,
    }
}

/// The finding, if there is no sign of the host at all.
fn absent(hop: &Hop<'_>, is_up: bool) -> Option<Finding> {
    let (ip, name) = (hop.to.nid.ip(), hop.ni.name());
    let arp = System::current().answers_arp(hop.router.unwrap_or(ip), name);
    let cause = match (hop.router, arp) {
        _ if is_up => return None,
        (None, Some(true)) => return None,
        (None, Some(false)) => {
            format!("{ip} does not answer ARP on {name}: it is down, or on another link or VLAN")
        }
        (Some(router), Some(false)) => {
            format!("the IP router {router} does not answer ARP on {name}")
        }
        _ => format!(
            "nothing comes back from {ip}: it is down, has no route back, or is behind a firewall"
        ),
    };
    let fix = format!("check the address, and run `lnet doctor {}` there", hop.ni.nid());
    Some(Finding::fail(format!("connect: {cause}"), fix))
}

/// The TCP ports on which the far end may listen.
pub(super) fn ports(hop: &Hop<'_>) -> Vec<u16> {
    let well_known =
        hop.setup.config.lnet().accept_port.unwrap_or(TcpOptions::default().accept_port);
    let pids = hop.to.pid.map_or(vec![Pid::LUSTRE, Pid::FALLBACK], |pid| vec![pid]);
    pids.into_iter().filter_map(|pid| pid.port(well_known)).collect()
}

pub(super) async fn connect(ni: &Interface, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpSocket::from_std_stream(bound(ni, Type::STREAM, None)?.into());
    let connected = tokio::time::timeout(PATIENCE, socket.connect(to)).await;
    connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// A socket that leaves the way the NI's own do.
pub(super) fn bound(ni: &Interface, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
    let address = SocketAddr::new(ni.nid().ip(), 0);
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), protocol)?;
    // Before Linux 5.7 this needs CAP_NET_RAW. The bound address then has to do.
    let _ = socket.bind_device(Some(ni.device().as_bytes()));
    socket.bind(&address.into())?;
    Ok(socket)
}
