//! The frames that wait for a socket, as slices for one vectored write.

use std::{collections::VecDeque, io::IoSlice, sync::Arc};

use lnet_core::{Error, ErrorKind, driver::Outgoing};
use tokio::time::Instant;

use crate::{link::Link, proto::frame::Head};

pub(crate) struct Writer {
    link: Arc<Link>,
    frames: VecDeque<Frame>,
    /// How much of the first frame is already written.
    written: usize,
}

struct Frame {
    head: Head,
    message: Option<Outgoing>,
}

impl Writer {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self { link, frames: VecDeque::new(), written: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(crate) fn push_message(&mut self, message: Outgoing, now: Instant) {
        match Head::message(message.header(), self.link.version) {
            Ok(_) if message.deadline() <= now => self.expire(message),
            Ok(head) => self.frames.push_back(Frame { head, message: Some(message) }),
            Err(error) => self.link.finish(message, Err(error)),
        }
    }

    pub(crate) fn push_noop(&mut self, head: Head) {
        self.frames.push_back(Frame { head, message: None });
    }

    /// Fills `slices` with what is to be written next, and returns the part that it filled.
    pub(crate) fn slices<'a, 'b>(&'a self, slices: &'b mut [IoSlice<'a>]) -> &'b [IoSlice<'a>] {
        let parts = self.frames.iter().flat_map(|frame| [frame.head.bytes(), frame.payload()]);
        let mut count = 0;
        for (slice, part) in slices.iter_mut().zip(parts.filter(|part| !part.is_empty())) {
            *slice = IoSlice::new(part);
            count += 1;
        }
        let mut filled = &mut slices[..count];
        IoSlice::advance_slices(&mut filled, self.written);
        filled
    }

    pub(crate) fn handle_written(&mut self, count: usize) {
        self.written += count;
        while let Some(len) = self.frames.front().map(Frame::len).filter(|&len| len <= self.written)
        {
            self.written -= len;
            if let Some(message) = self.frames.pop_front().and_then(|frame| frame.message) {
                self.link.finish(message, Ok(()));
            }
        }
    }

    /// Withdraws overdue messages, except one that has begun.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        let mut index = usize::from(self.written > 0);
        while let Some(frame) = self.frames.get_mut(index) {
            match frame.message.take_if(|message| message.deadline() <= now) {
                Some(message) => {
                    self.frames.remove(index);
                    self.expire(message);
                }
                None => index += 1,
            }
        }
    }

    /// A frame that is cut short cannot be delivered, so none of these can have arrived.
    pub(crate) fn fail(&mut self, error: &Error) {
        for message in self.frames.drain(..).filter_map(|frame| frame.message) {
            self.link.finish(message, Err(error.clone()));
        }
    }

    fn expire(&self, message: Outgoing) {
        let cause = format!("a message for {} waited too long to be sent", message.next_hop());
        self.link.finish(message, Err(Error::new(ErrorKind::TimedOut, cause)));
    }
}

impl Frame {
    fn payload(&self) -> &[u8] {
        self.message.as_ref().map(Outgoing::payload).unwrap_or_default()
    }

    fn len(&self) -> usize {
        self.head.bytes().len() + self.payload().len()
    }
}
