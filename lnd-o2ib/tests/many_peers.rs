//! Node 1 is a server, and node 2 runs its peers. Both run each test at the same time.

mod common;

use common::*;
use lnet_core::{Buffer, Descriptor, EventQueue, MatchBits, MatchEntry, Node};
use tokio::task::JoinSet;

const SIZES: [usize; 3] = [100, 3000, 20_000];

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn two_hundred_cost_little_memory_and_no_descriptors() {
    let Some([kib, opened]) = serve_or_dial("two-hundred", 200).await else { return };
    println!("199 further peers locked {kib} KiB, and took {opened} descriptors");
    // A software device locks none of its queues; `sizing.rs` tests the estimate for an adapter's.
    assert!(kib <= 199 * 16, "{kib} KiB");
    // One for each new set of queues.
    assert_eq!(opened, 2);
}

/// Run it on node 1 with `ulimit -l 8192` and no capabilities.
#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn limited_memory_holds_a_hundred() {
    serve_or_dial("hundred", 100).await;
}

/// On the server, returns the locked KiB and the descriptors that all peers but the first have added.
async fn serve_or_dial(name: &str, peers: usize) -> Option<[usize; 2]> {
    let step = async |step: &str| barrier(&format!("{name}-{step}")).await;
    if host() == 2 {
        let mut clients = Vec::new();
        for _ in 0..peers {
            clients.push(builder(|_| ()).start().await.unwrap());
        }
        step("listening").await;
        connect(&clients[0]).await;
        step("one").await;
        step("measured-one").await;
        // One by one, since a burst makes the receive queue grow.
        for client in &clients {
            connect(client).await;
        }
        step("all").await;
        step("measured-all").await;
        on_each(&clients, exchange).await;
        step("exchanged").await;
        on_each(&clients, |_, client| async move { client.shutdown().await }).await;
        return None;
    }
    let (server, events) = (start(7001, |_| ()).await, EventQueue::new());
    step("listening").await;
    step("one").await;
    let before = [pinned_kib(), descriptors()];
    step("measured-one").await;
    step("all").await;
    let added = [pinned_kib() - before[0], descriptors() - before[1]];
    assert_eq!(rdma_objects("qp"), peers);
    let (mut stored, mut losses) = (EventQueue::new(), server.peer_events());
    for bits in 0..peers * SIZES.len() {
        let (entry, data) = (MatchEntry::new(PORTAL, MatchBits(bits as u64)), data(bits));
        server
            .attach(entry, Descriptor::sink(Buffer::zeroed(data.len())), stored.handler(), 0)
            .unwrap();
        server
            .attach(entry, Descriptor::source(Buffer::copy_of(&data)), events.handler(), 0)
            .unwrap();
    }
    step("measured-all").await;
    for _ in 0..peers * SIZES.len() {
        let event = stored.next().await;
        assert!(event.buffer.unwrap()[..] == data(event.match_bits.0 as usize));
    }
    assert!(losses.try_recv().is_err() && server.statistics().refusals.total() == 0);
    step("exchanged").await;
    server.shutdown().await;
    Some(added)
}

async fn on_each<F>(clients: &[Node], work: impl Fn(usize, Node) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let tasks = clients.iter().enumerate().map(|(index, client)| work(index, client.clone()));
    JoinSet::from_iter(tasks).join_all().await;
}

async fn connect(client: &Node) {
    client.ping(process(7001, "10.10.0.1@o2ib"), PATIENCE).await.unwrap();
}

async fn exchange(index: usize, client: Node) {
    let server = process(7001, "10.10.0.1@o2ib");
    for bits in index * SIZES.len()..(index + 1) * SIZES.len() {
        let (data, bits) = (data(bits), MatchBits(bits as u64));
        let put = client.put(server, PORTAL, bits, Buffer::copy_of(&data)).ack().into_future();
        let got = client.get(server, PORTAL, bits, Buffer::zeroed(data.len())).await;
        got.result.and(put.await.result).unwrap();
        assert!(got.buffer.unwrap()[..] == data);
    }
}

fn data(bits: usize) -> Vec<u8> {
    let mut bytes = vec![0; SIZES[bits % SIZES.len()]];
    fastrand::Rng::with_seed(bits as u64).fill(&mut bytes);
    bytes
}
