//! The whole store in one process, on the test kit.

use std::{fs, net::SocketAddr, time::Duration};

use lnet::{Buffer, FaultRule, Node, rpc::Endpoint, testing::Cluster};
use tempfile::TempDir;

use crate::{
    client::Client,
    metadata, objects,
    protocol::{STRIPE, Write},
};

struct Store {
    cluster: Cluster,
    metadata: Endpoint,
    objects: Vec<(Endpoint, TempDir)>,
    client: Client,
    scratch: TempDir,
}

impl Store {
    async fn start() -> Self {
        let (cluster, scratch) = (Cluster::new(), TempDir::new().unwrap());
        let address = |host| SocketAddr::from(([10, 0, 0, host], 12345));
        let node = async |host| -> Node { cluster.node(&format!("10.0.0.{host}@o2ib")).await };
        let mut objects = Vec::new();
        for host in [1, 2, 3] {
            let directory = TempDir::new().unwrap();
            objects.push((
                objects::start(&node(host).await, directory.path()).await.unwrap(),
                directory,
            ));
        }
        let servers = [1, 2, 3].map(address).to_vec();
        let metadata = metadata::start(&node(4).await, scratch.path(), servers, 2).await.unwrap();
        let client =
            Client::start(&cluster.client("10.0.0.5@o2ib").await, address(4)).await.unwrap();
        Self { cluster, metadata, objects, client, scratch }
    }

    async fn put(&self, data: &[u8]) -> anyhow::Result<()> {
        let source = self.scratch.path().join("source");
        fs::write(&source, data)?;
        self.client.put(&source, "file").await
    }

    async fn get(&self) -> anyhow::Result<Vec<u8>> {
        let target = self.scratch.path().join("target");
        self.client.get("file", &target).await?;
        Ok(fs::read(target)?)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_server_changes_nothing() {
    let store = Store::start().await;
    let delay = store.objects[0].0.node().add_fault(FaultRule::delay(Duration::from_millis(20)));
    let data: Vec<u8> = (0..3 * STRIPE + 1).map(|index| (index % 251) as u8).collect();
    store.put(&data).await.unwrap();
    assert!(store.get().await.unwrap() == data && delay.applied() > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stripe_that_is_too_long_stores_nothing() {
    let store = Store::start().await;
    let (server, directory) = &store.objects[0];
    let entries = || fs::read_dir(directory.path().join("stripefs-objects/data")).unwrap().count();
    let (before, write) = (entries(), Write { id: uuid::Uuid::new_v4(), stripe: 0, rest: vec![] });
    let call = store.metadata.call(server.address(), &write);
    let error = call.send([Buffer::zeroed(STRIPE + 1)]).await.err().unwrap();
    assert!(error.to_string().contains("at most 1048576 bytes"), "{error}");
    assert_eq!(entries(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_put_leaves_the_name_as_it_was() {
    let store = Store::start().await;
    store.put(b"").await.unwrap();
    store.cluster.kill(store.objects[1].0.node()).await;
    let error = store.put(&vec![1; 3 * STRIPE]).await.unwrap_err();
    assert!(error.to_string().contains("10.0.0.2:12345"), "{error:#}");
    assert_eq!(store.get().await.unwrap(), b"");

    store.cluster.kill(store.metadata.node()).await;
    assert!(store.get().await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_read_while_a_server_is_dead() {
    let store = Store::start().await;
    let data: Vec<u8> = (0..4 * STRIPE).map(|index| (index % 251) as u8).collect();
    store.put(&data).await.unwrap();
    store.cluster.kill(store.objects[0].0.node()).await;
    assert!(store.get().await.unwrap() == data);
}
