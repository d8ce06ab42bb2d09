//! The client, which asks the metadata server where a file lies, and moves its stripes itself.

use std::{
    collections::HashSet,
    fs::{File, Permissions},
    net::SocketAddr,
    os::unix::fs::{FileExt, PermissionsExt},
    path::Path,
    sync::Mutex,
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use lnet::{
    Buffer, Node, Pool,
    rpc::{Call, Endpoint, Request},
};
use tokio::task::block_in_place;

use crate::protocol::{
    Commit, Create, Delete, Layout, List, Lookup, Read, STRIPE, Unlink, Write, call,
};

/// The stripes in flight at once, which is all of a file that the client ever holds.
const WINDOW: usize = 12;

pub(crate) struct Client {
    endpoint: Endpoint,
    metadata: SocketAddr,
    pool: Pool,
    /// The servers that have failed a read. They are asked last from then on.
    failed: Mutex<HashSet<SocketAddr>>,
}

impl Client {
    pub(crate) async fn start(node: &Node, metadata: SocketAddr) -> Result<Self> {
        let endpoint = Endpoint::builder().start(node).await?;
        Ok(Self { endpoint, metadata, pool: Pool::new(STRIPE, WINDOW), failed: Mutex::default() })
    }

    /// Stores the stripes first and the name last, so a name never refers to a part of a file.
    pub(crate) async fn put(&self, source: &Path, name: &str) -> Result<()> {
        ensure!(source.metadata()?.is_file(), "it is not a regular file");
        let file = File::open(source)?;
        let create = Create { name: name.into(), size: file.metadata()?.len() };
        let mut layout = self.call(self.metadata, &create).await?;

        let writes = (0..layout.stripes()).map(|stripe| self.write(&layout, stripe, &file));
        match stream::iter(writes).buffered(WINDOW).try_collect().await {
            Ok(checksums) => layout.checksums = checksums,
            Err(error) => {
                self.delete(&layout).await;
                return Err(error);
            }
        }

        let commit = Commit { name: name.into(), layout };
        let result = self.call(self.metadata, &commit).await;
        match &result {
            Ok(Some(replaced)) => self.delete(replaced).await,
            // If the commit may have run, the name may refer to these stripes, so they must stay.
            Err(error) if !error.may_have_run() => self.delete(&commit.layout).await,
            _ => {}
        }
        Ok(result.map(drop)?)
    }

    /// `target` is replaced only once every stripe has arrived intact.
    pub(crate) async fn get(&self, name: &str, target: &Path) -> Result<()> {
        let is_special = target.symlink_metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_special, "{} is not a regular file", target.display());
        let layout = self.stat(name).await?;
        let partial = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(target.parent().unwrap_or(target))?;

        let reads =
            (0..layout.stripes()).map(|stripe| self.read(&layout, stripe, partial.as_file()));
        stream::iter(reads).buffer_unordered(WINDOW).try_collect::<()>().await?;
        partial.persist(target)?;
        Ok(())
    }

    pub(crate) async fn stat(&self, name: &str) -> Result<Layout> {
        Ok(self.call(self.metadata, &Lookup { name: name.into() }).await?)
    }

    pub(crate) async fn list(&self) -> Result<Vec<String>> {
        Ok(self.call(self.metadata, &List).await?)
    }

    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        if let Some(layout) = self.call(self.metadata, &Unlink { name: name.into() }).await? {
            self.delete(&layout).await;
        }
        Ok(())
    }

    /// Offers one stripe to the head of its chain, and returns its checksum once every copy is durable.
    async fn write(&self, layout: &Layout, stripe: usize, file: &File) -> Result<u32> {
        let (chain, offset) = (layout.chain(stripe), stripe as u64 * STRIPE as u64);
        let mut data = self.pool.take().await;
        data.truncate((layout.size - offset).min(STRIPE as u64) as usize);
        block_in_place(|| file.read_exact_at(&mut data, offset))?;
        let checksum = crc32fast::hash(&data);

        let request = Write { id: layout.id, stripe, rest: chain[1..].to_vec() };
        let call = self.call(chain[0], &request).send([data]).checksums();
        let servers = || chain.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
        let stored = call.await.with_context(|| format!("stripe {stripe} on {}", servers()))?;
        ensure!(stored.copies == chain.len(), "stripe {stripe} has only {} copies", stored.copies);
        Ok(checksum)
    }

    /// Takes a stripe from the first server of its chain that has it intact.
    async fn read(&self, layout: &Layout, stripe: usize, file: &File) -> Result<()> {
        let (mut chain, mut errors) = (layout.chain(stripe), Vec::new());
        chain.sort_by_key(|server| self.failed.lock().unwrap().contains(server));
        for server in chain {
            match self.read_from(server, layout, stripe).await {
                Ok(data) => {
                    for error in errors {
                        tracing::warn!("another copy was read in place of {error}");
                    }
                    let offset = stripe as u64 * STRIPE as u64;
                    return Ok(block_in_place(|| file.write_all_at(&data, offset))?);
                }
                Err(error) => {
                    self.failed.lock().unwrap().insert(server);
                    errors.push(format!("{error:#}"));
                }
            }
        }
        bail!(errors.join("; "))
    }

    /// Offers a buffer for the server to push one stripe into.
    async fn read_from(
        &self,
        server: SocketAddr,
        layout: &Layout,
        stripe: usize,
    ) -> Result<Buffer> {
        let buffer = self.pool.take().await;
        let call = self.call(server, &Read { id: layout.id, stripe }).receive([buffer]);
        let mut received = call.await.with_context(|| format!("stripe {stripe} on {server}"))?;

        let data = received.buffers[0].split_to(received.len);
        let intact = crc32fast::hash(&data) == layout.checksums[stripe];
        ensure!(intact, "stripe {stripe} from {server} is not what was stored");
        Ok(data)
    }

    /// No name refers to these stripes, so a failure only wastes their space.
    async fn delete(&self, layout: &Layout) {
        let id = layout.id;
        let delete = async |&server: &SocketAddr| {
            if let Err(error) = self.call(server, &Delete { id }).await {
                tracing::warn!("stripes of {id} may be left on {server}: {error}");
            }
        };
        join_all(layout.servers.iter().map(delete)).await;
    }

    fn call<R: Request>(&self, server: SocketAddr, request: &R) -> Call<R> {
        call(&self.endpoint, server, request)
    }
}
