//! The selftest over two rails and through routers, while links, routers and peers fail.
//! These judge behaviour, and `benches/rails.sh` has the times.

use std::{collections::BTreeMap, time::Instant};

use crate::{
    Test,
    fixture::{
        topology::{carries, configure, host, limit, moved, plug},
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    use {Fault::*, Wiring::*};
    let tests = [
        test!(rails_share_the_load::direct(Direct)),
        test!(rails_share_the_load::one_subnet(OneSubnet)),
        test!(the_names_decide_the_rails),
        test!(survives::the_clients_link_down(Direct, ClientDown, "write", 0.5)),
        test!(survives::the_servers_link_down(Direct, ServerDown, "read", 0.5)),
        test!(survives::a_link_down_beyond_a_switch(Bridged, ServerDown, "write", 3.0)),
        test!(survives::a_black_hole(Direct, BlackHole, "read", 3.0)),
        test!(survives::a_killed_router(Routed, RouterKilled, "write", 0.5)),
        test!(survives::a_router_cut_off(Routed, RouterCut, "read", 3.0)),
        test!(a_dead_server_fails_at_once),
        test!(a_stopped_server_costs_no_retries),
        test!(a_very_slow_rail_costs_no_retries),
        test!(a_router_into_a_slow_network_loses_nothing),
        test!(routers_share_the_data_of_reads),
        test!(two_hops),
        test!(routers_restart::after_sigterm(SIGTERM, 0.0)),
        test!(routers_restart::after_sigkill(SIGKILL, 0.5)),
    ];
    tests.map(Test::alone).into()
}

const RATE: &str = "400mbit";
const BULK: &str = "--test write,read --size 1M --duration 700ms --check full";

/// The report and the interfaces' counters both show a fair share for each rail.
fn rails_share_the_load(lab: &Lab, wiring: Wiring) {
    let net = Network::two_rails(lab, wiring);
    let report = net.a.json(net.selftest(BULK));
    no_retries(&report);
    let runs = report["runs"].list();
    for run in runs {
        let rails = run["rails"].list();
        let bytes: f64 = rails.iter().map(|rail| rail["bytes"].number()).sum();
        assert_eq!(bytes, run["bytes"].number());
        for end in ["local", "peer"] {
            let mut shares = BTreeMap::<_, f64>::new();
            for rail in rails {
                *shares.entry(rail[end].text()).or_default() += rail["share"].number();
            }
            assert!(shares.len() == 2 && shares.values().all(|&it| it > 0.25), "{shares:?}");
        }
    }
    let least = runs.iter().map(|run| run["bytes"].number() as u64).min().unwrap();
    for host in [&net.a, &net.b] {
        for rail in ["eth1", "eth2"] {
            assert!(least / 4 < host.counter(rail, "rx_bytes"));
            assert!(least / 4 < host.counter(rail, "tx_bytes"));
        }
    }
}

fn the_names_decide_the_rails(lab: &Lab) {
    const PINGS: &str = "lnet selftest --test ping --concurrency 8 --duration 300ms";
    let net = Network::two_rails(lab, Wiring::Direct);
    // With no config, the client finds its second interface by itself.
    let client = host(lab, "a");
    let runs = &client.json(format!("{PINGS} --to 10.77.1.2@tcp,10.77.2.2@tcp"))["runs"];
    assert_eq!(runs.list().len(), 1);
    assert_eq!((runs[0]["to"].list().len(), runs[0]["rails"].list().len()), (1, 2));

    net.server.stop();
    configure(lab, &net.b, "networks=tcp(eth1),tcp1(eth2)").serve("lnet serve");
    let runs = &client.json(format!("{PINGS} --to 10.77.1.2@tcp,10.77.2.2@tcp1"))["runs"];
    let peers: Value = runs.list().iter().map(|run| run["rails"].each("peer")).collect();
    assert_eq!(peers, json!([["10.77.1.2@tcp"], ["10.77.2.2@tcp1"]]));
    let table = client.run(format!("{PINGS} --to 10.77.1.2@tcp --all-rails"));
    table.must_have(r"^ping .* tcp\+tcp1 ");
    assert_eq!(table.count("%  10.77.*.1@tcp.* -> "), 2);
}

/// Under load, the first of two rails or routers has the fault for so long. The other carries on,
/// and traffic returns.
fn survives(lab: &Lab, wiring: Wiring, fault: Fault, test: &str, seconds: f64) {
    let (mut net, [broken, other]) = match wiring {
        Wiring::Routed => (Network::routed(lab, 2, RATE), [("r1", "eth1"), ("r2", "eth1")]),
        _ => (Network::two_rails(lab, wiring), [("a", "eth1"), ("a", "eth2")]),
    };
    let carries = |(name, interface), mib| carries(&host(lab, name), interface, mib);
    let load = net.start_load(test);
    carries(broken, 8);
    carries(other, 8);
    net.inflict(fault);
    sleep(seconds);
    carries(other, 8);
    net.repair(fault);
    carries(broken, 2);
    carries(broken, 12);
    let run = &stop_load(&load)["runs"][0];
    assert!(run["retries"].number() > 0.0);
    assert!(run["longest_stall_s"].number() < 8.0);
    assert_eq!(run["rails"].list().len(), 2);
}

fn a_dead_server_fails_at_once(lab: &Lab) {
    let net = Network::two_rails(lab, Wiring::Direct);
    let load = net.a.start(net.selftest("--size 1M --duration 60s --timeout 60s"));
    carries(&net.a, "eth2", 8);
    net.server.signal(SIGKILL);
    load.fails(1, 15, "12345-10.77.[12].2@tcp");
}

fn a_stopped_server_costs_no_retries(lab: &Lab) {
    let net = Network::two_rails(lab, Wiring::Direct);
    let load = net.start_load("write");
    carries(&net.a, "eth2", 8);
    net.server.freeze();
    sleep(3.0);
    net.server.signal(SIGCONT);
    carries(&net.a, "eth1", 8);
    let report = stop_load(&load);
    no_retries(&report);
    assert!(report["runs"][0]["longest_stall_s"].number() > 2.5);
}

/// One operation takes longer on it than a silent rail is given.
fn a_very_slow_rail_costs_no_retries(lab: &Lab) {
    let net = Network::two_rails(lab, Wiring::Direct);
    limit(&net.a, "eth2", "4mbit");
    let writes = "--size 1M --test write --concurrency 2 --warm-up 0 --duration 3s";
    let report = net.a.json(net.selftest(writes));
    no_retries(&report);
    assert_eq!(report["runs"][0]["rails"].list().len(), 2);
    assert!(report["runs"][0]["latency_us"]["max"].number() > 1.5e6);
}

/// A read's data alternates with its small reply, and neither is acknowledged.
fn routers_share_the_data_of_reads(lab: &Lab) {
    let net = Network::routed(lab, 2, RATE);
    let (r1, r2) = (host(lab, "r1"), host(lab, "r2"));
    let load = net.start_load("read");
    carries(&r1, "eth1", 32);
    let before = moved(&r2, "eth1");
    carries(&r1, "eth1", 32);
    assert!(moved(&r2, "eth1") >= before + (8 << 20));
    stop_load(&load);
}

/// The client sends far faster than the router can pass it on.
fn a_router_into_a_slow_network_loses_nothing(lab: &Lab) {
    let net = Network::routed(lab, 1, RATE);
    let report = net.a.json(net.selftest(&format!("{BULK} --concurrency 48 --warm-up 0")));
    no_retries(&report);
    for run in report["runs"].list() {
        assert_eq!(run["rails"].each("gateway"), json!(["10.77.1.11@tcp"]));
    }
}

fn two_hops(lab: &Lab) {
    let [a, r1, r2, b] = ["a", "r1", "r2", "b"].map(|name| host(lab, name));
    plug(lab, &a, "eth1", "10.77.1.1");
    plug(lab, &r1, "eth1", "10.77.1.11");
    plug(lab, &r1, "eth2", "10.77.2.11");
    plug(lab, &r2, "eth1", "10.77.2.12");
    plug(lab, &r2, "eth2", "10.77.3.12");
    plug(lab, &b, "eth1", "10.77.3.2");
    let serve = |host, options| configure(lab, host, options).serve("lnet serve");
    serve(&r1, r#"networks=tcp(eth1),tcp1(eth2) forwarding=enabled routes="tcp2 10.77.2.12@tcp1""#);
    serve(&r2, r#"networks=tcp1(eth1),tcp2(eth2) forwarding=enabled routes="tcp 10.77.2.11@tcp1""#);
    serve(&b, r#"networks=tcp2(eth1) routes="tcp 2 10.77.3.12@tcp2""#);
    let client = configure(lab, &a, r#"networks=tcp(eth1) routes="tcp2 2 10.77.1.11@tcp""#);
    no_retries(
        &client
            .json("lnet selftest --to 10.77.3.2@tcp2 --size 4K,1M --duration 200ms --check full"),
    );
}

/// Under load each of two routers is stopped in turn, and started again at once.
fn routers_restart(lab: &Lab, signal: Signal, pause: f64) {
    let mut net = Network::routed(lab, 2, "100mbit");
    let load = net.start_load("write");
    carries(&net.routers[0].host, "eth1", 8);
    for index in [0, 1, 0] {
        net.routers[index].process.end_with(signal);
        net.routers[index].restart();
        sleep(pause);
    }
    carries(&net.routers[0].host, "eth1", 8);
    let report = stop_load(&load);
    if signal != SIGKILL {
        no_retries(&report);
    }
}

#[track_caller]
fn no_retries(report: &Value) {
    all_clean(report);
    for run in report["runs"].list() {
        assert_eq!(run["retries"], 0);
    }
}

/// It must have had no error, and no operation may be stuck: those it would abandon after 2 s.
#[track_caller]
fn stop_load(load: &Process) -> Value {
    let asked = Instant::now();
    assert_eq!(load.end_with(SIGINT), 0);
    assert!(asked.elapsed().as_secs() < 2, "an operation was stuck");
    let report = load.document();
    all_clean(&report);
    report
}

#[derive(Clone, Copy)]
enum Wiring {
    Direct,
    Bridged,
    OneSubnet,
    Routed,
}

/// A fault of the first rail or the first router.
#[derive(Clone, Copy)]
enum Fault {
    ClientDown,
    ServerDown,
    BlackHole,
    RouterKilled,
    RouterCut,
}

/// The client's host `a` and the server's host `b`, each with its config, and what lies between.
struct Network {
    a: Host,
    b: Host,
    server: Process,
    target: &'static str,
    routers: Vec<Router>,
}

impl Network {
    /// Each host has `eth1` and `eth2` on tcp.
    fn two_rails(lab: &Lab, wiring: Wiring) -> Self {
        let [a, b] = ["a", "b"].map(|it| configure(lab, &host(lab, it), "networks=tcp(eth1,eth2)"));
        let addresses = match wiring {
            Wiring::OneSubnet => [["10.77.1.1", "10.77.1.2"], ["10.77.1.3", "10.77.1.4"]],
            _ => [["10.77.1.1", "10.77.1.2"], ["10.77.2.1", "10.77.2.2"]],
        };
        for (rail, addresses) in ["eth1", "eth2"].into_iter().zip(addresses) {
            if let Wiring::Direct = wiring {
                cable((&a, rail), (&b, rail), 9000);
            }
            for (host, address) in [&a, &b].into_iter().zip(addresses) {
                match wiring {
                    Wiring::Direct => host.add_address(rail, &format!("{address}/24")),
                    _ => plug(lab, host, rail, address),
                }
                limit(host, rail, RATE);
            }
        }
        Self { server: b.serve("lnet serve"), a, b, target: "10.77.1.2@tcp", routers: Vec::new() }
    }

    /// `a` is on tcp and `b` on tcp1, with the routers `r1` and so on side by side. Each has `eth1`
    /// towards `a` and `eth2` towards `b`.
    fn routed(lab: &Lab, count: usize, rate: &str) -> Self {
        let (a, b) = (host(lab, "a"), host(lab, "b"));
        plug(lab, &a, "eth1", "10.77.1.1");
        plug(lab, &b, "eth1", "10.77.2.2");
        let mut routers = Vec::new();
        for number in 1..=count {
            let host = host(lab, &format!("r{number}"));
            for side in [1, 2] {
                plug(lab, &host, &format!("eth{side}"), &format!("10.77.{side}.1{number}"));
                limit(&host, &format!("eth{side}"), rate);
            }
            let host = configure(lab, &host, "networks=tcp(eth1),tcp1(eth2) forwarding=enabled");
            routers.push(Router { process: host.serve("lnet serve"), host });
        }
        let near = format!("networks=tcp(eth1) routes=\"tcp1 10.77.1.[11-1{count}]@tcp\"");
        let far = format!("networks=tcp1(eth1) routes=\"tcp 10.77.2.[11-1{count}]@tcp1\"");
        let (a, b) = (configure(lab, &a, &near), configure(lab, &b, &far));
        Self { server: b.serve("lnet serve"), a, b, target: "10.77.2.2@tcp1", routers }
    }

    fn selftest(&self, options: &str) -> String {
        format!("lnet selftest --to {} {options}", self.target)
    }

    /// A selftest with full checks, until [`stop_load`].
    fn start_load(&self, test: &str) -> Process {
        let options = "--size 1M --check full --warm-up 0 --duration 10m --json";
        self.a.start(self.selftest(&format!("--test {test} {options}")))
    }

    fn inflict(&self, fault: Fault) {
        match fault {
            Fault::ClientDown => self.a.set_link("eth1", "down"),
            Fault::ServerDown => self.b.set_link("eth1", "down"),
            Fault::BlackHole => {
                self.a.filter("iifname eth1 drop");
                self.b.filter("iifname eth1 drop");
            }
            Fault::RouterKilled => _ = self.routers[0].process.end_with(SIGKILL),
            Fault::RouterCut => self.routers[0].host.filter("drop"),
        }
    }

    fn repair(&mut self, fault: Fault) {
        match fault {
            Fault::ClientDown => self.a.set_link("eth1", "up"),
            Fault::ServerDown => self.b.set_link("eth1", "up"),
            Fault::BlackHole => {
                self.a.remove_rules();
                self.b.remove_rules();
            }
            Fault::RouterKilled => self.routers[0].restart(),
            Fault::RouterCut => self.routers[0].host.remove_rules(),
        }
    }
}

struct Router {
    host: Host,
    process: Process,
}

impl Router {
    fn restart(&mut self) {
        self.process = self.host.serve("lnet serve");
    }
}
