//! Standard output for results, and standard error for everything else.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use lnet_core::{Error, ErrorKind};
pub(crate) use lnet_setup::{note, warn};
use tracing_subscriber::EnvFilter;

pub(crate) fn start_logging(verbosity: u8, serving: bool) {
    // A server that logs a path's failure must log its recovery too.
    let usual = if serving { "warn,lnet_core=info" } else { "warn" };
    let level = [usual, "info", "debug", "trace"][usize::from(verbosity.min(3))];
    let filter = EnvFilter::try_from_default_env().ok().filter(|_| verbosity == 0);
    tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|| EnvFilter::new(level)))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(verbosity > 1)
        .init();
}

/// Prints a result. A reader that has left, as `head` does, is no failure.
pub(crate) fn print(text: impl Display) -> Result<(), Error> {
    try_print(text).map(drop)
}

/// Returns whether anyone still reads.
pub(crate) fn try_print(text: impl Display) -> Result<bool, Error> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Exhausted, format!("cannot write the result: {error}")))
        }
        result => Ok(result.is_ok()),
    }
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

pub(crate) fn exit_status(error: &Error) -> u8 {
    if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Config) { 2 } else { 1 }
}

/// A library's fix names a setting, and the command's user has a flag for it.
const FLAGS: [(&str, &str); 4] = [
    ("raise the timeout", "raise --timeout"),
    ("over by force", "over with --force"),
    ("kernel LNet, take PID 12345", "kernel LNet, add --pid 12345"),
    ("as root with PID 12345", "as root with --pid 12345"),
];

pub(crate) fn error(error: impl Display) {
    let text =
        FLAGS.iter().fold(error.to_string(), |text, (words, flag)| text.replace(words, flag));
    note(format_args!("error: {text}"));
}
