//! A small striped file store, and the tutorial for `lnet::rpc`: see `docs/stripefs.md`.
//!
//! Read `protocol.rs` first, then `objects.rs` and `client.rs`.

mod client;
mod disk;
mod metadata;
mod objects;
mod protocol;
#[cfg(test)]
mod tests;

use std::{
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::{Args, Parser, Subcommand};
use lnet::{Config, Node, Pid, rpc::Endpoint};
use tokio::signal::unix::{SignalKind, signal};

use crate::client::Client;

/// A small file store that stripes files over object servers, by RDMA or TCP.
#[derive(Parser)]
#[command(name = "stripefs")]
struct Arguments {
    /// An LNet config. Without one, tcp on loopback
    #[arg(long, global = true, value_name = "FILE", env = "LNET_CONFIG")]
    config: Option<PathBuf>,
    /// The metadata server, for a client
    #[arg(long, global = true, value_name = "IP:PORT", env = "STRIPEFS_METADATA")]
    #[arg(default_value = "127.0.0.1:7000")]
    metadata: SocketAddr,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Run the metadata server
    ServeMetadata {
        #[command(flatten)]
        server: Server,
        /// The object servers that new files are striped over
        #[arg(long, required = true, value_name = "IP:PORT,...", value_delimiter = ',')]
        objects: Vec<SocketAddr>,
        /// How many of them keep each stripe of a new file [default: 2, or 1 if there is one server]
        #[arg(long, value_parser = clap::value_parser!(u8).range(1..=3))]
        replicas: Option<u8>,
    },
    /// Run an object server
    ServeObjects(Server),
    #[command(flatten)]
    Client(Command),
}

#[derive(Args)]
struct Server {
    /// The port, which is also the server's PID
    #[arg(long)]
    port: u16,
    /// An existing directory to keep the data in
    #[arg(long)]
    directory: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Store a file durably, in place of any of that name
    Put { source: PathBuf, name: String },
    /// Fetch a file, and check it
    Get { name: String, target: PathBuf },
    /// List the names
    Ls,
    /// Show a file's size, and where it lies
    Stat { name: String },
    /// Remove a file
    Rm { name: String },
}

#[tokio::main]
async fn main() -> ExitCode {
    let logs = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    logs.with_writer(io::stderr).with_ansi(false).with_target(false).without_time().init();
    let Err(error) = run(Arguments::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(Arguments { config, metadata, role }: Arguments) -> Result<()> {
    let mut config = match config {
        Some(file) => Config::load([file])?,
        None => Config::from_networks("tcp(lo)")?,
    };
    // A client needs no port: it is answered over the connections that it opens.
    config.set_pid(match &role {
        Role::ServeMetadata { server, .. } | Role::ServeObjects(server) => {
            Some(Pid::new(server.port.into()))
        }
        Role::Client(_) => None,
    });
    let node = lnet::start(&config).await?;
    let result = play(&node, role, metadata).await;
    node.shutdown().await;
    result
}

async fn play(node: &Node, role: Role, metadata: SocketAddr) -> Result<()> {
    let stop = stop_signal()?;
    match role {
        Role::ServeMetadata { server, objects, replicas } => {
            let replicas = replicas.map_or(objects.len().min(2), usize::from);
            server.run(metadata::start(node, &server.directory, objects, replicas), stop).await
        }
        Role::ServeObjects(server) => {
            server.run(objects::start(node, &server.directory), stop).await
        }
        Role::Client(command) => {
            let client = Client::start(node, metadata).await?;
            tokio::select! {
                result = command.run(&client) => result,
                // Calls in flight are dropped, which is safe at any point.
                () = stop => bail!("interrupted"),
            }
        }
    }
}

impl Server {
    async fn run(
        &self,
        start: impl Future<Output = Result<Endpoint, lnet::rpc::Error>>,
        stop: impl Future,
    ) -> Result<()> {
        let directory = self.directory.display();
        let endpoint = start.await.with_context(|| format!("cannot serve {directory}"))?;
        println!("ready as {}", endpoint.address());
        stop.await;
        endpoint.shutdown().await;
        Ok(())
    }
}

impl Command {
    async fn run(self, client: &Client) -> Result<()> {
        let cannot = |verb: &str, what: &dyn std::fmt::Debug| format!("cannot {verb} {what:?}");
        match self {
            Self::Put { source, name } => {
                client.put(&source, &name).await.context(cannot("put", &source))
            }
            Self::Get { name, target } => {
                client.get(&name, &target).await.context(cannot("get", &name))
            }
            Self::Rm { name } => client.remove(&name).await.context(cannot("remove", &name)),
            Self::Ls => print(client.list().await.context("cannot list the files")?),
            Self::Stat { name } => {
                let layout = client.stat(&name).await.context(cannot("stat", &name))?;
                let servers: Vec<_> = layout.servers.iter().map(ToString::to_string).collect();
                print([
                    format!("size: {}", layout.size),
                    format!("stripes: {}", layout.stripes()),
                    format!("servers: {}", servers.join(" ")),
                    format!("id: {}", layout.id),
                    format!("replicas: {}", layout.replicas),
                ])
            }
        }
    }
}

/// A reader that has left, as `head` does, is no failure.
fn print(lines: impl IntoIterator<Item = String>) -> Result<()> {
    match lines.into_iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}
