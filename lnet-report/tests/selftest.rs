//! Whole selftests between nodes on in-memory networks.

use std::{
    future::{Future, pending},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use lnet_core::{driver::*, testing::MemoryNetwork, *};
use lnet_report::*;
use lnet_selftest::*;
use tokio::time::sleep;

const BRIEF: Duration = Duration::from_millis(30);

struct Lab([MemoryNetwork; 2]);

impl Lab {
    fn new() -> Self {
        Self([NetType::O2IB, NetType::TCP].map(MemoryNetwork::new))
    }

    fn builder(&self, address: &str) -> NodeBuilder {
        let builder = self.0.iter().cloned().fold(Node::builder(), NodeBuilder::driver);
        let ni = |net| Interface::new(format!("{address}@{net}").parse().unwrap(), "eth0", 24);
        builder.pid(Pid::LUSTRE).interface(ni("o2ib")).interface(ni("tcp"))
    }

    async fn node(&self, address: &str) -> Node {
        self.builder(address).start().await.unwrap()
    }

    async fn server(&self, address: &str) -> (Node, Agent) {
        let node = self.node(address).await;
        let agent = Agent::start(&node, AgentOptions::default()).unwrap();
        (node, agent)
    }
}

fn plan(servers: &str, tests: &[Test]) -> Plan {
    let mut plan = Plan::default();
    plan.servers = targets(servers);
    plan.tests = tests.into();
    (plan.sizes, plan.duration, plan.check) = (vec![5003], BRIEF, Check::Full);
    plan
}

fn targets(list: &str) -> Vec<Target> {
    list.split(',').map(|target| target.parse().unwrap()).collect()
}

async fn measure(node: &Node, plan: &Plan) -> Report {
    run(node, plan, |_| {}, pending()).await.unwrap()
}

/// Runs `plan` until `meanwhile` has had its turn, which begins once operations flow.
async fn during(node: &Node, mut plan: Plan, meanwhile: impl Future<Output = ()>) -> Report {
    (plan.duration, plan.warm_up) = (Duration::from_secs(600), Some(Duration::ZERO));
    let flowing = tokio::sync::Notify::new();
    let progress = |progress: Progress| {
        if progress.ops > 0 {
            flowing.notify_one()
        }
    };
    let stop = async {
        flowing.notified().await;
        meanwhile.await;
    };
    run(node, &plan, progress, stop).await.unwrap()
}

#[tokio::test]
async fn reported_bytes_are_those_that_the_node_moved() {
    let lab = Lab::new();
    let (client, (server, _agent)) = (lab.node("10.0.0.1").await, lab.server("10.0.0.2").await);
    let report = measure(&client, &plan("10.0.0.2@tcp", &[Test::Write])).await;
    let [run] = &report.runs[..] else { panic!("{report:?}") };
    assert_eq!((run.errors, run.bytes, run.concurrency), (0, run.ops * 5003, 8));
    let requests = run.ops + run.warm_up_bytes / 5003;
    let control =
        server.statistics().received_bytes - run.bytes - run.warm_up_bytes - 160 * requests;
    assert!((3 * 160..2000).contains(&control), "{control} bytes of pushes and control requests");
}

#[tokio::test]
async fn networks_are_measured_alone_and_compared() {
    let lab = Lab::new();
    let (client, _server) = (lab.node("10.0.0.1").await, lab.server("10.0.0.2").await);
    let report =
        measure(&client, &plan("10.0.0.2@o2ib,10.0.0.2@tcp", &[Test::Read, Test::Ping])).await;
    assert!(report.failures.is_empty() && report.runs.iter().all(|run| run.ops > 0), "{report:?}");
    for (ni, read) in client.interfaces().iter().zip([&report.runs[0], &report.runs[2]]) {
        assert_eq!(ni.interface.nid().net().to_string(), read.net);
        assert!(ni.statistics.received_bytes >= read.bytes);
    }
    let ping = &report.runs[1];
    assert_eq!((ping.size, ping.concurrency, ping.cpu_s_per_gib), (0, 1, None));
    let text = report.to_string();
    let nets: Vec<_> = text.lines().skip(2).take(4).map(|line| line.contains("o2ib")).collect();
    assert_eq!(nets, [true, false, true, false], "{text}");
    assert!(
        text.contains("For 5003 B reads, ") && text.contains("times the host CPU per GiB."),
        "{text}"
    );
}

#[tokio::test]
async fn other_nodes_can_be_the_clients() {
    let lab = Lab::new();
    let console = lab.node("10.0.0.1").await;
    let (server, _agent) = lab.server("10.0.0.2").await;
    let _clients = (lab.server("10.0.0.3").await, lab.server("10.0.0.4").await);
    let mut plan = plan("10.0.0.2@tcp", &[Test::Write, Test::Read]);
    (plan.clients, plan.duration) = (targets("10.0.0.3@tcp,10.0.0.4@tcp"), BRIEF * 10);
    let report = measure(&console, &plan).await;
    assert!(report.failures.is_empty() && report.runs.len() == 2, "{report:?}");
    assert!(report.runs.iter().all(|run| run.ops > 0 && run.latency_us.is_some()));
    assert!(server.statistics().received_bytes >= report.runs[0].bytes);
    assert!(console.statistics().sent_bytes < 50_000);
}

#[tokio::test]
async fn a_busy_node_is_taken_over_only_by_force() {
    let lab = Lab::new();
    let (first, second) = (lab.node("10.0.0.1").await, lab.node("10.0.0.3").await);
    let _server = lab.server("10.0.0.2").await;
    let mut plan = plan("10.0.0.2@tcp", &[Test::Ping]);
    let report = during(&first, plan.clone(), async {
        let refused = measure(&second, &plan).await;
        assert!(refused.failures[0].reason.contains("of 10.0.0.1@o2ib; wait"), "{refused:?}");
        plan.force = true;
        assert!(measure(&second, &plan).await.failures.is_empty());
        pending().await
    });
    assert!(report.await.failures[0].reason.contains("no such session"));
}

#[tokio::test]
async fn an_interrupted_run_is_reported_and_leaves_no_session() {
    let lab = Lab::new();
    let (client, _server) = (lab.node("10.0.0.1").await, lab.server("10.0.0.2").await);
    let plan = plan("10.0.0.2@tcp", &[Test::Write, Test::Read]);
    let report = during(&client, plan.clone(), async {}).await;
    assert!(report.interrupted && report.failures.is_empty(), "{report:?}");
    assert!(
        report.runs.len() == 1 && report.runs[0].ops > 0 && report.runs[0].cpu.server.is_some()
    );
    assert!(measure(&client, &plan).await.failures.is_empty());
}

#[tokio::test]
async fn a_server_that_leaves_is_named_and_a_console_that_leaves_is_replaced() {
    let lab = Lab::new();
    let (gone, next) = (lab.node("10.0.0.1").await, lab.node("10.0.0.3").await);
    let (server, _agent) = lab.server("10.0.0.2").await;
    let plan = plan("10.0.0.2@tcp", &[Test::Read]);
    during(&gone, plan.clone(), gone.shutdown()).await;
    let report = during(&next, plan, async {
        server.shutdown().await;
        sleep(Duration::from_secs(30)).await;
    });
    let report = report.await;
    assert!(
        report.runs[0].ops > 0 && report.runs[0].errors > 0 && !report.interrupted,
        "{report:?}"
    );
    assert!(report.failures[0].reason.contains("12345-10.0.0.2@tcp"));
}

#[tokio::test]
async fn only_trusted_consoles_are_served() {
    let lab = Lab::new();
    let (stranger, (server, agent)) = (lab.node("10.9.0.1").await, lab.server("10.0.0.2").await);
    let plan = plan("10.0.0.2@tcp", &[Test::Ping]);
    assert!(measure(&stranger, &plan).await.failures[0].reason.contains("--allow-console"));
    drop(agent);
    let mut options = AgentOptions::default();
    options.consoles.push(("10.9.0.0".parse().unwrap(), 16));
    let _agent = Agent::start(&server, options).unwrap();
    assert!(measure(&stranger, &plan).await.failures.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_agent_is_told_apart_from_no_node() {
    let lab = Lab::new();
    let (client, _bare) = (lab.node("10.0.0.1").await, lab.node("10.0.0.2").await);
    let report = measure(&client, &plan("10.0.0.2@tcp", &[Test::Ping])).await;
    assert!(report.failures[0].reason.contains("answers pings, but not selftest requests"));
    let absent = run(&client, &plan("10.0.0.9@tcp", &[Test::Ping]), |_| {}, pending()).await;
    assert_eq!(absent.unwrap_err().kind(), ErrorKind::Refused);
}

/// A network that flips a bit in the middle of every payload of 5003 bytes.
#[derive(Clone, Default)]
struct Damaging(Arc<std::sync::Mutex<Vec<Ni>>>);

impl Driver for Damaging {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.0.lock().unwrap().push(ni.clone());
        Ok(Arc::new(DamagingNi(ni, self.clone())))
    }
}

struct DamagingNi(Ni, Damaging);

impl Transport for DamagingNi {
    fn connect(&self, peer: ProcessId) {
        let (own, nis) = (self.0.clone(), self.1.0.lock().unwrap().clone());
        tokio::spawn(async move {
            let mut messages = Vec::new();
            own.take_waiting(peer, &mut messages);
            for message in messages {
                let ni = nis.iter().find(|ni| ni.nid() == message.next_hop().nid).unwrap();
                let mut payload = message.payload().to_vec();
                if payload.len() == 5003 {
                    payload[2000] ^= 1;
                }
                let sink = ni.receive(message.header().source(), message.header()).unwrap();
                sink.into_iter().for_each(|sink| sink.finish_with(&payload));
                message.finish(Ok(()));
            }
        });
    }

    fn info(&self) -> TransportInfo {
        TransportInfo::default()
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}

#[tokio::test]
async fn a_full_check_and_every_warm_up_catch_one_flipped_bit() {
    let (lab, network) = (Lab::new(), Damaging::default());
    let start = |address| lab.builder(address).driver(network.clone()).start();
    let (client, server) = (start("10.0.0.1").await.unwrap(), start("10.0.0.2").await.unwrap());
    let _agent = Agent::start(&server, AgentOptions::default()).unwrap();
    for test in [Test::Write, Test::Read] {
        let mut plan = plan("10.0.0.2@tcp", &[test]);
        plan.warm_up = Some(Duration::ZERO);
        let report = measure(&client, &plan).await;
        assert_eq!((report.runs[0].errors, report.runs[0].bytes), (8, 0));
        assert!(report.failures[0].reason.contains("damaged"), "{report:?}");
        plan.check = Check::Simple;
        assert!(measure(&client, &plan).await.failures.is_empty());
        (plan.check, plan.warm_up) = (Check::None, None);
        assert!(measure(&client, &plan).await.failures[0].reason.contains("damaged"));
    }
}

#[tokio::test]
async fn the_writes_of_an_ended_session_do_not_hold_up_the_next() {
    let lab = Lab::new();
    let (console, _agent) = lab.server("10.0.0.1").await;
    let _server = lab.server("10.0.0.2").await;
    let [client, server]: [ProcessId; 2] =
        ["10.0.0.1@tcp", "10.0.0.2@tcp"].map(|id| id.parse().unwrap());
    let lst = console::Console::new(&console, "flood", Duration::from_secs(10));
    for node in [client, server] {
        lst.make_session(&lst.find(Target::from(node)).await.unwrap(), false).await.unwrap();
    }
    let work = console::Work { test: Test::Write, size: 1 << 20, check: Check::None };
    let spec = console::TestSpec { batch: 1, work, concurrency: 1024, loops: None };
    lst.add_client_test(client, spec, &[server]).await.unwrap();
    lst.batch(client, 1, console::BatchAction::Run).await.unwrap();
    for node in [client, server] {
        lst.remove_session(node).await.unwrap();
    }
    let report = measure(&console, &plan("10.0.0.2@tcp", &[Test::Write])).await;
    assert!(report.failures.is_empty(), "{report:?}");
}
