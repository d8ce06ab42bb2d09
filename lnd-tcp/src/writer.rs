//! The frames that wait for a socket, gathered for one write.
//!
//! The kernel pays for each slice that it is given, so heads and small payloads are copied
//! together. Larger payloads are written from where they lie. A zero-copy write lends all of that
//! to the kernel, and its messages are finished only when the kernel gives it back.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io::{self, IoSlice},
    task::Context,
};

use arrayvec::ArrayVec;
use lnet_core::{
    Error, ErrorKind, SharedBuffer,
    driver::{Connection, Outgoing},
};
use tokio::time::Instant;

use crate::{
    io::{MOST_SLICES, Moved, Stream},
    proto::{frame, hello::Version},
    reader, turn,
};

/// The largest payload that is cheaper to copy than to give a slice of its own.
const SMALL: usize = 1024;
/// One write takes frames until it has copied this much, or holds this many larger payloads.
const MOST_COPIED: usize = 32 << 10;
const MOST_LARGE: usize = 32;
/// The kernel counts all that a zero-copy write offers as locked memory, however little it takes.
const MOST_LENT: usize = 1 << 20;

thread_local! {
    /// Filled afresh for every write, so all of a thread's connections share it.
    static GATHERED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Writer {
    version: Version,
    frames: VecDeque<Frame>,
    /// How much of the first frame is already written.
    written: usize,
    least_lent: usize,
    /// How many zero-copy writes there have been, and how many have ended.
    loans: u64,
    returned: u64,
    /// Messages that are written, each with the number of loans that must end before it does.
    lent: VecDeque<(u64, Outgoing)>,
}

enum Frame {
    Message(Outgoing),
    Noop { cookie: u64 },
}

impl Writer {
    pub(crate) fn new(version: Version, zc_min_payload: usize) -> Self {
        let (frames, written, loans, returned, lent) = Default::default();
        let least_lent = zc_min_payload.max(SMALL + 1);
        Self { version, frames, written, least_lent, loans, returned, lent }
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

    /// Offers the socket what is next. Call [`Self::handle_written`] with what it took.
    pub(crate) fn write(
        &mut self,
        stream: &mut impl Stream,
        context: &mut Context<'_>,
        now: Instant,
    ) -> io::Result<Moved> {
        let is_large = |frame: &Frame| frame.payload_len() >= self.least_lent;
        let has_large = self.frames.iter().take(MOST_LARGE).any(is_large);
        let Some(mut loan) = has_large.then(|| stream.begin_loan(now)).flatten() else {
            return GATHERED.with_borrow_mut(|gathered| {
                self.with_slices(gathered, turn::bytes(), |slices| stream.write(context, slices))
            });
        };
        let most = turn::bytes().min(MOST_LENT);
        let (moved, is_lent) =
            self.with_slices(&mut loan.gathered, most, |slices| stream.lend(context, slices))?;
        if let (Moved::Bytes(count @ 1..), true) = (&moved, is_lent) {
            let (mut start, end) = (0, self.written + count);
            for frame in &self.frames {
                if let Some(parts) = frame.parts() {
                    loan.payloads.extend_from_slice(parts);
                } else if let Frame::Message(message) = frame {
                    loan.payloads.extend(message.share_payload());
                }
                start += frame.len(self.version);
                if start >= end {
                    break;
                }
            }
            (loan.bytes, self.loans) = (*count, self.loans + 1);
        }
        stream.end_loan(loan);
        Ok(moved)
    }

    pub(crate) fn has_loans(&self) -> bool {
        self.returned < self.loans
    }

    /// The first `returned` zero-copy writes have ended.
    pub(crate) fn handle_returned(&mut self, returned: u64, core: &mut Connection) {
        self.returned = returned;
        let count = self.lent.partition_point(|&(loans, _)| loans <= returned);
        core.finish_sent(self.lent.drain(..count).map(|(_, message)| message));
    }

    /// Shows `write` the next frames, up to about `most` bytes.
    fn with_slices<T>(
        &self,
        gathered: &mut Vec<u8>,
        most: usize,
        write: impl FnOnce(&[IoSlice<'_>]) -> T,
    ) -> T {
        gathered.clear();
        let mut large = ArrayVec::<_, MOST_LARGE>::new();
        let (mut total, most) = (0, self.written + most);
        for frame in &self.frames {
            // A payload in parts has a write to itself.
            match frame.parts() {
                Some(_) if total > 0 => break,
                Some(parts) => {
                    frame.put_head(gathered, self.version);
                    let all = [&gathered[..]].into_iter().chain(parts.iter().map(|part| &part[..]));
                    let mut slices: Vec<_> = all.map(IoSlice::new).collect();
                    let mut unwritten = &mut slices[..];
                    IoSlice::advance_slices(&mut unwritten, self.written);
                    return write(&unwritten[..unwritten.len().min(MOST_SLICES)]);
                }
                None => total += frame.len(self.version),
            }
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
        let (has_loans, loans) = (self.has_loans(), self.loans);
        let messages = self.frames.drain(..whole).filter_map(|frame| match frame {
            Frame::Message(message) => Some(message),
            Frame::Noop { .. } => None,
        });
        if has_loans {
            self.lent.extend(messages.map(|message| (loans, message)));
        } else {
            core.finish_sent(messages);
        }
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

    /// A frame that is cut short cannot be delivered, so only those that were lent can have arrived.
    pub(crate) fn fail(&mut self, error: &Error) {
        for (_, message) in self.lent.drain(..) {
            message.finish(Err(error.clone().with_unknown_outcome()));
        }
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
    /// Returns the payload that follows it, unless that is in parts.
    #[inline(always)]
    fn put_head(&self, out: &mut Vec<u8>, version: Version) -> &[u8] {
        match self {
            Self::Message(message) => {
                frame::put_message(out, message.header(), version)
                    .expect("the header was checked when it was queued");
                if message.parts().is_some() { &[] } else { message.payload() }
            }
            Self::Noop { cookie } => {
                frame::put_noop(out, *cookie);
                &[]
            }
        }
    }

    #[inline]
    fn parts(&self) -> Option<&[SharedBuffer]> {
        if let Self::Message(message) = self { message.parts() } else { None }
    }

    fn payload_len(&self) -> usize {
        match self {
            Self::Message(message) => message.header().payload_len(),
            Self::Noop { .. } => 0,
        }
    }

    fn len(&self, version: Version) -> usize {
        match self {
            Self::Message(message) => frame::head_len(version) + message.header().payload_len(),
            Self::Noop { .. } => frame::PREFIX_LEN,
        }
    }
}
