//! `lnet config`, and managing a server on loopback, as any user.
#![cfg(feature = "cli")]

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Output, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lnet-config/tests/cases");

fn lnet(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lnet"));
    command.args(arguments.split(' ')).env_remove("LNET_CONFIG").env_remove("LNET_CONTROL");
    command
}

/// Standard output and standard error.
#[track_caller]
fn texts(output: Output, status: i32) -> (String, String) {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// A server that does not outlive its test.
struct Server {
    process: Child,
    directory: TempDir,
    pid: u32,
}

impl Server {
    fn start() -> Self {
        let pid = lnet::testing::free_pid().get();
        let directory = TempDir::new().unwrap();
        let mut command = lnet(&format!("serve --networks tcp(lo) --pid {pid} --control socket"));
        command.current_dir(&directory).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let server = Self { process, directory, pid };
        assert!(ready.unwrap().unwrap().starts_with("ready"));
        server
    }

    #[track_caller]
    fn ask(&self, arguments: &str, status: i32) -> (String, String) {
        let mut command = lnet(&format!("{arguments} --control socket"));
        texts(command.current_dir(&self.directory).output().unwrap(), status)
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("{arguments} --json"), 0).0).unwrap()
    }

    /// Pings it from another process.
    #[track_caller]
    fn ping(&self, timeout: &str, status: i32) -> String {
        let command = format!("ping {}-127.0.0.1@tcp --timeout {timeout} --json", self.pid);
        texts(lnet(&command).output().unwrap(), status).0
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.directory.path().join(name), text).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn check_gives_each_case_its_result() {
    let cases = fs::read_to_string(format!("{CASES}/cases.json")).unwrap();
    for case in serde_json::from_str::<Vec<Value>>(&cases).unwrap() {
        let list = |key: &str| case[key].as_array().into_iter().flatten();
        let mut command = lnet(&format!("config check --json {}", case["file"].as_str().unwrap()));
        for interface in list("interfaces") {
            command.args(["--interface", interface.as_str().unwrap()]);
        }
        let output = command.current_dir(CASES).output().unwrap();
        if case.get("error_mentions").is_some() {
            let (_, error) = texts(output, 2);
            assert!(
                list("error_mentions").all(|words| error.contains(words.as_str().unwrap())),
                "{error}"
            );
            continue;
        }
        let report: Value = serde_json::from_str(&texts(output, 0).0).unwrap();
        assert_eq!((&report["nids"], &report["forwarding"]), (&case["nids"], &case["forwarding"]));
        let routes = report["routes"].as_array().unwrap();
        assert!(
            routes.len() == list("routes").count() && list("routes").all(|r| routes.contains(r)),
            "{case}"
        );
        assert!(
            case.get("warning_mentions").is_none() || report["warnings"] != json!([]),
            "{case}"
        );
    }
}

#[test]
fn convert_prints_the_config_and_names_what_is_lost() {
    let mut command = lnet("config convert conf/roce.conf --to yaml");
    let (yaml, losses) =
        texts(command.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap(), 0);
    assert!(
        yaml.starts_with("#lnet-only: o2ib.ib_mtu = 1024\nnet:\n-     net type: o2ib\n")
            && yaml.contains("tos: 106"),
        "{yaml}"
    );
    assert!(losses.contains("roce.conf:15: lnetctl YAML cannot hold `ib_mtu`"), "{losses}");
}

/// The layouts are those that lnetctl 2.17.0 prints.
#[test]
fn listings_are_laid_out_as_lnetctls() {
    let server = Server::start();
    for (change, show, expected) in [
        (
            "net add --net tcp1 --if lo",
            "net show --net tcp1",
            "net:\n-     net type: tcp1\n      local NI(s):\n      -     nid: 127.0.0.1@tcp1\n\
             \x20           status: up\n            interfaces:\n                  0: lo\n",
        ),
        (
            "route add --net o2ib --gateway 127.0.0.8@tcp",
            "route show",
            "route:\n-     net: o2ib\n      gateway: 127.0.0.8@tcp\n",
        ),
        (
            "peer add --prim_nid 127.0.0.9@tcp",
            "peer show",
            "peer:\n-     primary nid: 127.0.0.9@tcp\n      Multi-Rail: true\n      peer ni:\n\
             \x20     -     nid: 127.0.0.9@tcp\n            state: NA\n",
        ),
        (
            "udsp add --src tcp --priority 1",
            "udsp show",
            "udsp:\n    - idx: 0\n      src: tcp\n      action:\n          priority: 1\n",
        ),
        (
            "set transaction_timeout 7",
            "global show",
            "global:\n    numa_range: 0\n    discovery: 1\n    drop_asym_route: 0\n    retry_count: 3\n\
             \x20   transaction_timeout: 7\n    health_sensitivity: 100\n\
             \x20   max_recovery_ping_interval: 2\n    silence: 1.2\n",
        ),
    ] {
        assert_eq!(server.ask(change, 0).0, "");
        assert_eq!(server.ask(show, 0).0, expected);
    }
}

#[test]
fn what_is_added_can_be_deleted() {
    let server = Server::start();
    let before = server.ask("export", 0).0;
    for (add, delete) in [
        ("net add --nid 127.0.0.1@tcp2 --credits 64", "net del --net tcp2"),
        ("peer add --nid 127.0.[1-2].9@tcp", "peer del --prim_nid 127.0.1.9@tcp"),
        ("route add --net tcp5 --gateway 127.0.0.[8-9]@tcp --hop 2", "route del --net tcp5"),
        ("udsp add --src *@tcp --dst 127.*.*.*@tcp", "udsp del --idx 0"),
    ] {
        assert_eq!(server.ask(add, 0).1, "", "{add}");
        assert_ne!(server.ask("export", 0).0, before, "{add}");
        server.ask(delete, 0);
        assert_eq!(server.ask("export", 0).0, before, "{delete}");
        assert!(server.ask(delete, 2).1.starts_with("error: "), "{delete}");
    }
}

#[test]
fn a_refused_change_says_why_and_changes_nothing() {
    let server = Server::start();
    let before = server.ask("export", 0).0;
    server.write("fixed.toml", "networks = 'tcp1(lo)'\n[lnet]\naccept_port = 7988");
    server.write("half.yaml", "net:\n- {net type: tcp1, interfaces: {0: lo, 1: absent0}}");
    for (change, words) in [
        ("net add --net tcp --if lo", "has 127.0.0.1@tcp already"),
        ("net add --net 02ib --if lo", "did you mean `o2ib`?"),
        ("net add --net tcp1 --if lo --peer-credits many", "cannot be `many`"),
        ("net del --net lo", "always there"),
        ("route add --net tcp --gateway 127.0.0.8@tcp", "is on that network"),
        ("route add --net tcp1 --gateway 127.0.0.8@o2ib", "no local network"),
        ("peer add --prim_nid 127.0.0.1@tcp", "it is this host"),
        ("peer add --prim_nid 0@lo", "not a peer"),
        ("set lnd_timeout 3", "worked out from other settings"),
        ("set discovry 0", "did you mean `discovery`?"),
        ("set silence 0", "from 300ms"),
        ("route explain 127.0.0.[1-2]@tcp", "not one NID"),
        ("fault drop add -r 1 -s 10.0.0@tcp", "3 fields"),
        ("fault drop add -r 1 -p 64", "no portal 64"),
        ("fault drop add -r 1 -p 5 -m ACK", "would match nothing"),
        ("fault drop add -r 1 -i 1", "cannot be used with"),
        ("fault drop add -s tcp", "--rate"),
        ("fault delay add -r 1", "--latency"),
        ("fault delay del -s tcp", "no such delay rule"),
        ("import fixed.toml", "`accept_port` cannot change"),
        ("import half.yaml", "half.yaml:2"),
    ] {
        let (_, error) = server.ask(change, 2);
        assert!(error.contains(words), "{change}: {error}");
    }
    assert_eq!(server.ask("export", 0).0, before);
}

#[test]
fn listings_give_the_settings_in_effect() {
    let server = Server::start();
    assert_eq!(server.json("routing show"), json!({ "routing": [] }));
    server.ask("net add --net tcp1 --if lo", 0);
    for setting in ["routing 1", "large_buffers 100", "silence 750ms", "retry_count 5"] {
        assert_eq!(server.ask(&format!("set {setting}"), 0).1, "");
    }
    server.ask("set max_recovery_ping_interval 900", 0);
    assert!(server.ask("set recovery_limit 4", 0).1.contains("no effect"));
    let global = &server.json("global show")["global"];
    let shown = ["silence", "retry_count", "max_recovery_ping_interval"].map(|key| &global[key]);
    assert_eq!(shown, [&json!(0.75), &json!(5), &json!(2)]);
    assert!(server.ask("global show", 0).1.contains("no effect: recovery_limit"));
    assert_eq!(
        server.json("routing show")["routing"][0]["limits for each NI"]["large_buffers"],
        50
    );
    for listing in ["global show", "routing show", "net show -v"] {
        server.write("shown.yaml", &server.ask(listing, 0).0);
        server.ask(
            "config check shown.yaml --interface lo=127.0.0.1/8 --interface eth0=10.0.0.1/24",
            0,
        );
    }
}

#[test]
fn fault_rules_drop_and_delay_and_count() {
    let server = Server::start();
    let counts = |kind: &str, index: usize, key: &str| {
        let rule = &server.json(&format!("fault {kind} show"))["fault"][index];
        (rule[key].as_u64().unwrap(), rule["fs_count"].as_u64().unwrap())
    };
    // None of these fits a ping, which is a GET on portal 0.
    for filter in ["-s 10.0.0.1@tcp", "-d o2ib", "--portal 1,2", "--message put"] {
        server.ask(&format!("fault drop add --rate 1 {filter}"), 0);
    }
    server.ping("30s", 0);
    server.ask("fault drop add --src *@tcp --dest 127.0.0.1@tcp -r 1 -p 0 -m GET", 0);
    while counts("drop", 4, "ds_dropped").0 == 0 {
        server.ping("200ms", 1);
    }
    server.ask("fault drop del --source tcp", 0);
    assert_eq!(server.json("fault drop show")["fault"].as_array().unwrap().len(), 4);

    server.ask("fault delay add -s * -d * --rate 1 --latency 50ms", 0);
    server.ask("fault drop del --all", 0);
    let reply: Value = serde_json::from_str(&server.ping("30s", 0)).unwrap();
    assert!(reply["rtt_us"].as_f64().unwrap() >= 50_000.0, "{reply}");
    assert!(counts("delay", 0, "ls_delayed").0 >= 3);
    server.ask("fault delay reset", 0);
    assert_eq!(
        server.ask("fault delay show", 0).0,
        "fault:\n- rule_type: delay\n  fa_src: \"*\"\n  fa_dst: \"*\"\n  fa_ptl_mask: 0\n\
         \x20 fa_msg_mask: 15\n  la_rate: 1\n  la_interval: 0\n  la_latency: 0.05\n\
         \x20 ls_delayed: 0\n  fs_count: 0\n"
    );
    assert_eq!(server.ask("fault drop show", 0).0, "");
}

#[test]
fn counters_can_be_reset() {
    let server = Server::start();
    server.ping("30s", 0);
    let received = || server.json("stats show")["statistics"]["recv_count"].as_u64().unwrap();
    let before = received();
    server.ask("stats reset", 0);
    assert!(before >= 3 && received() < before);
}

/// The local NIDs of the paths that take traffic.
fn chosen(explanation: &Value) -> Vec<&str> {
    let paths = explanation["paths"].as_array().unwrap();
    assert!(paths.iter().all(|path| path["reason"] != ""), "{explanation}");
    let chosen = paths.iter().filter(|path| path["chosen"] == true);
    chosen.map(|path| path["local"].as_str().unwrap()).collect()
}

#[test]
fn explain_follows_the_rules_of_the_running_node() {
    let server = Server::start();
    server.ask("net add --net tcp1 --if lo", 0);
    server.ask("peer add --prim_nid 127.0.0.9@tcp --nid 127.0.0.9@tcp1", 0);
    for net in ["tcp1", "tcp"] {
        for side in ["src", "dst"] {
            server.ask(&format!("udsp add --{side} {net} --priority 1"), 0);
            let explanation = server.json("route explain 127.0.0.9@tcp");
            assert_eq!(chosen(&explanation), [format!("127.0.0.1@{net}")], "{side}");
            assert_eq!(explanation["paths"].as_array().unwrap().len(), 2);
            server.ask("udsp del --all", 0);
        }
    }
    let (text, _) = server.ask("route explain 127.0.0.9@tcp1 --rails named", 0);
    assert!(text.matches("\n*").count() == 1 && text.contains("*  127.0.0.1@tcp1  -"), "{text}");
    assert!(server.ask("route explain 127.0.0.9@o2ib", 1).1.contains("o2ib"));
}
