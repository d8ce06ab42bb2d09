//! Turns the system's errors into ones that name a cause and a fix.

use std::{io, net::SocketAddr, time::Duration};

use lnet_core::{Error, ErrorKind, Pid, ProcessId, Refusal, driver::Interface};

use crate::io::Source;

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
    if let Some(error) = shortage(error) {
        return error;
    }
    Error::new(ErrorKind::Device, format!("cannot use {name} as {nid}: {error}"))
        .with_fix(format!("check that `ip address show {name}` lists that address"))
}

/// `None` unless the host has run out of something.
pub(crate) fn shortage(error: &io::Error) -> Option<Error> {
    let fix = match error.raw_os_error()? {
        libc::EMFILE => "raise `ulimit -n`",
        libc::ENFILE => "raise `sysctl fs.file-max`",
        libc::ENOBUFS | libc::ENOMEM => "free some memory, or raise `sysctl net.ipv4.tcp_mem`",
        _ => return None,
    };
    Some(Error::new(ErrorKind::Exhausted, format!("cannot open a socket: {error}")).with_fix(fix))
}

pub(crate) fn no_source_port(peer: ProcessId) -> Error {
    Error::new(ErrorKind::Exhausted, format!("no source port is free to connect to {peer}"))
        .with_fix("widen `sysctl net.ipv4.ip_local_port_range`, or lower `conns_per_peer`")
}

pub(crate) fn turned_away(peer: ProcessId, own: ProcessId, cause: Option<Refusal>) -> Error {
    let nid = own.nid;
    let (why, fix) = match cause {
        Some(Refusal::NotAllowed) => {
            ("is not on its allow list", format!("add {nid} to `allow` there"))
        }
        Some(Refusal::WrongAddress) => {
            ("reaches it from another address, as through NAT", format!("add {nid} to `nat` there"))
        }
        Some(limit) => ("exceeds a limit there", format!("raise `{limit}` there")),
        None => ("is not welcome", "see its log".to_owned()),
    };
    Error::new(ErrorKind::Rejected, format!("{peer} refuses the connection: {own} {why}"))
        .with_fix(fix)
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
                .with_fix("check that its server (`lnet serve`, or a program that embeds LNet) runs with that PID and NID, and that `accept_port` is the same on both hosts")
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
pub(crate) fn hung_up(peer: ProcessId, source: Source) -> Error {
    let network = format!(
        "check that its own NID is {}: it may be on another network, or behind NAT, where its \
         NID is not the address that reaches it",
        peer.nid
    );
    let fix = match source {
        Source::Low | Source::High => network,
        Source::Overflow => format!(
            "this host has used up its source ports below 1024, so set accept=all there, or open \
             fewer connections to it; otherwise {network}"
        ),
        Source::Unprivileged => format!(
            "if it takes only source ports below 1024, as kernel LNet does, run as root or with \
             CAP_NET_BIND_SERVICE, or set accept=all there; otherwise {network}"
        ),
    };
    Error::new(ErrorKind::Rejected, format!("{peer} closed the connection without answering"))
        .with_fix(fix)
}

pub(crate) fn no_hello(peer: ProcessId, waited: Duration) -> Error {
    Error::new(
        ErrorKind::TimedOut,
        format!("{peer} took the connection, then was silent for {waited:?}"),
    )
    .with_fix(
        "check that the program on that port is LNet, is not stopped, and has descriptors left",
    )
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
    Error::new(
        ErrorKind::Unreachable,
        format!("{peer} does not listen for connections, and has opened none to this node"),
    )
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
