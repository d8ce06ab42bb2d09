//! `lnet doctor`.

use std::{process::ExitCode, time::Duration};

use clap::Args;
use lnet_core::{Error, ErrorKind};
use lnet_doctor::{Diagnosis, Status};
use lnet_setup::{Setup, targets::Named, units};

use crate::{
    arguments::{Common, Ssh},
    output, signals,
};

#[derive(Args)]
pub(crate) struct Arguments {
    /// Also check the path to these peers: [PID-]NIDs, or host names to check every shared network
    #[arg(value_name = "NIDS")]
    targets: Vec<String>,
    #[command(flatten)]
    ssh: Ssh,
    /// How long each step of checking a peer may take
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = units::positive_duration)]
    timeout: Duration,
}

pub(crate) async fn run(common: Common, arguments: Arguments) -> Result<ExitCode, Error> {
    let (json, stop) = (common.json, std::pin::pin!(signals::stop_or_hangup()?));
    let Arguments { targets, ssh, timeout } = arguments;
    let (report, interrupted) = match &ssh.command {
        Some(_) if targets.is_empty() => {
            return Err(Error::new(ErrorKind::InvalidInput, "--ssh has no host to check")
                .with_fix("name some, as in `lnet doctor 'node[01-64]' --ssh`"));
        }
        Some(command) => (
            lnet_launch::doctor::run(common.node(), command, &targets, timeout, stop).await?,
            false,
        ),
        None => lnet_doctor::examine(&common.node(), &targets, timeout, stop).await?,
    };
    if json { output::print(output::json(&report)) } else { output::print_in_colour(&report) }?;
    let failed = interrupted || report.with_status(Status::Fail).next().is_some();
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Explains another command's errors, until a signal stops it.
pub(crate) fn diagnosis<'a>(
    setup: &'a Setup,
    peers: &'a [(String, Named)],
    timeout: Duration,
) -> Diagnosis<'a> {
    Diagnosis::new(setup, peers, timeout, || Some(Box::pin(signals::stop_or_hangup().ok()?)))
}
