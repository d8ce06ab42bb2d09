//! `lnet doctor`, as an ordinary user, on staged faults.

use crate::{Test, fixture::*};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(a_healthy_pair_has_no_failure).alone(),
        test!(a_missing_interface),
        test!(a_link_that_is_down),
        test!(ends_that_differ_in_mtu::with_echoes_for_no_user("1 0")).alone(),
        test!(ends_that_differ_in_mtu::with_echoes_for_all("0 65534")).alone(),
        test!(a_far_end_with_the_larger_mtu),
        test!(a_switch_that_drops_large_packets),
        test!(an_ip_router_with_a_smaller_mtu).alone(),
        test!(a_filtered_port::that_drops("drop", "drops")),
        test!(a_filtered_port::that_rejects("reject with icmp type admin-prohibited", "rejects")),
        test!(each_step_fails_by_its_own_name),
        test!(a_busy_peer_is_left_alone),
        test!(through_a_gateway),
        test!(a_low_locked_memory_limit),
        test!(no_rdma_library),
        test!(two_rails_in_one_subnet),
    ]
}

const PEER: &str = "10.77.0.2@tcp";
/// For the steps that must succeed, on a machine that may be busy.
const PATIENT: &str = "--timeout 20s";

#[track_caller]
fn doctor(host: &Host, status: i32, arguments: &str) -> Value {
    host.user().limited_to(100).json_with_status(status, format!("lnet doctor {arguments}"))
}

/// The pair with a third host, which has `left` and `right`, in the middle of the cable.
/// Of the three, only `a` has an address.
fn three_in_a_row(lab: &Lab) -> [Host; 3] {
    let [a, middle, b] = ["a", "middle", "b"].map(|name| lab.host(name));
    cable((&a, "ens2"), (&middle, "left"), 9000);
    cable((&b, "ens2"), (&middle, "right"), 9000);
    a.add_address("ens2", "10.77.0.1/24");
    [a, middle, b]
}

fn two_subnets(lab: &Lab) -> [Host; 3] {
    let [a, middle, b] = three_in_a_row(lab);
    middle.add_address("left", "10.77.0.9/24");
    middle.add_address("right", "10.78.0.9/24");
    b.add_address("ens2", "10.78.0.2/24");
    [a, middle, b]
}

fn a_healthy_pair_has_no_failure(lab: &Lab) {
    let (a, b) = lab.pair();
    b.user().serve("lnet serve");
    let server = a.serve("lnet serve");
    let report = doctor(&a, 0, &format!("10.77.0.2 {PATIENT}"));
    let ids = "interface link rdma-library rdma-device gid mtu lossless pcie numa cpu-power \
        memlock port socket-buffers counters peer";
    assert_eq!(report["checks"].each("id"), Value::from_iter(ids.split(' ')));
    let steps = "route: .*connect and handshake: 9880-.*ping: .*small transfer: .*\
        large transfer: 1 MiB";
    report.names("peer", "ok", steps);
    let mtu = "10.77.0.2 has 9000, and the largest packet that gets through is 9000 ";
    report.names("mtu", "ok", mtu);
    report.names("port", "ok", "988 is held by user 0, who runs `lnet serve`");
    report.names("pcie", "unknown", "ens2 has no PCIe");

    let as_root = a.run(format!("lnet doctor 10.77.0.1@tcp {PATIENT}"));
    as_root
        .must_have(&format!("^port +ok +TCP port 988 is held by lnet, process {}$", server.id()));
    // Neither server is left in a session, or has anything to complain of.
    a.json(format!("lnet selftest --to 10.77.0.1@tcp,{PEER} --test ping --duration 100ms"));
    server.output().must_lack("WARN");
}

fn a_missing_interface(lab: &Lab) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    let networks = "--networks tcp(ens2),tcp1(ens9),tcp2(ib7)";
    let report = doctor(&a, 1, &format!("{networks} {PEER} {PATIENT}"));
    report.names("interface", "fail", "no interface `ens9`.*no interface `ib7`");
    report.names("peer", "ok", "large transfer");
}

fn a_link_that_is_down(lab: &Lab) {
    let (a, b) = lab.pair();
    b.set_link("ens2", "down");
    within(30, || !a.is_up("ens2"));
    let report = doctor(&a, 1, &format!("--networks tcp(ens2) {PEER}"));
    report.names("link", "fail", "ens2 is down: it has no carrier");
    report.names("peer", "fail", "^route");
    a.set_link("ens2", "down");
    doctor(&a, 1, "").names("link", "fail", "ens2 is down.* sudo ip link set ens2 up");
}

fn ends_that_differ_in_mtu(lab: &Lab, ping_groups: &str) {
    let (a, b) = lab.pair();
    a.sysctl("ipv4.ping_group_range", ping_groups);
    b.set_link("ens2", "mtu 1500");
    b.serve("lnet serve");
    let report = doctor(&a, 1, &format!("{PEER} {PATIENT}"));
    let mtu = "ens2 has MTU 9000, 10.77.0.2 has 1500, .* 150[04] bytes: \
        the two ends differ.*ens2 mtu 1500";
    report.names("mtu", "fail", mtu);
    report.names("peer", "ok", "large transfer");
    report.names("counters", "ok", "");
}

fn a_far_end_with_the_larger_mtu(lab: &Lab) {
    let (a, b) = lab.pair();
    a.set_link("ens2", "mtu 1500");
    a.add_address("ens2", "fd77::1/64");
    b.run("ip address flush dev ens2 scope global");
    b.add_address("ens2", "fd77::2/64");
    b.user().serve("lnet serve");
    let report = doctor(&a, 1, &format!("fd77::2@tcp {PATIENT}"));
    report.names("interface", "ok", "fd77::1/64");
    report.names("mtu", "fail", "ens2 has MTU 1500, fd77::2 has 9000, .*the two ends differ");
}

fn a_switch_that_drops_large_packets(lab: &Lab) {
    let [a, middle, b] = three_in_a_row(lab);
    b.add_address("ens2", "10.77.0.2/24");
    middle.run("ip link add switch up type bridge");
    middle.set_link("left", "master switch");
    middle.set_link("right", "master switch mtu 2345");
    // A veth lets a burst that is not yet cut into packets through.
    a.set_link("ens2", "gso_max_segs 1");
    b.set_link("ens2", "gso_max_segs 1");
    middle.await_link("switch");
    b.serve("lnet serve");
    let report = doctor(&a, 1, &format!("{PEER} --timeout 5s"));
    let mtu = "at least as much, .* 234[59] bytes: a switch or router between them";
    report.names("mtu", "fail", mtu);
    report.names("peer", "fail", "^large transfer: .*MTU mismatch is the likely cause");
}

fn an_ip_router_with_a_smaller_mtu(lab: &Lab) {
    let [a, router, b] = two_subnets(lab);
    b.serve("lnet serve --allow-console 10.77.0.0/24");
    doctor(&a, 1, "10.78.0.2@tcp").names("peer", "fail", "^route: no interface reaches 10.78.0.2");
    router.sysctl("ipv4.ip_forward", 1);
    router.set_link("right", "mtu 4000");
    a.run("ip route add default via 10.77.0.9");
    b.run("ip route add default via 10.78.0.9 mtu 4000");
    let report = doctor(&a, 0, &format!("10.78.0.2@tcp {PATIENT}"));
    report.names("peer", "ok", "beyond the IP router 10.77.0.9");
    report.names("mtu", "warn", "4000 bytes");
}

fn a_filtered_port(lab: &Lab, verdict: &str, verb: &str) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    b.filter(&format!("tcp dport 988 {verdict}"));
    let cause =
        format!("^connect: 10.77.0.2 is up, but TCP port 988 is filtered: a firewall {verb}");
    doctor(&a, 1, &format!("{PEER} --timeout 1s")).names("peer", "fail", &cause);
}

fn each_step_fails_by_its_own_name(lab: &Lab) {
    let (a, b) = lab.pair();
    let fails = |arguments: &str, step| doctor(&a, 1, arguments).names("peer", "fail", step);
    fails("--networks tcp(ens2) 10.77.0.2@tcp5", "^route: .*tcp5");
    fails("10.77.0.3@tcp --timeout 1s", "^connect: 10.77.0.3 does not answer ARP on ens2");
    fails(PEER, "^connect: nobody listens.*`lnet serve`");
    let server = b.serve("lnet serve");
    fails(&format!("10.77.0.2@tcp5 {PATIENT}"), "^handshake: .*tcp5");
    server.freeze();
    fails(&format!("12345-{PEER} --timeout 1s"), "^handshake: .*says nothing");
    server.signal(SIGCONT);
    b.run("lnet fault drop add --src * --dest * --rate 1");
    fails(&format!("12345-{PEER}"), "^ping: .*completed the handshake");
}

fn a_busy_peer_is_left_alone(lab: &Lab) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    let script = b.env("LST_SESSION", 1);
    script.run("lnet lst new_session theirs");
    script.run(format!("lnet lst add_group all {PEER}"));
    let report = doctor(&a, 0, &format!("{PEER} {PATIENT}"));
    report.names("peer", "unknown", "not tried, .*session `theirs`");
}

fn through_a_gateway(lab: &Lab) {
    const ROUTED: &str = "--config a.conf 10.78.0.2@tcp1";
    let [a, gateway, b] = two_subnets(lab);
    let fails = |options: &str, step| {
        doctor(&a, 1, &format!("{ROUTED} {options}")).names("peer", "fail", step);
    };
    lab.write("a.conf", "options lnet networks=tcp(ens2) routes=\"tcp1 10.77.0.9@tcp\"\n");
    lab.write("b.conf", "options lnet networks=tcp1(ens2) routes=\"tcp 10.78.0.9@tcp1\"\n");
    fails("", "^connect: nobody listens at 10.77.0.9@tcp");
    gateway.serve("lnet serve --networks tcp(left),tcp1(right)");
    fails(PATIENT, "^route: the gateway 10.77.0.9@tcp does not forward");
    gateway.run("lnet set routing 1");
    fails("--timeout 2s", "^ping: 10.77.0.9@tcp answers and forwards, but 10.78.0.2@tcp1");
    b.serve("lnet serve --config b.conf");
    within(120, || a.succeeds(format!("lnet ping {ROUTED}")));
    let report = doctor(&a, 0, &format!("{ROUTED} {PATIENT}"));
    report.names("peer", "ok", "the gateway .*beyond 10.77.0.9@tcp.*large transfer");
}

fn a_low_locked_memory_limit(lab: &Lab) {
    let (a, _) = lab.pair();
    let job = a.user().under("prlimit --memlock=65536").env("SLURM_JOB_ID", 7).limited_to(100);
    let advice = "limit is 64 KiB.*PropagateResourceLimitsExcept=MEMLOCK";
    job.json("lnet doctor").names("memlock", "warn", advice);
    let report = job.json_with_status(1, "lnet doctor --networks o2ib(ens2)");
    report.names("memlock", "fail", "limit is 64 KiB");
}

fn no_rdma_library(lab: &Lab) {
    let (a, _) = lab.pair();
    doctor(&a, 0, "").names("rdma-library", "ok", "librdmacm load");
    a.hide_rdma_library();
    let advice = "cannot be loaded.*libibverbs.* install librdmacm1";
    doctor(&a, 0, "").names("rdma-library", "warn", advice);
    doctor(&a, 1, "--networks o2ib(ens2)").names("rdma-library", "fail", "cannot be loaded");
}

fn two_rails_in_one_subnet(lab: &Lab) {
    const O2IB: &str = "--networks o2ib(ens2,ens3)";
    let (a, b) = lab.pair();
    cable((&a, "ens3"), (&b, "ens3"), 9000);
    a.add_address("ens3", "10.77.0.11/24");
    for interface in ["all", "ens2", "ens3"] {
        a.sysctl(&format!("ipv4.conf.{interface}.arp_ignore"), 0);
    }
    let advice = "ens2 and ens3 share the subnet 10.77.0.0/24.* sudo sysctl -w .*ens3.arp_ignore=1";
    doctor(&a, 0, "").names("interface", "warn", advice);
    let report = doctor(&a, 1, O2IB);
    report.names("interface", "warn", "from 10.77.0.11 out of ens2 and not ens3");
    for finding in report["checks"][0]["findings"].list() {
        a.feed(&finding["fix"].text().replace("sudo ", ""), "sh -e");
    }
    doctor(&a, 1, O2IB).names("interface", "ok", "their ARP settings keep them apart$");

    // The second rail's cable ends at an interface with no address, and the first must not hide that.
    b.sysctl("ipv4.conf.all.arp_ignore", 1);
    b.serve("lnet serve");
    let report = doctor(&a, 1, &format!("--networks tcp(ens2,ens3) {PEER}"));
    report.names("peer", "fail", "^connect: 10.77.0.2 does not answer ARP on ens3");
}
