//! Counts what the process holds. A test that does so must be the only one running in its binary.

use std::{
    fs,
    time::{Duration, Instant},
};

use lnet::{Config, ErrorKind, Node, Pid, testing::Counting};

/// Generous, for an emulated host.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// What threads and the runtime keep for later, such as a look-ahead buffer and grown queues.
const HEAP_SLACK: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Debug, PartialEq)]
pub(crate) struct Census {
    pub(crate) tasks: usize,
    pub(crate) threads: usize,
    pub(crate) descriptors: usize,
    pub(crate) pinned_kib: usize,
}

impl Census {
    pub(crate) fn take() -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse().unwrap()
        };
        Self {
            tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
            threads: field("Threads:"),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            pinned_kib: field("VmPin:"),
        }
    }
}

fn held() -> usize {
    ALLOCATOR.heap() + ALLOCATOR.buffers()
}

/// Runs `story`, and checks that it leaves nothing behind.
pub(crate) async fn leaves_nothing(story: impl AsyncFnOnce()) {
    let (before, heap) = (Census::take(), held());
    story().await;
    eventually(|| {
        let (after, grown) = (Census::take(), held().saturating_sub(heap));
        (after != before || grown > HEAP_SLACK)
            .then(|| format!("{before:?} became {after:?}, and the heap grew by {grown} bytes"))
    })
    .await;
}

/// Waits until `complaint` has none.
pub(crate) async fn eventually(mut complaint: impl FnMut() -> Option<String>) {
    let start = Instant::now();
    while let Some(complaint) = complaint() {
        assert!(start.elapsed() < PATIENCE, "{complaint}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The config of a node whose traffic takes these networks, and not shared memory.
pub(crate) fn on(networks: &str, more: &str) -> Config {
    let mut config =
        Config::parse("test", &format!("version = 1\n[lnet]\nshm = false\n{more}")).unwrap();
    config.set_networks(networks).unwrap();
    config
}

/// A node on a free port, and one that does not listen.
pub(crate) async fn server_and_client(config: Config) -> [Node; 2] {
    server_and_client_of(config.clone(), &config).await
}

pub(crate) async fn server_and_client_of(mut config: Config, client: &Config) -> [Node; 2] {
    let client = lnet::start(client).await.unwrap();
    for port in (13_000..32_000).skip(std::process::id() as usize % 10_000) {
        config.set_pid(Some(Pid::new(port)));
        match lnet::start(&config).await {
            Err(error) if error.kind() == ErrorKind::PortInUse => {}
            server => return [server.unwrap(), client],
        }
    }
    panic!("no port is free");
}

/// RDMA's libraries keep a descriptor for each device from their first use.
pub(crate) async fn lab_network() -> &'static str {
    let (networks, before) = ("o2ib(ens2)", Census::take());
    for node in server_and_client(on(networks, "")).await {
        node.shutdown().await;
    }
    eventually(|| {
        let after = Census::take();
        ((after.tasks, after.threads) != (before.tasks, before.threads))
            .then(|| format!("{before:?} became {after:?}"))
    })
    .await;
    networks
}
