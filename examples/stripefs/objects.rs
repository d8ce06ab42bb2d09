//! The object server, which keeps stripes.

use std::{path::Path, sync::Arc};

use lnet::{
    Node, Pool,
    rpc::{Context, Endpoint, Error},
};
use tokio::task::block_in_place;

use crate::{
    disk::Disk,
    protocol::{Delete, Read, STRIPE, Write},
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
    async fn write(
        self: Arc<Self>,
        Write { id, stripe }: Write,
        call: Context,
    ) -> Result<u32, Error> {
        if call.bulk_len() > STRIPE as u64 {
            return Err(Error::new(format!("a stripe holds at most {STRIPE} bytes")));
        }
        let data = call.pull(0, self.pool.take().await).await?;
        // The reply is the acknowledgement, so it waits for the disk.
        Ok(block_in_place(|| self.disk.write(&format!("{id}/{stripe}"), &data))?)
    }

    async fn read(self: Arc<Self>, Read { id, stripe }: Read, call: Context) -> Result<(), Error> {
        let mut buffer = self.pool.take().await;
        let room = |len| buffer.split_to(STRIPE.min(len));
        let data = block_in_place(|| self.disk.read(&format!("{id}/{stripe}"), room))?;
        call.push(0, data).await
    }

    async fn delete(self: Arc<Self>, Delete { id }: Delete, _: Context) -> Result<(), Error> {
        Ok(block_in_place(|| self.disk.discard(&id.to_string()))?)
    }
}
