//! The Unix socket through which commands reach a running `lnet serve`.
//!
//! A client writes one line of JSON. The server says that it is ready, and starts only when the
//! client confirms with an empty line, so a request whose client has given up never runs. The server
//! then answers with lines of JSON: output for the client to print, a sign of life every second, and
//! last of all its exit status.

mod address;
mod client;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod server;

pub use address::Address;
pub use client::Client;
use serde::{Deserialize, Serialize};
pub(crate) use server::{Listener, Printer};

use crate::{lst, manage};

const VERSION: u32 = 1;

/// What a running node can be asked to do.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    Lst(lst::Request),
    Manage(manage::Request),
    /// One reading of the node, for `lnet top`.
    Reading,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ready,
    Working,
    Out(String),
    Err(String),
    Exit(u8),
}
