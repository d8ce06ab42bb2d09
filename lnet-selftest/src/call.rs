//! One request and its reply, for the calls that are not timed.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, EventKind, EventQueue, MatchBits,
    MatchEntry, Node, PeerEvent, ProcessId, Put,
};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::wire::DATA_PORTAL;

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
        .with_fix("check that it is running, or raise --timeout")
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

/// The memory that one call offers. Dropping it withdraws that.
pub(crate) struct Call<'a> {
    node: &'a Node,
    peer: ProcessId,
    events: EventQueue,
    entries: Vec<EntryHandle>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(node: &'a Node, peer: ProcessId) -> Self {
        Self { node, peer, events: EventQueue::new(), entries: Vec::new() }
    }

    /// Returns the id by which the peer finds the memory. The one sink is for the reply.
    pub(crate) fn offer(&mut self, descriptor: Descriptor) -> Result<u64, Error> {
        let id = fresh_id();
        let entry = data_entry(self.peer, id);
        self.entries.push(self.node.attach(entry, descriptor, self.events.handler(), 0)?);
        Ok(id)
    }

    /// Sends the request, and returns the reply. Cancel-safe.
    pub(crate) async fn finish(
        mut self,
        request: Put<'_>,
        timeout: Duration,
    ) -> Result<Buffer, Error> {
        let mut peers = self.node.peer_events();
        request.timeout(timeout).await.result?;
        let mut expiry = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            tokio::select! {
                biased;
                event = self.events.next() => {
                    event.result?;
                    if let (EventKind::Put, Some(mut reply)) = (event.kind, event.buffer) {
                        reply.truncate(event.accepted);
                        return Ok(reply);
                    }
                }
                (peer, error) = next_loss(&mut peers) => if peer == self.peer {
                    return Err(error);
                },
                () = &mut expiry => return Err(no_reply(self.peer, timeout)),
            }
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.entries.iter().for_each(|&entry| self.node.unlink(entry));
    }
}
