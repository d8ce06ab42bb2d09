//! Surveys of eight hosts: against running servers, and under a real Slurm.

use crate::{
    Test,
    fixture::{
        cluster::{Cluster, finds},
        topology::carries,
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    let with_servers = [
        test!(refuses_bad_input),
        test!(names_the_slow_and_the_dead_host).alone(),
        test!(draws_many_to_one).alone(),
    ];
    let under_slurm = [
        test!(srun_needs_no_root_daemon_or_list).alone(),
        test!(only_rank_0_prints),
        test!(two_jobs_share_nodes).alone(),
        test!(a_rank_that_never_arrives_is_named),
        test!(rank_0_can_be_the_dead_one),
        test!(ranks_obey_only_their_own_job),
        test!(an_interrupt_prints_what_was_measured),
    ];
    let under_slurm = under_slurm.map(|test| test.needs(&["slurmctld", "slurmd", "srun"]));
    with_servers.into_iter().chain(under_slurm).collect()
}

/// A busy test host slows flows too, so the threshold lies far from both the sound and the slow.
const BRIEF: &str = "--size 64K --duration 200ms --threshold 40 --timeout 3s";
/// For tests that judge no speed.
const LAX: &str = "--size 64K --duration 200ms --threshold 0 --timeout 3s";

fn start_servers(cluster: &Cluster, count: usize) {
    for node in cluster.nodes.values().take(count) {
        node.user().serve("lnet serve --networks tcp(ens2)");
    }
}

fn refuses_bad_input(lab: &Lab) {
    let hub = Cluster::new(lab, 1..=2).hub;
    let refuses = |line: &str, reason| hub.fails(2, 10, reason, format!("lnet survey {line}"));
    refuses("", "srun -N 8");
    refuses("10.81.0.1@tcp 10.81.0.1@tcp", "two nodes or more");
    refuses("10.81.0.[1-2]@tcp --into node1", "not among the nodes");
    refuses("10.81.0.[1-2]@tcp --pattern all-to-all --partners 2", "only for pairs");
    refuses("10.81.0.[1-2]@tcp --concurrency 0", "concurrency of 0");
}

fn names_the_slow_and_the_dead_host(lab: &Lab) {
    let cluster = Cluster::new(lab, 1..=8);
    start_servers(&cluster, 8);
    cluster.limit(3, "20mbit");
    cluster.unplug(6);
    let survey = cluster.hub.user().start(format!("lnet survey 10.81.0.[1-8]@tcp {BRIEF} --json"));
    let report = finds(&["10.81.0.3@tcp:slow", "10.81.0.6@tcp:down"], &survey);
    assert_eq!(report["flows"].list().len(), 7 * 6);
    let slow = &report["nodes"][2];
    slow["reason"].text().must_have("^sends at [0-9.]+ MiB/s, [0-9]+% of the typical rate$");
    // The links' own 23.8 and 2.4 MiB/s bound the figures, give or take a burst.
    assert!(report["typical"].number() < 30.0 && slow["send"].number() < 4.0);
}

fn draws_many_to_one(lab: &Lab) {
    let cluster = Cluster::new(lab, 1..=5);
    start_servers(&cluster, 4);
    cluster.limit(4, "20mbit");
    let options = "--into 10.81.0.2@tcp --size 64K --threshold 40 --duration 2s";
    let table = cluster.hub.finish(format!("lnet survey 10.81.0.[1-5]@tcp {options}")).output();
    table.must_have(r"^4 10.81.0.4@tcp +[0-9.]+\* +- +slow$");
    table.must_have("^In all: [0-9.]+ MiB/s into 10.81.0.2@tcp");
    table.must_have("^down: 10.81.0.5@tcp: ");
}

fn srun_needs_no_root_daemon_or_list(lab: &Lab) {
    let Slurm { cluster, srun, .. } = Slurm::start(lab, 1..=8);
    cluster.limit(3, "20mbit");
    cluster.hub.set_link("ens2-6", "down");
    within(30, || !cluster.nodes[&6].is_up("ens2"));
    let survey = srun.start(format!("-N 8 lnet survey {BRIEF} --json"));
    let nodes = &finds(&["node3:slow", "node6:down"], &survey)["nodes"];
    let nids: Vec<_> = nodes.list().iter().filter_map(|node| node["nid"].as_str()).collect();
    assert!(nids.len() == 7 && nids.iter().all(|nid| nid.has("^10.81.0.[1-8]@tcp$")));
    let reason = "it has no interface up for tcp in 10.81.0.0/24";
    assert_eq!(nodes.find("name", "node6")["reason"], reason);
}

fn only_rank_0_prints(lab: &Lab) {
    let srun = Slurm::start(lab, 1..=3).srun.merged();
    let ranks = "-w node[1-3] --ntasks-per-node 2 --label";
    let output = srun.finish(format!("{ranks} lnet survey {LAX} --test ping")).output();
    output.must_have("^0: No node or pair stands out");
    assert_eq!(output.count("^0: "), output.lines().count());
}

fn two_jobs_share_nodes(lab: &Lab) {
    let Slurm { admin, srun, .. } = Slurm::start(lab, 1..=4);
    let jobs =
        [(); 2].map(|()| srun.start("-w node[1-4] lnet survey --size 64K --threshold 0 --json"));
    within(30, || admin.run("squeue -h -t running").lines().count() == 2);
    for job in jobs {
        assert_eq!(job.succeeds().document()["flows"].list().len(), 12);
    }
}

fn a_rank_that_never_arrives_is_named(lab: &Lab) {
    const SURVEY_EXCEPT_ON: &str =
        r#"sh -c '[ "$SLURMD_NODENAME" = "$0" ] || exec lnet survey "$@"'"#;
    let srun = Slurm::start(lab, [1, 2, 3, 4, 8]).srun;
    let survey = srun
        .start(format!("-w alias8,node[1-2] {SURVEY_EXCEPT_ON} node2 {LAX} --arrival 8s --json"));
    let nodes = &finds(&["node2:down"], &survey)["nodes"];
    assert_eq!(nodes[0]["name"], "alias8");
    nodes[2]["reason"].text().must_have("did not reach rank 0 within 8s");
    let leaderless = format!("-w node[1-4] {SURVEY_EXCEPT_ON} node1 --arrival 500ms");
    srun.fails(1, 60, "rank 0 on node1 did not answer", leaderless);
}

fn rank_0_can_be_the_dead_one(lab: &Lab) {
    let Slurm { cluster, srun, .. } = Slurm::start(lab, 1..=3);
    cluster.unplug(1);
    let survey = srun.start(format!("-w node[1-3] lnet survey {LAX} --networks tcp(ens2) --json"));
    let report = finds(&["node1:down"], &survey);
    assert_eq!(report["flows"].list().len(), 2);
    report["notes"][0].text().must_have("console ran on node2");
}

fn ranks_obey_only_their_own_job(lab: &Lab) {
    let Slurm { cluster, admin, srun } = Slurm::start(lab, 1..=2);
    let job = srun.start("-w node[1-2] --job-name own lnet survey --size 64K --duration 1m");
    let rank = format!("{}-10.81.0.2@tcp", cluster.port(2, 60));
    // A rank listens before it answers selftest requests.
    carries(&cluster.nodes[&2], "ens2", 1);
    // Another host of the subnet, and other processes on the job's own hosts.
    for host in [&cluster.hub, &cluster.nodes[&1], &cluster.nodes[&2]] {
        let selftest = format!("lnet selftest --to {rank} --test ping --duration 100ms --force");
        host.fails(1, 30, "does not trust", selftest);
    }
    admin.run("scancel --name own --signal INT");
    job.succeeds();
}

fn an_interrupt_prints_what_was_measured(lab: &Lab) {
    let Slurm { admin, srun, .. } = Slurm::start(lab, 1..=4);
    let survey = "lnet survey --size 64K --threshold 0 --duration 3s --json";
    let job = srun.start(format!("-w node[1-4] --job-name long {survey}"));
    within(60, || job.errors().has("^round"));
    admin.run("scancel --name long --signal INT");
    let report = job.succeeds().document();
    assert_eq!(report["interrupted"], true);
    assert!(!report["flows"].list().is_empty());
    assert!(report["nodes"].list().iter().all(|node| node["status"] == "ok"));
}

/// A cluster whose host names resolve to the management network, with slurmctld on the hub.
struct Slurm {
    cluster: Cluster,
    /// The hub, for Slurm's commands.
    admin: Host,
    /// The hub, where a command is an ordinary user's arguments for `srun`.
    srun: Host,
}

impl Slurm {
    /// Starts slurmd on these nodes, of the eight that Slurm knows.
    fn start(lab: &Lab, numbers: impl IntoIterator<Item = u8>) -> Self {
        let cluster = Cluster::new(lab, numbers);
        for number in 1..=9 {
            lab.resolve(&format!("node{number}"), &format!("10.80.0.{number}"));
        }
        let folder = lab.make_folder("slurm").display().to_string();
        lab.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        lab.write("slurm.conf", include_str!("slurm.conf").replace("FOLDER", &folder));
        let configured = |host: &Host| host.env("SLURM_CONF", lab.path("slurm.conf").display());

        // Each daemon has processes of its own, and a shell that reaps them.
        let start = |host: &Host, number: u8, daemon: &str| {
            host.run(format!("hostname node{number}"));
            configured(host)
                .under("unshare --pid --fork --kill-child --mount-proc")
                .merged()
                .start(format!("bash -c '{daemon} -D; exit'"))
        };
        start(&cluster.hub, 9, "slurmctld").prints(90, "Running as primary");
        for (&number, node) in &cluster.nodes {
            start(node, number, "slurmd");
        }
        let admin = configured(&cluster.hub);
        within(90, || {
            sleep(0.1);
            admin.finish("sinfo -h -t idle -o %D").output().trim()
                == cluster.nodes.len().to_string()
        });
        Self { srun: admin.user().under("srun --quiet --chdir /"), admin, cluster }
    }
}
