//! One request and its reply, for the calls that are not timed.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, EventKind, EventQueue, Handler, MatchBits,
    MatchEntry, Node, PeerEvent, ProcessId, Put, Rail, Rails,
};
use lnet_facts::fixes;
use tokio::{
    sync::broadcast::{self, error::RecvError},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    pauses,
    retry::{Failures, TICK},
    wire::DATA_PORTAL,
};

/// How long a request that may have been lost unnoticed is first waited for.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);

/// An id for a reply or for bulk data, which no earlier run is likely to have used.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 62)));
    NEXT.fetch_add(1, Relaxed)
}

/// The entry through which `peer` reaches the memory with this id.
pub(crate) fn data_entry(peer: ProcessId, id: u64) -> MatchEntry {
    MatchEntry::new(DATA_PORTAL, MatchBits(id)).from(peer)
}

pub(crate) fn no_reply(peer: ProcessId, timeout: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format!("{peer} did not answer within {timeout:?}"))
        .with_fix(fixes::for_silence())
}

/// Waits for the next peer to be lost.
pub(crate) async fn next_loss(events: &mut broadcast::Receiver<PeerEvent>) -> (ProcessId, Error) {
    loop {
        match events.recv().await {
            Ok(PeerEvent::Lost { peer, error, .. }) => return (peer, error),
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

/// Memory that a peer may reach, until this is dropped.
pub(crate) struct Offer<'a> {
    pub(crate) id: u64,
    node: &'a Node,
    entry: EntryHandle,
}

impl<'a> Offer<'a> {
    pub(crate) fn new(
        node: &'a Node,
        peer: ProcessId,
        descriptor: Descriptor,
        handler: Arc<dyn Handler>,
    ) -> Result<Self, Error> {
        let id = fresh_id();
        Ok(Self { id, node, entry: node.attach(data_entry(peer, id), descriptor, handler, id)? })
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.node.unlink(self.entry);
    }
}

/// A request that the peer may safely be sent more than once.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Node,
    pub(crate) peer: ProcessId,
    pub(crate) rails: Rails,
    pub(crate) reply_len: usize,
    pub(crate) timeout: Duration,
}

pub(crate) struct Answer {
    pub(crate) reply: Buffer,
    /// It answers a later request than the first.
    pub(crate) reissued: bool,
}

impl<'a> Call<'a> {
    /// Sends what `request` makes of a destination and a reply id, until a reply comes. Cancel-safe.
    ///
    /// A reply to any attempt will do, so asking again loses nothing if the peer was only slow.
    /// `refusal` picks out the replies that report a failure of the network.
    pub(crate) async fn finish(
        self,
        request: impl Fn(ProcessId, u64) -> Put<'a>,
        refusal: impl Fn(&[u8]) -> Option<Error>,
    ) -> Result<Answer, Error> {
        let Self { node, peer, rails, reply_len, timeout } = self;
        let (mut deadline, mut looked) = (Instant::now() + timeout, Instant::now());
        let (mut events, mut peers) = (EventQueue::new(), node.peer_events());
        let (mut offers, mut failures) = (Vec::new(), Failures::default());
        let (mut rail, mut due, mut patience) = (None::<Rail>, Instant::now(), FIRST_PATIENCE);
        let (mut latest, mut doubtful) = (0, false);
        loop {
            // The peer is not to blame for the time in which this process could not hear it.
            deadline += pauses::since(looked);
            let now = Instant::now();
            looked = now;
            let mut failure = rail.as_ref().and_then(Rail::failure);
            if failure.is_none() && now >= due && now < deadline && (rail.is_none() || doubtful) {
                rail = None;
                match node.rail(peer, rails, 0) {
                    Ok(chosen) => {
                        let sink = Descriptor::sink(Buffer::zeroed(reply_len));
                        let offer = Offer::new(node, chosen.peer(), sink, events.handler())?;
                        latest = offer.id;
                        let put = request(chosen.peer(), latest).on(&chosen);
                        put.timeout(deadline - now).submit(events.handler(), latest);
                        // Beyond a gateway, a message can be lost with no sign of it here.
                        doubtful = chosen.gateway().is_some() || !offers.is_empty();
                        offers.push(offer);
                        (rail, due, patience) = (Some(chosen), now + patience, patience * 2);
                    }
                    Err(error) => failure = Some(error),
                }
            }
            let error = match failure {
                Some(error) => error,
                None => tokio::select! {
                    biased;
                    event = events.next() => {
                        let awaited = event.token == latest && rail.is_some();
                        let error = match (event.result, event.kind, event.buffer) {
                            (Ok(()), EventKind::Put, Some(mut reply)) => {
                                reply.truncate(event.accepted);
                                let reissued = event.token != offers[0].id;
                                match refusal(&reply) {
                                    Some(error) => error,
                                    None => return Ok(Answer { reply, reissued }),
                                }
                            }
                            (Err(error), ..) => error,
                            _ => continue,
                        };
                        if awaited { error } else { continue }
                    }
                    () = sleep_until(deadline) => match pauses::since(looked) {
                        Duration::ZERO => return Err(no_reply(peer, timeout)),
                        _ => continue,
                    },
                    _ = next_loss(&mut peers) => continue,
                    () = sleep(TICK) => continue,
                },
            };
            if Instant::now() >= deadline + pauses::since(looked) {
                return Err(error);
            }
            rail = None;
            due = Instant::now() + failures.add(error, node, peer, rails)?;
        }
    }
}
