//! Staged faults, each with the cause that a command must name. `tests/lab/causes.sh` has o2ib's.

use std::fs;

use crate::{
    Test,
    fixture::{
        topology::{carries, host, limit, plug},
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    let groups = [sound(), reaching_the_peer(), short_rates(), surveys(), two_faults_at_once()];
    groups.into_iter().flatten().map(Case::into_test).collect()
}

const DOCTOR: &str = "doctor 10.77.1.2@tcp";
const WRITES: &str = "selftest --to 10.77.1.2@tcp --test write --size 64K";
const QUICK: &str = "--test write --size 64K --duration 300ms --timeout 2s";
const SURVEY: &str = "survey 10.77.1.[1-4]@tcp --size 64K";
const BRIEF: &str = "--duration 300ms --threshold 40";
const BOTH_RAILS: &str = "--networks tcp(eth1,eth2)";
/// Stands for the command that the server printed.
const PRINTED: &str = "PRINTED";

fn quick_selftest(target: &str) -> String {
    format!("selftest --to {target} {QUICK}")
}

/// Nothing is wrong, and nothing is named.
fn sound() -> Vec<Case> {
    vec![
        case("a_sound_peer", |s| s.server(""))
            .ends(0, DOCTOR)
            .says("loss: .* no sign")
            .but_not("duplicate|stale|wrong rail")
            .alone(),
        case("a_sound_cluster", |s| s.servers("100mbit"))
            .ends(0, format!("{SURVEY} {BRIEF} --test read"))
            .says("warm-ups was verified.*No node or pair stands out")
            .alone(),
    ]
}

fn reaching_the_peer() -> Vec<Case> {
    const OTHER_PORT: &str = "--option lnet.accept_port=7988";
    const STALE: &str = "02:00:00:00:00:09";
    let selftest = &quick_selftest("10.77.1.2@tcp");
    let hasty_doctor = &format!("{DOCTOR} --timeout 1s");
    vec![
        case("another_port", |s| s.server(OTHER_PORT))
            .ends(1, "ping 10.77.1.2@tcp")
            .says("TCP port 988.*TCP port 9880.*accept_port")
            .but_not("ARP"),
        case("the_printed_command_has_the_port", |s| s.server(OTHER_PORT))
            .ends(0, format!("{PRINTED} {QUICK}"))
            .says("warm-ups was verified"),
        case("the_printed_command_avoids_dockers_bridge", |s| s.docker_bridges().server(""))
            .ends(0, format!("{PRINTED} {QUICK}"))
            .says("write +64 KiB")
            .but_not("172.17"),
        case("a_console_in_another_subnet", |s| s.ip_router().server(""))
            .ends(1, quick_selftest("10.77.2.2"))
            .says("--allow-console 10.77.1.1")
            .but_not("SUBNET"),
        case("arp_flux", |s| s.arp_flux().server(BOTH_RAILS))
            .ends(1, selftest)
            .says("ARP .*wrong rail.*arp_ignore=1")
            .but_not("nobody listens|firewall|duplicate"),
        case("arp_flux_for_a_user", |s| s.arp_flux().server(BOTH_RAILS).run_by_a_user())
            .ends(1, DOCTOR)
            .says("or else .*ARP from another rail.*as root"),
        case("a_stale_neighbour", |s| s.server("").learns(STALE, "permanent"))
            .ends(1, hasty_doctor)
            .says("stale neighbour entry .* 02:00:00:00:00:09.*neighbour flush")
            .but_not("nobody listens|firewall"),
        case("a_stale_neighbour_for_a_user", |s| {
            s.server("").learns(STALE, "permanent").run_by_a_user()
        })
        .ends(1, hasty_doctor)
        .says("permanent neighbour entry"),
        case("a_duplicate_of_the_peers_address", |s| s.server("").duplicate_peer())
            .ends(1, selftest)
            .says("duplicate address: two hosts have 10.77.1.2")
            .but_not("nobody listens|wrong rail"),
        case("a_duplicate_of_our_address", |s| s.server("").plug("c", "eth1", "10.77.1.1"))
            .ends(1, hasty_doctor)
            .says("duplicate address: .*this host's 10.77.1.1")
            .but_not("firewall"),
        case("two_ports_of_one_host", |s| {
            s.plug("a", "eth2", "10.77.1.11").server_on("a", "--networks tcp(eth2)")
        })
        .ends(1, "doctor --networks tcp(eth1) 10.77.1.11@tcp --timeout 1s")
        .says("two ports of one host")
        .but_not("nobody listens|firewall"),
        case("a_name_for_loopback", |s| s.server("").node_is("127.0.1.1"))
            .ends(1, format!("{selftest} --from node"))
            .says("node. resolves to 127.0.1.1, a loopback"),
        case("a_name_on_a_network_that_is_not_served", |s| {
            s.second_rail().node_is("10.77.1.2").server("--networks tcp(eth2)")
        })
        .ends(1, quick_selftest("node"))
        .says("resolves to 10.77.1.2, .*through eth1.*management"),
        case("a_name_on_one_of_two_networks", |s| s.second_rail().node_is("10.77.1.2").server(""))
            .ends(0, quick_selftest("node"))
            .says("resolves to 10.77.1.2, .*management.*name 10.77.2.2@tcp"),
        case("a_peer_behind_nat", |s| s.behind_nat().server(""))
            .ends(1, quick_selftest("10.77.1.3@tcp"))
            .says("behind NAT")
            .but_not("nobody listens"),
        case("no_address", |s| s.on("a", "ip address flush dev eth1"))
            .ends(1, "serve --networks tcp(eth1)")
            .says("eth1 has no address.*--wait"),
        case("a_firewall", |s| s.server("").filter("b", "tcp dport 988 drop"))
            .ends(1, selftest)
            .says("port 988 is filtered: a firewall drops it")
            .but_not("ARP|is running"),
        case("no_such_host", |s| s)
            .ends(1, quick_selftest("10.77.1.9@tcp"))
            .says("10.77.1.9 does not answer ARP")
            .but_not("firewall|is running"),
        case("a_host_that_has_just_gone", |s| {
            s.server("").on("a", "lnet ping 10.77.1.2@tcp").link("switch", "b-eth1", "nomaster")
        })
        .ends(1, hasty_doctor)
        .says("does not answer ARP on eth1")
        .but_not("firewall"),
        case("a_stopped_server", |s| s.server("").frozen())
            .ends(1, selftest)
            .says("takes the connection, and then says nothing")
            .but_not("firewall"),
        case("a_switch_with_a_small_mtu", |s| {
            s.server("").single_packets(&["a", "b"]).link("switch", "b-eth1", "mtu 2000")
        })
        .ends(1, selftest)
        .says("MTU mismatch: .*a switch or router between them"),
        case("a_dropped_tos", |s| s.server("").filter("b", "ip dscp 26 drop"))
            .ends(1, format!("{selftest} --option ksocklnd.tos=104"))
            .says("drops packets with tos 104")
            .but_not("firewall"),
        case("another_network", |s| s.server("--networks tcp1(eth1)"))
            .ends(1, selftest)
            .says("on network tcp1, not tcp"),
        case("an_allow_list", |s| {
            s.lab.write("b.toml", "[lnet]\nallow = [\"10.77.1.7@tcp\"]\n");
            s.server("--config b.toml")
        })
        .ends(1, selftest)
        .says("not on its allow list"),
        case("a_server_that_drops_all", |s| {
            s.server("").on("b", "lnet fault drop add --src * --dest * --rate 1")
        })
        .ends(1, selftest)
        .says("completed the handshake, but did not answer")
        .but_not("firewall"),
        case("no_route_back", |s| s.ip_router().server("").on("b", "ip route delete default"))
            .ends(1, quick_selftest("10.77.2.2@tcp"))
            .says("no route back"),
        case("a_dead_ip_router", |s| {
            s.ip_router().on("a", "ip route replace default via 10.77.1.8")
        })
        .ends(1, quick_selftest("10.77.2.2@tcp"))
        .says("IP router 10.77.1.8 does not answer ARP"),
        case("a_busy_server", |s| {
            s.server("")
                .on("b", "env LST_SESSION=1 lnet lst new_session theirs")
                .on("b", "env LST_SESSION=1 lnet lst add_group all 10.77.1.2@tcp")
        })
        .ends(1, selftest)
        .says("session .theirs.*--force"),
    ]
}

fn short_rates() -> Vec<Case> {
    let long_writes = &format!("{WRITES} --duration 4s");
    let cases = [
        case("loss_towards_the_peer", |s| s.server("").loses("b", 1))
            .ends(1, DOCTOR)
            .says("fail +loss: .*PFC"),
        case("loss_from_the_peer", |s| s.server("").loses("a", 3))
            .ends(1, DOCTOR)
            .says("fail +loss: .*PFC"),
        case("loss_in_writes", |s| s.server("").limit("a", "eth1", "200mbit").loses("b", 3))
            .ends(0, "selftest --to 10.77.1.2@tcp --test write --size 1M")
            .says("packets are being lost.*PFC"),
        case("loss_in_single_reads", |s| s.server("").loses("b", 2))
            .ends(
                0,
                "selftest --to 10.77.1.2@tcp --test read --size 64K --concurrency 1 --duration 3s",
            )
            .says("packets are being lost")
            .but_not("rate limit|look for an outage"),
        case("a_dead_rail_in_a_selftest", |s| s.dead_second_rail())
            .ends(0, format!("{WRITES} {BOTH_RAILS}"))
            .says("rail 10.77.2.1@tcp -> 10.77.2.2@tcp does not answer")
            .but_not("being lost"),
        case("a_dead_rail_for_the_doctor", |s| s.dead_second_rail())
            .ends(1, format!("{DOCTOR} {BOTH_RAILS} --timeout 1s"))
            .says("rail to 10.77.2.2@tcp carries nothing"),
        case("a_paused_server", |s| s.slow_link().under_load(Event::ServerPauses))
            .ends(0, long_writes)
            .says(r"stalled for 2\.[0-4] s.*server's process was stopped")
            .but_not("rate limit"),
        case("a_paused_client", |s| s.slow_link().under_load(Event::ClientPauses))
            .ends(0, long_writes)
            .says("the server is not to blame")
            .but_not("rate limit"),
        case("an_outage", |s| s.slow_link().under_load(Event::Outage))
            .ends(0, long_writes)
            .says("look for an outage on the way")
            .but_not("being lost"),
        case("an_outage_amid_loss", |s| {
            s.slow_link().single_packets(&["a"]).loses("b", 3).under_load(Event::Outage)
        })
        .ends(0, long_writes)
        .says("stalled for.*packets are being lost")
        .but_not("look for an outage"),
        case("less_than_expected", |s| s.slow_link())
            .ends(1, quick_selftest("10.77.1.2@tcp") + " --expect 90Mb/s")
            .says("below the expected 10.7 MiB/s"),
        case("a_link_too_slow_for_the_concurrency", |s| s.server("").limit("a", "eth1", "1mbit"))
            .ends(
                0,
                "selftest --to 10.77.1.2@tcp --test write --size 256K --timeout 3s --duration 1s",
            )
            .says("too slow for 8")
            .but_not("error:"),
        case("one_slow_server", |s| s.servers("100mbit").limit("switch", "c-eth1", "10mbit"))
            .ends(0, "selftest --to 10.77.1.[2-4]@tcp --test write --size 64K --duration 1s")
            .says("server 10.77.1.3@tcp got less than half")
            .but_not("10.77.1.[24]@tcp got"),
        case("clients_that_are_also_servers", |s| s.servers("20mbit"))
            .ends(
                0,
                "selftest --from 10.77.1.[1-3]@tcp --to 10.77.1.[1-3]@tcp --test write --size 64K",
            )
            .says(r"64 KiB +tcp +[4-9]\.[0-9]+")
            .but_not("loopback"),
    ];
    cases.map(Case::alone).into()
}

fn surveys() -> Vec<Case> {
    let brief = &format!("{SURVEY} {BRIEF}");
    let cases = [
        case("a_node_with_another_mtu", |s| s.servers("100mbit").link("c", "eth1", "mtu 1500"))
            .ends(1, brief)
            .says("suspect: 10.77.1.3@tcp: has MTU 1500")
            .but_not(": 10.77.1.[124]@"),
        case("a_lossy_node", |s| s.servers("100mbit").single_packets(&FOUR).loses("d", 2))
            .ends(1, format!("{SURVEY} --threshold 40"))
            .says("10.77.1.4@tcp: .*loses packets")
            .but_not(": 10.77.1.[123]@"),
        case("a_lossy_node_with_one_slow_flow", |s| {
            let stage = s.servers("100mbit").single_packets(&FOUR).loses("d", 2);
            stage.filter(
                "d",
                "ip saddr 10.77.1.1 limit rate over 2 mbytes/second burst 64 kbytes drop",
            )
        })
        .ends(1, format!("{SURVEY} --threshold 40"))
        .says("10.77.1.4@tcp: .*loses packets")
        .but_not("slow pair"),
        case("a_node_with_other_credits", |s| {
            s.servers_with("100mbit", "options ksocklnd peer_credits=4\n")
        })
        .ends(1, brief)
        .says("10.77.1.2@tcp: .*tcp.peer_credits = 4")
        .but_not(": 10.77.1.[134]@"),
        case("a_thin_uplink", |s| s.servers("20mbit").thin_uplink())
            .ends(1, SURVEY)
            .says("bottleneck: .*  10.77.1.1@tcp 10.77.1.3@tcp.  10.77.1.2@tcp 10.77.1.4@tcp")
            .but_not("slow pair|slow:"),
        case("nodes_on_one_cpu", |s| s.servers_on_one_cpu())
            .ends(0, format!("{SURVEY} --duration 500ms --threshold 10"))
            .says("the CPU is the limit.*only 1 CPU.*--cpus-per-task"),
        case("an_unknown_name", |s| s.servers("100mbit"))
            .ends(1, format!("{brief} nowhere.invalid"))
            .says("down: nowhere.invalid: cannot find")
            .but_not(": 10.77.1"),
        case("all_flows_below_expectation", |s| s.servers("100mbit"))
            .ends(1, format!("{brief} --expect 200Mb/s"))
            .says("12 of 12 flows are below")
            .but_not("stands out"),
        case("a_list_inside_a_slurm_step", |s| s.servers("100mbit").run_in_a_slurm_step())
            .ends(0, brief)
            .says("No node or pair stands out"),
    ];
    cases.map(Case::alone).into()
}

fn two_faults_at_once() -> Vec<Case> {
    vec![
        case("another_mtu_and_a_lossy_node", |s| {
            s.servers("100mbit").link("c", "eth1", "mtu 1500").single_packets(&FOUR).loses("d", 2)
        })
        .ends(1, format!("{SURVEY} --threshold 40"))
        .says("3@tcp: has MTU 1500")
        .says("4@tcp: .*loses packets")
        .but_not(": 10.77.1.[12]@")
        .alone(),
        case("a_slow_and_a_dead_node", |s| {
            s.servers("100mbit").limit("b", "eth1", "10mbit").link("switch", "d-eth1", "nomaster")
        })
        .ends(1, format!("{SURVEY} {BRIEF} --timeout 2s"))
        .says("down: 10.77.1.4@tcp.*slow: 10.77.1.2@tcp: sends")
        .but_not(": 10.77.1.[13]@")
        .alone(),
        case("another_mtu_and_loss", |s| s.server("").link("b", "eth1", "mtu 1500").loses("b", 3))
            .ends(1, DOCTOR)
            .says("the two ends differ.*fail +loss:")
            .alone(),
        case("a_duplicate_behind_a_name", |s| s.node_is("10.77.1.2").server("").duplicate_peer())
            .ends(1, quick_selftest("node"))
            .says("duplicate address.*node. resolves to 10.77.1.2"),
        case("a_dead_rail_and_loss", |s| s.dead_second_rail().loses("a", 3))
            .ends(1, format!("{DOCTOR} {BOTH_RAILS} --timeout 2s"))
            .says("fail +loss: .*rail to 10.77.2.2@tcp carries nothing")
            .alone(),
    ]
}

/// A fault, a command, and what the command must make of it. Its patterns may span lines.
struct Case {
    name: &'static str,
    stage: fn(Stage) -> Stage,
    arguments: String,
    status: i32,
    required: Vec<&'static str>,
    forbidden: Option<&'static str>,
    alone: bool,
}

fn case(name: &'static str, stage: fn(Stage) -> Stage) -> Case {
    let (arguments, required) = Default::default();
    Case { name, stage, arguments, status: 0, required, forbidden: None, alone: false }
}

impl Case {
    /// With these arguments, `lnet` on host `a` ends with this status.
    fn ends(self, status: i32, arguments: impl Into<String>) -> Self {
        Self { status, arguments: arguments.into(), ..self }
    }

    fn says(mut self, pattern: &'static str) -> Self {
        self.required.push(pattern);
        self
    }

    fn but_not(self, pattern: &'static str) -> Self {
        Self { forbidden: Some(pattern), ..self }
    }

    /// See [`Test::alone`].
    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    fn into_test(self) -> Test {
        Test { alone: self.alone, ..Test::new(self.name, |lab| self.check(lab)) }
    }

    fn check(self, lab: &Lab) {
        let stage = (self.stage)(Stage::new(lab));
        let arguments = match self.arguments.strip_prefix(PRINTED) {
            Some(rest) => stage.last_server().output().capture("run: lnet (.*)") + rest,
            None => self.arguments,
        };
        let command = stage.client.merged().start(format!("lnet {arguments}"));
        stage.play_event(&command);
        assert_eq!(command.ends_within(100), self.status);
        for pattern in self.required {
            command.output().must_have(&format!("(?s){pattern}"));
        }
        if let Some(pattern) = self.forbidden {
            command.output().must_lack(&format!("(?s){pattern}"));
        }
    }
}

const FOUR: [&str; 4] = ["a", "b", "c", "d"];

/// What happens once the measured run is under way.
enum Event {
    /// For 2.2 s, so that the stall lies well inside what a case accepts.
    ServerPauses,
    ClientPauses,
    /// The switch drops everything for half a second.
    Outage,
}

/// At first `a` has 10.77.1.1 and `b` has 10.77.1.2, on one switch. Each step adds to that.
struct Stage<'a> {
    lab: &'a Lab,
    client: Host,
    server: Option<Process>,
    event: Option<Event>,
}

impl<'a> Stage<'a> {
    fn new(lab: &'a Lab) -> Self {
        Self { lab, client: host(lab, "a"), server: None, event: None }.plug_the_pair()
    }

    fn plug_the_pair(self) -> Self {
        self.plug("a", "eth1", "10.77.1.1").plug("b", "eth1", "10.77.1.2")
    }

    fn host(&self, name: &str) -> Host {
        host(self.lab, name)
    }

    fn on(self, host: &str, line: &str) -> Self {
        self.host(host).run(line);
        self
    }

    fn run_by_a_user(self) -> Self {
        Self { client: self.client.user(), ..self }
    }

    fn run_in_a_slurm_step(self) -> Self {
        let job = self.client.env("SLURM_JOB_ID", 1).env("SLURM_STEP_ID", 0);
        let step = job.env("SLURM_STEP_NODELIST", "x,y").env("SLURMD_NODENAME", "y");
        Self { client: step.env("SLURM_LOCALID", 0), ..self }
    }

    // Servers.

    fn server(self, options: &str) -> Self {
        self.server_on("b", options)
    }

    fn server_on(self, host: &str, options: &str) -> Self {
        Self { server: Some(self.host(host).serve(format!("lnet serve {options}"))), ..self }
    }

    fn last_server(&self) -> &Process {
        self.server.as_ref().unwrap()
    }

    fn frozen(self) -> Self {
        self.last_server().freeze();
        self
    }

    /// On four hosts, each with a link of that rate.
    fn servers(self, rate: &str) -> Self {
        self.servers_with(rate, "")
    }

    fn servers_with(self, rate: &str, more_config_for_b: &str) -> Self {
        let mut stage = self.four_hosts();
        for name in FOUR {
            let more = if name == "b" { more_config_for_b } else { "" };
            let file = format!("{name}.conf");
            stage.lab.write(&file, format!("options lnet networks=tcp(eth1)\n{more}"));
            stage = stage.limit(name, "eth1", rate).server_on(name, &format!("--config {file}"));
        }
        stage
    }

    /// As under Slurm's default, on links that hold nothing back.
    fn servers_on_one_cpu(self) -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let cpu = status.capture(r"^Cpus_allowed_list:\s+(\d+)");
        let stage = self.four_hosts();
        for name in FOUR {
            stage.host(name).serve(format!("taskset -c {cpu} lnet serve"));
        }
        stage
    }

    // Links.

    fn plug(self, host: &str, interface: &str, address: &str) -> Self {
        plug(self.lab, &self.host(host), interface, address);
        self
    }

    fn four_hosts(self) -> Self {
        self.plug("c", "eth1", "10.77.1.3").plug("d", "eth1", "10.77.1.4")
    }

    fn second_rail(self) -> Self {
        self.plug("a", "eth2", "10.77.2.1").plug("b", "eth2", "10.77.2.2")
    }

    fn dead_second_rail(self) -> Self {
        self.second_rail().server(BOTH_RAILS).filter("b", "iifname eth2 drop")
    }

    fn link(self, host: &str, interface: &str, settings: &str) -> Self {
        self.host(host).set_link(interface, settings);
        self
    }

    fn limit(self, host: &str, interface: &str, rate: &str) -> Self {
        limit(&self.host(host), interface, rate);
        self
    }

    fn slow_link(self) -> Self {
        self.server("").limit("a", "eth1", "50mbit")
    }

    fn filter(self, host: &str, rule: &str) -> Self {
        self.host(host).filter(rule);
        self
    }

    fn loses(self, host: &str, percent: u8) -> Self {
        self.filter(host, &format!("numgen random mod 100 < {percent} drop"))
    }

    /// A veth passes up to 64 KiB as one packet. That ignores a switch's MTU, and a short flow on a
    /// slow link then meets so few drops that it may meet none.
    fn single_packets(self, hosts: &[&str]) -> Self {
        hosts.iter().fold(self, |stage, host| stage.link(host, "eth1", "gso_max_segs 1"))
    }

    /// `b` and `d` move to a second bridge, which a link of one host's rate joins to the first.
    fn thin_uplink(self) -> Self {
        let switch = self.host("switch");
        switch.run("ip link add far mtu 9000 up type bridge");
        cable((&switch, "up0"), (&switch, "up1"), 9000);
        switch.set_link("up0", "master br10.77.1");
        for port in ["up1", "b-eth1", "d-eth1"] {
            switch.set_link(port, "master far");
        }
        self.limit("switch", "up0", "20mbit").limit("switch", "up1", "20mbit")
    }

    /// A bridge that leads nowhere, with one address on both hosts, and listed before `eth1`.
    fn docker_bridges(self) -> Self {
        for host in [self.host("a"), self.host("b")] {
            host.delete_link("eth1");
            host.run("ip link add docker0 up type bridge");
            cable((&host, "inner"), (&host, "container"), 9000);
            host.set_link("inner", "master docker0");
            host.add_address("docker0", "172.17.0.1/16");
            host.await_link("docker0");
        }
        self.plug_the_pair()
    }

    // Addresses and routes.

    fn node_is(self, address: &str) -> Self {
        self.lab.resolve("node", address);
        self
    }

    /// What `a` would have learnt if that card had answered first for `b`.
    fn learns(self, card: &str, state: &str) -> Self {
        self.on("a", &format!("ip neighbour replace 10.77.1.2 lladdr {card} dev eth1 nud {state}"))
    }

    /// `a` takes a new interface on the switch for `b`'s.
    fn mistaken_card(self, host: &str, interface: &str, address: &str) -> Self {
        let stage = self.plug(host, interface, address);
        let card = stage.host(host).attribute(interface, "address");
        stage.learns(&card, "reachable")
    }

    /// `b` knows `a`'s card already, since its asking for it would correct `a`'s entry.
    fn arp_flux(self) -> Self {
        let card = self.host("a").attribute("eth1", "address");
        self.host("b").sysctl("ipv4.conf.all.arp_ignore", 0);
        self.on("b", &format!("ip neighbour replace 10.77.1.1 lladdr {card} dev eth1"))
            .mistaken_card("b", "eth2", "10.77.1.12")
    }

    fn duplicate_peer(self) -> Self {
        self.mistaken_card("c", "eth1", "10.77.1.2")
    }

    /// `b` moves behind the IP router `c`, to 10.77.2.2.
    fn ip_router(self) -> Self {
        self.host("b").delete_link("eth1");
        self.host("c").sysctl("ipv4.ip_forward", 1);
        self.plug("c", "eth1", "10.77.1.3")
            .plug("c", "eth2", "10.77.2.3")
            .plug("b", "eth1", "10.77.2.2")
            .on("a", "ip route add default via 10.77.1.3")
            .on("b", "ip route add default via 10.77.2.3")
    }

    fn behind_nat(self) -> Self {
        let rule = "ip daddr 10.77.1.3 meta l4proto tcp dnat ip to 10.77.2.2";
        self.host("c").add_rule("nat hook prerouting priority -100", rule);
        self.ip_router()
    }

    // Events.

    fn under_load(self, event: Event) -> Self {
        Self { event: Some(event), ..self }
    }

    fn play_event(&self, client: &Process) {
        let Some(event) = &self.event else { return };
        let pause = |process: &Process| {
            process.signal(SIGSTOP);
            sleep(2.2);
            process.signal(SIGCONT);
        };
        carries(&self.client, "eth1", 4);
        match event {
            Event::ServerPauses => pause(self.last_server()),
            Event::ClientPauses => pause(client),
            Event::Outage => {
                self.host("switch").run("tc qdisc add dev b-eth1 root pfifo limit 0");
                sleep(0.5);
                self.host("switch").run("tc qdisc del dev b-eth1 root");
            }
        }
    }
}
