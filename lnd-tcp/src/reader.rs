//! Turns a connection's bytes into deliveries, without copying large payloads.
//!
//! Each read fills the matched buffer first, and then a look-ahead buffer. After a small message
//! the look-ahead is long, so that one call fetches many. Otherwise it ends with the next head.

use std::{
    io::IoSliceMut,
    task::{Context, Poll},
};

use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{Batch, Sink},
};
use tokio::time::Instant;

use crate::{
    io::MOST_SLICES,
    proto::{
        frame::{Announced, HeadDecoder},
        hello::Version,
    },
    read_ahead::ReadAhead,
    turn,
};

/// The largest payload that is cheaper to copy than to fetch with a call of its own.
pub(crate) const SMALL: usize = 8192;

pub(crate) struct Reader {
    peer: ProcessId,
    heads: HeadDecoder,
    payload: Option<Payload>,
    /// A message for which a router has no buffer yet, and the bytes that were read after its head.
    paused: Option<(Announced, Vec<u8>)>,
    pub(crate) ahead: ReadAhead,
    /// Cookies of payloads that have been read, which the peer wants back.
    pub(crate) cookies: Vec<u64>,
    /// The small messages that have been read, less those written since.
    pub(crate) unanswered: usize,
}

struct Payload {
    /// `None` discards.
    sink: Option<Sink>,
    read: usize,
    len: usize,
    cookie: u64,
}

impl Reader {
    pub(crate) fn new(peer: ProcessId, version: Version) -> Self {
        let heads = HeadDecoder::new(version);
        Self {
            peer,
            heads,
            payload: None,
            paused: None,
            ahead: ReadAhead::new(),
            cookies: Vec::new(),
            unanswered: 0,
        }
    }

    /// Shows `read` where the next bytes belong.
    pub(crate) fn with_buffers<T>(
        &mut self,
        ahead: &mut [u8],
        read: impl FnOnce(&mut [IoSliceMut<'_>]) -> T,
    ) -> T {
        let discarded = self.payload.as_ref().map_or(0, |it| it.len - it.read - it.unfilled_len());
        let len = (discarded + self.heads.missing()).max(self.ahead.reach()).min(ahead.len());
        let ahead = IoSliceMut::new(&mut ahead[..len]);
        let Some(Payload { sink: Some(sink), read: offset, .. }) = &mut self.payload else {
            return read(&mut [ahead]);
        };
        let mut parts = sink.parts_from(*offset).map(IoSliceMut::new);
        match (parts.next(), parts.next()) {
            (None, _) => read(&mut [ahead]),
            (Some(only), None) => read(&mut [only, ahead]),
            (Some(first), Some(second)) => {
                let all = [first, second].into_iter().chain(parts).chain([ahead]);
                read(&mut all.take(MOST_SLICES).collect::<Vec<_>>())
            }
        }
    }

    /// Handles `count` bytes that were read into [the buffers](Self::with_buffers).
    pub(crate) fn handle_read(
        &mut self,
        context: &mut Context<'_>,
        batch: &mut Batch<'_>,
        mut count: usize,
        ahead: &[u8],
    ) -> Result<(), Error> {
        if let Some(payload) = &mut self.payload {
            let direct = payload.unfilled_len().min(count);
            payload.read += direct;
            count -= direct;
        }
        self.ahead.handle_read(count, ahead.len());
        self.consume(context, batch, None, &ahead[..count])
    }

    /// Nothing may be read until [`Self::resume`] has ended the pause.
    pub(crate) fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub(crate) fn resume(
        &mut self,
        context: &mut Context<'_>,
        batch: &mut Batch<'_>,
    ) -> Result<(), Error> {
        let Some((announced, rest)) = self.paused.take() else { return Ok(()) };
        self.consume(context, batch, Some(announced), &rest)
    }

    pub(crate) fn is_between_frames(&self) -> bool {
        self.payload.is_none() && self.paused.is_none() && self.heads.is_between_frames()
    }

    fn consume(
        &mut self,
        context: &mut Context<'_>,
        batch: &mut Batch<'_>,
        mut waiting: Option<Announced>,
        mut input: &[u8],
    ) -> Result<(), Error> {
        loop {
            if let Some(payload) = &mut self.payload {
                if !payload.absorb(&mut input) {
                    return Ok(());
                }
                self.deliver();
            }
            let announced = match waiting.take() {
                Some(announced) => announced,
                None => match self.heads.decode(&mut input)? {
                    Some(announced) => announced,
                    None => return Ok(()),
                },
            };
            let len = announced.header.payload_len();
            if len <= SMALL {
                self.ahead.handle_small(len);
                self.unanswered += 1;
                turn::count_small();
            } else {
                self.ahead.handle_large();
                turn::count_large();
            }
            let Announced { ref header, cookie } = announced;
            if let Some((whole, rest)) = input.split_at_checked(len) {
                if batch.poll_deliver(context, header, whole)?.is_ready() {
                    self.owe(cookie);
                    input = rest;
                    continue;
                }
            } else if let Poll::Ready(sink) = batch.poll_receive(context, header)? {
                self.payload = Some(Payload { sink, read: 0, len, cookie });
                continue;
            }
            self.paused = Some((announced, input.to_vec()));
            return Ok(());
        }
    }

    /// Gives an overdue buffer back. The rest of its payload is discarded as it comes.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.sink().and_then(|sink| sink.deadline()).is_some_and(|deadline| deadline <= now) {
            let cause = format!("the data from {} did not arrive in time", self.peer);
            self.fail(&Error::new(ErrorKind::TimedOut, cause));
        }
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        if let Some(sink) = self.payload.as_mut().and_then(|payload| payload.sink.take()) {
            sink.finish(Err(error.clone().with_unknown_outcome()));
        }
    }

    fn sink(&self) -> Option<&Sink> {
        self.payload.as_ref()?.sink.as_ref()
    }

    fn deliver(&mut self) {
        let Some(Payload { sink, cookie, len, .. }) = self.payload.take() else { return };
        self.owe(cookie);
        if let Some(sink) = sink {
            sink.finish(Ok(len));
        }
    }

    fn owe(&mut self, cookie: u64) {
        if cookie != 0 {
            self.cookies.push(cookie);
        }
    }
}

impl Payload {
    /// How many more bytes the sink wants. The rest are discarded.
    fn unfilled_len(&self) -> usize {
        self.sink.as_ref().map_or(0, |sink| sink.len().saturating_sub(self.read))
    }

    /// Takes its share of `input`. Returns whether it is now complete.
    fn absorb(&mut self, input: &mut &[u8]) -> bool {
        let (own, rest) = input.split_at(input.len().min(self.len - self.read));
        if let Some(sink) = self.sink.as_mut().filter(|_| !own.is_empty()) {
            let mut left = own;
            for part in sink.parts_from(self.read) {
                let (piece, later) = left.split_at(part.len().min(left.len()));
                part[..piece.len()].copy_from_slice(piece);
                left = later;
                if left.is_empty() {
                    break;
                }
            }
        }
        self.read += own.len();
        *input = rest;
        self.read == self.len
    }
}
