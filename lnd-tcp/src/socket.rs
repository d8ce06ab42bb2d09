//! Opening sockets with the configured options, and reading handshakes from them.

use std::{io, net::SocketAddr, time::Duration};

use lnet_core::{Error, driver::Interface};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    TcpOptions, congestion, failure,
    proto::hello::{Hello, PREFIX_LEN},
};

/// A socket tied to the interface. Accepted sockets inherit their listener's options.
pub(crate) fn open(interface: &Interface, options: &TcpOptions) -> Result<Socket, Error> {
    let socket =
        configured(interface, options).map_err(|error| failure::unusable(interface, &error))?;
    congestion::choose(&socket, options.congestion_control.as_deref())?;
    Ok(socket)
}

/// Opens a socket as a check, and warns of buffer sizes that the kernel has cut.
pub(crate) fn check(interface: &Interface, options: &TcpOptions) -> Result<(), Error> {
    let socket = open(interface, options)?;
    let address = SocketAddr::new(interface.nid().ip(), 0);
    socket.bind(&address.into()).map_err(|error| failure::unusable(interface, &error))?;
    for (setting, limit, wanted, got) in [
        ("tx_buffer_size", "wmem_max", options.tx_buffer_size, socket.send_buffer_size()),
        ("rx_buffer_size", "rmem_max", options.rx_buffer_size, socket.recv_buffer_size()),
    ] {
        // The kernel reports twice what it granted.
        if let (Some(wanted), Ok(got)) = (wanted, got.map(|got| got / 2))
            && got < wanted
        {
            tracing::warn!("{setting} is {got}, not {wanted}; raise `sysctl net.core.{limit}`");
        }
    }
    Ok(())
}

/// The outer error is the socket's, and the inner one the peer's.
pub(crate) async fn read_hello(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<Hello, Error>> {
    let (version, len) = match Hello::decode_prefix(read_prefix(stream).await?) {
        Ok(prefix) => prefix,
        Err(error) => return Ok(Err(error)),
    };
    let decoded = Hello::decode_rest(version, &read(stream, len).await?);
    if let Ok((_, obsolete)) = decoded {
        read(stream, obsolete).await?;
    }
    Ok(decoded.map(|(hello, _)| hello))
}

async fn read_prefix(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; PREFIX_LEN]> {
    let mut prefix = [0; PREFIX_LEN];
    stream.read_exact(&mut prefix).await?;
    Ok(prefix)
}

pub(crate) async fn read(stream: &mut (impl AsyncRead + Unpin), len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn configured(interface: &Interface, options: &TcpOptions) -> io::Result<Socket> {
    let ip = interface.nid().ip();
    let socket =
        Socket::new(Domain::for_address((ip, 0).into()), Type::STREAM.nonblocking(), None)?;
    match socket.bind_device(Some(interface.device().as_bytes())) {
        // Before Linux 5.7 this needs CAP_NET_RAW. The bound address then has to do.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        other => other?,
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(!options.nagle)?;
    options.tx_buffer_size.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
    options.rx_buffer_size.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
    match options.tos {
        Some(tos) if ip.is_ipv4() => socket.set_tos_v4(tos.into())?,
        Some(tos) => socket.set_tclass_v6(tos.into())?,
        None => {}
    }
    let TcpOptions { keepalive_idle: idle, keepalive_intvl: interval, .. } = *options;
    let mut probing = Duration::ZERO;
    if !idle.is_zero() && !interval.is_zero() && options.keepalive_count > 0 {
        let probes = TcpKeepalive::new().with_time(idle).with_interval(interval);
        socket.set_tcp_keepalive(&probes.with_retries(options.keepalive_count))?;
        probing = idle.saturating_add(interval.saturating_mul(options.keepalive_count));
    }
    // Otherwise bytes that fit the socket's buffer are retransmitted for a quarter of an hour.
    let most = Duration::from_millis(i32::MAX as u64);
    socket.set_tcp_user_timeout(Some(options.sock_timeout.max(probing).min(most)))?;
    Ok(socket)
}
