//! The target's side: memory offered on portals, and the rules that match messages to it.

mod entry;
mod lazy;
mod list;
mod posted;
mod table;

pub use entry::{Descriptor, EntryHandle, MatchBits, MatchEntry, Portal};
pub(crate) use lazy::{Reservation, Waiting};
pub(crate) use posted::{Grant, Request};
pub(crate) use table::{Claim, Miss, Portals};
