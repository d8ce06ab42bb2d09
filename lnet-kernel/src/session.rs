//! A selftest session, with this host's kernel as the console.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use lnet_core::{Error, ErrorKind, Nid, PingReply};
use lnet_facts::fixes;
use parking_lot::Mutex;

use crate::{
    Kernel,
    device::{Answer, Id, Request, TestFields},
    kernel::{SELFTEST_MODULE, id},
    tool::Tool,
};

const NODE_IS_ACTIVE: i32 = 1;

/// Waits until this process closes its input or dies, and then ends the session.
///
/// Lustre 2.17 would end any session whatever the key, so the script first makes sure that it is
/// still ours. That version also deadlocks if a session ends while a batch runs, so the script stops
/// the batches that the last line of its input names.
const GUARD: &str = r#"trap '' HUP INT TERM
while read -r line; do running=$line; done
"$0" show_session | grep -q "KEY: $LST_SESSION " || exit
for batch in $running; do timeout -s KILL 60 "$0" stop --force "$batch" & done
wait
exec "$0" end_session"#;

/// A selftest session, with this host's kernel as the console.
///
/// It ends when it is dropped, and also if this process is killed.
#[derive(Debug)]
pub struct Session {
    kernel: Kernel,
    key: i32,
    guard: Mutex<Child>,
    /// Keeps other processes of ours from starting a session.
    _lock: File,
    has_loaded_module: bool,
    /// The NID by which the kernel knows each node that was found. It takes answers only from that.
    primaries: Mutex<BTreeMap<Nid, Id>>,
    groups: Mutex<BTreeMap<Vec<Id>, String>>,
    batches: Mutex<BTreeSet<String>>,
    /// Those that were started, and have not been seen to end.
    running: Mutex<BTreeSet<String>>,
    /// The kernel counts the console's own requests among the operations of this host's tests.
    requests: AtomicU32,
    own_operations: Mutex<Option<u32>>,
}

/// One client's load on its servers.
#[derive(Clone, Copy, Debug)]
pub struct Test {
    /// The data of each operation. With none, the operations are pings.
    pub bulk: Option<Bulk>,
    /// The operations in flight to each server.
    pub concurrency: u32,
    /// How many operations each of those makes. With none, they go on until stopped.
    pub loops: Option<u32>,
}

/// The data of a write or a read.
#[derive(Clone, Copy, Debug)]
pub struct Bulk {
    /// Whether it goes from the client to the server.
    pub is_write: bool,
    /// In bytes. It must be a multiple of 8, or the kernel may halt.
    pub size: usize,
    /// How much of it is verified.
    pub check: Check,
}

/// How much of the data is verified.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// None of it.
    None = 1,
    /// The ends of each page.
    Simple = 2,
    /// Every byte.
    Full = 3,
}

/// What a node has done as a client. The counts wrap.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// The age of the session there, in milliseconds.
    pub session_ms: u32,
    /// The operations that it has started.
    pub operations: u32,
    /// The writes and reads that failed.
    pub bulk_errors: u32,
    /// The pings that failed.
    pub ping_errors: u32,
}

/// The session that a node is in.
#[derive(Clone, Debug)]
pub struct Membership {
    /// Whether it is this one.
    pub is_ours: bool,
    /// Its name.
    pub name: String,
    /// Its console.
    pub console: Nid,
}

impl Session {
    /// Loads `lnet_selftest` if that is needed, and starts a session. With `force` it may take nodes
    /// from other hosts' consoles. It never replaces a session of this host's console.
    pub fn start(kernel: &Kernel, force: bool) -> Result<Self, Error> {
        let lst = Tool::find("lst")?;
        let has_loaded_module = !kernel.has_selftest();
        if has_loaded_module {
            load_module()?;
        }
        let lock = File::open(SELFTEST_MODULE).ok().filter(|module| module.try_lock().is_ok());
        // Lustre 2.17 ends the running session when it refuses a second, so it must not be asked.
        let probe = kernel.device.request(0, &Request::Probe);
        let is_free = probe.is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH));
        let Some(lock) = lock.filter(|_| is_free) else { return Err(console_is_busy(&lst)) };

        let key = fastrand::i32(1..);
        let variables = [("LST_SESSION", &*key.to_string())];
        let mut guard = Command::new("/bin/sh");
        guard.args(["-c", GUARD]).arg(lst.path()).envs(variables).process_group(0);
        let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let guard = guard.map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("cannot start /bin/sh: {error}"))
        })?;
        let session = Self {
            kernel: kernel.clone(),
            key,
            guard: guard.into(),
            _lock: lock,
            has_loaded_module,
            primaries: Mutex::default(),
            groups: Mutex::default(),
            batches: Mutex::default(),
            running: Mutex::default(),
            requests: 0.into(),
            own_operations: Mutex::default(),
        };
        let name = format!("lnet-{}", std::process::id());
        let words = ["new_session"].into_iter().chain(force.then_some("--force")).chain([&*name]);
        lst.run(&words.collect::<Vec<_>>(), &variables)?;
        Ok(session)
    }

    /// The kernel whose session it is.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// Whether starting it loaded `lnet_selftest`, which stays loaded.
    pub fn has_loaded_module(&self) -> bool {
        self.has_loaded_module
    }

    /// Pings a node, and has the kernel discover it, as its first message to that node would.
    pub fn find(&self, nid: Nid, timeout: Duration) -> Result<PingReply, Error> {
        let mut reply = self.kernel.ping(nid, timeout)?;
        let filed = self.kernel.device.discover(id(nid)?);
        let filed = filed.map_err(|error| self.kernel.unreachable(nid, &error))?;
        reply.multi_rail = filed.multi_rail && filed.nids.len() > 1;
        self.primaries.lock().insert(nid, filed.primary);
        Ok(reply)
    }

    /// Asks a node which session it is in. That also keeps this one alive.
    pub fn membership(&self, nid: Nid, timeout: Duration) -> Result<Option<Membership>, Error> {
        let request = Request::Ask { node: self.control_id(nid)?, seconds: seconds(timeout) };
        let answer = self.ask_one(nid, &request)?;
        let name = answer.payload[..32].split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Nid::from_short(answer.console).filter(|_| answer.refusal == 0).map(|console| {
            Membership {
                is_ours: answer.state == NODE_IS_ACTIVE,
                name: name.escape_ascii().to_string(),
                console,
            }
        }))
    }

    /// Adds a node to the session. That takes 30 s to fail, so first ask for its membership.
    pub fn join(&self, nid: Nid) -> Result<(), Error> {
        self.group(vec![self.control_id(nid)?]).map(drop)
    }

    /// Adds a test to a batch of `client`, and tells the servers to expect it.
    pub fn add_test(
        &self,
        client: Nid,
        batch: u64,
        test: Test,
        servers: &[Nid],
    ) -> Result<(), Error> {
        let from = self.group(vec![self.control_id(client)?])?;
        let servers: Vec<_> =
            servers.iter().map(|&nid| self.primary(nid)).collect::<Result<_, _>>()?;
        let (count, to) = (servers.len(), self.group(servers)?);
        let batch = batch_name(client, batch);
        if self.batches.lock().insert(batch.clone()) {
            self.send(&Request::AddBatch { name: &batch })?;
        }
        let parameters = test.bulk.map_or([0; 6], |Bulk { is_write, size, check }| {
            [if is_write { 2 } else { 1 }, size as i32, 0, check as i32, 0, 0]
        });
        let test = TestFields {
            kind: if test.bulk.is_some() { 1 } else { 2 },
            loops: test.loops.map_or(-1, |loops| loops as i32),
            concurrency: test.concurrency as i32,
            parameters,
        };
        let request =
            Request::AddTest { batch: &batch, from: &from, to: &to, servers: count, test };
        self.send(&request)?.iter().try_for_each(|answer| succeeded(answer, "add a test"))
    }

    /// Starts a batch of `client`.
    pub fn run(&self, client: Nid, batch: u64) -> Result<(), Error> {
        self.change_running(|running| running.insert(batch_name(client, batch)));
        let answer = self.ask_one(client, &Request::Run { batch: &batch_name(client, batch) })?;
        succeeded(&answer, "start a batch")
    }

    /// Stops it. With `abort`, the operations in flight are given up.
    pub fn stop(&self, client: Nid, batch: u64, abort: bool) -> Result<(), Error> {
        let answer =
            self.ask_one(client, &Request::Stop { batch: &batch_name(client, batch), abort })?;
        succeeded(&answer, "stop a batch")
    }

    /// How many of its tests are still running.
    pub fn active_tests(&self, client: Nid, batch: u64, timeout: Duration) -> Result<u32, Error> {
        let request =
            Request::Query { batch: &batch_name(client, batch), seconds: seconds(timeout) };
        let answer = self.ask_one(client, &request)?;
        succeeded(&answer, "describe a batch")?;
        if answer.values[0] == 0 {
            self.change_running(|running| running.remove(&batch_name(client, batch)));
        }
        Ok(answer.values[0] as u32)
    }

    /// What a node has done as a client.
    pub fn counters(&self, nid: Nid, timeout: Duration) -> Result<Counters, Error> {
        let request = Request::Stat { node: self.control_id(nid)?, seconds: seconds(timeout) };
        let answer = self.ask_one(nid, &request)?;
        succeeded(&answer, "give its counters")?;
        let word = |index: usize| u32::from_ne_bytes(answer.payload.as_chunks().0[index]);
        let mut operations = word(6);
        if self.kernel.nids().contains(&nid) {
            // A request that is on its way may be counted by one of the two and not by the other.
            let (now, mut last) =
                (operations.wrapping_sub(self.requests.load(Relaxed)), self.own_operations.lock());
            operations = last.filter(|last| (now.wrapping_sub(*last) as i32) < 0).unwrap_or(now);
            *last = Some(operations);
        }
        Ok(Counters { session_ms: word(0), operations, bulk_errors: word(3), ping_errors: word(4) })
    }

    /// Ends the session on every node, and waits for that.
    pub fn end(&self) {
        // Waiting closes its input first.
        let _ = self.guard.lock().wait();
    }

    /// Tells the guard, if `change` says that it has changed anything.
    fn change_running(&self, change: impl FnOnce(&mut BTreeSet<String>) -> bool) {
        let mut running = self.running.lock();
        if change(&mut running)
            && let Some(input) = &mut self.guard.lock().stdin
        {
            let line = running.iter().fold(String::new(), |line, name| line + name + " ") + "\n";
            let _ = input.write_all(line.as_bytes());
        }
    }

    /// Requests to this host's own test node must not queue behind its load.
    fn control_id(&self, nid: Nid) -> Result<Id, Error> {
        if self.kernel.nids().contains(&nid) { id(Nid::LOOPBACK) } else { self.primary(nid) }
    }

    fn primary(&self, nid: Nid) -> Result<Id, Error> {
        self.primaries.lock().get(&nid).copied().map_or_else(|| id(nid), Ok)
    }

    /// The name of the group of exactly these nodes.
    fn group(&self, nodes: Vec<Id>) -> Result<String, Error> {
        if let Some(name) = self.groups.lock().get(&nodes) {
            return Ok(name.clone());
        }
        let name = format!("{:x}", fastrand::u64(..));
        self.send(&Request::AddGroup { name: &name })?;
        let answers = self.send(&Request::AddNodes { group: &name, nodes: &nodes })?;
        self.requests.fetch_add(answers.len() as u32, Relaxed);
        answers.iter().try_for_each(|answer| succeeded(answer, "join the session"))?;
        self.groups.lock().insert(nodes, name.clone());
        Ok(name)
    }

    fn ask_one(&self, nid: Nid, request: &Request<'_>) -> Result<Answer, Error> {
        let answer = self.send(request)?.pop().filter(|answer| answer.network_error == 0);
        answer.ok_or_else(|| silent(nid))
    }

    fn send(&self, request: &Request<'_>) -> Result<Vec<Answer>, Error> {
        let messages = match *request {
            Request::Probe
            | Request::AddGroup { .. }
            | Request::AddBatch { .. }
            | Request::AddNodes { .. } => 0,
            Request::AddTest { servers, .. } => servers as u32 + 1,
            _ => 1,
        };
        self.requests.fetch_add(messages, Relaxed);
        self.kernel.device.request(self.key, request).map_err(|error| match error.raw_os_error() {
            Some(libc::ESRCH | libc::EACCES | libc::ESHUTDOWN) => Error::new(
                ErrorKind::Rejected,
                "another program has ended the session of this host's selftest console",
            ),
            Some(libc::ENETDOWN) => {
                Error::new(ErrorKind::Unreachable, "a node has left the session")
            }
            _ => Error::new(
                ErrorKind::Device,
                format!("this host's selftest console refused a request: {error}"),
            ),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

fn load_module() -> Result<(), Error> {
    let loaded = Tool::find("modprobe").and_then(|tool| tool.run(&["lnet_selftest"], &[]));
    loaded.map(drop).map_err(|error| {
        let cause = format!("the module lnet_selftest is not loaded, and {}", error.cause());
        Error::new(ErrorKind::Device, cause).with_fix("run `modprobe lnet_selftest` as root")
    })
}

fn console_is_busy(lst: &Tool) -> Error {
    let shown = lst.run(&["show_session"], &[]).unwrap_or_default();
    let name =
        shown.split_once(" ID: ").map_or("another".into(), |(name, _)| format!("the `{name}`"));
    let key = shown.split_once("KEY: ").and_then(|(_, rest)| rest.split(' ').next());
    let end = key.map(|key| format!(", or end it with `LST_SESSION={key} lst end_session`"));
    Error::new(
        ErrorKind::Rejected,
        format!("this host's kernel is the console of {name} selftest session"),
    )
    .with_fix(format!("wait for that to end{}", end.unwrap_or_default()))
}

fn succeeded(answer: &Answer, what: &str) -> Result<(), Error> {
    let nid = Nid::from_short(answer.node.nid).unwrap_or(Nid::LOOPBACK);
    match (answer.network_error, answer.refusal) {
        (0, 0) => Ok(()),
        (0, refusal) => {
            let reason = io::Error::from_raw_os_error(refusal.saturating_abs());
            Err(Error::new(ErrorKind::Rejected, format!("{nid} would not {what}: {reason}")))
        }
        _ => Err(silent(nid)),
    }
}

fn silent(nid: Nid) -> Error {
    Error::new(ErrorKind::TimedOut, format!("{nid} did not answer this host's selftest console"))
        .with_fix(fixes::for_silence())
}

fn batch_name(client: Nid, batch: u64) -> String {
    format!("{:x}-{batch:x}", client.to_short().unwrap_or_default())
}

/// The kernel waits at least 3 s, whatever it is told.
fn seconds(timeout: Duration) -> i32 {
    timeout.as_secs_f64().ceil() as i32
}
