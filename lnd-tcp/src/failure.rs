//! Turns the system's errors into ones that name a cause and a fix.

use std::{io, net::SocketAddr, time::Duration};

use lnet_core::{Error, ErrorKind, Pid, ProcessId, driver::Interface};

pub(crate) fn cannot_listen(
    address: SocketAddr,
    interface: &Interface,
    error: &io::Error,
) -> Error {
    let (port, name) = (address.port(), interface.name());
    match error.kind() {
        io::ErrorKind::AddrInUse => {
            Error::new(ErrorKind::PortInUse, format!("TCP port {port} on {name} is in use"))
                .with_fix(format!(
                    "stop the program that `ss -ltnp sport = {port}` shows, or take another PID"
                ))
        }
        io::ErrorKind::PermissionDenied => Error::new(
            ErrorKind::PortNotPermitted,
            format!("this user may not bind TCP port {port}"),
        )
        .with_fix("run as root or with CAP_NET_BIND_SERVICE, or take a PID above 1023"),
        _ => unusable(interface, error),
    }
}

pub(crate) fn unusable(interface: &Interface, error: &io::Error) -> Error {
    let (name, nid) = (interface.name(), interface.nid());
    if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
        return Error::new(ErrorKind::Exhausted, format!("cannot open a socket: {error}"))
            .with_fix("raise `ulimit -n`");
    }
    Error::new(ErrorKind::Device, format!("cannot use {name} as {nid}: {error}"))
        .with_fix(format!("check that `ip address show {name}` lists that address"))
}

pub(crate) fn cannot_connect(
    peer: ProcessId,
    address: SocketAddr,
    interface: &Interface,
    error: &io::Error,
) -> Error {
    let (name, ip, port) = (interface.name(), address.ip(), address.port());
    match error.kind() {
        io::ErrorKind::ConnectionRefused => {
            Error::new(ErrorKind::Refused, format!("nobody listens at {peer} (TCP port {port})"))
                .with_fix("start `lnet serve` there, and name the PID and NID that it prints")
        }
        io::ErrorKind::TimedOut => Error::new(
            ErrorKind::TimedOut,
            format!("{peer} does not answer on TCP port {port} through {name}"),
        )
        .with_fix("check that the host is up, and that no firewall drops that port"),
        _ => Error::new(
            ErrorKind::Unreachable,
            format!("cannot reach {peer} through {name}: {error}"),
        )
        .with_fix(format!("check the address, and that `ping -I {name} {ip}` works")),
    }
}

/// A kernel closes without a word, both on a high source port and on a NID that it lacks.
pub(crate) fn hung_up(peer: ProcessId, from_low_port: bool) -> Error {
    let network = format!("check that it is on network {}", peer.nid.net());
    let fix = if from_low_port {
        network
    } else {
        format!(
            "if it takes only source ports below 1024, as kernel LNet does, run as root or with \
             CAP_NET_BIND_SERVICE, or set accept=all there; otherwise {network}"
        )
    };
    Error::new(ErrorKind::Rejected, format!("{peer} closed the connection without answering"))
        .with_fix(fix)
}

pub(crate) fn no_hello(peer: ProcessId, waited: Duration) -> Error {
    Error::new(
        ErrorKind::TimedOut,
        format!("{peer} took the connection, then was silent for {waited:?}"),
    )
    .with_fix("check that the program on that port is LNet, and is not stopped")
}

pub(crate) fn ipv6_needs_low_port(peer: ProcessId) -> Error {
    Error::new(
        ErrorKind::PortNotPermitted,
        format!("{peer} may be a kernel, which IPv6 from a port above 1023 can halt"),
    )
    .with_fix(format!(
        "run as root or with CAP_NET_BIND_SERVICE, or give the peer a PID other than {}",
        Pid::LUSTRE
    ))
}

pub(crate) fn well_known_port(pid: Pid) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("PID {pid} names no port of its own"))
        .with_fix(format!("the process on accept_port is PID {}", Pid::LUSTRE))
}

pub(crate) fn not_connected(peer: ProcessId) -> Error {
    if !peer.pid.is_user() {
        return well_known_port(peer.pid);
    }
    Error::new(ErrorKind::Unreachable, format!("{peer} listens nowhere, and is not connected"))
        .with_fix("let it connect first, or give it a PID that names a port")
}

pub(crate) fn lost(peer: ProcessId, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("lost the connection to {peer}: {reason}"))
}

/// Puts the peer's name in front of an error that calls it "it".
pub(crate) fn about(peer: ProcessId, error: &Error) -> Error {
    let named = Error::new(error.kind(), format!("cannot talk to {peer}: {}", error.cause()));
    match error.fix() {
        Some(fix) => named.with_fix(fix),
        None => named,
    }
}
