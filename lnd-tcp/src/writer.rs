//! The frames that wait for a socket, gathered for one write.
//!
//! The kernel pays for each slice that it is given, so heads and small payloads are copied
//! together. Larger payloads are written from where they lie.

use std::{cell::RefCell, collections::VecDeque, io::IoSlice};

use arrayvec::ArrayVec;
use lnet_core::{
    Error, ErrorKind,
    driver::{Connection, Outgoing},
};
use tokio::time::Instant;

use crate::{
    proto::{frame, hello::Version},
    reader, turn,
};

/// The largest payload that is cheaper to copy than to give a slice of its own.
const SMALL: usize = 1024;
/// One write takes frames until it has copied this much, or holds this many larger payloads.
const MOST_COPIED: usize = 32 << 10;
const MOST_LARGE: usize = 32;

thread_local! {
    /// Filled afresh for every write, so all of a thread's connections share it.
    static GATHERED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Writer {
    version: Version,
    frames: VecDeque<Frame>,
    /// How much of the first frame is already written.
    written: usize,
}

enum Frame {
    Message(Outgoing),
    Noop { cookie: u64 },
}

impl Writer {
    pub(crate) fn new(version: Version) -> Self {
        Self { version, frames: VecDeque::new(), written: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(crate) fn push_message(&mut self, message: Outgoing, now: Instant) {
        let header = message.header();
        let is_short =
            [header.source(), header.destination()].map(|id| id.nid.to_short().is_some());
        if is_short != [true; 2]
            && let Err(error) = frame::put_message(&mut Vec::new(), header, self.version)
        {
            message.finish(Err(error));
        } else if message.deadline() <= now {
            expire(message);
        } else {
            self.frames.push_back(Frame::Message(message));
        }
    }

    pub(crate) fn push_noops(&mut self, cookies: impl IntoIterator<Item = u64>) {
        self.frames.extend(cookies.into_iter().map(|cookie| Frame::Noop { cookie }));
    }

    /// Shows `write` what is to be written next.
    pub(crate) fn with_slices<T>(&self, write: impl FnOnce(&[IoSlice<'_>]) -> T) -> T {
        GATHERED.with_borrow_mut(|gathered| {
            gathered.clear();
            let mut large = ArrayVec::<_, MOST_LARGE>::new();
            let (mut total, most) = (0, self.written + turn::bytes());
            for frame in &self.frames {
                total += frame.len(self.version);
                match frame.put_head(gathered, self.version) {
                    payload if payload.len() <= SMALL => gathered.extend_from_slice(payload),
                    payload => large.push((gathered.len(), payload)),
                }
                if gathered.len() >= MOST_COPIED || large.is_full() || total >= most {
                    break;
                }
            }
            let (mut slices, mut start) = (ArrayVec::<_, { 2 * MOST_LARGE + 1 }>::new(), 0);
            for &(end, payload) in &large {
                slices.extend([IoSlice::new(&gathered[start..end]), IoSlice::new(payload)]);
                start = end;
            }
            if start < gathered.len() {
                slices.push(IoSlice::new(&gathered[start..]));
            }
            let mut unwritten = &mut slices[..];
            IoSlice::advance_slices(&mut unwritten, self.written);
            write(unwritten)
        })
    }

    pub(crate) fn handle_written(&mut self, count: usize, core: &mut Connection) {
        let (version, mut whole) = (self.version, 0);
        self.written += count;
        for frame in &self.frames {
            let Some(rest) = self.written.checked_sub(frame.len(version)) else { break };
            if self.written - rest > frame::head_len(version) + reader::SMALL {
                turn::count_large();
            }
            (self.written, whole) = (rest, whole + 1);
        }
        core.finish_sent(self.frames.drain(..whole).filter_map(|frame| match frame {
            Frame::Message(message) => Some(message),
            Frame::Noop { .. } => None,
        }));
    }

    /// Withdraws overdue messages, except one that has begun.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        let mut index = usize::from(self.written > 0);
        while let Some(frame) = self.frames.get(index) {
            if !matches!(frame, Frame::Message(message) if message.deadline() <= now) {
                index += 1;
            } else if let Some(Frame::Message(message)) = self.frames.remove(index) {
                expire(message);
            }
        }
    }

    /// A frame that is cut short cannot be delivered, so none of these can have arrived.
    pub(crate) fn fail(&mut self, error: &Error) {
        for frame in self.frames.drain(..) {
            if let Frame::Message(message) = frame {
                message.finish(Err(error.clone()));
            }
        }
    }
}

fn expire(message: Outgoing) {
    let cause = format!("a message for {} waited too long to be sent", message.next_hop());
    message.finish(Err(Error::new(ErrorKind::TimedOut, cause)));
}

impl Frame {
    /// Returns the payload that follows it.
    #[inline(always)]
    fn put_head(&self, out: &mut Vec<u8>, version: Version) -> &[u8] {
        match self {
            Self::Message(message) => {
                frame::put_message(out, message.header(), version)
                    .expect("the header was checked when it was queued");
                message.payload()
            }
            Self::Noop { cookie } => {
                frame::put_noop(out, *cookie);
                &[]
            }
        }
    }

    fn len(&self, version: Version) -> usize {
        match self {
            Self::Message(message) => frame::head_len(version) + message.header().payload_len(),
            Self::Noop { .. } => frame::PREFIX_LEN,
        }
    }
}
