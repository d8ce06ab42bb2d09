//! Standard output for results, and standard error for everything else.

use std::{
    fmt::Display,
    io::{self, Write},
};

use lnet_core::{Error, ErrorKind};
use lnet_facts::fixes;

/// Prints a result. A reader that has left, as `head` does, is no failure.
pub fn print(text: impl Display) -> Result<(), Error> {
    try_print(text).map(drop)
}

/// Prints a result, and returns whether anyone still reads.
pub fn try_print(text: impl Display) -> Result<bool, Error> {
    let mut out = io::stdout().lock();
    match write!(out, "{text}").and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Exhausted, format!("cannot write the result: {error}")))
        }
        result => Ok(result.is_ok()),
    }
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

/// The same for an error, whose fix then names the command's flag in place of a library's setting.
pub fn error(error: impl Display) {
    let text =
        FLAGS.iter().fold(error.to_string(), |text, (words, flag)| text.replace(words, flag));
    note(format_args!("error: {text}"));
}

const FLAGS: [(&str, &str); 4] = [
    (fixes::RAISE_TIMEOUT, "raise --timeout"),
    (fixes::FORCE, "take the node over with --force"),
    (fixes::TAKE_LUSTRE_PID, "add --pid 12345"),
    (fixes::START_WITH_LUSTRE_PID, "start that node as root with --pid 12345"),
];

/// 2 for a mistake in the command line or the config, and 1 for any other failure.
pub fn exit_status(error: &Error) -> u8 {
    if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Config) { 2 } else { 1 }
}
