//! The caller's side, which alone touches the caller's files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    process::ExitCode,
};

use lnet_core::{Error, ErrorKind};

use super::{Command, Request, arguments::Route, explain};
use crate::{arguments::Common, control, destination::Destination, output};

/// One byte more than a config may have, so that the node refuses it by name.
const LONGEST_READ: u64 = (16 << 20) + 1;

pub(crate) async fn run(common: Common, mut command: Command) -> Result<ExitCode, Error> {
    let mut destination = None;
    match &mut command {
        Command::Import(import) => import.content = read(named(import.file.as_deref()))?,
        Command::Export { file, .. } => {
            destination = file.as_deref().map(Destination::new).transpose()?;
        }
        Command::Route(Route::Explain(question))
            if !common.config.is_empty() || common.networks.is_some() =>
        {
            if common.control.is_none() && !control::is_running(&common) {
                return explain::from_config(common, question).await;
            }
            output::note("note: the running node answers, from the config that it has");
        }
        _ => {}
    }
    if let Some(kernel) = crate::control::kernel_in_place_of_server(&common).await? {
        return super::kernel::show(&common, &kernel, &command).await;
    }
    let request = Request { command, verbose: common.verbose > 0, json: common.json };
    let request = control::Request::Manage(request);
    let Some(destination) = destination else {
        return control::call(&common, request).await;
    };
    let mut text = String::new();
    let keep = |part: &str| {
        text.push_str(part);
        Ok(true)
    };
    let status = control::call_into(&common, request, keep).await?;
    // A failed export must not empty the last good one.
    if status == ExitCode::SUCCESS {
        destination.write(&text)?;
    }
    Ok(status)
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
