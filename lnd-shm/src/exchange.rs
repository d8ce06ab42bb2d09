//! One end of a connection, without its socket or its clock: from the core to the rings and back.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Context,
};

use lnet_core::{
    Error, ErrorKind,
    driver::{Closing, Connection},
};
use tokio::time::Instant;

use crate::{
    reader::Reader,
    ring::{self, DATA, ROOM},
    segment::{Segment, Side},
    writer::Writer,
};

/// Dropping it settles all that it holds.
pub(crate) struct Exchange {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
    /// How it is to end. `None` while it is in use.
    pub(crate) closing: Option<Closing>,
    segment: Arc<Segment>,
    side: Side,
    pub(crate) core: Connection,
}

impl Exchange {
    pub(crate) fn new(core: Connection, segment: Arc<Segment>, side: Side) -> Self {
        let (reader, writer) =
            (Reader::new(segment.rings(side.other())), Writer::new(segment.rings(side)));
        Self { reader, writer, closing: None, segment, side, core }
    }

    /// Takes the core's messages, and writes some. Returns whether it did.
    #[inline]
    pub(crate) fn write(&mut self, now: Instant) -> Result<bool, Error> {
        match self.core.take_outgoing(|message| self.writer.push(message)) {
            Some(Closing::Abort(reason)) => return Err(reason),
            Some(drain) => self.closing = Some(drain),
            None => {}
        }
        let wrote = !self.writer.is_empty()
            && self.writer.write(now).map_err(|error| self.blame(error.into()))?;
        if wrote {
            self.writer.finish_sent(&mut self.core);
        }
        Ok(wrote)
    }

    /// Reads some messages, and returns whether it did.
    #[inline]
    pub(crate) fn read(&mut self, context: &mut Context<'_>, now: Instant) -> Result<bool, Error> {
        if !self.reader.has_news() && !self.reader.is_paused() {
            return Ok(false);
        }
        if self.segment.reset_flag().load(Relaxed) != 0 {
            return Err(self.lost("it has reset the connection"));
        }
        self.reader.read(context, &mut self.core.batch(now)).map_err(|error| self.blame(error))
    }

    /// Whether the other end sleeps and waits for what has just been written, or for the room of what
    /// has been read.
    #[inline]
    pub(crate) fn must_wake(&self, wrote: bool, read: bool) -> bool {
        let given = if wrote { DATA } else { 0 } | if read { ROOM } else { 0 };
        given != 0 && ring::must_wake(self.segment.sleep_flag(self.side.other()), given)
    }

    /// Whether the other end has done something that this one waits for.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.reader.has_news() || self.writer.has_news()
    }

    /// Asks the other end for a wake-up. Returns `false` if there is news already.
    pub(crate) fn try_sleep(&self) -> bool {
        let wanted = if self.writer.is_empty() { DATA } else { DATA | ROOM };
        ring::ask_to_be_woken(self.segment.sleep_flag(self.side), wanted);
        !self.has_news()
    }

    #[inline]
    pub(crate) fn stay_awake(&self) {
        ring::stay_awake(self.segment.sleep_flag(self.side));
    }

    pub(crate) fn lost(&self, why: impl std::fmt::Display) -> Error {
        let cause =
            format!("lost the connection to {} through shared memory: {why}", self.core.peer());
        Error::new(ErrorKind::ConnectionLost, cause)
    }

    #[cold]
    fn blame(&self, error: Error) -> Error {
        Error::new(
            error.kind(),
            format!("{} broke the shm protocol: {}", self.core.peer(), error.cause()),
        )
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let closing = self.closing.take().unwrap_or_else(|| Closing::Drain(Error::shut_down()));
        if matches!(closing, Closing::Abort(_)) {
            self.segment.reset_flag().store(1, Relaxed);
        }
        self.core.close(closing.clone());
        self.writer.finish_sent(&mut self.core);
        self.reader.fail(closing.reason());
        self.writer.fail(closing.reason());
    }
}
