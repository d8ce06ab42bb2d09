//! Surveys of many nodes with faults, in virtual time.

use std::{future::pending, time::Duration};

use lnet_core::{driver::Interface, testing::MemoryNetwork, *};
use lnet_selftest::{Agent, AgentOptions, Test};
use lnet_survey::*;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(20);
const TESTS: Portal = Portal::new(50).unwrap();

struct Cluster {
    console: Node,
    nodes: Vec<(Node, Agent)>,
    members: Vec<Member>,
    delays: Vec<FaultHandle>,
}

fn nid(index: usize) -> Nid {
    format!("10.0.{}.{}@tcp", index >> 8, index & 255).parse().unwrap()
}

fn plan(pattern: Pattern) -> Plan {
    Plan {
        pattern,
        test: Test::Write,
        size: 1024,
        expected: None,
        concurrency: Some(1),
        duration: SECOND / 2,
        timeout: 5 * SECOND,
        threshold: 0.7,
        force: false,
        kernel: None,
    }
}

/// The nodes that are not ok, as `name:status`.
fn named(report: &Report) -> String {
    let bad = report.nodes.iter().filter(|node| node.status != Status::Ok);
    bad.map(|node| format!("{}:{:?}", node.name, node.status)).collect::<Vec<_>>().join(" ")
}

impl Cluster {
    /// Test requests take a while, without which virtual time would never pass.
    async fn new(count: usize) -> Self {
        let network = MemoryNetwork::new(NetType::TCP);
        let start = async |index| {
            let builder = Node::builder().driver(network.clone()).pid(Pid::LUSTRE);
            builder.interface(Interface::new(nid(index), "eth0", 16)).start().await.unwrap()
        };
        let (mut nodes, mut members, mut delays) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..count {
            let node = start(index).await;
            delays.push(add_delay(&node));
            let agent = Agent::start(&node, AgentOptions::default()).unwrap();
            nodes.push((node, agent));
            let target = Ok(Target { nid: nid(index), pid: None });
            members.push(Member { name: format!("n{index}"), target });
        }
        Self { console: start(9999).await, nodes, members, delays }
    }

    /// Puts a rule ahead of the usual delay, for the test requests between these nodes.
    fn spoil(&mut self, rule: fn() -> FaultRule, from: Option<usize>, to: Option<usize>) {
        let fits = |wanted: Option<usize>| move |other| wanted.is_none_or(|one| nid(one) == other);
        for ((node, _), delay) in self.nodes.iter().zip(&mut self.delays) {
            node.add_fault(rule().portals([TESTS]).from(fits(from)).to(fits(to)));
            std::mem::replace(delay, add_delay(node)).remove();
        }
    }

    async fn survey(&self, pattern: Pattern) -> Report {
        run(&self.console, &plan(pattern), &self.members, |_, _| {}, pending()).await.unwrap()
    }
}

fn add_delay(node: &Node) -> FaultHandle {
    node.add_fault(FaultRule::delay(LATENCY).portals([TESTS]))
}

fn slow() -> FaultRule {
    FaultRule::delay(3 * LATENCY)
}

#[tokio::test(start_paused = true)]
async fn a_sound_cluster_has_no_finding_and_can_be_surveyed_again() {
    let cluster = Cluster::new(5).await;
    for (pattern, flows) in [(Pattern::AllToAll, 20), (Pattern::ManyToOne(Some(2)), 4)] {
        let report = cluster.survey(pattern).await;
        assert!(report.is_sound(), "{report}");
        assert_eq!(report.flows.len(), flows);
        // 1 KiB every 20 ms.
        assert!((report.typical.unwrap() * 1024.0 / 50.0 - 1.0).abs() < 0.1, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_hundred_nodes_take_no_more_rounds_and_the_dead_cost_one_timeout() {
    let mut cluster = Cluster::new(200).await;
    cluster.spoil(slow, Some(17), None);
    for dead in [0, 80, 150] {
        cluster.nodes[dead].0.add_fault(FaultRule::drop());
    }
    let started = Instant::now();
    let report = cluster.survey(Pattern::Pairs(3)).await;
    assert_eq!(named(&report), "n0:Down n17:Slow n80:Down n150:Down", "{report}");
    assert!(report.nodes[17].reason.as_ref().unwrap().starts_with("sends at"), "{report}");
    assert!(started.elapsed() < 5 * SECOND + 8 * SECOND, "{:?}", started.elapsed());
    let text = report.to_string();
    assert!(text.contains("groups of 4 nodes") && text.contains(" 17 n16 +3 "), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_dies_on_the_way_takes_no_partner_with_it() {
    let cluster = Cluster::new(8).await;
    let die = async {
        sleep(2 * SECOND + SECOND / 4).await;
        cluster.nodes[3].0.add_fault(FaultRule::drop());
    };
    let started = Instant::now();
    let (report, _) = tokio::join!(cluster.survey(Pattern::AllToAll), die);
    assert_eq!(named(&report), "n3:Down", "{report}");
    assert!(report.flows.iter().all(|flow| flow.status == Status::Ok), "{report}");
    assert!(report.flows.len() >= 7 * 6 && started.elapsed() < 25 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_only_the_console_reaches_fails_and_is_left_out() {
    let mut cluster = Cluster::new(12).await;
    cluster.spoil(FaultRule::drop, Some(4), None);
    cluster.spoil(FaultRule::drop, None, Some(4));
    let report = cluster.survey(Pattern::AllToAll).await;
    assert_eq!(named(&report), "n4:Failed", "{report}");
    assert_eq!(report.flows.iter().filter(|flow| flow.status == Status::Failed).count(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_bad_pair_is_named_as_a_pair() {
    let mut cluster = Cluster::new(6).await;
    cluster.members[1].name = "a\x1b[2Jb".into();
    cluster.spoil(slow, Some(1), Some(2));
    cluster.spoil(FaultRule::drop, Some(5), Some(0));
    let report = cluster.survey(Pattern::AllToAll).await;
    assert_eq!((named(&report).as_str(), report.is_sound()), ("", false), "{report}");
    let text = report.to_string();
    assert!(text.contains(r"slow pair: a\u{1b}[2Jb to n2: ") && !text.contains('\x1b'), "{text}");
    assert!(text.contains("failed pair: n5 to n0: nothing got through for 5.0s"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_survey_reports_its_rounds_and_frees_the_nodes() {
    let (cluster, plan) = (Cluster::new(4).await, plan(Pattern::AllToAll));
    let stopped = run(&cluster.console, &plan, &cluster.members, |_, _| {}, sleep(SECOND)).await;
    let report = stopped.unwrap();
    assert!(report.interrupted && report.is_sound() && report.flows.len() == 2, "{report}");
    assert_eq!(named(&cluster.survey(Pattern::Pairs(1)).await), "");
}
