//! The o2iblnd protocol, without I/O: bytes, events and the time are arguments.
//!
//! The feature `simulation` makes it public, for the simulator. It may change in any release.

#![allow(missing_docs)]

mod cookies;
pub mod credits;
pub mod exchange;
#[cfg(all(fuzzing, not(test)))]
pub mod fuzzing;
pub mod handshake;
pub mod known_peers;
pub mod patience;
pub mod send_queue;
pub mod session;
pub mod transfer;
pub mod wire;

#[cfg(test)]
mod tests;
