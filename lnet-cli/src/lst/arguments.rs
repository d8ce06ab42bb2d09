//! `lst`'s command line.

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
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
    /// Describe the session, whatever LST_SESSION is
    ShowSession,
    /// Add nodes to the session, under a name
    AddGroup {
        name: String,
        #[arg(required = true)]
        nids: Vec<String>,
    },
    /// Delete a group, and end the session on the nodes that are in no other
    DelGroup { name: String },
    /// Change a group that no test uses yet
    UpdateGroup(UpdateGroup),
    /// List the groups, or count or list the nodes in some
    ListGroup(ListGroup),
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
    /// List the batches, or describe one
    ListBatch(ListBatch),
    /// Say whether a batch is running
    Query(Query),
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

/// What the console last learnt of a node.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(super) enum State {
    /// It is in this session
    Active,
    /// It is in another
    Busy,
    /// It does not answer
    Down,
    /// It is in none
    Unknown,
    /// Any state but active
    Invalid,
}

#[derive(Args, Serialize, Deserialize)]
#[command(group = ArgGroup::new("change").args(["refresh", "clean", "remove"]).required(true))]
pub(crate) struct UpdateGroup {
    /// Invite the nodes that are not active again
    #[arg(short = 'f', long)]
    pub(super) refresh: bool,
    /// Remove the nodes that are in this state
    #[arg(short, long, value_name = "STATE", ignore_case = true)]
    pub(super) clean: Option<State>,
    /// Remove these nodes
    #[arg(short, long, value_name = "NIDS")]
    pub(super) remove: Option<String>,
    pub(super) name: String,
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct ListGroup {
    /// List the nodes that are in this session
    #[arg(short, long)]
    pub(super) active: bool,
    /// List those that are in another
    #[arg(short, long)]
    pub(super) busy: bool,
    /// List those that do not answer
    #[arg(short, long)]
    pub(super) down: bool,
    /// List those that are in none
    #[arg(short, long)]
    pub(super) unknown: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    pub(super) names: Vec<String>,
}

/// A batch or one of its tests, and which of their sides.
#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Part {
    /// Only the test with this number, counted from 1
    #[arg(short, long, default_value_t = 0, hide_default_value = true)]
    pub(super) test: u32,
    /// The servers, in place of the clients
    #[arg(short, long)]
    pub(super) server: bool,
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct ListBatch {
    #[command(flatten)]
    pub(super) part: Part,
    /// List the nodes that are in this session
    #[arg(short, long)]
    pub(super) active: bool,
    /// List those that are not
    #[arg(short, long)]
    pub(super) invalid: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    pub(super) name: Option<String>,
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Query {
    #[command(flatten)]
    pub(super) part: Part,
    /// Seconds to wait for a node
    #[arg(short = 'o', long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
    /// Seconds between queries
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) delay: u32,
    /// How many times to ask
    #[arg(short = 'c', long = "loop", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) loops: u32,
    /// List the nodes that are running it
    #[arg(short, long)]
    pub(super) active: bool,
    /// List those that are not
    #[arg(short, long)]
    pub(super) idle: bool,
    /// List those that could not say
    #[arg(short, long)]
    pub(super) error: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    #[arg(default_value = DEFAULT_BATCH)]
    pub(super) name: String,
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
    #[arg(short, long, short_alias = 'c', alias = "rpc")]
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
