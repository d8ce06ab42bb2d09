//! Commands from scripts for Lustre's lst, lnetctl and lctl, run through `lnet links`.
//! The layouts are those that Lustre's tools print.

use std::path::Path;

use crate::{Test, fixture::*};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(only_its_own_script_ends_a_session),
        test!(dead_and_busy_nodes_fail_a_group),
        test!(batches_are_listed_and_queried),
        test!(lnetctl_takes_short_and_abbreviated_options),
        test!(unconfigure_leaves_every_network),
        test!(a_ping_leaves_from_its_source),
        test!(health_is_set_and_failures_are_counted),
        test!(lctl_has_its_lnet_verbs),
        test!(the_links_stand_in_for_the_module_and_replace_no_file),
        test!(lists_take_spaces_and_any_case),
    ]
}

const NEAR: &str = "10.77.0.1@tcp";
const FAR: &str = "10.77.0.2@tcp";
const HEADING: &str = "\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL";

/// The pair, with the links on its PATH.
fn hosts(lab: &Lab) -> (Host, Host) {
    let (a, b) = lab.pair();
    a.run("ip address add 10.77.0.11/24 dev ens2 label ens2:1");
    let links = a.run(format!("lnet links {}", lab.path("links").display()));
    let links = Path::new(links.trim_end());
    (a.preferring(links), b.preferring(links))
}

/// Those hosts as a script sees them, and the server that runs on each.
fn start(lab: &Lab) -> ((Host, Host), [Process; 2]) {
    let (a, b) = hosts(lab);
    let servers = [&a, &b].map(|host| host.serve("lnet serve --networks tcp(ens2)"));
    ((a.env("LST_SESSION", 71), b.env("LST_SESSION", 71)), servers)
}

fn only_its_own_script_ends_a_session(lab: &Lab) {
    let ((script, _), _) = start(lab);
    let outsider = script.under("env --unset LST_SESSION");
    script.run("lst new_session forgotten");
    outsider.run("lst show_session").must_have("^forgotten ID: .*, KEY: 71 ");
    outsider.fails(1, 5, "another script.*show_session", "lst end_session");
    script.env("LST_SESSION", 72).fails(1, 5, "another script", "lst end_session");
    script.run("lst end_session");
    outsider.fails(1, 5, "no session", "lst show_session");
}

fn dead_and_busy_nodes_fail_a_group(lab: &Lab) {
    let ((a, b), _) = start(lab);
    a.run("lst new_session");
    a.fails(1, 30, "10.77.0.3@tcp", "lst add_group gone 10.77.0.3@tcp");
    assert_eq!(a.run("lst list_group"), "Total 0 groups\n");
    b.run("lst new_session theirs");
    b.run(format!("lst add_group own {FAR}"));
    a.fails(1, 30, "2 of the nodes", "lst add_group all 10.77.0.[1-3]@tcp");
    assert_eq!(a.run("lst list_group all absent"), format!("{HEADING}\n\t1\t1\t1\t0\t3\tall\n"));
    assert_eq!(
        a.run("lst list_group --busy all"),
        format!("Group [ all ]\n\t12345-{FAR}: Busy\nTotal 1 nodes [ all ]\n")
    );
    a.fails(1, 5, &format!("{FAR} is not in the session"), "lst add_test --from all --to all ping");
    b.run("lst end_session");
    a.run("lst update_group all --clean DOWN");
    a.run("lst update_group all --refresh");
    assert_eq!(a.run("lst list_group all"), format!("{HEADING}\n\t2\t0\t0\t0\t2\tall\n"));
    a.run(format!("lst update_group all --remove {FAR}"));
    a.run(format!("lst ping --nodes {FAR}")).must_have("Unknown");
    assert_eq!(a.run("lst del_group all"), "Group is deleted\n");
    a.run("lst show_session").must_have("NODES: 0$");
}

fn batches_are_listed_and_queried(lab: &Lab) {
    let ((a, _), _) = start(lab);
    a.run("lst new_session");
    a.run(format!("lst add_group near {NEAR}"));
    a.run(format!("lst add_group far {FAR}"));
    a.run("lst add_batch one");
    let add_test = "lst add_test --batch one --from near --to far";
    a.fails(2, 5, "off=8. is not supported", format!("{add_test} brw off=8"));
    a.run(format!("{add_test} --conc 2 ping"));
    a.fails(1, 5, "a test uses", "lst del_group far");

    assert_eq!(a.run("lst list_batch"), "1) batch\n2) one\nTotal 2 batches\n");
    let counts = format!("{HEADING}\nclient\t1\t0\t0\t0\t1\nserver\t1\t0\t0\t0\t1\n");
    let test = "\tTest 1(ping) (loop: -1, concurrency: 2)";
    assert_eq!(
        a.run("lst list_batch one"),
        format!("Batch: one Tests: 1 State: 176\n{counts}{test}\n{counts}")
    );
    assert_eq!(
        a.run("lst list_batch one --server --active"),
        format!("\t12345-{FAR}: Active\nTotal 1 nodes\n")
    );

    assert_eq!(a.run("lst query one"), "one [0] is stopped\n");
    a.run("lst run one");
    assert_eq!(a.run("lst query one --all"), format!("12345-{NEAR} [Active]: Running\n"));
    assert_eq!(a.run("lst query one --loop 2 --delay 1"), "one [0] is running\n".repeat(2));
    assert_eq!(a.run("lst query one --test 1"), "one [1] is running\n");
    a.fails(2, 5, "no test 2", "lst query one --test 2");
    a.run("lst stop one");
    assert_eq!(a.run("lst query one --idle"), format!("12345-{NEAR} [Active]: Idle\n"));
}

fn lnetctl_takes_short_and_abbreviated_options(lab: &Lab) {
    let ((a, _), _) = start(lab);
    a.run(format!("lnetctl route add --net o2ib5 --gateway {FAR} --prio 3"));
    a.run(format!("lnetctl route add -n o2ib6 -g {FAR} -c 2 -p 1"));
    let routes = &a.json("lnetctl route show -v")["route"];
    assert_eq!(routes.each("net"), json!(["o2ib5", "o2ib6"]));
    assert_eq!(routes.each("hop"), json!([-1, 2]));
    assert_eq!(routes.each("priority"), json!([3, 1]));

    a.run(format!("lnetctl net set --nid {NEAR} --conns 2"));
    let nets = &a.json("lnetctl net show --verbose=2")["net"];
    let ni = &nets[1]["local NI(s)"][0];
    assert_eq!(ni["lnd tunables"]["conns_per_peer"], 2);
    ni["CPT"].text().must_have(r"^\[0");
    assert!(ni.get("dev cpt").is_some());
    for ni in nets.list().iter().flat_map(|net| net["local NI(s)"].list()) {
        assert_eq!(ni["tunables"].as_object().unwrap().len(), 4);
        assert!(!ni["statistics"]["send_count"].is_null());
    }
    // What is shown can be read back.
    a.feed(&a.run("lnetctl net show -v4"), "lnetctl import");
}

fn unconfigure_leaves_every_network(lab: &Lab) {
    let ((a, b), _) = start(lab);
    a.run(format!("lnetctl route add --net o2ib5 --gateway {FAR}"));
    a.run(format!("lnetctl discover {FAR}"));
    a.run("lnetctl lnet unconfigure");
    a.run("lnetctl lnet configure");
    assert_eq!(a.run("lctl list_nids all"), "0@lo\n");
    assert_eq!(a.run("lnetctl route show").trim_end(), "");
    assert_eq!(a.run("lnetctl peer show").trim_end(), "");
    b.fails(1, 10, "nobody listens", format!("lnet ping {NEAR}"));
    a.run("lnetctl net add --net tcp3 --if ens2");
    assert_eq!(a.run("lctl list_nids"), "10.77.0.1@tcp3\n");
    a.run("lctl network down");
    assert_eq!(a.run("lctl net up"), "LNET configured\n");
    b.run(format!("lnet ping {NEAR}"));
}

fn a_ping_leaves_from_its_source(lab: &Lab) {
    let ((a, _), _) = start(lab);
    a.run("lnetctl net add --net tcp --if ens2:1");
    let answer = a.run(format!("lnetctl ping --source 10.77.0.11@tcp {FAR}"));
    answer.must_have(&format!("primary nid: {FAR}"));
    let nis = &a.json("lnetctl net show -v --net tcp")["net"][0]["local NI(s)"];
    let has_sent = nis.list().iter().map(|ni| ni["statistics"]["send_count"].number() > 0.0);
    assert_eq!(has_sent.collect::<Vec<_>>(), [false, true]);
    assert!(!a.succeeds(format!("lnetctl ping --source 10.77.0.12@tcp {FAR}")));
}

fn health_is_set_and_failures_are_counted(lab: &Lab) {
    let ((a, _), [_, far_server]) = start(lab);
    a.run("lnetctl set health_sensitivity 1");
    a.run(format!("lnetctl discover {FAR}"));
    // The answer restores the health of a peer's only path, at the node's next tick of 100 ms.
    sleep(1.0);
    a.run(format!("lnetctl peer set --nid {FAR} --health 100"));
    a.run("lnetctl debug recovery --peer").must_have(&format!("nid-0: {FAR}"));
    a.run("lnetctl peer set --all --health 1000");
    let ni = &a.json("lnetctl peer show -v")["peer"][0]["peer ni"][0];
    assert_eq!(ni["health stats"]["health value"], 1000);
    assert!(ni["available_tx_credits"].number() > 0.0);

    far_server.stop();
    assert!(!a.succeeds(format!("lnetctl ping {FAR}")));
    let statistics = &a.json("lnetctl stats show")["statistics"];
    assert!(statistics["remote_dropped_count"].number() > 0.0);
    assert_eq!(statistics["local_no_route_count"], 0);
    assert_eq!(statistics["msgs_alloc"], 0);
    assert!(statistics.get("msgs_max").is_some());
}

fn lctl_has_its_lnet_verbs(lab: &Lab) {
    let ((a, _), [server, _]) = start(lab);
    assert_eq!(a.run("lctl list_nids"), format!("{NEAR}\n"));
    assert_eq!(a.run(format!("lctl which_nid 10.1.0.2@o2ib {FAR}")), format!("{FAR}\n"));
    assert_eq!(a.run("lctl ping 10.77.0.2"), format!("12345-0@lo\n12345-{FAR}\n"));
    a.run("lctl --net tcp peer_list").must_have(&format!("^12345-{FAR} .*10.77.0.1->10.77.0.2"));
    a.run(format!("lctl --net tcp8 add_route {FAR} 2 3"));
    let route = "^net {15}tcp8 hops 2 gw {20}10.77.0.2@tcp (up|down) pri 3$";
    a.run("lctl show_route").must_have(route);
    assert_eq!(a.run("lctl which_nid 10.1.0.2@o2ib 10.1.0.2@tcp8"), "10.1.0.2@tcp8\n");
    a.run(format!("lctl del_route {FAR}"));
    assert_eq!(a.run("lctl route_list").trim_end(), "");
    a.run("lctl mark 'Start LST'");
    server.output().must_have("^mark: Start LST$");
    a.fails(2, 5, "get_param. is not one of", "lctl get_param -n version");
}

fn the_links_stand_in_for_the_module_and_replace_no_file(lab: &Lab) {
    let (a, _) = hosts(lab);
    a.finish("lsmod").output().must_lack("lnet_selftest");
    a.serve("lnet serve --networks tcp(ens2)");
    a.finish("lsmod").output().must_have("^lnet_selftest ");
    a.run("lnet links links");
    lab.make_folder("taken");
    lab.write("taken/lst", "mine");
    a.fails(2, 5, "cannot make links", "lnet links taken");
    assert_eq!(lab.read("taken/lst"), "mine");
}

fn lists_take_spaces_and_any_case(lab: &Lab) {
    let ((a, _), _) = start(lab);
    let lists = "--test 'Write, READ' --size '4k, 8K' --concurrency '1, 2' --check Full";
    let report = a.json(format!("lnet selftest --to 10.77.0.2@TCP {lists} --duration 20ms"));
    assert_eq!(report["runs"].list().len(), 8);
    let options = "--pattern All-To-All --threshold 0% --size 4K --duration 50ms";
    a.json(format!("lnet survey '{NEAR}, {FAR}' {options}"));
    a.run("lnetctl fault drop add -r 1 -p '10, 11' -m 'PUT, get'");
}
