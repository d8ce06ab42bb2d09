//! A test's server. It works inside event handlers, on the shard that owns the connection.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use lnet_core::{Event, Handler, MAX_PAYLOAD, MatchBits, Nid, Node, Pool, ProcessId, SharedBuffer};
use parking_lot::Mutex;
use slab::Slab;

use crate::{
    load::take,
    pattern,
    wire::{
        BYTE_LENGTHS, Counters, DATA_PORTAL, MESSAGE_LEN, Reply, ReplyBody, Request, RequestBody,
        Service, SessionId, Status, Test, Work,
    },
};

/// The most bytes of sinks in use at once on one NI, unless its device can register fewer.
const SINK_BUDGET: usize = 128 << 20;
const SINK_SIZES: [usize; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, MAX_PAYLOAD];
/// The most bulk requests in progress or waiting.
const MOST_TRANSFERS: usize = 1 << 16;
/// The token of a reply, whose fate nobody waits for.
const UNTRACKED: u64 = u64::MAX;

/// Who sent a request, and to which of our NIDs.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) peer: ProcessId,
    pub(super) local: Nid,
}

impl From<&Event> for Caller {
    fn from(event: &Event) -> Self {
        Self { peer: event.peer, local: event.local }
    }
}

pub(super) struct Server {
    this: Weak<Self>,
    node: Node,
    in_session: AtomicBool,
    messages: Pool,
    transfers: Mutex<Transfers>,
    received: AtomicU64,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Transfers {
    all: Slab<Transfer>,
    /// These two exist only during a session, so that an idle node holds no test memory.
    source: Option<SharedBuffer>,
    sinks: Option<[Pool; SINK_SIZES.len()]>,
    budgets: Vec<Budget>,
    /// Counts changes of session, each of which starts the budgets afresh.
    sessions: u64,
    fetched_bytes: u64,
    sent_bytes: u64,
    errors: u64,
}

/// One NI's sinks, and the writes that wait for one.
struct Budget {
    local: Nid,
    limit: usize,
    used: usize,
    waiting: VecDeque<usize>,
}

#[derive(Clone, Copy)]
struct Transfer {
    caller: Caller,
    request: Request,
    bulk_id: u64,
    work: Work,
    session: u64,
}

impl Server {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            node: node.clone(),
            in_session: AtomicBool::new(false),
            messages: Pool::new(MESSAGE_LEN, 1024),
            transfers: Mutex::default(),
            received: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        })
    }

    /// Tests are served only while a trusted console has a session.
    pub(super) fn change_session(&self, in_session: bool) {
        self.in_session.store(in_session, Relaxed);
        let mut transfers = self.transfers.lock();
        (transfers.source, transfers.sinks) = (None, None);
        // The old session's clients have withdrawn their data, so its fetches will only time out.
        // They must not hold up the next session.
        transfers.sessions += 1;
        for index in
            std::mem::take(&mut transfers.budgets).into_iter().flat_map(|budget| budget.waiting)
        {
            transfers.all.remove(index);
        }
    }

    pub(super) fn serve(&self, caller: Caller, request: Request) {
        let (status, body) = match request.body {
            RequestBody::Refused(_, status) => (status, ReplyBody::Empty),
            _ if !self.in_session.load(Relaxed) => (Status::NO_SESSION, ReplyBody::Empty),
            RequestBody::Ping { sequence, .. } => (Status::OK, ReplyBody::Ping { sequence }),
            RequestBody::Bulk { bulk_id, work } => {
                match self.admit(Transfer { caller, request, bulk_id, work, session: 0 }) {
                    Ok(()) => return,
                    Err(status) => (status, ReplyBody::Empty),
                }
            }
            _ => (Status::INVALID, ReplyBody::Empty),
        };
        self.answer(caller, &request, status, body);
    }

    pub(super) fn reply(&self, caller: Caller, reply_id: u64, service: Service, reply: &Reply) {
        let mut message = take(&self.messages);
        message.copy_from_slice(&reply.encode(service));
        self.send(caller, reply_id, message.freeze(), UNTRACKED);
    }

    pub(super) fn send_untracked(&self, caller: Caller, id: u64, payload: SharedBuffer) {
        self.send(caller, id, payload, UNTRACKED);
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
        if transfers.all.len() >= MOST_TRANSFERS {
            return Err(Status::NO_MEMORY);
        }
        let session = transfers.sessions;
        let index = transfers.all.insert(Transfer { session, ..transfer });
        if transfer.work.test == Test::Read {
            let source = transfers.source.get_or_insert_with(|| pattern::source(MAX_PAYLOAD));
            let data = source.slice(0..transfer.work.size);
            drop(transfers);
            self.send(transfer.caller, transfer.bulk_id, data, index as u64);
        } else {
            transfers.budget(&self.node, transfer.caller.local).waiting.push_back(index);
            drop(transfers);
            self.fetch_waiting(transfer.caller.local);
        }
        Ok(())
    }

    /// Starts as many of an NI's waiting writes as its budget allows.
    fn fetch_waiting(&self, local: Nid) {
        let Some(this) = self.this.upgrade() else { return };
        loop {
            let Some((index, transfer, pool)) = self.transfers.lock().next_write(&self.node, local)
            else {
                return;
            };
            let Transfer { caller, bulk_id, work, .. } = transfer;
            let mut sink = take(&pool);
            sink.truncate(work.size);
            pattern::poison(&mut sink, work.check);
            let get = self.node.get(caller.peer, DATA_PORTAL, MatchBits(bulk_id), sink);
            get.source(caller.local).submit(this.clone(), index as u64);
        }
    }

    fn answer(&self, caller: Caller, request: &Request, status: Status, body: ReplyBody) {
        let features = request.features & BYTE_LENGTHS;
        let reply = Reply { features, status, session: SessionId::NONE, body };
        self.reply(caller, request.reply_id, request.body.service(), &reply);
    }

    fn send(&self, caller: Caller, id: u64, payload: SharedBuffer, token: u64) {
        if let Some(this) = self.this.upgrade() {
            let put = self.node.put(caller.peer, DATA_PORTAL, MatchBits(id), payload);
            put.source(caller.local).submit(this, token);
        }
    }
}

impl Handler for Server {
    fn handle(&self, mut event: Event) {
        if event.token == UNTRACKED || !event.unlinked {
            return;
        }
        let Transfer { caller, request, work, .. } =
            self.transfers.lock().all[event.token as usize];
        let status = match event.buffer.take() {
            _ if event.result.is_err() || event.accepted != work.size => Status::IO,
            Some(data) if !pattern::is_intact(&data, work.check) => Status::BAD_DATA,
            _ => Status::OK,
        };
        self.transfers.lock().finish(&self.node, event.token as usize, status);
        self.answer(caller, &request, status, ReplyBody::Empty);
        if work.test == Test::Write {
            self.fetch_waiting(caller.local);
        }
    }
}

impl Transfers {
    fn next_write(&mut self, node: &Node, local: Nid) -> Option<(usize, Transfer, Pool)> {
        let index = *self.budget(node, local).waiting.front()?;
        let transfer = self.all[index];
        let class = size_class(transfer.work.size);
        let budget = self.budget(node, local);
        if budget.used > 0 && budget.used + SINK_SIZES[class] > budget.limit {
            return None;
        }
        budget.used += SINK_SIZES[class];
        budget.waiting.pop_front();
        let pools =
            self.sinks.get_or_insert_with(|| SINK_SIZES.map(|size| Pool::new(size, usize::MAX)));
        Some((index, transfer, pools[class].clone()))
    }

    fn finish(&mut self, node: &Node, index: usize, status: Status) {
        let Transfer { caller, work, session, .. } = self.all.remove(index);
        let moved = if status == Status::IO { 0 } else { work.size as u64 };
        self.errors += u64::from(status != Status::OK);
        *if work.test == Test::Write { &mut self.fetched_bytes } else { &mut self.sent_bytes } +=
            moved;
        if work.test == Test::Write && session == self.sessions {
            let mut waiting = std::mem::take(&mut self.budget(node, caller.local).waiting);
            // A client whose data could not be fetched has given up on the rest of its writes too.
            if status == Status::IO {
                waiting.retain(|&index| {
                    self.all[index].caller.peer != caller.peer
                        || self.all.try_remove(index).is_none()
                });
            }
            let budget = self.budget(node, caller.local);
            budget.waiting = waiting;
            budget.used -= SINK_SIZES[size_class(work.size)];
        }
    }

    fn budget(&mut self, node: &Node, local: Nid) -> &mut Budget {
        let known = self.budgets.iter().position(|budget| budget.local == local);
        let index = known.unwrap_or_else(|| {
            let ni = node.interfaces().into_iter().find(|ni| ni.interface.nid() == local);
            let limit = ni.and_then(|ni| ni.transport.registered_limit).unwrap_or(usize::MAX);
            let limit = limit.min(SINK_BUDGET);
            self.budgets.push(Budget { local, limit, used: 0, waiting: VecDeque::new() });
            self.budgets.len() - 1
        });
        &mut self.budgets[index]
    }
}

/// The bytes that a server sets aside for one write of `size`.
pub(crate) fn sink_size(size: usize) -> usize {
    SINK_SIZES[size_class(size)]
}

fn size_class(size: usize) -> usize {
    SINK_SIZES.partition_point(|&class| class < size)
}
