//! Ceilings and limits, on hardware that is only described.

use lnet_facts::{Layer, Link};
use lnet_selftest::inspect::NiFacts;
use serde_json::{Value, json};

use super::{
    ceiling::{self, End},
    limit::{self, HostLimits},
};
use crate::{Ceiling, LimitKind, Role, Run};

/// PCIe 3.0, with 8 lanes.
const X8: f64 = 8e9 * 8.0 * 128.0 / 130.0;

fn link(net: &str, interface: &str, gigabits: f64) -> NiFacts {
    let rate_bps = (gigabits > 0.0).then_some((gigabits * 1e9) as u64);
    NiFacts {
        nid: format!("10.0.0.1@{net}"),
        interface: interface.into(),
        rdma: net == "o2ib",
        peer_credits: 8,
        link: Link { mtu: Some(9000), rdma_mtu: Some(4096), rate_bps, ..Link::default() },
        ..NiFacts::default()
    }
}

fn changed(ni: &NiFacts, change: impl FnOnce(&mut Link)) -> NiFacts {
    let mut ni = ni.clone();
    change(&mut ni.link);
    ni
}

fn on_card(card: &str, ni: NiFacts) -> NiFacts {
    changed(&ni, |link| (link.pcie_card, link.pcie_bps) = (Some(card.into()), Some(X8 as u64)))
}

fn ends<'a>(client: &'a [NiFacts], server: &'a [NiFacts]) -> [End<'a>; 2] {
    [(Role::Client, client), (Role::Server, server)].map(|(role, links)| End {
        role,
        links: links.iter().collect(),
        busy_poll: false,
    })
}

/// Writes at this rate on quiet hosts, 10 µs apart, with `changes` to the run's JSON.
fn run(size: usize, gigabits: f64, changes: Value) -> Run {
    let ops = gigabits * 1e9 / 8.0 / size as f64;
    let cpu =
        json!({"user_s": 0.1, "system_s": 0.1, "busiest_thread": 0.2, "busiest_interrupts": 0.1});
    let mut run = json!({
        "driver": "", "net": "", "test": "write", "size": size, "concurrency": 8, "seconds": 1.0,
        "ops": ops as u64, "bytes": 0, "errors": 0, "retries": 0, "ops_per_s": ops,
        "mib_per_s": gigabits * 1e9 / f64::from(8 << 20), "cpu": {"client": cpu, "server": cpu},
        "check": "none", "warm_up_bytes": 0, "labels": [], "to": ["a"], "from": [],
        "round_trip_us": 10.0, "counters": [], "stalls": [], "latency_us": null,
    });
    for (path, value) in changes.as_object().unwrap() {
        *run.pointer_mut(path).unwrap() = value.clone();
    }
    serde_json::from_value(run).unwrap()
}

fn ceiling(client: &[NiFacts], server: &[NiFacts]) -> Result<Ceiling, String> {
    ceiling::of(&run(1 << 20, 1.0, json!({})), &ends(client, server))
}

fn gigabits(client: &[NiFacts], server: &[NiFacts]) -> String {
    let Ceiling { mib_per_s, bound, .. } = ceiling(client, server).unwrap();
    format!("{:.2} {bound}", mib_per_s * f64::from(8 << 20) / 1e9)
}

#[test]
fn framing_follows_the_driver_and_the_smaller_mtu() {
    let (jumbo, roce) = ([link("tcp", "a", 10.0)], [link("o2ib", "a", 100.0)]);
    let small = |ni| [changed(ni, |link| (link.mtu, link.rdma_mtu) = (Some(1500), Some(1024)))];
    assert_eq!(gigabits(&jumbo, &jumbo), "9.90 link");
    assert_eq!(gigabits(&jumbo, &small(&jumbo[0])), "9.41 link");
    assert_eq!(gigabits(&roce, &roce), "98.04 link");
    assert_eq!(gigabits(&small(&roce[0]), &roce), "92.59 link");
    let infiniband = [changed(&roce[0], |link| link.layer = Some(Layer::InfiniBand))];
    assert_eq!(gigabits(&infiniband, &infiniband), "99.37 link");
}

#[test]
fn rails_add_up_unless_they_share_a_port_or_a_card() {
    let fast = [link("o2ib", "a", 400.0)];
    let [a, b] = ["a", "b"].map(|name| link("o2ib", name, 40.0));
    assert_eq!(gigabits(&fast, &[on_card("1", a.clone()), on_card("2", b.clone())]), "78.43 link");
    assert_eq!(gigabits(&fast, &[on_card("1", a.clone()), on_card("1", b)]), "57.61 pcie");
    assert_eq!(gigabits(&[a, link("tcp", "a:1", 40.0)], &fast), "39.60 link");
}

#[test]
fn what_is_not_known_is_said() {
    let (real, veth) = ([link("tcp", "a", 10.0)], [link("tcp", "veth0", 0.0)]);
    assert!(ceiling(&veth, &veth).unwrap_err().contains("veth0 is virtual"));
    assert!(
        ceiling(&real, &[]).unwrap().reason.ends_with("the server does not tell its link's rate")
    );
    let nominal = [link("tcp", "a", 0.1)];
    assert!(ceiling(&nominal, &real).unwrap_err().contains("faster than the nominal rate"));
    let looped = run(4096, 1.0, json!({"/labels": ["loopback"]}));
    assert!(ceiling::of(&looped, &ends(&real, &real)).unwrap_err().contains("loopback"));
}

#[test]
fn each_limit_is_named_from_its_evidence() {
    use LimitKind::*;
    let (tcp, roce) = (link("tcp", "a", 100.0), link("o2ib", "a", 100.0));
    let (narrow, veth) = (on_card("1", roce.clone()), link("tcp", "a", 0.0));
    let resent = |rise: u64| json!({"/counters": [{"role": "client", "host": "", "name": "x", "kind": "retry", "rise": rise}]});
    let stalled = |name: &str| {
        json!({
            "/stalls": [{"start_s": 0.2, "seconds": 0.5}],
            "/counters": [{"role": "server", "host": "", "name": name, "kind": "retry", "rise": 500}],
        })
    };
    let stalled_tcp = |resent: u64, timeouts: u64, recoveries: u64| {
        let counters = [("RetransSegs", resent), ("TCPTimeouts", timeouts), ("TCPSackRecovery", recoveries)]
            .map(|(name, rise)| {
                json!({"role": "client", "host": "", "name": format!("tcp.{name}"), "kind": "retry", "rise": rise})
            });
        json!({"/stalls": [{"start_s": 0.2, "seconds": 0.3}], "/counters": counters})
    };
    // At 1 Gb/s, 8 writes of 1 MiB in flight take 67 ms each on average.
    let few_resent = |p50: f64, max: f64, stalls: Value| {
        json!({
            "/latency_us": {"p50": p50, "p99": max, "p999": max, "max": max},
            "/counters": [{"role": "client", "host": "", "name": "tcp.RetransSegs", "kind": "retry", "rise": 8}],
            "/stalls": stalls,
        })
    };
    let not_ready = |rise: u64| {
        let counters = [("rcvd_rnr_err", rise), ("out_of_seq_request", 500)].map(|(name, rise)| {
            json!({"role": "client", "host": "", "name": format!("rxe0/1.{name}"), "kind": "retry", "rise": rise})
        });
        json!({"/counters": counters})
    };
    let outage = json!([{"start_s": 0.1, "seconds": 0.8}]);
    let mib = 1 << 20;
    let cases = [
        (&roce, run(mib, 20.0, stalled("rxe0/1.duplicate_request")), Stall),
        (&roce, run(mib, 20.0, stalled("rxe0/1.out_of_seq_request")), Loss),
        (&tcp, run(mib, 20.0, stalled_tcp(5000, 1, 200)), Loss),
        (&tcp, run(mib, 20.0, stalled_tcp(5000, 6, 1)), Stall),
        (&tcp, run(mib, 20.0, stalled_tcp(20, 1, 10)), Stall),
        (&tcp, run(mib, 20.0, stalled_tcp(40, 40, 0)), Loss),
        (&tcp, run(mib, 1.0, few_resent(5e3, 210e3, json!([]))), Loss),
        (&tcp, run(mib, 1.0, few_resent(60e3, 210e3, json!([]))), Path),
        (&tcp, run(mib, 1.0, few_resent(5e3, 100e3, json!([]))), Path),
        (&tcp, run(mib, 1.0, few_resent(5e3, 800e3, outage)), Stall),
        (&roce, run(mib, 97.0, json!({"/cpu/server/busiest_thread": 1.0})), Link),
        (&narrow, run(mib, 55.0, json!({})), Pcie),
        (&tcp, run(mib, 20.0, json!({"/cpu/server/busiest_thread": 0.97})), Cpu),
        (&tcp, run(mib, 20.0, json!({"/cpu/client/busiest_interrupts": 0.97})), Cpu),
        (&roce, run(mib, 20.0, resent(500)), Loss),
        (&roce, run(mib, 20.0, not_ready(500)), Cpu),
        (&roce, run(mib, 20.0, not_ready(20)), Loss),
        (&tcp, run(mib, 20.0, resent(5000)), Loss),
        (&tcp, run(mib, 20.0, resent(500)), Path),
        (&roce, run(mib, 60.0, json!({"/concurrency": 1})), Concurrency),
        (&roce, run(mib, 30.0, json!({"/concurrency": 64, "/round_trip_us": 1000.0})), Credits),
        (&tcp, run(mib, 30.0, json!({"/round_trip_us": 1000.0})), Concurrency),
        (&veth, run(mib, 0.2, json!({})), Link),
        (&tcp, run(mib, 20.0, json!({"/cpu/server": null})), Unknown),
    ];
    for (index, (link, mut run, expected)) in cases.into_iter().enumerate() {
        let ends = ends(std::slice::from_ref(link), std::slice::from_ref(link));
        run.ceiling = ceiling::of(&run, &ends).ok();
        let limit = limit::of(&run, &HostLimits::of(&ends));
        assert_eq!(limit.kind, expected, "case {index}: {}", limit.reason);
    }
}

#[test]
fn a_thread_that_spins_is_not_saturated() {
    let links = [link("tcp", "a", 100.0)];
    let mut ends = ends(&links, &links);
    ends[1].busy_poll = true;
    let run = run(1 << 20, 20.0, json!({"/cpu/server/busiest_thread": 1.0}));
    assert_eq!(limit::of(&run, &HostLimits::of(&ends)).kind, LimitKind::Unknown);
}

#[test]
fn a_bond_counts_only_the_ports_that_the_connections_can_use() {
    let bond = |ports_per_peer| {
        let mut bond = link("tcp", "bond0", 100.0);
        (bond.link.port_rate_bps, bond.ports_per_peer) =
            (Some(25_000_000_000), Some(ports_per_peer));
        [bond]
    };
    for (ports, gigabits) in [(1, 25.0), (2, 50.0), (8, 100.0)] {
        let (found, plain) = (ceiling(&bond(ports), &bond(8)), [link("tcp", "ens2", gigabits)]);
        assert_eq!(found.unwrap().mib_per_s, ceiling(&plain, &plain).unwrap().mib_per_s);
    }
}
