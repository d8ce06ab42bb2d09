//! All that a message needs on its way to one directly connected process, as one plain struct.
//!
//! Nothing here does I/O, reads a clock or runs a handler. [`PathState`] takes events, and says what
//! is to be done about them.

mod connections;
mod credits;
mod message;
mod operations;
mod plan;
mod state;
mod unanswered;

pub(crate) use connections::ConnectionId;
pub use connections::{Carries, Closing, ConnectionInfo, Existing, Terms, Verdict};
pub(crate) use credits::Credits;
pub(crate) use message::{Copied, Envelope, Forward, Message, Origin};
pub(crate) use operations::{Key, Operation, Stage};
pub(crate) use plan::Plan;
pub(crate) use state::{PathState, Refused};
pub(crate) use unanswered::Unanswered;
