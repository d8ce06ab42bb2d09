//! The LNet verbs of Lustre's `lctl`, with its layouts.

use std::time::Duration;

use clap::{Args, Subcommand};
use lnet_config::Plan;
use lnet_core::{Error, ErrorKind, Net, Nid, Node};
use lnet_facts::text::printable;
use lnet_setup::{output, targets};
use serde::{Deserialize, Serialize};

use super::{Outcome, arguments::RouteFields, change, discover};

#[derive(Args, Serialize, Deserialize)]
pub struct Command {
    /// The network that the command applies to
    #[arg(long)]
    net: Option<Net>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand, Serialize, Deserialize)]
#[command(rename_all = "snake_case")]
enum Verb {
    /// Print the node's NIDs
    ListNids {
        /// Also print the loopback NID, 0@lo
        #[arg(value_parser = ["all"])]
        all: Option<String>,
    },
    /// Print which of these NIDs of a peer is nearest to this node
    WhichNid {
        #[arg(required = true)]
        nids: Vec<Nid>,
    },
    /// Print a peer's NIDs
    Ping {
        nid: String,
        #[arg(default_value = "5", value_parser = lnet_setup::units::positive_duration)]
        timeout: Duration,
    },
    /// `up` or `configure`, `down` or `unconfigure`, or the name of a network
    #[command(visible_alias = "net")]
    Network { what: String },
    /// List the routes
    #[command(visible_alias = "route_list")]
    ShowRoute,
    /// Add a route to the network of --net
    AddRoute {
        gateway: String,
        #[arg(allow_negative_numbers = true)]
        hops: Option<i32>,
        priority: Option<u32>,
    },
    /// Delete the routes through a gateway
    DelRoute { gateway: Nid },
    /// List the peers that are connected
    #[command(visible_alias = "conn_list")]
    PeerList,
    /// List the interfaces
    InterfaceList,
    /// Write a line into the node's log
    Mark { words: Vec<String> },
    #[command(external_subcommand)]
    Other(Vec<String>),
}

impl Command {
    pub(super) fn evaluate(self, node: &Node, plan: &Plan) -> Result<Outcome, Error> {
        let Self { net, verb } = self;
        let is_on_net = |nid: Nid| net.is_none_or(|net| net == nid.net());
        let lines: Vec<String> = match verb {
            Verb::ListNids { all } => all
                .map(|_| Nid::LOOPBACK)
                .into_iter()
                .chain(node.nids())
                .map(|nid| nid.to_string())
                .collect(),
            Verb::WhichNid { nids } => vec![nearest(plan, &nids)?.to_string()],
            Verb::Ping { nid, timeout } => return Ok(Outcome::LctlPing { nid, timeout }),
            Verb::Network { what } => match &*what.to_ascii_lowercase() {
                "up" | "configure" => return Ok(Outcome::Configure("LNET configured\n")),
                "down" | "unconfigure" => {
                    return Ok(Outcome::Unconfigure("LNET ready to unload\n"));
                }
                name => name.parse::<Net>().map(|_| Vec::new())?,
            },
            Verb::ShowRoute => routes(node, plan),
            Verb::AddRoute { gateway, hops, priority } => {
                let net = net.ok_or_else(|| {
                    invalid(
                        "add_route needs the remote network".into(),
                        "write `lctl --net o2ib add_route GATEWAY`",
                    )
                })?;
                let route = RouteFields {
                    net: Some(net.to_string()),
                    gateway: Some(gateway),
                    hop: hops,
                    priority,
                };
                return Ok(Outcome::Change(change::add_routes(plan, &route, None)?.into()));
            }
            Verb::DelRoute { gateway } => {
                return Ok(Outcome::Change(change::remove_gateway(plan, net, gateway)?.into()));
            }
            Verb::PeerList => {
                let paths =
                    node.paths().into_iter().filter(|path| path.connected && is_on_net(path.local));
                paths
                    .map(|path| {
                        format!(
                            "{:<20} {}->{}",
                            path.peer.to_string(),
                            path.local.ip(),
                            path.peer.nid.ip()
                        )
                    })
                    .collect()
            }
            Verb::InterfaceList => {
                let nis = plan.nis().iter().filter(|ni| is_on_net(ni.nid));
                nis.map(|ni| {
                    format!("{0}: ({0}/{1}) {2}", ni.nid.ip(), ni.prefix_len, ni.interface)
                })
                .collect()
            }
            Verb::Mark { words } => {
                output::note(format_args!("mark: {}", printable(&words.join(" "))));
                Vec::new()
            }
            Verb::Other(words) => {
                let cause = format!(
                    "`{}` is not one of the lctl verbs that lnet has",
                    printable(words.first().map_or("", |it| it))
                );
                return Err(invalid(
                    cause,
                    "`lctl --help` lists those; Lustre's own lctl has the file system's",
                ));
            }
        };
        Ok(Outcome::Text(lines.iter().map(|line| format!("{line}\n")).collect(), Vec::new()))
    }
}

pub(super) async fn ping(node: &Node, nid: String, timeout: Duration) -> Result<String, Error> {
    let mut text = String::new();
    for named in targets::parse(&[nid]).await? {
        let reply = discover::ask(node, None, named, timeout, true).await?;
        let nids = [Nid::LOOPBACK].into_iter().chain(reply.nids);
        text.extend(nids.map(|nid| format!("{}-{nid}\n", reply.peer.pid)));
    }
    Ok(text)
}

/// This node's own comes first, then one on its networks in their order, and then one behind a router.
fn nearest(plan: &Plan, nids: &[Nid]) -> Result<Nid, Error> {
    let own: Vec<_> = plan.nis().iter().map(|ni| ni.nid).chain([Nid::LOOPBACK]).collect();
    let distance = |&&nid: &&Nid| {
        let position = own.iter().position(|own| own.net() == nid.net());
        (!own.contains(&nid), position.unwrap_or(usize::MAX))
    };
    let has_way = |nid: &&Nid| {
        own.iter()
            .map(|own| own.net())
            .chain(plan.routes().map(|route| route.net()))
            .any(|net| net == nid.net())
    };
    nids.iter().filter(has_way).min_by_key(distance).copied().ok_or_else(|| {
        Error::new(ErrorKind::NoRoute, "none of those NIDs is on a network that this node reaches")
            .with_fix("`lctl list_nids` and `lctl show_route` say which it reaches")
    })
}

fn routes(node: &Node, plan: &Plan) -> Vec<String> {
    let states = node.routes();
    let line = |route: &lnet_config::Route| {
        let (net, gateway) = (route.net(), route.gateway());
        let is_down = states
            .iter()
            .any(|it| (it.route.net(), it.route.gateway()) == (net, gateway) && it.down.is_some());
        let (hops, state) =
            (route.hops().map_or(-1, i32::from), if is_down { "down" } else { "up" });
        format!(
            "net {:>18} hops {hops} gw {:>32} {state} pri {}",
            net.to_string(),
            gateway.to_string(),
            route.priority()
        )
    };
    plan.routes().map(line).collect()
}

fn invalid(cause: String, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, cause).with_fix(fix)
}
