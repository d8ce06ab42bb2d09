//! lnet's RPC, with its default settings.

use std::sync::{Arc, Mutex};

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

/// As in the selftest, one source is sent by every call, and each has a sink of its own.
struct Memory {
    len: usize,
    source: Vec<SharedBuffer>,
    /// For a server's pulls.
    pool: Pool,
    /// For a caller's reads.
    sinks: Mutex<Vec<Vec<Buffer>>>,
}

impl Memory {
    /// Each page is an allocation of its own, as a page cache's are.
    fn new(len: usize, page: usize) -> Self {
        let pages = || (0..len / page).map(|_| Buffer::copy_of(&vec![7; page]));
        let sinks = Mutex::new((0..BULK_CONCURRENCY).map(|_| pages().collect()).collect());
        let pool = Pool::new(len, BULK_CONCURRENCY);
        Self { len, source: pages().map(Buffer::freeze).collect(), pool, sinks }
    }
}

async fn bulk(memory: Arc<Memory>, request: Bulk, context: Context) -> Result<usize, Error> {
    match request {
        Bulk::Write => Ok(context.pull(0, memory.pool.take().await).await?.len()),
        Bulk::Read => context.push_vectored(0, memory.source.clone()).await.map(|()| memory.len),
    }
}

#[derive(Clone)]
struct Caller {
    endpoint: Endpoint,
    server: ProcessId,
    memory: Arc<Memory>,
}

impl Client for Caller {
    async fn echo(&mut self, data: Bytes) -> Outcome<Bytes> {
        Ok(self.endpoint.call(self.server, &Echo(data)).await?)
    }

    async fn bulk(&mut self, direction: Direction) -> Outcome<usize> {
        let Memory { source, sinks, .. } = &*self.memory;
        let call = |request| self.endpoint.call(self.server, &request);
        Ok(match direction {
            Direction::Write => call(Bulk::Write).send(source.clone()).await?,
            Direction::Read => {
                let sink = sinks.lock().unwrap().pop().ok_or("no sink is free")?;
                let received = call(Bulk::Read).receive(sink).await?;
                sinks.lock().unwrap().push(received.buffers);
                received.len
            }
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
    let len = arguments.mib * MIB;
    let memory = Arc::new(Memory::new(len, arguments.page.unwrap_or(len)));
    let endpoint = builder.handle_with(memory.clone(), bulk).start(&node).await?;
    if arguments.is_server {
        std::future::pending::<()>().await;
    }
    let server = ProcessId::new(Nid::new(arguments.address.ip(), node.nids()[0].net()), pid);
    arguments.measure(Caller { endpoint, server, memory }).await
}
