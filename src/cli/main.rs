//! The `lnet` command.

#![forbid(unsafe_code)]
#![cfg_attr(fuzzing, no_main, allow(dead_code))]

mod arguments;
mod companion;
mod compare;
mod config;
mod control;
mod destination;
mod doctor;
#[cfg(fuzzing)]
mod fuzzing;
mod host;
mod identity;
mod inspector;
mod kernel;
mod launch;
mod links;
mod lst;
mod manage;
mod manuals;
mod metrics;
mod names;
mod output;
mod page;
mod ping;
mod progress;
mod report;
mod saved;
mod selftest;
mod serve;
mod setup;
mod signals;
mod spreadsheet;
mod survey;
mod systemd;
mod targets;
mod top;
mod trust;
mod units;

use std::process::ExitCode;

use lnet::{Error, ErrorKind};

use crate::{
    arguments::{Arguments, Command},
    control::Request,
    setup::Setup,
};

fn main() -> ExitCode {
    let Arguments { common, command } = Arguments::read();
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
                ping::run(Setup::new(common, false).await?, arguments).await
            }
            Command::Doctor(arguments) => doctor::run(common, arguments).await,
            Command::Follow(arguments) => launch::ssh::follow(common, arguments).await,
            Command::Config(command) => config::run(&common, command),
            Command::Manage(command) => manage::run(common, command).await,
            Command::Links(arguments) => links::make(arguments),
            Command::Lsmod => links::lsmod(&common),
            Command::Completions(arguments) => manuals::completions(arguments),
            Command::Man(arguments) => manuals::man(arguments),
            Command::Lst(_) if common.json => {
                Err(Error::new(ErrorKind::InvalidInput, "lst prints only Lustre's layouts")
                    .with_fix("leave out --json, or use `lnet selftest --json`"))
            }
            Command::Lst(command) => {
                control::call(&common, Request::Lst(lst::Request::new(command))).await
            }
        }
    };
    let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(run);
            // A name lookup may still be waiting for its server.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Error::new(ErrorKind::Exhausted, format!("cannot start: {error}"))),
    };
    result.unwrap_or_else(|error| {
        output::error(&error);
        output::exit_status(&error).into()
    })
}
