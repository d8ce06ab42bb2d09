//! What each of `lnet`'s commands starts from: the config, this host's interfaces, a PID for this
//! process, and the NIDs of the peers that the user has named.
//!
//! It is a part of the command, so its errors name the command's flags.

#![forbid(unsafe_code)]

pub mod host;
pub mod identity;
pub mod kernel;
pub mod names;
mod setup;
pub mod targets;

use std::{
    fmt::Display,
    io::{self, Write},
    pin::Pin,
    process::ExitCode,
};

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

/// Tells the user something on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// The same for each of `warnings`.
pub fn warn(warnings: &[impl Display]) {
    for warning in warnings {
        note(format_args!("warning: {warning}"));
    }
}
