//! Gives a socket to the core once its handshake is over, and starts its task.

use std::sync::Arc;

use lnet_core::{
    Error, ProcessId,
    driver::{Carries, Closing, ConnectionSlot, Existing, Terms, Verdict},
};

use crate::{
    connection::{self, Established},
    endpoint::{Endpoint, Peer},
    io::Stream,
    proto::{
        handshake::{self, Label},
        hello::{Hello, Kind},
    },
};

/// Takes a connection that the peer opened, unless it is to be refused. `answer` goes out ahead of
/// any frame.
pub(crate) fn accepted<S: Stream>(
    endpoint: &Arc<Endpoint>,
    id: ProcessId,
    stream: S,
    slot: ConnectionSlot,
    hello: &Hello,
    answer: Vec<u8>,
) -> Result<(), S> {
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
    open(&Peer { id, endpoint: endpoint.clone() }, home, stream, hello, Some((slot, answer)), judge)
}

/// Takes a connection that this end opened, and the peer accepted with `answer`.
pub(crate) fn dialled<S: Stream>(
    peer: &Peer,
    home: usize,
    stream: S,
    answer: &Hello,
) -> Result<(), Error> {
    let judge = |existing: &Existing| match handshake::Session::of(existing).is_same_run(answer) {
        true => Verdict::Join,
        false => Verdict::Replace,
    };
    let home = home_of(&peer.endpoint, peer.id).unwrap_or(home);
    open(peer, home, stream, answer, None, judge).map_err(|_| Error::shut_down())
}

fn home_of(endpoint: &Endpoint, id: ProcessId) -> Option<usize> {
    endpoint.ni.existing(id).connections.first().map(|first| Label::decode(first.label).home)
}

/// `home` is the shard of the peer's control connection and of its first bulk pair, so that a request
/// and its data are handled on one thread.
fn open<S: Stream>(
    Peer { id, endpoint }: &Peer,
    home: usize,
    stream: S,
    hello: &Hello,
    accepted: Option<(ConnectionSlot, Vec<u8>)>,
    judge: impl FnOnce(&Existing) -> Verdict,
) -> Result<(), S> {
    let (mut terms, kind) = (Terms::new(hello.stamp), hello.kind.map_or(Kind::Any, Kind::mirror));
    terms.carries = match kind {
        Kind::Any => Carries::All,
        Kind::Control => Carries::Small,
        Kind::BulkIn => Carries::Nothing,
        Kind::BulkOut => Carries::Bulk,
    };
    terms.label = Label { kind, version: hello.version, home }.encode();
    (terms.dialled, terms.closes_the_others) = (accepted.is_none(), true);
    terms.pulse = Some(stream.pulse());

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
    let Some(core) = opened else { return Err(stream) };
    // A shutdown that began meanwhile has missed this connection.
    if endpoint.stopping.is_cancelled() {
        endpoint.ni.close_connections(&Closing::Drain(Error::shut_down()));
    }
    tracing::debug!(peer = %id, ?kind, "connected");
    let (slot, answer) = accepted.unzip();
    let established =
        Established { endpoint: endpoint.clone(), core, slot, kind, version: hello.version };
    let task = connection::run(established, stream, answer.unwrap_or_default());
    endpoint.ni.shard(home + siblings).spawn(endpoint.connections.track_future(task));
    Ok(())
}
