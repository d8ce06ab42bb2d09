//! Managing a running node.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown, symlink},
};

use crate::{Test, fixture::*};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(a_command_to_a_stopped_server_times_out_and_never_applies),
        test!(a_restart_from_an_export_is_no_more_open),
        test!(a_reload_of_a_config_that_was_cut_short_is_refused),
        test!(a_public_address_is_used_only_when_named),
        test!(an_interface_that_is_made_again_is_served_again).alone(),
        test!(low_ports_are_held_only_where_they_are_needed),
        test!(files_are_replaced_whole_or_not_at_all),
        test!(ping_and_selftest_take_a_route),
        test!(routes_are_shown_and_explained_as_they_are),
        test!(a_lost_rail_is_shown_and_logged),
        test!(two_rails_in_one_subnet_need_sysctls),
        test!(an_ni_follows_a_new_address),
        test!(a_command_changes_only_what_it_names),
        test!(other_networks_are_not_disturbed).alone(),
        test!(export_restart_import_export),
        test!(a_failed_import_is_rolled_back),
        test!(a_restart_is_rolled_back),
        test!(sighup_reloads_whole_or_not_at_all),
        test!(peers_are_discovered_and_forgotten),
        test!(only_the_owner_and_root_may_manage),
        test!(waits_for_a_late_interface).alone(),
    ]
}

const SERVE: &str = "lnet serve --networks tcp(ens2)";
const SERVE_TWO: &str = "lnet serve --networks tcp(ens2),tcp1(ens3)";

/// The pair, with `lnetctl` and a second cable: `ens3` has 10.78.0.1 and 10.78.0.2.
fn hosts(lab: &Lab) -> (Host, Host) {
    let (a, b) = lab.pair();
    lab.install("lnet", "lnetctl");
    join(&a, &b, "ens3", ["10.78.0.1/24", "10.78.0.2/24"]);
    (a, b)
}

fn join(near: &Host, far: &Host, interface: &str, addresses: [&str; 2]) {
    cable((near, interface), (far, interface), 1500);
    near.add_address(interface, addresses[0]);
    far.add_address(interface, addresses[1]);
}

/// An interface that is up and leads nowhere.
fn add_interface(host: &Host, interface: &str, address: &str) {
    cable((host, interface), (host, &format!("{interface}-peer")), 1500);
    host.add_address(interface, address);
}

/// Asked from this host, the server has exactly these NIDs, in this order.
#[track_caller]
fn advertises(asker: &Host, nids: &[&str]) {
    assert_eq!(asker.json(format!("lnet ping {}", nids[0]))["nids"], json!(nids));
}

/// The server soon has that many such lines.
#[track_caller]
fn logs(server: &Process, count: usize, pattern: &str) {
    within(10, || server.output().count(pattern) == count);
}

fn other_networks_are_not_disturbed(lab: &Lab) {
    let (a, b) = hosts(lab);
    let connected = || {
        let sockets = b.run("ss -Htn state established src 10.77.0.2");
        sockets.lines().map(|line| line.capture(r"(\S+)\s*$")).collect::<Vec<_>>()
    };
    let server = b.serve(SERVE);
    let writes = "--test write --size 1M --duration 5s --check full";
    let load = a.start(format!("lnet selftest --to 10.77.0.2@tcp {writes} --json"));
    while b.json("lnetctl stats show")["statistics"]["recv_length"].number() <= 2e7 {
        assert!(load.is_running());
    }

    let before = connected();
    for _ in 0..5 {
        // The second shares its address, and so its listening socket, with the network under load.
        b.run("lnetctl net add --net tcp1 --if ens3");
        b.run("lnetctl net add --net tcp2 --if ens2");
        a.run("lnet ping 10.78.0.2@tcp1");
        b.run("lnetctl net del --net tcp1");
        b.run("lnetctl net del --net tcp2 --if ens2");
    }
    let after = connected();
    assert!(!before.is_empty());
    assert!(before.iter().all(|peer| after.contains(peer)), "{before:?} became {after:?}");

    let report = load.succeeds().document();
    all_clean(&report);
    assert_eq!(report["runs"][0]["retries"], 0);
    advertises(&a, &["10.77.0.2@tcp"]);
    server.stop();
}

fn export_restart_import_export(lab: &Lab) {
    let (a, b) = hosts(lab);
    let credits = |verbosity| {
        let shown = b.json(format!("lnetctl net show --net tcp1 {verbosity}"));
        shown["net"][0]["local NI(s)"].each("tunables").each("peer_credits")
    };
    let server = b.serve(SERVE);
    b.run("lnetctl lnet configure");
    b.run("lnetctl net add --net tcp1 --if ens3,ens2 --peer-credits 16 --conns-per-peer 2");
    b.run("lnetctl route add --net o2ib --gateway 10.77.0.[8-9]@tcp --hop 2 --priority 3");
    b.run("lnetctl peer add --prim_nid 10.77.0.20@tcp --nid 10.78.0.20@tcp1");
    b.run("lnetctl udsp add --src tcp1 --priority 1");
    b.run("lnetctl set routing 1");
    b.run("lnetctl set transaction_timeout 20");
    // Traffic must leave no trace in an export.
    advertises(&a, &["10.77.0.2@tcp", "10.78.0.2@tcp1", "10.77.0.2@tcp1"]);
    b.run("lnetctl export first.yaml");
    server.stop();
    let first = lab.read("first.yaml");

    let server = b.serve(SERVE);
    b.feed(&first, "lnetctl import");
    assert_eq!(b.run("lnetctl export"), first);
    assert_eq!(credits("-v 2"), json!([16, 16]));
    server.stop();

    let server = b.serve("lnet serve --config first.yaml");
    logs(&server, 1, "^note: forwarding is on");
    assert_eq!(b.run("lnetctl export"), first);
    assert_eq!(credits("-v"), json!([16, 16]));
    server.stop();
}

/// The import gets as far as its last NI, whose port another server holds.
fn a_failed_import_is_rolled_back(lab: &Lab) {
    let (a, b) = hosts(lab);
    let nids = || a.json("lnet ping 7001-10.77.0.2@tcp")["nids"].take();
    let ours = b.serve(format!("{SERVE} --pid 7001"));
    let other = b.serve("lnet serve --networks tcp9(ens3) --pid 7001 --control @other");
    let before = b.run("lnetctl export");
    let new = "\
net:
  - {net type: tcp, interfaces: {0: ens2}, tunables: {peer_credits: 4}}
  - {net type: tcp1, interfaces: {0: ens2, 1: ens3}}
peer: [{primary nid: 10.77.0.20@tcp}]
global: {transaction_timeout: 5}
";
    lab.write("new.yaml", new);
    b.fails(1, 10, "7001 on ens3 is in use", "lnetctl import new.yaml");
    assert_eq!(b.run("lnetctl export"), before);
    assert_eq!(nids(), json!(["10.77.0.2@tcp"]));
    other.stop();

    // The restarted NI is still the primary.
    b.run("lnetctl import new.yaml");
    assert_eq!(nids(), json!(["10.77.0.2@tcp", "10.77.0.2@tcp1", "10.78.0.2@tcp1"]));
    ours.stop();
}

/// The primary NI has been stopped by the time that its new settings turn out not to work.
fn a_restart_is_rolled_back(lab: &Lab) {
    let (a, b) = hosts(lab);
    lab.write("node.toml", "networks = \"tcp(ens2),tcp1(ens3)\"\n");
    let server = b.serve("lnet serve --config node.toml");
    lab.write("more.toml", "[tcp]\npeer_credits = 4\ncongestion_control = \"nonesuch\"\n");
    b.fails(2, 10, "nonesuch", "lnetctl import more.toml");
    advertises(&a, &["10.77.0.2@tcp", "10.78.0.2@tcp1"]);
    server.stop();
}

fn sighup_reloads_whole_or_not_at_all(lab: &Lab) {
    let (a, b) = hosts(lab);
    let configure = |options| lab.write("lnet.conf", format!("options lnet {options}\n"));
    configure("networks=tcp(ens2)");
    let server = b.serve("lnet serve --config lnet.conf");
    configure("networks=tcp1(ens3),tcp(ens2) lnet_transaction_timeout=9");
    server.signal(SIGHUP);
    logs(&server, 1, "^note: reloaded");
    advertises(&a, &["10.78.0.2@tcp1", "10.77.0.2@tcp"]);

    configure("networks=tcp2(ens2),tcp(ens9)");
    server.signal(SIGHUP);
    logs(&server, 1, "^error: not reloaded: .*ens9");
    advertises(&a, &["10.78.0.2@tcp1", "10.77.0.2@tcp"]);
    assert_eq!(b.json("lnetctl global show")["global"]["transaction_timeout"], 9);
    server.stop();
}

fn peers_are_discovered_and_forgotten(lab: &Lab) {
    let (a, b) = hosts(lab);
    a.serve(SERVE_TWO);
    b.serve(SERVE);
    b.run("lnetctl ping 10.77.0.1@tcp").must_have("^  - nid: 10.78.0.1@tcp1$");
    b.run("lnetctl discover 10.77.0.1@tcp");
    let shown = b.json("lnetctl peer show --nid 10.78.0.1@tcp1");
    assert_eq!(shown["peer"][0]["primary nid"], "10.77.0.1@tcp");
    b.run("lnetctl peer del --prim_nid 10.77.0.1@tcp");
    assert_eq!(b.json("lnetctl peer list")["peer list"], json!([]));
    b.fails(1, 10, "10.77.0.1", "lnetctl discover 7009-10.77.0.1@tcp");
}

fn only_the_owner_and_root_may_manage(lab: &Lab) {
    let (a, b) = hosts(lab);
    let server = b.user().serve(format!("{SERVE} --control @node"));
    b.user().run("lnet net show --control @node");
    b.run("lnet net show --control @node");
    b.with_id(NOBODY - 1).fails(1, 10, "another user", "lnet net del --net tcp --control @node");
    advertises(&a, &["10.77.0.2@tcp"]);
    server.stop();
}

/// The interface appears, then gets a carrier, then an address.
fn waits_for_a_late_interface(lab: &Lab) {
    let (_, b) = hosts(lab);
    b.fails(2, 10, "no interface .late0", "lnet serve --networks tcp(late0) --wait 300ms");
    lab.write("late.toml", "networks = \"tcp(late0)\"\nwait = \"30s\"\n");
    let server = b.merged().start("lnet serve --config late.toml");
    sleep(0.5);
    b.run("ip link add late0 type veth peer name late1");
    sleep(0.2);
    // A reload meanwhile does not end it.
    server.signal(SIGHUP);
    sleep(0.3);
    b.set_link("late0", "up");
    b.set_link("late1", "up");
    sleep(0.5);
    b.add_address("late0", "10.79.0.2/24");
    server.prints(30, "^ready .* 10.79.0.2@tcp");
    server.stop();
}

fn an_ni_follows_a_new_address(lab: &Lab) {
    let (a, b) = hosts(lab);
    add_interface(&b, "moved", "10.80.0.5/24");
    let server = b.serve("lnet serve --networks tcp1(moved),tcp(ens2) --wait 10s");
    b.run("ip address flush dev moved");
    b.add_address("moved", "10.80.0.6/24");
    let shown = b.json("lnetctl net show --net tcp1");
    assert_eq!(shown["net"][0]["local NI(s)"][0]["status"], "down");
    b.run("lnetctl net add --net tcp1 --if moved");
    let answer = a.json("lnet ping 10.77.0.2@tcp");
    assert_eq!(answer["nids"], json!(["10.80.0.6@tcp1", "10.77.0.2@tcp"]));
    server.stop();
}

fn a_command_changes_only_what_it_names(lab: &Lab) {
    let (_, b) = hosts(lab);
    let server = b.serve(SERVE);
    b.run("lnetctl peer add --prim_nid 10.77.0.7@tcp --nid 10.78.0.[7-8]@tcp");
    b.run("lnetctl peer add --prim_nid 10.77.0.9@tcp --non_mr");
    b.run("lnetctl route add --net o2ib --gateway 10.77.0.8@tcp --hop 2");
    let before = b.run("lnetctl export");

    let refuses = |line: &str, reason| b.fails(2, 10, reason, format!("lnetctl {line}"));
    refuses(
        "peer del --prim_nid 10.77.0.7@tcp --nid 10.77.0.7@tcp,10.78.0.7@tcp",
        "would delete 10.78.0.8@tcp",
    );
    refuses("route add --net o2ib --gateway 10.77.0.8@tcp", "already a route");
    refuses("net del --net tcp --if ens2 --nid 10.77.0.9@tcp", "no NI 10.77.0.9@tcp on ens2");
    let nis = "[{interfaces: {0: ens3}}, {tunables: {credits: 9}}]";
    lab.write("stray.yaml", format!("net: [{{net type: tcp1, local NI(s): {nis}}}]\n"));
    refuses("import stray.yaml", "remove the .-.");
    b.run("lnetctl peer add --prim_nid 10.77.0.9@tcp");
    b.feed("options lnet accept_port=988\n", "lnetctl import");
    assert_eq!(b.run("lnetctl export"), format!("#lnet-only: lnet.accept_port = 988\n{before}"));
    server.stop();
}

/// Starts a router on `b` and a server at 10.81.0.3@tcp1 beyond it, and returns the router.
/// `near.conf` is a config for `a` that has the route and names no network.
fn start_router_and_far_server(lab: &Lab, b: &Host) -> Process {
    let c = lab.host("c");
    join(b, &c, "ens4", ["10.81.0.2/24", "10.81.0.3/24"]);
    lab.write("far.conf", "options lnet networks=tcp1(ens4) routes=\"tcp 10.81.0.2@tcp1\"\n");
    lab.write("near.conf", "options lnet routes=\"tcp1 10.77.0.2@tcp\"\n");
    lab.write("router.conf", "options lnet networks=tcp(ens2),tcp1(ens4) forwarding=enabled\n");
    let router = b.serve("lnet serve --config router.conf");
    logs(&router, 1, "^note: forwarding is on, as a router for tcp, tcp1$");
    let far = c.serve("lnet serve --config far.conf");
    logs(&far, 1, "^note: any host in 10.81.0.0/24, tcp may");
    router
}

fn ping_and_selftest_take_a_route(lab: &Lab) {
    const PING: &str = "lnet ping 10.81.0.3@tcp1 --config near.conf";
    let (a, b) = hosts(lab);
    let router = start_router_and_far_server(lab, &b);
    a.fails(1, 10, "10.81.0.3", "lnet ping 10.81.0.3@tcp1");
    assert_eq!(a.json(PING)["nids"], json!(["10.81.0.3@tcp1"]));
    a.user().run("lnet ping 10.81.0.3 --config near.conf --networks tcp(ens2)");
    let options = "--config near.conf --test write --size 1M --duration 300ms --check full";
    all_clean(&a.json(format!("lnet selftest --to 10.81.0.3@tcp1 {options}")));
    all_clean(&a.user().json(format!("lnet selftest --to 10.81.0.3 {options}")));
    let statistics = &b.json("lnetctl stats show")["statistics"];
    assert!(statistics["route_count"].number() > 0.0);
    assert!(statistics["route_length"].number() >= 2_097_152.0);

    b.run("lnetctl set routing 0");
    logs(&router, 1, "^note: forwarding is off");
    a.fails(1, 10, "does not forward", PING);
    router.signal(SIGHUP);
    logs(&router, 2, "^note: forwarding is on");
    within(20, || {
        let ping = a.finish(format!("{PING} --timeout 1s --json"));
        ping.wait() == 0 && ping.document()["nids"] == json!(["10.81.0.3@tcp1"])
    });
}

fn routes_are_shown_and_explained_as_they_are(lab: &Lab) {
    const EXPLAIN: &str = "lnetctl route explain 10.81.0.3@tcp1";
    const PING: &str = "lnetctl ping 10.81.0.3@tcp1";
    let (a, b) = hosts(lab);
    start_router_and_far_server(lab, &b);
    let planned = a.json(format!("{EXPLAIN} --config near.conf"));
    assert_eq!(planned["running"], false);
    assert_eq!(planned["paths"].each("chosen"), json!([true]));
    assert_eq!(planned["paths"][0]["local"], "10.77.0.1@tcp");
    assert_eq!(planned["paths"][0]["gateway"], "10.77.0.2@tcp");

    // Nobody has the preferred gateway's address.
    let checked = "options lnet check_routers_before_use=1 router_ping_timeout=1 \
        routes=\"tcp1 10.77.0.9@tcp:0; tcp1 10.77.0.2@tcp:1\"\n";
    lab.write("checked.conf", checked);
    a.serve(format!("{SERVE} --config checked.conf"));
    lab.write("routes.yaml", a.run("lnetctl route show -v"));
    a.run("lnetctl config check routes.yaml --networks tcp(ens2)");
    let routes = &a.json("lnetctl route show -v")["route"];
    assert_eq!(routes.each("state"), json!(["down", "up"]));
    assert!(!routes[0]["reason"].is_null() && routes[1]["reason"].is_null());
    a.run(EXPLAIN);
    let actual = a.json(EXPLAIN);
    assert_eq!(actual["running"], true);
    assert_eq!(actual["paths"].each("chosen"), json!([true, false]));
    assert_eq!(actual["paths"].each("gateway"), json!(["10.77.0.2@tcp", "10.77.0.9@tcp"]));

    a.run(PING);
    a.run("lnetctl route del --net tcp1");
    a.fails(1, 10, "tcp1", PING);
    a.run("lnetctl route add --net tcp1 --gateway 10.77.0.2@tcp");
    a.run(PING);
}

fn a_lost_rail_is_shown_and_logged(lab: &Lab) {
    let (a, b) = hosts(lab);
    let peers_rail = || b.json("lnetctl peer show -v")["peer"][0]["peer ni"][1].clone();
    a.serve(SERVE_TWO);
    let server = b.serve(SERVE_TWO);
    b.run("lnetctl discover 10.77.0.1@tcp 10.78.0.1@tcp1");
    let rail = peers_rail();
    assert_eq!(rail["state"], "up");
    assert_eq!(rail["health stats"]["health value"], 1000);

    a.set_link("ens3", "down");
    within(20, || {
        let rail = peers_rail();
        rail["state"] == "down" && !rail["paths"][0]["reason"].is_null()
    });
    // The kernel can take over a second to report the carrier, which is longer than silence takes.
    within(20, || {
        let ni = &b.json("lnetctl net show -v --net tcp1")["net"][0]["local NI(s)"][0];
        ni["status"] == "down"
            && ni["reason"].as_str().is_some_and(|reason| reason.contains("carrier"))
            && ni["health stats"]["health value"] == 0
    });
    lab.write("peers.yaml", b.run("lnetctl peer show -v"));
    b.run("lnetctl config check peers.yaml");

    a.set_link("ens3", "up");
    within(20, || peers_rail()["state"] == "up");
    server.output().must_have("WARN.*10.78.0.2@tcp1");
    server.output().must_have("INFO.*10.78.0.2@tcp1");
}

/// A command that names no network takes both rails only once the warning's advice is followed.
fn two_rails_in_one_subnet_need_sysctls(lab: &Lab) {
    let (_, b) = hosts(lab);
    let sources = || {
        let paths = &b.json("lnetctl route explain 10.82.0.99@tcp --config bare.conf")["paths"];
        let mut nids: Vec<_> =
            paths.list().iter().map(|it| it["local"].text().to_owned()).collect();
        nids.sort();
        nids
    };
    for (rail, address) in [("rail0", "10.82.0.10/24"), ("rail1", "10.82.0.11/24")] {
        add_interface(&b, rail, address);
        for scope in ["all", rail] {
            b.sysctl(&format!("ipv4.conf.{scope}.arp_ignore"), 0);
            b.sysctl(&format!("ipv4.conf.{scope}.arp_announce"), 0);
        }
        b.sysctl(&format!("ipv4.conf.{rail}.rp_filter"), 1);
    }
    let server = b.serve("lnet serve --networks tcp(rail0,rail1) --wait 10s");
    let log = server.output();
    server.stop();
    lab.write("bare.conf", "options lnet lnet_retry_count=1\n");
    assert_eq!(sources().len(), 1);

    log.must_have("sysctl -w ");
    for warning in log.lines().filter(|line| line.contains("sysctl -w ")) {
        b.run(warning.capture("(sysctl -w [^`]*)"));
    }
    assert_eq!(b.json("lnetctl config check --networks tcp(rail0,rail1)")["warnings"], json!([]));
    assert_eq!(sources(), ["10.82.0.10@tcp", "10.82.0.11@tcp"]);
}

/// In a folder with no room, the command fails and leaves that file as it was.
#[track_caller]
fn fails_on_a_full_disk(lab: &Lab, host: &Host, file: &str, line: &str) {
    let disk = host.path(lab.make_folder("disk").to_str().unwrap());
    host.run("mount -t tmpfs -o size=16k none disk");
    fs::write(disk.join(file), "old").unwrap();
    fs::write(disk.join("fill"), vec![0; 1 << 20]).unwrap_err();
    host.under("env --chdir disk").fails(1, 60, "No space left", line);
    assert_eq!(fs::read_to_string(disk.join(file)).unwrap(), "old");
    assert_eq!(entries(disk).len(), 2);
}

fn files_are_replaced_whole_or_not_at_all(lab: &Lab) {
    let (_, b) = hosts(lab);
    let server = b.serve(SERVE);
    b.run("lnetctl route add --net o2ib --gateway 10.77.0.[10-250]@tcp");
    let whole = b.run("lnetctl export");
    fails_on_a_full_disk(lab, &b, "saved.yaml", "lnet export saved.yaml");
    fails_on_a_full_disk(lab, &b, "lnet.1", "lnet man --directory .");
    lab.write("kept.yaml", "old");
    b.under("prlimit --fsize=1000").fails(1, 10, "too large", "lnet export kept.yaml");
    assert_eq!(lab.read("kept.yaml"), "old");

    chown(lab.path("kept.yaml"), Some(NOBODY), Some(NOBODY - 1)).unwrap();
    lab.set_mode("kept.yaml", 0o640);
    symlink("kept.yaml", lab.path("link")).unwrap();
    symlink("absent.yaml", lab.path("dangling")).unwrap();
    b.run("lnetctl export link");
    b.run("lnetctl export dangling");
    let kept = fs::metadata(lab.path("kept.yaml")).unwrap();
    assert_eq!((kept.uid(), kept.gid(), kept.mode() & 0o7777), (NOBODY, NOBODY - 1, 0o640));
    assert_eq!(lab.read("kept.yaml"), whole);
    assert_eq!(lab.read("absent.yaml"), whole);

    let shell = b.under("bash -o pipefail -c");
    assert_eq!(shell.run("'lnetctl export /dev/stdout | cat'"), whole);
    assert_eq!(shell.run("'lnetctl export /dev/fd/3 3>&1 | cat'"), whole);
    shell.run("'lnetctl export /dev/fd/3 3>>kept.yaml'");
    assert_eq!(lab.read("kept.yaml"), whole.repeat(2));
    let convert = "config convert --networks tcp --to toml";
    for words in ["export", "net show", convert, "man", "completions bash", "--help", "--version"] {
        shell.fails(1, 10, "No space left", format!("'lnet {words} >/dev/full'"));
    }
    server.stop();
}

fn a_restart_from_an_export_is_no_more_open(lab: &Lab) {
    let (a, b) = hosts(lab);
    let sorted = |text: String| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let closed = r#"
        networks = "tcp(ens2)"
        [lnet]
        allow = ["10.77.0.9@tcp"]
        nat = ["10.77.0.9@tcp"]
        consoles = []
        accept = "secure"
        max_peers = 7
    "#;
    lab.write("closed.toml", closed);
    let server = b.serve("lnet serve --config closed.toml");
    b.run("lnetctl export export");
    server.stop();
    lab.write("converted", b.run("lnet config convert closed.toml --to modprobe"));

    for file in ["export", "converted"] {
        let server = b.serve(format!("lnet serve --config {file}"));
        a.fails(1, 10, "add 10.77.0.1@tcp to .allow.", "lnet ping 10.77.0.2@tcp");
        a.user().fails(1, 10, "below 1024", "lnet ping 10.77.0.2@tcp");
        assert_eq!(sorted(b.run("lnetctl export")), sorted(lab.read("export")));
        b.run("lnetctl net del --net tcp");
        b.fails(2, 10, "has no network", "lnetctl export");
        server.stop();
    }
}

fn a_reload_of_a_config_that_was_cut_short_is_refused(lab: &Lab) {
    let (a, b) = hosts(lab);
    let lines =
        ["# site\n", "networks = \"tcp(ens3)\"\n", "[lnet]\n", "allow = [\"10.78.0.9@tcp\"]\n"];
    lab.write("lnet.toml", lines.concat());
    let server = b.serve("lnet serve --config lnet.toml");
    b.run("lnetctl route add --net o2ib --gateway 10.78.0.9@tcp");
    let before = b.run("lnetctl export");
    for kept in [3, 2, 1, 0] {
        lab.write("lnet.toml", lines[..kept].concat());
        b.fails(2, 10, "no longer holds|is gone", "lnetctl reload");
    }
    server.signal(SIGHUP);
    logs(&server, 5, "^error: not reloaded");
    assert_eq!(b.run("lnetctl export"), before);
    b.fails(2, 10, "is empty", "lnet serve --config lnet.toml");

    lab.write("lnet.toml", lines.concat().replace("0.9@", "0.1@"));
    b.run("lnetctl reload");
    a.run("lnet ping 10.78.0.2@tcp");
    server.stop();
}

fn a_command_to_a_stopped_server_times_out_and_never_applies(lab: &Lab) {
    let (_, b) = hosts(lab);
    let server = b.serve(SERVE);
    server.freeze();
    b.fails(1, 20, "was not carried out", "lnetctl peer add --prim_nid 10.77.0.99@tcp");
    server.signal(SIGCONT);
    b.run("lnetctl peer list").must_lack("10.77.0.99");
    server.stop();
}

fn a_public_address_is_used_only_when_named(lab: &Lab) {
    let (_, b) = hosts(lab);
    add_interface(&b, "wan", "203.0.113.5/24");
    b.add_address("wan-peer", "2001:db8::5/64");
    lab.write("lnet.conf", "# nothing but comments\n");
    let server = b.serve("lnet serve --config lnet.conf");
    b.run("lnetctl reload");
    b.run("ss -Htln").must_lack("203.0.113.5|2001:db8");
    logs(&server, 2, "^note: left out wan");
    let networks = server.output().capture("^note: left out wan,.*--networks ('.*')");
    server.stop();

    let server = b.serve(format!("lnet serve --networks {networks}"));
    server.output().must_have("^ready.* 10.77.0.2@tcp.* 203.0.113.5@tcp");
    server.stop();
}

fn an_interface_that_is_made_again_is_served_again(lab: &Lab) {
    let (a, b) = hosts(lab);
    let make_link = || join(&a, &b, "again", ["10.79.0.1/24", "10.79.0.2/24"]);
    make_link();
    a.serve("lnet serve --networks tcp(again)");
    b.user().serve("lnet serve --networks tcp(again)");
    for _ in 0..3 {
        a.run("lnet discover 9880-10.79.0.2@tcp");
        b.delete_link("again");
        make_link();
        within(2, || a.succeeds("lnet ping 10.79.0.2@tcp"));
    }
}

fn low_ports_are_held_only_where_they_are_needed(lab: &Lab) {
    let (a, b) = hosts(lab);
    let low_ports_towards = |accept: &str| {
        lab.write("lnet.conf", format!("options lnet networks=tcp(ens2) accept={accept}\n"));
        let server = b.serve("lnet serve --config lnet.conf");
        a.run("lnet discover 10.77.0.2@tcp");
        let low = "sport < :988 or ( sport > :988 and sport < :1024 )";
        let sockets = a.run(format!("ss -Htn state established '{low}'"));
        server.stop();
        sockets.lines().count()
    };
    a.serve(format!("{SERVE} --pid 7001"));
    assert_eq!(low_ports_towards("all"), 0);
    assert!(low_ports_towards("secure") > 0);
}
