//! Choosing the congestion control.
//!
//! BBR paces every burst with a timer. Within one subnet, where a round trip takes microseconds,
//! that costs much CPU and gains nothing. So a host whose default is BBR keeps it only for peers
//! in other subnets, unless the config names an algorithm.

use lnet_core::{Error, ErrorKind};
use socket2::Socket;

/// Sets the algorithm of a new socket, which is right for a peer in the same subnet.
pub(crate) fn choose(socket: &Socket, configured: Option<&str>) -> Result<(), Error> {
    if let Some(name) = configured {
        return socket.set_tcp_congestion(name.as_bytes()).map_err(|error| {
            Error::new(ErrorKind::Config, format!("cannot use congestion control {name}: {error}"))
                .with_fix("pick one from `sysctl net.ipv4.tcp_allowed_congestion_control`")
        });
    }
    if socket.tcp_congestion().is_ok_and(|name| name.starts_with(b"bbr")) {
        // Every user may have Reno, and CUBIC behaves like it over short round trips.
        let _ = socket.set_tcp_congestion(b"cubic").or_else(|_| socket.set_tcp_congestion(b"reno"));
    }
    Ok(())
}

/// Gives a connection to another subnet the host's default again.
pub(crate) fn restore_default(socket: &Socket) {
    if let Ok(name) = std::fs::read("/proc/sys/net/ipv4/tcp_congestion_control") {
        let _ = socket.set_tcp_congestion(name.trim_ascii());
    }
}
