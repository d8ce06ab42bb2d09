//! `lnet serve` under floods and crowds, on loopback. With `--nocapture` it prints what it measured.
#![cfg(feature = "cli")]

mod process;

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use lnet::{Config, ProcessId, driver::Interface};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};
use process::*;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(120);
/// A handshake by 12345-127.0.0.1@tcp, to that NID.
const HANDSHAKE: &[u8] = b"\0\x71\xce\xac\x01\0\0\0\x01\0\0\x7f\0\0\x02\0\
    cirE\x03\0\0\0\x01\0\0\x7f\0\0\x02\0\x01\0\0\x7f\0\0\x02\0\x39\x30\0\0\0\0\0\0\
    \x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0";

/// The tests share the process's descriptors.
static TURN: Mutex<()> = Mutex::new(());

struct Server {
    process: Running,
    port: u16,
}

impl Server {
    fn start() -> Self {
        let port = free_port();
        Self { process: Running::server(&format!("--networks tcp(lo) --pid {port}")).0, port }
    }

    fn proc(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.process.0.as_ref().unwrap().id())
    }

    fn descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// What it has allocated and touched, which leaves out its code and the kernel's sockets.
    fn kib(&self) -> f64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        first_number(status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap())
    }

    fn cpu_ms(&self) -> f64 {
        let threads = fs::read_dir(self.proc("task")).unwrap();
        let stats = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("schedstat")));
        stats.map(|stat| first_number(&stat) / 1e6).sum()
    }

    fn refusals(&self) -> Value {
        let stats = lnet(&format!("stats show --json --pid {}", self.port)).output().unwrap();
        document(&stats, 0)["statistics"]["refusals"].take()
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.port)).unwrap()
    }
}

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}

fn until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "never true: {what}");
        sleep(Duration::from_millis(100));
    }
}

fn has_descriptors(needed: u64) -> bool {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    if most < needed {
        assert!(std::env::var_os("CI").is_none(), "`ulimit -Hn` is below {needed}");
        // The harness would hide what `eprintln` prints.
        let _ = writeln!(std::io::stderr(), "skipped: `ulimit -Hn` is below {needed}");
    }
    most >= needed
}

/// Noise, half a handshake, a wrong version, a wrong length or an unknown type of frame.
fn malformed(index: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let noise: Vec<_> = (0..random.usize(96..500)).map(|_| random.u8(..)).collect();
    let mut too_long = [0; 96];
    (too_long[0], too_long[48], too_long[55]) = (0xc1, 1, 0x7f);
    match index % 5 {
        0 => noise,
        1 => HANDSHAKE[..random.usize(1..HANDSHAKE.len())].to_vec(),
        2 => [&HANDSHAKE[..20], &noise].concat(),
        3 => [HANDSHAKE, &too_long].concat(),
        _ => [HANDSHAKE, &noise].concat(),
    }
}

#[test]
fn a_flood_costs_a_selftest_no_error_and_leaves_nothing_behind() {
    let _turn = TURN.lock();
    if !has_descriptors(8192) {
        return;
    }
    let server = Server::start();
    // It has opened all that it needs by the time that it answers.
    assert!(server.refusals().is_null());
    let idle = server.descriptors();
    let test = format!(
        "--to {}-127.0.0.1@tcp --test write --size 64K --check full --warm-up 0",
        server.port
    );
    document(&lnet(&format!("selftest --json --duration 300ms {test}")).output().unwrap(), 0);
    let (before, selftest) = (server.kib(), Running::selftest(&test));

    let silent: Vec<_> = (0..1000).map(|_| server.connect()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for batch in 0..400 {
        // They would displace each other as one process, so each has a PID of its own.
        let streams = (0..25).map(|index| {
            let (mut stream, mut bytes) = (server.connect(), malformed(index, &mut random));
            bytes
                .get_mut(40..42)
                .into_iter()
                .for_each(|pid| pid.copy_from_slice(&[index as u8, 1 + batch as u8 % 8]));
            stream.write_all(&bytes).unwrap();
            let _ = stream.shutdown(std::net::Shutdown::Write);
            stream
        });
        streams.collect::<Vec<_>>().iter().for_each(await_close);
    }
    silent.iter().for_each(await_close);

    let report = document(&selftest.signal(Signal::SIGINT), 0);
    let run = &report["runs"][0];
    assert!(run["errors"] == 0 && run["ops"].as_u64().unwrap() > 0, "{run}");
    until("the descriptors are back", || server.descriptors() <= idle);
    let (after, refusals) = (server.kib(), server.refusals());
    println!(
        "{} checked writes; {idle} descriptors; {before} KiB, then {after}; {refusals}",
        run["ops"]
    );
    let count = |cause: &str| refusals[cause].as_u64().unwrap_or(0);
    assert_eq!([count("bad_handshake"), count("protocol"), count("silent")], [6000, 4000, 1000]);
    assert!(after < before + 4096.0, "{before} KiB grew to {after}");

    let log = String::from_utf8(server.process.signal(Signal::SIGTERM).stderr).unwrap();
    println!("{} lines of log", log.lines().count());
    assert!(log.lines().count() < 200, "{log}");
    for mention in ["refused 127.0.0.1:", "-127.0.0.1@tcp (protocol)", " more (silent), such as"] {
        assert!(log.contains(mention), "{mention} is not in {log}");
    }
}

fn await_close(mut stream: &TcpStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
}

/// The server's KiB and its milliseconds of CPU for each peer.
async fn crowd(peers: usize) -> (f64, f64) {
    let server = Server::start();
    let (kib, cpu_ms) = (server.kib(), server.cpu_ms());
    let id: ProcessId = format!("{}-127.0.0.1@tcp", server.port).parse().unwrap();
    let config =
        Config::parse("", "[lnet]\naccept_timeout = 120\n[tcp]\nconns_per_peer = 1").unwrap();
    let mut nodes = Vec::new();
    for _ in 0..peers {
        let builder = lnet::builder(&config).interface(Interface::new(id.nid, "lo", 8));
        let node = builder.start().await.unwrap();
        // The one thread of this test would otherwise be late with its handshakes.
        node.discover(id, PATIENCE).await.unwrap();
        nodes.push(node);
    }
    let mut senders = tokio::task::JoinSet::new();
    for node in &nodes {
        let node = node.clone();
        senders.spawn(async move {
            for _ in 0..10 {
                node.ping(id, PATIENCE).await.unwrap();
            }
        });
    }
    senders.join_all().await;
    let started = Instant::now();
    while server.descriptors() < 3 * peers {
        assert!(started.elapsed() < PATIENCE, "not every peer has its three connections");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let cost = ((server.kib() - kib) / peers as f64, (server.cpu_ms() - cpu_ms) / peers as f64);
    println!("{peers} peers: {:.1} KiB and {:.3} ms each", cost.0, cost.1);
    assert!(server.refusals().is_null(), "{}", server.refusals());
    cost
}

#[test]
fn a_server_holds_2000_peers_at_a_cost_in_proportion() {
    let _turn = TURN.lock();
    if !has_descriptors(12_000) {
        return;
    }
    let [(few, _), (many, _)] = [200, 2000].map(|peers| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(crowd(peers))
    });
    assert!(many < 64.0 && many < 1.25 * few, "{few} KiB each for 200, and {many} for 2000");
}
