//! Answers to a console's queries about this host, and its bare transfers.

#[cfg(test)]
mod tests;

use std::{future::Future, sync::Arc};

use lnet_core::{Buffer, MAX_PAYLOAD, Node};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::server::{Caller, Server};
use crate::{
    inspect::{Flow, Inspector},
    meter::{Meter, Reading},
    query::{Ask, FLOW_GRACE, LONGEST_FLOW, Opened, QUERY_VERSION, Query, SelfReport},
    sample::LONGEST_SAMPLE,
    wire::MOST_CONCURRENCY,
};

/// Queries that may be in progress. More are refused.
const MOST_PENDING: usize = 8;

/// How far a caller is trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Stranger,
    Trusted,
    /// The session is its own.
    Console,
}

pub(super) struct Queries {
    node: Node,
    server: Arc<Server>,
    inspector: Option<Arc<dyn Inspector>>,
    pending: JoinSet<()>,
    bare: Option<Bare>,
}

/// The one bare transfer. Dropping it closes its port and frees its memory.
struct Bare {
    token: u64,
    opened: Opened,
    outcome: watch::Receiver<Option<Result<Reading, String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Queries {
    pub(super) fn new(node: &Node, server: Arc<Server>, with: Option<Arc<dyn Inspector>>) -> Self {
        Self { node: node.clone(), server, inspector: with, pending: JoinSet::new(), bare: None }
    }

    pub(super) fn end_transfer(&mut self) {
        self.bare = None;
    }

    pub(super) fn answer(&mut self, caller: Caller, id: u64, query: Option<Query>, who: Trust) {
        while self.pending.try_join_next().is_some() {}
        if let Err(reason) = self.start(caller, id, query, who) {
            self.server.refuse(caller.peer, format_args!("a selftest query was told: {reason}"));
            send::<()>(&self.server, caller, id, Err(reason));
        }
    }

    fn start(
        &mut self,
        caller: Caller,
        id: u64,
        query: Option<Query>,
        who: Trust,
    ) -> Result<(), String> {
        if who == Trust::Stranger {
            return Err(
                "this console is not trusted there; see `lnet serve --allow-console`".into()
            );
        }
        let Query { all, ask, .. } = query
            .filter(|query| query.version == QUERY_VERSION)
            .ok_or("it does not know that request; run the same version on both hosts")?;
        if self.pending.len() >= MOST_PENDING {
            return Err("it is busy with other requests".into());
        }
        let net = Some(caller.local.net()).filter(|_| !all);
        let subject = SelfReport::new(&self.node, net, self.inspector.clone());
        match ask {
            Ask::Facts => self.later(caller, id, async { Ok(subject.facts().await) }),
            Ask::Counters => self.later(caller, id, async { Ok(subject.counters().await) }),
            Ask::Findings => self.later(caller, id, async { Ok(subject.findings().await) }),
            _ if who != Trust::Console => return Err("this console has no session".into()),
            Ask::Listen(flow) => {
                let opened = self.listen(caller, flow)?;
                send(&self.server, caller, id, Ok(opened));
            }
            Ask::Outcome(token) => {
                let bare = self.bare.as_ref().filter(|bare| bare.token == token);
                let mut outcome = bare.ok_or("it has no such transfer")?.outcome.clone();
                self.later(caller, id, async move {
                    let ended = outcome.wait_for(Option::is_some).await.ok();
                    ended.and_then(|ended| ended.clone()).ok_or("the transfer was given up")?
                });
            }
        }
        Ok(())
    }

    fn later<T: Serialize>(
        &mut self,
        caller: Caller,
        id: u64,
        answer: impl Future<Output = Result<T, String>> + Send + 'static,
    ) {
        let server = self.server.clone();
        self.pending.spawn(async move { send(&server, caller, id, answer.await) });
    }

    /// The node only listens, on the NI that was addressed, and so cannot be aimed at a third host.
    fn listen(&mut self, caller: Caller, flow: Flow) -> Result<Opened, String> {
        if let Some(bare) = self.bare.as_ref().filter(|bare| bare.token == flow.token) {
            return Ok(bare.opened.clone());
        }
        self.end_transfer();
        let inspector = self.inspector.as_ref().ok_or("only `lnet serve` takes raw transfers")?;
        if !(1..=MAX_PAYLOAD).contains(&flow.size)
            || !(1..=MOST_CONCURRENCY as usize).contains(&flow.depth)
            || flow.duration() > LONGEST_FLOW
        {
            return Err("that transfer is too large or too long".into());
        }
        let ni = self.node.interfaces().into_iter().find(|ni| ni.interface.nid() == caller.local);
        let ni = ni.filter(|_| caller.peer.nid.net() == caller.local.net());
        let ni = ni.ok_or("a raw transfer cannot cross a router")?.interface;
        let meter = Arc::new(Mutex::new(Meter::new(flow.duration())));
        let shared = meter.clone();
        let confirm = Arc::new(move |bytes| shared.lock().add(bytes));
        let (port, transfer) = inspector
            .listen(&ni, caller.trusted.unwrap_or(caller.peer.nid.ip()), flow, confirm)
            .map_err(|error| error.to_string())?;
        let (report, outcome) = watch::channel(None);
        let task = tokio::spawn(async move {
            report.send_replace(Some(
                match timeout(flow.duration() + FLOW_GRACE, transfer).await {
                    Ok(Ok(())) => Ok(meter.lock().reading.clone()),
                    Ok(Err(error)) => Err(error.to_string()),
                    Err(_) => Err("the transfer did not end in time".into()),
                },
            ));
        });
        let _task = AbortOnDropHandle::new(task);
        let opened = Opened { port, from: caller.peer.nid.to_string() };
        self.bare = Some(Bare { token: flow.token, opened: opened.clone(), outcome, _task });
        Ok(opened)
    }
}

fn send<T: Serialize>(server: &Server, caller: Caller, id: u64, answer: Result<T, String>) {
    let json = serde_json::to_vec(&answer).ok().filter(|json| json.len() <= LONGEST_SAMPLE);
    let json = json.as_deref().unwrap_or(br#"{"Err":"its answer is too long"}"#);
    server.send_untracked(caller, id, Buffer::copy_of(json).freeze());
}
