//! lnetctl's verbs, as in `lnet net show`.

use std::process::ExitCode;

use lnet_core::Error;
use lnet_server::manage::{Caller, Command};

use crate::{arguments::Common, destination::Destination, output};

pub(crate) async fn run(common: &Common, command: Command) -> Result<ExitCode, Error> {
    let (client, options) = (common.client(), common.node());
    let caller = Caller { client, options, verbose: common.verbose > 0, json: common.json };
    let Command::Export { file: Some(file), .. } = &command else {
        return caller.run(command, &mut |text| output::try_print(text)).await;
    };
    let (destination, mut text) = (Destination::new(file)?, String::new());
    let mut keep = |part: &str| {
        text.push_str(part);
        Ok(true)
    };
    let status = caller.run(command, &mut keep).await?;
    // A failed export must not empty the last good one.
    if status == ExitCode::SUCCESS {
        destination.write(&text)?;
    }
    Ok(status)
}
