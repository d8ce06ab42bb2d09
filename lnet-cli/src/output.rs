//! Logging, and results as JSON or in colour.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
};

use lnet_core::Error;
pub(crate) use lnet_setup::output::{error, exit_status, note, print, try_print, warn};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

pub(crate) fn start_logging(verbosity: u8, serving: bool) {
    // A server that logs a path's failure must log its recovery too.
    let usual = if serving { "warn,lnet_core=info" } else { "warn" };
    let level = [usual, "info", "debug", "trace"][usize::from(verbosity.min(3))];
    let wanted = std::env::var("RUST_LOG").ok().filter(|text| verbosity == 0 && !text.is_empty());
    let filter: Option<Targets> = wanted.and_then(|text| text.parse().ok());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(verbosity > 1);
    let filter = filter.unwrap_or_else(|| level.parse().expect("each level is a valid filter"));
    tracing_subscriber::registry().with(filter).with(lines).init();
}

/// A result as one JSON document.
pub(crate) fn json<T: serde::Serialize>(result: &T) -> String {
    serde_json::to_string_pretty(result).expect("a result has only string keys") + "\n"
}

/// Prints a result whose alternate form has colours, which only a terminal gets.
pub(crate) fn print_in_colour(result: impl Display) -> Result<(), Error> {
    match io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        true => print(format_args!("{result:#}")),
        false => print(result),
    }
}
