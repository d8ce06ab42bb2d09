//! Nodes on the lab's first rail, and checked transfers between them.

#![allow(dead_code)]

use std::fs;
use std::io::Write;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use lnd_o2ib::{O2ibDriver, O2ibOptions};
use lnet_core::driver::Interface;
use lnet_core::{
    Buffer, Descriptor, Error, ErrorKind, EventQueue, MatchBits, MatchEntry, Node, NodeBuilder,
    Pid, Portal, ProcessId,
};

pub(crate) const MIB: usize = 1 << 20;
pub(crate) const PORTAL: Portal = Portal::new(10).unwrap();
/// Generous, for an emulated host.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// This node's number in `tests/rdma-lab`.
pub(crate) fn host() -> u8 {
    let node = std::env::var("NODE").expect("run this through tests/lab/o2ib.sh");
    node.parse().expect("$NODE is a number")
}

/// The lab's first rail, unless `tests/adapter.sh` names another interface.
pub(crate) fn interface(net: &str) -> Interface {
    let address =
        std::env::var("LNET_TEST_ADDRESS").unwrap_or_else(|_| format!("10.10.0.{}", host()));
    let name = std::env::var("LNET_TEST_INTERFACE").unwrap_or_else(|_| "ens2".into());
    Interface::new(format!("{address}@{net}").parse().unwrap(), &name, 24)
}

pub(crate) fn builder(change: impl FnOnce(&mut O2ibOptions)) -> NodeBuilder {
    record_warnings();
    let mut options = O2ibOptions::default();
    change(&mut options);
    Node::builder().driver(O2ibDriver::new(options)).interface(interface("o2ib")).timeout(PATIENCE)
}

pub(crate) async fn start(pid: u32, change: impl FnOnce(&mut O2ibOptions)) -> Node {
    builder(change).pid(Pid::new(pid)).start().await.expect("a node starts")
}

pub(crate) fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}

pub(crate) fn process(pid: u32, nid: &str) -> ProcessId {
    ProcessId::new(nid.parse().unwrap(), Pid::new(pid))
}

pub(crate) fn pattern(size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    fastrand::fill(&mut data);
    data
}

pub(crate) fn offer(node: &Node, descriptor: Descriptor) -> (MatchBits, EventQueue) {
    let (bits, events) = (MatchBits(fastrand::u64(1..)), EventQueue::new());
    node.attach(MatchEntry::new(PORTAL, bits), descriptor, events.handler(), 0).expect("attach");
    (bits, events)
}

pub(crate) async fn put(from: &Node, to: &Node, size: usize) {
    let data = pattern(size);
    let (bits, mut events) = offer(to, Descriptor::sink(Buffer::zeroed(size)));
    from.put(id(to), PORTAL, bits, Buffer::copy_of(&data)).ack().await.result.expect("a PUT");
    assert!(events.next().await.buffer.expect("the sink")[..] == data[..], "a PUT is damaged");
}

pub(crate) async fn get(from: &Node, to: &Node, size: usize) {
    let data = pattern(size);
    let (bits, _events) = offer(to, Descriptor::source(Buffer::copy_of(&data)));
    let reply = from.get(id(to), PORTAL, bits, Buffer::zeroed(size)).await;
    reply.result.expect("a GET");
    assert!(reply.buffer.expect("the buffer")[..] == data[..], "a GET is damaged");
}

/// Pings until it works.
pub(crate) async fn once_reachable(from: &Node, to: &Node) {
    let give_up = Instant::now() + PATIENCE;
    while let Err(error) = from.ping(id(to), PATIENCE).await {
        assert!(Instant::now() < give_up, "{error}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Checks for a failure that names its cause and has a fix.
#[track_caller]
pub(crate) fn expect<T>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("a failure");
    println!("{error}");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.cause().contains(cause) && error.fix().is_some(), "{error}");
}

/// What the kernel has pinned for this process.
pub(crate) fn pinned_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:")).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// How many objects of a kind, such as `qp`, are open on this host outside the kernel.
pub(crate) fn rdma_objects(kind: &str) -> usize {
    shell(&format!("rdma resource show {kind}"))
        .lines()
        .filter(|line| line.contains(" pid "))
        .count()
}

pub(crate) fn shell(command: &str) -> String {
    let output = std::process::Command::new("bash").args(["-c", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) async fn barrier(name: &str) {
    let command = format!("barrier {name}");
    tokio::task::spawn_blocking(move || shell(&command)).await.unwrap();
}

pub(crate) fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

/// How many warnings so far hold `text`.
pub(crate) fn warnings(text: &str) -> usize {
    String::from_utf8_lossy(&LOG.lock().unwrap()).matches(text).count()
}

fn record_warnings() {
    struct Recorder;
    impl Write for Recorder {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            eprint!("{}", String::from_utf8_lossy(bytes));
            LOG.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::WARN)
            .with_writer(|| Recorder)
            .init()
    });
}
