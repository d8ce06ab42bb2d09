//! The `lnet` command: its arguments, its output, and the crates that it calls for each verb.

#![forbid(unsafe_code)]

mod arguments;
mod companion;
mod compare;
mod config;
mod destination;
mod doctor;
mod follow;
mod links;
mod manage;
mod manuals;
mod output;
mod ping;
mod progress;
mod report;
mod selftest;
mod serve;
mod signals;
mod survey;
mod top;

use std::{ffi::OsString, process::ExitCode};

use lnet_core::{Error, ErrorKind};
use lnet_setup::{Setup, host};

use crate::arguments::{Arguments, Command};

/// Runs a command line, whose first word is the program's name, and gives its exit status.
///
/// It sets up the process's logging, limits and signals, so call it once.
pub fn run(words: Vec<OsString>) -> ExitCode {
    let Arguments { common, command } = match Arguments::read(words) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let serving = matches!(&command, Command::Serve(serve) if !serve.companion);
    if common.verbose > 0 || !matches!(&command, Command::Survey(it) if survey::is_silent(it)) {
        output::start_logging(common.verbose, serving);
    }
    host::raise_limits();
    let run = async {
        signals::survive_file_size_limit();
        match command {
            Command::Selftest(arguments) => selftest::run(common, *arguments).await,
            Command::Compare(arguments) => compare::run(&common, &arguments),
            Command::Report(arguments) => report::run(&common, &arguments),
            Command::Top(arguments) => top::run(&common, &arguments).await,
            Command::Survey(arguments) => survey::run(common, arguments).await,
            Command::Serve(arguments) => serve::run(common, arguments).await,
            Command::Ping(arguments) => {
                ping::run(Setup::new(common.node(), false).await?, arguments, common.json).await
            }
            Command::Doctor(arguments) => doctor::run(common, arguments).await,
            Command::Follow(arguments) => follow::run(&common, arguments).await,
            Command::Config(command) => config::run(&common, command),
            Command::Manage(command) => manage::run(&common, command).await,
            Command::Links(arguments) => links::make(arguments),
            Command::Lsmod => links::lsmod(&common),
            Command::Completions(arguments) => manuals::completions(arguments),
            Command::Man(arguments) => manuals::man(arguments),
            Command::Lst(_) if common.json => {
                Err(Error::new(ErrorKind::InvalidInput, "lst prints only Lustre's layouts")
                    .with_fix("leave out --json, or use `lnet selftest --json`"))
            }
            Command::Lst(command) => lnet_server::lst::run(&common.client(), command).await,
        }
    };
    lnet_setup::block_on(Box::pin(run)).unwrap_or_else(|error| {
        output::error(&error);
        output::exit_status(&error).into()
    })
}
