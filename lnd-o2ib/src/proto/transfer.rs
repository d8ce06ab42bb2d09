//! The core's messages, sinks and sources, as the protocol moves them.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use lnet_core::driver::{Outgoing, Region, Sink, Source};
use lnet_core::{Error, ErrorKind, ProcessId};

use super::send_queue::{self, Outcome};
use super::session::ENODATA;
use super::wire::LnetHeader;

/// One operation, and what the device holds of its memory. It passes through several queues, so it
/// stays in a box.
pub struct Transfer<H>(Box<Slot<H>>);

struct Slot<H> {
    // Declared before the operation, whose memory may be freed as soon as that ends.
    held: H,
    operation: Operation,
}

/// Ended transfers, so that a new one costs no allocation. Credits bound their number.
pub struct Spares<H>(Vec<Transfer<H>>);

// Boxing the large variant would cost an allocation for each GET.
#[allow(clippy::large_enum_variant)]
pub enum Operation {
    /// A message of ours, with its payload if it has one.
    Send(Outgoing),
    /// A GET of ours that the peer answers by writing into the sink.
    Get(Outgoing, Sink),
    /// Where the peer's PUT or REPLY belongs.
    Receive(Sink),
    /// What the peer's direct GET matched.
    Serve(Source),
    Ended,
}

impl<H> Default for Spares<H> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<H: Default> Spares<H> {
    #[inline(always)]
    pub fn begin(&mut self, operation: Operation) -> Transfer<H> {
        let new = || Transfer(Box::new(Slot { held: H::default(), operation: Operation::Ended }));
        let mut transfer = self.0.pop().unwrap_or_else(new);
        transfer.0.operation = operation;
        transfer
    }

    /// Returns a message that has simply been sent, for the core to take with others. Anything else is
    /// finished here.
    #[inline]
    pub fn finish_unless_sent(
        &mut self,
        mut transfer: Transfer<H>,
        outcome: Outcome<Error>,
        peer: ProcessId,
    ) -> Option<Outgoing> {
        let sent = match transfer.end() {
            Operation::Send(message) if matches!(outcome, Outcome::Queued) => Some(message),
            operation => {
                operation.finish(outcome, peer, None);
                None
            }
        };
        self.0.push(transfer);
        sent
    }
}

impl<H: Default> Transfer<H> {
    pub fn held(&mut self) -> &mut H {
        &mut self.0.held
    }

    /// The message of ours that it carries, if it does.
    #[cfg(feature = "simulation")]
    pub fn message(&self) -> Option<&Outgoing> {
        match &self.0.operation {
            Operation::Send(message) | Operation::Get(message, _) => Some(message),
            _ => None,
        }
    }

    pub fn sink(&mut self) -> Option<&mut Sink> {
        match &mut self.0.operation {
            Operation::Get(_, sink) | Operation::Receive(sink) => Some(sink),
            _ => None,
        }
    }

    /// The allocation that holds the payload.
    pub fn source_region(&self) -> Option<&Arc<Region>> {
        match &self.0.operation {
            Operation::Send(message) => message.region(),
            Operation::Serve(source) => Some(source.region()),
            _ => None,
        }
    }

    /// Tells the core, which runs handlers. `closed` is why the connection closed, if it has.
    pub fn finish(mut self, outcome: Outcome<Error>, peer: ProcessId, closed: Option<&Error>) {
        self.end().finish(outcome, peer, closed);
    }

    #[inline(always)]
    fn end(&mut self) -> Operation {
        self.0.held = H::default();
        std::mem::replace(&mut self.0.operation, Operation::Ended)
    }
}

impl Operation {
    #[inline(always)]
    fn finish(self, outcome: Outcome<Error>, peer: ProcessId, closed: Option<&Error>) {
        let answered = matches!(outcome, Outcome::Filled(_) | Outcome::Refused(_));
        let result = describe(outcome, peer, closed);
        match self {
            Operation::Send(message) => message.finish(result.map(drop)),
            Operation::Get(message, sink) if answered => {
                message.finish(Ok(()));
                sink.finish(result);
            }
            // With its buffer back, a GET that never left can be sent another way.
            Operation::Get(message, sink) => {
                sink.finish(result.clone());
                message.finish(result.map(drop));
            }
            Operation::Receive(sink) => sink.finish(result),
            Operation::Serve(source) => source.finish(result.map(drop)),
            Operation::Ended => {}
        }
    }
}

impl<H> send_queue::Transfer for Transfer<H> {
    fn header(&self) -> LnetHeader {
        let (Operation::Send(message) | Operation::Get(message, _)) = &self.0.operation else {
            unreachable!("only our own messages are queued as messages");
        };
        message.header().encode_short().expect("`Exchange::send` admits only short NIDs")
    }

    fn payload(&self) -> &[u8] {
        match &self.0.operation {
            Operation::Send(message) => message.payload(),
            Operation::Serve(source) => source.payload(),
            _ => &[],
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.0.operation {
            Operation::Send(message) => Some(message.deadline().into_std()),
            Operation::Get(_, sink) | Operation::Receive(sink) => {
                sink.deadline().map(|deadline| deadline.into_std())
            }
            Operation::Serve(_) | Operation::Ended => None,
        }
    }
}

/// The number of bytes that were stored here, or what went wrong.
fn describe(
    outcome: Outcome<Error>,
    peer: ProcessId,
    closed: Option<&Error>,
) -> Result<usize, Error> {
    let closed = || {
        closed.cloned().unwrap_or_else(|| {
            Error::new(ErrorKind::ConnectionLost, format!("the connection to {peer} closed"))
        })
    };
    Err(match outcome {
        Outcome::Queued | Outcome::Declined => return Ok(0),
        Outcome::Filled(count) => return Ok(count),
        Outcome::Refused(ENODATA) => {
            Error::new(ErrorKind::NoMatch, format!("{peer} has no entry that matches"))
                .with_fix("check the portal and the match bits")
        }
        Outcome::Refused(errno) => {
            let reason = io::Error::from_raw_os_error(errno);
            Error::new(ErrorKind::Rejected, format!("{peer} failed a transfer: {reason}"))
                .with_fix("see that peer's log")
                .with_unknown_outcome()
        }
        Outcome::Mismatched => Error::new(
            ErrorKind::Protocol,
            format!("{peer} disagrees about the length of a transfer"),
        )
        .with_unknown_outcome(),
        Outcome::Expired => Error::new(
            ErrorKind::TimedOut,
            format!("a transfer with {peer} could not start in time"),
        )
        .with_fix("allow more time, or keep fewer operations in flight"),
        Outcome::Unsent => closed(),
        Outcome::Interrupted => closed().with_unknown_outcome(),
        Outcome::Local(error) => error.with_unknown_outcome(),
    })
}
