//! The command between two hosts, as root and as a user.

use std::{fs, io::Write, net::TcpStream, time::SystemTime};

use crate::{
    Test,
    fixture::{topology::carries, *},
};

pub(crate) fn tests() -> Vec<Test> {
    const SELFTEST: &str = "lnet selftest --test write --from 10.77.0.2@tcp --to 10.77.0.1@tcp";
    const SURVEY: &str = "lnet survey 10.77.0.[1-2]@tcp --into 10.77.0.1@tcp";
    vec![
        test!(no_config_and_no_root).alone(),
        test!(meet::root_serves_root(12345, Host::clone, Host::clone)),
        test!(meet::root_serves_a_user(12345, Host::clone, Host::user)),
        test!(meet::a_user_serves_root(9880, Host::user, Host::clone)),
        test!(meet::a_user_serves_a_user(9880, Host::user, Host::user)),
        test!(accounts_agree::write("write", "tx_bytes")).alone().needs(&["time"]),
        test!(accounts_agree::read("read", "rx_bytes")).alone().needs(&["time"]),
        test!(a_third_process_drives_two_servers).alone(),
        test!(an_lst_script_runs_through_a_link).alone(),
        test!(settings_reach_the_sockets).alone(),
        test!(ipv6),
        test!(faults_of_this_host),
        test!(no_rdma_library),
        test!(faults_of_the_peer),
        test!(a_silent_cut_fails_within_the_timeout).alone(),
        test!(the_config_narrows_who_gets_in),
        test!(a_listening_peer_behind_nat_must_be_named),
        test!(a_console_behind_nat_is_judged_by_its_real_address),
        test!(a_result_with_no_runs_replaces_nothing),
        test!(load_ends_with::sighup_to_a_selftest(SELFTEST, SIGHUP, 1, "5m")).alone(),
        test!(load_ends_with::sigkill_to_a_selftest(SELFTEST, SIGKILL, 137, "3s")).alone(),
        test!(load_ends_with::sighup_to_a_survey(SURVEY, SIGHUP, 1, "5m")).alone(),
        test!(load_ends_with::sigkill_to_a_survey(SURVEY, SIGKILL, 137, "3s")).alone(),
        test!(nohup_keeps_a_selftest_running),
        test!(a_server_without_memory_refuses_and_lives).alone(),
        test!(a_jumping_clock_changes_nothing).alone(),
    ]
}

const BRIEF: &str = "--duration 200ms --check full";
const PINGS: &str = "lnet selftest --to 10.77.0.2@tcp --test ping --duration 200ms --check full";
const IN_SESSION: &str = "started the selftest session";
const SOURCE_NAT: &str = "nat hook postrouting priority 100";

fn no_config_and_no_root(lab: &Lab) {
    let (a, _) = lab.pair();
    let report = a.user().limited_to(30).json("lnet selftest");
    all_clean(&report);
    let mut drivers: Vec<_> =
        report["runs"].list().iter().map(|run| run["driver"].text()).collect();
    drivers.sort();
    drivers.dedup();
    assert_eq!(drivers, ["shm", "tcp"]);
    for run in report["runs"].list() {
        let share = (run["driver"] == "tcp" && run["size"] != 0).then_some(0.0);
        assert_eq!(run["zero_copy_share"], json!(share));
    }
    assert_eq!(report["skipped"][0]["driver"], "o2ib");
    report["skipped"][0]["reason"].text().must_have("RDMA");
}

/// They find each other with no config.
fn meet(lab: &Lab, pid: u32, as_server: fn(&Host) -> Host, as_client: fn(&Host) -> Host) {
    let (a, b) = lab.pair();
    let server = as_server(&b).serve("lnet serve");
    server.output().must_have(&format!("^ready as PID {pid} on 10.77.0.2@tcp"));
    let only_the_server = json!([format!("{pid}-10.77.0.2@tcp")]);
    let report = as_client(&a).json(format!("lnet selftest --to 10.77.0.2 {BRIEF}"));
    all_clean(&report);
    for run in report["runs"].list() {
        assert_eq!(run["to"], only_the_server);
        assert_eq!(run["labels"], json!(["same host"]));
    }
    // On its own host, a client must not take the server's place.
    assert_eq!(as_client(&b).json(PINGS)["runs"][0]["to"], only_the_server);
    server.stop();
}

/// The report agrees with the interface's counter and the kernel's CPU clocks.
fn accounts_agree(lab: &Lab, test: &str, counter: &str) {
    let (a, b) = lab.pair();
    let server = b.serve("lnet serve");
    let ticks_per_second: f64 = b.run("getconf CLK_TCK").trim().parse().unwrap();
    let sum = |numbers: &str| numbers.split_whitespace().flat_map(str::parse::<f64>).sum::<f64>();
    let server_seconds =
        || sum(&server.proc("stat").capture(r"^(?:\S+ ){13}(\d+ \d+)")) / ticks_per_second;

    let (bytes, seconds) = (a.counter("ens2", counter), server_seconds());
    let report = a.under("time --format '%U %S' --output time").json(format!(
        "lnet selftest --to 10.77.0.2@tcp --test {test} --size 1M --duration 5s --warm-up 50ms"
    ));
    let run = &report["runs"][0];
    let cpu = |role| run["cpu"][role]["user_s"].number() + run["cpu"][role]["system_s"].number();
    close_to(run["bytes"].number(), (a.counter("ens2", counter) - bytes) as f64);
    close_to(cpu("client"), sum(&lab.read("time")));
    close_to(cpu("server"), server_seconds() - seconds);
}

#[track_caller]
fn close_to(reported: f64, actual: f64) {
    assert!(reported > 0.0 && (reported / actual - 1.0).abs() <= 0.1, "{reported} for {actual}");
}

fn a_third_process_drives_two_servers(lab: &Lab) {
    let (a, b) = lab.pair();
    a.serve("lnet serve");
    b.serve("lnet serve --busy-poll");
    let report =
        a.json(format!("lnet selftest --from 10.77.0.2@tcp --to 10.77.0.1@tcp --size 64K {BRIEF}"));
    all_clean(&report);
    for run in report["runs"].list() {
        assert_eq!(run["from"], json!(["12345-10.77.0.2@tcp"]));
        assert!(run["latency_us"]["p50"].number() > 0.0);
        assert!(!run["cpu"]["client"].is_null());
    }
}

fn an_lst_script_runs_through_a_link(lab: &Lab) {
    let (a, b) = lab.pair();
    lab.install("lnet", "lst");
    a.serve("lnet serve");
    b.user().serve("lnet serve");
    let script = project("tests/lab/lst-script.sh");
    let output = a.run(format!("'{}' 10.77.0.1@tcp 10.77.0.[2]@tcp full", script.display()));
    let lines: Vec<_> = output.lines().collect();
    let flows = |line: &&str| line.capture(r"^\s*\S+\s+\S+\s+(\S+)").parse::<f64>().unwrap() > 0.0;
    let groups = lines.windows(3).filter(|lines| lines[0].contains("Bandwidth"));
    assert_eq!(groups.filter(|lines| lines[1..].iter().all(flows)).count(), 2);
    output.must_have(r": Active \[session: read_write ");
    assert_eq!(output.count("^Total 0 error nodes"), 2);

    a.fails(1, 5, "no session", "lst run");
    a.env("LST_SESSION", 1).run("lst new_session");
    a.fails(1, 5, "another script", "lst add_batch mine");
    a.user().fails(1, 5, "no node is running", "lst end_session");
    a.user().fails(1, 5, "another user", "lnet --control @lnet-0 lst end_session");
}

fn settings_reach_the_sockets(lab: &Lab) {
    let (a, b) = lab.pair();
    let config = r#"
        networks = "tcp(ens2)"
        [lnet]
        accept_port = 7988
        accept_port_bulk = 7989
        workers = 2
        [tcp]
        conns_per_peer = 3
        tos = 104
        congestion_control = "reno"
    "#;
    lab.write("lnet.toml", config);
    b.serve("lnet serve --config lnet.toml");
    let load = a
        .env("LNET_CONFIG", "lnet.toml")
        .start("lnet selftest --to 10.77.0.2@tcp --test write --size 1M --duration 3s");
    let sockets = || b.run("ss -Htni --oneline --tos state established");
    within(20, || sockets().count("%ens2:7989 ") >= 6);
    carries(&a, "ens2", 64);
    let sockets = sockets();
    load.succeeds();
    assert_eq!(sockets.count("%ens2:7988 .*tos:0x68.* reno "), 1);
    assert_eq!(sockets.count("%ens2:7989 .*tos:0x68.* reno "), 6);
}

fn ipv6(lab: &Lab) {
    let (a, b) = lab.pair();
    cable((&a, "six"), (&b, "six"), 1500);
    a.add_address("six", "fd77::1/64");
    b.add_address("six", "fd77::2/64");
    b.serve("lnet serve --networks tcp(six),tcp1(ens2)");
    all_clean(&a.json(format!("lnet selftest --to fd77::2@tcp --size 64K {BRIEF}")));
    let answer = a.json("lnet ping 10.77.0.2@tcp1");
    assert_eq!(answer["nids"], json!(["fd77::2@tcp", "10.77.0.2@tcp1"]));
    a.user().fails(1, 5, "can halt.*CAP_NET_BIND_SERVICE", "lnet ping fd77::2@tcp");
}

fn faults_of_this_host(lab: &Lab) {
    let (a, _) = lab.pair();
    a.run("ip link add spare type veth peer name spare-peer");
    a.fails(2, 5, "no interface .nosuch0.*ens2", "lnet serve --networks tcp(nosuch0)");
    a.fails(1, 5, "down.*ip link set", "lnet serve --networks tcp(spare)");
    a.set_link("spare", "up");
    a.set_link("spare-peer", "up");
    a.await_link("spare");
    a.fails(1, 5, "no .*address.*ip address add", "lnet serve --networks tcp(spare)");
    a.delete_link("spare");
    a.fails(1, 5, "RDMA", "lnet serve --networks o2ib(ens2),tcp(ens2)");
    let refusal = "may not bind TCP port 988.*CAP_NET_BIND_SERVICE";
    a.user().fails(1, 5, refusal, "lnet serve --pid 12345");
    a.serve("lnet serve");
    a.serve("lnet serve")
        .prints(10, "PID 9880 and not 12345, because TCP port 988 on ens2 is in use");
    a.fails(1, 5, "9880 on ens2 is in use.*--pid", "lnet serve");
}

fn no_rdma_library(lab: &Lab) {
    let (a, _) = lab.pair();
    a.hide_rdma_library();
    let report = a.json(format!("lnet selftest --test ping {BRIEF}"));
    all_clean(&report);
    let reason = report["skipped"][0]["reason"].text();
    reason.must_have("libibverbs");
    reason.must_have("install");
}

fn faults_of_the_peer(lab: &Lab) {
    let (a, b) = lab.pair();
    a.fails(1, 5, "nobody listens at 10.77.0.2@tcp.*lnet serve", "lnet selftest --to 10.77.0.2");
    a.fails(1, 12, "10.77.0.9", "lnet ping 10.77.0.9@tcp");
    a.fails(1, 5, "no interface reaches 10.78.0.2", "lnet ping 10.78.0.2@tcp");
    lab.write("secure.conf", "options lnet networks=tcp1(ens2) accept=secure\n");
    b.serve("lnet serve --config secure.conf");
    a.fails(1, 5, "on network tcp1, not tcp.*10.77.0.2@tcp1", "lnet ping 10.77.0.2@tcp");
    a.user().fails(1, 5, "CAP_NET_BIND_SERVICE.*accept=all", "lnet ping 10.77.0.2@tcp1");
    a.run("lnet ping 10.77.0.2@tcp1");
}

fn a_silent_cut_fails_within_the_timeout(lab: &Lab) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    let load = a.start("lnet selftest --to 10.77.0.2@tcp --duration 60s --timeout 2s");
    sleep(1.5);
    b.filter("meta nfproto ipv4 drop");
    load.fails(1, 12, "12345-10.77.0.2@tcp");
    a.fails(1, 7, "firewall", "lnet ping 10.77.0.2@tcp --timeout 2s");
    b.remove_rules();
    // The session that was cut off does not stand in the way.
    all_clean(&a.json(PINGS));
}

fn the_config_narrows_who_gets_in(lab: &Lab) {
    let (a, b) = lab.pair();
    let trust = |hosts: &str, consoles: &str| {
        let allow = format!("allow = [\"10.77.0.[{hosts}]@tcp\"]");
        lab.write("trust.toml", format!("[lnet]\n{allow}\nconsoles = {consoles}\n"));
    };
    trust("3-9", "[]");
    let server = b.serve("lnet serve --config trust.toml");
    a.fails(1, 5, "add 10.77.0.1@tcp to .allow.", "lnet ping 10.77.0.2@tcp");
    server.output().must_have(r"in 10.77.0.\[3-9\]@tcp may connect");
    server.prints(5, r"refused .*10.77.0.1@tcp.* \(not_allowed\)");

    trust("1-9", "[]");
    server.signal(SIGHUP);
    server.prints(20, "reloaded");
    a.run("lnet ping 10.77.0.2@tcp");
    server.output().must_have(r"in 10.77.0.\[1-9\]@tcp may connect");
    server.output().must_have("no other host may run selftests");
    a.fails(1, 10, "allow-console", PINGS);
    server.stop();

    trust("1-9", "\"10.77.0.1@tcp\"");
    b.serve("lnet serve --config trust.toml");
    all_clean(&a.json(PINGS));
}

/// The client's connections seem to come from 10.77.0.5.
fn a_listening_peer_behind_nat_must_be_named(lab: &Lab) {
    let (a, b) = lab.pair();
    a.add_address("ens2", "10.77.0.5/24");
    a.add_rule(SOURCE_NAT, "snat ip to 10.77.0.5");
    let server = b.serve("lnet serve");
    a.fails(1, 10, "add 10.77.0.1@tcp to .nat.", PINGS);
    server.stop();
    lab.write("nat.toml", "[lnet]\nnat = \"10.77.0.1@tcp\"\n");
    b.serve("lnet serve --config nat.toml");
    all_clean(&a.json(PINGS));
}

/// The client has 10.77.0.66, in the subnet of the server's other NI, and really comes from 10.9.0.9.
fn a_console_behind_nat_is_judged_by_its_real_address(lab: &Lab) {
    let (a, b) = lab.pair();
    cable((&a, "far"), (&b, "far"), 1500);
    a.add_address("far", "10.77.0.66/32");
    a.add_address("far", "10.9.0.9/32");
    b.add_address("far", "10.78.0.2/24");
    a.run("ip route add 10.78.0.2 dev far src 10.77.0.66");
    b.run("ip route add 10.9.0.9 dev far");
    a.add_rule(SOURCE_NAT, "oifname far snat ip to 10.9.0.9");

    let selftest = format!("lnet selftest --to 10.78.0.2@tcp --test write --size 4K {BRIEF}");
    let server = b.serve("lnet serve");
    a.user().fails(1, 20, "does not trust this host", &selftest);
    server.stop();
    b.serve("lnet serve --allow-console 10.9.0.9");
    let report = a.user().json(format!("{selftest} --raw"));
    all_clean(&report);
    assert!(report["raw"][0]["ops"].number() > 0.0);
}

fn a_result_with_no_runs_replaces_nothing(lab: &Lab) {
    let (a, b) = lab.pair();
    let server = b.serve("lnet serve -v");
    lab.write("saved", "baseline");
    let selftest = a.start("lnet selftest --to 10.77.0.2@tcp --warm-up 1h --save saved");
    server.prints(30, IN_SESSION);
    assert_eq!(selftest.end_with(SIGTERM), 1);
    assert_eq!(lab.read("saved"), "baseline");
}

/// The command is the console, and host `b` the sender.
fn load_ends_with(lab: &Lab, console: &str, signal: Signal, status: i32, duration: &str) {
    let (a, b) = lab.pair();
    let is_quiet = || {
        let before = b.counter("ens2", "tx_bytes");
        sleep(0.5);
        b.counter("ens2", "tx_bytes") - before < 20_000
    };
    a.serve("lnet serve");
    b.serve("lnet serve");
    let console = a.start(format!("{console} --duration {duration} --size 64K"));
    within(30, || !is_quiet());
    assert_eq!(console.end_with(signal), status);
    within(15, is_quiet);
}

fn nohup_keeps_a_selftest_running(lab: &Lab) {
    let (a, b) = lab.pair();
    let server = b.serve("lnet serve -v");
    let selftest =
        a.start("nohup lnet selftest --to 10.77.0.2@tcp --test ping --duration 4s --json");
    server.prints(30, IN_SESSION);
    assert_eq!(selftest.end_with(SIGHUP), 0);
    assert_eq!(selftest.document()["interrupted"], false);
}

fn a_server_without_memory_refuses_and_lives(lab: &Lab) {
    let (a, b) = lab.pair();
    let small = format!("lnet selftest --to 10.77.0.2@tcp --size 4K {BRIEF}");
    let server = b.serve("lnet serve");
    a.json(&small);
    let kib: u64 = server.proc("status").capture(r"^VmSize:\s+(\d+)").parse().unwrap();
    b.run(format!("prlimit --pid {} --as={}:", server.id(), (kib + 16384) * 1024));

    let writes = "--to 10.77.0.2@tcp --test write --size 1M --concurrency 128";
    a.fails(1, 60, "memory", format!("lnet selftest {writes}"));
    a.serve("lnet serve");
    let reads = "--from 10.77.0.2@tcp --to 10.77.0.1@tcp --test read --size 1M --concurrency 256";
    a.fails(1, 60, "memory", format!("lnet selftest {reads}"));
    a.json(PINGS);
    b.run(format!("prlimit --pid {} --as=unlimited", server.id()));
    all_clean(&a.json(&small));
}

/// The wall clock of both ends jumps by years, to and fro, ten times a second.
fn a_jumping_clock_changes_nothing(lab: &Lab) {
    let (a, b) = lab.pair();
    let folders = entries("/usr/lib");
    let mut libraries = folders.iter().map(|it| it.join("faketime/libfaketimeMT.so.1"));
    let library = libraries.find(|it| it.exists()).expect("libfaketime is installed");
    let faked = |host: &Host| {
        host.env("LD_PRELOAD", library.display())
            .env("FAKETIME_TIMESTAMP_FILE", lab.path("clock").display())
            .env("FAKETIME_NO_CACHE", 1)
            .env("DONT_FAKE_MONOTONIC", 1)
    };
    let set_clock = |offset: &str| {
        lab.write("next", offset);
        fs::rename(lab.path("next"), lab.path("clock")).unwrap();
    };

    // The date of a line in the log shows that the clock is faked.
    set_clock("-20y\n");
    let server = faked(&b).serve("lnet serve");
    a.enter(|| TcpStream::connect("10.77.0.2:988")?.write_all(b"not a handshake\n")).unwrap();
    server.prints(20, "bad_handshake");
    let logged: u64 = server.output().capture(r"^(\d{4}).*bad_handshake").parse().unwrap();
    let year = 1970 + SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 31_556_952;
    assert!(logged < year - 10);

    let jump = |_: &(), round: usize| {
        set_clock(["-20y\n", "+5y\n"][round % 2]);
        sleep(0.1);
    };
    repeat_during(&[()], jump, || {
        let writes = "--test write --size 1M --duration 1s --check full";
        let client = faked(&a).limited_to(60);
        all_clean(&client.json(format!("lnet selftest --to 10.77.0.2@tcp {writes}")));
        server.stop();
    });
}
