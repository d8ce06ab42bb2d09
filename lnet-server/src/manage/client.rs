//! The caller's side, which alone touches the caller's files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    process::ExitCode,
};

use lnet_core::{Error, ErrorKind};
use lnet_setup::{Options, output};

use super::{Command, Request, arguments::Route, explain, kernel};
use crate::{Client, control};

/// One byte more than a config may have, so that the node refuses it by name.
const LONGEST_READ: u64 = (16 << 20) + 1;

/// Who gives a command, and how they want the answer.
pub struct Caller {
    /// The server that is meant.
    pub client: Client,
    /// The config from which `route explain` answers if no server runs.
    pub options: Options,
    /// Whether listings are detailed.
    pub verbose: bool,
    /// Whether the answer is one JSON document.
    pub json: bool,
}

impl Caller {
    /// Has the server carry out `command`. Without one, the kernel's LNet answers what it can.
    ///
    /// The output goes to `out`, which returns whether it wants more.
    pub async fn run(
        &self,
        mut command: Command,
        out: &mut dyn FnMut(&str) -> Result<bool, Error>,
    ) -> Result<ExitCode, Error> {
        let Self { client, options, verbose, json } = self;
        match &mut command {
            Command::Import(import) => import.content = read(named(import.file.as_deref()))?,
            Command::Route(Route::Explain(question))
                if !options.files.is_empty() || options.networks.is_some() =>
            {
                if client.address.is_none() && !client.is_running() {
                    out(&explain::from_config(options.clone(), question, *json).await?)?;
                    return Ok(ExitCode::SUCCESS);
                }
                output::note("note: the running node answers, from the config that it has");
            }
            _ => {}
        }
        let request = Request { command, verbose: *verbose, json: *json };
        match client.kernel_in_place_of_server().await? {
            Some(kernel) => out(&kernel::show(&kernel, &request).await?).map(|_| ExitCode::SUCCESS),
            None => client.call(control::Request::Manage(request), out).await,
        }
    }
}

fn named(file: Option<&Path>) -> Option<&Path> {
    file.filter(|&path| path != "-")
}

fn read(file: Option<&Path>) -> Result<(String, Vec<u8>), Error> {
    let name = file.map_or("standard input".to_owned(), |path| path.display().to_string());
    let mut bytes = Vec::new();
    match file {
        Some(path) => {
            File::open(path).and_then(|file| file.take(LONGEST_READ).read_to_end(&mut bytes))
        }
        None => io::stdin().take(LONGEST_READ).read_to_end(&mut bytes),
    }
    .map_err(|error| {
        Error::new(ErrorKind::InvalidInput, format!("cannot read {name}: {error}"))
            .with_fix("check the path")
    })?;
    Ok((name, bytes))
}
