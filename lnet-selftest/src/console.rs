//! A console's requests to test nodes, within one session.

use std::time::{Duration, SystemTime};

use lnet_core::{Buffer, Descriptor, Error, ErrorKind, Nid, Node, ProcessId};

use crate::{
    call::Call,
    sample::{LONGEST_SAMPLE, SAMPLE_BITS, SAMPLE_PORTAL, Sample},
    wire::{
        self, AddTest, BYTE_LENGTHS, BatchAction, Counters, MESSAGE_LEN, Name, Reply, ReplyBody,
        Request, RequestBody, SessionId, Status, Work,
    },
};

/// How often to speak to an idle test node, which forgets a session after 100 s of silence.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Console {
    pub(crate) node: Node,
    pub(crate) session: SessionId,
    pub(crate) name: Name,
    pub(crate) timeout: Duration,
}

/// A test, as its clients and servers are told about it.
#[derive(Clone, Copy)]
pub(crate) struct TestSpec {
    pub(crate) batch: u64,
    pub(crate) work: Work,
    pub(crate) concurrency: u32,
    /// `None` runs until stopped.
    pub(crate) loops: Option<u32>,
}

impl Console {
    pub(crate) fn new(node: &Node, name: &str, timeout: Duration) -> Self {
        let console = node.nids().into_iter().chain([Nid::LOOPBACK]).find_map(Nid::to_short);
        // Two consoles on one host can start within a millisecond, so the stamp is finer than a
        // kernel's. Test nodes only compare it.
        let stamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let session = SessionId { console: console.unwrap_or_default(), stamp };
        Self { node: node.clone(), session, name: Name::new(name), timeout }
    }

    pub(crate) async fn make_session(&self, peer: ProcessId, force: bool) -> Result<(), Error> {
        let body = RequestBody::MakeSession { session: self.session, force, name: self.name };
        let reply = self.call(peer, body).await?;
        let rejected = |cause: String, fix| Error::new(ErrorKind::Rejected, cause).with_fix(fix);
        match (reply.status, reply.body) {
            (Status::BUSY, ReplyBody::Session { name, .. }) => {
                let owner = Nid::from_short(reply.session.console).unwrap_or(Nid::LOOPBACK);
                Err(rejected(
                    format!("{peer} is in the selftest session `{name}` of {owner}"),
                    "wait for that to end, or take the node over with --force",
                ))
            }
            (Status::NOT_PERMITTED, _) => Err(rejected(
                format!("{peer} takes selftests only from consoles on its own subnets"),
                "start it with `lnet serve --allow-console SUBNET`",
            )),
            _ => succeeded(peer, "start a session", reply).map(drop),
        }
    }

    pub(crate) async fn remove_session(&self, peer: ProcessId) -> Result<(), Error> {
        let reply = self.call(peer, RequestBody::RemoveSession { session: self.session }).await?;
        succeeded(peer, "end the session", reply).map(drop)
    }

    /// Asks which session a node is in. That also keeps the session alive.
    pub(crate) async fn debug(&self, peer: ProcessId) -> Result<Reply, Error> {
        self.call(peer, RequestBody::Debug { session: self.session }).await
    }

    /// Tells a server to expect this many clients.
    pub(crate) async fn add_server_test(
        &self,
        peer: ProcessId,
        test: TestSpec,
        clients: usize,
    ) -> Result<(), Error> {
        let loops = test.concurrency.saturating_mul(clients as u32);
        let body = RequestBody::AddTest(AddTest { loops, ..self.add_test(test) });
        succeeded(peer, "add a test", self.call(peer, body).await?).map(drop)
    }

    pub(crate) async fn add_client_test(
        &self,
        peer: ProcessId,
        test: TestSpec,
        servers: &[ProcessId],
    ) -> Result<(), Error> {
        let mut call = Call::new(&self.node, peer);
        let list = Buffer::copy_of(&wire::encode_destinations(servers)?);
        let body = RequestBody::AddTest(AddTest {
            list_id: call.offer(Descriptor::source(list))?,
            is_client: true,
            destinations: servers.len() as u32,
            ..self.add_test(test)
        });
        succeeded(peer, "add a test", self.finish(call, peer, body).await?).map(drop)
    }

    /// Returns the count of what is active.
    pub(crate) async fn batch(
        &self,
        peer: ProcessId,
        batch: u64,
        action: BatchAction,
    ) -> Result<u32, Error> {
        let reply =
            self.call(peer, RequestBody::Batch { session: self.session, batch, action }).await?;
        match succeeded(peer, "control a batch", reply)? {
            ReplyBody::Batch { active } => Ok(active),
            _ => Err(unreadable(peer)),
        }
    }

    pub(crate) async fn stat(&self, peer: ProcessId) -> Result<Counters, Error> {
        let reply = self.call(peer, RequestBody::Stat { session: self.session }).await?;
        match succeeded(peer, "give its counters", reply)? {
            ReplyBody::Stat(counters) => Ok(counters),
            _ => Err(unreadable(peer)),
        }
    }

    /// A kernel would not answer this.
    pub(crate) async fn sample(&self, peer: ProcessId) -> Result<Sample, Error> {
        let mut call = Call::new(&self.node, peer);
        let reply_id = call.offer(Descriptor::sink(Buffer::zeroed(LONGEST_SAMPLE)))?;
        let request = self.node.put(peer, SAMPLE_PORTAL, SAMPLE_BITS, Buffer::zeroed(0));
        let reply = call.finish(request.header_data(reply_id), self.timeout).await?;
        serde_json::from_slice(&reply).map_err(|_| unreadable(peer))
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
        self.finish(Call::new(&self.node, peer), peer, body).await
    }

    async fn finish(
        &self,
        mut call: Call<'_>,
        peer: ProcessId,
        body: RequestBody,
    ) -> Result<Reply, Error> {
        let service = body.service();
        let reply_id = call.offer(Descriptor::sink(Buffer::zeroed(MESSAGE_LEN)))?;
        let message = Request { features: BYTE_LENGTHS, reply_id, body }.encode();
        let request =
            self.node.put(peer, service.portal(), service.bits(), Buffer::copy_of(&message));
        let reply = call.finish(request, self.timeout).await?;
        Reply::decode(service, &reply).ok_or_else(|| unreadable(peer))
    }
}

fn succeeded(peer: ProcessId, what: &str, reply: Reply) -> Result<ReplyBody, Error> {
    match reply.status {
        Status::OK => Ok(reply.body),
        status => {
            Err(Error::new(ErrorKind::Rejected, format!("{peer} would not {what}: {status}")))
        }
    }
}

pub(crate) fn unreadable(peer: ProcessId) -> Error {
    Error::new(ErrorKind::Protocol, format!("{peer} sent a selftest reply that makes no sense"))
}
