//! The processes of `tests/soak.sh` and the tests of outages, on the public API. Each writes one
//! JSON object a line, for those scripts to judge.

mod client;
mod operations;
mod outage;
mod pattern;
mod server;
mod vitals;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, Subcommand};
use lnet::{Config, Pid, ProcessId};

use crate::operations::Caller;

#[derive(Parser)]
struct Arguments {
    /// An LNet config
    #[arg(long, env = "LNET_CONFIG")]
    config: PathBuf,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serve every kind of operation, and route if the config says so
    Serve {
        pid: u32,
        /// Leak memory and descriptors, to show that the soak notices
        #[arg(long)]
        plant: bool,
    },
    /// Make checked operations until SIGUSR1
    Load(client::Load),
    /// Time the operations on a peer that is lost. A line of input starts each step
    Outage {
        peer: ProcessId,
        #[arg(long, value_parser = seconds)]
        timeout: Duration,
    },
    /// Report the memory and descriptors of another process
    Watch { process: u32 },
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    let mut config = Config::load([&arguments.config])?;
    match arguments.role {
        Role::Serve { pid, plant } => {
            config.set_pid(Some(Pid::new(pid)));
            server::run(lnet::start(&config).await?, plant).await
        }
        Role::Load(load) => client::run(config, load).await,
        Role::Outage { peer, timeout } => {
            outage::run(Caller::start(config, peer, timeout).await?).await
        }
        Role::Watch { process } => vitals::watch(process).await,
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
