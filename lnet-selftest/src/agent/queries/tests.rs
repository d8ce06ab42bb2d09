use std::{
    future::pending,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use lnet_core::{Error, NetType, Pid, ProcessId, driver::Interface, testing::MemoryNetwork};
use lnet_facts::{Check, Counter, Finding, Report};

use super::*;
use crate::{
    Agent, AgentOptions,
    console::Console,
    inspect::{Confirm, Facts, Transfer},
};

const FLOW: Flow = Flow { token: 7, sends: true, size: 4096, depth: 8, ms: 1000 };

/// Its transfers never end, and each holds a reference to `open`.
#[derive(Debug, Default)]
struct Fake {
    open: Arc<()>,
}

impl Inspector for Fake {
    fn describe(&self, _: &[Interface], facts: &mut Facts) {
        facts.name = "node\x1b[2J".into();
        facts.nis[0].link.mtu = Some(9000);
    }

    fn counters(&self, _: &[Interface]) -> Vec<Counter> {
        Vec::new()
    }

    fn findings(&self, _: &[Interface]) -> Vec<Check> {
        let mut report = Report::default();
        report.add("long", (0..500).map(|index| Finding::ok(format!("{index:2000}"))));
        report.checks
    }

    fn listen(
        &self,
        _: &Interface,
        _: IpAddr,
        _: Flow,
        _: Confirm,
    ) -> Result<(u16, Transfer), Error> {
        let open = self.open.clone();
        Ok((1234, Box::pin(async move { (pending().await, open).0 })))
    }

    fn connect(&self, _: &Interface, _: SocketAddr, _: Flow, _: Confirm) -> Transfer {
        unreachable!("a test node only listens")
    }
}

struct Lab {
    network: MemoryNetwork,
    fake: Arc<Fake>,
    server: ProcessId,
    _running: (Node, Agent),
}

async fn start(network: &MemoryNetwork, address: &str) -> Node {
    let ni = Interface::new(format!("{address}@tcp").parse().unwrap(), "eth0", 24);
    Node::builder().driver(network.clone()).pid(Pid::LUSTRE).interface(ni).start().await.unwrap()
}

impl Lab {
    async fn new() -> Self {
        let (network, fake) = (MemoryNetwork::new(NetType::TCP), Arc::<Fake>::default());
        let node = start(&network, "10.0.0.2").await;
        let options = AgentOptions { inspector: Some(fake.clone()), ..AgentOptions::default() };
        let (server, agent) =
            (ProcessId::new(node.nids()[0], node.pid()), Agent::start(&node, options));
        Self { network, fake, server, _running: (node, agent.unwrap()) }
    }

    async fn console(&self, address: &str, in_session: bool) -> Console {
        let console =
            Console::new(&start(&self.network, address).await, "", Duration::from_secs(60));
        if in_session {
            let found = console.node.ping(self.server, Duration::from_secs(60)).await.unwrap();
            console.make_session(&found, false).await.unwrap();
        }
        console
    }

    async fn listen(&self, console: &Console, flow: Flow) -> Result<u16, String> {
        let opened = console.query::<Opened>(self.server, Ask::Listen(flow)).await;
        opened.map(|opened| opened.port).map_err(|error| error.to_string())
    }

    async fn open_after(&self, seconds: u64) -> usize {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        Arc::strong_count(&self.fake.open) - 1
    }
}

#[tokio::test]
async fn facts_need_trust_and_no_session() {
    let lab = Lab::new().await;
    let neighbour = lab.console("10.0.0.1", false).await;
    let facts = neighbour.facts(lab.server).await.unwrap();
    assert_eq!(
        (&*facts.name, facts.ni(lab.server.nid).unwrap().link.mtu),
        (r"node\u{1b}[2J", Some(9000))
    );
    let long = neighbour.query::<Vec<Check>>(lab.server, Ask::Findings).await;
    assert!(long.unwrap_err().to_string().contains("too long"));
    let refusal = lab.console("10.9.0.1", false).await.facts(lab.server).await;
    assert!(refusal.unwrap_err().to_string().contains("--allow-console"));
}

#[tokio::test(start_paused = true)]
async fn only_the_sessions_console_gets_a_transfer_and_only_a_bounded_one() {
    let lab = Lab::new().await;
    let console = lab.console("10.0.0.1", true).await;
    for (address, reason) in [("10.0.0.3", "no session"), ("10.9.0.1", "--allow-console")] {
        let other = lab.console(address, false).await;
        assert!(lab.listen(&other, FLOW).await.unwrap_err().contains(reason));
    }
    for flow in
        [Flow { ms: 60_001, ..FLOW }, Flow { size: 2 << 20, ..FLOW }, Flow { depth: 0, ..FLOW }]
    {
        assert!(lab.listen(&console, flow).await.unwrap_err().contains("too large or too long"));
    }
    assert_eq!(lab.open_after(1).await, 0);
}

#[tokio::test(start_paused = true)]
async fn there_is_one_transfer_and_it_ends_with_its_time_or_the_session() {
    let lab = Lab::new().await;
    let console = lab.console("10.0.0.1", true).await;
    for token in [1, 1, 2] {
        assert_eq!(lab.listen(&console, Flow { token, ..FLOW }).await, Ok(1234));
    }
    assert_eq!([lab.open_after(1).await, lab.open_after(16).await], [1, 0]);
    lab.listen(&console, FLOW).await.unwrap();
    console.remove_session(lab.server).await.unwrap();
    assert_eq!(lab.open_after(1).await, 0);
}
