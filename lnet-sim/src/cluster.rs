//! The nodes of one run: starting them, and ending them.

use std::{sync::Arc, time::Duration};

use lnet_core::{NetType, Node, Pid, RoutingOptions, driver::Interface};
use parking_lot::Mutex;

use crate::{
    journal::{Journal, pick},
    network::{Network, SimulatedDriver},
    topology::Topology,
};

pub(crate) struct Cluster {
    pub(crate) journal: Arc<Journal>,
    pub(crate) topology: Topology,
    pub(crate) network: Arc<Network>,
    /// One for each host, while it runs.
    nodes: Mutex<Vec<Option<Node>>>,
}

impl Cluster {
    pub(crate) async fn start(journal: Arc<Journal>, topology: Topology) -> Arc<Self> {
        let network = Network::new(journal.clone(), &topology);
        let nodes = Mutex::new(vec![None; topology.hosts.len()]);
        let this = Self { journal, topology, network, nodes };
        for host in 0..this.len() {
            this.boot(host).await;
        }
        Arc::new(this)
    }

    pub(crate) fn len(&self) -> usize {
        self.topology.hosts.len()
    }

    pub(crate) fn node(&self, host: usize) -> Option<Node> {
        self.nodes.lock()[host].clone()
    }

    /// Starts a new run of a host's node.
    pub(crate) async fn boot(&self, index: usize) {
        let (host, mut rng) = (&self.topology.hosts[index], self.journal.rng());
        // Left to itself, a client would claim its PID from the real host.
        let pid = host.pid.unwrap_or_else(|| Pid::user(rng.u32(1 << 16..1 << 28)));
        let builder = Node::builder()
            .pid(pid)
            .timeout(Duration::from_secs(pick(&mut rng, &[20, 50])))
            .discovery(host.discovery)
            .driver(SimulatedDriver { network: self.network.clone(), net_type: NetType::TCP })
            .driver(SimulatedDriver { network: self.network.clone(), net_type: NetType::O2IB });
        let interfaces = host.nids.iter().map(|&nid| Interface::new(nid, "sim", 8));
        let builder = interfaces.fold(builder, |builder, interface| builder.interface(interface));
        let node = builder.start().await.expect("a simulated node starts");

        let mut routing = RoutingOptions::default();
        routing.forwarding = host.is_router;
        if rng.bool() {
            routing.large_buffers = 4;
            routing.peer_buffers = 2;
        }
        node.set_routing(routing);
        node.set_routes(host.routes.clone());
        let ports = host.nids.iter().filter_map(|&nid| self.network.link(nid).port());
        ports.for_each(|port| port.report_carrier());
        self.journal.record("boot", (index, pid, &host.nids));
        self.nodes.lock()[index] = Some(node);
    }

    /// Cuts a node off at once. Returns whether it was running.
    pub(crate) fn crash(&self, host: usize) -> bool {
        let nids = &self.topology.hosts[host].nids;
        nids.iter().filter_map(|&nid| self.network.link(nid).port()).for_each(|port| port.stop());
        let node = self.nodes.lock()[host].take();
        node.is_some()
    }

    pub(crate) async fn shut_down(&self) {
        let nodes: Vec<_> = self.nodes.lock().iter_mut().filter_map(Option::take).collect();
        let stop = |node: Node| tokio::spawn(async move { node.shutdown().await });
        for stopping in nodes.into_iter().map(stop).collect::<Vec<_>>() {
            let _ = stopping.await;
        }
    }
}
