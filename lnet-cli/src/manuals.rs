//! Shell completions and man pages, both written from the command line's own description.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use lnet_core::{Error, ErrorKind};

use crate::{arguments::Arguments, destination::Destination, output};

#[derive(Args)]
#[command(after_help = "Example:\n  source <(lnet completions bash)")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example:\n  lnet man | man -l -")]
pub(crate) struct Man {
    /// Write a man page for every command into this directory, as in ~/.local/share/man/man1
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
}

pub(crate) fn completions(Completions { shell }: Completions) -> Result<ExitCode, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "lnet", &mut script);
    print(&script)
}

pub(crate) fn man(Man { directory }: Man) -> Result<ExitCode, Error> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    let Some(directory) = directory else {
        return print(&render(&clap_mangen::Man::new(command)));
    };
    fs::create_dir_all(&directory).map_err(|error| cannot_write(&directory, &error))?;
    command.build();
    write_pages(&command, &directory).map(|()| ExitCode::SUCCESS)
}

fn write_pages(command: &clap::Command, directory: &Path) -> Result<(), Error> {
    let page = clap_mangen::Man::new(command.clone());
    Destination::new(&directory.join(page.get_filename()))?
        .write(&String::from_utf8_lossy(&render(&page)))?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, directory))
}

fn render(page: &clap_mangen::Man) -> Vec<u8> {
    let mut text = Vec::new();
    page.render(&mut text).expect("a Vec takes every write");
    text
}

fn print(text: &[u8]) -> Result<ExitCode, Error> {
    output::print(String::from_utf8_lossy(text)).map(|()| ExitCode::SUCCESS)
}

fn cannot_write(directory: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot write the pages in {}: {error}", directory.display());
    if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
        return Error::new(ErrorKind::Exhausted, cause);
    }
    Error::new(ErrorKind::InvalidInput, cause).with_fix("name a directory that you may write")
}
