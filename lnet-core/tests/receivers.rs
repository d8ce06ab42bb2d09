//! Copied PUTs, and the receivers that are shown small ones where they lie.

mod common;

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use common::*;
use lnet_core::*;

fn collect(node: &Node, bits: u64) -> (Listening, mpsc::Receiver<(ProcessId, u64, Vec<u8>)>) {
    let (sender, seen) = mpsc::channel();
    let receiver = move |put: &mut Incoming<'_>| {
        assert_ne!(put.payload(), b"panic");
        sender.send((put.peer(), put.header_data(), put.payload().to_vec())).unwrap();
    };
    (node.listen(MatchEntry::new(PORTAL, MatchBits(bits)), Arc::new(receiver)).unwrap(), seen)
}

fn sink(node: &Node, bits: u64, len: usize) -> EventQueue {
    let (entry, events) = (MatchEntry::new(PORTAL, MatchBits(bits)), EventQueue::new());
    node.attach(entry, Descriptor::sink(Buffer::zeroed(len)), events.handler(), 0).unwrap();
    events
}

async fn settle() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_receiver_takes_what_matches_until_it_is_dropped_and_survives_a_panic() {
    let [a, b] = nodes().await;
    let ((listening, seen), mut entry) = (collect(&b, 1), sink(&b, 1, 8));
    for (bits, data) in [(1, &b"panic"[..]), (2, b"other"), (1, b"first")] {
        a.put_copy(id(&b), PORTAL, MatchBits(bits), data).header_data(7).send();
    }
    a.put(id(&b), PORTAL, MatchBits(1), Buffer::copy_of(b"second")).await.result.unwrap();
    settle().await;
    let expected = [(id(&a), 7, b"first".to_vec()), (id(&a), 0, b"second".to_vec())];
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), expected);

    drop(listening);
    a.put_copy(id(&b), PORTAL, MatchBits(1), b"third").send();
    let event = entry.next().await;
    assert_eq!(event.buffer.unwrap()[..event.accepted], *b"third");
}

#[tokio::test(start_paused = true)]
async fn a_longer_copy_goes_to_an_entry() {
    let [a, b] = nodes().await;
    let data = vec![9; MAX_SMALL_PAYLOAD + 1];
    let ((_listening, seen), mut entry) = (collect(&b, 1), sink(&b, 1, data.len()));
    a.put_copy(id(&b), PORTAL, MatchBits(1), &data).send();
    assert_eq!(entry.next().await.buffer.unwrap()[..], data[..]);
    assert!(seen.try_recv().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_copy_reports_a_failure_and_nothing_else() {
    let [a, b] = nodes().await;
    let (_receiver, mut events) = (collect(&b, 1), EventQueue::new());
    let absent = ProcessId::new(id(&b).nid, Pid::new(7999));
    let huge = vec![0; MAX_PAYLOAD + 1];
    for (token, target, data) in [(1, id(&b), &b"ok"[..]), (2, id(&b), &huge), (3, absent, b"no")] {
        a.put_copy(target, PORTAL, MatchBits(1), data).submit(events.handler(), token);
        settle().await;
    }
    for (token, kind) in [(2, ErrorKind::InvalidInput), (3, ErrorKind::Refused)] {
        let event = events.next().await;
        assert_eq!((event.token, event.kind), (token, EventKind::Send));
        assert_eq!(event.result.unwrap_err().kind(), kind);
    }
    assert!(tokio::time::timeout(Duration::from_secs(100), events.next()).await.is_err());
}
