//! A test node: it serves tests, and runs them as a client when a console asks.

mod control;
mod memory;
mod queries;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod transfers;
mod trust;

use std::{net::IpAddr, sync::Arc, time::Duration};

use lnet_core::{Error, Incoming, Listening, MatchEntry, Node, Pid, Via};
use tokio::{sync::mpsc, task::JoinHandle};

pub use self::trust::Consoles;
use self::{
    control::{Asked, Control},
    memory::Memory,
    queries::Queries,
    server::{Caller, Server},
    trust::Trust,
};
pub use self::{memory::MOST_BYTES, session::TEST_TIMEOUT, transfers::sink_size};
use crate::{
    inspect::Inspector,
    query::QUERY_BITS,
    sample::{SAMPLE_BITS, SAMPLE_PORTAL},
    wire::{Request, Service, TEST_PORTAL},
};

/// Control requests that may wait. More are dropped.
const CONTROL_BACKLOG: usize = 256;
/// How often the agent looks for what stalled peers hold up.
const UPKEEP: Duration = Duration::from_secs(2);
const NOT_OUR_GATEWAY: &str =
    "its selftest request came through a peer that is not one of this node's gateways; add a route";
const BACKLOG_FULL: &str = "too many selftest control requests wait";

/// Lets consoles run selftests on a node, until it is dropped.
///
/// A console can make the node send test traffic to any peer. By default only consoles in the
/// subnets of the node's own NIs may, and those behind its own gateways. A console is judged by the
/// address that it really connects from.
pub struct Agent {
    _receivers: Vec<Listening>,
    tasks: [JoinHandle<()>; 2],
    trust: Trust,
}

/// The settings of an [`Agent`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AgentOptions {
    /// Further subnets whose consoles are trusted, each as an address and a prefix length.
    pub consoles: Vec<(IpAddr, u8)>,
    /// Trusts these in place of the node's own subnets and routed networks. Its own NIDs and
    /// [`Self::consoles`] are trusted too.
    pub only_consoles: Option<Consoles>,
    /// The most bytes that tests may hold at once: at least 8 MiB, and 8 GiB with `None`. A client's
    /// test that needs more is refused, and a server's writes wait.
    pub memory: Option<usize>,
    /// Trusts these processes and nobody else, whatever the other settings say.
    pub only_processes: Option<Vec<(IpAddr, Pid)>>,
    /// Describes this host to consoles, and takes part in raw transfers. Without one, the node tells only of its NIs.
    pub inspector: Option<Arc<dyn Inspector>>,
}

impl Agent {
    /// Starts to serve on portals 50 to 52 and 60. It must be called inside a tokio runtime.
    pub fn start(node: &Node, options: AgentOptions) -> Result<Self, Error> {
        let trust = Trust::new(node, &options)?;
        let memory = Memory::new(options.memory)?;
        let server = Server::new(node, memory);
        let (requests, received) = mpsc::channel(CONTROL_BACKLOG);
        let mut receivers = Vec::new();
        let (owner, judge) = (server.clone(), trust.clone());
        // Trust is judged on arrival, while the connection is there to say where it comes from.
        let ask = move |put: &Incoming<'_>, asked| {
            let caller = Caller { trusted: judge.judge(put.peer(), put.via()), ..put.into() };
            let is_taken = requests.try_send((caller, asked)).is_ok();
            if !is_taken {
                owner.refuse(put.peer(), BACKLOG_FULL);
            }
            is_taken
        };
        for service in Service::ALL {
            let (server, ask) = (Arc::clone(&server), ask.clone());
            let is_test = service.portal() == TEST_PORTAL;
            let serve = move |put: &mut Incoming<'_>| {
                let Some(request) = &Request::decode(service, put.payload()) else {
                    server.refuse(put.peer(), "a selftest request is malformed");
                    return server.count_dropped();
                };
                server.count_received();
                if is_test && put.via() == Via::OtherPeer {
                    // The data would go to whichever host that peer has named.
                    server.refuse(put.peer(), NOT_OUR_GATEWAY);
                    server.count_dropped();
                } else if is_test {
                    server.serve(put, request);
                } else if !ask(put, Asked::Control(*request)) {
                    server.count_dropped();
                }
            };
            let entry = MatchEntry::new(service.portal(), service.bits());
            receivers
                .push(node.listen(if is_test { entry.at_head() } else { entry }, Arc::new(serve))?);
        }
        let sample = ask.clone();
        let query = move |put: &mut Incoming<'_>| {
            let query = serde_json::from_slice(put.payload()).ok();
            ask(put, Asked::Query { id: put.header_data(), query });
        };
        receivers.push(node.listen(MatchEntry::new(SAMPLE_PORTAL, QUERY_BITS), Arc::new(query))?);
        let sample = move |put: &mut Incoming<'_>| {
            let question = serde_json::from_slice(put.payload()).unwrap_or_default();
            sample(put, Asked::Sample { reply_id: put.header_data(), question });
        };
        receivers.push(node.listen(MatchEntry::new(SAMPLE_PORTAL, SAMPLE_BITS), Arc::new(sample))?);
        let queries = Queries::new(node, server.clone(), options.inspector);
        let upkeep = tokio::spawn(keep_up(server.clone()));
        let control = tokio::spawn(Control::new(node, server, queries, memory).run(received));
        Ok(Self { _receivers: receivers, tasks: [control, upkeep], trust })
    }

    /// The subnets whose consoles are trusted, each as an address and a prefix length.
    pub fn consoles(&self) -> Vec<(IpAddr, u8)> {
        self.trust.subnets().iter().map(|subnet| (subnet.network(), subnet.prefix_len())).collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

async fn keep_up(server: Arc<Server>) {
    loop {
        tokio::time::sleep(UPKEEP).await;
        server.look_at_queues();
    }
}
