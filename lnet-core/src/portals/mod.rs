//! Matching: which entry or receiver a PUT or a GET is for.

mod entry;
mod list;
mod posted;
mod receivers;
mod table;

pub use entry::{Descriptor, EntryHandle, MatchEntry};
pub(crate) use posted::{Grant, Request};
pub use receivers::{Incoming, Listening, Receiver};
pub(crate) use receivers::{Receivers, Snapshot};
pub(crate) use table::{Claim, Miss, Portals, Waiting};
