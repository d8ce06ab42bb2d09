//! Shell completions and man pages, both written from the command line's own description.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use lnet::{Error, ErrorKind};

use crate::{arguments::Arguments, output};

#[derive(Args)]
#[command(after_help = "Example:\n  source <(lnet completions bash)")]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example:\n  lnet man | man -l -")]
pub(crate) struct Man {
    /// Write a page for every command there, as in ~/.local/share/man/man1
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
}

pub(crate) fn completions(Completions { shell }: Completions) -> Result<ExitCode, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "lnet", &mut script);
    print(&script)
}

pub(crate) fn man(Man { directory }: Man) -> Result<ExitCode, Error> {
    let command = Arguments::command().disable_help_subcommand(true);
    let Some(directory) = directory else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page).expect("a Vec takes every write");
        return print(&page);
    };
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(command, &directory))
        .map_err(|error| cannot_write(&directory, &error))?;
    Ok(ExitCode::SUCCESS)
}

fn print(text: &[u8]) -> Result<ExitCode, Error> {
    output::print(String::from_utf8_lossy(text)).map(|()| ExitCode::SUCCESS)
}

fn cannot_write(directory: &Path, error: &io::Error) -> Error {
    let cause = format!("cannot write the pages in {}: {error}", directory.display());
    Error::new(ErrorKind::InvalidInput, cause).with_fix("name a directory that you may write")
}
