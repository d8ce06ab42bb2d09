//! `lst`'s command line.

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};

pub(super) const DEFAULT_BATCH: &str = "batch";

/// One of lst's commands.
#[derive(Subcommand, Serialize, Deserialize)]
#[command(rename_all = "snake_case", infer_long_args = true)]
pub enum Command {
    /// Start a session. Later commands must have the same value of LST_SESSION in their environment
    NewSession {
        /// End the session after this many seconds without a command
        #[arg(short, long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
        timeout: u32,
        /// End this console's current session first, and take over nodes that are in other sessions
        #[arg(short, long)]
        force: bool,
        /// The session's name
        #[arg(default_value = "lst")]
        name: String,
    },
    /// End the session on every node
    EndSession,
    /// Describe the session, whatever LST_SESSION is
    ShowSession,
    /// Add nodes to the session, as a named group
    AddGroup {
        /// The group's name
        name: String,
        /// The nodes, as in 10.0.0.[1-8]@o2ib
        #[arg(required = true)]
        nids: Vec<String>,
    },
    /// Delete a group, and end the session on the nodes that are in no other group
    DelGroup {
        /// The group's name
        name: String,
    },
    /// Change a group that no test uses yet
    UpdateGroup(UpdateGroup),
    /// List the groups, or count or list the nodes of the named groups
    ListGroup(ListGroup),
    /// Add a batch, whose tests run together
    AddBatch {
        /// The batch's name
        name: String,
    },
    /// Add a test to a batch
    AddTest(AddTest),
    /// Start a batch
    Run {
        /// Ignored, for compatibility with lst. The command returns once every client has started
        #[arg(short, long)]
        timeout: Option<u32>,
        /// The batch's name
        #[arg(default_value = DEFAULT_BATCH)]
        name: String,
    },
    /// Stop a batch, and wait until it has stopped
    Stop {
        /// Give up on the operations in flight
        #[arg(short, long)]
        force: bool,
        /// The batch's name
        #[arg(default_value = DEFAULT_BATCH)]
        name: String,
    },
    /// List the batches, or describe one
    ListBatch(ListBatch),
    /// Say whether a batch is running
    Query(Query),
    /// Print the LNet traffic of groups or nodes at regular intervals
    Stat(Stat),
    /// List the nodes that have counted errors
    ShowError {
        /// Only this session's test errors, without the nodes' RPC errors
        #[arg(short, long)]
        session: bool,
        /// The groups or nodes
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Ask nodes which session they are in
    Ping(Ping),
}

/// What the console last learnt of a node.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
pub(super) enum State {
    /// The node is in this session
    Active,
    /// The node is in another session
    Busy,
    /// The node does not answer
    Down,
    /// The node is in no session
    Unknown,
    /// Any state but active
    Invalid,
}

#[derive(Args, Serialize, Deserialize)]
#[command(group = ArgGroup::new("change").args(["refresh", "clean", "remove"]).required(true))]
pub struct UpdateGroup {
    /// Try again to add the group's inactive nodes to the session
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
pub struct ListGroup {
    /// List the nodes that are in this session
    #[arg(short, long)]
    pub(super) active: bool,
    /// List the nodes that are in another session
    #[arg(short, long)]
    pub(super) busy: bool,
    /// List the nodes that do not answer
    #[arg(short, long)]
    pub(super) down: bool,
    /// List the nodes that are in no session
    #[arg(short, long)]
    pub(super) unknown: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    pub(super) names: Vec<String>,
}

/// A batch or one of its tests, and which of their sides.
#[derive(Args, Serialize, Deserialize)]
pub(super) struct Part {
    /// Only the test with this number, counted from 1
    #[arg(short, long, default_value_t = 0, hide_default_value = true)]
    pub(super) test: u32,
    /// Show the servers instead of the clients
    #[arg(short, long)]
    pub(super) server: bool,
}

#[derive(Args, Serialize, Deserialize)]
pub struct ListBatch {
    #[command(flatten)]
    pub(super) part: Part,
    /// List the nodes that are in this session
    #[arg(short, long)]
    pub(super) active: bool,
    /// List the nodes that are not in this session
    #[arg(short, long)]
    pub(super) invalid: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    pub(super) name: Option<String>,
}

#[derive(Args, Serialize, Deserialize)]
pub struct Query {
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
    /// List the nodes that are running the batch
    #[arg(short, long)]
    pub(super) active: bool,
    /// List the nodes that are not running the batch
    #[arg(short, long)]
    pub(super) idle: bool,
    /// List the nodes that could not report their state
    #[arg(short, long)]
    pub(super) error: bool,
    /// List every node
    #[arg(short = 'l', long)]
    pub(super) all: bool,
    #[arg(default_value = DEFAULT_BATCH)]
    pub(super) name: String,
}

#[derive(Args, Serialize, Deserialize)]
pub struct AddTest {
    #[arg(short, long, default_value = DEFAULT_BATCH)]
    pub(super) batch: String,
    /// How many times each of the concurrent operations is issued; -1 runs until stopped
    #[arg(short, long = "loop", default_value_t = -1, allow_negative_numbers = true)]
    pub(super) loops: i32,
    /// Operations in flight from a client to each of its servers
    #[arg(short, long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub(super) concurrency: u32,
    /// CLIENTS:SERVERS. With 3:2, each set of 3 clients tests the next 2 servers of the group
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
pub struct Stat {
    /// Seconds to wait for a node
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
    /// Seconds between samples
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) delay: u32,
    /// How many times to print; -1 goes on until interrupted
    #[arg(short = 'o', long, default_value_t = -1, allow_negative_numbers = true)]
    pub(super) count: i64,
    /// Ignored, for compatibility with lst. The counters are always LNet's
    #[arg(short, long, short_alias = 'c', alias = "rpc")]
    pub(super) lnet: bool,
    /// Show the bandwidth
    #[arg(short, long)]
    pub(super) bw: bool,
    /// Show the messages a second
    #[arg(short = 'a', long)]
    pub(super) rate: bool,
    /// Show the traffic that was received
    #[arg(short, long)]
    pub(super) read: bool,
    /// Show the traffic that was sent
    #[arg(short, long)]
    pub(super) write: bool,
    /// Show the average over the nodes
    #[arg(short = 'g', long)]
    pub(super) avg: bool,
    /// Show the lowest value of any node
    #[arg(short = 'n', long)]
    pub(super) min: bool,
    /// Show the highest value of any node
    #[arg(short = 'x', long)]
    pub(super) max: bool,
    /// Use MB/s instead of MiB/s
    #[arg(short, long)]
    pub(super) mbs: bool,
    #[arg(required = true)]
    pub(super) names: Vec<String>,
}

#[derive(Args, Serialize, Deserialize)]
#[group(id = "which", required = true, multiple = true, args = ["session", "group", "batch", "nodes"])]
pub struct Ping {
    /// Ask every node in the session
    #[arg(short, long)]
    pub(super) session: bool,
    /// Ask the nodes of this group
    #[arg(short, long)]
    pub(super) group: Option<String>,
    /// Ask the clients of this batch
    #[arg(short, long)]
    pub(super) batch: Option<String>,
    /// With --batch, ask its servers instead
    #[arg(long)]
    pub(super) server: bool,
    /// Ask the nodes with these NIDs
    #[arg(short, long)]
    pub(super) nodes: Option<String>,
    /// Seconds to wait for a node
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) timeout: u32,
}
