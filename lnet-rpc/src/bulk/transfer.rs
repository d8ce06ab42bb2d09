//! Moving data to or from a peer's offer, as pipelined messages that each pick a rail.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Duration};

use lnet_core::{Buffer, Completion, ErrorKind as Network, MAX_PAYLOAD, MatchBits, SharedBuffer};
use tokio::time::Instant;

use super::{DEPTH, Destination, checksum, offer::MOST_GROUPED};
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
    pub(super) checksums: Option<Arc<[u32]>>,
}

impl From<Segments> for Remote {
    fn from(Segments { key, lens, checksums }: Segments) -> Self {
        let mut end = 0;
        let ends = lens.iter().map(|&len| {
            end += u64::from(len);
            end
        });
        Self {
            key,
            ends: ends.collect(),
            checksums: (!checksums.is_empty()).then(|| checksums.into()),
        }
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
        (
            Place { bits, offset: (offset - start) as u32, in_all: offset },
            (self.ends[index] - offset) as usize,
        )
    }
}

#[derive(Clone, Copy)]
struct Place {
    bits: MatchBits,
    /// Within its segment, and within all of them.
    offset: u32,
    in_all: u64,
}

enum Memory {
    Sink(Buffer),
    Sources(VecDeque<SharedBuffer>),
}

impl Memory {
    /// Takes off as much as one message can have of the first `most` bytes, and gives its length.
    fn split_front(&mut self, most: usize) -> (Self, usize) {
        let buffers = match self {
            Self::Sink(buffer) => return (Self::Sink(buffer.split_to(most)), most),
            Self::Sources(buffers) => buffers,
        };
        let (mut front, mut len) = (VecDeque::new(), 0);
        while len < most
            && front.len() < MOST_GROUPED
            && let Some(mut part) = buffers.pop_front()
        {
            if part.len() > most - len {
                buffers.push_front(part.slice(most - len..part.len()));
                part = part.slice(0..most - len);
            }
            len += part.len();
            front.push_back(part);
        }
        (Self::Sources(front), len)
    }
}

/// Its first messages leave at once, and the rest as it is awaited.
pub(crate) struct Transfer {
    pub(super) len: usize,
    remote: Remote,
    /// What has yet to be asked for.
    range: Range<u64>,
    rest: Memory,
    flying: VecDeque<Piece>,
    /// What a pull has brought.
    pub(super) filled: Option<Buffer>,
}

impl Transfer {
    pub(super) fn pull(
        destination: &Destination,
        from: Remote,
        at: u64,
        mut into: Buffer,
    ) -> Result<Self, Error> {
        into.truncate(from.len().saturating_sub(at).try_into().unwrap_or(usize::MAX));
        Self::start(destination, from, at, into.len(), Memory::Sink(into))
    }

    pub(crate) fn push(
        destination: &Destination,
        to: Remote,
        at: u64,
        data: Vec<SharedBuffer>,
    ) -> Result<Self, Error> {
        let (len, room) = (data.iter().map(|part| part.len()).sum(), to.len());
        if len as u64 > room.saturating_sub(at) {
            let message = format!(
                "cannot push {len} bytes at offset {at}, since the caller has room for {room} in all"
            );
            return Err(Error::of(ErrorKind::InvalidInput, message));
        }
        Self::start(destination, to, at, len, Memory::Sources(data.into()))
    }

    /// Cancel-safe.
    pub(crate) async fn finish(&mut self, destination: &Destination) -> Result<(), Error> {
        while let Some(piece) = self.flying.front_mut() {
            match (piece.finish(destination).await?, &mut self.filled) {
                (Memory::Sink(part), Some(filled)) => filled.unsplit(part),
                (Memory::Sink(part), None) => self.filled = Some(part),
                (Memory::Sources(_), _) => {}
            }
            self.flying.pop_front();
            self.launch(destination)?;
        }
        Ok(())
    }

    fn start(
        destination: &Destination,
        remote: Remote,
        at: u64,
        len: usize,
        rest: Memory,
    ) -> Result<Self, Error> {
        let (range, flying) = (at..at + len as u64, VecDeque::new());
        let mut transfer = Self { len, remote, range, rest, flying, filled: None };
        transfer.launch(destination).map(|()| transfer)
    }

    fn launch(&mut self, destination: &Destination) -> Result<(), Error> {
        while !self.range.is_empty() && self.flying.len() < DEPTH {
            let (place, in_segment) = self.remote.locate(self.range.start);
            let left = (self.range.end - self.range.start) as usize;
            let (memory, len) = self.rest.split_front(left.min(in_segment).min(MAX_PAYLOAD));
            self.flying.push_back(Piece {
                place,
                len,
                stage: place.start(destination, memory)?,
                failures: 0,
            });
            self.range.start += len as u64;
        }
        Ok(())
    }
}

impl Place {
    fn start(self, destination: &Destination, memory: Memory) -> Result<Stage, Error> {
        destination.check()?;
        let (node, rails) = (&destination.shared.node, destination.shared.options.rails);
        // Short enough that a message which is lost without a trace can go again.
        let patience =
            ((destination.deadline - Instant::now()) / 4).min(node.timeout()).max(LEAST_PATIENCE);
        Ok(match memory {
            Memory::Sink(buffer) => {
                let get = node.get(destination.peer, BULK_PORTAL, self.bits, buffer);
                let get = get.offset(self.offset).rails(rails).timeout(patience);
                Stage::Moving(get.into_future(), None)
            }
            Memory::Sources(parts) => {
                let put = match parts.len() {
                    1 => node.put(destination.peer, BULK_PORTAL, self.bits, parts[0].clone()),
                    _ => node.put_parts(
                        destination.peer,
                        BULK_PORTAL,
                        self.bits,
                        parts.iter().cloned(),
                    ),
                };
                let sum = if destination.has_checksums {
                    checksum::of_push(self.in_all, &parts)
                } else {
                    0
                };
                let put =
                    put.ack().header_data(sum).offset(self.offset).rails(rails).timeout(patience);
                Stage::Moving(put.into_future(), Some(Memory::Sources(parts)))
            }
        })
    }
}

/// One message. Moving it twice does no harm, so it is tried until its call ends.
struct Piece {
    place: Place,
    len: usize,
    stage: Stage,
    failures: u32,
}

enum Stage {
    /// A sink comes back with the event.
    Moving(Completion, Option<Memory>),
    Resting(Instant, Memory),
    Ended,
}

impl Piece {
    /// Cancel-safe.
    async fn finish(&mut self, destination: &Destination) -> Result<Memory, Error> {
        let broken = |message: String| Err(Error::of(ErrorKind::Network, message));
        loop {
            let event = match &mut self.stage {
                Stage::Moving(completion, _) => Some(completion.await),
                Stage::Resting(until, _) => {
                    tokio::time::sleep_until(*until).await;
                    None
                }
                Stage::Ended => return broken("the transfer has already failed".into()),
            };
            let sources = match std::mem::replace(&mut self.stage, Stage::Ended) {
                Stage::Resting(_, memory) => {
                    self.stage = self.place.start(destination, memory)?;
                    None
                }
                Stage::Moving(_, sources) => sources,
                Stage::Ended => None,
            };
            let Some(event) = event else { continue };
            let memory = event.buffer.map(Memory::Sink).or(sources);
            match (event.result, memory) {
                (Ok(()), Some(memory)) if event.accepted == self.len => return Ok(memory),
                (Ok(()), _) => return broken(format!("{} cut a transfer short", destination.peer)),
                (Err(error), Some(memory)) if may_pass(&error, destination) => {
                    let pause = Duration::from_millis(1 << self.failures.min(9));
                    self.failures = self.failures.saturating_add(1);
                    self.stage = Stage::Resting(Instant::now() + pause, memory);
                }
                (Err(error), _) => return Err(error.into()),
            }
        }
    }
}

fn may_pass(error: &lnet_core::Error, destination: &Destination) -> bool {
    match error.kind() {
        Network::ConnectionLost | Network::TimedOut | Network::Unreachable => true,
        Network::Device | Network::Exhausted => true,
        // A peer that does not listen may yet connect again.
        Network::Refused => destination.peer.pid.is_user(),
        _ => false,
    }
}
