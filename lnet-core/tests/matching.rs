//! LNet's matching rules, seen through the public API on the in-memory driver.

mod common;

use std::time::Duration;

use common::*;
use lnet_core::*;

/// PUTs `data`, and says whether it was stored.
async fn stored(from: &Node, to: &Node, bits: u64, data: &[u8]) -> bool {
    from.put(id(to), PORTAL, MatchBits(bits), Buffer::copy_of(data)).ack().await.result.is_ok()
}

fn entry(bits: u64) -> MatchEntry {
    MatchEntry::new(PORTAL, MatchBits(bits))
}

fn sink(len: usize) -> Descriptor {
    Descriptor::sink(Buffer::zeroed(len))
}

#[tokio::test(start_paused = true)]
async fn masked_entries_come_first_then_list_order() {
    let [a, b] = nodes().await;
    let mut events = EventQueue::new();
    let entries =
        [entry(0x17), entry(0x17), entry(0x17).at_head(), entry(0x10).ignore(MatchBits(0xf))];
    for (token, entry) in (0..).zip(entries) {
        b.attach(entry, sink(1), events.handler(), token).unwrap();
    }
    assert!(!stored(&a, &b, 0x27, b"x").await);
    for token in [3, 2, 0, 1] {
        assert!(stored(&a, &b, 0x17, b"x").await);
        assert_eq!(events.next().await.token, token);
    }
    assert!(!stored(&a, &b, 0x17, b"x").await);
}

#[tokio::test(start_paused = true)]
async fn entries_of_every_shape_match_as_a_plain_list_would() {
    let [a, b, server] = nodes().await;
    let (senders, mut events, mut rng) = ([&a, &b], EventQueue::new(), fastrand::Rng::with_seed(1));
    let mut list = Vec::new();
    for token in 0..300 {
        let (bits, ignore, sender) =
            (rng.u64(..4), rng.u64(..4), rng.choice([None, Some(0), Some(1)]).unwrap());
        let entry = entry(bits).ignore(MatchBits(ignore));
        let entry = sender.map_or(entry, |sender: usize| entry.from_nid(id(senders[sender]).nid));
        let (place, entry) = if rng.bool() { (0, entry.at_head()) } else { (list.len(), entry) };
        list.insert(place, (token, bits, ignore, sender));
        server.attach(entry, sink(1), events.handler(), token).unwrap();
    }
    list.sort_by_key(|&(_, _, ignore, _)| ignore == 0);
    for _ in 0..400 {
        let (sent, from) = (rng.u64(..4), rng.usize(..2));
        let first = list.iter().position(|&(_, bits, ignore, sender)| {
            (bits ^ sent) & !ignore == 0 && sender.is_none_or(|sender| sender == from)
        });
        assert_eq!(stored(senders[from], &server, sent, b"x").await, first.is_some());
        assert_eq!(events.try_next().map(|event| event.token), first.map(|at| list.remove(at).0));
    }
    assert!(list.is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_entry_can_name_its_sender() {
    let [a, b, c] = nodes().await;
    let events = EventQueue::new();
    b.attach(entry(1).from(id(&a)), sink(1), events.handler(), 0).unwrap();
    let other_pid = ProcessId::new(id(&a).nid, Pid::new(1));
    b.attach(entry(2).from(other_pid), sink(1), events.handler(), 0).unwrap();
    assert!(!stored(&c, &b, 1, b"x").await);
    assert!(!stored(&a, &b, 2, b"x").await);
    assert!(stored(&a, &b, 1, b"x").await);
}

#[tokio::test(start_paused = true)]
async fn a_refused_entry_gives_its_memory_back() {
    let [node] = nodes().await;
    let mut events = EventQueue::new();
    node.attach(entry(1).from(id(&node)), sink(1), events.handler(), 0).unwrap();
    let ping_portal = MatchEntry::new(Portal::new(0).unwrap(), MatchBits(1));
    let refused = [(entry(1), sink(5)), (ping_portal, sink(5)), (entry(1), sink(5).threshold(0))];
    for (entry, descriptor) in refused {
        assert!(node.attach(entry, descriptor, events.handler(), 0).is_err());
        let event = events.next().await;
        assert!(event.unlinked && event.result.is_err());
        assert_eq!(event.buffer.unwrap().len(), 5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_offset_hands_each_put_its_part() {
    let [a, b] = nodes().await;
    let mut events = EventQueue::new();
    b.attach(entry(1), sink(10).unlimited().max_size(4), events.handler(), 0).unwrap();
    assert!(!stored(&a, &b, 1, b"above").await);
    for (data, offset, part, last) in [
        (&b"abc"[..], 0, &b"abc"[..], false),
        (b"de", 3, b"de", false),
        (b"fg", 5, b"fg\0\0\0", true),
    ] {
        assert!(stored(&a, &b, 1, data).await);
        let event = events.next().await;
        assert_eq!((event.offset, event.accepted, event.unlinked), (offset, data.len(), last));
        assert_eq!(&event.buffer.unwrap()[..], part);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_too_long_tries_no_later_entry() {
    let [a, b] = nodes().await;
    let events = EventQueue::new();
    b.attach(entry(1), sink(1), events.handler(), 0).unwrap();
    b.attach(entry(1), sink(100), events.handler(), 0).unwrap();
    assert!(!stored(&a, &b, 1, b"xy").await);
    assert_eq!(b.statistics().dropped_bytes, 2);
}

#[tokio::test(start_paused = true)]
async fn remote_offsets_address_one_buffer() {
    let [a, b] = nodes().await;
    let mut events = EventQueue::new();
    let descriptor = sink(4).unlimited().remote_offset().truncate();
    let handle = b.attach(entry(1), descriptor, events.handler(), 0).unwrap();
    for (offset, data, accepted) in [(2, &b"xyz"[..], 2), (0, b"a", 1), (u32::MAX, b"b", 0)] {
        let put = a.put(id(&b), PORTAL, MatchBits(1), Buffer::copy_of(data));
        assert_eq!(put.offset(offset).ack().await.accepted, accepted);
        assert!(!events.next().await.unlinked);
    }
    b.unlink(handle);
    let last = events.next().await;
    assert_eq!((last.kind, last.unlinked), (EventKind::Unlink, true));
    assert_eq!(&last.buffer.unwrap()[..], b"a\0xy");
}

#[tokio::test(start_paused = true)]
async fn a_sink_serves_no_get_and_a_source_no_put() {
    let [a, b] = nodes().await;
    let events = EventQueue::new();
    b.attach(entry(1), sink(2), events.handler(), 0).unwrap();
    b.attach(entry(1), Descriptor::source(Buffer::copy_of(b"ok")), events.handler(), 0).unwrap();
    b.attach(entry(2), Descriptor::source(Buffer::zeroed(2)), events.handler(), 0).unwrap();
    let reply = a.get(id(&b), PORTAL, MatchBits(1), Buffer::zeroed(2)).await;
    assert_eq!(&reply.buffer.unwrap()[..], b"ok");
    assert!(!stored(&a, &b, 2, b"xy").await);
}

#[tokio::test(start_paused = true)]
async fn a_retained_entry_ends_only_when_unlinked_and_only_once() {
    let [a, b] = nodes().await;
    let mut events = EventQueue::new();
    let handle = b.attach(entry(1), sink(1).retain(), events.handler(), 0).unwrap();
    assert!(stored(&a, &b, 1, b"x").await);
    assert!(!events.next().await.unlinked);
    b.unlink(handle);
    assert!(events.next().await.unlinked);

    b.attach(entry(1), sink(1), events.handler(), 0).unwrap();
    b.unlink(handle);
    assert!(stored(&a, &b, 1, b"x").await, "a stale handle unlinked the entry in its place");
}

#[tokio::test(start_paused = true)]
async fn a_lazy_portal_holds_a_bounded_amount_for_a_bounded_time() {
    let [a, b] = nodes().await;
    b.set_lazy(PORTAL, true);
    for _ in 0..5 {
        a.put(id(&b), PORTAL, MatchBits(1), Buffer::zeroed(MAX_PAYLOAD)).await.result.unwrap();
    }
    assert_eq!(b.statistics().dropped_messages, 2);
    tokio::time::sleep(b.timeout() * 2).await;
    assert_eq!(b.statistics().dropped_messages, 5);
}

#[tokio::test(start_paused = true)]
async fn a_put_on_a_lazy_portal_is_not_delivered_after_its_time() {
    let [a, b] = nodes().await;
    let (timeout, moment) = (Duration::from_secs(2), Duration::from_millis(10));
    b.set_lazy(PORTAL, true);
    b.set_timeout(timeout);
    for (bits, wait, delivered) in [(1, timeout - moment, true), (2, timeout + moment, false)] {
        a.put(id(&b), PORTAL, MatchBits(bits), Buffer::zeroed(8)).await.result.unwrap();
        tokio::time::sleep(wait).await;
        let mut events = EventQueue::new();
        b.attach(entry(bits), sink(8), events.handler(), 0).unwrap();
        assert_eq!(tokio::time::timeout(moment, events.next()).await.is_ok(), delivered);
    }
    assert_eq!(b.statistics().dropped_messages, 1);
}
