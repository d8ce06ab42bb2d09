//! lnet's RPC, with its default settings.

use bytes::Bytes;
use lnet::{
    Buffer, Config, Nid, Pid, Pool, ProcessId, SharedBuffer,
    rpc::{Context, Endpoint, Error, Request},
};
use rpc_bench::{Arguments, BULK_CONCURRENCY, Client, Direction, MIB, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Echo(Bytes);

impl Request for Echo {
    const NAME: &'static str = "bench.echo";
    type Reply = Bytes;
}

#[derive(Serialize, Deserialize)]
enum Bulk {
    Write,
    Read,
}

impl Request for Bulk {
    const NAME: &'static str = "bench.bulk";
    type Reply = usize;
}

/// As in the selftest, one buffer is sent by every call, and each has a sink of its own.
#[derive(Clone)]
struct Memory {
    source: SharedBuffer,
    sinks: Pool,
}

async fn bulk(memory: Memory, request: Bulk, context: Context) -> Result<usize, Error> {
    match request {
        Bulk::Write => Ok(context.pull(0, memory.sinks.take().await).await?.len()),
        Bulk::Read => context.push(0, memory.source).await.map(|()| MIB),
    }
}

#[derive(Clone)]
struct Caller {
    endpoint: Endpoint,
    server: ProcessId,
    memory: Memory,
}

impl Client for Caller {
    async fn echo(&mut self, data: Bytes) -> Outcome<Bytes> {
        Ok(self.endpoint.call(self.server, &Echo(data)).await?)
    }

    async fn bulk(&mut self, direction: Direction) -> Outcome<usize> {
        let Memory { source, sinks } = &self.memory;
        let call = |request| self.endpoint.call(self.server, &request);
        Ok(match direction {
            Direction::Write => call(Bulk::Write).send([source.clone()]).await?,
            Direction::Read => call(Bulk::Read).receive([sinks.take().await]).await?.len,
        })
    }
}

fn main() -> Outcome {
    Arguments::run(run)
}

async fn run(arguments: Arguments) -> Outcome {
    let pid = Pid::new(arguments.address.port().into());
    let mut config = Config::from_networks(&arguments.networks)?;
    config.set_pid(arguments.is_server.then_some(pid));
    let node = lnet::start(&config).await?;
    let builder = Endpoint::builder().handle(async |Echo(data), _| Ok(data));
    let source = Buffer::copy_of(&vec![7; MIB]).freeze();
    let memory = Memory { source, sinks: Pool::new(MIB, BULK_CONCURRENCY) };
    let endpoint = builder.handle_with(memory.clone(), bulk).start(&node).await?;
    if arguments.is_server {
        std::future::pending::<()>().await;
    }
    let server = ProcessId::new(Nid::new(arguments.address.ip(), node.nids()[0].net()), pid);
    arguments.measure(Caller { endpoint, server, memory }).await
}
