//! Copies messages into the rings. A frame is a header in its large form, and then the payload.
//! A small one is padded to whole cache lines.

use std::collections::VecDeque;

use lnet_core::{
    Error, ErrorKind,
    driver::{Connection, Header, Outgoing},
};
use tokio::time::Instant;

use crate::{
    ring::{Corrupt, LINE, Producer},
    segment::{LARGE_RING, SMALL_RING, SharedRing},
};

/// The largest payload in the ring for small messages, where a frame is published whole.
pub(crate) const SMALL: usize = 1024;
/// A larger payload is published in pieces of this size, so that both ends copy at once.
pub(crate) const PIECE: usize = 64 << 10;

/// The most of a ring whose cache lines are fetched ahead of their use.
pub(crate) const MOST_PREPARED: usize = 8 << 10;

pub(crate) struct Writer {
    small_ring: Producer<SharedRing<SMALL_RING>>,
    large_ring: Producer<SharedRing<LARGE_RING>>,
    /// Those that wait for room.
    small: VecDeque<Outgoing>,
    large: VecDeque<Outgoing>,
    /// How much of the first large payload is written. `None` before its header is.
    progress: Option<usize>,
    sent: Vec<Outgoing>,
}

impl Writer {
    pub(crate) fn new((small, large): (SharedRing<SMALL_RING>, SharedRing<LARGE_RING>)) -> Self {
        let (small_ring, large_ring) = (Producer::new(small), Producer::new(large));
        let (small, large, progress, sent) = Default::default();
        Self { small_ring, large_ring, small, large, progress, sent }
    }

    #[inline]
    pub(crate) fn push(&mut self, message: Outgoing) {
        let is_small = message.header().payload_len() <= SMALL;
        if is_small { &mut self.small } else { &mut self.large }.push_back(message);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.small.is_empty() && self.large.is_empty()
    }

    /// Whether a ring that was too full may have room now.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        (!self.small.is_empty() && self.small_ring.has_news())
            || (!self.large.is_empty() && self.large_ring.has_news())
    }

    /// Publishes the small messages that fit, and a piece of the large ones. Returns whether there were any.
    #[inline]
    pub(crate) fn write(&mut self, now: Instant) -> Result<bool, Corrupt> {
        let mut bytes = 0;
        while let Some(message) = self.small.front() {
            let len = (Header::LARGE_LEN + message.header().payload_len()).next_multiple_of(LINE);
            if self.small_ring.room(len)? < len {
                break;
            }
            let Some(message) = self.small.pop_front().and_then(|it| unless_expired(it, now))
            else {
                continue;
            };
            self.small_ring.write(&message.header().encode_large());
            self.small_ring.write(message.payload());
            self.small_ring.pad();
            self.sent.push(message);
            bytes += len;
        }
        if bytes > 0 {
            self.small_ring.publish();
            // The next batch is probably as long.
            self.small_ring.prepare(bytes.min(MOST_PREPARED));
        }
        Ok((!self.large.is_empty() && self.write_large(now)?) | (bytes > 0))
    }

    /// Tells the core of what has been written, which runs handlers.
    #[inline]
    pub(crate) fn finish_sent(&mut self, core: &mut Connection) {
        if !self.sent.is_empty() {
            core.finish_sent(self.sent.drain(..));
        }
    }

    /// Withdraws overdue messages, except one that has begun.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        let begun = self.progress.and_then(|_| self.large.pop_front());
        for queue in [&mut self.small, &mut self.large] {
            *queue = queue.drain(..).filter_map(|message| unless_expired(message, now)).collect();
        }
        if let Some(begun) = begun {
            self.large.push_front(begun);
        }
    }

    /// A frame that is cut short is not delivered, so none of these can have arrived.
    pub(crate) fn fail(&mut self, error: &Error) {
        for message in self.small.drain(..).chain(self.large.drain(..)) {
            message.finish(Err(error.clone()));
        }
    }

    fn write_large(&mut self, now: Instant) -> Result<bool, Corrupt> {
        let most = self.large_ring.room(PIECE)?.min(PIECE);
        let mut room = most;
        while let Some(message) = self.large.front().filter(|_| room > Header::LARGE_LEN) {
            if self.progress.is_none() {
                if message.deadline() <= now {
                    self.large.pop_front().and_then(|message| unless_expired(message, now));
                    continue;
                }
                self.large_ring.write(&message.header().encode_large());
                room -= Header::LARGE_LEN;
            }
            let done = self.progress.get_or_insert(0);
            let rest = message.payload_from(*done);
            let piece = &rest[..rest.len().min(room)];
            self.large_ring.write(piece);
            (*done, room) = (*done + piece.len(), room - piece.len());
            if *done == message.header().payload_len() {
                self.progress = None;
                self.sent.extend(self.large.pop_front());
            }
        }
        if room < most {
            self.large_ring.publish();
        }
        Ok(room < most)
    }
}

#[inline(always)]
fn unless_expired(message: Outgoing, now: Instant) -> Option<Outgoing> {
    if message.deadline() > now {
        return Some(message);
    }
    expire(message);
    None
}

#[cold]
fn expire(message: Outgoing) {
    let cause = format!("a message for {} waited too long to be sent", message.next_hop());
    message.finish(Err(Error::new(ErrorKind::TimedOut, cause)));
}
