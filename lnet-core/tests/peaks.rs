//! What a node keeps after a peak. It counts the heap, so it has a process to itself.

use std::{sync::Arc, time::Duration};

use lnet_core::{
    testing::{Cluster, Counting},
    *,
};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test(start_paused = true)]
async fn the_tables_of_operations_and_entries_shrink_again() {
    let cluster = Cluster::new();
    let (node, _deaf) = (cluster.node("10.0.0.1@tcp").await, cluster.node("10.0.0.2@tcp").await);
    let (portal, ignore) = (Portal::new(9).unwrap(), Arc::new(drop::<Event>));
    let before = ALLOCATOR.heap();
    let start = |bits| {
        let get = node.get("10.0.0.2@tcp".parse().unwrap(), portal, bits, Buffer::zeroed(1));
        get.submit(ignore.clone(), 0);
        let sink = Descriptor::sink(Buffer::zeroed(1));
        node.attach(MatchEntry::new(portal, bits), sink, ignore.clone(), 0).unwrap()
    };
    let entries: Vec<_> = (0..10_000).map(MatchBits).map(start).collect();
    let peak = ALLOCATOR.heap() - before;
    entries.into_iter().for_each(|entry| node.unlink(entry));
    tokio::time::sleep(Duration::from_secs(100)).await;
    let kept = ALLOCATOR.heap() - before;
    assert!(kept < peak / 20, "{kept} of {peak} bytes are kept");
}
