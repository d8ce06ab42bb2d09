//! `--ssh` against a real sshd on each of up to 64 hosts that have no lnet.

use std::{fs, path::PathBuf};

use crate::{
    Test,
    fixture::{
        cluster::{Cluster, configure_ssh, finds, start_sshd},
        topology::carries,
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(names_stay_names),
        test!(names_the_slow_and_the_unreachable_host).alone(),
        test!(a_selftest_takes_the_fabric),
        test!(nodes_obey_only_their_run_and_end_with_it).alone(),
        test!(the_doctor_folds_equal_findings).alone(),
        test!(ping_and_the_doctor_take_lists),
        test!(surveys_64_hosts).alone(),
    ]
}

fn names_the_slow_and_the_unreachable_host(lab: &Lab) {
    let cluster = cluster_with_sshd(lab, 1..=6);
    cluster.limit(3, "20mbit");
    let list =
        "\u{feff}# the rack\r\nnode[1-3]\r\n\r\nnode4, node5  # two\r\nnode6\r\nnode7\r\nlocked";
    lab.write("hosts", list);
    let options = "--ssh --size 64K --duration 200ms --threshold 40% --json";
    let survey = cluster.hub.start(format!("lnet survey ^hosts {options}"));
    let nodes = &finds(&["node3:slow", "node7:down", "locked:down"], &survey)["nodes"];
    let nids: Vec<_> = nodes.list().iter().filter_map(|node| node["nid"].as_str()).collect();
    assert!(nids.len() == 6 && nids.iter().all(|nid| nid.has("^10.81.0.[1-6]@tcp$")));
    nodes[6]["reason"].text().must_have("^ssh cannot start a node there: .*No route to host");
    nodes[7]["reason"].text().must_have("Permission denied");
    within(10, || is_clean(lab, &cluster));
}

fn surveys_64_hosts(lab: &Lab) {
    let cluster = cluster_with_sshd(lab, (1..=6).chain(11..=68));
    let survey = "lnet survey ^- --ssh --test ping --partners 2 --duration 200ms --threshold 0 \
        --arrival 60s --timeout 20s --json";
    let report = finds(&[], &cluster.hub.limited_to(120).finish_with("node[1-6,11-68]\n", survey));
    assert_eq!(report["nodes"].list().len(), 64);
    assert!(report["flows"].list().len() >= 64);
    within(10, || is_clean(lab, &cluster));
}

fn a_selftest_takes_the_fabric(lab: &Lab) {
    const SELFTEST: &str = "lnet selftest --ssh --test write --size 64K --duration 300ms";
    let cluster = cluster_with_sshd(lab, [1, 2, 5]);
    let hub = &cluster.hub;
    let report = hub.json(format!("{SELFTEST} --to node2"));
    all_clean(&report);
    report["runs"][0]["to"][0].text().must_have("-10.81.0.2@tcp$");
    assert!(!report["runs"][0]["cpu"]["server"].is_null());

    // The hub leaves the fabric, and the first client is the console.
    hub.run("ip address delete 10.81.0.9/24 dev ens2");
    let remote = hub.finish(format!("{SELFTEST} --from node1 --to node5 --interval 100ms --json"));
    let report = remote.succeeds().document();
    all_clean(&report);
    report["runs"][0]["from"][0].text().must_have("-10.81.0.1@tcp$");
    assert!(report["runs"][0]["mib_per_s"].number() < 30.0);
    remote.errors().must_have("tcp write of 64 KiB, 0.00-");
    let output = hub.merged().finish(format!("{SELFTEST} --to node2")).output();
    output.must_have("warning: tcp in 10.80.0.0/24 is the network that ssh uses");

    // A config travels with the command.
    let report = hub.json(format!("{SELFTEST} --from node1 --to node2 --networks tcp3(mgmt)"));
    report["runs"][0]["to"][0].text().must_have("-10.80.0.2@tcp3$");
    hub.fails(1, 30, "node7: ssh cannot start a node there", "lnet selftest --to node7 --ssh");
    within(10, || is_clean(lab, &cluster));
}

fn nodes_obey_only_their_run_and_end_with_it(lab: &Lab) {
    let cluster = cluster_with_sshd(lab, 4..=5);
    let start_a_long_survey = || {
        let console =
            cluster.hub.start("lnet survey node[4-5] --ssh --size 64K --duration 1m --json");
        cluster.port(4, 30);
        cluster.port(5, 30);
        console
    };
    let console = start_a_long_survey();
    let listener = cluster.nodes[&5].run("ss -Htlnp src 10.81.0.5").capture(r"pid=(\d+)");
    assert_eq!(fs::read_link(format!("/proc/{listener}/exe")).unwrap(), lab.path("installed/lnet"));
    assert_eq!(files_left(lab, &cluster), [] as [PathBuf; 0]);
    let stranger =
        format!("lnet selftest --to {}-10.81.0.4@tcp --test ping --force", cluster.port(4, 30));
    carries(&cluster.nodes[&4], "ens2", 1);
    cluster.hub.fails(1, 30, "does not trust", stranger);
    console.end_with(SIGKILL);
    within(20, || is_clean(lab, &cluster));

    let console = start_a_long_survey();
    sleep(1.0);
    console.end_with(SIGTERM);
    assert_eq!(console.document()["interrupted"], true);
    within(10, || is_clean(lab, &cluster));
}

fn the_doctor_folds_equal_findings(lab: &Lab) {
    let cluster = cluster_with_sshd(lab, 1..=6);
    cluster.unplug(4);
    let report = cluster.hub.json_with_status(1, "lnet doctor node[1-7] --ssh --timeout 2s");
    report.names("ssh", "fail", "^node7: ssh cannot start a node there");
    report.names("peer", "fail", "^node4: connect: 10.81.0.4 does not answer ARP on ens2");
    let findings = report["checks"].find("id", "peer")["findings"].list();
    let large = findings.iter().filter(|it| it["found"].text().starts_with("large transfer"));
    let hosts: Value = large.map(|finding| finding["hosts"].clone()).collect();
    assert_eq!(hosts, json!([["node1", "node2", "node3", "node5", "node6"]]));
    let port = report["checks"].find("id", "port");
    port["found"].text().must_have(r"^node\[1-6\]: TCP port 988 is free");
    within(10, || is_clean(lab, &cluster));
}

fn ping_and_the_doctor_take_lists(lab: &Lab) {
    let Cluster { hub, nodes } = Cluster::new(lab, 1..=4);
    for number in [1, 2] {
        nodes[&number].serve("lnet serve --networks tcp(ens2)");
    }
    let peers = &hub.json_with_status(1, "lnet ping 10.81.0.[1-4]@tcp")["peers"];
    let summary = |it: &Value| json!([it["target"], it["primary_nid"], it.get("error").is_some()]);
    assert_eq!(summary(&peers[1]), json!(["10.81.0.2@tcp", "10.81.0.2@tcp", false]));
    assert_eq!(summary(&peers[3]), json!(["10.81.0.4@tcp", null, true]));
    hub.run("lnet ping 10.81.0.1@TCP 10.81.0.2").must_have("^2 of 2 answered$");
    let report = hub.json_with_status(1, "lnet doctor 10.81.0.[1-4]@tcp");
    report.names("peer", "fail", r"^10.81.0.\[3-4\]@tcp: connect: [^;]*HOST");
}

fn names_stay_names(lab: &Lab) {
    const SSH: &str = r#"--ssh="'./other shell'""#;
    let hub = Cluster::new(lab, [1]).hub;
    hub.feed("#!/bin/sh\necho \"$#: $1\" >>called\n", "install /dev/stdin 'other shell'");
    hub.fails(2, 10, "not a host for ssh", format!("lnet survey {SSH} -- -oProxyCommand=x node1"));
    hub.fails(2, 10, "not a host for ssh", format!("lnet doctor {SSH} 'a;touch$IFS/x'"));
    assert!(!lab.path("called").exists());
    hub.fails(1, 10, "ended at once", format!("lnet selftest {SSH} --to node1"));
    lab.read("called").must_have("^2: node1$");
    hub.fails(2, 10, "cannot run .no-such-ssh", "lnet survey node[1-2] --ssh=no-such-ssh");
    hub.fails(2, 10, "cannot read", "lnet survey ^absent --ssh");
}

/// Only ssh's config knows the hosts' names, which include the absent `node7`, and `locked`, where
/// the login fails. Node 2 talks at login, node 5 has lnet installed, and node 6 may run nothing
/// from its TMPDIR.
fn cluster_with_sshd(lab: &Lab, numbers: impl IntoIterator<Item = u8>) -> Cluster {
    let cluster = Cluster::new(lab, numbers);
    let mut config =
        "RequestTTY force\nHost locked\nHostName 10.80.0.1\nUser no-such-user\n".to_owned();
    for number in cluster.nodes.keys().chain(&[7]) {
        config += &format!("Host node{number}\nHostName 10.80.0.{number}\n");
    }
    configure_ssh(lab, &cluster.hub, &config);

    for (number, node) in &cluster.nodes {
        let temporary = lab.make_folder(&format!("tmp-{number}"));
        let mut options = format!("-o SetEnv=TMPDIR={}", temporary.display());
        match number {
            2 => options += r#" -o 'ForceCommand=echo welcome; eval "$SSH_ORIGINAL_COMMAND"'"#,
            5 => {
                let installed = lab.make_folder("installed");
                fs::hard_link(lab.program("lnet"), installed.join("lnet")).unwrap();
                options = format!("-o SetEnv=PATH={}:/usr/bin:/bin", installed.display());
            }
            6 => _ = node.run("mount -t tmpfs -o noexec none tmp-6"),
            _ => {}
        }
        start_sshd(lab, node, &options);
    }
    cluster
}

/// Each node has only its sshd, the hub has nothing, and no file is left.
fn is_clean(lab: &Lab, cluster: &Cluster) -> bool {
    cluster.nodes.values().all(|node| node.processes().len() == 1)
        && cluster.hub.processes().is_empty()
        && files_left(lab, cluster).is_empty()
}

fn files_left(lab: &Lab, cluster: &Cluster) -> Vec<PathBuf> {
    let mut files = entries(cluster.hub.path("/dev/shm"));
    for (number, node) in &cluster.nodes {
        files.extend(entries(node.path(lab.path(format!("tmp-{number}")).to_str().unwrap())));
        files.extend(entries(node.path("/dev/shm")));
    }
    files
}
