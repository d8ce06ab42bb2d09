//! Selftests over several rails and through routers, with faults, in virtual time.

use std::{
    future::{Future, pending},
    time::Duration,
};

use lnet_core::{driver::*, testing::MemoryNetwork, *};
use lnet_report::*;
use lnet_selftest::*;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);
const LATENCY: Duration = Duration::from_millis(20);
const CLIENT: &str = "10.0.1.1@tcp,10.0.2.1@tcp,10.0.3.1@o2ib";
const SERVER: &str = "10.0.1.2@tcp,10.0.2.2@tcp,10.0.3.2@o2ib";
const TESTS: [Test; 3] = [Test::Write, Test::Read, Test::Ping];

struct Lab([MemoryNetwork; 2]);

impl Lab {
    fn new() -> Self {
        Self([NetType::O2IB, NetType::TCP].map(MemoryNetwork::new))
    }

    async fn node(&self, nids: &str) -> Node {
        let builder = self.0.iter().cloned().fold(Node::builder(), NodeBuilder::driver);
        let ni = |(index, nid): (usize, &str)| {
            Interface::new(nid.parse().unwrap(), format!("eth{index}"), 24)
        };
        let builder = nids.split(',').enumerate().map(ni).fold(builder, NodeBuilder::interface);
        builder.pid(Pid::LUSTRE).start().await.unwrap()
    }

    /// Test requests take `latency`, without which virtual time would never pass.
    async fn server(&self, nids: &str, latency: Duration) -> (Node, Agent) {
        let node = self.node(nids).await;
        node.add_fault(FaultRule::delay(latency).portals([portal(50)]));
        let mut options = AgentOptions::default();
        options.consoles.push(("10.0.0.0".parse().unwrap(), 16));
        let agent = Agent::start(&node, options).unwrap();
        (node, agent)
    }

    /// A client on tcp, two routers, and a server on tcp1.
    async fn routed(&self) -> (Node, [Node; 2], (Node, Agent)) {
        let (client, server) =
            (self.node("10.0.1.1@tcp").await, self.server("10.0.2.2@tcp1", LATENCY).await);
        let routers = [
            self.node("10.0.1.11@tcp,10.0.2.11@tcp1").await,
            self.node("10.0.1.12@tcp,10.0.2.12@tcp1").await,
        ];
        let mut options = RoutingOptions::default();
        options.forwarding = true;
        routers.iter().for_each(|router| router.set_routing(options));
        for (node, net, side) in [(&client, "tcp1", 0), (&server.0, "tcp", 1)] {
            let route = |router: &Node| Route::new(net.parse().unwrap(), router.nids()[side]);
            node.set_routes(routers.iter().map(route).collect());
        }
        (client, routers, server)
    }
}

fn portal(index: u32) -> Portal {
    Portal::new(index).unwrap()
}

fn targets(list: &str) -> Vec<Target> {
    list.split(',').map(|target| target.parse().unwrap()).collect()
}

fn plan(servers: &str, test: Test, seconds: u32) -> Plan {
    let mut plan = Plan::default();
    (plan.servers, plan.tests, plan.concurrency) = (targets(servers), vec![test], Some(4));
    (plan.sizes, plan.duration, plan.check) = (vec![5003], SECOND * seconds, Check::Full);
    plan
}

/// Runs `plan`, and `meanwhile` from when it is well under way.
async fn during(node: &Node, plan: &Plan, meanwhile: impl Future<Output = ()>) -> Report {
    let stop = async {
        sleep(2 * SECOND).await;
        meanwhile.await;
        pending().await
    };
    run(node, plan, |_| {}, stop).await.unwrap()
}

/// The runs of a selftest that must not fail.
async fn clean(node: &Node, plan: &Plan, meanwhile: impl Future<Output = ()>) -> Vec<Run> {
    let report = during(node, plan, meanwhile).await;
    assert!(report.failures.is_empty(), "{report:?}");
    assert!(report.runs.iter().all(|run| run.errors == 0 && run.ops > 0), "{report:?}");
    report.runs
}

fn peers(run: &Run) -> Vec<&str> {
    run.rails.iter().flatten().map(|rail| &*rail.peer).collect()
}

/// Drops whatever goes to or from the subnet that starts so.
fn cut(nodes: [&Node; 2], subnet: &'static str) -> Vec<FaultHandle> {
    let within = move |nid: Nid| nid.to_string().starts_with(subnet);
    let rules = || [FaultRule::drop().to(within), FaultRule::drop().from(within)];
    nodes.iter().flat_map(|node| rules().map(|rule| node.add_fault(rule))).collect()
}

#[tokio::test(start_paused = true)]
async fn the_nids_that_are_named_decide_the_rails() {
    let lab = Lab::new();
    let (client, _server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
    let runs = clean(&client, &plan(SERVER, Test::Write, 2), async {}).await;
    let [tcp, o2ib] = &runs[..] else { panic!("{runs:?}") };
    assert_eq!((tcp.to.len(), peers(tcp)), (1, vec!["10.0.1.2@tcp", "10.0.2.2@tcp"]));
    assert_eq!(peers(o2ib), ["10.0.3.2@o2ib"]);
    let rails = tcp.rails.as_ref().unwrap();
    assert_eq!(rails[0].bytes + rails[1].bytes, tcp.bytes);
    assert!(rails.iter().all(|rail| (0.4..0.6).contains(&rail.share)), "{rails:?}");

    let all = plan("10.0.2.2@tcp,10.0.3.2@o2ib", Test::Read, 2).with_all_rails();
    let report = during(&client, &all, async {}).await;
    let [run] = &report.runs[..] else { panic!("{report:?}") };
    assert_eq!((&*run.net, run.to.len(), peers(run).len(), run.retries), ("o2ib+tcp", 1, 3, 0));
    assert!(report.to_string().contains("%  10.0.3.1@o2ib -> 10.0.3.2@o2ib\n"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn another_client_uses_the_same_rails_and_reports_its_retries() {
    let lab = Lab::new();
    let console = lab.node("10.0.1.3@tcp").await;
    let (client, server) = (lab.server(CLIENT, LATENCY).await, lab.server(SERVER, LATENCY).await);
    let mut plan = plan("10.0.1.2@tcp", Test::Write, 6);
    plan.clients = targets("10.0.1.1@tcp");
    let runs = clean(&console, &plan.clone().with_all_rails(), async {}).await;
    assert_eq!((peers(&runs[0]).len(), runs[0].retries), (3, 0));
    let runs = clean(&console, &plan, async { drop(cut([&client.0, &server.0], "10.0.2.")) }).await;
    assert_eq!(peers(&runs[0]), ["10.0.1.2@tcp", "10.0.2.2@tcp"]);
    assert!(runs[0].retries > 0 && runs[0].longest_stall_s.is_some(), "{runs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_rail_costs_only_retries_and_is_used_again() {
    for (test, subnet) in TESTS.into_iter().zip(["10.0.1.", "10.0.2.", "10.0.1."]) {
        let lab = Lab::new();
        let (client, server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
        let outage = async {
            let rules = cut([&client, &server.0], subnet);
            sleep(4 * SECOND).await;
            rules.iter().for_each(FaultHandle::remove);
        };
        let report = during(&client, &plan("10.0.1.2@tcp", test, 20), outage).await;
        let run = &report.runs[0];
        assert!(report.failures.is_empty() && run.retries > 0, "{report:?}");
        assert!(run.latency_us.unwrap().max < 3e6, "{run:?}");
        assert!(run.rails.iter().flatten().all(|rail| rail.share > 0.25), "{run:?}");
        assert!(report.to_string().contains(", longest stall "), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_network_that_is_measured_alone_has_no_fallback() {
    let lab = Lab::new();
    let (client, server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
    let outage = async { drop(cut([&client, &server.0], "10.0.3.")) };
    let report = during(&client, &plan("10.0.3.2@o2ib,10.0.1.2@tcp", Test::Read, 4), outage).await;
    let [failure] = &report.failures[..] else { panic!("{report:?}") };
    assert_eq!((&*failure.net, peers(&report.runs[0])), ("o2ib", vec!["10.0.3.2@o2ib"]));
    assert_eq!((report.runs[0].errors, report.runs[0].retries, report.runs[1].errors), (4, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_gone_fails_long_before_the_timeout() {
    let lab = Lab::new();
    let (client, server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
    let (mut plan, mut gone) = (plan("10.0.1.2@tcp", Test::Write, 20), Instant::now());
    plan.timeout = 600 * SECOND;
    let leave = async {
        server.0.shutdown().await;
        gone = Instant::now();
    };
    let report = during(&client, &plan, leave).await;
    assert!(report.failures[0].reason.contains(".2@tcp"), "{report:?}");
    assert!(gone.elapsed() < SECOND / 2, "{:?}", gone.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_link_that_turns_slow_costs_no_retries() {
    let lab = Lab::new();
    let (client, _server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
    let slow = async {
        let rail: Nid = "10.0.2.1@tcp".parse().unwrap();
        let data = FaultRule::delay(6 * SECOND).portals([portal(52)]);
        client.add_fault(data.to(move |nid| nid == rail));
    };
    let runs = clean(&client, &plan("10.0.1.2@tcp", Test::Read, 15), slow).await;
    assert!(runs[0].retries == 0 && runs[0].latency_us.unwrap().max > 5.9e6, "{runs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_router_that_leaves_or_falls_silent_costs_only_retries() {
    for (test, silent) in TESTS.into_iter().flat_map(|test| [(test, false), (test, true)]) {
        let lab = Lab::new();
        let (client, routers, _server) = lab.routed().await;
        let fault = async {
            if silent {
                routers[0].add_fault(FaultRule::drop());
            } else {
                routers[0].shutdown().await;
            }
        };
        let runs = clean(&client, &plan("10.0.2.2@tcp1", test, 8), fault).await;
        assert!(runs[0].latency_us.unwrap().max < 3e6, "{runs:?}");
        assert!(runs[0].retries > 0 || !silent, "{runs:?}");
        let rails = runs[0].rails.iter().flatten();
        let gateways: Vec<_> = rails.filter_map(|rail| rail.gateway.as_deref()).collect();
        assert_eq!(gateways, ["10.0.1.11@tcp", "10.0.1.12@tcp"]);
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_lost_beyond_a_gateway_is_reissued_with_no_event_to_say_so() {
    let lab = Lab::new();
    let (client, _routers, _server) = lab.routed().await;
    let blip = async {
        let rule = client.add_fault(FaultRule::drop().portals([portal(52)]).one_in(4));
        while rule.applied() == 0 {
            sleep(LATENCY).await;
        }
        rule.remove();
    };
    let mut plan = plan("10.0.2.2@tcp1", Test::Write, 8);
    plan.concurrency = Some(16);
    assert!(clean(&client, &plan, blip).await[0].retries > 0);
}

#[tokio::test(start_paused = true)]
async fn control_requests_that_arrive_twice_take_effect_once() {
    let lab = Lab::new();
    let (console, routers, _server) = lab.routed().await;
    let (client, _agent) = lab.server("10.0.2.3@tcp1", LATENCY).await;
    let route = |router: &Node| Route::new("tcp".parse().unwrap(), router.nids()[1]);
    client.set_routes(routers.iter().map(route).collect());
    // Every reply is so late that its request is sent again.
    let replies = FaultRule::delay(SECOND).portals([portal(52)]).messages([MessageType::Put]);
    console.add_fault(replies);
    let mut plan = plan("10.0.2.2@tcp1", Test::Ping, 4);
    plan.clients = targets("10.0.2.3@tcp1");
    // The second would find the nodes busy if the first left a reference to its session.
    for _ in 0..2 {
        let runs = clean(&console, &plan, async {}).await;
        let in_flight = runs[0].ops_per_s * LATENCY.as_secs_f64();
        assert!((3.0..4.5).contains(&in_flight) && runs[0].latency_us.is_some(), "{runs:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_control_request_counts_as_a_retry() {
    let lab = Lab::new();
    let (client, _routers, server) = lab.routed().await;
    let rule = server.0.add_fault(FaultRule::drop().portals([portal(51)]));
    let runs = clean(&client, &plan("10.0.2.2@tcp1", Test::Ping, 1), async { rule.remove() }).await;
    assert_eq!(runs[0].retries, 1);
}

#[tokio::test(start_paused = true)]
async fn a_console_that_lost_one_rail_keeps_its_session() {
    let lab = Lab::new();
    let (client, server) = (lab.node(CLIENT).await, lab.server(SERVER, LATENCY).await);
    let (other, plan) = (lab.node("10.0.1.3@tcp").await, plan("10.0.1.2@tcp", Test::Ping, 8));
    let intrude = async {
        client.remove_interface("10.0.2.1@tcp".parse().unwrap()).await.unwrap();
        let refused = during(&other, &plan, async {}).await;
        assert!(refused.failures[0].reason.contains("by force"), "{refused:?}");
    };
    clean(&client, &plan, intrude).await;
    drop(server);
}

#[tokio::test(start_paused = true)]
async fn a_missing_route_back_is_named_at_both_ends_and_leaves_no_session() {
    let (client, _routers, (server, _agent)) = Lab::new().routed().await;
    let routes = server.routes().iter().map(|info| info.route).collect();
    server.set_routes(Vec::new());
    let join = async || {
        let console = console::Console::new(&client, "", Duration::from_secs(5));
        console.make_session(&console.find("10.0.2.2@tcp1".parse().unwrap()).await?, false).await
    };
    assert!(join().await.unwrap_err().to_string().contains("a route back to tcp;"));
    assert!(server.statistics().refusals.total() > 0);
    server.set_routes(routes);
    join().await.unwrap();
}
