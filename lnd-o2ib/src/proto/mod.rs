//! The o2iblnd protocol, without I/O: bytes, events and the time are arguments.

mod cookies;
pub(crate) mod credits;
#[cfg(all(fuzzing, not(test)))]
pub(crate) mod fuzzing;
pub(crate) mod handshake;
pub(crate) mod link;
pub(crate) mod session;
pub(crate) mod wire;

#[cfg(test)]
mod tests;
