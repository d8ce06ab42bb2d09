//! What each of `lnet`'s commands starts from: the config, this host's interfaces, a PID for this
//! process, and the NIDs of the peers that the user has named. It also reads the quantities that
//! users type, and prints to them.
//!
//! It is a part of the command, so its errors name the command's flags.

#![forbid(unsafe_code)]

pub mod host;
pub mod identity;
pub mod kernel;
pub mod names;
pub mod output;
mod setup;
pub mod targets;
pub mod units;

use std::{pin::Pin, process::ExitCode};

use lnet_core::{Error, ErrorKind};

pub use setup::{Options, Setup, load, networks_value, wrong_config};

/// Runs a command on this thread.
///
/// The scheduler's loop is compiled here, and not in `lnet-cli`, which is optimised for size.
pub fn block_on(
    command: Pin<Box<dyn Future<Output = Result<ExitCode, Error>> + '_>>,
) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Error::new(ErrorKind::Exhausted, format!("cannot start: {error}")))?;
    let result = runtime.block_on(command);
    // A name lookup may still be waiting for its server.
    runtime.shutdown_background();
    result
}

/// The error of a command that a signal ends before it has a result.
pub fn interrupted_early() -> Error {
    Error::new(ErrorKind::ShutDown, "interrupted before anything was measured")
}
