//! `lst`'s command line.

use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};

pub(super) const DEFAULT_BATCH: &str = "batch";

#[derive(Subcommand, Serialize, Deserialize)]
#[command(rename_all = "snake_case", infer_long_args = true)]
pub(crate) enum Command {
    /// Start a session, which belongs to the value of LST_SESSION
    NewSession {
        /// End it after this many seconds without a command
        #[arg(short, long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
        timeout: u32,
        /// End this console's session, and take nodes from other consoles
        #[arg(short, long)]
        force: bool,
        #[arg(default_value = "lst")]
        name: String,
    },
    /// End the session on every node
    EndSession,
    /// Describe the session
    ShowSession,
    /// Add nodes to the session, under a name
    AddGroup {
        name: String,
        #[arg(required = true)]
        nids: Vec<String>,
    },
    /// List the groups, or the nodes in some
    ListGroup {
        /// Accepted for scripts: a group holds only the nodes that joined it
        #[arg(long, visible_alias = "active")]
        all: bool,
        names: Vec<String>,
    },
    /// Add a batch, whose tests run together
    AddBatch { name: String },
    /// Add a test to a batch
    AddTest(AddTest),
    /// Start a batch
    Run {
        /// Accepted for scripts: the command returns once every client has started
        #[arg(short, long)]
        timeout: Option<u32>,
        #[arg(default_value = DEFAULT_BATCH)]
        name: String,
    },
    /// Stop a batch, and wait until it has
    Stop {
        /// Give up on the operations in flight
        #[arg(short, long)]
        force: bool,
        #[arg(default_value = DEFAULT_BATCH)]
        name: String,
    },
    /// Say whether a batch is running
    Query {
        #[arg(default_value = DEFAULT_BATCH)]
        name: String,
    },
    /// Print the LNet traffic of groups or nodes, again and again
    Stat(Stat),
    /// List the nodes that have counted errors
    ShowError {
        /// Only this session's test errors, without the nodes' RPC errors
        #[arg(short, long)]
        session: bool,
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Ask nodes which session they are in
    Ping(Ping),
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct AddTest {
    #[arg(short, long, default_value = DEFAULT_BATCH)]
    pub(super) batch: String,
    /// Operations for each unit; -1 runs until stopped
    #[arg(short, long = "loop", default_value_t = -1, allow_negative_numbers = true)]
    pub(super) loops: i32,
    /// Operations in flight from a client to each of its servers
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub(super) concurrency: u32,
    /// CLIENTS:SERVERS: each so many clients share so many servers
    #[arg(short, long, default_value = "1:1")]
    pub(super) distribute: String,
    /// The group of clients
    #[arg(short, long)]
    pub(super) from: String,
    /// The group of servers
    #[arg(short, long)]
    pub(super) to: String,
    /// `ping`, or `brw [read|write] [size=4K] [check=simple|full]`
    #[arg(required = true)]
    pub(super) test: Vec<String>,
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Stat {
    /// Seconds to wait for a node
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
    /// Seconds between samples
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) delay: u32,
    /// How many times to print; -1 goes on until interrupted
    #[arg(short = 'o', long, default_value_t = -1, allow_negative_numbers = true)]
    pub(super) count: i64,
    /// Accepted for scripts: the counters are always LNet's
    #[arg(short, long)]
    pub(super) lnet: bool,
    /// Bandwidth
    #[arg(short, long)]
    pub(super) bw: bool,
    /// Messages a second
    #[arg(short = 'a', long)]
    pub(super) rate: bool,
    /// What was received
    #[arg(short, long)]
    pub(super) read: bool,
    /// What was sent
    #[arg(short, long)]
    pub(super) write: bool,
    /// The average over the nodes
    #[arg(short = 'g', long)]
    pub(super) avg: bool,
    /// The lowest node
    #[arg(short = 'n', long)]
    pub(super) min: bool,
    /// The highest node
    #[arg(short = 'x', long)]
    pub(super) max: bool,
    /// MB/s in place of MiB/s
    #[arg(short, long)]
    pub(super) mbs: bool,
    #[arg(required = true)]
    pub(super) names: Vec<String>,
}

#[derive(Args, Serialize, Deserialize)]
#[group(id = "which", required = true, multiple = true, args = ["session", "group", "batch", "nodes"])]
pub(crate) struct Ping {
    /// Every node in the session
    #[arg(short, long)]
    pub(super) session: bool,
    /// The nodes of a group
    #[arg(short, long)]
    pub(super) group: Option<String>,
    /// The clients of a batch
    #[arg(short, long)]
    pub(super) batch: Option<String>,
    /// With --batch, its servers
    #[arg(long)]
    pub(super) server: bool,
    /// These NIDs
    #[arg(short, long)]
    pub(super) nodes: Option<String>,
    /// Seconds to wait for a node
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
}
