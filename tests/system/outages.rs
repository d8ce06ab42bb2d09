//! What becomes of the operations on a directly connected peer that is killed, or cut off in silence.
//!
//! The bounds are far wider than the times that these print, and only tell a failure that was
//! noticed from one that waited for a timeout. `tests/lab/outages.sh` does the same on o2ib.

use std::time::{Instant, SystemTime};

use crate::{
    Test,
    fixture::{
        topology::{carries, configure, host, limit, plug},
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(a_peer_cut_off),
        test!(a_selftest_names_its_peer::cut_off(Fault::CutOff, SHORT, 3 * SHORT + SLACK)),
        test!(a_selftest_names_its_peer::killed(Fault::Killed, LONG, SLACK)),
        test!(a_killed_peer::then_a_put("put")),
        test!(a_killed_peer::then_a_get("get")),
        test!(a_killed_peer::then_an_rpc("rpc")),
    ]
}

// In seconds: two timeouts, and how late a failure may be noticed.
const LONG: u64 = 300;
const SHORT: u64 = 3;
const SLACK: u64 = 10;

const PEER: &str = "7001-10.77.1.2@tcp";
const SERVE: &str = "soak serve 7001";

enum Fault {
    Killed,
    CutOff,
}

/// That kind of operation is the first after the restart.
fn a_killed_peer(lab: &Lab, kind: &str) {
    let (a, b) = hosts(lab);
    let mut peer = b.serve(SERVE);
    let mut caller = Caller::connect(&a, LONG);
    caller.stall_a_crowd(&peer);
    let struck = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    peer.end_with(SIGKILL);
    caller.crowd_fails(SLACK, |operation| operation["ended"].number() - struck);
    peer = b.serve(SERVE);
    caller.succeeds(&[kind]);

    // And with no operation in between to notice the loss.
    peer.end_with(SIGKILL);
    peer = b.serve(SERVE);
    caller.succeeds(&[kind]);
    assert!(peer.is_running());
}

/// As when its host loses power, and takes longer to boot than a silent connection is kept.
fn a_peer_cut_off(lab: &Lab) {
    let (a, b) = hosts(lab);
    let peer = b.serve(SERVE);
    let mut caller = Caller::connect(&a, SHORT);
    cut_off(&b);
    caller.stall_a_crowd(&peer);
    caller.crowd_fails(SHORT + SLACK, |it| it["ended"].number() - it["began"].number());
    peer.end_with(SIGKILL);
    within(30, || {
        sleep(0.2);
        a.run("ss -Htn state established dport 7001").is_empty()
    });
    b.remove_rules();
    let peer = b.serve(SERVE);
    caller.succeeds(&["rpc", "put", "get"]);
    assert!(peer.is_running());
}

fn a_selftest_names_its_peer(lab: &Lab, fault: Fault, timeout: u64, bound: u64) {
    let (a, b) = hosts(lab);
    let selftest = format!("lnet selftest --to {PEER} --test write --size 256K --check full");
    let peer = b.serve(SERVE);
    let client = a.start(format!("{selftest} --duration 10m --timeout {timeout}"));
    carries(&b, "eth1", 1);
    carries(&b, "eth2", 1);
    let struck = Instant::now();
    match fault {
        Fault::Killed => _ = peer.end_with(SIGKILL),
        Fault::CutOff => cut_off(&b),
    }
    assert_eq!(client.wait(), 1);
    println!("the selftest ended after {} ms", struck.elapsed().as_millis());
    assert!(struck.elapsed().as_secs() < bound);
    client.errors().must_have(r"^error: .*7001-10\.");

    if let Fault::CutOff = fault {
        peer.end_with(SIGKILL);
        b.remove_rules();
    }
    let peer = b.serve(SERVE);
    a.run(format!("{selftest} --duration 100ms"));
    assert!(peer.is_running());
}

/// The client's host and the peer's, on two rails.
fn hosts(lab: &Lab) -> (Host, Host) {
    lab.install("examples/soak", "soak");
    let make = |(name, number)| {
        let host = host(lab, name);
        for (rail, subnet) in [("eth1", "10.77.1"), ("eth2", "10.77.2")] {
            plug(lab, &host, rail, &format!("{subnet}.{number}"));
            limit(&host, rail, "400mbit");
        }
        configure(lab, &host, "networks=tcp(eth1,eth2)")
    };
    [("a", 1), ("b", 2)].map(make).into()
}

fn cut_off(host: &Host) {
    host.filter("drop");
    host.add_rule("filter hook output priority 0", "drop");
}

/// `soak outage`, which reads the name of a step and prints a line of JSON for each operation.
struct Caller {
    process: Process,
    lines_read: usize,
}

impl Caller {
    /// Starts one, and has it make each kind of operation.
    fn connect(host: &Host, timeout: u64) -> Self {
        let process = host.converse(&format!("soak outage {PEER} --timeout {timeout}"));
        let mut caller = Self { process, lines_read: 0 };
        caller.succeeds(&["rpc", "get", "put"]);
        caller
    }

    #[track_caller]
    fn succeeds(&mut self, kinds: &[&str]) {
        for kind in kinds {
            self.process.tell(&format!("{kind}\n"));
            assert_eq!(self.hear(kind)[0]["error"], Value::Null);
        }
    }

    /// The peer stops, so that operations wait for its answers and behind those for its credits.
    /// A crowd is more operations than there are credits and room in the sockets.
    fn stall_a_crowd(&mut self, peer: &Process) {
        peer.freeze();
        self.process.tell("crowd 1500\n");
        let started = self.hear("started").pop().unwrap();
        assert!(started["held"].list().iter().any(|it| it.text().has("^credits from .*: 128$")));
    }

    /// Every operation fails, and takes no more than `most` seconds by that measure.
    #[track_caller]
    fn crowd_fails(&mut self, most: u64, seconds: impl Fn(&Value) -> f64) {
        let mut operations = self.hear("crowd");
        operations.retain(|line| !line["kind"].is_null());
        for operation in &operations {
            assert!(!operation["error"].is_null(), "{operation}");
            assert!((0.0..=most as f64).contains(&seconds(operation)), "{operation}");
        }
        let slowest = operations.iter().map(seconds).reduce(f64::max).expect("an operation");
        println!("{} operations failed within {:.0} ms", operations.len(), slowest * 1e3);
    }

    /// Its new lines, up to the one that ends that step.
    #[track_caller]
    fn hear(&mut self, step: &str) -> Vec<Value> {
        let mut heard: Vec<Value> = Vec::new();
        within(90, || {
            let output = self.process.output();
            let lines = output.split_inclusive('\n').skip(self.lines_read);
            for line in lines.filter(|line| line.ends_with('\n')) {
                self.lines_read += 1;
                heard.push(serde_json::from_str(line).unwrap());
                if heard[heard.len() - 1]["step"] == step {
                    return true;
                }
            }
            false
        });
        heard
    }
}
