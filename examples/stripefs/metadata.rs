//! The metadata server, which keeps each name's layout as JSON in a file of that name.

use std::{collections::HashSet, io, net::SocketAddr, path::Path, sync::Arc};

use lnet::{
    Node,
    rpc::{Context, Endpoint, Error},
};
use tokio::{sync::Mutex, task::block_in_place};
use uuid::Uuid;

use crate::{
    disk::Disk,
    protocol::{Commit, Create, Layout, List, Lookup, Unlink},
};

struct Metadata {
    /// The lock makes reading a name's old layout and replacing it one step.
    disk: Mutex<Disk>,
    object_servers: Vec<SocketAddr>,
    replicas: usize,
}

pub(crate) async fn start(
    node: &Node,
    directory: &Path,
    object_servers: Vec<SocketAddr>,
    replicas: usize,
) -> Result<Endpoint, Error> {
    let count = object_servers.len();
    if HashSet::<&SocketAddr>::from_iter(&object_servers).len() < count {
        return Err(Error::new("an object server is named twice; name each once"));
    }
    if replicas > count {
        return Err(Error::new(format!(
            "{replicas} replicas need as many object servers, not {count}"
        )));
    }
    let disk = Mutex::new(Disk::open(directory, "stripefs-metadata")?);
    let server = Arc::new(Metadata { disk, object_servers, replicas });
    Endpoint::builder()
        .handle_with(server.clone(), Metadata::create)
        .handle_with(server.clone(), Metadata::commit)
        .handle_with(server.clone(), Metadata::lookup)
        .handle_with(server.clone(), Metadata::unlink)
        .handle_with(server, Metadata::list)
        .start(node)
        .await
}

impl Metadata {
    async fn create(self: Arc<Self>, request: Create, _: Context) -> Result<Layout, Error> {
        check(&request.name)?;
        let (id, mut servers) = (Uuid::new_v4(), self.object_servers.clone());
        // Otherwise every small file would land on the first server.
        servers.rotate_left(id.as_fields().0 as usize % self.object_servers.len());
        Ok(Layout {
            id,
            servers,
            replicas: self.replicas,
            size: request.size,
            checksums: Vec::new(),
        })
    }

    async fn commit(self: Arc<Self>, request: Commit, _: Context) -> Result<Option<Layout>, Error> {
        let Commit { name, layout } = request;
        check(&name)?;
        let has_servers = (1..=layout.servers.len()).contains(&layout.replicas);
        if !has_servers || layout.checksums.len() != layout.stripes() {
            return Err(Error::new(
                "a layout needs a server for each replica, and a checksum for each stripe",
            ));
        }
        let record = serde_json::to_vec(&layout).map_err(Error::new)?;
        let disk = self.disk.lock().await;
        block_in_place(|| {
            let replaced = load(&disk, &name).ok();
            disk.write(&name, &record)?;
            Ok(replaced)
        })
    }

    async fn lookup(self: Arc<Self>, Lookup { name }: Lookup, _: Context) -> Result<Layout, Error> {
        check(&name)?;
        let disk = self.disk.lock().await;
        Ok(block_in_place(|| load(&disk, &name))?)
    }

    async fn unlink(self: Arc<Self>, request: Unlink, _: Context) -> Result<Option<Layout>, Error> {
        check(&request.name)?;
        let disk = self.disk.lock().await;
        block_in_place(|| {
            let removed = load(&disk, &request.name).ok();
            disk.remove(&request.name)?;
            Ok(removed)
        })
    }

    async fn list(self: Arc<Self>, _: List, _: Context) -> Result<Vec<String>, Error> {
        let disk = self.disk.lock().await;
        Ok(block_in_place(|| disk.list())?)
    }
}

fn load(disk: &Disk, name: &str) -> io::Result<Layout> {
    Ok(serde_json::from_slice(&disk.read(name, |len| vec![0; len])?)?)
}

/// A name becomes a path, which must stay inside the server's directory.
fn check(name: &str) -> Result<(), Error> {
    let forbidden = |c: char| c == '/' || c.is_control();
    if matches!(name, "" | "." | "..") || name.len() > 255 || name.contains(forbidden) {
        let rule = "use 1 to 255 bytes with no slash or control character, other than . and ..";
        return Err(Error::new(format!("{name:?} cannot be a name; {rule}")));
    }
    Ok(())
}
