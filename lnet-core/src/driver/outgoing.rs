use std::{fmt, sync::Arc};

use tokio::time::Instant;

use super::{Header, Region, Sink};
use crate::{
    Error, ErrorKind, ProcessId, SharedBuffer,
    node::{Envelope, Path},
};

/// One message for a driver to send. It holds a send credit until it is finished.
pub struct Outgoing(Option<(Arc<Path>, Envelope)>);

impl Outgoing {
    pub(crate) fn new(path: Arc<Path>, message: Envelope) -> Self {
        Self(Some((path, message)))
    }

    /// The directly connected process to send it to.
    pub fn next_hop(&self) -> ProcessId {
        self.parts().0.peer
    }

    /// The header.
    pub fn header(&self) -> &Header {
        &self.parts().1.header
    }

    /// The payload. It does not move when the message does.
    pub fn payload(&self) -> &[u8] {
        self.parts().1.payload.as_deref().unwrap_or_default()
    }

    /// The allocation that holds the payload, if there is one.
    pub fn region(&self) -> Option<&Region> {
        self.parts().1.payload.as_ref().map(SharedBuffer::region)
    }

    /// When the sender stops waiting. Do not start to send it after this.
    pub fn deadline(&self) -> Instant {
        self.parts().1.deadline
    }

    /// Takes a GET's buffer, for the target to write into directly in place of a REPLY.
    ///
    /// The GET ends once both the sink and this message are finished, in either order. `None` if
    /// this is no GET, if its next hop is not its destination, or if it has already ended.
    pub fn direct_sink(&self) -> Option<Sink> {
        let (path, message) = self.parts();
        path.direct_sink(message)
    }

    /// Reports that the driver has finished with the message.
    ///
    /// If any of it may have left this host, mark the error
    /// [accordingly](Error::with_unknown_outcome).
    pub fn finish(mut self, result: Result<(), Error>) {
        if let Some((path, message)) = self.0.take() {
            path.finish_send(message, result);
        }
    }

    fn parts(&self) -> &(Arc<Path>, Envelope) {
        self.0.as_ref().expect("only finishing empties a message")
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if let Some((path, message)) = self.0.take() {
            let error = abandoned(path.peer);
            path.finish_send(message, Err(error));
        }
    }
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outgoing").field(self.header()).finish()
    }
}

/// The failure of a transfer that its driver dropped without a reason.
pub(super) fn abandoned(peer: ProcessId) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("a transfer with {peer} was cut off"))
        .with_unknown_outcome()
}
