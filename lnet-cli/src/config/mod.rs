//! `lnet config check` and `lnet config convert`.

mod report;

use std::{net::IpAddr, path::PathBuf, process::ExitCode};

use clap::{Subcommand, ValueEnum};
use lnet_config::{Config, Format, Host, Interface};
use lnet_core::{Error, ErrorKind};
use lnet_setup::{units, wrong_config};

use crate::{arguments::Common, output};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what a config means on a host, without starting a node
    Check {
        /// Config files, or directories of them. Later ones override earlier ones
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Check for a host with exactly these interfaces, in this order
        #[arg(long, value_name = "NAME=ADDR/PREFIX", value_parser = address)]
        interface: Vec<Address>,
    },
    /// Print a config in another format, and name any settings that the format cannot express
    Convert {
        /// Config files, or directories of them. Later ones override earlier ones
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The format to print
        #[arg(long, value_name = "FORMAT", ignore_case = true)]
        to: Target,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Target {
    Toml,
    Yaml,
    Modprobe,
}

/// An interface's name, and one of its addresses with the prefix length.
type Address = (String, (IpAddr, u8));

pub(crate) fn run(common: &Common, command: Command) -> Result<ExitCode, Error> {
    let (Command::Check { files, .. } | Command::Convert { files, .. }) = &command;
    let files = if files.is_empty() { &common.config } else { files };
    if files.is_empty() && common.networks.is_none() {
        return Err(Error::new(ErrorKind::InvalidInput, "no config is named")
            .with_fix("name a file or a directory, such as /etc/lnet.conf or /etc/modprobe.d"));
    }
    let config = lnet_setup::load(files, &common.options, common.networks.as_deref())?;
    output::warn(config.warnings());
    match command {
        Command::Check { interface, .. } => check(&config, &interface, common.json),
        Command::Convert { to, .. } => convert(&config, to, common.json),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn check(config: &Config, addresses: &[Address], json: bool) -> Result<(), Error> {
    let host = if addresses.is_empty() { lnet_node::this_host()? } else { described(addresses) };
    let plan = config.plan(&host).map_err(wrong_config)?;
    output::warn(plan.warnings());
    let layout = if json { report::json } else { report::text };
    output::print(layout(config, &plan, &config.applied_ip2nets(&host)))
}

fn convert(config: &Config, target: Target, json: bool) -> Result<(), Error> {
    let written = config.convert(match target {
        Target::Toml => Format::Toml,
        Target::Yaml => Format::Yaml,
        Target::Modprobe => Format::Modprobe,
    });
    output::warn(written.losses());
    if json {
        let losses: Vec<_> = written.losses().iter().map(ToString::to_string).collect();
        let document = serde_json::json!({ "text": written.text(), "losses": losses });
        return output::print(format_args!("{document}\n"));
    }
    output::print(written.text())
}

fn described(addresses: &[Address]) -> Host {
    let mut names: Vec<&str> = Vec::new();
    for (name, _) in addresses {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    Host::new(names.into_iter().map(|name| {
        let own = addresses.iter().filter(|(owner, _)| owner == name);
        // Only the name can tell, and Linux gives these to InfiniBand ports.
        Interface::new(name, own.map(|&(_, address)| address)).with_rdma(name.starts_with("ib"))
    }))
}

fn address(text: &str) -> Result<Address, String> {
    let (name, subnet) = (text.split_once('=').filter(|(name, _)| !name.is_empty()))
        .ok_or("write a name and an address, as in ib0=10.1.0.5/16")?;
    Ok((name.to_owned(), units::subnet(subnet)?))
}
