//! The object server, which keeps stripes and passes them down their chains.

use std::{path::Path, sync::Arc};

use lnet::{
    Node, Pool,
    rpc::{Context, Endpoint, Error},
};
use tokio::task::block_in_place;

use crate::{
    disk::Disk,
    protocol::{Delete, Read, STRIPE, Stored, Write, call},
};

/// All the stripes that the server holds in memory, however many clients it has. Further requests
/// wait for a buffer, and their data stays with their clients.
const BUFFERS: usize = 16;

struct Objects {
    disk: Disk,
    pool: Pool,
}

pub(crate) async fn start(node: &Node, directory: &Path) -> Result<Endpoint, Error> {
    let (disk, pool) = (Disk::open(directory, "stripefs-objects")?, Pool::new(STRIPE, BUFFERS));
    if let Err(error) = node.register(&pool) {
        tracing::warn!("buffers will be registered as they are used: {error}");
    }
    let server = Arc::new(Objects { disk, pool });
    Endpoint::builder()
        .handle_with(server.clone(), Objects::write)
        .handle_with(server.clone(), Objects::read)
        .handle_with(server, Objects::delete)
        .start(node)
        .await
}

impl Objects {
    async fn write(self: Arc<Self>, mut request: Write, context: Context) -> Result<Stored, Error> {
        if context.bulk_len() > STRIPE as u64 {
            return Err(Error::new(format!("a stripe holds at most {STRIPE} bytes")));
        }
        let name = format!("{}/{}", request.id, request.stripe);
        let next = (!request.rest.is_empty()).then(|| request.rest.remove(0));
        let next = next.map(|server| call(context.endpoint(), server, &request));
        // Chains cross, so servers wait for each other's buffers. A relay cannot deadlock on them.
        let mut relay = context.relay(&self.pool, next).await?;

        // A stripe fills at most one buffer, and is on its way to the next server by now.
        let data = relay.next().await?.ok_or_else(|| Error::new("a stripe cannot be empty"))?;
        block_in_place(|| self.disk.write(&name, &data))?;
        drop(data);

        // The reply is the acknowledgement, so it waits for the disks of the whole chain.
        let further: usize = relay.finish().await?.iter().map(|stored| stored.copies).sum();
        Ok(Stored { copies: 1 + further })
    }

    async fn read(
        self: Arc<Self>,
        Read { id, stripe }: Read,
        context: Context,
    ) -> Result<(), Error> {
        let mut buffer = self.pool.take().await;
        let room = |len| buffer.split_to(STRIPE.min(len));
        let data = block_in_place(|| self.disk.read(&format!("{id}/{stripe}"), room))?;
        context.push(0, data).await
    }

    async fn delete(self: Arc<Self>, Delete { id }: Delete, _: Context) -> Result<(), Error> {
        Ok(block_in_place(|| self.disk.discard(&id.to_string()))?)
    }
}
