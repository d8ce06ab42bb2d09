//! A test's server. It works inside event handlers, on the shard that owns the connection.

use std::{
    fmt::Display,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use lnet_core::{
    ErrorKind, Event, Handler, Incoming, MatchBits, Nid, Node, ProcessId, Rails, Refusal,
    SharedBuffer,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    memory::Memory,
    transfers::{Next, Transfer, Transfers},
};
use crate::{
    pattern,
    wire::{
        BYTE_LENGTHS, Counters, DATA_PORTAL, Message, Reply, ReplyBody, Request, RequestBody,
        Service, SessionId, Status, Test,
    },
};

/// The token of a reply, whose fate nobody waits for.
const UNTRACKED: u64 = u64::MAX;

/// Who sent a request, and to which of our NIDs.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) peer: ProcessId,
    pub(super) local: Nid,
    /// Its real address, if it may be a console. Only control requests ask.
    pub(super) trusted: Option<IpAddr>,
}

impl From<&Incoming<'_>> for Caller {
    fn from(put: &Incoming<'_>) -> Self {
        Self { peer: put.peer(), local: put.local(), trusted: None }
    }
}

pub(super) struct Server {
    this: Weak<Self>,
    node: Node,
    in_session: AtomicBool,
    transfers: Mutex<Transfers>,
    received: AtomicU64,
    dropped: AtomicU64,
}

impl Server {
    pub(super) fn new(node: &Node, memory: Memory) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            node: node.clone(),
            in_session: AtomicBool::new(false),
            transfers: Mutex::new(Transfers::new(memory)),
            received: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        })
    }

    /// Tests are served only while a trusted console has a session.
    pub(super) fn change_session(&self, in_session: bool) {
        self.in_session.store(in_session, Relaxed);
        self.transfers.lock().change_session();
    }

    /// Says how long the session's clients wait for an operation.
    pub(super) fn set_patience(&self, patience: Duration) {
        self.transfers.lock().set_patience(patience);
    }

    pub(super) fn serve(&self, put: &mut Incoming<'_>, request: &Request) {
        let (status, body) = match request.body {
            RequestBody::Refused(_, status) => (status, ReplyBody::Empty),
            _ if !self.in_session.load(Relaxed) => (Status::NO_SESSION, ReplyBody::Empty),
            RequestBody::Ping { sequence, .. } => (Status::OK, ReplyBody::Ping { sequence }),
            RequestBody::Bulk { bulk_id, work } => {
                match self.admit(Transfer::new(Caller::from(&*put), *request, bulk_id, work)) {
                    Ok(()) => return,
                    Err(status) => (status, ReplyBody::Empty),
                }
            }
            _ => (Status::INVALID, ReplyBody::Empty),
        };
        if status != Status::OK {
            self.note(put.peer(), request.body.service(), status);
        }
        put.answer(DATA_PORTAL, MatchBits(request.reply_id), &test_reply(request, status, body));
    }

    pub(super) fn reply(&self, caller: Caller, reply_id: u64, service: Service, reply: &Reply) {
        self.send_copy(caller, reply_id, &reply.encode(service));
    }

    pub(super) fn send_untracked(&self, caller: Caller, id: u64, payload: SharedBuffer) {
        self.send(caller, id, payload, UNTRACKED);
    }

    pub(super) fn refuse(&self, peer: ProcessId, why: impl Display) {
        self.node.refuse(Refusal::Request, peer, why);
    }

    /// Counts and logs a failure, unless sound consoles and clients meet it too.
    #[cold]
    pub(super) fn note(&self, peer: ProcessId, service: Service, status: Status) {
        let why = match status {
            Status::NOT_PERMITTED => "comes from a console that is not trusted",
            Status::INVALID => "has an invalid size, count or server",
            Status::NO_MEMORY => "exceeds the limits on tests, or the memory that is left",
            Status::PROTOCOL => "has an unknown version or features",
            _ => return,
        };
        self.refuse(peer, format_args!("a selftest request ({service:?}) {why}"));
    }

    pub(super) fn count_received(&self) {
        self.received.fetch_add(1, Relaxed);
    }

    pub(super) fn count_dropped(&self) {
        self.dropped.fetch_add(1, Relaxed);
    }

    /// The counters of the server and of the node.
    pub(super) fn counters(&self) -> Counters {
        let (lnet, transfers) = (self.node.statistics(), self.transfers.lock());
        Counters {
            rpc_errors: transfers.errors as u32,
            rpcs_received: self.received.load(Relaxed) as u32,
            rpcs_dropped: self.dropped.load(Relaxed) as u32,
            bulk_fetched: transfers.fetched_bytes,
            bulk_sent: transfers.sent_bytes,
            message_errors: lnet.errors as u32,
            messages_sent: lnet.sent_messages as u32,
            messages_received: lnet.received_messages as u32,
            messages_dropped: lnet.dropped_messages as u32,
            bytes_sent: lnet.sent_bytes,
            bytes_received: lnet.received_bytes,
            bytes_dropped: lnet.dropped_bytes,
            ..Counters::default()
        }
    }

    fn admit(&self, transfer: Transfer) -> Result<(), Status> {
        let mut transfers = self.transfers.lock();
        let is_read = transfer.work.test == Test::Read;
        let source = is_read.then(|| transfers.source().ok_or(Status::NO_MEMORY)).transpose()?;
        let data = source.map(|source| source.slice(0..transfer.work.size));
        let index = transfers.insert(&self.node, transfer).ok_or(Status::NO_MEMORY)?;
        drop(transfers);
        if let Some(data) = data {
            self.send(transfer.caller, transfer.bulk_id, data, index as u64);
        } else {
            self.fetch_waiting(transfer.caller.local);
        }
        Ok(())
    }

    /// No event says that fetches have stalled, so the writes behind them need this now and then.
    pub(super) fn look_at_queues(&self) {
        let queues = self.transfers.lock().queues();
        queues.into_iter().for_each(|local| self.fetch_waiting(local));
    }

    /// Starts as many of an NI's waiting writes as its budget allows.
    fn fetch_waiting(&self, local: Nid) {
        let Some(this) = self.this.upgrade() else { return };
        loop {
            let next = self.transfers.lock().next_write(local, Instant::now());
            match next {
                None => return,
                Some((Transfer { caller, request, .. }, Next::Expired)) => {
                    self.answer(caller, &request, Status::IO);
                }
                Some((Transfer { caller, request, .. }, Next::NoMemory)) => {
                    self.note(caller.peer, Service::Bulk, Status::NO_MEMORY);
                    self.answer(caller, &request, Status::NO_MEMORY);
                }
                Some((
                    Transfer { caller, request, bulk_id, work, .. },
                    Next::Fetch { index, pool, left },
                )) => {
                    let Some(mut sink) = pool.try_take() else {
                        self.transfers.lock().finish(index, Status::NO_MEMORY);
                        self.answer(caller, &request, Status::NO_MEMORY);
                        continue;
                    };
                    sink.truncate(work.size);
                    pattern::poison(&mut sink, work.check);
                    let get = self.node.get(caller.peer, DATA_PORTAL, MatchBits(bulk_id), sink);
                    get.source(caller.local)
                        .rails(Rails::Named)
                        .timeout(left)
                        .submit(this.clone(), index as u64);
                }
            }
        }
    }

    fn answer(&self, caller: Caller, request: &Request, status: Status) {
        self.send_copy(caller, request.reply_id, &test_reply(request, status, ReplyBody::Empty));
    }

    fn send_copy(&self, caller: Caller, id: u64, message: &[u8]) {
        self.node
            .put_copy(caller.peer, DATA_PORTAL, MatchBits(id), message)
            .source(caller.local)
            .rails(Rails::Named)
            .send();
    }

    fn send(&self, caller: Caller, id: u64, payload: SharedBuffer, token: u64) {
        if let Some(this) = self.this.upgrade() {
            let put = self.node.put(caller.peer, DATA_PORTAL, MatchBits(id), payload);
            put.source(caller.local).rails(Rails::Named).submit(this, token);
        }
    }
}

impl Handler for Server {
    fn handle(&self, mut event: Event) {
        if event.token == UNTRACKED || !event.unlinked {
            return;
        }
        let Transfer { caller, request, work, .. } =
            self.transfers.lock().get(event.token as usize);
        let is_short =
            event.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Exhausted);
        let status = match event.buffer.take() {
            _ if is_short => Status::NO_MEMORY,
            _ if event.result.is_err() || event.accepted != work.size => Status::IO,
            Some(data) if !pattern::is_intact(&data, work.check) => Status::BAD_DATA,
            _ => Status::OK,
        };
        self.transfers.lock().finish(event.token as usize, status);
        self.answer(caller, &request, status);
        if work.test == Test::Write {
            self.fetch_waiting(caller.local);
        }
    }
}

#[inline(always)]
fn test_reply(request: &Request, status: Status, body: ReplyBody) -> Message {
    let features = request.features & BYTE_LENGTHS;
    Reply { features, status, session: SessionId::NONE, body }.encode(request.body.service())
}
