//! Moving one buffer to or from a peer's offer, as pipelined messages that each pick a rail.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use lnet_core::{Buffer, Completion, ErrorKind as Network, MAX_PAYLOAD, MatchBits, SharedBuffer};
use tokio::time::Instant;

use super::{DEPTH, Link};
use crate::{
    Error, ErrorKind,
    wire::{BULK_PORTAL, Segments},
};

/// On RDMA a message that times out takes its connection with it, and other calls with that. So
/// one gets at least this long, however near its call's deadline is.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// A peer's offer, as one run of bytes.
#[derive(Clone, Default)]
pub(crate) struct Remote {
    key: u64,
    /// Where each segment ends.
    ends: Arc<[u64]>,
}

impl From<Segments> for Remote {
    fn from(Segments { key, lens }: Segments) -> Self {
        let mut end = 0;
        let ends = lens.iter().map(|&len| {
            end += u64::from(len);
            end
        });
        Self { key, ends: ends.collect() }
    }
}

impl Remote {
    pub(crate) fn len(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The place of a byte that is in range, and how many follow it in its segment.
    fn locate(&self, offset: u64) -> (Place, usize) {
        let index = self.ends.partition_point(|&end| end <= offset);
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        let bits = MatchBits(self.key.wrapping_add(index as u64));
        (Place { bits, offset: (offset - start) as u32 }, (self.ends[index] - offset) as usize)
    }
}

#[derive(Clone, Copy)]
struct Place {
    bits: MatchBits,
    offset: u32,
}

enum Memory {
    Sink(Buffer),
    Source(SharedBuffer),
}

impl Memory {
    fn len(&self) -> usize {
        match self {
            Self::Sink(buffer) => buffer.len(),
            Self::Source(buffer) => buffer.len(),
        }
    }

    fn split_to(&mut self, len: usize) -> Self {
        match self {
            Self::Sink(buffer) => Self::Sink(buffer.split_to(len)),
            Self::Source(buffer) => {
                let front = buffer.slice(0..len);
                *buffer = buffer.slice(len..buffer.len());
                Self::Source(front)
            }
        }
    }
}

/// Its first messages leave at once, and the rest as it is awaited.
pub(crate) struct Transfer {
    pub(super) len: usize,
    remote: Remote,
    offset: u64,
    rest: Memory,
    flying: VecDeque<Piece>,
    filled: Option<Buffer>,
}

impl Transfer {
    pub(super) fn pull(
        link: &Link,
        from: Remote,
        at: u64,
        mut into: Buffer,
    ) -> Result<Self, Error> {
        into.truncate(from.len().saturating_sub(at).try_into().unwrap_or(usize::MAX));
        Self::start(link, from, at, Memory::Sink(into))
    }

    pub(crate) fn push(
        link: &Link,
        to: Remote,
        at: u64,
        data: SharedBuffer,
    ) -> Result<Self, Error> {
        let (len, room) = (data.len() as u64, to.len());
        if len > room.saturating_sub(at) {
            let message = format!(
                "cannot push {len} bytes at offset {at}, since the caller has room for {room} in all"
            );
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        Self::start(link, to, at, Memory::Source(data))
    }

    /// Gives a pull's buffer back, unless it is empty. Cancel-safe.
    pub(crate) async fn finish(&mut self, link: &Link) -> Result<Option<Buffer>, Error> {
        while let Some(piece) = self.flying.front_mut() {
            match (piece.finish(link).await?, &mut self.filled) {
                (Memory::Sink(part), Some(filled)) => filled.unsplit(part),
                (Memory::Sink(part), None) => self.filled = Some(part),
                (Memory::Source(_), _) => {}
            }
            self.flying.pop_front();
            self.launch(link)?;
        }
        Ok(self.filled.take())
    }

    fn start(link: &Link, remote: Remote, offset: u64, rest: Memory) -> Result<Self, Error> {
        let (len, flying) = (rest.len(), VecDeque::new());
        let mut transfer = Self { len, remote, offset, rest, flying, filled: None };
        transfer.launch(link).map(|()| transfer)
    }

    fn launch(&mut self, link: &Link) -> Result<(), Error> {
        while self.rest.len() > 0 && self.flying.len() < DEPTH {
            let (place, in_segment) = self.remote.locate(self.offset);
            let len = self.rest.len().min(in_segment).min(MAX_PAYLOAD);
            let stage = Stage::Moving(place.start(link, self.rest.split_to(len))?);
            self.flying.push_back(Piece { place, stage, failures: 0 });
            self.offset += len as u64;
        }
        Ok(())
    }
}

impl Place {
    fn start(self, link: &Link, memory: Memory) -> Result<Completion, Error> {
        link.check()?;
        let (node, rails) = (&link.shared.node, link.shared.options.rails);
        // Short enough that a message which is lost without a trace can go again.
        let patience =
            ((link.deadline - Instant::now()) / 4).min(node.timeout()).max(LEAST_PATIENCE);
        Ok(match memory {
            Memory::Sink(buffer) => {
                let get = node.get(link.peer, BULK_PORTAL, self.bits, buffer);
                get.offset(self.offset).rails(rails).timeout(patience).into_future()
            }
            Memory::Source(data) => {
                let put = node.put(link.peer, BULK_PORTAL, self.bits, data).ack();
                put.offset(self.offset).rails(rails).timeout(patience).into_future()
            }
        })
    }
}

/// One message. Moving it twice does no harm, so it is tried until its call ends.
struct Piece {
    place: Place,
    stage: Stage,
    failures: u32,
}

enum Stage {
    Moving(Completion),
    Resting(Instant, Memory),
    Ended,
}

impl Piece {
    /// Cancel-safe.
    async fn finish(&mut self, link: &Link) -> Result<Memory, Error> {
        let broken = |message: String| Err(Error::of(ErrorKind::Network, message));
        loop {
            let event = match &mut self.stage {
                Stage::Moving(completion) => Some(completion.await),
                Stage::Resting(until, _) => {
                    tokio::time::sleep_until(*until).await;
                    None
                }
                Stage::Ended => return broken("the transfer has already failed".into()),
            };
            if let Stage::Resting(_, memory) = std::mem::replace(&mut self.stage, Stage::Ended) {
                self.stage = Stage::Moving(self.place.start(link, memory)?);
            }
            let Some(event) = event else { continue };
            let memory = event.buffer.map(Memory::Sink).or(event.payload.map(Memory::Source));
            match (event.result, memory) {
                (Ok(()), Some(memory)) if event.accepted == memory.len() => return Ok(memory),
                (Ok(()), _) => return broken(format!("{} cut a transfer short", link.peer)),
                (Err(error), Some(memory)) if may_pass(&error, link) => {
                    let pause = Duration::from_millis(1 << self.failures.min(9));
                    self.failures = self.failures.saturating_add(1);
                    self.stage = Stage::Resting(Instant::now() + pause, memory);
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
    }
}

fn may_pass(error: &lnet_core::Error, link: &Link) -> bool {
    match error.kind() {
        Network::ConnectionLost | Network::TimedOut | Network::Unreachable => true,
        Network::Device | Network::Exhausted => true,
        // A peer that listens nowhere may yet connect again.
        Network::Refused => link.peer.pid.is_user(),
        _ => false,
    }
}
