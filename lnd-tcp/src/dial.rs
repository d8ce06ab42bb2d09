//! The initiator's side: opening a peer's connections, one after another.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, Pid};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
    time::{Instant, sleep, timeout},
};

use crate::{
    failure,
    peer::Peer,
    proto::{
        handshake,
        hello::{Hello, Kind, Request},
    },
    socket,
};

/// The source ports that a kernel trusts.
const LOW_PORTS: std::ops::Range<u16> = 512..1024;
/// After this many refusals in a row, the connections that exist will do.
const REFUSALS: u32 = 3;

pub(crate) async fn run(peer: Arc<Peer>) {
    let result = peer.endpoint.stopping.run_until_cancelled(open_all(&peer)).await;
    peer.dialled(result.unwrap_or_else(|| Err(Error::shut_down())));
}

async fn open_all(peer: &Arc<Peer>) -> Result<(), Error> {
    let give_up = Instant::now() + peer.endpoint.options.accept_timeout;
    let (mut bulk_pairs, mut refusals, mut begun) = (peer.endpoint.bulk_pairs, 0, false);
    loop {
        let open = peer.kinds();
        // A peer that closes what it has accepted must not keep us dialling.
        let closed_again = begun && open.is_empty();
        let next = handshake::next_kind(&open, bulk_pairs).filter(|_| !closed_again);
        let Some(kind) = next else { return Ok(()) };
        match open_one(peer, kind).await? {
            Some(Opened { stream, answer, from_low_port }) => {
                if answer.stamp.pid().is_none() && !from_low_port && peer.id.pid == Pid::LUSTRE {
                    // A kernel takes each socket from a high port for a peer of its own.
                    bulk_pairs = 0;
                }
                peer.connected(stream, &answer);
                (refusals, begun) = (0, true);
            }
            None if refusals >= REFUSALS && !open.is_empty() => return Ok(()),
            None if Instant::now() >= give_up => {
                let cause = format!("{} refuses every connection", peer.id);
                return Err(Error::new(ErrorKind::Rejected, cause).with_fix(
                    "check that it can connect back, and that no other host has this NID",
                ));
            }
            // The peer won a race and its connections are coming, or it has just learnt that we
            // restarted.
            None => {
                sleep(Duration::from_millis(2 << refusals.min(7))).await;
                refusals += 1;
            }
        }
    }
}

struct Opened {
    stream: std::net::TcpStream,
    answer: Hello,
    from_low_port: bool,
}

/// `None` if the peer refused for now.
async fn open_one(peer: &Peer, kind: Kind) -> Result<Option<Opened>, Error> {
    let (endpoint, id) = (&peer.endpoint, peer.id);
    let options = &endpoint.options;
    let [control, bulk] = options.ports(id.pid).ok_or_else(|| failure::not_connected(id))?;
    let address = SocketAddr::new(id.nid.ip(), if kind == Kind::Control { control } else { bulk });
    let (mut stream, from_low_port) = connect(peer, address).await?;

    let hello = handshake::greeting(endpoint.id(), endpoint.ni.stamp(), id, kind);
    let exchange = async {
        stream.write_all(&[Request::encode(id.nid), hello.encode(id.nid)].concat()).await?;
        socket::read_hello(&mut stream).await
    };
    let answer = timeout(options.accept_timeout, exchange)
        .await
        .map_err(|_| failure::no_hello(id, options.accept_timeout))?
        .map_err(|_| failure::hung_up(id, from_low_port))?
        .map_err(|error| failure::about(id, &error))?;
    if !handshake::is_accepted(&hello, &answer, id).map_err(|error| failure::about(id, &error))? {
        return Ok(None);
    }
    let stream = stream.into_std().map_err(|error| failure::lost(id, error))?;
    Ok(Some(Opened { stream, answer, from_low_port }))
}

/// Connects from a low port if this process may, and says whether it did.
async fn connect(peer: &Peer, address: SocketAddr) -> Result<(TcpStream, bool), Error> {
    let options = &peer.endpoint.options;
    // Holding a well-known port would keep a server from starting.
    let reserved = [address.port(), options.accept_port, options.accept_port_bulk.unwrap_or(0)];
    let first = fastrand::usize(..LOW_PORTS.len());
    let ports = LOW_PORTS.cycle().skip(first).take(LOW_PORTS.len());
    for port in ports.filter(|port| !reserved.contains(port)) {
        match connect_from(peer, port, address).await? {
            Ok(stream) => return Ok((stream, true)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
            Err(_) => {}
        }
    }
    if address.is_ipv6() && peer.id.pid == Pid::LUSTRE {
        return Err(failure::ipv6_needs_low_port(peer.id));
    }
    match connect_from(peer, 0, address).await? {
        Ok(stream) => Ok((stream, false)),
        Err(error) => Err(failure::unusable(peer.endpoint.ni.interface(), &error)),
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
    if let Err(error) = socket.bind(SocketAddr::new(interface.nid().ip(), port)) {
        return Ok(Err(error));
    }
    let connected = timeout(options.accept_timeout, socket.connect(address)).await;
    match connected.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Err(error) if error.kind() != io::ErrorKind::AddrNotAvailable => {
            Err(failure::cannot_connect(peer.id, address, interface, &error))
        }
        result => Ok(result),
    }
}
