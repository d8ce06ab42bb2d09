use std::{fmt, sync::Arc};

use tokio::time::Instant;

use super::{Sink, sink::abandoned};
use crate::{
    Error, ProcessId, SharedBuffer,
    buffer::Region,
    engine::{path::Path, receive, send},
    header::Header,
    path::{ConnectionId, Envelope},
};

/// One message for a driver to send. It holds a send credit until it is finished.
pub struct Outgoing {
    path: Arc<Path>,
    connection: ConnectionId,
    /// `None` once it is finished.
    message: Option<Envelope<Path>>,
}

impl Outgoing {
    #[inline]
    pub(super) fn new(path: Arc<Path>, connection: ConnectionId, message: Envelope<Path>) -> Self {
        Self { path, connection, message: Some(message) }
    }

    /// The directly connected process to send it to.
    #[inline]
    pub fn next_hop(&self) -> ProcessId {
        self.path.peer
    }

    /// The header.
    #[inline]
    pub fn header(&self) -> &Header {
        &self.message().header
    }

    /// The payload. It does not move when the message does. One that lies in
    /// [several buffers](Self::parts) is copied into one, the first time that this is asked.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        self.buffer().map_or(&self.message().copy, |buffer| buffer)
    }

    /// The payload's buffers, if it was given as several. A driver that can send them as they lie
    /// saves a copy.
    #[inline]
    pub fn parts(&self) -> Option<&[SharedBuffer]> {
        Some(self.message().parts.as_ref()?.parts())
    }

    /// The payload from `offset` to the end of the buffer that holds that byte. It copies nothing.
    pub fn payload_from(&self, offset: usize) -> &[u8] {
        match &self.message().parts {
            Some(parts) => parts.part_from(offset),
            None => &self.payload()[offset..],
        }
    }

    /// The allocation that holds the payload, if there is one. A payload of up to 1 KiB may have none.
    pub fn region(&self) -> Option<&Arc<Region>> {
        self.buffer().map(SharedBuffer::region)
    }

    /// The payload as a buffer, if it has a [region](Self::region). A driver keeps that when a device
    /// may still read the payload after the message has failed.
    pub fn share_payload(&self) -> Option<SharedBuffer> {
        self.buffer().cloned()
    }

    /// When the sender stops waiting. Do not start to send it after this.
    #[inline]
    pub fn deadline(&self) -> Instant {
        self.message().deadline
    }

    /// Takes a GET's buffer, for the target to write into directly in place of a REPLY.
    ///
    /// The GET ends once both the sink and this message are finished, in either order. `None` if
    /// this is no GET, if its next hop is not its destination, or if it has already ended.
    pub fn direct_sink(&self) -> Option<Sink> {
        Some(Sink::new(self.path.clone(), receive::direct_reply(&self.path, self.message())?))
    }

    /// Reports that the driver has finished with the message.
    ///
    /// If any of it may have left this host, mark the error
    /// [accordingly](Error::with_unknown_outcome).
    pub fn finish(mut self, result: Result<(), Error>) {
        if let Some(message) = self.message.take() {
            send::finish(&self.path, self.connection, message, result);
        }
    }

    /// Hands the message over if it came from this connection, and otherwise finishes it as sent.
    #[inline]
    pub(super) fn finish_unless_from(
        mut self,
        path: &Arc<Path>,
        connection: ConnectionId,
    ) -> Option<Envelope<Path>> {
        if Arc::ptr_eq(&self.path, path) && self.connection == connection {
            return self.message.take();
        }
        self.finish(Ok(()));
        None
    }

    #[inline]
    fn buffer(&self) -> Option<&SharedBuffer> {
        let message = self.message();
        match &message.parts {
            Some(parts) => Some(parts.joined(&self.path.core.staging)),
            None => message.payload.as_ref(),
        }
    }

    #[inline]
    fn message(&self) -> &Envelope<Path> {
        self.message.as_ref().expect("only finishing empties a message")
    }
}

impl Drop for Outgoing {
    #[inline]
    fn drop(&mut self) {
        if let Some(message) = self.message.take() {
            send::finish(&self.path, self.connection, message, Err(abandoned(self.path.peer)));
        }
    }
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outgoing").field(self.header()).finish()
    }
}
