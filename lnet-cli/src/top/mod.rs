//! `lnet top`.

mod screen;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use lnet_core::{Error, ErrorKind};
use lnet_facts::text::printable;
use lnet_kernel::Kernel;
use lnet_server::{
    Client,
    top::{Reading, View, read},
};
use lnet_setup::units;
use tokio::time::sleep;

use self::screen::{Input, Screen};
use crate::{arguments::Common, output, signals};

/// How soon the first view comes, and how often the keyboard is read.
const FIRST_INTERVAL: Duration = Duration::from_millis(200);
const KEY_INTERVAL: Duration = Duration::from_millis(30);

#[derive(Args)]
pub(crate) struct Arguments {
    /// The time between updates. With --json or without a terminal, print one interval and exit
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::positive_duration)]
    interval: Duration,
}

pub(crate) async fn run(common: &Common, arguments: &Arguments) -> Result<ExitCode, Error> {
    let is_live = io::stdout().is_terminal() && !common.json;
    let client = &common.client();
    let kernel = client.kernel_in_place_of_server().await?;
    let kernel = kernel.as_ref();
    let before = read(client, kernel).await?;
    sleep(if is_live { FIRST_INTERVAL } else { arguments.interval }).await;
    let after = read(client, kernel).await?;
    let view = View::between(&before, &after);
    if is_live {
        let stop = signals::stop_or_hangup()?;
        tokio::select! {
            () = stop => {}
            result = watch(client, kernel, arguments.interval, after, view) => result.map_err(|error| {
                Error::new(ErrorKind::Device, format!("cannot use the terminal: {error}"))
            })?,
        }
    } else if common.json {
        output::print(output::json(&view))?;
    } else {
        let lines = view.lines().into_iter().flatten();
        output::print(lines.map(|(line, _)| line + "\n").collect::<String>())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Goes on through a restart of the node, until the user quits.
async fn watch(
    client: &Client,
    kernel: Option<&Kernel>,
    interval: Duration,
    first: Reading,
    mut view: View,
) -> io::Result<()> {
    let (mut screen, mut last, mut trouble) = (Screen::open()?, Some(first), None::<String>);
    loop {
        screen.draw(&view, trouble.as_deref())?;
        let mut next = std::pin::pin!(async {
            sleep(interval).await;
            read(client, kernel).await
        });
        let reading = loop {
            match screen.poll()? {
                Input::Quit => return Ok(()),
                Input::Redraw => screen.draw(&view, trouble.as_deref())?,
                Input::Nothing => {
                    if let Ok(reading) = tokio::time::timeout(KEY_INTERVAL, &mut next).await {
                        break reading;
                    }
                }
            }
        };
        trouble = reading.as_ref().err().map(|error| printable(error.cause()));
        let before = std::mem::replace(&mut last, reading.ok());
        if let Some((before, after)) =
            before.zip(last.as_ref()).filter(|(one, next)| one.is_before(next))
        {
            view = View::between(&before, after);
        }
    }
}
