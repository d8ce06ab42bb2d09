//! lnetctl's verbs and flags.
//!
//! Values stay text here, so that the node checks them as it checks those of a file.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand};
use serde::{Deserialize, Serialize};

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Show, add or delete a running node's networks
    #[command(subcommand, infer_long_args = true)]
    Net(Net),
    /// Show, add or delete its peers
    #[command(subcommand, infer_long_args = true)]
    Peer(Peer),
    /// Show, add or delete its routes, or explain the path to a peer
    #[command(subcommand, infer_long_args = true)]
    Route(Route),
    /// Show, add or delete its selection rules
    #[command(subcommand, infer_long_args = true)]
    Udsp(Udsp),
    /// Make it drop or delay messages that arrive
    #[command(subcommand, infer_long_args = true)]
    Fault(super::fault::Command),
    /// Show or reset its counters
    #[command(subcommand, infer_long_args = true)]
    Stats(Stats),
    /// Show its global settings
    #[command(subcommand, infer_long_args = true)]
    Global(Show),
    /// Show whether it forwards, and with how many buffers
    #[command(subcommand, infer_long_args = true)]
    Routing(Show),
    /// Change one of its global settings
    Set {
        /// `routing`, `discovery`, `retry_count` or another of lnetctl's, or `silence`
        key: String,
        /// The new value
        #[arg(allow_negative_numbers = true)]
        value: String,
    },
    /// Have it learn peers' NIDs
    #[command(infer_long_args = true)]
    Discover {
        /// The peers: [PID-]NIDs
        #[arg(value_name = "NID", required = true)]
        nids: Vec<String>,
        /// Accepted for lnetctl's sake: peers are always asked afresh
        #[arg(short, long)]
        force: bool,
        /// How long to wait for each answer
        #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = crate::units::positive_duration)]
        timeout: std::time::Duration,
        /// What `lnetctl ping` stands for
        #[arg(long, hide = true)]
        only_ping: bool,
        /// Send the ping from the NI that has this NID
        #[arg(short, long, value_name = "NID", hide = true, requires = "only_ping")]
        source: Option<lnet_core::Nid>,
    },
    /// Apply a config to it, whole or not at all
    #[command(infer_long_args = true)]
    Import(Import),
    /// Have it read its config files again, and say whether that worked
    Reload,
    /// Print its config as lnetctl YAML
    #[command(infer_long_args = true)]
    Export {
        /// Write to this file, in place of standard output
        #[serde(skip)]
        file: Option<PathBuf>,
        /// Leave out the local NIDs, so that the text fits other hosts too
        #[arg(short, long)]
        backup: bool,
    },
    /// Take it off all its networks, or put it back on them
    #[command(subcommand, infer_long_args = true)]
    Lnet(Lnet),
    /// List the NIs whose health is lowered
    #[command(subcommand, infer_long_args = true)]
    Debug(Debug),
    /// Run the LNet verbs of Lustre's lctl on it
    Lctl(super::lctl::Command),
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Net {
    /// List the local NIs; -v adds counters, health and tunables
    Show {
        /// Only this network
        #[arg(short = 'n', long)]
        net: Option<String>,
        #[command(flatten)]
        level: Level,
    },
    /// Start NIs
    #[command(group = ArgGroup::new("what").args(["net", "nid", "ip2net"]).required(true).multiple(true))]
    Add {
        #[command(flatten)]
        nis: Nis,
        /// Choose by address, as in 'tcp(eth0) 192.168.0.*'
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
        /// The health of their paths, from 0 to 1000
        #[arg(short = 't', long, value_parser = clap::value_parser!(u16).range(..=1000))]
        health: Option<u16>,
        /// Connections to one peer NI. The NIs restart
        #[arg(short = 'm', long, value_name = "N")]
        conns_per_peer: Option<String>,
    },
}

#[derive(Args, Serialize, Deserialize)]
#[group(required = true, multiple = false)]
pub(crate) struct Which {
    /// The one that has this NID
    #[arg(short, long)]
    pub(super) nid: Option<lnet_core::Nid>,
    /// All of them
    #[arg(short, long)]
    all: bool,
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Nis {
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
pub(crate) struct Tunables {
    /// Sends in progress on the NI
    #[arg(short = 'r', long, value_name = "N")]
    pub(super) credits: Option<String>,
    /// Sends in progress to one peer NI
    #[arg(short = 'c', long, value_name = "N")]
    pub(super) peer_credits: Option<String>,
    /// Connections to one peer NI
    #[arg(short = 'm', long, value_name = "N")]
    pub(super) conns_per_peer: Option<String>,
    /// The IP type of service
    #[arg(short = 'S', long, value_name = "N")]
    pub(super) tos: Option<String>,
    /// Kept and exported, with no effect
    #[arg(short = 't', long, value_name = "SECONDS")]
    pub(super) peer_timeout: Option<String>,
    /// The large buffers of a router that one sender may hold
    #[arg(short = 'b', long, value_name = "N")]
    pub(super) peer_buffer_credits: Option<String>,
    /// The NUMA nodes whose workers serve the NI
    #[arg(short = 's', long, value_name = "LIST")]
    pub(super) cpt: Option<String>,
    /// Accepted for lnetctl's sake: no IP route is ever added
    #[arg(short = 'k', long)]
    skip_mr_route_setup: bool,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Peer {
    /// List the configured and the discovered peers, with their NIDs; -v adds health
    Show {
        /// Only the peer that has this NID
        #[arg(short = 'n', long)]
        nid: Option<String>,
        #[command(flatten)]
        level: Level,
    },
    /// List their primary NIDs
    List,
    /// Add a configured peer, or more of its NIDs
    Add {
        #[command(flatten)]
        nids: PeerNids,
        /// It cannot use several NIDs at once
        #[arg(short = 'm', long = "non_mr")]
        non_mr: bool,
        /// Accepted for lnetctl's sake: discovery never changes a configured peer
        #[arg(short = 'l', long = "lock_prim")]
        lock_prim: bool,
    },
    /// Change the health of the paths to peer NIs
    #[command(group = ArgGroup::new("what").args(["health", "state"]).required(true))]
    Set {
        #[command(flatten)]
        which: Which,
        /// From 0 to 1000
        #[arg(short = 't', long, value_parser = clap::value_parser!(u16).range(..=1000))]
        health: Option<u16>,
        /// Refused: the kernel's bits of state have no meaning here
        #[arg(short, long, hide = true)]
        state: Option<String>,
    },
    /// Forget a peer, or some of its NIDs
    Del {
        #[command(flatten)]
        nids: PeerNids,
        /// Accepted for lnetctl's sake: no peer is locked
        #[arg(short = 'f', long)]
        force: bool,
    },
}

#[derive(Args, Serialize, Deserialize)]
#[group(required = true, multiple = true)]
pub(crate) struct PeerNids {
    /// The peer's primary NID [default: the first of --nid]
    #[arg(short = 'k', long = "prim_nid", value_name = "NID")]
    pub(super) primary: Option<String>,
    /// Its other NIDs, as in 10.0.[1-2].7@tcp,10.1.0.7@o2ib
    #[arg(short = 'n', long, value_name = "NIDS", alias = "ip2nets")]
    pub(super) nid: Vec<String>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Route {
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
        /// Kept and exported, with no effect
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
    /// Say which path a message to a peer takes, and why each other one lost
    ///
    /// It asks the running node. With none, it works from --config or --networks.
    Explain(super::explain::Question),
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct RouteFields {
    /// The remote network
    #[arg(short = 'n', long)]
    pub(super) net: Option<String>,
    /// The gateways, as in 10.0.0.[1-2]@tcp
    #[arg(short = 'g', long, value_name = "NIDS")]
    pub(super) gateway: Option<String>,
    /// The routers on the way, from 1 to 255
    #[arg(short = 'c', long, value_name = "N", alias = "hop-count", allow_negative_numbers = true)]
    pub(super) hop: Option<i32>,
    /// The route's rank; 0 is the best
    #[arg(short = 'p', long, value_name = "N")]
    pub(super) priority: Option<u32>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Udsp {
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
pub(crate) struct RuleFields {
    /// A local network, or a range of local NIDs
    #[arg(short = 's', long, value_name = "PATTERN")]
    src: Option<String>,
    /// A peers' network, or a range of their NIDs
    #[arg(short = 'd', long, value_name = "PATTERN")]
    dst: Option<String>,
    /// A range of gateways
    #[arg(short = 'r', long, value_name = "PATTERN")]
    rte: Option<String>,
    /// The priority of --src or --dst; 0 is the best
    #[arg(short = 'p', long, value_name = "N")]
    priority: Option<u32>,
    /// Its position, from 0 [default: the end]
    #[arg(short = 'i', long, value_name = "N")]
    idx: Option<usize>,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Show {
    /// Print it as YAML
    Show,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Stats {
    /// Print them as YAML
    Show,
    /// Count from zero again
    Reset,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Lnet {
    /// Succeed if a node is running
    Configure {
        /// If it is on no network, apply its config again
        #[arg(short, long)]
        all: bool,
        /// IPv6 NIDs are always allowed
        #[arg(short, long)]
        large: bool,
    },
    /// Delete every network, route, peer and rule
    Unconfigure,
}

#[derive(Subcommand, Serialize, Deserialize)]
pub(crate) enum Debug {
    /// List the NIs whose health is lowered
    #[command(group = ArgGroup::new("which").args(["local", "peer"]).required(true))]
    Recovery {
        /// The node's own
        #[arg(short, long)]
        local: bool,
        /// Its peers'
        #[arg(short, long)]
        peer: bool,
    },
}

#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Import {
    /// A config in any format [default: standard input]
    #[serde(skip)]
    pub(super) file: Option<PathBuf>,
    /// Add what it holds, which is the default
    #[arg(short, long)]
    add: bool,
    /// Delete the networks, routes, peers and rules that it holds
    #[arg(short, long, conflicts_with = "add")]
    pub(super) del: bool,
    /// The file's name and content, since the node may not be able to open it.
    #[arg(skip)]
    pub(super) content: (String, Vec<u8>),
}

/// The number in lnetctl's `-v 2`. Every level shows all that there is.
#[derive(Args, Serialize, Deserialize)]
pub(crate) struct Level {
    #[arg(hide = true)]
    pub(super) level: Option<u8>,
}
