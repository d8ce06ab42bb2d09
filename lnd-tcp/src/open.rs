//! Gives a socket to the core once its handshake is over, and starts its task.

use std::{net::TcpStream, sync::Arc};

use lnet_core::{
    Error, ProcessId,
    driver::{Carries, Closing, ConnectionSlot, Existing, Terms, Verdict},
};
use socket2::Socket;

use crate::{
    connection::{self, Established},
    endpoint::{Endpoint, Peer},
    proto::{
        handshake::{self, Label},
        hello::{Hello, Kind},
    },
    pulse,
};

/// Takes a connection that the peer opened, unless it is to be refused. `answer` goes out ahead of
/// any frame.
pub(crate) fn accepted(
    endpoint: &Arc<Endpoint>,
    id: ProcessId,
    stream: TcpStream,
    slot: ConnectionSlot,
    hello: &Hello,
    answer: Vec<u8>,
) -> Result<(), Arc<Socket>> {
    let judge = |existing: &Existing| match endpoint.stopping.is_cancelled() {
        true => Verdict::Refuse,
        false => handshake::judge(
            endpoint.id(),
            hello,
            existing.is_dialling,
            &handshake::Session::of(existing),
        ),
    };
    let home = home_of(endpoint, id).unwrap_or_else(|| endpoint.ni.next_shard_index());
    open(&Peer { id, endpoint: endpoint.clone(), home }, stream, hello, Some((slot, answer)), judge)
}

/// Takes a connection that this end opened, and the peer accepted with `answer`.
pub(crate) fn dialled(peer: &Peer, stream: TcpStream, answer: &Hello) -> Result<(), Error> {
    let judge = |existing: &Existing| match handshake::Session::of(existing).is_same_run(answer) {
        true => Verdict::Join,
        false => Verdict::Replace,
    };
    let home = home_of(&peer.endpoint, peer.id).unwrap_or(peer.home);
    let peer = Peer { id: peer.id, endpoint: peer.endpoint.clone(), home };
    open(&peer, stream, answer, None, judge).map_err(|_| Error::shut_down())
}

fn home_of(endpoint: &Endpoint, id: ProcessId) -> Option<usize> {
    endpoint.ni.existing(id).connections.first().map(|first| Label::decode(first.label).home)
}

fn open(
    Peer { id, endpoint, home }: &Peer,
    stream: TcpStream,
    hello: &Hello,
    accepted: Option<(ConnectionSlot, Vec<u8>)>,
    judge: impl FnOnce(&Existing) -> Verdict,
) -> Result<(), Arc<Socket>> {
    let (socket, kind) =
        (Arc::new(Socket::from(stream)), hello.kind.map_or(Kind::Any, Kind::mirror));
    let (mut terms, watched) = (Terms::new(hello.stamp), Arc::downgrade(&socket));
    terms.carries = match kind {
        Kind::Any => Carries::All,
        Kind::Control => Carries::Small,
        Kind::BulkIn => Carries::Nothing,
        Kind::BulkOut => Carries::Bulk,
    };
    terms.label = Label { kind, version: hello.version, home: *home }.encode();
    (terms.dialled, terms.closes_the_others) = (accepted.is_none(), true);
    terms.pulse = Some(Box::new(move |within| pulse::of(&watched, within)));

    let mut siblings = 0;
    let opened = endpoint.ni.open_connection(*id, terms, |existing| {
        let verdict = judge(existing);
        if verdict == Verdict::Join {
            siblings = handshake::Session::of(existing)
                .kinds
                .iter()
                .filter(|&&other| other == kind)
                .count();
        }
        verdict
    });
    let Some(core) = opened else { return Err(socket) };
    // A shutdown that began meanwhile has missed this connection.
    if endpoint.stopping.is_cancelled() {
        endpoint.ni.close_connections(&Closing::Drain(Error::shut_down()));
    }
    tracing::debug!(peer = %id, ?kind, "connected");
    let (slot, answer) = accepted.unzip();
    let established =
        Established { endpoint: endpoint.clone(), core, slot, kind, version: hello.version };
    let task = connection::run(established, socket, answer.unwrap_or_default());
    endpoint.ni.shard(home + siblings).spawn(endpoint.connections.track_future(task));
    Ok(())
}
