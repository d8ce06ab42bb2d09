//! The public API, on in-memory clusters in virtual time.

mod bulk;
mod calls;
mod changed_types;
mod checksums;
mod faults;
mod foreign;
mod hostile;
mod interceptors;
mod lifecycle;
mod limits;
mod nested;
mod observation;
mod pages;
mod random_types;
mod restarts;
mod streams;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use lnet_core::{Buffer, FaultHandle, FaultRule, Portal, ProcessId, testing::Cluster};
use lnet_rpc::{Builder, Call, Context, Endpoint, Error, Request};
use serde::{Deserialize, Serialize};

const SERVER: &str = "10.0.0.1@tcp";
const CLIENT: &str = "10.0.0.2@tcp";
const MESSAGES: Portal = Portal::new(56).unwrap();
const MIB: usize = 1 << 20;

macro_rules! request {
    ($name:ident($($field:ty),*) -> $reply:ty) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct $name($($field),*);

        impl lnet_rpc::Request for $name {
            const NAME: &'static str = stringify!($name);
            type Reply = $reply;
        }
    };
}
use request;

request!(Echo(Vec<u8>) -> Vec<u8>);

/// Is logged, sleeps, and answers with its id.
#[derive(Serialize, Deserialize)]
struct Work {
    id: u32,
    lasts: Duration,
}

impl Request for Work {
    const NAME: &'static str = "Work";
    type Reply = u32;
}

/// The ids of the [`Work`] that has started.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u32>>>);

impl Log {
    fn ids(&self) -> Vec<u32> {
        self.0.lock().unwrap().clone()
    }

    fn serve(&self, builder: Builder) -> Builder {
        builder.handle_with(self.clone(), Self::work).handle(async |Echo(bytes), _| Ok(bytes))
    }

    async fn work(self, work: Work, _: Context) -> Result<u32, Error> {
        self.0.lock().unwrap().push(work.id);
        tokio::time::sleep(work.lasts).await;
        Ok(work.id)
    }
}

struct Pair {
    cluster: Cluster,
    server: Endpoint,
    client: Endpoint,
    log: Log,
}

impl Pair {
    async fn new(server: Builder) -> Self {
        Self::with(server, Endpoint::builder()).await
    }

    async fn with(server: Builder, client: Builder) -> Self {
        Self::on((server, SERVER), (client, CLIENT)).await
    }

    async fn on(server: (Builder, &str), client: (Builder, &str)) -> Self {
        // Fault rules and back-offs draw from it.
        fastrand::seed(1);
        let (cluster, log) = (Cluster::new(), Log::default());
        let server = log.serve(server.0).start(&cluster.node(server.1).await).await.unwrap();
        let client = client.0.start(&cluster.client(client.1).await).await.unwrap();
        let pair = Self { cluster, server, client, log };
        pair.call(&Echo(Vec::new())).await.unwrap();
        pair
    }

    fn address(&self) -> ProcessId {
        self.server.address()
    }

    fn call<R: Request>(&self, request: &R) -> Call<R> {
        self.client.call(self.address(), request)
    }

    fn work(&self, id: u32, millis: u64) -> Call<Work> {
        self.call(&Work { id, lasts: ms(millis) })
    }

    fn lose_replies(&self) -> FaultHandle {
        self.client.node().add_fault(FaultRule::drop().portals([MESSAGES]))
    }

    async fn restart_server(&mut self) {
        let node = self.cluster.restart(self.server.node()).await;
        let builder = Endpoint::builder().concurrency(2).queue(1);
        self.server = self.log.serve(builder).start(&node).await.unwrap();
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn spawn<F>(call: F) -> tokio::task::JoinHandle<F::Output>
where
    F: IntoFuture<IntoFuture: Send + 'static, Output: Send + 'static>,
{
    tokio::spawn(call.into_future())
}

/// Bytes that differ when they are moved or reordered.
fn noise(len: usize) -> Buffer {
    let mut buffer = Buffer::zeroed(len);
    fastrand::Rng::with_seed(len as u64).fill(&mut buffer);
    buffer
}
