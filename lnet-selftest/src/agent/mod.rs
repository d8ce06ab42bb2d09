//! A test node: it serves tests, and runs them as a client when a console asks.

mod control;
mod inbox;
mod memory;
mod queries;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod transfers;
mod trust;

use std::{net::IpAddr, sync::Arc, time::Duration};

use lnet_core::{Error, Event, Node, Pid, Via};
use tokio::{sync::mpsc, task::JoinHandle};

pub use self::trust::Consoles;
use self::{
    control::{Asked, Control},
    inbox::{Inbox, Renewal},
    memory::Memory,
    queries::Queries,
    server::{Caller, Server},
    trust::Trust,
};
pub(crate) use self::{memory::MOST_BYTES, session::TEST_TIMEOUT, transfers::sink_size};
use crate::{
    inspect::Inspector,
    query::QUERY_BITS,
    sample::{SAMPLE_BITS, SAMPLE_PORTAL},
    wire::{CONTROL_PORTAL, Request, Service, TEST_PORTAL},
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
    _inboxes: Vec<Inbox>,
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
    #[doc(hidden)]
    pub only_processes: Option<Vec<(IpAddr, Pid)>>,
    #[doc(hidden)]
    pub inspector: Option<Arc<dyn Inspector>>,
}

impl Agent {
    /// Starts to serve on portals 50 to 52 and 60. It must be called inside a tokio runtime.
    pub fn start(node: &Node, options: AgentOptions) -> Result<Self, Error> {
        let trust = Trust::new(node, &options)?;
        let memory = Memory::new(options.memory)?;
        let server = Server::new(node, memory);
        let (requests, received) = mpsc::channel(CONTROL_BACKLOG);
        let mut inboxes = Vec::new();
        for portal in [TEST_PORTAL, CONTROL_PORTAL, SAMPLE_PORTAL] {
            node.set_lazy(portal, true);
        }
        let (owner, judge) = (server.clone(), trust.clone());
        // Trust is judged on arrival, while the connection is there to say where it comes from.
        let ask = move |event: &Event, asked| {
            let caller = Caller { trusted: judge.judge(event.peer, event.via), ..event.into() };
            let is_taken = requests.try_send((caller, asked)).is_ok();
            if !is_taken {
                owner.refuse(event.peer, BACKLOG_FULL);
            }
            is_taken
        };
        for service in Service::ALL {
            let (server, ask) = (Arc::clone(&server), ask.clone());
            let serve = move |event: &Event, bytes: &[u8]| {
                let Some(request) = Request::decode(service, bytes) else {
                    server.refuse(event.peer, "a selftest request is malformed");
                    return server.count_dropped();
                };
                server.count_received();
                if service.portal() == TEST_PORTAL && event.via == Via::OtherPeer {
                    // The data would go to whichever host that peer has named.
                    server.refuse(event.peer, NOT_OUR_GATEWAY);
                    server.count_dropped();
                } else if service.portal() == TEST_PORTAL {
                    server.serve(event.into(), request);
                } else if !ask(event, Asked::Control(request)) {
                    server.count_dropped();
                }
            };
            inboxes.push(Inbox::open(node, service.portal(), service.bits(), serve)?);
        }
        let sample = ask.clone();
        let query = move |event: &Event, bytes: &[u8]| {
            let query = serde_json::from_slice(bytes).ok();
            ask(event, Asked::Query { id: event.header_data, query });
        };
        inboxes.push(Inbox::open(node, SAMPLE_PORTAL, QUERY_BITS, query)?);
        let sample = move |event: &Event, bytes: &[u8]| {
            let question = serde_json::from_slice(bytes).unwrap_or_default();
            sample(event, Asked::Sample { reply_id: event.header_data, question });
        };
        inboxes.push(Inbox::open(node, SAMPLE_PORTAL, SAMPLE_BITS, sample)?);
        let queries = Queries::new(node, server.clone(), options.inspector);
        let upkeep =
            tokio::spawn(keep_up(server.clone(), inboxes.iter().map(Inbox::renewal).collect()));
        let control = tokio::spawn(Control::new(node, server, queries, memory).run(received));
        Ok(Self { _inboxes: inboxes, tasks: [control, upkeep], trust })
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

async fn keep_up(server: Arc<Server>, mut renewals: Vec<Renewal>) {
    loop {
        tokio::time::sleep(UPKEEP).await;
        renewals.iter_mut().for_each(Renewal::run);
        server.look_at_queues();
    }
}
