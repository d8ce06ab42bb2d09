//! The hidden command that `--ssh` runs on each host.

use std::process::ExitCode;

use clap::Args;
use lnet_core::Error;
use lnet_launch::ssh;

use crate::arguments::Common;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Only check that this program can work with that version of lnet
    #[arg(long)]
    check: Option<String>,
}

pub(crate) async fn run(common: &Common, arguments: Arguments) -> Result<ExitCode, Error> {
    match arguments.check {
        Some(wanted) => Ok(u8::from(wanted != ssh::version()).into()),
        None => ssh::follow(common.node()).await.map(|()| ExitCode::SUCCESS),
    }
}
