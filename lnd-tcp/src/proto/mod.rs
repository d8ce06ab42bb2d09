//! The protocol, without sockets or clocks.

pub(crate) mod frame;
pub(crate) mod handshake;
pub(crate) mod hello;
#[cfg(test)]
mod tests;

use lnet_core::{Error, ErrorKind};

fn violation(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("it sent {what}"))
}
