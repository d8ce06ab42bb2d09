//! One checked operation of each kind.

use std::{future::pending, sync::Arc, time::Duration};

use lnet::{
    Buffer, Config, MAX_PAYLOAD, ProcessId,
    rpc::Endpoint,
    selftest::{self, Check, Plan, Test},
};

use crate::{
    pattern,
    server::{BITS, Exchange, SINK, SOURCE},
};

const SELFTEST_RUN: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Put,
    Get,
    Rpc,
    Selftest,
    /// A call from a new node, which then leaves for good.
    Visit,
}

pub(crate) enum Failure {
    /// What a fault may cause.
    Error(String),
    /// What nothing may cause.
    WrongData(String),
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Error(error.to_string())
    }
}

/// The bytes that were moved and checked.
pub(crate) type Outcome = Result<u64, Failure>;

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) config: Arc<Config>,
    pub(crate) endpoint: Endpoint,
    pub(crate) peer: ProcessId,
    pub(crate) timeout: Duration,
}

impl Caller {
    pub(crate) async fn start(
        config: Config,
        peer: ProcessId,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let endpoint = Endpoint::builder().start(&lnet::start(&config).await?).await?;
        Ok(Self { config: config.into(), endpoint, peer, timeout })
    }

    /// `size` is at most that of one message. A call moves three times as much.
    pub(crate) async fn operate(&self, kind: Kind, size: usize, seed: u64) -> Outcome {
        match kind {
            Kind::Put => self.put(size, seed).await,
            Kind::Get => self.get(size, seed).await,
            Kind::Rpc => self.call(size, seed).await,
            Kind::Selftest => self.selftest(size, seed).await,
            Kind::Visit => self.visit(size, seed).await,
        }
    }

    /// The time by which an operation has to have ended.
    pub(crate) fn limit(&self, kind: Kind) -> Duration {
        match kind {
            // A chain of requests: it finds the server, opens a session, reads its clocks before and
            // after the run, and ends the session.
            Kind::Selftest => SELFTEST_RUN + 6 * self.timeout,
            // The node also starts and shuts down.
            Kind::Visit => 2 * self.timeout,
            _ => self.timeout,
        }
    }

    async fn put(&self, size: usize, seed: u64) -> Outcome {
        let put = self.endpoint.node().put(self.peer, SINK, BITS, filled(size, seed));
        let event = put.header_data(seed).ack().timeout(self.timeout).await;
        event.result?;
        verdict(event.accepted == size, size)
    }

    async fn get(&self, size: usize, seed: u64) -> Outcome {
        let word = seed % (MAX_PAYLOAD as u64 / 8);
        let get = self.endpoint.node().get(self.peer, SOURCE, BITS, Buffer::zeroed(size));
        let event = get.offset(8 * word as u32).timeout(self.timeout).await;
        event.result?;
        let is_intact = event.buffer.is_some_and(|buffer| pattern::holds(&buffer, word));
        verdict(event.accepted == size && is_intact, size)
    }

    async fn call(&self, size: usize, seed: u64) -> Outcome {
        let (out, back) = if seed.is_multiple_of(2) { (2 * size, size) } else { (size, 2 * size) };
        let call = self.endpoint.call(self.peer, &Exchange { seed }).timeout(self.timeout);
        let answer = call.send([filled(out, seed)]).receive([Buffer::zeroed(back)]).await?;
        let is_intact = answer.len == back && pattern::holds(&answer.buffers[0], !seed);
        verdict(answer.reply && is_intact, out + back)
    }

    async fn visit(&self, size: usize, seed: u64) -> Outcome {
        let node = lnet::start(&self.config).await?;
        let endpoint = Endpoint::builder().start(&node).await?;
        let outcome = Self { endpoint, ..self.clone() }.call(size, seed).await;
        // Dropping a node has to free as much as shutting it down.
        if seed.is_multiple_of(3) {
            node.shutdown().await;
        }
        outcome
    }

    async fn selftest(&self, size: usize, seed: u64) -> Outcome {
        let mut plan = Plan::default();
        plan.servers = vec![self.peer.into()];
        plan.tests = vec![if seed.is_multiple_of(2) { Test::Write } else { Test::Read }];
        (plan.sizes, plan.concurrency, plan.check) = (vec![size], Some(3), Check::Full);
        (plan.duration, plan.timeout) = (SELFTEST_RUN, self.timeout);
        // A fault may have kept the last session from ending.
        plan.force = true;
        let report = selftest::run(self.endpoint.node(), &plan, |_| {}, pending()).await?;
        match report.failures.into_iter().next().map(|failure| failure.reason) {
            None => Ok(report.runs.iter().map(|run| run.bytes).sum()),
            Some(reason) if reason.contains("damaged") || reason.contains(" bytes of ") => {
                Err(Failure::WrongData(reason))
            }
            Some(reason) => Err(Failure::Error(reason)),
        }
    }
}

fn filled(size: usize, seed: u64) -> Buffer {
    let mut buffer = Buffer::zeroed(size);
    pattern::fill(&mut buffer, seed);
    buffer
}

fn verdict(is_intact: bool, size: usize) -> Outcome {
    if is_intact { Ok(size as u64) } else { Err(Failure::WrongData(format!("{size} bytes"))) }
}
