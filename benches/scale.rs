//! What a server pays for a message as its entries and its peers grow, and for being idle.
//!
//! ```sh
//! cargo bench --bench scale
//! ```
//!
//! The server is a process of its own, on tcp over loopback. A message is a PUT of 64 bytes with an
//! ACK, and the next goes to another entry from another peer. Instructions need valgrind.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    process::{Child, Command, ExitCode, Stdio},
    sync::Arc,
    time::Duration,
};

use lnet::{
    Buffer, Config, Descriptor, Event, MatchBits, MatchEntry, Node, NodeBuilder, Pid, Portal,
    ProcessId, driver::Interface,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const PORTAL: Portal = Portal::new(9).unwrap();
const SERVER: Pid = Pid::new(17_001);
const ROUNDS: usize = 7;
const MESSAGES: usize = 20_000;
const IDLE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
struct Case {
    entries: usize,
    /// Whether they ignore some bits.
    masked: bool,
    peers: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    if let [_, role, entries, masked] = &env::args().collect::<Vec<_>>()[..]
        && role == "serve"
    {
        serve(entries.parse().unwrap(), masked.parse().unwrap()).await;
        return ExitCode::SUCCESS;
    }
    let few = Case { entries: 10, masked: false, peers: 10 };
    let masked = Case { masked: true, ..few };
    println!("| From 10 to | Instructions | Ratio | CPU µs | Ratio |\n|---|---|---|---|---|");
    let flat = [
        compare("10,000 entries", few, Case { entries: 10_000, ..few }).await,
        compare("10,000 entries that ignore bits", masked, Case { entries: 10_000, ..masked })
            .await,
        compare("1,000 peers", few, Case { peers: 1000, ..few }).await,
    ];
    if idle().await && flat == [true; 3] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a row, and returns whether both costs grew by less than a fifth.
async fn compare(name: &str, small: Case, large: Case) -> bool {
    let (few, many) = (instructions(small).await, instructions(large).await);
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        times.push((micros(small).await, micros(large).await));
    }
    let sorted = |pick: fn(&(f64, f64)) -> f64| {
        let mut values: Vec<_> = times.iter().map(pick).collect();
        values.sort_by(f64::total_cmp);
        [values[0], values[ROUNDS / 2], values[ROUNDS - 1]]
    };
    let [lowest, ratio, highest] = sorted(|(small, large)| large / small);
    println!(
        "| {name} | {few:.0} to {many:.0} | {:.2} | {:.1} to {:.1} | {ratio:.2} ({lowest:.2} to \
         {highest:.2}) |",
        many / few,
        sorted(|time| time.0)[1],
        sorted(|time| time.1)[1],
    );
    many / few <= 1.2 && ratio <= 1.2
}

/// The server's CPU time for one message, the kernel's included.
async fn micros(case: Case) -> f64 {
    let server = Server::start(&mut Command::new(env::current_exe().unwrap()), case);
    let clients = connect(case).await;
    let before = cpu_time(&server.0);
    send(&clients, case, MESSAGES).await;
    (cpu_time(&server.0) - before).as_secs_f64() * 1e6 / MESSAGES as f64
}

/// The difference between a run with messages and one without.
async fn instructions(case: Case) -> f64 {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut totals = Vec::new();
    for messages in [0, MESSAGES] {
        let mut callgrind = Command::new("valgrind");
        callgrind.args(["--quiet", "--tool=callgrind"]);
        callgrind.arg(format!("--callgrind-out-file={}", output.path().display()));
        let mut server = Server::start(callgrind.arg(env::current_exe().unwrap()), case);
        let clients = connect(case).await;
        send(&clients, case, messages).await;
        // This closes its standard input.
        server.0.wait().unwrap();
        totals.push(field(&fs::read_to_string(&output).unwrap(), "summary:"));
    }
    (totals[1] - totals[0]) / MESSAGES as f64
}

/// Prints what `lnet serve` takes with 100 peers connected, and returns whether that is little.
async fn idle() -> bool {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lnet"));
    command.args(["serve", "--networks", "tcp(lo)", "--pid", &SERVER.to_string()]);
    let server = Server::spawn(&mut command);
    let mut clients = Vec::new();
    for _ in 0..100 {
        let client = builder().start().await.unwrap();
        client.ping(target(&client), IDLE).await.unwrap();
        clients.push(client);
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let before = cpu_time(&server.0);
    tokio::time::sleep(IDLE).await;
    let percent = 100.0 * (cpu_time(&server.0) - before).div_duration_f64(IDLE);
    let status = fs::read_to_string(format!("/proc/{}/status", server.0.id())).unwrap();
    let mebibytes = field(&status, "VmRSS:") / 1024.0;
    println!("\nIdle with 100 peers: {percent:.3}% of a core, and {mebibytes:.1} MiB resident");
    percent < 0.1 && mebibytes < 32.0
}

/// Serves until its standard input closes.
async fn serve(entries: usize, masked: bool) {
    let node = builder().pid(SERVER).start().await.unwrap();
    for index in 0..entries {
        let ignored = MatchBits(if masked { 0xff } else { 0 });
        let entry = MatchEntry::new(PORTAL, bits(index)).ignore(ignored);
        let sink = Descriptor::sink(Buffer::zeroed(64)).unlimited().remote_offset();
        node.attach(entry, sink, Arc::new(drop::<Event>), 0).unwrap();
    }
    println!("ready");
    let _ = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0])).await;
    std::process::exit(0);
}

/// Each client has made its connections, and has been discovered.
async fn connect(case: Case) -> Vec<Node> {
    let mut clients = Vec::new();
    for _ in 0..case.peers {
        clients.push(builder().start().await.unwrap());
    }
    send(&clients, case, 2 * case.peers).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    clients
}

async fn send(clients: &[Node], case: Case, count: usize) {
    let payload = Buffer::zeroed(64).freeze();
    for (index, client) in clients.iter().cycle().take(count).enumerate() {
        // A stride that is prime, so that neighbours in memory are not neighbours in time.
        let entry = bits(index * 7919 % case.entries);
        client.put(target(client), PORTAL, entry, payload.clone()).ack().await.result.unwrap();
    }
}

fn builder() -> NodeBuilder {
    let loopback = Interface::new("127.0.0.1@tcp".parse().unwrap(), "lo", 8);
    lnet::builder(&Config::default()).interface(loopback)
}

fn target(client: &Node) -> ProcessId {
    ProcessId::new(client.nids()[0], SERVER)
}

fn bits(index: usize) -> MatchBits {
    MatchBits((index as u64) << 8)
}

struct Server(Child);

impl Server {
    fn start(command: &mut Command, case: Case) -> Self {
        Self::spawn(command.args([
            "serve".into(),
            case.entries.to_string(),
            case.masked.to_string(),
        ]))
    }

    fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{command:?} did not start");
        Self(child)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn cpu_time(process: &Child) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("schedstat")));
    Duration::from_nanos(stats.map(|stat| field(&stat, "") as u64).sum())
}

/// The first number on the line that starts with `name`.
fn field(text: &str, name: &str) -> f64 {
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
