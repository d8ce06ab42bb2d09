//! `lnet config`, and managing a server on loopback, as any user.
#![cfg(feature = "cli")]

use std::{
    fs,
    io::{BufRead, BufReader},
    net::TcpListener,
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
}

impl Server {
    fn start() -> Self {
        let mut ports = std::iter::repeat_with(|| fastrand::u16(13_000..32_000));
        let pid = ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap();
        let directory = TempDir::new().unwrap();
        let mut command = lnet(&format!("serve --networks tcp(lo) --pid {pid} --control socket"));
        command.current_dir(&directory).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let server = Self { process, directory };
        assert!(ready.unwrap().unwrap().starts_with("ready"));
        server
    }

    #[track_caller]
    fn ask(&self, arguments: &str, status: i32) -> (String, String) {
        let mut command = lnet(&format!("{arguments} --control socket"));
        texts(command.current_dir(&self.directory).output().unwrap(), status)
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
        yaml.starts_with("net:\n-     net type: o2ib\n") && yaml.contains("tos: 106"),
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
            "global:\n    transaction_timeout: 7\n    discovery: 1\n",
        ),
    ] {
        assert_eq!(server.ask(change, 0).0, "");
        assert_eq!(server.ask(show, 0).0, expected);
    }
}

#[test]
fn what_is_added_can_be_deleted_and_what_is_idle_says_so() {
    let server = Server::start();
    let before = server.ask("export", 0).0;
    for (add, delete, is_idle) in [
        ("net add --nid 127.0.0.1@tcp2 --credits 64", "net del --net tcp2", false),
        ("peer add --nid 127.0.[1-2].9@tcp", "peer del --prim_nid 127.0.1.9@tcp", false),
        ("route add --net tcp5 --gateway 127.0.0.[8-9]@tcp --hop 2", "route del --net tcp5", true),
        ("udsp add --src *@tcp --dst 127.*.*.*@tcp", "udsp del --idx 0", true),
    ] {
        assert_eq!(server.ask(add, 0).1.contains("no effect on traffic"), is_idle, "{add}");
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
        ("set lnd_timeout 3", "only ever shown"),
        ("set discovry 0", "did you mean `discovery`?"),
        ("import fixed.toml", "`accept_port` cannot change"),
        ("import half.yaml", "half.yaml:2"),
    ] {
        let (_, error) = server.ask(change, 2);
        assert!(error.contains(words), "{change}: {error}");
    }
    assert_eq!(server.ask("export", 0).0, before);
}
