//! The acceptor's half of one handshake.

use std::{io, net::SocketAddr, sync::Arc};

use lnet_core::{Nid, Pid, Refusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    Accept,
    endpoint::{Endpoint, Members},
    io::{Socket, Stream},
    open,
    proto::{
        handshake,
        hello::{Hello, Kind, Request},
    },
    socket,
};

/// The most dials in progress at which a kernel is still called back.
const MOST_CALLS: usize = 256;

/// An error is a bad handshake that has yet to be reported.
pub(crate) async fn run(
    mut stream: impl Socket,
    from: SocketAddr,
    members: &Members,
) -> io::Result<()> {
    // A check that the port is open is no handshake at all.
    let mut prefix = [0; 8];
    let Ok(count @ 1..) = stream.read(&mut prefix).await else { return Ok(()) };
    let greeting = async {
        stream.read_exact(&mut prefix[count..]).await?;
        read(&mut stream, prefix).await
    };
    let (target, hello) = greeting.await.map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it hung up halfway through"),
        _ => error,
    })?;
    let endpoint = members.lock().iter().min_by_key(|member| member.ni.nid() != target).cloned();
    let Some(endpoint) = endpoint else { return Ok(()) };
    answer(&endpoint, stream.into_stream()?, from, target, &hello)
}

async fn read(stream: &mut impl Socket, prefix: [u8; 8]) -> io::Result<(Nid, Hello)> {
    let decoded = Request::decode_prefix(prefix);
    if decoded.is_err() && Request::is_correctable(prefix) {
        stream.write_all(&Request::CORRECTION).await?;
    }
    let (version, len) = decoded.map_err(io::Error::other)?;
    let target = Request::decode_rest(version, &socket::read(stream, len).await?);
    let target = target.map_err(io::Error::other)?;
    Ok((target, socket::read_hello(stream).await?.map_err(io::Error::other)?))
}

fn answer(
    endpoint: &Arc<Endpoint>,
    mut stream: impl Stream,
    from: SocketAddr,
    target: Nid,
    hello: &Hello,
) -> io::Result<()> {
    let (own, peer) = (endpoint.id(), handshake::sender(hello));
    let is_kernel = hello.stamp.pid().is_none();
    let answer = |kind| {
        let (version, stamp) = (hello.version, endpoint.ni.stamp());
        Hello { version, nid: own.nid, pid: own.pid, stamp, kind, offers_high_port: false }
            .encode(peer.nid)
    };
    // A refusal that cannot be written changes nothing: the connection closes either way.
    if own.nid != target {
        // A kernel expects silence here. Our own initiator can say which network we are on.
        if !is_kernel {
            let _ = stream.write_hello(&answer(None));
        }
        return Err(io::Error::other(format!("it wants {target}, and this is {}", own.nid)));
    }
    if hello.kind.is_none() || peer == own || peer.nid.net() != own.nid.net() {
        return Err(io::Error::other(format!("its hello, as {peer}, makes no sense to {own}")));
    }
    if hello.offers_high_port && endpoint.options.accept == Accept::All {
        let _ = stream.write_hello(&[answer(None), vec![handshake::USE_HIGH_PORT]].concat());
        return Ok(());
    }
    match endpoint.ni.admit(peer, from.ip()) {
        Ok(slot) => {
            let welcome = answer(hello.kind.map(Kind::mirror));
            if let Err(mut stream) = open::accepted(endpoint, peer, stream, slot, hello, welcome) {
                let _ = stream.write_hello(&answer(None));
            }
        }
        Err(cause) if !is_kernel => {
            let _ = stream
                .write_hello(&[answer(None), vec![handshake::encode_refusal(cause)]].concat());
        }
        // A kernel dials from any address of its interface that is in our subnet, such as a floating
        // one. It is told that it has lost a race, and then takes the connections that we open to
        // its NID. An impostor gains nothing by that.
        Err(Refusal::WrongAddress) if peer.pid == Pid::LUSTRE && from.port() < 1024 => {
            let _ = stream.write_hello(&answer(None));
            if endpoint.dials.len() < MOST_CALLS {
                endpoint.ni.dial(peer);
            }
        }
        Err(_) => {}
    }
    Ok(())
}
