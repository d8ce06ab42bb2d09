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
};

pub use setup::{Options, Setup, load, networks_value, wrong_config};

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
