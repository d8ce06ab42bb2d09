//! Serves calls, PUTs, GETs and selftests, and checks every byte that arrives.

use std::{fs::File, sync::Arc};

use anyhow::Result;
use lnet::{
    Buffer, Descriptor, Event, EventKind, EventQueue, MAX_PAYLOAD, MatchBits, MatchEntry, Node,
    Pool, Portal,
    rpc::{self, Context, Endpoint, Request},
    selftest::{Agent, AgentOptions},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{pattern, vitals};

/// Takes PUTs, each with the seed of its pattern as its header data.
pub(crate) const SINK: Portal = Portal::new(10).unwrap();
/// Serves GETs from any offset of the pattern with the seed 0.
pub(crate) const SOURCE: Portal = Portal::new(11).unwrap();
pub(crate) const BITS: MatchBits = MatchBits(1);
const SINKS: usize = 8;

/// The server pulls the pattern of `seed`, fills the caller's room with that of `!seed`, and says
/// whether what it pulled was right.
#[derive(Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub(crate) seed: u64,
}

impl Request for Exchange {
    const NAME: &'static str = "soak.exchange";
    type Reply = bool;
}

pub(crate) async fn run(node: Node, plant: bool) -> Result<()> {
    let _endpoint = Endpoint::builder().handle(exchange).start(&node).await?;
    let _agent = Agent::start(&node, AgentOptions::default())?;
    let mut source = Buffer::zeroed(2 * MAX_PAYLOAD);
    pattern::fill(&mut source, 0);
    let source = Descriptor::source(source).unlimited().remote_offset();
    node.attach(MatchEntry::new(SOURCE, BITS), source, Arc::new(drop::<Event>), 0)?;
    node.set_lazy(SINK, true);

    let mut leaked = Vec::new();
    let more = || {
        if plant {
            let memory = (vec![1u8; 256 << 10], Buffer::copy_of(&vec![1; 8 << 20]));
            leaked.push((memory, [(); 8].map(|()| File::open("/dev/null"))));
        }
        json!({})
    };
    eprintln!("ready");
    tokio::try_join!(take_puts(&node), vitals::report(&node, more)).map(|_| ())
}

async fn exchange(Exchange { seed }: Exchange, context: Context) -> Result<bool, rpc::Error> {
    let pulled = context.pull(0, Buffer::zeroed(context.bulk_len() as usize)).await?;
    let mut answer = Buffer::zeroed(context.bulk_room() as usize);
    pattern::fill(&mut answer, !seed);
    context.push(0, answer).await?;
    Ok(pulled.len() as u64 == context.bulk_len() && pattern::holds(&pulled, seed))
}

async fn take_puts(node: &Node) -> Result<()> {
    let (pool, mut events) = (Pool::new(MAX_PAYLOAD, SINKS), EventQueue::new());
    loop {
        while let Some(buffer) = pool.try_take() {
            let sink = Descriptor::sink(buffer);
            node.attach(MatchEntry::new(SINK, BITS), sink, events.handler(), 0)?;
        }
        let event = events.next().await;
        let (EventKind::Put, Ok(()), Some(buffer)) = (event.kind, event.result, event.buffer)
        else {
            continue;
        };
        if !pattern::holds(&buffer[..event.requested], event.header_data) {
            let what = format!("{} bytes from {}", event.requested, event.peer);
            vitals::say([json!({ "wrong": "put", "what": what })]);
        }
    }
}
