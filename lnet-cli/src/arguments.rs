//! The command line.

use std::{
    ffi::OsString,
    io::ErrorKind,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::{
    ArgAction, Args, Parser, Subcommand,
    error::{ContextKind, ContextValue},
};
use lnet_core::Pid;
use lnet_server::{Address, Client, lst, manage};
use lnet_setup::{Options, units};

use crate::{
    compare, config, doctor, links, manuals, output, report, selftest, survey::Survey, top,
};

/// Lustre's LNet in user space: measure and serve RDMA and TCP networks.
#[derive(Parser)]
#[command(name = "lnet", version, after_help = EXAMPLES, max_term_width = 100)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Arguments {
    /// Prints the help, the version or a mistake, and then gives the status to exit with.
    pub(crate) fn read(words: Vec<OsString>) -> Result<Self, ExitCode> {
        let words = links::translate(words);
        Self::try_parse_from(&words).map_err(|mut message| {
            suggest_equals_sign(&mut message, &words);
            // clap itself exits 0 when it cannot print the help or the version.
            match message.print() {
                Err(error) if !message.use_stderr() && error.kind() != ErrorKind::BrokenPipe => {
                    output::error(format_args!("cannot write the result: {error}"));
                    ExitCode::FAILURE
                }
                _ => ExitCode::from(message.exit_code() as u8),
            }
        })
    }
}

/// `--ssh` takes its value only after `=`, since a list of hosts may follow it.
fn suggest_equals_sign(mistake: &mut clap::Error, words: &[OsString]) {
    let Some(ContextValue::String(unexpected)) = mistake.get(ContextKind::InvalidArg) else {
        return;
    };
    if !unexpected.starts_with('-') && words.windows(2).any(|two| two == ["--ssh", unexpected]) {
        let tip = "join the command to --ssh with `=`, as in --ssh='ssh -l root'";
        mistake.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
}

const EXAMPLES: &str = "\
Examples:
  lnet selftest                       compare the drivers on this host
  lnet serve                          answer pings and selftests, on node02
  lnet selftest --to node02           compare the networks shared with node02
  srun -N 64 lnet survey              find the slow or dead node among many
  lnet ping 10.0.0.2@o2ib
  lnet doctor 10.0.0.2@o2ib           say why a network is broken or slow
  lnet config check /etc/lnet.conf    say what a config means, and start nothing
  lnet route explain 10.0.0.2@o2ib    say which path a message takes, and why
  lnet net show                       ask the running server, as with lnetctl";

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// A modprobe, lnetctl YAML or TOML file, or a directory of them. If repeated, later files win
    #[arg(long, global = true, value_name = "FILE", env = "LNET_CONFIG")]
    pub(crate) config: Vec<PathBuf>,
    /// The networks to use, as in 'o2ib(ens2),tcp(ens2)'
    #[arg(long, global = true, value_name = "LIST")]
    pub(crate) networks: Option<String>,
    /// Set a module parameter, as in lnet.accept_port=7988. It overrides the files, and can be repeated
    #[arg(long = "option", global = true, value_name = "MODULE.NAME=VALUE", value_parser = option)]
    pub(crate) options: Vec<String>,
    /// How long to wait for interfaces that are not ready yet, as at boot
    #[arg(long, global = true, value_name = "TIME", value_parser = units::duration)]
    pub(crate) wait: Option<Duration>,
    /// This node's LNet PID (not a Unix process id). PID 12345 listens on LNet's standard ports,
    /// and any other PID on the port of that number
    #[arg(long, global = true, value_name = "N")]
    pub(crate) pid: Option<Pid>,
    /// The running node's control socket: a path, or @name for an abstract Unix socket
    #[arg(long, global = true, value_name = "PATH", env = "LNET_CONTROL")]
    pub(crate) control: Option<Address>,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Log more on standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
}

impl Common {
    /// Those that describe this process's node.
    pub(crate) fn node(&self) -> Options {
        let Self { config, networks, options, wait, pid, .. } = self.clone();
        Options { files: config, networks, parameters: options, wait, pid }
    }

    /// Those that name a running server.
    pub(crate) fn client(&self) -> Client {
        Client { address: self.control.clone(), pid: self.pid }
    }
}

fn option(text: &str) -> Result<String, String> {
    match text.split_once('.') {
        Some(("lnet" | "ksocklnd" | "ko2iblnd", rest)) if rest.contains('=') => Ok(text.into()),
        _ => Err("write it as in lnet.accept_port=7988, for lnet, ksocklnd or ko2iblnd".into()),
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Measure throughput, latency and CPU cost, and compare drivers
    Selftest(Box<selftest::Arguments>),
    /// Show what changed between two saved selftests or surveys, and exit 1 on a regression
    Compare(compare::Arguments),
    /// Show a saved selftest or survey again, or write it as a web page
    Report(report::Arguments),
    /// Test a whole cluster, and name its slow and dead nodes
    Survey(Survey),
    /// Run a node that answers pings and selftests, and can also be a router
    Serve(Serve),
    /// Watch the running node: rates, round trips, credits, health and errors
    Top(top::Arguments),
    /// Ping peers, and show their NIDs and round-trip times
    Ping(Ping),
    /// Check this host, and the path to a peer, and say what would fix each fault
    Doctor(doctor::Arguments),
    /// Run Lustre's lst commands, with a running node as the console
    #[command(subcommand)]
    Lst(lst::Command),
    /// Check or convert a config
    #[command(subcommand)]
    Config(config::Command),
    #[command(flatten)]
    Manage(manage::Command),
    /// Make links named lnetctl, lst, lctl and lsmod, so that scripts for Lustre's tools use lnet
    Links(links::Links),
    /// List the kernel's modules, for the link named lsmod
    #[command(hide = true)]
    Lsmod,
    /// Print the completion script for a shell
    Completions(manuals::Completions),
    /// Print the man page, or write one for every command
    Man(manuals::Man),
    /// Run the node that --ssh has asked for, until standard input closes
    #[command(hide = true)]
    Follow(crate::follow::Arguments),
}

#[derive(Args)]
pub(crate) struct Ssh {
    /// Start a temporary node on each listed host over ssh. To log in another way, give a COMMAND,
    /// as in --ssh='ssh -l root'
    #[arg(id = "ssh", long, value_name = "COMMAND", num_args = 0..=1, require_equals = true, default_missing_value = "ssh")]
    pub(crate) command: Option<String>,
}

#[derive(Args)]
pub(crate) struct Serve {
    /// Spin instead of sleeping, for lower latency at the cost of a core
    #[arg(long)]
    pub(crate) busy_poll: bool,
    /// Also let hosts in this subnet start selftests here, as in 10.1.0.0/16
    #[arg(long, value_name = "SUBNET", value_delimiter = ',', value_parser = units::subnet)]
    pub(crate) allow_console: Vec<(IpAddr, u8)>,
    /// Serve Prometheus metrics at this address and port, as in 0.0.0.0:9988
    #[arg(long, value_name = "ADDR", value_parser = lnet_server::metrics_address)]
    pub(crate) metrics: Option<SocketAddr>,
    /// Serve the selftest that started this process, on any free PID, until standard input closes
    #[arg(long, hide = true)]
    pub(crate) companion: bool,
    /// Serve that selftest on the network `shm` too
    #[arg(long, hide = true, requires = "companion")]
    pub(crate) with_shm: bool,
}

#[derive(Args)]
pub(crate) struct Ping {
    /// The peers: [PID-]NIDs or host names, as in 10.0.0.[1-8]@o2ib. ^FILE reads them from a file
    #[arg(value_name = "NIDS", required = true)]
    pub(crate) targets: Vec<String>,
    /// How long to wait for an answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::positive_duration)]
    pub(crate) timeout: Duration,
}
