//! The operations that are dropped. Each checks whatever data reaches it, and says if it succeeded.

use std::{pin::Pin, sync::Arc, time::Duration};

use fastrand::Rng;
use lnet::{
    Descriptor, EntryHandle, EventQueue, MAX_PAYLOAD, MatchBits, MatchEntry, Node, Pool, Portal,
    ProcessId,
    rpc::{Context, Endpoint, Error, Request},
};
use serde::{Deserialize, Serialize};

use crate::{
    Scale,
    census::PATIENCE,
    drop_at_random,
    stock::{LARGE, POISON, SMALL, Stock},
};

const PORTAL: Portal = Portal::new(10).unwrap();
const STREAM_PARTS: usize = 3;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Kind {
    Put,
    Get,
    Pull,
    Push,
    Upload,
    Download,
    /// A request and a reply that spill.
    Large,
}

pub(crate) const KINDS: [Kind; 7] =
    [Kind::Put, Kind::Get, Kind::Pull, Kind::Push, Kind::Upload, Kind::Download, Kind::Large];

#[derive(Serialize, Deserialize)]
struct Task {
    kind: Kind,
    len: usize,
    byte: u8,
    /// If it is set, the handler drops its own work at random.
    seed: Option<u64>,
    ballast: String,
}

impl Request for Task {
    const NAME: &'static str = "task";
    type Reply = String;
}

type Operation<'a> = Pin<Box<dyn Future<Output = bool> + Send + 'a>>;

pub(crate) struct Cluster {
    pub(crate) stock: Arc<Stock>,
    server: Endpoint,
    client: Endpoint,
    scale: Scale,
}

impl Cluster {
    pub(crate) async fn start([server, client]: &[Node; 2], scale: Scale) -> Self {
        let stock = Arc::new(Stock::new(scale.at_once));
        let server = Endpoint::builder().handle_with(stock.clone(), serve).start(server).await;
        let client = Endpoint::builder().start(client).await;
        // It bounds how long a transfer whose entry has gone holds its buffer.
        let (server, client) = (server.unwrap(), client.unwrap());
        [&server, &client].iter().for_each(|end| end.node().set_timeout(Duration::from_secs(2)));
        Self { stock, server, client, scale }
    }

    pub(crate) async fn stop(&self) {
        for endpoint in [&self.client, &self.server] {
            endpoint.shutdown().await;
            endpoint.node().shutdown().await;
        }
    }

    /// Takes the buffers, so that the awaits of the operation are all the library's.
    pub(crate) async fn prepare(&self, kind: Kind, random: &mut Rng) -> Operation<'_> {
        let is_large = random.u32(..self.scale.large_one_in) == 0;
        let most = if is_large { LARGE } else { SMALL >> random.u32(0..6) };
        let (len, byte) = (random.usize(most * 15 / 16..=most), random.u8(..POISON));
        let short = self.scale.short_timeout.mul_f64(random.f64());
        if matches!(kind, Kind::Put | Kind::Get) {
            return self.prepare_message(kind, len.min(MAX_PAYLOAD), byte, short, random).await;
        }

        let seed = (random.u8(..4) == 0).then(|| random.u64(..));
        let ballast = "x".repeat(if matches!(kind, Kind::Large) { 20_000 } else { 0 });
        let task = Task { kind, len, byte, seed, ballast };
        let timeout = if random.u8(..8) == 0 { short } else { PATIENCE };
        let (call, stock) = (self.client.call(self.server.address(), &task), &*self.stock);
        let call = call.timeout(timeout);
        match kind {
            Kind::Pull => {
                let call = call.send([stock.source(len, byte).await]);
                Box::pin(async { call.await.is_ok() })
            }
            Kind::Push => {
                let call = call.receive([stock.sink(len).await]);
                Box::pin(async move {
                    let check = |buffer: &[u8]| stock.expect(buffer, byte, "a push");
                    call.await.map(|received| check(&received.buffers[0])).is_ok()
                })
            }
            Kind::Upload => {
                let part = stock.source(len, byte).await.freeze();
                let upload = async move {
                    let mut upload = call.upload().await?;
                    for _ in 0..STREAM_PARTS {
                        upload.write(part.clone()).await?;
                    }
                    upload.finish().await
                };
                Box::pin(async { upload.await.is_ok() })
            }
            Kind::Download => {
                let pool = pool_in(stock, len).await;
                let download = async move {
                    let mut download = call.download(&pool).await?;
                    while let Some(part) = download.next().await? {
                        stock.expect(&part, byte, "a download");
                    }
                    download.finish().await
                };
                Box::pin(async { download.await.is_ok() })
            }
            _ => Box::pin(async move { call.await.is_ok_and(|reply| reply == task.ballast) }),
        }
    }

    /// A PUT or a GET, whose entry is unlinked wherever the operation is dropped.
    async fn prepare_message(
        &self,
        kind: Kind,
        len: usize,
        byte: u8,
        timeout: Duration,
        random: &mut Rng,
    ) -> Operation<'_> {
        let (source, sink) = (self.stock.source(len, byte).await, self.stock.sink(len).await);
        let (node, target): (_, ProcessId) = (self.client.node(), self.server.address());
        let (bits, remote_offset) = (MatchBits(random.u64(..)), random.bool());
        Box::pin(async move {
            let mut events = EventQueue::new();
            let attach = |descriptor: Descriptor| {
                let descriptor =
                    if remote_offset { descriptor.remote_offset() } else { descriptor };
                let (node, entry) = (self.server.node(), MatchEntry::new(PORTAL, bits));
                Attached(node, node.attach(entry, descriptor, events.handler(), 0).unwrap())
            };
            let filled = if matches!(kind, Kind::Put) {
                let _entry = attach(Descriptor::sink(sink));
                let ack = node.put(target, PORTAL, bits, source).ack().timeout(timeout).await;
                if ack.result.is_err() {
                    return false;
                }
                events.next().await
            } else {
                let _entry = attach(Descriptor::source(source));
                node.get(target, PORTAL, bits, sink).timeout(timeout).await
            };
            let check = |()| self.stock.expect(&filled.buffer.unwrap(), byte, "a message");
            filled.result.map(check).is_ok()
        })
    }
}

struct Attached<'a>(&'a Node, EntryHandle);

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        self.0.unlink(self.1);
    }
}

/// A pool whose memory goes back to the stock after its last buffer.
async fn pool_in(stock: &Stock, len: usize) -> Pool {
    let memory = stock.sink(if len > SMALL { LARGE } else { SMALL }).await;
    let size = memory.len() / 3;
    Pool::from_memory(memory, size).unwrap()
}

async fn serve(stock: Arc<Stock>, task: Task, context: Context) -> Result<String, Error> {
    let Task { kind, len, byte, seed, ballast } = task;
    let work = async {
        match kind {
            Kind::Pull => {
                stock.expect(&context.pull(0, stock.sink(len).await).await?, byte, "a pull")
            }
            Kind::Push => context.push(0, stock.source(len, byte).await).await?,
            Kind::Upload => {
                let mut reader = context.reader(&pool_in(&stock, len).await);
                while let Some(part) = reader.next().await? {
                    stock.expect(&part, byte, "an upload");
                }
            }
            Kind::Download => {
                let (mut writer, part) = (context.writer(), stock.source(len, byte).await.freeze());
                for _ in 0..STREAM_PARTS {
                    writer.write(part.clone()).await?;
                }
                writer.finish().await?;
            }
            _ => {}
        }
        Ok(ballast)
    };
    let Some(seed) = seed else { return work.await };
    let outcome = drop_at_random(work, &mut Rng::with_seed(seed)).await;
    outcome.unwrap_or_else(|| Err(Error::new("dropped")))
}
