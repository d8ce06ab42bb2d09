//! The `lnet` command.

#![forbid(unsafe_code)]

mod arguments;
mod companion;
mod host;
mod identity;
mod output;
mod ping;
mod progress;
mod selftest;
mod serve;
mod setup;
mod signals;
mod targets;
mod units;

use std::process::ExitCode;

use clap::Parser;
use lnet::{Error, ErrorKind};

use crate::{
    arguments::{Arguments, Command},
    setup::Setup,
};

fn main() -> ExitCode {
    let Arguments { common, command } = Arguments::parse();
    output::start_logging(common.verbose);
    host::raise_limits();
    let run = async {
        let setup =
            Setup::new(common, matches!(&command, Command::Serve(serve) if serve.companion))?;
        match command {
            Command::Selftest(arguments) => selftest::run(setup, arguments).await,
            Command::Serve(arguments) => serve::run(setup, arguments).await,
            Command::Ping(arguments) => ping::run(setup, arguments).await,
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
        let usage = matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Config);
        ExitCode::from(if usage { 2 } else { 1 })
    })
}
