//! lnetctl's verbs and flags.
//!
//! Values stay text here, so that the node checks them as it checks those of a file.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use serde::{Deserialize, Serialize};

/// One of lnetctl's commands.
#[derive(Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Show, add or delete a running node's networks
    #[command(subcommand, infer_long_args = true)]
    Net(Net),
    /// Show, add or delete a running node's peers
    #[command(subcommand, infer_long_args = true)]
    Peer(Peer),
    /// Show, add or delete a running node's routes, or explain the path to a peer
    #[command(subcommand, infer_long_args = true)]
    Route(Route),
    /// Show, add or delete a running node's rules for selecting networks, NIs and gateways
    #[command(subcommand, infer_long_args = true)]
    Udsp(Udsp),
    /// Make a running node drop or delay messages that arrive
    #[command(subcommand, infer_long_args = true)]
    Fault(super::fault::Command),
    /// Show or reset a running node's counters
    #[command(subcommand, infer_long_args = true)]
    Stats(Stats),
    /// Show a running node's global settings
    #[command(subcommand, infer_long_args = true)]
    Global(Show),
    /// Show whether a running node is a router, and how many buffers it has for that
    #[command(subcommand, infer_long_args = true)]
    Routing(Show),
    /// Change one of a running node's global settings
    Set {
        /// The setting: `silence`, or a key of `lnetctl set` such as `routing`, `large_buffers`, `discovery` or `retry_count`
        key: String,
        /// The new value
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Have a running node ask peers for their NIDs
    #[command(infer_long_args = true)]
    Discover {
        /// The peers: [PID-]NIDs
        #[arg(value_name = "NID", required = true)]
        nids: Vec<String>,
        /// Ignored, for compatibility with lnetctl. Peers are always asked again
        #[arg(short, long)]
        force: bool,
        /// How long to wait for each answer
        #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = lnet_setup::units::positive_duration)]
        timeout: std::time::Duration,
        /// Only ping the peers, as `lnetctl ping` does
        #[arg(long, hide = true)]
        only_ping: bool,
        /// Send the ping from the NI that has this NID
        #[arg(short, long, value_name = "NID", hide = true, requires = "only_ping")]
        source: Option<lnet_core::Nid>,
    },
    /// Apply a config to a running node, completely or not at all
    #[command(infer_long_args = true)]
    Import(Import),
    /// Have a running node read its config files again, and say whether that worked
    Reload,
    /// Print a running node's config as lnetctl YAML
    #[command(infer_long_args = true)]
    Export {
        /// Write to this file, in place of standard output
        #[serde(skip)]
        file: Option<PathBuf>,
        /// Leave out the local NIDs, so that the text fits other hosts too
        #[arg(short, long)]
        backup: bool,
    },
    /// Take a running node off all its networks, or put it back on them
    #[command(subcommand, infer_long_args = true)]
    Lnet(Lnet),
    /// List the NIs whose health is lowered
    #[command(subcommand, infer_long_args = true)]
    Debug(Debug),
    /// Run the LNet commands of Lustre's lctl on a running node
    Lctl(super::lctl::Command),
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Net {
    /// List the local network interfaces (NIs); -v adds counters, health and tunables
    Show {
        /// Only this network
        #[arg(short = 'n', long)]
        net: Option<String>,
        #[command(flatten)]
        level: Level,
    },
    /// Start network interfaces (NIs)
    #[command(group = ArgGroup::new("what").args(["net", "nid", "ip2net"]).required(true).multiple(true))]
    Add {
        #[command(flatten)]
        nis: Nis,
        /// Choose the networks by this host's IP addresses, as in 'tcp(eth0) 192.168.0.*'
        #[arg(short = 'p', long, value_name = "ENTRIES", conflicts_with_all = ["net", "nid", "interfaces"])]
        ip2net: Option<String>,
        #[command(flatten)]
        tunables: Box<Tunables>,
    },
    /// Stop a network, or some of its NIs
    #[command(group = ArgGroup::new("what").args(["net", "nid"]).required(true).multiple(true))]
    Del(Nis),
    /// Change running NIs
    #[command(group = ArgGroup::new("what").args(["health", "conns_per_peer"]).required(true).multiple(true))]
    Set {
        #[command(flatten)]
        which: Which,
        /// Set the health of the paths from these NIs, from 0 to 1000
        #[arg(short = 't', long, value_parser = clap::value_parser!(u16).range(..=1000))]
        health: Option<u16>,
        /// Set the number of connections to each peer NI. This restarts the local NIs
        #[arg(short = 'm', long, value_name = "N")]
        conns_per_peer: Option<String>,
    },
}

#[derive(Args, Serialize, Deserialize)]
#[group(required = true, multiple = false)]
pub struct Which {
    /// Change only the NI that has this NID
    #[arg(short, long)]
    pub(super) nid: Option<lnet_core::Nid>,
    /// Change all the NIs
    #[arg(short, long)]
    all: bool,
}

#[derive(Args, Serialize, Deserialize)]
pub struct Nis {
    /// The network, as in tcp1 or o2ib
    #[arg(short = 'n', long)]
    pub(super) net: Option<String>,
    /// Its interfaces, as in eth0,eth1
    #[arg(short = 'i', long = "if", value_name = "NAMES")]
    pub(super) interfaces: Option<String>,
    /// The NI with this NID
    #[arg(short = 'N', long)]
    pub(super) nid: Option<String>,
}

#[derive(Args, Serialize, Deserialize)]
#[command(allow_negative_numbers = true)]
pub struct Tunables {
    /// How many sends may be in progress on the NI
    #[arg(short = 'r', long, value_name = "N")]
    pub(super) credits: Option<String>,
    /// How many sends may be in progress to one peer NI
    #[arg(short = 'c', long, value_name = "N")]
    pub(super) peer_credits: Option<String>,
    /// How many connections to open to each peer NI
    #[arg(short = 'm', long, value_name = "N")]
    pub(super) conns_per_peer: Option<String>,
    /// The IP type of service
    #[arg(short = 'S', long, value_name = "N")]
    pub(super) tos: Option<String>,
    /// Has no effect, but is stored and exported for compatibility with lnetctl
    #[arg(short = 't', long, value_name = "SECONDS")]
    pub(super) peer_timeout: Option<String>,
    /// On a router: how many large buffers one sender may hold
    #[arg(short = 'b', long, value_name = "N")]
    pub(super) peer_buffer_credits: Option<String>,
    /// The NUMA nodes whose worker threads serve the NI
    #[arg(short = 's', long, value_name = "LIST")]
    pub(super) cpt: Option<String>,
    /// Ignored, for compatibility with lnetctl. No IP route is ever added
    #[arg(short = 'k', long)]
    skip_mr_route_setup: bool,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Peer {
    /// List the configured and the discovered peers, with their NIDs; -v adds health
    Show {
        /// Only the peer that has this NID
        #[arg(short = 'n', long)]
        nid: Option<String>,
        #[command(flatten)]
        level: Level,
    },
    /// List the peers' primary NIDs
    List,
    /// Add a configured peer, or more of its NIDs
    Add {
        #[command(flatten)]
        nids: PeerNids,
        /// The peer is not multi-rail, so it cannot use several NIDs at once
        #[arg(short = 'm', long = "non_mr")]
        non_mr: bool,
        /// Ignored, for compatibility with lnetctl. Discovery never changes a configured peer
        #[arg(short = 'l', long = "lock_prim")]
        lock_prim: bool,
    },
    /// Change the health of the paths to peer NIs
    #[command(group = ArgGroup::new("what").args(["health", "state"]).required(true))]
    Set {
        #[command(flatten)]
        which: Which,
        /// The new health, from 0 to 1000
        #[arg(short = 't', long, value_parser = clap::value_parser!(u16).range(..=1000))]
        health: Option<u16>,
        /// Not supported, because only kernel LNet has these state flags
        #[arg(short, long, hide = true)]
        state: Option<String>,
    },
    /// Forget a peer, or some of its NIDs
    Del {
        #[command(flatten)]
        nids: PeerNids,
        /// Ignored, for compatibility with lnetctl. No peer is ever locked
        #[arg(short = 'f', long)]
        force: bool,
    },
}

#[derive(Args, Serialize, Deserialize)]
#[group(required = true, multiple = true)]
pub struct PeerNids {
    /// The peer's primary NID [default: the first of --nid]
    #[arg(short = 'k', long = "prim_nid", value_name = "NID")]
    pub(super) primary: Option<String>,
    /// Its other NIDs, as in 10.0.[1-2].7@tcp,10.1.0.7@o2ib
    #[arg(short = 'n', long, value_name = "NIDS", alias = "ip2nets")]
    pub(super) nid: Vec<String>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Route {
    /// List the routes; -v adds hops, priorities and states
    Show {
        #[command(flatten)]
        filter: RouteFields,
        #[command(flatten)]
        level: Level,
    },
    /// Add a route through each gateway
    #[command(mut_arg("net", |net| net.required(true)), mut_arg("gateway", |nids| nids.required(true)))]
    Add {
        #[command(flatten)]
        route: RouteFields,
        /// Has no effect, but is stored and exported for compatibility with lnetctl
        #[arg(long = "health_sensitivity", value_name = "N")]
        health_sensitivity: Option<String>,
    },
    /// Delete routes
    Del {
        /// The remote network
        #[arg(short = 'n', long)]
        net: String,
        /// The gateways [default: all]
        #[arg(short = 'g', long, value_name = "NIDS")]
        gateway: Option<String>,
    },
    /// Say which path a message to a peer takes, and why the other paths are not chosen
    ///
    /// The command asks the running node. If none is running, it answers from --config or --networks.
    Explain(super::explain::Question),
}

#[derive(Args, Serialize, Deserialize)]
pub struct RouteFields {
    /// The remote network
    #[arg(short = 'n', long)]
    pub(super) net: Option<String>,
    /// The gateways, as in 10.0.0.[1-2]@tcp
    #[arg(short = 'g', long, value_name = "NIDS")]
    pub(super) gateway: Option<String>,
    /// The number of routers on the way, from 1 to 255
    #[arg(short = 'c', long, value_name = "N", alias = "hop-count", allow_negative_numbers = true)]
    pub(super) hop: Option<i32>,
    /// The route's priority; 0 is the best
    #[arg(short = 'p', long, value_name = "N")]
    pub(super) priority: Option<u32>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Udsp {
    /// List the rules
    Show {
        /// Only the rule at this position
        #[arg(short = 'i', long, value_name = "N")]
        idx: Option<usize>,
    },
    /// Add a rule
    Add(RuleFields),
    /// Delete a rule, or all of them
    #[command(group = ArgGroup::new("which").args(["idx", "all"]).required(true))]
    Del {
        /// The rule at this position
        #[arg(short = 'i', long, value_name = "N")]
        idx: Option<usize>,
        /// Every rule
        #[arg(short = 'a', long)]
        all: bool,
    },
}

/// These are also the keys of a rule in YAML.
#[derive(Args, Serialize, Deserialize)]
pub struct RuleFields {
    /// A local network, or a range of local NIDs
    #[arg(short = 's', long, value_name = "PATTERN")]
    src: Option<String>,
    /// A network of peers, or a range of peer NIDs
    #[arg(short = 'd', long, value_name = "PATTERN")]
    dst: Option<String>,
    /// A range of gateways
    #[arg(short = 'r', long, value_name = "PATTERN")]
    rte: Option<String>,
    /// The priority of --src or --dst; 0 is the best
    #[arg(short = 'p', long, value_name = "N")]
    priority: Option<u32>,
    /// The rule's position in the list, from 0 [default: the end]
    #[arg(short = 'i', long, value_name = "N")]
    idx: Option<usize>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Show {
    /// Print the settings as YAML
    Show,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Stats {
    /// Print the counters as YAML
    Show,
    /// Set the counters to zero
    Reset,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Lnet {
    /// Succeed if a node is running
    Configure {
        /// If the node is on no network, apply its config again
        #[arg(short, long)]
        all: bool,
        /// Ignored, for compatibility with lnetctl. IPv6 NIDs are always allowed
        #[arg(short, long)]
        large: bool,
    },
    /// Delete every network, route, peer and rule
    Unconfigure,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Debug {
    /// List the NIs whose health is lowered
    #[command(group = ArgGroup::new("which").args(["local", "peer"]).required(true))]
    Recovery {
        /// List the node's own NIs
        #[arg(short, long)]
        local: bool,
        /// List the peers' NIs
        #[arg(short, long)]
        peer: bool,
    },
}

#[derive(Args, Serialize, Deserialize)]
pub struct Import {
    /// A config in any format [default: standard input]
    #[serde(skip)]
    pub(super) file: Option<PathBuf>,
    /// Add the config's contents to the node. This is the default
    #[arg(short, long)]
    add: bool,
    /// Delete the networks, routes, peers and rules that the config lists
    #[arg(short, long, conflicts_with = "add")]
    pub(super) del: bool,
    /// The file's name and content, since the node may not be able to open it.
    #[arg(skip)]
    pub(super) content: (String, Vec<u8>),
}

/// The number in lnetctl's `-v 2`. Every level shows all that there is.
#[derive(Args, Serialize, Deserialize)]
pub struct Level {
    #[arg(hide = true)]
    pub(super) level: Option<u8>,
}
