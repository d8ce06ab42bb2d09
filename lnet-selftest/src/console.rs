//! A console's requests to test nodes, within one session.

use std::{
    collections::BTreeSet,
    future::Future,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use lnet_core::{
    Buffer, Descriptor, Error, ErrorKind, Event, MatchBits, Nid, Node, PeerInfo, Pid, PingReply,
    ProcessId, Rails, Target,
};
use lnet_facts::fixes::{FORCE, START_WITH_LUSTRE_PID, TAKE_LUSTRE_PID};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::task::JoinSet;

use crate::{
    KernelConsole,
    call::{Answer, Call, Offer, fresh_id},
    sample::{LONGEST_SAMPLE, Question, SAMPLE_BITS, SAMPLE_PORTAL, Sample},
    wire::{
        self, AddTest, BYTE_LENGTHS, MESSAGE_LEN, Name, Reply, ReplyBody, Request, RequestBody,
        SessionId, Status,
    },
};

pub use crate::wire::{BatchAction, Counters, Work};

/// How often to speak to an idle test node, which forgets a session after 100 s of silence.
pub const KEEPALIVE: Duration = Duration::from_secs(20);

/// The most references to a session that are taken back from one node.
const MOST_REFERENCES: usize = 64;
const STOP_POLL: Duration = Duration::from_millis(20);

/// Gives orders to test nodes, all in one session. Clones share the session.
#[derive(Clone)]
pub struct Console {
    /// The node that sends the orders.
    pub node: Node,
    /// With one, it sends the requests, and the node does not.
    pub kernel: Option<KernelConsole>,
    session: SessionId,
    name: Name,
    timeout: Duration,
    /// Which of a test node's NIDs the orders may go to.
    pub rails: Rails,
    /// How long it runs each batch, which a sample tells the node.
    pub run_time: Option<Duration>,
    /// The requests that were reissued and then answered.
    retries: Arc<AtomicU64>,
    /// The batches that were started, and have not been seen to end.
    running: Arc<Mutex<BTreeSet<(ProcessId, u64)>>>,
}

/// A test, as its clients and servers are told about it.
#[derive(Clone, Copy)]
pub struct TestSpec {
    /// The batch that it belongs to.
    pub batch: u64,
    /// What each operation does.
    pub work: Work,
    /// The operations in flight to each server.
    pub concurrency: u32,
    /// `None` runs until stopped.
    pub loops: Option<u32>,
}

/// The session that a node is in.
pub struct Presence {
    /// Whether it is this console's session.
    pub ours: bool,
    /// The session's name.
    pub name: String,
    /// The NID of the session's console.
    pub console: Nid,
}

impl Console {
    /// A console whose session has this name, and whose orders each take up to `timeout`.
    pub fn new(node: &Node, name: &str, timeout: Duration) -> Self {
        let console = node.nids().into_iter().chain([Nid::LOOPBACK]).find_map(Nid::to_short);
        // Two consoles on one host can start within a millisecond, so the stamp is finer than a
        // kernel's. Test nodes only compare it.
        let stamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let session = SessionId { console: console.unwrap_or_default(), stamp };
        let (name, rails) = (Name::new(name), Rails::Network);
        let (kernel, run_time, retries, running) = Default::default();
        Self {
            node: node.clone(),
            kernel,
            session,
            name,
            timeout,
            rails,
            run_time,
            retries,
            running,
        }
    }

    /// Has this host's kernel send the orders, if one is given.
    pub fn through(self, kernel: Option<KernelConsole>) -> Self {
        Self { kernel, ..self }
    }

    /// This host's kernel, if that is the console and `peer` is its own test node.
    pub fn own_kernel(&self, peer: ProcessId) -> Option<&KernelConsole> {
        self.kernel.as_ref().filter(|kernel| kernel.nids().contains(&peer.nid))
    }

    /// The same console with another timeout.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// How many orders were sent again since the last call.
    pub fn take_retries(&self) -> u64 {
        self.retries.swap(0, Relaxed)
    }

    /// The session's stamp, and its console's NID.
    pub fn session_id(&self) -> (u64, Nid) {
        (self.session.stamp, self.session.console_nid())
    }

    /// Asks about all of `items` at once, and gives the answers in their order.
    pub async fn each<I, F>(
        &self,
        items: impl IntoIterator<Item = I>,
        ask: impl Fn(Self, I) -> F,
    ) -> Vec<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let mut calls = JoinSet::new();
        for (index, item) in items.into_iter().enumerate() {
            let call = ask(self.clone(), item);
            // Boxed, so that tokio's task is compiled once for each kind of answer.
            let call: Pin<Box<dyn Future<Output = _> + Send>> =
                Box::pin(async move { (index, call.await) });
            calls.spawn(call);
        }
        let mut answers: Vec<_> = std::iter::repeat_with(|| None).take(calls.len()).collect();
        for (index, answer) in calls.join_all().await {
            answers[index] = Some(answer);
        }
        answers.into_iter().flatten().collect()
    }

    /// Like [`Self::each`], with the first error in place of the answers.
    pub async fn all<I, T: Send + 'static, F>(
        &self,
        items: impl IntoIterator<Item = I>,
        ask: impl Fn(Self, I) -> F,
    ) -> Result<Vec<T>, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.each(items, ask).await.into_iter().collect()
    }

    /// Finds and discovers a test node that this process can work with.
    pub async fn find(&self, target: Target) -> Result<PingReply, Error> {
        if let Some(kernel) = &self.kernel {
            return kernel.find(target, self.timeout).await;
        }
        let found = locate(&self.node, target, self.timeout).await?;
        let (nid, pid) = (found.peer.nid, self.node.pid());
        if found.kernel && pid != Pid::LUSTRE {
            let cause = format!(
                "{nid} is kernel LNet, whose selftest answers only PID 12345, and this process is {pid}"
            );
            return Err(Error::new(ErrorKind::Rejected, cause).with_fix(format!(
                "run as root. Where this host runs no kernel LNet, {TAKE_LUSTRE_PID}, and stop any \
                 `lnet serve` that holds port 988"
            )));
        }
        self.node.discover(found.peer, self.timeout).await
    }

    /// Brings a node into the session. With `force` it leaves another console's for that.
    pub async fn make_session(&self, found: &PingReply, force: bool) -> Result<(), Error> {
        let peer = found.peer;
        if let Some(kernel) = &self.kernel {
            let other = kernel.join(peer.nid, self.timeout).await;
            let other = other.map_err(|error| explain_silence(error, found, &self.node))?;
            return other.map_or(Ok(()), |other| Err(is_taken(peer, &other.name, other.console)));
        }
        let body = RequestBody::MakeSession { session: self.session, force, name: self.name };
        let reply = self
            .call(peer, body)
            .await
            .map_err(|error| explain_silence(error, found, &self.node))?;
        match (reply.status, reply.body) {
            (Status::BUSY, ReplyBody::Session { name, .. }) => {
                Err(is_taken(peer, &name.to_string(), reply.session.console_nid()))
            }
            (Status::NOT_PERMITTED, _) => {
                let rail = self.node.rail(peer, self.rails, 0)?;
                let otherwise = match rail.gateway() {
                    Some(_) => "and give it a route through each gateway that this host uses",
                    None => "or with the address that a NAT on the way gives this host",
                };
                let cause = format!("{peer} does not trust this host as a console");
                Err(Error::new(ErrorKind::Rejected, cause).with_fix(format!(
                    "start it with `lnet serve --allow-console {}`, {otherwise}",
                    rail.local().ip()
                )))
            }
            _ => succeeded(peer, "start a session", reply).map(drop),
        }
    }

    /// Ends the session on one node.
    pub async fn remove_session(&self, peer: ProcessId) -> Result<(), Error> {
        // A kernel's session ends on all of its nodes at once.
        if self.kernel.is_some() {
            return Ok(());
        }
        // Lustre 2.17's selftest deadlocks if its session ends while it is a running batch's client.
        let _ = tokio::time::timeout(self.timeout, self.abort_batches(peer)).await;
        let body = RequestBody::RemoveSession { session: self.session };
        // A request to make the session that arrived twice has left a reference too many, and one
        // to remove it that arrives twice finds it gone.
        for _ in 0..MOST_REFERENCES {
            let reply = self.call(peer, body).await?;
            if reply.session != self.session {
                break;
            }
            succeeded(peer, "end the session", reply)?;
        }
        Ok(())
    }

    async fn abort_batches(&self, peer: ProcessId) -> Result<(), Error> {
        let running: Vec<_> =
            self.running.lock().range((peer, 0)..=(peer, u64::MAX)).copied().collect();
        for (_, batch) in running {
            self.batch(peer, batch, BatchAction::Stop { abort: true }).await?;
            while self.batch(peer, batch, BatchAction::Query { test: 0 }).await? > 0 {
                tokio::time::sleep(STOP_POLL).await;
            }
        }
        Ok(())
    }

    /// Asks which session a node is in. That also keeps the session alive.
    pub async fn debug(&self, peer: ProcessId) -> Result<Option<Presence>, Error> {
        if let Some(kernel) = &self.kernel {
            return kernel.presence(peer.nid, self.timeout).await;
        }
        let reply = self.call(peer, RequestBody::Debug { session: self.session }).await?;
        Ok(match (reply.status, reply.body) {
            (Status::OK, ReplyBody::Session { name, .. }) => Some(Presence {
                ours: reply.session == self.session,
                name: name.to_string(),
                console: reply.session.console_nid(),
            }),
            _ => None,
        })
    }

    /// Tells a server to expect this many clients.
    pub async fn add_server_test(
        &self,
        peer: ProcessId,
        test: TestSpec,
        clients: usize,
    ) -> Result<(), Error> {
        // A kernel tells the servers when it adds a client's test.
        if self.kernel.is_some() {
            return Ok(());
        }
        let loops = test.concurrency.saturating_mul(clients as u32);
        let body = RequestBody::AddTest(AddTest { loops, ..self.add_test(test) });
        succeeded(peer, "add a test", self.call(peer, body).await?).map(drop)
    }

    /// Gives a client a test against `servers`.
    pub async fn add_client_test(
        &self,
        peer: ProcessId,
        test: TestSpec,
        servers: &[ProcessId],
    ) -> Result<(), Error> {
        if let Some(kernel) = &self.kernel {
            return kernel.add_test(peer.nid, test, servers).await;
        }
        let list = Descriptor::source(Buffer::copy_of(&wire::encode_destinations(servers)?));
        // A test that was added twice would double the load. Our nodes know a repeated request by
        // the id of its list. A kernel does not, so it can fetch the list only once.
        let ours = known_peer(&self.node, peer).is_some_and(|known| !known.kernel);
        let list = if ours { list.unlimited() } else { list };
        let list = Offer::new(&self.node, peer, list, Arc::new(drop::<Event>))?;
        let body = RequestBody::AddTest(AddTest {
            list_id: list.id,
            is_client: true,
            destinations: servers.len() as u32,
            ..self.add_test(test)
        });
        succeeded(peer, "add a test", self.call(peer, body).await?).map(drop)
    }

    /// Returns the count of what is active.
    pub async fn batch(
        &self,
        peer: ProcessId,
        batch: u64,
        action: BatchAction,
    ) -> Result<u32, Error> {
        if let Some(kernel) = &self.kernel {
            return kernel.batch(peer.nid, batch, action, self.timeout).await;
        }
        if matches!(action, BatchAction::Run) {
            self.running.lock().insert((peer, batch));
        }
        let reply =
            self.call(peer, RequestBody::Batch { session: self.session, batch, action }).await?;
        match succeeded(peer, "control a batch", reply)? {
            ReplyBody::Batch { active } => {
                if active == 0 && matches!(action, BatchAction::Query { test: 0 }) {
                    self.running.lock().remove(&(peer, batch));
                }
                Ok(active)
            }
            _ => Err(unreadable(peer)),
        }
    }

    /// A node's counters for the session.
    pub async fn stat(&self, peer: ProcessId) -> Result<Counters, Error> {
        if let Some(kernel) = &self.kernel {
            return kernel.stat(peer.nid, self.timeout).await;
        }
        let reply = self.call(peer, RequestBody::Stat { session: self.session }).await?;
        match succeeded(peer, "give its counters", reply)? {
            ReplyBody::Stat(counters) => Ok(counters),
            _ => Err(unreadable(peer)),
        }
    }

    /// `patience` is how long the clients wait for an operation. A kernel would not answer this.
    pub async fn sample(&self, peer: ProcessId, patience: Duration) -> Result<Sample, Error> {
        let question = Question {
            serial: Some(fresh_id()),
            all_rails: self.rails != Rails::Network,
            fallback: matches!(self.rails, Rails::Best | Rails::BestNetwork),
            patience_ms: Some(patience.as_millis() as u64),
            run_ms: self.run_time.map(|time| time.as_millis().try_into().unwrap_or(u32::MAX)),
        };
        let answer = self.extension(peer, SAMPLE_BITS, &question).await?;
        serde_json::from_slice(&self.count(answer)).map_err(|_| unreadable(peer))
    }

    /// Sends a request that Lustre's protocol lacks.
    pub(crate) async fn extension(
        &self,
        peer: ProcessId,
        bits: MatchBits,
        question: &(impl Serialize + Sync),
    ) -> Result<Answer, Error> {
        let question = serde_json::to_vec(question).expect("a question has only string keys");
        let request = |to, reply_id| {
            let message = Buffer::copy_of(&question);
            self.node.put(to, SAMPLE_PORTAL, bits, message).header_data(reply_id)
        };
        self.prepare(peer, LONGEST_SAMPLE).finish(request, |_| None).await
    }

    fn add_test(&self, TestSpec { batch, work, concurrency, loops }: TestSpec) -> AddTest {
        AddTest {
            list_id: 0,
            session: self.session,
            batch,
            loops: loops.unwrap_or(u32::MAX),
            concurrency,
            is_client: false,
            stop_on_error: true,
            destinations: 0,
            work,
        }
    }

    async fn call(&self, peer: ProcessId, body: RequestBody) -> Result<Reply, Error> {
        let service = body.service();
        let request = |to, reply_id| {
            let message = Request { features: BYTE_LENGTHS, reply_id, body }.encode();
            self.node.put(to, service.portal(), service.bits(), Buffer::copy_of(&message))
        };
        // Only a client that could not fetch its list of servers answers so.
        let refusal = |bytes: &[u8]| {
            let reply = Reply::decode(service, bytes).filter(|reply| reply.status == Status::IO)?;
            succeeded(peer, "add a test", reply).err().map(Error::with_unknown_outcome)
        };
        let answer = self.prepare(peer, MESSAGE_LEN).finish(request, refusal).await?;
        Reply::decode(service, &self.count(answer)).ok_or_else(|| unreadable(peer))
    }

    fn prepare(&self, peer: ProcessId, reply_len: usize) -> Call<'_> {
        Call { node: &self.node, peer, rails: self.rails, reply_len, timeout: self.timeout }
    }

    fn count(&self, answer: Answer) -> Buffer {
        self.retries.fetch_add(answer.reissued.into(), Relaxed);
        answer.reply
    }
}

/// Finds the process that a selftest would test at `target`. Cancel-safe.
///
/// That is what [`Node::locate`] finds, unless it is a kernel that `node` cannot test and one of
/// our servers runs beside it.
pub async fn locate(node: &Node, target: Target, timeout: Duration) -> Result<PingReply, Error> {
    let found = node.locate(target, timeout).await?;
    if found.kernel && target.pid.is_none() && node.pid() != Pid::LUSTRE {
        let beside = node.ping(ProcessId::new(target.nid, Pid::FALLBACK), timeout).await;
        return Ok(beside.unwrap_or(found));
    }
    Ok(found)
}

/// Refuses tests that would harm a kernel among `nodes`, or that it could not run.
pub fn check_kernels<'a>(
    nodes: impl Iterator<Item = &'a PingReply> + Clone,
    work: impl IntoIterator<Item = Work>,
) -> Result<(), Error> {
    let Some(kernel) = nodes.clone().find(|node| node.kernel).map(|node| node.peer.nid) else {
        return Ok(());
    };
    if let Some(Work { size, .. }) = work.into_iter().find(|work| !work.suits_a_kernel()) {
        let cause = format!("{kernel} is kernel LNet, which a size of {size} bytes can halt");
        return Err(Error::new(ErrorKind::InvalidInput, cause)
            .with_fix(format!("use a multiple of 8, such as {}", size.next_multiple_of(8))));
    }
    match { nodes }.find(|node| node.peer.pid != Pid::LUSTRE) {
        Some(other) => {
            let cause =
                format!("{kernel} is kernel LNet, whose selftest cannot work with {}", other.peer);
            Err(Error::new(ErrorKind::Rejected, cause).with_fix(START_WITH_LUSTRE_PID))
        }
        None => Ok(()),
    }
}

/// What discovery or the config says about the peer that has this NID.
pub fn known_peer(node: &Node, id: ProcessId) -> Option<PeerInfo> {
    node.peers().into_iter().find(|known| known.pid == id.pid && known.nids.contains(&id.nid))
}

/// A node that answers pings and not a request for a session has no selftest running, or no route
/// back: a ping's answer needs none.
fn explain_silence(error: Error, found: &PingReply, node: &Node) -> Error {
    if error.kind() != ErrorKind::TimedOut {
        return error;
    }
    let fix = if found.kernel {
        "it has probably not loaded lnet_selftest: run `modprobe lnet_selftest` there"
    } else {
        "run `lnet serve` there, or start a selftest agent in the program that embeds it"
    };
    let cause = format!("{} answers pings, but not selftest requests", found.peer);
    let net = found.peer.nid.net();
    let is_near = node.nids().iter().any(|own| own.net() == net);
    let fix = match node.routes().iter().find(|info| !is_near && info.route.net() == net) {
        Some(info) => {
            let back = info.route.gateway().net();
            format!("check that it has a route back to {back}; if it has, {fix}")
        }
        None => fix.into(),
    };
    Error::new(ErrorKind::TimedOut, cause).with_fix(fix)
}

fn is_taken(peer: ProcessId, session: &str, console: Nid) -> Error {
    Error::new(
        ErrorKind::Rejected,
        format!("{peer} is in the selftest session `{session}` of {console}"),
    )
    .with_fix(format!("wait for that to end, or {FORCE}"))
}

fn succeeded(peer: ProcessId, what: &str, reply: Reply) -> Result<ReplyBody, Error> {
    match reply.status {
        Status::OK => Ok(reply.body),
        Status::NO_MEMORY => {
            let cause = format!("{peer} would not {what}: it exceeds the memory for its tests");
            Err(Error::new(ErrorKind::Rejected, cause)
                .with_fix("lower the concurrency or the size, or raise its selftest_memory or its `ulimit -v`"))
        }
        status => {
            Err(Error::new(ErrorKind::Rejected, format!("{peer} would not {what}: {status}")))
        }
    }
}

pub(crate) fn unreadable(peer: ProcessId) -> Error {
    Error::new(ErrorKind::Protocol, format!("{peer} sent a selftest reply that makes no sense"))
}
