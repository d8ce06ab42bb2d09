//! The initiator's side: opening a peer's connections, one after another.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, Pid, Refusal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep, timeout},
};

use crate::{
    endpoint::Peer,
    failure,
    io::{Dialler, Socket, Source, Stream},
    open,
    proto::{
        handshake,
        hello::{Hello, Kind, Request},
    },
    socket,
};

/// After this many refusals in a row, the connections that exist will do.
const REFUSALS: u32 = 3;

/// `home` is the shard for the first connection.
pub(crate) async fn run(peer: Peer, dialler: Arc<impl Dialler>, home: usize) {
    let result = peer.endpoint.stopping.run_until_cancelled(open_all(&peer, &*dialler, home)).await;
    if let Some(Err(error)) = &result {
        tracing::debug!(peer = %peer.id, %error, "could not connect");
        match error.kind() {
            ErrorKind::Protocol => peer.endpoint.ni.refuse(Refusal::Handshake, peer.id, error),
            ErrorKind::Exhausted => peer.endpoint.ni.refuse(Refusal::Resources, peer.id, error),
            _ => {}
        }
    }
    peer.endpoint.ni.dial_ended(peer.id, result.unwrap_or_else(|| Err(Error::shut_down())));
}

async fn open_all(peer: &Peer, dialler: &impl Dialler, home: usize) -> Result<(), Error> {
    let give_up = Instant::now() + peer.endpoint.options.accept_timeout;
    let (mut bulk_pairs, mut refusals, mut begun) = (peer.endpoint.bulk_pairs, 0, false);
    let mut wants_low_port = true;
    loop {
        let open = handshake::Session::of(&peer.endpoint.ni.existing(peer.id)).kinds;
        // A peer that closes what it has accepted must not keep us dialling.
        let closed_again = begun && open.is_empty();
        let next = handshake::next_kind(&open, bulk_pairs).filter(|_| !closed_again);
        let Some(kind) = next else { return Ok(()) };
        match open_one(peer, dialler, kind, wants_low_port).await? {
            Outcome::UseHighPort => wants_low_port = false,
            Outcome::Opened { stream, answer, from_low_port } => {
                if answer.stamp.pid().is_none() && !from_low_port && peer.id.pid == Pid::LUSTRE {
                    // A kernel takes each socket from a high port for a peer of its own.
                    bulk_pairs = 0;
                }
                open::dialled(peer, home, stream, &answer)?;
                (refusals, begun) = (0, true);
            }
            Outcome::Refused if refusals >= REFUSALS && !open.is_empty() => return Ok(()),
            Outcome::Refused if Instant::now() >= give_up => {
                let cause = format!("{} refuses every connection", peer.id);
                return Err(Error::new(ErrorKind::Rejected, cause).with_fix(
                    "check that it can connect back, and that no other host has this NID",
                ));
            }
            // The peer won a race and its connections are coming, or it has just learnt that we
            // restarted.
            Outcome::Refused => {
                sleep(Duration::from_millis(2 << refusals.min(7))).await;
                refusals += 1;
            }
        }
    }
}

enum Outcome<S> {
    Opened {
        stream: S,
        answer: Hello,
        from_low_port: bool,
    },
    /// For now.
    Refused,
    UseHighPort,
}

async fn open_one<D: Dialler>(
    peer: &Peer,
    dialler: &D,
    kind: Kind,
    wants_low_port: bool,
) -> Result<Outcome<<D::Socket as Socket>::Stream>, Error> {
    let (endpoint, id) = (&peer.endpoint, peer.id);
    let options = &endpoint.options;
    let [control, bulk] = options.ports(id.pid).ok_or_else(|| failure::not_connected(id))?;
    let address = SocketAddr::new(id.nid.ip(), if kind == Kind::Control { control } else { bulk });
    let (mut stream, source) = dialler.connect(id, address, wants_low_port).await?;

    let mut hello = handshake::greeting(endpoint.id(), endpoint.ni.stamp(), id, kind);
    hello.offers_high_port = source == Source::Low;
    let exchange = async {
        stream.write_all(&[Request::encode(id.nid), hello.encode(id.nid)].concat()).await?;
        socket::read_hello(&mut stream).await
    };
    let answer = timeout(options.accept_timeout, exchange)
        .await
        .map_err(|_| failure::no_hello(id, options.accept_timeout))?
        .map_err(|_| failure::hung_up(id, source))?
        .map_err(|error| failure::about(id, &error))?;
    if !handshake::is_accepted(&hello, &answer, id).map_err(|error| failure::about(id, &error))? {
        if answer.stamp.pid().is_some()
            && let Ok(Ok(code)) = timeout(options.accept_timeout, stream.read_u8()).await
        {
            if code == handshake::USE_HIGH_PORT && hello.offers_high_port {
                // A reset frees the port at once.
                if let Ok(mut stream) = stream.into_stream() {
                    stream.reset_when_dropped();
                }
                return Ok(Outcome::UseHighPort);
            }
            return Err(failure::turned_away(id, endpoint.id(), handshake::decode_refusal(code)));
        }
        return Ok(Outcome::Refused);
    }
    let stream = stream.into_stream().map_err(|error| failure::lost(id, error))?;
    Ok(Outcome::Opened { stream, answer, from_low_port: source == Source::Low })
}
