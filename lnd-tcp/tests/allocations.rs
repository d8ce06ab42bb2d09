//! A steady stream of messages allocates nothing.
#![allow(unsafe_code)]

mod common;

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use common::*;
use lnd_tcp::TcpOptions;
use lnet_core::*;
use tokio::sync::Notify;

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test]
async fn a_thousand_exchanges_allocate_almost_nothing() {
    let node = || builder("127.0.0.1@tcp", TcpOptions::default());
    let (client, server) =
        (node().start().await.unwrap(), node().pid(free_pid()).start().await.unwrap());
    let (target, portal) =
        (ProcessId::new(server.nids()[0], server.pid()), Portal::new(9).unwrap());
    let ended = Arc::new(Notify::new());
    let notify = ended.clone();
    let handler = Arc::new(move |event: Event| {
        if event.unlinked && event.result.is_ok() {
            notify.notify_one();
        }
    });
    let (ignore, pool) = (Arc::new(drop::<Event>), Pool::new(100_000, 2));
    let exchange = async |bits| {
        let sink = Descriptor::sink(pool.take().await);
        server.attach(MatchEntry::new(portal, bits), sink, ignore.clone(), 0).unwrap();
        client.put(target, portal, bits, pool.take().await).ack().submit(handler.clone(), 0);
        ended.notified().await;
    };
    let mut counts = Vec::new();
    for round in 0..2 {
        for index in 0..1000 {
            exchange(MatchBits(round * 1000 + index)).await;
        }
        counts.push(ALLOCATIONS.load(Relaxed));
    }
    assert!(counts[1] - counts[0] < 10, "{counts:?}");
}
