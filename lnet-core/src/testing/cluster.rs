use std::{fmt, str::FromStr};

use super::fabric::Fabric;
use crate::{
    Error, ErrorKind, Nid, Node, NodeBuilder, Pid, Route, RoutingOptions, driver::Interface,
    engine::loss,
};

/// Nodes in one process, on in-memory networks of any type, and ways to break them.
///
/// The nodes are the production code, so rails, health, routes and
/// [fault rules](Node::add_fault) work as they do on a real network. Nothing does I/O, so under
/// `#[tokio::test(start_paused = true)]` a timeout takes no time. Clones share the cluster.
///
/// NIDs are given as text, and lists of them are separated by spaces. Each NI is in a /24 subnet,
/// and one on `o2ib` counts as RDMA.
///
/// ```
/// use std::time::Duration;
/// use lnet_core::{ErrorKind, FaultRule, testing::Cluster};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let cluster = Cluster::new();
/// let server = cluster.node("10.0.0.1@tcp 10.0.1.1@tcp").await;
/// let client = cluster.client("10.0.0.2@tcp 10.0.1.2@tcp").await;
/// let ping = || client.ping("10.0.0.1@tcp".parse().unwrap(), Duration::from_secs(5));
///
/// let loss = server.add_fault(FaultRule::drop());
/// assert_eq!(ping().await.unwrap_err().kind(), ErrorKind::TimedOut);
/// loss.remove();
///
/// cluster.kill(&server).await;
/// assert_eq!(ping().await.unwrap_err().kind(), ErrorKind::Refused);
/// let server = cluster.restart(&server).await;
/// assert_eq!(ping().await.unwrap().nids, server.nids());
/// # }
/// ```
///
/// # Panics
///
/// Its methods panic on text that does not parse, and when a node cannot start.
#[derive(Clone, Default)]
pub struct Cluster(Fabric);

impl Cluster {
    /// A cluster with no nodes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a node with PID 12345 and an NI for each of `nids`. Cancel-safe.
    pub async fn node(&self, nids: &str) -> Node {
        self.start(Node::builder().pid(Pid::LUSTRE), nids).await
    }

    /// Starts a node that does not listen. Cancel-safe.
    pub async fn client(&self, nids: &str) -> Node {
        self.start(Node::builder(), nids).await
    }

    /// Starts a [node](Self::node) that forwards between its networks. Cancel-safe.
    pub async fn router(&self, nids: &str) -> Node {
        let node = self.node(nids).await;
        node.set_routing(RoutingOptions { forwarding: true, ..RoutingOptions::default() });
        node
    }

    /// Starts a node with the PID and settings of `builder`. Cancel-safe.
    pub async fn start(&self, builder: NodeBuilder, nids: &str) -> Node {
        self.start_on(builder, list(nids)).await
    }

    /// Gives a running node one more NI.
    pub fn add_ni(&self, node: &Node, nid: &str) {
        let nid = parse(nid);
        expect(node.add_interface(interface(nid), self.0.driver(nid)));
        self.0.report_link(nid);
    }

    /// Gives `node` a route to `net` through `gateway`.
    pub fn add_route(&self, node: &Node, net: &str, gateway: &str) {
        let added = Route::new(parse(net), parse(gateway));
        node.set_routes(routes(node).chain([added]).collect());
    }

    /// Takes the link of `nid` down or up. Its nodes notice at once, as they would a lost carrier.
    pub fn set_link(&self, nid: &str, up: bool) {
        let nid = parse(nid);
        self.0.change(nid, |link| (link.unplugged, link.no_carrier) = (!up, !up));
        self.0.report_link(nid);
    }

    /// Makes messages to and from `nid` fail before they leave, or pass again. No node is told.
    pub fn unplug(&self, nid: &str, unplugged: bool) {
        self.0.change(parse(nid), |link| link.unplugged = unplugged);
    }

    /// Makes messages between the two lists of NIDs vanish, with no error, until [`Self::heal`].
    pub fn partition(&self, these: &str, those: &str) {
        for (these, those) in [(these, those), (those, these)] {
            let those = list(those);
            for nid in list(these) {
                self.0.change(nid, |link| link.cut_from.extend(&those));
            }
        }
    }

    /// Ends every partition.
    pub fn heal(&self) {
        self.0.heal();
    }

    /// Sets the NUMA distance from `nid` to all memory, for NIs that start later. It is 10 unless
    /// set.
    pub fn set_distance(&self, nid: &str, distance: u32) {
        self.0.change(parse(nid), |link| link.distance = Some(distance));
    }

    /// Ends `node` as a crash of its process would: nothing drains, and its peers lose their
    /// connections. Tasks of the caller's that use the node run on, and their calls fail.
    ///
    /// Cancel-safe: the node ends without the caller.
    pub async fn kill(&self, node: &Node) {
        let (ports, node) = (self.0.sever(node), node.clone());
        let end = async move {
            let error = Error::new(ErrorKind::ConnectionLost, "this node was killed");
            for port in ports {
                port.close().await;
                for path in port.ni.local.all_paths() {
                    loss::give_up(&path, &error);
                }
            }
            node.shutdown().await;
        };
        tokio::spawn(end).await.expect("a node can be killed");
    }

    /// Kills `node` if it still runs, and starts its successor.
    ///
    /// That has the same NIDs, PID, timeout, routes, and routing and health options, and no entries
    /// or fault rules. A node that listened nowhere gets a new PID.
    ///
    /// Cancel-safe, but the node may then stay dead.
    pub async fn restart(&self, node: &Node) -> Node {
        self.kill(node).await;
        let builder = Node::builder().timeout(node.timeout());
        let builder = if node.pid().is_user() { builder } else { builder.pid(node.pid()) };
        let successor = self.start_on(builder, node.nids()).await;
        successor.set_health(node.health());
        successor.set_routing(node.routing());
        successor.set_routes(routes(node).collect());
        successor
    }

    async fn start_on(&self, mut builder: NodeBuilder, nids: Vec<Nid>) -> Node {
        for &nid in &nids {
            builder = builder.interface_with_driver(interface(nid), self.0.driver(nid));
        }
        let node = expect(builder.start().await);
        nids.into_iter().for_each(|nid| self.0.report_link(nid));
        node
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}

fn routes(node: &Node) -> impl Iterator<Item = Route> {
    node.routes().into_iter().map(|info| info.route)
}

fn interface(nid: Nid) -> Interface {
    Interface::new(nid, "eth0", 24)
}

fn list(nids: &str) -> Vec<Nid> {
    nids.split_whitespace().map(parse).collect()
}

fn parse<T: FromStr<Err = Error>>(text: &str) -> T {
    expect(text.parse())
}

fn expect<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| panic!("{error}"))
}
