//! The task that answers a console's requests, one at a time.

use std::{sync::Arc, time::Duration};

use lnet_core::{Buffer, MatchBits, Net, Nid, Node, Pid, ProcessId};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{
    memory::Memory,
    queries::{Queries, Trust},
    server::{Caller, Server},
    session::{SESSION_TIMEOUT, Session},
};
use crate::{
    call::next_loss,
    load::LoadSpec,
    query::Query,
    sample::Question,
    wire::{
        self, AddTest, BYTE_LENGTHS, DATA_PORTAL, DESTINATION_LEN, MOST_CONCURRENCY,
        MOST_DESTINATIONS, Name, Reply, ReplyBody, Request, RequestBody, Service, SessionId,
        Status,
    },
};

/// How long a console gets to hand over a list of servers.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a peer that a request can do without.
const GLANCE: Duration = Duration::from_millis(400);

pub(super) enum Asked {
    Control(Request),
    Sample { reply_id: u64, question: Question },
    Query { id: u64, query: Option<Query> },
}

pub(super) struct Control {
    node: Node,
    server: Arc<Server>,
    queries: Queries,
    memory: Memory,
    session: Option<Session>,
    /// How many of the waiting requests came before the console was lost. A process that was paused
    /// hears of both at once, and those requests do not show that the console is still there.
    before_loss: usize,
}

impl Control {
    pub(super) fn new(node: &Node, server: Arc<Server>, queries: Queries, memory: Memory) -> Self {
        Self { node: node.clone(), server, queries, memory, session: None, before_loss: 0 }
    }

    pub(super) async fn run(mut self, mut requests: mpsc::Receiver<(Caller, Asked)>) {
        let mut peers = self.node.peer_events();
        loop {
            let expiry = self.session.as_ref().map(|session| session.last_heard + SESSION_TIMEOUT);
            let load_ends = self.session.as_ref().and_then(Session::load_ends);
            tokio::select! {
                // A loss comes before the requests of whoever takes the lost console's place.
                biased;
                (peer, _) = next_loss(&mut peers) => {
                    if let Some(session) = self.session.as_mut().filter(|s| s.console.contains(&peer)) {
                        session.orphaned = true;
                        self.before_loss = requests.len();
                    }
                }
                () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                    tracing::info!("the selftest session has expired");
                    self.set_session(None);
                }
                // A request that waits may show that the console is still there.
                () = sleep_until(load_ends.unwrap_or_else(Instant::now)),
                    if load_ends.is_some() && requests.is_empty() =>
                {
                    if let Some(session) = &mut self.session {
                        session.end_load();
                    }
                }
                request = requests.recv() => match request {
                    Some((caller, asked)) => self.handle(caller, asked).await,
                    None => return,
                },
            }
        }
    }

    async fn handle(&mut self, caller: Caller, asked: Asked) {
        match asked {
            Asked::Control(request) => self.answer(caller, request).await,
            Asked::Sample { reply_id, question } => self.sample(caller, reply_id, question),
            Asked::Query { id, query } => {
                self.queries.answer(caller, id, query, self.standing(caller));
            }
        }
        self.before_loss = self.before_loss.saturating_sub(1);
    }

    async fn answer(&mut self, caller: Caller, request: Request) {
        let (service, net) = (request.body.service(), caller.peer.nid.net());
        // A session that its console never hears of would only stand in the way of the next.
        if !self.reaches(net) {
            let why = format_args!("its selftest request cannot be answered; add a route to {net}");
            return self.server.refuse(caller.peer, why);
        }
        let result = if caller.trusted.is_some() {
            self.obey(caller, request).await
        } else {
            Err(Status::NOT_PERMITTED)
        };
        if let Err(status) = result {
            self.server.note(caller.peer, service, status);
        }
        let session = self.session.as_ref().filter(|_| caller.trusted.is_some());
        let body = match (service, session) {
            (Service::MakeSession | Service::Debug, Some(session)) => ReplyBody::Session {
                timeout_s: SESSION_TIMEOUT.as_secs() as u32,
                name: session.name,
            },
            _ => result.unwrap_or(ReplyBody::Empty),
        };
        let reply = Reply {
            features: session.map_or(BYTE_LENGTHS, |session| session.features),
            status: result.err().unwrap_or(Status::OK),
            session: session.map_or(SessionId::NONE, |session| session.id),
            body,
        };
        self.server.reply(caller, request.reply_id, service, &reply);
    }

    fn reaches(&self, net: Net) -> bool {
        net == Nid::LOOPBACK.net()
            || self.node.nids().iter().any(|own| own.net() == net)
            || self.node.routes().iter().any(|info| info.route.net() == net)
    }

    async fn obey(&mut self, caller: Caller, request: Request) -> Result<ReplyBody, Status> {
        let (node, server, features) = (self.node.clone(), self.server.clone(), request.features);
        match request.body {
            RequestBody::MakeSession { session, force, name } => {
                self.look_for_console(caller.peer, session).await;
                self.make_session(caller.peer, session, name, features, force)?;
            }
            RequestBody::RemoveSession { session } => {
                let other = if self.session.is_some() { Status::BUSY } else { Status::NO_SESSION };
                let session = self.current(session, features, other)?;
                session.references -= 1;
                if session.references == 0 {
                    self.set_session(None);
                }
            }
            RequestBody::Debug { session } => {
                // Any session is described, but only its own console keeps it alive.
                let _ = self.current(session, features, Status::NO_SESSION);
                self.session.as_ref().ok_or(Status::NO_SESSION)?;
            }
            RequestBody::AddTest(test) => {
                let session = self.current(test.session, features, Status::NOT_FOUND)?;
                if !session.has_added(&test) {
                    let servers = fetch_servers(&node, caller, &test).await?;
                    let spec = session.admit(&test, servers)?;
                    if let Some(spec) = &spec {
                        spare_kernels(&node, spec).await?;
                        discover(&node, &spec.servers).await;
                    }
                    session.add(&test, spec);
                }
            }
            RequestBody::Batch { session, batch, action } => {
                let session = self.current(session, features, Status::NO_SESSION)?;
                return Ok(ReplyBody::Batch { active: session.control(&node, batch, action)? });
            }
            RequestBody::Stat { session } => {
                let session = self.current(session, features, Status::NO_SESSION)?;
                return Ok(ReplyBody::Stat(session.counters(server.counters())));
            }
            RequestBody::Refused(_, status) => return Err(status),
            RequestBody::Bulk { .. } | RequestBody::Ping { .. } => return Err(Status::INVALID),
        }
        Ok(ReplyBody::Empty)
    }

    /// Before a newcomer is given an orphaned session's place: its console may only have lost a rail.
    async fn look_for_console(&mut self, newcomer: ProcessId, id: SessionId) {
        let in_doubt = |session: &&mut Session| {
            let rails = &session.console;
            session.orphaned && session.id != id && rails.len() > 1 && !rails.contains(&newcomer)
        };
        let Some(session) = self.session.as_mut().filter(in_doubt) else { return };
        let mut pings = JoinSet::new();
        for &rail in &session.console {
            let node = self.node.clone();
            pings.spawn(async move { node.ping(rail, GLANCE).await.is_ok() });
        }
        while session.orphaned
            && let Some(answered) = pings.join_next().await
        {
            session.orphaned = !answered.unwrap_or(false);
        }
    }

    fn make_session(
        &mut self,
        console: ProcessId,
        id: SessionId,
        name: Name,
        features: u32,
        force: bool,
    ) -> Result<(), Status> {
        let free = force || self.session.as_ref().is_none_or(|other| other.orphaned);
        match self.current(id, features, Status::BUSY) {
            Ok(session) => session.references = session.references.saturating_add(1),
            Err(Status::BUSY) if free => {
                tracing::info!("{console} started the selftest session `{name}`");
                let session = Session::new(&self.node, id, name, features, console, self.memory);
                self.set_session(Some(session));
            }
            Err(status) => return Err(status),
        }
        Ok(())
    }

    /// The session, if `id` names it. That counts as a sign of life from its console.
    fn current(
        &mut self,
        id: SessionId,
        features: u32,
        other: Status,
    ) -> Result<&mut Session, Status> {
        if id.is_none() {
            return Err(Status::INVALID);
        }
        let session = self.session.as_mut().filter(|session| session.id == id).ok_or(other)?;
        session.last_heard = Instant::now();
        session.orphaned &= self.before_loss > 0;
        if session.features == features { Ok(session) } else { Err(Status::PROTOCOL) }
    }

    fn set_session(&mut self, session: Option<Session>) {
        self.server.change_session(session.is_some());
        self.queries.end_transfer();
        self.session = session;
    }

    fn standing(&self, Caller { peer, trusted, .. }: Caller) -> Trust {
        match &self.session {
            _ if trusted.is_none() => Trust::Stranger,
            Some(session) if session.console.contains(&peer) => Trust::Console,
            _ => Trust::Trusted,
        }
    }

    fn sample(&mut self, caller: Caller, reply_id: u64, question: Question) {
        if caller.trusted.is_none() {
            return self.server.note(caller.peer, Service::Stat, Status::NOT_PERMITTED);
        }
        let Some(session) = &mut self.session else { return };
        if let Some(patience) = question.patience_ms {
            self.server.set_patience(Duration::from_millis(patience));
        }
        if let Some(reply) = session.sample(&self.node, caller.local.net(), question) {
            self.server.send_untracked(caller, reply_id, reply);
        }
    }
}

/// Learns the servers' rails before the test starts. One that is slow to answer is found later.
async fn discover(node: &Node, servers: &[ProcessId]) {
    let mut calls = JoinSet::new();
    for &server in servers {
        let node = node.clone();
        calls.spawn(async move { node.discover(server, LIST_TIMEOUT).await });
    }
    let _ = timeout(GLANCE, async { while calls.join_next().await.is_some() {} }).await;
    calls.detach_all();
}

/// Checks a test, and fetches a client's list of servers from the console.
async fn fetch_servers(
    node: &Node,
    caller: Caller,
    test: &AddTest,
) -> Result<Vec<ProcessId>, Status> {
    let count = test.destinations as usize;
    if test.loops == 0 || !(1..=MOST_CONCURRENCY).contains(&test.concurrency) {
        return Err(Status::INVALID);
    }
    if !test.is_client {
        return Ok(Vec::new());
    }
    if !(1..=MOST_DESTINATIONS).contains(&count) {
        return Err(Status::INVALID);
    }
    let list = Buffer::zeroed(count * DESTINATION_LEN);
    let get = node
        .get(caller.peer, DATA_PORTAL, MatchBits(test.list_id), list)
        .rails(lnet_core::Rails::Named);
    let event = get.source(caller.local).timeout(LIST_TIMEOUT).await;
    let list = event.buffer.filter(|list| event.result.is_ok() && event.accepted == list.len());
    wire::decode_destinations(&list.ok_or(Status::IO)?).ok_or(Status::INVALID)
}

/// Refuses a test that could halt a kernel among its servers. The console may not have checked.
async fn spare_kernels(node: &Node, spec: &LoadSpec) -> Result<(), Status> {
    let at_risk = |server: &&ProcessId| server.pid == Pid::LUSTRE && !spec.work.suits_a_kernel();
    let mut pings = JoinSet::new();
    for &server in spec.servers.iter().filter(at_risk) {
        let node = node.clone();
        pings.spawn(async move { node.ping(server, LIST_TIMEOUT).await });
    }
    while let Some(answer) = pings.join_next().await {
        if !matches!(answer, Ok(Ok(answer)) if !answer.kernel) {
            return Err(Status::INVALID);
        }
    }
    Ok(())
}
