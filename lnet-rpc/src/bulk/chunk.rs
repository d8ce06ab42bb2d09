//! A stream is a series of calls from its writer to its reader, each with one write on offer.
//! The reader answers a call when it has pulled the buffer, which is the stream's back-pressure.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use lnet_core::SharedBuffer;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{DEPTH, Destination, Loans, Remote};
use crate::{
    Context, Error, ErrorKind, Request,
    client::{Order, PendingCall},
    encoding,
    endpoint::Shared,
    wire::{self, Trailer},
};

/// One with no bulk ends the stream.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    stream: u64,
    index: u64,
}

impl Request for Chunk {
    const NAME: &'static str = wire::CHUNK;
    type Reply = ();
}

/// The streams that this endpoint reads.
#[derive(Default)]
pub(crate) struct Streams(Mutex<HashMap<u64, mpsc::Sender<(u64, Offered)>>>);

pub(super) struct Offered {
    pub(super) remote: Remote,
    /// Tells the writer that the buffer has been pulled.
    pub(super) receipt: Option<oneshot::Sender<()>>,
}

impl Offered {
    /// Returns whether it ends its stream.
    pub(super) fn confirm_if_end(&mut self) -> bool {
        let is_end = self.remote.len() == 0;
        if let Some(receipt) = self.receipt.take_if(|_| is_end) {
            let _ = receipt.send(());
        }
        is_end
    }
}

pub(super) fn send(
    destination: &Destination,
    stream: u64,
    index: u64,
    data: Vec<SharedBuffer>,
) -> Result<PendingCall, Error> {
    destination.check()?;
    let (sources, offer) =
        Loans::new(destination.has_checksums).offer_sources(&destination.shared, data)?;
    let body = encoding::encode(&Chunk { stream, index }, Chunk::NAME)?;
    let mut order = Order::new::<Chunk>(body, destination.deadline);
    order.offers.push(offer);
    order.append(&Trailer { sources, ..Trailer::default() })?;
    if order.body.len() > wire::MOST_INLINE {
        let message = "one write to a stream has too many buffers or checksums; write less at once";
        return Err(Error::of(ErrorKind::TooLarge, message));
    }
    Ok(destination.shared.channel(destination.peer).start(order, Instant::now()))
}

pub(crate) async fn take_chunk(chunk: Chunk, context: Context) -> Result<(), Error> {
    let closed = || Error::new("the reader of the stream has stopped");
    let (receipt, pulled) = oneshot::channel();
    // The stream's reader pulls it, and its own call answers for that.
    context.decline_rest();
    let offered = Offered { remote: context.sources(), receipt: Some(receipt) };
    let inlet = context.endpoint().shared.streams.0.lock().get(&chunk.stream).cloned();
    inlet.ok_or_else(closed)?.try_send((chunk.index, offered)).map_err(|_| closed())?;
    tokio::select! {
        biased;
        pulled = pulled => pulled.map_err(|_| closed()),
        error = context.cancelled() => Err(error),
    }
}

/// Puts the chunks of one stream in order. Dropping it refuses the rest.
pub(crate) struct ChunkQueue {
    shared: Arc<Shared>,
    stream: u64,
    arrivals: mpsc::Receiver<(u64, Offered)>,
    early: BTreeMap<u64, Offered>,
    next: u64,
}

impl ChunkQueue {
    pub(crate) fn open(shared: &Arc<Shared>, stream: u64) -> Self {
        let (sender, arrivals) = mpsc::channel(DEPTH);
        shared.streams.0.lock().insert(stream, sender);
        Self { shared: shared.clone(), stream, arrivals, early: BTreeMap::new(), next: 0 }
    }

    /// Cancel-safe.
    pub(super) async fn next(&mut self) -> Result<Offered, Error> {
        loop {
            if let Some(offered) = self.early.remove(&self.next) {
                self.next += 1;
                return Ok(offered);
            }
            let expected = self.next..self.next + DEPTH as u64;
            let arrival = self.arrivals.recv().await.filter(|(index, _)| expected.contains(index));
            let broken = || Error::of(ErrorKind::Encoding, "the peer sent a stream out of order");
            self.early.extend([arrival.ok_or_else(broken)?]);
        }
    }
}

impl Drop for ChunkQueue {
    fn drop(&mut self) {
        self.shared.streams.0.lock().remove(&self.stream);
    }
}
